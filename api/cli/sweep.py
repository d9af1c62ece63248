"""`macgrid sweep`: one workload on many designs."""

import re
import sys
from contextlib import closing, nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from macgrid.export.outputs import replacing
from macgrid.files.sweep import VERSION, SweepFile, open_sweep
from macgrid.fpga.devices import RESOURCES, find_device
from macgrid.fpga.tools import find_tool
from macgrid.sim.parallel import MAX_JOBS, Failure, run_all
from macgrid.spec.design import TOPS
from macgrid.spec.errors import MacgridError, warn, whole_number
from macgrid.study.sources import describe_sources
from macgrid.study.sweep.columns import AXES, Row, completed, place
from macgrid.study.sweep.pareto import find_objectives, mark_front, usual_objectives
from macgrid.study.sweep.points import Point, measure

from .options import Json, Report, Scheduler, check_suffix, flags_for
from .output import print_json, print_table, progress_bar
from .sweep_plan import Plan, plan_from_flags, split_lists

_FRONT_SHOWN = 20
_FAILURES_SHOWN = 5


@flags_for("plan", plan_from_flags)
def sweep(
    plan: Plan,
    out: Annotated[Path, Option(metavar="FILE.csv", help="A row for each point. A sweep resumes from it.")],
    pareto: Annotated[
        list[str] | None, Option(metavar="COLUMN,...", help="To minimise.  [default: cycles,multipliers,energy,error]")
    ] = None,
    jobs: Annotated[int | None, Option(metavar="N", help="Points at once.  [default: a core each]")] = None,
    scheduler: Scheduler = None,
    report: Report = None,
    json: Json = False,
) -> None:
    """Run a workload on every combination of the axes, and mark the Pareto front."""
    clock = plan.setup.clock_mhz
    check_suffix("--report", report, ".html", ".htm")
    objectives = _objectives(plan, pareto, clock)
    _check_workers(plan, jobs, scheduler)
    if report is not None and _same(report, out):
        raise MacgridError(f"--report and --out are both {report}; give each a file of its own")

    with nullcontext() if report is None else replacing(report) as page, open_sweep(out, plan.settings) as file:
        file.rows = {key: _completed(row, plan, clock) for key, row in file.rows.items()}
        done = {key for key, row in file.rows.items() if not row["failure"]}
        waiting = [point for point in plan.points if place(point.axes) not in done]
        try:
            _run(waiting, file, plan, clock, jobs, scheduler)
        except KeyboardInterrupt:
            print(f"interrupted; the same command resumes from {out}", file=sys.stderr)
            raise
        finally:
            rows = sorted(file.rows.values(), key=_order)
            mark_front(rows, objectives)
            if rows:
                file.write(rows)
        failed = [row for point in plan.points if (row := file.rows[place(point.axes)])["failure"]]
        if len(failed) == len(plan.points):
            raise MacgridError(f"every point failed, as {out} shows; {_describe(failed[0])}: {failed[0]['failure']}")
        if page is not None:
            from macgrid.study.report import sweep_page

            page.write_text(
                sweep_page(plan.name, rows, objectives, plan.setup.peak), encoding="utf-8", errors="replace"
            )

    _warn(rows)
    counts = {"points": len(plan.points), "computed": len(waiting) - len(failed)}
    counts |= {"reused": len(plan.points) - len(waiting), "failed": len(failed), "kept": len(rows) - len(plan.points)}
    if json:
        about = {"workload": plan.name, "out": str(out), "sweep_format": VERSION, "objectives": objectives}
        about |= {"energy_source": plan.setup.energy.source, "sources": plan.sources}
        print_json(about | counts | {"rows": rows})
    else:
        _print_summary(plan, out, counts, objectives, rows, failed)


def _objectives(plan: Plan, names: list[str] | None, clock: float | None) -> list[str]:
    device = plan.setup.device
    objectives = find_objectives(split_lists(names)) if names else usual_objectives(synthesized=device is not None)
    for name in objectives:
        if name in RESOURCES and device is None:
            raise MacgridError(f"--pareto {name} needs --synth DEVICE")
        if name == "seconds_per_item" and clock is None and not (device and find_device(device).family.nextpnr):
            raise MacgridError(f"--pareto {name} needs --clock MHZ, or --synth with a device that is routed")
        if name in ("scratchpad_built", "bandwidth", "bus_bytes") and not TOPS[plan.setup.fields["top"]].has_memory:
            raise MacgridError(f"--pareto {name} needs --top accelerator")
    return objectives


def _check_workers(plan: Plan, jobs: int | None, scheduler: str | None) -> None:
    if jobs is not None:
        whole_number("--jobs", jobs, 1, MAX_JOBS)
    if scheduler is not None and plan.setup.load_pe:
        raise MacgridError("--pe runs a file on this computer, which a cluster's workers lack; leave out --scheduler")
    if scheduler is None and plan.setup.device:
        for tool in filter(None, ("yosys", find_device(plan.setup.device).family.nextpnr)):
            find_tool(tool)


def _run(
    points: list[Point], file: SweepFile, plan: Plan, clock: float | None, jobs: int | None, scheduler: str | None
) -> None:
    results = run_all(measure, points, jobs=jobs, scheduler=scheduler, group=lambda point: point.hardware)
    made_by = _release()
    with progress_bar() as show, closing(results):
        show(activity := f"running {len(points):,} points", 0)
        for count, (point, result) in enumerate(results, 1):
            figures = {"failure": result.message} if isinstance(result, Failure) else result
            file.add(_completed(point.axes | figures | {"made_by": made_by}, plan, clock))
            show(activity, count / len(points))


def _completed(row: Row, plan: Plan, clock: float | None) -> Row:
    macs = sum(layer.macs for layer in plan.workload(row["batch"]))
    return completed(row, plan.name, macs, clock, describe_sources(plan.sources), plan.setup.peak)


def _release() -> str:
    return f"macgrid {version('macgrid')}"


def _same(one: Path, other: Path) -> bool:
    return one.expanduser().resolve() == other.expanduser().resolve()


def _order(row: Row) -> tuple[Any, ...]:
    sides = [int(side) for side in row["array"].split("x")]
    return sides, *((value is None, value) for value in place(row)[1:])


def _warn(rows: list[Row]) -> None:
    alike: dict[str, list[Row]] = {}  # By their warning without its numbers, so that no kind hides another.
    for row in rows:
        if row["warning"]:
            alike.setdefault(re.sub(r"[\d,.]+", "", row["warning"]), []).append(row)
    for first, *rest in alike.values():
        more = f" (the column `warning` has {len(rest):,} more)" if rest else ""
        warn(f"{_describe(first)}: {first['warning']}{more}")
    if others := sorted({row["made_by"] for row in rows if not row["failure"]} - {_release(), None}):
        warn(f"some rows were made by {' and '.join(others)}; give another --out to make them afresh")


def _describe(row: Row) -> str:
    numbers = [f"{axis} {_show(row[axis])}" for axis, kind in AXES.items() if kind is not str and row[axis] is not None]
    return ", ".join([f"{row['array']} {row['arithmetic']} {row['dataflow']}", *numbers])


def _show(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def _print_summary(
    plan: Plan, out: Path, counts: dict[str, int], objectives: list[str], rows: list[Row], failed: list[Row]
) -> None:
    front = sorted((row for row in rows if row["pareto"]), key=lambda row: row["cycles_per_item"])
    points = "{points:,}: {computed:,} computed, {reused:,} reused, {failed:,} failed".format(**counts)
    lines = [
        ["workload", plan.name],
        ["points", points + f"; {counts['kept']:,} more kept from earlier runs" * bool(counts["kept"])],
        ["method", "; ".join(dict.fromkeys(row["method"] for row in rows if row["method"]))],
        ["sources", describe_sources(plan.sources)],
        ["energy", f"an estimate, from {plan.setup.energy.source}"],
        ["file", str(out)],
        ["Pareto front", f"{len(front):,} of the rows, minimising {', '.join(objectives)}"],
    ]
    print_table(lines)
    print()
    axes = [axis for axis in AXES if any(row[axis] is not None for row in rows)]
    columns = list(dict.fromkeys([*axes, *objectives, "utilization"]))
    print_table([columns, *([_show(row[name]) for name in columns] for row in front[:_FRONT_SHOWN])])
    if len(front) > _FRONT_SHOWN:
        print(f"and {len(front) - _FRONT_SHOWN:,} more, with `pareto` true in the file")
    if failed:
        print(f"\n{len(failed):,} failed. The column `failure` says why, and the same command tries them again:")
        for row in failed[:_FAILURES_SHOWN]:
            print(f"  {_describe(row)}: {row['failure']}")
