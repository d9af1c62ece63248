"""Words as Verilog expressions.

Every net is unsigned, and every operand is extended or cut to the width that its operator works in. So no result
depends on Verilog's rules for widths and signs.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from .nets import Nets
from .text import literal
from .words import Net, Op, Piece, Word, cut, value_of, whole

_BITWISE = ("~", "&", "|", "^", "?")  # Any bits of the result need only the same bits of the operands,
_CARRYING = ("+", "-", "neg", "*", "<<")  # and here, also those below.
_NOUNS = {"+": "sum", "-": "difference", "*": "product", "<<": "shifted", ">>": "shifted", "?": "choice"}
_LOGIC_NOUNS = {"&": "and", "|": "or", "^": "xor", "~": "inverse", "r|": "any", "r&": "all", "==": "equal"}
_CHAINS = {"&": ("&",), "|": ("|",), "^": ("^",), "+": ("+", "-"), "-": ("+", "-")}


@dataclass
class _Use:
    """The bits of an operator that are needed, from `low` up, and their net unless they are written inline."""

    op: Op
    low: int
    net: Net | None


class Expressions:
    """Writes the `roots`, each given with a name for what it needs wires for, and any word that is part of them.

    `wired` follows a word through nets that are left out. `wires` holds the word of each net that was made for an
    operator.
    """

    def __init__(self, roots: Iterable[tuple[str, Word]], wired: Callable[[Word], Word], nets: Nets) -> None:
        self._nets = nets
        self._uses: dict[Op, _Use] = {}
        self.wires: dict[Net, Word] = {}
        wanted: dict[Op, list[tuple[int, int, str, bool]]] = defaultdict(list)
        ahead: list[tuple[int, Op]] = []

        def want(word: Word, hint: str, is_root: bool) -> None:
            for op, low, width, repeated in word:
                if isinstance(op, Op):
                    if op not in wanted:
                        heapq.heappush(ahead, (-op.serial, op))
                    wanted[op].append((low, low + (1 if repeated else width), hint, is_root and len(word) == 1))

        for hint, word in roots:
            want(word, hint, True)
        while ahead:  # An operator comes after all that use it.
            op = heapq.heappop(ahead)[1]
            lows, highs, (hint, *_), at_root = zip(*wanted[op], strict=True)
            low = min(lows) if op.kind in _BITWISE else 0
            high = max(highs) if op.kind in _BITWISE + _CARRYING else op.width
            narrow = _narrowed(op, low, high - low, wired)
            trivial = op.kind not in _NOUNS and op.width == 1 and all(map(_is_plain, narrow.operands))
            inline = set(lows) == {low} and set(highs) == {high} and (len(lows) == 1 or trivial)
            inline &= op.kind != "*" or at_root[0]  # Its factors are narrow, so it needs a target for its width.
            net = None if inline else Net(f"{hint}_{_noun(op)}", narrow.width)
            self._uses[op], self._uses[narrow] = _Use(narrow, low, net), _Use(narrow, 0, None)
            if net:
                self.wires[net] = (Piece(narrow, 0, narrow.width),)
            for operand in narrow.operands:
                want(operand, hint, False)

    def text(self, word: Word, states: Net | None = None) -> str:
        """A constant is written as one of the net's `states`, if it is one."""
        value = value_of(word)
        if states and value is not None and (name := self._nets.state(states, value)):
            return name
        if len(word) == 1:
            return self._piece(word[0])
        return "{" + ", ".join(map(self._piece, reversed(word))) + "}"

    def _piece(self, piece: Piece) -> str:
        source, low, width, repeated = piece
        if isinstance(source, int):
            return literal(source, width)
        if repeated:
            return f"{{{width}{{{self._piece(Piece(source, low, 1))}}}}}"
        if isinstance(source, Op):
            use = self._uses[source]
            if use.net is None:
                return self._operator(use.op)
            source, low = use.net, low - use.low
        return self._nets.read(source, low, width)

    def _operator(self, op: Op) -> str:
        kind, (x, *rest) = op.kind, op.operands
        if kind == "?":
            return f"{self._operand(x)} ? {self._operand(rest[0])} : {self._operand(rest[1], bare=('?', '~'))}"
        if not rest:
            return {"neg": "-"}.get(kind, kind[-1]) + self._operand(x, bare=())
        if op.signed and kind == ">>":
            return f"{{$signed({self.text(x)}) >>> {self._operand(rest[0])}}}"
        if op.signed:
            return f"$signed({self.text(x)}) {kind} $signed({self.text(rest[0])})"
        if kind == "*":  # Braces keep a factor from being computed in the width of the product.
            return " * ".join(self._operand(word, bare=(), around="{}") for word in op.operands)
        states = source if isinstance(source := whole(x), Net) else None
        right = self._operand(rest[0]) if value_of(rest[0]) is None else self.text(rest[0], states)
        return f"{self._operand(x, bare=('~', *_CHAINS.get(kind, ())))} {kind} {right}"

    def _operand(self, word: Word, bare: tuple[str, ...] = ("~",), around: str = "()") -> str:
        """In brackets if it is an operator, and not one of `bare`."""
        source = word[0].source
        alone = len(word) == 1 and not word[0].repeated
        if alone and isinstance(source, Op) and self._uses[source].net is None and source.kind not in bare:
            return self.text(word).join(around)
        return self.text(word)


def _narrowed(op: Op, low: int, width: int, wired: Callable[[Word], Word]) -> Op:
    kept = {"?": (0,), "<<": (1,)}.get(op.kind, ()) if op.kind in _BITWISE + _CARRYING else (0, 1)
    operands = (wired(word if at in kept else cut(word, low, width)) for at, word in enumerate(op.operands))
    return Op(op.kind, tuple(operands), width, op.signed)


def _is_plain(word: Word) -> bool:
    return len(word) == 1 and not isinstance(word[0].source, Op)


def _noun(op: Op) -> str:
    return _NOUNS.get(op.kind) or _LOGIC_NOUNS.get(op.kind, "term")
