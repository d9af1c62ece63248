"""Runs a case on an array, and sets its results beside the golden model's."""

import itertools
import math
from dataclasses import dataclass, field

import numpy as np

from macgrid.golden.codes import Array
from macgrid.golden.operands import Operands
from macgrid.golden.product import product
from macgrid.spec.errors import MacgridError

from ..dut.differences import Findings, mismatched
from ..dut.simulation import Program
from ..dut.streams import LOOKAHEAD, Record, resetting
from ..dut.words import numbers
from .case import Case
from .interface import DIMENSIONS, ArrayInterface
from .layout import Layout
from .skew import Skew
from .traffic import Plan


@dataclass(frozen=True)
class Result:
    """Of one product, with the padding that the array has `seen`. `checked` is where its streams have an element."""

    seen: Operands
    got: Array
    expected: Array
    checked: Array
    wrong: Array


@dataclass(frozen=True)
class Outcome:
    """`results` has the products that came out whole. `cycles` run from the first beat to the last result."""

    results: list[Result]
    faults: Findings
    cycles: int
    record: Record = field(repr=False)

    @property
    def mismatches(self) -> int:
        return sum(int(result.wrong.sum()) for result in self.results)

    @property
    def failed(self) -> bool:
        return bool(self.faults or self.mismatches)

    @property
    def first_failure(self) -> int:
        """The number of the first product that is wrong or missing."""
        return next((at for at, result in enumerate(self.results) if result.wrong.any()), len(self.results))


class Bench:
    def __init__(self, interface: ArrayInterface, program: Program, any_nan: bool) -> None:
        self.interface, self.any_nan, self.program = interface, any_nan, program
        self.printed: list[str] = []
        roles = (f"{name}.{kind}" for name, stream in interface.streams.items() for kind in stream.signals)
        self._widths = {role: program.wiring.width(role) for role in roles}
        self._check_numbers_fit()
        self._skew = Skew(interface, self._widths)
        # Long enough for zeros to push power-up's X out of registers that have no reset.
        longest = max(stream.delay + self._skew.longest[name] for name, stream in interface.streams.items())
        self._settling = LOOKAHEAD + longest + 2 * sum(map(interface.places, interface.grid))

    def run(self, case: Case, *, record: bool = False) -> Outcome:
        interface = self.interface
        layouts = [Layout(interface, job) for job in case.jobs]
        plan = Plan(interface, self._widths, self._skew, self._settling, layouts, case.traffic)
        with self.program.started(record=record) as simulation:
            quiet = dict.fromkeys(self._widths, 0) | {"enable": 1}
            simulation.run(resetting(self._settling, quiet, self._settling))
            if case.cut is not None:
                simulation.run(plan.cycles(limit=case.cut))
                enable = {"enable": int("freezes" not in case.traffic.hindrances)}
                simulation.run(resetting(interface.reset_cycles, quiet | enable, interface.reset_recovery))
            seen = simulation.run(plan.cycles())
        self.printed = self.program.printed() or self.printed
        self._check_sharing(seen)
        cycles = [cycle for transfers in seen.transfers.values() for cycle in transfers] or [0]
        span = max(cycles) + self._skew.longest[interface.home_of("d")] - min(cycles) + 1
        faults = seen.faults | self._framing(layouts, seen) | self._stray_valids(seen)
        if "stuck" in faults and not seen.transfers[interface.home_of("d")]:
            faults["stuck"] += "; if it needs longer, give `patience`"
        return Outcome(self.results(layouts, seen), faults, span, seen)

    def results(self, layouts: list[Layout], seen: Record, shift: int = 0) -> list[Result]:
        """As they would be if d were read `shift` cycles later."""
        name, fmt = self.interface.home_of("d"), self.interface.arithmetic.output
        stream, beats, found = self.interface.streams[name], iter(self._beats(name, "d", seen, shift)), []
        for layout in layouts:
            own = list(itertools.islice(beats, layout.count(stream)))
            if len(own) < layout.count(stream):
                break
            got, checked = layout.results(stream, own)
            expected = product(layout.seen).astype(np.int64)
            wrong = checked & mismatched(got, expected, fmt, self.any_nan)
            found.append(Result(layout.seen, got, expected, checked, wrong))
        return found

    def _beats(self, name: str, kind: str, seen: Record, shift: int = 0) -> list[list[str]]:
        """The digits of each element of an output's signal, in each beat that lies within the record."""
        role = f"{name}.{kind}"
        digits = seen.outputs[role]
        within = range(len(digits) - self._skew.longest[name])
        return [self._skew.elements(role, digits, x + shift) for x in seen.transfers[name] if x + shift in within]

    def _framing(self, layouts: list[Layout], seen: Record) -> Findings:
        """Where an output's first, last or index is wrong."""
        found = {}
        for name, stream in self.interface.streams.items():
            for kind in ("first", "last", "index"):
                if stream.is_input or kind not in stream.signals:
                    continue
                digits = [beat[0] for beat in self._beats(name, kind, seen)]
                due = np.concatenate([layout.numbers(stream)[kind] for layout in layouts])[: len(digits)]
                due = due & (1 << self._widths[f"{name}.{kind}"]) - 1
                for at in np.flatnonzero(numbers(digits) != due)[:1]:
                    port = stream.signals[kind].pins
                    found[kind] = f"{port} is {digits[at]} in beat {at:,} of {name}, and should be {due[at]:b}"
        return found

    def _stray_valids(self, seen: Record) -> Findings:
        """Where a bit of an output's valid does not follow the earliest one."""
        for name, stream in self.interface.streams.items():
            if stream.is_input or self._widths.get(role := f"{name}.valid", 1) == 1:
                continue
            digits = seen.outputs[role]
            for cycle in range(len(digits) - self._skew.longest[name]):
                if len(set(bits := self._skew.elements(role, digits, cycle))) > 1:
                    shown = "".join(reversed(bits))
                    return {"valid": f"the bits of {stream.signals['valid'].pins} disagree on a beat: they are {shown}"}
        return {}

    def _check_sharing(self, seen: Record) -> None:
        for pair in self.program.wiring.sharing:
            one, other = (role.rpartition(".")[0] for role in pair)
            are_inputs = one and other and one != other and self.interface.streams[one].is_input
            if are_inputs and set(seen.transfers[one]) & set(seen.transfers[other]):
                raise MacgridError(
                    f"{one} and {other} share a port, and went in the same cycle; "
                    "put the second `after` the first, and the first `after_previous` the second"
                )

    def _check_numbers_fit(self) -> None:
        """One that does not fit its port would put the blame on the array."""
        interface = self.interface
        for name, stream in interface.streams.items():
            largest = {dimension: interface.size(dimension).most for dimension in DIMENSIONS}
            largest["index"] = math.prod(interface.places(x.dimension) // (x.group or 1) for x in stream.each) - 1
            for kind in largest.keys() & stream.signals.keys():
                signal, width = stream.signals[kind], self._widths[f"{name}.{kind}"]
                if (number := largest[kind] + signal.offset) >> width:
                    raise MacgridError(
                        f"{signal.pins!r} has {width} bits, and cannot hold {number:,}; give a limit under [sizes]"
                    )
