"""Commands at the edges of what is legal. A guard skips each, so the chip has only to accept it or refuse it."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

from macgrid.golden.chip.legality import flaw
from macgrid.spec import commands as c
from macgrid.spec.chip_registers import REGISTERS, Stop
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import COMMAND_BYTES, Command
from macgrid.spec.memory import MemoryOnBus
from macgrid.spec.records import Field, flat_fields, size_of

from .programs import IDLE, Arena, Generator
from .registers import plain_memory
from .script_case import Host, ScriptCase
from .stimulus import Random

_SMALL_FIELD_BITS = 3  # Such a field gets every value.
_VERDICTS = {Stop.FINISHED: "accepted", Stop.BAD_COMMAND: "refused"}


def decoder_case(rng: Random, spec: ChipSpec, turn: int, given: MemoryOnBus | None) -> ScriptCase:
    """Each kind of command has its turn. Those that are legal make one program, and each of the others its own."""
    kinds = [kind for kind in c.KINDS if kind.unit in spec.units]
    kind = kinds[turn % len(kinds)]
    verdict = cache(lambda word: _verdict(word, spec))
    words = sorted({word for each in _samples(rng, spec, kind) for word in _variants(rng, each, verdict)})
    most = (1 << spec.memory_address_bits) // (spec.cores * COMMAND_BYTES)
    words = words[:: -(-len(words) // most)]  # A chip with few address bits gets only some.
    programs = [([word for word in words if verdict(word) == Stop.FINISHED], Stop.FINISHED)]
    programs += [([word], verdict(word)) for word in words if verdict(word) != Stop.FINISHED]

    host, code = Host(rng, REGISTERS), b""
    host.write("interrupt", 1)
    for program, stop in programs:
        core = int(rng.integers(spec.cores))
        host.purpose = f"a {kind.__name__} " + ("that is legal" if stop == Stop.FINISHED else f"of {program[0]:#x}")
        host.write("program_low", len(code))
        host.write("commands", len(program))
        host.command(start=1)
        host.await_interrupt()
        host.read_status(done=1, stop=stop, irq=1)
        host.read("stopped_at", len(program) * spec.cores if stop == Stop.FINISHED else core)
        for each in range(spec.cores):
            own = program if each == core else [_word(IDLE)] * len(program)
            code += b"".join(word.to_bytes(COMMAND_BYTES, "little") for word in own)

    seen = Counter((kind, verdict(word)) for word in words)
    bins = {f"{x.__name__.lower()} {name}": seen[x, stop] for x in kinds for stop, name in _VERDICTS.items()}
    return ScriptCase(tuple(host.accesses), code, plain_memory(spec, given, latency=0), {"commands": bins})


def _samples(rng: Random, spec: ChipSpec, kind: type[Command]) -> list[Command]:
    """Legal commands of the kind. What is legal in one field depends on the others, above all in a product."""
    generator = Generator(rng, spec, Arena.random(rng, spec))
    found: list[Command] = []
    while len(found) < (3 if kind is c.Matmul else 2):
        if issubclass(kind, c.Message):
            step = generator.messages(spec.rings[rng.integers(len(spec.rings))], *generator.message_shape())
        else:
            step = generator.step()
        found += [replace(command, guard=c.NEVER) for command in step if type(command) is kind][-1:]
    return found


def _variants(rng: Random, command: Command, verdict: Callable[[int], Stop]) -> Iterator[int]:
    """With one field changed: to its extremes, and to both sides of where the verdict changes on the way there."""
    word, end = _word(command), size_of(c.Prefix) + size_of(type(command))
    for bit in (end, int(rng.integers(end, 8 * COMMAND_BYTES)), 8 * COMMAND_BYTES - 1):
        yield word | 1 << bit
    for field in _free_fields(command):
        ones = (1 << field.width) - 1

        def having(value: int, field: Field = field, ones: int = ones) -> int:
            return word & ~(ones << field.start) | value << field.start

        if field.width <= _SMALL_FIELD_BITS:
            yield from map(having, range(ones + 1))
            continue
        for extreme in (0, ones):
            legal, other = word >> field.start & ones, extreme
            while verdict(having(other)) != Stop.FINISHED and abs(other - legal) > 1:
                middle = (legal + other) // 2
                legal, other = (middle, other) if verdict(having(middle)) == Stop.FINISHED else (legal, middle)
            yield from map(having, (legal, other))
        yield having(1 << (field.width - 1))


def _free_fields(command: Command) -> Iterator[Field]:
    """Not the guard, nor the instructions that a `Define` does not use: only the interpreter checks those."""
    unused = range(command.count, c.INSTRUCTIONS_PER_DEFINE) if isinstance(command, c.Define) else ()
    fixed = ("guard", *(f"instructions_{place}_" for place in unused))
    yield from flat_fields(c.Prefix)
    yield from (x for x in flat_fields(type(command), offset=size_of(c.Prefix)) if not x.name.startswith(fixed))


def _word(command: Command) -> int:
    return int.from_bytes(c.assemble([command]), "little")


def _verdict(word: int, spec: ChipSpec) -> Stop:
    """Of a program that starts with it."""
    try:
        (command,) = c.disassemble(word.to_bytes(COMMAND_BYTES, "little"))
    except ValueError:
        return Stop.BAD_COMMAND
    if flaw(command, spec):
        return Stop.BAD_COMMAND
    return Stop.ENDLESS_WAIT if any(command.after) else Stop.FINISHED
