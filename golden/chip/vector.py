"""The bytes that a `Vector` writes."""

from collections.abc import Sequence

import numpy as np

from macgrid.spec.commands import REGISTERS, SCALARS, Instruction, Origin, Source, Vector

from ..codes import Array
from ..lanes import compute
from .footprints import Footprint, stream_footprint
from .spaces import Refusal, Space, to_octets, to_words


class VectorRun:
    """One command, on all its rows at once. A register is indexed [plane, row, lane]."""

    def __init__(self, vector: Vector, lanes: int, sram: Space, scalars: Sequence[int]) -> None:
        self.vector = vector
        self.lanes = lanes
        self.sram = sram
        self.scalars = scalars
        self.registers = np.zeros((REGISTERS, vector.planes, vector.rows, lanes), np.uint32)
        self.defined = np.zeros((REGISTERS, lanes), bool)

    def run(self, routine: Sequence[Instruction]) -> None:
        """`routine` holds the instructions from the prologue's first."""
        vector = self.vector
        _check_stream_order(routine)
        body = slice(vector.body - vector.prologue, vector.epilogue - vector.prologue)
        for instruction in routine[: body.start]:
            self._execute(instruction, None, self.lanes)
        for column in range(0, vector.columns, self.lanes):
            for instruction in routine[body]:
                self._execute(instruction, column, min(self.lanes, vector.columns - column))
        for instruction in routine[body.stop :]:
            self._execute(instruction, None, self.lanes)

    def _execute(self, instruction: Instruction, column: int | None, live: int) -> None:
        """In the first `live` lanes. Outside the body, there is no `column`."""
        elements = 1 if column is None else live
        loaded = None
        if instruction.loads:
            bits, footprint = self._locate(instruction.load, column, elements)
            loaded = to_words(self.sram.read(footprint), bits, elements)
            if self.vector.streams[instruction.load].signed:
                sign = np.uint32(1 << (bits - 1))
                loaded = (loaded ^ sign) - sign

        partners = np.arange(live) ^ (1 << instruction.swap >> 1) if instruction.swap else slice(live)
        operands = [
            loaded if source.origin == Origin.STREAM else self._operand(source, partners if place == 1 else slice(live))
            for place, source in enumerate(instruction.sources)
        ]
        register = self.registers[instruction.register]
        register[..., :live] = compute(instruction.operation, *operands)  # type: ignore[arg-type]
        self.defined[instruction.register, :live] = True

        if instruction.stores:
            bits, footprint = self._locate(instruction.store, column, elements)
            self.sram.write(footprint, to_octets(register[..., :elements], bits))

    def _operand(self, source: Source, lanes: Array | slice) -> Array | int:
        if source.origin == Origin.CONSTANT:
            return source.value
        if source.origin == Origin.SCALAR:
            return self.scalars[source.value % SCALARS]
        number = source.value % REGISTERS
        if not self.defined[number, lanes].all():
            raise Refusal(f"it reads a lane of register {number} that it has not written")
        return np.asarray(self.registers[number][..., lanes])

    def _locate(self, number: int, column: int | None, elements: int) -> tuple[int, Footprint]:
        """The bits of a stream's elements, and where some of them lie."""
        bits = self.vector.streams[number].width.bits
        whole = stream_footprint(self.vector, number, in_body=True)
        start = whole.low + (column or 0) * bits // 8
        return bits, Footprint(start, -(-elements * bits // 8), whole.counts, whole.strides)


def _check_stream_order(routine: Sequence[Instruction]) -> None:
    """Loads run ahead of stores, so a routine cannot read back what it has stored."""
    stored = set()
    for instruction in routine:
        if instruction.loads and instruction.load in stored:
            raise Refusal(f"it loads stream {instruction.load} after it has stored it")
        if instruction.stores:
            stored.add(instruction.store)
