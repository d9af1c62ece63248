"""The interconnect, between models of masters and of channels that take every liberty that AXI allows."""

import random
from collections import deque

import pytest
from amaranth.sim import Simulator

from macgrid.rtl import interconnect
from macgrid.rtl.accelerator.axi import channel
from macgrid.rtl.interconnect import Interconnect
from macgrid.spec.axi import Axi
from macgrid.spec.memory import INTERLEAVE_BYTES

BUS_BYTES = 32
PAGE_BEATS = INTERLEAVE_BYTES // BUS_BYTES
FIELDS = {
    "ar": ("id", "addr", "len"),
    "aw": ("id", "addr", "len"),
    "w": ("data", "strb", "last"),
    "r": ("id", "data", "resp", "last"),
    "b": ("id", "resp"),
}


def response(address):
    return address // BUS_BYTES % 7 % 4


def read_beats(number, address, length):
    places = [address + beat * BUS_BYTES for beat in range(length + 1)]
    return [(number, place * 3, response(place), int(place == places[-1])) for place in places]


def written_beats(address, length):
    return [(data, data % 251, last) for _, data, _, last in read_beats(0, address, length)]


class Port:
    """One end of an AXI channel. It offers what is in `items`, or collects there what it takes."""

    def __init__(self, bus, name, gives, rng, stall):
        self.signals, self.gives, self.rng, self.stall = channel(bus, name), gives, rng, stall
        self.fields = [getattr(self.signals, field) for field in FIELDS[name]]
        self.items, self.offered, self.is_ready = deque(), None, False

    def drive(self, ctx, allowed=True):
        is_willing = allowed and self.rng.random() >= self.stall
        if not self.gives:
            self.is_ready = is_willing
            ctx.set(self.signals.ready, is_willing)
            return
        if self.offered is None and self.items and is_willing:
            self.offered = self.items.popleft()
            for signal, value in zip(self.fields, self.offered, strict=True):
                ctx.set(signal, value)
        ctx.set(self.signals.valid, self.offered is not None)

    def sample(self, ctx):
        if self.gives:
            if self.offered is not None and ctx.get(self.signals.ready):
                self.offered = None
            return
        item = tuple(map(ctx.get, self.fields)) if ctx.get(self.signals.valid) else None
        assert self.offered in (None, item), "a transfer changed while it waited"
        self.offered = None if self.is_ready else item
        if item and self.is_ready:
            self.items.append(item)


class Master:
    def __init__(self, bus, rng, stall, reads, writes):
        self.ports = {name: Port(bus, name, name not in "rb", rng, stall) for name in FIELDS}
        self.ports["ar"].items += reads
        self.ports["aw"].items += writes
        self.ports["w"].items += [beat for _, *burst in writes for beat in written_beats(*burst)]
        self.wanted = {
            "r": [beat for burst in reads for beat in read_beats(*burst)],
            "b": [(number, response(address)) for number, address, _ in writes],
        }

    def drive(self, ctx, cycle):
        for port in self.ports.values():
            port.drive(ctx)

    @property
    def is_done(self):
        return all(len(self.ports[name].items) >= len(wanted) for name, wanted in self.wanted.items())


class Channel:
    """Moves a beat every `period` cycles. With stalls, it answers the IDs in any order, and interleaves their data."""

    def __init__(self, bus, rng, stall, period, owns):
        self.ports = {name: Port(bus, name, name in "rb", rng, stall) for name in FIELDS}
        self.rng, self.stall, self.period, self.owns = rng, stall, period, owns
        self.owed = {"r": [], "b": []}
        # Either may wait for the other.
        self.wants_first = rng.choice(["aw", "w"]) if stall else None

    def drive(self, ctx, cycle):
        addresses, beats = self.ports["aw"].items, self.ports["w"].items
        while self.ports["ar"].items:
            number, address, length = self.ports["ar"].items.popleft()
            assert self.owns(address)
            self.owed["r"] += read_beats(number, address, length)
        while addresses and len(beats) > addresses[0][2]:
            number, address, length = addresses.popleft()
            assert self.owns(address)
            assert [beats.popleft() for _ in range(length + 1)] == written_beats(address, length)
            self.owed["b"].append((number, response(address)))
        for name, owed in self.owed.items():
            if owed and not self.ports[name].items:
                number = (self.rng.choice(owed) if self.stall else owed[0])[0]
                self.ports[name].items.append(owed.pop(next(i for i, x in enumerate(owed) if x[0] == number)))

        has_turn = cycle % self.period == 0
        allowed = {
            "ar": len(self.owed["r"]) < 16,
            "aw": self.wants_first != "w" or bool(beats),
            "w": has_turn and (self.wants_first != "aw" or bool(addresses)),
            "r": has_turn,
            "b": True,
        }
        for name, port in self.ports.items():
            port.drive(ctx, allowed[name])


def run(reads, writes, channels, *, stalls=(0, 0), period=1, limit=20_000):
    """`reads` and `writes` have a list of bursts for each master. Returns the cycles."""
    rng = random.Random(1)
    dut = Interconnect(len(reads), channels, BUS_BYTES, Axi(64))
    masters = [Master(bus, rng, stalls[0], *work) for bus, *work in zip(dut.masters, reads, writes, strict=True)]
    models = masters + [
        Channel(bus, rng, stalls[1], period, lambda address, i=i: address // INTERLEAVE_BYTES % channels == i)
        for i, bus in enumerate(dut.channels)
    ]
    cycles = 0

    async def bench(ctx):
        nonlocal cycles
        while cycles < limit and not all(master.is_done for master in masters):
            for model in models:
                model.drive(ctx, cycles)
            for port in (port for model in models for port in model.ports.values()):
                port.sample(ctx)
            await ctx.tick()
            cycles += 1

    simulator = Simulator(dut)
    simulator.add_clock(1e-9)
    simulator.add_testbench(bench)
    simulator.run()
    for master in masters:
        assert {name: list(master.ports[name].items) for name in "rb"} == master.wanted
    return cycles


def random_bursts(rng, count):
    lengths = [rng.choice([0, 0, 1, 3, 15]) for _ in range(count)]
    places = [rng.getrandbits(52) * PAGE_BEATS + rng.randrange(PAGE_BEATS - length) for length in lengths]
    return [(rng.getrandbits(1), place * BUS_BYTES, length) for place, length in zip(places, lengths, strict=True)]


def pages(first, count, beats=PAGE_BEATS):
    return [(0, page * INTERLEAVE_BYTES, beats - 1) for page in range(first, first + count)]


@pytest.mark.parametrize(
    ("masters", "channels", "stalls"), [(3, 2, (0.7, 0.1)), (2, 3, (0.1, 0.7)), (1, 5, (0.3, 0.3))]
)
def test_each_master_is_answered_in_its_order_while_the_buffers_overflow(monkeypatch, masters, channels, stalls):
    monkeypatch.setattr(interconnect, "CROSSPOINT_BEATS", 16)
    monkeypatch.setattr(interconnect, "BURSTS_IN_FLIGHT", 8)
    rng = random.Random(masters)
    reads, writes = ([random_bursts(rng, 25) for _ in range(masters)] for _ in range(2))
    run(reads, writes, channels, stalls=stalls, limit=2000)


def test_the_latencies_are_the_named_ones():
    model_read, model_write = 2, 2  # A cycle for the channel's model to answer, and the cycle of the answer.
    back = interconnect.RETURN_LATENCY
    assert run([pages(0, 1, 1)], [[]], 2) == interconnect.READ_ADDRESS_LATENCY + model_read + back
    out = interconnect.WRITE_DATA_WAIT + interconnect.WRITE_LATENCY
    assert run([[]], [pages(0, 1, 1)], 2) == out + model_write + back


def test_short_bursts_leave_no_gaps():
    assert run([pages(0, 60, 1)], [pages(0, 60, 1)], 2) < 60 + 12


def test_one_master_uses_several_slow_channels_at_once():
    assert run([pages(0, 16, 8)], [pages(0, 16, 8)], 4, period=4) < 16 * 8 * 1.3


@pytest.mark.full
def test_four_masters_keep_four_channels_busy_though_all_start_on_one():
    streams = [pages(100 * number, 24) for number in range(4)]
    assert 24 * PAGE_BEATS / run(streams, streams, 4) > 0.85
