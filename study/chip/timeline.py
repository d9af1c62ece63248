"""When each unit worked, and on what."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from macgrid.spec.commands import Unit

from ..sources import PERFORMANCE_MODEL, SIMULATED


class Slice(NamedTuple):
    unit: Unit
    start: int
    end: int
    module: str
    kind: str


def perfetto_json(slices: Iterable[Slice], clock_mhz: float, *, simulated: bool) -> str:
    """In Chrome's Trace Event format, with a thread for each unit. Its times are in microseconds."""

    def name_event(kind: str, name: str, thread: int = 0) -> dict[str, Any]:
        return {"ph": "M", "name": f"{kind}_name", "pid": 1, "tid": thread, "args": {"name": name}}

    events = [name_event("process", f"macgrid chip ({SIMULATED if simulated else PERFORMANCE_MODEL})")]
    events += [name_event("thread", unit.name.lower(), 2 + unit) for unit in Unit]
    for unit, start, end, module, kind in slices:
        # Perfetto rounds both to nanoseconds, and drops a slice that then reaches into the next.
        first, last = (round(1000 * cycle / clock_mhz) for cycle in (start, end))
        times = {"ts": first / 1000, "dur": (last - first) / 1000, "args": {"start": start, "cycles": end - start}}
        events.append({"ph": "X", "name": module or kind, "cat": kind, "pid": 1, "tid": 2 + unit, **times})
    return json.dumps({"traceEvents": events, "displayTimeUnit": "ns"})
