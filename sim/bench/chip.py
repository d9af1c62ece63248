"""The bench of one chip in a ring."""

from collections.abc import Mapping, Sequence

from amaranth.hdl import Cat, Module, Mux, ResetSignal, Signal, Value
from amaranth.lib import wiring

from macgrid.rtl.chip.layouts import trace_layout
from macgrid.rtl.chip.top import ChipTop
from macgrid.rtl.logic import resized

from . import wire
from .accelerator import STAMPS, AcceleratorBench
from .base import PIECE_BITS
from .channels import Channels
from .protocol import without_rule

TRACE_BITS = 16


class ChipBench(AcceleratorBench):
    """An `AcceleratorBench` that also records commands, and has a `Wire` for each core.

    Its `STAMPS` go round the ring, so the watchdog and a meeting know of all chips.

    Members
    -------
    events : Write port. A row for each cycle in which a command starts or ends: the cycle, and then `TRACE_BITS` for
        each core, with its `trace_layout`.
    forward, backward : Links, if the chip has one. Each core's wire, and forward the stamps too.
    """

    noun = "chip"

    def __init__(self, dut: ChipTop, memory: Channels) -> None:
        spec = dut.spec
        links = {}
        if spec.link_bytes:
            links = {way: bits * spec.cores for way, bits in wire.word_bits(spec).items()}
            links["forward"] += PIECE_BITS * len(STAMPS)
        events = {"events": PIECE_BITS + TRACE_BITS * spec.cores}
        super().__init__(dut, memory, settings=wire.SETTINGS if links else (), writes=events, links=links)

    @staticmethod
    def _masters(dut: wiring.Component) -> Sequence[wiring.PureInterface]:
        return list(dut.masters)

    def _promised(self, breaches: Value) -> Value:
        """Its stores may wait for a bank of the SRAM, and each core has its own limit of open writes."""
        breaches = without_rule(breaches, "gap_in_burst")
        return without_rule(breaches, "too_many_writes") if self.dut.spec.cores > 1 else breaches

    def _watch_work(self, m: Module, status: Mapping[str, Value]) -> Value:
        layout = trace_layout(self.dut.spec)
        traces = [layout(self.dut.trace.word_select(core, layout.size)) for core in range(self.dut.spec.cores)]
        m.d.comb += self.events.address.eq(status["events"])
        m.d.comb += self.events.data.eq(Cat(status["cycle"], *(resized(x.as_value(), TRACE_BITS) for x in traces)))
        m.d.comb += self.events.enable.eq(Cat(Cat(x.started, x.finished) for x in traces).any() & ~ResetSignal())
        m.d.sync += status["events"].eq(status["events"] + self.events.enable)
        return self.dut.trace.any()

    def _join_others(
        self, m: Module, settings: Mapping[str, Value], cycle: Value, stamps: Mapping[str, Signal]
    ) -> Mapping[str, Value]:
        if not self.links:
            return stamps
        spec, bits = self.dut.spec, wire.word_bits(self.dut.spec)
        own = Cat(stamps.values())
        frames, replies = [], []
        for core, (link_out, link_in) in enumerate(zip(self.dut.links_out, self.dut.links_in, strict=True)):
            m.submodules[f"wire{core}"] = module = Module()
            wires = wire.Wire(module, spec, core, settings, cycle)
            frames.append(wires.to_next(link_out, self.backward_in.word_select(core, bits["backward"])))
            replies.append(wires.to_previous(link_in, self.forward_in[len(own) :].word_select(core, bits["forward"])))
        m.d.comb += self.forward_out.eq(Cat(own, *frames))
        m.d.comb += self.backward_out.eq(Cat(replies))
        heard = {name: self.forward_in.word_select(at, PIECE_BITS) for at, name in enumerate(stamps)}
        return {name: Mux(heard[name] > stamp, heard[name], stamp) for name, stamp in stamps.items()}
