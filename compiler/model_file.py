"""What a front end is given to read."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple


class ModelFile(NamedTuple):
    """The file at `path` can be opened. `beside` finds or downloads another, by its path from the model's folder."""

    path: Path
    beside: Callable[[str], Path]


class Damaged(Exception):
    """The file breaks the rules of its format. The text says how, and whoever catches this names the file."""
