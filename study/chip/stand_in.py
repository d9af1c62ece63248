"""Programs for a chip that has no RTL. The coarse model times them, and a plain chip's interpreter gives their bits."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from macgrid.compiler.builder import Builder
from macgrid.compiler.constants import Tensors
from macgrid.compiler.linking import Entry, Executable, link
from macgrid.compiler.masks import Masks
from macgrid.compiler.parallel.sharing import among_chips
from macgrid.golden.codes import Array
from macgrid.spec.chip import Chip
from macgrid.spec.commands import SRAM_ADDRESS_BITS
from macgrid.spec.link import Link
from macgrid.spec.memory import Memory
from macgrid.spec.parallelism import Parallelism

from ..coarse.graphs import Row, time_chips
from ..target import GOLDEN
from .machine import Machine
from .profile import Profile, coarse


def stand_in(chip: Chip) -> Chip:
    """The chip itself if it has RTL. Else one core with its arithmetic, and the SRAM of all its cores."""
    if chip.has_rtl:
        return chip
    sram = min(chip.cores * chip.sram, 1 << SRAM_ADDRESS_BITS)
    return replace(chip, sheet=None, cores=1, sram=sram, memory=Memory(), link=chip.link and Link(), capacity=1 << 62)


class CoarseMachine(Machine):
    """It makes the stand-in's `executables` only when values or a listing are asked for."""

    def __init__(
        self,
        chip: Chip,
        rows: Sequence[Sequence[Row]],
        executables: Callable[[], Sequence[Executable]],
        tensors: Tensors | None,
    ) -> None:
        super().__init__(chip, (), tensors)
        self._profile = coarse(chip, rows)
        self._link = executables

    @classmethod
    def of(
        cls, builders: Mapping[str, Builder], chip: Chip, parallel: Parallelism, tensors: Tensors | None
    ) -> "CoarseMachine":
        """For one program, which was described for the stand-in."""
        ((name, builder),) = builders.items()
        graph = replace(builder.graph, ops=builder.graph.needed_ops())
        shares = among_chips({name: graph}, builder.spec, builder.shared, parallel)
        masks = Masks(builder.shared.literals, builder.origins, graph.scalars)
        rows = time_chips(chip, [share[name].ops[0] for share in shares], masks)
        return cls(chip, rows, lambda: link(builders, stand_in(chip), parallel), tensors)

    @cached_property
    def _plain(self) -> Machine:
        return Machine(stand_in(self.chip), self._link(), self._tensors)

    @property
    def chips(self) -> int:
        return self._profile.chips

    def entries(self, name: str) -> list[Entry]:
        return self._plain.entries(name)

    def estimate(self, name: str, scalars: Sequence[int] = ()) -> Profile:
        return self._profile

    def run(self, name: str, *arguments: Any, backend: str, **options: Any) -> tuple[list[Array], Profile]:
        if backend != GOLDEN:
            self.chip.require_rtl()
        return self._plain.run(name, *arguments, backend=backend, **options)[0], self._profile
