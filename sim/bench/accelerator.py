"""A bench for the accelerator: a memory, and a processor that follows a script."""

import enum
from collections.abc import Mapping, Sequence

import numpy as np
from amaranth.hdl import Cat, Module, Mux, ResetSignal, Signal
from amaranth.lib import data, wiring

from macgrid.export.verilog.convert import Separate
from macgrid.rtl.names import signals

from . import memory
from .base import Bench, Words, blank, pack
from .noise import noise_from

_SETTINGS = (*memory.SETTINGS, "patience", "seed")
_STATUS = ("cycle", "step", "beats_read", "beats_written", "reads_open", "writes_open", "breaches")
_STEP = data.StructLayout({"value": 32, "offset": 16, "action": 16})


class Action(enum.IntEnum):
    STOP = 0
    WRITE = 1
    READ = 2
    AWAIT_INTERRUPT = 3


Step = tuple[Action, int, int]
"""An action, a register's offset and a value to write."""


class AcceleratorBench(Bench):
    """Runs a script on the accelerator's registers. The array "log" gets each step's last cycle, and what it read.

    It is done at the script's end, at a breach of AXI's rules, or when nothing has moved for `patience` cycles.
    """

    def __init__(self, dut: wiring.Component) -> None:
        self.dut, width = dut, len(dut.m_axi.wdata)
        reads = {"settings": 64 * len(_SETTINGS), "script": _STEP.size, "load": width, "old": width}
        super().__init__(reads, {"store": width, "log": 128, "status": 64 * len(_STATUS)})

    def arrays(self, contents: Words, script: Sequence[Step], settings: Mapping[str, int]) -> dict[str, Words]:
        steps = [action << 48 | offset << 32 | value % 2**32 for action, offset, value in script]
        return dict.fromkeys(("load", "old", "store"), contents) | {
            "settings": pack(np.array([[settings[name] for name in _SETTINGS]], np.uint64), 64),
            "script": np.array(steps, np.uint64)[:, None],
            "log": blank(len(script), 128),
            "status": blank(1, self.writes["status"]),
        }

    @staticmethod
    def status_of(arrays: Mapping[str, Words]) -> dict[str, int]:
        return dict(zip(_STATUS, arrays["status"][0].tolist(), strict=True))

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.dut = Separate(self.dut, "accelerator")
        lite, bus, step = self.dut.s_axil, self.dut.m_axi, _STEP(self.script.data)
        settings = {name: self.settings.data.word_select(index, 64) for index, name in enumerate(_SETTINGS)}
        status = {name: Signal(64, name=name) for name in _STATUS}
        started, asked, completes = signals(1, "started asked completes")
        idle = Signal(64)
        breaches = memory.serve(m, bus, self, settings, status["cycle"], noise_from(m, settings["seed"], started))

        doing = {action: started & (step.action == action) for action in Action}
        moves = {
            channel: getattr(bus, f"{channel}valid") & getattr(bus, f"{channel}ready")
            for channel in ("ar", "r", "aw", "w", "b")
        }
        m.d.comb += [
            [lite.awaddr.eq(step.offset), lite.araddr.eq(step.offset), lite.wdata.eq(step.value), lite.wstrb.eq(0xF)],
            [lite.awvalid.eq(doing[Action.WRITE] & ~asked), lite.wvalid.eq(lite.awvalid)],
            [lite.arvalid.eq(doing[Action.READ] & ~asked), lite.bready.eq(1), lite.rready.eq(1)],
            completes.eq(lite.bvalid | lite.rvalid | (doing[Action.AWAIT_INTERRUPT] & self.dut.irq)),
            [self.settings.address.eq(0), self.script.address.eq(status["step"] + completes)],
            [self.log.address.eq(status["step"]), self.log.data.eq(Cat(status["cycle"], lite.rdata))],
            self.log.enable.eq(completes & ~ResetSignal()),
            [self.status.address.eq(0), self.status.data.eq(Cat(status.values())), self.status.enable.eq(1)],
            status["breaches"].eq(breaches),
            self.done.eq(
                ~ResetSignal() & started & (doing[Action.STOP] | (idle > settings["patience"]) | breaches.any())
            ),
        ]
        changes = {"cycle": 1, "step": completes, "beats_read": moves["r"], "beats_written": moves["w"]}
        changes |= {"reads_open": moves["ar"] - (moves["r"] & bus.rlast), "writes_open": moves["aw"] - moves["b"]}
        m.d.sync += [
            [status[name].eq(status[name] + change) for name, change in changes.items()],
            [started.eq(1), idle.eq(Mux(Cat(completes, *moves.values()).any(), 0, idle + 1))],
            asked.eq(~completes & (asked | lite.awready | (lite.arvalid & lite.arready))),
        ]
        return m
