"""What the DRAM's controller is made of. Each part adds its logic to a module `m`.

Sets of banks are masks, so that the cost of simulating a cycle hardly depends on how many banks there are.
"""

from functools import reduce
from operator import or_
from typing import Any, NamedTuple

from amaranth.hdl import Cat, Const, Module, Mux, Shape, ShapeLike, Signal, Value
from amaranth.lib.memory import Memory

from macgrid.spec.dram import TIMER_BITS

FRACTION_BITS = 16
"""A *time* counts the bench's cycles with this many bits after the point, since the DRAM has a clock of its own."""
TIME_BITS = 60


def named(m: Module, name: str, value: Value, shape: ShapeLike | None = None) -> Any:
    """A signal with this value. Amaranth would otherwise copy the expression for each use."""
    signal = Signal(Value.cast(value).shape() if shape is None else shape, name=name)
    m.d.comb += signal.eq(value)
    return signal


def latest(m: Module, name: str, *times: Value) -> Value:
    last, *others = times
    for time in others:
        last = named(m, name, Mux(time > last, time, last), TIME_BITS)
    return last


def where(condition: Value, mask: Value) -> Value:
    return Mux(condition, mask, 0)


class _Write(NamedTuple):
    enable: Value
    address: Value
    value: Value


class Table:
    """A memory of zeros that is read at once and written at the clock's edge, through any number of ports.

    A write rests in a register for a cycle, since the simulator computes a register's value only when it is stored.
    """

    def __init__(self, m: Module, name: str, shape: ShapeLike, address_bits: int, writers: int = 1) -> None:
        self._m = m
        self._name = name
        self._shape = shape
        width = Shape.cast(shape).width
        m.submodules[name] = self._memory = Memory(shape=width, depth=1 << address_bits, init=[])
        self._writes: list[_Write] = []
        for number in range(writers):
            write = _Write(
                Signal(name=f"{name}_write{number}"),
                Signal(address_bits, name=f"{name}_address{number}", reset_less=True),
                Signal(width, name=f"{name}_value{number}", reset_less=True),
            )
            is_overruled = Cat(other.enable & (other.address == write.address) for other in self._writes).any()
            port = self._memory.write_port()
            m.d.comb += port.en.eq(write.enable & ~is_overruled)
            m.d.comb += port.addr.eq(write.address)
            m.d.comb += port.data.eq(write.value)
            self._writes.append(write)
        self._unused = iter(self._writes)

    def __getitem__(self, address: Value) -> Any:
        port = self._memory.read_port(domain="comb")
        self._m.d.comb += port.addr.eq(address)
        entry = port.data
        for write in reversed(self._writes):
            entry = Mux(write.enable & (write.address == port.addr), write.value, entry)
        return named(self._m, f"{self._name}_entry", entry, self._shape)

    def write(self, enable: Value, address: Value, value: Any) -> None:
        """Once for each of its `writers`. Of several writes to one address in a cycle, the first one's counts."""
        m, write = self._m, next(self._unused)
        m.d.sync += write.enable.eq(enable)
        with m.If(enable):
            m.d.sync += write.address.eq(address)
            m.d.sync += write.value.eq(value)


class Choice(NamedTuple):
    """One member of a set, or none."""

    valid: Value
    bit: Value
    number: Value


def lowest(m: Module, name: str, mask: Value) -> Value:
    """Only its lowest bit that is set."""
    mask = named(m, f"{name}_of", mask)
    return named(m, name, mask & -mask, len(mask))


def first_of(m: Module, name: str, members: Value) -> Choice:
    bit = lowest(m, f"{name}_bit", members)
    places = range((len(members) - 1).bit_length())
    numbers_with = [sum(1 << number for number in range(len(members)) if number >> place & 1) for place in places]
    number = named(m, name, Cat((bit & numbers).any() for numbers in numbers_with))
    return Choice(named(m, f"{name}_valid", members.any()), bit, number)


def only_if(m: Module, name: str, condition: Value, choice: Choice) -> Choice:
    valid = named(m, f"{name}_valid", choice.valid & condition)
    return Choice(valid, named(m, f"{name}_bit", where(valid, choice.bit)), choice.number)


def without(mask: Value, older: Value) -> Value:
    """A queue's mask after an entry has left it. Those that are `older` stay, and the younger ones move up."""
    return mask & older | mask[1:] & ~older


class Timers:
    """A time for each bank. `expired` has the banks whose time comes before this cycle ends.

    Each bit of the cycle in which a timer expires is kept as a mask, so all banks are compared at once.
    """

    def __init__(self, m: Module, name: str, banks: int, cycle: Value, setters: int = 1) -> None:
        self._m = m
        self._name = name
        self._next_cycle = named(m, f"{name}_next_cycle", cycle + 1)
        self._running = Signal(banks, name=f"{name}_running")
        self._times = Table(m, name, TIME_BITS, (banks - 1).bit_length(), setters)
        self.expired = ~self._running

    def __getitem__(self, bank: Value) -> Value:
        return self._times[bank]

    def set(self, *settings: tuple[Choice, Value]) -> None:
        """Every bank that may be set in a cycle, each with its time. They are all different."""
        m, banks = self._m, len(self._running)
        planes = [Signal(banks, name=f"{self._name}_bit{place}") for place in range(TIMER_BITS)]
        differences = (plane ^ bit.replicate(banks) for plane, bit in zip(planes, self._next_cycle, strict=False))
        changed, starts, ones = Const(0), Const(0), [Const(0)] * TIMER_BITS
        for bank, time in settings:
            self._times.write(bank.valid, bank.number, time)
            cycle = time[FRACTION_BITS:]
            changed |= bank.bit
            starts |= where(cycle > self._next_cycle, bank.bit)
            ones = [mask | where(bit, bank.bit) for mask, bit in zip(ones, cycle, strict=False)]
        changed = named(m, f"{self._name}_changed", changed)

        with m.If(changed.any() | self._running.any()):
            m.d.sync += self._running.eq(self._running & reduce(or_, differences) & ~changed | starts)
        with m.If(changed.any()):
            m.d.sync += [plane.eq(plane & ~changed | mask) for plane, mask in zip(planes, ones, strict=True)]
