"""Chip files with units, and the chips that come from data sheets."""

import pytest

from macgrid import CHIPS, MacgridError, MacgridWarning
from macgrid.files.chip import read_chip
from macgrid.spec.chips import FROM_DATA_SHEETS


@pytest.fixture
def chip_of(tmp_path):
    def chip_of(text, preset="h100"):
        (tmp_path / "mine.toml").write_text(f'preset = "{preset}"\n{text}', "utf-8")
        return read_chip(str(tmp_path / "mine.toml"))

    return chip_of


@pytest.mark.parametrize("name", FROM_DATA_SHEETS)
def test_a_copy_of_a_presets_file_is_that_preset(cli, tmp_path, name):
    (tmp_path / "copy.toml").write_text(cli(f"list {name}")[1])
    assert read_chip(str(tmp_path / "copy.toml")) == CHIPS[name]
    assert len(vars(CHIPS[name].sheet.fitted)) == 8


def test_the_presets_have_their_data_sheets_figures():
    assert str(CHIPS["h100"]).endswith("989 TFLOP/s in bf16, and 80 GiB at 3,350 GB/s")
    assert str(CHIPS["a100"]).endswith("312 TFLOP/s in bf16, and 80 GiB at 2,039 GB/s")
    assert str(CHIPS["tpu-v4"]).endswith("275 TFLOP/s in bf16, and 32 GiB at 1,200 GB/s")


@pytest.mark.parametrize("rate", ["4800 GB/s", "4,800 GB/s", "4.8TB/s", "38.4 Tb/s", "38400 Gbit/s", "4800\u00a0GB/s"])
def test_a_bandwidth_may_be_written_as_data_sheets_do(chip_of, rate):
    assert chip_of(f'[memory]\nbandwidth = "{rate}"').memory.bandwidth == pytest.approx(4800 / 1.83)


@pytest.mark.parametrize("time", ["1.5 \u00b5s", "1.5 \u03bcs", "1.5us", "1500 ns"])
def test_a_latency_may_be_a_time(chip_of, time):
    assert chip_of(f'clock_mhz = "2 GHz"\n[link]\nlatency = "{time}"', "edge").link.latency == 3000


def test_cores_and_the_clock_scale_the_peak_unless_it_is_given(chip_of):
    assert "3,956 TFLOP/s in bf16, and 141 GiB at 3,350 GB/s" in str(
        chip_of('cores = 264\nclock_mhz = 3660\ncapacity = "141 GB"')
    )
    assert "2,250 TFLOP/s" in str(chip_of('cores = 148\n[peak]\nbf16 = "2.25 PFLOP/s"'))
    assert chip_of("[link]\nbetween_servers = false").link.server is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[memory]\nbandwidth = "3350 GBps"', "memory.bandwidth has the unknown unit 'GBps'"),
        ('[memory]\nbandwidth = "3350 gb/s"', "unknown unit 'gb/s'"),
        ('[memory]\nbandwidth = "3,35 TB/s"', "a number and a unit"),
        ('[memory]\nbandwidth = "80 GiB"', "unknown unit 'GiB'"),
        ('capacity = "80 gigs"', "capacity has the unknown unit 'gigs'"),
        ("[fitted]\nlaunch = 3", "fitted.launch takes a number and a unit"),
        ("[fitted]\nspeed = 3", r"unknown key 'speed' under \[fitted\]"),
        ("[fitted]\nmatrix_share = 83", "matrix_share must be from 0.01 to 1"),
        ("[peak]\nbf16 = 989", "peak.bf16 takes a number and a unit"),
        ('[peak]\nbfloat = "1 TFLOP/s"', "bfloat"),
        ('[link]\ntopology = "mesh"', "unknown topology 'mesh'"),
        ("[link.between_servers]\nwidth = 3", r"'width' under \[link.between_servers\]"),
    ],
)
def test_an_unknown_key_or_unit_is_named(chip_of, text, message):
    with pytest.raises(MacgridError, match=rf"mine\.toml.*{message}"):
        chip_of(text)


def test_a_figure_without_its_unit_is_warned_of(chip_of):
    with pytest.warns(MacgridWarning, match='means bytes a cycle; for GB/s, write "4800 GB/s"'):
        chip_of("[memory]\nbandwidth = 4800")


@pytest.mark.parametrize("command", ["export --out x", "synth", "verify"])
def test_such_a_chip_cannot_be_built(cli, command):
    status, _, err = cli(f"{command} --chip tpu-v4")
    assert status == 2 and "has no RTL" in err
