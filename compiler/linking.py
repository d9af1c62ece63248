"""Lays one or more programs out in the chip's memory, with the constants and the states that they share."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from macgrid.golden.chip.legality import flaw
from macgrid.golden.codes import Array
from macgrid.spec.chip import Chip
from macgrid.spec.commands import COMMAND_BYTES, SCALARS, Command, Guard, Launch, assemble
from macgrid.spec.errors import MacgridError
from macgrid.spec.formats import Format

from .allocation import MEMORY_ALIGNMENT, Staging, aligned, place_temporaries
from .builder import Builder
from .constants import Contents, Tensors
from .lowering import lower
from .lowering.emitter import Emitter
from .masks import Masks
from .ops import Op, Sizes
from .views import Buffer, Role, Shape, View
from .waits import with_waits


class Port(NamedTuple):
    """An input or an output in memory: words of its format, in row-major order."""

    address: int
    shape: Shape
    format: Format


class Part(NamedTuple):
    """One op's commands, which are those before `end` that no earlier part has."""

    module: str
    kind: str
    end: int
    sizes: Sizes


@dataclass(frozen=True)
class Entry:
    """One chip's program, whose commands lie at `address`. Each of its `cores` has an equal run of them."""

    commands: list[Command]
    parts: list[Part]
    inputs: list[Port]
    outputs: list[Port]
    address: int
    cores: int = 1

    @property
    def programs(self) -> list[list[Command]]:
        length = len(self.commands) // self.cores
        return [self.commands[core * length : (core + 1) * length] for core in range(self.cores)]

    def launch(self, scalars: tuple[int, ...] = (0,) * SCALARS) -> Launch:
        return Launch(self.address, len(self.commands) // self.cores, scalars)

    def path(self, scalars: Sequence[int]) -> tuple[bool, ...]:
        """Two runs with the same path skip the same commands."""
        return tuple(guard.passes(scalars) for guard in self._guards)

    @cached_property
    def _guards(self) -> list[Guard]:
        return list(dict.fromkeys(command.guard for command in self.commands))


@dataclass(frozen=True)
class Executable:
    """`placed` has the address, the format and the contents of all that is not zero at the start."""

    entries: dict[str, Entry]
    placed: list[tuple[int, Format, Contents]]
    literals: dict[str, Array]
    regions: dict[str, range]
    """The addresses of the "constants", the "states", the "ports", the "scratch" for what spills, and the "code"."""
    state_bytes: int

    @property
    def size(self) -> int:
        return self.regions["code"].stop

    def image(self, tensors: Tensors | None) -> Array:
        """The memory's bytes before the first run. `tensors` has the model's parameters."""
        memory = np.zeros(self.size, np.uint8)
        for address, fmt, contents in self.placed if tensors is not None else ():
            octets = contents.octets(ChainMap(self.literals, tensors), fmt)  # type: ignore[arg-type]
            memory[address : address + len(octets)] = octets
        for entry in self.entries.values():
            code = np.frombuffer(assemble(entry.commands), np.uint8)
            memory[entry.address : entry.address + len(code)] = code
        return memory


def link(builders: Mapping[str, Builder], literals: Mapping[str, Array], chip: Chip) -> Executable:
    spec = chip.hardware
    ops = {name: builder.graph.needed_ops() for name, builder in builders.items()}
    views = [view for each in ops.values() for op in each for view in (op.target, *op.sources)]
    views += [view for builder in builders.values() for view in (*builder.graph.inputs, *builder.graph.outputs)]
    buffers = list(dict.fromkeys(view.buffer for view in views))

    regions: dict[str, range] = {}
    end = 0
    for region, roles in (
        ("constants", [Role.CONSTANT]),
        ("states", [Role.STATE]),
        ("ports", [Role.INPUT, Role.OUTPUT]),
    ):
        regions[region] = _place((buffer for buffer in buffers if buffer.role in roles), end)
        end = regions[region].stop
    used = {name: place_temporaries(each, spec, end) for name, each in ops.items()}
    regions["scratch"] = range(end, aligned(end + max(in_memory for _, in_memory in used.values()), MEMORY_ALIGNMENT))
    _check_fit(regions, chip)

    entries = {}
    end = regions["scratch"].stop
    for name, builder in builders.items():
        graph = builder.graph
        if graph.scalars and not spec.has_scalars:
            raise MacgridError("a compact chip has no run-time scalars, and so cannot generate text; use another")
        staging = Staging(range(used[name][0], spec.sram_bytes), spec.word_bytes)
        commands, parts = _lowered(ops[name], Emitter(spec, staging, Masks(literals, builder.origins, graph.scalars)))
        entries[name] = Entry(commands, parts, _ports(graph.inputs), _ports(graph.outputs), end)
        end += COMMAND_BYTES * len(commands)
    regions["code"] = range(regions["scratch"].stop, end)
    _check_fit(regions, chip)

    placed = [(buffer.address, buffer.format, buffer.contents) for buffer in buffers if buffer.contents]
    needed = {name for *_, contents in placed for name in contents.names}
    state_bytes = sum(buffer.octets for buffer in buffers if buffer.role == Role.STATE)
    return Executable(
        entries, placed, {name: literals[name] for name in literals if name in needed}, regions, state_bytes
    )


def _place(buffers: Iterable[Buffer], start: int) -> range:
    end = start
    for buffer in buffers:
        buffer.address = end
        end = aligned(end + buffer.octets, MEMORY_ALIGNMENT)
    return range(start, end)


def _lowered(ops: Iterable[Op], emitter: Emitter) -> tuple[list[Command], list[Part]]:
    parts = []
    for op in ops:
        first = len(emitter.commands)
        lower(emitter, op)
        if lack := next(filter(None, (flaw(each, emitter.spec) for each in emitter.commands[first:])), None):
            raise MacgridError(f"this chip cannot run the {op.kind} in {op.module or 'the model'}: {lack}")
        parts.append(Part(op.module, op.kind, len(emitter.commands), op.sizes))
        if len(emitter.commands) > emitter.spec.most_count:
            raise MacgridError(
                f"a program has at most {emitter.spec.most_count:,} commands, and this needs more; use more SRAM"
            )
    return list(with_waits(emitter.commands, emitter.spec)), parts


def _ports(views: Iterable[View]) -> list[Port]:
    return [Port(view.address, view.shape, view.format) for view in views]


def _check_fit(regions: Mapping[str, range], chip: Chip) -> None:
    total = sum(map(len, regions.values()))
    if total > chip.reach:
        names = {"constants": "weights", "states": "state", "ports": "inputs and outputs", "scratch": "activations"}
        shares = ", ".join(f"{len(span):,} of {names.get(name, name)}" for name, span in regions.items() if span)
        raise MacgridError(
            f"the model does not fit the chip's memory: it needs {total:,} bytes ({shares}), and the capacity is "
            f"{chip.reach:,}; use narrower weights, a smaller batch, or a larger capacity"
        )
