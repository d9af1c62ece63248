"""What the checks of a user's RTL share: the flags for its sources and its simulator, and the files of a result."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from macgrid.export.outputs import replacing
from macgrid.files.disk import read_input
from macgrid.files.filelist import SUFFIXES, FileList
from macgrid.spec.errors import MacgridError, one_of
from macgrid.verify.dut.simulation import PATIENCE, SIMULATORS, Setup
from macgrid.verify.dut.sources import Sources
from macgrid.verify.junit import Entry, junit

from ..options import check_suffix, flags_for
from ..unit_flags import assignments

Waves = Annotated[Path | None, Option(metavar="FILE.vcd", help="Record waveforms.")]
JUnit = Annotated[Path | None, Option(metavar="FILE.xml", help="Write the result as JUnit XML.")]


def setup_from_flags(
    files: Annotated[
        list[Path] | None, Argument(metavar="FILE.v...", help="Verilog or SystemVerilog, or a list in a .f file.")
    ] = None,
    lists: Annotated[
        list[Path] | None, Option("--file-list", "-f", metavar="FILE.f", help="A list of files, folders and macros.")
    ] = None,
    lists_beside: Annotated[
        list[Path] | None,
        Option("--file-list-beside", "-F", metavar="FILE.f", help="The same, with paths that start beside the list."),
    ] = None,
    include: Annotated[
        list[Path] | None, Option("--include", "-I", metavar="DIR", help="Look for `include files here.")
    ] = None,
    define: Annotated[
        list[str] | None, Option("--define", "-D", metavar="NAME[=VALUE]", help="Define a macro.")
    ] = None,
    backend: Annotated[str, Option(metavar="|".join(SIMULATORS), help="The simulator.")] = "icarus",
    timeout: Annotated[float, Option(metavar="SECONDS", help="A cycle that takes this long is a hang.")] = PATIENCE,
) -> Setup:
    if not 0 < timeout < math.inf:
        raise MacgridError(f"--timeout must be more than 0 seconds, not {timeout}")
    found = FileList(includes=[path.expanduser() for path in include or ()])
    for paths, beside in ((lists, False), (lists_beside, True)):
        for path in paths or ():
            found.add(path.expanduser(), beside=beside)
    for path in (path.expanduser() for path in files or ()):
        if path.suffix.lower() in SUFFIXES:
            found.add(path)
        else:
            found.files.append(path)
    defines = found.defines | assignments("--define", define, "1")
    sources = Sources(found.files, read_input, found.includes, defines, found.libraries, found.library_files)
    return Setup(sources, one_of("back end", backend, SIMULATORS), timeout)


takes_setup = flags_for("setup", setup_from_flags)


@dataclass(frozen=True)
class Outputs:
    """`setup` records to the draft of any waveform."""

    setup: Setup
    xml: Path | None
    started: float

    def write_junit(self, kind: str, fields: Mapping[str, object], fault: str | None, lines: list[list[str]]) -> None:
        if self.xml is not None:
            details = "\n".join(map(": ".join, lines))
            entry = Entry(kind, str(fields["module"]), time.perf_counter() - self.started, fault, details)
            self.xml.write_bytes(junit(f"macgrid verify {kind}", fields, [entry]))


@contextmanager
def outputs(setup: Setup, waves: Path | None, xml: Path | None) -> Iterator[Outputs]:
    """The files take their places only if the block succeeds."""
    check_suffix("--waves", waves, ".vcd")
    check_suffix("--junit", xml, ".xml")
    with ExitStack() as stack:
        vcd_draft, xml_draft = (path and stack.enter_context(replacing(path)) for path in (waves, xml))
        yield Outputs(replace(setup, waves=vcd_draft), xml_draft, time.perf_counter())


def outcome_lines(passed: bool, summary: str, findings: Mapping[str, str]) -> list[list[str]]:
    lines = [["passed" if passed else "FAILED", summary]]
    lines += [["pattern", text] for text in findings.values()]
    if "NaN bits" in findings:
        lines.append(["hint", "--any-nan accepts any NaN for a NaN"])
    return lines
