"""`macgrid bitstream`: a design on a board."""

from pathlib import Path
from typing import Annotated

from typer import Option

from macgrid.fpga.board.bitstream import build_bitstream, find_loader, load_bitstream
from macgrid.fpga.board.protocol import DEFAULT_BAUD
from macgrid.fpga.devices import RESOURCES

from .board_flags import Baud, Contents, takes_contents
from .options import Json, PlacerSeed, placer_seeds
from .output import chip_fields, design_fields, print_json, print_table, progress_bar


@takes_contents
def bitstream(
    contents: Contents,
    out: Annotated[Path, Option(metavar="FILE", help="Where the bitstream goes.")],
    clock: Annotated[float | None, Option(metavar="MHZ", help="[default: 75 on ulx3s-85f, 24 on icebreaker]")] = None,
    baud: Baud = DEFAULT_BAUD,
    program: Annotated[bool, Option("--program", help="Then load it, with openFPGALoader.")] = False,
    seed: PlacerSeed = 1,
    seeds: Annotated[int, Option(metavar="N", help="Try up to N seeds, while timing is narrowly missed.")] = 3,
    keep: Annotated[Path | None, Option(metavar="DIR", help="Keep the tools' files here.")] = None,
    json: Json = False,
) -> None:
    """Build a board's bitstream: a design or a chip, its memory, and a serial link for `--port`."""
    board, design = contents
    tries = placer_seeds(seed, seeds)
    if program:
        find_loader()
    with progress_bar() as show:
        figures = build_bitstream(
            design, board, out, clock_mhz=clock, baud=baud, seeds=tries, keep=keep, report=lambda step: show(step, None)
        )
        if program:
            show("programming", None)
            load_bitstream(board, out)
    if json:
        held = board.holding(design, clock)
        print_json(
            design_fields(held.design) | chip_fields(held.chip) | figures | {"out": str(out), "programmed": program}
        )
        return
    lines = [["design", str(design.hardware)], ["board", f"{board.name}, at {baud:,} baud"]]
    for resource, label in RESOURCES.items():
        lines.append([label, f"{figures[resource]:,} ({figures[resource] / board.device.capacity[resource]:.0%})"])
    lines.append(["clock", "{clock_mhz:g} MHz; it could be {fmax_mhz:g}, with seed {seed}".format(**figures)])
    print_table([*lines, ["bitstream", f"{out}" + ", loaded" * program]])
