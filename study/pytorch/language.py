"""Runs a causal language model, and holds its choices against float32's."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor

from macgrid.spec.errors import MacgridError

from .agreement import Agreement
from .loading import check_length, explained, load_model, load_tokenizer
from .offload import Offload

_STATES = ("cache", "past_key_values", "cache_params", "state")  # By architecture and release of Transformers.


class Runner(Protocol):
    """What computes the model, for a batch of copies of one text."""

    def prefill(self, tokens: list[int]) -> tuple[int, Tensor]:
        """Starts a text. Gives the likeliest next token, and the logits after the last token or after each."""

    def decode(self, token: int) -> tuple[int, Tensor]:
        """Likewise, for one more token."""


class OffloadRunner:
    """The host runs the model, and its products go to the offload's design."""

    def __init__(self, model: Any, offload: Offload, batch: int = 1, every_position: bool = False) -> None:
        self._model = model
        self._offload = offload
        self._batch = batch
        self._every_position = every_position
        self.state: dict[str, Any] = {}

    def prefill(self, tokens: list[int]) -> tuple[int, Tensor]:
        self.state = {}
        return self._run("prefill", tokens)

    def decode(self, token: int) -> tuple[int, Tensor]:
        return self._run("decode", [token])

    def _run(self, phase: str, tokens: list[int]) -> tuple[int, Tensor]:
        with explained("run the model"), torch.no_grad(), self._offload:
            self._offload.phase = phase
            inputs = torch.tensor([tokens] * self._batch)
            logits, self.state = step(self._model, inputs, self.state, every_position=self._every_position)
        return int(logits[0, -1].argmax()), logits[0]


@dataclass(frozen=True)
class Generation:
    """The new tokens, and how the logits behind them compare with those of float32 after the same tokens."""

    text: str
    tokens: list[int]
    agreement: Agreement


class LanguageModel:
    def __init__(self, folder: Path) -> None:
        self.model, self.tokenizer = load_model(folder, weights=True), load_tokenizer(folder)

    def encode(self, prompt: str, chat: bool = False) -> list[int]:
        with explained("read the prompt"):
            if not chat:
                tokens = self.tokenizer(prompt)["input_ids"]
            elif self.tokenizer.chat_template:
                message = [{"role": "user", "content": prompt}]
                tokens = self.tokenizer.apply_chat_template(message, add_generation_prompt=True)["input_ids"]
            else:
                raise MacgridError("this model has no chat template; leave --chat out")
        if not tokens:
            raise MacgridError("the prompt has no tokens; give some text, and check that the model has its tokenizer")
        return list(tokens)

    def text_of(self, tokens: list[int]) -> str:
        return str(self.tokenizer.decode(tokens, skip_special_tokens=True))

    def generate(
        self, prompt: list[int], tokens: int, runner: Runner, heard: Callable[[list[int]], None] = lambda _: None
    ) -> Generation:
        """Greedily. The prefill gives the first token, and a decode step each other. `heard` gets those so far."""
        check_length(self.model, len(prompt), tokens)
        ends = self.model.generation_config.eos_token_id
        new: list[int] = []
        logits = []
        while len(new) < tokens and not (new and new[-1] in (ends if isinstance(ends, list) else [ends])):
            token, scores = runner.decode(new[-1]) if new else runner.prefill(prompt)
            new.append(token)
            logits.append(scores)
            heard(new)
        ours, agreement = torch.cat(logits), Agreement()
        text = prompt + new[:-1]
        agreement.add(ours, self._exact(text)[-len(ours) :], prompt[len(text) - len(ours) + 1 :])
        return Generation(self.text_of(new), new, agreement)

    def score(self, text: list[int], window: int, runner: Runner, heard: Callable[[int], None]) -> Generation:
        """In windows that each start afresh, with a runner that gives every position. `heard` gets the tokens done."""
        agreement = Agreement()
        for start in range(0, len(text), window):
            own = text[start : start + window]
            _, ours = runner.prefill(own + own[-1:] * (window - len(own)))  # No token sees those that fill the window.
            agreement.add(ours[: len(own)], self._exact(own), own[1:])
            heard(start + len(own))
        next_token = [int(ours[len(own) - 1].argmax())]
        return Generation(self.text_of(next_token), next_token, agreement)

    @torch.no_grad()
    def _exact(self, tokens: list[int]) -> Tensor:
        with explained("run the model"):
            return step(self.model, torch.tensor([tokens]), {}, every_position=True)[0][0]


def step(model: Any, inputs: Tensor, state: dict[str, Any], *, every_position: bool = False) -> tuple[Tensor, Any]:
    """The logits after these tokens, and the state to give with the next ones: a KV cache, or its like."""
    takes = inspect.signature(model.forward).parameters
    options = {"logits_to_keep": 1} if "logits_to_keep" in takes and not every_position else {}
    output = model(inputs, use_cache=True, **state, **options)
    state = {name: output[name] for name in _STATES if name in takes and name in output}
    if not state:
        raise MacgridError("this model keeps no cache between tokens, so it has no decode phase to measure")
    return output.logits if every_position else output.logits[:, -1:], state
