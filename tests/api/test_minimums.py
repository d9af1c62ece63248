"""The oldest versions that pyproject.toml allows do work."""

import os
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import version

import pytest
from packaging.requirements import Requirement

from support import ROOT

SETTINGS = tomllib.loads((ROOT / "pyproject.toml").read_text())
PROJECT = SETTINGS["project"]
CORE = SETTINGS["build-system"]["requires"] + PROJECT["dependencies"]
EXTRAS = {name: lines for name, lines in PROJECT["optional-dependencies"].items() if name not in ("all", "dev")}
IN_EXTRAS = [line for lines in EXTRAS.values() for line in lines]


def oldest(line):
    requirement = Requirement(line)
    minimums = [each.version for each in requirement.specifier if each.operator == ">="]
    assert minimums, f"{line} declares no minimum"
    return f"{requirement.name}[{','.join(requirement.extras)}]=={minimums[0]}"


@pytest.mark.parametrize("line", CORE + IN_EXTRAS)
def test_a_minimum_is_declared(line):
    assert oldest(line)


def oldest_python():
    """Old releases have wheels only for old Pythons."""
    wanted = PROJECT["requires-python"].removeprefix(">=")
    if wanted == "{}.{}".format(*sys.version_info):
        return sys.executable
    return shutil.which(f"python{wanted}") or pytest.skip(f"the minimums are for Python {wanted}, which is missing")


@pytest.mark.full
def test_the_minimums_work(tmp_path):
    python = tmp_path / "venv/bin/python"
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "hub")}
    environment.pop("PYTHONPATH", None)

    def run(*command):
        subprocess.run(command, cwd=tmp_path, env=environment, check=True)

    def install(*arguments):
        run(python, "-m", "pip", "install", "--quiet", "--no-compile", "--only-binary", ":all:", *arguments)

    run(oldest_python(), "-m", "venv", "venv")
    ignored = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    source = shutil.copytree(ROOT, tmp_path / "source", ignore=ignored)
    exercise = source / "tests/api/exercise.py"

    # What these depend on in turn comes at its newest, as it does for a user. YoWASP's engine is the exception, as
    # another version of it would compile Yosys again.
    install(*map(oldest, CORE), f"wasmtime=={version('wasmtime')}")
    install("--no-deps", "--no-build-isolation", source)
    run(python, exercise, "core")
    install(*map(oldest, CORE + IN_EXTRAS), f"wasmtime=={version('wasmtime')}")
    from tflite_models import random_model

    random_model(0, tmp_path / "net.tflite")
    run(python, exercise, *EXTRAS)
