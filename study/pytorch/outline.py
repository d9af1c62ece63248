"""The shapes of a language model's products, from its configuration alone."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import torch

from macgrid.spec.errors import warn

from ..serving.products import served
from ..trace import HostProduct
from ..workload import Growth, Layer
from .dissection import dissect
from .language import step
from .loading import check_length, explained, load_model
from .recording import Recording

_MOST_STEPS = 256  # A longer generation is folded into about as many samples.


class Outline:
    """A model without weights, of any size. `host` lists what would stay on the host in the last `layers`."""

    def __init__(self, folder: Path, host: Sequence[str] = ()) -> None:
        self.model, self._patterns = load_model(folder, weights=False), host
        self.host: list[HostProduct] = []
        self._host_in_step: dict[str, list[HostProduct]] = {}
        self._traced = cache(self._trace)
        self.anatomy = dissect(self.model)
        for doubt in self.anatomy.doubts:
            warn(doubt)

    def layers(self, batch: int, prompt_tokens: int, tokens: int, *, as_written: bool = False) -> list[Layer]:
        """Of the prefill, which gives the first token, and of a decode step for each other.

        They are those that a server does, or `as_written` those of the model's own code.
        """
        check_length(self.model, prompt_tokens, tokens)
        decode_steps = tokens - 1
        steps_per_sample = math.ceil(decode_steps / _MOST_STEPS) | 1  # Odd, so that one is in the middle.

        @cache
        def traced(context: int, phase: str = "decode") -> list[Layer]:
            layers = self._traced(batch, context, phase)
            return layers if as_written else served(layers, self.anatomy, batch, 1 if phase == "decode" else context)

        def steps(first: int, end: int) -> list[Layer]:
            """Tracing is slow, and between the kinks that sliding windows make, shapes grow with the context."""
            middle, last = (first + end) // 2, end - 1
            if end - first <= 3:
                return [layer for context in range(first, end) for layer in traced(context)]
            if all(_grown(traced(first), traced(first + 1), at - first) == traced(at) for at in (middle, last)):
                return _stretch(traced(first), traced(first + 1), end - first, steps_per_sample)
            return steps(first, middle) + steps(middle, end)

        decode = steps(prompt_tokens, prompt_tokens + decode_steps)
        prefill = traced(prompt_tokens, "prefill")
        decode_host = self._host_in_step.get("decode", [])
        if steps_per_sample == 1:
            decode_host = decode_host * decode_steps
        else:
            decode_host = [replace(each, count=decode_steps) for each in decode_host]
        self.host = self._host_in_step["prefill"] + decode_host
        return [*prefill, *decode]

    @torch.no_grad()
    def _trace(self, batch: int, context: int, phase: str) -> list[Layer]:
        offload = Recording(self._patterns)
        offload.phase = phase
        with explained("trace the model without its weights"):
            inputs, state = torch.zeros(batch, context, dtype=torch.long, device="meta"), {}
            if phase == "decode":
                with Recording():
                    inputs, state = inputs[:, :1], step(self.model, inputs, {})[1]
            with offload:
                step(self.model, inputs, state)
        self._host_in_step[phase] = offload.trace.host
        return offload.layers


def _stretch(first: list[Layer], second: list[Layer], steps: int, steps_per_sample: int) -> list[Layer]:
    """Of `steps` steps that start with these two, and whose shapes go on growing in the same way."""
    if steps_per_sample == 1:
        return [layer for at in range(steps) for layer in _grown(first, second, at)]
    layers = []
    for one, two in zip(first, second, strict=False):
        if one == two:
            layers.append(replace(one, count=one.count * steps))
            continue
        for middle, length in _odd_spans(steps, steps_per_sample):
            (sample,) = _grown([one], [two], middle)
            growth = Growth(length, two.n - one.n, two.k - one.k)
            layers.append(replace(sample, count=sample.count * length, growth=growth))
    return layers


def _odd_spans(steps: int, longest: int) -> Iterator[tuple[int, int]]:
    """Cuts the steps into spans of odd lengths, and gives the middle and the length of each."""
    start = 0
    while start < steps:
        length = min(longest, steps - start)
        if length % 2 == 0:
            length -= 1
        yield start + length // 2, length
        start += length


def _grown(first: list[Layer], second: list[Layer], steps: int) -> list[Layer]:
    return [
        one if one == two else replace(two, n=one.n + steps * (two.n - one.n), k=one.k + steps * (two.k - one.k))
        for one, two in zip(first, second, strict=False)
    ]
