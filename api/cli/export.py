"""`macgrid export`: write a design as Verilog."""

from pathlib import Path
from typing import Annotated

from typer import Option

from macgrid.export import export as design_files
from macgrid.export import top_module
from macgrid.export.outputs import write_folder

from .chip_flags import Hardware, takes_hardware
from .options import Json
from .output import chip_fields, design_fields, print_json


@takes_hardware
def export(
    hardware: Hardware,
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write to.")],
    prefix: Annotated[str, Option(metavar="NAME", help="Starts the name of every module.")] = "macgrid",
    no_initial_values: Annotated[
        bool, Option("--no-initial-values", help="Leave out the registers' initial values, as for an ASIC.")
    ] = False,
    json: Json = False,
) -> None:
    """Write the design as Verilog-2005 with a Vivado script, and an accelerator or a chip with its C driver."""
    hardware.refuse_lone_memory()
    design, _, chip = hardware
    texts = design_files(chip or design, prefix, initial_values=not no_initial_values)
    files = write_folder(out.expanduser(), texts)
    module = top_module(chip or design, prefix)
    if json:
        print_json(design_fields(design) | chip_fields(chip) | {"module": module, "files": files})
    else:
        print(f"wrote the module {module}: {' '.join(files)}")
