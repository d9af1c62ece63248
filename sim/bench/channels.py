"""A bench's whole memory: channels with an AXI bus each, all on one array of the host."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Self

from amaranth.hdl import Cat, Module, Signal, Value
from amaranth.lib import wiring

from macgrid.rtl.accelerator.axi import channel
from macgrid.rtl.interconnect import Interconnect
from macgrid.rtl.logic import transfers
from macgrid.spec.axi import Axi
from macgrid.spec.memory import Memory, MemoryOnBus

from .base import PIECE_BITS, Words, blank, named_pieces, pack_record
from .dram import COUNTS
from .dram_port import DramPort
from .dram_settings import SETTINGS, Geometry, dram_settings, longest_silence
from .memory import ONE_BYTE, AxiMemory, Ports
from .protocol import without_rule

_NOISE_STEP = 11  # Each channel's noise is rotated by this many more bits, so that they do not stall together.


@dataclass(frozen=True)
class Channels:
    """What must be known of a `Memory` to build it into a bench. All the rest is a setting of the run."""

    count: int = 1
    dram: Geometry | None = None

    @classmethod
    def of(cls, memory: Memory) -> Self:
        return cls(memory.channels, Geometry.of(memory.dram) if memory.dram else None)

    def reads(self, beat_bits: int) -> dict[str, int]:
        """The read ports that the bench needs for it."""
        ports = {f"{port}{number}": beat_bits for number in range(self.count) for port in ("load", "old")}
        return ports | ({"timings": PIECE_BITS * len(SETTINGS)} if self.dram else {})

    def writes(self, beat_bits: int) -> dict[str, int]:
        """And its write ports. The counts of the channels go to `channels`, in every cycle."""
        return {f"store{number}": beat_bits for number in range(self.count)} | {"channels": self._counts_bits}

    def arrays(self, contents: Words, settings: Mapping[str, int]) -> dict[str, Words]:
        """The arrays of those ports. `contents` has a row for each beat, and `settings` has the `memory_settings`."""
        ports = [f"{port}{number}" for number in range(self.count) for port in Ports._fields]
        arrays = dict.fromkeys(ports, contents) | {"channels": blank(1, self._counts_bits)}
        return arrays | ({"timings": pack_record(SETTINGS, settings)} if self.dram else {})

    def counters(self, arrays: Mapping[str, Words]) -> dict[str, int]:
        """What the memory has counted since the reset. One plain channel has nothing to add to its master's counts."""
        if self == ONE_CHANNEL:
            return {}
        moved, *of_rows = arrays["channels"].reshape(self.count, -1).T.tolist()
        totals = {name: sum(counts) for name, counts in zip(COUNTS, of_rows, strict=False)}
        return totals | {f"channel_{number}_bytes": count for number, count in enumerate(moved)}

    def serve(
        self,
        m: Module,
        bench: wiring.Component,
        buses: Sequence[wiring.PureInterface],
        axi: Axi,
        settings: Mapping[str, Value],
        cycle: Value,
        noise: Value,
    ) -> Value:
        """Add the logic to the bench's module `m`. Returns the `protocol.breaches` of all the masters together.

        There is a bus for each channel, or else an `Interconnect` comes between them. Each channel answers its reads in
        order, and its writes in order. `settings` has each of `memory.SETTINGS`.
        """
        if len(buses) != self.count:
            breaches = self.serve(m, bench, self._spread(m, buses, axi), axi, settings, cycle, noise)
            return without_rule(breaches, "gap_in_burst")  # The interconnect does not promise that.

        if self.dram:
            m.d.comb += bench.timings.address.eq(0)
        all_breaches, counts = [], []
        for number, bus in enumerate(buses):
            m.submodules[f"channel{number}"] = own = Module()
            counts.append(_count_bytes(own, bus))
            dram = None
            if self.dram:
                dram = DramPort(own, bus, self.count, self.dram, named_pieces(SETTINGS, bench.timings.data), cycle)
                counts += [getattr(dram.controller, name) for name in COUNTS]
            ports = Ports(*(getattr(bench, f"{port}{number}") for port in Ports._fields))
            own_noise = noise.rotate_left(_NOISE_STEP * number)
            all_breaches.append(AxiMemory(own, bus, ports, settings, cycle, own_noise).serve(axi, dram))
        m.d.comb += bench.channels.address.eq(0)
        m.d.comb += bench.channels.data.eq(Cat(counts))
        m.d.comb += bench.channels.enable.eq(1)
        return reduce(or_, all_breaches)

    def _spread(self, m: Module, buses: Sequence[wiring.PureInterface], axi: Axi) -> Sequence[wiring.PureInterface]:
        m.submodules.interconnect = interconnect = Interconnect(len(buses), self.count, len(buses[0].wstrb), axi)
        for bus, port in zip(buses, interconnect.masters, strict=True):
            wiring.connect(m, bus, port)
        return list(interconnect.channels)

    @property
    def _counts_bits(self) -> int:
        return PIECE_BITS * self.count * (1 + len(COUNTS) if self.dram else 1)


ONE_CHANNEL = Channels()


def memory_settings(memory: MemoryOnBus) -> dict[str, int]:
    """The settings that follow from the memory alone."""
    settings = {"latency": memory.latency, "bandwidth": max(1, round(_channel_bandwidth(memory) * ONE_BYTE))}
    return settings | (dram_settings(memory.dram, memory.clock_mhz, memory.latency) if memory.dram else {})


def longest_wait(memory: MemoryOnBus) -> int:
    """More cycles than the memory can keep a transfer waiting, apart from random stalls."""
    for_dram = longest_silence(memory.dram, memory.clock_mhz) if memory.dram else 0
    return 2 * memory.latency + round(4 * memory.bus_bytes / _channel_bandwidth(memory)) + for_dram


def _channel_bandwidth(memory: MemoryOnBus) -> float:
    return min((memory.bandwidth or math.inf) / memory.channels, 2 * memory.bus_bytes)


def _count_bytes(m: Module, bus: wiring.PureInterface) -> Value:
    moved = Signal(PIECE_BITS)
    beats = transfers(channel(bus, "r")) + transfers(channel(bus, "w"))
    m.d.sync += moved.eq(moved + beats * len(bus.wstrb))
    return moved
