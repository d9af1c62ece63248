import dataclasses

import pytest

from macgrid import PRESETS, Arithmetic, Design, Format, MacgridError, MacgridWarning
from macgrid.spec.arrays import Split


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rows": 0}, "rows must be a whole number from 1 to 1,024, not 0"),
        ({"cols": 2.0}, "cols must be"),
        ({"cols": True}, "cols must be"),
        ({"rows": 10**9}, "rows must be"),
        ({"arithmetic": "bf16", "rows": 1024, "cols": 1024}, "the limit is 64,000"),
        ({"stages": 0}, "stages must be"),
        ({"accumulator_depth": 12}, "power of two"),
        ({"dataflow": "is"}, "unknown dataflow"),
        ({"top": "chip"}, "unknown top"),
        ({"arithmetic": 8}, "unknown arithmetic"),
        ({"arithmetic": ("int8", "int8")}, "different arithmetics"),
        ({"arithmetic": ("int8", "int8x4")}, "the same lanes"),
        ({"sparse": True}, "belongs to the MMA unit"),
        ({"arithmetic": "h100-fp16-fp32", "top": "mma", "k": 24}, "multiple of h100-fp16-fp32's 16 lanes"),
        ({"arithmetic": "b200-mxfp4-fp32", "top": "mma", "sparse": True}, "cannot be sparse"),
        ({"top": "mma", "k": 3, "sparse": True}, "multiple of 2"),
        ({"top": "mma", "k": 64}, "16,384 PEs"),
        ({"queue": 8}, "queue belongs to the accelerator"),
        ({"top": "accelerator", "accumulator_depth": 16}, "is 16, but a block of 64x64 sums needs 256"),
        (
            {"rows": 2, "cols": 2, "top": "accelerator", "scratchpad": 1 << 26, "accumulator_depth": 1024},
            "is 1,024, but a block of 4096x4096 sums needs 8,388,608; leave it out",
        ),
        ({"pe": "mine"}, "Amaranth component"),
        ({"pe": lambda: None}, "latency of your PE is unknown"),
    ],
)
def test_bad_designs_name_the_cause(arguments, message):
    with pytest.raises(MacgridError, match=message):
        Design(**arguments)


def test_the_largest_scratchpad_gets_a_deeper_accumulator_than_can_be_asked_for():
    assert Design("int8", 2, 2, top="accelerator", scratchpad=1 << 26).array.accumulator == 1 << 23


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"b": "int8"}, "all integers or all floats"),
        ({"lanes": 2}, "need kept_bits"),
        ({"exponent_floor": 0}, "need floats, and kept_bits"),
        ({"kept_bits": 41}, "kept_bits must be"),
        ({"output": "e4m3"}, "output needs Inf"),
        ({"rounding": "stochastic"}, "unknown rounding"),
        ({"saturate": True}, "for integers"),
        ({"kept_bits": 9, "scale": "e8m0"}, "go together"),
        ({"kept_bits": 9, "lanes": 4, "scale": "e8m0", "scale_block": 4, "group": 2}, "at most 6 bits"),
        ({"lanes": 32, "via": PRESETS["ada-e4m3-fp32"]}, "must hold every value"),
    ],
)
def test_impossible_arithmetics_name_the_rule(arguments, message):
    with pytest.raises(MacgridError, match=message):
        Arithmetic("fp16", **arguments)


def test_a_scratchpad_too_small_for_whole_tiles_is_reported():
    assert Design("int8", 4, 4, top="accelerator", scratchpad=4096).accelerator.blocks.square == (32, 32, 32)
    with pytest.warns(MacgridWarning, match="38,912 bytes, and not 4,096"):
        Design("h100-fp16-fp32", top="accelerator", scratchpad=4096)


def test_designs_are_frozen_values():
    design = Design("BF16", 1000, 1000)
    assert {design} == {Design(Arithmetic("bf16", output="fp32"), 1000, 1000, stages=design.stages)}
    with pytest.raises(dataclasses.FrozenInstanceError):
        design.rows = 2


@pytest.mark.parametrize("name", ["int8", "uint3", "fp16", "tf32", "e4m3", "e4m3-ieee", "e3m4", "e3m4-none"])
def test_a_format_is_found_by_its_name(name):
    assert Format.named(name).name == name


@pytest.mark.parametrize("name", ["float", "int1", "int33", "e9m2", "e1m2", "e5m24", "e8m3-nan", "e4m3-odd"])
def test_impossible_formats_are_refused(name):
    with pytest.raises(MacgridError):
        Format.named(name)


@pytest.mark.parametrize("capacity", [1, 2, 16])
def test_split_leaves_no_sliver(capacity):
    for total in range(1, 70):
        count, size, last = Split.of(total, capacity)
        assert count * size + last == total
        assert min(total, size) <= last <= capacity
