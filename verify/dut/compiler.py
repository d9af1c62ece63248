"""What the simulators share as they compile a user's module."""

import subprocess
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from macgrid.sim.backends.base import build_environment
from macgrid.spec.errors import MacgridError

from .module import Module
from .pins import Port
from .process import running
from .sources import Copies, Sources
from .wiring import Wiring

_COMPILE_SECONDS, _LINES_SHOWN = 1800, 15


class Compiler(ABC):
    """Reads the module at once, for its `ports`. `period` is the clock's, in ns.

    The program that it builds runs one cycle for each line of binary digits on its standard input, which are the
    driven ports. It answers with the watched ports, on the file `+macgrid_outputs=`, and records to `+macgrid_waves=`.
    Inputs change a little after a rising edge, and outputs are read just before the next, so nothing races an edge.
    """

    name: str
    ports: dict[str, Port]
    period = 1000

    def __init__(self, module: Module, sources: Sources, folder: Path) -> None:
        self.module, self.sources, self.folder = module, sources, folder
        self.copies = Copies(sources, folder)

    @abstractmethod
    def build(self, wiring: Wiring, *, waves: bool) -> list[str]:
        """The command that runs the program."""

    def _run(self, command: Sequence[str]) -> tuple[int, str]:
        """A tool's status, and what it printed."""
        log = self.folder / "build.log"
        with running(command, log, cwd=self.folder, env=build_environment()) as process:
            try:
                status = process.wait(_COMPILE_SECONDS)
            except subprocess.TimeoutExpired:
                message = f"{self.name} was still compiling after {_COMPILE_SECONDS} s; look for a loop"
                raise MacgridError(message) from None
        return status, log.read_text("utf-8", "replace")

    def _search_flags(self) -> list[str]:
        """Includes are copied, but for those whose name a macro makes."""
        flags = [f"-I{path.resolve()}" for path in self.copies.search]
        return flags + [word for path in self.sources.libraries for word in ("-y", str(path.resolve()))]

    def _files(self, library_flag: str) -> list[str]:
        return [*self.copies.files, *(word for name in self.copies.library_files for word in (library_flag, name))]

    def _no_such_module(self) -> MacgridError:
        known = f"they define {', '.join(self.copies.modules[:20]) or 'none'}"
        return MacgridError(f"the files have no module {self.module.name!r}; {known}")

    def _no_such_parameter(self, name: str) -> MacgridError:
        return MacgridError(f"{self.module.name} has no parameter {name!r} that can be set")

    def _failure(self, lines: list[str], *, lacks_include: bool, lacks_module: bool, advice: str = "") -> MacgridError:
        shown = [self.copies.with_original_names(line) for line in lines[:_LINES_SHOWN]]
        if len(lines) > _LINES_SHOWN:
            shown.append(f"(and {len(lines) - _LINES_SHOWN:,} more lines)")
        if lacks_include:
            shown.append("Give its folder with --include.")
        elif lacks_module:
            shown.append("List the files of those modules too.")
        elif advice:
            shown.append(advice)
        return MacgridError("\n".join([f"{self.name} could not compile {self.module.name}:", *shown]))
