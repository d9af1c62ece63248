"""The chip's register map. The RTL, the simulator's driver, the C header and the manual all come from here."""

import enum
from collections.abc import Iterable

from .commands import COMMAND_BYTES, COUNT_BITS, LINK_UNITS, SCALARS, Launch, Unit
from .errors import MacgridError
from .registers import Field, Register, counter_registers

MAP_VERSION = (1, 0)


class Stop(enum.IntEnum):
    """Why a program ended."""

    FINISHED = 0
    BAD_COMMAND = 1
    ENDLESS_WAIT = 2
    SRAM_RANGE = 3
    INDEX_RANGE = 4
    READ_ERROR = 5
    WRITE_ERROR = 6
    ABORTED = 7
    MISMATCH = 8
    DEAD_LINK_OUT = 9
    DEAD_LINK_IN = 10
    LINK_DOWN = 11


STOPS = {
    Stop.FINISHED: "Every command has finished",
    Stop.BAD_COMMAND: "A command has another version, or a field that has no meaning on this chip",
    Stop.ENDLESS_WAIT: "A command waits for itself, or for a later one",
    Stop.SRAM_RANGE: "A command reaches beyond the SRAM",
    Stop.INDEX_RANGE: "An index is negative, or not below its limit",
    Stop.READ_ERROR: "The memory answered a load, or the fetch of a command, with an error",
    Stop.WRITE_ERROR: "The memory answered a store with an error",
    Stop.ABORTED: "The host aborted the program",
    Stop.MISMATCH: "A receive's rows are not those that were sent, or the core that a message needs has finished",
    Stop.DEAD_LINK_OUT: "The next chip has acknowledged nothing for the link's time-out",
    Stop.DEAD_LINK_IN: "The chip before has not answered for the link's time-out",
    Stop.LINK_DOWN: "A message needs a link that is down, since a program has stopped on this chip or on its neighbour",
}


class ProgramError(MacgridError):
    """A program stopped at the command with this number. `place` names its core and its chip, if there are several."""

    def __init__(self, stop: Stop, command: int, detail: str = "", place: str = "") -> None:
        reason = STOPS[stop][0].lower() + STOPS[stop][1:]
        where = f", on {place}," if place else ""
        super().__init__(f"the program stopped at command {command:,}{where} with {stop.name}: {detail or reason}")
        self.stop = stop
        self.command = command


def _busy(units: Iterable[Unit]) -> dict[str, str]:
    return {
        f"{unit.name.lower()}_busy": f"Cycles in which the {unit.name.lower()} unit had a command" for unit in units
    }


LINK_COUNTERS = {
    "bytes_sent": "Bytes sent to the next chip, in whole flits and without repeats",
    "link_retries": "Times that a link port went back to repeat lost flits",
    "link_waits": "Cycles in which a message between chips was awaited or under way, and no other unit had a command",
}
COUNTERS = {
    "cycles": "Cycles from the start to the end",
    **_busy(unit for unit in Unit if unit not in LINK_UNITS),
    "computing": "Cycles in which the grid took a vector of A",
    "vector_operations": "Cycles in which the lanes started an operation",
    "bank_conflicts": "Cycles in which some unit waited for a bank of the SRAM",
    "bytes_read": "Bytes read from memory in whole beats, commands included",
    "bytes_written": "Bytes written to memory, in whole beats",
    **_busy(LINK_UNITS),
    **LINK_COUNTERS,
}
"""All but `cycles` are sums over the cores. Those of units or links that a chip lacks stay 0."""

_REGISTERS = (
    Register(
        "version",
        0x00,
        "r",
        "The version of this map",
        (Field("minor", 0, 16, "Additions"), Field("major", 16, 16, "Breaks")),
    ),
    Register(
        "features",
        0x04,
        "r",
        "How this chip was built",
        (Field("commands", 0, 8, "The version of the commands"), Field("lanes", 16, 16, "The vector unit's lanes")),
    ),
    Register(
        "array", 0x08, "r", "The grid's size", (Field("rows", 0, 16, "Rows of PEs"), Field("cols", 16, 16, "Columns"))
    ),
    Register(
        "control",
        0x0C,
        "w",
        "Each bit written as 1 acts once",
        (
            Field("start", 0, 1, "Run the program. If STATUS.busy, the whole write is refused with SLVERR"),
            Field("acknowledge", 1, 1, "Clear STATUS.done"),
            Field("abort", 2, 1, "Stop the program, if one is running"),
        ),
    ),
    Register(
        "status",
        0x10,
        "r",
        "A start clears `done` and `stop`",
        (
            Field("busy", 0, 1, "A program is running, or its last transfers are open on the bus"),
            Field("done", 2, 1, "It has ended, and all its transfers have been answered"),
            Field("stop", 4, 4, "Why it ended", Stop),
        ),
    ),
    Register(
        "interrupt", 0x14, "rw", "The output `irq`", (Field("enable", 0, 1, "`irq` is high while STATUS.done is"),)
    ),
    Register(
        "stopped_at",
        0x18,
        "r",
        "The number of the command at fault, counted through all cores' code. Otherwise, of the first not dispatched",
    ),
    Register("sram", 0x1C, "r", "The size of a core's SRAM, in bytes"),
    Register(
        "cores",
        0x20,
        "r",
        "How many cores and AXI masters there are",
        (Field("last_core", 0, 16, "The cores, less one"), Field("last_channel", 16, 16, "The masters, less one")),
    ),
    Register(
        "link_status",
        0x24,
        "r",
        "All 0 on a chip without a link",
        (
            Field("down", 0, 1, "A program has stopped without finishing, so the links carry nothing until a reset"),
            Field("unread", 1, 1, "A message has arrived that no command has received"),
            Field("flit_bytes", 16, 8, "The data in a frame"),
        ),
    ),
    Register(
        "link_control",
        0x28,
        "rw",
        "Set it on every chip of the ring, wait for the wire's latency, and clear it on every chip",
        (Field("reset", 0, 1, "While it is 1, the link ports are empty and silent, and LINK_STATUS.down is cleared"),),
    ),
)
ARGUMENTS = (
    Register("program_low", 0x40, "rw", f"The first command's address, a multiple of {COMMAND_BYTES}: bits 31:0"),
    Register("program_high", 0x44, "rw", "Bits 63:32"),
    Register("commands", 0x48, "rw", f"How many commands each core has, below 2^{COUNT_BITS}"),
    *(
        Register(f"scalar{number}", 0x50 + 4 * number, "rw", f"Run-time scalar {number}. On a compact chip it stays 0")
        for number in range(SCALARS)
    ),
)
"""A start takes a copy of these."""

REGISTERS = {register.name: register for register in (*_REGISTERS, *ARGUMENTS, *counter_registers(COUNTERS))}


def argument_words(launch: Launch) -> list[tuple[Register, int]]:
    """What a host writes to each of the `ARGUMENTS`."""
    values = (launch.address, launch.address >> 32, launch.commands, *launch.scalars)
    return [(register, value % 2**32) for register, value in zip(ARGUMENTS, values, strict=True)]
