"""The simulators that are other programs, in temporary folders with awkward names and on a full disk."""

import errno
import tempfile
from pathlib import Path

import numpy as np
import pytest

import macgrid
from macgrid.sim.backends.base import last_lines
from macgrid.sim.backends.verilator import Simulator
from support import ROOT, quick

ODD_NAMES = [
    pytest.param("a b'c\"d$e`f#g:h\\i;(é)%", id="all"),
    *(pytest.param(name, marks=pytest.mark.full) for name in ("my temp", "größe")),
]


@pytest.fixture(params=ODD_NAMES)
def odd_temporary_folder(request, tmp_path, monkeypatch):
    folder = tmp_path / request.param
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)


@pytest.mark.parametrize("backend", quick(["icarus", "verilator"], [0]))
def test_a_back_end_builds_in_any_folder(cli, odd_temporary_folder, backend):
    status, out, err = cli(f"matmul --random 2x2x2 --array 1x1 --backend {backend} --waves w.vcd")
    assert status == 0, out + err
    assert "$enddefinitions" in Path("w.vcd").read_text()


def test_a_unit_is_checked_in_any_folder(cli, odd_temporary_folder):
    flags = "--module bf16_mac --arithmetic bf16 --latency 3 --count 1 --waves w.vcd"
    status, out, err = cli(f"verify dot {flags}", ROOT / "examples/bf16_mac.v")
    assert status == 0, out + err
    assert "$enddefinitions" in Path("w.vcd").read_text()


@pytest.mark.full
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_verilator_survives_waves_that_do_not_fit(monkeypatch):
    run = Simulator._run
    monkeypatch.setattr(Simulator, "_run", lambda self, arrays, _, poll: run(self, arrays, Path("/dev/full"), poll))
    one = np.ones((1, 1), np.int8)
    with tempfile.TemporaryDirectory() as folder, pytest.raises(OSError) as failure:
        macgrid.matmul(one, one, design=macgrid.Design("int8", 1, 1), backend="verilator", waves=f"{folder}/w.vcd")
    assert failure.value.errno == errno.ENOSPC


def test_a_log_is_cut_between_lines():
    lines = [f"line {number}: {'word ' * 40}end" for number in range(100)]
    assert set(last_lines("\n".join(lines)).splitlines()) < set(lines)
