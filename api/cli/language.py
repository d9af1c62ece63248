"""The flags and the run of a language model, for `macgrid model`."""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from typer import Option

from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.arrays import MAX_DIMENSION
from macgrid.spec.errors import MacgridError, whole_number
from macgrid.study.target import Target
from macgrid.study.trace import Trace

from .options import flags_for
from .workload import MAX_TOKENS, TOKENS, language_folder

_PROMPT = "The future of computing is"


@dataclass(frozen=True)
class Request:
    """What to ask of a model. The fields are the flags; with `prompt_tokens`, no weights are loaded."""

    prompt: Annotated[str | None, Option(metavar="TEXT", help=f"[default: {_PROMPT}]")] = None
    tokens: Annotated[int, Option(metavar="N", help="The most tokens to generate.")] = TOKENS
    chat: Annotated[bool, Option("--chat", help="Put the prompt in the model's chat template.")] = False
    score: Annotated[bool, Option("--score", help="Compare with float32 at the prompt's positions too.")] = False
    prompt_tokens: Annotated[
        int | None, Option(metavar="N", help="In place of --prompt: shapes alone, with no weights loaded.")
    ] = None
    host: Annotated[list[str] | None, Option(metavar="PATTERN", help="Modules that stay on the host.")] = None

    def __post_init__(self) -> None:
        whole_number("--tokens", self.tokens, 1, MAX_TOKENS)
        vars(self).update(host=self.host or None)
        if self.prompt_tokens is not None:
            whole_number("--prompt-tokens", self.prompt_tokens, 1, MAX_DIMENSION)
            if self.prompt is not None or self.chat or self.score:
                raise MacgridError("--prompt-tokens runs without text; leave out --prompt, --chat and --score")


takes_request = flags_for("request", Request)


def run_model(
    source: str,
    request: Request,
    target: Target,
    batch: int,
    formats: Sequence[Arithmetic],
    show: Callable[[str, float | None], None],
) -> tuple[Trace, dict[str, Any]]:
    """The trace, and the JSON fields that only a language model has."""
    show("loading the model", None)
    folder = language_folder(source, weights=False)
    from macgrid.study.pytorch.language import LanguageModel
    from macgrid.study.pytorch.loading import HOST_MODULES, load_config
    from macgrid.study.pytorch.offload import Offload
    from macgrid.study.pytorch.outline import Outline

    host, tokens = request.host or [], request.tokens
    if request.prompt_tokens is not None:
        outline = Outline(folder, host)
        layers = outline.layers(batch, request.prompt_tokens, tokens)
        trace = Trace.of_layers(layers, target, formats, partial(show, "running"))
        trace.host += outline.host
        return trace, _counts(trace, batch, request.prompt_tokens, tokens, outline.cached_per_token)

    load_config(folder)  # Refuses another kind of model before its weights are downloaded.
    folder = language_folder(source, weights=True)
    model, offload = LanguageModel(folder), Offload(target, host, formats, also_host=HOST_MODULES)
    prompt = _PROMPT if request.prompt is None else request.prompt
    options: dict[str, Any] = {"batch": batch, "score_prompt": request.score, "progress": partial(show, "generating")}
    made = model.generate(model.encode(prompt, request.chat), tokens, offload, **options)
    positions = len(made.logits)
    return offload.trace, _counts(offload.trace, batch, made.prompt_tokens, len(made.tokens), made.cached_per_token) | {
        "prompt": prompt,
        "text": made.text,
        "token_ids": made.tokens,
        "logits_sha256": hashlib.sha256(made.logits.numpy().tobytes()).hexdigest(),
        "agreement": {"top1": made.agreeing / positions, "positions": positions, "logit_error": made.logit_error},
    }


def _counts(trace: Trace, batch: int, prompt_tokens: int, tokens: int, cached_per_token: int) -> dict[str, Any]:
    """Attention's B operands are the cache. Query heads that share keys each read them, as their products do."""
    bits = trace.target.arithmetic.b.stored_bits
    stacked = [row for row in trace if row.phase == "decode" and row.op in ("bmm", "baddbmm")]
    attention = [row for row in stacked if re.search("attn|attention", row.module, re.IGNORECASE)]
    cache = {
        "bytes_per_token": cached_per_token * bits // 8,
        "bytes_written": batch * (prompt_tokens + tokens - 1) * cached_per_token * bits // 8,
        "bytes_read": sum(row.count * row.k * row.n for row in attention) * bits // 8,
    }
    return {"prompt_tokens": prompt_tokens, "tokens": tokens, "kv_cache": cache}
