"""What a command may not replace, and what it says when a write fails."""

import io
import resource
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from macgrid import MacgridError
from macgrid.files.sweep import open_sweep
from macgrid.study.sweep.columns import DESIGNS

MATMUL = "matmul --array 3x2"
MODEL = "model --array 2x2 --backend golden"
VECTORS = "vectors --arithmetic int8 --latency 1 --count 10 --out set"
DOT = "verify dot unit.v --module mac --arithmetic int8 --latency 0"


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (f"{MATMUL} --random 2x2x2 --out d.npy", "d.npy"),
        (f"{MATMUL} --random 2x2x2 --report r.html", "r.html"),
        (f"{MATMUL} --random 2x2x2 --waves w.vcd", "w.vcd"),
        (f"{MODEL} 2x2x2 --report r.html", "r.html"),
        ("sweep 2x2x2 --array 2x2 --out s.csv --report r.html", "r.html"),
        ("sweep 2x2x2 --array 2x2 --out s.csv", "s.csv"),
        ("verify --array 2x2 --cases 1 --junit j.xml", "j.xml"),
        (f"{DOT} --junit j.xml", "j.xml"),
        ("export --array 1x1 --out .", "macgrid_core.v"),
    ],
)
def test_a_read_only_file_is_kept(cli, command, name):
    Path(name).write_text("mine")
    Path(name).chmod(0o444)
    status, _, err = cli(command)
    assert status == 2 and f"cannot write {name}: it is read-only" in err
    assert [path.name for path in Path().iterdir()] == [name]
    assert Path(name).read_text() == "mine"


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
@pytest.mark.parametrize(
    ("command", "source", "output"),
    [
        (f"{MATMUL} a.csv random:2x2 --out d.csv", "a.csv", "d.csv"),
        (f"{MATMUL} random:1x2 random:2x2 --c a.csv --waves w.vcd", "a.csv", "w.vcd"),
        (f"{MATMUL} a.npz:w random:2x2 --out d.npy", "a.npz", "d.npy"),
        ("matmul --random 2x2x2 --design d.toml --report r.html", "d.toml", "r.html"),
        (f"{MODEL} net.csv --report r.html", "net.csv", "r.html"),
        ("sweep net.csv --array 2x2 --out s.csv --report r.html", "net.csv", "r.html"),
        ("export --design d.toml --out .", "d.toml", "macgrid_core.v"),
        (f"{DOT} --waves w.vcd", "unit.v", "w.vcd"),
    ],
)
def test_an_input_is_kept_under_any_name(cli, command, source, output, link):
    Path("a.csv").write_text("1;2\n")
    np.savez("a.npz", w=np.ones((1, 2)))
    Path("d.toml").write_text('array = "1x1"\n')
    Path("net.csv").write_text("Layer,M,N,K\nfc,2,2,2\n")
    Path("unit.v").write_text("module mac; endmodule\n")
    link(Path(output), source)
    before = Path(source).read_bytes()
    status, _, err = cli(command)
    assert status == 2 and f"cannot write {output}: that would replace the input {source}" in err
    assert Path(output).read_bytes() == before


def test_one_commands_output_is_the_next_ones_input_but_not_its_own(cli):
    assert cli(f"{MATMUL} --random 2x2x2 --out d.npy")[0] == 0
    assert cli(f"{MATMUL} random:2x2 random:2x2 --c d.npy --out e.npy")[0] == 0
    assert cli(f"{MATMUL} --random 2x2x2 --out d.npy")[0] == 0
    assert (
        "would replace the input" in cli(f"{MATMUL} random:2x2 random:2x2 --c d.npy --out", Path("d.npy").absolute())[2]
    )


@contextmanager
def files_limited_to(size):
    """Writes then fail as they do on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        (f"{MATMUL} --random 40x40x2 --out d.npy", "d.npy"),
        (f"{MATMUL} --random 40x40x2 --out d.csv --report r.html", "d.csv"),
        (f"{MATMUL} --random 2x2x2 --out d.csv --waves w.vcd", "w.vcd"),
        ("export --array 1x1 --out rtl", "rtl/macgrid_"),
        (VECTORS, "set/macgrid_"),
    ],
)
def test_a_failed_write_names_its_file(cli, command, name):
    with files_limited_to(1000):
        status, _, err = cli(command)
    assert status == 2 and f"error: cannot write {name}" in err
    assert not [path for path in Path().rglob("*") if path.is_file()]


def test_a_sweeps_failed_writes_name_their_files(tmp_path):
    path = tmp_path / "s.csv"
    row = dict.fromkeys(DESIGNS.columns)
    with open_sweep(path, {}) as file:
        file.add(row | {"batch": 1})
        with files_limited_to(path.stat().st_size), pytest.raises(MacgridError, match=r"cannot write .*s\.csv: "):
            file.add(row | {"batch": 2})

    path.write_text(path.read_text() + "a line of the user's\n")
    with files_limited_to(10), pytest.raises(MacgridError, match=r"cannot write .*s\.csv\.1\.bak: "):
        with open_sweep(path, {}):
            pass
    assert list(tmp_path.iterdir()) == [path]


def test_a_name_beyond_the_terminals_encoding(cli, monkeypatch):
    Path("net.csv").write_text("Layer,M,N,K\nZoë,2,2,2\n", "utf-8")
    terminal = io.BytesIO()
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", io.TextIOWrapper(terminal, "ascii", write_through=True))
        assert cli(f"{MODEL} net.csv")[0] == 0
        assert rb"Zo\xeb" in terminal.getvalue()


@pytest.mark.parametrize(("flag", "keys"), [("--design", "rows = 1"), ("--energy", "dram_byte = 1e-12")])
def test_a_version_in_quotes(cli, flag, keys):
    def run(version):
        Path("f.toml").write_text(f"version = {version}\n{keys}\n")
        return cli(f"{MODEL} 2x2x2 {flag} f.toml")

    assert run('"1"')[0] == 0
    assert "its version is 2, and this macgrid reads version 1" in run('"2"')[2]
    assert "not a whole number; write version = 1" in run('"one"')[2]


@pytest.mark.parametrize("flags", ["--module module", "--a input", "--clk edge", "--tie reg=1", "-P wire=1"])
def test_vectors_refuse_a_keyword(cli, flags):
    status, _, err = cli(f"{VECTORS} {flags}")
    assert status == 2 and "is a Verilog keyword" in err
    assert not Path("set").exists()


def test_vectors_take_escaped_names_and_those_that_only_systemverilog_reserves(cli):
    status, _, err = cli(rf"{VECTORS} --a \input --d do")
    assert status == 0 and "'do' is a SystemVerilog keyword" in err
    assert r".\input (a)" in Path("set/macgrid_tb.v").read_text()
