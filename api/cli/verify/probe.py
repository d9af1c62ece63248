"""`macgrid verify probe`: which arithmetic a user's unit has."""

import json as json_text
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from macgrid.export.outputs import replacing
from macgrid.files.design import VERSION
from macgrid.spec.errors import MacgridError
from macgrid.spec.formats import Format
from macgrid.verify.dut.module import Module
from macgrid.verify.dut.simulation import Setup
from macgrid.verify.probe import unit
from macgrid.verify.probe.candidates import table
from macgrid.verify.probe.search import Identity

from ..options import Json, check_suffix, flags_for
from ..output import print_json, progress_bar
from ..unit_flags import Count, Ports, Seed, module_from_flags, ports_from_flags
from .simulating import takes_setup


@takes_setup
@flags_for("subject", module_from_flags)
@flags_for("ports", ports_from_flags)
def probe(
    setup: Setup,
    inputs: Annotated[str, Option("--input", metavar="FORMAT[,FORMAT]", help="Of a, and of b if that differs.")],
    subject: Module,
    ports: Ports,
    output: Annotated[str | None, Option(metavar="FORMAT", help="Of c and d.  [default: fp32 or int32]")] = None,
    scale: Annotated[str | None, Option(metavar="FORMAT", help="Of the block scales, if it has any.")] = None,
    count: Count = unit.COUNT,
    seed: Seed = 0,
    out: Annotated[Path | None, Option(metavar="FILE.toml", help="Write the table as a design file.")] = None,
    json: Json = False,
) -> None:
    """Find out which arithmetic your own unit has, and print its table for a design file."""
    check_suffix("--out", out, ".toml")
    if len(names := inputs.split(",")) > 2:
        raise MacgridError(f"--input takes the format of a, and then that of b, not {inputs!r}")
    a, b = Format.named(names[0]), Format.named(names[-1])
    sums = Format.named(output or ("int32" if a.is_integer else "fp32"))
    formats = unit.Formats(a, b, sums, None if scale is None else Format.named(scale))

    with nullcontext() if out is None else replacing(out) as draft:
        with progress_bar() as show:
            show("compiling", None)
            found, latency = unit.probe(subject, ports, formats, setup, count, seed, lambda text: show(text, None))
        fields = _fields(found) | {"module": subject.name, "latency": latency, "seed": seed}
        text = "\n".join([*(f"# {line}" for line in _remarks(fields)), *_toml("arithmetic", table(found.arithmetic))])
        if json:
            print_json(fields)
        else:
            print(text)
        if found.mismatches:
            raise Exit(1)
        if draft is not None:
            draft.write_text(f"version = {VERSION}\n\n{text}\n", "utf-8")


def _fields(found: Identity) -> dict[str, Any]:
    own = table(found.arithmetic.via or found.arithmetic)
    undecided: dict[str, list[Any]] = {}
    for other in (table(each.via or each) for each in found.alike):
        for key in (key for key in other if other[key] != own.get(key)):
            undecided[key] = list(dict.fromkeys([*undecided.get(key, ()), other[key]]))
    return {
        "arithmetic": None if found.mismatches else table(found.arithmetic),
        "nearest": table(found.arithmetic),
        "dots": len(found.answers.words),
        "mismatches": found.mismatches,
        "other_nan": not found.mismatches and bool(found.answers.wrong(found.arithmetic, any_nan=False).any()),
        "presets": found.presets,
        "undecided": undecided,
    }


def _remarks(fields: dict[str, Any]) -> list[str]:
    name = fields["module"] + ("" if fields["latency"] is None else f", with latency {fields['latency']},")
    if fields["mismatches"]:
        return [
            f"No arithmetic that macgrid can describe matches {fields['module']}.",
            f"The nearest is below, and differs in {fields['mismatches']:,} of {fields['dots']:,} dot products.",
            "Save this output as FILE.toml, and `macgrid verify dot --design FILE.toml` says what they share.",
        ]
    lines = [f"{name} matches this table in all {fields['dots']:,} dot products that were tried."]
    if fields["other_nan"]:
        lines.append("Its NaNs have other bits than the golden model's, so check it with --any-nan.")
    if fields["presets"]:
        lines.append(f"These presets match too: {', '.join(fields['presets'])}.")
    for key, values in fields["undecided"].items():
        is_run = len(values) > 2 and isinstance(values[0], int) and values[-1] - values[0] == len(values) - 1
        listed = f"{values[0]} to {values[-1]}" if is_run else " or ".join(map(json_text.dumps, values))
        lines.append(f"No dot product that was tried tells it from {key} = {listed}.")
    return lines


def _toml(name: str, fields: dict[str, Any]) -> list[str]:
    """JSON spells these values as TOML does."""
    lines = [f"[{name}]", *(f"{key} = {json_text.dumps(value)}" for key, value in fields.items() if key != "via")]
    return [*lines, "", *_toml(f"{name}.via", fields["via"])] if "via" in fields else lines
