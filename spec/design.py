"""`Design`: the public description of a design, which makes the small values that its components are built from."""

import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cached_property
from typing import Any

from .accelerator import JOB_ADDRESS_BITS, MAX_BUS_BITS, MIN_BUS_BITS, AcceleratorSpec
from .arithmetic import Arithmetic
from .arrays import MAX_ACCUMULATOR, ArraySpec, MmaSpec, OutputStationarySpec, WeightStationarySpec
from .axi import LONGEST_BURST, NORMAL_MEMORY, Axi
from .axi import OPTIONS as AXI_OPTIONS
from .errors import MacgridError, one_of, power_of_two, truth, whole_number
from .pe import MAX_STAGES, PeSpec
from .presets import find_arithmetic

MAX_SIDE = 1024
DEFAULT_QUEUE = 4

Hardware = PeSpec | ArraySpec | AcceleratorSpec


@dataclass(frozen=True)
class Design:
    """A grid of `rows` × `cols` processing elements (PEs), and what is around it. docs/reference.md has every field.

    A tuple of arithmetics makes a design that chooses among them for each job. With `top="mma"`, one instruction is a
    `rows` × `cols` × `k` product. `pe` replaces the built-in PE with an Amaranth component, or a class or function
    that makes one, whose `latency` attribute then sets `stages`.
    """

    arithmetic: Arithmetic | str | Sequence[Arithmetic | str] = "int8"
    rows: int = 16
    cols: int = 16
    dataflow: str = "ws"
    _: KW_ONLY
    top: str = "core"
    stages: int | None = None
    accumulator_depth: int | None = None
    k: int | None = None
    sparse: bool = False
    bus_bits: int | None = None
    scratchpad: int | None = None
    queue: int = DEFAULT_QUEUE
    transposes: bool = True
    epilogue: bool = True
    counters: bool = True
    epilogue_lanes: int | None = None
    address_bits: int = JOB_ADDRESS_BITS
    longest_burst: int = LONGEST_BURST
    axcache: int = NORMAL_MEMORY
    axprot: int = 0
    pe: Any = None

    def __post_init__(self) -> None:
        for name, value in self._checked_fields().items():
            object.__setattr__(self, name, value)
        self._refuse_other_tops_options()
        _ = self.hardware  # Making it checks the fields against each other.

    def _checked_fields(self) -> dict[str, Any]:
        def optional(check: Callable[[str, Any, int, int], int], name: str, least: int, most: int) -> int | None:
            value = getattr(self, name)
            return None if value is None else check(name, value, least, most)

        builtin = PeSpec.of(self.arithmetic)
        stages = self.stages if self.pe is None else _own_latency(self.pe, self.stages)
        queue = self.queue
        if isinstance(queue, bool):
            queue = DEFAULT_QUEUE if queue else 1
        return {
            "arithmetic": builtin.modes if len(builtin.modes) > 1 else builtin.modes[0],
            "rows": whole_number("rows", self.rows, 1, MAX_SIDE),
            "cols": whole_number("cols", self.cols, 1, MAX_SIDE),
            "dataflow": one_of("dataflow", self.dataflow, ("ws", "os")),
            "top": one_of("top", self.top, TOPS),
            "stages": whole_number("stages", builtin.stages if stages is None else stages, 1, MAX_STAGES),
            "accumulator_depth": optional(power_of_two, "accumulator_depth", 2, MAX_ACCUMULATOR),
            "k": optional(whole_number, "k", 1, MAX_SIDE),
            "sparse": truth("sparse", self.sparse),
            "bus_bits": optional(power_of_two, "bus_bits", MIN_BUS_BITS, MAX_BUS_BITS),
            "scratchpad": optional(whole_number, "scratchpad", 16, 1 << 26),
            "queue": power_of_two("queue", queue, 1, 64),
            "transposes": truth("transposes", self.transposes),
            "epilogue": truth("epilogue", self.epilogue),
            "counters": truth("counters", self.counters),
            "epilogue_lanes": optional(whole_number, "epilogue_lanes", 1, MAX_SIDE),
            **vars(Axi.of(self)),
        }

    def _refuse_other_tops_options(self) -> None:
        given = [field.name for field in fields(self) if getattr(self, field.name) != field.default]
        for name, top in TOPS.items():
            misplaced = [option for option in top.options if option in given]
            if misplaced and name != self.top:
                raise MacgridError(f"{misplaced[0]} belongs to {top.noun}; choose top {name!r}")

    @cached_property
    def pe_spec(self) -> PeSpec:
        assert self.stages is not None
        return replace(PeSpec.of(self.arithmetic), stages=self.stages, own=self.pe)

    @cached_property
    def hardware(self) -> Hardware:
        """What the top level is built from."""
        return self.traits.make(self)

    @property
    def traits(self) -> "Top":
        return TOPS[self.top]

    @property
    def array(self) -> ArraySpec:
        """What walks the products. Asking a top that has none is the user's error."""
        if isinstance(self.hardware, PeSpec):
            raise MacgridError("a lone PE cannot walk a product; use top 'core', with a 1x1 array for a single PE")
        return self.hardware.core if isinstance(self.hardware, AcceleratorSpec) else self.hardware

    @property
    def accelerator(self) -> AcceleratorSpec:
        """What connects the array to a memory. Likewise."""
        if not isinstance(self.hardware, AcceleratorSpec):
            raise MacgridError("a memory belongs to the accelerator; choose top 'accelerator'")
        return self.hardware

    @property
    def modes(self) -> tuple[Arithmetic, ...]:
        """The arithmetics, in the order in which the hardware's `mode` numbers them."""
        return self.pe_spec.modes

    @property
    def name(self) -> str:
        return self.pe_spec.name

    @property
    def lanes(self) -> int:
        return self.pe_spec.lanes

    def mode(self, arithmetic: Arithmetic | str | None) -> Arithmetic:
        """The arithmetic that a job asks for. With only one, it need not ask."""
        if arithmetic is None and len(self.modes) > 1:
            raise MacgridError(
                f"this design has the arithmetics {self.name}; choose one for the product, with arithmetic= or --mode"
            )
        if arithmetic is None:
            return self.modes[0]
        by_name = [mode for mode in self.modes if mode.name == arithmetic]
        if len(by_name) > 1:
            raise MacgridError(f"several arithmetics are named {arithmetic!r}; give each a name of its own")
        wanted = by_name[0] if by_name else find_arithmetic(arithmetic)
        if wanted not in self.modes:
            raise MacgridError(f"this design has {self.name}, and not {wanted.name}")
        return wanted


@dataclass(frozen=True)
class Top:
    """A top level: how to `make` its hardware, the `options` of `Design` that only it takes, and its traits.

    Other code asks for a trait, or goes by the type of the hardware. It never tests a top's name.
    """

    noun: str
    make: Callable[[Design], Hardware]
    options: tuple[str, ...] = ()
    has_reset: bool = True
    runs_products: bool = True
    has_memory: bool = False
    fits_boards: bool = False


def _pe(design: Design) -> PeSpec:
    return design.pe_spec


def _core(design: Design) -> ArraySpec:
    if design.dataflow == "os":
        return OutputStationarySpec(design.pe_spec, design.rows, design.cols)
    return WeightStationarySpec(design.pe_spec, design.rows, design.cols, design.accumulator_depth)


def _mma(design: Design) -> MmaSpec:
    return MmaSpec(design.pe_spec, design.rows, design.cols, design.k, design.sparse)


def _accelerator(design: Design) -> AcceleratorSpec:
    options = {name: getattr(design, name) for name in design.traits.options if name not in AXI_OPTIONS}
    return AcceleratorSpec.around(_core(design), axi=Axi.of(design), **options)


TOPS = {
    "pe": Top("a lone PE", _pe, has_reset=False, runs_products=False),
    "core": Top("a core", _core, fits_boards=True),
    "mma": Top("the MMA unit", _mma, ("sparse", "k")),
    "accelerator": Top(
        "the accelerator",
        _accelerator,
        ("bus_bits", "scratchpad", "queue", "transposes", "epilogue", "counters", "epilogue_lanes", *AXI_OPTIONS),
        has_memory=True,
        fits_boards=True,
    ),
}


def require_design(design: object) -> Design:
    if not isinstance(design, Design):
        raise MacgridError(f"design must be a macgrid.Design, not {design!r}")
    return design


def describe(design: Design) -> str:
    return str(design.hardware)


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
