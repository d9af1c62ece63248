"""The ways to cut each kind of op into ops of the same kind."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.lanes import Operation

from ..builder import Shared
from ..collectives import Combine
from ..constants import Source, Weights
from ..encodings import BYTE, FP32, INT32
from ..expressions import Step
from ..ops import Attention, Convolution, Gather, Map, Matrices, Op, Product, Scatter
from ..reductions import combiner
from ..views import View, even_spans

_FOLDS = {
    Operation.FMA: combiner("sum", True),
    Operation.MAX: combiner("max", True),
    Operation.MIN: combiner("min", True),
    Operation.INT_MULTIPLY_ADD: combiner("sum", False),
    Operation.INT_MAX: combiner("max", False),
    Operation.INT_MIN: combiner("min", False),
}


@dataclass(frozen=True)
class Axis:
    """One loop of an op, of `size` steps. `only` gives the op for some of them, from a `multiple` on.

    `places` has the views that the loop steps through, each with its axis, the target first. The target is not among
    them if the loop is a reduction: then each part gives a partial result, and `combine` joins those.
    """

    name: str
    size: int
    places: list[tuple[View, int]]
    only: Callable[[range], Op]
    multiple: int = 1
    combine: Combine | None = None


def axes_of(op: Op, spec: ChipSpec, shared: Shared) -> list[Axis]:
    """The outermost first."""
    axes: Iterator[Axis] = iter(())
    match op:
        case Map():
            axes = _map_axes(op)
        case Convolution():
            axes = _convolution_axes(op, shared)
        case Product():
            axes = _product_axes(op, spec, shared)
        case Attention():
            axes = _attention_axes(op)
        case Gather():
            axes = _indexed_axes(op, "table", "target")
        case Scatter():
            axes = _indexed_axes(op, "target", "rows")
    return [_in_whole_bytes(axis) for axis in axes if axis.size > 1]


def _in_whole_bytes(axis: Axis) -> Axis:
    cuts_bytes = any(view.strides[place] * view.format.stored_bits % 8 for view, place in axis.places)
    return replace(axis, multiple=max(2, axis.multiple)) if cuts_bytes else axis


def _narrow(view: View, axis: int, span: range) -> View:
    return view.narrow(axis, span.start, len(span))


def _map_axes(op: Map) -> Iterator[Axis]:
    def only(axis: int, span: range) -> Op:
        return replace(op, target=_narrow(op.target, axis, span), value=op.value.narrow(axis, span.start, len(span)))

    result = op.value.expression
    for axis, size in enumerate(op.target.shape):
        leaves = [(leaf, axis) for leaf in op.value.leaves]
        if op.target.strides[axis]:
            yield Axis("elements", size, [(op.target, axis), *leaves], partial(only, axis))
        elif isinstance(result, Step) and result.is_fold:
            yield Axis("sum", size, leaves, partial(only, axis), combine=_FOLDS[result.operation])


def _views(matrices: Matrices) -> list[View]:
    return [] if matrices.weights else list(filter(None, (matrices.elements, matrices.scales)))


def _narrow_factor(matrices: Matrices, axis: int, span: range) -> Matrices:
    return matrices if matrices.weights else matrices.changed(lambda view: _narrow(view, axis, span))


def _narrow_weights(shared: Shared, weights: Weights, axis: int, span: range, multiple: int = 1) -> Matrices:
    """These rows or columns alone, as a constant of their own."""
    whole = weights.source
    shape = (len(span), whole.shape[1]) if axis == 0 else (whole.shape[0], len(span))
    source = Source(whole.storage, shape, whole.strides, whole.offset + span.start * whole.strides[axis])
    spans = weights.spans if axis == 0 else tuple(even_spans(len(span), len(weights.spans[0]), multiple))
    part = replace(weights, source=source, spans=spans)
    return Matrices(View(shared.constant(part, part.size, BYTE), (part.size,), (1,)))


def _only_columns(op: Product, shared: Shared, span: range) -> Product:
    weights, requantizing = op.b.weights, op.requantizing
    return replace(
        op,
        target=_narrow(op.target, -1, span),
        b=_narrow_weights(shared, weights, 0, span) if weights else _narrow_factor(op.b, -2, span),
        bias=op.bias and _narrow(op.bias, 0, span),
        requantizing=requantizing and requantizing._replace(multipliers=_narrow(requantizing.multipliers, 0, span)),
    )


def _product_axes(op: Product, spec: ChipSpec, shared: Shared) -> Iterator[Axis]:
    *batch, m, n = op.target.shape
    a, b, weights = _views(op.a), _views(op.b), op.b.weights

    def only_rows(axis: int, span: range) -> Op:
        other = op.b if axis == len(batch) else _narrow_factor(op.b, axis, span)
        return replace(op, target=_narrow(op.target, axis, span), a=_narrow_factor(op.a, axis, span), b=other)

    for axis, size in enumerate(batch):
        yield Axis("batch", size, [(view, axis) for view in (op.target, *a, *b)], partial(only_rows, axis))
    yield Axis("rows", m, [(view, len(batch)) for view in (op.target, *a)], partial(only_rows, len(batch)))
    yield Axis("columns", n, [(op.target, -1), *((view, -2) for view in b)], partial(_only_columns, op, shared))

    multiple = max(spec.core.tile_k, weights.quantizer.group) if weights else 1

    def only_terms(span: range) -> Op:
        part = _narrow_weights(shared, weights, 1, span, multiple) if weights else _narrow_factor(op.b, -1, span)
        return replace(op, a=_narrow_factor(op.a, -1, span), b=part, bias=None if span.start else op.bias)

    has_scales = op.a.scales or op.requantizing or (weights and weights.quantizer.reach)
    if spec.arithmetic.output in (FP32, INT32) and not has_scales:
        combine = combiner("sum", spec.arithmetic.output == FP32)
        yield Axis("sum", op.sizes.k, [(view, -1) for view in (*a, *b)], only_terms, multiple, combine)


def _convolution_axes(op: Convolution, shared: Shared) -> Iterator[Axis]:
    images, lines, _, filters = op.target.shape
    patches = op.patches

    def only_images(span: range) -> Op:
        return replace(op, target=_narrow(op.target, 0, span), a=_narrow_factor(op.a, 0, span))

    def only_lines(span: range) -> Op:
        return replace(op, target=_narrow(op.target, 1, span), patches=replace(patches, y=patches.y.only(span)))

    def only_filters(span: range) -> Op:
        return replace(_only_columns(op, shared, span), patches=replace(patches, filters=len(span)))  # type: ignore[call-arg]

    yield Axis("batch", images, [(op.target, 0), (op.a.elements, 0)], only_images)
    yield Axis("rows", lines, [(op.target, 1)], only_lines)
    if patches.groups == 1:
        yield Axis("columns", filters, [(op.target, -1)], only_filters)


def _attention_axes(op: Attention) -> Iterator[Axis]:
    head_axes = len(op.q.shape) - 3

    def only(axis: int, span: range) -> Op:
        k, v = (_narrow(view, axis, span) if axis < head_axes else view for view in (op.k, op.v))
        q, target = (_narrow(view, axis, span) for view in (op.q, op.target))
        return replace(op, target=target, q=q, k=k, v=v, logits=op.logits.narrow(axis, span.start, len(span)))

    for axis, name in enumerate([*["batch"] * head_axes, "rows", "group"]):
        views = (op.target, op.k, op.v, op.q) if axis < head_axes else (op.target, op.q)
        yield Axis(name, op.q.shape[axis], [(view, axis) for view in views], partial(only, axis))


def _indexed_axes(op: Gather | Scatter, table: str, rows: str) -> Iterator[Axis]:
    """By the names of its fields. Any row of a table may be reached, so only a gather's indices can be shared out."""

    def only(names: list[str], axis: int, span: range) -> Op:
        return replace(op, **{name: _narrow(getattr(op, name), axis, span) for name in names})  # type: ignore[arg-type]

    for axis, size in enumerate(getattr(op, rows).shape):
        names = sorted([table if axis else "indices", rows], key=lambda name: name != "target")
        if axis or isinstance(op, Gather):
            places = [(getattr(op, name), axis) for name in names]
            yield Axis("columns" if axis else "rows", size, places, partial(only, names, axis))
