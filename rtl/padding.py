"""Padding: the operands that a PE gets beyond K, and in a cycle without work. They leave its sum unchanged."""

from amaranth.hdl import Cat, Module, Mux, Signal, Value
from amaranth.lib import data

from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.pe import PeSpec

from .delay import delayed
from .logic import select
from .pe.element import PE, mode_of


def needs_bypass(spec: PeSpec) -> bool:
    """Whether `c` must bypass the PE for a block of padding, because no operands are known to leave it unchanged."""
    if spec.own is not None:
        return True
    return not all(_zeros_preserve_c(arithmetic) for arithmetic in spec.modes)


def _zeros_preserve_c(arithmetic: Arithmetic) -> bool:
    """Whether a block of zeros returns any earlier result as it was. A fused block truncates c like any other term."""
    if arithmetic.flushes or arithmetic.kind in ("unfused", "late"):
        return False
    if arithmetic.kind != "fused":
        return arithmetic.kind != "ieee" or arithmetic.a.specials != "fnuz"  # That has no -0.
    fmt = arithmetic.output
    bits_needed = arithmetic.result_bits or fmt.fraction_bits
    if arithmetic.exponent_floor is not None:  # A c below the floor is shifted right by the difference.
        bits_needed += max(0, arithmetic.exponent_floor - fmt.min_exponent)
    return bits_needed <= (arithmetic.kept_bits or 0)


def operand_layout(spec: PeSpec, side: str) -> data.StructLayout:
    """One PE's "a" or "b" on its way through a grid. Control travels with `a`."""
    fields = {"word": spec.operand_bits(side)}
    if side == "a":
        fields["mode"] = spec.mode_bits
        fields["live"] = 1 if needs_bypass(spec) else 0  # Some lane is not padding. Only a bypass needs this bit.
    return data.StructLayout(fields)


def padded(spec: PeSpec, side: str, word: Value, mode: Value, live_count: Value, start: int = 0) -> Value:
    """An `operand_layout` in which lane i is padding unless `start + i < live_count`."""
    by_mode = {
        number: _padded_word(arithmetic, side, word, live_count, start) for number, arithmetic in enumerate(spec.modes)
    }
    fields = [select(mode, by_mode)]
    if side == "a":
        fields.append(mode)
        if needs_bypass(spec):
            fields.append(live_count > start)
    return Cat(fields)


def _padded_word(arithmetic: Arithmetic, side: str, word: Value, live_count: Value, start: int) -> Value:
    bits = getattr(arithmetic, side).bits
    # Padding multiplies to a zero that changes no sum. For IEEE addition that is -0, except when rounding down.
    is_minus_zero = side == "a" and arithmetic.kind == "ieee" and arithmetic.rounding != "down"
    sign_bit = 1 << (bits - 1)
    zero = sign_bit if is_minus_zero and arithmetic.a.specials != "fnuz" else 0

    fields = []
    for lane in range(arithmetic.lanes):
        is_live = live_count > start + lane
        fields.append(Mux(is_live, word.word_select(lane, bits), zero))
    if arithmetic.scale and arithmetic.scale_block:  # The scale of a block of padding must not be NaN.
        scales = word[arithmetic.lanes * bits :]
        for block in range(arithmetic.scales):
            is_live = live_count > start + block * arithmetic.scale_block
            fields.append(Mux(is_live, scales.word_select(block, arithmetic.scale.bits), 0))
    return Cat(fields)


def padded_vector(spec: PeSpec, side: str, vector: Value, mode: Value, live_count: Value, starts: list[int]) -> Value:
    """Each PE's operand of a vector, `padded`. `starts` has the index along K of each one's first lane."""
    operands = []
    for index, start in enumerate(starts):
        word = vector.word_select(index, spec.operand_bits(side))
        operands.append(padded(spec, side, word, mode, live_count, start))
    return Cat(operands)


def accumulate(m: Module, spec: PeSpec, a: Value, b: Value, c: Value) -> Value:
    """Add a PE to a cell, and return c + a·b. `a` is an `operand_layout`; `c` comes `sum_latency` before the result."""
    m.submodules.pe = pe = PE(spec, late_c=True)
    operand = operand_layout(spec, "a")(a)
    m.d.comb += pe.a.eq(operand.word)
    m.d.comb += pe.b.eq(b)
    m.d.comb += pe.c.eq(c)
    if spec.mode_bits:
        m.d.comb += mode_of(pe).eq(operand.mode)
    if not needs_bypass(spec):
        return pe.d

    was_live = delayed(m, "live", operand.live, spec.stages)
    bypassed_c = delayed(m, "bypass", c, spec.sum_latency)
    result = Signal(len(c))
    m.d.comb += result.eq(Mux(was_live, pe.d, bypassed_c))
    return result
