"""`torch.export` cannot follow autograd. So a module that takes gradients is first traced into one that does not."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils.stateless import _reparametrize_module
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map_only, tree_unflatten

from macgrid.spec.errors import MacgridError

from .decomposition import without_cpu_kernels
from .gradients import decompositions

_DIFFERENTIATE = (torch.autograd.grad, torch.autograd.backward, Tensor.backward)


class TakesGradients(BaseException):
    """No error, so that no handler on the way takes it for one."""


class StopAtGradients(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        transforms = torch._C._functorch.get_interpreter_stack() or ()
        if func in _DIFFERENTIATE or any(each.key().name in ("Grad", "Jvp") for each in transforms):
            raise TakesGradients
        return func(*args, **(kwargs or {}))


class TraceableUpdates(TorchFunctionMode):
    """Spells the usual ways to update parameters in operators that a trace sees, and that take one tensor at a time."""

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if func == Tensor.data.__get__:
            return args[0].detach()
        if func == Tensor.data.__set__:
            args[0].detach().copy_(args[1].detach())
            return None
        if (name := getattr(func, "__name__", "")).startswith("_foreach_"):
            columns = [each if isinstance(each, list | tuple) else [each] * len(args[0]) for each in args]
            method = getattr(Tensor, name.removeprefix("_foreach_"))
            return [method(*own, **(kwargs or {})) for own in zip(*columns, strict=True)]
        if func is Tensor.addcdiv_ and isinstance(factor := (kwargs or {}).get("value"), Tensor):
            return args[0].add_(factor * args[1] / args[2])
        return func(*args, **(kwargs or {}))


class _Traced(torch.nn.Module):
    """Runs a graph on the tensors of a module, on those of its optimizers, and on the tensors among its inputs."""

    def __init__(self, graph: GraphModule, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.run = graph.forward  # As a submodule, it would hide its constants from the export.
        self.names = [name.replace(".", "_") + f"_{number}" for number, name in enumerate(tensors)]
        for name, tensor in zip(self.names, tensors.values(), strict=True):
            if isinstance(tensor, torch.nn.Parameter):
                self.register_parameter(name, tensor)
            else:
                self.register_buffer(name, tensor)

    def forward(self, *inputs: Any) -> Any:
        return self.run([getattr(self, name) for name in self.names], _tensors(inputs))


def _tensors(nested: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, Tensor)]


def with_plain_gradients(module: torch.nn.Module, inputs: tuple[Any, ...]) -> torch.nn.Module:
    """The same step, in which the backward pass is ordinary operators. Every `grad` starts as None."""
    own = dict(module.named_parameters()) | dict(module.named_buffers())
    optimizers = {optimizer: _state_of(optimizer) for optimizer in _optimizers(module)}
    kept = _tensors([list(state.values()) for state in optimizers.values()])
    tensors = own | {f"optimizer_{number}": each for number, each in enumerate(kept)}
    leaves, structure = tree_flatten(inputs)

    def step(stand_ins: list[Tensor], given: list[Tensor]) -> Any:
        twins = dict(zip(tensors.values(), stand_ins, strict=True))
        waiting = iter(given)
        arguments = tree_unflatten(tree_map_only(Tensor, lambda _: next(waiting), leaves), structure)
        latest = {name: twins[tensor] for name, tensor in own.items()}
        with ExitStack() as stack:
            stack.enter_context(_reparametrize_module(module, latest, tie_weights=True))
            stack.enter_context(register_optimizer_step_pre_hook(_check_traced))
            for optimizer, state in optimizers.items():
                stack.enter_context(_working_on(optimizer, state, twins))
            stack.enter_context(TraceableUpdates())
            results = [each.detach() for each in _tensors(module(*arguments))]
        for name, tensor in own.items():
            if latest[name] is not twins[tensor]:  # The module assigned another tensor to it.
                twins[tensor].detach().copy_(latest[name].detach())
        return results

    def trace() -> GraphModule:
        examples = [each.detach().requires_grad_(each.requires_grad) for each in tensors.values()]
        tracer = make_fx(step, decompositions(), tracing_mode="fake", _allow_non_fake_inputs=True)
        # While PyTorch compiles, its optimizers keep their count of steps in a tensor.
        with sdpa_kernel(SDPBackend.MATH), without_cpu_kernels(), torch.compiler._compile_session_context():
            return tracer(examples, _tensors(inputs))

    try:
        with torch.enable_grad():
            return _Traced(trace(), tensors)
    except RuntimeError as error:
        if "in-place operation" not in str(error):
            raise
    with torch.no_grad():  # It updates its parameters as if its caller had turned gradients off.
        return _Traced(trace(), tensors)


def _optimizers(module: torch.nn.Module) -> list[Optimizer]:
    attributes = [each for part in module.modules() for name, each in vars(part).items() if not name.endswith("_hooks")]
    return list(dict.fromkeys(each for each in tree_leaves(attributes) if isinstance(each, Optimizer)))


def _check_traced(optimizer: Optimizer, *_: Any) -> None:
    """Its step would otherwise do nothing, as the real parameters get no gradients."""
    if not all(is_fake(each) for group in optimizer.param_groups for each in group["params"]):
        raise MacgridError("keep the optimizer, and all that it updates, in attributes of the module")


def _state_of(optimizer: Optimizer) -> dict[Tensor, dict[str, Any]]:
    """What it has for each parameter. What its first step would make is there already, as zeros."""
    state = {}
    for group in optimizer.param_groups:
        for parameter in group["params"]:
            if optimizer.state.get(parameter):
                state[parameter] = optimizer.state[parameter]
            elif parameter.requires_grad:
                state[parameter] = {
                    name: torch.zeros_like(parameter if each.ndim else each, requires_grad=False)
                    for name, each in _first_state(optimizer, group).items()
                }
    return state


def _first_state(optimizer: Optimizer, group: dict[str, Any]) -> dict[str, Tensor]:
    """Found by a step on a parameter of zeros."""
    probe, parameter = copy.copy(optimizer), torch.zeros(1, device="cpu", requires_grad=True)
    parameter.grad = torch.zeros(1, device="cpu")
    probe.param_groups, probe.state = [group | {"params": [parameter]}], defaultdict(dict)
    if not (group.get("momentum") and group.get("dampening")) and "line_search_fn" not in group:
        probe.step()
        state: dict[str, Tensor] = probe.state[parameter]
        if all(isinstance(each, Tensor) and (name == "step" or not each.any()) for name, each in state.items()):
            return state
    raise MacgridError(
        f"the first step of this {type(optimizer).__name__} differs from the others; take that one in PyTorch, and "
        "then compile"
    )


@contextmanager
def _working_on(
    optimizer: Optimizer, state: Mapping[Tensor, dict[str, Any]], twins: Mapping[Tensor, Tensor]
) -> Iterator[None]:
    def twin(tensor: Tensor) -> Tensor:
        return twins.get(tensor, tensor)

    before = optimizer.param_groups, optimizer.state
    plain = {"foreach": False, "fused": False}
    optimizer.param_groups = [tree_map_only(Tensor, twin, group) | plain for group in optimizer.param_groups]
    optimizer.state = defaultdict(dict, {twin(key): tree_map_only(Tensor, twin, each) for key, each in state.items()})
    try:
        yield
    finally:
        optimizer.param_groups, optimizer.state = before
