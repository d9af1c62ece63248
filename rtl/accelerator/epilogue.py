"""The epilogue: what happens to a finished sum before it is written. A lane serves one column, or several."""

from amaranth.hdl import Cat, Const, Module, Mux, Value
from amaranth.lib import data, wiring

from macgrid.spec.formats import FORMATS, Format
from macgrid.spec.pe import PeSpec
from macgrid.spec.registers import Convert

from ..fixed_point import MULTIPLIER_BITS, REQUANTIZE_STEPS, requantized
from ..logic import resized, select
from ..mesh import Route, cell_members
from ..narrowing import NARROW_STEPS, narrowed
from ..ordering import is_nan, rank
from ..pe.pipeline import Pipeline

LANE_BITS = 32
ROUTES = {"sum": Route.SOUTH, "settings": Route.ROW, "bounds": Route.ROW, "multiplier": Route.COLUMN}

_CLAMP = ("compare", "clamp")
_STEPS = (*((name, 1) for name in ("arrive", *REQUANTIZE_STEPS, *_CLAMP)), *NARROW_STEPS)
# A sum comes late from a block RAM, so a register takes it first. The product's last adder shares the next stage.
_REGISTERS = [int(name != "add") for name, _ in _STEPS]
LATENCY = sum(_REGISTERS)
BOUNDS_STAGE = LATENCY - len(_CLAMP) - len(NARROW_STEPS)
BOUNDS = data.StructLayout({"low": LANE_BITS, "high": LANE_BITS})

_FP32 = FORMATS["fp32"]
_NARROW_FLOATS = {Convert.FP16: FORMATS["fp16"], Convert.BF16: FORMATS["bf16"]}


def settings_layout(pe: PeSpec) -> data.StructLayout:
    """What the epilogue needs of a job's descriptor, apart from the `BOUNDS` of the clamp."""
    return data.StructLayout({"mode": pe.mode_bits, "clamp": 1, "convert": 2, "zero_point": 8})


def settings_of(pe: PeSpec, job: data.View) -> Value:
    """From a descriptor."""
    fields = {name: job.flags[name] for name in ("mode", "clamp", "convert")}
    fields["zero_point"] = job.zero_point
    return Cat(fields[name][: field.width] for name, field in settings_layout(pe))


class EpilogueLane(wiring.Component):
    """Requantises an INT32 sum to INT8, then clamps, and then rounds an FP32 sum to 16 bits, as the settings say.

    Every sum passes all the steps. Latency is `LATENCY` cycles and throughput one sum a cycle.

    Members
    -------
    sum : link south. The sum comes in, and the result goes out in the low bits.
    settings : In(`settings_layout`)
    bounds : In(`BOUNDS`). They come `BOUNDS_STAGE` cycles after their sum.
    multiplier : In. Two int32, as TensorFlow Lite Micro has them: a multiplier from 0 to 2^31 - 1, in units of
        2^-31, and then a shift from -31 to 30. Other values, and bounds beyond the result's format, are not checked.
    """

    def __init__(self, pe: PeSpec) -> None:
        self._sum_formats = {number: mode.output for number, mode in enumerate(pe.modes)}
        self._settings = settings_layout(pe)
        widths = {"sum": LANE_BITS, "settings": self._settings.size, "multiplier": MULTIPLIER_BITS}
        widths["bounds"] = BOUNDS.size
        super().__init__(cell_members(ROUTES, widths))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        pipe = Pipeline(m, _STEPS, _REGISTERS)
        word, settings = self._requantize(pipe)
        word, convert = self._clamp(pipe, word, settings)
        m.d.comb += self.sum_out.eq(self._narrow(pipe, word, convert))
        return m

    def _requantize(self, pipe: Pipeline) -> tuple[Value, data.View]:
        word, multiplier = pipe.end("arrive", (self.sum_in, self.multiplier), "sum multiplier")
        arrived = pipe.stage
        total, multiplier = _saturating(pipe, word, multiplier)
        result = requantized(pipe, total, multiplier, self._settings(self.settings).zero_point)
        word = pipe.carry("sum", word, since=arrived)
        settings = self._settings(pipe.carry("settings", self.settings))

        if any(fmt.name == "int32" for fmt in self._sum_formats.values()):
            word = Mux(settings.convert == Convert.INT8, result, word.as_signed())[:LANE_BITS]
        word, settings_bits = pipe.end("offset", (word, settings.as_value()), "word settings")
        return word, self._settings(settings_bits)

    def _clamp(self, pipe: Pipeline, word: Value, settings: data.View) -> tuple[Value, Value]:
        """Returns the clamped word, and the setting `convert`."""
        comparisons = {number: _outside(word, BOUNDS(self.bounds), fmt) for number, fmt in self._sum_formats.items()}
        outside = Mux(settings.clamp, select(settings.mode, comparisons), 0)
        word, outside, settings_bits = pipe.end(
            "compare", (word, outside, settings.as_value()), "word outside settings"
        )

        settings = self._settings(settings_bits)
        bounds = BOUNDS(pipe.carry("bounds", self.bounds, since=BOUNDS_STAGE))
        is_below, is_above = outside
        clamped = Mux(is_below, bounds.low, Mux(is_above, bounds.high, word))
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


def _saturating(pipe: Pipeline, total: Value, multiplier_and_shift: Value) -> tuple[Value, Value]:
    """A sum that a positive shift takes beyond INT32 becomes the extreme of its sign, with no shift.

    The register map promises this, though it changes a result only if the multiplier is below 2^8.
    """
    multiplier, shift = multiplier_and_shift[:32], multiplier_and_shift[32:38]
    sign = total[31]
    shifted_out = pipe.wire("shifted_out", ~(Const(2**31 - 1) >> shift[:5]))
    overflows = pipe.wire("overflows", ~shift[5] & ((total[:31] ^ sign.replicate(31)) & shifted_out).any())
    return Mux(overflows, Cat(~sign.replicate(31), sign), total), Cat(multiplier, Mux(overflows, 0, shift))


def _outside(word: Value, bounds: data.View, fmt: Format) -> Value:
    """Two bits: whether the word is below the clamp, and whether it is above. NaN is neither."""
    own_rank = rank(word, fmt)
    outside = Cat(own_rank < rank(bounds.low, fmt), own_rank > rank(bounds.high, fmt))
    return Mux(is_nan(word, fmt), 0, outside)
