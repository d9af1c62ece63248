"""What a board holds, and the form in which its ROM tells the host."""

import dataclasses
import json
import struct
import zlib
from dataclasses import dataclass
from typing import Any, NoReturn

from macgrid.spec import axi
from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.arrays import WeightStationarySpec
from macgrid.spec.chip import Chip
from macgrid.spec.design import Design
from macgrid.spec.errors import MacgridError
from macgrid.spec.evolving import stored_fields
from macgrid.spec.formats import Format
from macgrid.spec.memory import Memory

VERSION = 2
"""Of the description, the addresses, and the order of a core's streams.

Version 2 adds chips, and the fields `_SINCE_VERSION_2`. A board that has none of those still speaks version 1.
"""
_SINCE_VERSION_2 = ("chip", "epilogue_lanes", *axi.OPTIONS)
PREAMBLE = struct.Struct("<HH")
"""The version, and the bytes that follow."""

_KINDS = {kind.__name__: kind for kind in (Design, Arithmetic, Format, Chip, Memory)}


@dataclass(frozen=True)
class Description:
    """`capacity` is the bytes of an accelerator's or a chip's memory, or the vectors in each of a core's streams.

    With a `chip`, the `design` is its matrix unit.
    """

    board: str
    design: Design
    capacity: int
    clock_mhz: float
    chip: Chip | None = None

    def to_rom(self) -> bytes:
        version = 2 if _later_fields(self) or _later_fields(self.design) else 1
        body = zlib.compress(json.dumps(_fields(self), default=_plain, separators=(",", ":")).encode(), 9)
        return PREAMBLE.pack(version, len(body)) + body + bytes(-len(body) % 4)

    @classmethod
    def from_rom(cls, rom: bytes) -> "Description":
        version, size = PREAMBLE.unpack_from(rom)
        mend = "build its bitstream again with this macgrid"
        if not 1 <= version <= VERSION:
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


def _later_fields(value: Any) -> set[str]:
    """Those that version 1 lacks, and that are not at their defaults."""
    fields = (field for field in dataclasses.fields(value) if field.name in _SINCE_VERSION_2)
    return {field.name for field in fields if getattr(value, field.name) != field.default}


def _fields(value: Any) -> dict[str, Any]:
    values = settled(value) if isinstance(value, Design) else stored_fields(value)
    if isinstance(value, Memory):
        del values["kind"]  # A board's has none, and here that key names the class.
    if isinstance(value, Design | Description):
        for name in set(_SINCE_VERSION_2) - _later_fields(value):
            values.pop(name, None)
    return values


def _plain(value: Any) -> dict[str, Any]:
    return {"kind": type(value).__name__} | _fields(value)


def _rebuilt(fields: dict[str, Any]) -> Any:
    if "pe" in fields:
        fields["pe"] = _OwnPE() if fields["pe"] else None
    return _KINDS[fields.pop("kind")](**fields) if "kind" in fields else fields
