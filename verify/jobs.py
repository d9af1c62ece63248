"""What cases of whole products share: ragged shapes, their part of the test plan, and smaller versions of a job."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from macgrid.golden.codes import Array, show_word
from macgrid.golden.operands import Operands
from macgrid.golden.product import product
from macgrid.spec.arrays import WeightStationarySpec
from macgrid.spec.design import Design

from .case import Hits
from .stimulus import Random, random_product

Jobs = tuple[Operands, ...]


def _tiles(design: Design) -> tuple[int, int, int]:
    """Weight-stationary, M has no tile, but below `cols` rows the grid waits for its weights."""
    return design.cols if design.array.kind == "ws" else design.rows, design.cols, design.array.tile_span


def _blocks(design: Design, m: int, n: int) -> tuple[int, int, int]:
    """The M, N and K beyond which the design walks a product in another way."""
    tile_m, tile_n, tile_k = _tiles(design)
    if design.traits.has_memory:
        return design.accelerator.blocks.for_job(m, n)
    if isinstance(design.array, WeightStationarySpec):
        return design.array.accumulator, max(1, design.array.accumulator >> (m - 1).bit_length()) * tile_n, 3 * tile_k
    turns = design.pe_spec.sum_latency if design.array.kind == "os" else design.array.latency + 2
    return turns * tile_m, turns * tile_n, max(3, design.rows * (design.array.kind == "os")) * tile_k


def random_jobs(rng: Random, design: Design, count: int) -> Jobs:
    """Sizes around the tiles' and the blocks' edges. Only the accelerator's blocks are crossed on all axes at once."""

    def near(unit: int, most: int) -> int:
        whole = unit * int(rng.integers(1, most + 1))
        return max(1, int(rng.choice([whole, whole, whole - 1, whole + 1, whole + int(rng.integers(unit))])))

    jobs = []
    for _ in range(count):
        sizes = [int(rng.choice([1, int(rng.integers(x)) + 1, x, near(x, 3), near(x, 3)])) for x in _tiles(design)]
        for axis in rng.permutation(3)[: rng.choice([0, 0, 1, 1, 3 if design.traits.has_memory else 1])]:
            if axis == 1 and design.array.kind == "ws":  # Fewer rows would only make the block wider.
                sizes[0] = max(sizes[0], design.cols // 2)
            sizes[axis] = near(_blocks(design, *sizes[:2])[axis], 2)
        arithmetic = design.modes[rng.integers(len(design.modes))]
        jobs.append(random_product(rng, arithmetic, sizes[0], sizes[1], sizes[2], design.sparse))
    return tuple(jobs)


def job_hits(jobs: Jobs, design: Design) -> Hits:
    hits: Hits = {"shapes": {}}
    for job in jobs:
        for axis, size, tile, block in zip("MNK", job.mnk, _tiles(design), _blocks(design, *job.mnk[:2]), strict=True):
            bins = {"is 1": size == 1, "is one tile": size == tile, "is whole tiles": size > tile and not size % tile}
            bins |= {"is one block": size == block, "is beyond one block": size > block}
            bins |= {"ends in part of a tile": size > tile and size % tile > 0} if tile > 1 else {}
            bins |= {"is part of a tile": 1 < size < tile} if tile > 2 else {}
            bins |= (
                {"ends in part of a PE": size % design.pe_spec.lanes > 0}
                if axis == "K" and design.pe_spec.lanes > 1
                else {}
            )
            for name, hit in bins.items():
                hits["shapes"][f"{axis} {name}"] = hits["shapes"].get(f"{axis} {name}", 0) + hit
    turns = [(first.arithmetic, second.arithmetic) for first, second in pairwise(jobs)]
    hits["sequences"] = {"a job alone": int(len(jobs) == 1)}
    hits["sequences"] |= {f"{x.name}, then {y.name}": turns.count((x, y)) for x in design.modes for y in design.modes}
    if pattern := design.array.sparsity:
        codes = pattern.codes
        hits["sparsity"] = {f"metadata {x:#x}": sum(int(np.sum(job.metadata == x)) for job in jobs) for x in codes}
    return hits


def describe(jobs: Jobs) -> str:
    shapes = ", ".join("{} {}x{}x{}".format(job.arithmetic.name, *job.mnk) for job in jobs)
    if len(jobs) > 1 or jobs[0].a.size + jobs[0].b.size > 16:
        return f"MxNxK = {shapes}"
    words = {name: getattr(jobs[0], name) for name in ("a", "b", "c", "a_scale", "b_scale", "metadata")}
    shown = (f"{name} = {np.vectorize(hex)(x).tolist()}".replace("'", "") for name, x in words.items() if x is not None)
    return f"MxNxK = {shapes}; {'; '.join(shown)}"


def wrong_result(jobs: Jobs, results: Sequence[Array | None]) -> str | None:
    for number, (job, words) in enumerate(zip(jobs, results, strict=True), 1):
        if words is not None and len(wrong := np.argwhere(words != (expected := product(job)))):
            rtl, golden = (show_word(each[tuple(wrong[0])], job.result) for each in (words, expected))
            return f"job {number}'s D{wrong[0].tolist()} is {rtl}, and golden has {golden}"
    return None


def smaller(job: Operands, design: Design) -> Iterator[Operands]:
    """With fewer rows, fewer columns or less of K, or with operands that are zeros."""
    m, n, k = job.mnk

    def parts(size: int) -> list[slice]:
        kept = dict.fromkeys(x for x in (1, size // 2, size * 3 // 4, size - 1) if 0 < x < size)
        return [part for count in kept for part in (slice(0, count), slice(size - count, size))]

    def cut(names: str, where: object) -> dict[str, Any]:
        return {name: words[where] for name in names.split() if (words := getattr(job, name)) is not None}

    for rows in parts(m):
        yield replace(job, **cut("a c a_scale metadata", rows))
    for cols in parts(n):
        epilogue = job.epilogue
        if epilogue and len(epilogue.multiplier or ()) > 1:
            epilogue = replace(epilogue, multiplier=epilogue.multiplier[cols])
        yield replace(job, epilogue=epilogue, **cut("b c b_scale", np.s_[:, cols]))
    pattern = design.array.sparsity
    block = pattern.span if pattern else job.arithmetic.scale_block or 1
    for depth in (part for part in parts(k) if part.start % block == 0):
        blocks = slice(depth.start // block, -(-depth.stop // block))
        stored = slice(blocks.start * block // 2, blocks.stop * block // 2) if design.sparse else depth
        changes = cut("a", np.s_[:, stored]) | cut("b", depth) | cut("a_scale metadata", np.s_[:, blocks])
        yield replace(job, **changes | cut("b_scale", blocks))
    for name in "cab":
        if getattr(job, name).any():
            yield replace(job, **{name: np.zeros_like(getattr(job, name))})
