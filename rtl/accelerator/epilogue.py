"""The epilogue: what happens to a finished sum before it is written. Each column has a lane of its own."""

from amaranth.hdl import Cat, Const, Module, Mux, Value
from amaranth.lib import data, wiring

from macgrid.spec.formats import FORMATS, Format
from macgrid.spec.pe import PeSpec
from macgrid.spec.registers import Convert

from ..logic import resized, select
from ..mesh import Route, cell_members
from ..narrowing import NARROW_STEPS, narrowed
from ..ordering import is_nan, rank
from ..pe.pipeline import Pipeline

LANE_BITS = 32
MULTIPLIER_BITS = 64
ROUTES = {"sum": Route.SOUTH, "settings": Route.ROW, "multiplier": Route.COLUMN}

_REQUANTIZE = ("enter", "shift_left", "multiply", "pair", "add", "add_half", "shift_right", "offset")
_CLAMP = ("compare", "clamp")
_STEPS = (*((name, 1) for name in (*_REQUANTIZE, *_CLAMP)), *NARROW_STEPS)
LATENCY = len(_STEPS)

_FP32 = FORMATS["fp32"]
_INT8 = Format.named("int8")
_NARROW_FLOATS = {Convert.FP16: FORMATS["fp16"], Convert.BF16: FORMATS["bf16"]}
_QUOTIENT_BITS = 10  # A quotient beyond this saturates the result, whatever the zero point.


def settings_layout(pe: PeSpec) -> data.StructLayout:
    """What the epilogue needs of a job's descriptor. `low` and `high` are the bounds of the clamp."""
    return data.StructLayout({"mode": pe.mode_bits, "clamp": 1, "convert": 2, "zero_point": 8, "low": 32, "high": 32})


class EpilogueLane(wiring.Component):
    """Requantises an INT32 sum to INT8, then clamps, and then rounds an FP32 sum to 16 bits, as the settings say.

    Every sum passes all the steps. Latency is `LATENCY` cycles and throughput one sum a cycle.

    Members
    -------
    sum : link south. The sum comes in, and the result goes out in the low bits.
    settings : In(`settings_layout`)
    multiplier : In. Two int32, as TensorFlow Lite Micro has them: a multiplier from 0 to 2^31 - 1, in units of
        2^-31, and then a shift from -31 to 30. Other values, and bounds beyond the result's format, are not checked.
    """

    def __init__(self, pe: PeSpec) -> None:
        self._sum_formats = {number: mode.output for number, mode in enumerate(pe.modes)}
        self._settings = settings_layout(pe)
        widths = {"sum": LANE_BITS, "settings": self._settings.size, "multiplier": MULTIPLIER_BITS}
        super().__init__(cell_members(ROUTES, widths))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        pipe = Pipeline(m, _STEPS, [1] * LATENCY)
        word, settings = self._requantize(pipe)
        word, convert = self._clamp(pipe, word, settings)
        m.d.comb += self.sum_out.eq(self._narrow(pipe, word, convert))
        return m

    def _requantize(self, pipe: Pipeline) -> tuple[Value, data.View]:
        scaled = _scaled(pipe, self.sum_in.as_signed(), self.multiplier)
        zero_point = pipe.carry("zero_point", self._settings(self.settings).zero_point)
        word = pipe.carry("sum", self.sum_in)
        settings = self._settings(pipe.carry("settings", self.settings))

        if any(fmt.name == "int32" for fmt in self._sum_formats.values()):
            result = pipe.wire("offset", scaled + zero_point.as_signed())
            result = Mux(result < _INT8.least, _INT8.least, result)
            result = Mux(result > _INT8.largest, _INT8.largest, result)
            word = Mux(settings.convert == Convert.INT8, result, word.as_signed())[:LANE_BITS]
        word, settings_bits = pipe.end("offset", (word, settings.as_value()), "word settings")
        return word, self._settings(settings_bits)

    def _clamp(self, pipe: Pipeline, word: Value, settings: data.View) -> tuple[Value, Value]:
        """Returns the clamped word, and the setting `convert`."""
        comparisons = {number: _outside(word, settings, fmt) for number, fmt in self._sum_formats.items()}
        outside = Mux(settings.clamp, select(settings.mode, comparisons), 0)
        word, outside, settings_bits = pipe.end(
            "compare", (word, outside, settings.as_value()), "word outside settings"
        )

        settings = self._settings(settings_bits)
        is_below, is_above = outside
        clamped = Mux(is_below, settings.low, Mux(is_above, settings.high, word))
        own_bits = {number: clamped[: fmt.bits] for number, fmt in self._sum_formats.items()}
        return pipe.end("clamp", (select(settings.mode, own_bits), settings.convert), "word convert")

    def _narrow(self, pipe: Pipeline, word: Value, convert: Value) -> Value:
        targets = _NARROW_FLOATS if _FP32 in self._sum_formats.values() else {}
        since = pipe.stage
        rounded = narrowed(pipe, resized(word, _FP32.bits), list(targets.values()))
        word, convert = pipe.carry("word convert", (word, convert), since)
        results = {Convert.NONE.value: word}  # Also the default of `select`, so an INT8 result passes unchanged.
        results |= dict(zip(targets, rounded, strict=True))
        return pipe.end("round", select(convert, results))


def _scaled(pipe: Pipeline, total: Value, multiplier_and_shift: Value) -> Value:
    """total · multiplier · 2^(shift - 31), with gemmlowp's two roundings, and saturated to `_QUOTIENT_BITS`.

    This runs the steps from "enter" to "shift_right".
    """
    multiplier = multiplier_and_shift[:31]
    shift = multiplier_and_shift[32:38].as_signed()
    left = Mux(shift < 0, 0, shift[:5])
    right = Mux(shift < 0, -shift, 0)[:5]
    bundle = (total, multiplier, left, right)
    total, multiplier, left, right = pipe.end("enter", bundle, "total multiplier left right")

    # A positive shift comes first. It overflows if it moves a bit that differs from the sign into the sign, or past it.
    sign = total[31]
    differs_from_sign = total[:31] ^ sign.replicate(31)
    shifted_out = pipe.wire("shifted_out", ~(Const(2**31 - 1) >> left))
    overflows = (differs_from_sign & shifted_out).any()
    total = Mux(overflows, _extreme(sign, 32), (total << left)[:32]).as_signed()
    total, multiplier, right = pipe.end("shift_left", (total, multiplier, right), "total multiplier right")

    # The product is made from four of 16 bits, each of which fits a DSP block.
    total_low, total_high = total[:16], total[16:].as_signed()
    low_by_low = total_low * multiplier[:16]
    low_by_high = total_low * multiplier[16:]
    high_by_low = total_high * multiplier[:16]
    high_by_high = total_high * multiplier[16:]
    parts = (low_by_low, low_by_high, high_by_low, high_by_high)
    (low_by_low, low_by_high, high_by_low, high_by_high), right = pipe.end("multiply", (parts, right), "part right")

    # The first rounding drops 31 bits. With half of their weight added, ties go toward +Inf.
    outer = Cat(low_by_low, high_by_high).as_signed() + (1 << 30)
    middle = low_by_high + high_by_low
    outer, middle, right = pipe.end("pair", (outer, middle, right), "outer middle right")
    product = (outer + middle.shift_left(16))[31:63].as_signed()
    half = pipe.wire("half", (Const(1) << right) >> 1, 31)
    product, half, right = pipe.end("add", (product, half, right), "product half right")

    # The second comes with a negative shift. A negative number gets one less than half, so ties go away from zero.
    rounds_down_at_tie = (product < 0) & right.any()
    dividend, right = pipe.end("add_half", (product + half - rounds_down_at_tie, right), "dividend right")
    quotient = pipe.wire("quotient", dividend >> right)
    sign_bits = quotient[_QUOTIENT_BITS - 1 :]
    fits = (sign_bits == 0) | sign_bits.all()
    quotient = Mux(fits, quotient[:_QUOTIENT_BITS], _extreme(quotient[-1], _QUOTIENT_BITS))
    return pipe.end("shift_right", quotient.as_signed())


def _extreme(sign: Value, bits: int) -> Value:
    """The most negative number of this width if the sign is set, or else the most positive."""
    return Cat(~sign.replicate(bits - 1), sign)


def _outside(word: Value, settings: data.View, fmt: Format) -> Value:
    """Two bits: whether the word is below the clamp, and whether it is above. NaN is neither."""
    own_rank = rank(word, fmt)
    outside = Cat(own_rank < rank(settings.low, fmt), own_rank > rank(settings.high, fmt))
    return Mux(is_nan(word, fmt), 0, outside)
