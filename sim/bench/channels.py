"""A bench's whole memory: a channel for each AXI master, all on one array of the host."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Self

from amaranth.hdl import Cat, Module, Signal, Value
from amaranth.lib import wiring

from macgrid.rtl.accelerator.axi import channel
from macgrid.rtl.logic import transfers
from macgrid.spec.axi import Axi
from macgrid.spec.memory import Memory, MemoryOnBus

from .base import PIECE_BITS, Words, blank
from .memory import ONE_BYTE, AxiMemory, Ports

_NOISE_STEP = 11  # Each channel's noise is rotated by this many more bits, so that they do not stall together.


@dataclass(frozen=True)
class Channels:
    """What must be known of a `Memory` to build it into a bench. All the rest is a setting of the run."""

    count: int = 1

    @classmethod
    def of(cls, memory: Memory) -> Self:
        return cls(memory.channels)

    def reads(self, beat_bits: int) -> dict[str, int]:
        """The read ports that the bench needs for it."""
        return {f"{port}{number}": beat_bits for number in range(self.count) for port in ("load", "old")}

    def writes(self, beat_bits: int) -> dict[str, int]:
        """And its write ports. The counts of the channels go to `channels`, in every cycle."""
        return {f"store{number}": beat_bits for number in range(self.count)} | {"channels": PIECE_BITS * self.count}

    def arrays(self, contents: Words, settings: Mapping[str, int]) -> dict[str, Words]:
        """The arrays of those ports. `contents` has a row for each beat."""
        ports = [f"{port}{number}" for number in range(self.count) for port in Ports._fields]
        return dict.fromkeys(ports, contents) | {"channels": blank(1, PIECE_BITS * self.count)}

    def counters(self, arrays: Mapping[str, Words]) -> dict[str, int]:
        """What the memory has counted since the reset. One plain channel has nothing to add to its master's counts."""
        if self.count == 1:
            return {}
        return {f"channel_{number}_bytes": moved for number, moved in enumerate(arrays["channels"][0].tolist())}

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

        Each channel answers its reads in order, and its writes in order. `settings` has each of `memory.SETTINGS`.
        """
        breaches, counts = [], []
        for number, bus in zip(range(self.count), buses, strict=True):
            m.submodules[f"channel{number}"] = own = Module()
            ports = Ports(*(getattr(bench, f"{port}{number}") for port in Ports._fields))
            own_noise = noise.rotate_left(_NOISE_STEP * number)
            breaches.append(AxiMemory(own, bus, ports, settings, cycle, own_noise).serve(axi))
            counts.append(_count_bytes(own, bus))
        m.d.comb += bench.channels.address.eq(0)
        m.d.comb += bench.channels.data.eq(Cat(counts))
        m.d.comb += bench.channels.enable.eq(1)
        return reduce(or_, breaches)


ONE_CHANNEL = Channels()


def memory_settings(memory: MemoryOnBus) -> dict[str, int]:
    """The settings that follow from the memory alone. Each channel has an even share of the bandwidth."""
    return {"latency": memory.latency, "bandwidth": max(1, round(memory.both_ways / memory.channels * ONE_BYTE))}


def longest_wait(memory: MemoryOnBus) -> int:
    """More cycles than the memory can keep a transfer waiting, apart from random stalls."""
    return 2 * memory.latency + round(4 * memory.bus_bytes * memory.channels / memory.both_ways)


def _count_bytes(m: Module, bus: wiring.PureInterface) -> Value:
    moved = Signal(PIECE_BITS)
    beats = transfers(channel(bus, "r")) + transfers(channel(bus, "w"))
    m.d.sync += moved.eq(moved + beats * len(bus.wstrb))
    return moved
