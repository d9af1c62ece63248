"""The boards."""

from dataclasses import dataclass, replace

from macgrid.spec.chip import Chip
from macgrid.spec.design import Design
from macgrid.spec.errors import MacgridError, one_of, whole_number
from macgrid.spec.memory import Memory

from ..devices import DEVICES, Device
from . import sdram
from .description import Description
from .pll import ECP5_PLL, ICE40_PLL, Pll, Settings
from .protocol import LEAST_BAUD

_LEAST_SDRAM_LATENCY = 15


@dataclass(frozen=True)
class Board:
    """`memory` is the bytes for an accelerator, or 0 where none fits, and `vectors` the depth of a core's streams.

    A chip needs a board that `has_sdram`.
    """

    name: str
    device: Device
    platform: str
    """In amaranth-boards."""
    loader: str
    """openFPGALoader's name for it."""
    oscillator_mhz: float
    pll: Pll
    clock_mhz: float
    array: str
    memory: int
    vectors: int
    serial_chip: str
    most_baud: int
    has_sdram: bool = False

    @property
    def top(self) -> str:
        return "accelerator" if self.memory else "core"

    def clock(self, mhz: float | None) -> tuple[float, Settings]:
        """The PLL's nearest frequency, and its settings."""
        wanted, choices = self.clock_mhz if mhz is None else mhz, list(self.pll.choices(self.oscillator_mhz))
        least, most = (pick(frequency for frequency, _ in choices) for pick in (min, max))
        if not least <= wanted <= most:
            raise MacgridError(f"the PLL of {self.name} makes {least:g} to {most:g} MHz, not {wanted:g}")
        return min(choices, key=lambda choice: abs(choice[0] - wanted))

    def check_baud(self, baud: int) -> None:
        if baud > self.most_baud:
            raise MacgridError(
                f"the serial chip of {self.name}, an {self.serial_chip}, stops at {self.most_baud:,} baud, and "
                f"{baud:,} is more; build the bitstream for a lower --baud, and give that"
            )
        whole_number("--baud", baud, LEAST_BAUD, self.most_baud)

    def holding(self, design: Design | Chip, clock_mhz: float | None = None) -> Description:
        if isinstance(design, Chip):
            return self._holding_chip(design, self.clock(clock_mhz)[0])
        if not design.traits.fits_boards:
            raise MacgridError(f"a board takes --top core or accelerator, not {design.top}")
        if design.traits.has_memory and not self.memory:
            luts = self.device.capacity["luts"]
            raise MacgridError(f"the {luts:,} LUTs of {self.name} cannot hold an accelerator; use --top core")
        capacity = self.memory if design.traits.has_memory else max(self.vectors, design.rows, design.cols)
        return Description(self.name, design, capacity, self.clock(clock_mhz)[0])

    def _holding_chip(self, chip: Chip, clock_mhz: float) -> Description:
        if not self.has_sdram:
            others = " or ".join(name for name, board in BOARDS.items() if board.has_sdram)
            raise MacgridError(f"{self.name} has no SDRAM for a chip's memory; use --board {others}")
        if clock_mhz > sdram.MOST_MHZ:
            raise MacgridError(f"the SDRAM of {self.name} runs at up to {sdram.MOST_MHZ} MHz; use a lower --clock")
        if chip.memory.channels > 1:
            raise MacgridError(f"{self.name} has one channel of SDRAM, not {chip.memory.channels}; use --channels 1")
        memory = Memory(chip.hardware.bus_bytes, _LEAST_SDRAM_LATENCY)  # The same bus, and no slower than the SDRAM.
        capacity = min(chip.reach, sdram.SIZE)
        chip = replace(chip, memory=memory, link=None, capacity=capacity, clock_mhz=clock_mhz)  # No pins carry a link.
        return Description(self.name, chip.design, chip.capacity, clock_mhz, chip)


BOARDS = {
    board.name: board
    for board in (
        Board(
            "ulx3s-85f",
            DEVICES["ecp5-85f"],
            platform="ulx3s:ULX3S_85F_Platform",
            loader="ulx3s",
            oscillator_mhz=25,
            pll=ECP5_PLL,
            clock_mhz=75,
            array="4x4",
            memory=64 << 10,
            vectors=2048,
            serial_chip="FT231X",
            most_baud=3_000_000,
            has_sdram=True,
        ),
        Board(
            "icebreaker",
            DEVICES["ice40-up5k"],
            platform="icebreaker:ICEBreakerPlatform",
            loader="ice40_generic",
            oscillator_mhz=12,
            pll=ICE40_PLL,
            clock_mhz=24,
            array="2x2",
            memory=0,
            vectors=256,
            serial_chip="FT2232H",
            most_baud=12_000_000,
        ),
    )
}


def find_board(name: str) -> Board:
    return BOARDS[one_of("board", name, BOARDS)]
