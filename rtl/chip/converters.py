"""The cells that change an element's format on its way into the core, and out of it."""

from amaranth.hdl import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring

from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import Stored
from macgrid.spec.formats import FORMATS, Format
from macgrid.spec.pe import PeSpec

from ..delay import delayed
from ..logic import select
from ..mesh import Route, cell_members
from ..narrowing import NARROW_STEPS, narrowed
from ..pe.element import PE
from ..pe.pipeline import Pipeline

SUM_ROUTES = {"sum": Route.SOUTH, "convert": Route.ROW}
ELEMENT_ROUTES = {"element": Route.SOUTH, "stored": Route.ROW, "scale": Route.COLUMN}

_BF16 = FORMATS["bf16"]
_MULTIPLY_STAGES = 6
WIDEN_LATENCY = 1 + _MULTIPLY_STAGES
BF16_ONE = _BF16.bias << _BF16.fraction_bits


class Narrower(wiring.Component):
    """Rounds a sum to one of the chip's `result_formats`. It takes a cycle for each of `NARROW_STEPS`, one a cycle.

    Members
    -------
    sum : link south. The sum comes in, and the result goes out in the low bits.
    convert : In(`Convert`)
    """

    def __init__(self, spec: ChipSpec) -> None:
        self._targets = {kind: fmt for kind, fmt in spec.result_formats.items() if kind}
        super().__init__(cell_members(SUM_ROUTES, {"sum": spec.core.pe.sum_bits, "convert": 2}))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        if not self._targets:
            m.d.comb += self.sum_out.eq(delayed(m, "sum", self.sum_in, len(NARROW_STEPS)))
            return m
        pipe = Pipeline(m, NARROW_STEPS, [1] * len(NARROW_STEPS))
        rounded = narrowed(pipe, self.sum_in, list(self._targets.values()))
        word, convert = pipe.carry("word convert", (self.sum_in, self.convert))
        results = {0: word} | dict(zip(self._targets, rounded, strict=True))
        m.d.comb += self.sum_out.eq(pipe.end("round", select(convert, results)))
        return m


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
