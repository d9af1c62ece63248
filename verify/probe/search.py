"""Searches for the arithmetic that gives a unit's answers, and then asks what would tell it from its rivals."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from macgrid.golden.codes import Array
from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.presets import PRESETS

from ..dots import Dots
from ..dut.differences import mismatched
from ..stimulus import Random, random_dots
from ..unit.schedule import stimulus
from .candidates import structures, table, traits, varied
from .ladders import exact_dots, ladders

_EXACT, _PLAIN, _HARD, _POOL = 24, 300, 1500, 12_000
_FINALISTS, _ROUNDS, _FOR_EACH_RIVAL = 3, 8, 4
_FIRST_LOOK, _POOLS, _RIVALS_PURSUED = 64, 10, 4


@dataclass(frozen=True, eq=False)
class Answers:
    dots: Dots
    words: Array

    def __getitem__(self, rows: Any) -> "Answers":
        return Answers(self.dots[rows], self.words[rows])

    def joined(self, more: "Answers") -> "Answers":
        return Answers(Dots.joined([self.dots, more.dots]), np.concatenate([self.words, more.words]))

    def wrong(self, arithmetic: Arithmetic, *, any_nan: bool = True) -> Array:
        """Where that arithmetic would have answered otherwise."""
        expected = replace(self.dots, arithmetic=arithmetic).expected()
        return mismatched(self.words, expected, arithmetic.output, any_nan)


Ask = Callable[[Dots], Answers]


@dataclass(frozen=True)
class Identity:
    """The nearest `arithmetic`, and how many of the unit's `answers` differ from it.

    If none does, `alike` has the arithmetics that differ in one trait and that no dot product that was tried tells
    apart, and `presets` has the names of such presets.
    """

    arithmetic: Arithmetic
    answers: Answers
    mismatches: int
    alike: list[Arithmetic]
    presets: list[str]


def identify(ask: Ask, layouts: list[Arithmetic], rng: Random, count: int) -> Identity:
    """It asks a few thousand dot products, and `count` more that are aimed at what it has found."""
    layout = min(layouts, key=lambda each: ask(exact_dots(rng, each, _EXACT)).wrong(each).sum())
    plain = ask(_plain(rng, layout))
    starts = [_descended(start, plain, at_the_edges=False) for start in structures(layout)]
    finalists = sorted(dict.fromkeys(starts), key=_badness(plain))[:_FINALISTS]

    answers = plain.joined(ask(_hard(rng, finalists[0], _HARD)))
    best = _best(finalists, answers)
    answers = answers.joined(ask(stimulus(best, count, int(rng.integers(1 << 32)))))
    presets = [each for each in PRESETS.values() if _layout_of(each) == _layout_of(layout)]
    for _ in range(_ROUNDS):
        while answers.wrong(best).any() and (better := _best([best, *finalists], answers)) != best:
            best = better
        if (mismatches := int(answers.wrong(best).sum())) > 0:
            return Identity(best, answers, mismatches, [], [])
        neighbours = [other for trait in traits(best, at_the_edges=True) for other in varied(best, trait)]
        rivals = _matching([*neighbours, *starts, *presets], answers, rng)
        if not len(telling := _telling(rng, best, [rival for rival in rivals if rival != best])):
            break
        answers = answers.joined(ask(telling))
    matching = _matching(neighbours, answers, rng)
    best = min([best, *matching], key=_badness(answers))
    alike = [other for other in matching if other != best]
    names = [each.name for each in presets if not answers.wrong(each).any()]
    return Identity(best, answers, int(answers.wrong(best).sum()), alike, names)


def _plain(rng: Random, layout: Arithmetic) -> Dots:
    """Mostly clear of the range's ends, so that they show the structure alone."""
    random = random_dots(rng, layout, 4 * _PLAIN)
    if layout.is_integer:
        return random[:_PLAIN]
    with np.errstate(all="ignore"):
        result = np.abs(replace(random, c=random.expected()).values("c"))
    is_inside = (result > 4 * 2.0**layout.output.min_exponent) & (result < layout.output.largest / 4)
    return Dots.joined([ladders(rng, layout, _PLAIN), random[is_inside][:_PLAIN]])


def _hard(rng: Random, arithmetic: Arithmetic, count: int) -> Dots:
    every = stimulus(arithmetic, count, int(rng.integers(1 << 32)))
    parts = [every[rng.permutation(len(every))[:count]]]
    parts += [] if arithmetic.is_integer else [ladders(rng, arithmetic, count // 3, tiny=x) for x in (False, True)]
    return Dots.joined(parts)


def _layout_of(arithmetic: Arithmetic) -> tuple[object, ...]:
    return tuple(getattr(arithmetic, key) for key in ("a", "b", "output", "lanes", "scale", "scale_block"))


def _badness(answers: Answers) -> Callable[[Arithmetic], tuple[int, ...]]:
    """Of those that are wrong equally often, the one with the shortest description and the fewest bits is best."""

    @cache
    def badness(arithmetic: Arithmetic) -> tuple[int, ...]:
        block = arithmetic.via or arithmetic
        fields = len(table(arithmetic)) + len(table(block))
        is_unusual = arithmetic.product not in (None, arithmetic.output)
        return int(answers.wrong(arithmetic).sum()), fields, is_unusual, (block.kept_bits or 0) + (block.late_bits or 0)

    return badness


def _best(starts: list[Arithmetic], answers: Answers) -> Arithmetic:
    """The descent looks at the answers that tell most: some that each start gets wrong, and some of all."""
    wrong = [np.flatnonzero(answers.wrong(start))[:_PLAIN] for start in starts]
    spread = np.arange(0, len(answers.words), max(1, len(answers.words) // _HARD))
    sample = answers[np.unique(np.concatenate([spread, *wrong]))]
    ends = [_descended(start, sample, at_the_edges=True) for start in dict.fromkeys(starts)]
    return min([starts[0], *ends], key=_badness(answers))


def _descended(arithmetic: Arithmetic, answers: Answers, *, at_the_edges: bool) -> Arithmetic:
    """Sets one trait after another to its best value, until none changes."""
    badness, before = _badness(answers), None
    while arithmetic != before:
        before = arithmetic
        for trait in traits(before, at_the_edges=at_the_edges):
            arithmetic = min([arithmetic, *varied(arithmetic, trait)], key=badness)
    return arithmetic


def _matching(candidates: list[Arithmetic], answers: Answers, rng: Random) -> list[Arithmetic]:
    """A few answers rule out most of them."""
    few = answers[rng.integers(0, len(answers.words), _FIRST_LOOK)]
    return [each for each in dict.fromkeys(candidates) if not few.wrong(each).any() and not answers.wrong(each).any()]


def _telling(rng: Random, best: Arithmetic, rivals: list[Arithmetic]) -> Dots:
    """Those on which the golden model says that a rival differs. A close one may on one in ten thousand."""
    for _ in range(_POOLS):
        pool = _hard(rng, best, _POOL)
        foreseen = Answers(pool, pool.expected().astype(np.int64))
        rows = [row for rival in rivals for row in np.flatnonzero(foreseen.wrong(rival))[:_FOR_EACH_RIVAL]]
        if rows or not rivals:
            break
        # A trait's values are in order, so its first and its last are the furthest from the best.
        rivals = list(dict.fromkeys([*rivals[:: -(-len(rivals) // _RIVALS_PURSUED)], rivals[-1]]))
    return pool[np.unique(np.array(rows, int))]
