"""Reads the waveforms of one of our own benches."""

from collections import defaultdict
from collections.abc import Callable, Iterator

Signals = Callable[[str], int]
"""The value of a signal in one cycle, by its path below a scope."""


def signals_by_cycle(vcd: Iterator[str], scope: str) -> Iterator[Signals]:
    """The signals below that scope, at each falling clock edge, when they have settled."""
    scopes: list[str] = []
    codes: dict[str, str] = {}
    clock = None
    for line in vcd:
        match line.split():
            case ["$scope", _, name, _]:
                scopes.append(name)
            case ["$upscope", _]:
                scopes.pop()
            case ["$var", _, _, code, "clk", *_]:
                clock = clock or code
            case ["$var", _, _, code, name, *_]:
                codes[".".join([*scopes, name]).partition(scope)[2]] = code
            case ["$enddefinitions", _]:
                break
    values: dict[str, str] = defaultdict(lambda: "0")
    for line in vcd:
        if line[0] == "b":
            bits, code = line[1:].split()
            values[code] = bits
        elif line[0] in "01":
            values[line[1:-1]] = line[0]
            if line[:-1] == f"0{clock}":
                yield lambda path: int(values[codes[path]], 2)
