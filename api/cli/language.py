"""The flags and the run of a language model, for `macgrid model`."""

import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, TextIO

from typer import Argument, Option

from macgrid.compiler.quantization import CACHE_FORMATS, DEFAULT_GROUP, WEIGHT_FORMATS, Formats
from macgrid.files.disk import read_input
from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.arrays import MAX_DIMENSION
from macgrid.spec.errors import MacgridError, whole_number
from macgrid.study.chip.phases import Phases
from macgrid.study.target import Target
from macgrid.study.trace import Trace

from .options import flags_for
from .workload import MAX_TOKENS, TOKENS, language_folder

if TYPE_CHECKING:
    from macgrid.study.pytorch.language import LanguageModel

_PROMPT = "The future of computing is"
_SCORED_TOKENS, _WINDOW = 2048, 512
_CHARACTERS_PER_TOKEN = 64  # More than any tokenizer averages. The rest of a long file is not even encoded.

Show = Callable[[str, float | None], None]


@dataclass(frozen=True)
class Request:
    """What to ask of a model. The fields are the flags; with `prompt_tokens`, no weights are loaded."""

    text: Annotated[Path | None, Argument(metavar="[TEXT]", help="After --score: a text file to score.")] = None
    prompt: Annotated[str | None, Option(metavar="TEXT", help=f"[default: {_PROMPT}]")] = None
    tokens: Annotated[int, Option(metavar="N", help="The most tokens to generate.")] = TOKENS
    chat: Annotated[bool, Option("--chat", help="Put the prompt in the model's chat template.")] = False
    score: Annotated[
        bool, Option("--score", help="Perplexity and KL divergence against float32, on the prompt or a text file.")
    ] = False
    score_tokens: Annotated[int, Option(metavar="N", help="The most tokens of the file to score.")] = _SCORED_TOKENS
    window: Annotated[int, Option(metavar="N", help="The tokens of the file that are scored at a time.")] = _WINDOW
    prompt_tokens: Annotated[
        int | None, Option(metavar="N", help="In place of --prompt: shapes alone, with no weights loaded.")
    ] = None
    host: Annotated[list[str] | None, Option(metavar="PATTERN", help="Modules that stay on the host.")] = None
    weights: Annotated[str | None, Option(metavar="|".join(WEIGHT_FORMATS), help="How a chip stores the weights.")] = (
        None
    )
    group: Annotated[int, Option(metavar="N", help="The weights that share a scale.")] = DEFAULT_GROUP
    kv: Annotated[str | None, Option(metavar="|".join(CACHE_FORMATS), help="How it stores the KV cache.")] = None

    def __post_init__(self) -> None:
        whole_number("--tokens", self.tokens, 1, MAX_TOKENS)
        whole_number("--score-tokens", self.score_tokens, 2, MAX_DIMENSION)
        whole_number("--window", self.window, 2, MAX_DIMENSION)
        vars(self).update(host=self.host or None)
        if self.prompt_tokens is not None:
            whole_number("--prompt-tokens", self.prompt_tokens, 1, MAX_DIMENSION)
            if self.prompt is not None or self.chat or self.score:
                raise MacgridError("--prompt-tokens runs without text; leave out --prompt, --chat and --score")
        if self.text is None:
            if (self.score_tokens, self.window) != (_SCORED_TOKENS, _WINDOW):
                raise MacgridError("--score-tokens and --window are for a text file, as in --score FILE")
        elif not self.score:
            raise MacgridError(f"{self.text} is a second workload; a text file to score follows --score")
        elif self.prompt is not None or self.chat or self.tokens != TOKENS:
            raise MacgridError("a text file is scored, and not continued; leave out --prompt, --chat and --tokens")

    def formats(self, target: Target) -> Formats | None:
        """Those of a chip, if the target is one."""
        if target.chip is None:
            if self.weights or self.kv or self.group != DEFAULT_GROUP:
                raise MacgridError("--weights, --group and --kv are for a chip; add --chip edge")
            return None
        if self.host:
            raise MacgridError("on a chip, nothing stays on the host; leave out --host")
        return Formats.named(target.chip.hardware, self.weights, self.group, self.kv)


takes_request = flags_for("request", Request)


class ModelRun(NamedTuple):
    """`fields` are those of the JSON that only this kind of model has. Only a chip has `phases`."""

    trace: Trace
    fields: dict[str, Any]
    phases: Phases | None = None


def run_model(
    source: str, request: Request, target: Target, batch: int, formats: Sequence[Arithmetic], show: Show, json: bool
) -> ModelRun:
    """`formats` are the arithmetics whose errors a report compares."""
    stored = request.formats(target)
    scored_text = None if request.text is None else read_input(request.text.expanduser())
    show("loading the model", None)
    folder = language_folder(source, weights=False)
    from macgrid.study.pytorch.language import LanguageModel, OffloadRunner, cached_per_token
    from macgrid.study.pytorch.loading import HOST_MODULES, check_length, load_config
    from macgrid.study.pytorch.offload import Offload
    from macgrid.study.pytorch.on_chip import ChipRunner

    if request.prompt_tokens is not None:
        return _run_shapes(folder, request, target, (batch, request.prompt_tokens, request.tokens), formats, show)

    load_config(folder)  # Refuses another kind of model before its weights are downloaded.
    model = LanguageModel(language_folder(source, weights=True))
    if scored_text is None:
        prompt = _PROMPT if request.prompt is None else request.prompt
        given = model.encode(prompt, request.chat)
        shape = batch, len(given), request.tokens
    else:
        given, window = _scored_tokens(model, scored_text, request)
        prompt, shape = str(request.text), (batch, window, 1)
    check_length(model.model, *shape[1:])

    offload = Offload(target, request.host or [], formats, also_host=HOST_MODULES)
    on_host = OffloadRunner(model.model, offload, batch, request.score)
    on_chip = stored and ChipRunner(model.model, target, stored, shape, request.score, show)
    if scored_text is not None:
        made = model.score(given, shape[1], on_chip or on_host, lambda done: show("scoring", done / len(given)))
    elif on_chip:
        made = model.generate(
            given, request.tokens, on_chip, partial(_announce, model, on_chip.phases, sys.stderr if json else None)
        )
    else:
        show("generating", 0)
        made = model.generate(given, request.tokens, on_host, lambda new: show("generating", len(new) / request.tokens))

    fields = {"prompt_tokens": len(given), "tokens": len(made.tokens)}
    trace = on_chip.phases.trace() if on_chip else offload.trace
    cache = on_chip.cache_figures if on_chip else _cache_figures(trace, batch, fields, cached_per_token(on_host.state))
    results = {"kv_cache": cache, "prompt": prompt, "text": made.text, "token_ids": made.tokens}
    results |= {"logits_sha256": made.agreement.logits_hash.hexdigest(), "agreement": made.agreement.figures()}
    return ModelRun(trace, fields | results, on_chip.phases if on_chip else None)


def _run_shapes(
    folder: Path,
    request: Request,
    target: Target,
    shape: tuple[int, int, int],
    formats: Sequence[Arithmetic],
    show: Show,
) -> ModelRun:
    from macgrid.study.pytorch.loading import check_length, load_model
    from macgrid.study.pytorch.on_chip import ChipRunner
    from macgrid.study.pytorch.outline import Outline

    batch, prompt_tokens, tokens = shape
    fields = {"prompt_tokens": prompt_tokens, "tokens": tokens}
    if stored := request.formats(target):
        model = load_model(folder, weights=False)
        check_length(model, prompt_tokens, tokens)
        runner = ChipRunner(model, target, stored, shape, False, show)
        runner.time_all()
        return ModelRun(runner.phases.trace(), fields | {"kv_cache": runner.cache_figures}, runner.phases)
    outline = Outline(folder, request.host or [])
    trace = Trace.of_layers(outline.layers(*shape), target, formats, partial(show, "running"))
    trace.host += outline.host
    return ModelRun(trace, fields | {"kv_cache": _cache_figures(trace, batch, fields, outline.cached_per_token)})


def _scored_tokens(model: "LanguageModel", text: str, request: Request) -> tuple[list[int], int]:
    """And how many go into one window."""
    from macgrid.study.pytorch.loading import most_positions

    tokens = model.encode(text[: _CHARACTERS_PER_TOKEN * request.score_tokens]) if text.strip() else []
    if len(tokens) < 2:
        raise MacgridError(f"{request.text} has too little text to score")
    tokens = tokens[: request.score_tokens]
    return tokens, min(request.window, len(tokens), most_positions(model.model) or request.window)


def _announce(model: "LanguageModel", phases: Phases, stream: TextIO | None, new: list[int]) -> None:
    piece = model.text_of(new).removeprefix(model.text_of(new[:-1]))
    _, profile = phases.runs[-1]
    source = "simulated" if profile.simulated else "estimated"
    print(f"token {len(new):<4}{piece!r:20} after {profile.cycles:,} cycles ({source})", file=stream, flush=True)


def _cache_figures(trace: Trace, batch: int, counts: dict[str, int], cached_per_token: int) -> dict[str, int]:
    """Attention's B operands are the cache. Query heads that share keys each read them, as their products do."""
    bits = trace.target.arithmetic.b.stored_bits
    stacked = [row for row in trace if row.phase == "decode" and row.op in ("bmm", "baddbmm")]
    attention = [row for row in stacked if re.search("attn|attention", row.module, re.IGNORECASE)]
    return {
        "bytes_per_token": cached_per_token * bits // 8,
        "bytes_written": batch * (counts["prompt_tokens"] + counts["tokens"] - 1) * cached_per_token * bits // 8,
        "bytes_read": sum(row.count * row.k * row.n for row in attention) * bits // 8,
    }
