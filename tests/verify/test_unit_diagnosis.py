"""The scoreboard says what wrong results share, and no more than that."""

import asyncio
import itertools
import re
from dataclasses import replace

import numpy as np
import pytest

import macgrid
from macgrid.sim.testbench import Driver, Interface, Scoreboard, stimulus
from macgrid.verify.unit.protocol import Trace
from macgrid.verify.unit.schedule import Schedule


def judged(name, results, any_nan=False):
    """The scoreboard of a combinational unit whose words are `results(dots)`."""
    interface, dots = Interface(name, 0), stimulus(name, 2000)
    digits = [f"{word:032b}" for word in results(dots).tolist()]
    return Scoreboard(Trace(interface, Schedule.of(dots, interface), 0, {"d": digits}), any_nan=any_nan)


def under(**change):
    return lambda dots: replace(dots, arithmetic=replace(dots.arithmetic, **change)).expected()


@pytest.mark.parametrize("name", ["int8x4", "bf16", "e4m3", "h100-fp16-fp16", "b200-nvfp4-fp32"])
@pytest.mark.parametrize("count", [1, 3, 200])
def test_failures_at_random_have_no_pattern(rng, name, count):
    def spoilt(dots):
        words = dots.expected()
        words[rng.choice(len(words), count, replace=False)] ^= rng.integers(2, 1 << 15, count).astype(words.dtype) | 256
        return words

    board = judged(name, spoilt)
    assert board.wrong.sum() == count
    assert board.findings().keys() <= {"NaN bits"}


@pytest.mark.parametrize(("name", "lane"), [("int8x4", 2), ("v100-fp16-fp32", 3), ("h100-bf16-fp32", 11)])
def test_one_lane(name, lane):
    def halved(dots):
        b = dots.b.copy()
        b[:, lane] ^= (dots.values("a")[:, lane] != 0) & (np.abs(dots.values("b")[:, lane]) > 1) & (b[:, lane] & 2 > 0)
        return replace(dots, b=b).expected()

    assert [key for key in judged(name, halved).findings() if "lane" in key] == [f"lane {lane}"]


@pytest.mark.parametrize(
    ("name", "change", "sentences"),
    [
        ("int8", {"saturate": True}, ["only overflow:", "saturate = true"]),
        ("int8", {"b": "uint8"}, ["top bit of b", "b = uint8"]),
        ("fp16", {"rounding": "toward_zero"}, ["must be rounded", "last place, toward zero", "rounding = toward_zero"]),
        ("fp16", {"rounding": "nearest_away"}, ["only ties", "last place, away from zero"]),
        ("h100-fp16-fp32", {"kept_bits": 24}, ["kept_bits = 24"]),
    ],
)
def test_a_neighbouring_arithmetic(name, change, sentences):
    with pytest.raises(AssertionError) as failure:
        judged(name, under(**change)).check()
    assert [each for each in sentences if each not in str(failure.value)] == []


def test_nan_bits_count_unless_excused_and_hide_no_other_fault():
    def other_nan(words):
        return np.where(words == 0x7FC00000, 0x7FFFFFFF, words)

    assert list(judged("bf16", lambda dots: other_nan(dots.expected())).findings()) == ["NaN bits"]
    assert judged("bf16", lambda dots: other_nan(dots.expected()), any_nan=True).passed
    assert not judged("bf16", lambda dots: np.where(dots.expected() == 0, 0x7FC00000, dots.expected()), True).passed
    findings = judged("bf16", lambda dots: other_nan(under(rounding="nearest_away")(dots))).findings()
    assert not findings["NaN bits"].startswith("only") and findings["ties"].startswith("in the other")


def test_every_preset_has_stimulus_of_the_size_asked_for():
    for arithmetic in macgrid.PRESETS.values():
        dots = stimulus(arithmetic, 7)
        assert len(dots) == len(stimulus(arithmetic, 0)) + 7
        assert all(words.dtype == dots.format_of(name).code_dtype for name, words in dots.words.items())


@pytest.mark.parametrize("name", ["fp16", "tf32", "h100-e5m2-fp16"])
def test_the_directed_dots_notice_any_bit_that_a_test_for_nan_or_zero_leaves_out(name):
    dots = stimulus(name, 0)
    expected = dots.expected()
    for operand, words in dots.words.items():
        fmt = dots.format_of(operand)
        for field, bit in itertools.product((0, (1 << fmt.exponent_bits) - 1), range(fmt.fraction_bits)):
            word, lone = field << fmt.fraction_bits + fmt.ignored_bits, 1 << bit + fmt.ignored_bits
            misread = replace(dots, **{operand: np.where(words == word | lone, word, words)})
            assert (misread.expected() != expected).any(), f"{operand} = {word | lone:#x}"


def test_a_stuck_bit():
    findings = judged("int8", lambda dots: dots.expected() | 1 << 17).findings()
    assert findings["one bit"] == "only bit 17 of d is wrong"


@pytest.fixture
def driver(monkeypatch):
    """One with no simulator behind it, which is enough to refuse input."""
    monkeypatch.setattr("macgrid.verify.unit.driver.Timer", lambda *_, **__: None)
    interface = Interface("int4", 1)
    return Driver({name: range(interface.width(name)) for name in interface.ports}, interface)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"arithmetic": "int4"}, "Interface's Arithmetic"),
        ({"c": np.uint32(0)}, "c needs one dimension"),
        ({"a": np.uint8([1, 2])}, "a must be a NumPy array of shape (2, 1)"),
        ({"b": [[1], [2]]}, "b must be a NumPy array"),
        ({"a": np.int8([[1], [-1]])}, "unsigned 4-bit words"),
        ({"a": np.uint8([[1], [16]])}, "unsigned 4-bit words"),
        ({"c": np.float32([1, 2])}, "unsigned 32-bit words"),
        ({"a_scale": np.uint8([[1], [1]])}, "has no scales"),
    ],
)
def test_the_driver_refuses_dots_that_do_not_fit(driver, change, message):
    with pytest.raises(macgrid.MacgridError, match=re.escape(message)):
        asyncio.run(driver.run(replace(stimulus("int4", 0)[:2], **change)))


def test_the_driver_refuses_a_name_that_is_no_role(driver):
    with pytest.raises(macgrid.MacgridError, match="'valid' is none"):
        asyncio.run(driver.cycle(valid=1))


def test_flushing_explains_the_signs_of_zero_too():
    findings = judged("bf16", under(flush_inputs=True, flush_results=True)).findings()
    assert list(findings) == ["subnormals", "arithmetic"]
    assert findings["subnormals"].startswith("only subnormals")
    assert findings["arithmetic"].endswith("flush_inputs = signed, flush_results = signed")
