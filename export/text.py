"""Templates, and users' names as text that means nothing to a compiler."""

import re
from importlib.resources import files
from typing import Any

import jinja2


def source(package: str, name: str) -> str:
    return (files(package) / name).read_text(encoding="utf-8")


def with_prefix(text: str, prefix: str) -> str:
    """In macgrid's own text, before anything of the user's goes in."""
    return re.sub(r"\b(macgrid|MACGRID)(?=_|\.h)", lambda x: prefix if x[0].islower() else prefix.upper(), text)


def render(package: str, name: str, prefix: str, **values: Any) -> str:
    """The template `name`.jinja."""
    environment = jinja2.Environment(
        autoescape=name.endswith(".xml"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["c_string"] = c_string
    template = with_prefix(source(package, f"{name}.jinja"), prefix)
    return environment.from_string(template).render(values, prefix=prefix)


def c_string(text: str) -> str:
    """A literal of the same bytes. Octal escapes leave no quote, line break or trigraph."""
    octets = text.encode(errors="backslashreplace")
    return '"' + re.sub(rb"[^\w .,+-]", lambda match: b"\\%03o" % match[0][0], octets).decode() + '"'
