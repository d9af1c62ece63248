"""What wrong results have in common. Each finding is a fact about the run, and none is a guess at the cause."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from macgrid.golden.codes import Array, decode, show_word
from macgrid.spec.arithmetic import FLUSHES, KEPT, ROUNDINGS, TININESS, Arithmetic
from macgrid.spec.errors import MacgridError
from macgrid.spec.formats import Format

from ..dots import Dots
from .kinds import Kind, kinds
from .schedule import Schedule

UNKNOWN = -1
"""Stands for a word with X or Z in it."""

_CHANCE = 1e-4  # A pattern counts only if failures at random would fit it more rarely than this.
_ENOUGH = 14  # Failures that make a pattern of even odds that rare.
_WIDEST = 0.85  # A kind that takes in more of the dots than this tells nothing.

Findings = dict[str, str]


def mismatched(got: Array, expected: Array, fmt: Format, any_nan: bool) -> Array:
    differs: Array = got != expected
    return differs & ~_both_nan(got, expected, fmt) if any_nan else differs


def diagnose(schedule: Schedule, got: Array, expected: Array, wrong: Array, any_nan: bool) -> Findings:
    """A sentence for each finding, under its short name."""
    arithmetic, fmt, total = schedule.dots.arithmetic, schedule.dots.arithmetic.output, int(wrong.sum())
    if not total:
        return {}
    if (got == UNKNOWN).all():
        return {"unknown": "d has X or Z in every result; look for an undriven wire or a register without a reset"}
    if (got == got[0]).all() and len(np.unique(expected)) > _ENOUGH:
        return {"constant": f"d is {show_word(got[0], fmt)} whatever the operands"}

    with np.errstate(all="ignore"):
        # These would hide the pattern of any other fault, so they are set apart.
        both_zero = (got != UNKNOWN) & (decode(got, fmt) == 0) & (decode(expected, fmt) == 0)
        apart = {
            "unknown": ("X or Z on d", got == UNKNOWN),
            "NaN bits": ("a NaN with other bits than the golden model's", _both_nan(got, expected, fmt)),
            "sign of zero": ("the sign of zero", both_zero),
        }
        found, rest = {}, wrong
        for name, (text, members) in apart.items():
            if count := int((wrong & members).sum()):
                found[name] = f"only {text}" if count == total else f"in {count:,} of them, {text}"
                rest = rest & ~members
        if rest.any():
            others = _confines(kinds(schedule), rest) | _errors(got[rest], expected[rest], arithmetic)
            prefix = f"in the other {rest.sum():,}, " * bool(found)
            found |= {name: prefix + text for name, text in others.items()}
        elif list(found) == ["unknown"]:
            found |= _confines(kinds(schedule), wrong)
        return found | _other_arithmetic(schedule.dots, got, any_nan)


def _both_nan(got: Array, expected: Array, fmt: Format) -> Array:
    return np.asarray((got != UNKNOWN) & np.isnan(decode(got, fmt)) & np.isnan(decode(expected, fmt)))


def _confines(candidates: list[Kind], wrong: Array) -> Findings:
    """The narrowest kind that holds every failure, and then any that narrow it further."""
    holding = [kind for kind in candidates if kind.members[wrong].all()]
    if sum(kind.name.startswith("lane") for kind in holding) > 1:  # Then no one lane is to blame.
        holding = [kind for kind in holding if not kind.name.startswith("lane")]
    found: Findings = {}
    inside, failures = np.ones_like(wrong), int(wrong.sum())
    while holding:
        sizes = [int((kind.members & inside).sum()) for kind in holding]
        kind, size, before = holding[int(np.argmin(sizes))], min(sizes), int(inside.sum())
        if size / before > _WIDEST or (size / before) ** failures > _CHANCE:
            break
        counts = f"{failures:,} of {size:,} such dots fail, and none of the other {before - size:,}"
        found[kind.name] = f"{'of those, ' * bool(found)}only {kind.text}: {counts}"
        inside, holding = inside & kind.members, [other for other in holding if other.name != kind.name]
    return found


def _errors(got: Array, expected: Array, arithmetic: Arithmetic) -> Findings:
    """How the wrong words differ from the right ones."""
    fmt, flipped = arithmetic.output, int(np.bitwise_or.reduce(got ^ expected))
    if len(got) < 2:
        return {}
    if not fmt.is_integer and flipped == 1 << fmt.bits - 1:
        return {"sign": "only the sign is wrong"}
    # Floats of one sign count up with their words.
    unit = 1 << fmt.fraction_bits - (arithmetic.result_bits or fmt.fraction_bits)
    steps = decode(got, fmt) - decode(expected, fmt) if fmt.is_integer else (got - expected) / unit
    numbers = ~np.isnan(decode(got, fmt) * 1.0) & ~np.isnan(decode(expected, fmt) * 1.0)
    if (numbers & (np.abs(steps) == 1)).all():
        ways = ("too high", "too low") if fmt.is_integer else ("away from zero", "toward zero")
        way = f", {ways[int(steps[0] < 0)]}" * bool(len(got) >= _ENOUGH and (steps == steps[0]).all())
        return {"one unit": f"always one unit off in the last place{way}"}
    if len(got) < _ENOUGH:
        return {}
    if flipped.bit_count() == 1:
        return {"one bit": f"only bit {flipped.bit_length() - 1} of d is wrong"}
    if (got == got[0]).all():
        return {"one value": f"d is then always {show_word(got[0], fmt)}"}
    if not fmt.is_integer and (decode(got, fmt) == 0).all():
        return {"one value": "d is then always zero"}
    return {}


def _other_arithmetic(dots: Dots, got: Array, any_nan: bool) -> Findings:
    for change in _changes(dots.arithmetic):
        with suppress(MacgridError):  # Not every change makes a possible arithmetic.
            other = replace(dots, arithmetic=replace(dots.arithmetic, **change))
            if not mismatched(got, other.expected(), dots.arithmetic.output, any_nan).any():
                fields = ", ".join(f"{key} = {getattr(value, 'name', value)}".lower() for key, value in change.items())
                return {"arithmetic": f"every result would match an arithmetic with {fields}"}
    return {}


def _changes(arithmetic: Arithmetic) -> Iterator[dict[str, Any]]:
    if arithmetic.is_integer:
        a, b = (Format.named(f"{'u' * fmt.signed}int{fmt.bits}") for fmt in (arithmetic.a, arithmetic.b))
        yield from ({"saturate": not arithmetic.saturate}, {"a": a}, {"b": b}, {"a": a, "b": b})
        return
    yield from ({"rounding": rounding} for rounding in ROUNDINGS if rounding != arithmetic.rounding)
    for inputs, results in itertools.product(FLUSHES, repeat=2):
        flushing = {"flush_inputs": inputs, "flush_results": results}
        for more in ({}, {"flush_addend": KEPT}, *({"tininess": rule} for rule in TININESS[1:])):
            yield {key: value for key, value in (flushing | more).items() if value != getattr(arithmetic, key)}
    if arithmetic.kind == "ieee":
        yield from ({"product": fmt} for fmt in dict.fromkeys((arithmetic.output, arithmetic.a)))
    if arithmetic.kept_bits:
        yield from ({"kept_bits": arithmetic.kept_bits + more} for more in (-1, 1, -2, 2))
