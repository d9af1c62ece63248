"""Finds what the writer does not take, and moves as little as possible into modules for Amaranth's own back end.

That is memories, division, assertions and prints, large tables, other clock domains, and unusual instances.
"""

import copy
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from amaranth.hdl import (
    ClockSignal,
    Const,
    Format,
    Fragment,
    Instance,
    IOValue,
    MemoryInstance,
    ResetSignal,
    Signal,
    _ast,
    _ir,
)
from amaranth.lib.wiring import In, Out

from .foreign import foreign_netlist
from .library import Library, kind_of
from .names import is_plain
from .ports import Port, instance_of, port_scope
from .usage import Usage, driven_bits, walk

_MOST_CASES = 64  # The writer makes a table a chain of choices, which is slow and unreadable when it is long.
_ALWAYS_WRITTEN = {Const, Signal, _ast.Slice, _ast.Part, _ast.Concat, _ast.Assign, Format}


class Inseparable(Exception):
    """Only the whole component can go through Amaranth: a pin or a clock domain reaches its top."""


@dataclass
class _Unit:
    """A fragment for Amaranth's back end, which becomes the instance `name` in `parent`."""

    fragment: Fragment
    kind: str
    name: str
    parent: Fragment


def writable(top: Fragment, library: Library) -> Fragment:
    """A copy of the fragment, with instances of modules of the library in place of what the writer does not take."""
    if top.domains:
        raise Inseparable
    units: list[_Unit] = []
    kept = _without_units(top, units)
    if not units:
        return kept

    usages = [Usage(unit.fragment) for unit in units]
    if not all(usage.self_contained for usage in usages):
        raise Inseparable
    users = Counter(duid for usage in (Usage(kept), *usages) for duid in usage.signals)
    for unit, usage in zip(units, usages, strict=True):
        ports = list(_ports(usage, users))
        module = library.add(foreign_netlist(unit.fragment, ports), unit.kind, is_netlist=True)
        unit.parent.add_subfragment(instance_of(module, ports, i_rst=ResetSignal()), unit.name)
    return kept


def _without_units(fragment: Fragment, units: list[_Unit]) -> Fragment:
    kept = copy.copy(fragment)
    kept.subfragments = []
    obstacles = {each for domain, body in fragment.statements.items() for each in _obstacles(domain, body)}
    if obstacles:
        kept.statements, moved = _split_statements(fragment)
        name = "_and_".join(sorted(obstacles))
        units.append(_Unit(moved, name, name, kept))

    for child, label, _ in fragment.subfragments:
        is_ordinary = type(child) is Fragment and not child.domains
        if is_ordinary:
            kept.add_subfragment(_without_units(child, units), label)
        elif isinstance(child, Instance) and _is_plain_instance(child):
            kept.add_subfragment(child, label or "unit")
        elif isinstance(child, _ir.RequirePosedge) and child._domain == "sync":
            continue  # It holds for every module that we write.
        else:
            kind = _kind_of_unit(child)
            units.append(_Unit(child, kind, label or kind, kept))
    return kept


def _kind_of_unit(fragment: Fragment) -> str:
    if isinstance(fragment, MemoryInstance):
        return "memory"
    if isinstance(fragment, Instance):
        return "wrapper"
    return kind_of(fragment.origins[0]) if fragment.origins else "unit"


def _obstacles(domain: str, statements: list[Any]) -> Iterator[str]:
    """What keeps the writer from these statements, as names for the module that they move to."""
    if domain not in ("comb", "sync"):
        yield "clocking"
    for node in walk(statements):
        if type(node) not in _ALWAYS_WRITTEN and (reason := _obstacle_at(node)):
            yield reason
        if type(node) is _ast.Assign and isinstance(node.lhs, ClockSignal | ResetSignal):
            yield "clocking"


def _obstacle_at(node: Any) -> str | None:
    match node:
        case _ast.Operator():
            return "divider" if node.operator in ("//", "%") else None
        case _ast.Switch() | _ast.SwitchValue():
            patterns = sum(len(case[0] or ()) for case in node.cases)
            return "lookup" if patterns > _MOST_CASES else None
        case ClockSignal() | ResetSignal():
            return None if node.domain == "sync" else "clocking"
        case _ast.Print():
            return "messages"
    return "checks"  # Assert, Assume, Cover, and the values of formal proofs.


def _split_statements(fragment: Fragment) -> tuple[dict[str, list[Any]], Fragment]:
    """The statements that stay, and a fragment of the others. All that assign one signal go the same way."""
    kept: dict[str, list[Any]] = {}
    moved = Fragment()
    for domain, statements in fragment.statements.items():
        targets = [{id(signal) for signal, _ in driven_bits([statement])} for statement in statements]
        moving = {at for at, statement in enumerate(statements) if any(_obstacles(domain, [statement]))}
        added = moving
        while added:
            claimed = set().union(*(targets[at] for at in added))
            added = {at for at, signals in enumerate(targets) if signals & claimed} - moving
            moving |= added
        for at, statement in enumerate(statements):
            if at in moving:
                moved.add_statements(domain, statement)
            else:
                kept.setdefault(domain, []).append(statement)
    return kept, moved


def _is_plain_instance(instance: Instance) -> bool:
    values = [value for value, _ in instance.ports.values()]
    if instance.attrs or any(isinstance(value, IOValue) for value in values):
        return False
    has_plain_names = all(map(is_plain, [instance.type, *instance.parameters, *instance.ports]))
    has_small_integers = all(type(value) is int and 0 <= value < 1 << 31 for value in instance.parameters.values())
    return has_plain_names and has_small_integers and not any(_obstacles("comb", values))


def _ports(usage: Usage, users: Counter[int]) -> Iterator[Port]:
    """An input for each run of bits that the unit does not drive, and an output for each that others may read."""
    scope = port_scope()
    for duid, signal in sorted(usage.signals.items()):
        is_shared = users[duid] > 1
        if not is_shared or not len(signal):
            continue
        driven_from_low_bit = f"{usage.driven[duid]:0{len(signal)}b}"[::-1]
        for run in re.finditer("0+|1+", driven_from_low_bit):
            flow = Out if "1" in run[0] else In
            if len(run[0]) == len(signal):
                yield scope.new(signal.name), flow, signal
            else:
                yield scope.new(f"{signal.name}_from{run.start()}"), flow, signal[run.start() : run.end()]
