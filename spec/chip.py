"""`Chip`: the public description of a whole machine, and the small value that its hardware is built from."""

import math
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property

from .accelerator import MAX_BUS_BITS, MIN_BUS_BITS
from .arrays import WeightStationarySpec
from .axi import LONGEST_BURST, MOST_ADDRESS_BITS, NORMAL_MEMORY, Axi
from .chip_spec import MAX_WORD_BYTES, ChipSpec
from .commands import SRAM_ADDRESS_BITS
from .design import MAX_SIDE, Design, require_design
from .errors import MacgridError, power_of_two, real_number, truth, whole_number
from .link import Link
from .memory import Memory, MemoryOnBus, on_bus
from .sheet import DataSheet

MAX_LANES = 512
LEAST_SRAM = 1 << 10
_DEFAULT_MEMORY = Memory(bandwidth=32, latency=100)
_DEFAULT_LINK = Link()


@dataclass(frozen=True)
class Chip:
    """A matrix unit that is the `design`'s core, a vector unit, `sram` bytes on chip, and a `memory` outside.

    That memory holds `capacity` bytes. Each core and each channel has a bus, and they are the narrowest that together
    carry the memory's peak. Without a peak, they are as wide as the SRAM's word. docs/chip.md has every field.

    A chip with a `sheet` stands for a real machine, and has no RTL.
    """

    design: Design
    _: KW_ONLY
    cores: int = 1
    vector_lanes: int = 32
    sram: int = 2 << 20
    clock_mhz: float = 1000
    memory: Memory = _DEFAULT_MEMORY
    link: Link | None = _DEFAULT_LINK
    capacity: int = 64 << 30
    float_lanes: bool = True
    epilogue_lanes: int | None = None
    compact: bool = False
    address_bits: int = MOST_ADDRESS_BITS
    longest_burst: int = LONGEST_BURST
    axcache: int = NORMAL_MEMORY
    axprot: int = 0
    sheet: DataSheet | None = None

    def __post_init__(self) -> None:
        _check_design(require_design(self.design))
        fields = vars(self)
        fields["cores"] = whole_number("cores", self.cores, 1, 1024)
        fields["vector_lanes"] = power_of_two("vector_lanes", self.vector_lanes, 2, MAX_LANES)
        fields["sram"] = whole_number("sram", self.sram, LEAST_SRAM, 1 << SRAM_ADDRESS_BITS)
        fields["capacity"] = whole_number("capacity", self.capacity, 1, 1 << 62)
        fields["float_lanes"] = truth("float_lanes", self.float_lanes)
        fields["compact"] = truth("compact", self.compact)
        if self.epilogue_lanes is not None:
            fields["epilogue_lanes"] = power_of_two("epilogue_lanes", self.epilogue_lanes, 1, MAX_SIDE)
        fields.update(vars(Axi.of(self)))
        real_number("clock_mhz", self.clock_mhz, 0.001, 1e6)
        if not isinstance(self.memory, Memory):
            raise MacgridError(f"memory must be a macgrid.Memory, not {self.memory!r}")
        if self.memory.dram:
            self.memory.dram.check_clock(self.clock_mhz)
        if not isinstance(self.link, Link | None):
            raise MacgridError(f"link must be a macgrid.Link or None, not {self.link!r}")
        if not isinstance(self.sheet, DataSheet | None):
            raise MacgridError(f"sheet must be that of a chip such as CHIPS['h100'], or None, not {self.sheet!r}")
        if self.sheet:
            self.sheet.rate(self.hardware.arithmetic)
            if not math.isfinite(self.memory.peak(self.clock_mhz)):
                raise MacgridError(f"a chip like {self.sheet.like} needs its memory's bandwidth")
        elif self.hardware.word_bytes > MAX_WORD_BYTES:
            raise MacgridError(
                f"this array takes {self.hardware.word_bytes:,} bytes of one operand a cycle, and a chip's SRAM gives "
                f"at most {MAX_WORD_BYTES:,}; use fewer rows or columns"
            )

    @cached_property
    def hardware(self) -> ChipSpec:
        core = self.design.array
        assert isinstance(core, WeightStationarySpec)
        sum_lanes = min(self.epilogue_lanes or core.cols, core.cols)
        if sum_lanes < core.cols:  # One command's sums leave slowly, while the grid works on the next.
            core = replace(core, results_depth=core.accumulator)
        least_bus = MIN_BUS_BITS // 8
        spec = ChipSpec(
            core, self.vector_lanes, self.sram, least_bus, Axi.of(self), sum_lanes, self.float_lanes, self.compact
        )
        buses = min(self.cores, self.memory.channels)
        peak = self.memory.peak(self.clock_mhz)
        bus_bytes = _width(peak / buses if math.isfinite(peak) else spec.word_bytes)
        spec = replace(spec, bus_bytes=bus_bytes, cores=self.cores, channels=self.memory.channels)
        if self.link is None:
            return spec
        spec = replace(spec, link_bytes=_width(self.link.bandwidth / self.cores))
        share = (spec.message_bytes, self.cores)
        return replace(spec, link_window=self.link.window(*share), link_timeout=self.link.timeout(*share))

    @property
    def has_rtl(self) -> bool:
        return self.sheet is None and (self.link is None or self.link.is_one_ring)

    def require_rtl(self) -> None:
        if not self.has_rtl:
            what = f"like {self.sheet.like}" if self.sheet else "whose links are not one ring"
            raise MacgridError(f"a chip {what} has no RTL and no commands, and can only be estimated")

    @property
    def multipliers(self) -> float:
        """The multiply-adds of all cores in a cycle."""
        rate = self.sheet.rate(self.hardware.arithmetic) if self.sheet else self.design.lanes
        return self.cores * self.design.rows * self.design.cols * rate

    @property
    def reach(self) -> int:
        """The bytes of memory that a program can use."""
        return min(self.capacity, 1 << self.address_bits)

    @property
    def connected_memory(self) -> MemoryOnBus:
        if self.sheet:  # Its buses are as wide as they need to be.
            return on_bus(self.memory, math.ceil(self.memory.peak(self.clock_mhz)), clock_mhz=self.clock_mhz)
        return on_bus(self.memory, self.hardware.bus_bytes, masters=self.cores, clock_mhz=self.clock_mhz)

    def __str__(self) -> str:
        if self.sheet is None:
            return str(self.hardware)
        teraflops = 2 * self.multipliers * self.clock_mhz / 1e6
        gigabytes = self.memory.peak(self.clock_mhz) * self.clock_mhz / 1e3
        return (
            f"like {self.sheet.like}: {teraflops:,.0f} TFLOP/s in {self.hardware.arithmetic.a.name}, "
            f"and {self.capacity / 2**30:,.4g} GiB at {gigabytes:,.0f} GB/s"
        )


def _width(bandwidth: float) -> int:
    """The bytes of the narrowest bus that carries it, or of the widest."""
    return min(max(1 << (math.ceil(bandwidth) - 1).bit_length(), MIN_BUS_BITS // 8), MAX_BUS_BITS // 8)


def _check_design(design: Design) -> None:
    if not isinstance(design.hardware, WeightStationarySpec):
        raise MacgridError("a chip's matrix unit is a weight-stationary core; use top 'core' and dataflow 'ws'")
    if len(design.modes) > 1:
        raise MacgridError(f"a chip has one arithmetic; choose one of {design.name}")
    if design.modes[0].output.stored_bits < 8:
        raise MacgridError(f"a chip's sums take whole bytes, and those of {design.name} have 4 bits or fewer")
    sides = (design.array.tile_k, design.cols)
    if any(side < 2 or side.bit_count() > 1 for side in sides):
        raise MacgridError(
            f"a chip's tile of weights must be a power of two from 2 each way, and this is {sides[0]}x{sides[1]}; "
            "change the rows or the columns"
        )
