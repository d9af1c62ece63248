"""The Makefile in other clones, and with other Pythons."""

import os
import shutil
import subprocess
import sys

import pytest

from support import ROOT


def make(folder, *arguments):
    shutil.copytree(ROOT / ".ci", folder / ".ci")
    for name in ("Makefile", "pyproject.toml", "constraints.txt"):
        shutil.copy(ROOT / name, folder)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    return subprocess.run(["make", *arguments], cwd=folder, env=environment, capture_output=True, text=True)


def python_of(version, path):
    """One that tells its version, and fails at all else."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\n[ "$1" = -c ] && echo {version}\n')
    path.chmod(0o755)
    return path


@pytest.mark.parametrize(
    ("goal", "version", "message"),
    [
        ("demo", "2.7", "3.11 to 3.15, and ./python is 2.7, which is too old"),
        ("demo", "3.9", "too old"),
        ("test", "3.10", "too old"),
        ("demo", "3.16", "too new"),
        ("test", "3.15", "3.11 to 3.14, and ./python is 3.15, which is too new"),
        ("lint", "3.15", "too new"),
        ("verify-full", "3.15", "too new"),
        ("bench", "3.15", "too new"),
    ],
)
def test_an_unfit_python_is_named_before_anything_is_installed(tmp_path, goal, version, message):
    python_of(version, tmp_path / "python")
    done = make(tmp_path, goal, "PYTHON=./python")
    assert done.returncode and message in done.stderr
    assert done.stdout == ""


@pytest.mark.parametrize(("goal", "version"), [("demo", "3.11"), ("demo", "3.15"), ("test", "3.11"), ("test", "3.14")])
def test_a_fit_python_goes_on(tmp_path, goal, version):
    python_of(version, tmp_path / "python")
    assert "-m venv" in make(tmp_path, goal, "PYTHON=./python").stdout


def test_the_python_of_an_existing_environment_counts(tmp_path):
    python_of("3.15", tmp_path / ".venv/bin/python")
    assert "make clean test PYTHON=" in make(tmp_path, "test", f"PYTHON={sys.executable}").stderr


def test_a_missing_python_is_named(tmp_path):
    assert "./absent does not run" in make(tmp_path, "demo", "PYTHON=./absent").stderr


def test_no_dependency_is_compiled(tmp_path):
    lines = make(tmp_path, "--dry-run", "demo", "test", "verify-full", "bench").stdout.splitlines()
    installs = [line for line in lines if "pip install" in line]
    assert installs and all("--only-binary :all:" in line for line in installs)


def test_lint_does_not_depend_on_the_folders_name(tmp_path):
    def findings(clone):
        command = [sys.executable, "-m", "ruff", "check", "--no-cache", "."]
        done = subprocess.run(command, cwd=clone, capture_output=True, text=True)
        return done.stdout + done.stderr

    ignored = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    clone = shutil.copytree(ROOT, tmp_path / "plain", ignore=ignored)
    expected = findings(clone)
    for name in ("fresh", "bench", "common", "macgrid", "tests", "rtl", "numpy", "build", "my clone-2"):
        clone = clone.rename(tmp_path / name)
        assert findings(clone) == expected, name
