"""The H100's arithmetic beside mmasim, a bit-exact model of tensor cores, on one thread and in CPU time."""

import functools
import itertools
import time

import numpy as np
import torch
from common import H100, headline, median_of, normal, one_thread
from mmasim.nv_ptx import WGMMA

import macgrid

SIDE = 256
A, B = normal(2, SIDE, SIDE).astype(np.float16)


def tiled(instruction):
    left, right, d = torch.from_numpy(A), torch.from_numpy(B), torch.zeros(SIDE, SIDE)
    steps = (instruction.m, instruction.n, instruction.k)
    for rows, cols, ks in itertools.product(*([slice(at, at + x) for at in range(0, SIDE, x)] for x in steps)):
        d[rows, cols] = instruction(left[rows, ks], right[ks, cols], d[rows, cols])
    return d.numpy()


@one_thread
def lead_of(name, product):
    """How many times as fast the product is as mmasim with the better of two instructions."""
    torch.set_num_threads(1)
    expected = macgrid.golden.matmul(A, B, arithmetic=H100).tobytes()

    def seconds(function, *arguments):
        start = time.process_time()
        d = function(*arguments)
        taken = time.process_time() - start
        assert d.tobytes() == expected
        return taken

    runs = {n: functools.partial(seconds, tiled, WGMMA("Hopper", f"m64n{n}k16.f32.f16.f16")) for n in (64, 256)}
    times = median_of(3, runs | {name: functools.partial(seconds, product)})
    ours, theirs = (SIDE**3 / each / 1e6 for each in (times.pop(name), min(times.values())))
    print(f"{name} {ours:.0f} M multiply-adds a second, mmasim {theirs:.1f} M")
    return ours / theirs


def mmasim():
    """A 16x16 h100-fp16-fp32 core, once built, on 256x256x256 with the packing: the median of three runs."""
    lead = lead_of("RTL", lambda: macgrid.matmul(A, B, design=macgrid.Design(H100, 16, 16)).d)
    headline(f"{H100} in RTL", lead, "times mmasim's speed")


def golden():
    """The golden model beside mmasim on 256x256x256 h100-fp16-fp32: the median of three runs."""
    print(f"{lead_of('golden', lambda: macgrid.golden.matmul(A, B, arithmetic=H100)):.1f} times as fast")
