"""The flags that describe a user's dot-product unit, for `verify dot` and `vectors`."""

import re
from pathlib import Path
from typing import Annotated

from typer import Option

from macgrid.spec.design import Design
from macgrid.spec.errors import MacgridError
from macgrid.verify.unit.instance import Unit
from macgrid.verify.unit.interface import Interface

from .options import design_from_flags, flags_for

_OWN_MODULE = "macgrid_pe"

Count = Annotated[int, Option(metavar="N", help="Random dot products, after the directed corners.")]
Seed = Annotated[int, Option(metavar="S", help="Other seeds make other random dot products and gaps.")]
AnyNan = Annotated[bool, Option("--any-nan", help="Accept any NaN where the golden model has one.")]


def unit_from_flags(
    module: Annotated[str, Option(metavar="NAME", help="Your unit's module.")] = _OWN_MODULE,
    arithmetic: Annotated[str | None, Option(metavar="NAME", help="What it computes. See `macgrid list`.")] = None,
    design: Annotated[Path | None, Option(metavar="FILE.toml", help="Take the arithmetic from a design file.")] = None,
    mode: Annotated[str | None, Option(metavar="NAME", help="Which to check, of several arithmetics.")] = None,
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
    tie: Annotated[list[str] | None, Option(metavar="PORT=VALUE", help="Hold another input constant.")] = None,
    parameter: Annotated[
        list[str] | None, Option("--parameter", "-P", metavar="NAME=VALUE", help="Set a parameter of the module.")
    ] = None,
) -> Unit:
    if arithmetic is None and design is None:
        raise MacgridError("say what the unit computes, with --arithmetic NAME or --design FILE.toml")
    if latency is None and module != _OWN_MODULE:
        raise MacgridError(f"give --latency N, the clock cycles that {module} takes; 0 if it is combinational")
    whole: Design = design_from_flags(arithmetic=arithmetic, design=design)
    if mode is None and len(whole.modes) > 1:
        raise MacgridError(f"choose one of {', '.join(each.name for each in whole.modes)} with --mode")
    chosen, latency = whole.mode(mode), whole.pe_spec.stages if latency is None else latency
    interface = Interface(
        chosen,
        latency,
        clk="clk" if clk is None and latency else clk,
        a=a,
        b=b,
        c=None if no_c else c,
        d=d,
        reset=reset,
        reset_n=reset_n,
        valid_in=valid_in,
        valid_out=valid_out,
    )
    ties = {"mode": whole.modes.index(chosen)} if whole.pe_spec.mode_bits else {}
    ties |= {port: _constant(port, value) for port, value in assignments("--tie", tie).items()}
    widths = {side: whole.pe_spec.operand_bits(side) for side in "ab"} | dict.fromkeys("cd", whole.pe_spec.sum_bits)
    spare_bits = {role: width - interface.width(role) for role, width in widths.items()}
    return Unit(module, interface, assignments("--parameter", parameter), ties, spare_bits)


takes_unit = flags_for("unit", unit_from_flags)


def assignments(flag: str, words: list[str] | None, default: str | None = None) -> dict[str, str]:
    """The values of a repeated flag that takes NAME=VALUE. With a `default`, NAME alone will do."""
    found = {}
    for word in words or ():
        name, equals, value = word.partition("=")
        if not equals and default is None:
            raise MacgridError(f"{flag} takes NAME=VALUE, not {word!r}")
        found[name.strip()] = value.strip() if equals or default is None else default
    return found


def _constant(port: str, text: str) -> int:
    """From 5, 0x5 or 0b101, or as Verilog writes it."""
    spelled = re.sub(r"^\d*'([bohd])", lambda base: {"d": "", "h": "0x"}.get(base[1], f"0{base[1]}"), text.lower())
    if not re.fullmatch(r"0|[1-9][0-9]{0,99}|0x[0-9a-f]{1,999}|0b[01]{1,999}|0o[0-7]{1,999}", spelled.replace("_", "")):
        raise MacgridError(f"--tie {port} takes a number such as 1, 0x1F or 2'b10, not {text!r}")
    return int(spelled.replace("_", ""), 0)
