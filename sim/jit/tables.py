"""Compiles a large `Array` or `Switch` as a tree of multiplexers. LLVM takes seconds over a chain of its cases."""

from typing import Any

from amaranth.hdl import _nir

from .graph import Graph, Nets

_FEWEST_CASES = 65
_WIDEST_INDEX = 16


def table(graph: Graph, netlist: Any, cell: Any) -> Nets | None:
    """The value of an `AssignmentList`, if it is a large table: whole values, chosen by exact matches of one index."""
    default = tuple(cell.default)
    values = {item.cond: tuple(item.value) for item in cell.assignments}  # Of two under one condition, the later.
    is_whole = all(item.start == 0 and len(item.value) == len(default) for item in cell.assignments)
    if len(values) < _FEWEST_CASES or not is_whole or not all(condition.is_cell for condition in values):
        return None
    switch_index, *others = {condition.cell for condition in values}
    switch = netlist.cells[switch_index]
    if others or not isinstance(switch, _nir.PriorityMatch):
        return None

    index: Nets = ()
    entries: dict[int, Nets] = {}
    otherwise = default
    for case, matched in enumerate(switch.inputs):
        value = values.get(_nir.Net.from_cell(switch_index, case), default)
        if matched == 1:
            otherwise = value
            break
        test = netlist.cells[matched.cell] if matched.is_cell else None
        if not isinstance(test, _nir.Matches) or "-" in "".join(test.patterns):
            return None
        index = tuple(test.value)
        if not 0 < len(index) <= _WIDEST_INDEX:
            return None
        for pattern in test.patterns:
            entries.setdefault(int(pattern, 2), value)

    level = [entries.get(number, otherwise) for number in range(1 << len(index))]
    for bit in index:
        pairs = zip(level[::2], level[1::2], strict=True)
        level = [even if even == odd else graph.bitwise("mux", (bit,), odd, even) for even, odd in pairs]
    return graph.bitwise("mux", (switch.en,), level[0], default)
