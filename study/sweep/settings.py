"""All that decides a row besides its axes, as text to store with it, so that unlike rows are never mixed."""

import hashlib
import inspect
from collections import Counter
from collections.abc import Mapping, Sequence

from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.design import Design
from macgrid.spec.memory import ACCELERATOR_MHZ, Memory
from macgrid.spec.presets import PRESETS
from macgrid.study.energy import DEFAULT_TABLE
from macgrid.study.workload import Layer

from .points import Setup


def digest(value: object) -> str:
    """It starts with a letter, or a spreadsheet would take some for numbers."""
    return "h" + hashlib.sha256(repr(value).encode()).hexdigest()[:10]


def settings_of(
    setup: Setup, layers: Sequence[Layer], arithmetics: Sequence[Arithmetic], pe_source: bytes | None
) -> dict[str, str]:
    """`layers` are those of one item, and `arithmetics` the design file's.

    A default is left out, so that a later release may add settings and still resume this one's files.
    """
    defaults = inspect.signature(Design).parameters
    energy, memory = setup.energy, setup.memory or Memory()
    macs = [sorted(table.items()) for table in (energy.mac_by_format, energy.mac_by_arithmetic)]
    shared = setup.fields.get("arithmetic", ())
    own = [mode for mode in arithmetics if mode.name not in PRESETS]
    settings = {
        "workload": digest(_shapes(layers)),
        "backend": setup.backend,
        "top": setup.fields["top"],
        **{name: value for name, value in setup.fields.items() if value != defaults[name].default},
        "arithmetic": digest([mode.name for mode in shared]) if shared else None,
        "own_arithmetic": digest(own) if own else None,
        "pe": pe_source and digest(pe_source),
        "latency": None if memory.latency == Memory.latency else memory.latency,
        "channels": None if memory.channels == Memory.channels else memory.channels,
        "memory": memory.dram and (memory.dram.name or digest(memory.dram)),
        "clock": memory.dram and float(setup.clock_mhz or ACCELERATOR_MHZ),
        "energy": None if energy == DEFAULT_TABLE else digest([*macs, energy.scratchpad_byte, energy.dram_byte]),
        "synth": setup.device,
    }
    return {name: str(value).lower() for name, value in sorted(settings.items()) if value is not None}


def _shapes(layers: Sequence[Layer]) -> list[tuple[int, ...]]:
    """Of every step, so that a workload's digest does not depend on how its steps are sampled."""
    counts = Counter[tuple[int, int, int, bool, tuple[bool, bool], str]]()
    for layer in layers:
        for n, k in layer.step_sizes():
            counts[layer.m, n, k, layer.bias, layer.transposed, layer.op] += layer.count // layer.growth.steps
    return sorted((m, n, k, count, bias, *transposed) for (m, n, k, bias, transposed, _), count in counts.items())


def differences(theirs: Mapping[str, str], ours: Mapping[str, str]) -> list[str]:
    return [
        "workload of other shapes, or other numbers of tokens"
        if name == "workload"
        else f"{name} {theirs.get(name, 'not set')} there and {ours.get(name, 'not set')} here"
        for name in sorted({*theirs, *ours})
        if theirs.get(name) != ours.get(name)
    ]
