"""Where each kind of figure comes from, as every report must say."""

from collections.abc import Mapping

SIMULATED = "simulated"
BOARD = "board"
FORMULA = "formula"
PERFORMANCE_MODEL = "performance model"
GOLDEN_MODEL = "golden model"

_NAMES = {
    "cycles": "cycles",
    "utilization": "utilisation",
    "cycles_by_kind": "cycles by kind",
    "bytes": "bytes",
    "macs": "MACs",
    "scratchpad_bytes": "scratchpad bytes",
    "estimated_joules": "energy",
    "relative_error": "error",
    "perplexity": "perplexity",
}


def figure_sources(*, simulated: bool, accelerator: bool, sampled: bool = False) -> dict[str, str]:
    """By figure. `sampled` says that some steps of a long generation stand for their neighbours."""
    if simulated:
        timed = SIMULATED
        counted = SIMULATED if accelerator else FORMULA  # Only an accelerator has counters.
    else:
        timed = counted = PERFORMANCE_MODEL if accelerator else FORMULA
    note = ", sampled" if sampled else ""
    return {
        "cycles": timed + note,
        "utilization": timed + note,
        "cycles_by_kind": counted + note,
        "bytes": counted + note,
        "macs": FORMULA,
        "scratchpad_bytes": FORMULA + note,
        "estimated_joules": FORMULA + note,
        "relative_error": SIMULATED if simulated else GOLDEN_MODEL,
    }


def describe_sources(sources: Mapping[str, str]) -> str:
    """As in "cycles, utilisation (simulated); bytes, energy (formula)"."""
    figures: dict[str, list[str]] = {}
    for figure, name in _NAMES.items():
        if figure in sources:
            figures.setdefault(sources[figure], []).append(name)
    return "; ".join(f"{', '.join(names)} ({source})" for source, names in figures.items())
