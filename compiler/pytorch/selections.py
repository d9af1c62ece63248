"""Rows that a mask selects have a count that depends on the data. This works on all rows, and masks the results.

That is the same if each row is worked on by itself, and if all end up added to a tensor or set in one.
"""

import operator
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from .nodes import PRODUCTS, are_equal, called, example, has_open_shape, users
from .rewriting import CannotRewrite, Rewriter

aten = torch.ops.aten

_FINDING = ("nonzero", "nonzero_numpy", "where")
_RESHAPING = ("view", "reshape", "_unsafe_view", "squeeze", "unsqueeze", "flatten", "unflatten", "expand")
_KEEPING = ("to", "_to_copy", "type_as", "clone", "contiguous", "detach", "alias")
_LAYERS = ("dropout", "layer_norm", "rms_norm", "gelu", "silu", "leaky_relu", "glu", "where", "embedding")
_ON_IMAGES = ("conv1d", "conv2d", "max_pool2d", "avg_pool2d", "adaptive_avg_pool2d")
_CUTTING = ("slice", "select", "chunk", "split", "split_with_sizes", "unbind", "cat", "stack", "gather")
_REDUCING = ("sum", "mean", "amax", "softmax", "log_softmax")
_ROW_BY_ROW = {*PRODUCTS, *_RESHAPING, *_KEEPING, *_LAYERS, *_ON_IMAGES, *_CUTTING, *_REDUCING, "expand_as", "view_as"}
"""Unless their `dim` is the rows' axis, or that does not stay the first."""


class _Rows(NamedTuple):
    """A tensor with a row for each place of the `mask`. It may be just the places' index along one of its `axes`."""

    mask: Node
    axes: tuple[int, ...] = ()


def without_selections(module: GraphModule) -> GraphModule:
    return _OnAllRows().rewritten(module) if any(map(has_open_shape, module.graph.nodes)) else module


def _is_mask(node: Node | None) -> bool:
    return node is not None and example(node).dtype == torch.bool


class _OnAllRows(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.rows: dict[Node, _Rows] = {}

    def visit(self, node: Node) -> Any:
        if has_open_shape(node):
            return self._on_all_rows(node)
        if called(node) == "sym_size" and node.args[0] in self.rows:
            return example(self.new[node.args[0]]).shape[node.args[1]]
        if isinstance(example(node), torch.SymBool | torch.SymInt):  # Only checks may use it.
            return None
        if any(each in self.rows for each in node.all_input_nodes):
            return self._merged(node)
        return super().visit(node)

    def _on_all_rows(self, node: Node) -> Node:
        name = called(node)
        if name in _FINDING and len(node.args) == 1:
            return self._all_places(node)
        if name in ("index", "index_select") and node.args[0] not in self.rows:
            if picked := self._rows_of_whole(node):
                return picked
        elif not self._is_row_by_row(node):
            raise CannotRewrite
        sources = [self.rows[each] for each in node.all_input_nodes if each in self.rows]
        if not sources or not all(are_equal(each.mask, sources[0].mask) for each in sources):
            raise CannotRewrite
        for each in node.all_input_nodes:
            if not isinstance(self.new[each], (Node | int) if name in _RESHAPING else Node):
                raise CannotRewrite
        for each in tree_leaves(example(node)):
            if not each.ndim or [type(size) is int for size in each.shape] != [False, *[True] * (each.ndim - 1)]:
                raise CannotRewrite
        args, kwargs = map_arg((node.args, node.kwargs), self.new.__getitem__)
        result = self.emit(node.target, *args, **kwargs)
        if any(len(each) != example(sources[0].mask).numel() for each in tree_leaves(example(result))):
            raise CannotRewrite
        self.rows[node] = _Rows(sources[0].mask, _axes_after(node, sources[0].axes))
        return result

    def _is_row_by_row(self, node: Node) -> bool:
        if node.target is operator.getitem:
            return True
        if not isinstance(node.target, torch._ops.OpOverload):
            return False
        if called(node) not in _ROW_BY_ROW and torch.Tag.pointwise not in node.target.tags:
            return False
        if called(node) in PRODUCTS and sum(each in self.rows for each in tree_leaves(node.args)) > 1:
            return called(node) in ("bmm", "baddbmm", "addmm")
        if _is_whole_slice(node):
            return True
        schema = node.target._schema.arguments
        given = {each.name: each.default_value for each in schema}
        given |= dict(zip(given, node.args, strict=False)) | node.kwargs
        rank = example(tree_leaves(node.args[0])[0]).ndim if "dim" in given else 1
        axes = [] if called(node) in _RESHAPING else tree_leaves(given.get("dim", []))
        return all(axis is not None and axis % rank for axis in axes)

    def _all_places(self, node: Node) -> Node:
        mask = node.args[0]
        if mask in self.rows:
            raise CannotRewrite
        shape = tuple(example(mask).shape)
        self.rows[node] = _Rows(mask, tuple(range(len(shape))))
        with self.fake:
            places = torch.empty(example(mask).numel(), len(shape), dtype=torch.long)
            result = places if isinstance(example(node), Tensor) else list(places.unbind(1))
        return self.emit(node.target, self.emit(aten.ones.default, shape, dtype=torch.bool), result=result)

    def _indexing(self, whole: Node, indices: Sequence[Node | None]) -> _Rows | None:
        """If the indices take the tensor's first axes by those of one mask: that mask, and those axes."""
        if _is_mask(indices[0]) and indices[0] not in self.rows and not any(indices[1:]):
            return _Rows(indices[0], tuple(range(example(indices[0]).ndim)))
        if not all(each in self.rows and len(self.rows[each].axes) == example(each).ndim == 1 for each in indices):
            return None
        mask, axes = self.rows[indices[0]].mask, tuple(self.rows[each].axes[0] for each in indices)
        fits = [example(mask).shape[axis] for axis in axes] == list(example(whole).shape[: len(axes)])
        is_one_mask = all(are_equal(self.rows[each].mask, mask) for each in indices)
        return _Rows(mask, axes) if fits and is_one_mask and len(set(axes)) == len(axes) else None

    def _indexing_of(self, node: Node) -> _Rows | None:
        if called(node) in ("index", "index_put"):
            return self._indexing(node.args[0], node.args[1])
        is_along_rows = called(node) in ("index_select", "index_add") and node.args[1] == 0
        return self._indexing(node.args[0], [node.args[2]]) if is_along_rows else None

    def _rows_of_whole(self, node: Node) -> Node | None:
        """As views, so that a token's row is plainly the same wherever the mask has it."""
        source, indexing = self.new[node.args[0]], self._indexing_of(node)
        if called(node) == "index" and node.args[1][0] is None and len(example(source)) == 1:  # As in x[None, rows].
            if not all(called(user) in ("view", "reshape") for user in users(node)):
                raise CannotRewrite
            source = self.emit(aten.select.int, source, 0, 0)
            indexing = self._indexing(source, node.args[1][1:])
        if indexing is None:
            return None
        mask, axes = example(indexing.mask), indexing.axes
        row = tuple(example(source).shape[len(axes) :])
        order = [*sorted(range(len(axes)), key=axes.__getitem__), *range(len(axes), example(source).ndim)]
        spaced = [size if axis in axes else 1 for axis, size in enumerate(mask.shape)]
        result = self.emit(aten.reshape.default, self.emit(aten.permute.default, source, order), (*spaced, *row))
        result = self.emit(aten.expand.default, result, (*mask.shape, *row))
        self.rows[node] = _Rows(indexing.mask)
        return self.emit(aten.reshape.default, result, (mask.numel(), *row))

    def _merged(self, node: Node) -> Node:
        """For an operator that adds rows to a tensor, or sets them in it."""
        name = called(node)
        indexing = self._indexing_of(node) if name in ("index_put", "index_add") else None
        if indexing is None or node.args[0] in self.rows or node.kwargs.get("alpha", 1) != 1:
            raise CannotRewrite
        whole, (mask, axes) = node.args[0], indexing
        rows, adds = (node.args[3], True) if name == "index_add" else (node.args[2], any(node.args[3:]))
        if not adds and called(rows) == "add" and not rows.kwargs and self._is_read_back(rows.args[0], whole, indexing):
            rows, adds = rows.args[1], True
        shape, row = tuple(example(mask).shape), tuple(example(whole).shape[len(axes) :])
        if rows not in self.rows or not are_equal(self.rows[rows].mask, mask) or example(rows).ndim != 1 + len(row):
            raise CannotRewrite

        others = [axis for axis in range(len(shape)) if axis not in axes]
        order = [*map(sorted(axes).index, axes), *range(len(axes), len(axes) + len(row))]
        is_set = self.emit(aten.ne.Scalar, self.new[mask], 0)
        is_set = self.emit(aten.reshape.default, is_set, (*shape, *[1] * len(row)))
        values = self.emit(aten.expand.default, self.new[rows], (example(mask).numel(), *row))
        values = self.emit(aten.reshape.default, values, (*shape, *row))
        if adds or others:
            values = self.emit(aten.where.ScalarOther, is_set, values, 0)
        if others:
            values = self.emit(aten.sum.dim_IntList, values, others)
            is_set = self.emit(aten.any.dims, is_set, others)
        values, is_set = (self.emit(aten.permute.default, each, order) for each in (values, is_set))
        if adds:
            return self.emit(aten.add.Tensor, self.new[whole], values)
        return self.emit(aten.where.self, is_set, values, self.new[whole])

    def _is_read_back(self, node: Any, whole: Node, indexing: _Rows) -> bool:
        """As in `whole[indices] += rows`."""
        if not isinstance(node, Node) or called(node) != "index" or node.args[0] is not whole:
            return False
        return are_equal(self._indexing_of(node), indexing)


def _axes_after(node: Node, axes: tuple[int, ...]) -> tuple[int, ...]:
    """Those of a mask's axes that the result still has the indices along."""
    name = called(node)
    if not axes or not all(each.dtype == torch.long for each in tree_leaves(example(node))):
        return ()
    if name == "getitem" or (name == "select" and len(axes) > 1):
        return (axes[node.args[-1]],)
    keeps = name in (*_KEEPING, "unbind", "select") or (name in _RESHAPING and len(axes) == 1)
    return axes if keeps or _is_whole_slice(node) else ()


def _is_whole_slice(node: Node) -> bool:
    return called(node) == "slice" and node.args[2:] in ((), (0, sys.maxsize))
