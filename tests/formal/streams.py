"""What streams and the buffers between them promise."""

from amaranth.hdl import Cat, Mux, Signal, Value


def moves(stream):
    return stream.valid & stream.ready


def held(fifo):
    """The words in a `Fifo`, by its own pointers."""
    return (fifo.write_pointer - fifo.read_pointer)[: len(fifo.read_pointer)] + fifo.ports.o.valid


def word_in(fifo, place):
    """The word in a `Fifo` that has `place` others ahead of it."""
    output = fifo.ports.o
    stored = fifo["ram"]["words"].word(fifo.read_pointer + place - output.valid)
    return Mux(place < output.valid, output.payload, stored)


def stays(proof, stream):
    """Valid and payload are as they were, if they were not taken."""
    payload = Value.cast(stream.payload)
    return ~proof.previous(stream.valid & ~stream.ready) | (stream.valid & (payload == proof.previous(payload)))


def check_handshake(proof, name, stream):
    proof.promise(f"{name}_stays", stays(proof, stream))
    proof.cover(f"{name}_taken_after_a_wait", proof.previous(stream.valid & ~stream.ready) & moves(stream))


class Ledger:
    """Promises that what enters comes out once, unchanged, in order and in time, and that no more is held than fits.

    It follows one item at a time. The solver chooses which, so that one stands for all. With a `latency` of None, an
    item may take any time.
    """

    def __init__(self, proof, name, enters, item, output, *, capacity, latency):
        self.proof, self.name = proof, name
        m, leaves = proof.m, moves(output)
        self.level = level = proof.tally(f"{name}_level", enters, leaves, capacity)
        self.following = following = Signal(name=f"{name}_following")
        self.item = Signal(len(item), name=f"{name}_item")
        self.ahead = ahead = Signal(len(level), name=f"{name}_ahead")
        with m.If(following & leaves):
            m.d.sync += [ahead.eq(ahead - 1), following.eq(ahead != 0)]
        with m.If(~following & enters & proof.anything(f"{name}_follow")):
            m.d.sync += [following.eq(1), self.item.eq(item), ahead.eq(level - leaves)]
        due = level  # The items that have had time to come through.
        if latency is not None:
            self.young = young = Signal(latency - 1, name=f"{name}_young")  # Items that are still on their way through.
            m.d.sync += young.eq(Cat(enters, young))
            due = level - sum(young)
            proof.promise(f"{name}_drops_nothing", output.valid, when=due > 0)

        self.is_next = is_next = following & (ahead == 0)
        check_handshake(proof, name, output)
        proof.promise(f"{name}_fits", level + enters <= capacity)
        proof.promise(f"{name}_invents_nothing", due > 0, when=output.valid)
        proof.promise(f"{name}_keeps_order", Value.cast(output.payload) == self.item, when=is_next & output.valid)
        proof.invariant(f"{name}_holds_followed_item", ahead < level, when=following)
        proof.cover(f"{name}_full", level == capacity)
        has_queued = Signal(name=f"{name}_has_queued")  # The followed item has had others ahead of it.
        m.d.sync += has_queued.eq(following & (has_queued | ahead.any()) & ~(is_next & leaves))
        proof.cover(f"{name}_followed_item_leaves", is_next & leaves & has_queued & self.item.any())

    def lies_in(self, where, value, place, when=1):
        """`value` is the item that has `place` others ahead of it."""
        here = self.following & (self.ahead == place) & when
        self.proof.invariant(f"{self.name}_item_in_{where}", value == self.item, when=here)

    def lies_in_fifo(self, fifo):
        """The oldest items are in this `Fifo`. Returns how many."""
        self.lies_in("fifo", word_in(fifo, self.ahead), self.ahead, when=self.ahead < held(fifo))
        check_ram(self.proof, self.name, fifo["ram"])
        return held(fifo)


def check_ram(proof, name, ram):
    ports = ram.ports
    collides = ports.write & ports.read & (ports.write_address == ports.read_address)
    proof.promise(f"{name}_reads_no_word_being_written", ~collides)


def check_fifo(proof, name, fifo, capacity):
    ports = fifo.ports
    ledger = Ledger(proof, name, ports.i.valid, ports.i.payload, ports.o, capacity=capacity, latency=2)
    proof.invariant(f"{name}_counts", ledger.level == ledger.lies_in_fifo(fifo))
    return ledger


def check_queue(proof, name, queue):
    ports = queue.ports
    item = Value.cast(ports.i.payload)
    ledger = Ledger(proof, name, moves(ports.i), item, ports.o, capacity=ports.depth, latency=2)
    proof.promise(f"{name}_ready_unless_full", ports.i.ready == (ledger.level < ports.depth))
    proof.invariant(f"{name}_counts", ledger.level == ledger.lies_in_fifo(queue["fifo"]))
    proof.invariant(f"{name}_knows_its_level", ledger.level == queue.level)


def check_skid(proof, name, skid):
    ports = skid.ports
    ledger = Ledger(proof, name, moves(ports.i), Value.cast(ports.i.payload), ports.o, capacity=2, latency=1)
    proof.promise(f"{name}_ready_unless_full", ports.i.ready == (ledger.level < 2))
    ledger.lies_in("spare", skid.spare, 1)


def check_results(proof, name, results, pipeline):
    """`pipeline` is what each stage holds for the result: first the stage of the order, and last `word`."""
    ports, line = results.ports, results.ordered_line
    ledger = Ledger(proof, name, ports.order, pipeline[0], ports.o, capacity=ports.depth, latency=ports.latency + 2)
    arrived = ledger.lies_in_fifo(results["fifo"])
    for stage, value in enumerate(pipeline[1:]):
        ledger.lies_in(f"stage{stage}", value, arrived + sum(line[stage + 1 :]), when=line[stage])
    proof.promise(f"{name}_room_unless_full", ports.room == (ledger.level < ports.depth))
    proof.invariant(f"{name}_counts", ledger.level == arrived + sum(line))
    proof.invariant(f"{name}_credits", ledger.level + results.spare_credits + 1 == ports.depth)
    proof.invariant(f"{name}_ages", ledger.young[:-1] == line)
