"""Stimulus and expected results as `$readmemh` files, with a Verilog bench that checks a unit against them."""

import hashlib
from importlib.resources import files

import jinja2
import numpy as np

from ..dots import Dots
from .instance import instance
from .interface import Unit
from .schedule import Schedule

BENCH = "macgrid_tb.v"


def vector_files(unit: Unit, dots: Dots, *, seed: int = 0, any_nan: bool = False) -> dict[str, str]:
    """The text of each file. The names are always the same, so no file of an earlier set is left behind."""
    interface, fmt = unit.interface, dots.arithmetic.output
    schedule = Schedule.of(dots, interface, seed=seed)
    valid = np.bincount(schedule.cycles)
    rows = np.random.default_rng(0).integers(0, len(dots), len(valid))  # Gaps carry unrelated operands.
    rows[schedule.cycles] = np.arange(len(dots))
    words = schedule.inputs() | {"d": schedule.dots.expected().tolist()}
    columns = {name: [words[name][row] for row in rows] for name in "abcd"} | {"valid": valid.tolist()}
    texts = {
        f"macgrid_{name}.hex": "".join(f"{word:0{-(-interface.width(name) // 4)}x}\n" for word in column)
        for name, column in columns.items()
    }
    infinity = (1 << fmt.exponent_bits) - 1 << fmt.fraction_bits
    template = jinja2.Template(
        files(__package__).joinpath("bench.v").read_text(), trim_blocks=True, keep_trailing_newline=True
    )
    texts[BENCH] = template.render(
        interface=interface,
        instance=instance(unit),
        names=list(columns),
        lines=len(valid),
        dots=len(dots),
        infinity=f"{fmt.bits - 1}'h{infinity:x}" if any_nan and not fmt.is_integer else None,
    )
    return {name: _stamp(text.encode()) + "\n" + text for name, text in texts.items()}


def is_untouched(content: bytes) -> bool:
    """Whether this is one of those files as it was written, which nobody will miss."""
    first, _, rest = content.replace(b"\r\n", b"\n").partition(b"\n")
    return first == _stamp(rest).encode()


def _stamp(body: bytes) -> str:
    return f"// Written by macgrid vectors; checksum {hashlib.sha256(body).hexdigest()[:16]}"
