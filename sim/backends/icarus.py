"""The back end that runs the Verilog in Icarus, under cocotb. The arrays are files that both processes map."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path

import numpy as np

from macgrid.export.outputs import writing
from macgrid.spec.errors import MacgridError, Misbehaviour, require_extra

from ..bench.base import Bench, Words
from .base import SLICE_SECONDS, Backend, last_lines, require_program, run_build, write_files

_TOP = "macgrid_bench"
_PROGRAM = "sim.vvp"  # Where cocotb's runner looks for it.
_RECORDER = f'module recorder; initial begin $dumpfile("waves.vcd"); $dumpvars(0, {_TOP}); end endmodule\n'


class Simulator(Backend):
    def __init__(self, bench: Bench, *, waves: bool = False) -> None:
        super().__init__(bench)
        require_program("iverilog", "icarus", "Icarus Verilog")
        require_extra("the icarus back end", "icarus", "cocotb")
        from cocotb_tools.runner import Icarus

        class Runner(Icarus):
            def _test_command(self) -> list[list[str]]:
                """cocotb would switch VCD output off."""
                return [[word for word in command if word != "-none"] for command in super()._test_command()]

        self._runner = Runner()
        self._runner.log.disabled = True
        self._folder, sources = self._write_verilog()
        write_files(self._folder, {"recorder.v": _RECORDER, "options": "+timescale+1ns/1ns\n"})
        # cocotb's own build gives Icarus absolute paths, which it writes into the program unescaped.
        command = ["iverilog", "-g2005", "-o", _PROGRAM, "-f", "options", "-s", _TOP]
        command += [os.path.relpath(source, self._folder) for source in sources]
        if waves:
            command += ["-s", "recorder", "recorder.v"]
        run_build("Icarus", command, self._folder)

    def _run(self, arrays: Mapping[str, Words], waves: Path | None, poll: Callable[[], None]) -> None:
        with tempfile.TemporaryDirectory(dir=self._folder) as name, ThreadPoolExecutor(1) as pool:
            folder = Path(name)
            paths = {port: str(folder / f"{id(words)}.npy") for port, words in arrays.items()}  # Ports may share one.
            for port, words in arrays.items():
                with writing(paths[port]):
                    np.save(paths[port], words)
            plan = {side: {port: paths[port] for port in getattr(self.bench, side)} for side in ("reads", "writes")}
            write_files(folder, {"plan.json": json.dumps(plan)})
            written = {port: np.load(paths[port], mmap_mode="r") for port in self.bench.writes}

            simulation, finished = pool.submit(self._simulate, folder), False
            try:
                while not finished:
                    finished = bool(wait([simulation], SLICE_SECONDS).done)
                    for port, words in written.items():
                        arrays[port][:] = words
                    poll()
            finally:
                (folder / "stop").touch()
                wait([simulation])
            simulation.result()
            if not (folder / "verdict").exists():
                log = (folder / "run.log").read_text(errors="replace")
                raise MacgridError(f"Icarus stopped early, in {folder}:\n{last_lines(log)}")
            if waves is not None:
                shutil.copyfile(folder / "waves.vcd", waves)
            if verdict := (folder / "verdict").read_text():
                raise Misbehaviour(verdict)

    def _simulate(self, folder: Path) -> None:
        with suppress(SystemExit, RuntimeError):  # The verdict's file says more than these.
            self._runner.test(
                test_module=f"{__package__}.icarus_server",
                hdl_toplevel=_TOP,
                hdl_toplevel_lang="verilog",
                build_dir=self._folder,
                test_dir=folder,
                test_args=["-n"],
                extra_env={"COCOTB_REWRITE_ASSERTION_FILES": ""},  # Else it rewrites all that it imports, for seconds.
                results_xml=os.fspath(folder / "results.xml"),
                log_file=folder / "run.log",
            )
