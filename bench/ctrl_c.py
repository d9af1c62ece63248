"""How soon Ctrl-C ends a command."""

import signal
import subprocess
import time

from common import headline
from fresh import launch

PHASES = {"reading the netlist": "Step", "compiling": "compile_module", "running": "Machine.advance"}
"""The function of `jit.program` that starts each."""
PRELUDE = """
import signal
from macgrid.sim.jit import program
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
def announced(*arguments, original=program.{0}):
    print(flush=True)
    return original(*arguments)
program.{0} = announced
"""


def delay(design, phase, wait):
    command = f"matmul --random 2048x1024x1024 {design}".split()
    with launch(command, PRELUDE.format(PHASES[phase]), stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        time.sleep(wait)
        start = time.perf_counter()
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate()
        assert process.returncode == 130 and "Traceback" not in errors, (process.returncode, errors)
        return time.perf_counter() - start


def interrupt():
    """From SIGINT to the end of the process, in each phase of `macgrid matmul`: the worst of two moments."""
    worst = 0
    for design in ("--array 32x32 --top accelerator", "--array 128x128 --arithmetic bf16"):
        delays = {phase: max(delay(design, phase, wait) for wait in (0.05, 0.3)) for phase in PHASES}
        print(f"{design}: {', '.join(f'{phase} {seconds:.2f} s' for phase, seconds in delays.items())}")
        worst = max(worst, *delays.values())
    headline("Ctrl-C", worst, "s")
