"""Writes a graph's nodes as LLVM instructions, on scalars or on vectors with one lane per cell."""

from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from .graph import Graph, Nets, Node, Uncompilable, runs

STORED = ("reg", "read", "input", "tap")
_ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "&": "and", "|": "or", "^": "xor"}
_ORDER = {"<": "lt", ">": "gt", "<=": "le", ">=": "ge"}
_COMPARISONS = {"==": "eq", "!=": "ne"} | {sign + op: sign + name for sign in "us" for op, name in _ORDER.items()}
# Else LLVM computes what a short branch holds ahead of it, and lays the idle path out as a chain of jumps.
_RARELY = '!prof !{!"branch_weights", i32 1, i32 200}'

# LLVM divides 128 bits by calling these, which no library here provides. Any wider, it writes the loop itself.
DIVISION_ROUTINES = "".join(
    f"define i128 @__{name}ti3(i128 %x, i128 %y) noinline optnone {{\n"
    f"%a = {op[0].replace('u', 'z')}ext i128 %x to i192\n%b = {op[0].replace('u', 'z')}ext i128 %y to i192\n"
    f"%wide = {op} i192 %a, %b\n%result = trunc i192 %wide to i128\nret i128 %result\n}}\n"
    for name, op in (("udiv", "udiv"), ("div", "sdiv"), ("umod", "urem"), ("mod", "srem"))
)


class Word(NamedTuple):
    """An LLVM value of `bits` bits a lane, of which only the low `clean` can be set."""

    name: str
    bits: int
    clean: int


def stored_bits(width: int) -> int:
    """The size in memory of a value of this width."""
    return max(8, 1 << (width - 1).bit_length())


class Code:
    """The instructions of one function. With `lanes`, every value is a vector of that many."""

    def __init__(self, lanes: int = 0, lines: list[str] | None = None) -> None:
        self.lanes, self.lines = lanes, [] if lines is None else lines

    def __call__(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def function(self, name: str, parameters: str) -> str:
        return f"define internal void @{name}({parameters}) #0 {{\nentry:\n" + "\n".join(self.lines) + "\nret void\n}\n"

    @contextmanager
    def when(self, condition: str) -> Iterator[None]:
        label = f"if{len(self.lines)}"
        self.lines += [f"br i1 {condition}, label %{label}.then, label %{label}.end, {_RARELY}", f"{label}.then:"]
        yield
        self.lines += [f"br label %{label}.end", f"{label}.end:"]

    @contextmanager
    def backwards(self, name: str, first: int | str, end: int | str, step: int) -> Iterator[None]:
        """A loop of `%name` from `end - step` down to `first`. It runs once, for `first`, if the step is longer."""
        start = self(f"call i64 @llvm.smax.i64(i64 {self(f'sub i64 {end}, {step}')}, i64 {first})")
        self.lines += [f"br label %{name}.start", f"{name}.start:", f"br label %{name}.body", f"{name}.body:"]
        self.lines.append(f"%{name} = phi i64 [{start}, %{name}.start], [%{name}.next, %{name}.end]")
        yield
        self.lines += [f"br label %{name}.end", f"{name}.end:", f"%{name}.next = sub i64 %{name}, {step}"]
        more = self(f"icmp sgt i64 %{name}, {first}")
        self.lines += [f"br i1 {more}, label %{name}.body, label %{name}.done", f"{name}.done:"]

    def type(self, bits: int) -> str:
        return f"<{self.lanes} x i{bits}>" if self.lanes else f"i{bits}"

    def literal(self, value: int, bits: int) -> str:
        return f"splat (i{bits} {value})" if self.lanes else str(value)

    def apply(self, op: str, bits: int, left: str, right: str | int) -> str:
        if isinstance(right, int):
            if right == 0 and op in ("shl", "lshr", "ashr", "or"):
                return left
            right = self.literal(right, bits)
        return self(f"{op} {self.type(bits)} {left}, {right}")

    def select(self, bits: int, condition: str, yes: str, no: str) -> str:
        return self(f"select {self.type(1)} {condition}, {self.type(bits)} {yes}, {self.type(bits)} {no}")

    def resize(self, name: str, bits: int, wanted: int, extend: str = "zext") -> str:
        if bits == wanted:
            return name
        return self(f"{'trunc' if wanted < bits else extend} {self.type(bits)} {name} to {self.type(wanted)}")

    def pointer(self, base: str, offset: int, index: str | None = None, bits: int = 8) -> str:
        """`offset` bytes from the base, and then `index` elements of `bits`."""
        start = self(f"getelementptr i8, ptr {base}, i64 {offset}") if offset else base
        return start if index is None else self(f"getelementptr i{bits}, ptr {start}, i64 {index}")

    def load(self, pointer: str, width: int, bits: int = 0) -> Word:
        bits = bits or stored_bits(width)
        return Word(self(f"load {self.type(bits)}, ptr {pointer}, align {bits // 8 or 1}"), bits, width)

    def store(self, pointer: str, name: str, bits: int) -> None:
        self.lines.append(f"store {self.type(bits)} {name}, ptr {pointer}, align {bits // 8 or 1}")


class Emitter:
    """Evaluates nets into `code`, each node once. `fetch` supplies the nodes that come from storage.

    Where `offsets` says where registers lie in `%now`, it loads just the bytes that it needs of them. It fetches the
    nodes in `elsewhere` too, which other code has computed.
    """

    def __init__(
        self,
        graph: Graph,
        code: Code,
        fetch: Callable[["Emitter", int], Word],
        offsets: Mapping[int, int] = {},
        elsewhere: Container[int] = (),
    ) -> None:
        self.graph, self.code, self.fetch, self.offsets, self.elsewhere = graph, code, fetch, offsets, elsewhere
        self.words: dict[int, Word] = {}
        self._values: dict[Any, str] = {}
        self.known: dict[int, int] = {}
        """The nets whose value the branches around have settled."""

    @contextmanager
    def when(self, net: int, value: int = 1) -> Iterator[None]:
        """Code that runs only if the net has this value. What it computes is forgotten at its end."""
        with self.code.when(self.code.apply("icmp eq", 1, self.value((net,), 1), value)):
            sizes = [(memo, len(memo)) for memo in (self.words, self._values, self.known)]
            self.known.setdefault(net, value)
            yield
            for memo, size in sizes:
                while len(memo) > size:
                    memo.popitem()

    def once(self, key: Any, make: Callable[[], str]) -> str:
        if key not in self._values:
            self._values[key] = make()
        return self._values[key]

    def value(self, nets: Nets, bits: int, *, signed: bool = False) -> str:
        """The nets as an integer of `bits` bits."""
        if signed:
            nets += nets[-1:] * (bits - len(nets))
        return self.once((nets, bits), lambda: self._gather(nets, bits))

    def _evaluate(self, wanted: list[int]) -> None:
        stack = wanted[::-1]  # Not recursion: logic can be deeper than Python's stack.
        while stack:
            node = self.graph.nodes[index := stack[-1]]
            if index in self.words:
                stack.pop()
            elif index in self.elsewhere:
                self.words[index] = self.fetch(self, index)
            elif missing := [source for source in node.sources(self.known) if source not in self.words]:
                stack += reversed(missing)
            elif node.op == "clock":
                raise Uncompilable("logic that reads the clock")
            else:
                stored = node.op in STORED
                self.words[index] = self.fetch(self, index) if stored else self._operate(node)

    def _gather(self, nets: Nets, bits: int) -> str:
        code, parts, fixed, place = self.code, [], 0, 0
        for index, start, length, repeats in self._runs(nets):
            if index == 0:
                fixed |= start << place
            else:
                word, start = self._word(index, start, length)
                parts.append(code.apply("shl", bits, self._field(word, start, length, repeats, bits), place))
            place += length + repeats
        if not parts:
            return code.literal(fixed, bits)
        joined = code.apply("or", bits, parts[0], fixed)
        for part in parts[1:]:
            joined = code.apply("or", bits, joined, part)
        return joined

    def _runs(self, nets: Nets) -> list[tuple[int, int, int, int]]:
        """As `runs`, but one goes on across registers that lie side by side, for as far as a load reaches."""
        joined: list[tuple[int, int, int, int]] = []
        for index, start, length, repeats in runs(nets):
            if joined and index in self.offsets and joined[-1][0] in self.offsets:
                first, begin, so_far, repeated = joined[-1]
                follows = 8 * (self.offsets[index] - self.offsets[first]) + start == begin + so_far
                if follows and not repeated and begin % 8 + so_far + length <= 64:
                    joined[-1] = first, begin, so_far + length, repeats
                    continue
            joined.append((index, start, length, repeats))
        return joined

    def _word(self, index: int, start: int, length: int) -> tuple[Word, int]:
        """A value that holds these bits of the node, and where they start in it."""
        width = self.graph.nodes[index].width
        if index in self.offsets and (start >= 8 or start + length > width or (length % 8 == 0 and length < width)):
            offset, bits = self.offsets[index] + start // 8, stored_bits(start % 8 + length)
            load = f"load i{bits}, ptr {{}}, align 1"
            name = self.once((offset, bits), lambda: self.code(load.format(self.code.pointer("%now", offset))))
            return Word(name, bits, bits), start % 8
        self._evaluate([index])
        return self.words[index], start

    def _field(self, word: Word, start: int, length: int, repeats: int, bits: int) -> str:
        code = self.code
        if length == 1 and word.bits > 1 and (bits == 1 or repeats):
            word, start = Word(code.apply("icmp ne", word.bits, self._bit(word, start), 0), 1, 1), 0
        field = code.apply("lshr", word.bits, word.name, start)
        if repeats and length == word.bits:
            field = code.resize(field, word.bits, bits, "sext")
        else:
            field = code.resize(field, word.bits, bits)
            if repeats:
                field = code.apply("ashr", bits, code.apply("shl", bits, field, bits - length), bits - length)
        if length + repeats < bits and (repeats or start + length < word.clean):
            field = code.apply("and", bits, field, (1 << length + repeats) - 1)
        return field

    def _bit(self, word: Word, place: int) -> str:
        return word.name if word.clean == 1 else self.code.apply("and", word.bits, word.name, 1 << place)

    def _bits_for(self, width: int) -> int:
        if width == 1:
            return 1
        return max(stored_bits(width), 16 if self.code.lanes else 32) if width <= 64 else -(-width // 64) * 64

    def _operate(self, node: Node) -> Word:
        code, op, width = self.code, node.op, node.width
        bits, signed = self._bits_for(len(node.inputs[-1 if op == "mux" else 0])), op.startswith("s")
        if op == "mux" and node.inputs[0][0] in self.known:
            return Word(self.value(node.inputs[2 - self.known[node.inputs[0][0]]], bits), bits, width)
        if op == "mux":
            condition, yes, no = (
                self.value(nets, size) for nets, size in zip(node.inputs, (1, bits, bits), strict=True)
            )
            return Word(code.select(bits, condition, yes, no), bits, width)
        if op.endswith(("<<", ">>")):
            return self._shift(node, max(bits, 16 if code.lanes >= 32 else 32))
        if op.endswith(("//", "%")):
            return self._divide(node, self._bits_for(width + 1))
        x, *rest = (self.value(nets, bits, signed=signed) for nets in node.inputs)
        ones = (1 << len(node.inputs[0])) - 1
        if op in _ARITHMETIC:
            return Word(code.apply(_ARITHMETIC[op], bits, x, rest[0]), bits, width if op in "&|^" else bits)
        if op in _COMPARISONS:
            return Word(code.apply(f"icmp {_COMPARISONS[op]}", bits, x, rest[0]), 1, 1)
        if op == "~":
            return Word(code.apply("xor", bits, x, ones), bits, width)
        if op in ("r|", "r&"):
            return Word(code.apply(*(("icmp ne", bits, x, 0) if op == "r|" else ("icmp eq", bits, x, ones))), 1, 1)
        assert op == "r^", op
        for power in reversed(range((len(node.inputs[0]) - 1).bit_length())):
            x = code.apply("xor", bits, x, code.apply("lshr", bits, x, 1 << power))
        return Word(x, bits, bits)

    def _shift(self, node: Node, bits: int) -> Word:
        """In LLVM a shift by the width or more is poison; in Amaranth it leaves zero, or the sign."""
        code, (data, distance) = self.code, node.inputs
        op = {"<<": "shl", "u>>": "lshr", "s>>": "ashr"}[node.op]
        x, wide = self.value(data, bits, signed=op == "ashr"), max(bits, self._bits_for(len(distance)))
        amount = self.value(distance, wide)
        shifted = code.apply(op, bits, x, code.resize(amount, wide, bits))
        if 1 << len(distance) > bits:
            emptied = code.apply("ashr", bits, x, bits - 1) if op == "ashr" else code.literal(0, bits)
            shifted = code.select(bits, code.apply("icmp ult", wide, amount, bits), shifted, emptied)
        return Word(shifted, bits, node.width if op == "lshr" else bits)

    def _divide(self, node: Node, bits: int) -> Word:
        """Amaranth divides as Python does, toward minus infinity, and gives zero for a zero divisor."""
        code, sign = self.code, node.op[0]
        x, y = (self.value(nets, bits, signed=sign == "s") for nets in node.inputs)
        by_zero = code.apply("icmp eq", bits, y, 0)
        y = code.select(bits, by_zero, code.literal(1, bits), y)
        quotient = code.apply(f"{sign}div", bits, x, y)
        if sign == "s":
            inexact = code.apply("icmp ne", bits, code.apply("mul", bits, quotient, y), x)
            negative = code.apply("icmp slt", bits, code.apply("xor", bits, x, y), 0)
            quotient = code.apply("sub", bits, quotient, code.resize(code.apply("and", 1, inexact, negative), 1, bits))
        result = code.apply("sub", bits, x, code.apply("mul", bits, quotient, y)) if "%" in node.op else quotient
        return Word(code.select(bits, by_zero, code.literal(0, bits), result), bits, bits)
