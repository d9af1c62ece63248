"""The flags that describe a user's dot-product unit, for `verify dot`, `verify probe` and `vectors`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from macgrid.spec.design import Design
from macgrid.spec.errors import MacgridError
from macgrid.verify.dut.module import Module, constant
from macgrid.verify.unit.interface import Interface, Unit

from .options import design_from_flags, flags_for

_OWN_MODULE = "macgrid_pe"

Count = Annotated[int, Option(metavar="N", help="Random dot products, after the directed corners.")]
Seed = Annotated[int, Option(metavar="S", help="Other seeds make other operands, gaps and stalls.")]
AnyNan = Annotated[bool, Option("--any-nan", help="Accept any NaN where the golden model has one.")]
Parameters = Annotated[
    list[str] | None, Option("--parameter", "-P", metavar="NAME=VALUE", help="Set a parameter of the module.")
]

Ports = dict[str, Any]
"""The arguments of `Interface`, but for the arithmetic."""


def module_from_flags(
    module: Annotated[str, Option(metavar="NAME", help="Your unit's module.")] = _OWN_MODULE,
    tie: Annotated[list[str] | None, Option(metavar="PORT=VALUE", help="Hold another input constant.")] = None,
    parameter: Parameters = None,
) -> Module:
    ties = {port: constant(f"--tie {port}", value) for port, value in assignments("--tie", tie).items()}
    return Module(module, assignments("--parameter", parameter), ties)


def pipeline_from_flags(
    latency: Annotated[
        int | None, Option(metavar="N", help="Rising edges from operands to result; 0 if combinational.")
    ] = None,
    clk: Annotated[str | None, Option(metavar="PORT", help="The clock.  [default: clk]")] = None,
    a: Annotated[str, Option(metavar="PORT", help="The lanes of a, lane 0 lowest, and then any scales.")] = "a",
    b: Annotated[str, Option(metavar="PORT", help="The same of b.")] = "b",
    c: Annotated[str, Option(metavar="PORT", help="The addend.")] = "c",
    d: Annotated[str, Option(metavar="PORT", help="The result.")] = "d",
    no_c: Annotated[bool, Option("--no-c", help="There is no addend: the sum starts from zero.")] = False,
    reset: Annotated[str | None, Option(metavar="PORT", help="An active-high reset.")] = None,
    reset_n: Annotated[str | None, Option(metavar="PORT", help="An active-low reset.")] = None,
    valid_in: Annotated[str | None, Option(metavar="PORT", help="High with operands. They then have gaps.")] = None,
    valid_out: Annotated[str | None, Option(metavar="PORT", help="High with a result.")] = None,
) -> Ports:
    return {
        "latency": latency,
        "clk": "clk" if clk is None and latency != 0 else clk,
        "a": a,
        "b": b,
        "c": None if no_c else c,
        "d": d,
        "reset": reset,
        "reset_n": reset_n,
        "valid_in": valid_in,
        "valid_out": valid_out,
    }


@flags_for("pipeline", pipeline_from_flags)
def ports_from_flags(
    pipeline: Ports,
    ready_in: Annotated[str | None, Option(metavar="PORT", help="An output, high when it takes operands.")] = None,
    ready_out: Annotated[str | None, Option(metavar="PORT", help="An input, high to take a result.")] = None,
    first: Annotated[str | None, Option(metavar="PORT", help="High where a sum that it keeps starts.")] = None,
    last: Annotated[str | None, Option(metavar="PORT", help="High where that sum ends, and is the result.")] = None,
    clear: Annotated[str | None, Option(metavar="PORT", help="High for a cycle of its own before each sum.")] = None,
    enable: Annotated[str | None, Option(metavar="PORT", help="While it is low, the unit stands still.")] = None,
    one_at_a_time: Annotated[bool, Option("--one-at-a-time", help="Hold operands until their result.")] = False,
    rising: Annotated[bool, Option("--rising", help="A result is where the valid output rises.")] = False,
    flags: Annotated[
        str | None, Option(metavar="PORT", help="IEEE 754's five flags, or some as in invalid=nv,inexact=nx.")
    ] = None,
) -> Ports:
    handshake = {"ready_in": ready_in, "ready_out": ready_out, "one_at_a_time": one_at_a_time, "rising": rising}
    return pipeline | handshake | {"first": first, "last": last, "clear": clear, "enable": enable, "flags": flags}


@flags_for("subject", module_from_flags)
def _unit_from_flags(
    subject: Module,
    ports: Ports,
    arithmetic: Annotated[str | None, Option(metavar="NAME", help="What it computes. See `macgrid list`.")] = None,
    design: Annotated[Path | None, Option(metavar="FILE.toml", help="Take the arithmetic from a design file.")] = None,
    mode: Annotated[str | None, Option(metavar="NAME", help="Which to check, of several arithmetics.")] = None,
) -> Unit:
    if arithmetic is None and design is None:
        raise MacgridError("say what the unit computes, with --arithmetic NAME or --design FILE.toml")
    may_vary = "ready_in" in ports and ports["valid_in"] and ports["valid_out"]
    if ports["latency"] is None and subject.name != _OWN_MODULE and not may_vary:
        varying = ". If it varies, give --valid-in and --valid-out" * ("ready_in" in ports)
        raise MacgridError(
            f"give --latency N, the clock cycles that {subject.name} takes; 0 if it is combinational{varying}"
        )
    whole: Design = design_from_flags(arithmetic=arithmetic, design=design)
    if mode is None and len(whole.modes) > 1:
        raise MacgridError(f"choose one of {', '.join(each.name for each in whole.modes)} with --mode")
    chosen, pe = whole.mode(mode), whole.pe_spec
    if ports["latency"] is None and subject.name == _OWN_MODULE:
        ports = ports | {"latency": pe.stages}
    interface = Interface(chosen, **ports)
    ties = {"mode": whole.modes.index(chosen)} if pe.mode_bits else {}
    widths = {side: pe.operand_bits(side) for side in "ab"} | dict.fromkeys("cd", pe.sum_bits)
    spare_bits = {role: width - interface.width(role) for role, width in widths.items()}
    return Unit(replace(subject, ties=ties | dict(subject.ties)), interface, spare_bits)


takes_pipelined_unit = flags_for("unit", flags_for("ports", pipeline_from_flags)(_unit_from_flags))
takes_any_unit = flags_for("unit", flags_for("ports", ports_from_flags)(_unit_from_flags))


def assignments(flag: str, words: list[str] | None, default: str | None = None) -> dict[str, str]:
    """The values of a repeated flag that takes NAME=VALUE. With a `default`, NAME alone will do."""
    found = {}
    for word in words or ():
        name, equals, value = word.partition("=")
        if not equals and default is None:
            raise MacgridError(f"{flag} takes NAME=VALUE, not {word!r}")
        found[name.strip()] = value.strip() if equals or default is None else default
    return found
