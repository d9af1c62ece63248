"""What AXI channels and their bursts promise."""

from types import SimpleNamespace

from amaranth.hdl import Cat, Mux, Signal
from amaranth.lib import data
from amaranth.utils import exact_log2

from .streams import check_handshake, moves

PAGE = 4096
LONGEST_BURST = 256


def channel(bus, name):
    """One channel as a stream, whose fields lack the channel's prefix."""
    ports = (port for port in bus.signature.members if port.startswith(name))
    fields = {port.removeprefix(name): getattr(bus, port) for port in ports}
    payload = Cat(value for field, value in fields.items() if field not in ("valid", "ready"))
    return SimpleNamespace(**fields, payload=payload)


def page_end(burst):
    """How far from its page's start a burst ends."""
    return burst.addr[: exact_log2(PAGE)] + ((burst.len + 1) << burst.size)


def check_addresses(proof, name, bus):
    """What AR or AW promises whatever it is asked for."""
    burst = channel(bus, name)
    check_handshake(proof, name, burst)
    proof.promise(f"{name}_within_4_kib", (burst.burst == 0b01) & (page_end(burst) <= PAGE), when=burst.valid)


class Ranges:
    """Promises that a channel goes through the beats of the accepted ranges of bytes, all of them and no others.

    A transfer on `stream` stands for `beats`. `burst_left` is the beats until a burst is to end: at the range's end,
    at a page's end or at a multiple of 256 beats, whichever comes first.
    """

    def __init__(self, proof, name, accepted, request, bus_bytes, stream, beats):
        self.proof, self.name, self.stream, self.beats = proof, name, stream, beats
        m, shift, most = proof.m, exact_log2(bus_bytes), min(LONGEST_BURST, PAGE // bus_bytes)
        layout = data.StructLayout({"first": len(request.address) - shift, "beats": len(request.size) + 1})
        self.oldest = oldest = Signal(layout, name=f"{name}_oldest")
        self.next = Signal(layout, name=f"{name}_next")
        first, last = request.address[shift:], (request.address + request.size - 1)[shift:]
        new = Cat(first, last - first + 1)

        self.ends = beats == oldest.beats
        done = moves(stream) & self.ends
        self.count = proof.tally(f"{name}_ranges", accepted, done, 2)
        with m.If(done):
            m.d.sync += oldest.eq(self.next)
        with m.Elif(moves(stream)):
            m.d.sync += [oldest.first.eq(oldest.first + beats), oldest.beats.eq(oldest.beats - beats)]
        with m.If(accepted & (self.count == done)):
            m.d.sync += oldest.eq(new)
        with m.Elif(accepted):
            m.d.sync += self.next.eq(new)

        to_boundary = most - oldest.first[: exact_log2(most)]
        self.burst_left = Mux(oldest.beats < to_boundary, oldest.beats, to_boundary)
        proof.promise(f"{name}_stays_in_range", (self.count != 0) & (beats <= oldest.beats), when=stream.valid)
        proof.cover(f"{name}_ranges_back_to_back", done & proof.previous(done))
        proof.cover(f"{name}_cut_at_boundary", moves(stream) & (beats == to_boundary) & ~self.ends)

    def resumes_at(self, busy, beat, beats_left):
        """What is not yet on the channel lies in these registers. `beat` may be the low bits alone."""
        offered, oldest = Mux(self.stream.valid, self.beats, 0), self.oldest
        moved_on = self.stream.valid & self.ends
        first = Mux(moved_on, self.next.first, oldest.first + offered)
        beats = Mux(moved_on, self.next.beats, oldest.beats - offered)
        self.proof.invariant(f"{self.name}_counts", self.count == busy + moved_on)
        agrees = (beat == first[: len(beat)]) & (beats_left == beats) & (beats != 0)
        self.proof.invariant(f"{self.name}_resumes", agrees, when=busy)


def check_bursts(proof, name, bursts, accepted, request):
    """`bursts`, wherever it lies, covers exactly the requests that were accepted."""
    ports, burst = bursts.ports, channel(bursts.ports.bus, name)
    check_addresses(proof, name, ports.bus)
    ranges = Ranges(proof, name, accepted, request, ports.bus_bytes, burst, burst.len + 1)
    ranges.resumes_at(bursts.busy, bursts.next_beat, bursts.len_to_end + 1)
    start, whole_beats = ranges.oldest.first * ports.bus_bytes, burst.size == exact_log2(ports.bus_bytes)
    proof.promise(f"{name}_starts_at_next_beat", (burst.addr == start) & whole_beats, when=burst.valid)
    proof.promise(f"{name}_length", burst.len + 1 == ranges.burst_left, when=burst.valid)
    proof.promise(f"{name}_goes_on", burst.valid, when=proof.previous(ranges.count.any() & ~burst.valid & ~ports.hold))
    proof.promise(f"{name}_idle_when_done", ports.idle == (ranges.count == 0))
    proof.cover(f"{name}_cut_at_4_kib", moves(burst) & (page_end(burst) == PAGE) & ~ranges.ends)
