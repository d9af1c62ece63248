"""Quantities as data sheets write them, such as "3,350 GB/s"."""

import re
import unicodedata
from collections.abc import Mapping

from .errors import MacgridError

_PREFIXES = {"k": 1, "K": 1, "M": 2, "G": 3, "T": 4, "P": 5}

BYTES = {"B": 1.0} | {
    f"{prefix}{ending}": 1024.0**power for prefix, power in _PREFIXES.items() for ending in ("", "B", "iB")
}
BYTES |= {f"{prefix}b": 1024.0**power / 8 for prefix, power in _PREFIXES.items()}
"""Memories come in powers of two, so a GB of one is a GiB."""
BYTES_A_SECOND = {
    f"{prefix}{ending}": base**power / bits
    for prefix, power in _PREFIXES.items()
    for ending, base, bits in (("B/s", 1e3, 1), ("iB/s", 1024.0, 1), ("b/s", 1e3, 8), ("bit/s", 1e3, 8))
}
MACS_A_SECOND = {
    f"{prefix}{ending}": 1e3 ** _PREFIXES[prefix] / 2
    for prefix in "GTP"
    for ending in ("FLOP/s", "FLOPS", "FLOPs", "OP/s", "OPS", "OPs")
}
MICROSECONDS = {"ns": 1e-3, "us": 1.0, "μs": 1.0, "ms": 1e3, "s": 1e6}
MEGAHERTZ = {"kHz": 1e-3, "MHz": 1.0, "GHz": 1e3}

_QUANTITY = re.compile(r"((?:[1-9]\d{0,2}(?:,\d{3}){1,5}|\d{1,18})(?:\.\d{1,18})?) *([^\d\s.,].*)?", re.ASCII)


def quantity(what: str, given: object, units: Mapping[str, float], example: str) -> float:
    """The value in the unit that is 1 in `units`. Case matters only where it tells bits from bytes."""
    text = unicodedata.normalize("NFKC", str(given)).strip()  # It makes one of each kind of µ, and of space.
    match = _QUANTITY.fullmatch(text)
    if not match or not match[2]:
        raise MacgridError(f'{what} takes a number and a unit in quotes, as in "{example}", not {given!r}')
    number, unit = float(match[1].replace(",", "")), match[2]
    meanings = (
        {units[unit]} if unit in units else {size for name, size in units.items() if name.lower() == unit.lower()}
    )
    if len(meanings) != 1:
        raise MacgridError(f'{what} has the unknown unit {unit!r}; write it as in "{example}"')
    return number * meanings.pop()
