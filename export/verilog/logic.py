"""One fragment's statements in terms of nets. `partition` has moved away what this does not take."""

import itertools
from collections import ChainMap, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

from amaranth.hdl import ClockSignal, Const, ResetSignal, Signal, _ast

from .signals import Signals
from .words import (
    ONE,
    ZERO,
    Net,
    Word,
    apply,
    bitwise,
    choose,
    constant,
    cut,
    equals,
    invert,
    join,
    mux,
    reduction,
    resize,
    value_of,
    width_of,
)

CLOCK, RESET = Net("clk", 1), Net("rst", 1)


class Set(NamedTuple):
    net: Net
    low: int
    word: Word


class Choice(NamedTuple):
    """The first branch whose condition holds, or else `otherwise`. With `exclusive`, no two can."""

    branches: list[tuple[Word, list["Statement"]]]
    otherwise: list["Statement"]
    exclusive: bool


Statement = Set | Choice


def flattened(statements: Sequence[Statement]) -> Iterator[Statement]:
    for statement in statements:
        yield statement
        if isinstance(statement, Choice):
            for body in (*(body for _, body in statement.branches), statement.otherwise):
                yield from flattened(body)


class Logic:
    def __init__(self, signals: Signals) -> None:
        self._signals = signals
        self._words: dict[int, tuple[Any, Word]] = {}  # Holding the value keeps its id its own.

    def word(self, value: Any, width: int | None = None) -> Word:
        if id(value) not in self._words:
            self._words[id(value)] = value, self._lower(value)
        word = self._words[id(value)][1]
        return word if width is None else resize(word, width, value.shape().signed)

    def _lower(self, value: Any) -> Word:
        match value:
            case Const():
                return constant(value.value, len(value))
            case Signal():
                return self._signals.word(value)
            case ClockSignal() | ResetSignal() if value.domain == "sync":
                return (CLOCK if isinstance(value, ClockSignal) else RESET).word
            case _ast.Slice():
                return cut(self.word(value.value), value.start, len(value))
            case _ast.Concat():
                return join(map(self.word, value.parts))
            case _ast.Part():
                distance = value.offset * value.stride if value.stride > 1 else value.offset
                return self.word(value.value >> distance, len(value))
            case _ast.Operator():
                return self._operator(value.operator, value.operands, len(value))
            case _ast.SwitchValue():
                return self._switch(value)
        raise NotImplementedError(f"{value!r} has no Verilog")

    def _operator(self, kind: str, operands: Any, width: int) -> Word:
        signed = any(operand.shape().signed for operand in operands)
        match kind, operands:
            case "u" | "s" | "+", [x]:
                return self.word(x)
            case "~", [x]:
                return invert(self.word(x))
            case "-", [x]:
                return apply("neg", self.word(x, width))
            case "b" | "r|" | "r&" | "r^", [x]:
                return reduction("r|" if kind == "b" else kind, self.word(x))
            case "&" | "|" | "^", [x, y]:
                return bitwise(kind, self.word(x, width), self.word(y, width))
            case "+" | "-", [x, y]:
                if value_of(self.word(y)) == 0:
                    return self.word(x, width)
                return apply(kind, self.word(x, width), self.word(y, width))
            case "*", _:
                factors = (self.word(x, max(1, len(x) + (signed and not x.shape().signed))) for x in operands)
                return apply(kind, *factors, width=width, signed=signed)
            case "<<" | ">>", [x, y]:
                if (known := value_of(self.word(y))) is not None:
                    return self.word(x.shift_left(known) if kind == "<<" else x.shift_right(known), width)
                return apply(kind, self.word(x, width), self.word(y), width=width, signed=signed and kind == ">>")
            case "==" | "!=" | "<" | "<=" | ">" | ">=", [x, y]:
                size = max(1, len(x | y))
                return apply(kind, self.word(x, size), self.word(y, size), width=1, signed=signed and kind[0] in "<>")
        raise NotImplementedError(f"the operator {kind} has no Verilog")

    def _switch(self, value: Any) -> Word:
        patterns, words = [case[0] for case in value.cases], [self.word(case[1], len(value)) for case in value.cases]
        if patterns == [("0" * len(value.test),), None]:  # As `Mux` makes it.
            return mux(reduction("r|", self.word(value.test)), words[1], words[0])
        conditions, exclusive = self._conditions(value.test, patterns)
        default = words[len(conditions)] if len(conditions) < len(words) else constant(0, len(value))
        return choose(list(zip(conditions, words, strict=False)), default, exclusive)

    def _conditions(self, test: Any, cases: list[Any]) -> tuple[list[Word], bool]:
        """For each case before the default, and whether they exclude each other."""
        word, cases = self.word(test), list(itertools.takewhile(lambda patterns: patterns is not None, cases))

        def matches(pattern: str) -> Word:
            cared = join(cut(word, at, 1) for at, digit in enumerate(reversed(pattern)) if digit != "-")
            return equals(cared, int("0" + pattern.replace("-", ""), 2))

        every = [pattern for patterns in cases for pattern in patterns]
        exclusive = len(set(every)) == len(every) and "-" not in "".join(every)
        return [reduce(partial(bitwise, "|"), map(matches, patterns), ZERO) for patterns in cases], exclusive

    def statements(self, statements: Sequence[Any]) -> list[Statement]:
        lowered: list[Statement] = []
        for statement in statements:
            if isinstance(statement, _ast.Assign):
                lowered += self.assign(statement.lhs, self.word(statement.rhs, len(statement.lhs)))
            else:
                bodies = [self.statements(body) for _, body, _ in statement.cases]
                lowered.append(self._choice(statement.test, [case[0] for case in statement.cases], bodies))
        return lowered

    def _choice(self, test: Any, patterns: list[Any], bodies: list[list[Statement]]) -> Choice:
        conditions, exclusive = self._conditions(test, patterns)
        return Choice(list(zip(conditions, bodies, strict=False)), [*bodies, []][len(conditions)], exclusive)

    def assign(self, target: Any, word: Word, low: int = 0) -> list[Statement]:
        """Put the word into the target from the bit `low` up. What does not fit, at either end, is lost."""
        word, low = cut(word, max(-low, 0), len(target) - max(low, 0)), max(low, 0)
        match target:
            case _ if not word:
                return []
            case Signal():
                sets: list[Statement] = []
                for net, _, width, _ in self._signals.word(target):
                    if isinstance(net, Net) and (part := cut(word, -low, width)):
                        sets.append(Set(net, max(low, 0), part))
                    low -= width
                return sets
            case _ast.Slice():
                return self.assign(target.value, word, target.start + low)
            case _ast.Concat():
                starts = zip(target.parts, itertools.accumulate(map(len, target.parts), initial=0), strict=False)
                return [each for part, start in starts for each in self.assign(part, word, low - start)]
            case _ast.SwitchValue():
                bodies = [self.assign(case, word, low) for _, case in target.cases]
                return [self._choice(target.test, [case[0] for case in target.cases], bodies)]
            case _ast.Part():
                starts_at = range(low, len(target.value), target.stride)[: 1 << len(target.offset)]
                offset = self.word(target.offset)
                branches = [(equals(offset, n), self.assign(target.value, word, at)) for n, at in enumerate(starts_at)]
                return [Choice(branches, [], True)]
        return self.assign(target.operands[0], word, low)


def settled(statements: Sequence[Statement]) -> dict[Net, Word]:
    """Combinational statements as one word for each net, so that no simulator has a process to wake."""
    edges: dict[Net, set[int]] = defaultdict(set)
    for each in flattened(statements):
        if isinstance(each, Set):
            edges[each.net] |= {0, each.low, each.low + width_of(each.word), each.net.width}
    spans = {net: dict(itertools.pairwise(sorted(found))) for net, found in edges.items()}

    def run(body: Sequence[Statement], before: Mapping[tuple[Net, int], Word]) -> dict[tuple[Net, int], Word]:
        changed: dict[tuple[Net, int], Word] = {}
        now = ChainMap(changed, before)  # type: ignore[arg-type]
        for each in body:
            if isinstance(each, Set):
                low = each.low
                while low < each.low + width_of(each.word):
                    high = spans[each.net][low]
                    changed[each.net, low], low = cut(each.word, low - each.low, high - low), high
                continue
            *ends, otherwise = (run(body, now) for _, body in [*each.branches, (ONE, each.otherwise)])
            for key in dict.fromkeys(itertools.chain(*ends, otherwise)):
                cases = [(branch[0], end.get(key, now[key])) for branch, end in zip(each.branches, ends, strict=True)]
                changed[key] = choose(cases, otherwise.get(key, now[key]), each.exclusive)
        return changed

    words = {(net, low): constant(net.init >> low, high - low) for net in spans for low, high in spans[net].items()}
    words |= run(statements, words)
    return {net: join(words[net, low] for low in spans[net]) for net in spans}
