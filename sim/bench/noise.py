"""Random gaps and stalls, made inside the bench so that every back end sees the same."""

from dataclasses import dataclass

import numpy as np
from amaranth.hdl import Module, Mux, Signal, Value

from macgrid.spec.errors import MacgridError

_CHANCE_BITS = 8
_XORSHIFT_STEPS = (13, -7, 17)  # Shifts to the left. A negative one goes to the right.


@dataclass(frozen=True)
class Traffic:
    """The chance, in each cycle, that a source holds back its next word, and that a sink or a memory refuses one."""

    gaps: float = 0.0
    stalls: float = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        if not (0 <= self.gaps <= 0.95 and 0 <= self.stalls <= 0.95):
            raise MacgridError(f"gaps and stalls must be from 0 to 0.95, not {self.gaps} and {self.stalls}")

    def settings(self) -> dict[str, int]:
        """For a bench: the generator's seed, and the thresholds below which a `noise_byte` is a gap, and a stall."""
        return {
            "seed": int(np.random.default_rng(self.seed).integers(1, 1 << 63)),
            "gaps": round(self.gaps * 2**_CHANCE_BITS),
            "stalls": round(self.stalls * 2**_CHANCE_BITS),
        }


STEADY = Traffic()


def xorshifted(m: Module, state: Value) -> Value:
    """The generator's next 64 bits."""
    for shift in _XORSHIFT_STEPS:
        mixed = Signal(64, name="")
        m.d.comb += mixed.eq(state ^ state.shift_left(shift))
        state = mixed
    return state


def noise_from(m: Module, seed: Value, started: Value) -> Value:
    """64 new random bits every cycle, by Marsaglia's xorshift. They are 0 until the bench has `started`."""
    noise = Signal(64)
    next_noise = xorshifted(m, noise)
    # The generator never leaves 0 and never reaches it, so 0 means that it has not been seeded.
    first_noise = Mux(started, seed, 0)
    m.d.sync += noise.eq(Mux(noise, next_noise, first_noise))
    return noise


def noise_byte(noise: Value, number: int) -> Value:
    """One of eight random numbers in the noise, to be compared with a `chance`."""
    return noise.word_select(number, _CHANCE_BITS)


def chance(setting: Value) -> Value:
    """The threshold in the setting "gaps" or "stalls"."""
    return setting[:_CHANCE_BITS]
