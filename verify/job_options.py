"""What only the accelerator adds to a product: kinds of C, epilogues and transposed operands."""

from dataclasses import replace

import numpy as np

from macgrid.golden.operands import Operands
from macgrid.spec.design import Design
from macgrid.spec.epilogue import CONVERSIONS, Epilogue

from .stimulus import Random


def epilogues_for(sums: str, design: Design) -> list[Epilogue | None]:
    if not design.epilogue:
        return [None]
    outputs = [None, *(name for name, source in CONVERSIONS.items() if source == sums)]
    plain = [Epilogue(output=x, multiplier=1 if x == "int8" else None) for x in outputs]
    return [None, *plain[1:], *(replace(x, relu=True) for x in plain), *(replace(x, clamp=(-1, 3)) for x in plain)]


def epilogue_kind(epilogue: Epilogue | None) -> str:
    if epilogue is None:
        return "no epilogue"
    step = "relu" if epilogue.relu else "clamp" if epilogue.clamp else "convert"
    return f"{step} to {epilogue.output}" if epilogue.output else step


def with_options(rng: Random, job: Operands, design: Design) -> Operands:
    c = [job.c, np.broadcast_to(job.c[:1], job.c.shape), 0 * job.c][rng.integers(3)]
    choices = epilogues_for(job.arithmetic.output.name, design)
    epilogue = choices[rng.integers(len(choices)) * (rng.random() < 0.7)]
    if epilogue and epilogue.clamp and job.arithmetic.is_integer:
        epilogue = replace(epilogue, clamp=(-100, 90) if epilogue.output else (-9999, 50_000))
    if epilogue and epilogue.multiplier:  # Most bring some sums into a byte's range, and many make ties.
        powers = rng.choice([rng.uniform(-33, 4), -10, -25]) + rng.uniform(-3, 3, c.shape[1])
        multiplier = 2.0 ** np.where(rng.random(len(powers)) < 0.3, powers.round(), powers)
        epilogue = replace(epilogue, multiplier=multiplier, zero_point=int(rng.integers(-128, 128)))
    turned = (rng.random(2) < 0.5 * design.transposes).tolist()
    return replace(job, c=c, epilogue=epilogue, transposed=(turned[0], turned[1]))
