"""The coarse model, through the compiler and beside the timing of commands."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import macgrid
from macgrid import CHIPS, Link
from macgrid.study import collective, estimate

H100 = CHIPS["h100"]


def microseconds(cost, chip=H100):
    return cost.cycles / chip.clock_mhz


class Attention(nn.Module):
    def __init__(self, causal):
        super().__init__()
        self.causal = causal

    def forward(self, q, k, v):
        return nn.functional.scaled_dot_product_attention(q, k, v, is_causal=self.causal, enable_gqa=True)


def attention(queries, keys, causal):
    q, k = (torch.empty(4, *shape, 128, device="meta") for shape in ((32, queries), (8, keys)))
    return macgrid.compile(Attention(causal), (q, k, k), chip=H100).estimate()


def test_a_product_follows_the_data_sheet():
    fit = H100.sheet.fitted
    large, thin = estimate(16384, 16384, 16384, chip=H100), estimate(1, 65536, 16384, chip=H100)
    assert microseconds(large) == pytest.approx(2 * 16384**3 / 989e6 / fit.matrix_share, rel=0.02)
    assert microseconds(thin) == pytest.approx(2 * 65536 * 16384 / 3350e3 / fit.memory_share, rel=0.02)
    assert (thin.bytes_read, thin.bytes_written) == (2 * 16384 * 65537, 2 * 65536)
    assert estimate(16384, 16384, 16384, chip=H100, arithmetic="e4m3").cycles == pytest.approx(
        large.cycles / 2, rel=0.02
    )
    assert microseconds(estimate(1, 1, 1, chip=H100)) == pytest.approx(fit.launch_us, rel=0.01)

    faster = replace(H100, memory=replace(H100.memory, bandwidth=1.2 * H100.memory.bandwidth))
    assert thin.cycles / estimate(1, 65536, 16384, chip=faster).cycles == pytest.approx(1.2, rel=0.02)


def test_the_compilers_product_and_attention_are_timed():
    layer, x = nn.Linear(8192, 4096, bias=False, device="meta"), torch.empty(300, 8192, device="meta")
    assert macgrid.compile(layer, x, chip="h100").estimate().cycles == estimate(300, 4096, 8192, chip="h100").cycles
    assert attention(1, 4096, False).counters["bytes_read"] == 2 * 4 * 128 * (32 + 2 * 8 * 4096)
    assert attention(8192, 8192, True).cycles / attention(8192, 8192, False).cycles == pytest.approx(0.51, abs=0.02)


def test_a_data_sheets_chip_gives_its_arithmetics_bits_on_the_interpreter():
    torch.manual_seed(0)
    layer, x = nn.Linear(96, 8, bias=False), torch.randn(3, 96)
    program = macgrid.compile(layer, x, chip="a100", chips=2)
    result = program.run(x, backend="golden")
    wanted = macgrid.golden.matmul(x.numpy(), layer.weight.detach().numpy().T, arithmetic="a100-bf16-fp32")
    assert np.array_equal(result.outputs[0], wanted) and not result.simulated and result.chips == 2
    with pytest.raises(macgrid.MacgridError, match=r"like an NVIDIA A100.* has no RTL"):
        program.run(x)


def test_a_pipelines_stages_wait_for_each_other():
    model = nn.Sequential(*(nn.Linear(8192, 8192, device="meta") for _ in range(4)))
    x = torch.empty(1, 8192, device="meta")
    one, tensor, pipeline = (
        macgrid.compile(model, x, chip="h100", chips=chips, parallel=kind).estimate()
        for chips, kind in ((1, None), (4, "tensor"), (4, "pipeline"))
    )
    assert tensor.cycles < 0.5 * one.cycles < one.cycles < pipeline.cycles < 1.3 * one.cycles
    assert pipeline.waiting_for_links > 0.7 * pipeline.cycles
    with pytest.raises(macgrid.MacgridError, match="does not fit"):
        macgrid.compile(model, x, chip=replace(H100, capacity=1 << 28))


def all_reduce(chips, link, octets=1 << 30):
    example = np.broadcast_to(np.float16(0), (chips, octets // 2))
    return collective("all_reduce", example, chip=replace(CHIPS["edge"], link=link)).estimate().cycles


def test_an_all_reduce_follows_the_topology():
    switch = Link(16, 100, topology="switch")
    bound = 2 * 63 / 64 * 2**30 / 16
    assert all_reduce(64, switch) == pytest.approx(bound + 12 * 100, abs=1)
    assert all_reduce(64, replace(switch, topology="torus")) == pytest.approx(bound / 6 + 12 * 100, abs=1)
    servers = replace(switch, server=8, between_servers=replace(switch, bandwidth=1))
    assert all_reduce(9, servers) > 2**30  # The ninth chip has one port.
    assert all_reduce(8, servers) == all_reduce(8, switch)
    assert all_reduce(64, servers) == pytest.approx(2 * 7 / 8 * 2**30 * (1 / 16 + 1 / 8) + 12 * 100, abs=1)


@pytest.mark.parametrize("shape", [(1, 1024, 1024), (256, 512, 512), (64, 2048, 256)])
def test_it_is_near_the_timing_of_commands(shape):
    without_rtl = replace(CHIPS["edge"], link=Link(topology="switch"))
    by_commands, coarse = (estimate(*shape, chip=chip) for chip in ("edge", without_rtl))
    assert coarse.cycles == pytest.approx(by_commands.cycles, rel=0.15) and coarse.cycles != by_commands.cycles


def test_an_estimate_takes_a_design_or_a_chip():
    for options in ({}, {"chip": "edge", "design": macgrid.Design()}, {"chip": "edge", "memory": macgrid.Memory()}):
        with pytest.raises(macgrid.MacgridError, match="either a design"):
            estimate(1, 1, 1, **options)
