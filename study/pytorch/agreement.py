"""How far a language model's predictions lie from those that it makes in float32."""

import hashlib
from collections.abc import Sequence

import torch
from torch import Tensor

from ..accuracy import ErrorTally

_ROWS = 16  # That are widened at a time.


class Agreement:
    def __init__(self) -> None:
        self.positions = 0
        self.logits_hash = hashlib.sha256()
        self._agreeing = 0
        self._errors = ErrorTally()
        self._divergence = 0.0
        self._predicted = 0
        self._surprise = torch.zeros(2, dtype=torch.float64)  # In nats: ours, and float32's.

    def add(self, logits: Tensor, exact: Tensor, following: Sequence[int]) -> None:
        """A row for each position. `following` has the given text's next token for the first of them."""
        for start in range(0, len(logits), _ROWS):
            pair = torch.stack([logits[start : start + _ROWS], exact[start : start + _ROWS]])
            self.logits_hash.update(pair[0].numpy().tobytes())
            self._errors.add(*(each.numpy().ravel() for each in pair))
            self._agreeing += int(torch.eq(*pair.argmax(-1)).sum())
            ours, theirs = logs = pair.double().log_softmax(-1)
            self._divergence += float(torch.where(theirs.isinf(), 0, theirs.exp() * (theirs - ours)).sum())
            tokens = list(following[start : start + _ROWS])
            self._surprise -= logs[:, range(len(tokens)), tokens].sum(-1)
            self._predicted += len(tokens)
        self.positions += len(logits)

    def figures(self) -> dict[str, float]:
        """The divergence is KL(float32 ‖ ours), in nats a position. Only a given text has a perplexity."""
        figures = {"top1": self._agreeing / self.positions, "positions": self.positions}
        figures |= {"logit_error": self._errors.relative, "kl_divergence": self._divergence / self.positions}
        if self._predicted:
            ours, theirs = (self._surprise / self._predicted).exp().tolist()
            figures |= {"perplexity": ours, "float32_perplexity": theirs, "predicted_tokens": self._predicted}
        return figures
