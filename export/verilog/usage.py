"""What a piece of Amaranth refers to: its signals, the bits of them that it drives, and clock domains."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from amaranth.hdl import (
    ClockDomain,
    ClockSignal,
    Format,
    Fragment,
    Instance,
    IOBufferInstance,
    IOValue,
    MemoryInstance,
    ResetSignal,
    Signal,
    _ast,
    _ir,
    _xfrm,
)

_CHILDREN: dict[type, Callable[[Any], Iterable[Any]]] = {
    _ast.Operator: lambda node: node.operands,
    _ast.Slice: lambda node: [node.value],
    _ast.Part: lambda node: [node.value, node.offset],
    _ast.Concat: lambda node: node.parts,
    _ast.SwitchValue: lambda node: [node.test, *(value for _, value in node.cases)],
    _ast.Assign: lambda node: [node.lhs, node.rhs],
    _ast.Switch: lambda node: [node.test, *(statement for _, body, _ in node.cases for statement in body)],
    _ast.Print: lambda node: [node.message],
    _ast.Property: lambda node: [node.test] if node.message is None else [node.test, node.message],
    Format: lambda node: [chunk[0] for chunk in node._chunks if not isinstance(chunk, str)],
}


def walk(roots: Iterable[Any]) -> Iterator[Any]:
    """Every statement and value in the roots, at any depth. A shared expression is entered once."""
    ahead = list(roots)
    entered = set()
    while ahead:
        node = ahead.pop()
        yield node
        children = _CHILDREN.get(type(node))
        if children and id(node) not in entered:
            entered.add(id(node))
            ahead += children(node)


def driven_bits(statements: Iterable[Any]) -> Iterable[tuple[Any, int]]:
    """Each signal that the statements assign, with a mask of the bits."""
    collector = _xfrm.LHSMaskCollector()
    collector.visit_stmt(statements)
    return list(collector.masks())


class Usage:
    """Of a fragment and all under it.

    Attributes
    ----------
    signals : All that it reads or drives, by `duid`.
    driven : For each `duid`, a mask of the bits that it drives.
    self_contained : Whether signals and the domain `sync` are all that connects it to the rest of the design.
    """

    def __init__(self, fragment: Fragment) -> None:
        self.signals: dict[int, Signal] = {}
        self.driven: dict[int, int] = defaultdict(int)
        self.self_contained = True
        self._visit(fragment, {})

    def _visit(self, fragment: Fragment, outer_domains: Mapping[str, ClockDomain]) -> None:
        domains = {**outer_domains, **fragment.domains}
        roots, assignments, used_domains = _contents(fragment)
        for domain in fragment.domains.values():
            roots += [domain.clk, domain.rst]
            if domain.name == "sync" and not domain.local:  # It clocks the whole design.
                self.self_contained = False

        for node in walk(roots):
            if isinstance(node, Signal):
                self.signals[node.duid] = node
            elif isinstance(node, ClockSignal | ResetSignal):
                used_domains.add(node.domain)
            elif isinstance(node, IOValue):  # A pin is a port of the top.
                self.self_contained = False
        if used_domains - {"comb", "sync", *domains}:
            self.self_contained = False

        for target, mask in driven_bits(assignments):
            if isinstance(target, Signal):
                self.driven[target.duid] |= mask
            elif domain := domains.get(target.domain):
                signal = domain.clk if isinstance(target, ClockSignal) else domain.rst
                self.driven[signal.duid] |= mask
            else:
                self.self_contained = False
        for child, *_ in fragment.subfragments:
            self._visit(child, domains)


def _contents(fragment: Fragment) -> tuple[list[Any], list[Any], set[str]]:
    """A fragment's own statements and values, statements that assign all that it drives, and the domains it names."""
    match fragment:
        case Instance():
            ports = fragment.ports.values()
            outputs = [value for value, direction in ports if direction == "o" and not isinstance(value, IOValue)]
            return [value for value, _ in ports], [_placeholder(value) for value in outputs], set()
        case MemoryInstance():
            ports = [*fragment._read_ports, *fragment._write_ports]
            values = [value for port in ports for value in (port._addr, port._data, port._en)]
            return values, [_placeholder(port._data) for port in fragment._read_ports], {port._domain for port in ports}
        case IOBufferInstance():
            return [fragment.port], [], set()
        case _ir.RequirePosedge():
            return [], [], {fragment._domain}
    statements = [statement for body in fragment.statements.values() for statement in body]
    return list(statements), statements, set(fragment.statements)


def _placeholder(target: Any) -> Any:
    """An assignment that is only analysed."""
    statement = target.eq(0)
    statement._MustUse__used = True
    return statement
