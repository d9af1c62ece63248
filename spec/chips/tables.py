"""From the tables of a chip file, or from flags, to a `Chip`. A bare number counts cycles, and text has a unit."""

from dataclasses import fields, replace
from typing import Any

from .. import units
from ..chip import Chip
from ..design import Design
from ..errors import MacgridError, check_keys, real_number
from ..formats import Format
from ..link import Link
from ..memory import Memory
from ..pe import PeSpec
from ..sheet import DataSheet, Fit
from ..units import quantity

_OF_A_SHEET = ("like", "peak", "fitted")
KEYS = (*(field.name for field in fields(Chip) if field.name != "sheet"), *_OF_A_SHEET)


def from_table(base: Chip, table: dict[str, Any]) -> Chip:
    """What the table leaves out is as in `base`.

    Another arithmetic brings its own stages, and a DRAM does not keep the bandwidth and latency of a plain memory. A
    real machine's memory and links have clocks of their own, so they keep their speeds when the chip's clock changes.
    """
    check_keys(table, KEYS)
    given = dict(table)
    if isinstance(given.get("clock_mhz"), str):
        given["clock_mhz"] = quantity("clock_mhz", given["clock_mhz"], units.MEGAHERTZ, "1.83 GHz")
    clock = real_number("clock_mhz", given.get("clock_mhz", base.clock_mhz), 0.001, 1e6)
    for name in ("sram", "capacity"):
        if isinstance(size := given.get(name), str):
            given[name] = round(quantity(name, f"{size} B" if size.isdigit() else size, units.BYTES, "80 GiB"))
    memory, link = base.memory, base.link
    if base.sheet and clock != base.clock_mhz:
        speed_up = clock / base.clock_mhz
        memory = replace(memory, bandwidth=memory.bandwidth and memory.bandwidth / speed_up)
        link = _reclocked(link, speed_up)

    given["design"] = _design(base.design, pop_table(given, "design"))
    given["memory"] = _memory(memory, pop_table(given, "memory"), clock)
    given["link"] = _link(link, given["link"], clock, "link") if "link" in given else link
    if of_a_sheet := {name: given.pop(name) for name in _OF_A_SHEET if name in given}:
        parts = replace(base, **{name: given[name] for name in ("cores", "clock_mhz") if name in given})
        pe_cycles = parts.cores * given["design"].rows * given["design"].cols * clock * 1e6
        given["sheet"] = _sheet(base.sheet, of_a_sheet, pe_cycles)
    return replace(base, **given)


def pop_table(given: dict[str, Any], name: str, within: str = "") -> dict[str, Any]:
    table = given.pop(name, {})
    if not isinstance(table, dict):
        raise MacgridError(f"{name} must be a table, under a line that reads [{within}{name}]")
    return dict(table)


def _design(base: Design, table: dict[str, Any]) -> Design:
    own = {field.name: getattr(base, field.name) for field in fields(base)}
    if own["stages"] == PeSpec.of(base.arithmetic).stages:
        own["stages"] = None
    return Design(**own | table)


def _memory(base: Memory, table: dict[str, Any], clock_mhz: float) -> Memory:
    check_keys(table, [field.name for field in fields(Memory)], "memory")
    becomes_dram = table.get("kind") is not None and base.kind is None
    return replace(Memory(channels=base.channels) if becomes_dram else base, **_in_cycles(table, clock_mhz, "memory"))


def _link(base: Link | None, given: object, clock_mhz: float, name: str) -> Link | None:
    if isinstance(given, bool):
        return (base or Link()) if given else None
    if not isinstance(given, dict):
        raise MacgridError(f"{name} must be false, or a table under a line that reads [{name}]")
    check_keys(given, [field.name for field in fields(Link)], name)
    base, table = base or Link(), _in_cycles(given, clock_mhz, name)
    if "between_servers" in table:
        outer = _link(base.between_servers, table["between_servers"], clock_mhz, f"{name}.between_servers")
        table |= {"between_servers": outer} if outer else {"between_servers": None, "server": None}
    return replace(base, **table)


def _in_cycles(table: dict[str, Any], clock_mhz: float, name: str) -> dict[str, Any]:
    table = dict(table)
    if isinstance(table.get("bandwidth"), str):
        rate = quantity(f"{name}.bandwidth", table["bandwidth"], units.BYTES_A_SECOND, "3350 GB/s")
        table["bandwidth"] = rate / clock_mhz / 1e6
    if isinstance(table.get("latency"), str):
        time = quantity(f"{name}.latency", table["latency"], units.MICROSECONDS, "1.5 µs")
        table["latency"] = max(1, round(time * clock_mhz))
    return table


def _reclocked(link: Link | None, speed_up: float) -> Link | None:
    if link is None:
        return None
    speeds: dict[str, Any] = {"bandwidth": link.bandwidth / speed_up, "latency": max(1, round(link.latency * speed_up))}
    return replace(link, **speeds, between_servers=_reclocked(link.between_servers, speed_up))


def _sheet(base: DataSheet | None, given: dict[str, Any], pe_cycles: float) -> DataSheet:
    """`pe_cycles` are those of all PEs in a second."""
    if base is None and "like" not in given:
        raise MacgridError('[peak] and [fitted] are for a chip that stands for a real machine; add like = "its name"')
    sheet = base or DataSheet(like=given["like"])
    peak, fitted = pop_table(given, "peak"), pop_table(given, "fitted")
    sparse = peak.pop("sparse", sheet.sparse)
    rates = dict(sheet.rates)
    for name, rate in peak.items():
        macs = quantity(f"peak.{name}", rate, units.MACS_A_SECOND, "989 TFLOP/s")
        rates[Format.named(name).name] = macs / pe_cycles

    names = {field.name.removesuffix("_us"): field.name for field in fields(Fit)}
    check_keys(fitted, names, "fitted")
    constants = {
        names[key]: value if key == names[key] else quantity(f"fitted.{key}", value, units.MICROSECONDS, "3 µs")
        for key, value in fitted.items()
    }
    like = given.get("like", sheet.like)
    return DataSheet(like=like, rates=tuple(rates.items()), sparse=sparse, fitted=replace(sheet.fitted, **constants))
