"""Runs a product through a mapped netlist, holds its results against the golden model's, and meters its energy."""

import math
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from amaranth.hdl import Const, Signal
from amaranth.lib import wiring

from macgrid.export.verilog.ports import module_ports
from macgrid.golden.operands import Operands
from macgrid.golden.product import product
from macgrid.sim.product import simulate
from macgrid.sim.vcd import Signals, signals_by_cycle
from macgrid.spec.design import Design
from macgrid.spec.errors import Misbehaviour
from macgrid.verify.array.layout import resized, sizes_of
from macgrid.verify.dots import Dots
from macgrid.verify.dut.words import operand_words
from macgrid.verify.unit.sums import chained

from .gates import GateSimulator
from .netlist import Netlist
from .power import Meter

MOST_CYCLES = 2000
_CYCLES_AT_ONCE = 250
Words = dict[str, int]


@dataclass(frozen=True)
class Stimulus:
    """For each cycle, the words on the inputs, and those that some outputs must have. The first is a reset.

    With `bits`, only so many of an output's count, as where a PE has wider arithmetics too.
    """

    inputs: Sequence[Words]
    expected: Sequence[Words]
    mnk: tuple[int, int, int]
    bits: int | None = None


def stimulus(operands: Operands, design: Design, component: wiring.Component) -> Stimulus:
    """Of a corner of the product, if the whole would take more than about `MOST_CYCLES`."""
    sizes = sizes_of(operands)
    while not design.sparse and math.prod(sizes.values()) > MOST_CYCLES * design.hardware.multipliers:
        longest = max(sizes, key=lambda dimension: sizes[dimension] // (design.lanes if dimension == "k" else 1))
        sizes[longest] = 1 << (sizes[longest] - 1).bit_length() - 1
    if sizes != sizes_of(operands):
        operands = resized(operands, sizes)
    return _through_a_pe(operands, design) if design.top == "pe" else _as_on_the_rtl(operands, design, component)


def run(netlist: Netlist, given: Stimulus, meter: Meter) -> None:
    simulator, history = GateSimulator(netlist), []
    for cycle, (inputs, expected) in enumerate(zip(given.inputs, given.expected, strict=True)):
        simulator.cycle({name: word for name, word in inputs.items() if name in netlist.inputs})
        for name, word in expected.items():
            if (got := simulator.output(name, given.bits)) != word:
                raise Misbehaviour(f"in cycle {cycle:,}, the mapped netlist has {got:#x} on {name}, and not {word:#x}")
        history.append(simulator.values.copy())
        if len(history) > _CYCLES_AT_ONCE or cycle == len(given.inputs) - 1:
            meter.add(np.array(history))
            del history[:-1]


def _through_a_pe(operands: Operands, design: Design) -> Stimulus:
    """One element of D after another, with the golden model's sum so far as c."""
    arithmetic, (m, n, k) = operands.arithmetic, operands.mnk
    blocks = -(-k // arithmetic.lanes)
    whole = resized(operands, {"m": m, "n": n, "k": blocks * arithmetic.lanes})
    rows, cols = np.indices((m, n)).reshape(2, -1)
    words = [whole.a[rows], whole.b.T[cols]]
    words += [] if whole.a_scale is None or whole.b_scale is None else [whole.a_scale[rows], whole.b_scale.T[cols]]
    a, b, *scales = (each.reshape(m * n * blocks, -1) for each in words)
    dots = chained(Dots(arithmetic, a, b, whole.c.repeat(blocks), *scales), np.full(m * n, blocks))
    columns = (
        operand_words(arithmetic, "a", a, dots.a_scale),
        operand_words(arithmetic, "b", b, dots.b_scale),
        dots.c.tolist(),
    )
    mode, stages = design.modes.index(arithmetic), design.pe_spec.stages
    inputs = [{"a": x, "b": y, "c": z, "mode": mode} for x, y, z in zip(*columns, strict=True)]
    expected = [{"d": word} for word in dots.expected().tolist()]
    return Stimulus(
        [{}, *inputs, *[{}] * stages], [{}, *[{}] * stages, *expected], operands.mnk, arithmetic.output.bits
    )


def _as_on_the_rtl(operands: Operands, design: Design, component: wiring.Component) -> Stimulus:
    """The RTL's results are the golden model's, so the netlist's are if its outputs are the RTL's."""
    with tempfile.TemporaryDirectory(prefix="macgrid-") as folder:
        waves = Path(folder, "waves.vcd")
        _, words = simulate(replace(operands, units=None), design, "jit", waves=waves)
        if not np.array_equal(words, product(operands)):
            raise Misbehaviour("the RTL's results differ from the golden model's")
        with waves.open() as lines:
            cycles = list(_ports(lines, component))
    inputs, expected = [each for each, _ in cycles], [each for _, each in cycles]
    inputs[0]["rst"] = 1
    return Stimulus(inputs, [{}, *expected[1:]], operands.mnk)


def _ports(vcd: Iterator[str], component: wiring.Component) -> Iterator[tuple[Words, Words]]:
    """In each cycle, the inputs, and the outputs but for a payload without its valid."""
    values = {name: value for name, _, value in module_ports(component)}
    outputs = [name for name, flow, _ in module_ports(component) if flow == wiring.Out]
    valids = {name: _valid_of(name, outputs) for name in outputs}
    for signals in signals_by_cycle(vcd, ".dut."):
        words = {name: _word(signals, name, value) for name, value in values.items()}
        inputs = {name: word for name, word in words.items() if name not in outputs}
        yield inputs | {"rst": 0}, {name: words[name] for name, valid in valids.items() if not valid or words[valid]}


def _word(signals: Signals, port: str, value: Any) -> int:
    """A waveform has a stream's payload whole, where the Verilog has a port for each field."""
    if isinstance(value, Const):
        return int(value.value)
    if isinstance(value, Signal):
        return signals(port)
    return int(signals(value.value.name) >> value.start & (1 << len(value)) - 1)


def _valid_of(port: str, outputs: list[str]) -> str | None:
    stream = re.match(r"\w_axil?_(aw|ar|w|b|r)|[a-z]+_", port)
    valid = f"{stream[0]}valid" if stream else None
    return valid if valid in outputs and valid != port else None
