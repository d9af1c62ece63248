"""One lane of the epilogue."""

from dataclasses import replace

from amaranth.hdl import Cat, Const, Module, Mux, Value
from amaranth.lib import data, wiring

from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.design import Design
from macgrid.spec.formats import FORMATS, Format
from macgrid.spec.registers import Convert

from ..mesh import Route, cell_members
from ..pe.inputs import by_mode
from ..pe.integer import element
from ..pe.parts import align, rounded_word, saturated, unpack
from ..pe.pipeline import Pipeline

_FP32 = FORMATS["fp32"]
_REQUANTIZE = ("raise", "multiply", "pair", "add", "bias", "divide", "offset")
_STEPS = tuple((name, 1) for name in ("enter", *_REQUANTIZE, "compare", "clamp", "measure", "align", "round"))
LATENCY = len(_STEPS)
ROUTES = {"sum": Route.SOUTH, "settings": Route.ROW, "multiplier": Route.COLUMN}


def settings_layout(design: Design) -> data.StructLayout:
    return data.StructLayout(
        {"mode": design.mode_bits, "clamp": 1, "convert": 2, "zero_point": 8, "low": 32, "high": 32}
    )


class Lane(wiring.Component):
    """Requantises, clamps and rounds one column's sum. Latency is `LATENCY` cycles and throughput one sum a cycle.

    Members
    -------
    sum : link south. The sum comes in, and the result goes out in the low bits.
    settings : a `settings_layout`.
    multiplier : TFLite's pair of int32, the multiplier and then the shift.
    """

    def __init__(self, design: Design) -> None:
        self.design = design
        super().__init__(cell_members(ROUTES, {"sum": 32, "settings": settings_layout(design).size, "multiplier": 64}))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        pipe, formats = Pipeline(m, _STEPS, [1] * LATENCY), [mode.output for mode in self.design.modes]
        layout = settings_layout(self.design)

        zero_point = layout(self.settings).zero_point
        byte = _scaled(pipe, self.sum_in.as_signed(), self.multiplier)
        byte = pipe.wire("offset", byte + pipe.carry("zero_point", zero_point).as_signed())
        word, settings = pipe.carry("sum", self.sum_in), layout(pipe.carry("settings", self.settings))
        if any(fmt.name == "int32" for fmt in formats):
            word = Mux(
                settings.convert == Convert.INT8, Mux(byte > 127, 127, Mux(byte < -128, -128, byte)), word.as_signed()
            )
        word, raw_settings = pipe.end("offset", (word[:32], settings.as_value()))

        settings = layout(raw_settings)
        outside = by_mode(settings.mode, {n: _outside(word, settings, fmt) for n, fmt in enumerate(formats)})
        word, outside, raw_settings = pipe.end("compare", (word, Mux(settings.clamp, outside, 0), raw_settings))
        settings = layout(raw_settings)
        clamped = Mux(outside[0], settings.low, Mux(outside[1], settings.high, word))
        clamped = by_mode(settings.mode, {number: clamped[: fmt.bits] for number, fmt in enumerate(formats)})
        word, convert = pipe.end("clamp", (clamped, settings.convert))

        targets = [FORMATS[name] for name in ("fp16", "bf16")] if _FP32 in formats else []
        x = unpack(pipe, "sum", Cat(word, Const(0, 32))[:32], _FP32)
        fields = [pipe.wire("field", x.exponent + fmt.bias) for fmt in targets]
        # A number below the target's normal range moves right, onto its subnormal grid.
        distances = [
            saturated(Mux(field < 1, 1 - field, 0)[:8], len(x.significand)) if fmt.min_exponent > x.low else Const(0)
            for fmt, field in zip(targets, fields, strict=True)
        ]
        word, convert, x, fields, distances = pipe.end("measure", (word, convert, x, fields, distances))
        aligned = [Cat(reversed(align(pipe, "aligned", x.significand, distance))) for distance in distances]
        word, convert, x, fields, aligned = pipe.end("align", (word, convert, x, fields, aligned))

        results = {Convert.NONE.value: word}
        for fmt, field, significand in zip(targets, fields, aligned, strict=True):
            rounded = rounded_word(pipe, replace(x, significand=significand), field[:9], Arithmetic(_FP32, output=fmt))
            results[Convert[fmt.name.upper()]] = rounded
        m.d.comb += self.sum_out.eq(pipe.end("round", by_mode(convert, results)))
        return m


def _scaled(pipe: Pipeline, x: Value, pair: Value) -> Value:
    """Run the steps up to "divide". A result that is far outside a byte's range only stays outside it."""
    shift = pair[32:38].as_signed()
    left, places = Mux(shift < 0, 0, shift[:5]), Mux(shift < 0, -shift, 0)[:5]
    x, multiplier, left, places = pipe.end("enter", (x, pair[:31], left, places))

    lost = pipe.wire("lost", ~(Const(2**31 - 1) >> left))  # Bits that the shift takes into the sign, or past it.
    overflows = ((x[:31] ^ x[31].replicate(31)) & lost).any()
    x = Mux(overflows, Cat(~x[31].replicate(31), x[31]), (x << left)[:32]).as_signed()
    x, multiplier, places = pipe.end("raise", (x, multiplier, places))

    halves = [(part * each) for part in (x[:16], x[16:].as_signed()) for each in (multiplier[:16], multiplier[16:])]
    (low, first, second, high), places = pipe.end("multiply", (halves, places))
    outer, inner, places = pipe.end("pair", (Cat(low, high).as_signed() + (1 << 30), first + second, places))
    product = outer + inner.shift_left(16)  # With 2^30 added, ties go toward +Inf.
    scaled, half = product[31:63].as_signed(), pipe.wire("half", (Const(1) << places) >> 1, 31)
    scaled, half, places = pipe.end("add", (scaled, half, places))

    biased, places = pipe.end("bias", (scaled + half - ((scaled < 0) & places.any()), places))  # Ties go away from 0.
    quotient = pipe.wire("quotient", biased >> places)
    near = (quotient[9:] == 0) | quotient[9:].all()
    return pipe.end("divide", Mux(near, quotient[:10], Cat(~quotient[-1].replicate(9), quotient[-1])).as_signed())


def _outside(word: Value, settings: data.View, fmt: Format) -> Value:
    """Whether the word is below the clamp, and whether it is above. NaN is neither."""

    def rank(bits: Value) -> Value:
        """A float's words, in the order of their values, with -0 just below +0."""
        if fmt.is_integer:
            return element(bits, 0, fmt)
        magnitude, sign = bits[: fmt.bits - 1], bits[fmt.bits - 1]
        return Cat(magnitude ^ sign.replicate(len(magnitude)), ~sign)

    outside = Cat(rank(word) < rank(settings.low), rank(word) > rank(settings.high))
    if fmt.is_integer:
        return outside
    return Mux(word[: fmt.bits - 1] > (1 << fmt.exponent_bits) - 1 << fmt.fraction_bits, 0, outside)
