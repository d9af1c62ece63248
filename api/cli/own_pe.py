"""`--pe FILE.py:NAME`: a user's own PE, from a file that is run."""

import importlib.util
import sys
from pathlib import Path
from typing import Any

from macgrid.export.outputs import declare_input
from macgrid.spec.errors import MacgridError

OWN_PE_MODULE = "macgrid_own_pe"


def load_pe(source: str) -> Any:
    path, _, name = source.rpartition(":")
    spec = importlib.util.spec_from_file_location(OWN_PE_MODULE, Path(path).expanduser()) if path else None
    if spec is None or spec.loader is None:
        raise MacgridError(f"--pe takes FILE.py:NAME, not {source!r}")
    declare_input(Path(path).expanduser())
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    sys.path.append(str(Path(path).expanduser().resolve().parent))  # For the modules beside it.
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        raise MacgridError(f"cannot load {path}: {type(error).__name__}: {error}") from error
    if not hasattr(module, name):
        raise MacgridError(f"{path} defines no {name!r}")
    return getattr(module, name)


def pe_source(source: str) -> bytes:
    """What tells one such PE from another."""
    path, _, name = source.rpartition(":")
    return Path(path).expanduser().read_bytes() + name.encode()
