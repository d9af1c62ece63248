"""Liberty's syntax: groups of attributes, and Boolean functions."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from macgrid.spec.errors import MacgridError

Function = Callable[[Mapping[str, Any]], Any]
"""From the values of pins, which are NumPy's Booleans, to a value."""

_TEXT = r'"[^"]*"'
_NOISE = re.compile(rf"({_TEXT})|/\*.*?\*/|//[^\n]*", re.DOTALL)
_STATEMENT = re.compile(
    rf"[\s;\\]*(?:(?P<end>\}})|(?P<name>[\w.]+)\s*"
    rf'(?::[ \t\\]*(?P<value>\s*{_TEXT}|[^;\n}}]*)|\((?P<arguments>(?:{_TEXT}|[^()"])*+)\)[\s\\]*(?P<opens>\{{)?))'
)
_OPERATORS = {"|": (1, "__or__"), "+": (1, "__or__"), "&": (2, "__and__"), "*": (2, "__and__"), "^": (3, "__xor__")}


@dataclass
class Group:
    """An attribute with several arguments keeps them as they were written, with their quotes."""

    kind: str
    name: str
    attributes: dict[str, str] = field(default_factory=dict)
    groups: list["Group"] = field(default_factory=list)

    def of_kind(self, *kinds: str) -> Iterator["Group"]:
        return (group for group in self.groups if group.kind in kinds)

    @property
    def names(self) -> list[str]:
        return re.findall(r'[^\s,"]+', self.name)


def without_comments(text: str) -> str:
    return _NOISE.sub(lambda found: found[1] or "\n" * found[0].count("\n"), text) if "/" in text else text


def parse(text: str, start: int = 0, end: int | None = None) -> Group:
    """The statements in that span, as one group's contents. The span may leave groups open, or close outer ones."""
    root, end = Group("", ""), len(text) if end is None else end
    stack = [root]
    while found := _STATEMENT.match(text, start, end):
        start = found.end()
        if found["end"]:
            del stack[max(len(stack) - 1, 1) :]
        elif found["opens"]:
            stack[-1].groups.append(group := Group(found["name"], found["arguments"].strip().strip('"')))
            stack.append(group)
        elif found["value"] is not None:
            stack[-1].attributes[found["name"]] = found["value"].strip().strip('"')
        else:
            stack[-1].attributes[found["name"]] = found["arguments"]
    if rest := text[start:end].lstrip(" \t\n;\\"):
        line = text.count("\n", 0, end - len(rest)) + 1
        raise MacgridError(f"line {line:,} is not Liberty: {rest.splitlines()[0][:60]!r}")
    return root


def boolean(text: str) -> Function:
    """NOT is `!x` or `x'`. Then come `^`, AND as `&`, `*` or a space, and OR as `|` or `+`."""
    tokens = deque(re.findall(r"[\w.\[\]]+|[^\s\\]", text))
    try:
        function = _expression(tokens, 1)
        if not tokens:
            return function
    except IndexError:
        pass
    raise MacgridError(f"{text!r} is no Boolean function")


def _expression(tokens: deque[str], least: int) -> Function:
    left = _operand(tokens)
    while tokens and tokens[0] != ")":
        rank, method = _OPERATORS.get(tokens[0], _OPERATORS["&"])
        if rank < least:
            break
        if tokens[0] in _OPERATORS:
            tokens.popleft()
        left = _joined(left, method, _expression(tokens, rank + 1))
    return left


def _operand(tokens: deque[str]) -> Function:
    token = tokens.popleft()
    if token == "!":
        return _inverted(_operand(tokens))
    if token == "(":
        function = _expression(tokens, 1)
        tokens.popleft()
    else:
        function = _named(token)
    while tokens and tokens[0] == "'":
        tokens.popleft()
        function = _inverted(function)
    return function


def _named(name: str) -> Function:
    return lambda values: values[name]


def _inverted(function: Function) -> Function:
    return lambda values: ~function(values)


def _joined(left: Function, method: str, right: Function) -> Function:
    return lambda values: getattr(left(values), method)(right(values))
