"""What an array computes, and how its streams carry a product. docs/your-array.md has the file that says so."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.errors import MacgridError

from ..dut.module import Module
from ..dut.pins import Port
from ..dut.streams import QUIET_CYCLES
from ..dut.wiring import CLOCK, Role, Wiring

DIMENSIONS = ("m", "n", "k")
MATRICES = {"a": ("m", "k"), "b": ("k", "n"), "c": ("m", "n"), "bias": ("n",), "d": ("m", "n")}
MARKS = ("valid", "first", "last")
"""Signals that are high or low on all the bits of their port."""
SIGNALS = (*MATRICES, *DIMENSIONS, *MARKS, "index", "ready")
IDLE = ("random", "zero", "hold")
MAX_HELD, MAX_STREAMED = 256, 4096


class Axis(NamedTuple):
    """With a `group`, a beat has so many places along the dimension."""

    dimension: str
    falling: bool = False
    group: int | None = None


class Size(NamedTuple):
    """Of a dimension, in elements. A product that is smaller than `least` is padded."""

    least: int = 1
    most: int = 1024


@dataclass(frozen=True)
class Signal:
    """`order` is that of a matrix's elements in the port, the slowest axis first. `offset` is added to a number.

    It comes `delay` cycles after its beat, and each element `skew` cycles after the one before.
    """

    pins: str
    order: tuple[Axis, ...] | None = None
    skew: int = 0
    delay: int = 0
    offset: int = 0


@dataclass(frozen=True)
class Stream:
    """A product takes one beat for `each` place along these axes, the slowest first.

    Its first beat waits `delay` cycles for the streams that it comes `after`, and for those of the product before that
    it comes `after_previous`. `idle` says what an input has between beats.
    """

    is_input: bool
    signals: Mapping[str, Signal]
    each: tuple[Axis, ...] = ()
    after: tuple[str, ...] = ()
    after_previous: tuple[str, ...] = ()
    delay: int = 1
    idle: str = "random"
    gaps: bool = True
    rising: bool = False

    @property
    def dimensions(self) -> list[str]:
        return [axis.dimension for axis in self.each]

    @property
    def is_timed(self) -> bool:
        return not self.is_input and "valid" not in self.signals

    def order(self, matrix: str) -> tuple[Axis, ...]:
        """The axes that lie within one beat."""
        groups = {axis.dimension: axis.group for axis in self.each}
        within = [Axis(dimension) for dimension in MATRICES[matrix] if groups.get(dimension, True)]
        return tuple(axis._replace(group=groups.get(axis.dimension)) for axis in self.signals[matrix].order or within)


@dataclass(frozen=True)
class ArrayInterface:
    """With `any_padding`, what lies past a size that the array is told holds random words, and not zeros."""

    module: Module
    arithmetic: Arithmetic
    streams: Mapping[str, Stream]
    given_sizes: Mapping[str, Size] = field(default_factory=dict)
    clock: str = "clk"
    reset: str | None = None
    reset_cycles: int = 1
    reset_recovery: int = 0
    enable: str | None = None
    any_padding: bool = False
    given_multipliers: int | None = None
    given_patience: int | None = None

    def __post_init__(self) -> None:
        for name, stream in self.streams.items():
            if problem := next(self._stream_problems(stream), None):
                raise MacgridError(f"[{'inputs' if stream.is_input else 'outputs'}.{name}] {problem}")
        if problem := next(self._problems(), None):
            raise MacgridError(problem)
        for name in self.streams:
            self._check_no_circle([name])

    def size(self, dimension: str) -> Size:
        return self.given_sizes.get(dimension, Size())

    def step(self, dimension: str) -> int:
        """The elements in one operand."""
        return self.arithmetic.lanes if dimension == "k" else 1

    def places(self, dimension: str) -> int:
        """The most operands along it."""
        return -(-self.size(dimension).most // self.step(dimension))

    def counts(self, order: tuple[Axis, ...]) -> list[int]:
        """Of the elements within a port, along each of its axes."""
        return [axis.group or self.places(axis.dimension) for axis in order]

    @property
    def patience(self) -> int:
        """The cycles without a beat after which it is stuck. One that holds a whole product may have one multiplier."""
        sizes = [self.size(dimension) for dimension in DIMENSIONS]
        holds_all = all(x in self.packed or size.least == size.most for x, size in zip(DIMENSIONS, sizes, strict=True))
        return self.given_patience or QUIET_CYCLES + 8 * math.prod(size.most for size in sizes) * holds_all

    def has(self, signal: str) -> bool:
        return any(signal in stream.signals for stream in self.streams.values())

    def home_of(self, matrix: str) -> str:
        """The stream that carries it."""
        return next(name for name, stream in self.streams.items() if matrix in stream.signals)

    @cached_property
    def packed(self) -> set[str]:
        """The dimensions that lie within some port."""
        orders = (x.order(matrix) for x in self.streams.values() for matrix in MATRICES if matrix in x.signals)
        return {axis.dimension for order in orders for axis in order if not axis.group}

    @cached_property
    def grid(self) -> list[str]:
        """The dimensions along which its PEs lie, as far as the ports show: the rows', and then the columns'."""
        held = [x for x in ("m", "k", "n") if x in self.packed or self.size(x).least == self.size(x).most]
        return held if len(held) < 3 else ["m", "n"]

    @property
    def multipliers(self) -> int:
        return self.given_multipliers or math.prod(map(self.places, self.grid)) * self.arithmetic.lanes

    def element_bits(self, matrix: str) -> int:
        return self.arithmetic.operand_bits(matrix) if matrix in ("a", "b") else self.arithmetic.output.bits

    def wiring(self, ports: Mapping[str, Port]) -> Wiring:
        """A stream's signal has the role "STREAM.SIGNAL"."""
        roles = {CLOCK: Role(self.clock, True, mend="correct `clock`")}
        if self.reset:
            roles["reset"] = Role(self.reset, True, shares=True, mend="correct `reset`")
        if self.enable:
            roles["enable"] = Role(self.enable, True, mend="correct `enable`")
        for name, stream in self.streams.items():
            roles |= {f"{name}.{kind}": self._role(name, stream, kind) for kind in stream.signals}
        return Wiring(self.module, roles, ports, "give it a stream, or a value as in {} = 0 under [ties]")

    def _role(self, name: str, stream: Stream, kind: str) -> Role:
        is_input = stream.is_input != (kind == "ready")
        width, contents = None, ""
        if kind in MATRICES:
            counts = self.counts(stream.order(kind))
            width = math.prod(counts) * self.element_bits(kind)
            contents = f" for {' × '.join(map(str, counts or [1]))} elements of {self.element_bits(kind)} bits"
        elif kind == "ready" or (kind in ("first", "last") and not is_input):
            width = 1
        shares = not is_input or (kind != "ready" and (kind == "valid" or stream.idle == "zero"))
        mend = f"correct `{kind}` under [{'inputs' if stream.is_input else 'outputs'}.{name}]"
        to_share = "" if shares else 'to share it, give both streams idle = "zero"'
        return Role(stream.signals[kind].pins, is_input, width, 0, shares, mend, contents, to_share)

    def _problems(self) -> Iterator[str]:
        for matrix in MATRICES:
            homes = [name for name, stream in self.streams.items() if matrix in stream.signals]
            if len(homes) > 1:
                yield f"{matrix} is in the streams {' and '.join(homes)}; keep it in one"
            if not homes and matrix in ("a", "b", "d"):
                yield f"no stream under [{'outputs' if matrix == 'd' else 'inputs'}] has {matrix}"
        if self.has("c") and self.has("bias"):
            yield "give either c or bias"
        for dimension in sorted(self.packed):
            if dimension not in self.given_sizes:
                yield f"a port holds all of {dimension}, so give {dimension} under [sizes], or put it in `each`"
            if self.places(dimension) > MAX_HELD:
                yield f"a port holds all of {dimension}, and may have at most {MAX_HELD} elements along it"
        if "k" in self.packed and self.size("k").most % self.arithmetic.lanes:
            yield f"k must be a multiple of the {self.arithmetic.lanes} lanes of {self.arithmetic.name}"

    def _stream_problems(self, stream: Stream) -> Iterator[str]:
        signals = stream.signals
        for kind in signals:
            if kind != "d" and kind in (*MATRICES, *DIMENSIONS) and not stream.is_input:
                yield f"has {kind}, which belongs under [inputs]"
            if kind == "d" and stream.is_input:
                yield "has d, which belongs under [outputs]"
        for matrix in (kind for kind in signals if kind in MATRICES):
            own = MATRICES[matrix]
            whole = [axis.dimension for axis in stream.each if not axis.group]
            if sorted([*whole, *(axis.dimension for axis in stream.order(matrix))]) != sorted(own):
                yield f"has {matrix}, so `each` and its `order` must name {' and '.join(own)} once, and nothing else"
        for dimension, _, group in stream.each:
            least, most = self.size(dimension)
            if group and (least != most or self.places(dimension) % group):
                yield f"has {group} along {dimension} in a beat, so its size under [sizes] must be a multiple"
        for other in (*stream.after, *stream.after_previous):
            if other not in self.streams:
                yield f"waits for {other!r}, and the streams are {', '.join(self.streams)}"
        if "ready" in signals and "valid" not in signals:
            yield "has ready without valid; an input that reads results out is a stream under [inputs]"
        if "ready" in signals and any(signal.skew or signal.delay for signal in signals.values()):
            yield "has ready, and so its signals can have no skew or delay"
        if stream.is_timed and not stream.after:
            yield "has no valid, so say with `after` and `delay` when its beats come"
        if not stream.is_input and "valid" in signals and (stream.after or stream.after_previous):
            yield "has a valid, which says when its beats come; leave out `after` and `after_previous`"
        if not stream.is_input and "valid" in signals and signals["valid"].delay:
            yield "has a valid that marks the beat, and so can have no delay; give that to d"
        if not stream.is_timed and stream.delay < 1:
            yield "needs a delay of at least 1; signals that go together belong in one stream"

    def _check_no_circle(self, path: list[str]) -> None:
        for other in self.streams[path[-1]].after:
            if other in path:
                circle = " after ".join([*path[path.index(other) :], other])
                raise MacgridError(f"the streams wait in a circle, {circle}; one of those must be `after_previous`")
            self._check_no_circle([*path, other])
