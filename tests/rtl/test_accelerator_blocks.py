"""The shapes of the accelerator's blocks, and what its scratchpads and counters cost and say."""

import subprocess
import sys
import warnings

import numpy as np
import pytest

import macgrid
from macgrid import Arithmetic, Design, Epilogue, MacgridError, MacgridWarning, Memory
from macgrid.rtl.accelerator.feeder import Feeder
from macgrid.rtl.accelerator.operands import operands_of
from macgrid.rtl.accelerator.reader import ROWS_IN_FLIGHT
from macgrid.spec.accelerator import Block
from macgrid.verify.regression import Regression
from support import assert_same_bits


def accelerator(*arguments, **options):
    return Design(*arguments, top="accelerator", **options)


def test_blocks_stretch_only_where_the_pipeline_is_deeper_than_they_are():
    assert accelerator("int8").accelerator.blocks == (Block(64, 64, 64),) * 3
    assert accelerator("e4m3").accelerator.blocks == (Block(64, 64, 64), Block(36, 256, 64), Block(256, 32, 64))


def test_an_accumulator_for_the_square_block_is_still_enough():
    assert accelerator("e4m3", accumulator_depth=256).accelerator.blocks == (Block(64, 64, 64),) * 3


@pytest.mark.full
@pytest.mark.parametrize("shape", [(4, 256, 256), (256, 4, 256), (1, 256, 256), (70, 70, 70)], ids=str)
def test_deep_pes_are_about_as_fast_as_shallow_ones(rng, shape):
    m, n, k = shape
    a, b, c = rng.normal(size=(m, k)), rng.normal(size=(k, n)), rng.normal(size=(m, n))
    deep, shallow = (macgrid.matmul(a, b, c, design=accelerator("e4m3", 4, 4, stages=each)) for each in (16, 2))
    assert_same_bits(deep.d, macgrid.golden.matmul(a, b, c, arithmetic="e4m3"))
    assert deep.cycles < 1.1 * shallow.cycles


@pytest.mark.parametrize("latency", [0, 30])
def test_the_grid_does_not_count_as_waiting_for_multipliers_that_come_in_time(latency):
    options = {"design": accelerator(("int8", "bf16"), 3, 2), "arithmetic": "int8", "memory": Memory(latency=latency)}
    plain, scaled = (macgrid.matmul([[1]], [[1]], epilogue=x, **options) for x in (None, Epilogue(multiplier=1)))
    for name in ("waiting_for_operands", "filling_or_draining"):
        assert scaled.counters[name] == plain.counters[name]


@pytest.mark.parametrize("dataflow", ["ws", "os"])
def test_the_regression_holds_the_counters_on_any_memory(dataflow):
    summary = Regression(accelerator(("int8", "bf16"), 3, 2, dataflow)).run(range(60), jobs=1)
    assert (len(summary.results), summary.failures) == (60, [])


@pytest.mark.full
@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's figure for the peak of memory")
def test_a_small_job_does_not_pay_for_a_large_scratchpad():
    script = (
        "import macgrid, numpy;"
        "design = macgrid.Design('int8', 4, 4, top='accelerator', scratchpad=64 << 20);"
        "print(macgrid.matmul(numpy.ones((9, 9), int), numpy.ones((9, 9), int), design=design).d.sum());"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    total, kilobytes = np.array(subprocess.check_output([sys.executable, "-c", script]).split(), int)
    assert total == 9**3
    assert kilobytes < 500_000


@pytest.mark.parametrize("options", [{"scratchpad": 16384}, {"accumulator_depth": 256}], ids=str)
def test_a_block_of_the_users_that_is_too_small_for_the_pipeline_is_named_once(cli, options):
    design = accelerator("e4m3", **options)
    with pytest.warns(MacgridWarning, match="147 cycles to come round 16 rows of 8-stage PEs.*64x64"):
        macgrid.study.estimate(16, 512, 512, design=design)
    with warnings.catch_warnings(action="error"):
        macgrid.study.estimate(512, 512, 512, design=design)
        macgrid.study.estimate(16, 16, 512, design=design)
    flags = "--top accelerator --arithmetic e4m3 --array 4x2 --scratchpad 256"
    for command in ("matmul --random 2x64x64", "model 2x64x64"):
        assert cli(f"{command} {flags}")[2].count("fewer --stages") == 1


@pytest.mark.parametrize(
    ("arithmetic", "largest", "too_large", "message"),
    [
        ("int8", (1, 1020), (1, 1021), "at most 1,020 columns"),
        (Arithmetic("int17", "int2", lanes=4), (256, 1), (257, 1), "scratchpads 65,536 bits wide"),
    ],
)
def test_no_accelerator_is_accepted_whose_signals_are_too_wide_for_amaranth(arithmetic, largest, too_large, message):
    with pytest.raises(MacgridError, match=message):
        accelerator(arithmetic, *too_large)
    for operand in operands_of(accelerator(arithmetic, *largest, scratchpad=64 << 20).accelerator):
        assert Feeder(operand).o.payload.shape().size <= 1 << 16
        assert all(fmt.word_bits < 1 << 16 for fmt in operand.formats.values())


ROOMY = accelerator("int8", 2, 2, scratchpad=65_536, epilogue=False, transposes=False, counters=False)


def test_rows_whose_numbers_need_more_than_16_bits():
    """A row's address comes from 16-bit multiplications of its number."""
    a = np.random.default_rng(1).integers(-128, 128, (70_000, 1), dtype=np.int8)
    assert_same_bits(macgrid.matmul(a, np.int8([[3]]), design=ROOMY).d, 3 * a.astype(np.int32))


def test_more_rows_than_may_be_in_flight():
    a, b, c = np.random.default_rng(1).integers(-128, 128, (3, ROWS_IN_FLIGHT, ROWS_IN_FLIGHT), dtype=np.int8)
    b, c = b[:, :2], c[:, :2].astype(np.int32)
    run = macgrid.matmul(a, b, c, design=ROOMY, memory=Memory(latency=4 * ROWS_IN_FLIGHT))
    assert_same_bits(run.d, a.astype(np.int32) @ b + c)
