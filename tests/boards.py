"""Simulated boards, and two ways to reach them: straight at the UART, or through a pseudo-terminal."""

import threading
from contextlib import contextmanager
from functools import cache

from macgrid.fpga.board.description import Description
from macgrid.fpga.board.simulated import SimulatedBoard, pseudo_terminal


@cache
def simulated(design, capacity):
    return SimulatedBoard(Description("test", design, capacity, 75))


class Wire:
    """A serial port on a simulated board, and the link's clock. Each way, `faults` changes bytes by number."""

    name, baudrate, in_waiting = "wire", 1_000_000, 0

    def __init__(self, board):
        self.board, self.now, self.queued = board, 0, b""
        self.faults, self.moved = {"to": {}, "from": {}}, {"to": 0, "from": 0}

    def monotonic(self):
        return self.now

    def carry(self, way, octets):
        first, self.moved[way] = self.moved[way], self.moved[way] + len(octets)
        return b"".join(self.faults[way].get(at, bytes)(bytes([x])) for at, x in enumerate(octets, first))

    def write(self, octets):
        self.queued += self.carry("to", octets)

    def read(self, _):
        self.now += 0.001
        queued, self.queued = self.queued, b""
        return self.carry("from", self.board.exchange(queued))


@contextmanager
def served(board):
    stop = threading.Event()
    with pseudo_terminal() as (terminal, path):
        thread = threading.Thread(target=board.serve, args=(terminal, stop))
        thread.start()
        try:
            yield path
        finally:
            stop.set()
            thread.join()
