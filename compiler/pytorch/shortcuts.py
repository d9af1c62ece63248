"""Loops over experts often skip one without tokens, as by `if mask.any():`. An export cannot take a branch on data.

So the model is traced as if every mask had rows, and again as if none had. The first trace holds for all inputs if it
differs from the second only by merging the rows of the masks that it asked about.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any
from unittest.mock import patch

import torch
from torch import SymBool, Tensor
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.experimental.proxy_tensor import get_proxy_mode, get_proxy_slot
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.fx.node import map_arg
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from macgrid.spec.errors import MacgridError

from ..constants import digest
from .mutation import mutates
from .nodes import called, example, has_open_shape

_MERGING = ("index_add", "index_add_", "index_put", "index_put_")
_EMPTY_TOGETHER = ("any", "view", "reshape", "flatten", "squeeze", "unsqueeze", "t", "transpose", "permute", "to")
_ASKS_FOR_ROWS = {
    ("gt", 0): True,
    ("ne", 0): True,
    ("ge", 1): True,
    ("eq", 0): False,
    ("lt", 1): False,
    ("le", 0): False,
}


def without_shortcuts(module: torch.nn.Module, export: Callable[[], ExportedProgram]) -> ExportedProgram:
    programs, effects = [], set()
    for has_rows in (True, False):
        answers = _Answers(has_rows)
        with answers, patch.object(SymBool, "__bool__", answers.of_symbols), module.register_forward_hook(answers.end):
            try:
                programs.append(export())
            except GuardOnDataDependentSymNode:
                raise _branch_error() from None
        effects.add(answers.effects)
    if len(effects) > 1:
        raise _branch_error()
    return programs[0]


def _branch_error() -> MacgridError:
    return MacgridError(
        "the model branches on its data; a chip takes only `if mask.any():` or `if indices.numel():` around work on "
        "the rows of that mask, so write any other branch with torch.where"
    )


class _Answers(TorchFunctionMode):
    """After the trace, `effects` is a digest of all that the model does apart from merging rows."""

    def __init__(self, has_rows: bool) -> None:
        super().__init__()
        self.effects = ""
        self._has_rows = has_rows
        self._asked: dict[Node, set[Node]] = {}  # The masks of each question, by the last node before it.
        plain = SymBool.__bool__
        self.of_symbols = lambda truth: self._answer(truth, plain)

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        return self._answer(args[0], func) if func is Tensor.__bool__ else func(*args, **(kwargs or {}))

    def _answer(self, truth: Tensor | SymBool, plain: Callable[[Any], bool]) -> bool:
        try:
            return plain(truth)
        except GuardOnDataDependentSymNode:
            node = _node_of(truth)
            masks, asks_for_rows = _meaning(node)
            self._asked[next(reversed(node.graph.nodes))] = masks
            return asks_for_rows == self._has_rows

    def end(self, _module: Any, _inputs: Any, result: Any) -> None:
        names: dict[Node, str] = {}
        changes = []
        asked: set[str] = set()
        for node in get_proxy_mode().tracer.graph.nodes:
            if called(node) in _MERGING and not has_open_shape(node) and _selecting(node):
                if {names[each] for each in _selecting(node)} != asked:
                    raise _branch_error()
                names[node] = names[node.args[0]]
            else:
                names[node] = digest(str(node.target), map_arg((node.args, node.kwargs), names.__getitem__))
                if mutates(node) and not has_open_shape(node):
                    changes.append(names[node])
            if node in self._asked:
                asked = {names[each] for each in self._asked[node]}
        outputs = [names[_node_of(each)] for each in tree_leaves(result) if isinstance(each, Tensor)]
        self.effects = digest(outputs, changes)


def _node_of(traced: Tensor | SymBool) -> Node:
    slot = get_proxy_slot(traced, get_proxy_mode().tracer)
    return (slot.proxy if isinstance(traced, Tensor) else slot.force()).node


def _meaning(node: Node) -> tuple[set[Node], bool]:
    """The masks that a condition is about, and whether it holds if they have rows."""
    name = called(node)
    if name in ("logical_not", "bitwise_not", "sym_not"):
        masks, asks_for_rows = _meaning(node.args[0])
        return masks, not asks_for_rows
    if len(node.args) == 2 and (name, node.args[1]) in _ASKS_FOR_ROWS:
        return _counted(node.args[0]), _ASKS_FOR_ROWS[name, node.args[1]]
    return _counted(node), True


def _counted(node: Node) -> set[Node]:
    """The masks that have rows just if this number is not zero."""
    name, source = called(node), node.all_input_nodes[0]
    if name == "item" or (node.target is operator.mul and len(node.all_input_nodes) == 1 and 0 not in node.args):
        return _counted(source)
    if name in ("sym_size", "sym_numel"):
        return _selecting(source)
    if name == "any" or (name in ("sum", "count_nonzero") and example(source).dtype == torch.bool):
        return {_root(source)}
    raise _branch_error()


def _selecting(node: Node) -> set[Node]:
    """The masks whose rows an operator works on."""
    masks, found = set(), [node]
    for each in found:
        if called(each) in ("nonzero", "nonzero_numpy", "where") and len(each.args) == 1:
            masks.add(_root(each.args[0]))
        elif called(each) in ("index", "index_put", "index_put_"):
            masks.update(_root(index) for index in each.args[1] if index and example(index).dtype == torch.bool)
        found += [source for source in each.all_input_nodes if has_open_shape(source) and source not in found]
    return masks


def _root(mask: Node) -> Node:
    while called(mask) in _EMPTY_TOGETHER and example(mask.args[0]).dtype == torch.bool:
        mask = mask.args[0]
    return mask
