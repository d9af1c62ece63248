"""`macgrid list`: the names that the other commands take."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument

from macgrid.sim.backends import BACKENDS
from macgrid.spec.chips import CHIPS, FROM_DATA_SHEETS, chip_file
from macgrid.spec.dram import DRAMS
from macgrid.spec.presets import EVIDENCE, PRESETS

from .options import Json
from .output import print_json, print_table


def list_choices(
    chip: Annotated[
        str | None, Argument(metavar=f"[{'|'.join(FROM_DATA_SHEETS)}]", help="Print this chip's file, to copy it.")
    ] = None,
    json: Json = False,
) -> None:
    """Show the arithmetics, the evidence for each, the back ends, the chips, and the kinds of DRAM."""
    if chip is not None:
        print(chip_file(chip), end="")
        return
    arithmetics = [
        {"name": name, "a": x.a.name, "b": x.b.name, "output": x.output.name, "lanes": x.lanes}
        | {"kept_bits": (x.via or x).kept_bits, "evidence": EVIDENCE[name]}
        for name, x in PRESETS.items()
    ]
    if json:
        memories = [{"name": name, "validated": dram.is_validated} | asdict(dram) for name, dram in DRAMS.items()]
        print_json({"arithmetics": arithmetics, "backends": list(BACKENDS), "chips": list(CHIPS), "memories": memories})
        return
    rows = ([str(value or "") for value in row.values()] for row in arithmetics)
    print_table([["arithmetic", "a", "b", "output", "lanes", "kept bits", "evidence"], *rows])
    print("\nNo recording has Inf, NaN, overflow or a subnormal result: there, every GPU follows a published model.\n")
    print_table([["back end", ""], *map(list, BACKENDS.items())])
    print()
    print_table([["chip", ""], *map(_chip_row, CHIPS)])
    print()
    print_table([["memory", "GB/s a channel", "evidence"], *map(_memory_row, DRAMS)])


def _chip_row(name: str) -> list[str]:
    chip = CHIPS[name]
    return [name, f"{chip}; estimates only" if chip.sheet else f"{chip}, {chip.connected_memory.in_effect}"]


def _memory_row(name: str) -> list[str]:
    dram = DRAMS[name]
    evidence = "held against DRAMsim3" if dram.is_validated else "public figures, not validated"
    return [name, f"{dram.peak(clock_mhz=1000):.1f}", evidence]
