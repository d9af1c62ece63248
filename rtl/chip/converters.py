"""The cells that change an element's format on its way into the core, and out of it."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, wiring

from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import Stored
from macgrid.spec.formats import FORMATS, Format
from macgrid.spec.pe import PeSpec
from macgrid.spec.registers import Convert

from ..delay import delayed
from ..fixed_point import MULTIPLIER_BITS, REQUANTIZE_STEPS, requantized
from ..logic import select
from ..mesh import Route, cell_members
from ..narrowing import NARROW_STEPS, narrowed
from ..pe.element import PE
from ..pe.pipeline import Pipeline

SUM_ROUTES = {"sum": Route.SOUTH, "conversion": Route.ROW, "multiplier": Route.COLUMN}
ELEMENT_ROUTES = {"element": Route.SOUTH, "stored": Route.ROW, "scale": Route.COLUMN}

CONVERSION = data.StructLayout({"convert": 2, "zero_point": 8, "low": 8, "high": 8})

_REQUANTIZE_STEPS = tuple((name, 1) for name in (*REQUANTIZE_STEPS, "clamp"))
_BF16 = FORMATS["bf16"]
_MULTIPLY_STAGES = 6
WIDEN_LATENCY = 1 + _MULTIPLY_STAGES
BF16_ONE = _BF16.bias << _BF16.fraction_bits


def narrow_latency(spec: ChipSpec) -> int:
    return len(_REQUANTIZE_STEPS if spec.requantizes else NARROW_STEPS)


class Narrower(wiring.Component):
    """Rounds or requantises a sum to one of the chip's `result_formats`.

    Latency is `narrow_latency` cycles, and throughput one sum a cycle.

    Members
    -------
    sum : link south. The sum comes in, and the result goes out in the low bits.
    conversion : In(`CONVERSION`)
    multiplier : In. The column's multiplier and shift, on a chip that requantises.
    """

    def __init__(self, spec: ChipSpec) -> None:
        self._targets = {kind: fmt for kind, fmt in spec.result_formats.items() if kind}
        self._latency = narrow_latency(spec)
        multiplier_bits = MULTIPLIER_BITS if spec.requantizes else 1
        widths = {"sum": spec.core.pe.sum_bits, "conversion": CONVERSION.size, "multiplier": multiplier_bits}
        super().__init__(cell_members(SUM_ROUTES, widths))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        if not self._targets:
            m.d.comb += self.sum_out.eq(delayed(m, "sum", self.sum_in, self._latency))
        elif Convert.INT8 in self._targets:
            m.d.comb += self.sum_out.eq(self._requantize(Pipeline(m, _REQUANTIZE_STEPS, [1] * self._latency)))
        else:
            m.d.comb += self.sum_out.eq(self._round(Pipeline(m, NARROW_STEPS, [1] * self._latency)))
        return m

    def _requantize(self, pipe: Pipeline) -> Value:
        result = pipe.end(
            "offset", requantized(pipe, self.sum_in, self.multiplier, CONVERSION(self.conversion).zero_point)
        )
        word, conversion_bits = pipe.carry("word conversion", (self.sum_in, self.conversion))
        conversion = CONVERSION(conversion_bits)
        low, high = conversion.low.as_signed(), conversion.high.as_signed()
        clamped = Mux(result < low, low, Mux(result > high, high, result))
        return pipe.end("clamp", Cat(Mux(conversion.convert == Convert.INT8, clamped[:8], word[:8]), word[8:]))

    def _round(self, pipe: Pipeline) -> Value:
        rounded = narrowed(pipe, self.sum_in, list(self._targets.values()))
        word, convert = pipe.carry("word convert", (self.sum_in, CONVERSION(self.conversion).convert))
        results = {0: word} | dict(zip(self._targets, rounded, strict=True))
        return pipe.end("round", select(convert, results))


class Widener(wiring.Component):
    """Multiplies a stored element by its scale, and rounds that to nearest even in B's format.

    Latency is `WIDEN_LATENCY` cycles, and throughput one element a cycle.

    Members
    -------
    element : link south. It comes in with its word in the low bits. A native one goes out unchanged.
    stored : In(`Stored`)
    scale : In. A BF16.
    """

    def __init__(self, spec: ChipSpec) -> None:
        self._native = spec.arithmetic.b
        widths = {"element": spec.element_bits("b"), "stored": max(Stored).bit_length(), "scale": _BF16.bits}
        super().__init__(cell_members(ELEMENT_ROUTES, widths))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        native = self._native
        formats = {kind: kind.format(native) for kind in Stored if kind != Stored.NATIVE}
        floats = [fmt for fmt in formats.values() if not fmt.is_integer]
        product = Format(native.exponent_bits, native.fraction_bits)
        modes = tuple(Arithmetic(fmt, _BF16, output=product) for fmt in floats)
        m.submodules.multiplier = multiplier = PE(PeSpec(modes, _MULTIPLY_STAGES))

        # The first cycle makes a float of an integer.
        element = self.element_in
        integers = {kind: element[: fmt.bits].as_signed() for kind, fmt in formats.items() if fmt.is_integer}
        as_float = Mux(self.stored.matches(*integers), _as_bf16(m, select(self.stored, integers)), element)
        mode_numbers = {kind: Const(floats.index(_BF16 if fmt.is_integer else fmt)) for kind, fmt in formats.items()}
        operand = delayed(m, "operand", as_float, 1)
        m.d.comb += multiplier.a.eq(operand)
        m.d.comb += multiplier.b.eq(delayed(m, "scale", self.scale, 1))
        m.d.comb += multiplier.mode.eq(delayed(m, "mode", select(self.stored, mode_numbers), 1))
        m.d.comb += multiplier.c.eq(1 << (product.bits - 1))  # Adding -0 changes no product.

        is_native = delayed(m, "is_native", self.stored == Stored.NATIVE, WIDEN_LATENCY)
        unchanged = delayed(m, "unchanged", operand, _MULTIPLY_STAGES)
        m.d.comb += self.element_out.eq(Mux(is_native, unchanged, multiplier.d << native.ignored_bits))
        return m


def _as_bf16(m: Module, integer: Value) -> Value:
    """Exact, for up to 8 bits."""
    magnitude = Signal(_BF16.fraction_bits + 1)
    unsigned_word = Signal(_BF16.bits - 1)
    m.d.comb += magnitude.eq(abs(integer))
    for place in range(len(magnitude)):  # The highest set bit comes last, and wins.
        with m.If(magnitude[place]):
            fraction = Cat(Const(0, _BF16.fraction_bits - place), magnitude[:place])
            m.d.comb += unsigned_word.eq(Cat(fraction, Const(_BF16.bias + place, _BF16.exponent_bits)))
    return Cat(unsigned_word, integer < 0)


def e8m0_as_bf16(word: Value) -> Value:
    """The word becomes the exponent field. 2^-127 is subnormal in BF16 and NaN needs a fraction, so those get a bit."""
    needs_top_bit = (word == 0) | word.all()
    return Cat(Const(0, _BF16.fraction_bits - 1), needs_top_bit, word, Const(0, 1))
