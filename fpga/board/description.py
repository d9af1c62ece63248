"""What a board holds, and the form in which its ROM tells the host."""

import dataclasses
import json
import struct
import zlib
from dataclasses import dataclass
from typing import Any, NoReturn

from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.arrays import WeightStationarySpec
from macgrid.spec.design import Design
from macgrid.spec.errors import MacgridError
from macgrid.spec.formats import Format

VERSION = 1
"""Of the description, the addresses, and the order of a core's streams."""
PREAMBLE = struct.Struct("<HH")
"""The version, and the bytes that follow."""

_KINDS = {kind.__name__: kind for kind in (Design, Arithmetic, Format)}


@dataclass(frozen=True)
class Description:
    """`capacity` is the bytes of an accelerator's memory, or the vectors that each of a core's streams holds."""

    board: str
    design: Design
    capacity: int
    clock_mhz: float

    def to_rom(self) -> bytes:
        body = zlib.compress(json.dumps(vars(self), default=_plain, separators=(",", ":")).encode(), 9)
        return PREAMBLE.pack(VERSION, len(body)) + body + bytes(-len(body) % 4)

    @classmethod
    def from_rom(cls, rom: bytes) -> "Description":
        version, size = PREAMBLE.unpack_from(rom)
        mend = "build its bitstream again with this macgrid"
        if version != VERSION:
            raise MacgridError(f"the board speaks version {version}, and this macgrid version {VERSION}; {mend}")
        try:
            return cls(**json.loads(zlib.decompress(rom[PREAMBLE.size :][:size]), object_hook=_rebuilt))
        except (TypeError, KeyError, ValueError, zlib.error) as error:
            raise MacgridError(f"cannot understand the board's description of itself ({error}); {mend}") from error


class _OwnPE:
    """Stands for a user's PE. The host needs to know only that there is one, as it changes the order of the streams."""

    def elaborate(self, platform: object) -> NoReturn:
        raise MacgridError("a board does not carry the source of its PE")


def settled(design: Design) -> dict[str, Any]:
    """The design's fields with its defaults worked out, as a later macgrid may choose others."""
    values = {field.name: getattr(design, field.name) for field in dataclasses.fields(design)}
    values["pe"] = design.pe is not None
    if isinstance(design.array, WeightStationarySpec):
        values["accumulator_depth"] = design.array.accumulator
    if design.traits.has_memory:
        values["bus_bits"] = 8 * design.accelerator.bus_bytes
    return values


def _plain(value: Any) -> dict[str, Any]:
    return {"kind": type(value).__name__} | (settled(value) if isinstance(value, Design) else vars(value))


def _rebuilt(fields: dict[str, Any]) -> Any:
    if "pe" in fields:
        fields["pe"] = _OwnPE() if fields["pe"] else None
    return _KINDS[fields.pop("kind")](**fields) if "kind" in fields else fields
