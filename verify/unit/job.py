"""What passes between the command and the cocotb test inside Icarus, as files in one folder."""

from dataclasses import dataclass
from typing import Any

from ..dots import Dots
from .interface import Interface

FOLDER_VARIABLE = "MACGRID_UNIT_FOLDER"
JOB, VERDICT, CYCLES, CRASH = "job.pickle", "verdict.pickle", "cycles", "crash.txt"


@dataclass(frozen=True)
class Job:
    interface: Interface
    dots: Dots
    seed: int
    any_nan: bool
    period: int


@dataclass(frozen=True)
class Verdict:
    """`case` is the simplest failing one that was found, and `latency` one at which all results would match."""

    passed: bool
    summary: str
    mismatches: int
    findings: dict[str, str]
    latency: int | None
    case: dict[str, Any] | None
