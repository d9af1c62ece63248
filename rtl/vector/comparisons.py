"""A lane's comparisons of floats."""

from amaranth.hdl import Cat, Mux, Value

from macgrid.spec.formats import FORMATS
from macgrid.spec.lanes import Operation

from ..logic import select
from ..ordering import is_nan, rank
from ..pe.pipeline import Pipeline

STEPS = (("compare", 6), ("choose", 4))

_FP32 = FORMATS["fp32"]
_QUIET_NAN = 0x7FC0_0000


def build(pipe: Pipeline, operation: Value, x: Value, y: Value) -> Value:
    """Run `STEPS`. To a minimum or a maximum, -0 is less than +0. To a comparison they are equal."""
    unordered = is_nan(x, _FP32) | is_nan(y, _FP32)
    ranks_lower = rank(x, _FP32) < rank(y, _FP32)
    both_zero = ~Cat(x[:-1], y[:-1]).any()
    facts = (unordered, ranks_lower, both_zero, x == y)
    unordered, ranks_lower, both_zero, is_same = pipe.end("compare", facts, "unordered ranks_lower both_zero is_same")

    operation, x, y = pipe.carry("operation x y", (operation, x, y))
    is_equal = ~unordered & (is_same | both_zero)
    is_less = ~unordered & ranks_lower & ~both_zero
    results = {
        Operation.MIN: Mux(unordered, _QUIET_NAN, Mux(ranks_lower, x, y)),
        Operation.MAX: Mux(unordered, _QUIET_NAN, Mux(ranks_lower, y, x)),
        Operation.LESS: is_less,
        Operation.LESS_OR_EQUAL: is_less | is_equal,
        Operation.EQUAL: is_equal,
    }
    return pipe.end("choose", select(operation, results))
