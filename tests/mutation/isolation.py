"""Runs a function in a forked process, where it may change the RTL and crash."""

import gc
import importlib.util
import multiprocessing
import os
import resource
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import cache
from types import ModuleType
from typing import TypeVar

import macgrid.rtl

from .shortcuts import take_shortcuts

_CPU_SECONDS = 120
_BORROWED = ("fifo", "logic", "interconnect")
Result = TypeVar("Result")


class Crash(Exception):
    """The process raised, died or ran out of time."""


def forked(work: Callable[[], Result]) -> Result:
    _spare_rtl()
    receiver, sender = multiprocessing.Pipe(duplex=False)

    def child() -> None:
        try:
            _start_afresh(folder)
            sender.send(work())
        except Exception as error:
            sender.send(Crash(repr(error)))

    with tempfile.TemporaryDirectory() as folder, receiver:
        process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
        with sender:
            process.start()
        try:
            result = receiver.recv()
        except EOFError:
            result = Crash("it died or ran out of time")
        process.join()
    if isinstance(result, Crash):
        raise result
    return result


def _start_afresh(cache_folder: str) -> None:
    resource.setrlimit(resource.RLIMIT_CPU, (_CPU_SECONDS, _CPU_SECONDS))
    gc.disable()  # It would take much of the process's short life.
    warnings.simplefilter("ignore")
    os.environ["MACGRID_CACHE"] = cache_folder
    take_shortcuts()
    for name, module in list(sys.modules.items()):
        if name.startswith("macgrid."):
            _forget_builds(module)
        if name.startswith("macgrid.sim.bench."):
            _borrow_from_spare_rtl(module)


def _forget_builds(module: ModuleType) -> None:
    """A design that the parent has built would hide the mutant."""
    for each in vars(module).values():
        if hasattr(each, "cache_clear"):
            each.cache_clear()


def _borrow_from_spare_rtl(bench: ModuleType) -> None:
    """The benches use some of the RTL's parts. They get copies, so that no mutant is caught for breaking a bench."""
    for name, each in list(vars(bench).items()):
        if spare := _spare_rtl().get(getattr(each, "__module__", None)):
            setattr(bench, name, getattr(spare, name))


@cache
def _spare_rtl() -> dict[str, ModuleType]:
    """A second import of the modules that the benches borrow from, by the name of the first."""
    spec = importlib.util.spec_from_file_location("spare_rtl", macgrid.rtl.__file__)
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    return {f"macgrid.rtl.{name}": importlib.import_module(f"{spec.name}.{name}") for name in _BORROWED}
