"""From an array as a user gives it to the words of one format."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from macgrid.spec.errors import MacgridError, warn
from macgrid.spec.formats import Format

from .codes import Array, encode, round_to_grid
from .pieces import compact, pieces


def numbers(name: str, given: ArrayLike) -> Array:
    """The array, if it holds real numbers and at least one."""
    try:
        values = np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise MacgridError(f"{name} is not an array of numbers: {error}") from error
    if values.dtype.kind == "c":
        raise MacgridError(f"{name} is complex; multiply its real and imaginary parts separately")
    if values.dtype.kind not in "biuf" and values.dtype.type.__module__ != "ml_dtypes":
        raise MacgridError(f"{name} has dtype {values.dtype}; give it as integers or floats")
    if values.size == 0:
        raise MacgridError(f"{name} is empty: its shape is {values.shape}")
    if np.ma.is_masked(given):
        raise MacgridError(f"{name} has masked elements; fill them first")
    return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder())


def matrix(name: str, given: ArrayLike) -> Array:
    values = numbers(name, given)
    if values.ndim != 2:
        raise MacgridError(f"{name} must be a matrix, but its shape is {values.shape}; reshape it to two axes")
    return values


def widen(values: Array) -> Array:
    """Integers as a NumPy integer type, and floats as float64."""
    if values.dtype.kind in "iu":
        return values
    if values.dtype.kind == "b" or "int" in values.dtype.name:
        return values.astype(np.int8)
    with np.errstate(invalid="ignore", over="ignore"):
        wide = values.astype(np.float64)
        if values.dtype.itemsize > 8:  # Round a long double to odd, so that the next rounding is as if the only one.
            nudged = np.nextafter(wide, np.where(values > wide, np.inf, -np.inf))
            wide = np.where((values != wide) & (wide.view(np.int64) & 1 == 0), nudged, wide)
    return wide


def as_float64(values: Array) -> Array:
    return widen(values).astype(np.float64, copy=False)


def holds_floats(values: Array) -> bool:
    return values.dtype.kind != "b" and "int" not in values.dtype.name


def require_fit(name: str, values: Array, fmt: Format) -> None:
    if values.min().item() < fmt.least or values.max().item() > fmt.largest:
        wide = np.atleast_1d(values.astype(np.float64))
        outside = np.argwhere((wide < fmt.least) | (wide > fmt.largest))
        raise MacgridError(
            f"{name} holds {np.atleast_1d(values)[tuple(outside[0])]} at {outside[0].tolist()} ({len(outside):,} such "
            f"in all), outside {fmt.name}'s range of {fmt.least:.10g} to {fmt.largest:.10g}; choose a wider format"
            + (", or give floats to have them quantised" if fmt.is_integer and name != "C" else "")
        )


def is_native(values: Array, fmt: Format) -> bool:
    return values.dtype.name == fmt.native_name and values.dtype.isnative


def float_words(name: str, values: Array, fmt: Format) -> Array:
    """The format's own dtype bit for bit, and any other rounded once, to nearest even."""
    if is_native(values, fmt):
        return np.asarray(values.view(fmt.code_dtype) & (1 << fmt.bits) - 1)
    if (
        values.dtype == np.float32
        and fmt.native_name
        and fmt.least <= values.min(initial=0) <= values.max(initial=0) <= fmt.largest
    ):
        return values.astype(fmt.dtype).view(fmt.code_dtype)  # The same rounding, many times sooner.
    if values.size == 0:
        return np.empty(values.shape, fmt.code_dtype)
    if not holds_floats(values):
        require_fit(name, widen(values), fmt)
    flat = values if values.ndim == 2 else values.reshape(1, -1)
    return rounded_words(name, flat.shape, lambda rows, cols: flat[rows, cols], fmt).reshape(values.shape)


def rounded_words(name: str, shape: tuple[int, ...], piece: Callable[[slice, slice], Array], fmt: Format) -> Array:
    """The words of the matrix whose values `piece` gives, with one warning for each kind of loss."""
    words, inexact, overflowed = np.empty(shape, fmt.code_dtype), 0, 0
    for rows, cols in pieces(shape):
        wide = widen(piece(rows, cols))
        integers = wide.dtype.kind != "f"
        if integers:
            wide = widen(wide.astype(np.longdouble)) if wide.itemsize == 8 else wide.astype(np.float64)
        if fmt.specials == "none" and np.isnan(wide).any():
            raise MacgridError(f"{name} holds NaN, which {fmt.name} lacks; remove it, or choose another format")
        rounded = round_to_grid(wide, fmt)
        if integers:
            inexact += int(np.count_nonzero(rounded != wide))
        too_large = (np.abs(rounded) > fmt.largest) & (np.isfinite(wide) | (fmt.specials != "ieee"))
        overflowed += int(np.count_nonzero(too_large))
        words[rows, cols] = encode(rounded, fmt)
    if inexact:
        warn(f"{inexact:,} of the integers in {name} need more bits than {fmt.name} has, and were rounded")
    if overflowed:
        became = {"ieee": "Inf", "nan": "NaN", "fnuz": "NaN", "none": f"±{fmt.largest:g}"}[fmt.specials]
        warn(
            f"{overflowed:,} of the values in {name} overflow {fmt.name} (largest {fmt.largest:g}) and became {became}"
        )
    return words


def require_finite(name: str, values: Array) -> None:
    distinct = np.atleast_2d(compact(values))
    if not all(np.isfinite(widen(distinct[piece])).all() for piece in pieces(distinct.shape)):
        values = widen(values)
        finite = np.isfinite(values)
        where = tuple(int(index) for index in np.argwhere(~finite)[0])
        raise MacgridError(
            f"{name} holds {values[where]} at {list(where)} ({(~finite).sum():,} such in all), "
            "which cannot be quantised; remove it, or choose a floating-point arithmetic"
        )
