"""ONNX's own node tests, for every operator that docs/model-files.md lists. `pytest -s` prints the counts."""

import re
import warnings
from collections import Counter
from functools import cache

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import macgrid
from macgrid import MacgridError
from macgrid.compiler.onnx.bodies import LAYOUTS
from macgrid.compiler.onnx.call import TRANSLATIONS
from macgrid.compiler.signatures import is_integer
from onnx_models import EXACT
from support import ROOT

SECTION = (ROOT / "docs/model-files.md").read_text().partition("### Operators")[2].partition("\n#")[0]
LISTED = {name for row in re.findall(r"^\|.*\|(.*)\|$", SECTION, re.M)[2:] for name in re.findall(r"\w+", row)}

REFUSED = {
    "lanes cannot round": r"(cast|castlike)_.*_to_(FLOAT8E.M.FNUZ|FLOAT4E2M1|FLOAT8E8M0)|quantizelinear_float4e2m1",
    "it accumulates": r"scatter(nd|_elements)_.*(add|mean|max|min|mul|duplicate|reduction).*",
    "training mode": r"training_dropout.*|batchnorm_.*_training_mode",
    "it shifts": r"bitshift_.*_(uint32|int64|uint64)",
    "tensor of real numbers|no tensor": r"equal_string.*|identity_(sequence|opt)|if_(seq|opt)",
    "first result": r"maxpool_with_argmax.*",
    "diagonal": r"einsum_batch_diagonal",
    "runtimes disagree": r"averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
}
BEYOND_FP32 = {"test_log1p_near_negative_one_float64"}
"""Its input is −1 once it is an FP32."""

MULTIPLIES = {"Attention", "Conv", "ConvTranspose", "Einsum", "GRU", "Gemm", "LSTM", "MatMul", "RNN"}
BF16_ERROR = 2.0**-6


@cache
def cases():
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings(action="ignore"):
        found = load_model_tests(kind="node")
    return [case for case in found if "_expanded" not in case.name and operators(case) <= LISTED]


def operators(case):
    return {node.op_type for node in case.model.graph.node}


def arrays(values):
    return [numpy_helper.to_array(each) if isinstance(each, onnx.TensorProto) else each for each in values]


def assert_close(case, ours, theirs, rounds_factors):
    """With the case's own tolerance, or else that of BF16 where the case or the chip has that format."""
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), case.name
    if is_integer(theirs.dtype):
        np.testing.assert_array_equal(ours, theirs, case.name)
        return
    rtol = BF16_ERROR if theirs.dtype.name == "bfloat16" else case.rtol
    ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
    atol = BF16_ERROR * np.abs(theirs[np.isfinite(theirs)]).max(initial=1) if rounds_factors else case.atol
    np.testing.assert_allclose(ours, theirs, rtol, atol, err_msg=case.name)


def test_the_manual_lists_every_operator_that_has_a_translation():
    assert {*TRANSLATIONS, *(name for domain, name in LAYOUTS if not domain)} <= LISTED
    assert all(map(onnx.defs.has, LISTED))


@pytest.mark.full
@pytest.mark.parametrize("chip", [EXACT, "edge"], ids=["fp32", "edge"])
def test_each_case_passes_or_is_refused_for_a_known_reason(tmp_path, chip):
    path, outcomes = tmp_path / "case.onnx", Counter()
    for case in cases():
        path.write_bytes(case.model.SerializeToString())
        ((inputs, expected),) = ((arrays(given), arrays(wanted)) for given, wanted in case.data_sets)
        reason = next((each for each, names in REFUSED.items() if re.fullmatch(f"test_({names})", case.name)), None)
        if reason:
            with pytest.raises(MacgridError, match=reason):
                macgrid.compile(path, inputs, chip=chip)
        elif case.name in BEYOND_FP32:
            reason = "beyond FP32"
        else:
            outputs = macgrid.compile(path, inputs, chip=chip).run(*inputs, backend="golden").outputs
            for ours, theirs in zip(outputs, expected, strict=True):
                assert_close(case, ours, np.asarray(theirs), chip == "edge" and operators(case) & MULTIPLIES)
        outcomes[reason or "passed"] += 1
    print(f"{len(LISTED)} operators, {len(cases()):,} cases: {dict(outcomes)}")
    assert set().union(*map(operators, cases())) == LISTED
