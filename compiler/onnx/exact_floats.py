"""Products of 8-bit integers with zero points, on a matrix unit of floats."""

from collections.abc import Sequence

from onnx import TensorProto

from ..exact import exact_convolution, exact_product
from ..values import Value
from ..windows import Window
from .call import Call, Scaled, Tensor


def multiply_codes(call: Call, a: Scaled, b: Scaled) -> Value:
    """a[..., m, k] · b[..., k, n], without their scales."""
    left, right = _centred(call, a), _centred(call, b)
    return exact_product(call.builder, call.value(left), call.value(right), right.array)


def convolve_codes(call: Call, x: Scaled, w: Scaled, axes: Sequence[Window]) -> Value:
    images, filters = _centred(call, x), _centred(call, w)
    return exact_convolution(call.builder, call.value(images), call.value(filters), filters.array, axes)


def _centred(call: Call, factor: Scaled) -> Tensor:
    return call.apply("Sub", *(call.apply("Cast", each, to=TensorProto.FLOAT) for each in (factor.codes, factor.zero)))
