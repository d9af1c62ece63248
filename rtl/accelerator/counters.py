"""The performance counters."""

from amaranth.hdl import Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.registers import COUNTER_BITS, COUNTERS, CYCLE_COUNTERS


class Counters(wiring.Component):
    """Counts each cycle as exactly one of `CYCLE_COUNTERS`, and the bytes on the bus. A count lags by 2 cycles.

    Members
    -------
    busy : In. There is an unfinished job.
    takes_a, takes_b : In. The core takes a vector of A, or of B.
    output_stalls, input_stalls : In. The core, or the job's end, waits for a write; the core waits for a scratchpad.
    reads_beat, writes_beat : In
    clear : In. Set all counts to 0.
    counts : Out
    """

    def __init__(self, bus_bytes: int) -> None:
        self.bus_bytes = bus_bytes
        inputs = ("busy", "takes_a", "takes_b", "output_stalls", "input_stalls", "reads_beat", "writes_beat", "clear")
        counts = data.StructLayout(dict.fromkeys(COUNTERS, COUNTER_BITS))
        super().__init__({name: In(1) for name in inputs} | {"counts": Out(counts)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        events = {name: Signal(name=name) for name in COUNTERS}
        loads_weights = self.takes_b  # In a cycle that takes no A, this is still the grid's own work.
        with m.If(~self.busy):
            m.d.comb += events["idle"].eq(1)
        with m.Elif(self.takes_a):
            m.d.comb += events["computing"].eq(1)
        with m.Elif(self.output_stalls & ~loads_weights):
            m.d.comb += events["waiting_to_write"].eq(1)
        with m.Elif(self.input_stalls & ~loads_weights):
            m.d.comb += events["waiting_for_operands"].eq(1)
        with m.Else():
            m.d.comb += events["filling_or_draining"].eq(1)
        m.d.comb += events["bytes_read"].eq(self.reads_beat)
        m.d.comb += events["bytes_written"].eq(self.writes_beat)

        for name, event in events.items():
            worth = 1 if name in CYCLE_COUNTERS else self.bus_bytes
            m.d.comb += self.counts[name].eq(counted(m, name, event, self.clear) * worth)
        return m


def counted(m: Module, name: str, event: Value, clear: Value, bits: int = COUNTER_BITS) -> Value:
    """The sum of `event` over the cycles since `clear`, 2 cycles later."""
    happened = Signal(len(event), name=f"{name}_happened")  # It keeps the event's logic off the carry chain.
    count = Signal(bits, name=f"{name}_count")
    m.d.sync += happened.eq(event & (~clear).replicate(len(event)))
    m.d.sync += count.eq(Mux(clear, 0, count + happened))
    return count
