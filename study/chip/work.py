"""What each command asks of its unit. This follows from the command alone, whatever else runs."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from macgrid.rtl.vector.unit import DEPENDENT_DISTANCE
from macgrid.spec.chip_spec import STRIP_ROWS, ChipSpec
from macgrid.spec.commands import (
    LOADED_SCALAR,
    MULTIPLIER_BYTES,
    ROUTINE_SLOTS,
    Command,
    Define,
    Instruction,
    Matmul,
    Message,
    Mode,
    Move,
    Vector,
)
from macgrid.spec.registers import Convert


class Work(NamedTuple):
    """`steps` are beats of the bus, vectors of A, operations of the lanes, or flits. They take `cycles` to start.

    `reads` and `writes` are the SRAM's words that it asks for meanwhile, and `sram_bytes` what it moves on the chip.
    """

    steps: int = 0
    cycles: int = 0
    reads: float = 0
    writes: float = 0
    sram_bytes: int = 0
    macs: int = 0


def likely_runs(commands: Sequence[Command], scalars: Sequence[int]) -> list[bool]:
    """Whether each of a core's commands passes its guard, if every scalar that it loads has its likely value."""
    values, runs = list(scalars), []
    for command in commands:
        runs.append(command.guard.passes(values))
        if runs[-1] and isinstance(command, Move) and command.mode == Mode.SCALAR:
            values[LOADED_SCALAR] = command.pattern
    return runs


def work_of(commands: Sequence[Command], spec: ChipSpec, runs: Sequence[bool]) -> list[Work]:
    """Of one core's commands. One that is skipped has none."""
    routines = [Instruction()] * ROUTINE_SLOTS
    work = []
    for command, does_run in zip(commands, runs, strict=True):
        match command:
            case _ if not does_run:
                work.append(Work())
            case Move(mode=Mode.SCALAR):
                work.append(Work(cycles=1))
            case Move():
                work.append(_move(command, spec))
            case Message():
                work.append(_message(command, spec))
            case Matmul():
                work.append(_matmul(command, spec))
            case Vector():
                work.append(_vector(command, routines, spec))
            case Define():
                routines[command.slot : command.slot + command.count] = command.instructions[: command.count]
                work.append(Work(cycles=command.count))
    return work


def words(spec: ChipSpec, size: int, address: int, *strides: int) -> float:
    """The SRAM's words that a request covers, on average over all that start at these strides."""
    if spec.compact:  # What counts there is its turn at the port.
        return 1
    step = math.gcd(spec.word_bytes, *strides)
    starts = range(address % step, spec.word_bytes, step)
    return 1 + sum(start + size > spec.word_bytes for start in starts) / len(starts)


def _move(move: Move, spec: ChipSpec) -> Work:
    bus, rows = spec.bus_bytes, math.prod(move.counts)
    skips = np.zeros(bus)  # How many rows start so many bytes into a beat.
    skips[0 if move.mode == Mode.FILL else move.memory % bus] = 1
    loops = [] if move.mode == Mode.FILL else list(zip(move.counts, move.memory_strides, strict=True))
    if move.mode == Mode.INDEXED:  # The indices are not known, so each counts as likely as any other.
        loops.append((min(bus, move.index_limit), move.index_step))
    for count, stride in loops:
        if count > 1 and stride % bus:
            turns = range(min(count, bus))
            skips = sum((np.roll(skips, turn * stride) * len(range(turn, count, bus)) for turn in turns), 0 * skips)
    beats = round(rows * np.dot(skips, -(-(np.arange(bus) + move.size) // bus)) / skips.sum())
    strides = [one - other for one, other in zip(move.sram_strides, move.memory_strides, strict=True)]
    requests = beats * words(spec, min(bus, move.size), move.sram - move.memory, bus, *strides)
    return Work(beats * (move.mode != Mode.FILL), beats, requests, requests, rows * move.size)


def _message(message: Message, spec: ChipSpec) -> Work:
    flit, rows = spec.message_bytes, math.prod(message.counts)
    flits = rows * -(-message.size // flit)
    requests = flits * words(spec, min(flit, message.size), message.sram, flit, *message.sram_strides)
    return Work(flits, flits, requests, requests, rows * message.size)


def _matmul(matmul: Matmul, spec: ChipSpec) -> Work:
    core, m, n, k = spec.core, matmul.m, matmul.n, matmul.k
    k_tiles, n_tiles = -(-k // core.tile_k), -(-n // core.cols)
    vectors = m * k_tiles * n_tiles

    # A tile lasts until its rows are in and the next weights are loaded; a pass, until its sums have come round.
    one_pass = n_tiles * max(m, core.cols, core.tile_k * matmul.b.transposed)
    cycles = (k_tiles - 1) * max(one_pass, core.latency) + one_pass

    b_format = spec.stored_formats("b")[matmul.b.stored]
    d_format = spec.result_formats[matmul.convert]
    d_bytes, piece_bytes = (d_format.stored_bytes(count) for count in (min(n, spec.sum_lanes), spec.sum_lanes))
    writes = m * n_tiles * spec.sum_pieces * words(spec, d_bytes, matmul.d.address, matmul.d.pitch, piece_bytes)
    factor_bytes = vectors * spec.factor_bytes("a") + b_format.stored_bytes(n * k)
    sum_bytes = spec.arithmetic.output.stored_bytes(core.cols) * (2 * vectors - m * n_tiles * (not matmul.has_c))
    return Work(vectors, cycles, sum(matmul_reads(matmul, spec).values()), writes, factor_bytes + sum_bytes, m * n * k)


def matmul_reads(matmul: Matmul, spec: ChipSpec) -> dict[str, float]:
    """The words that each port reads, in the order of their priority."""
    core, m, n, k = spec.core, matmul.m, matmul.n, matmul.k
    k_tiles, n_tiles = -(-k // core.tile_k), -(-n // core.cols)
    reads = {}
    for side, factor, vectors in (("a", matmul.a, m * k_tiles * n_tiles), ("b", matmul.b, n * k_tiles)):
        fmt, rows = spec.stored_formats(side)[factor.stored], factor.elements
        length, span = (n, core.cols) if factor.transposed else (k, core.tile_k)
        each = words(spec, fmt.stored_bytes(min(length, span)), rows.address, rows.pitch, fmt.stored_bytes(span))
        reads[side] = each * (k * n_tiles if factor.transposed else vectors)
    reads["a_scales"] = m * k_tiles * n_tiles * bool(matmul.a.scaled)
    reads["b_scales"] = n * k_tiles * bool(matmul.b.scaled)
    sum_bytes = spec.arithmetic.output.stored_bytes(1)
    columns = spec.columns_per_read(sum_bytes)
    c_words = words(spec, min(n, columns) * sum_bytes, matmul.c.address, matmul.c.pitch, columns * sum_bytes)
    reads["c"] = (m if matmul.c.pitch else 1) * -(-n // columns) * c_words * matmul.has_c
    reads["multipliers"] = -(-n // spec.columns_per_read(MULTIPLIER_BYTES)) * (matmul.convert == Convert.INT8)
    return reads


def _vector(vector: Vector, routines: Sequence[Instruction], spec: ChipSpec) -> Work:
    rows, per_row = vector.planes * vector.rows, vector.steps(spec.lanes)
    full_strips, last_rows = divmod(vector.rows, STRIP_ROWS)
    turn = full_strips * STRIP_ROWS + (last_rows and max(last_rows, DEPENDENT_DISTANCE))
    cycles = vector.planes * (per_row * turn + full_strips * (not last_rows))  # The sequencer rests between strips.
    if not full_strips:  # Nothing waits for the last turn.
        cycles -= max(0, DEPENDENT_DISTANCE - last_rows)

    requests, sram_bytes = [0.0, 0.0], 0
    for slot in range(vector.prologue, vector.end):
        instruction = routines[slot]
        columns = vector.columns if vector.body <= slot < vector.epilogue else 1
        for way, (is_used, number) in enumerate(
            ((instruction.loads, instruction.load), (instruction.stores, instruction.store))
        ):
            if is_used:
                stream = vector.streams[number]
                size = -(-min(columns, spec.lanes) * stream.width.bits // 8)
                steps = (*stream.strides, size * (columns > spec.lanes))
                requests[way] += rows * -(-columns // spec.lanes) * words(spec, size, stream.address, *steps)
                sram_bytes += rows * columns * stream.width.bits // 8
    return Work(rows * per_row, cycles, requests[0], requests[1], sram_bytes)
