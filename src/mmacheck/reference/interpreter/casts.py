"""Casts from one float type to a narrower one, in each of arith's rounding modes."""

from collections.abc import Callable
from dataclasses import replace
from enum import IntEnum

import numpy as np

from mmacheck.model import SCALE_TYPE, ElementType
from mmacheck.numerics.bounds import may_flush_subnormals
from mmacheck.numerics.formats import Array, FloatFormat
from mmacheck.reference.interpreter import nonfinite
from mmacheck.reference.interpreter.values import IntervalTensor, get_max_magnitude


class RoundingMode(IntEnum):
    """The values of arith's `roundingmode` attribute."""

    TO_NEAREST_EVEN = 0
    DOWNWARD = 1
    UPWARD = 2
    TOWARD_ZERO = 3
    TO_NEAREST_AWAY = 4


def round_half_away(x: Array) -> Array:
    return np.asarray(np.where(np.abs(x - np.trunc(x)) == 0.5, x + np.copysign(0.5, x), np.rint(x)))


_ROUND_TO_INTEGER: dict[RoundingMode, Callable[[Array], Array]] = {
    RoundingMode.DOWNWARD: np.floor,
    RoundingMode.UPWARD: np.ceil,
    RoundingMode.TOWARD_ZERO: np.trunc,
    RoundingMode.TO_NEAREST_AWAY: round_half_away,
}


def _round_values(values: Array, element: ElementType, mode: RoundingMode) -> Array:
    """Round `values` to `element`. An overflow is left as it is if the type has no infinity."""
    limits = FloatFormat.from_element(element)
    if mode is RoundingMode.TO_NEAREST_EVEN:
        rounded = limits.round(values)
    else:
        _, exponents = np.frexp(np.maximum(np.abs(values), limits.smallest_normal))
        ulp = np.ldexp(limits.epsilon, exponents - 1)
        rounded = _ROUND_TO_INTEGER[mode](values / ulp) * ulp
    if get_max_magnitude(rounded) <= limits.max_finite or not nonfinite.has_infinity(element):
        return rounded
    can_reach_low = mode not in (RoundingMode.UPWARD, RoundingMode.TOWARD_ZERO)
    can_reach_high = mode not in (RoundingMode.DOWNWARD, RoundingMode.TOWARD_ZERO)
    overflow = np.where(
        np.where(values > 0, can_reach_high, can_reach_low), np.inf, limits.max_finite
    )
    rounded = np.where(np.abs(rounded) > limits.max_finite, np.copysign(overflow, values), rounded)
    return np.where(np.isinf(values), values, rounded)


def truncate_float(
    a: IntervalTensor,
    element: ElementType,
    mode: RoundingMode = RoundingMode.TO_NEAREST_EVEN,
    may_be_skipped: bool = False,
) -> IntervalTensor:
    """Round `a` to `element`. Rounding is monotonic, so only the endpoints are rounded."""
    limits = FloatFormat.from_element(element)
    low, high = a.get_endpoints()
    new_low = _round_values(low, element, mode)
    new_high = new_low if a.error_bound is None else _round_values(high, element, mode)
    if may_be_skipped:
        new_low, new_high = np.minimum(low, new_low), np.maximum(high, new_high)
    for end, sign in ((low, 1), (high, -1)) if may_flush_subnormals(None, element) else ():
        if (is_flushed := (sign * end > 0) & (sign * end < limits.smallest_normal)).any():
            new_low = np.where(is_flushed, np.minimum(new_low, 0), new_low)
            new_high = np.where(is_flushed, np.maximum(new_high, 0), new_high)
    result = nonfinite.from_endpoints(new_low, new_high, element)
    # A value that underflows or is flushed keeps its sign, which the midpoint may have lost.
    signed = np.where(result.value == 0, np.copysign(0, a.value), result.value)
    result = replace(result, value=signed)
    if nonfinite.has_infinity(element):
        return result.mark_unbounded(a.is_unbounded)
    is_in_range = np.maximum(-new_low, new_high) <= limits.max_finite
    return result.mark_unbounded(~(is_in_range | (a.is_nan & nonfinite.has_nan(element))))


def convert_to_scale(a: IntervalTensor) -> IntervalTensor:
    """Convert `a` to f8E8M0FNU. MLIR keeps the exponent field, but rounds a constant to nearest."""
    magnitude = np.abs(a.value)
    low, high = np.log2(magnitude - a.bound_or_zero), np.log2(magnitude + a.bound_or_zero)
    scale = nonfinite.from_endpoints(
        np.exp2(np.floor(low)), np.exp2(np.rint(high + 1e-9)), SCALE_TYPE
    )
    limit = FloatFormat.from_element(SCALE_TYPE).max_finite
    return scale.mark_unbounded(~(scale.value + scale.bound_or_zero <= limit))
