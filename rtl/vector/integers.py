"""A lane's operations on integers and bits. All pass one multiplier, one adder and one shifter."""

from amaranth.hdl import Cat, Const, Mux, Value

from macgrid.spec.lanes import SHIFT_BITS, WORD_BITS, Operation

from ..fixed_point import FRACTION_BITS, HALF, PRODUCT_STEPS, multiply_add, shifted_down
from ..logic import select
from ..pe.pipeline import Pipeline

STEPS = tuple((name, 1) for name in ("compare", "decide", "operands", *PRODUCT_STEPS, "choose", "shift", "round"))

_MULTIPLYING = (Operation.INT_MULTIPLY_ADD, Operation.RESCALE)
_BITWISE = (Operation.AND, Operation.OR, Operation.XOR)


def build(pipe: Pipeline, operation: Value, x: Value, y: Value, z: Value) -> Value:
    """Run `STEPS`. The result is x · factor + addend, shifted right by a distance and rounded, plus an offset."""
    factor, addend = _operands(pipe, operation, x, y, z)
    x = pipe.carry("x", x)
    product = multiply_add(pipe, x, factor, addend)

    operation, y_distance, z = pipe.carry("operation y_distance z", (operation, y[:SHIFT_BITS], z))
    rescales = operation == Operation.RESCALE
    value = Mux(rescales, product[FRACTION_BITS:].as_signed(), product[:WORD_BITS].as_signed())
    distance = Mux(rescales, z[:SHIFT_BITS], Mux(operation == Operation.SHIFT_RIGHT, y_distance, 0))
    offset = Mux(rescales, z[SHIFT_BITS:].as_signed(), 0).as_signed()
    value, distance, offset, rescales = pipe.end(
        "choose", (value, distance, offset, rescales), "value distance offset rescales"
    )

    halves, is_exact, _ = shifted_down(pipe, (value << 1).as_signed(), distance, WORD_BITS + 1)
    is_negative_tie = value[-1] & is_exact
    rounds_up = rescales & halves[0] & ~is_negative_tie
    floor, rounds_up, offset = pipe.end("shift", (halves[1:], rounds_up, offset), "floor rounds_up offset")
    total = Cat(Const(1), floor) + Cat(rounds_up, offset).as_signed()  # The lowest bits make the adder's carry.
    return pipe.end("round", total[1 : 1 + WORD_BITS])


def _operands(pipe: Pipeline, operation: Value, x: Value, y: Value, z: Value) -> tuple[Value, Value]:
    """Returns the factor and the addend. To pick x is to multiply it by 1, and to pick y or z is to add it."""
    facts = (x.as_signed() < y.as_signed(), x.as_signed() > z.as_signed(), x == y, x.any())
    is_less, is_above, is_equal, is_set = pipe.end("compare", facts, "is_less is_above is_equal is_set")

    operation = pipe.carry("operation", operation)
    no, yes = Const(0), Const(1)
    picks = {  # Whether the result is x, y or z.
        Operation.SHIFT_LEFT: (yes, no, no),
        Operation.SHIFT_RIGHT: (yes, no, no),
        Operation.INT_MULTIPLY_ADD: (no, no, yes),
        Operation.INT_MIN: (is_less, ~is_less, no),
        Operation.INT_MAX: (~is_less, is_less, no),
        Operation.SELECT: (no, is_set, ~is_set),
        Operation.CLAMP: (~is_less & ~is_above, is_less, ~is_less & is_above),
        **dict.fromkeys(_BITWISE, (no, yes, no)),
    }
    picked = select(operation, {-1: Const(0, 3)} | {number: Cat(bits) for number, bits in picks.items()})
    is_true = Mux(operation == Operation.INT_LESS, is_less, (operation == Operation.INT_EQUAL) & is_equal)
    logic = select(operation, {-1: Const(0, 2)} | {each: Const(at, 2) for at, each in enumerate(_BITWISE, 1)})
    power = Mux(operation == Operation.SHIFT_LEFT, pipe.carry("y_distance", y[:SHIFT_BITS]), 0)
    multiplies = operation.matches(*_MULTIPLYING)
    rescales = operation == Operation.RESCALE
    picked, is_true, logic, power, multiplies, rescales = pipe.end(
        "decide",
        (picked, is_true, logic, power, multiplies, rescales),
        "picked is_true logic power multiplies rescales",
    )

    x, y, z = pipe.carry("x y z", (x, y, z))
    takes_x, takes_y, takes_z = picked
    factor = Mux(multiplies, y, 0) | (takes_x << power)[:WORD_BITS]
    from_y = select(logic, dict(enumerate((y, x & y, x | y, x ^ y))))
    addend = Mux(takes_y, from_y, 0) | Mux(takes_z, z, 0) | Mux(rescales, HALF, 0) | is_true
    return pipe.end("operands", (factor, addend), "factor addend")
