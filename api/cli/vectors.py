"""`macgrid vectors`: test vectors and a bench, for any Verilog simulator."""

from pathlib import Path
from typing import Annotated

from typer import Option

from macgrid.export.outputs import write_folder
from macgrid.spec.errors import MacgridError
from macgrid.verify.unit.interface import Unit
from macgrid.verify.unit.schedule import COUNT, stimulus
from macgrid.verify.unit.vectors import BENCH, is_untouched, vector_files

from .options import Json
from .output import print_json
from .unit_flags import AnyNan, Count, Seed, takes_pipelined_unit


@takes_pipelined_unit
def vectors(
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write to.")],
    unit: Unit,
    count: Count = COUNT,
    seed: Seed = 0,
    any_nan: AnyNan = False,
    json: Json = False,
) -> None:
    """Write operands and expected results as $readmemh files, with a self-checking Verilog-2005 bench."""
    out, interface = out.expanduser(), unit.interface
    dots = stimulus(interface.arithmetic, count, seed)
    texts = vector_files(unit, dots, seed=seed, any_nan=any_nan)
    for path in (out / name for name in texts):
        if path.is_file() and not is_untouched(path.read_bytes()):
            raise MacgridError(f"{path} is yours, or has been edited; move it away, or choose another --out")
    files = write_folder(out, texts)

    if json:
        fields = {"module": unit.module.name, "arithmetic": interface.rules.name, "latency": interface.latency}
        print_json(fields | {"seed": seed, "dots": len(dots), "files": files})
    else:
        print(f"wrote {len(dots):,} {interface.rules.name} dot products, and a bench for the module {unit.module.name}")
        print(f"with latency {interface.latency}. In {out}, run your simulator as in:")
        print(f"  iverilog -o tb {BENCH} YOUR_FILES.v && vvp tb")
