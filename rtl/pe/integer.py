"""The integer dot product."""

from operator import add

from amaranth.hdl import Mux, Value

from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.formats import Format

from ..logic import select
from .inputs import Inputs, levels, tree
from .pipeline import Pipeline, Steps


def steps(arithmetic: Arithmetic) -> Steps:
    """The last is weighted so that it gets a stage to itself: `c` is needed no sooner."""
    return (("unpack", 0), ("multiply", 6), *levels("sum", arithmetic.lanes, 3), ("accumulate", 100))


def build(pipe: Pipeline, inputs: Inputs) -> Value:
    arithmetic, fmt = inputs.arithmetic, inputs.arithmetic.output

    def operand(side: str, lane: int) -> Value:
        word = getattr(inputs, side)
        return select(inputs.mode, {n: element(word, lane, getattr(x, side)) for n, x in inputs.modes.items()})

    pairs = pipe.end("unpack", [(operand("a", lane), operand("b", lane)) for lane in range(arithmetic.lanes)])
    products = tree(pipe, "sum", pipe.end("multiply", [inputs.times(x, y) for x, y in pairs], "product"), add)
    total = pipe.wire("total", element(inputs.addend(pipe), 0, fmt) + products)
    if arithmetic.saturate:
        total = Mux(total > fmt.largest, fmt.largest, Mux(total < fmt.least, fmt.least, total))
    return pipe.end("accumulate", total[: fmt.bits])


def element(word: Value, lane: int, fmt: Format) -> Value:
    bits = word.word_select(lane, fmt.bits)
    return bits.as_signed() if fmt.signed else bits
