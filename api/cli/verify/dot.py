"""`macgrid verify dot`: a user's own Verilog unit against the golden model."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from macgrid.spec.errors import whole_number
from macgrid.verify.dut.simulation import Setup
from macgrid.verify.dut.streams import MAX_DELAY
from macgrid.verify.unit.check import Options, Verdict, check
from macgrid.verify.unit.interface import Unit
from macgrid.verify.unit.schedule import COUNT, stimulus

from ..options import Json
from ..output import print_json, print_table, progress_bar
from ..unit_flags import AnyNan, Count, Seed, takes_any_unit
from .simulating import JUnit, Waves, outcome_lines, outputs, takes_setup


@takes_setup
@takes_any_unit
def dot(
    setup: Setup,
    unit: Unit,
    count: Count = COUNT,
    seed: Seed = 0,
    any_nan: AnyNan = False,
    reset_cycles: Annotated[int | None, Option(metavar="N", help="The length of a reset in mid-stream.")] = None,
    waves: Waves = None,
    junit: JUnit = None,
    json: Json = False,
) -> None:
    """Check your own MAC or dot-product unit against the golden model."""
    if reset_cycles is not None:
        whole_number("--reset-cycles", reset_cycles, 1, MAX_DELAY)
    interface = unit.interface
    dots = stimulus(interface.arithmetic, count, seed)
    fields: dict[str, Any] = {"module": unit.module.name, "arithmetic": interface.rules.name}
    fields |= {"latency": interface.latency, "seed": seed, "dots": len(dots), "any_nan": any_nan}
    fields |= {"backend": setup.backend}

    with outputs(setup, waves, junit) as files, progress_bar() as show:
        show("compiling", None)
        verdict = check(unit, files.setup, dots, Options(seed, any_nan, reset_cycles), partial(show, "checking"))
        latency = "a latency that may vary" if interface.latency is None else f"latency {interface.latency}"
        lines = [
            ["unit", f"{unit.module.name}, {interface.rules.name}, {latency}"],
            ["dots", f"{len(dots) - count:,} directed, and {count:,} random with seed {seed}"],
            *map(list, verdict.tried.items()),
            *_outcome(verdict, waves),
        ]
        files.write_junit("dot", fields, None if verdict.passed else verdict.summary, lines)

    if json:
        fields |= {"matches_golden": verdict.passed, "mismatches": verdict.mismatches, "findings": verdict.findings}
        fields |= {"matching_latency": verdict.latency, "simplest_case": verdict.case}
        print_json(fields | {"tried": verdict.tried, "output": verdict.printed})
    else:
        print_table(lines)
    if not verdict.passed:
        raise Exit(1)


def _outcome(verdict: Verdict, waves: Path | None) -> list[list[str]]:
    lines = outcome_lines(verdict.passed, verdict.summary, verdict.findings)
    if case := verdict.case:
        lines += [["pattern", "none that all of the failures share"]] * (not verdict.findings)
        lines += [["simplest", case["operands"]], ["your d", case["unit"]], ["golden", case["golden"]]]
    if waves is not None:
        lines.append(["waveform", f"{waves}, with that d at {case['time_ns']:,} ns" if case else str(waves)])
    return lines + [["it printed", line] for line in verdict.printed]
