"""Rolls runs of lines that differ only by evenly spaced numbers back into the loops that made them."""

import re
import textwrap
from collections.abc import Sequence

from .names import Names

SERIAL = "`"
"""Stands between an instance's name and its number, which a loop leaves out."""

_HOLE = re.compile(
    rf"\[(?P<high>\d+):(?P<low>\d+)\]|(?P<bits>\d+)'d(?P<value>\d+)|(?P<stem>\w+){SERIAL}\d+|(?<![\w'])\d+(?![\w'])"
)
_FEWEST, _MOST = 4, 1000  # Verilator gives up on a loop of more than 1,024 rounds.
_LONGEST_BODY = 40


def rolled(items: Sequence[str], names: Names, index: str, label: str) -> list[str]:
    """The same module items, each run of them as one loop over the genvar `index`."""
    shapes = [_HOLE.sub(lambda hole: f"#{_split(hole)[0]}#", item) for item in items]
    numbers = [[_split(hole)[1] for hole in _HOLE.finditer(item)] for item in items]

    def steps(at: int, period: int) -> list[int]:
        return [after - before for before, after in zip(numbers[at], numbers[at + period], strict=True)]

    def rounds(start: int, period: int) -> int:
        at = start
        while at + period < min(len(items), start + _MOST * period) and shapes[at + period] == shapes[at]:
            if at >= start + period and steps(at, period) != steps(at - period, period):
                break
            at += 1
        count = (at - start) // period + 1
        return count if count >= _FEWEST else 0

    result, start = [], 0
    while start < len(items):
        period = max(range(1, _LONGEST_BODY), key=lambda period: period * (rounds(start, period) - 1))
        if count := rounds(start, period):
            body = [(items[at], steps(at, period)) for at in range(start, start + period)]
            result.append(_loop(body, count, names, index, label))
        else:
            result.append(items[start].replace(SERIAL, ""))
        start += count * period or 1
    return result


def _split(hole: re.Match[str]) -> tuple[str, int]:
    """What must stay the same from round to round, and the number that may change."""
    if hole["low"]:
        return f"+:{int(hole['high']) - int(hole['low'])}", int(hole["low"])
    if hole["value"]:  # A genvar has 32 bits, and no more can be selected of it.
        return (f"{hole['bits']}'", int(hole["value"])) if int(hole["bits"]) < 32 else (hole[0], 0)
    return hole["stem"] or "", int(hole[0].rpartition(SERIAL)[2])


def _loop(body: list[tuple[str, list[int]]], count: int, names: Names, index: str, label: str) -> str:
    text = "\n".join(item for item, _ in body)
    steps = [step for _, each in body for step in each]
    starts = [_split(hole)[1] for hole in _HOLE.finditer(text)]
    first = next((start for start, step in zip(starts, steps, strict=True) if step == 1), 0)  # Some lane's number.
    ahead, parameters = iter(zip(starts, steps, strict=True)), {index: index}

    def fill(hole: re.Match[str]) -> str:
        start, step = next(ahead)
        if hole["stem"]:
            return names.new(hole["stem"], f"{hole['stem']}_from{start}")
        if not step:
            return hole[0]
        number = _linear(index, step, start - step * first)
        if hole["low"]:
            return f"[{number} +: {int(hole['high']) - int(hole['low']) + 1}]"
        if hole["value"]:
            parameters[number] = parameters.get(number) or names.new("NUMBER")
            return f"{parameters[number]}[{int(hole['bits']) - 1}:0]"
        return number

    text = _HOLE.sub(fill, text)
    declared = "".join(f"localparam integer {name} = {value};\n" for value, name in parameters.items() if name != index)
    if instance := re.search(rf"(\w+){SERIAL}", body[0][0]):
        label = f"{instance[1]}_{label}"
    label = names.new(label, f"{label}_from{first}" if first else None)
    head = f"for ({index} = {first}; {index} < {first + count}; {index} = {index} + 1) begin : {label}"
    return f"generate {head}\n{textwrap.indent(declared + text, '  ')}\nend endgenerate"


def _linear(index: str, step: int, offset: int) -> str:
    term = index if abs(step) == 1 else f"{abs(step)}*{index}"
    return f"{offset}-{term}" if step < 0 else f"{term}{offset:+}" if offset else term
