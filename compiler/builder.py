"""Turns a front end's tensor operations into ops. Elementwise work stays lazy for as long as it can be fused."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from macgrid.golden.codes import Array
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.commands import STREAMS
from macgrid.spec.formats import Format
from macgrid.spec.lanes import Operation

from .constants import Contents, Source, digest
from .encodings import BF16, FP32, INT32, word_format
from .expressions import Constant, Input, Operand, Scalar, Step, nodes_of, steps_of
from .ops import Gather, Graph, Map, Op, Scatter
from .routines import live_values
from .values import Value
from .views import Buffer, Role, Shape, View, inverse, memory_order, row_major

_MOST_LEAVES = STREAMS - 1
_MOST_STEPS = 64
_MOST_LIVE = 7  # The other registers are for what is the same along a row, and for encoding the result.
_CHEAP_STEPS = 2
_LARGE_SHARE = 8  # A result is large if it would take more than one part in this many of the SRAM.
_PICKING = (Operation.MAX, Operation.MIN, Operation.INT_MAX, Operation.INT_MIN)


class Unsupported(Exception):
    """An operator cannot run with these arguments. The text says why."""


class Shared:
    """The constants and the states that several programs have in common."""

    def __init__(self) -> None:
        self.buffers: dict[object, Buffer] = {}
        self.literals: dict[str, Array] = {}
        """Flat arrays that are known while compiling, by a digest of their values."""

    def literal(self, values: Array) -> Source:
        name = digest(values, values.dtype)
        self.literals.setdefault(name, values.ravel())
        return Source(name, values.shape, row_major(values.shape))

    def constant(self, contents: Contents, size: int, fmt: Format) -> Buffer:
        return self.buffers.setdefault((contents, fmt), Buffer(size, fmt, Role.CONSTANT, contents))

    def state(self, name: str, size: int, fmt: Format, contents: Contents | None = None) -> Buffer:
        return self.buffers.setdefault(name, Buffer(size, fmt, Role.STATE, contents))


class Builder:
    """`module` names the part of the model that is being described."""

    def __init__(self, spec: ChipSpec, shared: Shared) -> None:
        self.spec = spec
        self.shared = shared
        self.graph = Graph()
        self.module = ""
        self.origins: dict[Buffer, Value] = {}
        """What each buffer that one map fills holds, in row-major order."""
        self.fixed_formats: set[Buffer] = set()
        """Something depends on these buffers' formats."""
        self._stored: dict[tuple[Value, Format], View] = {}
        self._marks: dict[str, object] = {}

    @contextmanager
    def marking(self, **fields: object) -> Iterator[None]:
        """The ops added meanwhile get these fields. Since they may not run, no other op uses what they store."""
        before = self._marks, self._stored
        self._marks, self._stored = fields, {}
        yield
        self._marks, self._stored = before

    def add(self, kind: type[Op], **fields: object) -> None:
        self.graph.ops.append(kind(**{"module": self.module, **self._marks, **fields}))  # type: ignore[arg-type]

    def input(self, shape: Shape, fmt: Format) -> Value:
        self.graph.inputs.append(View.new(shape, fmt, Role.INPUT))
        return Value.of(self.graph.inputs[-1])

    def scalar(self, values: range, shape: Shape) -> Value:
        self.graph.scalars.append(values)
        return Value(shape, False, Scalar(len(self.graph.scalars) - 1))

    def constant(self, source: Source, fmt: Format) -> View:
        buffer = self.shared.constant(source, math.prod(source.shape), fmt)
        return View(buffer, source.shape, row_major(source.shape))

    def literal(self, values: Array, fmt: Format) -> Value:
        """An array that is known while compiling, which lies in memory in this format."""
        return Value.of(self.constant(self.shared.literal(values), fmt))

    def output(self, value: Value, fmt: Format | None = None) -> None:
        """By default in words of FP32 or INT32. A narrower format must hold every value."""
        view, word = value.view, word_format(value.is_float)
        fmt = fmt or word
        is_temporary = view is not None and view.is_whole and view.buffer.role == Role.TEMPORARY
        if view and is_temporary and view.buffer not in self.fixed_formats and fmt in (word, view.format):
            view.buffer.role = Role.OUTPUT  # Whatever computes it writes it there, and at full precision.
            view.buffer.format = fmt
        else:
            view = View.new(value.shape, fmt, Role.OUTPUT)
            self.assign(view, value)
        self.graph.outputs.append(view)

    def map(self, function: Callable[..., Operand], *operands: Value, is_float: bool | None = None) -> Value:
        """The operands broadcast together. By default the result is of the first one's kind."""
        shape = np.broadcast_shapes(*(operand.shape for operand in operands))
        is_float = operands[0].is_float if is_float is None else is_float
        ready = [self.broadcast(operand, shape) for operand in operands]
        while True:
            result = Value.combined(function, ready, is_float)
            unstored = [place for place, operand in enumerate(ready) if isinstance(operand.expression, Step)]
            if _fits_one_routine(result) or not unstored:
                return replace(result, module=self.module)
            largest = max(unstored, key=lambda at: (len(ready[at].leaves), len(steps_of(ready[at].expression))))
            ready[largest] = self.computed(ready[largest])

    def broadcast(self, value: Value, shape: Shape) -> Value:
        """What is the same along a row is computed once a row anyway. Other costly values are not repeated."""
        is_repeated = math.prod(shape[:-1]) > math.prod(value.shape[:-1])
        if is_repeated and len(steps_of(value.expression)) > _CHEAP_STEPS:
            value = self.computed(value)
        return value.expand(shape)

    def computed(self, value: Value) -> Value:
        """The same value, with no steps left to repeat."""
        if not isinstance(value.expression, Step) or not value.size:
            return value
        distinct = value.compact()
        guide = distinct.largest_leaf
        order = memory_order(guide) if guide else list(range(len(value.shape)))
        stored = self.store(distinct.permute(order), self._kept_format(distinct)).permute(inverse(order))
        return replace(Value.of(stored.expand(value.shape)), logits=value.logits)

    def float_format(self, size: int) -> Format:
        """BF16 for so many results as would crowd the SRAM, if the arithmetic is no finer than that."""
        is_large = FP32.stored_bytes(size) > self.spec.sram_bytes // _LARGE_SHARE
        return BF16 if is_large and self.spec.arithmetic.a.fraction_bits <= BF16.fraction_bits else FP32

    def _kept_format(self, value: Value) -> Format:
        """What is made of BF16 alone may stay so."""
        if value.is_float and {leaf.format for leaf in value.leaves} == {BF16}:
            return self.float_format(value.size)
        return _format_of(value)

    def store(self, value: Value, fmt: Format | None = None) -> View:
        """In row-major order, in a buffer that nothing else writes."""
        fmt = fmt or word_format(value.is_float)
        if (source := constant_source(value)) and fmt.stored_bits >= 8:
            return self.constant(source, fmt)
        if (value, fmt) not in self._stored:
            target = self._stored[value, fmt] = View.new(value.shape, fmt)
            self.assign(target, value)
            if target.is_whole:
                self.origins[target.buffer] = value
        return self._stored[value, fmt]

    def assign(self, target: View, value: Value) -> None:
        if not target.size:
            return
        order = [axis for axis in memory_order(target) if target.shape[axis] > 1]
        target, value = target.permute(order), value.expand(target.shape).permute(order)
        fills_rows = bool(order) and target.strides[-1] == 1
        if fills_rows and (value.view is None or target.format.stored_bits < 8):
            value = self.along_rows(value)
        if not fills_rows or any(leaf.strides[-1] > 1 for leaf in value.leaves):  # Each element is then a row.
            target, value = _with_unit_axis(target), value.viewed((*value.shape, 1), _with_unit_axis)
        self.add(Map, module=value.module or self.module, target=target, value=value)

    def along_rows(self, value: Value) -> Value:
        """With a copy of each leaf whose elements along the last axis lie apart."""

        def gathered(leaf: View) -> View:
            return leaf if leaf.strides[-1] <= 1 else self.store(Value.of(leaf.compact())).expand(leaf.shape)

        return value.viewed(value.shape, gathered)

    def reshape(self, value: Value, shape: Shape, fmt: Format | None = None) -> Value:
        """`fmt` is that of the copy, if it takes one."""
        if not value.size:
            return Value.uniform(0.0 if value.is_float else 0, shape)
        reshaped = value.reshape(shape)
        if reshaped is None:
            reshaped = Value.of(self.store(value, fmt or _format_of(value))).reshape(shape)
        assert reshaped is not None
        return reshaped

    def concatenate(self, values: Sequence[Value], axis: int) -> Value:
        values = [value for value in values if value.size] or values[:1]
        if len(values) == 1:
            return values[0]
        shape = list(values[0].shape)
        shape[axis] = sum(value.shape[axis] for value in values)
        guide = max(values, key=lambda value: value.compact().size).largest_leaf
        is_transposed = guide is not None and min(guide.strides) > 0 and guide.strides[-1] > 1
        order = memory_order(guide) if guide and is_transposed else list(range(len(shape)))
        formats = {_format_of(value) for value in values if not _is_zero(value)}  # Any format holds a zero.
        fmt = formats.pop() if len(formats) == 1 else word_format(values[0].is_float)
        whole = View.new([shape[each] for each in order], fmt).permute(inverse(order))
        start = 0
        for value in values:
            self.assign(whole.narrow(axis, start, value.shape[axis]), replace(value, module=self.module))
            start += value.shape[axis]
        return Value.of(whole)

    def pad(self, value: Value, axis: int, before: int, after: int, filler: Value) -> Value:
        """A negative amount cuts instead."""
        value = value.narrow(axis, max(0, -before), value.shape[axis] + min(0, before) + min(0, after))
        head, tail = (filler.expand(value.narrow(axis, 0, max(0, amount)).shape) for amount in (before, after))
        return self.concatenate([head, value, tail], axis)

    def gather(self, table: Value, indices: Value) -> Value:
        """table[indices], along its first axis."""
        rows = table.view
        if rows is None or not rows.strides[0] or (constant_source(table) and not rows.is_whole):
            rows = self.store(table)
        target = View.new((indices.size, *table.shape[1:]), rows.format)
        self.fixed_formats |= {rows.buffer, target.buffer}
        self.add(Gather, target=target, table=rows, indices=self._index_list(indices))
        return self.reshape(Value.of(target), indices.shape + table.shape[1:])

    def mirrored(self, value: Value, axis: int) -> Value:
        """In reverse order along the axis. A constant stays one."""
        if source := constant_source(value):
            return Value.of(self.constant(Source.derived(value.shape, np.flip, source, axis), _format_of(value)))
        order = self.literal(np.arange(value.shape[axis], dtype=np.int32)[::-1].copy(), INT32)
        return self.gather(value.move_axis(axis, 0), order).move_axis(0, axis)

    def scatter(self, table: View, indices: Value, rows: Value) -> None:
        """table[indices] = rows, along its first axis, in place. The indices are one list, and all differ."""
        stored = self.store(rows.expand((indices.size, *table.shape[1:])), table.format)
        self.fixed_formats |= {table.buffer, stored.buffer}
        self.add(Scatter, target=table, rows=stored, indices=self._index_list(indices))

    def copy(self, value: Value) -> View:
        """In a new buffer, which the caller may change."""
        target = View.new(value.shape, word_format(value.is_float))
        self.assign(target, value)
        return target

    def _index_list(self, indices: Value) -> View:
        flat = self.reshape(indices, (indices.size,))
        return flat.view if flat.view and flat.view.format == INT32 else self.store(flat)


def constant_source(value: Value) -> Source | None:
    view = value.view
    if view is None or view.buffer.role != Role.CONSTANT or not isinstance(view.buffer.contents, Source):
        return None
    return Source(view.buffer.contents, view.shape, view.strides, view.offset)


def _format_of(value: Value) -> Format:
    """One that holds it exactly: that of its leaves, if it only picks among those and 0."""
    formats = {leaf.format for leaf in value.leaves}
    only_picks = all(
        node.operation in _PICKING if isinstance(node, Step) else isinstance(node, Input) or node == Constant(0)
        for node in nodes_of(value.expression)
    )
    return formats.pop() if only_picks and len(formats) == 1 else word_format(value.is_float)


def _is_zero(value: Value) -> bool:
    return value.expression == Constant(0)


def _with_unit_axis(view: View) -> View:
    return View(view.buffer, (*view.shape, 1), (*view.strides, 1), view.offset)


def _fits_one_routine(value: Value) -> bool:
    steps = len(steps_of(value.expression))
    return len(value.leaves) <= _MOST_LEAVES and steps <= _MOST_STEPS and live_values(value.expression) <= _MOST_LIVE
