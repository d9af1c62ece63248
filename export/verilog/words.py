"""Logic in the terms that Verilog has for it: nets, operators, and words joined from pieces of those."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

_SERIALS = itertools.count()
_LONGEST_CHAIN = 3  # More cases than this, if they exclude each other, are side by side and not one behind the other.


@dataclass(eq=False)
class Net:
    """A wire or a register: a signal, or a field of one. `states` names the values of a state machine's."""

    name: str
    width: int
    init: int = 0
    resets: bool = False
    states: dict[int, str] = field(default_factory=dict)

    @property
    def word(self) -> "Word":
        return (Piece(self, 0, self.width),)


@dataclass(eq=False)
class Op:
    """`kind` is Verilog's operator, with `r` before a reduction, `neg` for negation and `?` for a choice.

    Operands are as wide as the result, but for factors, distances and conditions, and those of one-bit tests.
    """

    kind: str
    operands: tuple["Word", ...]
    width: int
    signed: bool = False
    serial: int = field(default_factory=lambda: next(_SERIALS))
    """Above that of every operand."""


class Piece(NamedTuple):
    """`width` bits of a source from `low` up, or if `repeated`, that many copies of one bit."""

    source: Net | Op | int
    low: int
    width: int
    repeated: bool = False


Word = tuple[Piece, ...]
"""The lowest piece comes first."""


def constant(value: int, width: int) -> Word:
    return (Piece(value % (1 << width), 0, width),) if width else ()


ZERO, ONE = constant(0, 1), constant(1, 1)


def width_of(word: Word) -> int:
    return sum(piece.width for piece in word)


def value_of(word: Word) -> int | None:
    """None unless the word is constant."""
    if len(word) == 1 and isinstance(word[0].source, int):
        return word[0].source
    return None if word else 0


def whole(word: Word) -> Net | Op | None:
    """The net or the operator that the word is all of."""
    if len(word) != 1 or isinstance(source := word[0].source, int):
        return None
    return source if word[0] == (source, 0, source.width, False) else None


def nets_in(words: Iterable[Word]) -> Iterator[Net]:
    """Those that the words are computed from."""
    ahead, seen = list(words), set()
    while ahead:
        for source, *_ in ahead.pop():
            if isinstance(source, Net):
                yield source
            elif isinstance(source, Op) and source not in seen:
                seen.add(source)
                ahead += source.operands


def join(words: Iterable[Word]) -> Word:
    pieces: list[Piece] = []
    for piece in itertools.chain.from_iterable(words):
        last = pieces[-1] if pieces else None
        if last and isinstance(last.source, int) and isinstance(piece.source, int):
            pieces[-1] = Piece(last.source | piece.source << last.width, 0, last.width + piece.width)
        elif last and not last.repeated and piece == (last.source, last.low + last.width, piece.width, False):
            pieces[-1] = last._replace(width=last.width + piece.width)
        elif last and last[:2] == piece[:2] and all(each.repeated or each.width == 1 for each in (last, piece)):
            pieces[-1] = Piece(last.source, last.low, last.width + piece.width, True)
        else:
            pieces.append(piece)
    return tuple(pieces)


def cut(word: Word, low: int, width: int) -> Word:
    """As many of these bits as the word has."""
    pieces: list[Piece] = []
    for piece in word:
        start, stop = max(low, 0), min(low + width, piece.width)
        if start < stop and isinstance(piece.source, int):
            pieces += constant(piece.source >> start, stop - start)
        elif start < stop and piece.repeated:
            pieces.append(Piece(piece.source, piece.low, stop - start, stop - start > 1))
        elif start < stop:
            pieces.append(Piece(piece.source, piece.low + start, stop - start))
        low -= piece.width
    return tuple(pieces)


def repeat(bit: Word, count: int) -> Word:
    value = value_of(bit)
    return (bit[0]._replace(width=count, repeated=count > 1),) if value is None else constant(-value, count)


def resize(word: Word, width: int, signed: bool) -> Word:
    have = width_of(word)
    if width <= have:
        return cut(word, 0, width)
    return join([word, repeat(cut(word, have - 1, 1) if signed else ZERO, width - have)])


def apply(kind: str, *operands: Word, width: int | None = None, signed: bool = False) -> Word:
    """An operator's result, by default as wide as its last operand."""
    width = width_of(operands[-1]) if width is None else width
    return (Piece(Op(kind, operands, width, signed), 0, width),) if width else ()


def invert(word: Word) -> Word:
    if (value := value_of(word)) is not None:
        return constant(~value, width_of(word))
    match whole(word):
        case Op(kind="~", operands=[operand]):
            return operand
        case Op(kind="r|", operands=[operand]):
            return equals(operand, 0)
    return apply("~", word)


def bitwise(kind: str, left: Word, right: Word) -> Word:
    ones = (1 << width_of(left)) - 1
    for one, other in ((left, right), (right, left)):
        if value_of(one) == (ones if kind == "&" else 0):
            return other
        if value_of(one) == (0 if kind == "&" else ones):
            return invert(other) if kind == "^" else one
    return apply(kind, left, right)


def reduction(kind: str, word: Word) -> Word:
    if (value := value_of(word)) is not None:
        return constant({"r|": value > 0, "r&": value + 1 == 1 << width_of(word), "r^": value.bit_count()}[kind], 1)
    return word if width_of(word) == 1 else apply(kind, word, width=1)


def equals(word: Word, value: int) -> Word:
    if (known := value_of(word)) is not None:
        return constant(known == value, 1)
    if width_of(word) == 1:
        return word if value else invert(word)
    return apply("==", word, constant(value, width_of(word)), width=1)


def mux(condition: Word, yes: Word, no: Word) -> Word:
    if yes == no or value_of(condition) is not None:
        return yes if value_of(condition) else no
    if yes in (ZERO, ONE):
        return bitwise("|", condition, no) if yes == ONE else bitwise("&", invert(condition), no)
    if no in (ZERO, ONE):
        return bitwise("|", invert(condition), yes) if no == ONE else bitwise("&", condition, yes)
    return apply("?", condition, yes, no)


def choose(cases: Sequence[tuple[Word, Word]], default: Word, exclusive: bool) -> Word:
    """The word of the first case whose condition holds. With `exclusive`, no two can."""
    cases = [case for case in cases if not exclusive or case[1] != default]
    if exclusive and len(cases) > _LONGEST_CHAIN and value_of(default) == 0:
        for condition, word in cases:
            default = bitwise("|", default, bitwise("&", repeat(condition, width_of(word)), word))
        return default
    for condition, word in reversed(cases):
        default = mux(condition, word, default)
    return default
