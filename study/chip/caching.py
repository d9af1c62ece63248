"""Keeps what the compiler made on disk."""

import hashlib
import pickle
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TypeVar

import numpy as np

import macgrid.compiler
import macgrid.golden
import macgrid.spec
from macgrid.sim.cache import Entry

T = TypeVar("T")


@cache
def _compiler_digest() -> str:
    hasher = hashlib.sha256(np.__version__.encode())
    for package in (macgrid.compiler, macgrid.golden, macgrid.spec):
        for path in sorted(Path(package.__path__[0]).rglob("*.py")):
            hasher.update(path.read_bytes())
    return hasher.hexdigest()


def cached(key: tuple[object, ...], make: Callable[[], T]) -> T:
    """The `repr` of the key must tell all that the result depends on, apart from the compiler itself."""
    entry = Entry("programs", repr((_compiler_digest(), key)))
    if (stored := entry.read()) is not None:
        return pickle.loads(stored)  # type: ignore[no-any-return]  # As trusted as the machine code beside it.
    made = make()
    entry.write(pickle.dumps(made))
    return made
