"""The flags of commands that take a design or a whole chip."""

from typing import Annotated, Any, NamedTuple

from typer import Option

from macgrid.files.chip import changed, read_chip
from macgrid.files.design import byte_size
from macgrid.spec import axi
from macgrid.spec.chip import Chip
from macgrid.spec.design import Design
from macgrid.spec.errors import MacgridError
from macgrid.spec.memory import Memory

from .options import Bandwidth, Latency, design_arguments_from_flags, flags_for

_ALSO_A_CHIPS = ("epilogue_lanes", *axi.OPTIONS)
"""The accelerator's options that a chip has too. There they are not its matrix unit's, but its own."""


class Hardware(NamedTuple):
    """A chip's design and memory are its own."""

    design: Design
    memory: Memory | None
    chip: Chip | None

    def refuse_lone_memory(self) -> None:
        if self.memory and not self.chip:
            raise MacgridError("here, --bandwidth and --latency are for a chip; add --chip, or leave them out")


@flags_for("design", design_arguments_from_flags)
def hardware_from_flags(
    design: dict[str, Any],
    chip: Annotated[
        str | None, Option(metavar="NAME|FILE.toml", help="A whole chip, such as edge. The other flags override it.")
    ] = None,
    vector_lanes: Annotated[int | None, Option(metavar="N", help="The lanes of the chip's vector unit.")] = None,
    sram: Annotated[str | None, Option(metavar="BYTES", help="The chip's SRAM, as in 512K or 2M.")] = None,
    float_lanes: Annotated[
        bool | None, Option("--float-lanes/--integer-lanes", help="Whether those lanes have floating point.")
    ] = None,
    compact: Annotated[
        bool | None, Option("--compact/--no-compact", help="Leave out what a small chip can spare.")
    ] = None,
    bandwidth: Bandwidth = None,
    latency: Latency = None,
) -> Hardware:
    memory = _given(bandwidth=bandwidth, latency=latency)
    own = _given(vector_lanes=vector_lanes, sram=None if sram is None else byte_size("--sram", sram))
    own |= _given(float_lanes=float_lanes, compact=compact)
    if chip is not None:
        own |= {name: design.pop(name) for name in _ALSO_A_CHIPS if name in design}
        whole = changed(read_chip(chip), design, memory, **own)
        return Hardware(whole.design, whole.memory, whole)
    if own:
        raise MacgridError("--vector-lanes, --sram, --float-lanes and --compact are for a chip; add --chip edge")
    return Hardware(Design(**design), Memory(**memory) if memory else None, None)


def _given(**flags: Any) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value is not None}


takes_hardware = flags_for("hardware", hardware_from_flags)
