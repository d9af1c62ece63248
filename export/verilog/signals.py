"""Cuts Amaranth's signals into nets: at their fields, and wherever their driver changes."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from amaranth.hdl import Format, Fragment, Instance, Signal, _ast

from .words import Net, Word, constant, join

Driver = tuple[Fragment, str]
"""A fragment and its domain, or for an instance, "output". An input of the top has None."""


def fragments(top: Fragment) -> Iterator[Fragment]:
    yield top
    for child, *_ in top.subfragments:
        yield from fragments(child)


class Signals:
    """The nets of a whole design. Bits that nothing drives are constants."""

    def __init__(self, top: Fragment, inputs: list[Signal]) -> None:
        self._spans: dict[int, list[tuple[int, int, Driver | None]]] = defaultdict(list)
        self._words: dict[int, Word] = {}
        self._states: dict[int, dict[int, str]] = {}
        self.fields: dict[Net, tuple[int, str]] = {}
        """The `duid` of each net's signal, and what its name adds to the signal's."""
        self.driver_names: dict[Net, str] = {}
        """The name of the instance that drives each net, if one does."""
        self._labels = {child: label for parent in fragments(top) for child, label, _ in parent.subfragments}
        for signal in inputs:
            self._spans[signal.duid].append((0, len(signal), None))
        for fragment in fragments(top):
            for domain, statements in fragment.statements.items():
                for target in _targets(statements):
                    self._drive(target, 0, len(target), (fragment, domain))
            if isinstance(fragment, Instance):
                for target in (value for value, direction in fragment.ports.values() if direction == "o"):
                    self._drive(target, 0, len(target), (fragment, "output"))
            for machine in fragment.generated.values():
                self._states[machine.state.duid] = dict(machine.decoding)

    def _drive(self, target: Any, low: int, high: int, driver: Driver) -> None:
        match target:
            case _ if low >= high:
                pass
            case Signal():
                self._spans[target.duid].append((low, high, driver))
            case _ast.Slice():
                self._drive(target.value, target.start + low, target.start + high, driver)
            case _ast.Concat():
                for part in target.parts:
                    self._drive(part, max(low, 0), min(high, len(part)), driver)
                    low, high = low - len(part), high - len(part)
            case _ast.SwitchValue():
                for _, case in target.cases:
                    self._drive(case, low, min(high, len(case)), driver)
            case _ast.Part():
                self._drive(target.value, 0, len(target.value), driver)
            case _:  # A change of sign.
                self._drive(target.operands[0], low, high, driver)

    def word(self, signal: Signal) -> Word:
        if signal.duid not in self._words:
            fields = _fields(signal._format, len(signal))
            self._words[signal.duid] = join(part for field in fields for part in self._nets(signal, *field))
        return self._words[signal.duid]

    def _nets(self, signal: Signal, suffix: str, low: int, high: int) -> Iterator[Word]:
        spans = self._spans[signal.duid]
        edges = sorted({low, high, *(edge for span in spans for edge in span[:2] if low < edge < high)})

        def drivers(part: tuple[int, int]) -> list[Driver | None]:
            return list({driver for start, stop, driver in spans if start <= part[0] < stop})

        for found, group in itertools.groupby(itertools.pairwise(edges), drivers):
            parts = list(group)
            start, width = parts[0][0], parts[-1][1] - parts[0][0]
            init = (signal.init >> start) % (1 << width)
            if not found:
                yield constant(init, width)
                continue
            more = f"{suffix}_from{start - low}" if width < high - low else suffix
            net = Net(signal.name + more, width, init, not signal.reset_less, self._states.get(signal.duid, {}))
            if len(found) > 1:
                raise ValueError(f"{net.name} has several drivers")
            self.fields[net] = signal.duid, more
            if found[0] and (label := self._labels.get(found[0][0])):
                self.driver_names[net] = label
            yield net.word


def _targets(statements: list[Any]) -> Iterator[Any]:
    for statement in statements:
        if isinstance(statement, _ast.Switch):
            for _, body, _ in statement.cases:
                yield from _targets(body)
        else:
            yield statement.lhs


def _fields(layout: Any, width: int, suffix: str = "", low: int = 0) -> Iterator[tuple[str, int, int]]:
    """A signal keeps its layout only as its format. One whose fields overlap or leave gaps stays whole."""
    fields = layout._fields if isinstance(layout, Format.Struct) else {}
    widths = [len(_formatted(field)) for field in fields.values()]
    if not fields or sum(widths) != width:
        yield suffix, low, low + width
        return
    for (name, field), size in zip(fields.items(), widths, strict=True):
        yield from _fields(field, size, f"{suffix}_{name}", low)
        low += size


def _formatted(layout: Any) -> Any:
    return layout._chunks[0][0] if isinstance(layout, Format) else layout._value
