"""A whole design, as data: its defaults, and what makes one valid."""

import inspect
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .arithmetic import Arithmetic
from .errors import MacgridError, one_of, power_of_two, truth, warn, whole_number
from .geometry import MAX_ACCUMULATOR, Geometry
from .presets import find_arithmetic
from .sparsity import Pattern

MAX_SIDE = 1024
MAX_STAGES = 16
MAX_PORT_BITS = 64_000  # Amaranth numbers a module's input bits in 16 bits; the rest is left for control.
MAX_MMA_PES = 8192
DIMENSION_BITS = 24
MAX_DIMENSION = (1 << DIMENSION_BITS) - 1


@dataclass(frozen=True, init=False)
class Design(Geometry):
    """A grid of `rows` × `cols` processing elements (PEs), and what is around it. docs/reference.md has every field.

    A tuple of arithmetics makes a design that chooses among them for each job. With `top="mma"`, one instruction is a
    `rows` × `cols` × `k` product. `pe` replaces the built-in PE with an Amaranth component, or a class or function
    that makes one, whose `latency` attribute then sets `stages`.
    """

    def __init__(
        self,
        arithmetic: Arithmetic | str | Sequence[Arithmetic | str] = "int8",
        rows: int = 16,
        cols: int = 16,
        dataflow: str = "ws",
        *,
        top: str = "core",
        stages: int | None = None,
        accumulator_depth: int | None = None,
        k: int | None = None,
        sparse: bool = False,
        bus_bits: int | None = None,
        scratchpad: int | None = None,
        queue: int = 4,
        transposes: bool = True,
        epilogue: bool = True,
        counters: bool = True,
        pe: Any = None,
    ) -> None:
        modes = _modes(arithmetic)
        fields = vars(self)  # Frozen to everyone else.
        fields.update(
            arithmetic=modes if len(modes) > 1 else modes[0],
            rows=whole_number("rows", rows, 1, MAX_SIDE),
            cols=whole_number("cols", cols, 1, MAX_SIDE),
            dataflow=one_of("dataflow", dataflow, ("ws", "os")),
            top=one_of("top", top, ("pe", "core", "mma", "accelerator")),
            k=None if k is None else whole_number("k", k, 1, MAX_SIDE),
            sparse=truth("sparse", sparse),
            bus_bits=None if bus_bits is None else power_of_two("bus_bits", bus_bits, 32, 1024),
            scratchpad=None if scratchpad is None else whole_number("scratchpad", scratchpad, 16, 1 << 26),
            queue=power_of_two("queue", {True: 4, False: 1}[queue] if isinstance(queue, bool) else queue, 1, 64),
            transposes=truth("transposes", transposes),
            epilogue=truth("epilogue", epilogue),
            counters=truth("counters", counters),
            accumulator_depth=accumulator_depth
            and power_of_two("accumulator_depth", accumulator_depth, 2, MAX_ACCUMULATOR),
            pe=pe,
        )
        if pe is not None:
            stages = _own_latency(pe, stages)
        elif stages is None:
            stages = max(map(_default_stages, modes))
        fields["stages"] = whole_number("stages", stages, 1, MAX_STAGES)

        if self.top == "mma":
            self._check_mma()
        elif k is not None or sparse:
            raise MacgridError(f"{'sparsity' if sparse else 'k'} belongs to the MMA unit; choose top 'mma'")
        if self.top == "accelerator":
            self._check_scratchpad()
        elif bus_bits or scratchpad or self.queue != 4 or not (transposes and epilogue and counters):
            options = "bus_bits, scratchpad, queue, transposes, epilogue and counters"
            raise MacgridError(f"{options} belong to the accelerator; choose top 'accelerator'")
        if (bits := sum(self.vector_bits.values())) > MAX_PORT_BITS:
            raise MacgridError(
                f"a {self.rows}x{self.cols} {self.name} array takes in {bits:,} bits a cycle, "
                f"and the limit is {MAX_PORT_BITS:,}; use fewer rows or columns"
            )

        if accumulator_depth is not None:
            power_of_two("accumulator_depth", accumulator_depth, self._least_accumulator, MAX_ACCUMULATOR)

    def _check_scratchpad(self) -> None:
        m, n, k = self.block
        taken = max(2 * k * (m * mode.a.stored_bits + n * mode.b.stored_bits) // 8 for mode in self.modes)
        if self.scratchpad is not None and taken > self.scratchpad:
            message = f"whole tiles of this array make the scratchpads {taken:,} bytes, and not {self.scratchpad:,}"
            warn(message)

    def _check_mma(self) -> None:
        if self.tile_k % self.lanes:
            raise MacgridError(f"k must be a multiple of {self.name}'s {self.lanes} lanes, not {self.k}")
        if (count := self.multipliers // self.lanes) > MAX_MMA_PES:
            raise MacgridError(f"this MMA unit has {count:,} PEs, and the limit is {MAX_MMA_PES:,}; use a smaller tile")
        if self.sparse:
            if any(mode.scale or Pattern.of(mode) != self.pattern for mode in self.modes):
                raise MacgridError(f"{self.name} cannot be sparse: that needs one 2:4 pattern, and no block scales")
            if self.tile_k % self.pattern.stored:
                raise MacgridError(f"a sparse {self.name} unit needs k to be a multiple of {self.pattern.stored}")

    def mode(self, arithmetic: Arithmetic | str | None) -> Arithmetic:
        """The arithmetic that a job asks for. With only one, it need not ask."""
        if arithmetic is None and len(self.modes) > 1:
            raise MacgridError(
                f"this design has the arithmetics {self.name}; choose one for the product, with arithmetic= or --mode"
            )
        by_name = [mode for mode in self.modes if arithmetic in (None, mode.name)]
        if len(by_name) > 1:
            raise MacgridError(f"several arithmetics are named {arithmetic!r}; give each a name of its own")
        wanted = by_name[0] if by_name or arithmetic is None else find_arithmetic(arithmetic)
        if wanted not in self.modes:
            raise MacgridError(f"this design has {self.name}, and not {wanted.name}")
        return wanted


def require_design(design: object) -> Design:
    if not isinstance(design, Design):
        raise MacgridError(f"design must be a macgrid.Design, not {design!r}")
    return design


def describe(design: Design) -> str:
    machine = f"x{design.tile_k} {design.name} {'sparse ' * design.sparse}mma"
    if design.top == "pe":
        return f"one {design.stages}-stage {design.name} PE"
    if design.kind != "mma":
        machine = f" {design.name} {design.dataflow} {design.top}"
    return f"{design.rows}x{design.cols}{machine}, {design.stages}-stage PEs"


def _default_stages(arithmetic: Arithmetic) -> int:
    """About the fewest that reach 100 MHz on an ECP5. The trees of a wider PE need more."""
    levels = arithmetic.lanes.bit_length()
    return {"integer": 2 + levels // 2, "ieee": 8, "fused": 6 + levels, "staged": MAX_STAGES}[arithmetic.kind]


def _modes(arithmetic: Any) -> tuple[Arithmetic, ...]:
    modes = tuple(map(find_arithmetic, arithmetic if isinstance(arithmetic, tuple | list) else [arithmetic]))
    if not 1 <= len(set(modes)) == len(modes) <= 8:
        raise MacgridError(f"a design takes 1 to 8 different arithmetics, not {[mode.name for mode in modes]}")
    if len({mode.lanes for mode in modes}) > 1:
        lanes = ", ".join(f"{mode.name} has {mode.lanes}" for mode in modes)
        raise MacgridError(f"arithmetics that share an array need the same lanes, but {lanes}")
    return modes


def _own_latency(pe: Any, stages: int | None) -> Any:
    if not (hasattr(pe, "elaborate") or callable(pe)):
        raise MacgridError(f"pe must be an Amaranth component, or a class or function that makes one, not {pe!r}")
    latency = getattr(pe, "latency", None)
    if isinstance(pe, type) or not hasattr(pe, "elaborate"):
        try:
            inspect.signature(pe).bind()
        except TypeError as error:
            raise MacgridError(f"cannot make your PE without arguments ({error}); pass an instance") from error
        if not isinstance(latency, int):
            with warnings.catch_warnings(action="ignore"):  # Amaranth warns of components that are never built.
                latency = getattr(pe(), "latency", None)
    if latency is None and stages is None:
        raise MacgridError("the latency of your PE is unknown; give it a `latency` attribute, or give `stages`")
    if None not in (latency, stages) and latency != stages:
        raise MacgridError(f"your PE has a latency of {latency}, but stages is {stages}; leave stages out")
    return stages if latency is None else latency
