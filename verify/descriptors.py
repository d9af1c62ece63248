"""Changes to a good job's registers: some that must do no harm, and some that must end it with an error."""

from macgrid.golden.operands import Operands
from macgrid.sim.image import Matrix
from macgrid.spec.arrays import DIMENSION_BITS
from macgrid.spec.design import Design
from macgrid.spec.epilogue import CONVERSIONS
from macgrid.spec.registers import REGISTERS, Addend, Convert, Error

_FLAGS = REGISTERS["flags"]

Registers = dict[str, int]


def nowhere(design: Design) -> int:
    """The upper half of the addresses, which the memory must not reach."""
    return 1 << (design.accelerator.address_bits - 1)


def possible_errors(design: Design) -> list[Error]:
    bytewise = any(mode.output.bits <= 8 for mode in design.modes)  # Then no address is misaligned.
    return [error for error in Error if error and not (bytewise and error == Error.ALIGNMENT)]


def flagged(registers: Registers, **fields: int) -> Registers:
    return {"flags": _FLAGS.encode(**_FLAGS.decode(registers["flags"]) | fields)}


def backwards(registers: Registers) -> Registers:
    """The same product from its last row to its first. Negative strides reach the addresses' top bits."""
    flags, changes = _FLAGS.decode(registers["flags"]), Registers()
    for name in ("a", "a_scale", "d", *["c"] * (flags["addend"] == Addend.MATRIX)):
        address, stride = (registers.get(f"{name}_{part}", 0) for part in ("address", "stride"))
        changes |= {f"{name}_address": address + (registers["m"] - 1) * stride, f"{name}_stride": -stride % 2**32}
    return {} if flags["transpose_a"] else changes


def rubbish(registers: Registers, design: Design) -> Registers:
    """Values that would be errors, in the registers that the job does not use."""
    flags = _FLAGS.decode(registers["flags"])
    unused = {"c_address": flags["addend"] == Addend.NONE, "c_stride": flags["addend"] != Addend.MATRIX}
    unused["multipliers_address"] = flags["convert"] != Convert.INT8
    changes = {name: nowhere(design) + 3 for name in unused if unused[name]}
    return changes | ({"d_stride": 0} if registers["m"] == 1 else {})


def spoilings(
    registers: Registers, d: Matrix, job: Operands, design: Design, faulty: int
) -> dict[Error, list[Registers]]:
    """For each error, the changes to a good descriptor that bring it about."""
    arithmetic = job.arithmetic
    lacking = [{"mode": len(design.modes)}] * (len(design.modes) < 8) + [{"addend": len(Addend)}]
    lacking += [{"clamp": 1}] * (not design.epilogue)
    lacking += [{f"transpose_{side}": 1} for side in "ab" if not design.transposes]
    for name, source in CONVERSIONS.items():
        lacking += [{"convert": Convert[name.upper()]}] * (not design.epilogue or source != arithmetic.output.name)
    known = _FLAGS.decode(2**32 - 1)
    reserved = [1 << bit for bit in range(32) if not _FLAGS.encode(**known) >> bit & 1]

    bits = {"a": arithmetic.a.stored_bits, "b": arithmetic.b.stored_bits, "c": arithmetic.output.stored_bits}
    elements = {f"{name}_{part}": x for name, x in (bits | {"d": d.bits}).items() for part in ("address", "stride")}
    elements |= {"multipliers_address": 32} if "multipliers_address" in registers else {}
    matrix = flagged(registers, addend=Addend.MATRIX)
    misaligned = [
        matrix | {name: registers.get(name, 0) + by} for name in elements for by in (1, 2) if 8 * by < elements[name]
    ]

    too_large = (1 << DIMENSION_BITS, 1 << 31)
    return {
        Error.SIZE: [{axis: size} for axis in "mnk" for size in (0, *(registers[axis] + x for x in too_large))],
        Error.UNSUPPORTED: [flagged(registers, **fields) for fields in lacking]
        + [{"flags": registers["flags"] | bit} for bit in (*reserved[:2], reserved[-1])],
        Error.ALIGNMENT: [*misaligned, flagged(registers, addend=Addend.BIAS) | {"c_address": 1}],
        Error.OVERLAP: [{"m": registers["m"] + 1, "d_stride": d.row_bytes - d.bits // 8}],
        Error.READ_SLVERR: [{"b_address": faulty, "b_stride": 0}],
        Error.READ_DECERR: [{"a_address": nowhere(design)}],
        Error.WRITE_SLVERR: [{"d_address": faulty, "d_stride": d.row_bytes}],
        Error.WRITE_DECERR: [{"d_address": nowhere(design)}],
    }
