"""Accesses to the registers of an accelerator or a chip, each with the answer that it must get."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from macgrid.rtl.accelerator.axi import OKAY
from macgrid.sim.accelerator import run_script
from macgrid.sim.bench.accelerator import MOST_LAG, Action, LogEntry, ScriptEntry
from macgrid.sim.chip import run_scripts
from macgrid.sim.script import Script, Surroundings
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.errors import Misbehaviour
from macgrid.spec.memory import MemoryOnBus
from macgrid.spec.registers import Register

from .case import Hits, Rig
from .stimulus import Random

_CYCLES_PER_ACCESS = 2000  # Far more than the waits of any script here come to, beside the memory's latency.


class Access(NamedTuple):
    """`expected` has some fields of a `LogEntry`. `purpose` says what it tries."""

    entry: ScriptEntry
    expected: Mapping[str, int]
    purpose: str

    def __str__(self) -> str:
        return f"the {self.entry.action.name.lower()} at {self.entry.offset:#x}, for {self.purpose}"

    def fault(self, logged: LogEntry) -> str | None:
        for name, wanted in self.expected.items():
            if getattr(logged, name) != wanted:
                return f"in {self}, the {name} is {getattr(logged, name):#x}, and not {wanted:#x}"
        return None


class Host:
    """Lists accesses, with random lags on their channels. Each gets the `purpose` that is set when it is made."""

    def __init__(self, rng: Random, registers: Mapping[str, Register]) -> None:
        self.rng = rng
        self.registers = registers
        self.accesses: list[Access] = []
        self.purpose = ""

    def write(self, register: str | int, value: int, *, strobes: int = 0b1111, response: int = OKAY) -> None:
        entry = ScriptEntry(Action.WRITE, self._offset(register), value, strobes, *self._lags())
        self.accesses.append(Access(entry, {"response": response}, self.purpose))

    def command(self, *, response: int = OKAY, **bits: int) -> None:
        self.write("control", self.registers["control"].encode(**bits), response=response)

    def read(self, register: str | int, value: int, **more: int) -> None:
        entry = ScriptEntry(Action.READ, self._offset(register), 0, 0, *self._lags())
        self.accesses.append(Access(entry, {"value": value, "response": OKAY, **more}, self.purpose))

    def read_status(self, *, irq: int, **fields: int) -> None:
        self.pause(2)  # A command takes effect a cycle after its write.
        self.read("status", self.registers["status"].encode(**fields), irq=irq)

    def pause(self, cycles: int) -> None:
        self.accesses.append(Access(ScriptEntry(Action.MEET, value=cycles), {}, self.purpose))

    def await_interrupt(self) -> None:
        self.pause(2)  # For that of the run before to fall.
        self.accesses.append(Access(ScriptEntry(Action.AWAIT_INTERRUPT), {}, self.purpose))

    def _offset(self, register: str | int) -> int:
        return self.registers[register].offset if isinstance(register, str) else register

    def _lags(self) -> list[int]:
        lags: list[int] = (self.rng.integers(0, MOST_LAG + 1, 3) * self.rng.integers(0, 2, 3)).tolist()
        return lags


@dataclass(frozen=True)
class ScriptCase:
    """The memory holds `contents` from address 0. `bins` are its hits."""

    accesses: tuple[Access, ...]
    contents: bytes
    memory: MemoryOnBus
    bins: Hits

    @classmethod
    def of_registers(cls, host: Host, contents: bytes, memory: MemoryOnBus) -> "ScriptCase":
        purposes = Counter(access.purpose for access in host.accesses)
        return cls(tuple(host.accesses), contents, memory, {"registers": dict(purposes)})

    def __str__(self) -> str:
        return f"{len(self.accesses):,} accesses, which end with {self.accesses[-1]}"

    def fault(self, rig: Rig) -> str | None:
        script = Script({})
        script.entries = [access.entry for access in self.accesses]
        try:
            self._run(script, rig)
        except Misbehaviour as misbehaviour:
            return str(misbehaviour)
        return next(filter(None, map(Access.fault, self.accesses, script.log)), None)

    def _run(self, script: Script, rig: Rig) -> None:
        contents = np.frombuffer(self.contents, np.uint8).copy()
        surroundings = Surroundings(self.memory)
        most_cycles = len(self.accesses) * (_CYCLES_PER_ACCESS + self.memory.latency)
        if isinstance(rig.design, ChipSpec):
            options: dict[str, Any] = {"waves": rig.waves, "progress": lambda _: rig.poll(), "most_cycles": most_cycles}
            run_scripts(rig.design, [script], [contents], surroundings, rig.backend, **options)
            return

        def poll(status: Mapping[str, int]) -> None:
            rig.poll()
            if status["cycle"] > most_cycles:
                raise Misbehaviour(f"the accelerator goes on after {most_cycles:,} cycles")

        run_script(script, contents, rig.design, surroundings, rig.backend, waves=rig.waves, poll=poll)

    def hits(self, design: Any) -> Hits:
        return self.bins

    def simpler(self, design: Any) -> Iterator["ScriptCase"]:
        """Each answer depends on the accesses before it, so only the end can go."""
        dropped = len(self.accesses) // 2
        while dropped:
            yield replace(self, accesses=self.accesses[:-dropped])
            dropped //= 2
