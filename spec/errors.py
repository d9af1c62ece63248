"""What macgrid raises and warns, and the checks that several descriptions share."""

import difflib
import importlib.util
import operator
import shlex
import sys
import warnings
from collections.abc import Collection, Iterable
from numbers import Real
from typing import Any


class MacgridError(ValueError):
    """Bad input or a missing tool. The message names the value and the mend."""


class Misbehaviour(MacgridError):
    """A simulated design hung, broke a protocol, or put out X."""


class MacgridWarning(UserWarning):
    """The input was usable, but something in it was lost, such as values too large for the format."""


_PASSED_OVER = ("macgrid.", "functools")


def warn(message: str) -> None:
    """The warning points at the user's own call."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_PASSED_OVER):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, MacgridWarning, stacklevel=level)


def require_extra(what: str, extra: str, *modules: str) -> None:
    """Name the extra that brings these modules, if one is missing."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise MacgridError(f"{what} needs {module}, from the extra `{extra}`; run {install_command(extra)}")


def install_command(extra: str) -> str:
    """pip takes the extra from the installed macgrid, so this serves a clone and a wheel alike."""
    return shlex.join([sys.executable, "-m", "pip", "install", f"macgrid[{extra}]"])


def whole_number(what: str, value: Any, least: int, most: int) -> int:
    """Return `value` as an int, if it is a whole number from `least` to `most`."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or not least <= operator.index(value) <= most:
        raise MacgridError(f"{what} must be a whole number from {least:,} to {most:,}, not {value!r}")
    return operator.index(value)


def real_number(what: str, value: Any, least: float, most: float, unit: str = "") -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= float(value) <= most:
        given = f"the text {value!r}" if isinstance(value, str) else repr(value)
        raise MacgridError(f"{what} must be from {least:,.10g} to {most:,.10g}{unit}, not {given}")
    return float(value)


def check_keys(table: Iterable[str], known: Collection[str], within: str = "") -> None:
    for key in table:
        if key not in known:
            place = f" under [{within}]" if within else ""
            raise MacgridError(f"unknown key {key!r}{place}; the keys here are {', '.join(sorted(known))}")


def power_of_two(what: str, value: Any, least: int, most: int) -> int:
    if (number := whole_number(what, value, least, most)) & number - 1:
        raise MacgridError(f"{what} must be a power of two, not {number}")
    return number


def truth(what: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise MacgridError(f"{what} must be true or false, not {value!r}")
    return value


def one_of(what: str, name: Any, choices: Collection[str]) -> str:
    """Return the choice that `name` spells, in any case, with hyphens or underscores."""
    spelled = name.strip().lower() if isinstance(name, str) else ""
    for choice in choices:
        if choice.replace("_", "-") == spelled.replace("_", "-"):
            return choice
    if len(choices) <= 16:
        raise MacgridError(f"unknown {what} {name!r}; choose from {', '.join(choices)}")
    near = difflib.get_close_matches(spelled, choices)
    hint = f"did you mean {' or '.join(near)}? " if near else ""
    raise MacgridError(f"unknown {what} {name!r}; {hint}`macgrid list` shows them all")
