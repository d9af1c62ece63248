"""`macgrid export`: write a design as Verilog."""

from pathlib import Path
from typing import Annotated

from typer import Option

from macgrid.export import export as design_files
from macgrid.export.outputs import write_folder
from macgrid.spec.design import Design

from .options import Json, takes_design
from .output import design_fields, print_json


@takes_design
def export(
    design: Design,
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write to.")],
    prefix: Annotated[str, Option(metavar="NAME", help="Starts the name of every module.")] = "macgrid",
    no_initial_values: Annotated[
        bool, Option("--no-initial-values", help="Leave out the registers' initial values, as for an ASIC.")
    ] = False,
    json: Json = False,
) -> None:
    """Write the design as Verilog-2005 with a Vivado script, and the accelerator with its driver and register map."""
    texts = design_files(design, prefix, initial_values=not no_initial_values)
    files = write_folder(out.expanduser(), texts)
    module = f"{prefix}_{design.top}"
    if json:
        print_json(design_fields(design) | {"module": module, "files": files})
    else:
        print(f"wrote the module {module}: {' '.join(files)}")
