"""The ports that every core and the MMA unit have."""

from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from macgrid.spec.arrays import DIMENSION_BITS, ArraySpec


def mode_field(spec: ArraySpec) -> dict[str, int]:
    """A layout's field `mode`, or none if there is only one arithmetic."""
    return {"mode": spec.pe.mode_bits} if spec.pe.mode_bits else {}


def job_layout(spec: ArraySpec) -> data.StructLayout:
    """One product: A is m×k and B is k×n. A core takes a job with a zero among them, and ignores it.

    For the MMA unit it is one instruction, of whose products the first k count. `mode` numbers the arithmetic.
    """
    if spec.kind == "mma":
        sizes = {"k": spec.tile_k.bit_length()}
    else:
        sizes = {"m": DIMENSION_BITS, "n": DIMENSION_BITS, "k": DIMENSION_BITS}
    return data.StructLayout(sizes | mode_field(spec))


def core_signature(spec: ArraySpec) -> wiring.Signature:
    """The streams `job`, `a`, `b`, `c` and any `meta` in, and `d` out. docs/hardware.md describes their words."""
    members = {"job": In(stream.Signature(job_layout(spec)))}
    for name, width in spec.vector_bits.items():
        members[name] = In(stream.Signature(width))
    members["d"] = Out(stream.Signature(spec.vector_bits["c"]))
    if spec.sparsity:
        members["d_invalid"] = Out(1)
    return wiring.Signature(members)
