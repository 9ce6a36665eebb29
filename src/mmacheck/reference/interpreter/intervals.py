"""Conversion of the interpreter's results to tolerance intervals and to stored values."""

from dataclasses import replace

import numpy as np

from mmacheck.numerics.formats import Array, FloatFormat
from mmacheck.numerics.intervals import ToleranceInterval
from mmacheck.reference.interpreter.values import IntervalTensor, get_component_type, is_complex

_BOUND_ERROR = 2.0**-40  # Relative error of an error bound that was computed in float64.


def round_to_element(result: IntervalTensor) -> Array:
    """Return the values of `result`, rounded to its element type."""
    if not result.element.is_float:
        return result.value
    if is_complex(result.element):
        component = get_component_type(result.element)
        parts = result.value.real, result.value.imag
        return _to_complex(*(round_to_element(IntervalTensor(part, component)) for part in parts))
    with np.errstate(invalid="ignore"):
        rounded = FloatFormat.from_element(result.element).round(result.value)
    return np.where(np.isfinite(result.value), rounded, result.value)


def to_interval(result: IntervalTensor) -> ToleranceInterval:
    """Return the values that `result` allows: any, where it is undefined or unbounded."""
    if result.undefined is not None:
        result = result.mark_unbounded(result.undefined)
    value, error_bound = result.value, result.error_bound
    if error_bound is None:
        return ToleranceInterval(value, value, value, result.signed_zeros)
    if not result.element.is_float:
        limits, is_open = np.iinfo(np.int64), error_bound >= 2.0 ** (result.element.bits - 1)
        steps = np.where(is_open, 0, error_bound).astype(np.int64)
        low = np.where(is_open, limits.min, value - steps)
        return ToleranceInterval(value, low, np.where(is_open, limits.max, value + steps))
    if is_complex(result.element):
        component = get_component_type(result.element)
        real, imaginary = (
            to_interval(IntervalTensor(part, component, error_bound))
            for part in (value.real, value.imag)
        )
        return ToleranceInterval(
            _to_complex(real.value, imaginary.value),
            _to_complex(real.low, imaginary.low),
            _to_complex(real.high, imaginary.high),
        )
    with np.errstate(invalid="ignore", over="ignore"):
        # The bound of an infinity is its least magnitude, so a larger one would be narrower.
        widened = error_bound * np.where(np.isinf(value), 1 - _BOUND_ERROR, 1 + _BOUND_ERROR)
        low, high = replace(result, error_bound=widened).get_endpoints()
    if result.has_unbounded:
        value = np.where(result.is_unbounded, np.nan, value)
    signed_zeros = None if result.signed_zeros is None else result.signed_zeros & (error_bound == 0)
    return ToleranceInterval(value, np.asarray(low), np.asarray(high), signed_zeros)


def _to_complex(real: Array, imaginary: Array) -> Array:
    return np.stack([real, imaginary], -1).view(np.complex128)[..., 0]
