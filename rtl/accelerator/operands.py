"""The matrices that a task reads: where each lies in memory, and the order in which the core takes it."""

from collections.abc import Mapping
from dataclasses import dataclass

from amaranth.hdl import Cat, Const, Mux, Value
from amaranth.lib import data

from macgrid.spec.design import Design
from macgrid.spec.registers import Addend, Convert

from ..pe.inputs import by_mode
from .feeder import Feeder, Walk
from .layouts import result_size
from .scratchpad import Geometry


@dataclass(frozen=True)
class Operand:
    """A feeder, and what it needs for the current task, as expressions of the job and the task.

    If it is `needed`, it gets a block of these loop `sizes` and this `tag`. If that is `fetched`, it is the stored
    `rows` and `columns`, each a start and a count, of the matrix at `address`.
    """

    feeder: Feeder
    needed: Value
    fetched: Value
    variant: Value
    sizes: tuple[Value, Value, Value]
    tag: Mapping[str, Value]
    address: Value
    stride: Value
    rows: tuple[Value, Value]
    columns: tuple[Value, Value]


def operands(design: Design, job: data.View, task: data.View) -> dict[str, Operand]:
    """In the order of fetching. The core's job starts with "c", and "d" has the epilogue's multipliers."""
    found = {"c": _addend(design, job, task), **{side: _factor(design, job, task, side, False) for side in "ab"}}
    if any(mode.scale for mode in design.modes):
        found |= {f"{side}_scale": _factor(design, job, task, side, True) for side in "ab"}
    return found | {"d": _results(design, job, task)}


def _feeder(geometries: Mapping[int, Geometry], walk: Walk, tag: Mapping[str, Value]) -> Feeder:
    return Feeder(geometries, walk, {name: len(value) for name, value in tag.items()})


def _factor(design: Design, job: data.View, task: data.View, side: str, scales: bool) -> Operand:
    """A or B, or its scales. A line is a row of A or a column of B, and each variant is a mode and a transposition."""
    (block_m, block_n, block_k), rows, cols, lanes = design.block, design.rows, design.cols, design.lanes
    axis, block_lines = ("m", block_m) if side == "a" else ("n", block_n)
    if design.kind == "os":
        lines, depth, sizes = (rows if side == "a" else cols), 1, (task.m, task.n, task.k)
        walk = Walk(
            design.block, (rows, cols, lanes), lambda m, n, k, _: (m if side == "a" else n, k), design.sum_latency
        )
    elif side == "a":
        lines, depth, sizes = 1, rows, (task.k, task.n, task.m)
        walk = Walk((block_k, block_n, block_m), (design.tile_k, cols, 1), lambda k, _n, row, _: (row, k))
    else:
        lines, depth, sizes = 1, rows, (task.k, task.n, Const(cols))
        walk = Walk((block_k, block_n, cols), (design.tile_k, cols, 1), lambda k, n, col, _: (n * cols + col, k))

    geometries: dict[int, Geometry] = {}
    shared = {}  # Elements of K per stored element.
    for number, mode in enumerate(design.modes):
        shared[number] = (mode.scale_block or 1) if scales else 1
        if mode.scale or not scales:
            bits = 8 if scales else getattr(mode, side).stored_bits
            along_k = Geometry(
                lines, depth * lanes // shared[number], block_lines // lines, block_k // design.tile_k, bits
            )
            straight, turned = (along_k, along_k.transposed())[:: 1 if side == "a" else -1]
            geometries |= {2 * number: straight} | ({2 * number + 1: turned} if design.transposes else {})

    mode, name = job.flags.mode[: design.mode_bits], side + "_scale" * scales
    transposed = job.flags[f"transpose_{side}"] & design.transposes
    k_start = by_mode(mode, {number: _divided(task.k_start, each) for number, each in shared.items()})
    k = by_mode(mode, {number: _divided(task.k + (each - 1), each) for number, each in shared.items()})
    k_is_down = transposed if side == "a" else ~transposed
    spans = [(task[f"{axis}_start"], k_start), (task[axis], k)]
    return Operand(
        _feeder(geometries, walk, {"mode": mode}),
        needed=Const(1),
        fetched=by_mode(mode, {number: Const(2 * number in geometries) for number in shared}),
        variant=Cat(transposed, mode),
        sizes=sizes,
        tag={"mode": mode},
        address=job[f"{name}_address"],
        stride=job[f"{name}_stride"],
        rows=(Mux(k_is_down, spans[0][1], spans[0][0]), Mux(k_is_down, spans[1][1], spans[1][0])),
        columns=(Mux(k_is_down, *spans[0]), Mux(k_is_down, *spans[1])),
    )


def _divided(value: Value, divisor: int) -> Value:
    """Rounded down. A constant's reciprocal, to this many bits, gives the exact quotient with no divider."""
    if divisor.bit_count() == 1:
        return value.shift_right(divisor.bit_length() - 1)
    precision = len(value) + divisor.bit_length()
    reciprocal = (1 << precision) // divisor + 1
    return (value * reciprocal)[precision:]


def row_of_sums(design: Design, outer: Value, inner: Value) -> Value:
    """The row of the block that a vector of C or D is in."""
    return outer * design.rows + inner if design.kind == "os" else inner


def _sums(design: Design, task: data.View) -> tuple[Walk, tuple[Value, Value, Value], Value]:
    """The walk of C and D, its sizes, and whether this task starts a job of the core.

    A weight-stationary core keeps a block's sums, and takes all of K as one job. An output-stationary one takes each
    task as a job, and gets the sums of the task before back as its C.
    """
    block_m, block_n, _ = design.block

    def place(outer: Value, n: Value, inner: Value, tag: data.View) -> tuple[Value, Value]:
        return Mux(tag.one_row, 0, row_of_sums(design, outer, inner)), n

    if design.kind == "os":
        walk = Walk((block_m, block_n, design.rows), (design.rows, design.cols, 1), place, design.sum_latency)
        return walk, (task.m, task.n, Const(design.rows)), Const(1)
    return Walk((1, block_n, block_m), (1, design.cols, 1), place), (Const(1), task.n, task.m), task.first_k


def _addend(design: Design, job: data.View, task: data.View) -> Operand:
    walk, sizes, needed = _sums(design, task)
    mode = job.flags.mode[: design.mode_bits]
    square, wide, tall = design.blocks
    geometries = {}
    for number, arithmetic in enumerate(design.modes):
        bits = max(8, arithmetic.output.stored_bits)
        geometries[2 * number] = Geometry(1, design.cols, square.m, wide.n // design.cols, bits)
        if tall != square:
            geometries[2 * number + 1] = Geometry(1, design.cols, tall.m, tall.n // design.cols, bits)
    bias, fetched = job.flags.addend == Addend.BIAS, task.first_k & job.flags.addend.any()
    tag = {"m": task.m, "n": task.n, "k": task.k if design.kind == "os" else job.k, "mode": mode}
    tag |= {"one_row": bias, "fetched": fetched, "partial": ~task.first_k}
    rows = (Mux(bias, 0, task.m_start), Mux(bias, 1, task.m))
    feeder = _feeder(geometries, walk, tag)
    return Operand(
        feeder,
        needed,
        fetched,
        Cat(task.tall, mode),
        sizes,
        tag,
        job.c_address,
        job.c_stride,
        rows,
        (task.n_start, task.n),
    )


def _results(design: Design, job: data.View, task: data.View) -> Operand:
    (walk, sizes, needed), flags = _sums(design, task), job.flags
    requantizes = design.epilogue and any(mode.output.name == "int32" for mode in design.modes)
    geometries = {0: Geometry(1, design.cols, 1, design.block[1] // design.cols, 64)} if requantizes else {}
    final = task.last_k if design.kind == "os" else Const(1)
    tag = {name: task[name] for name in ("m", "n", "m_start", "n_start", "last_block")}
    tag |= {"address": job.d_address, "stride": job.d_stride, "size": result_size(design, flags)}
    tag |= {"final": final, "one_row": Const(1)}
    if design.epilogue:
        tag |= {"mode": flags.mode[: design.mode_bits], "clamp": flags.clamp, "convert": flags.convert}
        tag |= {"zero_point": job.zero_point[:8], "low": job.clamp_low, "high": job.clamp_high}
    fetched, zero = final & (flags.convert == Convert.INT8) & requantizes, Const(0)
    feeder = _feeder(geometries, walk, tag)
    return Operand(
        feeder,
        needed,
        fetched,
        zero,
        sizes,
        tag,
        job.multipliers_address,
        zero,
        (zero, Const(1)),
        (task.n_start, task.n),
    )
