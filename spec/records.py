"""Records of bit fields. One declaration gives a record's encoding, its listing, its circuit's layout and its C."""

import dataclasses
import enum
from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeVar, cast

from .errors import MacgridError

R = TypeVar("R")


class Field(NamedTuple):
    """`count` items of `width` bits each, or one if that is None. `kind` is int, bool, an enum or another record.

    A `limit` names the property of a chip that says how many of those bits it has.
    """

    name: str
    start: int
    width: int
    count: int | None  # type: ignore[assignment]
    kind: Any
    meaning: str
    default: Any
    is_record: bool
    limit: str | None


def bits(width: int, meaning: str, *, default: Any = 0, count: int | None = None, limit: str | None = None) -> Any:
    """Declares a field of unsigned numbers. A tuple that is shorter than `count` is padded with zeros."""
    return _declare(int, width, meaning, default if count is None else (default,) * count, count, limit)


def flag(meaning: str) -> Any:
    return _declare(bool, 1, meaning, False, None)


def choice(kind: type[enum.IntEnum], meaning: str) -> Any:
    return _declare(kind, max(kind).bit_length(), meaning, min(kind), None)


def part(kind: type, meaning: str, *, count: int | None = None) -> Any:
    """Declares a record within a record."""
    return _declare(kind, size_of(kind), meaning, kind() if count is None else (), count)


def _declare(kind: Any, width: int, meaning: str, default: Any, count: int | None, limit: str | None = None) -> Any:
    declared = (width, count, kind, meaning, default, dataclasses.is_dataclass(kind), limit)
    return dataclasses.field(default=default, metadata={"field": declared})


def fields_of(kind: type) -> tuple[Field, ...]:
    """In the order of their bits, from the lowest."""
    return _fields_of(kind)


@cache
def _fields_of(kind: Any) -> tuple[Field, ...]:
    found = []
    start = 0
    for declared in dataclasses.fields(kind):
        field = Field(declared.name, start, *declared.metadata["field"])
        found.append(field)
        start += field.width * (field.count or 1)
    return tuple(found)


def size_of(kind: type) -> int:
    last = fields_of(kind)[-1]
    return last.start + last.width * (last.count or 1)


def encode(record: Any) -> int:
    word = 0
    for name, start, width, count, *_ in fields_of(type(record)):
        value = getattr(record, name)
        items = (value,) if count is None else value
        if len(items) > (count or 1):
            raise MacgridError(f"a command has room for {count} of `{name}`, and not for {len(items)}")
        for item in items:
            number = item if isinstance(item, int) else encode(item)
            if number >> width:
                raise MacgridError(f"a command's `{name}` has {width} bits, and cannot hold {number:,}")
            word |= number << start
            start += width
    return word


def decode(kind: type[R], word: int) -> R:
    """Raises ValueError for a number that its enum lacks."""
    return cast(R, _decode(cast(Any, kind), word))


@lru_cache(maxsize=4096)  # Most parts of a program's commands recur.
def _decode(kind: Any, word: int) -> Any:
    values = {}
    for field in fields_of(kind):
        mask = (1 << field.width) - 1
        numbers = [(word >> (field.start + index * field.width)) & mask for index in range(field.count or 1)]
        items = [_decode(field.kind, number) if field.is_record else field.kind(number) for number in numbers]
        values[field.name] = items[0] if field.count is None else tuple(items)
    return kind(**values)


def flat_fields(kind: type, prefix: str = "", offset: int = 0) -> Iterator[Field]:
    """Every number in the record on its own, under a name such as `streams_0_address`."""
    for field in fields_of(kind):
        for index in range(field.count or 1):
            name = prefix + field.name + ("" if field.count is None else f"_{index}")
            start = offset + field.start + index * field.width
            if field.is_record:
                yield from flat_fields(field.kind, f"{name}_", start)
            else:
                yield field._replace(name=name, start=start, count=None)


def show(record: Any) -> str:
    """The fields that differ from their defaults."""
    shown = []
    for field in fields_of(type(record)):
        value = getattr(record, field.name)
        if field.is_record and field.count:
            value = tuple(value)
            while value and value[-1] == field.kind():
                value = value[:-1]
        if value != field.default:
            shown.append(field.name if value is True else f"{field.name}={_show_value(value)}")
    return " ".join(shown)


def _show_value(value: Any) -> str:
    if isinstance(value, enum.Enum):
        return value.name.lower()
    if isinstance(value, tuple):
        return f"[{','.join(map(_show_value, value))}]"
    return str(value) if isinstance(value, int) else f"({show(value)})"
