"""A chip's hardware, as data: its units' sizes, and the formats that its matrix unit takes and gives."""

from dataclasses import dataclass
from functools import cached_property

from .arithmetic import Arithmetic
from .arrays import WeightStationarySpec
from .axi import Axi
from .commands import (
    COMMAND_BYTES,
    COUNT_BITS,
    INSTRUCTIONS_PER_DEFINE,
    KINDS,
    LEAST_GROUP_LOG2,
    LINK_UNITS,
    NARROW_SUMS,
    SCALE_BYTES,
    SRAM_ADDRESS_BITS,
    WIDENED_FORMATS,
    WIDENING_SCALES,
    Factor,
    Mode,
    Ring,
    Scales,
    Stored,
    Unit,
)
from .formats import Format
from .lanes import INTEGER_OPERATIONS, WORD_BITS, Operation
from .records import Field, flat_fields
from .registers import Convert

MAX_WORD_BYTES = 2048  # Two words must fit one of Amaranth's signals.
_LEAST_FIELD_BITS = 16
STRIP_ROWS = 16
"""The rows that each vector instruction works on before the next one starts. They hide the lanes' latency."""


@dataclass(frozen=True)
class ChipSpec:
    """`sum_lanes` are the sums of D that the matrix unit writes in a cycle. docs/chip.md explains the rest.

    `link_bytes` is the width that carries a core's share of the link, or 0 without one. A link port's buffers hold
    `link_window` flits, and it calls the link dead after `link_timeout` cycles. All three are powers of two.
    """

    core: WeightStationarySpec
    lanes: int
    sram_bytes: int
    bus_bytes: int
    axi: Axi
    sum_lanes: int
    float_lanes: bool
    compact: bool
    cores: int = 1
    channels: int = 1
    link_bytes: int = 0
    link_window: int = 0
    link_timeout: int = 0

    @property
    def has_interconnect(self) -> bool:
        return self.cores > 1 or self.channels > 1

    @property
    def message_bytes(self) -> int:
        """Of a *flit*: what either ring carries in a cycle. Each row of a message takes whole flits."""
        return max(self.link_bytes, self.bus_bytes if self.cores > 1 else 0)

    @property
    def rings(self) -> tuple[Ring, ...]:
        return (Ring.CORES,) * (self.cores > 1) + (Ring.CHIPS,) * bool(self.link_bytes)

    @property
    def units(self) -> tuple[Unit, ...]:
        return tuple(unit for unit in Unit if self.rings or unit not in LINK_UNITS)

    @property
    def operations(self) -> tuple[Operation, ...]:
        return tuple(Operation) if self.float_lanes else INTEGER_OPERATIONS

    @property
    def banks(self) -> int:
        return 2 if self.compact else 16

    @property
    def transposes(self) -> bool:
        return not self.compact

    @property
    def move_modes(self) -> tuple[Mode, ...]:
        return (Mode.PLAIN, Mode.FILL) if self.compact else tuple(Mode)

    @property
    def has_scalars(self) -> bool:
        """Without their registers, the run-time scalars are all 0."""
        return not self.compact

    @property
    def instructions_per_define(self) -> int:
        return 2 if self.compact else INSTRUCTIONS_PER_DEFINE

    @property
    def sram_address_bits(self) -> int:
        return max(_LEAST_FIELD_BITS, self.sram_bytes.bit_length()) if self.compact else SRAM_ADDRESS_BITS

    @property
    def count_bits(self) -> int:
        return min(self.sram_address_bits, COUNT_BITS)

    @property
    def most_count(self) -> int:
        return (1 << self.count_bits) - 1

    @property
    def memory_address_bits(self) -> int:
        return self.axi.address_bits

    def bits_of(self, field: Field) -> int:
        """Those that this chip has, of a command's field."""
        return min(field.width, int(getattr(self, field.limit))) if field.limit else field.width

    @cached_property
    def absent_bits(self) -> dict[type, int]:
        """For each kind of command, a mask of the bits that its fields have and this chip lacks. They must be 0."""
        waits = [f"after_{unit.value}" for unit in Unit if unit not in self.units]

        def absent(field: Field) -> int:
            present = 0 if field.name in waits else self.bits_of(field)
            return ((1 << field.width) - (1 << present)) << field.start

        return {kind: sum(map(absent, flat_fields(kind))) for kind in KINDS}

    @property
    def command_beats(self) -> int:
        return COMMAND_BYTES // self.bus_bytes

    @property
    def arithmetic(self) -> Arithmetic:
        return self.core.pe.modes[0]

    @property
    def multipliers(self) -> int:
        return self.core.multipliers

    @property
    def widens(self) -> bool:
        """Whether B's format is a wide float, which narrower elements times their scales can be rounded to."""
        fmt = self.arithmetic.b
        return fmt.specials == "ieee" and fmt.bits > 8 and self.arithmetic.scale is None

    def stored_formats(self, side: str) -> dict[Stored, Format]:
        """How the elements of "a" or "b" may be stored."""
        native = {Stored.NATIVE: getattr(self.arithmetic, side)}
        return native | WIDENED_FORMATS if side == "b" and self.widens else native

    def scale_formats(self, side: str) -> dict[Scales, Format]:
        if self.arithmetic.scale:
            return {Scales.NATIVE: self.arithmetic.scale}
        return WIDENING_SCALES if side == "b" and self.widens else {}

    def group(self, factor: Factor) -> int:
        """The elements along K that share a scale."""
        return self.arithmetic.scale_block or 1 << factor.group_log2

    @cached_property
    def result_formats(self) -> dict[Convert, Format]:
        sums = self.arithmetic.output
        return {Convert.NONE: sums} | NARROW_SUMS.get(sums.name, {})

    @property
    def requantizes(self) -> bool:
        return Convert.INT8 in self.result_formats

    @property
    def has_windows(self) -> bool:
        return self.arithmetic.scale is None

    def factor_elements(self, side: str) -> int:
        """The most that one read of the SRAM brings. A transposed B comes by rows of the tile."""
        return max(self.core.tile_k, self.core.cols) if side == "b" and self.transposes else self.core.tile_k

    def element_bits(self, side: str) -> int:
        """The room of the widest way to store one."""
        return max(fmt.stored_bits for fmt in self.stored_formats(side).values())

    def factor_bytes(self, side: str) -> int:
        return self.factor_elements(side) * self.element_bits(side) // 8

    @property
    def scale_bytes(self) -> int:
        """The most that the scales of one vector take."""
        if self.arithmetic.scale_block:
            return self.core.tile_k // self.arithmetic.scale_block
        return SCALE_BYTES[Scales.BF16] * max(1, self.core.tile_k >> LEAST_GROUP_LOG2)

    @property
    def sum_bytes(self) -> int:
        """Of D, in one cycle."""
        return self.arithmetic.output.stored_bytes(self.sum_lanes)

    @property
    def sum_pieces(self) -> int:
        """The cycles that a vector of D takes."""
        return self.core.cols // self.sum_lanes

    @property
    def vector_bytes(self) -> int:
        return self.lanes * WORD_BITS // 8

    @cached_property
    def word_bytes(self) -> int:
        """The width of a bank, which is the most that any unit moves in a cycle."""
        factors = (self.factor_bytes("a"), self.factor_bytes("b"), self.scale_bytes)
        return max(*factors, self.sum_bytes, self.vector_bytes, self.bus_bytes, self.message_bytes)

    def columns_per_read(self, column_bytes: int) -> int:
        """Of C, or of the requantiser's multipliers."""
        return min(self.core.cols, self.word_bytes // column_bytes)

    def most_tiles(self, m: int) -> int:
        """The tiles along N whose sums fit the accumulator, with m rows each."""
        return self.core.accumulator >> (m - 1).bit_length()

    def __str__(self) -> str:
        core = self.core.describe("compact chip" if self.compact else "chip")
        lanes = "vector lanes" if self.float_lanes else "integer lanes"
        cores = f", in each of {self.cores} cores" if self.cores > 1 else ""
        return f"{core}, {self.lanes} {lanes}, {self.sram_bytes:,} bytes of SRAM{cores}"
