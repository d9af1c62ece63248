"""What the model's processes share: SimPy's clock, rates that slow each other down, and mailboxes."""

import math
from collections import deque
from collections.abc import Generator
from typing import Any, Generic, TypeVar

from simpy import Environment, Event

REGISTER = 1
"""What is set in one cycle has its effect in the next."""

_Item = TypeVar("_Item")
Process = Generator[Event, Any, None]


class Meter:
    """Adds up a rate that changes now and then."""

    def __init__(self, clock: Environment) -> None:
        self._clock = clock
        self._rate = self._since = self._total = 0.0

    def set(self, rate: float) -> None:
        self._total, self._since, self._rate = self.total, self._clock.now, rate

    @property
    def idle_since(self) -> float:
        return self._clock.now if self._rate else self._since

    @property
    def total(self) -> float:
        return self._total + self._rate * (self._clock.now - self._since)


class Clock(Environment):
    def until(self, time: float) -> Process:
        if time > self.now:
            yield self.timeout(time - self.now)

    def busy(self, cycles: float, *rivals: tuple[Meter, float]) -> Process:
        """So many cycles, and more for each meter's count meanwhile, times its weight."""

        def lost() -> float:
            return sum([meter.total * weight for meter, weight in rivals if weight])

        while cycles > 0.25:
            before = lost()
            yield self.timeout(cycles)
            cycles = min(lost() - before, cycles / 2)


class Condition:
    """Wakes those that wait for some state to change. It costs no event while nobody does."""

    def __init__(self, clock: Environment) -> None:
        self._clock = clock
        self._event: Event | None = None

    def changes(self) -> Event:
        self._event = self._event or self._clock.event()
        return self._event

    def notify(self) -> None:
        if self._event:
            self._event.succeed()
            self._event = None


class Alarm:
    """Wakes one process at a set time, or sooner if it is rung."""

    def __init__(self, clock: Environment) -> None:
        self._clock = clock
        self._event: Event | None = None

    def set(self, time: float) -> Event:
        self._event = self._clock.timeout(time - self._clock.now) if time < math.inf else self._clock.event()
        return self._event

    def ring(self) -> None:
        """The process moves over from its event to one that is due now."""
        if self._event and self._event.callbacks:
            self._clock.timeout(0).callbacks.append(self._event.callbacks.pop())


class Mailbox(Generic[_Item]):
    """A queue, which is several times as fast as SimPy's `Store`."""

    def __init__(self, clock: Environment) -> None:
        self.items = deque[_Item]()
        self.condition = Condition(clock)

    def put(self, item: _Item) -> None:
        self.items.append(item)
        self.condition.notify()

    def get(self) -> Generator[Event, Any, _Item]:
        while not self.items:
            yield self.condition.changes()
        self.condition.notify()
        return self.items.popleft()
