"""A bench for the accelerator and the chip: a memory, and a processor that follows a script."""

import enum
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from amaranth.hdl import Cat, Module, Mux, ResetSignal, Signal, Value
from amaranth.lib import data, wiring

from macgrid.export.verilog.convert import Separate
from macgrid.rtl.accelerator.axi import READ_CHANNELS, WRITE_CHANNELS, channel
from macgrid.rtl.chip.layouts import TRACE
from macgrid.rtl.logic import transfers

from .base import PIECE_BITS, Bench, Words, blank, named_pieces, pack_record, unpack_record
from .channels import Channels
from .memory import SETTINGS
from .noise import noise_from
from .protocol import without_rule

_SETTINGS = (*SETTINGS, "patience", "seed")
_STATUS = ("cycle", "actions_done", "beats_read", "beats_written", "reads_open", "writes_open", "breaches", "events")
_SCRIPT_LAYOUT = data.StructLayout({"value": 32, "offset": 16, "action": 16})
_LOG_BITS = 2 * PIECE_BITS


class Action(enum.IntEnum):
    STOP = 0  # This is what the bench reads past the script's end.
    WRITE = 1
    READ = 2
    AWAIT_INTERRUPT = 3
    AWAIT_CYCLE = 4  # Its value is the cycle.


class ScriptEntry(NamedTuple):
    """An action, with the offset of its register and the value to write, if it has those."""

    action: Action
    offset: int = 0
    value: int = 0

    def encode(self) -> int:
        action: int = self.action << _SCRIPT_LAYOUT["action"].offset
        offset: int = self.offset << _SCRIPT_LAYOUT["offset"].offset
        return action | offset | (self.value % 2**32)


class LogEntry(NamedTuple):
    """The last cycle of an action, and what it read."""

    cycle: int
    value: int


class AcceleratorBench(Bench):
    """Runs a script on the accelerator's registers, and answers its bus from the memory's `Channels`.

    It does one action at a time, and starts each in the cycle after the one before has ended. It is done at the
    script's end, at a breach of AXI's rules, or when nothing has moved for `patience` cycles.

    Members
    -------
    settings : Read port. One row: the memory's `SETTINGS`, the `patience`, and the noise's `seed`.
    script : Read port. A row for each `ScriptEntry`.
    The ports of the `Channels`.
    log : Write port. A `LogEntry` for each entry of the script.
    events : Write port, for a chip. A row for each cycle in which a command starts or ends: the cycle, and its `TRACE`.
    status : Write port. One row, which is written in every cycle. See `status_of`.
    done : Out
    """

    def __init__(self, dut: wiring.Component, memory: Channels) -> None:
        self.dut = dut
        self.memory = memory
        self.is_chip = "trace" in dut.signature.members
        self.noun = "chip" if self.is_chip else "accelerator"
        beat_bits = len(dut.m_axi.wdata)
        writes = {"log": _LOG_BITS, "status": PIECE_BITS * len(_STATUS), **memory.writes(beat_bits)}
        super().__init__(
            reads={
                "settings": PIECE_BITS * len(_SETTINGS),
                "script": _SCRIPT_LAYOUT.size,
                **memory.reads(beat_bits),
            },
            writes=writes | ({"events": _LOG_BITS} if self.is_chip else {}),
        )

    def arrays(self, contents: Words, script: Sequence[ScriptEntry], settings: Mapping[str, int]) -> dict[str, Words]:
        return {
            **self.memory.arrays(contents, settings),
            "settings": pack_record(_SETTINGS, settings),
            "script": np.array([entry.encode() for entry in script], np.uint64)[:, None],
            "log": blank(len(script), _LOG_BITS),
            "status": blank(1, self.writes["status"]),
        }

    @staticmethod
    def status_of(arrays: Mapping[str, Words]) -> dict[str, int]:
        """How far the run is. Open reads and writes are bursts that have not been answered in full."""
        return unpack_record(_STATUS, arrays["status"])

    @staticmethod
    def log_of(arrays: Mapping[str, Words]) -> list[LogEntry]:
        return [LogEntry(*row) for row in arrays["log"].tolist()]

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.dut = Separate(self.dut, self.noun)
        bus = self.dut.m_axi
        settings = named_pieces(_SETTINGS, self.settings.data)
        status = {name: Signal(PIECE_BITS, name=name) for name in _STATUS}
        m.d.comb += self.settings.address.eq(0)
        m.d.comb += self.status.address.eq(0)
        m.d.comb += self.status.data.eq(Cat(status.values()))
        m.d.comb += self.status.enable.eq(1)

        started = Signal()  # The first cycle after the reset is over.
        m.d.sync += started.eq(1)
        m.d.sync += status["cycle"].eq(status["cycle"] + 1)

        noise = noise_from(m, settings["seed"], started)
        breaches = self.memory.serve(m, self, [bus], self.dut.spec.axi, settings, status["cycle"], noise)
        if self.is_chip:  # Its stores may wait for a bank of the SRAM.
            breaches = without_rule(breaches, "gap_in_burst")
        m.d.comb += status["breaches"].eq(breaches)
        action_ends, script_has_ended = self._follow_script(m, started, status)

        # The counts of the memory's traffic.
        moves = {name: transfers(channel(bus, name)) for name in READ_CHANNELS + WRITE_CHANNELS}
        change_in_reads = moves["ar"] - (moves["r"] & bus.rlast)
        change_in_writes = moves["aw"] - moves["b"]
        m.d.sync += status["beats_read"].eq(status["beats_read"] + moves["r"])
        m.d.sync += status["beats_written"].eq(status["beats_written"] + moves["w"])
        m.d.sync += status["reads_open"].eq(status["reads_open"] + change_in_reads)
        m.d.sync += status["writes_open"].eq(status["writes_open"] + change_in_writes)

        # The watchdog, and the end.
        idle_cycles = Signal(PIECE_BITS)
        is_working = self._record_events(m, status) if self.is_chip else 0
        something_moves = Cat(action_ends, is_working, *moves.values()).any()
        has_timed_out = idle_cycles > settings["patience"]
        m.d.sync += idle_cycles.eq(Mux(something_moves, 0, idle_cycles + 1))
        m.d.comb += self.done.eq(~ResetSignal() & started & (script_has_ended | has_timed_out | breaches.any()))
        return m

    def _record_events(self, m: Module, status: Mapping[str, Value]) -> Value:
        """Returns whether the chip shows any sign of work."""
        trace = TRACE(self.dut.trace)
        m.d.comb += self.events.address.eq(status["events"])
        m.d.comb += self.events.data.eq(Cat(status["cycle"], trace))
        m.d.comb += self.events.enable.eq(Cat(trace.started, trace.finished).any() & ~ResetSignal())
        m.d.sync += status["events"].eq(status["events"] + self.events.enable)
        return self.dut.trace.any()

    def _follow_script(self, m: Module, started: Value, status: Mapping[str, Value]) -> tuple[Value, Value]:
        """The processor. Returns whether an action ends in this cycle, and whether the script has ended."""
        registers = self.dut.s_axil
        entry = _SCRIPT_LAYOUT(self.script.data)
        actions_done = status["actions_done"]
        doing = {action: started & (entry.action == action) for action in Action}
        awaits_response = Signal()  # The registers have taken this action's request.
        action_ends = Signal()

        m.d.comb += registers.awaddr.eq(entry.offset)
        m.d.comb += registers.awvalid.eq(doing[Action.WRITE] & ~awaits_response)
        m.d.comb += registers.wdata.eq(entry.value)
        m.d.comb += registers.wstrb.eq(0b1111)
        m.d.comb += registers.wvalid.eq(registers.awvalid)
        m.d.comb += registers.bready.eq(1)

        m.d.comb += registers.araddr.eq(entry.offset)
        m.d.comb += registers.arvalid.eq(doing[Action.READ] & ~awaits_response)
        m.d.comb += registers.rready.eq(1)

        write_is_taken = registers.awready  # The registers raise it only for a write that is on offer.
        read_is_taken = transfers(channel(registers, "ar"))
        interrupt_arrives = doing[Action.AWAIT_INTERRUPT] & self.dut.irq
        cycle_arrives = doing[Action.AWAIT_CYCLE] & (status["cycle"] >= entry.value)
        m.d.comb += action_ends.eq(registers.bvalid | registers.rvalid | interrupt_arrives | cycle_arrives)
        m.d.sync += awaits_response.eq(~action_ends & (awaits_response | write_is_taken | read_is_taken))

        # The script takes a cycle to read, so its address is that of the next cycle's entry.
        next_entry = actions_done + action_ends
        m.d.comb += self.script.address.eq(next_entry)
        m.d.sync += actions_done.eq(next_entry)

        m.d.comb += self.log.address.eq(actions_done)
        m.d.comb += self.log.data.eq(Cat(status["cycle"], registers.rdata))
        m.d.comb += self.log.enable.eq(action_ends & ~ResetSignal())
        return action_ends, doing[Action.STOP]
