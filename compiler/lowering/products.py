"""Tiles a product for the matrix unit."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

from macgrid.spec.commands import Factor, Requantize, Rows, Window

from ..ops import Matrices, Product
from ..views import View, even_spans
from .emitter import Emitter

_CHAINS = 2
"""Blocks of D that take turns. A command adds to the sums of the one before last, which has then left the core."""
_SMALL_SHARE = 4  # A bias that takes less than one part in this many of a tile is fetched whole.

P = TypeVar("P", bound=Product)


class Panel(NamedTuple):
    """Some rows of A along a span of K, and what they take in the SRAM."""

    factor: Factor
    window: Window
    staged: Sequence[View | None]


def lower_product(emitter: Emitter, op: Product, budget: int) -> None:
    k_spans = _k_spans(emitter, op, budget)
    (m, n), a_row_bytes = op.target.shape[-2:], emitter.spec.arithmetic.a.stored_bytes(len(k_spans[0]))
    stages_rows = not op.a.elements.buffer.in_sram or len(k_spans) > 1
    most_m = most_rows(emitter, op, n, k_spans, budget)
    m_spans = even_spans(m, min(most_m, budget // 2 // a_row_bytes) if stages_rows else most_m)
    n_spans = column_spans(emitter, op, len(m_spans[0]), range(n), k_spans, budget)

    with holding_constants(emitter, op, budget, is_reused=len(m_spans) > 1) as held:
        for index in itertools.product(*map(range, op.target.shape[:-2])):
            one = replace(held, a=_at(op.a, index), b=_at(held.b, index))
            for rows in m_spans:
                a = one.a.rows(rows)
                with emitter.holding() as hold:
                    if len(n_spans) > _CHAINS and a.elements.in_bytes(a.elements.size) <= budget:
                        a = a.changed(hold)
                    target = op.target.at(index).narrow(0, rows.start, len(rows))
                    multiply_rows(emitter, one, partial(_panel, emitter, a), target, n_spans, k_spans)


@contextmanager
def holding_constants(emitter: Emitter, op: P, budget: int, *, is_reused: bool) -> Iterator[P]:
    """The op with those of its constants in the SRAM that are small, or needed often and not too large."""
    with emitter.holding() as hold:

        def held(view: View, room: int) -> View:
            return hold(view) if view.in_bytes(view.size) <= room else view

        small = budget // _SMALL_SHARE
        if op.b.weights and is_reused:
            staged = held(op.b.elements, budget)
            staged.buffer.contents = op.b.weights
            op = replace(op, b=Matrices(staged))
        if op.bias:
            op = replace(op, bias=held(op.bias, small))
        if op.requantizing:
            op = replace(
                op, requantizing=op.requantizing._replace(multipliers=held(op.requantizing.multipliers, small))
            )
        yield op


def _square_side(emitter: Emitter, budget: int) -> int:
    """Square blocks of sums read A and B least often."""
    return math.isqrt(budget // _CHAINS // emitter.spec.arithmetic.output.stored_bytes(1))


def _most_sums(emitter: Emitter, op: Product, k_spans: Sequence[range], budget: int) -> int:
    """In a block. They take room unless they go straight to their place."""
    if len(k_spans) > 1:
        return _square_side(emitter, budget) ** 2
    core = emitter.spec.core
    return core.accumulator * core.cols if op.target.buffer.in_sram else budget // _CHAINS // op.target.in_bytes(1)


def _k_spans(emitter: Emitter, op: Product, budget: int) -> list[range]:
    if op.b.weights:
        return list(op.b.weights.spans)
    core, k = emitter.spec.core, op.a.elements.shape[-1]
    is_resident = op.a.elements.buffer.in_sram and op.b.elements.buffer.in_sram
    columns = max(_square_side(emitter, budget), core.cols)
    most_k = k if is_resident else budget // 2 // op.b.elements.format.stored_bytes(columns)
    return even_spans(k, most_k + -most_k % core.tile_k, core.tile_k)


def most_rows(emitter: Emitter, op: Product, n: int, k_spans: Sequence[range], budget: int) -> int:
    """Of a block of D, which has `n` columns in all."""
    core, sums = emitter.spec.core, _most_sums(emitter, op, k_spans, budget)
    return min(core.accumulator, max(math.isqrt(sums), sums // (n if len(k_spans) > 1 else min(n, core.cols))))


def column_spans(
    emitter: Emitter, op: Product, rows: int, columns: range, k_spans: Sequence[range], budget: int
) -> list[range]:
    spec, core, n = emitter.spec, emitter.spec.core, len(columns)
    weights = op.b.weights
    b_row_bytes = weights.panels[0].pitch if weights else op.b.elements.format.stored_bytes(len(k_spans[0]))
    most_n = min(
        spec.most_tiles(rows) * core.cols, _most_sums(emitter, op, k_spans, budget) // rows, budget // b_row_bytes
    )
    hides_latency = core.cols * -(-core.latency // max(rows, core.cols))
    pieces = len(even_spans(n, most_n, core.cols))
    if len(k_spans) > 1 and pieces % _CHAINS and n // (pieces + 1) >= hides_latency - core.cols:
        most_n = core.cols * -(-n // core.cols // (pieces + 1))
    return [columns[span.start : span.stop] for span in even_spans(n, most_n, core.cols)]


def _panel(emitter: Emitter, a: Matrices, span: range) -> Panel:
    staged = _along_k(emitter, a, span).changed(emitter.fetch)
    return Panel(emitter.factor("a", staged.elements, staged.scales), Window(), [staged.elements, staged.scales])


def multiply_rows(
    emitter: Emitter,
    op: Product,
    panel_of: Callable[[range], Panel],
    target: View,
    n_spans: Sequence[range],
    k_spans: Sequence[range],
) -> None:
    """All of K, for these columns of some rows of D."""
    sum_format = emitter.spec.arithmetic.output
    needs_own_room = len(k_spans) > 1 and target.format != sum_format
    for first in range(0, len(n_spans), _CHAINS):
        chains = n_spans[first : first + _CHAINS]
        blocks = [target.narrow(1, columns.start, len(columns)) for columns in chains]
        results = [emitter.landing(block) for block in blocks]
        partial_sums = [emitter.scratch(each.shape, sum_format) if needs_own_room else each for each in results]
        for number, span in enumerate(k_spans):
            a = panel_of(span)
            for columns, block, result, sums in zip(chains, blocks, results, partial_sums, strict=True):
                b, staged = _b_factor(emitter, op.b, columns, number, span)
                addend: View | None = sums
                if number == 0:
                    addend = op.bias and emitter.fetch(op.bias.tile([columns]).expand(block.shape))
                    staged.append(addend)
                if number < len(k_spans) - 1:
                    emitter.matmul(a.factor, b, len(span), addend, sums, window=a.window)
                else:
                    requantize = _requantize(emitter, op, columns, staged)
                    emitter.matmul(a.factor, b, len(span), addend, result, window=a.window, requantize=requantize)
                    emitter.put(result, block)
                    staged.append(sums)
                emitter.free(*staged)
            emitter.free(*a.staged)


def _requantize(emitter: Emitter, op: Product, columns: range, staged: list[View | None]) -> Requantize:
    """Adds what it takes in the SRAM to `staged`."""
    if op.requantizing is None:
        return Requantize()
    table, *settings = op.requantizing
    multipliers = emitter.fetch(table.narrow(0, columns.start, len(columns)))
    staged.append(multipliers)
    return Requantize(multipliers.address, *(each % 256 for each in settings))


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
