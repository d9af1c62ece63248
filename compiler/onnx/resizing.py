"""Resizing. Along each axis, every new element is a weighted sum of a few old ones, at places that are known."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from macgrid.golden.codes import Array

from ..builder import Unsupported
from ..indexing import take
from ..values import Value
from .call import Call, check, translates

_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_RADII = {"linear": 1, "cubic": 2}


@translates("Resize Upsample")
def _resize(
    call: Call,
    x: Value,
    mode: str,
    roi: Sequence[float] = (),
    scales: Sequence[float] = (),
    sizes: Sequence[int] = (),
    axes: Sequence[int] = (),
    coordinate_transformation_mode: str = "asymmetric",
    nearest_mode: str | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    cubic_coeff_a: float = -0.75,
    antialias: int = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
) -> Value:
    """The defaults are how versions before 11 worked."""
    check(mode == "nearest" or mode in _RADII, f"{mode!r} is no mode")
    if mode != "nearest" and not x.is_float:
        raise Unsupported("it interpolates integers")
    axes = axes or range(len(x.shape))
    if sizes:
        scales = [size / x.shape[axis] for size, axis in zip(sizes, axes, strict=True)]
        if keep_aspect_ratio_policy != "stretch":
            scales = [(min if keep_aspect_ratio_policy == "not_larger" else max)(scales)] * len(axes)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    spans = zip(roi[: len(axes)], roi[len(axes) :], strict=True) if crops else [(0.0, 1.0)] * len(axes)
    is_inside = np.ones((), bool)
    for axis, scale, span in zip(axes, scales, spans, strict=True):
        size, count = x.shape[axis], call.shape[axis]
        exact_count = count if sizes and keep_aspect_ratio_policy == "stretch" else size * scale
        places = _places(coordinate_transformation_mode, size, count, exact_count, span)
        axes_after = (1,) * (len(x.shape) - 1 - axis % len(x.shape))
        is_inside = is_inside & ((places >= 0) & (places <= size - 1)).reshape(-1, *axes_after)
        if mode == "nearest":
            rounding = _ROUNDINGS[nearest_mode or ("floor" if scale >= 1 else "ceil")]
            x = take(call.builder, x, axis, rounding(places).clip(0, size - 1).astype(int))
            continue
        kernel = _triangle if mode == "linear" else partial(_cubic, a=cubic_coeff_a)
        stretch = max(1, 1 / scale) if antialias else 1
        radius = math.ceil(_RADII[mode] * stretch)
        taps = np.floor(places).astype(int) + np.arange(1 - radius, radius + 1)[:, None]
        weights = kernel(np.abs(taps - places) / stretch)
        if exclude_outside:
            weights *= (taps >= 0) & (taps < size)
        weights /= np.where(weights.any(axis=0), weights.sum(axis=0), 1)
        x = _weighted_sum(call, x, axis, taps.clip(0, size - 1), weights.reshape(*taps.shape, *axes_after))
    return call.where(call.known(is_inside), x, call.cast(extrapolation_value, x.is_float)) if crops else x


def _places(mode: str, size: int, count: int, exact_count: float, span: tuple[float, float]) -> Array:
    """Where each of the `count` new elements lies among the `size` old ones. Scaling gave `exact_count`."""
    new = np.arange(count)
    centres = (new + 0.5) * size / exact_count - 0.5
    start, end = span
    match mode:
        case "half_pixel":
            return centres
        case "half_pixel_symmetric":
            return centres + size / 2 * (1 - count / exact_count)
        case "pytorch_half_pixel":
            return centres if count > 1 else np.zeros(1)
        case "tf_half_pixel_for_nn":
            return centres + 0.5
        case "asymmetric":
            return new * size / exact_count
        case "align_corners" | "tf_crop_and_resize" if count > 1:
            return start * (size - 1) + new * (end - start) * (size - 1) / (count - 1)
        case "align_corners":
            return np.zeros(1)
        case "tf_crop_and_resize":
            return np.full(1, (start + end) / 2 * (size - 1))
    raise ValueError(f"{mode!r} is no transformation of coordinates")


def _triangle(distances: Array) -> Array:
    return np.asarray(np.maximum(0, 1 - distances))


def _cubic(distances: Array, a: float) -> Array:
    """Keys's kernel."""
    near, far = np.polyval([a + 2, -a - 3, 0, 1], distances), a * np.polyval([1, -5, 8, -4], distances)
    return np.select([distances <= 1, distances < 2], [near, far])


def _weighted_sum(call: Call, x: Value, axis: int, taps: Array, weights: Array) -> Value:
    x = call.builder.computed(x)
    terms = [
        call.compute("mul", take(call.builder, x, axis, own_taps), call.known(own_weights))
        for own_taps, own_weights in zip(taps, weights, strict=True)
        if own_weights.any()
    ]
    return reduce(partial(call.compute, "add"), terms)
