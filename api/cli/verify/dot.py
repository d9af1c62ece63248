"""`macgrid verify dot`: a user's own Verilog unit against the golden model."""

import math
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from macgrid.export.outputs import replacing
from macgrid.files.disk import read_input
from macgrid.spec.errors import MacgridError
from macgrid.verify.junit import Entry
from macgrid.verify.junit import junit as junit_xml
from macgrid.verify.unit.check import PATIENCE, check
from macgrid.verify.unit.instance import Unit
from macgrid.verify.unit.job import Verdict
from macgrid.verify.unit.schedule import COUNT, stimulus
from macgrid.verify.unit.sources import Sources

from ..options import Json, check_suffix
from ..output import print_json, print_table, progress_bar
from ..unit_flags import AnyNan, Count, Seed, assignments, takes_unit


@takes_unit
def dot(
    files: Annotated[list[Path], Argument(metavar="FILE.v...", help="Verilog or SystemVerilog, packages first.")],
    unit: Unit,
    include: Annotated[
        list[Path] | None, Option("--include", "-I", metavar="DIR", help="Look for `include files here.")
    ] = None,
    define: Annotated[
        list[str] | None, Option("--define", "-D", metavar="NAME[=VALUE]", help="Define a macro.")
    ] = None,
    count: Count = COUNT,
    seed: Seed = 0,
    any_nan: AnyNan = False,
    timeout: Annotated[float, Option(metavar="SECONDS", help="A cycle that takes this long is a hang.")] = PATIENCE,
    waves: Annotated[Path | None, Option(metavar="FILE.vcd", help="Record the run's waveforms.")] = None,
    junit: Annotated[Path | None, Option(metavar="FILE.xml", help="Write the result as JUnit XML.")] = None,
    json: Json = False,
) -> None:
    """Check your own MAC or dot-product unit against the golden model, with cocotb on Icarus."""
    if not 0 < timeout < math.inf:
        raise MacgridError(f"--timeout must be more than 0 seconds, not {timeout}")
    check_suffix("--waves", waves, ".vcd")
    check_suffix("--junit", junit, ".xml")
    files, folders = ([path.expanduser() for path in paths] for paths in (files, include or []))
    sources = Sources(files, read_input, folders, assignments("--define", define, "1"))
    interface, started = unit.interface, time.perf_counter()
    dots = stimulus(interface.arithmetic, count, seed)
    fields = {"module": unit.module, "arithmetic": interface.rules.name, "latency": interface.latency}
    fields |= {"seed": seed, "dots": len(dots), "any_nan": any_nan}

    with ExitStack() as stack:
        vcd, xml = (path and stack.enter_context(replacing(path)) for path in (waves, junit))
        (show := stack.enter_context(progress_bar()))("compiling", None)
        progress = partial(show, "checking")
        verdict, printed = check(
            unit, sources, dots, seed=seed, any_nan=any_nan, waves=vcd, patience=timeout, progress=progress
        )
        lines = [
            ["unit", "{module}, {arithmetic}, latency {latency}".format_map(fields)],
            ["dots", f"{len(dots) - count:,} directed, and {count:,} random with seed {seed}"],
            *_outcome(verdict, printed, waves),
        ]
        if xml is not None:
            fault, details = None if verdict.passed else verdict.summary, "\n".join(map(": ".join, lines))
            entry = Entry("dot", unit.module, time.perf_counter() - started, fault, details)
            xml.write_bytes(junit_xml("macgrid verify dot", fields, [entry]))

    if json:
        fields |= {"matches_golden": verdict.passed, "mismatches": verdict.mismatches, "findings": verdict.findings}
        print_json(fields | {"matching_latency": verdict.latency, "simplest_case": verdict.case, "output": printed})
    else:
        print_table(lines)
    if not verdict.passed:
        raise Exit(1)


def _outcome(verdict: Verdict, printed: list[str], waves: Path | None) -> list[list[str]]:
    lines = [["passed" if verdict.passed else "FAILED", verdict.summary]]
    lines += [["pattern", text] for text in verdict.findings.values()]
    if "NaN bits" in verdict.findings:
        lines.append(["hint", "--any-nan accepts any NaN for a NaN"])
    if case := verdict.case:
        lines += [["pattern", "none that all of the failures share"]] * (not verdict.findings)
        lines += [["simplest", case["operands"]], ["your d", case["unit"]], ["golden", case["golden"]]]
    if waves is not None:
        lines.append(["waveform", f"{waves}, with that d at {case['time_ns']:,} ns" if case else str(waves)])
    return lines + [["it printed", line] for line in printed]
