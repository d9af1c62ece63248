"""The cocotb driver of a dot-product unit."""

from collections.abc import Callable
from typing import Any

import numpy as np
from cocotb.triggers import Timer

from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.errors import MacgridError

from ..dots import Dots
from .interface import INPUTS, OUTPUTS, Interface
from .schedule import Schedule
from .scoreboard import Trace

LOOKAHEAD = 32


class Driver:
    """Drives the clock and every input that the interface names, and samples the outputs.

    Inputs change a little after a rising edge, and outputs are read just before the next, so nothing races with either
    edge. `period` is in ns. `on_cycle` is called after each cycle, and `cycles` counts them.
    """

    def __init__(
        self, dut: Any, interface: Interface, *, period: int = 10, on_cycle: Callable[[], None] = lambda: None
    ) -> None:
        self.interface, self.cycles, self._on_cycle = interface, 0, on_cycle
        self._ports = {role: _port(dut, name, interface.width(role)) for role, name in interface.ports.items()}
        self._hold, self._high, self._low = (
            Timer(period * tenths / 10, "ns", round_mode="ceil") for tenths in (1, 4, 5)
        )

    async def reset(self) -> None:
        """Hold any reset for as long as the pipeline is deep, and then idle until power-up's X has left it."""
        await self._low  # At time 0, an `always @*` may not be listening yet.
        self._set(clk=0, valid_in=0, a=0, b=0, c=0, reset=1, reset_n=0)
        await self._low
        for _ in range(self.interface.latency + 2):
            await self.cycle()
        for _ in range(LOOKAHEAD):
            await self.cycle(reset=0, reset_n=1)

    async def cycle(self, **inputs: int) -> dict[str, str]:
        """Apply these words for a cycle, by role, and return each output's binary digits at its end."""
        if unknown := [name for name in inputs if name not in INPUTS]:
            raise MacgridError(f"an input goes by its role, such as a or valid_in, and {unknown[0]!r} is none")
        self._set(**inputs)
        await self._high
        self._set(clk=0)
        await self._low
        outputs = {role: str(self._ports[role].value) for role in OUTPUTS if role in self._ports}
        self._set(clk=1)
        await self._hold
        self.cycles += 1
        self._on_cycle()
        return outputs

    async def run(self, dots: Dots, *, gaps: bool = True, seed: int = 0, lookahead: int = LOOKAHEAD) -> Trace:
        """Send one a cycle, with seeded gaps if the unit has a `valid_in`, and wait until all results are out.

        The outputs are watched for `lookahead` cycles more, in case the true latency is longer.
        """
        _check_dots(dots, self.interface.rules)
        schedule, start = Schedule.of(dots, self.interface, gaps=gaps, seed=seed), self.cycles
        inputs = schedule.inputs()
        seen = [await self.cycle(**dict(zip(inputs, row, strict=True))) for row in zip(*inputs.values(), strict=True)]
        seen += [await self.cycle(valid_in=0) for _ in range(self.interface.latency + lookahead)]
        return Trace(self.interface, schedule, start, {role: [each[role] for each in seen] for role in seen[0]})

    def _set(self, **words: int) -> None:
        for role, word in words.items():
            if role in self._ports:
                self._ports[role].value = word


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


def _port(dut: Any, name: str, width: int) -> Any:
    try:
        port = dut[name]
    except KeyError:
        raise MacgridError(f"the unit has no port {name!r}; rename it in the Interface") from None
    if len(port) != width:
        raise MacgridError(f"the port {name!r} has {len(port)} bits, and the Interface needs {width}")
    return port
