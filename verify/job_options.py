"""What only the accelerator adds to a product: kinds of C, epilogues and transposed operands."""

from dataclasses import replace

import numpy as np

from macgrid.golden.codes import Array, decode, encode
from macgrid.golden.operands import Operands
from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.design import Design
from macgrid.spec.epilogue import CONVERSIONS, Epilogue

from .stimulus import Random, corners, hard_words, random_product

_TELLING_SHAPE = (24, 16)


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


def telling_sums(rng: Random, arithmetic: Arithmetic, epilogue: Epilogue) -> Operands:
    """A job whose products are zeros, so that its C reaches the epilogue: corners, ties, and the clamp's own bounds."""
    fmt = arithmetic.output
    c = hard_words(rng, fmt, _TELLING_SHAPE)
    c[0] = np.resize(list(corners(fmt).values()), c.shape[1])
    if epilogue.multiplier:
        powers = rng.uniform(-33, rng.choice([0, 12, 28], c.shape[1]))
        multiplier = 2.0 ** np.where(rng.random(len(powers)) < 0.5, powers.round(), powers)
        epilogue = replace(epilogue, multiplier=multiplier, zero_point=int(rng.integers(-128, 128)))
        c[len(c) // 3 :] = encode(_near_ties(rng, multiplier, len(c) - len(c) // 3), fmt)
    if epilogue.clamp:
        values = np.arange(-128, 128) if epilogue.multiplier else decode(c, fmt).ravel()
        epilogue = replace(epilogue, clamp=tuple(np.sort(rng.choice(values[~np.isnan(values)], 2))))
    job = random_product(rng, arithmetic, *_TELLING_SHAPE, 1)
    return replace(job, a=np.zeros_like(job.a), c=c, epilogue=epilogue)


def _near_ties(rng: Random, multiplier: Array, rows: int) -> Array:
    """Sums that the multipliers bring to whole numbers and to halves, within a byte's range and beyond it."""
    shape = (rows, len(multiplier))
    halves = rng.integers(-260, 260, shape) * rng.choice([1, 1, 1, 5], shape)
    sums = np.round(halves / 2 / multiplier) + rng.integers(-1, 2, shape)
    return np.asarray(sums.clip(-(2**31), 2**31 - 1), np.int64)
