"""What a link promises, over wires that delay, lose and damage words."""

from itertools import combinations
from types import SimpleNamespace

from amaranth.hdl import Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import Out

from macgrid.rtl.chip.link import LinkPort, frame_layout, reply_layout
from macgrid.rtl.chip.messages import flit_layout
from macgrid.rtl.crc import CRC_BITS, crc

from .streams import Ledger, check_handshake, check_ram, moves


class Neighbours(wiring.Component):
    """The link ports of two chips, with all their pins open. The proof follows flits from `near` to `far`."""

    def __init__(self, spec):
        self.spec = spec
        self._ports = {"near": LinkPort(spec), "far": LinkPort(spec)}
        super().__init__({name: Out(port.signature) for name, port in self._ports.items()})

    def elaborate(self, platform):
        m = Module()
        for name, port in self._ports.items():
            m.submodules[name] = port
            wiring.connect(m, wiring.flipped(getattr(self, name)), port)
        return m


class Wire:
    """Keeps up to `length` words in order, for any time. It may lose a word, or give any with a wrong CRC instead.

    `words` has them, the oldest first. A word that is sent while the wire does not `advance` is not taken.
    """

    def __init__(self, proof, name, layout, length, sent, arriving):
        m = proof.m
        self.advance = proof.anything(f"{name}_advance")
        self.words = []
        word = sent
        for stage in range(length):
            valid = Signal(name=f"{name}{stage}_valid")
            payload = Signal(layout.size, name=f"{name}{stage}", reset_less=True)
            with m.If(self.advance):
                m.d.sync += valid.eq(word.valid)
                m.d.sync += payload.eq(word.payload)
            word = _word(valid, payload)
            self.words.insert(0, word)

        # Noise is any word but one with the right CRC, and may also come when the wire has nothing to give.
        error = proof.anything(f"{name}_error", CRC_BITS)
        is_noise = error.any()
        leaves = word.valid & self.advance
        body = Signal(layout.size, name=f"{name}_body")
        m.d.comb += body.eq(Mux(is_noise, proof.anything(f"{name}_noise", layout.size), word.payload))
        proof.drive(arriving.payload, Cat(body, crc(body) ^ error))
        proof.drive(arriving.valid, (leaves | is_noise) & ~proof.anything(f"{name}_lost"))
        self.damages = leaves & is_noise & arriving.valid


def _word(valid, payload):
    return SimpleNamespace(valid=valid, payload=payload)


def _trimmed(spec, bits):
    """A flit with zeros beyond its size."""
    flit = flit_layout(spec)(bits)
    used = (Mux(place < flit.framing.size, flit.data.word_select(place, 8), 0) for place in range(spec.message_bytes))
    return Cat(*used, flit.framing)


def check_link(proof, wire_length):
    inside = proof.inside
    spec, near, far = inside.ports.spec, inside.ports.near, inside.ports.far
    sender, receiver = inside["near"]["outgoing"], inside["far"]["incoming"]
    out, into, window = near.link_out, far.link_in, spec.link_window
    proof.drive(near.clear, 0)
    proof.drive(far.clear, 0)

    offer = SimpleNamespace(valid=out.frame_valid, ready=out.frame_ready, payload=out.frame)
    answer = _word(into.reply_valid, into.reply)
    forth = Wire(proof, "frame", frame_layout(spec), wire_length, offer, _word(into.frame_valid, into.frame))
    back = Wire(proof, "reply", reply_layout(spec), wire_length, answer, _word(out.reply_valid, out.reply))
    proof.drive(out.frame_ready, forth.advance)
    check_handshake(proof, "frame", offer)

    # A port that is down withdraws its flit. That counts as a stall here, so the same flit must come back.
    given, taken, buffer = near.sender.flits, far.receiver.flits, receiver["buffer"]
    is_offered = Mux(far.is_down, buffer.ports.o.valid, taken.valid)
    output = SimpleNamespace(valid=is_offered, ready=moves(taken), payload=taken.payload)
    flit = _trimmed(spec, given.payload)
    ledger = Ledger(proof, "flits", moves(given), flit, output, capacity=2 * window, latency=None)
    proof.promise("nothing_moves_while_down", ~(near.is_down & given.ready) & ~(far.is_down & taken.valid))

    arrives = buffer.ports.i.valid
    arrived = proof.tally("arrived", arrives, moves(taken), window)
    proof.promise("credits_suffice", arrived + arrives <= window)
    proof.promise("delivered_means_arrived", arrived == ledger.level, when=near.sender.delivered)
    proof.promise("delivered_flits_are_offered", is_offered, when=near.sender.delivered & ledger.level.any())
    proof.promise("unread_is_exact", far.unread == arrived.any())
    check_ram(proof, "sender", sender["buffer"])

    has_retried = Signal()
    proof.m.d.sync += has_retried.eq(has_retried | near.retries)
    proof.cover("frame_damaged", forth.damages)
    proof.cover("reply_damaged", back.damages)
    proof.cover("flit_leaves_after_a_retry", has_retried & ledger.is_next & moves(taken))

    # Everything that is under way, the oldest first.
    read = Cat(sender.header, _trimmed(spec, sender["buffer"].ports.read_data))
    frames = [_word(receiver.frame_is_good, receiver.frame), *forth.words, offer, _word(sender.has_header, read)]
    replies = [_word(sender.reply_is_good, sender.reply), *back.words, answer]
    frames = [_decoded(frame_layout(spec), word) for word in frames]
    replies = [_decoded(reply_layout(spec), word) for word in replies]
    _order_frames(proof, sender, receiver, frames, window)
    _order_replies(proof, sender, receiver, replies, window)
    _follow_flit(proof, sender, receiver, frames, ledger, arrived)


def _follow_flit(proof, sender, receiver, frames, ledger, arrived):
    """The sender keeps it until it has `arrived`, and every frame with its number carries it."""
    proof.invariant("buffer_counts", arrived == ledger.lies_in_fifo(receiver["buffer"]))
    proof.invariant("receiver_counts", arrived == _distance(receiver.freed, receiver.received))
    proof.invariant("sender_counts", ledger.level == arrived + _distance(receiver.received, sender.taken))
    kept = sender["buffer"]["words"].word(receiver.freed + ledger.ahead)
    ledger.lies_in("sender", _trimmed(proof.inside.ports.spec, kept), ledger.ahead, when=ledger.ahead >= arrived)
    for index, word in enumerate(frames):
        header = word.payload.header
        place = arrived + _distance(receiver.received, header.number)
        ledger.lies_in(f"frame{index}", word.payload.flit.as_value(), place, when=word.valid & header.has_flit)


def _decoded(layout, word):
    return _word(word.valid, layout(word.payload[: layout.size]))


def _distance(behind, ahead):
    """Between two counts, which wrap."""
    return (ahead - behind)[: len(ahead)]


def _order_frames(proof, sender, receiver, frames, window):
    """First come the *stale* frames, of an attempt that the receiver has given up. All those lie beyond the gap."""

    def described(valid, attempt, number, has_flit):
        start = _distance(receiver.received, number)
        return SimpleNamespace(valid=valid, is_stale=attempt != receiver.attempt, start=start, end=start + has_flit)

    headers = [(word.valid, word.payload.header) for word in frames]
    line = [described(valid, header.attempt, header.number, header.has_flit) for valid, header in headers]
    line.append(described(Const(1), sender.attempt, sender.sent, 0))  # The frame that the sender would make next.

    missing = _distance(receiver.received, sender.taken)
    credits_spent = _distance(sender.freed, receiver.received)
    for index, frame in enumerate(line):
        proof.invariant(f"frame{index}_was_taken", frame.end <= missing, when=frame.valid)
        proof.invariant(f"frame{index}_has_credit", credits_spent + frame.end <= window, when=frame.valid)
        proof.invariant(f"frame{index}_is_beyond_gap", frame.start != 0, when=frame.valid & frame.is_stale)
    for (first, older), (second, newer) in combinations(enumerate(line), 2):
        in_order = Mux(older.is_stale == newer.is_stale, older.end <= newer.start, older.is_stale)
        proof.invariant(f"frame{first}_before_frame{second}", in_order, when=older.valid & newer.valid)


def _order_replies(proof, sender, receiver, replies, window):
    """Their counts rise from the sender's to the receiver's. One that calls for a retry says where the receiver is."""

    def described(valid, counts):
        return SimpleNamespace(
            valid=valid,
            retries=counts.attempt != sender.attempt,
            received=_distance(sender.freed, counts.received),
            freed=_distance(sender.freed, counts.freed),
        )

    known = described(Const(1), sender)
    truth = described(Const(1), receiver)
    line = [known, *(described(word.valid, word.payload) for word in replies), truth]

    unacknowledged = truth.received - known.received + _distance(receiver.received, sender.taken)
    proof.invariant("window_holds", unacknowledged <= window)
    for index, reply in enumerate(line):
        proof.invariant(f"reply{index}_frees_what_came", reply.freed <= reply.received, when=reply.valid)
        proof.invariant(f"reply{index}_names_gap", reply.received == truth.received, when=reply.valid & reply.retries)
    for (first, older), (second, newer) in combinations(enumerate(line), 2):
        in_order = (older.received <= newer.received) & (older.freed <= newer.freed) & (older.retries <= newer.retries)
        proof.invariant(f"reply{first}_before_reply{second}", in_order, when=older.valid & newer.valid)


def check_crc(proof, name, layout, word, valid, is_good):
    """The port accepts a `word` with the right CRC, and refuses it if any one bit has flipped."""
    body = proof.anything(f"{name}_body", layout.size)
    place = proof.anything(f"{name}_place", range(len(word) + 1))  # Beyond the word, nothing flips.
    proof.drive(word, Cat(body, crc(body)) ^ Cat(place == bit for bit in range(len(word))))
    was_flipped = proof.previous(place < len(word))
    has_come = proof.previous(valid)
    proof.promise(f"{name}_is_good_unless_flipped", is_good == (has_come & ~was_flipped))
    proof.cover(f"{name}_accepted", is_good)
    proof.cover(f"{name}_refused", has_come & was_flipped)
