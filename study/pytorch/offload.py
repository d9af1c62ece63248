"""Catches PyTorch's operators below autograd, and runs their products on a target."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes, _get_current_dispatch_mode_stack
from torch.utils._pytree import tree_leaves, tree_map_only

from macgrid.golden.codes import Array
from macgrid.spec.arithmetic import Arithmetic
from macgrid.spec.errors import MacgridError, warn

from ..accuracy import format_errors, relative_error, typical_errors
from ..target import Target
from ..trace import HostProduct, Trace
from ..workload import Cost, Layer
from .modules import Modules
from .operators import MAY_MULTIPLY, OPERATORS

_WITHOUT_PRODUCTS = ("prim", "prims", "profiler", "c10d")  # Libraries beside aten. What any other does, we cannot see.


class Offload(TorchDispatchMode):
    """Tensors on the meta device have no values, and their products are only counted.

    `formats` are the arithmetics to compare on a sample of each product. Unlike the patterns of `host`, those of
    `also_host` need not match anything. Entered again, it adds to the same trace.
    """

    supports_higher_order_operators = True

    def __init__(
        self,
        target: Target,
        host: Iterable[str] = (),
        formats: Iterable[Arithmetic] = (),
        also_host: Iterable[str] = (),
    ) -> None:
        super().__init__()
        self.target, self.formats, self._unmatched = target, tuple(formats), list(host)
        self.host = (*self._unmatched, *also_host)
        self.trace, self.modules = Trace(target), Modules()
        self.layers: list[Layer] = []
        self.phase = "forward"
        self._cost, self._exits = cache(target.cost), ExitStack()

    def __enter__(self) -> Trace:
        if any(isinstance(mode, Offload) for mode in _get_current_dispatch_mode_stack()):
            raise MacgridError("offload blocks cannot be nested; close the outer one first")
        self._exits.enter_context(_without_fused_kernels())
        self._exits.enter_context(self.modules.watching())
        super().__enter__()
        return self.trace

    def __exit__(self, *error: Any) -> None:
        with self._exits:
            super().__exit__(*error)
        while self._unmatched and not error[0]:
            pattern = self._unmatched.pop()
            if not any(fnmatchcase(name, pattern) for name in self.modules.names):
                warn(f"no module matches {pattern!r}, so that kept nothing on the host")

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "overloadpacket", func).__name__
        operator = OPERATORS.get(name.removesuffix("_")) if func.namespace == "aten" else None
        if operator is None and is_composite(func):  # Autograd takes these apart, but inference mode skips it.
            super().__enter__()
            try:
                return func.decompose(*args, **kwargs)
            finally:
                super().__exit__(None, None, None)
        foreign = func.namespace not in ("aten", *_WITHOUT_PRODUCTS)
        if not (operator or foreign or MAY_MULTIPLY.search(name)):
            return func(*args, **kwargs)

        tensors = [each for each in tree_leaves(args) if isinstance(each, Tensor)]
        reason = self._reason_to_stay(tensors, name) if operator else "macgrid cannot take this operator apart"
        # PyTorch is left to refuse mixed dtypes, and to return a product of nothing.
        alike = len({each.dtype for each in tensors if each.is_floating_point()}) <= 1 or "dtype" in str(func)
        if operator and not reason and alike and all(each.numel() for each in tensors):
            return self._run(func, operator, args, kwargs)
        if reason:
            shapes = tuple(() if each.is_nested else tuple(each.shape) for each in tensors)
            op = f"{func.namespace}::{name}" if foreign else name
            self.trace.host.append(HostProduct(self.modules.current, op, self._phase, shapes, reason))
        return func(*args, **kwargs)

    @property
    def _phase(self) -> str:
        return "backward" if self.modules.in_backward else self.phase

    def _reason_to_stay(self, tensors: list[Tensor], name: str) -> str | None:
        module, arithmetic = self.modules.current, self.target.arithmetic
        for pattern in self.host:
            if fnmatchcase(module, pattern) or fnmatchcase(module, f"{pattern}.*"):
                return f"its module matches {pattern!r}"
        for tensor in tensors[: 2 if name == "_grouped_mm" else None]:
            if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
                return "an operand is sparse, nested or packed"
            if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
                return f"an operand is a {type(tensor).__name__}"
            if tensor.is_complex():
                return "its operands are complex"
        if not tensors[0].is_floating_point():
            factors = zip(tensors[-2:], (arithmetic.a, arithmetic.b), strict=True)
            if not arithmetic.is_integer or len(tensors) > 2 or not all(_fits(x, fmt) for x, fmt in factors):
                return f"its operands are integers that {arithmetic.name} cannot be trusted to multiply exactly"
        return None

    def _run(self, func: Any, operator: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        name = func.overloadpacket.__name__
        out = args[0] if name.endswith("_") else kwargs.get("out")
        options = {key: value for key, value in kwargs.items() if key != "out"}
        with _disable_current_modes():
            # PyTorch's own checks, shapes and dtypes. Its check of grouped products is a GPU's, which wants BF16.
            grouped = name == "_grouped_mm"
            outline = tree_map_only(Tensor, partial(_outline, as_bf16=grouped), (args, options))
            expected = getattr(torch.ops.aten, name.removesuffix("_"))(*outline[0], **outline[1])
            results = operator(partial(self._multiply, name), expected, *args, **options)
            if isinstance(results, tuple):
                return tuple(None if x is None else _laid_out(x.to(args[0].dtype), args[1:3]) for x in results)
            result = _laid_out(
                results.reshape(expected.shape).to(args[0].dtype if grouped else expected.dtype), args[:2]
            )
            return result if out is None else out.resize_(result.shape).copy_(result)

    def _multiply(self, op: str, a: Tensor, b: Tensor, c: Tensor | None, *, border_rows: int = 0) -> Tensor:
        if b.ndim == 3 and len(b) > 1 and b.stride(0) == 0 and c is None:  # One B for the whole stack is one product.
            d = self._multiply(op, a.flatten(0, 1), b[0], None, border_rows=len(a) * border_rows)
            return d.reshape(*a.shape[:2], -1)
        (m, k), n, stack = a.shape[-2:], b.shape[-1], a.shape[:-2]
        turned = [min(x.shape[-2:]) > 1 and 0 < x.stride(-2) < x.stride(-1) for x in (a, b)]
        shape = Layer("", m, n, k, 1, c is not None, (turned[0], turned[1]))
        layer = replace(
            shape, name=self.modules.current, count=stack.numel(), phase=self._phase, op=op, border_rows=border_rows
        )
        self.layers.append(layer)
        if a.is_meta:
            self.trace.add(layer, op, self._cost(shape) * layer.count, None, typical_errors(k, self.formats))
            d = a.new_empty((*stack, m, n))
        else:
            try:
                d = self._multiply_values(op, layer, a, b, c).reshape(*stack, m, n).to(a.device)
            except MacgridError as error:
                raise type(error)(f"in {layer.name or 'a product'} ({op}, {m}x{n}x{k}): {error}") from None
        return d

    def _multiply_values(self, op: str, layer: Layer, a: Tensor, b: Tensor, c: Tensor | None) -> Tensor:
        lefts, rights = _stack(a), _stack(b)
        addends = None if c is None else np.broadcast_to(_stack(c), (layer.count, c.shape[-2], layer.n))
        wide = lefts.dtype if a.is_floating_point() else np.dtype(np.int64)
        d, cost = np.empty((layer.count, layer.m, layer.n), wide), Cost()
        with np.errstate(all="ignore"):
            for index, pair in enumerate(zip(lefts, rights, strict=True)):
                d[index], each = self.target.multiply(*pair, None if addends is None else addends[index])
                cost += each
            exact = np.matmul(lefts, rights, dtype=wide) + (0 if addends is None else addends)
        errors = format_errors(lefts[0], rights[0], self.formats) if self.formats else {}
        self.trace.add(layer, op, cost, relative_error(d, exact), errors)
        return torch.from_numpy(d)


def _stack(tensor: Tensor) -> Array:
    """As a stack of matrices. Floats narrower than float32 become that, which is exact."""
    narrow = tensor.is_floating_point() and tensor.itemsize < 4
    values: Array = (tensor.float() if narrow else tensor).numpy(force=True)
    return values[None] if values.ndim == 2 else values


def _laid_out(result: Tensor, operands: Iterable[Tensor]) -> Tensor:
    """A convolution's result has its channels last if an operand has."""
    formats = {suggest_memory_format(each) for each in operands if each.ndim == result.ndim} - {torch.contiguous_format}
    return result.clone(memory_format=formats.pop()) if formats else result.contiguous()


def _outline(tensor: Tensor, as_bf16: bool) -> Tensor:
    if as_bf16 and tensor.is_floating_point():
        rows = torch.empty(*tensor.shape[:-1], tensor.shape[-1] + -tensor.shape[-1] % 8, device="meta").bfloat16()
        return rows[..., : tensor.shape[-1]]
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")


def _fits(tensor: Tensor, fmt: Any) -> bool:
    return tensor.is_meta or not tensor.numel() or fmt.least <= int(tensor.min()) <= int(tensor.max()) <= fmt.largest


@cache
def is_composite(func: Any) -> bool:
    keys = torch._C.DispatchKey
    return func.namespace not in ("prim", "higher_order") and bool(
        func.has_kernel_for_dispatch_key(keys.CompositeImplicitAutograd)
        and not func.has_kernel_for_dispatch_key(keys.CPU)
    )


@contextmanager
def _without_fused_kernels() -> Iterator[None]:
    """Fused attention, transformer layers, LSTMs and compiled code hide their products."""
    fast_path, onednn = torch.backends.mha.get_fastpath_enabled(), torch.backends.mkldnn.enabled
    torch.backends.mha.set_fastpath_enabled(False)
    torch.backends.mkldnn.enabled = False
    try:
        with sdpa_kernel(SDPBackend.MATH), torch.compiler.set_stance("force_eager"):
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)
        torch.backends.mkldnn.enabled = onednn
