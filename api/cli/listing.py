"""`macgrid list`: the names that the other commands take."""

from dataclasses import asdict

from macgrid.sim.backends import BACKENDS
from macgrid.spec.chip import CHIPS
from macgrid.spec.dram import DRAMS
from macgrid.spec.presets import EVIDENCE, PRESETS

from .options import Json
from .output import print_json, print_table


def list_choices(json: Json = False) -> None:
    """Show the arithmetics, the evidence for each, the back ends, the chips, and the kinds of DRAM."""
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
    print_table([["chip", ""], *([name, f"{chip}, {chip.connected_memory.in_effect}"] for name, chip in CHIPS.items())])
    print()
    print_table([["memory", "GB/s a channel", "evidence"], *map(_memory_row, DRAMS)])


def _memory_row(name: str) -> list[str]:
    dram = DRAMS[name]
    evidence = "held against DRAMsim3" if dram.is_validated else "public figures, not validated"
    return [name, f"{dram.peak(clock_mhz=1000):.1f}", evidence]
