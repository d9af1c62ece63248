"""Ctrl-C ends a command cleanly, also inside machine code and inside LLVM. `make bench ONLY=interrupt` times it."""

import os
import signal
import subprocess
import sys
import time

import pytest

RUNNING = """
from macgrid.sim.bench.streams import StreamBench
from macgrid.sim.jit import kernel, team

def arrays(*arguments, original=StreamBench.arrays):
    endless = original(*arguments)
    endless["settings"][0, :2] = 1 << 60  # The results and the patience.
    print(flush=True)
    return endless

StreamBench.arrays, kernel._BAND_WORK, team._WORTH_A_THREAD = arrays, 1, 1
"""
IN_A_RING = """
import numpy as np
from amaranth.hdl import Module
from macgrid.sim.backends.base import Backend
from macgrid.sim.backends.jit import RingSimulator
from macgrid.sim.bench.base import Bench
from macgrid.sim.jit import team

class Endless(Bench):
    def elaborate(self, platform):
        m = Module()
        m.d.sync += self.forward_out.eq(self.forward_in + self.step.data)
        return m

def run(*arguments, **options):
    ring = RingSimulator(Endless({"step": 8}, {}, {"forward": 8}))
    print(flush=True)
    ring.run([{"step": np.ones((1, 1), np.uint64)}] * 4, 1)

Backend.run, team._WORTH_A_THREAD = run, 1
"""
COMPILING = """
from macgrid.sim.jit import program

def compile_module(text, host, original=program.compile_module):
    print(flush=True)
    while True:
        original(text, host)

program.compile_module = compile_module
"""
STUCK = """
import ctypes
from macgrid.sim.jit import program

def compile_module(text, host):  # As one long call into LLVM, which no signal cuts short.
    print(flush=True)
    mutex, lock = ctypes.create_string_buffer(64), ctypes.CDLL(None).pthread_mutex_lock
    lock(mutex), lock(mutex)

program.compile_module = compile_module
"""


@pytest.mark.parametrize(
    "prelude",
    [RUNNING, pytest.param(IN_A_RING, marks=pytest.mark.full), COMPILING, STUCK],
    ids=["running", "in a ring", "compiling", "a long call"],
)
def test_ctrl_c(tmp_path, prelude):
    # A shell's background jobs inherit an ignored SIGINT.
    code = f"import signal\nsignal.signal(signal.SIGINT, signal.default_int_handler)\n{prelude}\n"
    code += "from macgrid.cli import main\nmain('matmul --random 4x4x4 --array 3x17'.split())"
    environment = os.environ | {"MACGRID_CACHE": str(tmp_path), "MACGRID_THREADS": "2"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], env=environment, text=True, **pipes) as child:
        try:
            child.stdout.readline()
            time.sleep(0.2)
            child.send_signal(signal.SIGINT)
            _, errors = child.communicate(timeout=30)
        finally:
            child.kill()
    assert child.returncode == 130
    assert all(line.endswith("%") for line in errors.strip().splitlines())  # Nothing but progress.
    assert not list(tmp_path.rglob("*.part"))
