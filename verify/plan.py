"""The test plan's points for an arithmetic: which of some dot products fall into each bin.

A bin that an arithmetic's formats put out of reach is no part of its plan. docs/verification.md lists the points.
"""

import itertools

import numpy as np

from macgrid.golden.codes import Array, exponents
from macgrid.spec.arithmetic import KEPT
from macgrid.spec.formats import Format

from .dots import Dots
from .stimulus import corners
from .terms import Terms, product_range, window

Bins = dict[str, Array]


def points(dots: Dots) -> dict[str, Bins]:
    """For each point and each of its bins, whether each dot is in it."""
    if dots.arithmetic.is_integer:
        return {"corners": _corners(dots), **_integer(dots)}
    with np.errstate(all="ignore"):
        terms = Terms(dots)
        found = {"corners": _corners(dots), "classes": _classes(dots), "alignment": _alignment(terms)}
        found |= {"lanes": _lanes(terms), "cancellation": _cancellation(terms), "rounding": _rounding(terms)}
        return {name: bins for name, bins in (found | {"results": _results(terms)}).items() if bins}


def classes(values: Array, fmt: Format) -> Bins:
    size, normal = np.abs(values), 2.0**fmt.min_exponent
    found = {"zero": size == 0, "subnormal": (size > 0) & (size < normal), "normal": (size >= normal) & (size < np.inf)}
    found |= {"Inf": size == np.inf} if fmt.specials == "ieee" else {}
    return found | ({"NaN": np.isnan(values)} if fmt.specials != "none" else {})


def _corners(dots: Dots) -> Bins:
    return {
        f"{name} is {corner}": (words == word).reshape(len(dots), -1).any(axis=1)
        for name, words in dots.words.items()
        for corner, word in corners(dots.format_of(name)).items()
    }


def _crossed(a: Bins, b: Bins, c: Bins) -> Bins:
    pairs = {f"{x} × {y}": (a[x] & b[y]).any(axis=1) for x, y in itertools.product(a, b)}
    return {f"{pair} + {z}": pairs[pair] & c[z] for pair, z in itertools.product(pairs, c)}


def _classes(dots: Dots) -> Bins:
    return _crossed(*(classes(dots.values(name), dots.format_of(name)) for name in "abc"))


def _integer(dots: Dots) -> dict[str, Bins]:
    arithmetic, fmt = dots.arithmetic, dots.arithmetic.output
    products = dots.values("a") * dots.values("b")
    total = products.sum(axis=1) + dots.values("c")
    extremes = [
        x * y for x in (arithmetic.a.least, arithmetic.a.largest) for y in (arithmetic.b.least, arithmetic.b.largest)
    ]
    results = {"zero": total == 0, "largest": total == fmt.largest, "least": total == fmt.least}
    results |= {"one too large": total == fmt.largest + 1, "overflow": total > fmt.largest}
    results |= {"one too small": total == fmt.least - 1, "underflow": total < fmt.least} if min(extremes) else {}
    lanes = {f"lane {lane} counts": products[:, lane] != 0 for lane in range(arithmetic.lanes)}
    lanes |= {f"all lanes {end.__name__}": (products == end(extremes)).all(axis=1) for end in (min, max)}
    by_corner = ({key: dots.words[x] == word for key, word in corners(dots.format_of(x)).items()} for x in "abc")
    return {"classes": _crossed(*by_corner), "lanes": lanes, "results": results}


def _alignment(terms: Terms) -> Bins:
    arithmetic, reach = terms.arithmetic, window(terms.arithmetic)
    (low, high), fmt = product_range(arithmetic), arithmetic.output
    least, most = fmt.min_exponent - high, fmt.max_exponent - low
    bins = {f"c leads by {by}": terms.lead == by for by in range(max(least, -reach), min(most, reach) + 1)}
    bins |= {"c is far above": terms.lead > reach} if most > 2 * reach else {}
    return bins | ({"c is far below": terms.lead < -reach} if least < -2 * reach else {})


def _lanes(terms: Terms) -> Bins:
    arithmetic, (low, high) = terms.arithmetic, product_range(terms.arithmetic)
    if arithmetic.lanes == 1:
        return {}
    largest, live = np.abs(terms.products).argmax(axis=1), terms.finite & terms.products.any(axis=1)
    bins = {f"lane {lane} is the largest": live & (largest == lane) for lane in range(arithmetic.lanes)}
    bins |= {f"all lanes are {name}": (terms.products * by > 0).all(axis=1) for name, by in (("+", 1), ("-", -1))}
    bins["signs differ"] = (terms.products > 0).any(axis=1) & (terms.products < 0).any(axis=1)
    if arithmetic.scales == 1:  # With one scale, products differ by their elements alone.
        low, high = (
            sum(getattr(x, end) for x in (arithmetic.a, arithmetic.b)) for end in ("min_exponent", "max_exponent")
        )
    below = np.fmax.reduce(terms.exponents, axis=1, keepdims=True) - terms.exponents
    reach = min((high - low) * (arithmetic.group < arithmetic.lanes), window(arithmetic.via or arithmetic))
    return bins | {f"a product trails by {by}": terms.finite & (below == by).any(axis=1) for by in range(1, reach + 1)}


def _cancellation(terms: Terms) -> Bins:
    arithmetic, (total, _) = terms.arithmetic, terms.unrounded
    largest = np.maximum(np.abs(terms.products).max(axis=1), np.abs(terms.c))
    live, lost = terms.finite & (largest > 0), np.frexp(largest)[1] - np.frexp(total)[1]
    most = min(arithmetic.result_bits or arithmetic.output.fraction_bits, arithmetic.kept_bits or 99)
    bins = {f"{bits} bits cancel": live & (total != 0) & (lost == bits) for bits in range(1, most)}
    return bins | {"all bits cancel": live & (total == 0), "the sum carries": live & (total != 0) & (lost < 0)}


def _rounding(terms: Terms) -> Bins:
    arithmetic, fmt, (total, rest) = terms.arithmetic, terms.arithmetic.output, terms.unrounded
    bits = arithmetic.result_bits or fmt.fraction_bits
    whole, part = np.divmod(np.ldexp(np.abs(total), bits - exponents(total, fmt)), 1)
    part = (part + np.sign(rest * total) * 2.0**-40) % 1
    spare = 2 + (arithmetic.kept_bits or 99) - bits  # Bits below the result's, in a sum that has carried.
    bins = {"exact": part == 0}
    if spare >= 1:
        bins |= {f"a tie, {name}": (part == 0.5) & (whole % 2 == odd) for odd, name in enumerate(("even", "odd"))}
    if spare >= 2:
        bins |= {"below half": (part > 0) & (part < 0.5), "above half": part > 0.5}
    if spare >= 3 and arithmetic.rounding.startswith("nearest"):
        bins["up into the next exponent"] = (whole == (2 << bits) - 1) & (part >= 0.5)
    counts = terms.finite & (total != 0) & np.isfinite(terms.result)
    return {
        f"{name}, {sign}": counts & each & (total * by > 0)
        for name, each in bins.items()
        for sign, by in (("+", 1), ("-", -1))
    }


def _results(terms: Terms) -> Bins:
    arithmetic, fmt, (total, _) = terms.arithmetic, terms.arithmetic.output, terms.unrounded
    (low, high), result, finite = product_range(arithmetic), terms.result, terms.finite
    bins = classes(result, fmt)
    if arithmetic.kind == "ieee":
        bins["-0"] = (result == 0) & np.signbit(result)
    is_too_coarse = (arithmetic.exponent_floor or -999) - (arithmetic.kept_bits or 0) >= fmt.min_exponent
    if is_too_coarse or arithmetic.flush_results != KEPT:
        del bins["subnormal"]
    if high >= fmt.max_exponent - min(fmt.fraction_bits, (arithmetic.kept_bits or 99) - 1):
        bins |= {f"overflow, {sign}": finite & (total * by > fmt.largest) for sign, by in (("+", 1), ("-", -1))}
    if low <= fmt.min_exponent - fmt.fraction_bits and arithmetic.kind != "staged":
        bins["a subnormal is rounded"] = finite & (np.abs(total) < 2.0**fmt.min_exponent) & (result != total)
    if "ieee" in (arithmetic.a.specials, arithmetic.b.specials):
        given = np.any([np.isnan(terms.dots.values(name)).reshape(len(result), -1).any(axis=1) for name in "abc"], 0)
        invalid = np.isnan(terms.products).any(axis=1)
        bins |= {"Inf × 0": ~given & invalid, "Inf - Inf": ~given & ~invalid & np.isnan(result)}
    return bins
