"""The accelerator's register map. The RTL, the simulator's driver, the C header and the page all come from here."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass

MAP_VERSION = (1, 0)
"""The major number changes if a driver could break, and the minor when something is added."""
ADDRESS_BITS = 12
COUNTER_BITS = 48


class Error(enum.IntEnum):
    NONE = 0
    SIZE = 1
    ALIGNMENT = 2
    OVERLAP = 3
    UNSUPPORTED = 4
    READ_SLVERR = 5
    READ_DECERR = 6
    WRITE_SLVERR = 7
    WRITE_DECERR = 8


class Addend(enum.IntEnum):
    NONE = 0
    MATRIX = 1
    BIAS = 2


class Convert(enum.IntEnum):
    NONE = 0
    FP16 = 1
    BF16 = 2
    INT8 = 3


MEANINGS: dict[type[enum.IntEnum], dict[int, str]] = {
    Error: {
        Error.NONE: "The job succeeded",
        Error.SIZE: "M, N or K is 0, or needs more than 24 bits",
        Error.ALIGNMENT: "An address or a stride that the job uses is no multiple of its element's size",
        Error.OVERLAP: "D has several rows, and its stride is less than a row",
        Error.UNSUPPORTED: "FLAGS asks for something that this build, or this arithmetic, does not have",
        Error.READ_SLVERR: "A read was answered with SLVERR",
        Error.READ_DECERR: "A read was answered with DECERR",
        Error.WRITE_SLVERR: "A write was answered with SLVERR",
        Error.WRITE_DECERR: "A write was answered with DECERR",
    },
    Addend: {
        Addend.NONE: "The sums start from zero",
        Addend.MATRIX: "C is M by N",
        Addend.BIAS: "C is one row, which every row of D starts from",
    },
    Convert: {
        Convert.NONE: "D holds the sums",
        Convert.FP16: "FP32 sums are rounded to FP16, to nearest even",
        Convert.BF16: "FP32 sums are rounded to BF16, to nearest even",
        Convert.INT8: "INT32 sums are requantised to INT8, rounding twice, as gemmlowp and TensorFlow Lite Micro do",
    },
}


@dataclass(frozen=True)
class Field:
    name: str
    start: int
    width: int
    meaning: str
    values: type[enum.IntEnum] | None = None


@dataclass(frozen=True)
class Register:
    """32 bits at a byte `offset`. `access` is "r", "w" or "rw"; writable ones are 0 after a reset."""

    name: str
    offset: int
    access: str
    meaning: str
    fields: tuple[Field, ...] = ()

    def encode(self, **values: int) -> int:
        starts = {field.name: field.start for field in self.fields}
        return sum(int(value) << starts[name] for name, value in values.items())

    def decode(self, word: int) -> dict[str, int]:
        return {field.name: word >> field.start & (1 << field.width) - 1 for field in self.fields}


def _fields(*fields: tuple[str, int, int, str] | Field) -> tuple[Field, ...]:
    return tuple(field if isinstance(field, Field) else Field(*field) for field in fields)


_GENERAL = (
    Register(
        "version",
        0x00,
        "r",
        "The version of this map",
        _fields(("minor", 0, 16, "Additions"), ("major", 16, 16, "Breaks")),
    ),
    Register(
        "features",
        0x04,
        "r",
        "How this accelerator was built",
        _fields(
            ("transposes", 0, 1, "A and B may be transposed"),
            ("epilogue", 1, 1, "Sums may be clamped and converted"),
            ("counters", 2, 1, "The counters count; otherwise they read 0"),
            ("modes", 4, 4, "The number of arithmetics"),
            ("queue", 8, 8, "The jobs that may be started and not yet acknowledged"),
        ),
    ),
    Register(
        "array",
        0x08,
        "r",
        "The grid's size",
        _fields(("rows", 0, 16, "Rows of PEs"), ("cols", 16, 16, "Columns of PEs")),
    ),
    Register(
        "control",
        0x0C,
        "w",
        "Each bit written as 1 acts once",
        _fields(
            ("start", 0, 1, "Queue a copy of the descriptor. If STATUS.full, the whole write is refused with SLVERR"),
            ("acknowledge", 1, 1, "Drop the oldest finished job's result, if there is one"),
            ("clear", 2, 1, "Set the counters to 0"),
        ),
    ),
    Register(
        "status",
        0x10,
        "r",
        "Jobs finish in the order in which they were started",
        _fields(
            ("busy", 0, 1, "A job has been started and has not finished"),
            ("full", 1, 1, "No job can be started until one is acknowledged"),
            ("done", 2, 1, "A finished job waits to be acknowledged, and all its writes have been answered"),
            Field("error", 4, 4, "How that job ended", Error),
        ),
    ),
    Register(
        "interrupt", 0x14, "rw", "The output `irq`", _fields(("enable", 0, 1, "`irq` is high while STATUS.done is"))
    ),
    Register(
        "address_high",
        0x18,
        "rw",
        "Only on a bus with more than 32 address bits: bits 63:32 of every address. Do not change it while STATUS.busy",
    ),
)

_FLAGS = _fields(
    ("mode", 0, 3, "The number of the arithmetic"),
    ("transpose_a", 4, 1, "A is stored as K by M, and its scales likewise"),
    ("transpose_b", 5, 1, "B is stored as N by K, and its scales likewise"),
    Field("addend", 6, 2, "What C is", Addend),
    ("fence", 8, 1, "Read nothing until the earlier jobs have finished. Set it where this job reads what they write"),
    ("clamp", 9, 1, "Clamp to CLAMP_LOW and CLAMP_HIGH: before rounding a float, and after requantising"),
    Field("convert", 10, 2, "The format of D", Convert),
)
_MATRICES = {"a": "A", "b": "B", "c": "C", "d": "D", "a_scale": "A's block scales", "b_scale": "B's block scales"}
_DESCRIPTOR = {
    "m": "The rows of A and D",
    "n": "The columns of B and D",
    "k": "The columns of A and the rows of B",
    "flags": "The job's options. Other bits must be 0",
    **{
        f"{name}_{part}": meaning.format(matrix)
        for name, matrix in _MATRICES.items()
        for part, meaning in (
            ("address", "The byte address of {}"),
            ("stride", "The bytes from one stored row of {} to the next"),
        )
    },
    "multipliers_address": "For INT8: N pairs of int32, each column's multiplier (0 to 2^31 - 1) and shift (-31 to 30)",
    "zero_point": "For INT8: added after scaling; the low byte, signed",
    "clamp_low": "The least result: an int32, or the word of a float in the sums' format",
    "clamp_high": "The largest result, likewise",
}
DESCRIPTOR = tuple(
    Register(name, 0x40 + 4 * index, "rw", meaning, _FLAGS if name == "flags" else ())
    for index, (name, meaning) in enumerate(_DESCRIPTOR.items())
)

CYCLE_COUNTERS = {
    "computing": "Cycles in which the grid took a vector of A",
    "waiting_for_operands": "Cycles in which the grid waited for a scratchpad to be filled",
    "waiting_to_write": "Cycles in which the grid, or the job's end, waited for D to be written",
    "filling_or_draining": "A job's other cycles: loading weights, and the pipelines' latency",
    "idle": "Cycles without an unfinished job",
}
COUNTERS = CYCLE_COUNTERS | {
    "bytes_read": "Bytes read, in whole beats",
    "bytes_written": "Bytes written, in whole beats",
}


def counter_registers(meanings: dict[str, str]) -> Iterator[Register]:
    for index, (name, meaning) in enumerate(meanings.items()):
        offset = 0x100 + 8 * index
        yield Register(f"{name}_low", offset, "r", f"{meaning}: bits 31:0")
        yield Register(f"{name}_high", offset + 4, "r", f"{meaning}: bits {COUNTER_BITS - 1}:32")


REGISTERS = {register.name: register for register in (*_GENERAL, *DESCRIPTOR, *counter_registers(COUNTERS))}
