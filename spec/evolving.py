"""Values that have gained fields since they were first stored. Their `LATER_FIELDS` has those, with defaults."""

from dataclasses import fields
from typing import Any


def stored_fields(value: Any) -> dict[str, Any]:
    """Without the later ones that are at their defaults, so that what an earlier release stored stays the same."""
    later = getattr(value, "LATER_FIELDS", {})
    own = {field.name: getattr(value, field.name) for field in fields(value)}
    return {name: each for name, each in own.items() if name not in later or each != later[name]}


def released_repr(value: Any) -> str:
    """A sweep's file holds a digest of this."""
    return f"{type(value).__name__}({', '.join(f'{name}={each!r}' for name, each in stored_fields(value).items())})"
