"""Random programs for a chip: legal commands that meet in a small window of the SRAM, and others that must stop it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from macgrid.compiler.routines import definitions
from macgrid.compiler.waits import with_accesses, with_waits
from macgrid.golden.chip.footprints import self_overlap
from macgrid.golden.chip.legality import flaw
from macgrid.golden.codes import Array
from macgrid.spec import commands as c
from macgrid.spec.chip_spec import STRIP_ROWS, ChipSpec
from macgrid.spec.commands import Command, Instruction, Origin, Source
from macgrid.spec.lanes import Operation
from macgrid.spec.registers import Convert

T = TypeVar("T")

INDEX_LIMIT = 7
IDLE = c.Load(size=1, guard=c.NEVER)
"""Pads a core's program to the length of the others'."""
WORK = ("moves", "products", "routines")
FLOODS = (*WORK, "short rows", "short products")
"""Kinds of work. A program may have little else than one of these, which then fills that unit's queues."""
_INDICES = 64
_TRIES = 200
_ROOMY_BEATS = 2500  # More than a load, or a crossbar, keeps in flight.
_MOST_SHORT_ROWS = 1400  # More than any queue of rows or of bursts holds.
_SCALAR_RANGE = 8
_CORNER_BYTES = (
    0x00,
    0x00,
    0x01,
    0x7C,
    0x7F,
    0x7F,
    0x80,
    0x80,
    0xFE,
    0xFF,
)  # Zeros, extremes, Inf and NaN are made of these.
_BEAT_ALIGNMENT = 4096  # So that the parts of the memory start on a beat of any bus.


@dataclass(frozen=True)
class Arena:
    """Where a program works: `size` bytes of the SRAM from `window`, and these parts of a memory at `base`.

    The program reads `inputs` and `indices`. It writes all of `scratch` before it reads any, and ends with `results`.
    Each of the `cores` has its own of those two, and this is the arena of `core`. Scalars and guards lie just
    above `least_scalar`.
    """

    window: int
    size: int
    base: int
    cores: int = 1
    core: int = 0
    least_scalar: int = 0

    @classmethod
    def random(cls, rng: np.random.Generator, spec: ChipSpec, *, roomy: bool = False) -> "Arena":
        largest_tile = spec.factor_elements("b") * spec.word_bytes
        bits = spec.memory_address_bits
        room = min(_ROOMY_BEATS * spec.bus_bytes, (1 << (bits - 4)) // (4 + 2 * spec.cores)) if roomy else 0
        size = min(spec.sram_bytes, max(8 * largest_tile, 256 * spec.word_bytes, room))
        window = int(rng.choice([0, spec.sram_bytes - size, int(rng.integers(spec.sram_bytes - size + 1))]))
        base = (0, 1 << (bits - 2), 0xF << (bits - 4))[rng.integers(3 if bits >= 28 else 1)]
        least_scalar = int(rng.choice([0, 2**31 - _SCALAR_RANGE // 2, 2**32 - _SCALAR_RANGE])) * spec.has_scalars
        return cls(window, size, base, spec.cores, least_scalar=least_scalar)

    def scalar(self, rng: np.random.Generator) -> int:
        return self.least_scalar + int(rng.integers(_SCALAR_RANGE))

    def of(self, place: int) -> "Arena":
        """That of a core, where all chips' cores are numbered chip by chip."""
        return replace(self, core=place % self.cores)

    def part(self, name: str) -> int:
        """Its address. The program's code lies at the `end`."""
        pitch = self.size + -self.size % _BEAT_ALIGNMENT
        own = 2 + 2 * self.core
        places = {"inputs": 0, "indices": 1, "scratch": own, "results": own + 1, "end": 2 + 2 * self.cores}
        return self.base + pitch * places[name]

    def contents(self, rng: np.random.Generator, *, is_wild: bool = False) -> Array:
        """Any float made of tame bytes is of a moderate size. Unless it `is_wild`, a memory may have only those."""
        count = self.part("end") - self.base
        tame = rng.integers(0x30, 0x48, count) + 0x80 * rng.integers(0, 2, count)
        wild = np.where(rng.random(count) < 0.4, rng.choice(_CORNER_BYTES, count), rng.integers(0, 256, count))
        wild_share = 0.7 if is_wild else rng.choice([0, 0.002, 1])
        octets = np.where(rng.random(count) < wild_share, wild, tame).astype(np.uint8)
        indices = rng.integers(0, INDEX_LIMIT, _INDICES).astype("<u4").view(np.uint8)
        octets[self.part("indices") - self.base :][: len(indices)] = indices
        return octets

    def around(self, steps: Sequence[Sequence[Command]]) -> list[Command]:
        """A whole program, without its waits."""
        window = {"sram": self.window, "size": self.size}
        return [
            c.Load(memory=self.part("inputs"), **window),  # type: ignore[arg-type]
            c.Store(memory=self.part("scratch"), **window),  # type: ignore[arg-type]
            *(command for step in steps for command in step),
            c.Store(memory=self.part("results"), **window),  # type: ignore[arg-type]
        ]


class Generator:
    """Makes *steps*: a command, after those that it needs. Any selection of steps makes a legal program."""

    def __init__(self, rng: np.random.Generator, spec: ChipSpec, arena: Arena, kinds: Sequence[str] = WORK) -> None:
        self.rng = rng
        self.kinds = kinds
        self.spec = spec
        self.arena = arena

    def step(self) -> list[Command]:
        if c.Mode.SCALAR in self.spec.move_modes and self._chance(0.1):
            return self._deciding()
        *needed, command = self.work()
        return [*needed, replace(command, guard=self.guard(c.SCALARS))]

    def guard(self, scalars: int) -> c.Guard:
        """Mostly none. Otherwise, one on any of the first `scalars`."""
        return self._guard_on(self._upto(scalars) - 1) if self._chance(0.15) else c.Guard()

    def message_shape(self) -> tuple[int, tuple[int, ...]]:
        """The size and the counts of rows that take at most an eighth of the window."""
        counts = tuple(self._pick([1, 1, self._upto(4)]) for _ in range(c.LOOPS))
        most = self.arena.size // 8 // math.prod(counts)
        return min(max(1, most), self._pick([self._around(self.spec.message_bytes), self._upto(most)])), counts

    def messages(self, ring: c.Ring, size: int, counts: tuple[int, ...]) -> list[Command]:
        """A send and a receive of that many rows. Neither waits for the other."""
        for _ in range(_TRIES):
            pair: list[Command] = []
            for kind in (c.Send, c.Receive):
                own = tuple(self.rng.permutation(counts).tolist())
                strides = self._strides(size, own, may_repeat=kind is c.Send)
                pair.append(kind(ring=ring, size=size, counts=own, sram=self._address(), sram_strides=strides))
            if self._is_legal(pair) and not any(list(with_waits(pair, self.spec))[1].after):
                return pair
        rows: dict[str, Any] = {"size": size, "counts": (1, 1, math.prod(counts)), "sram_strides": (0, 0, size)}
        window, half = self.arena.window, self.arena.size // 2
        return [c.Send(ring=ring, sram=window, **rows), c.Receive(ring=ring, sram=window + half, **rows)]

    def _guard_on(self, scalar: int) -> c.Guard:
        least, most = sorted(self.arena.scalar(self.rng) for _ in range(2))
        return c.Guard(scalar, least, most)

    def _deciding(self) -> list[Command]:
        """A scalar is loaded, and decides whether the command after it runs."""
        index = self._address()
        value = 2**32 - 1 if self._chance(0.1) else self.arena.scalar(self.rng)
        fill = c.Load(mode=c.Mode.FILL, sram=index, size=c.INDEX_BYTES, pattern=value)
        unused: dict[str, Any] = {"sram": self._address(), "size": self._upto(200), "pattern": self._upto(8) - 1}
        load = c.Load(mode=c.Mode.SCALAR, index=index, guard=self.guard(c.SCALARS), **unused)
        *needed, command = self.work()
        return [fill, load, *needed, replace(command, guard=self._guard_on(c.LOADED_SCALAR))]

    def work(self) -> list[Command]:
        """A step with no guard."""
        makers = (self._move, self._matmul, self._vector, self._short_rows, self._short_product)
        make = makers[FLOODS.index(self._pick(self.kinds))]
        for _ in range(_TRIES):
            if self._is_legal(step := make()):
                return step
        return [c.Load(mode=c.Mode.FILL, sram=self.arena.window, size=1)]

    def _is_legal(self, step: Sequence[Command]) -> bool:
        arena = self.arena
        if any(flaw(command, self.spec) for command in step):
            return False
        for _, accesses in with_accesses(step, self.spec):
            if self_overlap(accesses):
                return False
            for access in accesses:
                start = arena.window if access.space == "SRAM" else arena.part("scratch")
                if access.footprint.high > start + arena.size:
                    return False
        return True

    def _pick(self, choices: Sequence[T]) -> T:
        return choices[int(self.rng.integers(len(choices)))]

    def _chance(self, share: float) -> bool:
        return bool(self.rng.random() < share)

    def _upto(self, most: int) -> int:
        return int(self.rng.integers(1, max(1, most) + 1))

    def _around(self, size: int) -> int:
        """A count that is 1, or near a multiple of the size."""
        return self._pick([1, self._upto(size), size, size + 1, self._upto(3 * size)])

    def _address(self) -> int:
        return self.arena.window + self._upto(self.arena.size * 3 // 4) - 1

    def _pitch(self, least: int) -> int:
        return least + self._pick([0, 0, self._upto(9), -least % self.spec.word_bytes])

    def _strides(self, size: int, counts: Sequence[int], may_repeat: bool) -> tuple[int, ...]:
        """For loops that nest in a random order."""
        strides = [0] * len(counts)
        for loop in self.rng.permutation(len(counts)):
            if not (may_repeat and self._chance(0.15)):
                strides[loop] = self._pitch(size)
                size = strides[loop] * counts[loop]
        return tuple(strides)

    def _move(self) -> list[Command]:
        kind = self._pick([c.Load, c.Store])
        mode = self._pick([c.Mode.PLAIN, *(mode for mode in self.spec.move_modes if mode != c.Mode.SCALAR)])
        size = self._pick([self._around(self.spec.bus_bytes), self._upto(self.arena.size // 4)])
        counts = tuple(self._pick([1, 1, self._upto(6)]) for _ in range(c.LOOPS))
        move = kind(
            mode=mode,
            size=size,
            counts=counts,
            memory=self.arena.part("scratch") + self._upto(self.arena.size // 2) - 1,
            memory_strides=self._strides(size * (INDEX_LIMIT if mode == c.Mode.INDEXED else 1), counts, kind is c.Load),
            sram=self._address(),
            sram_strides=self._strides(size, counts, kind is c.Store),
            pattern=self._upto(1 << 32) - 1,
        )
        if mode != c.Mode.INDEXED:
            return [move]
        index = self._address()
        loop = self._upto(c.LOOPS) - 1
        strides = tuple(c.INDEX_BYTES * (at == loop) for at in range(c.LOOPS))
        table = c.Load(memory=self.arena.part("indices") + c.INDEX_BYTES * self._upto(32), sram=index, size=32)
        return [table, replace(move, index=index, index_strides=strides, index_step=size, index_limit=INDEX_LIMIT)]

    def _short_rows(self) -> list[Command]:
        """Each is a burst of its own."""
        count = min(self._pick([_MOST_SHORT_ROWS, self._upto(_MOST_SHORT_ROWS)]), self.arena.size // 4)
        size = self._upto(min(self.spec.bus_bytes, self.arena.size // 4 // count))
        rows: dict[str, Any] = {"size": size, "counts": (1, 1, count), "sram_strides": (0, 0, size)}
        memory = self.arena.part("scratch") + self._upto(self.arena.size // 2) - 1
        kind = self._pick([c.Load, c.Store])
        return [kind(memory=memory, memory_strides=(0, 0, size), sram=self._address(), **rows)]

    def _rows(self, width: int) -> c.Rows:
        return c.Rows(self._address(), self._pitch(width))

    def _factor(self, side: str, count: int, k: int) -> c.Factor:
        spec = self.spec
        stored = self._pick([c.Stored.NATIVE, *spec.stored_formats(side)])
        scaled = self._pick([c.Scales.NONE, *spec.scale_formats(side)])
        transposed = side == "b" and spec.transposes and not scaled and self._chance(0.5)
        elements = self._rows(spec.stored_formats(side)[stored].stored_bytes(count if transposed else k))
        return c.Factor(elements, stored, self._rows(self._upto(8)), scaled, 3 + self._upto(4), transposed)

    def _matmul(self) -> list[Command]:
        spec, core = self.spec, self.spec.core
        m, n, k = (
            self._around(core.cols),
            self._around(core.cols),
            self._pick([self._around(core.tile_k), self._upto(70)]),
        )
        if self._chance(0.25):  # Up to all that the accumulator holds.
            m = self._pick([1, self._upto(core.accumulator), core.accumulator])
            n = self._pick([n, spec.most_tiles(m) * core.cols])
        return self._product(m, n, k)

    def _short_product(self) -> list[Command]:
        """Each result shows one element of B, so that no NaN hides another's fault."""
        m = self._upto(2)
        return self._product(m, min(128, self.spec.most_tiles(m) * self.spec.core.cols), 1)

    def _product(self, m: int, n: int, k: int) -> list[Command]:
        spec = self.spec
        convert = self._pick(list(spec.result_formats))
        d = self._rows(spec.result_formats[convert].stored_bytes(n))
        addend = self._pick([d, c.Rows(self._address(), 0), self._rows(spec.arithmetic.output.stored_bytes(n))])
        a, b = self._factor("a", m, k), self._factor("b", n, k)
        matmul = c.Matmul(m=m, n=n, k=k, a=a, b=b, has_c=self._chance(0.6), c=addend, d=d, convert=convert)
        if spec.has_windows and self._chance(0.5):
            elements = c.Rows(a.elements.address, self._upto(spec.factor_bytes("a")))
            matmul = replace(matmul, a=replace(a, elements=elements), window=self._window(m))
        return self._requantizing(matmul) if convert == Convert.INT8 else [matmul]

    def _window(self, m: int) -> c.Window:
        """Any field may be 0."""
        tile = self.spec.factor_bytes("a")

        def sometimes(most: int) -> int:
            return self._upto(most) * self._chance(0.8)

        pitches = {name: sometimes(3 * tile) for name in ("line_pitch", "run", "run_pitch", "run_line_pitch")}
        before, extent = (sometimes(2 * tile), sometimes(2 * tile)), (sometimes(12 * tile), sometimes(6 * tile))
        return c.Window(sometimes(m), runs=sometimes(3), before=before, extent=extent, fill=sometimes(255), **pitches)

    def _requantizing(self, matmul: c.Matmul) -> list[Command]:
        """Random words would saturate nearly every result, so most shifts are made to suit the sums."""
        table = self._address()
        low, high = sorted(self._pick([-128, 127, self._upto(256) - 129]) for _ in range(2))
        low, high = self._pick([(-128, 127), (low, high), (low, high), (high, low)])
        matmul = replace(matmul, requantize=c.Requantize(table, self._upto(256) - 1, low % 256, high % 256))
        shift = (-23 if matmul.has_c else -9) + self._upto(4)
        rows: dict[str, Any] = {"counts": (1, 1, matmul.n), "sram_strides": (0, 0, c.MULTIPLIER_BYTES)}
        shifts = c.Load(mode=c.Mode.FILL, sram=table + 4, size=4, pattern=shift % 2**32, **rows)
        return [shifts, matmul] if self._chance(0.7) else [matmul]

    def _vector(self) -> list[Command]:
        planes, rows, columns = (
            self._pick([1, 1, 2, 3]),
            self._around(STRIP_ROWS // 2 * self._upto(2)),
            self._around(self.spec.lanes),
        )
        streams = []
        for number in range(c.STREAMS):
            width = self._pick([c.Width.WORD, *c.Width])
            strides = self._strides(-(-columns * width.bits // 8), (planes, rows), may_repeat=number < c.STREAMS // 2)
            streams.append(c.Stream(width, self._address(), strides, signed=self._chance(0.5)))
        lengths = [self._upto(4) - 1, self._upto(6) - 1, self._upto(3) - 1]
        routine = list(self._routine(lengths))
        slot = self._upto(c.ROUTINE_SLOTS - len(routine) + 1) - 1
        prologue, body, epilogue, end = (slot + sum(lengths[:phases]) for phases in range(4))
        slots: dict[str, Any] = {"prologue": prologue, "body": body, "epilogue": epilogue, "end": end}
        vector = c.Vector(planes=planes, rows=rows, columns=columns, streams=tuple(streams), **slots)
        return [*definitions(routine, slot, self.spec), vector]

    def _routine(self, lengths: Sequence[int]) -> Iterator[Instruction]:
        """It reads only what it has written, and loads no stream that it has stored."""
        whole: list[int] = []  # The registers that have a value in every lane.
        loadable = list(range(c.STREAMS))
        for phase, length in enumerate(lengths):
            readable = list(whole)
            for place in range(length):
                load = self._pick(loadable)
                sources = tuple(self._source(readable) for _ in range(3))
                can_swap = sources[1].origin == Origin.REGISTER and sources[1].value in whole
                swap = self._upto(self.spec.lanes.bit_length()) - 1 if can_swap else 0
                stores = self._chance(0.3) or place == length - 1
                store = self._pick(range(c.STREAMS // 2, c.STREAMS))
                register = self._pick([*readable, self._upto(c.REGISTERS) - 1])
                operation = self._pick([self.spec.operations[0], Operation.XOR, *self.spec.operations])
                yield Instruction(operation, register, sources, load, stores, store, swap)
                readable.append(register)
                if phase != 1:
                    whole.append(register)
                if stores and store in loadable:
                    loadable.remove(store)

    def _source(self, registers: Sequence[int]) -> Source:
        constant = self._pick([self._upto(4) - 1, int(np.float32(self.rng.normal()).view(np.uint32))])
        choices = [Source(Origin.CONSTANT, constant), Source(Origin.SCALAR, self._upto(c.SCALARS) - 1)]
        choices += 2 * [Source(Origin.STREAM)]
        if registers:
            choices += 4 * [Source(Origin.REGISTER, self._pick(registers))]
        return self._pick(choices)


def faulty_steps(spec: ChipSpec, arena: Arena, failing: int) -> dict[str, list[Command]]:
    """Steps that stop the chip, by name. `failing` is an address that the memory answers with an error."""
    inside, end = c.Rows(arena.window, 0), spec.sram_bytes
    move: dict[str, Any] = {"sram": arena.window, "memory": arena.part("scratch"), "size": 8}
    scaled = c.Scales.NATIVE if spec.arithmetic.scale else c.Scales.NONE
    factor = c.Factor(inside, scales=inside, scaled=scaled)
    matmul = c.Matmul(m=1, n=1, k=1, a=factor, b=factor, d=c.Rows(arena.window + 8, 8))
    copy = Instruction(Operation.OR, sources=(Source(Origin.STREAM),), stores=True, store=1)
    define = c.Define(count=1, instructions=(copy,))
    streams = (c.Stream(c.Width.WORD, arena.window), c.Stream(c.Width.WORD, arena.window + 8))
    vector = c.Vector(body=0, epilogue=1, end=1, streams=streams)
    indexed: dict[str, Any] = {"mode": c.Mode.INDEXED, "index": arena.window + 8, "index_limit": INDEX_LIMIT}

    def index_of(value: int) -> Command:
        return c.Load(mode=c.Mode.FILL, sram=indexed["index"], size=c.INDEX_BYTES, pattern=value)

    elsewhere = arena.base ^ (1 << (spec.memory_address_bits - 1))
    lacking: dict[str, list[Command]] = {
        "too large a field": [replace(c.Load(**move), sram=1 << (c.SRAM_ADDRESS_BITS - 1))],
        "a float operation": [replace(define, instructions=(replace(copy, operation=Operation.FMA),))],
        "a transposed B": [replace(matmul, b=replace(factor, transposed=True))],
        "a window": [replace(matmul, window=c.Window(width=1))],
        "a message between cores": [c.Receive(ring=c.Ring.CORES, size=1)],
        "a message between chips": [c.Send(ring=c.Ring.CHIPS, size=1)],
        "a wait for a receive": [c.Load(after=(0, 0, 0, 0, 0, 1), **move)],
    }
    steps = {name: step for name, step in lacking.items() if flaw(step[0], spec)}
    if spec.rings:
        steps["an empty message"] = [c.Receive(ring=spec.rings[0], size=1, counts=(0, 1, 1))]
        steps["a send beyond the SRAM"] = [c.Send(ring=spec.rings[0], size=1, sram=end)]
    return steps | {
        "a store of a scalar": [c.Store(mode=c.Mode.SCALAR, **move)],
        "two scalars at once": [c.Load(mode=c.Mode.SCALAR, counts=(1, 2, 1), **move)],
        "a scalar beyond the SRAM": [c.Load(mode=c.Mode.SCALAR, index=end - 3, **move)],
        "a spare bit": [c.Load(spare=1 << 10, **move)],
        "an empty row": [replace(c.Load(**move), size=0)],
        "an empty loop": [c.Store(counts=(1, 0, 1), **move)],
        "a store that fills": [c.Store(mode=c.Mode.FILL, **move)],
        "an empty product": [replace(matmul, k=0)],
        "too wide a product": [replace(matmul, m=3, n=spec.most_tiles(3) * spec.core.cols + 1)],
        "a transposed A": [replace(matmul, a=replace(factor, transposed=True))],
        "a widened A": [replace(matmul, a=replace(factor, stored=c.Stored.INT4))],
        "small groups": [replace(matmul, b=replace(factor, stored=c.Stored.INT4, scaled=c.Scales.BF16, group_log2=3))],
        "no such conversion": [replace(matmul, convert=Convert.BF16 if spec.requantizes else Convert.INT8)],
        "too many slots": [replace(define, slot=c.ROUTINE_SLOTS - 1, count=2)],
        "no such stream": [replace(define, instructions=(replace(copy, store=c.STREAMS),))],
        "no such lane": [replace(define, instructions=(replace(copy, swap=spec.lanes.bit_length()),))],
        "slots out of order": [replace(vector, body=2)],
        "an empty routine": [c.Vector()],
        "a load beyond the SRAM": [replace(c.Load(**move), sram=end - 7)],
        "a store beyond the SRAM": [replace(c.Store(**move), sram=end - 7)],
        "A beyond the SRAM": [replace(matmul, a=replace(factor, elements=c.Rows(end, 0)))],
        "B beyond the SRAM": [replace(matmul, b=replace(factor, elements=c.Rows(end, 0)))],
        "D beyond the SRAM": [replace(matmul, d=c.Rows(end, 0))],
        "a stream beyond the SRAM": [define, replace(vector, streams=(streams[0], c.Stream(c.Width.WORD, end - 3)))],
        "too large an index": [index_of(INDEX_LIMIT), c.Load(**move, **indexed)],
        "a negative index": [index_of(2**32 - 1), c.Store(**move, **indexed)],
        "a failed read": [replace(c.Load(**move), memory=failing)],
        "a failed write": [replace(c.Store(**move), memory=failing)],
        "a read of no memory": [replace(c.Load(**move), memory=elsewhere)],
        "a write to no memory": [replace(c.Store(**move), memory=elsewhere)],
    }
