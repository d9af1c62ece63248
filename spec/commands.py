"""The chip's commands. The encoder, the RTL's decoder, the C header, the listing and the manual all come from here."""

import enum
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from .formats import FORMATS, Format
from .lanes import Operation
from .records import bits, choice, decode, encode, flag, part, show, size_of
from .registers import Convert

VERSION = 1
COMMAND_BYTES = 128
SRAM_ADDRESS_BITS = 28
MEMORY_ADDRESS_BITS = 64
COUNT_BITS = 24
"""Of a loop's count, a product's size, and a command's number."""
LOOPS = 3
SCALARS = 4
LOADED_SCALAR = SCALARS - 1
STREAMS = 6
REGISTERS = 16
ROUTINE_SLOTS = 256
LEAST_QUEUE = 14
"""The commands that each unit's queue is sure to hold."""
INSTRUCTIONS_PER_DEFINE = 6
LEAST_GROUP_LOG2 = 4
INDEX_BYTES = 4
MULTIPLIER_BYTES = 8
ANY_SCALAR = (1 << 32) - 1

_count = partial(bits, COUNT_BITS, limit="count_bits")
_sram = partial(bits, SRAM_ADDRESS_BITS, limit="sram_address_bits")
_memory = partial(bits, limit="memory_address_bits")


class Unit(enum.IntEnum):
    """Each has a queue, and a semaphore that counts the commands which it has finished."""

    LOAD = 0
    STORE = 1
    MATRIX = 2
    VECTOR = 3
    SEND = 4
    RECEIVE = 5


LINK_UNITS = (Unit.SEND, Unit.RECEIVE)
"""A chip with one core and no link lacks these."""
SERIAL_UNITS = (Unit.STORE, Unit.VECTOR)
"""These finish a command before they start the next. The others overlap theirs, but finish them in order."""


@dataclass(frozen=True)
class Guard:
    scalar: int = bits(2, "The run-time scalar that decides")
    least: int = bits(32, "Its least value at which the command runs")
    most: int = bits(32, "Its largest", default=ANY_SCALAR)

    def passes(self, scalars: Sequence[int]) -> bool:
        return self.least <= scalars[self.scalar] <= self.most


NEVER = Guard(least=1, most=0)


@dataclass(frozen=True)
class Prefix:
    version: int = bits(8, f"{VERSION}")
    kind: int = bits(8, "The command's number in the table of kinds")


@dataclass(frozen=True, kw_only=True)
class Command:
    """What follows the `Prefix` in every command."""

    unit: ClassVar[Unit]

    after: tuple[int, ...] = _count(
        "Wait until each unit has finished this many commands: load, store, matrix, vector, send, receive",
        count=len(Unit),
    )
    guard: Guard = part(Guard, "A command that does not run still waits, and then counts as finished")
    spare: int = bits(16, "0")


class Mode(enum.IntEnum):
    PLAIN = 0
    INDEXED = 1
    FILL = 2
    SCALAR = 3


@dataclass(frozen=True, kw_only=True)
class Transfer(Command):
    """Rows of bytes that enter or leave the SRAM."""

    size: int = _count("The bytes in a row")
    counts: tuple[int, ...] = _count("Three loops of rows, the outermost first", default=1, count=LOOPS)
    sram: int = _sram("The first row's address in the SRAM")
    sram_strides: tuple[int, ...] = _sram("The bytes that each loop steps there", count=LOOPS)


@dataclass(frozen=True, kw_only=True)
class Move(Transfer):
    mode: Mode = choice(Mode, "Indexed rows are gathered or scattered. The last two modes, for loads, read no memory")
    memory: int = _memory(MEMORY_ADDRESS_BITS, "The first row's address in memory")
    memory_strides: tuple[int, ...] = _memory(40, "The bytes that each loop steps there", count=LOOPS)
    index: int = _sram("Indexed: the SRAM address of the first row's index, which has 32 bits")
    index_strides: tuple[int, ...] = _sram("The bytes that each loop steps there", count=LOOPS)
    index_step: int = bits(32, "A row's address in memory grows by its index times this")
    index_limit: int = bits(32, "An index must be less than this")
    pattern: int = bits(32, "Fill: the word that is repeated from the start of each row. Scalar: its likely value")


@dataclass(frozen=True, kw_only=True)
class Load(Move):
    """Copies rows of bytes from memory to the SRAM.

    In the mode `SCALAR` it has one row, and moves nothing. Its index replaces the last run-time scalar in the guards of
    all later commands, none of which is dispatched until then. Only estimates use its likely value.
    """

    unit = Unit.LOAD


@dataclass(frozen=True, kw_only=True)
class Store(Move):
    """Copies rows of bytes from the SRAM to memory. Of rows with the same index, the last counts."""

    unit = Unit.STORE


class Ring(enum.IntEnum):
    """The cores of a chip form one ring. A core and those with its number on the other chips form another."""

    CORES = 0
    CHIPS = 1


def next_core(place: int, ring: Ring, chips: int, cores: int) -> int:
    """In a ring, where all chips' cores are numbered chip by chip."""
    chip, core = divmod(place, cores)
    return chip * cores + (core + 1) % cores if ring == Ring.CORES else (chip + 1) % chips * cores + core


@dataclass(frozen=True, kw_only=True)
class Message(Transfer):
    ring: Ring = choice(Ring, "Whose neighbours talk")


@dataclass(frozen=True, kw_only=True)
class Send(Message):
    """Sends rows of bytes to the next core of a ring. It may not finish before that core starts to receive them."""

    unit = Unit.SEND


@dataclass(frozen=True, kw_only=True)
class Receive(Message):
    """Takes the oldest message from the core before in a ring, which must have as many rows, of the same size."""

    unit = Unit.RECEIVE


class Stored(enum.IntEnum):
    """How an operand's elements lie in the SRAM. `NATIVE` is the arithmetic's own format, and others are widened."""

    NATIVE = 0
    BF16 = 1
    FP16 = 2
    E4M3 = 3
    E5M2 = 4
    E2M1 = 5
    INT8 = 6
    INT4 = 7

    def format(self, native: Format) -> Format:
        return WIDENED_FORMATS.get(self, native)


WIDENED_FORMATS: dict[Stored, Format] = {kind: Format.named(kind.name) for kind in Stored if kind != Stored.NATIVE}


class Scales(enum.IntEnum):
    """`NATIVE` ones go to a block-scaled arithmetic. The others multiply the elements as they are widened."""

    NONE = 0
    NATIVE = 1
    BF16 = 2
    E8M0 = 3


SCALE_BYTES = {Scales.NATIVE: 1, Scales.BF16: 2, Scales.E8M0: 1}
WIDENING_SCALES = {Scales.BF16: FORMATS["bf16"], Scales.E8M0: FORMATS["e8m0"]}
NARROW_SUMS = {
    "fp32": {Convert.FP16: FORMATS["fp16"], Convert.BF16: FORMATS["bf16"]},
    "int32": {Convert.INT8: Format.named("int8")},
}
"""By the name of the sums' format."""


@dataclass(frozen=True)
class Rows:
    address: int = _sram("Of the first row")
    pitch: int = _sram("The bytes from one row to the next")


@dataclass(frozen=True)
class Factor:
    elements: Rows = part(Rows, "A row holds all of K")
    stored: Stored = choice(Stored, "The elements' format. A's is native")
    scales: Rows = part(Rows, "A row holds a scale for each group along K")
    scaled: Scales = choice(Scales, "The scales' format. A's is native, or none")
    group_log2: int = bits(4, f"For scales that are not native: a group has 2^this elements, from {LEAST_GROUP_LOG2}")
    transposed: bool = flag("Only for a B without scales: a row holds all of N instead")


@dataclass(frozen=True)
class Window:
    """Makes each row of A a window on an image, as a convolution needs. With all fields 0, A is a plain matrix.

    The rows come in lines of `width` windows. K comes in runs of neighbouring bytes, each of which takes whole tiles,
    and `runs` of those make one line of a window. So a byte lies y + x bytes from A's address, where

    - y = the row's line · `line_pitch` + the run's line · `run_line_pitch` − `before[0]`
    - x = the row's place in its line · A's pitch + the run's place · `run_pitch` + the byte's place − `before[1]`

    A byte reads as `fill` if it lies beyond its run, or y or x is negative or not below its `extent`. For waits, A
    counts as all from its first byte to its last.
    """

    width: int = _count("The windows in a line, or 0 for one line")
    line_pitch: int = _sram("The bytes from one line of windows to the next")
    run: int = _count("The bytes in a run, or 0 for one run")
    runs: int = _count("The runs in a line of a window, or 0 for one line")
    run_pitch: int = _sram("The bytes from one run to the next")
    run_line_pitch: int = _sram("The bytes from one line of a window to the next")
    before: tuple[int, ...] = _sram("The padding before the image along y and x, in bytes", count=2)
    extent: tuple[int, ...] = _sram("The image's bytes along y and x, or 0 for no bound", count=2)
    fill: int = bits(8, "A byte of padding")


@dataclass(frozen=True)
class Requantize:
    """How INT32 sums become INT8, by TensorFlow Lite Micro's rule. The last three are in two's complement."""

    multipliers: int = _sram("The address of two int32 for each column: its multiplier, and its shift")
    zero_point: int = bits(8, "Is added to the scaled sum")
    low: int = bits(8, "The least result")
    high: int = bits(8, "The largest")


@dataclass(frozen=True, kw_only=True)
class Matmul(Command):
    """D = A·B + C, all in the SRAM. D must fit the core's accumulator."""

    unit = Unit.MATRIX

    m: int = _count("The rows of A and D")
    n: int = _count("The columns of D")
    k: int = _count("The length of each dot product")
    a: Factor = part(Factor, "M rows")
    b: Factor = part(Factor, "N rows")
    has_c: bool = flag("Otherwise the sums start from zero")
    c: Rows = part(Rows, "In the sums' format. A pitch of 0 makes it a bias")
    d: Rows = part(Rows, "It may be C itself")
    convert: Convert = choice(Convert, "D holds the sums, FP32 ones rounded to FP16 or BF16, or INT32 ones as INT8")
    window: Window = part(Window, "Only for an A without scales")
    requantize: Requantize = part(Requantize, "For a conversion to INT8")


class Origin(enum.IntEnum):
    CONSTANT = 0
    REGISTER = 1
    STREAM = 2
    SCALAR = 3


@dataclass(frozen=True)
class Source:
    origin: Origin = choice(Origin, "The stream is the one that the instruction loads")
    value: int = bits(32, "The constant's word, or the number of the register or the scalar")


@dataclass(frozen=True)
class Instruction:
    operation: Operation = choice(Operation, "What each lane computes")
    register: int = bits(4, "Takes the result")
    sources: tuple[Source, ...] = part(Source, "x, y and z", count=3)
    load: int = bits(3, "The stream that sources of that origin read")
    stores: bool = flag("The result goes to a stream too")
    store: int = bits(3, "That stream")
    swap: int = bits(4, "Unless 0, y's register is read from the lane whose number differs in bit `swap` - 1")

    @property
    def loads(self) -> bool:
        return any(source.origin == Origin.STREAM for source in self.sources)


@dataclass(frozen=True, kw_only=True)
class Define(Command):
    """Puts instructions into the vector unit's routine memory."""

    unit = Unit.VECTOR

    slot: int = bits(8, "Where the first goes")
    count: int = bits(3, "How many there are. A compact chip takes at most 2")
    instructions: tuple[Instruction, ...] = part(Instruction, "The instructions", count=INSTRUCTIONS_PER_DEFINE)


class Width(enum.IntEnum):
    NIBBLE = 0
    BYTE = 1
    HALF = 2
    WORD = 3

    @property
    def bits(self) -> int:
        return 4 << self.value

    @classmethod
    def of(cls, fmt: Format) -> "Width":
        return cls(fmt.stored_bits.bit_length() - 3)


@dataclass(frozen=True)
class Stream:
    width: Width = choice(Width, "Of an element. A load fills the lane's other bits, and a store drops them")
    address: int = _sram("Of the first row")
    strides: tuple[int, ...] = _sram("The bytes from plane to plane, and from row to row", count=2)
    signed: bool = flag("A load fills a lane with copies of the element's top bit, and not with zeros")


@dataclass(frozen=True, kw_only=True)
class Vector(Command):
    """Runs a routine on each row: its prologue, then its body for each vector of the row, and then its epilogue.

    In the body, a stream gives each lane its own column. Elsewhere it has one element a row, which a load gives to all
    lanes, and a store takes from lane 0.
    """

    unit = Unit.VECTOR

    planes: int = _count("The outer loop", default=1)
    rows: int = _count("In each plane", default=1)
    columns: int = _count("In each row", default=1)
    prologue: int = bits(9, "The slot of the routine's first instruction")
    body: int = bits(9, "That of its body's first")
    epilogue: int = bits(9, "That of its epilogue's first")
    end: int = bits(9, "The slot after its last")
    streams: tuple[Stream, ...] = part(Stream, "What the instructions load and store", count=STREAMS)

    def steps(self, lanes: int) -> int:
        """The instructions that each row runs."""
        repeats = -(-self.columns // lanes) - 1
        return self.end - self.prologue + repeats * (self.epilogue - self.body)


@dataclass(frozen=True)
class Launch:
    """What the host tells the chip: the address of the first command, how many there are, and the run-time scalars.

    Each core has that many commands, and its program follows that of the core before it.
    """

    address: int
    commands: int
    scalars: tuple[int, ...] = (0,) * SCALARS


KINDS: dict[type[Command], int] = {Load: 1, Store: 2, Matmul: 3, Define: 4, Vector: 5, Send: 6, Receive: 7}
"""No kind is 0, so a program that runs into blank memory stops."""

_BY_NUMBER = {number: kind for kind, number in KINDS.items()}
_PREFIX_BITS = size_of(Prefix)
_PREFIXES = {kind: encode(Prefix(VERSION, number)) for kind, number in KINDS.items()}


def assemble(commands: Iterable[Command]) -> bytes:
    words = (_PREFIXES[type(command)] | (encode(command) << _PREFIX_BITS) for command in commands)
    return b"".join(word.to_bytes(COMMAND_BYTES, "little") for word in words)


def disassemble(code: bytes) -> Iterator[Command]:
    """Raises ValueError at the first command that has no meaning."""
    for start in range(0, len(code), COMMAND_BYTES):
        word = int.from_bytes(code[start : start + COMMAND_BYTES], "little")
        prefix = decode(Prefix, word)
        if prefix.version != VERSION or prefix.kind not in _BY_NUMBER:
            raise ValueError(f"its version is {prefix.version}, and its kind {prefix.kind}")
        kind = _BY_NUMBER[prefix.kind]
        command = decode(kind, word >> _PREFIX_BITS)
        if command.spare or word >> (_PREFIX_BITS + size_of(kind)):
            raise ValueError("a spare bit is set")
        yield command


def listing(commands: Iterable[Command]) -> str:
    """A line for each command, with its number."""
    return "".join(f"{number:6} {type(each).__name__.lower():6} {show(each)}\n" for number, each in enumerate(commands))
