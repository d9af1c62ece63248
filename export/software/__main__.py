"""`python -m macgrid.export.software > docs/registers.md`, and with `chip` after it, `> docs/commands.md`."""

import sys

from .chip_page import chip_page
from .page import page

print(chip_page() if sys.argv[1:] == ["chip"] else page(), end="")
