"""Rounds FP32 to narrower floats."""

from collections.abc import Sequence
from dataclasses import replace

from amaranth.hdl import Cat, Const, Mux, Value

from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.formats import FORMATS, Format

from .pe.parts import Raw, align, rounded_word, saturated, unpack
from .pe.pipeline import Pipeline

NARROW_STEPS = (("measure", 3), ("align", 4), ("round", 6))

_FP32 = FORMATS["fp32"]


def narrowed(pipe: Pipeline, word: Value, formats: Sequence[Format]) -> list[Value]:
    """The FP32 word in each of the formats, rounded to nearest even. A format without Inf saturates.

    This runs `NARROW_STEPS`, but leaves it to the caller to end the last, so that it can choose a result first.
    """
    number = unpack(pipe, "wide", word, _FP32)

    # For each format: the exponent field, and how far a number below its normal range must move right.
    fields, distances = [], []
    for fmt in formats:
        field = pipe.wire(f"{fmt.name}_field", number.exponent + fmt.bias)
        distance: Value = Const(0)
        if fmt.min_exponent > _FP32.min_exponent:
            below_normal = Mux(field < 1, 1 - field, 0)[: _FP32.exponent_bits]
            distance = saturated(below_normal, len(number.significand))
        fields.append(field)
        distances.append(distance)
    number, fields, distances = pipe.end("measure", (number, fields, distances), "wide field distance")

    significands = []
    for distance in distances:
        aligned, sticky = align(pipe, "aligned", number.significand, distance)
        significands.append(Cat(sticky, aligned))
    number, fields, significands = pipe.end("align", (number, fields, significands), "wide field significand")

    return [
        _rounded(pipe, replace(number, significand=significand), field[: _FP32.exponent_bits + 1], fmt)
        for fmt, field, significand in zip(formats, fields, significands, strict=True)
    ]


def _rounded(pipe: Pipeline, number: Raw, field: Value, fmt: Format) -> Value:
    if fmt.specials == "ieee":
        return rounded_word(pipe, number, field, Arithmetic(_FP32, output=fmt))
    # The top exponent field holds numbers here. With one more bit to the field, the IEEE rounder takes it as any other.
    roomy = Format(fmt.exponent_bits + 1, fmt.fraction_bits)
    magnitude = pipe.wire("roomy", rounded_word(pipe, number, field, Arithmetic(_FP32, output=roomy))[:-1])
    nan = (1 << (fmt.bits - 1)) - 1
    largest = nan - 1
    bounded = Mux(magnitude > largest, largest, magnitude)[: fmt.bits - 1]
    return Mux(number.nan, nan, Cat(bounded, number.sign))
