"""Tiles a product for the matrix unit."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from macgrid.spec.commands import Factor, Rows

from ..ops import Matrices, Product
from ..views import View, even_spans
from .emitter import Emitter

_CHAINS = 2
"""Blocks of D that take turns. A command adds to the sums of the one before last, which has then left the core."""


class _Tiling(NamedTuple):
    m: list[range]
    n: list[range]
    k: list[range]


def lower_product(emitter: Emitter, op: Product, budget: int) -> None:
    tiling = _tiling(emitter, op, budget)
    for index in itertools.product(*map(range, op.target.shape[:-2])):
        a, b, target = _at(op.a, index), _at(op.b, index), op.target.at(index)
        for rows in tiling.m:
            own_a = a.rows(rows)
            is_reused = len(tiling.n) > _CHAINS and own_a.elements.in_bytes(own_a.elements.size) <= budget
            held_a = own_a.changed(emitter.fetch) if is_reused else own_a
            for first in range(0, len(tiling.n), _CHAINS):
                blocks = [(columns, target.tile((rows, columns))) for columns in tiling.n[first : first + _CHAINS]]
                _accumulate(emitter, held_a, b, op.bias, blocks, tiling.k)
            emitter.free(held_a.elements, held_a.scales)


def _tiling(emitter: Emitter, op: Product, budget: int) -> _Tiling:
    spec = emitter.spec
    core, arithmetic, weights = spec.core, spec.arithmetic, op.b.weights
    (m, n), k = op.target.shape[-2:], op.a.elements.shape[-1]
    sum_bytes = arithmetic.output.stored_bytes(1)
    square_side = math.isqrt(budget // _CHAINS // sum_bytes)  # Square blocks of sums read A and B least often.

    if weights:
        k_spans = [panel.span for panel in weights.panels]
        b_row_bytes = weights.panels[0].pitch
    else:
        is_resident = op.a.elements.buffer.in_sram and op.b.elements.buffer.in_sram
        most_k = k if is_resident else budget // 2 // op.b.elements.format.stored_bytes(max(square_side, core.cols))
        k_spans = even_spans(k, most_k + -most_k % core.tile_k, core.tile_k)
        b_row_bytes = op.b.elements.format.stored_bytes(len(k_spans[0]))

    a_row_bytes = arithmetic.a.stored_bytes(len(k_spans[0]))
    most_m = min(core.accumulator, max(square_side, square_side**2 // n), budget // 2 // a_row_bytes)
    m_spans = even_spans(m, most_m)
    rows = len(m_spans[0])

    most_n = min(spec.most_tiles(rows) * core.cols, square_side**2 // rows, budget // b_row_bytes)
    hides_latency = core.cols * -(-core.latency // max(rows, core.cols))
    pieces = len(even_spans(n, most_n, core.cols))
    if len(k_spans) > 1 and pieces % _CHAINS and n // (pieces + 1) >= hides_latency - core.cols:
        most_n = core.cols * -(-n // core.cols // (pieces + 1))
    return _Tiling(m_spans, even_spans(n, most_n, core.cols), k_spans)


def _accumulate(
    emitter: Emitter,
    a: Matrices,
    b: Matrices,
    bias: View | None,
    blocks: Sequence[tuple[range, View]],
    k_spans: Sequence[range],
) -> None:
    """All of K for some blocks of D, each with its columns."""
    sum_format = emitter.spec.arithmetic.output
    results = [emitter.landing(block) for _, block in blocks]
    needs_own_room = len(k_spans) > 1 and results[0].format != sum_format
    partial_sums = [emitter.scratch(each.shape, sum_format) if needs_own_room else each for each in results]
    for number, span in enumerate(k_spans):
        a_part = _along_k(emitter, a, span)
        a_panel = a_part.changed(emitter.fetch)
        a_factor = emitter.factor("a", a_panel.elements, a_panel.scales)
        for (columns, block), result, sums in zip(blocks, results, partial_sums, strict=True):
            b_factor, staged = _b_factor(emitter, b, columns, number, span)
            addend: View | None = sums
            if number == 0:
                addend = bias and emitter.fetch(bias.tile([columns]).expand(block.shape))
                staged.append(addend)
            is_last = number == len(k_spans) - 1
            emitter.matmul(a_factor, b_factor, len(span), addend, result if is_last else sums)
            emitter.free(*staged)
            if is_last:
                emitter.put(result, block)
                emitter.free(sums)
        emitter.free(*{a_panel.elements, a_panel.scales} - {a_part.elements, a_part.scales})


def _b_factor(emitter: Emitter, b: Matrices, rows: range, panel: int, span: range) -> tuple[Factor, list[View | None]]:
    """Also returns what it takes in the SRAM."""
    if b.weights is None:
        staged = _along_k(emitter, b.rows(rows), span).changed(emitter.fetch)
        return emitter.factor("b", staged.elements, staged.scales), [staged.elements, staged.scales]
    quantizer = b.weights.quantizer
    _, offset, element_bytes, pitch = b.weights.panels[panel]
    octets = emitter.fetch(b.elements.narrow(0, offset + rows.start * pitch, len(rows) * pitch))
    elements, scales = Rows(octets.address, pitch), Rows(octets.address + element_bytes, pitch)
    if not quantizer.scaled:
        return Factor(elements, quantizer.stored), [octets]
    return Factor(elements, quantizer.stored, scales, quantizer.scaled, quantizer.group.bit_length() - 1), [octets]


def _at(matrices: Matrices, index: Sequence[int]) -> Matrices:
    return matrices if matrices.weights else matrices.changed(lambda view: view.at(index))


def _along_k(emitter: Emitter, matrices: Matrices, span: range) -> Matrices:
    elements, scales = matrices.elements.narrow(1, span.start, len(span)), matrices.scales
    if scales is not None:
        block = emitter.spec.arithmetic.scale_block or 1
        scales = scales.narrow(1, span.start // block, -(-len(span) // block))
    return Matrices(elements, scales)
