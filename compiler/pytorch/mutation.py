"""Takes the operators that change a tensor in place out of a graph."""

from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Graph, GraphModule, Node


def without_mutation(exported: ExportedProgram) -> ExportedProgram:
    """PyTorch's own way takes as long as the export did. Most graphs need only have such operators renamed."""
    graphs = [module.graph for module in exported.graph_module.modules() if isinstance(module, GraphModule)]
    renamed = {node: _pure_twin(node) for graph in graphs for node in graph.nodes if mutates(node)}
    if not all(renamed.values()) or any(map(_shows_a_change, graphs)):
        return exported.run_decompositions({})
    for node, twin in renamed.items():
        node.target = twin
    return exported


def mutates(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def _pure_twin(node: Node) -> Any:
    name = node.target.overloadpacket.__name__
    twins = getattr(torch.ops.aten, name.replace("__i", "__") if name.endswith("__") else name[:-1], None)
    keeps_type = all(each.meta["val"].dtype == node.meta["val"].dtype for each in node.all_input_nodes)
    if not name.endswith("_") or not (keeps_type or name == "masked_fill_"):
        return None
    return getattr(twins, node.target._overloadname, None)


def _shows_a_change(graph: Graph) -> bool:
    """Whether a tensor that is changed is an input, or shares its storage with one that is read afterwards."""
    places = {node: place for place, node in enumerate(graph.nodes)}
    sharers: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        is_aten = isinstance(node.target, torch._ops.OpOverload)
        first = node.all_input_nodes[:1]
        if mutates(node):
            for other in sharers[first[0]]:
                if other.op == "placeholder" or any(places[user] > places[node] for user in other.users):
                    return True
        may_share = not is_aten or node.target.is_view or mutates(node)
        sharers[node] = sharers[first[0]] if first and may_share else []
        sharers[node].append(node)
    return False
