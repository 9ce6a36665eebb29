"""The slow path of interval arithmetic: NaNs, infinities and overflow, computed on endpoints."""

import itertools
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from mmacheck.model import ElementType
from mmacheck.numerics.formats import Array, FloatFormat
from mmacheck.reference.interpreter.values import IntervalTensor


class IeeeOperation(NamedTuple):
    """A function that propagates NaN and takes its extremes at the endpoints of its operands."""

    function: Callable[..., Array]
    operands: Sequence[IntervalTensor]


def has_infinity(element: ElementType) -> bool:
    """Return whether overflow gives infinity. In types of 8 bits or fewer it varies by chip."""
    return element.bits > 8


def has_nan(element: ElementType) -> bool:
    return element.bits >= 8


def from_endpoints(low: Array, high: Array, element: ElementType) -> IntervalTensor:
    """Return the intervals [`low`, `high`]. Two NaN endpoints require a NaN."""
    if np.array_equal(low, high):
        return IntervalTensor(low, element)
    middle = low / 2 + high / 2
    error_bound = np.maximum(high - middle, middle - low)
    # The larger endpoint can absorb the smaller, as in [-32768, 1e33], so round outward.
    is_short = (middle - error_bound > low) | (middle + error_bound < high)
    error_bound = np.where(is_short, np.nextafter(error_bound, np.inf), error_bound)
    if np.isfinite(error_bound.max()):
        return IntervalTensor(middle, element, error_bound)
    error_bound = np.select(
        [
            np.isfinite(error_bound),
            (low == high) | (np.isnan(low) & np.isnan(high)),
            (low > 0) & (high == np.inf),
            (high < 0) & (low == -np.inf),
        ],
        [error_bound, 0, low, -high],
        np.inf,
    )
    value = np.where(np.isinf(error_bound), 0, middle)
    return IntervalTensor(value, element, error_bound if error_bound.any() else None)


def discard_nonfinite(tensor: IntervalTensor) -> IntervalTensor:
    """Return `tensor` with its NaNs and infinities unbounded."""
    return tensor.mark_unbounded(~np.isfinite(tensor.value))


def resolve_elements(
    result: IntervalTensor, mask: Array, operation: IeeeOperation | None, relative_error: float
) -> IntervalTensor:
    """Return `result` with the elements in `mask` recomputed from `operation`, or unbounded."""
    if operation is None:
        return result.mark_unbounded(mask)
    mask = np.broadcast_to(mask, result.shape)
    operands = [each.broadcast(result.shape).subscript(mask) for each in operation.operands]
    endpoints = [each.get_endpoints() for each in operands]
    corners = [operation.function(*corner) for corner in itertools.product(*endpoints)]
    low, high = reduce(np.minimum, corners), reduce(np.maximum, corners)
    is_unbounded = reduce(np.logical_or, (each.is_unbounded for each in operands))
    is_unbounded = is_unbounded | _find_poles(operation.function, operands)
    is_unbounded |= np.isnan(low) & ~reduce(np.logical_and, map(np.isnan, corners))
    resolved = _round_endpoints(low, high, result.element, relative_error)
    is_nan = reduce(np.logical_or, (each.is_nan for each in operands))
    resolved = resolved.mark_unbounded(is_unbounded & ~is_nan)
    if not has_nan(result.element):
        resolved = discard_nonfinite(resolved)
    value, error_bound = np.array(result.value), np.zeros(result.shape)
    error_bound[...] = result.bound_or_zero
    value[mask], error_bound[mask] = resolved.value, resolved.bound_or_zero
    return IntervalTensor(value, result.element, error_bound if error_bound.any() else None)


def _find_poles(function: Callable[..., Array], operands: Sequence[IntervalTensor]) -> Array:
    """Return a mask of the elements where `function` has a pole or a NaN between the endpoints."""
    if function is np.divide or len(operands) == 1:
        return ~operands[-1].has_known_sign
    if function is np.multiply:
        a, b = operands
        return np.asarray(
            (a.straddles_zero & np.isinf(b.value)) | (b.straddles_zero & np.isinf(a.value))
        )
    return np.zeros((), bool)


def _round_endpoints(
    low: Array, high: Array, element: ElementType, relative_error: float
) -> IntervalTensor:
    """Widen [`low`, `high`] by `relative_error` and underflow. Overflow adds the infinity."""
    limits = FloatFormat.from_element(element)
    is_zero = (low == 0) & (high == 0)

    def round_up(end: Array) -> Array:
        widened = end * np.where(end > 0, 1 + relative_error, max(1 - relative_error, 0))
        is_tiny = (np.abs(end) < limits.smallest_normal) & ~is_zero
        widened = np.where(is_tiny, limits.smallest_normal, widened)
        return np.where(widened > limits.max_finite, np.inf, np.where(np.isinf(end), end, widened))

    result = from_endpoints(-round_up(-low), round_up(high), element)
    return result if has_infinity(element) else result.mark_unbounded(np.isinf(result.value))
