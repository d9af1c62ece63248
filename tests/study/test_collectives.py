"""Collectives on their own."""

from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from chips import SMALL
from macgrid import MacgridError, study


def expected_of(kind, x):
    chips = len(x)
    return {
        "all_reduce": np.tile(x.sum(0), (chips, 1)),
        "reduce_scatter": x.sum(0).reshape(chips, -1),
        "all_gather": np.tile(x.ravel(), (chips, 1)),
        "all_to_all": x.reshape(chips, chips, -1).swapaxes(0, 1).reshape(chips, -1),
        "point_to_point": np.roll(x, chips - 1, axis=0),
    }[kind]


@pytest.mark.parametrize(("chips", "cores", "part"), [(2, 1, 1), (3, 2, 701), (5, 1, 2000), (4, 3, 2)])
@pytest.mark.parametrize("kind", ["all_reduce", "reduce_scatter", "all_gather", "all_to_all", "point_to_point"])
def test_each_kind_gives_numpys_result(rng, kind, chips, cores, part):
    x = rng.integers(-(2**20), 2**20, (chips, chips * part), np.int32)
    program = study.collective(kind, x, chip=replace(SMALL, cores=cores), distance=chips - 1)
    np.testing.assert_array_equal(program.run(x, backend="golden").outputs[0], expected_of(kind, x))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_floats_are_added_in_the_rings_order(rng, dtype):
    x = rng.standard_normal((4, 4, 25)).astype(dtype)
    total = np.empty((4, 25), dtype)
    for part in range(4):
        first, second, third, own = np.roll(x[:, part], -part - 1, axis=0)
        total[part] = first + second + third + own
    (output,) = (
        study.collective("all_reduce", x.reshape(4, -1), chip=SMALL).run(x.reshape(4, -1), backend="golden").outputs
    )
    assert output.tobytes() == total.tobytes() * 4


@pytest.mark.parametrize(
    ("kind", "x", "message"),
    [
        ("all_to_all", np.zeros((3, 7), np.int32), "pad the rows to 9"),
        ("all_reduce", np.zeros((3, 7)), "float64"),
        ("all_reduce", np.zeros(7, np.int32), "a row for each"),
        ("gossip", np.zeros((3, 7), np.int32), "all_reduce"),
    ],
)
def test_bad_input_is_named(kind, x, message):
    with pytest.raises(MacgridError, match=message):
        study.collective(kind, x)


def test_errors_on_the_wire_change_no_bit(rng):
    x = rng.standard_normal((3, 1 << 11), np.float32)
    program = study.collective("all_reduce", x, chip=replace(SMALL, link=replace(SMALL.link, error_rate=1e-4)))
    result = program.run(x)
    assert result.counters["link_retries"] > 5
    assert result.outputs[0].tobytes() == program.run(x, backend="golden").outputs[0][0].tobytes() * 3


@pytest.mark.parametrize("chips", [2, 4, 8])
@pytest.mark.parametrize("simulated", [False, pytest.param(True, marks=pytest.mark.full)])
def test_an_all_reduce_keeps_the_links_busy(chips, simulated):
    x = np.ones((chips, 1 << 18), np.float32)
    program = study.collective("all_reduce", x)
    bound = 2 * (chips - 1) / chips * x[0].nbytes / program.chip.link.bandwidth
    assert 0.9 < bound / (program.run(x) if simulated else program.estimate()).cycles < 1
