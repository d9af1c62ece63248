"""Runs Yosys, nextpnr and their kin: the user's own where they are on the PATH, and else those that pip installs."""

import os
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from macgrid.spec.errors import MacgridError, install_command

Report = Callable[[str], None]
"""Hears what is going on, in a few words."""

_PACKAGES = {"ecppack": "nextpnr-ecp5", "ecppll": "nextpnr-ecp5", "icepack": "nextpnr-ice40", "icepll": "nextpnr-ice40"}


def find_tool(name: str) -> str:
    """A variable such as NEXTPNR_ECP5 overrides the search, as it does for Amaranth."""
    variable = name.upper().replace("-", "_")
    places = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
    if chosen := os.environ.get(variable):
        if (found := shutil.which(chosen, path=places)) is None:
            raise MacgridError(f"{variable} names {chosen!r}, which is no program; mend it or unset it")
    elif (found := shutil.which(name) or shutil.which(f"yowasp-{name}", path=places)) is None:
        raise MacgridError(f"this needs {name} on the PATH, or from the extra `fpga`; run {install_command('fpga')}")
    return os.path.abspath(found)  # noqa: PTH100 - A link's name may choose what a program does, so none is followed.


def identity(name: str) -> str:
    """Changes whenever the tool does, and is quick to find."""
    path = Path(find_tool(name))
    if path.name.startswith("yowasp-"):
        try:
            return version(f"yowasp-{_PACKAGES.get(name, name)}")
        except PackageNotFoundError:
            pass
    return f"{path} {path.stat().st_mtime_ns}"


@contextmanager
def work_folder(keep: Path | None) -> Iterator[Path]:
    """The folder to `keep`, or else a temporary one."""
    if keep is None:
        with tempfile.TemporaryDirectory(prefix="macgrid-") as scratch:
            yield Path(scratch)
        return
    if (folder := keep.expanduser()).is_file():
        raise MacgridError(f"--keep takes a folder, and {keep} is a file")
    folder.mkdir(parents=True, exist_ok=True)
    yield folder


def run_tool(name: str, arguments: Sequence[str], folder: Path, activity: str, report: Report) -> None:
    """Run it in the folder, with its output in NAME.log. YoWASP sees no other folder, so paths must be relative."""
    log = folder / f"{name}.log"
    report(activity)
    with (
        log.open("w") as file,
        subprocess.Popen(
            [find_tool(name), *arguments],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        ) as process,
    ):
        try:
            for line in process.stdout or ():
                file.write(line)
                if line.startswith("Preparing to run"):
                    report(f"{activity} (the first run compiles {name}, which takes minutes)")
                elif line.startswith("Info: Routing.."):
                    report("routing")
        except BaseException:
            process.kill()
            raise
    if process.returncode:
        lines = log.read_text().splitlines()
        cause = [line for line in lines if "ERROR" in line] or lines[-3:]
        raise MacgridError(f"{name} failed: {' '.join(cause[:3])}")
