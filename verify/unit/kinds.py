"""Kinds of dot product that a fault may be confined to."""

from typing import NamedTuple

import numpy as np

from macgrid.golden.codes import Array, exponents

from ..dots import Dots
from ..plan import classes
from ..terms import Terms
from .protocol import Trace


class Kind(NamedTuple):
    """`text` follows the word "only", and `members` says whether each dot is of this kind."""

    name: str
    text: str
    members: Array


def kinds(trace: Trace) -> list[Kind]:
    """Of the dots that have results. Of two kinds with the same members, the plainer comes first."""
    with np.errstate(all="ignore"):
        return _of_values(trace.schedule.dots[trace.rows]) + _of_history(trace)


def _of_values(dots: Dots) -> list[Kind]:
    if dots.arithmetic.is_integer:
        products = dots.values("a") * dots.values("b")
        found = _integer(dots, products)
    else:
        terms = Terms(dots)
        products, found = terms.products, _subnormals(terms) + _specials(terms) + _rounding(terms) + _sums(terms)
    for lane, column in enumerate(products.T if dots.arithmetic.lanes > 1 else ()):
        found.append(Kind(f"lane {lane}", f"where the product in lane {lane} is not zero", column != 0))
    return found


def _of_history(trace: Trace) -> list[Kind]:
    schedule, rows = trace.schedule, trace.rows
    cycles, places = schedule.cycles, schedule.places[rows]
    steps = np.diff(cycles, prepend=-1, append=cycles[-1] + 2)
    started, left = cycles[rows - places], trace.result_cycles(trace.interface.latency)
    stalls = np.searchsorted(trace.stalled, left) - np.searchsorted(trace.stalled, started)
    found = [
        Kind("gap", "just after a gap", steps[rows] > 1),
        Kind("gap", "just before a gap", steps[rows + 1] > 1),
        Kind("stall", "with back-pressure or the enable low while the result was on its way", stalls > 0),
    ]
    if trace.interface.keeps_sum:
        found += [
            Kind("feedback", "where the sum so far comes from inside the unit", places > 0),
            Kind("first", "at the first product of a sum", places == 0),
            Kind("gap", "in a sum with a gap in it", cycles[rows] - started > places),
            Kind("long sums", "in sums of more than 100 products", places >= 100),
        ]
    return found


def _any_lane(flags: Array) -> Array:
    return np.asarray(flags.reshape(len(flags), -1).any(axis=1))


def _integer(dots: Dots, products: Array) -> list[Kind]:
    fmt, total = dots.arithmetic.output, products.sum(axis=1) + dots.values("c")
    found = [
        Kind("overflow", "overflow, upward", total > fmt.largest),
        Kind("overflow", "overflow, downward", total < fmt.least),
        Kind("overflow", "overflow", (total > fmt.largest) | (total < fmt.least)),
        Kind("negative", "where a product is negative", _any_lane(products < 0)),
        Kind("negative", "where the sum is negative", total < 0),
    ]
    top, least = {}, {}
    for name in "abc":
        own = dots.format_of(name)
        top[name] = _any_lane(dots.words[name] >> own.bits - 1 == 1)
        least[name] = _any_lane(dots.values(name) == own.least) & own.signed
    for flags in (top, least):
        flags["a or b"] = flags["a"] | flags["b"]
    found += [Kind("top bit", f"where the top bit of {name} is set", flags) for name, flags in top.items()]
    return found + [Kind("least", f"where {name} is the most negative value", flags) for name, flags in least.items()]


def _operands(dots: Dots, wanted: str) -> dict[str, Array]:
    """Where an operand is of this class, for each operand and for those that share logic."""
    none = np.zeros(len(dots), bool)
    found = {x: _any_lane(classes(dots.values(x), dots.format_of(x)).get(wanted, none)) for x in dots.words}
    scales = {"a scale": found["a_scale"] | found["b_scale"]} if dots.arithmetic.scale else {}
    return found | scales | {"a or b": found["a"] | found["b"], "an operand": np.any(list(found.values()), axis=0)}


def _size(terms: Terms) -> Array:
    """The sum's magnitude before rounding. Rounded to odd in float64, it lies on the right side of every boundary."""
    total, rest = terms.unrounded
    even_and_inexact = (np.abs(rest) > 0) & (total.view(np.int64) & 1 == 0)
    return np.abs(np.where(even_and_inexact, np.nextafter(total, rest * np.inf), total))


def _subnormals(terms: Terms) -> list[Kind]:
    normal, size = 2.0**terms.arithmetic.output.min_exponent, _size(terms)
    places = _operands(terms.dots, "subnormal") | {"the sum": (size > 0) & (size < normal)}
    places["a product"] = _any_lane((terms.products != 0) & (np.abs(terms.products) < normal))
    places["c or the sum"] = places["c"] | places["the sum"]
    places["an operand or the sum"] = places["an operand"] | places["the sum"]
    return [Kind("subnormals", f"subnormals, where {place} is one", flags) for place, flags in places.items()]


def _specials(terms: Terms) -> list[Kind]:
    dots, result, fmt = terms.dots, terms.result, terms.arithmetic.output
    nan, inf, zero = (_operands(dots, wanted) for wanted in ("NaN", "Inf", "zero"))
    top = 2.0**fmt.max_exponent
    invalid, bad_product = np.isnan(result) & ~nan["an operand"], _any_lane(np.isnan(terms.products))
    found = [
        Kind("overflow", "overflow", terms.finite & (_size(terms) > fmt.largest)),
        Kind("overflow", "where a product overflows", terms.finite & _any_lane(np.abs(terms.products) > fmt.largest)),
        Kind("invalid", "Inf × 0", invalid & bad_product),
        Kind("invalid", "Inf - Inf", invalid & ~bad_product),
        Kind("invalid", "Inf × 0 and Inf - Inf", invalid),
    ]
    for name, places in (("NaN", nan), ("Inf", inf), ("zero", zero)):
        found += [Kind(name, f"where {place} is {name}", flags) for place, flags in places.items()]
    return [
        *found,
        Kind("NaN", "where the result should be NaN", np.isnan(result)),
        Kind("Inf", "where the result should be Inf", np.isinf(result)),
        Kind("top", "where the result has the largest exponent", np.isfinite(result) & (np.abs(result) >= top)),
        Kind("zero", "where the result should be zero", result == 0),
        Kind("specials", "where an operand is Inf or NaN", ~terms.finite),
    ]


def _rounding(terms: Terms) -> list[Kind]:
    fmt, size = terms.arithmetic.output, _size(terms)
    bits = terms.arithmetic.result_bits or fmt.fraction_bits
    whole, part = np.divmod(np.ldexp(size, bits - exponents(size, fmt)), 1)
    inexact = terms.finite & (part != 0)
    carries = inexact & ((whole + 1) % (1 << bits) == 0) & (np.abs(terms.result) > size)
    return [
        Kind("ties", "ties", inexact & (part == 0.5)),
        Kind("near ties", "within a quarter of a unit of a tie", inexact & (np.abs(part - 0.5) < 0.25)),
        Kind("rounding carry", "where rounding carries into the next exponent", carries),
        Kind("inexact", "where the sum must be rounded", inexact),
    ]


def _sums(terms: Terms) -> list[Kind]:
    every, total = np.column_stack([terms.products, terms.c]), terms.unrounded[0]
    mixed, largest = _any_lane(every > 0) & _any_lane(every < 0), np.abs(every).max(axis=1)
    bits = terms.arithmetic.output.fraction_bits
    return [
        Kind("cancellation", "where the terms cancel exactly", terms.finite & mixed & (total == 0)),
        Kind("cancellation", "where leading bits cancel", terms.finite & mixed & (np.abs(total) <= largest / 2)),
        Kind("signs", "where the terms' signs differ", mixed),
        Kind("negative", "where the sum is negative", total < 0),
        Kind("alignment", f"where c's exponent is at least {bits} above the products'", terms.lead >= bits),
        Kind("alignment", f"where c's exponent is at least {bits} below a product's", terms.lead <= -bits),
    ]
