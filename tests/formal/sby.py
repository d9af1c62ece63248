"""Runs SymbiYosys with Z3."""

import os
import re
import subprocess
import sysconfig

from macgrid.export.synthesis.tools import find_tool

TIMEOUT = 300
INDUCTION_DEPTH = 3

_CONFIGURATION = r"""
[options]
mode {mode}
depth {depth}
timeout {timeout}

[engines]
smtbmc --unroll z3

[script]
read_rtlil top.il
# Amaranth's own Assert cannot be named, so these came as instances.
chtype -map \$assert $assert
chtype -map \$assume $assume
chtype -map \$cover $cover
# Registers and memories start with any contents.
setattr -unset init w:* top/w:resetting %d
delete t:$meminit_v2 {unwanted}
prep -flatten -top top
memory_map -formal

[files]
top.il
"""


class Prover:
    """Each run leaves its log, and the waveform of any failure, in a folder named after its mode."""

    def __init__(self, folder):
        self.folder = folder

    def prove(self, proof, cover_depth=20):
        """Every promise holds for ever, by k-induction, and every cover is reached within `cover_depth` cycles."""
        (self.folder / "top.il").write_text(proof.rtlil())
        log = self._run("prove", INDUCTION_DEPTH, "PASS")
        assert "successful proof by k-induction" in log, log
        log = self._run("cover", cover_depth, "PASS", unwanted="t:$assert")
        assert proof.covers and set(re.findall(r"Reached cover statement.*?(cover_\w+)", log)) == set(proof.covers), log

    def broken_promises(self, proof, depth=20):
        """Those that the shortest failing trace from the reset breaks. The invariants take no part."""
        (self.folder / "top.il").write_text(proof.rtlil())
        log = self._run("bmc", depth, "FAIL", unwanted="c:invariant_*")
        return set(re.findall(r"Assert failed.*?promise_(\w+)", log))

    def _run(self, mode, depth, expected, unwanted=""):
        text = _CONFIGURATION.format(mode=mode, depth=depth, timeout=TIMEOUT, unwanted=unwanted)
        (self.folder / f"{mode}.sby").write_text(text)
        command = [find_tool("sby"), "-f", f"{mode}.sby", "--yosys", find_tool("yosys")]
        command += ["--smtbmc", find_tool("yosys-smtbmc"), "--witness", find_tool("yosys-witness")]
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])  # pip puts z3 there.
        log = subprocess.run(
            command,
            cwd=self.folder,
            env=os.environ | {"PATH": path},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=TIMEOUT + 60,
        ).stdout
        assert f"DONE ({expected}," in log, log
        return log
