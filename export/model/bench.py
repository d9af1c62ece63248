"""A self-checking bench in plain Verilog, and the files that it reads."""

from collections.abc import Mapping

import numpy as np

from macgrid.spec.chip import Chip
from macgrid.spec.chip_registers import REGISTERS, argument_words
from macgrid.spec.commands import Launch

from ..text import render
from ..verilog.ports import Pin, masters_of
from .linked import Linked

_SLACK, _LEAST_LIMIT = 8, 10_000  # A run may take this many times its estimate, and this many cycles more.


def bench_files(model: Linked, chip: Chip, pins: Mapping[str, Pin], prefix: str) -> dict[str, str]:
    """They lie in a folder of their own, so that `*.v` is still what synthesis takes."""
    bus_bytes = chip.hardware.bus_bytes
    memory = model.memory.copy()
    for tensor in model.outputs:
        memory[tensor.span] = ~tensor.octets  # So a byte that nothing writes is wrong.
    for tensor in model.inputs:
        memory[tensor.span] = tensor.octets
    expected = np.concatenate([tensor.octets for tensor in model.outputs])

    verilog = render(
        __package__,
        "bench.v",
        prefix,
        model=model,
        pins=pins,
        masters=masters_of(pins),
        bus_bytes=bus_bytes,
        registers=REGISTERS,
        masks={
            f"{name}_{field.name}": (1 << field.width) - 1 << field.start
            for name in ("control", "status", "interrupt")
            for field in REGISTERS[name].fields
        },
        arguments=argument_words(Launch(model.code.start, model.commands // chip.cores)),
        expected_bytes=expected.size,
        latency=chip.memory.latency,
        limit=_SLACK * model.cycles + _LEAST_LIMIT,
    )
    return {
        f"bench/{prefix}_bench.v": verilog,
        f"bench/{prefix}_memory.hex": memory.reshape(-1, bus_bytes)[:, ::-1].tobytes().hex("\n", bus_bytes) + "\n",
        f"bench/{prefix}_expected.hex": expected.tobytes().hex("\n") + "\n",
    }
