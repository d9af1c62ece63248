"""The preset chips. Those that are like real machines are chip files, which lie beside this module."""

import tomllib
from collections.abc import Mapping
from importlib.resources import files
from types import MappingProxyType

from ..chip import Chip
from ..design import Design
from ..errors import one_of
from ..memory import Memory
from .tables import from_table

FROM_DATA_SHEETS = ("tpu-v4", "a100", "h100")
_EDGE = Chip(Design("bf16", 32, 32))
_TINY = Chip(
    Design("int8", 8, 8),
    vector_lanes=2,
    sram=128 << 10,
    clock_mhz=75,
    memory=Memory(bandwidth=8, latency=20),
    link=None,
    float_lanes=False,
    epilogue_lanes=2,
    compact=True,
    address_bits=32,
)


def chip_file(name: str) -> str:
    return (files(__name__) / f"{one_of('chip file', name, FROM_DATA_SHEETS)}.toml").read_text("utf-8")


def _from_file(name: str) -> Chip:
    table = tomllib.loads(chip_file(name))
    del table["version"]
    return from_table(_EDGE, table)


CHIPS: Mapping[str, Chip] = MappingProxyType(
    {"edge": _EDGE, "tiny": _TINY} | {name: _from_file(name) for name in FROM_DATA_SHEETS}
)


def find_chip(chip: Chip | str) -> Chip:
    return chip if isinstance(chip, Chip) else CHIPS[one_of("chip", chip, CHIPS)]
