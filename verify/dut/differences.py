"""How wrong words differ from the right ones, and which neighbouring arithmetic would give them."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from macgrid.golden.codes import Array, decode, show_word
from macgrid.spec.arithmetic import FLUSHES, KEPT, ORDERS, ROUNDINGS, TININESS, Arithmetic
from macgrid.spec.errors import MacgridError
from macgrid.spec.formats import Format

from .words import UNKNOWN

ENOUGH = 14
"""Failures that make a pattern of even odds rarer than 1 in 10,000."""

Findings = dict[str, str]
"""A sentence for each, under its short name. Each is a fact about the run, and none is a guess at the cause."""


def mismatched(got: Array, expected: Array, fmt: Format, any_nan: bool) -> Array:
    differs: Array = got != expected
    return differs & ~both_nan(got, expected, fmt) if any_nan else differs


def both_nan(got: Array, expected: Array, fmt: Format) -> Array:
    return np.asarray((got != UNKNOWN) & np.isnan(decode(got, fmt)) & np.isnan(decode(expected, fmt)))


def set_apart(got: Array, expected: Array, fmt: Format) -> dict[str, tuple[str, Array]]:
    """Differences that would hide the pattern of any other fault: a phrase for each, and where it applies."""
    both_zero = (got != UNKNOWN) & (decode(got, fmt) == 0) & (decode(expected, fmt) == 0)
    return {
        "unknown": ("X or Z on d", got == UNKNOWN),
        "NaN bits": ("a NaN with other bits than the golden model's", both_nan(got, expected, fmt)),
        "sign of zero": ("the sign of zero", both_zero),
    }


def differences(got: Array, expected: Array, arithmetic: Arithmetic) -> Findings:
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
        way = f", {ways[int(steps[0] < 0)]}" * bool(len(got) >= ENOUGH and (steps == steps[0]).all())
        return {"one unit": f"always one unit off in the last place{way}"}
    if len(got) < ENOUGH:
        return {}
    if flipped.bit_count() == 1:
        return {"one bit": f"only bit {flipped.bit_length() - 1} of d is wrong"}
    if (got == got[0]).all():
        return {"one value": f"d is then always {show_word(got[0], fmt)}"}
    if not fmt.is_integer and (decode(got, fmt) == 0).all():
        return {"one value": "d is then always zero"}
    return {}


def other_arithmetic(arithmetic: Arithmetic, matches: Callable[[Arithmetic], bool]) -> Findings:
    for change in _changes(arithmetic):
        with suppress(MacgridError):  # Not every change makes a possible arithmetic.
            if change and matches(replace(arithmetic, **change)):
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
    if arithmetic.kind == "unfused":
        yield {"product": None}
        yield from ({"order": order} for order in ORDERS if order != arithmetic.order)
    if arithmetic.kept_bits:
        yield from ({"kept_bits": arithmetic.kept_bits + more} for more in (-1, 1, -2, 2))
