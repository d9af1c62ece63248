"""A user's Verilog files, copied into a form and an order that the simulators read."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from macgrid.spec.errors import MacgridError

DEFINES = "macgrid_defines.v"

_COMMENT = r"//[^\n]*|/\*.*?\*/"
_STRING = r'"(?:\\.|[^"\\\n])*"'
_INCLUDE = re.compile(rf'`include\s*"([^"\n]+)"|{_COMMENT}|{_STRING}', re.DOTALL)
_MODULE = re.compile(rf"\bmodule\s+(?:automatic\s+|static\s+)?\\?([^\s(#;]+)|{_COMMENT}", re.DOTALL)
_PACKAGE = re.compile(rf"\bpackage\s+(?:automatic\s+|static\s+)?(\w+)|{_COMMENT}|{_STRING}", re.DOTALL)
_SCOPE = re.compile(rf"\b(\w+)\s*::|{_COMMENT}|{_STRING}", re.DOTALL)
_COPY = re.compile(r"(?:\./)?(macgrid_copy\d+\.s?v)")


@dataclass(frozen=True)
class Sources:
    """The files in the order of compiling, and how to `read` one's text, whatever its encoding.

    A module that none of them defines is looked for in the `library_files`, and under its own name in the folders
    `libraries`.
    """

    files: Sequence[Path]
    read: Callable[[Path], str]
    includes: Sequence[Path] = ()
    defines: Mapping[str, str] = field(default_factory=dict)
    libraries: Sequence[Path] = ()
    library_files: Sequence[Path] = ()

    def __post_init__(self) -> None:
        if not self.files:
            raise MacgridError("name the Verilog files, or a list of them with -f")
        for path in self.files:
            if path.suffix.lower() in (".vhd", ".vhdl"):
                raise MacgridError(
                    f"{path} is VHDL, and this check needs Verilog; `macgrid vectors` suits other simulators"
                )
        for kind, folders in (("include", self.includes), ("library", self.libraries)):
            for folder in folders:
                if not folder.is_dir():
                    raise MacgridError(f"there is no {kind} folder {folder}; check the path")
        for name, value in self.defines.items():
            if not re.fullmatch(r"[A-Za-z_][\w$]*", name, re.ASCII) or not value.isprintable():
                raise MacgridError(f"cannot define {name!r} as {value!r}; a macro needs a plain name and one line")

    @property
    def is_system_verilog(self) -> bool:
        return any(map(_is_system_verilog, self.files))


class Copies:
    """The sources and what they include, in `folder` as UTF-8, since the simulators stop at a byte-order mark.

    `files` are in the given order, except that a package comes before the first file that uses it.
    """

    def __init__(self, sources: Sources, folder: Path) -> None:
        self._sources, self._folder = sources, folder
        self._names: dict[Path, str] = {}
        self._originals: dict[str, Path] = {}
        self._texts: dict[str, str] = {}
        self.modules: list[str] = []
        self.search = list(dict.fromkeys([*sources.includes, *(path.parent for path in sources.files), Path()]))
        (folder / DEFINES).write_text("".join(f"`define {x} {y}\n" for x, y in sources.defines.items()), "utf-8")
        self.files = [DEFINES, *self._packages_first(list(map(self._copy, sources.files)))]
        self.library_files = list(map(self._copy, sources.library_files))

    def with_original_names(self, message: str) -> str:
        return _COPY.sub(lambda name: str(self._originals.get(name[1], name[0])), message)

    def _copy(self, path: Path) -> str:
        if (key := path.resolve()) not in self._names:
            name = self._names[key] = f"macgrid_copy{len(self._names)}.{'sv' if _is_system_verilog(path) else 'v'}"
            self._originals[name] = path
            text = self._sources.read(path)
            self.modules += filter(None, _MODULE.findall(text))
            self._texts[name] = _INCLUDE.sub(lambda found: self._include(found, path.parent), text)
            (self._folder / name).write_text(self._texts[name] + "\n", encoding="utf-8")
        return self._names[key]

    def _include(self, found: re.Match[str], beside: Path) -> str:
        for folder in (beside, *self.search) if found[1] else ():
            if (path := folder / found[1].replace("\\", "/")).is_file():
                return f'`include "{self._copy(path)}"'
        return found[0]  # It may be switched off. If not, the simulator says so.

    def _packages_first(self, names: list[str]) -> list[str]:
        homes = {package: name for name in names for package in _PACKAGE.findall(self._texts[name]) if package}
        ordered, seen = [], set()

        def visit(name: str) -> None:
            """What a file includes uses packages on its behalf."""
            if name in seen:
                return
            seen.add(name)
            text = self._texts.get(name, "")
            for needed in [*_COPY.findall(text), *(homes[x] for x in _SCOPE.findall(text) if x in homes)]:
                if needed in homes.values() or needed not in names:
                    visit(needed)
            ordered.append(name)

        for name in names:
            visit(name)
        return [name for name in ordered if name in names]


def _is_system_verilog(path: Path) -> bool:
    return path.suffix.lower() in (".sv", ".svh")
