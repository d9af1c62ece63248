"""Energy files: an `EnergyTable` in TOML."""

from dataclasses import replace
from pathlib import Path

from macgrid.spec.errors import MacgridError, check_keys
from macgrid.study.energy import DEFAULT_TABLE, EnergyTable

from .toml import reading

VERSION = 1
_FIGURES = ("scratchpad_byte", "dram_byte", "mac_by_format", "mac_by_arithmetic")
_KEYS = ("version", "source", *_FIGURES)


def read_energy_table(path: Path) -> EnergyTable:
    """The file's figures over the default's. The table's source says which are whose."""
    with reading("energy", path, VERSION) as fields:
        check_keys(fields, _KEYS)
        fields.setdefault("source", path.name)
        table = replace(DEFAULT_TABLE, **fields)
        # Any name may be an arithmetic's, so a key that was added at the file's end would pass for one.
        if strays := [key for key in fields.get("mac_by_arithmetic", ()) if key in _KEYS]:
            raise MacgridError(f"move {strays[0]} above the first [heading], or it names an arithmetic")
        given = [kind for kind, key in (("scratchpad", "scratchpad_byte"), ("DRAM", "dram_byte")) if key in fields]
        given += [*table.mac_by_format, *table.mac_by_arithmetic]
        if not given:
            raise MacgridError(f"it gives no figures; set any of {', '.join(_FIGURES)}")
    # No file can name every format, so the default always stands behind it.
    mix = f"a mix of {table.source} for {', '.join(given)}, and {DEFAULT_TABLE.source} for anything else"
    return replace(table, source=mix)
