"""The bits depend on the arithmetic alone, whatever machine it is built into."""

import numpy as np
import pytest

import macgrid
from macgrid import PRESETS, Design, MacgridError, Sparse, golden
from macgrid.rtl.mma import MatrixUnit
from macgrid.verify.stimulus import random_product
from support import assert_same_bits, run_and_check, trace


def machines(name, sizes):
    lanes = PRESETS[name].lanes
    cores = [Design(name, *size, dataflow) for size in sizes for dataflow in ("ws", "os")]
    return [*cores, Design(name, 4, 4, top="mma", k=max(4, 2 * lanes))]


def check(rng, name, designs):
    operands = random_product(rng, PRESETS[name], 18, 19, 333)
    for design in designs:
        assert run_and_check([operands], design).cycles == golden.cycles(18, 19, 333, design=design)


@pytest.mark.full
def test_every_size_and_machine_gives_the_same_bits(rng):
    check(rng, "h100-fp16-fp32", machines("h100-fp16-fp32", [(1, 1), (3, 5)]))


@pytest.mark.parametrize("name", ["ada-e4m3-fp32", "h100-e5m2-fp16-viafp16", "b200-nvfp4-fp32", "int8x32-sat"])
def test_the_other_kinds_of_block(rng, name):
    check(rng, name, [Design(name, 3, 2)])


@pytest.mark.full
@pytest.mark.parametrize("name", {arithmetic: name for name, arithmetic in PRESETS.items()}.values())
def test_every_preset_on_every_machine(rng, name):
    check(rng, name, machines(name, [(1, 1), (3, 5), (16, 16)]))


@pytest.mark.full
def test_a_sparse_product_takes_half_the_cycles(rng):
    a, b, name = Sparse.prune(rng.normal(size=(64, 256))), rng.normal(size=(256, 64)), "a100-fp16-fp32"
    dense, sparse = (Design(name, 16, 8, top="mma", k=16, sparse=each) for each in (False, True))
    run = macgrid.matmul(Sparse.pack(a), b, design=sparse)
    assert_same_bits(run.d, golden.matmul(a, b, arithmetic=name, sparse=True))
    assert run.cycles <= 0.55 * macgrid.matmul(a, b, design=dense).cycles
    assert 0.9 < run.utilization < 1
    with pytest.raises(MacgridError, match="sparse=True"):
        macgrid.matmul(Sparse.pack(a), b, design=dense)


@pytest.mark.parametrize(("name", "valid"), [("int8", set(range(16)) - {0, 5, 10, 15}), ("tf32", {4, 14})])
def test_the_hardware_flags_invalid_metadata(name, valid):
    design = Design(name, 1, 1, top="mma", sparse=True)
    unit, cycles = MatrixUnit(design.array), 16 + design.array.latency
    ones = np.ones((cycles, 1), np.uint64)
    inputs = {f"{port}_valid": ones for port in ("job", "a", "b", "c", "meta")} | {"d_ready": ones, "job_k": ones}
    inputs |= {f"{port}_data": 0 * ones for port in "abc"} | {
        "meta_data": np.arange(cycles, dtype=np.uint64)[:, None] % 16
    }
    outputs = trace(unit, inputs, cycles)
    assert outputs["d_invalid"][outputs["d_valid"] == 1].tolist() == [code not in valid for code in range(16)]


def test_quantised_block_scales_come_back_in_real_units(rng):
    a, b, c = 1e4 * rng.normal(size=(3, 100)), rng.normal(size=(100, 5)), 1e5 * rng.normal(size=5)
    run = macgrid.matmul(a, b, c, design=Design("b200-nvfp4-fp32", 3, 5))
    assert np.linalg.norm(run.values - (a @ b + c)) < 0.2 * np.linalg.norm(a @ b)
