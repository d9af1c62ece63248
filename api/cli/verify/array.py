"""`macgrid verify array`: a user's whole array against the golden model."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from macgrid.files.interface import read_interface
from macgrid.verify.array.check import COUNT, Verdict, check
from macgrid.verify.dut.simulation import Setup

from ..options import Json
from ..output import print_json, print_table, progress_bar
from ..unit_flags import AnyNan, Parameters, Seed, assignments
from .simulating import JUnit, Waves, outcome_lines, outputs, takes_setup


@takes_setup
def array(
    setup: Setup,
    interface: Annotated[Path, Option(metavar="FILE.toml", help="Its ports, streams and element order.")],
    parameter: Parameters = None,
    count: Annotated[int, Option(metavar="N", help="Ragged products, besides the directed ones.")] = COUNT,
    seed: Seed = 0,
    any_nan: AnyNan = False,
    waves: Waves = None,
    junit: JUnit = None,
    json: Json = False,
) -> None:
    """Check your own array against the golden model, with ragged products, gaps, stalls and resets."""
    described = read_interface(interface)
    parameters = {**described.module.parameters, **assignments("--parameter", parameter)}
    described = replace(described, module=replace(described.module, parameters=parameters))
    fields: dict[str, Any] = {"module": described.module.name, "arithmetic": described.arithmetic.name}
    fields |= {"multipliers": described.multipliers, "seed": seed, "any_nan": any_nan, "backend": setup.backend}

    with outputs(setup, waves, junit) as files, progress_bar() as show:
        show("compiling", None)
        verdict = check(described, files.setup, count, seed, any_nan, partial(show, "checking"))
        lines = [
            ["array", "{module}, {arithmetic}, {multipliers:,} multipliers".format_map(fields)],
            ["tried", "; ".join([f"{verdict.products:,} products with seed {seed}", *verdict.traffic])],
            *_outcome(verdict, waves),
        ]
        files.write_junit("array", fields, verdict.failure, lines)

    if json:
        fields |= {"products": verdict.products, "results": verdict.results, "utilisation": verdict.utilisation}
        fields |= {"matches_golden": verdict.failure is None, "mismatches": verdict.mismatches}
        print_json(fields | {"findings": verdict.findings, "simplest_case": verdict.case, "output": verdict.printed})
    else:
        print_table(lines)
    if verdict.failure:
        raise Exit(1)


def _outcome(verdict: Verdict, waves: Path | None) -> list[list[str]]:
    lines = []
    if verdict.utilisation is not None:
        lines.append(["utilisation", f"{verdict.utilisation:.1%}, simulated on {verdict.steady}"])
    lines += outcome_lines(verdict.failure is None, verdict.summary, verdict.findings)
    if case := verdict.case:
        lines += [["pattern", "none that all of the failures share"]] * (not verdict.findings)
        lines.append(["simplest", case["products"]])
        which = f" of product {case['product']}" * bool(case["product"])
        lines += [[name.upper() + which, case[name]] for name in "abc" if name in case]
        if "element" in case:
            lines += [
                [f"your D{case['element']}", case["unit"] + ", in the padding" * case["padding"]],
                ["golden", case["golden"]],
            ]
        else:
            lines.append(["its fault", case["fault"]])
    if waves is not None:
        lines.append(["waveform", f"{waves}, of {'that case' if case else 'the products that give the utilisation'}"])
    return lines + [["it printed", line] for line in verdict.printed]
