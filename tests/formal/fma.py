"""Compares the pipelined PE with the fused multiply-add of Z3's floating-point theory, which SymbiYosys lacks."""

import z3
from amaranth.back import rtlil

from macgrid.export.synthesis.tools import run_tool
from macgrid.rtl.pe.element import PE

from .sby import TIMEOUT

_ROUNDINGS = {"nearest_even": z3.RNE, "nearest_away": z3.RNA, "toward_zero": z3.RTZ, "up": z3.RTP, "down": z3.RTN}


def _sort(fmt):
    return z3.FPSort(fmt.exponent_bits, fmt.fraction_bits + 1)


class Comparison:
    """`d` is what the PE gives `stages` cycles after `a`, `b` and `c`. Its first state and later inputs are free."""

    def __init__(self, design, folder):
        arithmetic, output = design.arithmetic, _sort(design.arithmetic.output)
        assert arithmetic.output.holds(arithmetic.a) and arithmetic.output.holds(arithmetic.b)
        self._circuit = _unrolled(design, folder)
        self.rounding = _ROUNDINGS[arithmetic.rounding]()
        self.a, self.b, self.c, self.d = (
            z3.fpBVToFP(z3.BitVec(port, fmt.bits), _sort(fmt))
            for port, fmt in zip(
                "abcd", (arithmetic.a, arithmetic.b, arithmetic.output, arithmetic.output), strict=True
            )
        )
        self.a, self.b = (z3.fpFPToFP(self.rounding, factor, output) for factor in (self.a, self.b))  # Exact.
        self.expected = z3.fpFMA(self.rounding, self.a, self.b, self.c)

    def example(self, *conditions):
        """The words with which the conditions hold, or None if there are none."""
        solver = z3.Then("simplify", "solve-eqs", "fpa2bv", "simplify", "solve-eqs", "bit-blast", "aig", "sat").solver()
        solver.set(timeout=1000 * TIMEOUT)
        solver.add(*self._circuit, *conditions)
        verdict = solver.check()
        assert verdict != z3.unknown, solver.reason_unknown()
        if verdict == z3.unsat:
            return None
        model = solver.model()
        return {word.name(): hex(model[word].as_long()) for word in model if word.name() in "abcd"}

    def mismatch(self):
        """This `!=` tells −0 from +0, and takes every NaN for the same."""
        return self.example(self.d != self.expected)


def _unrolled(design, folder):
    (folder / "pe.il").write_text(rtlil.convert(PE(design.pe_spec), name="pe", emit_src=False))
    script = "read_rtlil pe.il; setattr -unset init; prep -flatten -top pe; write_smt2 -stbv pe.smt2"
    run_tool("yosys", ["-q", "-p", script], folder, "", lambda _: None)
    last = design.stages
    lines = [(folder / "pe.smt2").read_text()]
    lines += [f"(declare-const s{cycle} pe_s)" for cycle in range(last + 1)]
    lines += [f"(assert (pe_t s{cycle} s{cycle + 1}))" for cycle in range(last)]
    widths = {
        "a": design.pe_spec.operand_bits("a"),
        "b": design.pe_spec.operand_bits("b"),
        "c": design.pe_spec.sum_bits,
        "d": design.pe_spec.sum_bits,
    }
    for port, width in widths.items():
        lines += [f"(declare-const {port} (_ BitVec {width}))"]
        lines += [f"(assert (= {port} (|pe_n {port}| s{last if port == 'd' else 0})))"]
    return z3.parse_smt2_string("\n".join(lines))
