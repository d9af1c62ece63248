"""Results that are slow to make, kept on disk under a digest of all that went into them.

Entries are replaced whole and carry a checksum, so any number of processes may share the folder, and a damaged or
missing entry only costs the time to make it again.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from macgrid.export.outputs import replacing
from macgrid.spec.errors import MacgridError

_MOST_BYTES = 256 << 20  # Of each kind. The entries that were used longest ago go first.
_CHECKSUM_BYTES = 32


def cache_folder() -> Path:
    if given := os.environ.get("MACGRID_CACHE"):
        return Path(given).expanduser()
    return user_cache_path("macgrid", appauthor=False)


class Entry:
    def __init__(self, kind: str, key: str) -> None:
        self._digest = hashlib.sha256(key.encode()).digest()
        self._kind = kind

    @property
    def _path(self) -> Path:
        return cache_folder() / self._kind / f"{self._digest.hex()}.entry"

    def _checksum(self, contents: bytes) -> bytes:
        return hashlib.sha256(self._digest + contents).digest()

    def read(self) -> bytes | None:
        with suppress(OSError, RuntimeError):  # The last is for a user without a home.
            stored = self._path.read_bytes()
            if stored[:_CHECKSUM_BYTES] == self._checksum(contents := stored[_CHECKSUM_BYTES:]):
                with suppress(OSError):
                    os.utime(self._path)
                return contents
        return None

    def write(self, contents: bytes) -> None:
        """The work is worth more than the cache, so this never fails."""
        with suppress(OSError, RuntimeError, MacgridError):
            self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)  # Some entries are machine code.
            with replacing(self._path) as draft:
                draft.write_bytes(self._checksum(contents) + contents)
            entries = sorted(
                (each.stat().st_mtime, each.stat().st_size, each) for each in self._path.parent.glob("*.entry")
            )
            total = sum(size for _, size, _ in entries)
            while total > _MOST_BYTES:
                _, size, oldest = entries.pop(0)
                oldest.unlink()
                total -= size
