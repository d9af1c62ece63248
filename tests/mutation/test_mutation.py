"""Does the regression notice slips in the RTL? Run with `-m full -s` to see the counts."""

import tomllib
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from macgrid import Design
from macgrid.verify.case import Rig
from macgrid.verify.regression import Regression

from .mutants import mutants_of
from .parts import PARTS
from .trial import Fate, judge, sample

SEED = 0
TABLE = tomllib.loads(Path(__file__).with_name("survivors.toml").read_text())
EXPLAINED = {name for kind in TABLE.values() for name in kind}


def test_a_mutant_is_caught_and_the_original_is_spared():
    design = Design("int8", 1, 1, top="pe")
    case = Regression(design).case(0)[1]
    mutants = {mutant.name.partition(": ")[2]: mutant for mutant in mutants_of("pe/integer.py")}
    subtracts = mutants["c + dot_product => c - dot_product"]
    expected = {
        subtracts: Fate.CAUGHT,
        replace(subtracts, new=subtracts.old): Fate.IDENTICAL,
        mutants["total > fmt.largest => total >= fmt.largest"]: Fate.UNREACHED,
        mutants["element(inputs.addend(pipe), 0, fmt) => element(inputs.addend(pipe), -1, fmt)"]: Fate.UNBUILDABLE,
    }
    assert case.fault(Rig(design)) is None  # This leaves a built design behind, which must hide no mutant.
    assert [judge(mutant, [design]).fate for mutant in expected] == list(expected.values())
    assert case.fault(Rig(design)) is None


def test_the_explained_mutants_exist():
    files = {name.partition(" ")[0] for name in EXPLAINED}
    assert EXPLAINED - {mutant.name for file in files for mutant in mutants_of(file)} == set()


@pytest.mark.full
def test_the_regression_catches_the_mutants():
    verdicts = {}
    for name, part in PARTS.items():
        judged = {mutant.name: verdict for mutant, verdict in sample(part, SEED)}
        fates = Counter(verdict.fate for verdict in judged.values())
        print(f"{name}: " + ", ".join(f"{fates[fate]} {fate.value}" for fate in Fate))
        verdicts |= {name: verdict for name, verdict in judged.items() if verdict.fate.counts}

    survivors = {name: verdict for name, verdict in verdicts.items() if verdict.fate != Fate.CAUGHT}
    assert {name: survivors[name] for name in survivors.keys() - EXPLAINED} == {}, "these need a case or a reason"
    assert EXPLAINED - survivors.keys() == set(), "these explanations are stale"
    assert len(verdicts) >= 300
    caught = len(verdicts) - len(survivors)
    assert caught >= 0.95 * len(verdicts), f"{caught} of {len(verdicts)} mutants are caught"
