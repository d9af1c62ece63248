"""The cocotb driver of a dot-product unit."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np
from cocotb.triggers import Timer

from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.errors import MacgridError

from ..dots import Dots
from ..dut.module import Module
from ..dut.pins import Port, parse_pins
from ..dut.streams import LOOKAHEAD, Cycles
from ..dut.wiring import Wiring, Words, port_starts
from . import protocol
from .interface import INPUTS, Interface
from .schedule import Schedule

T = TypeVar("T")


class Driver:
    """Drives the clock and every input that the interface names, and samples the outputs.

    Inputs change a little after a rising edge, and outputs are read just before the next, so nothing races with either
    edge. `period` is in ns. `on_cycle` is called after each cycle, and `cycles` counts them.
    """

    def __init__(
        self, dut: Any, interface: Interface, *, period: int = 10, on_cycle: Callable[[], None] = lambda: None
    ) -> None:
        self.interface, self.cycles, self._on_cycle = interface, 0, on_cycle
        self._handles = {port: handle for text in interface.ports.values() for port, handle in _found(dut, text)}
        ports = {name: Port("inout", len(handle)) for name, handle in self._handles.items()}
        self._wiring = Wiring(Module("unit"), interface.roles(), ports)
        self._hold, self._high, self._low = (
            Timer(period * tenths / 10, "ns", round_mode="ceil") for tenths in (1, 4, 5)
        )

    async def reset(self) -> None:
        """Hold any reset for as long as the pipeline is deep, and then idle until power-up's X has left it."""
        await self._low  # At time 0, an `always @*` may not be listening yet.
        self._set_clock(0)
        await self._low
        await self._follow(protocol.reset(self.interface))

    async def cycle(self, **inputs: int) -> dict[str, str]:
        """Apply these words for a cycle, by role, and return each output's binary digits at its end."""
        if unknown := [name for name in inputs if name not in INPUTS]:
            raise MacgridError(f"an input goes by its role, such as a or valid_in, and {unknown[0]!r} is none")
        return await self._cycle({role: int(word) for role, word in inputs.items()})

    async def _cycle(self, words: Words) -> dict[str, str]:
        wiring = self._wiring
        driven = wiring.inputs(words)
        for port, start in port_starts(wiring.driven).items():
            if port != wiring.clock:
                self._handles[port].value = driven >> start & (1 << wiring.driven[port]) - 1
        await self._high
        self._set_clock(0)
        await self._low
        outputs = wiring.outputs("".join(str(self._handles[port].value) for port in reversed(wiring.watched)))
        self._set_clock(1)
        await self._hold
        self.cycles += 1
        self._on_cycle()
        return outputs

    async def run(self, dots: Dots, *, gaps: bool = True, seed: int = 0, lookahead: int = LOOKAHEAD) -> protocol.Trace:
        """Send them, with seeded gaps and back-pressure where the unit has the ports, and wait for all results.

        The outputs are watched for `lookahead` cycles more, in case the true latency is longer.
        """
        _check_dots(dots, self.interface.rules)
        schedule, stalls = Schedule.of(dots, self.interface, gaps=gaps, seed=seed), seed if gaps else None
        return await self._follow(
            protocol.run(self.interface, schedule, self.cycles, stalls=stalls, lookahead=lookahead)
        )

    async def _follow(self, cycles: Cycles[T]) -> T:
        try:
            words = next(cycles)
            while True:
                words = cycles.send(await self._cycle(words))
        except StopIteration as end:
            result: T = end.value
            return result

    def _set_clock(self, level: int) -> None:
        if self._wiring.clock:
            self._handles[self._wiring.clock].value = level


def _check_dots(dots: Dots, rules: Arithmetic) -> None:
    """A word that does not fit its format would spill into the next lane, and the unit would get the blame."""
    if dots.arithmetic != rules:
        raise MacgridError(f"the dots need the Interface's Arithmetic, {rules.name}; it is `interface.rules`")
    if np.ndim(dots.c) != 1 or not len(dots):
        raise MacgridError("the dots' c needs one dimension, with a word for each of at least one dot product")
    shapes: dict[str, tuple[int, ...]] = {"c": (len(dots),)} | dict.fromkeys("ab", (len(dots), rules.lanes))
    shapes |= dict.fromkeys(("a_scale", "b_scale"), (len(dots), rules.scales)) if rules.scale else {}
    for name in sorted(shapes.keys() | dots.words.keys()):
        if name not in shapes:
            raise MacgridError(f"{rules.name} has no scales; leave out the dots' {name}")
        words, fmt = dots.words.get(name), dots.format_of(name)
        if words is None or words.shape != shapes[name]:
            raise MacgridError(f"the dots' {name} must be a NumPy array of shape {shapes[name]}")
        if words.dtype.kind not in "iu" or words.min() < 0 or int(words.max()) >> fmt.bits:
            raise MacgridError(f"the dots' {name} must hold the bits of {fmt.name}, as unsigned {fmt.bits}-bit words")


def _found(dut: Any, text: str) -> list[tuple[str, Any]]:
    """The ports that the text names, with their handles."""
    if "[" not in text or text.startswith("\\"):
        with suppress(KeyError):
            return [(text.removeprefix("\\"), dut[text])]
    try:
        return [(pins.port, dut[pins.port]) for pins in parse_pins(text)]
    except KeyError:
        raise MacgridError(f"the unit has no port {text!r}; rename it in the Interface") from None
