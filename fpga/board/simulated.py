"""A board without a board: its system on the jit back end, with a pseudo-terminal at its UART pins."""

import os
import select
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from amaranth.hdl import Cat, Module, Signal
from amaranth.lib import wiring

from macgrid.rtl.logic import transfers
from macgrid.sim.bench.base import Bench, blank
from macgrid.sim.jit.program import Machine, Program
from macgrid.spec.errors import MacgridError, Misbehaviour

from .description import Description
from .sdram_model import RULES, USUAL_DELAY, SdramModel
from .system import System
from .uart import LEAST_DIVISOR, Receiver, Transmitter

_RING = 1 << 16
_SLICE_CYCLES = 2048
_QUIET_SLICES = 16  # Longer than the bridge is ever silent within a request.


class _SerialBench(Bench):
    """The system with a second UART on its pins, which sends from the ring `inbox` and receives into `outbox`.

    `offered` counts the bytes put into the inbox, and `status` those sent and those received, all modulo the ring.
    Above those, `status` has the rules of the SDRAM that have been broken.
    """

    def __init__(self, description: Description, sdram_delay: int) -> None:
        self.description = description
        self.sdram_delay = sdram_delay
        super().__init__({"inbox": 8, "offered": 16}, {"outbox": 8, "status": 64})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.system = system = System(self.description, LEAST_DIVISOR)
        m.submodules.transmitter = transmitter = Transmitter(LEAST_DIVISOR)
        m.submodules.receiver = receiver = Receiver(LEAST_DIVISOR)
        m.d.comb += system.rx.eq(transmitter.pin)
        m.d.comb += receiver.pin.eq(system.tx)

        sent = Signal(range(_RING))
        m.d.comb += self.inbox.address.eq(sent)
        m.d.comb += transmitter.i.payload.eq(self.inbox.data)
        m.d.comb += transmitter.i.valid.eq(sent != self.offered.data)
        m.d.sync += sent.eq(sent + transfers(transmitter.i))

        received = Signal(range(_RING))
        m.d.comb += self.outbox.address.eq(received)
        m.d.comb += self.outbox.data.eq(receiver.o.payload)
        m.d.comb += self.outbox.enable.eq(receiver.o.valid)
        m.d.sync += received.eq(received + receiver.o.valid)

        m.d.comb += self.status.data.eq(Cat(sent, received))
        if self.description.chip is not None:
            m.submodules.sdram = sdram = SdramModel(self.description.clock_mhz, self.sdram_delay)
            wiring.connect(m, system.sdram, sdram.pins)
            m.d.comb += self.status.data[32:].eq(sdram.broken)
        m.d.comb += self.status.enable.eq(1)
        return m


class SimulatedBoard:
    """Its clock runs only while there is traffic, at the fewest cycles a bit, so it takes any baud rate."""

    def __init__(self, description: Description, sdram_delay: int = USUAL_DELAY) -> None:
        bench = _SerialBench(description, sdram_delay)
        self._arrays = {"inbox": blank(_RING, 8), "offered": blank(1, 16)}
        self._arrays |= {"outbox": blank(_RING, 8), "status": blank(1, 64)}
        self._machine = Machine(Program(bench), self._arrays)
        self._offered = self._sent = self._received = self._quiet = 0

    def exchange(self, incoming: bytes) -> bytes:
        """Queue bytes for the board, run it for a while, and return those that it has sent."""
        arrays = self._arrays
        arrays["inbox"][(self._offered + np.arange(len(incoming))) % _RING, 0] = list(incoming)
        arrays["offered"][0, 0] = self._offered = (self._offered + len(incoming)) % _RING
        self._machine.advance(_SLICE_CYCLES)
        broken, counts = divmod(int(arrays["status"][0, 0]), _RING**2)
        if broken:
            rules = "; ".join(rule for bit, rule in enumerate(RULES.values()) if broken >> bit & 1)
            raise Misbehaviour(f"the board broke a rule of its SDRAM: {rules}")
        received, sent = divmod(counts, _RING)
        places = (self._received + np.arange((received - self._received) % _RING)) % _RING
        self._quiet = self._quiet + 1 if (sent, received) == (self._sent, self._received) else 0
        self._sent, self._received = sent, received
        return bytes(arrays["outbox"][places, 0].tolist())

    def serve(self, terminal: int, stop: threading.Event) -> None:
        while not stop.is_set():
            readable, _, _ = select.select([terminal], [], [], 0.05 if self._quiet > _QUIET_SLICES else 0)
            room = (self._sent - self._offered - 1) % _RING
            if outgoing := self.exchange(os.read(terminal, room) if readable else b""):
                with suppress(BlockingIOError):  # As on a real line, what nobody reads is lost.
                    os.write(terminal, outgoing)


@contextmanager
def pseudo_terminal() -> Iterator[tuple[int, str]]:
    """The board's end, and the path of the host's."""
    if not hasattr(os, "openpty"):
        raise MacgridError("a simulated board needs a pseudo-terminal, which this system lacks; use Linux or macOS")
    import tty  # Not on Windows.

    ours, theirs = os.openpty()
    try:
        tty.setraw(theirs)  # It stays open, so that hosts can come and go.
        os.set_blocking(ours, False)
        yield ours, os.ttyname(theirs)
    finally:
        os.close(ours)
        os.close(theirs)
