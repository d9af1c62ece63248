"""Compiles a bench to machine code for this processor, and runs it."""

import atexit
import ctypes
import gc
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from ..bench.base import Bench, Words
from ..cache import Entry
from ..cores import threads
from .bands import YIELD
from .codegen import RECIPE, compile_module
from .host import Host
from .layout import PAGE
from .step import BUFFERS, Step

_WORTH_THREADS = 16  # Cycles in one go.

atexit.register(gc.freeze)  # Else Ctrl-C waits most of a second for Python to sort a large netlist's garbage.


class Program:
    """A compiled bench. It holds no state, so any number of `Machine`s can run it at once."""

    def __init__(self, bench: Bench, *, probes: bool = False, host: Host | None = None) -> None:
        host = host or Host.this()
        with _without_collection():
            self.step = Step(bench, host, probes)
            text = self.step.module()
        if not probes:
            self.step.drop_netlist()
        # The text is the whole netlist, as this version lowers it, so no change to either can find stale code.
        entry = Entry("jit", f"{llvm.llvm_version_info} {host} {RECIPE}\n{text}")
        if (code := entry.read()) is None:
            entry.write(code := _interruptibly(lambda: compile_module(text, host)))
        if sys.platform == "win32":
            give_way = ctypes.windll.kernel32.SwitchToThread
        else:
            give_way = ctypes.CDLL(None).sched_yield
        llvm.add_symbol(YIELD, ctypes.cast(give_way, ctypes.c_void_p).value)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), host.machine())  # Owns the code.
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()
        self.run = self._function("run", ctypes.c_int64, len(BUFFERS))
        self.help = self._function("help", None, 2) if self.step.bands else None

    def _function(self, name: str, result: Any, pointers: int) -> Any:
        signature = ctypes.CFUNCTYPE(result, *[ctypes.c_void_p] * pointers, ctypes.c_int64)
        return signature(self._engine.get_function_address(name))


@contextmanager
def _without_collection() -> Iterator[None]:
    """A netlist is millions of objects that all stay, and searching them for garbage takes a third of the time."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _interruptibly(work: Callable[[], bytes]) -> bytes:
    """In another thread, since Ctrl-C cannot reach one that is inside LLVM."""
    future: Future[bytes] = Future()

    def attempt() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()
    return future.result()


class Machine:
    """One run of a program, from power-up."""

    def __init__(self, program: Program, arrays: Mapping[str, Words]) -> None:
        self.program, self.arrays = program, arrays
        step = program.step
        self.buffers = {name: layout.allocate() for name, layout in step.layouts.items()}
        self.buffers["next"] = step.layouts["now"].allocate(within_page=PAGE // 2)
        hosts = [(arrays[name].ctypes.data, len(arrays[name])) for name in step.hosts]
        self.buffers["hosts"] = np.array(hosts, np.uint64).view(np.uint8)

    def scramble(self, rng: np.random.Generator) -> None:
        """Give every register and memory random contents, as silicon has at power-up. The first cycle still resets."""
        step = self.program.step
        for name, layout in step.layouts.items():
            layout.scramble(self.buffers[name], rng)
        self.buffers["now"][step.reset_offset] = 1

    def advance(self, cycles: int) -> bool:
        """Run up to `cycles` cycles, and say whether the bench is done."""
        buffers = self.buffers
        with self._helpers(threads() - 1 if cycles >= _WORTH_THREADS else 0):
            ran: int = self.program.run(*(buffers[name].ctypes.data for name in BUFFERS), cycles)
        if ran % 2:
            buffers["now"], buffers["next"] = buffers["next"], buffers["now"]
        return ran < 0

    @contextmanager
    def _helpers(self, most: int) -> Iterator[None]:
        bands, planes, edges = self.program.step.bands, self.buffers["planes"], self.buffers["edges"]
        if bands is None or not most:
            yield
            return
        count, started = min(most + 1, bands.count), []
        edges[bands.stop] = 0
        try:
            for number in range(1, count):
                pointers = (each.ctypes.data_as(ctypes.c_void_p) for each in (planes, edges))  # These keep them alive.
                helper = threading.Thread(target=self.program.help, args=(*pointers, number * bands.count // count))
                helper.start()
                started.append(helper)
            yield
        finally:
            edges[bands.stop] = 1
            for helper in started:
                helper.join()
