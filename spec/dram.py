"""Kinds of DRAM. Each is a row of timings."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from types import MappingProxyType

from .errors import MacgridError, power_of_two, real_number, truth, whole_number

LINE_BYTES = 64
"""What one read or write command moves."""
LONGEST_REFRESH = 1_000_000
TIMER_BITS = 12
"""The controller counts a bank's delays in this many bits, in cycles of the chip's clock."""
_LEAST_CYCLES_TO_WORK = 16  # Of that clock, between two refreshes.
_ADDRESS_FIELDS = ("column", "bank", "group", "rank")
_MOST_BANKS = 256
_CHECKED = ("hbm2", "ddr4")  # Against DRAMsim3.


@dataclass(frozen=True, kw_only=True)
class Dram:
    """One channel. `tck` is its clock's period in ns, and every other timing is in periods of that clock.

    A line of 64 bytes takes `burst` of them on the data pins. Each of the `ranks` has `groups` of `banks`. `mapping`
    lists the fields of a line's address from the lowest, and the row lies above them. Of a pair of timings, `_s` holds
    between groups and `_l` within one. `trtrs` is the gap on the pins between ranks, and from a read to a write.
    With `row_pins`, as in HBM, a row command and a column command may share a period.
    """

    tck: float
    burst: int
    ranks: int = 1
    groups: int
    banks: int
    page_bytes: int
    mapping: tuple[str, ...] = _ADDRESS_FIELDS
    row_pins: bool = False
    cl: int
    cwl: int
    trcd: int
    trp: int
    tras: int
    tccd_s: int
    tccd_l: int
    trrd_s: int
    trrd_l: int
    twtr_s: int
    twtr_l: int
    tfaw: int
    twr: int
    trtp: int
    trtrs: int = 2
    trfc: int
    trefi: int

    def __post_init__(self) -> None:
        period = real_number("tck", self.tck, 0.01, 100, " ns")
        given = vars(self)
        checked = {name: power_of_two(name, given[name], 1, 16) for name in ("ranks", "groups", "banks")}
        checked["page_bytes"] = power_of_two("page_bytes", self.page_bytes, LINE_BYTES, 1 << 20)
        checked["row_pins"] = truth("row_pins", self.row_pins)
        checked["burst"] = whole_number("burst", self.burst, 1, 1000)
        checked |= {name: whole_number(name, given[name], 0, LONGEST_REFRESH) for name in ("trfc", "trefi")}
        others = (field.name for field in fields(self) if field.name not in ("tck", "mapping", *checked))
        checked |= {name: whole_number(name, given[name], 0, 1000) for name in others}
        given.update(checked, tck=period, mapping=_checked_mapping(self.mapping))

        if self.ranks * self.groups * self.banks > _MOST_BANKS:
            raise MacgridError(f"a channel has at most {_MOST_BANKS} banks: ranks × groups × banks")
        least_trefi = self.trfc + 2 * self.ranks * (
            self.longest_access + self.groups * self.banks + _LEAST_CYCLES_TO_WORK
        )
        if self.trefi < least_trefi:
            raise MacgridError(
                f"a trefi of {self.trefi:,} leaves no time between refreshes; give {least_trefi:,} or more"
            )

    @property
    def name(self) -> str | None:
        """In `DRAMS`. Users' own timings have none."""
        return next((name for name, dram in DRAMS.items() if dram == self), None)

    @property
    def is_validated(self) -> bool:
        return self.name in _CHECKED

    @property
    def clock_mhz(self) -> float:
        return 1000 / self.tck

    @property
    def longest_access(self) -> int:
        """More periods than it takes to open a row, use it once, and close it."""
        opening = max(self.trrd_s, self.trrd_l, self.tfaw) + max(self.trcd, self.tras)
        turning = max(self.tccd_s, self.tccd_l, self.twtr_s, self.twtr_l, self.trtrs)
        return opening + turning + max(self.cl, self.cwl) + self.burst + max(self.twr, self.trtp) + self.trp

    def periods(self, clock_mhz: float) -> float:
        """How many pass in one cycle of another clock."""
        return self.clock_mhz / clock_mhz

    def peak(self, clock_mhz: float) -> float:
        """The bytes on the pins in one cycle of another clock."""
        return LINE_BYTES / self.burst * self.periods(clock_mhz)

    def check_clock(self, clock_mhz: float) -> None:
        """Refuse a clock at which the controller cannot keep these timings."""
        longest_delay = max(self.trcd, self.tras, self.trp, self.trtp, self.cwl + self.burst + self.twr)
        most = self.clock_mhz * ((1 << TIMER_BITS) - 2) / longest_delay
        least_cycles = self.groups * self.banks + _LEAST_CYCLES_TO_WORK  # A refresh closes a bank a cycle.
        least = self.clock_mhz * least_cycles / min(self.trefi - self.trfc, self.trefi / self.ranks)
        if not least <= clock_mhz <= most:
            raise MacgridError(f"{self} needs a clock from {least:,.1f} to {most:,.0f} MHz, not {clock_mhz:,g}")

    def address_bits(self, field: str) -> range:
        """Where a field of the `mapping` lies in a line's number."""
        counts = {"column": self.page_bytes // LINE_BYTES, "bank": self.banks, "group": self.groups, "rank": self.ranks}
        widths = [counts[name].bit_length() - 1 for name in self.mapping[: self.mapping.index(field) + 1]]
        return range(sum(widths[:-1]), sum(widths))

    def __str__(self) -> str:
        if self.name is None:
            return "DRAM with your own timings"
        return self.name if self.is_validated else f"{self.name} (not validated)"


def _checked_mapping(mapping: object) -> tuple[str, ...]:
    if not isinstance(mapping, list | tuple) or sorted(map(str, mapping)) != sorted(_ADDRESS_FIELDS):
        raise MacgridError(f"mapping must be a list of {', '.join(_ADDRESS_FIELDS)} in any order, not {mapping!r}")
    return tuple(mapping)


_GROUPS_FIRST = ("group", "column", "bank", "rank")  # Neighbouring lines then need only the short tCCD.

# fmt: off
DRAMS: Mapping[str, Dram] = MappingProxyType(
    {
        # 128 bits at 2 Gb/s a pin.
        "hbm2": Dram(
            tck=1, burst=2, groups=4, banks=4, page_bytes=2048, row_pins=True,
            cl=14, cwl=4, trcd=14, trp=14, tras=34, tccd_s=1, tccd_l=2, trrd_s=4, trrd_l=6, twtr_s=6, twtr_l=8,
            tfaw=30, twr=16, trtp=5, trfc=260, trefi=3900,
        ),
        # 64 bits at 3.2 Gb/s a pin.
        "ddr4": Dram(
            tck=0.63, burst=4, ranks=2, groups=4, banks=4, page_bytes=8192, mapping=_GROUPS_FIRST,
            cl=22, cwl=16, trcd=22, trp=22, tras=52, tccd_s=4, tccd_l=8, trrd_s=4, trrd_l=8, twtr_s=4, twtr_l=12,
            tfaw=34, twr=24, trtp=12, trtrs=1, trfc=560, trefi=12480,
        ),
        # 64 bits at 6.4 Gb/s a pin: two pseudo-channels in step. After Ramulator 2, which guesses most of them.
        "hbm3": Dram(
            tck=0.625, burst=2, groups=4, banks=4, page_bytes=2048, mapping=_GROUPS_FIRST, row_pins=True,
            cl=20, cwl=10, trcd=31, trp=26, tras=45, tccd_s=2, tccd_l=4, trrd_s=4, trrd_l=5, twtr_s=7, twtr_l=10,
            tfaw=24, twr=33, trtp=9, trfc=416, trefi=6240,
        ),
        # 16 bits at 6.4 Gb/s a pin, with bank groups. After Ramulator 2; a line is two of its bursts.
        "lpddr5": Dram(
            tck=1.25, burst=4, groups=4, banks=4, page_bytes=2048, mapping=_GROUPS_FIRST,
            cl=17, cwl=9, trcd=15, trp=15, tras=34, tccd_s=4, tccd_l=8, trrd_s=4, trrd_l=4, twtr_s=5, twtr_l=10,
            tfaw=16, twr=28, trtp=6, trfc=168, trefi=3125,
        ),
    }
)
# fmt: on
