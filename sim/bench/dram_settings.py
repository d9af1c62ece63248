"""What the DRAM's controller is told of a `Dram`: its size when it is built, and all the rest when it runs."""

from dataclasses import dataclass
from typing import Self

from amaranth.utils import exact_log2

from macgrid.spec.dram import Dram

from .dram_parts import FRACTION_BITS

LINE_BITS = 40
"""Of a line's number within its channel."""
DISTANCES = ("group", "rank", "channel")
"""What two banks have in common."""

_BANK_NUMBER_BITS = 11  # For the largest `Geometry`.
_TURNS = ("read_to_read", "read_to_write", "write_to_read", "write_to_write", "activate_to_activate")
SETTINGS = (
    *(f"{turn}_in_{distance}" for turn in _TURNS for distance in DISTANCES),
    "four_activates",
    "activate_to_column",
    "activate_to_precharge",
    "read_to_precharge",
    "write_to_precharge",
    "precharge_to_activate",
    "read_to_data",
    "refresh_interval",
    "refresh_to_activate",  # All the above are times.
    "shares_pins",  # A cycle has no room for both a row command and a column command.
    "groups_in_rank",
    "groups_in_channel",
    "row_mask",  # Two lines of one bank are in the same row if they agree in these bits.
    *(f"bank_mask{place}" for place in range(_BANK_NUMBER_BITS)),  # The bit of a line that gives this bit of its bank.
)
_MOST_OVERTAKING = 4096  # Accesses that are served before an older one.


@dataclass(frozen=True)
class Geometry:
    """The room in a controller. The least has room for every kind in `DRAMS`, so they share one build."""

    groups: int = 8
    """Of all ranks together."""
    banks: int = 4
    """In each group."""

    @classmethod
    def of(cls, dram: Dram) -> Self:
        return cls(max(cls.groups, dram.ranks * dram.groups), max(cls.banks, dram.banks))

    @property
    def all_banks(self) -> int:
        return self.groups * self.banks


def dram_settings(dram: Dram, clock_mhz: float, latency: int = 0) -> dict[str, int]:
    """For a bench with this clock. Read data takes `latency` of its cycles more than the DRAM needs."""
    period = (1 << FRACTION_BITS) / dram.periods(clock_mhz)
    settings = {name: round(max(0, periods) * period) for name, periods in delays(dram).items()}
    settings["read_to_data"] += latency << FRACTION_BITS

    unused = [0] * (exact_log2(Geometry.of(dram).banks) - exact_log2(dram.banks))
    bank, group, rank, column = (
        [1 << bit for bit in dram.address_bits(x)] for x in ("bank", "group", "rank", "column")
    )
    masks = [*bank, *unused, *group, *rank, *[0] * _BANK_NUMBER_BITS]
    return settings | {
        "shares_pins": not dram.row_pins and clock_mhz >= dram.clock_mhz,
        "groups_in_rank": dram.groups,
        "groups_in_channel": dram.ranks * dram.groups,
        "row_mask": (1 << LINE_BITS) - 1 - sum(column),
        **{f"bank_mask{place}": masks[place] for place in range(_BANK_NUMBER_BITS)},
    }


def longest_silence(dram: Dram, clock_mhz: float) -> int:
    """More cycles than a controller with work to do can go without taking a request or answering one."""
    return _MOST_OVERTAKING + round((2 * dram.trefi + _MOST_OVERTAKING * dram.longest_access) / dram.periods(clock_mhz))


def delays(dram: Dram) -> dict[str, float]:
    """In the DRAM's periods."""
    burst = dram.burst
    long, short = max(burst, dram.tccd_l), max(burst, dram.tccd_s)
    read_end, write_end = dram.cl + burst, dram.cwl + burst
    turns = {
        "read_to_read": (long, short, burst + dram.trtrs),
        "read_to_write": [max(burst, read_end + dram.trtrs - dram.cwl)] * 3,
        "write_to_read": (write_end + dram.twtr_l, write_end + dram.twtr_s, write_end + dram.trtrs - dram.cl),
        "write_to_write": (long, short, burst),
        "activate_to_activate": (dram.trrd_l, dram.trrd_s, 0),
    }
    return {
        **{f"{turn}_in_{near}": turns[turn][at] for turn in _TURNS for at, near in enumerate(DISTANCES)},
        "four_activates": dram.tfaw,
        "activate_to_column": dram.trcd,
        "activate_to_precharge": dram.tras,
        "read_to_precharge": dram.trtp,
        "write_to_precharge": write_end + dram.twr,
        "precharge_to_activate": dram.trp,
        "read_to_data": read_end,
        "refresh_interval": dram.trefi / dram.ranks,
        "refresh_to_activate": dram.trfc,
    }
