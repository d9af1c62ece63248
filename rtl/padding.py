"""The operands that a PE gets where there are none: beyond K, and in a cycle without work."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data

from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.pe import PeSpec

from .delay import delayed
from .logic import select
from .pe.element import PE, mode_of


def needs_bypass(spec: PeSpec) -> bool:
    """Whether a cell must lead `c` around its PE for a block of padding, as no operands are known to leave it be."""
    return spec.own is not None or not all(map(_keeps_its_results, spec.modes))


def _keeps_its_results(arithmetic: Arithmetic) -> bool:
    """Whether a block of zeros returns any earlier result as it was. A fused block cuts c like any other term."""
    if arithmetic.kind != "fused":
        return True
    fmt, floor = arithmetic.output, arithmetic.exponent_floor
    lost_to_floor = 0 if floor is None else max(0, floor - fmt.min_exponent)
    return (arithmetic.result_bits or fmt.fraction_bits) + lost_to_floor <= (arithmetic.kept_bits or 0)


def operand_layout(spec: PeSpec, side: str) -> data.StructLayout:
    """One PE's "a" or "b" on its way through a grid. With `a` go the mode, and whether the block is not padding."""
    extras = {"mode": spec.mode_bits, "live": int(needs_bypass(spec))} if side == "a" else {}
    return data.StructLayout({"word": spec.operand_bits(side), **extras})


def padded(spec: PeSpec, side: str, word: Value, mode: Value, live: Value, start: int = 0) -> Value:
    """An `operand_layout` in which lane i counts only if `start + i < live`.

    The other lanes multiply to a zero that changes no sum. For IEEE addition that is -0, except when rounding down.
    """

    def in_mode(arithmetic: Arithmetic) -> Value:
        bits, lanes = getattr(arithmetic, side).bits, arithmetic.lanes
        zero = (side == "a" and arithmetic.kind == "ieee" and arithmetic.rounding != "down") << bits - 1
        fields = [Mux(live > start + lane, word.word_select(lane, bits), zero) for lane in range(lanes)]
        if arithmetic.scale and arithmetic.scale_block:  # A scale of padding must not be NaN.
            scales, firsts = word[lanes * bits :], range(start, start + lanes, arithmetic.scale_block)
            fields += [Mux(live > at, scales.word_select(n, arithmetic.scale.bits), 0) for n, at in enumerate(firsts)]
        return Cat(fields)

    chosen = select(mode, dict(enumerate(map(in_mode, spec.modes))))
    return Cat(chosen, mode, live > start)[: operand_layout(spec, side).size]


def padded_vector(spec: PeSpec, side: str, vector: Value, mode: Value, live: Value, starts: list[int]) -> Value:
    bits = spec.operand_bits(side)
    return Cat(padded(spec, side, vector.word_select(at, bits), mode, live, start) for at, start in enumerate(starts))


def accumulate(m: Module, spec: PeSpec, a: Value, b: Value, c: Value) -> Value:
    """Add a PE to a cell, and return c + a·b. `a` is an `operand_layout`; `c` comes `sum_latency` before the result."""
    m.submodules.pe = pe = PE(spec, late_c=True)
    operand = operand_layout(spec, "a")(a)
    m.d.comb += [pe.a.eq(operand.word), pe.b.eq(b), pe.c.eq(c)]
    if spec.mode_bits:
        m.d.comb += mode_of(pe).eq(operand.mode)
    if not needs_bypass(spec):
        return pe.d
    result = Signal(len(c))
    live = delayed(m, "live", operand.live, spec.stages)
    m.d.comb += result.eq(Mux(live, pe.d, delayed(m, "bypass", c, spec.sum_latency)))
    return result
