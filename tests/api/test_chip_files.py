from dataclasses import replace

import pytest

from macgrid import CHIPS, Chip, Design, MacgridError, Memory
from macgrid.cli.chip_flags import hardware_from_flags
from macgrid.files.chip import read_chip
from support import ROOT

EXAMPLE = ROOT / "examples/chip.toml"
EXPECTED = Chip(Design("bf16", 4, 4), vector_lanes=4, sram=1 << 16, clock_mhz=400, memory=Memory(8, 20))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_chip_file_as_an_editor_saves_it(tmp_path, encoding):
    (tmp_path / "edge").write_text(EXAMPLE.read_text(), encoding, newline="\r\n")
    assert read_chip(str(tmp_path / "edge")) == EXPECTED


def test_flags_override_only_what_they_name():
    chip = hardware_from_flags(chip=str(EXAMPLE), arithmetic="int8", bandwidth=4, sram="1M").chip
    assert chip == replace(EXPECTED, design=Design("int8", 4, 4), memory=Memory(4, 20), sram=1 << 20)
    assert hardware_from_flags(chip="Edge").chip == CHIPS["edge"]


def test_the_bus_and_the_epilogue_have_the_same_flags_and_keys_on_a_chip_and_an_accelerator(tmp_path):
    options = {"epilogue_lanes": 2, "address_bits": 40, "longest_burst": 16, "axcache": 15, "axprot": 2}
    flags = options | {"axcache": "0xF", "axprot": "0b010"}
    keys = "epilogue_lanes = 2\naddress_bits = 40\nlongest_burst = 16\naxcache = 0b1111\naxprot = 2\n"
    (tmp_path / "design.toml").write_text(f'top = "accelerator"\n{keys}')
    (tmp_path / "chip.toml").write_text(f'preset = "tiny"\nfloat_lanes = true\ncompact = false\n{keys}')

    design = Design(top="accelerator", **options)
    assert hardware_from_flags(top="accelerator", **flags).design == design
    assert hardware_from_flags(design=tmp_path / "design.toml").design == design
    chip = replace(CHIPS["tiny"], float_lanes=True, compact=False, **options)
    assert hardware_from_flags(chip="tiny", float_lanes=True, compact=False, **flags).chip == chip
    assert read_chip(str(tmp_path / "chip.toml")) == chip


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--axcache 3 --axprot 1", "axprot belongs to the accelerator"),
        ("--top accelerator --axcache lots", "--axcache takes a number"),
        ("--top accelerator --axcache 16", "axcache"),
        ("--top accelerator --longest-burst 12", "power of two"),
        ("--top accelerator --address-bits 65", "address_bits"),
        ("--top accelerator --epilogue-lanes 3", "must divide the array's 16 columns"),
        ("--top accelerator --epilogue-lanes 2 --no-epilogue", "with an epilogue"),
        ("--integer-lanes", "for a chip"),
    ],
)
def test_a_misplaced_or_bad_option_is_named(cli, flags, message):
    status, _, err = cli(f"export --out ip {flags}")
    assert status == 2 and message in err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "describes no chip"),
        ("version = 2\nsram = 4096", "reads version 1"),
        ("lanes = 4", "unknown key 'lanes'"),
        ('arithmetic = "bf16"', "unknown key 'arithmetic'"),
        ("[memory]\nspeed = 3", "unknown key 'speed'"),
        ("memory = 32", r"\[memory\]"),
        ('sram = "lots"', "takes a number and a unit"),
        ("sram = 1.5", "sram"),
        ("vector_lanes = 12", "power of two"),
        ('clock_mhz = "fast"', "clock_mhz"),
        ("preset = 3", "edge"),
        ('[design]\npe = "evil.py:PE"', "unknown key 'pe'"),
        ('[design]\narithmetic = ["int8", "bf16"]', "one arithmetic"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(MacgridError, match=rf"mine\.toml.*{message}"):
        read_chip(str(tmp_path / "mine.toml"))
