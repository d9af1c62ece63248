"""A language model's perplexity in the formats of a point, with the bits that its hardware would give."""

import math
from collections.abc import Callable
from dataclasses import replace

from macgrid.spec.design import Design

from ..chip.stand_in import stand_in
from ..pytorch.language import LanguageModel, OffloadRunner, Runner
from ..pytorch.loading import HOST_MODULES
from ..pytorch.offload import Offload
from ..pytorch.on_chip import ChipRunner
from ..target import GOLDEN, Target
from .chip_points import ChipPoint, System
from .columns import SCORES, Row, rounded
from .points import Point

_ANY_MODEL_FITS = 1 << 62


def score(
    model: LanguageModel, tokens: list[int], window: int, point: Point | ChipPoint, progress: Callable[[float], None]
) -> Row:
    """A figure that is not finite is left out, and so counts as the worst."""
    made = model.score(tokens, window, _runner(model, window, point), lambda done: progress(done / len(tokens)))
    figures = made.agreement.figures()
    return {name: rounded(value) for name, value in figures.items() if name in SCORES and math.isfinite(value)}


def _runner(model: LanguageModel, window: int, point: Point | ChipPoint) -> Runner:
    if isinstance(point, Point):  # A product's bits depend on the arithmetic alone.
        offload = Offload(Target.of(Design(point.arithmetic), backend=GOLDEN), [], (), also_host=HOST_MODULES)
        return OffloadRunner(model.model, offload, every_position=True)
    assert isinstance(point.system, System)
    chip = replace(stand_in(point.system.chip), capacity=_ANY_MODEL_FITS)
    target = Target.of_chip(chip, GOLDEN, checked=False)
    return ChipRunner(model.model, target, point.system.formats, (1, window, 1), True, lambda *_: None)
