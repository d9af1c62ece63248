import inspect
import textwrap

import pytest

from macgrid.export.synthesis.tools import run_tool

from .sby import Prover, WideProver


@pytest.fixture(scope="session")
def compiled_yosys(tmp_path_factory):
    """YoWASP compiles on first use. That takes minutes, which must not count against a proof's timeout."""
    run_tool("yosys", ["-V"], tmp_path_factory.mktemp("yosys"), "", lambda _: None)


@pytest.fixture
def prover(compiled_yosys, tmp_path):
    return Prover(tmp_path)


@pytest.fixture
def wide_prover(compiled_yosys, tmp_path):
    return WideProver(tmp_path)


@pytest.fixture
def plant(monkeypatch):
    """Swaps one piece of a function's source for another, until the test ends."""

    def swap(function, right, wrong):
        source, scope = textwrap.dedent(inspect.getsource(function)), {}
        assert source.count(right) == 1, f"{function.__qualname__} has changed; plant this fault anew"
        exec(source.replace(right, wrong), function.__globals__, scope)
        monkeypatch.setattr(function, "__code__", scope[function.__name__].__code__)

    return swap
