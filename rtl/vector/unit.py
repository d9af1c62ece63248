"""The vector unit: a row of lanes, with registers, between a load from the SRAM and a store."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2

from macgrid.spec.chip_spec import STRIP_ROWS, ChipSpec
from macgrid.spec.commands import REGISTERS, SCALARS, Origin, Width
from macgrid.spec.lanes import OPERATION_BITS, WORD_BITS

from ..chip.layouts import SCALAR_VALUES, UNIT
from ..chip.ports import BufferedRead, BufferedWrite, read_port, write_port
from ..delay import delayed, delayed_flag
from ..logic import select, tallied, transfers
from ..mesh import Mesh
from ..ram import Ram
from . import lane
from .sequencer import INSTRUCTION, Sequencer, loads, operation_layout

RESULT_LATENCY = 2 + lane.LATENCY
"""From an operation's issue: one cycle reads the registers, one picks the operands, and then the lanes work."""
DEPENDENT_DISTANCE = RESULT_LATENCY + 1
"""From an operation's issue until one may issue that reads its result."""

_OPERANDS = ("x", "y", "z")
_REGISTER_BITS = exact_log2(REGISTERS)


class VectorUnit(wiring.Component):
    """Runs one `Define` or `Vector` at a time.

    Each row of a strip has registers of its own, and rows take turns. So an operation can depend only on those that
    are a whole number of turns before it, and it may issue whenever fewer than a strip's rows are in flight.
    Throughput is one operation a cycle, or with fewer rows, that many in `DEPENDENT_DISTANCE` cycles.

    Members
    -------
    unit : In(`UNIT`)
    scalars : In
    load : Out(`read_port`)
    store : Out(`write_port`)
    operating : Out. An operation issues.
    """

    def __init__(self, spec: ChipSpec) -> None:
        self.spec = spec
        super().__init__(
            {
                "unit": In(UNIT),
                "scalars": In(SCALAR_VALUES),
                "load": Out(read_port(spec, spec.vector_bytes)),
                "store": Out(write_port(spec, spec.vector_bytes)),
                "operating": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec = self.spec
        m.submodules.sequencer = sequencer = Sequencer(spec)
        m.submodules.read = read = BufferedRead(spec, spec.vector_bytes, operation_layout(spec))
        m.submodules.write = write = BufferedWrite(spec, spec.vector_bytes, RESULT_LATENCY)
        m.submodules.lanes = lanes = Mesh(lambda: lane.Lane(spec.float_lanes), 1, spec.lanes, lane.ROUTES, ["x"])
        wiring.connect(m, sequencer.o, read.i)
        wiring.connect(m, read.port, wiring.flipped(self.load))
        wiring.connect(m, write.port, wiring.flipped(self.store))

        busy = Signal()
        order = self.unit.order
        m.d.comb += order.ready.eq(~busy)
        m.d.comb += sequencer.order.valid.eq(transfers(order))
        m.d.comb += sequencer.order.payload.eq(order.payload)
        m.d.comb += self.unit.finish.eq(write.finish | sequencer.defined)
        m.d.sync += busy.eq(transfers(order) | (busy & ~self.unit.finish))

        operation = read.o.payload.tag
        do_issue = self.operating
        do_retire = delayed_flag(m, "issued", do_issue, RESULT_LATENCY)
        in_flight = Signal(range(RESULT_LATENCY + 1))
        m.d.comb += read.o.ready.eq((in_flight < operation.position.rows) & write.room)
        m.d.comb += do_issue.eq(transfers(read.o))
        m.d.sync += in_flight.eq(tallied(in_flight, do_issue, do_retire))

        results = lanes.outputs["x"]
        registers = self._registers(m, operation, do_retire, Cat(results))
        self._feed_lanes(m, lanes, read.o.payload, registers)

        # The last operation passes the buffer even if it stores nothing, and so ends the command.
        m.d.comb += write.order.eq(do_issue & (operation.instruction.stores | operation.position.last))
        m.d.comb += write.request.eq(operation.store)
        m.d.comb += write.last.eq(operation.position.last)
        stored_lanes = Mux(operation.position.in_body, operation.position.live, 1)
        stored_lanes = delayed(m, "stored_lanes", stored_lanes, RESULT_LATENCY)
        width = delayed(m, "store_width", operation.store_width, RESULT_LATENCY)
        m.d.comb += write.data.eq(_packed(results, width, stored_lanes))
        return m

    def _registers(self, m: Module, operation: data.View, do_retire: Value, results: Value) -> list[Value]:
        """A copy of the registers for each operand. Returns what each reads, a cycle after the issue."""
        lanes = self.spec.lanes
        instruction, position = operation.instruction, operation.position
        target = delayed(m, "target", Cat(position.row, instruction.register), RESULT_LATENCY)
        live = delayed(m, "live", position.live, RESULT_LATENCY)
        words = []
        for name, source in zip(_OPERANDS, instruction.sources, strict=True):
            copy = Ram(len(results), REGISTERS * STRIP_ROWS, name=f"{name}_registers", strobes=lanes)
            m.submodules[f"{name}_registers"] = copy
            m.d.comb += copy.read.eq(self.operating & (source.origin == Origin.REGISTER))
            m.d.comb += copy.read_address.eq(Cat(position.row, source.value[:_REGISTER_BITS]))
            m.d.comb += copy.write.eq(do_retire)
            m.d.comb += copy.write_address.eq(target)
            m.d.comb += copy.write_strobes.eq((Const(1) << live) - 1)
            m.d.comb += copy.write_data.eq(results)
            words.append(copy.read_data)
        return words

    def _feed_lanes(self, m: Module, lanes: Mesh, issuing: data.View, registers: list[Value]) -> None:
        count = self.spec.lanes
        words = data.ArrayLayout(WORD_BITS, count)

        # The first cycle gives each lane its element of the load.
        instruction = Signal(INSTRUCTION, reset_less=True)
        loaded = Signal(words, reset_less=True)
        with m.If(self.operating):
            m.d.sync += instruction.eq(issuing.tag.instruction)
        with m.If(self.operating & loads(issuing.tag.instruction)), m.Switch(issuing.tag.load_width):
            for width in Width:
                elements = [
                    _extended(issuing.data.word_select(at, width.bits), issuing.tag.load_is_signed)
                    for at in range(count)
                ]
                with m.Case(width):
                    with m.If(issuing.tag.position.in_body):
                        m.d.sync += loaded.eq(Cat(elements))
                    with m.Else():
                        m.d.sync += loaded.eq(elements[0].replicate(count))

        # The second picks the operands. They stay as they are while the unit is idle, which saves power.
        has_instruction = delayed(m, "operating", self.operating, 1)
        code = Signal(OPERATION_BITS, reset_less=True)
        lanes.drive(m, ["operation"], [code])
        with m.If(has_instruction):
            m.d.sync += code.eq(instruction.operation)
        for name, source, register in zip(_OPERANDS, instruction.sources, registers, strict=True):
            operand = Signal(words, name=name, reset_less=True)
            lanes.drive(m, [name], list(operand))
            with m.If(has_instruction), m.Switch(source.origin):
                with m.Case(Origin.CONSTANT):
                    m.d.sync += operand.eq(source.value.replicate(count))
                with m.Case(Origin.SCALAR):
                    m.d.sync += operand.eq(self.scalars[source.value[: exact_log2(SCALARS)]].replicate(count))
                with m.Case(Origin.STREAM):
                    m.d.sync += operand.eq(loaded)
                with m.Case(Origin.REGISTER):
                    m.d.sync += operand.eq(register)
                    if name == "y":
                        _swap(m, operand, words(register), instruction.swap)


def _extended(element: Value, is_signed: Value) -> Value:
    return Cat(element, (element[-1] & is_signed).replicate(WORD_BITS - len(element)))


def _swap(m: Module, operand: data.View, register: data.View, swap: Value) -> None:
    count = len(register)
    for bit in range(exact_log2(count)):
        with m.If(swap == bit + 1):
            m.d.sync += operand.eq(Cat(register[at ^ (1 << bit)] for at in range(count)))


def _packed(results: list[Signal], width: Value, stored_lanes: Value) -> Value:
    """The results' low bits, side by side. A nibble that only fills its byte is 0."""
    nibbles = Cat(Mux(stored_lanes > at, word[:4], 0) if at % 2 else word[:4] for at, word in enumerate(results))
    choices = {each.value: Cat(word[: each.bits] for word in results) for each in reversed(Width)}
    return select(width, choices | {Width.NIBBLE: nibbles})
