"""A causal language model, whole, on a chip. The host writes token ids, and reads token ids and logits."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from macgrid.compiler.pytorch.language import DECODE, PREFILL, Step, entry_at, export_steps
from macgrid.compiler.pytorch.models import compile_graphs, tensors_digest
from macgrid.compiler.quantization import Formats
from macgrid.spec.commands import Load

from ..chip.caching import cached
from ..chip.front_ends import Setup
from ..chip.machine import Machine
from ..chip.phases import Phases
from ..chip.profile import Profile
from ..target import GOLDEN, Target
from .loading import explained

Progress = Callable[[str, float | None], None]


class ChipRunner:
    """For prompts of `prompt_tokens`, and up to `tokens` new ones. `phases` gathers the cycles of every run."""

    def __init__(
        self,
        model: Any,
        target: Target,
        formats: Formats,
        shape: tuple[int, int, int],
        every_position: bool,
        progress: Progress,
    ) -> None:
        """`shape` is the batch, the prompt's tokens, and the new ones."""
        assert target.chip is not None
        setup = Setup(target.chip, formats, target.parallel.compiled)
        self._batch, self._prompt_tokens, tokens = shape
        self._length = self._prompt_tokens + tokens - 1
        self._target = target
        self._progress = progress
        self._position = 0
        self.phases = Phases(target, module_prefix="model.")

        progress("compiling", None)
        self._step = step = Step(model, self._length, every_position)
        tensors = dict(step.named_parameters(remove_duplicate=False)) | dict(step.named_buffers(remove_duplicate=False))
        described = (torch.__version__, transformers.__version__, model.config.to_json_string(use_diff=False))
        key = (described, tensors_digest(tensors), shape, every_position, setup.key)
        with explained("compile the model"):
            compiled = cached(key, lambda: compile_graphs(export_steps(step, *shape[:2]), *setup))
        has_weights = model.device.type != "meta"
        self._machine = Machine(setup.chip, compiled.executables, compiled.tensors(tensors) if has_weights else None)
        self._timed: dict[object, Profile] = {}

    def prefill(self, tokens: list[int]) -> tuple[int, Tensor]:
        self._position = 0
        return self._run(PREFILL, tokens)

    def decode(self, token: int) -> tuple[int, Tensor]:
        return self._run(DECODE, [token])

    def _run(self, phase: str, tokens: list[int]) -> tuple[int, Tensor]:
        (chosen, logits), profile = self._launch(phase, tokens, self._target.checked)
        self._count(phase, profile, len(tokens))
        return int(chosen[0]), torch.from_numpy(logits[0])

    def _launch(self, phase: str, tokens: list[int], checked: bool) -> tuple[list[Any], Profile]:
        activity = phase if phase == PREFILL else f"token {self._position - self._prompt_tokens + 2}"
        self._progress(activity, 0)
        return self._machine.run(
            entry_at(self._step, self._position),
            [np.array([tokens] * self._batch)],
            [self._position],
            backend=self._target.backend,
            checked=checked,
            progress=lambda share: self._progress(activity, share),
        )

    def time_all(self) -> None:
        """Every step, without values. No cycle depends on them, so steps that skip the same commands are timed once."""
        for phase, count in [(PREFILL, self._prompt_tokens), *[(DECODE, 1)] * (self._length - self._prompt_tokens)]:
            name = entry_at(self._step, self._position)
            key = self._machine.path(name, [self._position])
            if key not in self._timed and self._target.backend == GOLDEN:
                self._progress("estimating", self._position / self._length)
                self._timed[key] = self._machine.estimate(name, [self._position])
            elif key not in self._timed:
                self._timed[key] = self._launch(phase, [0] * count, checked=False)[1]
            self._count(phase, self._timed[key], count)

    def _count(self, phase: str, profile: Profile, tokens: int) -> None:
        self.phases.add(phase, profile)
        self._position += tokens

    @property
    def cache_figures(self) -> dict[str, int]:
        executables = self._machine.executables
        per_token = executables[0].state_bytes // (self._batch * self._length)
        caches = [each.regions["states"] for each in executables]
        read = self.phases.bytes_moved(DECODE, lambda chip, x: isinstance(x, Load) and x.memory in caches[chip])
        return {
            "bytes_per_token": per_token,
            "bytes_written": self._batch * self._position * per_token,
            "bytes_read": read,
        }
