"""A collective on its own, as a program for a ring of chips."""

from functools import partial
from typing import Any

import numpy as np

from macgrid.compiler import collectives
from macgrid.compiler.builder import Builder, Shared
from macgrid.compiler.collectives import Journey, parts_of
from macgrid.compiler.linking import Executable, Part, link_shares
from macgrid.compiler.ops import Sizes
from macgrid.compiler.parallel.sharing import Piece, Share
from macgrid.compiler.reductions import combiner
from macgrid.compiler.signatures import Signature, TensorType
from macgrid.compiler.views import Role, View
from macgrid.spec.chip import Chip
from macgrid.spec.chips import find_chip
from macgrid.spec.commands import Ring
from macgrid.spec.errors import MacgridError, one_of, whole_number
from macgrid.spec.formats import Format
from macgrid.spec.parallelism import MOST_CHIPS, Parallelism

from ..coarse.ops import Collective
from ..coarse.timing import Timing
from .machine import Machine
from .program import ENTRY, Program
from .stand_in import CoarseMachine, stand_in

KINDS = ("all_reduce", "reduce_scatter", "all_gather", "all_to_all", "point_to_point")
_FORMATS = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16", "int32": "int32"}


def collective(kind: str, example: Any, *, chip: Chip | str = "edge", distance: int = 1) -> Program:
    """A program whose one input is like the `example`, a matrix with a row for each chip. So is its output.

    - "all_reduce": each row is the sum of all. "reduce_scatter": row n is the nth part of that sum.
    - "all_gather": each row is all rows, one after another. "all_to_all": row n is the nth parts of all rows.
    - "point_to_point": each row moves on by a `distance` round the ring.
    """
    chip, kind = find_chip(chip), one_of("collective", kind, KINDS)
    shape: tuple[int, ...] = getattr(example, "shape", ())
    dtype = getattr(example, "dtype", None)
    if not isinstance(dtype, np.dtype) or len(shape) != 2 or not 2 <= shape[0] <= MOST_CHIPS or not shape[1]:
        raise MacgridError(f"a collective takes a NumPy matrix, with a row for each of 2 to {MOST_CHIPS} chips")
    fmt = Format.named(_FORMATS[one_of("type for a collective", dtype.name, _FORMATS)])
    chips, length = Parallelism.on(chip, shape[0]).chips, shape[1]
    if kind in ("reduce_scatter", "all_to_all") and length % chips:
        raise MacgridError(f"{kind} cuts each row into {chips} parts; pad the rows to {length + -length % chips:,}")

    result_length = {"reduce_scatter": length // chips, "all_gather": length * chips}.get(kind, length)
    distance = whole_number("distance", distance, 0, chips - 1)
    given, result = View.new((chips, length), fmt), View.new((chips, result_length), fmt)
    signature = Signature([TensorType("input", given.shape, dtype)], [TensorType("output", result.shape, dtype)])
    executables = partial(_executables, kind, given, result, distance, stand_in(chip))
    if chip.has_rtl:
        return Program(Machine(chip, executables(), {}), signature)
    op = Collective(kind, fmt.stored_bytes(max(length, result_length)), chips)
    if kind == "point_to_point":
        op = Collective(kind, op.octets, -(-chips // distance) if distance else 1, max(1, distance))
    rows = [[(Part(kind, "collective", 0, Sizes()), Timing(chip).of(op))]] * chips
    return Program(CoarseMachine(chip, rows, executables, {}), signature)


def _executables(kind: str, given: View, result: View, distance: int, chip: Chip) -> list[Executable]:
    chips, fmt = given.shape[0], given.format
    source, target = View.new(given.shape[1:], fmt, Role.INPUT), View.new(result.shape[1:], fmt, Role.OUTPUT)
    journeys = _journeys(kind, source, target, chips, distance)
    ops = collectives.collective(journeys, chips, Ring.CHIPS, kind, combiner("sum", not fmt.is_integer))

    builder = Builder(chip.hardware, Shared())
    builder.graph.inputs, builder.graph.outputs = [given], [result]
    shares = [
        {ENTRY: Share([own], [[Piece(given.at([number]), source)]], [[Piece(result.at([number]), target)]])}
        for number, own in enumerate(ops)
    ]
    return link_shares(shares, {ENTRY: builder}, chip)


def _journeys(kind: str, source: View, target: View, chips: int, distance: int) -> list[Journey]:
    match kind:
        case "all_reduce":
            return collectives.all_reduce(source, target, chips)
        case "reduce_scatter":
            return collectives.reduce_scatter(parts_of(source, chips), [target] * chips)
        case "all_gather":
            return collectives.all_gather(source, parts_of(target, chips))
        case "all_to_all":
            return collectives.all_to_all(parts_of(source, chips), parts_of(target, chips))
    return [collectives.delivery(origin, source, {origin + distance: target}, chips) for origin in range(chips)]
