"""Puts the probe's questions to a user's unit in a simulator."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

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
        trace = self._run(dots, lookahead=0)
        if trace.faults:
            raise Misbehaviour(f"the unit's handshake fails: {'; '.join(trace.faults.values())}")
        return Answers(trace.schedule.dots, trace.words["d"][trace.result_cycles(self.interface.latency)])

    def measure_latency(self, choices: list[Arithmetic], rng: Random) -> None:
        """It is the one at which most sums that any arithmetic gets right are right."""
        scores = []
        for layout in choices:
            trace = self._run(exact_dots(rng, layout, _TIMING_DOTS), lookahead=_LONGEST_LATENCY)
            expected = trace.schedule.dots.expected()
            scores += [((trace.words["d"][trace.result_cycles(x)] == expected).mean(), x) for x in trace.latencies]
        share, latency = max(scores)
        if share < 0.9:
            raise MacgridError(
                f"the unit does not add up small whole numbers at any latency up to {_LONGEST_LATENCY}; "
                "check the formats, the ports and the ties, or give --latency"
            )
        self.interface = replace(self.interface, latency=latency)

    def _run(self, dots: Dots, lookahead: int) -> protocol.Trace:
        interface = replace(self.interface, arithmetic=dots.arithmetic)
        schedule = Schedule.of(dots, interface, gaps=False, lengths=np.ones(len(dots), int))
        return self.simulation.run(protocol.run(interface, schedule, 0, lookahead=lookahead))
