"""Formats with their own bias, and the fields of an arithmetic that came after the first release."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from macgrid import Arithmetic, Design, Format, MacgridError, golden, matmul
from macgrid.golden.codes import decode, encode

TYPES = {
    "e4m3fnuz": ml_dtypes.float8_e4m3fnuz,
    "e5m2fnuz": ml_dtypes.float8_e5m2fnuz,
    "e4m3-fnuz-bias11": ml_dtypes.float8_e4m3b11fnuz,
}


@pytest.mark.parametrize("name", TYPES)
def test_every_word_is_that_of_ml_dtypes(name):
    fmt, words = Format.named(name), np.arange(256, dtype=np.uint8)
    values = words.view(TYPES[name]).astype(np.float64)
    assert fmt.name == name and np.array_equal(decode(words, fmt), values, equal_nan=True)
    assert np.array_equal(encode(values, fmt), words)
    assert encode(np.array([-0.0, np.inf, -2 * fmt.largest]), fmt).tolist() == [0, 0x80, 0x80]


def test_the_usual_bias_follows_the_exponents_width():
    assert Format(5, 10, bias=15) == Format.named("fp16") and replace(Format(5, 10), exponent_bits=6).bias == 31


def test_what_an_earlier_release_stored_of_an_arithmetic_is_unchanged():
    fp16 = "Format(exponent_bits=5, fraction_bits=10, specials='ieee', ignored_bits=0, signed=True)"
    assert repr(Arithmetic("fp16", output="fp16")) == (
        f"Arithmetic(a={fp16}, b={fp16}, output={fp16}, lanes=1, rounding='nearest_even', kept_bits=None, "
        "exponent_floor=None, result_bits=None, scale=None, scale_block=None, group=1, via=None, saturate=False, "
        "name='custom')"
    )
    assert repr(Arithmetic("fp16", flush_inputs=True)).endswith("name='custom', flush_inputs='signed')")


@pytest.mark.parametrize(("tininess", "flushed"), [("rounded", [0, 0]), ("unbounded", [1, 0]), ("exact", [1, 1])])
def test_each_rule_of_tininess_on_the_rtl(tininess, flushed):
    arithmetic = Arithmetic("fp32", output="fp16", flush_results=True, tininess=tininess)
    just_below_normal = 2.0**-14 * np.array([[1 - 2.0**-11], [1 - 2.0**-12]])
    d = matmul(just_below_normal, [[1.0]], design=Design(arithmetic, 1, 1)).d
    assert (d == 0).ravel().tolist() == flushed
    assert d.tobytes() == golden.matmul(just_below_normal, [[1.0]], arithmetic=arithmetic).tobytes()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"a": "int8", "flush_inputs": True}, "flushing is for floats"),
        ({"a": "bf16", "flush_inputs": "yes"}, "choose from no, signed, plus"),
        ({"a": "bf16", "tininess": "exact"}, "needs flush_results"),
        ({"a": "bf16", "output": "fp16", "product": "bf16"}, "fits the output"),
        ({"a": "bf16", "order": "chain"}, "needs a product's format"),
        ({"a": "bf16", "late_bits": 30}, "needs kept_bits"),
        ({"a": "bf16", "lanes": 3, "kept_bits": 20, "late_bits": 30, "ways": 2}, "multiple of ways"),
        ({"a": "e4m3-ieee-bias15"}, "bias must be a whole number from 1 to 14"),
    ],
)
def test_impossible_fields_are_refused(fields, message):
    with pytest.raises(MacgridError, match=message):
        Arithmetic(**fields)
