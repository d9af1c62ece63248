"""Small pieces of Verilog, and their layout."""

import inspect
import re
import textwrap

_LINE = 112  # Leaves room for indenting.


def literal(value: int, width: int) -> str:
    if width == 1:
        return f"1'b{value}"
    return f"{width}'d{value}" if value < 1 << 14 else f"{width}'h{value:x}"


def select(name: str, size: int, low: int, width: int) -> str:
    """Some bits of a net of `size` bits."""
    return name if width == size else f"{name}[{low}]" if width == 1 else f"{name}[{low + width - 1}:{low}]"


def bit_range(width: int) -> str:
    return f"[{width - 1}:0] " if width > 1 else ""


def indented(text: str) -> str:
    return textwrap.indent(text, "  ")


def wrapped(line: str) -> str:
    return textwrap.fill(line, _LINE, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False)


def block(head: str, lines: list[str]) -> str:
    if len(lines) == 1 and not lines[0].startswith("if ") and len(head + lines[0]) < _LINE:
        return f"{head} {lines[0]}"
    return "\n".join([wrapped(f"{head} begin"), *map(indented, lines), "end"])


def docstring_comment(component: object) -> str:
    """In ASCII, which every tool reads."""
    text = re.sub(r"(?m)^-+\n|`", "", inspect.cleandoc(type(component).__doc__ or ""))
    text = text.translate(str.maketrans("·×−", "*x-")).encode("ascii", "replace").decode()
    return "".join(f"// {line}".rstrip() + "\n" for line in text.splitlines())
