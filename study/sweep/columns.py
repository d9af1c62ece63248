"""What a sweep's row holds. The names are those of a stored format, and stay."""

import math
import re
from collections.abc import Mapping
from typing import Any

from macgrid.spec.memory import MemoryOnBus

Row = dict[str, Any]
"""A value for each column, or None."""

AXES: dict[str, type] = {
    **dict.fromkeys(("array", "arithmetic", "dataflow"), str),
    "scratchpad": int,
    "bandwidth": float,
    "batch": int,
    "stages": int,
}
CYCLES = ("computing", "waiting_for_operands", "waiting_to_write", "filling_or_draining")
JOULES = ("estimated_joules_arithmetic", "estimated_joules_scratchpad", "estimated_joules_dram")
MEASURED: dict[str, type] = {
    **dict.fromkeys(("multipliers", "bus_bytes", "scratchpad_built", *CYCLES, "bytes_read", "bytes_written"), int),
    **dict.fromkeys(("relative_error", *JOULES), float),
    **dict.fromkeys(("luts", "ffs", "dsps", "brams"), int),
    "fmax_mhz": float,
}
REMARKS = ("method", "warning", "failure", "made_by")
"""Text that comes with the measurements. Every other column follows from the rest, and is made afresh by each run."""

COLUMNS = (
    *AXES,
    *("pareto", "cycles", "cycles_per_item", "utilization", "clock_mhz", "seconds_per_item", "bytes_per_item"),
    *("estimated_joules", "estimated_joules_per_item", "macs", "bandwidth_each_way"),
    *MEASURED,
    *REMARKS,
    "sources",
    "workload",
)


def place(row: Mapping[str, Any]) -> tuple[Any, ...]:
    """Where the row lies on the axes, which tells it from every other."""
    return tuple(row[axis] for axis in AXES)


def one_line(text: str) -> str:
    """As the file stores text, so that a row is a line."""
    return re.sub(r"[\s\x00-\x1f\x7f\ufeff]+", " ", text).strip()


def rounded(value: float) -> float:
    """To the six digits that a spreadsheet keeps when it saves a CSV file."""
    return float(f"{value:.6g}")


def completed(row: Row, workload: str, macs: int, clock_mhz: float | None, sources: str, peak: float = math.inf) -> Row:
    """With every column, and the figures that follow from the measured ones. `peak` is the DRAM's bytes a cycle."""
    full = dict.fromkeys(COLUMNS) | row | {"workload": workload, "pareto": False}
    if full["failure"]:
        return full
    batch, cycles, joules = row["batch"], sum(row[kind] for kind in CYCLES), sum(row[kind] for kind in JOULES)
    clock_mhz = clock_mhz or row.get("fmax_mhz")
    return (
        full
        | _memory_columns(full, peak)
        | {
            "sources": sources,
            "macs": macs,
            "cycles": cycles,
            "cycles_per_item": cycles / batch,
            "utilization": rounded(macs / (cycles * row["multipliers"])),
            "clock_mhz": clock_mhz,
            "seconds_per_item": clock_mhz and rounded(cycles / batch / clock_mhz / 1e6),
            "bytes_per_item": (row["bytes_read"] + row["bytes_written"]) / batch,
            "estimated_joules": rounded(joules),
            "estimated_joules_per_item": rounded(joules / batch),
        }
    )


def _memory_columns(row: Row, peak: float) -> Row:
    """The bandwidth in effect, and a warning about it if the row was stored without one."""
    if row["bus_bytes"] is None:
        return {}
    memory = MemoryOnBus(row["bandwidth"], bus_bytes=row["bus_bytes"])
    warning = row["warning"]
    if peak > memory.bus_bytes and memory.warning and memory.warning not in (warning or ""):
        warning = "; ".join(filter(None, (warning, memory.warning)))
    return {"bandwidth_each_way": min(memory.each_way, peak), "warning": warning}
