"""Puts the probe's questions to a user's unit in a simulator."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from macgrid.golden.codes import Array
from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.errors import MacgridError, Misbehaviour, whole_number
from macgrid.spec.formats import Format

from ..dots import Dots
from ..dut.module import Module
from ..dut.simulation import Program, Setup, Simulation
from ..dut.wiring import Role, Wiring
from ..stimulus import Random
from ..unit import protocol
from ..unit.interface import Interface, Unit
from ..unit.schedule import MAX_COUNT, Schedule
from .candidates import layouts
from .ladders import exact_dots
from .search import Answers, Identity, identify

COUNT = 3000
_KEPT_SUMS, _SUM_LENGTHS = 500, (1, 1, 1, 1, 1, 2, 3, 40)
_TIMING_DOTS, _LONGEST_LATENCY = 100, 200


class Formats(NamedTuple):
    a: Format
    b: Format
    output: Format
    scale: Format | None


def probe(
    module: Module,
    ports: Mapping[str, Any],
    formats: Formats,
    setup: Setup,
    count: int,
    seed: int,
    show: Callable[[str], None],
) -> tuple[Identity, int | None]:
    """`ports` are the arguments of `Interface`. Returns the latency too, which it measures if it must."""
    count = whole_number("the count", count, 0, MAX_COUNT)
    rng = np.random.default_rng(whole_number("the seed", seed, 0, 2**64))
    must_measure = ports["latency"] is None and not (ports["valid_in"] and ports["valid_out"])
    if must_measure and (ports["clear"] or ports["one_at_a_time"]):
        raise MacgridError("give --latency, or --valid-out: this unit must be timed before it can be asked anything")
    with setup.reading(module) as compiler:
        roles = {side: Role(ports[side], True, None, mend=f"name it with --{side} NAME") for side in "ab"}
        operands = Wiring(module, roles, compiler.ports)
        choices = _layouts(formats, operands.width("a"), operands.width("b"))
        if must_measure:
            is_combinational = ports["clk"] == "clk" and "clk" not in compiler.ports
            ports = {**ports, "latency": 0, "clk": None if is_combinational else ports["clk"]}
        interface = Interface(choices[0], **ports)
        with Program(compiler, Unit(module, interface).wiring(compiler.ports), setup).started() as simulation:
            show("probing")
            asker = _Asker(simulation, interface)
            simulation.run(protocol.reset(interface, _LONGEST_LATENCY if must_measure else None))
            if must_measure and interface.clk:
                asker.measure_latency(choices, rng)
            return identify(asker.ask, choices, rng, count), asker.interface.latency


def _layouts(formats: Formats, a_bits: int, b_bits: int) -> list[Arithmetic]:
    if not (found := layouts(*formats, widths=(a_bits, b_bits))):
        scales = f", with scales in {formats.scale.name}" if formats.scale else "; if it has block scales, give --scale"
        raise MacgridError(
            f"a has {a_bits} bits and b has {b_bits}, which are not the same number of lanes, at most 128, "
            f"of {formats.a.name} and of {formats.b.name}{scales}"
        )
    return found


@dataclass
class _Asker:
    simulation: Simulation
    interface: Interface

    def ask(self, dots: Dots) -> Answers:
        answers = self._sums(dots, np.ones(len(dots), int))
        if not self.interface.keeps_sum:
            return answers
        # A kept sum is the c of its next dot product. It is known from the same sum without that one.
        rng = np.random.default_rng(len(dots))
        earlier, last = rng.integers(0, len(dots), (2, min(len(dots), _KEPT_SUMS)))
        lengths = rng.choice(_SUM_LENGTHS, len(last))
        so_far = self._sums(dots[earlier.repeat(lengths)], lengths).words
        rows = np.insert(earlier.repeat(lengths), np.cumsum(lengths), last)
        words = self._sums(dots[rows], lengths + 1).words
        return answers.joined(Answers(replace(dots[last], c=so_far.astype(dots.c.dtype)), words))

    def _sums(self, dots: Dots, lengths: Array) -> Answers:
        """For the last dot product of each."""
        trace = self._run(dots, lengths, lookahead=0)
        if trace.faults:
            raise Misbehaviour(f"the unit's handshake fails: {'; '.join(trace.faults.values())}")
        is_last = trace.schedule.is_last[trace.rows]
        words = trace.words["d"][trace.result_cycles(self.interface.latency)]
        return Answers(trace.schedule.dots[trace.rows[is_last]], words[is_last])

    def measure_latency(self, choices: list[Arithmetic], rng: Random) -> None:
        """It is the one at which most sums that any arithmetic gets right are right."""
        scores = []
        for layout in choices:
            trace = self._run(
                exact_dots(rng, layout, _TIMING_DOTS), np.ones(_TIMING_DOTS, int), lookahead=_LONGEST_LATENCY
            )
            expected = trace.schedule.dots.expected()
            scores += [((trace.words["d"][trace.result_cycles(x)] == expected).mean(), x) for x in trace.latencies]
        share, latency = max(scores)
        if share < 0.9:
            raise MacgridError(
                f"the unit does not add up small whole numbers at any latency up to {_LONGEST_LATENCY}; "
                "check the formats, the ports and the ties, or give --latency"
            )
        self.interface = replace(self.interface, latency=latency)

    def _run(self, dots: Dots, lengths: Array, lookahead: int) -> protocol.Trace:
        interface = replace(self.interface, arithmetic=dots.arithmetic)
        schedule = Schedule.of(dots, interface, gaps=False, lengths=lengths)
        return self.simulation.run(protocol.run(interface, schedule, 0, lookahead=lookahead))
