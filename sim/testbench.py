"""For your own cocotb tests of a dot-product unit: a driver, a scoreboard and hard operands. See docs/your-rtl.md."""

from macgrid.verify.dots import Dots
from macgrid.verify.unit.driver import Driver
from macgrid.verify.unit.interface import Interface
from macgrid.verify.unit.schedule import stimulus
from macgrid.verify.unit.scoreboard import Scoreboard

__all__ = ["Dots", "Driver", "Interface", "Scoreboard", "stimulus"]
