"""Runs a script of register accesses on a simulated accelerator or chip, which has a memory behind it."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from macgrid.golden.codes import Array
from macgrid.spec.errors import Misbehaviour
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
    """A memory whose first byte has the address `base`. Beats that hold the bytes `faulty` of it answer SLVERR."""

    memory: MemoryOnBus
    traffic: Traffic = STEADY
    faulty: range = range(0)
    write_delay: int = 0
    base: int = 0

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
    """What a driver does with these registers. Once it has run, it knows when each action ended and what it read."""

    def __init__(self, registers: Mapping[str, Register]) -> None:
        self.registers = registers
        self.entries: list[ScriptEntry] = []
        self.seconds = 0.0
        self.memory_counters: dict[str, int] = {}
        self._log: list[LogEntry] = []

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
        pairs = zip(self.entries, self._log, strict=True)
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
        events: Words | None = None,
    ) -> None:
        """The memory's bytes, `contents`, change in place. `poll` is given the bench's status now and then.

        `patience` is more cycles than the design can compute without a sign of life.
        """
        bench = simulator.bench
        assert isinstance(bench, AcceleratorBench)
        octets = contents.reshape(-1, surroundings.memory.bus_bytes)
        is_padded = octets.shape[1] < np.dtype(np.uint64).itemsize
        beats = bytes_to_words(octets) if is_padded else octets.view(np.uint64)
        settings = surroundings.settings() | {"beats": len(beats), "patience": patience + surroundings.longest_wait}
        arrays = bench.arrays(beats, self.entries, settings)
        if events is not None:
            arrays["events"] = events

        self.seconds = run_timed(simulator, arrays, waves, lambda: poll(bench.status_of(arrays)))
        self._check_ending(bench.status_of(arrays), bench.noun)
        self._log = bench.log_of(arrays)
        self.memory_counters = bench.memory.counters(arrays)
        if is_padded:
            octets[:] = beats.view(np.uint8)[:, : octets.shape[1]]

    def _check_ending(self, status: Mapping[str, int], noun: str) -> None:
        """Raise if the bench stopped for any reason but the script's end."""
        broken = broken_rules(status["breaches"])
        if broken:
            raise Misbehaviour(f"the {noun} broke a rule of its bus in cycle {status['cycle'] - 1:,}: {broken[0]}")
        if status["actions_done"] < len(self.entries):
            entry = self.entries[status["actions_done"]]
            is_interrupt = entry.action == Action.AWAIT_INTERRUPT
            awaited = "the interrupt" if is_interrupt else f"the register at {entry.offset:#x}"
            raise Misbehaviour(
                f"the {noun} stopped in cycle {status['cycle']:,} while the bench waited for {awaited}, "
                f"after reading {status['beats_read']:,} beats and writing {status['beats_written']:,}, "
                f"with {status['reads_open']} reads and {status['writes_open']} writes open"
            )
