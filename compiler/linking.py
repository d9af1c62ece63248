"""Lays one or more programs out in the chip's memory, with the constants and the states that they share."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from macgrid.golden.chip.legality import flaw
from macgrid.golden.codes import Array
from macgrid.spec.chip import Chip
from macgrid.spec.commands import COMMAND_BYTES, NEVER, SCALARS, Command, Guard, Launch, Load, assemble
from macgrid.spec.errors import MacgridError
from macgrid.spec.formats import Format
from macgrid.spec.parallelism import ALONE, Parallelism

from .allocation import MEMORY_ALIGNMENT, Staging, aligned, most_resident, place_temporaries
from .builder import Builder, Shared
from .constants import Contents, Tensors
from .layouts import padded
from .lowering import lower
from .lowering.emitter import Emitter
from .masks import Masks
from .ops import Op, Sizes
from .parallel.sharing import Piece, Share, among_chips, among_cores
from .views import Buffer, Role, Shape, View
from .waits import with_waits


class Strided(NamedTuple):
    """Elements of an array, by the byte `offset` of the first and the bytes of their `strides`."""

    shape: Shape
    strides: Shape
    offset: int

    def of(self, octets: Array, fmt: Format) -> Array:
        return np.ndarray(self.shape, fmt.dtype, octets, self.offset if all(self.shape) else 0, self.strides)


class Port(NamedTuple):
    """An input or an output: words of its format, in row-major order.

    Of each of its `pieces`, it says where that lies in the tensor, and where in memory. A lone chip has one, of all.
    """

    shape: Shape
    format: Format
    pieces: list[tuple[Strided, Strided]]

    @property
    def address(self) -> int:
        return self.pieces[0][1].offset


class Part(NamedTuple):
    """One op's commands, which are those before `end` that no earlier part has."""

    module: str
    kind: str
    end: int
    sizes: Sizes


_Program = tuple[list[Command], list[Part]]
_IDLE = Load(size=1, guard=NEVER)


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
    """Of the model, however it is shared out."""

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


def link(builders: Mapping[str, Builder], chip: Chip, parallel: Parallelism = ALONE) -> list[Executable]:
    """One for each chip. The builders have their constants and their states in common."""
    shared = next(iter(builders.values())).shared
    graphs = {name: replace(each.graph, ops=each.graph.needed_ops()) for name, each in builders.items()}
    return link_shares(among_chips(graphs, chip.hardware, shared, parallel), builders, chip)


def link_shares(chips: Sequence[Mapping[str, Share]], builders: Mapping[str, Builder], chip: Chip) -> list[Executable]:
    shared = next(iter(builders.values())).shared
    return [_link(among_cores(shares, chip.hardware, shared), builders, shared, chip) for shares in chips]


def _link(shares: Mapping[str, Share], builders: Mapping[str, Builder], shared: Shared, chip: Chip) -> Executable:
    spec, literals = chip.hardware, shared.literals
    views = [view for share in shares.values() for ops in share.ops for op in ops for view in (op.target, *op.sources)]
    views += [x.on_chip for share in shares.values() for pieces in (*share.inputs, *share.outputs) for x in pieces]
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
    _check_fit(regions, chip)

    programs: dict[str, list[_Program]] = {name: [] for name in shares}
    for core in range(spec.cores):  # Cores may have temporaries in common, so each is lowered as soon as it is placed.
        scratch = end
        for name, share in shares.items():
            builder = builders[name]
            if builder.graph.scalars and not spec.has_scalars:
                raise MacgridError("a compact chip has no run-time scalars, and so cannot generate text; use another")
            ops = share.ops[core]
            if chip.memory.dram:
                ops = padded(ops, chip.memory.dram.page_bytes, most_resident(spec) + 1).ops(ops)
            in_sram, in_memory = place_temporaries(ops, spec, scratch)
            end = max(end, aligned(scratch + in_memory, MEMORY_ALIGNMENT))
            regions["scratch"] = range(regions["ports"].stop, end)
            _check_fit(regions, chip)
            staging = Staging(range(in_sram, spec.sram_bytes), spec.word_bytes)
            masks = Masks(literals, builder.origins, builder.graph.scalars)
            programs[name].append(_lowered(ops, Emitter(spec, staging, masks)))

    entries = {}
    for name, share in shares.items():
        graph, (commands, parts) = builders[name].graph, _joined(programs[name])
        inputs, outputs = _ports(graph.inputs, share.inputs), _ports(graph.outputs, share.outputs)
        entries[name] = Entry(commands, parts, inputs, outputs, end, spec.cores)
        end += COMMAND_BYTES * len(commands)
    regions["code"] = range(regions["scratch"].stop, end)
    _check_fit(regions, chip)

    placed = [(buffer.address, buffer.format, buffer.contents) for buffer in buffers if buffer.contents]
    needed = {name for *_, contents in placed for name in contents.names}
    state_bytes = sum(buffer.octets for buffer in shared.buffers.values() if buffer.role == Role.STATE)
    return Executable(
        entries, placed, {name: literals[name] for name in literals if name in needed}, regions, state_bytes
    )


def _place(buffers: Iterable[Buffer], start: int) -> range:
    end = start
    for buffer in buffers:
        buffer.address = end
        end = aligned(end + buffer.octets, MEMORY_ALIGNMENT)
    return range(start, end)


def _lowered(ops: Iterable[Op], emitter: Emitter) -> _Program:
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


def _joined(programs: Sequence[_Program]) -> _Program:
    """The cores' programs, one after another. Commands that never run make them equally long."""
    length = max(len(commands) for commands, _ in programs)
    all_commands: list[Command] = []
    all_parts: list[Part] = []
    for commands, parts in programs:
        all_parts += [part._replace(end=len(all_commands) + part.end) for part in parts]
        all_commands += commands
        if len(commands) < length:
            all_commands += [_IDLE] * (length - len(commands))
            all_parts.append(Part(parts[-1].module if parts else "", "idle", len(all_commands), Sizes()))
    return all_commands, all_parts


def _ports(tensors: Iterable[View], pieces: Iterable[Iterable[Piece]]) -> list[Port]:
    def strided(view: View, base: int) -> Strided:
        return Strided(view.shape, tuple(map(view.in_bytes, view.strides)), base + view.in_bytes(view.offset))

    return [
        Port(tensor.shape, tensor.format, [(strided(x, 0), strided(y, y.buffer.address)) for x, y in own])
        for tensor, own in zip(tensors, pieces, strict=True)
    ]


def _check_fit(regions: Mapping[str, range], chip: Chip) -> None:
    total = sum(map(len, regions.values()))
    if total > chip.reach:
        names = {"constants": "weights", "states": "state", "ports": "inputs and outputs", "scratch": "activations"}
        shares = ", ".join(f"{len(span):,} of {names.get(name, name)}" for name, span in regions.items() if span)
        raise MacgridError(
            f"the model does not fit the chip's memory: it needs {total:,} bytes ({shares}), and the capacity is "
            f"{chip.reach:,}; use narrower weights, a smaller batch, more chips, or a larger capacity"
        )
