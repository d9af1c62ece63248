"""The flags and the run of a language model, for `macgrid model`."""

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
from macgrid.spec.errors import MacgridError, warn, whole_number
from macgrid.study.chip.phases import Phases
from macgrid.study.serving.anatomy import Anatomy
from macgrid.study.serving.estimate import Demand, Estimate, cache_figures, estimate
from macgrid.study.serving.job import Job
from macgrid.study.target import GOLDEN, Target
from macgrid.study.trace import Trace

from .options import flags_for
from .workload import MAX_TOKENS, PROMPT_TOKENS, TOKENS, language_folder

if TYPE_CHECKING:
    from macgrid.study.pytorch.language import LanguageModel

_PROMPT = "The future of computing is"
_SCORED_TOKENS, _WINDOW = 2048, 512
_CHARACTERS_PER_TOKEN = 64  # More than any tokenizer averages. The rest of a long file is not even encoded.
_MOST_COMPILED_WEIGHTS = 1 << 30  # The commands of a larger model would take many minutes to time.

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
    context: Annotated[
        int | None, Option(metavar="N", help="In place of a prompt: only decode, from so many tokens in the cache.")
    ] = None
    train: Annotated[bool, Option("--train", help="Estimate a training step on sequences of --prompt-tokens.")] = False
    coarse: Annotated[bool, Option("--coarse", help="Estimate op by op, even where commands could be timed.")] = False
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
        for flag, count in (("--prompt-tokens", self.prompt_tokens), ("--context", self.context)):
            if count is not None:
                whole_number(flag, count, 1, MAX_DIMENSION)
        if self.is_of_shapes and (self.prompt is not None or self.chat or self.score):
            flag = "--prompt-tokens" if self.prompt_tokens else "an estimate"
            raise MacgridError(f"{flag} runs without text; leave out --prompt, --chat and --score")
        if self.context is not None and (self.prompt_tokens is not None or self.train):
            raise MacgridError("--context only decodes; leave out --prompt-tokens and --train")
        if self.train and (self.tokens != TOKENS or self.weights or self.kv):
            raise MacgridError(
                "--train generates nothing, and changes the weights; leave out --tokens, --weights and --kv"
            )
        if self.text is None:
            if (self.score_tokens, self.window) != (_SCORED_TOKENS, _WINDOW):
                raise MacgridError("--score-tokens and --window are for a text file, as in --score FILE")
        elif not self.score:
            raise MacgridError(f"{self.text} is a second workload; a text file to score follows --score")
        elif self.prompt is not None or self.chat or self.tokens != TOKENS:
            raise MacgridError("a text file is scored, and not continued; leave out --prompt, --chat and --tokens")

    @property
    def needs_coarse(self) -> bool:
        return self.coarse or self.train or self.context is not None

    @property
    def is_of_shapes(self) -> bool:
        return self.needs_coarse or self.prompt_tokens is not None

    def demand(self, batch: int) -> Demand:
        length = self.context or self.prompt_tokens or PROMPT_TOKENS
        return Demand(batch, length, 1 if self.train else self.tokens, self.context is None, self.train)

    def formats(self, target: Target) -> Formats | None:
        """Those of a chip, if the target is one."""
        if target.chip is None:
            if self.weights or self.kv or self.group != DEFAULT_GROUP:
                raise MacgridError("--weights, --group and --kv are for a chip; add --chip edge")
            if self.needs_coarse:
                raise MacgridError("--context, --train and --coarse are for a chip; add --chip edge, or --chip h100")
            return None
        if self.host:
            raise MacgridError("on a chip, nothing stays on the host; leave out --host")
        return Formats.named(target.chip.hardware, self.weights, self.group, self.kv)


takes_request = flags_for("request", Request)


class EstimateOptions(NamedTuple):
    """Whether the weights are 2:4 `sparse`, and whether the user left the split open."""

    sparse: bool
    any_split: bool


class ModelRun(NamedTuple):
    """`fields` are those of the JSON that only this kind of model has. Only a chip has `phases`."""

    trace: Trace
    fields: dict[str, Any]
    phases: Phases | Estimate | None = None


def run_model(
    source: str,
    request: Request,
    target: Target,
    batch: int,
    formats: Sequence[Arithmetic],
    show: Show,
    json: bool,
    options: EstimateOptions,
) -> ModelRun:
    """`formats` are the arithmetics whose errors a report compares."""
    stored = request.formats(target)
    if target.coarse and (request.prompt is not None or request.chat or request.score):
        raise MacgridError("this chip is only estimated, and reads no text; give --prompt-tokens or --context instead")
    scored_text = None if request.text is None else read_input(request.text.expanduser())
    show("loading the model", None)
    folder = language_folder(source, weights=False)
    if request.is_of_shapes or target.coarse:
        return _run_shapes(folder, request, target, request.demand(batch), formats, show, options)
    from macgrid.study.pytorch.language import LanguageModel, OffloadRunner
    from macgrid.study.pytorch.loading import HOST_MODULES, check_length, load_config
    from macgrid.study.pytorch.offload import Offload
    from macgrid.study.pytorch.on_chip import ChipRunner

    load_config(folder)  # Refuses another kind of model before its weights are downloaded.
    model = LanguageModel(language_folder(source, weights=True))
    if scored_text is None:
        prompt = _PROMPT if request.prompt is None else request.prompt
        given = model.encode(prompt, request.chat)
        shape = batch, len(given), request.tokens
    else:
        given, window = scored_tokens(model, scored_text, request)
        prompt, shape = str(request.text), (batch, window, 1)
    check_length(model.model, *shape[1:])

    anatomy = _anatomy_beside(folder, routes=bool(stored))  # Before the run, which a failure here would waste.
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
    demand = Demand(batch, len(given), len(made.tokens))
    cache = on_chip.cache_figures if on_chip else _cache_figures(anatomy, demand, target)
    results = {"kv_cache": cache, "prompt": prompt, "text": made.text, "token_ids": made.tokens}
    results |= {"logits_sha256": made.agreement.logits_hash.hexdigest(), "agreement": made.agreement.figures()}
    return ModelRun(trace, fields | results, on_chip.phases if on_chip else None)


def _run_shapes(
    folder: Path,
    request: Request,
    target: Target,
    demand: Demand,
    formats: Sequence[Arithmetic],
    show: Show,
    options: EstimateOptions,
) -> ModelRun:
    from macgrid.study.pytorch.dissection import dissect
    from macgrid.study.pytorch.loading import check_length, load_model
    from macgrid.study.pytorch.outline import Outline

    shape = demand.batch, demand.prompt_tokens, demand.tokens
    fields: dict[str, Any] = {"prompt_tokens": demand.prompt_tokens, "tokens": demand.tokens}
    if target.chip is None or (stored := request.formats(target)) is None:
        outline = Outline(folder, request.host or [])
        trace = Trace.of_layers(outline.layers(*shape), target, formats, partial(show, "running"))
        trace.host += outline.host
        return ModelRun(trace, fields | {"kv_cache": _cache_figures(outline.anatomy, demand, target)})

    model = load_model(folder, weights=False)
    check_length(model, demand.prompt_tokens, demand.tokens, cached=not demand.prefill)
    is_wide = request.weights is None and target.arithmetic.b.bits > 8
    if is_wide and getattr(model.config, "quantization_config", None):
        warn(
            f"this model is published quantised, and counts as {target.arithmetic.b.name} here; --weights changes that"
        )
    if target.backend == GOLDEN:
        anatomy = dissect(model)
        is_beyond_programs = anatomy.weights > _MOST_COMPILED_WEIGHTS or anatomy.state or anatomy.is_latent
        if target.coarse or request.needs_coarse or is_beyond_programs or not target.parallel.is_compiled:
            answer = estimate(
                Job(anatomy, target.chip, stored, target.parallel, options.sparse), demand, any_split=options.any_split
            )
            trace = answer.trace(target)
            return ModelRun(trace, fields | {"kv_cache": answer.cache_figures}, answer)

    from macgrid.study.pytorch.on_chip import ChipRunner

    runner = ChipRunner(model, target, stored, shape, False, show)
    runner.time_all()
    return ModelRun(runner.phases.trace(), fields | {"kv_cache": runner.cache_figures}, runner.phases)


def _anatomy_beside(folder: Path, *, routes: bool) -> Anatomy:
    """Beside a run with weights, which does what the model's code does. A chip `routes` tokens to their experts."""
    from macgrid.study.pytorch.dissection import dissect
    from macgrid.study.pytorch.loading import load_model

    anatomy = dissect(load_model(folder, weights=False))
    if anatomy.is_latent or (anatomy.has_dense_experts and not routes):
        what = "expands its latent cache at each step" if anatomy.is_latent else "runs every expert on every token"
        warn(f"this model's code {what}, which a server would not; --prompt-tokens counts a server's work")
    return anatomy


def scored_tokens(model: "LanguageModel", text: str, request: Request) -> tuple[list[int], int]:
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


def _cache_figures(anatomy: Anatomy, demand: Demand, target: Target) -> dict[str, int]:
    """On a design, the cache is attention's B operands. Query heads that share keys each read them."""
    return cache_figures(anatomy, demand, target.arithmetic.b_bytes, by_each_head=True)
