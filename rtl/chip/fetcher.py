"""Reads the program."""

from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.chip_spec import ChipSpec

from ..accelerator.axi import READ_CHANNELS, axi_signature, channel
from ..fifo import Fifo
from ..logic import transfers
from .layouts import LAUNCH

FETCH_AHEAD = 32


def fetched_layout(spec: ChipSpec) -> data.StructLayout:
    """A beat of a command. `failed` says that the memory answered with an error."""
    return data.StructLayout({"bits": 8 * spec.bus_bytes, "failed": 1})


class Fetcher(wiring.Component):
    """Reads each command in a burst of its own, or in several short ones, up to `FETCH_AHEAD` before they are taken.

    Latency is `FIFO_LATENCY` cycles, and throughput one beat a cycle.

    Members
    -------
    launch : In. Steady from the reset on.
    bus : Out(AXI's read channels). It is always ready for data.
    o : Out(stream of `fetched_layout`)
    """

    def __init__(self, spec: ChipSpec) -> None:
        self.spec = spec
        super().__init__(
            {
                "launch": In(LAUNCH),
                "bus": Out(axi_signature(spec.bus_bytes, READ_CHANNELS, spec.memory_address_bits)),
                "o": Out(stream.Signature(fetched_layout(spec))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec, bus = self.spec, self.bus
        depth = FETCH_AHEAD * spec.command_beats
        m.submodules.fifo = fifo = Fifo(fetched_layout(spec).size, depth)
        m.d.comb += bus.rready.eq(1)
        m.d.comb += fifo.i.valid.eq(bus.rvalid)
        m.d.comb += fifo.i.payload.eq(Cat(bus.rdata, bus.rresp[1]))
        m.d.comb += self.o.valid.eq(fifo.o.valid)
        m.d.comb += self.o.payload.eq(fifo.o.payload)
        m.d.comb += fifo.o.ready.eq(self.o.ready)

        burst_beats = min(spec.command_beats, spec.axi.longest_burst)
        bursts_per_command = spec.command_beats // burst_beats
        all_bursts = self.launch.commands[: spec.count_bits] * bursts_per_command
        asked = Signal(range(spec.most_count * bursts_per_command + 1))
        credits = Signal(range(depth + 1), init=depth)  # In beats.
        do_ask = transfers(channel(bus, "ar"))
        m.d.comb += bus.araddr.eq(self.launch.address + asked * (burst_beats * spec.bus_bytes))
        m.d.comb += bus.arlen.eq(burst_beats - 1)
        m.d.sync += bus.arvalid.eq(~do_ask & (credits >= burst_beats) & (asked != all_bursts))
        m.d.sync += asked.eq(asked + do_ask)
        m.d.sync += credits.eq(credits + transfers(self.o) - do_ask * burst_beats)
        return m
