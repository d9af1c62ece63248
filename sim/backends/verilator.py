"""The back end that compiles the Verilog with Verilator, and loads it as a shared library."""

import ctypes
import os
from collections.abc import Callable, Mapping, Sequence
from importlib.resources import files
from pathlib import Path

import numpy as np

from ..bench.base import Bench, Words
from .base import Backend, require_program, run_build, run_in_slices, write_files

PROGRAMS = {"verilator": "Verilator", "make": "make", "c++": "a C++ compiler"}


def make_command(prefix: str) -> list[str]:
    """With the system's compiler, not one that came with Verilator: a library must load into this Python."""
    make = f"make -f {prefix}.mk -j{os.cpu_count()} CXX=c++ LINK=c++ AR=ar"
    make += " CURDIR=."  # Verilator's makefile refuses a space there, though all our paths are relative.
    return make.split()


class Simulator(Backend):
    verilator_flags: Sequence[str] = ("-O3",)
    make_flags: Sequence[str] = ("OPT_FAST=-O1", "OPT_GLOBAL=-O0")
    """These weigh the time to build against the time to run. The benchmarks set them for one or the other."""

    def __init__(self, bench: Bench, *, waves: bool = False) -> None:
        super().__init__(bench)
        for program, package in PROGRAMS.items():
            require_program(program, "verilator", package)
        lists = (("READS", bench.reads), ("WRITES", bench.writes))
        ports = "".join(f"#define {macro}(X) {' '.join(f'X({name})' for name in names)}\n" for macro, names in lists)
        harness = (files(__package__) / "verilator.cpp").read_text()
        folder, sources = self._write_verilog()
        write_files(folder, {"harness.cpp": harness, "ports.h": ports})
        verilate = "verilator --cc --exe --x-assign fast --x-initial fast -Wno-fatal --unroll-count 2048"
        verilate += " --top-module macgrid_bench --Mdir . -o bench.so -CFLAGS -fPIC -LDFLAGS -shared harness.cpp"
        if waves:
            verilate += " --trace"
        names = [source.name for source in sources]
        run_build("verilator", [*verilate.split(), *self.verilator_flags, *names], folder)
        run_build("make", [*make_command("Vmacgrid_bench"), *self.make_flags], folder)

        self._library = library = ctypes.CDLL(str(folder / "bench.so"))
        library.start.restype, library.start.argtypes = ctypes.c_void_p, [ctypes.c_char_p]
        library.advance.argtypes = [ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64]
        library.finish.argtypes = [ctypes.c_void_p]

    def _run(self, arrays: Mapping[str, Words], waves: Path | None, poll: Callable[[], None]) -> None:
        names = [*self.bench.reads, *self.bench.writes]
        table = np.array([(arrays[name].ctypes.data, len(arrays[name])) for name in names], np.uint64)
        run = self._library.start(waves and os.fsencode(waves))
        try:
            run_in_slices(lambda cycles: bool(self._library.advance(run, table.ctypes.data, cycles)), poll)
        finally:
            write_error = self._library.finish(run)
        if write_error:
            raise OSError(write_error, os.strerror(write_error), waves)
