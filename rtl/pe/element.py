"""The processing element: one datapath for each family of arithmetics that the design has."""

from collections.abc import Sequence
from typing import Any

from amaranth.hdl import Const, Module, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.pe import PeSpec

from ..delay import delayed
from ..logic import select
from . import fused, ieee, integer, staged
from .inputs import Inputs
from .multipliers import Multipliers
from .own import plug_in
from .pipeline import Pipeline, plan

_DATAPATHS = {"integer": integer, "ieee": ieee, "fused": fused, "staged": staged}


def pe_signature(arithmetic: Arithmetic | str | Sequence[Arithmetic | str]) -> wiring.Signature:
    """The ports of a PE: inputs `a`, `b` and `c` and the output `d`, as raw bits with lane 0 lowest.

    Any block scales lie above the lanes. Several arithmetics add the input `mode`, and each uses the ports' low bits.
    """
    return _signature(PeSpec.of(arithmetic))


def _signature(spec: PeSpec) -> wiring.Signature:
    members = {side: In(spec.operand_bits(side)) for side in "ab"} | {"c": In(spec.sum_bits)}
    return wiring.Signature(members | mode_port(spec) | {"d": Out(spec.sum_bits)})


def mode_port(spec: PeSpec) -> dict[str, Any]:
    return {"mode": In(spec.mode_bits)} if spec.mode_bits else {}


def mode_of(interface: Any) -> Value:
    """The `mode` of a component or a view. With one arithmetic there is no such port, and this has no bits."""
    return getattr(interface, "mode", Const(0, 0))


class PE(wiring.Component):
    """d = c + a·b, in the design's arithmetic or by the design's own `pe`.

    Latency is `spec.stages` cycles and throughput one result a cycle. There is no reset and no stall.

    Parameters
    ----------
    late_c : bool
        Take `c` only `spec.sum_latency` cycles before `d`, which saves a grid the registers that would delay it.

    Members
    -------
    a, b, c, mode : In; d : Out. See `pe_signature`.
    """

    def __init__(self, spec: PeSpec, *, late_c: bool = False) -> None:
        self.spec, self.late_c = spec, late_c
        super().__init__(_signature(spec))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        spec, mode = self.spec, mode_of(self)
        if spec.own is not None:
            plug_in(m, spec.own, self, only_one=hasattr(platform, "get_mesh"))
            return m

        families: dict[object, dict[int, Arithmetic]] = {}
        for number, arithmetic in enumerate(spec.modes):
            families.setdefault(_family(arithmetic), {})[number] = arithmetic
        # Datapaths can share multipliers only if all multiply in the same stage: the longest one chooses which.
        longest = max((_DATAPATHS[x.kind].steps(x) for x in spec.modes), key=len)
        first = plan(longest, spec.stages)[0]

        multipliers = Multipliers()
        results: dict[int, Value] = {}
        c_stage = (spec.c_delay) * self.late_c
        for modes in families.values():
            inputs = Inputs(modes, mode, self.a, self.b, self.c, c_stage, multipliers.lend(modes))
            datapath = _DATAPATHS[inputs.arithmetic.kind]
            steps = datapath.steps(inputs.arithmetic)
            result = datapath.build(Pipeline(m, steps, plan(steps, spec.stages, first)), inputs)
            results |= dict.fromkeys(modes, result)
        if len(families) == 1:
            results = {0: results[0]}
        multipliers.build(m, mode := delayed(m, "mode", mode, first))
        m.d.comb += self.d.eq(select(delayed(m, "late_mode", mode, spec.stages - first), results))
        return m


def _family(arithmetic: Arithmetic) -> object:
    """Arithmetics with the same key share a datapath, from the unpacked operands on."""
    if arithmetic.scale or arithmetic.via:
        return arithmetic
    return tuple(value for field, value in vars(arithmetic).items() if field not in ("a", "b", "name"))
