"""`python -m macgrid.export.software > docs/registers.md`"""

from .page import page

print(page(), end="")
