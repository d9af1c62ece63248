"""Runs SymbiYosys with Z3."""

import os
import re
import subprocess
import sysconfig

from macgrid.export.synthesis.tools import find_tool

TIMEOUT = 300

_CONFIGURATION = r"""
[options]
{options}
timeout {timeout}

[engines]
smtbmc --unroll z3 -- {solver_options}

[script]
read_rtlil top.il
# Amaranth's own Assert cannot be named, so these came as instances.
chtype -map \$assert $assert
chtype -map \$assume $assume
chtype -map \$cover $cover
chtype -map \$anyconst $anyconst
# Registers and memories start with any contents.
setattr -unset init w:* top/w:resetting %d
delete t:$meminit_v2 {unwanted}
prep -flatten -top top
memory_map -formal
{passes}

[files]
top.il
"""


class Prover:
    """A failed proof leaves its log and its waveform in the folder `prove`."""

    induction_depth = 3
    passes = ""
    induction_options = ()
    search_options = ()

    def __init__(self, folder):
        self.folder = folder

    def prove(self, proof, cover_depth=20):
        self.prove_promises(proof)
        self.reach_covers(proof, cover_depth)

    def prove_promises(self, proof):
        """Every promise holds for ever, by k-induction."""
        log = self._run_sby(proof, "prove", f"mode prove\ndepth {self.induction_depth}")
        assert "successful proof by k-induction" in log, log

    def reach_covers(self, proof, depth=20):
        """Every cover is reached within `depth` cycles."""
        log = self._search(proof, "cover", ["-c", "-t", str(depth)], unwanted="t:$assert")
        assert proof.covers and set(re.findall(r"Reached cover statement.*?(cover_\w+)", log)) == set(proof.covers), log

    def broken_promises(self, proof, depth=20, among="*", shortest=0):
        """Those that the first failing trace of `shortest` to `depth` cycles breaks. The invariants take no part."""
        unwanted = f"t:$cover t:$assert c:promise_{among} %d"
        log = self._search(proof, "bmc", ["-t", f"{shortest}:{depth}"], unwanted)
        assert "BMC failed" in log, log
        return set(re.findall(r"Assert failed.*?promise_(\w+)", log))

    def _search(self, proof, name, options, unwanted):
        """SymbiYosys only makes the model. It would also write each trace, which takes longer than finding it."""
        self._run_sby(proof, name, "mode prep\nmake_model smt2", unwanted)
        command = [find_tool("yosys-smtbmc"), "-s", "z3", "--presat", "--unroll", "--noprogress"]
        command += ["--timeout", str(TIMEOUT), *self.search_options, *options]
        return self._run([*command, f"{name}/model/design_smt2.smt2"])

    def _run_sby(self, proof, name, options, unwanted=""):
        text = _CONFIGURATION.format(
            options=options,
            timeout=TIMEOUT,
            solver_options=" ".join(self.induction_options),
            unwanted=unwanted,
            passes=self.passes,
        )
        (self.folder / "top.il").write_text(proof.rtlil)
        (self.folder / f"{name}.sby").write_text(text)
        command = [find_tool("sby"), "-f", f"{name}.sby", "--yosys", find_tool("yosys")]
        command += ["--smtbmc", find_tool("yosys-smtbmc"), "--witness", find_tool("yosys-witness")]
        log = self._run(command)
        assert "DONE (PASS," in log, log
        return log

    def _run(self, command):
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])  # pip puts z3 there.
        return subprocess.run(
            command,
            cwd=self.folder,
            env=os.environ | {"PATH": path},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=TIMEOUT + 60,
        ).stdout


class WideProver(Prover):
    """For components with wide words and CRCs. It drops the bits that no statement reads, and uses Z3's SAT solver."""

    induction_depth = 1
    passes = "opt -fast -keepdc; wreduce -keepdc; opt_clean -purge"  # Without -keepdc, Yosys would choose start values.
    search_options = ("--logic", "QF_BV")
    induction_options = (*search_options, "--noincr")  # Z3 simplifies a lone query far better.
