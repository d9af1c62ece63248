"""A user's Verilog files, copied into a form that Icarus reads."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from macgrid.spec.errors import MacgridError

_COMMENT = r"//[^\n]*|/\*.*?\*/"
_INCLUDE = re.compile(rf'`include\s*"([^"\n]+)"|{_COMMENT}|"(?:\\.|[^"\\\n])*"', re.DOTALL)
_MODULE = re.compile(rf"\bmodule\s+(?:automatic\s+|static\s+)?\\?([^\s(#;]+)|{_COMMENT}", re.DOTALL)


@dataclass(frozen=True)
class Sources:
    """The files in the order of compiling, and how to `read` one's text, whatever its encoding."""

    files: Sequence[Path]
    read: Callable[[Path], str]
    includes: Sequence[Path] = ()
    defines: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for path in self.files:
            if path.suffix.lower() in (".vhd", ".vhdl"):
                raise MacgridError(
                    f"{path} is VHDL, and Icarus needs Verilog; `macgrid vectors` suits other simulators"
                )
        for folder in self.includes:
            if not folder.is_dir():
                raise MacgridError(f"there is no include folder {folder}; check the path")
        for name, value in self.defines.items():
            if not re.fullmatch(r"[A-Za-z_][\w$]*", name, re.ASCII) or not value.isprintable():
                raise MacgridError(f"cannot define {name!r} as {value!r}; a macro needs a plain name and one line")

    @property
    def is_system_verilog(self) -> bool:
        return any(path.suffix.lower() in (".sv", ".svh") for path in self.files)


class Copies:
    """The sources and what they include, in `folder` as UTF-8, since Icarus stops at a byte-order mark or UTF-16."""

    def __init__(self, sources: Sources, folder: Path) -> None:
        self._sources, self._folder = sources, folder
        self._names: dict[Path, str] = {}
        self._originals: dict[str, Path] = {}
        self.modules: list[str] = []
        self.search = list(dict.fromkeys([*sources.includes, *(path.parent for path in sources.files), Path()]))
        self.files = list(dict.fromkeys(map(self._copy, sources.files)))

    def with_original_names(self, message: str) -> str:
        return re.sub(r"(?:\./)?(macgrid_copy\d+\.v)", lambda name: str(self._originals.get(name[1], name[0])), message)

    def _copy(self, path: Path) -> str:
        if (key := path.resolve()) not in self._names:
            name = self._names[key] = f"macgrid_copy{len(self._names)}.v"
            self._originals[name] = path
            text = self._sources.read(path)
            self.modules += filter(None, _MODULE.findall(text))
            text = _INCLUDE.sub(lambda found: self._include(found, path.parent), text)
            (self._folder / name).write_text(text + "\n", encoding="utf-8")
        return self._names[key]

    def _include(self, found: re.Match[str], beside: Path) -> str:
        for folder in (beside, *self.search) if found[1] else ():
            if (path := folder / found[1].replace("\\", "/")).is_file():
                return f'`include "{self._copy(path)}"'
        return found[0]  # It may be switched off. If not, Icarus says so.
