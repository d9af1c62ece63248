"""Takes the operators that change a tensor in place out of a graph."""

import warnings
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule, Node

_GIVE_BOOLEANS = ("eq_", "ne_", "lt_", "le_", "gt_", "ge_", "less_", "greater_", "not_equal_", "logical_")
"""These keep the tensor's type, but their pure twins give booleans."""


def without_mutation(exported: ExportedProgram) -> ExportedProgram:
    """PyTorch's own way takes as long as the export did. Most graphs need only have such operators renamed."""
    graphs = [module.graph for module in exported.graph_module.modules() if isinstance(module, GraphModule)]
    renamed = {node: _pure_twin(node) for graph in graphs for node in graph.nodes if mutates(node)}
    if not all(renamed.values()) or any(map(_shows_a_change, graphs)):
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # It warns of its own code.
            return exported.run_decompositions({})
    for node, twin in renamed.items():
        node.target = twin
    return exported


def mutates(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _pure_twin(node: Node) -> Any:
    """The operator that gives the same result as a new tensor, such as `add` for `add_`, if there is one."""
    name = node.target.overloadpacket.__name__
    examples = [each.meta["val"] for each in (node, *node.all_input_nodes)]
    if not name.endswith("_") or name.startswith(_GIVE_BOOLEANS) or not all(map(torch.is_tensor, examples)):
        return None
    if len({each.dtype for each in examples}) > 1 and name != "masked_fill_":
        return None
    twin_name = name.replace("__i", "__") if name.endswith("__") else name.removesuffix("_")
    return getattr(getattr(torch.ops.aten, twin_name, None), node.target._overloadname, None)


def _shows_a_change(graph: Graph) -> bool:
    """Whether a tensor that is changed is an input, or may share its storage with one that is read afterwards."""
    places = {node: place for place, node in enumerate(graph.nodes)}
    owners: dict[Node, set[Node]] = {}  # For each node, those whose storage it may have.
    for node in graph.nodes:
        storage = {owner for each in _aliased(node) for owner in owners[each]}
        if mutates(node):
            for other in (other for other in owners if owners[other] & storage):
                if other.op == "placeholder" or any(places[user] > places[node] for user in other.users):
                    return True
        owners[node] = storage | {node}
    return False


def _aliased(node: Node) -> list[Node]:
    """The inputs that it may return a view of. A subgraph may return any."""
    if not isinstance(node.target, torch._ops.OpOverload):
        return list(node.all_input_nodes)
    return list(node.all_input_nodes[:1]) if node.target.is_view or mutates(node) else []
