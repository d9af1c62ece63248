"""The arithmetics that a unit could have: one of each structure to start from, and the changes to try on those."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from macgrid.spec.arithmetic import FLUSHES, MAX_KEPT_BITS, ORDERS, ROUNDINGS, TININESS, Arithmetic
from macgrid.spec.errors import MacgridError
from macgrid.spec.formats import FORMATS, Format

from ..terms import product_range

Change = dict[str, Any]
_USUAL_KEPT_BITS = 24
_FLOORS_BELOW, _FLOORS_ABOVE = 50, 16  # From the output's least normal exponent.


def layouts(a: Format, b: Format, output: Format, scale: Format | None, widths: tuple[int, int]) -> list[Arithmetic]:
    """An arithmetic for each count of lanes and of scales that fills ports of these widths."""
    plain: Change = {} if output.is_integer else {"kept_bits": _USUAL_KEPT_BITS}
    plain |= {"scale": scale, "scale_block": 1} if scale else {}
    first = Arithmetic(a, b, output=output, **plain)
    counts = range(1, 129)
    blocks = counts if scale else [None]
    found = changed(first, ({"lanes": lanes, "scale_block": block} for lanes in counts for block in blocks))
    return [each for each in found if (each.operand_bits("a"), each.operand_bits("b")) == widths]


def structures(layout: Arithmetic) -> list[Arithmetic]:
    """Each kind of arithmetic with this layout, in each of the forms that no small change leads to."""
    divisors = [number for number in range(1, layout.lanes + 1) if layout.lanes % number == 0]
    wider = dict.fromkeys([layout.a, layout.output, *(FORMATS[name] for name in ("fp16", "bf16", "tf32"))])
    changes: list[Change] = [{"kept_bits": None}]
    changes += [{"group": group} for group in divisors]
    changes += [{"kept_bits": None, "product": fmt, "order": order} for fmt in wider for order in ORDERS]
    changes += [{"late_bits": _USUAL_KEPT_BITS + 8, "ways": ways} for ways in divisors if ways <= 4]
    for fmt, passes in itertools.product(wider, range(1, 5)):
        inner = {"a": fmt, "b": fmt, "lanes": layout.lanes // passes}
        changes += [{"kept_bits": None, "via": via} for via in changed(layout, [inner])]
    return list(dict.fromkeys(changed(layout, changes)))


def varied(arithmetic: Arithmetic, trait: list[Change]) -> list[Arithmetic]:
    """With each value of the trait. That of a staged arithmetic belongs to its inner block."""
    if arithmetic.via:
        trait = [{"via": via} for via in changed(arithmetic.via, trait)]
    return changed(arithmetic, trait)


def traits(arithmetic: Arithmetic, *, at_the_edges: bool) -> Iterator[list[Change]]:
    """The values that each could have. Some show only `at_the_edges` of the range."""
    block = arithmetic.via or arithmetic
    fmt = block.output
    if block.is_integer:
        a, b = ([Format.named(f"{sign}int{each.bits}") for sign in ("", "u")] for each in (block.a, block.b))
        yield [{"a": x, "b": y, "saturate": saturate} for x in a for y in b for saturate in (False, True)]
        return
    widths = range(1, MAX_KEPT_BITS + 1)
    if block.kept_bits:
        yield [{"kept_bits": bits, "late_bits": block.late_bits and max(block.late_bits, bits)} for bits in widths]
    yield [{"rounding": rounding} for rounding in ROUNDINGS]
    if block.kind == "fused":
        yield [{"result_bits": bits} for bits in (None, *range(1, fmt.fraction_bits))]
    if block.scale:
        yield [{"group": 1 << power} for power in range(8)]
    if block.late_bits:
        yield [{"late_bits": bits} for bits in widths]
        yield [{"drops_addend": drops} for drops in (False, True)]
    if block.product:
        exponents, fractions = range(fmt.exponent_bits, 1, -1), range(fmt.fraction_bits, 0, -1)
        yield [{"product": Format(exponent, fraction)} for exponent in exponents for fraction in fractions]
    if not at_the_edges:
        return
    yield [
        {"flush_inputs": inputs, "flush_addend": addend}
        for inputs in FLUSHES
        for addend in (None, *FLUSHES)
        if addend != inputs
    ]
    yield [{"flush_results": results, "tininess": rule} for results in FLUSHES for rule in TININESS]
    if block.kind == "fused":
        lowest = max(product_range(block)[0], fmt.min_exponent - _FLOORS_BELOW)
        yield [{"exponent_floor": floor} for floor in (None, *range(lowest + 1, fmt.min_exponent + _FLOORS_ABOVE))]


def changed(arithmetic: Arithmetic, changes: Iterator[Change] | list[Change]) -> list[Arithmetic]:
    """With each change that makes a possible arithmetic."""
    found = []
    for change in changes:
        with suppress(MacgridError):
            found.append(replace(arithmetic, **change))
    return found


def table(arithmetic: Arithmetic) -> Change:
    """As in a design file: the formats and the lanes, and every other field that is not at its default."""
    usual = vars(Arithmetic(arithmetic.a))
    shown = ["a", "output", "lanes", *["rounding"] * (arithmetic.kind not in ("integer", "staged"))]
    found = {}
    for key, value in vars(arithmetic).items():
        if key != "name" and (key in shown or value != usual[key]):
            found[key] = table(value) if key == "via" else getattr(value, "name", value)
    return found
