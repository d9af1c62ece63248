"""How commands speak: a report or JSON on standard output, progress on standard error, and a result in a file."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn, TimeRemainingColumn

from macgrid.golden.codes import Array
from macgrid.spec.chip import Chip
from macgrid.spec.design import Design
from macgrid.spec.memory import MemoryOnBus
from macgrid.study.trace import format_table

_QUIET_SECONDS = 10  # Without a terminal, progress is a line this often.


def print_json(fields: Mapping[str, Any]) -> None:
    """A figure that is not finite becomes null, as JSON has no other word for it."""
    print(json.dumps(json.loads(json.dumps(fields), parse_constant=lambda _: None), indent=2))


def print_table(rows: list[list[str]]) -> None:
    print(format_table(rows))


def block_tree(sizes: Mapping[str, float], parent: str = "") -> list[tuple[str, str]]:
    """An indented name for each dotted path, with the largest block first and the blocks inside it below."""
    lines = []
    for path in sorted((path for path in sizes if path.rpartition(".")[0] == parent), key=lambda path: -sizes[path]):
        lines += [("  " * path.count(".") + path.rpartition(".")[2], path), *block_tree(sizes, path)]
    return lines


def write_array(path: Path, suffix: str, values: Array) -> None:
    """Write a matrix as `.npy`, or else as CSV."""
    if values.dtype.type.__module__ != "numpy":
        values = values.astype(np.float32)  # Exact, and plain NumPy can load it.
    with path.open("wb") as file:
        if suffix == ".npy":
            np.save(file, values)
        else:
            for row in values:
                line = ",".join(map(repr, row.tolist()))
                file.write(f"{line}\n".encode())


def design_fields(design: Design) -> dict[str, Any]:
    fields = {name: getattr(design, name) for name in ("rows", "cols", "lanes", "dataflow", "top", "stages", "sparse")}
    return {"arithmetic": design.name, **fields}


def chip_fields(chip: Chip | None) -> dict[str, Any]:
    if chip is None:
        return {}
    sizes = {name: getattr(chip, name) for name in ("cores", "vector_lanes", "sram", "capacity")}
    return {"chip": sizes | {"bus_bytes": chip.hardware.bus_bytes, "like": chip.sheet and chip.sheet.like}}


def memory_fields(memory: MemoryOnBus | None) -> dict[str, Any] | None:
    if memory is None:
        return None
    rates = {"bandwidth_each_way": memory.each_way, "bandwidth_both_ways": memory.both_ways}
    return asdict(memory) | rates | {"validated": memory.dram and memory.dram.is_validated}


def memory_line(memory: MemoryOnBus) -> list[str]:
    latency = f"a latency of {memory.latency:,} cycles" + " besides the DRAM's own" * bool(memory.dram)
    return ["memory", f"{memory.in_effect}, with {latency}"]


def memory_counter_lines(counters: Mapping[str, int]) -> list[list[str]]:
    """For those of a memory's counters that there are."""
    lines = []
    if commands := counters.get("row_hits", 0) + counters.get("row_misses", 0):
        lines.append(["row hits", f"{counters['row_hits']:,} of {commands:,} ({counters['row_hits'] / commands:.1%})"])
    moved = [count for name, count in counters.items() if name.startswith("channel_")]
    if len(moved) > 1 and any(moved):
        lines.append(["channels", ", ".join(f"{count / sum(moved):.1%}" for count in moved) + " of the bytes"])
    return lines


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float | None], None]]:
    """Yield a function that shows what is going on and, where that is known, what share of it is done."""
    console = Console(stderr=True)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with Progress(
        *columns,
        TimeElapsedColumn(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    ) as bar:
        started = spoke = bar.get_time()

        def show(activity: str, share: float | None) -> None:
            nonlocal spoke
            if not bar.tasks or bar.tasks[-1].description != activity:
                for task in bar.task_ids:
                    bar.remove_task(task)
                if bar.disable and bar.get_time() > started + _QUIET_SECONDS and share is None:
                    console.print(activity, markup=False, highlight=False)
                bar.add_task(activity, total=None if share is None else 1)
            bar.update(bar.task_ids[-1], completed=share)
            if bar.disable and share is not None and bar.get_time() > spoke + _QUIET_SECONDS:
                spoke = bar.get_time()
                console.print(f"{activity}: {share:.0%}", markup=False, highlight=False)

        yield show
