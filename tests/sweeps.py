"""What the tests of sweeps share."""

from pathlib import Path

OUT = Path("s.csv")


def counts(result):
    return result["computed"], result["reused"], result["failed"], result["kept"]
