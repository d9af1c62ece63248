"""What the dispatcher promises of its queues and its semaphores."""

from types import SimpleNamespace

from amaranth.hdl import Cat, Const, Mux, Signal

from macgrid.rtl.chip.layouts import LAUNCH, ORDER, command_in
from macgrid.rtl.logic import resized, select
from macgrid.spec.commands import KINDS, LOADED_SCALAR, Command, Mode, Unit

from .streams import Ledger, check_handshake, check_ram, held, moves, word_in

MOST_IN_A_UNIT = 511
FOLLOWED_BYTE = slice(16, 24)  # The two before it hold a command's version and kind, which hardly vary.


class Program:
    """Counts the beats and the commands that enter. A launch has no more commands than `spec.most_count`."""

    def __init__(self, proof):
        m, inside = proof.m, proof.inside
        ports, spec, arrivals = inside.ports, inside.ports.spec, inside["arrivals"]
        self.launch = proof.constant("launch", LAUNCH)
        proof.drive(ports.launch, self.launch)
        self.length = self.launch.commands[: spec.count_bits]

        self.beat = Signal(range(spec.command_beats))  # The next one's place in its command.
        self.number = Signal(spec.count_bits)  # Of that command.
        self.ends_command = moves(ports.i) & (self.beat == spec.command_beats - 1)
        proof.assume("no_more_than_launched", self.number < self.length, when=ports.i.valid)

        # A command of an unknown kind stops the program. Until then it counts as a load.
        units = {number: kind.unit for kind, number in KINDS.items() if kind.unit in spec.units}
        named_unit = select(_as_order(ports.i.payload.bits).prefix.kind, {0: Unit.LOAD} | units)
        last_unit = Signal(range(len(spec.units)))
        self.unit = Mux(self.beat == 0, named_unit, last_unit)
        with m.If(moves(ports.i)):
            m.d.sync += self.beat.eq(self.beat + 1)
            m.d.sync += self.number.eq(self.number + self.ends_command)
            m.d.sync += last_unit.eq(self.unit)

        self.is_gathered = arrivals.ports.o.valid
        proof.invariant("beats_agree", self.beat == arrivals.place)
        proof.invariant("units_agree", last_unit == inside.unit)
        proof.invariant("next_command_waits", self.beat == 0, when=self.is_gathered)
        proof.invariant("numbers_agree", self.number == inside.number + inside.valid + self.is_gathered)
        proof.invariant("within_launch", self.number <= self.length)
        proof.invariant("units_exist", inside.unit < len(spec.units))
        proof.invariant("checked_units_exist", _checked_unit(inside) < len(spec.units), when=inside.valid)


class Way:
    """The places that one unit's commands go through."""

    def __init__(self, proof, program, unit):
        inside = proof.inside
        self.unit = unit
        self.name = name = unit.name.lower()
        self.beats = inside[f"{name}_beats"]
        self.verdicts = verdicts = inside[f"{name}_verdicts"]
        self.head = inside[f"{name}_head"]
        self.order = inside.ports.units[unit].order
        self.started = inside.ports.started[unit]
        self.skips = self.started & ~self.order.valid

        self.is_gathered = program.is_gathered & (inside.unit == unit)
        self.is_checked = inside.valid & (_checked_unit(inside) == unit)
        self.waiting = verdicts.level + self.is_checked + self.is_gathered  # Whole commands.
        self.has_head = self.head.ports.o.valid & verdicts.ports.o.valid
        self.is_due = getattr(inside, f"{name}_is_due")
        proof.invariant(f"{name}_verdicts_count", verdicts.level == held(verdicts["fifo"]))
        proof.invariant(f"{name}_verdicts_fit", verdicts.level <= verdicts.ports.depth)
        proof.invariant(f"{name}_head_is_due", self.has_head, when=self.is_due)

        # This count has a bit to spare, so it would show a semaphore that wraps.
        self.finish = inside.ports.units[unit].finish
        self.ended = Signal(inside.ports.spec.count_bits + 1, name=f"{name}_ended")
        proof.m.d.sync += self.ended.eq(self.ended + self.finish + self.skips)


def _as_order(bits):
    return ORDER(resized(bits, ORDER.size))


def _checked_unit(inside):
    return inside.found[: len(inside.unit)]


def check_semaphores(proof, program, ways):
    inside = proof.inside
    ports, spec = inside.ports, inside.ports.spec
    drained = []
    for way in ways:
        unit, name, finish = way.unit, way.name, way.finish
        running = proof.tally(f"{name}_running", moves(way.order), finish, MOST_IN_A_UNIT)
        proof.assume(f"{name}_finishes_what_it_took", running.any(), when=finish)
        proof.assume(f"{name}_holds_few", running < MOST_IN_A_UNIT, when=way.order.ready)
        proof.promise(f"{name}_semaphore_is_exact", getattr(inside, f"{name}_semaphore") == way.ended)
        proof.promise(f"{name}_busy_is_exact", ports.busy[unit] == running.any())
        proof.promise(f"{name}_skips_in_order", running == 0, when=way.skips)

        after = command_in(way.order.payload, Command).after
        is_met = Cat(ways[other].ended >= after[other][: spec.count_bits] for other in spec.units).all()
        is_released = way.order.valid | way.skips
        must_wait_to_skip = ~way.verdicts.ports.o.payload.runs & running.any()
        was_ready = proof.previous(way.has_head & is_met & ~way.started)
        proof.promise(f"{name}_waits", is_met, when=is_released)
        proof.promise(f"{name}_waits_no_longer", is_released | must_wait_to_skip, when=was_ready)

        arrives = program.ends_command & (program.unit == unit)
        unended = proof.tally(f"{name}_unended", arrives, finish + way.skips, 2 * MOST_IN_A_UNIT)
        drained.append(unended == 0)
        queued = getattr(inside, f"{name}_queued")
        proof.invariant(f"{name}_is_due_when_met", is_met, when=way.is_due)
        proof.invariant(f"{name}_knows_its_running", running == getattr(inside, f"{name}_unfinished"))
        proof.invariant(f"{name}_unended_add_up", unended == way.waiting + running)
        proof.invariant(f"{name}_queued_add_up", queued == way.ended + (way.verdicts.level + running))
        proof.invariant(f"{name}_queued_were_numbered", queued <= inside.number)

    is_over = Cat(drained).all() & (program.number == program.length)
    proof.promise("all_finished_is_exact", ports.all_finished == is_over)


def cover_semaphores(proof, ways):
    ports, load, store = proof.inside.ports, ways[Unit.LOAD], ways[Unit.STORE]
    was_held_up = proof.previous(proof.previous(store.has_head & ~store.is_due))
    waits_for_load = command_in(store.order.payload, Command).after[Unit.LOAD].any()
    proof.cover("starts_on_a_signal", store.order.valid & waits_for_load & was_held_up & ports.finished.any())
    proof.cover("three_signal_at_once", (sum(ports.finished) == 3) & store.skips)
    proof.cover("semaphore_at_its_limit", ports.all_finished & (load.ended == ports.spec.most_count))


def check_commands(proof, program, way):
    """Follows one command's number, its guard, and `FOLLOWED_BYTE` of one of its beats. The solver chooses which."""
    ports, order = proof.inside.ports, way.order
    spec = ports.spec
    check_handshake(proof, "order", order)

    chosen = proof.constant("chosen_beat", range(spec.command_beats))
    enters = moves(ports.i) & (program.unit == way.unit) & (program.beat == chosen)
    beat = order.payload.as_value().word_select(chosen, 8 * spec.bus_bytes)
    entering = Cat(ports.i.payload.bits[FOLLOWED_BYTE], program.number)
    leaving = Cat(beat[FOLLOWED_BYTE], order.payload.number[: spec.count_bits])
    output = SimpleNamespace(valid=order.valid | way.skips, ready=way.started, payload=leaving)
    capacity = way.verdicts.ports.depth + 2  # One is being checked, and one is arriving.
    ledger = Ledger(proof, "commands", enters, entering, output, capacity=capacity, latency=None)
    _follow_beat(proof, program, way, ledger, chosen)
    _follow_verdict(proof, program, way, ledger, chosen)
    _check_whole_beats(proof, program, way)


def _follow_beat(proof, program, way, ledger, chosen):
    """It lies in the head, in the FIFO or in the register before that."""
    head, fifo, beats = way.head, way.beats, way.head.ports.count
    stored = held(fifo) - fifo.ports.o.valid
    proof.promise("beats_fit", stored + fifo.ports.i.valid <= fifo["ram"].ports.depth)
    check_ram(proof, "beats", fifo["ram"])

    in_head = Mux(head.ports.o.valid, beats, head.place)
    arriving = Mux(proof.inside.unit == way.unit, program.beat, 0)
    proof.invariant("head_stops_when_full", head.place == 0, when=head.ports.o.valid)
    proof.invariant("beats_add_up", in_head + held(fifo) + fifo.ports.i.valid == way.waiting * beats + arriving)
    proof.invariant("commands_add_up", ledger.level == way.waiting + (arriving > chosen))

    place = ledger.ahead * beats + chosen
    behind_head = Mux(place < in_head + held(fifo), word_in(fifo, place - in_head), fifo.ports.i.payload)
    beat = Mux(place < in_head, head.ports.o.payload[chosen], behind_head)
    proof.invariant("beat_is_kept", beat[FOLLOWED_BYTE] == ledger.item[:8], when=ledger.following)


def _follow_verdict(proof, program, way, ledger, chosen):
    """It lies in its queue, or is being made."""
    inside = proof.inside
    spec = inside.ports.spec
    is_queued = ledger.ahead < way.verdicts.level
    is_checked = way.is_checked & (ledger.ahead == way.verdicts.level)
    is_arriving = ledger.ahead == way.waiting
    verdict = way.verdicts.ports.o.payload.shape()(word_in(way.verdicts["fifo"], ledger.ahead))
    unchecked_number = Mux(is_arriving, program.number, program.number - 1)
    number = Mux(is_queued, verdict.number, Mux(is_checked, inside.number, unchecked_number))
    proof.invariant("number_is_kept", number == ledger.item[8:], when=ledger.following)

    def judged(first_beat):
        """Whether the guard passes, and whether no load can replace its scalar."""
        guard = command_in(_as_order(first_beat), Command).guard
        scalar = program.launch.scalars[guard.scalar]
        passes = (guard.least <= scalar) & (scalar <= guard.most)
        return Cat(passes, (guard.scalar != LOADED_SCALAR) | (Mode.SCALAR not in spec.move_modes))

    passes, is_fixed = judgement = Signal(2)
    with proof.m.If(~ledger.following):
        proof.m.d.sync += judgement.eq(judged(inside.ports.i.payload.bits))
    follows_guard = ledger.following & (chosen == 0)
    is_released = follows_guard & is_fixed & ledger.is_next & (way.order.valid | way.skips)
    proof.promise("runs_if_guard_passes", way.order.valid == passes, when=is_released)
    proof.cover("followed_command_is_skipped", is_released & way.skips)

    has_verdict = is_queued | is_checked
    runs = Mux(is_queued, verdict.runs, inside.found[-1])
    proof.invariant("verdict_is_kept", runs == passes, when=follows_guard & is_fixed & has_verdict)
    proof.invariant("guard_is_kept", judged(inside["arrivals"].item0) == judgement, when=follows_guard & ~has_verdict)


def _check_whole_beats(proof, program, way):
    """Following every bit through the FIFO takes the solver too long. So these hold the rest on either side of it."""
    given, fifo = proof.inside.ports.i, way.beats.ports
    has_entered = proof.previous(moves(given) & (program.unit == way.unit))
    proof.promise("whole_beat_enters", fifo.i.payload == proof.previous(given.payload.bits), when=has_entered)
    for place in range(way.head.ports.count):
        beat = way.order.payload.as_value().word_select(place, len(fifo.o.payload))
        latest = Mux(moves(fifo.o) & (way.head.place == place), fifo.o.payload, beat)
        proof.promise(f"whole_beat{place}_leaves", beat == proof.previous(latest), when=proof.previous(Const(1)))
