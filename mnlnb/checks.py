"""Input checks. Compiled code does not check bounds, so everything passes through here first."""

import math
import numbers
import os
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]  # of floats
Indices = NDArray[np.int64]
Shape = tuple[int | str, ...]  # a number fixes an axis; a name such as "d" leaves it free

_INDEX, _UNSIGNED = np.dtype(np.int64), np.dtype(np.uint64)
LARGEST_ENTRY = 1e100  # squares and their sums must not overflow
LARGEST_ARRAY = 2 * 2**30  # bytes
SMALL = 2**22  # entries: up to this, an array needs no thought about memory


def shaped(
    name: str,
    value: ArrayLike,
    shape: Shape | None,
    kinds: str = "fiub",
    what: str = "real numbers",
) -> NDArray[Any]:
    """`value` as an array whose shape fits and whose dtype is of one of NumPy's `kinds`."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{name} must be a rectangular array: {error}") from None
    if array.dtype.kind not in kinds:
        if array.size:
            raise ValueError(f"{name} must hold {what}, not {array.dtype}")
        array = np.empty(array.shape, bool)  # such as [], which converts to any kind
    if shape is None or array.shape == shape:
        return array
    if array.ndim != len(shape) or any(
        want != got for want, got in zip(shape, array.shape, strict=True) if isinstance(want, int)
    ):
        wanted = ", ".join(map(str, shape)) + "," * (len(shape) == 1)
        raise ValueError(f"{name} must have shape ({wanted}), not {array.shape}")
    return array


def refuse_where(name: str, array: NDArray[Any], bad: NDArray[np.bool_], rule: str) -> None:
    """Raise on the first entry of `array` that is marked `bad`."""
    if bad.any():
        where = [int(i) for i in np.unravel_index(bad.argmax(), bad.shape)]
        raise ValueError(f"{name}{where or ''} is {array[tuple(where)]}, but {rule}")


def _converted(name: str, array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """A view may stand for far more entries than it stores, so a copy is sized up first."""
    if array.size > SMALL and not (array.dtype == dtype and array.flags.c_contiguous):
        repeats = 0 in array.squeeze().strides
        (fits_in_memory if repeats else has_room)(name, *array.shape)
    return array.astype(dtype, order="C", copy=False)


def floats(name: str, value: ArrayLike, shape: Shape | None = None) -> Array:
    """A C-ordered array of finite floats."""
    array = shaped(name, value, shape)
    if array.size <= SMALL:  # argmax is the quicker to call, but it copies a read-only array
        array = array.astype(float, order="C", copy=False)
        ends = (array.item(array.argmin()), array.item(array.argmax())) if array.size else (0, 0)
    else:
        array = _converted(name, array, np.dtype(float))
        ends = array.min(), array.max()
    if not (ends[0] >= -LARGEST_ENTRY and ends[1] <= LARGEST_ENTRY):  # both forms give any NaN
        rule = f"must be finite (no NaN) and at most {LARGEST_ENTRY:g} in size"
        refuse_where(name, array, ~(np.abs(array) <= LARGEST_ENTRY), rule)
    return array


def unit_interval(name: str, value: ArrayLike, shape: Shape | None = None) -> Array:
    """An array of floats in [0, 1]."""
    array = floats(name, value, shape)
    refuse_where(name, array, (array < 0) | (array > 1), "must lie in [0, 1]")
    return array


def weights(name: str, value: ArrayLike | None, count: int) -> Array:
    """Non-negative floats, (count,), which are all 1 if none are given."""
    array = np.ones(count) if value is None else floats(name, value, (count,))
    refuse_where(name, array, array < 0, "must not be negative")
    return array


def unit_sums(name: str, array: Array) -> Array:
    """The sums on the last axis, which must be 1 up to rounding."""
    totals = array.sum(axis=-1)
    refuse_where(f"the sum of {name}", totals, abs(totals - 1) > 1e-6, "must be 1")
    return totals


def indices(name: str, value: ArrayLike, shape: Shape, limit: int) -> Indices:
    """An array of integers in [0, limit)."""
    array: Any = value  # an episode makes three of these calls, mostly on arrays that are ready
    ready = type(array) is np.ndarray and array.dtype == _INDEX and array.shape == shape
    if not ready or array.size > SMALL:
        array = _converted(name, shaped(name, value, shape, "iub", "integers"), _INDEX)
    unsigned = array.view(_UNSIGNED)  # negatives wrap round, so one comparison tests both ends
    if array.size and unsigned.item(unsigned.argmax()) >= limit:
        refuse_where(name, array, unsigned >= limit, f"must lie in 0..{limit - 1}")
    return array


def integer(name: str, value: Any, least: int = 1) -> int:
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
    return int(value)


def positive(name: str, value: Any, *, or_zero: bool = False, or_inf: bool = False) -> float:
    number = float(value) if isinstance(value, (float, numbers.Real)) else math.nan
    if 0 < number <= LARGEST_ENTRY or (or_zero and number == 0) or (or_inf and number == math.inf):
        return number
    sign = "non-negative" if or_zero else "positive"
    raise ValueError(f"{name} must be a {sign} number up to {LARGEST_ENTRY:g}, not {value!r}")


def probability(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 < float(value) < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, not {value!r}")
    return float(value)


def fits_in_memory(name: str, *shape: int, copies: int = 1) -> None:
    """Refuse an array of floats before it is allocated. The work needs `copies` of that size."""
    if 8 * math.prod(map(int, shape)) > LARGEST_ARRAY:
        raise _too_large(name, shape, 1, f"the limit of {LARGEST_ARRAY >> 20:,} MiB for one array")
    has_room(name, *shape, copies=copies)


def has_room(name: str, *shape: int, copies: int = 1) -> None:
    """The same for work in proportion to the caller's own data, which only the machine limits."""
    if (entries := copies * math.prod(map(int, shape))) <= SMALL:
        return
    fits = not hasattr(os, "sysconf") or (
        8 * entries <= os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    )
    try:
        np.empty(entries if fits else 0)  # never touched, so it only asks the system
    except (MemoryError, ValueError):
        fits = False
    if not fits:
        raise _too_large(name, shape, copies, "the memory that this process can have")


def _too_large(name: str, shape: tuple[int, ...], copies: int, limit: str) -> ValueError:
    shape = tuple(map(int, shape))
    size = 8 * copies * math.prod(shape) >> 20
    work = " with its working copies" if copies > 1 else ""
    return ValueError(f"{name} of shape {shape} would take {size:,} MiB{work}, past {limit}")
