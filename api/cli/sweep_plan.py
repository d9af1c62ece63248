"""From the flags of `macgrid sweep` to its points. Whatever is wrong with a flag shows here, before any work."""

import inspect
import itertools
import math
import re
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Annotated, Any, TypeVar

from typer import Option

from macgrid.files.design import array_fields, byte_size, read_design
from macgrid.files.energy import read_energy_table
from macgrid.fpga.devices import DEVICES, find_device
from macgrid.sim.backends import BACKENDS
from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.arrays import MAX_DIMENSION
from macgrid.spec.design import TOPS
from macgrid.spec.errors import MacgridError, MacgridWarning, one_of, whole_number
from macgrid.spec.memory import Memory
from macgrid.spec.pe import MAX_STAGES
from macgrid.spec.presets import find_arithmetic
from macgrid.study.energy import DEFAULT_TABLE
from macgrid.study.sources import GOLDEN_MODEL, figure_sources
from macgrid.study.sweep.points import Point, Setup, by_shape
from macgrid.study.sweep.settings import settings_of
from macgrid.study.target import GOLDEN
from macgrid.study.workload import Workload

from .options import (
    MEMORY_FLAGS,
    ChannelCount,
    Energy,
    Latency,
    MemoryKind,
    check_clock,
    design_from_flags,
    memory_arguments_from_flags,
)
from .own_pe import load_pe, pe_source
from .workload import MAX_TOKENS, PROMPT_TOKENS, TOKENS, WorkloadName, is_model, read_workload

MAX_POINTS = 10_000
_DEFAULT = "default"

Value = TypeVar("Value")


@dataclass(frozen=True)
class Plan:
    name: str
    workload: Workload
    setup: Setup
    settings: dict[str, str]
    points: list[Point]

    @cached_property
    def sources(self) -> dict[str, str]:
        """Of the figures in every row. Errors are those of random operands, whatever the back end."""
        sources = figure_sources(
            simulated=self.setup.backend != GOLDEN,
            accelerator=TOPS[self.setup.fields["top"]].has_memory,
            sampled=any(layer.is_sample for layer in self.workload(1)),
        )
        return sources | {"relative_error": GOLDEN_MODEL}


def plan_from_flags(
    workload: WorkloadName,
    array: Annotated[list[str] | None, Option(metavar="ROWSxCOLS,...", help="An axis.  [default: 16x16]")] = None,
    arithmetic: Annotated[list[str] | None, Option(metavar="NAME,...", help="An axis.  [default: int8]")] = None,
    dataflow: Annotated[list[str] | None, Option(metavar="ws,os", help="An axis.  [default: ws]")] = None,
    scratchpad: Annotated[list[str] | None, Option(metavar="BYTES,...", help="An axis: 4096, 64K or default.")] = None,
    bandwidth: Annotated[list[str] | None, Option(metavar="B,...", help="An axis: bytes a cycle, or default.")] = None,
    batch: Annotated[list[str] | None, Option(metavar="N,...", help="An axis.  [default: 1]")] = None,
    stages: Annotated[list[str] | None, Option(metavar="N,...", help="An axis: a PE's depth, or default.")] = None,
    latency: Latency = None,
    memory_kind: MemoryKind = None,
    channels: ChannelCount = None,
    clock: Annotated[float | None, Option(metavar="MHZ", help="For times and a DRAM.  [default: from --synth]")] = None,
    backend: Annotated[
        str, Option(metavar="|".join([GOLDEN, *BACKENDS]), help="The performance model, or a simulator.")
    ] = GOLDEN,
    synth: Annotated[str | None, Option(metavar="|".join(DEVICES), help="Synthesise each design for it.")] = None,
    energy: Energy = None,
    prompt_tokens: Annotated[int, Option(metavar="N", help="That a language model reads.")] = PROMPT_TOKENS,
    tokens: Annotated[int, Option(metavar="N", help="That it generates.")] = TOKENS,
    top: Annotated[
        str | None, Option(metavar="core|mma|accelerator", help="The top level.  [default: accelerator]")
    ] = None,
    **flags: Any,
) -> Plan:
    """`flags` are the design's that are no axes."""
    file, pe = flags.pop("design"), flags.pop("pe")
    fields: dict[str, Any] = {"top": "accelerator"} | ({} if file is None else read_design(file))
    fields |= {name: value for name, value in {"top": top, **flags}.items() if value is not None}
    fields["top"] = one_of("top", fields["top"], [name for name, top in TOPS.items() if top.runs_products])

    # Where the file gives an axis, that is its one value, unless the flag gives others.
    sides = {name: fields.pop(name, usual) for name, usual in (("rows", 16), ("cols", 16), ("k", None))}
    given = fields.pop("arithmetic", [])
    modes = list(given) if isinstance(given, list) else [given]
    if len(modes) > 1 and not arithmetic:
        fields["arithmetic"] = tuple(modes)  # One array that has them all, and runs each in turn.
    axes: dict[str, list[Any]] = {
        "array": _axis(
            array or ["x".join(str(side) for side in sides.values() if side is not None)], partial(_array, sides)
        ),
        "arithmetic": _axis(arithmetic or ["int8"], partial(_arithmetic, modes)) if arithmetic or not modes else modes,
        "dataflow": _axis(
            dataflow or [fields.get("dataflow", "ws")], lambda name: one_of("dataflow", name, ("ws", "os"))
        ),
        "scratchpad": _axis(scratchpad or [fields.get("scratchpad", _DEFAULT)], _scratchpad),
        "bandwidth": _axis(bandwidth or [_DEFAULT], _bandwidth),
        "batch": _axis(batch or ["1"], _batch),
        "stages": _axis(stages or [fields.get("stages", _DEFAULT)], _stages),
    }
    if (count := math.prod(len(axis) for axis in axes.values())) > MAX_POINTS:
        raise MacgridError(f"these axes make {count:,} points, and the limit is {MAX_POINTS:,}; give fewer values")

    check_clock(clock)
    memory = memory_arguments_from_flags(latency=latency, memory_kind=memory_kind, channels=channels)
    if memory.get("kind") and synth and clock is None:
        raise MacgridError("a DRAM's cycles depend on the clock, so with --memory and --synth, give --clock MHZ too")
    setup = Setup(
        {name: value for name, value in fields.items() if name not in ("dataflow", "scratchpad", "stages")},
        memory=Memory(**memory) if memory else None,
        clock_mhz=clock,
        backend=one_of("back end", backend, [GOLDEN, *BACKENDS]),
        device=None if synth is None else find_device(synth).name,
        energy=DEFAULT_TABLE if energy is None else read_energy_table(energy),
        load_pe=None if pe is None else partial(_load_pe, pe),
    )
    if not TOPS[fields["top"]].has_memory and (any(axes["scratchpad"]) or any(axes["bandwidth"]) or memory):
        raise MacgridError(f"--scratchpad, {MEMORY_FLAGS} belong to the accelerator; choose that --top")
    designs = _combinations(axes | {"bandwidth": [None], "batch": [1]})
    _require_one_design(Point(**place, layers=(), setup=setup) for place in designs)

    if not is_model(workload) and (prompt_tokens, tokens) != (PROMPT_TOKENS, TOKENS):
        raise MacgridError("--prompt-tokens and --tokens are for a language model")
    prompt_tokens = whole_number("--prompt-tokens", prompt_tokens, 1, MAX_DIMENSION)
    layers_of = read_workload(workload, prompt_tokens, whole_number("--tokens", tokens, 1, MAX_TOKENS))
    shapes = cache(lambda size: by_shape(layers_of(size)))
    points = [Point(**place, layers=shapes(place["batch"]), setup=setup) for place in _combinations(axes)]
    return Plan(workload, shapes, setup, settings_of(setup, shapes(1), modes, pe and pe_source(pe)), points)


def _signature() -> inspect.Signature:
    """That of `plan_from_flags`, with the design's other flags in place of `**flags`."""
    own = dict(inspect.signature(plan_from_flags).parameters)
    del own["flags"]
    others = [flag for name, flag in inspect.signature(design_from_flags).parameters.items() if name not in own]
    return inspect.Signature([*own.values(), *others])


vars(plan_from_flags)["__signature__"] = _signature()


def split_lists(lists: Iterable[object]) -> list[str]:
    """The values of a flag that takes commas, and may be repeated."""
    return [value.strip() for each in lists for value in str(each).split(",")]


def _combinations(axes: dict[str, list[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def _axis(lists: Iterable[object], parse: Callable[[str], Value]) -> list[Value]:
    # By repr, as arithmetics that differ in name alone are equal.
    return list({repr(value): value for value in map(parse, split_lists(lists))}.values())


def _array(base: dict[str, Any], text: str) -> tuple[int, ...]:
    return tuple(side for side in (base | array_fields("--array", text)).values() if side is not None)


def _arithmetic(own: list[Arithmetic], name: str) -> Arithmetic:
    return next((mode for mode in own if mode.name == name), None) or find_arithmetic(name)


def _scratchpad(text: str) -> int | None:
    return None if text.lower() == _DEFAULT else byte_size("--scratchpad", text)


def _bandwidth(text: str) -> float | None:
    try:
        value = None if text.lower() == _DEFAULT else float(text)
    except ValueError:
        raise MacgridError(f"--bandwidth takes bytes a cycle, as in 0.5,16 or {_DEFAULT}, not {text!r}") from None
    return Memory(value).bandwidth


def _batch(text: str) -> int:
    return _count("--batch", text, MAX_DIMENSION)


def _stages(text: str) -> int | None:
    return None if text.lower() == _DEFAULT else _count("--stages", text, MAX_STAGES)


def _count(flag: str, text: str, most: int) -> int:
    return whole_number(flag, int(text) if re.fullmatch(r"[0-9]{1,18}", text) else text, 1, most)


def _require_one_design(points: Iterable[Point]) -> None:
    """An impossible design is a failed point. Where all are impossible, the flags are at fault."""
    errors = []
    with warnings.catch_warnings(action="ignore", category=MacgridWarning):  # Its row will have them.
        for point in points:
            try:
                point.target()
            except MacgridError as error:
                errors.append(error)
            else:
                return
    raise errors[0]


@cache
def _load_pe(source: str) -> Any:
    """Once in each worker: a class from the user's file cannot be pickled."""
    return load_pe(source)
