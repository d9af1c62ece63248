"""The bench of one chip in a ring."""

from collections.abc import Mapping, Sequence

from amaranth.hdl import Cat, Module, Mux, ResetSignal, Signal, Value
from amaranth.lib import wiring

from macgrid.rtl.chip.layouts import trace_layout
from macgrid.rtl.chip.top import ChipTop
from macgrid.rtl.logic import resized, total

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
    frames : Write port, if the chip has a link. A row for each frame of its first core: the cycle, and the frame.
    forward, backward : Links, if the chip has one. Each core's wire, and forward the stamps too.
    """

    noun = "chip"

    def __init__(self, dut: ChipTop, memory: Channels) -> None:
        spec = dut.spec
        links = {}
        writes = {"events": PIECE_BITS + TRACE_BITS * spec.cores}
        if spec.link_bytes:
            links = {way: bits * spec.cores for way, bits in wire.word_bits(spec).items()}
            links["forward"] += PIECE_BITS * len(STAMPS)
            writes["frames"] = PIECE_BITS + len(dut.links_out[0].frame)
        super().__init__(dut, memory, settings=wire.SETTINGS if links else (), writes=writes, links=links)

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
        m.d.sync += status["working"].eq(status["working"] + total(trace.working for trace in traces))
        return self.dut.trace.any()

    def _record_frames(self, m: Module, link: wiring.PureInterface, cycle: Value) -> None:
        m.d.comb += self.frames.data.eq(Cat(cycle, link.frame))
        m.d.comb += self.frames.enable.eq(link.frame_valid & link.frame_ready & ~ResetSignal())
        m.d.sync += self.frames.address.eq(self.frames.address + self.frames.enable)

    def _join_others(
        self, m: Module, settings: Mapping[str, Value], cycle: Value, stamps: Mapping[str, Signal]
    ) -> Mapping[str, Value]:
        if not self.links:
            return stamps
        self._record_frames(m, self.dut.links_out[0], cycle)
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
