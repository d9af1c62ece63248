"""From PyTorch modules to an executable."""

import io
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode
from torch.utils._pytree import tree_leaves, tree_map_only

from macgrid.golden.codes import Array
from macgrid.spec.chip import Chip
from macgrid.spec.chip_spec import ChipSpec
from macgrid.spec.errors import MacgridError
from macgrid.spec.parallelism import ALONE, Parallelism

from ..builder import Builder, Shared
from ..constants import digest
from ..linking import Executable, link
from ..operators import missing_error
from ..products import Products
from ..quantization import Formats
from ..signatures import Signature, TensorType
from .graph import Translator, stored_tensors
from .mutation import without_mutation
from .shortcuts import without_shortcuts
from .stacked_experts import plain_experts
from .tensors import ModelTensors, Recipe, as_array, as_tensor, is_literal, numpy_type
from .training import StopAtGradients, TakesGradients, TraceableUpdates, with_plain_gradients

_CAUSE_LINES = 3


class Exported(NamedTuple):
    """A graph, and the values of those of its inputs that are run-time scalars, by their places."""

    program: ExportedProgram
    scalars: Mapping[int, range] = {}


@dataclass(frozen=True)
class Compiled:
    """All that compiling finds. It holds no weight, so it can be cached."""

    executables: list[Executable]
    recipes: dict[str, Recipe]
    literals: dict[str, Array] = field(repr=False)

    def tensors(self, parameters: Mapping[str, Tensor]) -> ModelTensors:
        return ModelTensors(parameters, self.recipes, self.literals)


def export(module: Any, inputs: Any) -> ExportedProgram:
    """One input needs no tuple, and an array may stand for a tensor."""
    if not isinstance(module, torch.nn.Module):
        raise MacgridError(f"the model must be a torch.nn.Module, and not {type(module).__name__}")
    inputs = tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,)
    only_tensors = module.register_forward_hook(lambda _module, _inputs, result: _tensors_in(result))
    with only_tensors, _explained(), torch.no_grad(), _quietly(), plain_experts(module):
        inputs = tree_map_only(Tensor, _own_copy, inputs)  # Inputs with the same example would be traced as one.
        inputs = tree_map_only(np.ndarray, as_tensor, inputs)
        program = _traced(module, inputs)
    for node in program.graph.find_nodes(op="placeholder"):
        if isinstance(node.meta["val"], Tensor) and node.meta["val"].layout != torch.strided:
            raise MacgridError(f"the chip takes no sparse tensors, such as {node.name}; call its to_dense()")
    return program


def _traced(module: torch.nn.Module, inputs: tuple[Any, ...]) -> ExportedProgram:
    examples = tree_map_only(Tensor, Tensor.detach, inputs)

    def export_as_it_is() -> ExportedProgram:
        with StopAtGradients(), TraceableUpdates():
            return torch.export.export(module, examples)

    try:
        return export_as_it_is()
    except TakesGradients:
        return torch.export.export(with_plain_gradients(module, inputs), examples)
    except GuardOnDataDependentSymNode:
        return without_shortcuts(module, export_as_it_is)


def _own_copy(tensor: Tensor) -> Tensor:
    return tensor.clone().requires_grad_(tensor.requires_grad)


def _tensors_in(result: Any) -> list[Tensor]:
    """Objects that PyTorch cannot look into, such as Transformers' caches, are left out."""
    tensors = [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)]
    if not tensors:
        raise MacgridError("the model must return tensors, alone or in tuples, lists or dictionaries")
    return tensors


@contextmanager
def _quietly() -> Iterator[None]:
    """A failed export prints the graph, and a branch on data is logged."""
    disabled = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(disabled)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (MacgridError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).strip().splitlines()[:_CAUSE_LINES])
        raise MacgridError(f"torch.export cannot trace the model: {type(error).__name__}: {cause}") from error


class Described(NamedTuple):
    """The ops of each graph, before they are shared out and linked."""

    builders: dict[str, Builder]
    recipes: dict[str, Recipe]
    literals: dict[str, Array]


def describe_graphs(graphs: Mapping[str, Exported], spec: ChipSpec, formats: Formats) -> Described:
    """They share the constants and the states that have the same names."""
    shared, translator = Shared(), Translator(formats.cache)
    builders = {name: Builder(spec, shared) for name in graphs}
    for name, (program, scalars) in graphs.items():
        with torch.device("cpu"):  # The caller may have made another the default.
            with _explained():
                pure = without_mutation(program)
            translator.translate(pure, Products(builders[name], formats.weights), scalars)
    if translator.missing:
        raise missing_error(translator.missing)
    names = {name for recipe in translator.recipes.values() for name in recipe.ingredients}
    literals = {name: values for name, values in shared.literals.items() if name in names}
    return Described(builders, translator.recipes, literals)


def compile_graphs(
    graphs: Mapping[str, Exported], chip: Chip, formats: Formats, parallel: Parallelism = ALONE
) -> Compiled:
    """One entry for each graph."""
    builders, recipes, literals = describe_graphs(graphs, chip.hardware, formats)
    return Compiled(link(builders, chip, parallel), recipes, literals)


def tensors_digest(tensors: Mapping[str, Tensor]) -> str:
    """Of all about them that compiling looks at. That includes the values of any that is not a parameter."""
    first_names = {id(tensor): name for name, tensor in reversed(list(tensors.items()))}
    parts: list[Any] = []
    for name, tensor in tensors.items():
        values = as_array(tensor) if is_literal(tensor) else None
        parts += [name, first_names[id(tensor)], tensor.shape, tensor.dtype, values]
    return digest(*parts)


def graph_digest(program: ExportedProgram) -> str:
    graphs = [module.graph for module in program.graph_module.modules() if isinstance(module, torch.fx.GraphModule)]
    nodes = [
        (node.name, str(node.target), node.args, node.kwargs, node.meta.get("nn_module_stack"), _types(node))
        for graph in graphs
        for node in graph.nodes
    ]
    examples = [node.meta["val"] for node in program.graph.find_nodes(op="placeholder")]
    strides = [each.stride() for each in examples if isinstance(each, Tensor)]
    tensors = tensors_digest(stored_tensors(program))
    return digest(torch.__version__, str(program.graph_signature), nodes, strides, tensors)


def _types(node: torch.fx.Node) -> list[Any]:
    examples = tree_leaves(node.meta.get("val"))
    return [(each.shape, each.dtype) if isinstance(each, Tensor) else each for each in examples]


def user_inputs(program: ExportedProgram) -> dict[str, Any]:
    """By name: a tensor without values, or the value that was built in."""
    specs, nodes = program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder")
    pairs = zip(specs, nodes, strict=True)
    return {node.name: node.meta["val"] for spec, node in pairs if spec.kind == InputKind.USER_INPUT}


def signature(program: ExportedProgram) -> Signature:
    """Of the tensors alone. Outputs have no names of their own, so they are numbered."""
    specs, results = program.graph_signature.output_specs, program.graph.output_node().args[0]
    nodes = [node for spec, node in zip(specs, results, strict=True) if spec.kind == OutputKind.USER_OUTPUT]
    examples = [node.meta["val"] for node in nodes if isinstance(node, torch.fx.Node)]
    tensors = (each for each in examples if isinstance(each, Tensor))
    outputs = {f"output_{number}": each for number, each in enumerate(tensors)}
    return Signature(_tensor_types(user_inputs(program)), _tensor_types(outputs))


def _tensor_types(examples: Mapping[str, Any]) -> list[TensorType]:
    tensors = {name: each for name, each in examples.items() if isinstance(each, Tensor)}
    return [TensorType(name, tuple(each.shape), numpy_type(each.dtype)) for name, each in tensors.items()]


def input_flattener(program: ExportedProgram) -> Callable[[Sequence[Any]], list[Any]]:
    """From a call's arguments to an array for each tensor, in the examples' order, whatever that of a dictionary."""
    structure, examples = program.call_spec.in_spec.child(0), user_inputs(program)

    def flatten(inputs: Sequence[Any]) -> list[Any]:
        try:
            leaves = structure.flatten_up_to(tuple(inputs))
        except ValueError:
            raise MacgridError(
                f"the program takes {structure.num_children} inputs, in the tuples, lists and dictionaries that the "
                "examples had"
            ) from None
        arrays = []
        for (name, example), given in zip(examples.items(), leaves, strict=True):
            if isinstance(example, Tensor):
                arrays.append(as_array(given) if isinstance(given, Tensor) else given)
            elif type(given) is not type(example) or given != example:
                raise MacgridError(f"the input {name!r} was compiled as {example!r}; compile again for another value")
        return arrays

    return flatten
