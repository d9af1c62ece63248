"""`macgrid board`: a simulated board."""

import sys
import threading
from contextlib import suppress

from macgrid.fpga.board.simulated import SimulatedBoard, pseudo_terminal

from .board_flags import Contents, takes_contents


@takes_contents
def board(contents: Contents) -> None:
    """Simulate a board down to its UART pins, and print a port to give to `--port`. Ctrl-C ends it."""
    chosen, design = contents
    with pseudo_terminal() as (terminal, path):
        simulated = SimulatedBoard(chosen.holding(design))
        print(f"a simulated {chosen.name} holds a {design.hardware}; Ctrl-C ends it", file=sys.stderr)
        with suppress(KeyboardInterrupt):
            print(path, flush=True)
            simulated.serve(terminal, threading.Event())
