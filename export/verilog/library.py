"""The modules under one top. They are named last, when it is known how many variants each class has, and where."""

import itertools
import re
from collections import Counter
from dataclasses import dataclass

from .foreign import foreign_verilog
from .names import THIS_MODULE, Names

_KEY = r"__module_\d+__"  # Stands for a module's name until then.
_INSTANCE = re.compile(rf"({_KEY}) \\?(\w+)")  # In Verilog or in RTLIL.


@dataclass(frozen=True)
class _Module:
    text: str
    kind: str
    is_netlist: bool


def kind_of(component: object) -> str:
    """Its class's name in snake case."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", type(component).__name__).lower()


class Library:
    def __init__(self) -> None:
        self._keys: dict[_Module, str] = {}
        self._modules: dict[str, _Module] = {}

    def add(self, text: str, kind: str, *, is_netlist: bool = False) -> str:
        """Take Verilog, or RTLIL, that calls its module `THIS_MODULE`, and return what to instantiate it as.

        Components that come out alike are one module.
        """
        module = _Module(text, kind, is_netlist)
        key = self._keys.setdefault(module, f"__module_{len(self._keys)}__")
        self._modules[key] = module
        return key

    def verilog(self, top: str, name: str, *, initial_values: bool) -> str:
        """The module with the key `top`, under this name, and all that it uses."""
        names = self._names(top, name)
        texts = []
        netlists = []
        for key, module_name in names.items():
            module = self._modules[key]
            text = re.sub(_KEY, lambda used: names[used[0]], module.text).replace(THIS_MODULE, module_name)
            if module.is_netlist:
                netlists.append(text)
            else:
                texts.append(text)
        if netlists:  # Yosys is slow to start, so it runs once.
            texts.append(foreign_verilog("\n".join(netlists), initial_values=initial_values))
        return "\n".join(texts)

    def _names(self, top: str, top_name: str) -> dict[str, str]:
        """A module is named after its class. If that has variants, the path of its first instance comes before."""
        paths: dict[str, list[str]] = {}
        self._find_paths(top, [], paths)
        variants = Counter(self._modules[key].kind for key in paths)
        scope = Names()
        names = {top: top_name}
        for key, path in paths.items():
            kind = self._modules[key].kind
            wish = kind if variants[kind] == 1 else _qualified(path, kind)
            names[key] = top_name + scope.new(f"top_{wish}").removeprefix("top")
        return names

    def _find_paths(self, user: str, path: list[str], paths: dict[str, list[str]]) -> None:
        for key, instance in _INSTANCE.findall(self._modules[user].text):
            if key not in paths:
                paths[key] = [*path, instance]
                self._find_paths(key, paths[key], paths)


def _qualified(path: list[str], kind: str) -> str:
    words = "_".join(path)
    if not words.endswith(kind):
        words += f"_{kind}"
    return "_".join(word for word, _ in itertools.groupby(words.split("_")))
