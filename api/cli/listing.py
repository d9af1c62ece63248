"""`macgrid list`: the names that the other commands take."""

from macgrid.sim.backends import BACKENDS
from macgrid.spec.chip import CHIPS
from macgrid.spec.presets import EVIDENCE, PRESETS

from .options import Json
from .output import print_json, print_table


def list_choices(json: Json = False) -> None:
    """Show the arithmetics, the evidence for each, the back ends, and the chips."""
    arithmetics = [
        {"name": name, "a": x.a.name, "b": x.b.name, "output": x.output.name, "lanes": x.lanes}
        | {"kept_bits": (x.via or x).kept_bits, "evidence": EVIDENCE[name]}
        for name, x in PRESETS.items()
    ]
    if json:
        print_json({"arithmetics": arithmetics, "backends": list(BACKENDS), "chips": list(CHIPS)})
        return
    rows = ([str(value or "") for value in row.values()] for row in arithmetics)
    print_table([["arithmetic", "a", "b", "output", "lanes", "kept bits", "evidence"], *rows])
    print("\nNo recording has Inf, NaN, overflow or a subnormal result: there, every GPU follows a published model.\n")
    print_table([["back end", ""], *map(list, BACKENDS.items())])
    print()
    print_table([["chip", ""], *([name, f"{chip}, {chip.connected_memory.in_effect}"] for name, chip in CHIPS.items())])
