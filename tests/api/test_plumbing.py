"""Tables, the cache's folder, and the memory and time that large operands and results take."""

import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

from macgrid.cli.operands import Sources
from macgrid.cli.output import print_table, write_array
from macgrid.sim.cache import cache_folder
from macgrid.spec.presets import PRESETS
from macgrid.study import accuracy
from macgrid.study.trace import format_table


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_table_is_plain_text_whatever_the_terminal(monkeypatch, capsys):
    monkeypatch.setenv("COLUMNS", "20")
    monkeypatch.setenv("FORCE_COLOR", "1")
    long = "word " * 100 + "end"
    print_table([["[bold]a[/]", ":smile: [/x]"], ["名前", long], ["tab", "a\tb"], ["last", ""]])
    assert capsys.readouterr().out.splitlines() == [
        "[bold]a[/]  :smile: [/x]",
        f"名前        {long}",
        "tab         a       b",
        "last",
    ]


def test_figures_are_aligned_to_the_right():
    assert format_table([["name", "cycles"], ["a", "12"]], right_from=1) == "name  cycles\na         12"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have other folders")
def test_the_caches_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    monkeypatch.setenv("MACGRID_CACHE", "~/own")
    assert cache_folder() == tmp_path / "own"
    monkeypatch.delenv("MACGRID_CACHE")
    assert cache_folder() == tmp_path / "xdg/macgrid"
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert cache_folder() == tmp_path / ".cache/macgrid"


def test_random_floats_are_held_once():
    sources = Sources(random="1000x1x1000")
    assert peak_bytes(lambda: sources.read(PRESETS["bf16"])) < 1.5 * 8_000_000


@pytest.mark.parametrize(
    ("values", "text"),
    [
        (np.array([[2**63 - 1, -2], [0, 4]]), "9223372036854775807,-2\n0,4\n"),
        (np.array([[0.1, -0.0, np.nan, np.inf]], np.float32), "0.10000000149011612,-0.0,nan,inf\n"),
        (np.array([[1.5], [-3]], ml_dtypes.bfloat16), "1.5\n-3.0\n"),
    ],
)
def test_a_result_as_csv_is_exact(tmp_path, values, text):
    write_array(tmp_path / "d.csv", ".csv", values)
    assert (tmp_path / "d.csv").read_text() == text


def test_a_result_as_csv_is_written_a_row_at_a_time(tmp_path):
    values = np.ones((300, 300), np.float32)
    assert peak_bytes(lambda: write_array(tmp_path / "d.csv", ".csv", values)) < values.nbytes


@pytest.mark.parametrize(("k", "shape"), [(64, (16, 64)), (16_384, (16, 64)), (300_000, (8, 32))])
def test_the_error_sample_shrinks_as_k_grows(monkeypatch, k, shape):
    shapes = []

    def product(operands):
        shapes.append(operands.c.shape)
        return np.zeros(operands.c.shape, operands.arithmetic.output.code_dtype)

    monkeypatch.setattr(accuracy, "product", product)
    monkeypatch.setattr(accuracy, "_typical_errors", accuracy._typical_errors.__wrapped__)  # Bypass its cache.
    accuracy.typical_errors(k, (PRESETS["int8"],))
    assert shapes == [shape]
