"""A lane's operations that need no rounding: integers, bits, and comparisons of floats."""

from amaranth.hdl import Cat, Mux, Value
from amaranth.utils import exact_log2

from macgrid.spec.formats import FORMATS
from macgrid.spec.lanes import WORD_BITS, Operation

from ..logic import select
from ..ordering import is_nan, rank
from ..pe.pipeline import Pipeline

STEPS = (("operate", 6), ("choose", 4))

_FP32 = FORMATS["fp32"]
_QUIET_NAN = 0x7FC0_0000


def build(pipe: Pipeline, operation: Value, x: Value, y: Value, z: Value) -> Value:
    results = _on_integers(x, y) | _on_floats(pipe, x, y)
    results[Operation.SELECT] = Mux(x.any(), y, z)
    result = select(operation, {number: value[:WORD_BITS] for number, value in results.items()})
    product = (x * y)[:WORD_BITS]
    multiplies = operation == Operation.INT_MULTIPLY_ADD

    result, product, z, multiplies = pipe.end(
        "operate", (result, product, z, multiplies), "result product z multiplies"
    )
    return pipe.end("choose", Mux(multiplies, (product + z)[:WORD_BITS], result))


def _on_integers(x: Value, y: Value) -> dict[Operation, Value]:
    is_less = x.as_signed() < y.as_signed()
    distance = y[: exact_log2(WORD_BITS)]
    return {
        Operation.INT_MIN: Mux(is_less, x, y),
        Operation.INT_MAX: Mux(is_less, y, x),
        Operation.INT_LESS: is_less,
        Operation.INT_EQUAL: x == y,
        Operation.AND: x & y,
        Operation.OR: x | y,
        Operation.XOR: x ^ y,
        Operation.SHIFT_LEFT: x << distance,
        Operation.SHIFT_RIGHT: x.as_signed() >> distance,
    }


def _on_floats(pipe: Pipeline, x: Value, y: Value) -> dict[Operation, Value]:
    """To a minimum or a maximum, -0 is less than +0. To a comparison they are equal."""
    unordered = pipe.wire("unordered", is_nan(x, _FP32) | is_nan(y, _FP32))
    ranks_lower = pipe.wire("ranks_lower", rank(x, _FP32) < rank(y, _FP32))
    both_zero = ~Cat(x[:-1], y[:-1]).any()
    is_equal = ~unordered & ((x == y) | both_zero)
    is_less = ~unordered & ranks_lower & ~both_zero
    return {
        Operation.MIN: Mux(unordered, _QUIET_NAN, Mux(ranks_lower, x, y)),
        Operation.MAX: Mux(unordered, _QUIET_NAN, Mux(ranks_lower, y, x)),
        Operation.LESS: is_less,
        Operation.LESS_OR_EQUAL: is_less | is_equal,
        Operation.EQUAL: is_equal,
    }
