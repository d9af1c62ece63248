"""The integer dot product: a multiplier for each lane, an adder tree, and the addition of c."""

from operator import add

from amaranth.hdl import Mux, Value

from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.formats import Format

from ..logic import select
from .inputs import Inputs
from .pipeline import Pipeline, Steps, reduce_tree, tree_steps


def steps(arithmetic: Arithmetic) -> Steps:
    return (
        ("unpack", 0),
        ("multiply", 6),
        *tree_steps("sum", arithmetic.lanes, 3),
        ("accumulate", 100),  # This delay gives the step a stage to itself, so `c` is needed only in the last stage.
    )


def build(pipe: Pipeline, inputs: Inputs) -> Value:
    """Run `steps`, and return the word of c + a·b."""
    arithmetic = inputs.arithmetic
    fmt = arithmetic.output

    pairs = [(_operand(inputs, "a", lane), _operand(inputs, "b", lane)) for lane in range(arithmetic.lanes)]
    pairs = pipe.end("unpack", pairs, "operands")

    products = [inputs.times(a, b) for a, b in pairs]
    products = pipe.end("multiply", products, "product")

    dot_product = reduce_tree(pipe, "sum", products, add)

    c = element(inputs.addend(pipe), 0, fmt)
    total = pipe.wire("total", c + dot_product)
    if arithmetic.saturate:
        overflows = total > fmt.largest
        underflows = total < fmt.least
        total = Mux(overflows, fmt.largest, Mux(underflows, fmt.least, total))
    return pipe.end("accumulate", total[: fmt.bits])


def _operand(inputs: Inputs, side: str, lane: int) -> Value:
    """One lane of the PE's "a" or "b", in the format that the mode selects."""
    word = getattr(inputs, side)
    by_mode = {number: element(word, lane, getattr(arithmetic, side)) for number, arithmetic in inputs.modes.items()}
    return select(inputs.mode, by_mode)


def element(word: Value, lane: int, fmt: Format) -> Value:
    """One lane of a word of integers, signed if its format is."""
    bits = word.word_select(lane, fmt.bits)
    return bits.as_signed() if fmt.signed else bits
