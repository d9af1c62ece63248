"""Interface files: how a user's array takes a product, in TOML."""

import re
from pathlib import Path
from typing import Any

from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.errors import MacgridError, check_keys, one_of, truth, whole_number
from macgrid.verify.array.interface import (
    DIMENSIONS,
    IDLE,
    MARKS,
    MATRICES,
    MAX_STREAMED,
    SIGNALS,
    ArrayInterface,
    Axis,
    Signal,
    Size,
    Stream,
)
from macgrid.verify.dut.module import Module, constant
from macgrid.verify.dut.streams import MAX_DELAY

from .design import arithmetic_from
from .toml import reading

VERSION = 1
_KEYS = ("module", "arithmetic", "padding", "multipliers", "patience")
_CONTROL = ("clock", "reset", "reset_n", "reset_cycles", "reset_recovery", "enable")
_TABLES = ("sizes", "parameters", "ties", "inputs", "outputs")
_TIMING = ("each", "after", "after_previous", "delay")
_MAX_SKEW = 32


def read_interface(path: Path) -> ArrayInterface:
    with reading("interface", path, VERSION) as fields:
        check_keys(fields, _KEYS + _CONTROL + _TABLES)
        if missing := [key for key in ("module", "arithmetic") if key not in fields]:
            raise MacgridError(f"it lacks {' and '.join(missing)}, before its first table")
        if "reset" in fields and "reset_n" in fields:
            raise MacgridError("give either reset or reset_n")
        tables = {name: _table(name, fields.get(name, {})) for name in _TABLES}
        if twice := tables["inputs"].keys() & tables["outputs"].keys():
            raise MacgridError(f"the stream {twice.pop()!r} is under both [inputs] and [outputs]; rename one")
        if not isinstance(arithmetic := arithmetic_from(fields["arithmetic"]), Arithmetic):
            raise MacgridError("give one arithmetic, and choose it in the array with a tie")
        check_keys(tables["sizes"], DIMENSIONS, "sizes")

        ports = {key: _pins(key, fields[key]) for key in ("clock", "reset", "enable") if key in fields}
        if "reset_n" in fields:
            ports["reset"] = "~" + _pins("reset_n", fields["reset_n"])
        given = {
            key: whole_number(key, fields[key], 1, 1 << 30) for key in ("multipliers", "patience") if key in fields
        }
        return ArrayInterface(
            _module(fields["module"], tables["parameters"], tables["ties"]),
            arithmetic,
            {name: _stream(side, name, x) for side in ("inputs", "outputs") for name, x in tables[side].items()},
            {name: _size(name, value) for name, value in tables["sizes"].items()},
            clock=ports.get("clock", "clk"),
            reset=ports.get("reset"),
            reset_cycles=whole_number("reset_cycles", fields.get("reset_cycles", 1), 1, MAX_DELAY),
            reset_recovery=whole_number("reset_recovery", fields.get("reset_recovery", 0), 0, MAX_DELAY),
            enable=ports.get("enable"),
            any_padding=one_of("padding", fields.get("padding", "zero"), ("zero", "any")) == "any",
            given_multipliers=given.get("multipliers"),
            given_patience=given.get("patience"),
        )


def _table(name: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise MacgridError(f"{name} must be a table, as in [{name}], not {value!r}")
    return value


def _module(name: Any, parameters: dict[str, Any], ties: dict[str, Any]) -> Module:
    def spelled(value: Any) -> str:
        return str(int(value) if isinstance(value, bool) else value).strip()

    constants = {port: constant(f"the tie of {port}", spelled(value)) for port, value in ties.items()}
    return Module(spelled(name), {key: spelled(value) for key, value in parameters.items()}, constants)


def _size(name: str, value: Any) -> Size:
    ends = value if isinstance(value, list) else [value, value]
    if len(ends) != 2:
        raise MacgridError(f"{name} is a size such as 8, or the least and the most as in [1, 64], not {value!r}")
    least = whole_number(name, ends[0], 1, MAX_STREAMED)
    return Size(least, whole_number(f"the most of {name}", ends[1], least, MAX_STREAMED))


def _stream(side: str, name: str, table: Any) -> Stream:
    within, is_input = f"{side}.{name}", side == "inputs"
    check_keys(_table(within, table), (*SIGNALS, *_TIMING, *(("idle", "gaps") if is_input else ("rising",))), within)
    try:
        return Stream(
            is_input,
            {kind: _signal(kind, value) for kind, value in table.items() if kind in SIGNALS},
            each=_axes("each", table.get("each", "")),
            after=_names("after", table.get("after", [])),
            after_previous=_names("after_previous", table.get("after_previous", [])),
            delay=whole_number("delay", table.get("delay", 1), 0, MAX_DELAY),
            idle=one_of("idle", table.get("idle", "random" if "valid" in table else "zero"), IDLE),
            gaps=truth("gaps", table.get("gaps", True)),
            rising=truth("rising", table.get("rising", False)),
        )
    except MacgridError as error:
        raise MacgridError(f"under [{within}], {error}") from error


def _signal(kind: str, value: Any) -> Signal:
    table = value if isinstance(value, dict) else {"port": value}
    own = ("order", "skew") if kind in MATRICES else ("skew",) if kind in MARKS else ("offset",)
    check_keys(table, ("port",) if kind == "ready" else ("port", "delay", *own))
    return Signal(
        _pins(kind, table.get("port")),
        _axes("order", table["order"]) if "order" in table else None,
        whole_number("skew", table.get("skew", 0), -_MAX_SKEW, _MAX_SKEW),
        whole_number("delay", table.get("delay", 0), 0, MAX_DELAY),
        whole_number("offset", table.get("offset", 0), -1, MAX_STREAMED),
    )


def _pins(what: str, value: Any) -> str:
    if not (names := _names(what, value)) or not all(names):
        raise MacgridError(f"{what} needs the name of a port")
    return ",".join(names)


def _names(what: str, value: Any) -> tuple[str, ...]:
    names = value if isinstance(value, list) else [value]
    if not all(isinstance(name, str) for name in names):
        raise MacgridError(f"{what} takes a name in quotes, or a list of names, not {value!r}")
    return tuple(name.strip() for name in names)


def _axes(what: str, value: Any) -> tuple[Axis, ...]:
    text = " ".join(_names(what, value)).lower().replace("−", "-")
    found = re.findall(r"(-?)([mnk])(?:/(\d+))?", text)
    if not re.fullmatch(r"([ ,]*-?[mnk](/[1-9]\d{0,2})?)*", text) or len({name for _, name, _ in found}) < len(found):
        raise MacgridError(f'{what} takes m, n or k, each once, as in "k", "m n" or "-k" for falling, not {value!r}')
    return tuple(Axis(name, bool(sign), int(group) if group else None) for sign, name, group in found)
