"""Runs a script of register accesses on a simulated accelerator or chip, which has a memory behind it."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from macgrid.golden.codes import Array
from macgrid.spec.errors import Misbehaviour
from macgrid.spec.link import Link
from macgrid.spec.memory import MemoryOnBus
from macgrid.spec.registers import Register

from .backends.base import Backend
from .bench.accelerator import AcceleratorBench, Action, LogEntry, ScriptEntry
from .bench.base import Words
from .bench.channels import longest_wait, memory_settings
from .bench.noise import STEADY, Traffic
from .bench.protocol import broken_rules
from .driver import run_timed
from .image import bytes_to_words


@dataclass(frozen=True)
class Surroundings:
    """A memory whose first byte has the address `base`. Beats that hold the bytes `faulty` of it answer SLVERR.

    The `link` joins each chip to the next.
    """

    memory: MemoryOnBus
    traffic: Traffic = STEADY
    faulty: range = range(0)
    write_delay: int = 0
    base: int = 0
    link: Link | None = None

    @property
    def longest_wait(self) -> int:
        """More cycles than the memory can keep a transfer waiting."""
        return longest_wait(self.memory) + self.write_delay + 10_000

    def settings(self) -> dict[str, int]:
        memory = self.memory
        return {
            **self.traffic.settings(),
            **memory_settings(memory),
            "base": self.base // memory.bus_bytes,
            "write_latency": memory.latency + self.write_delay,
            "faulty_from": self.faulty.start // memory.bus_bytes,
            "faulty_to": -(-self.faulty.stop // memory.bus_bytes),
        }


class Script:
    """What a driver does with these registers. Once it has run, it knows when each action ended and what it read.

    It then also has the `bus_bytes` that the bench saw go by, under the names of their counters.
    """

    def __init__(self, registers: Mapping[str, Register]) -> None:
        self.registers = registers
        self.entries: list[ScriptEntry] = []
        self.seconds = 0.0
        self.memory_counters: dict[str, int] = {}
        self.bus_bytes: dict[str, int] = {}
        self.log: list[LogEntry] = []

    def write(self, register: str, value: int) -> None:
        self.entries.append(ScriptEntry(Action.WRITE, self.registers[register].offset, value))

    def command(self, **bits: int) -> None:
        self.write("control", self.registers["control"].encode(**bits))

    def read(self, register: str) -> None:
        self.entries.append(ScriptEntry(Action.READ, self.registers[register].offset))

    def read_counter(self, name: str) -> None:
        self.read(f"{name}_low")
        self.read(f"{name}_high")

    def await_interrupt(self) -> None:
        self.entries.append(ScriptEntry(Action.AWAIT_INTERRUPT))

    def await_cycle(self, cycle: int) -> None:
        self.entries.append(ScriptEntry(Action.AWAIT_CYCLE, value=cycle))

    def meet(self, cycles: int) -> None:
        """All benches of a ring go on in the same cycle, this many after the last came. News must get round by then."""
        self.entries.append(ScriptEntry(Action.MEET, value=cycles))

    def reads(self, register: str) -> list[LogEntry]:
        return self._find(Action.READ, self.registers[register].offset)

    def counts(self, name: str) -> list[int]:
        halves = zip(self.reads(f"{name}_low"), self.reads(f"{name}_high"), strict=True)
        return [(high.value << 32) | low.value for low, high in halves]

    def writes(self, register: str) -> list[LogEntry]:
        return self._find(Action.WRITE, self.registers[register].offset)

    def interrupts(self) -> list[LogEntry]:
        return self._find(Action.AWAIT_INTERRUPT)

    def _find(self, action: Action, offset: int = 0) -> list[LogEntry]:
        pairs = zip(self.entries, self.log, strict=True)
        return [logged for asked, logged in pairs if asked.action == action and asked.offset == offset]

    def run(
        self,
        simulator: Backend,
        contents: Array,
        surroundings: Surroundings,
        *,
        patience: int,
        poll: Callable[[Mapping[str, int]], None],
        waves: str | os.PathLike[str] | None = None,
    ) -> None:
        """On a bench that stands alone. `poll` is given the bench's status now and then."""
        bench = simulator.bench
        assert isinstance(bench, AcceleratorBench)
        arrays = self.arrays(bench, contents, surroundings, patience)
        self.seconds = run_timed(simulator, arrays, waves, lambda: poll(bench.status_of(arrays)))
        check_rules(bench.status_of(arrays), f"the {bench.noun}")
        self.check_end(bench.status_of(arrays), f"the {bench.noun}")
        self.collect(bench, arrays)

    def arrays(
        self, bench: AcceleratorBench, contents: Array, surroundings: Surroundings, patience: int, **more: int
    ) -> dict[str, Words]:
        """For a run on the memory's bytes, `contents`, with `more` settings.

        `patience` is more cycles than the design can compute without a sign of life.
        """
        self._octets = contents.reshape(-1, surroundings.memory.bus_bytes)
        self._beats = bytes_to_words(self._octets) if self._is_padded else self._octets.view(np.uint64)
        more |= {"beats": len(self._beats), "patience": patience + surroundings.longest_wait}
        return bench.arrays(self._beats, self.entries, surroundings.settings() | more)

    def collect(self, bench: AcceleratorBench, arrays: Mapping[str, Words]) -> None:
        """After that run. The `contents` have then changed in place."""
        self.log = bench.log_of(arrays)
        status = bench.status_of(arrays)
        self.bus_bytes = {f"bytes_{way}": status[f"beats_{way}"] * self._octets.shape[1] for way in ("read", "written")}
        self.memory_counters = bench.memory.counters(arrays)
        if self._is_padded:
            self._octets[:] = self._beats.view(np.uint8)[:, : self._octets.shape[1]]

    @property
    def _is_padded(self) -> bool:
        return bool(self._octets.shape[1] < np.dtype(np.uint64).itemsize)

    def pending(self, status: Mapping[str, int]) -> ScriptEntry | None:
        """The action at which the bench stopped, unless that was the script's end."""
        return next(iter(self.entries[status["actions_done"] :]), None)

    def check_end(self, status: Mapping[str, int], subject: str) -> None:
        if entry := self.pending(status):
            is_interrupt = entry.action == Action.AWAIT_INTERRUPT
            awaited = "the interrupt" if is_interrupt else f"the register at {entry.offset:#x}"
            raise Misbehaviour(
                f"{subject} stopped in cycle {status['cycle']:,} while the bench waited for {awaited}, "
                f"after reading {status['beats_read']:,} beats and writing {status['beats_written']:,}, "
                f"with {status['reads_open']} reads and {status['writes_open']} writes open"
            )


def check_rules(status: Mapping[str, int], subject: str) -> None:
    if broken := broken_rules(status["breaches"]):
        raise Misbehaviour(f"{subject} broke a rule of its bus in cycle {status['cycle'] - 1:,}: {broken[0]}")
