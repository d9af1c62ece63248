"""`macgrid verify`: checks of our RTL, and of yours."""

from typer import Typer

from .array import array
from .dot import dot
from .probe import probe
from .recordings import recordings
from .regression import regression

verify = Typer(rich_markup_mode=None)
verify.callback(invoke_without_command=True)(regression)
verify.command()(dot)
verify.command()(array)
verify.command()(probe)
verify.command()(recordings)
