"""What is mutated, how many mutants each part gets, and the small designs that they run on, the cheapest first."""

from dataclasses import dataclass

from macgrid import PRESETS, Arithmetic, Design
from macgrid.spec.arithmetic import ROUNDINGS

from .mutants import RTL


@dataclass(frozen=True)
class Part:
    patterns: str
    mutants: int
    designs: tuple[Design, ...]

    @property
    def files(self) -> list[str]:
        return [path.relative_to(RTL).as_posix() for each in self.patterns.split() for path in sorted(RTL.glob(each))]


def _pe(*modes: Arithmetic | str, stages: int | None = None) -> Design:
    return Design(modes, 1, 1, top="pe", stages=stages)


# The block-scaled and staged presets, with fewer lanes.
_CUT = {"rounding": "toward_zero", "scale_block": 4}
_NVFP4 = Arithmetic("e2m1", lanes=8, group=4, scale="e4m3", kept_bits=35, exponent_floor=-139, name="nvfp4", **_CUT)
_MXFP8 = Arithmetic("e4m3", lanes=4, scale="e8m0", kept_bits=25, exponent_floor=-133, name="mxe4m3", **_CUT)
_STAGED = Arithmetic("e4m3", lanes=8, via=PRESETS["v100-fp16-fp16"], name="viafp16")
# FP16's range is too small to make all of these subnormals normal.
_STAGED_LONG = Arithmetic("e4m10", lanes=8, via=PRESETS["v100-fp16-fp16"], name="longviafp16")
# With so few kept bits, padding must go around the PE.
_COARSE = Arithmetic("e4m3", lanes=4, kept_bits=13, scale="e8m0", scale_block=2, name="coarse")

_PES = (
    _pe("bf16"),
    _pe("v100-fp16-fp16"),
    _pe("v100-fp16-fp32"),  # Its sum has no leading zeros to spare.
    _pe(Arithmetic("e4m3", output="fp16", name="narrow")),  # Its exponents only just need their top bit.
    _pe(Arithmetic("int8", "uint4", output="int16", lanes=3, saturate=True, name="saturating")),
    _pe(_NVFP4),
    _pe(Arithmetic("e3m2", "e2m3", lanes=4, group=2, scale="e8m0", kept_bits=30, name="mxfp6", **_CUT)),
    _pe(_MXFP8, "a100-tf32-fp32", stages=3),
    _pe(_STAGED),
    _pe(_STAGED_LONG),
    _pe(Arithmetic("e4m3", output="fp16", flush_inputs=True, flush_results="plus", tininess="unbounded", name="flush")),
    _pe(Arithmetic("e5m2", lanes=3, product="e5m3", output="bf16", flush_inputs="plus", name="tree")),
    _pe(Arithmetic("e5m2fnuz", output="fp16", lanes=4, kept_bits=10, late_bits=14, ways=2, drops_addend=True)),
    _pe("e4m3", "fp16", "int8", "uint4"),
    _pe(*(Arithmetic("fp16", output="fp16", rounding=each, name=each) for each in ROUNDINGS), stages=2),
)
_CORES = (
    Design("int8", 3, 3, "ws", accumulator_depth=16),
    Design(("int8", "e5m2"), 3, 2, "os", stages=3),
    Design("int8x4", 2, 3, "os"),
    Design(("bf16", "int4"), 3, 2, "ws", stages=6),  # Its skew is long enough for a memory.
    Design(_COARSE, 2, 1, "ws", stages=2, accumulator_depth=8),
)
_ACCELERATORS = (
    Design("int8", 2, 3, top="accelerator", scratchpad=256, queue=2),
    Design(("int4", "bf16"), 3, 5, "os", top="accelerator", stages=1, bus_bits=64, epilogue=False, transposes=False),
)
# Its spare stages follow the multipliers that its datapaths share.
_DEEP_CORE = Design(("bf16", "int4"), 1, 1, "ws", stages=10)
_DMA = ("axi", "addresses", "reader", "writer", "fetcher", "planner", "checks")

PARTS = {
    "cells": Part("pe/*.py logic.py padding.py", 120, (*_PES, *_CORES, _DEEP_CORE)),
    "grids and cores": Part("?s/core.py ?s/grid.py delay.py results.py fifo.py", 80, _CORES + _ACCELERATORS[:1]),
    "sequencers": Part("?s/sequencer.py countdown.py", 50, _CORES),
    "DMA": Part(" ".join(f"accelerator/{name}.py" for name in _DMA), 80, _ACCELERATORS),
}
