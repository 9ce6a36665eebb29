"""Interval arithmetic on floats, in midpoint-radius form.

The interval of a result contains both the rounded and the unrounded value, so a kernel stays inside
it if it contracts a product into a sum or computes in a wider type.
"""

import sys
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mmacheck.model import ElementType
from mmacheck.numerics.bounds import compute_relative_bound, may_flush_subnormals
from mmacheck.numerics.formats import Array, FloatFormat
from mmacheck.reference.interpreter import nonfinite
from mmacheck.reference.interpreter.exactness import compute_exact_limit
from mmacheck.reference.interpreter.values import (
    BOOLEAN,
    IntervalTensor,
    get_max_magnitude,
    merge_undefined,
)

_FLOAT64_PRECISION = 53
_FLOAT32_PRECISION = 24
_DIVISION_ROUNDINGS = 3  # Vulkan allows 2.5 ulps.


def get_epsilon(element: ElementType) -> float:
    """Return the relative error of one rounding. It doubles for f64: the reference rounds too."""
    return FloatFormat.from_element(element).epsilon * (2 if element.bits == 64 else 1)


def add_rounding_error(
    value: Array,
    error_bound: Array | None,
    element: ElementType,
    roundings: float = 1,
    operation: nonfinite.IeeeOperation | None = None,
) -> IntervalTensor:
    """Return the result of an op whose unrounded result is within `error_bound` of `value`.

    `operation` determines the elements that are not finite. Without it they are unbounded.
    """
    value, limits = np.asarray(value), FloatFormat.from_element(element)
    magnitude, relative = np.abs(value), roundings * get_epsilon(element)
    reach = magnitude if error_bound is None else magnitude + error_bound
    if error_bound is not None:
        error_bound = reach * relative + error_bound
    elif not (is_representable := _is_representable(value, element)).all():
        error_bound = magnitude * ~is_representable * relative
    result = IntervalTensor(value, element, error_bound)
    # Above this magnitude, an interval that reaches the subnormals already contains zero.
    if not magnitude.min(initial=np.inf) * relative > 2 * limits.smallest_normal:
        result = add_underflow_error(result, may_flush_subnormals(None, element))
    # The last rounding is to nearest, so a value just above `max_finite` does not overflow.
    limit = min(limits.max_finite * (1 + limits.epsilon / 4), sys.float_info.max)
    limit /= 1 + max(roundings - 1, 0) * get_epsilon(element)
    if reach.max(initial=0) <= limit:
        return result
    return nonfinite.resolve_elements(result, ~(reach <= limit), operation, relative)


def load_values(value: Array, element: ElementType) -> IntervalTensor:
    """Return the tensor of values that are read from memory."""
    is_zero = value == 0
    tensor = IntervalTensor(value, element, signed_zeros=is_zero if is_zero.any() else None)
    return allow_flush_to_zero(tensor) if may_flush_subnormals(None, element) else tensor


def allow_flush_to_zero(tensor: IntervalTensor) -> IntervalTensor:
    """Extend to zero the intervals of `tensor` that contain a subnormal."""
    normal = FloatFormat.from_element(tensor.element).smallest_normal
    value = tensor.value
    if (
        tensor.error_bound is None
        and not ((value < normal) & (value > -normal) & (value != 0)).any()
    ):
        return tensor
    return add_underflow_error(tensor, may_flush=True)


def add_underflow_error(tensor: IntervalTensor, may_flush: bool) -> IntervalTensor:
    """Widen the intervals that contain a subnormal by one ulp, and to zero if `may_flush`."""
    limits = FloatFormat.from_element(tensor.element)
    magnitude = np.abs(tensor.value)
    least = magnitude if tensor.error_bound is None else magnitude - tensor.error_bound
    is_small = least < limits.smallest_normal
    if not is_small.any():
        return tensor
    is_small &= magnitude != -tensor.bound_or_zero  # An exact zero stays exact.
    if not is_small.any():
        return tensor
    widened = tensor.bound_or_zero + limits.smallest_normal * limits.epsilon
    if may_flush:
        widened = np.maximum(widened, magnitude)
    return replace(tensor, error_bound=np.where(is_small, widened, tensor.bound_or_zero))


def _is_representable(value: Array, element: ElementType) -> Array:
    """Return a mask of the values that need no rounding.

    A float64 result with no more significant bits than a float32 is assumed to be exact.
    """
    precision = min(FloatFormat.from_element(element).precision, _FLOAT32_PRECISION)
    return np.asarray(value.view(np.int64) & (1 << _FLOAT64_PRECISION - precision) - 1 == 0)


def _sum_bounds(*bounds: Array | None) -> Array | None:
    present = [bound for bound in bounds if bound is not None]
    return sum(present[1:], present[0]) if present else None


def add(a: IntervalTensor, b: IntervalTensor) -> IntervalTensor:
    folding = _compute_accumulator_error(a, b), _compute_accumulator_error(b, a)
    error_bound = _sum_bounds(a.error_bound, b.error_bound, *folding)
    operation = nonfinite.IeeeOperation(np.add, (a, b))
    result = add_rounding_error(a.value + b.value, error_bound, a.element, 1, operation)
    for total, addend in ((a, b), (b, a)):
        result = result.mark_unbounded(_find_accumulator_overflow(total, addend))
    return result


def _get_finite_magnitudes(tensor: IntervalTensor) -> Array:
    return np.where(np.isfinite(tensor.value), np.abs(tensor.value), 0)


def _find_accumulator_overflow(total: IntervalTensor, addend: IntervalTensor) -> Array:
    """Return where a partial sum of the contraction `total` can overflow, starting at `addend`."""
    if not (terms := total.terms):
        return np.array(False)
    limits = FloatFormat.from_element(total.element)
    size = _get_finite_magnitudes(addend)
    if terms.max_norm + get_max_magnitude(size) <= limits.max_finite:
        return np.array(False)
    return np.asarray((size > 0) & (compute_norm_bound(total) + size > limits.max_finite))


def compute_norm_bound(total: IntervalTensor) -> Array:
    """Return an upper bound on the sum of the terms' magnitudes in each element of `total`.

    That sum is not kept, but the element's error bound or its exactness limits it.
    """
    limits = FloatFormat.from_element(total.element)
    norm = total.bound_or_zero / limits.epsilon
    if terms := total.terms:
        norm = np.minimum(np.maximum(norm, terms.quantum * 2.0**limits.precision), terms.max_norm)
    return np.asarray(norm)


def _compute_accumulator_error(total: IntervalTensor, addend: IntervalTensor) -> Array | None:
    """Return the extra error if MLIR makes `addend` the accumulator of the contraction `total`."""
    if not (terms := total.terms):
        return None
    limits = FloatFormat.from_element(total.element)
    size = _get_finite_magnitudes(addend)
    limit = compute_exact_limit(terms.quantum, size, limits) if addend.error_bound is None else 0
    if terms.max_norm + get_max_magnitude(size) < limit:
        return None
    size = size + addend.bound_or_zero
    if terms.quantum:  # A sum that is exact without the addend may be inexact with it.
        own_norm = terms.max_norm * (total.bound_or_zero == 0)
        size = np.where(terms.max_norm + size < limit, 0, size + own_norm)
    return np.asarray(size * compute_relative_bound(np.array(terms.max_count), limits))


def subtract(a: IntervalTensor, b: IntervalTensor) -> IntervalTensor:
    error_bound = _sum_bounds(a.error_bound, b.error_bound)
    operation = nonfinite.IeeeOperation(np.subtract, (a, b))
    return add_rounding_error(a.value - b.value, error_bound, a.element, 1, operation)


def negate(a: IntervalTensor) -> IntervalTensor:
    return IntervalTensor(-a.value, a.element, a.error_bound)


def compute_absolute(a: IntervalTensor) -> IntervalTensor:
    return IntervalTensor(np.abs(a.value), a.element, a.error_bound)


def multiply(a: IntervalTensor, b: IntervalTensor) -> IntervalTensor:
    from_a = None if a.error_bound is None else a.error_bound * (np.abs(b.value) + b.bound_or_zero)
    from_b = None if b.error_bound is None else b.error_bound * np.abs(a.value)
    operation = nonfinite.IeeeOperation(np.multiply, (a, b))
    return add_rounding_error(
        a.value * b.value, _sum_bounds(from_a, from_b), a.element, 1, operation
    )


def divide(a: IntervalTensor, b: IntervalTensor) -> IntervalTensor:
    least = np.abs(b.value) - b.bound_or_zero
    # NaN selects the elements for `operation`.
    quotient = np.where((least > 0) & (least < np.inf), a.value / b.value, np.nan)
    operation = nonfinite.IeeeOperation(np.divide, (a, b))
    is_exact = a.error_bound is None and b.error_bound is None
    if is_exact and (np.abs(np.frexp(b.value)[0]) == 0.5).all():  # The reciprocal is exact too.
        return add_rounding_error(quotient, None, a.element, 1, operation)
    error_bound = (a.bound_or_zero + np.abs(quotient) * b.bound_or_zero) / least
    return add_rounding_error(quotient, error_bound, a.element, _DIVISION_ROUNDINGS, operation)


def compute_remainder(a: IntervalTensor, b: IntervalTensor) -> IntervalTensor:
    """Return a - trunc(a / b) * b with the error of that formula, which some targets use."""
    remainder = subtract(a, multiply(apply_monotonic(np.trunc, divide(a, b)), b))
    return nonfinite.discard_nonfinite(remainder)


def apply_monotonic(function: Callable[..., Array], *operands: IntervalTensor) -> IntervalTensor:
    """Apply a `function` that is exact, non-decreasing in each operand and propagates NaN."""
    element = operands[0].element
    if all(each.error_bound is None for each in operands):
        return IntervalTensor(function(*(each.value for each in operands)), element)
    lows, highs = zip(*(each.get_endpoints() for each in operands), strict=True)
    result = nonfinite.from_endpoints(function(*lows), function(*highs), element)
    for each in operands:  # An unbounded operand may be a NaN.
        if each.has_unbounded:
            result = result.mark_unbounded(each.is_unbounded & ~result.is_nan)
    return result


def compute_maximum(a: IntervalTensor, b: IntervalTensor) -> IntervalTensor:
    """Return IEEE 754's `maximum`, which propagates NaN and orders -0 below +0."""

    def select_larger(x: Array, y: Array) -> Array:
        return np.where((x == y) & np.signbit(x), y, np.where(x == y, x, np.maximum(x, y)))

    has_zeros = a.signed_zeros is not None and b.signed_zeros is not None
    return apply_monotonic(select_larger if has_zeros else np.maximum, a, b)


def compute_minimum(a: IntervalTensor, b: IntervalTensor) -> IntervalTensor:
    if a.signed_zeros is None or b.signed_zeros is None:
        return apply_monotonic(np.minimum, a, b)
    return negate(compute_maximum(*(replace(each, value=-each.value) for each in (a, b))))


def apply_ignoring_nan(
    function: Callable[..., Array], a: IntervalTensor, b: IntervalTensor
) -> IntervalTensor:
    """Apply a monotonic `function`, but return the other operand where one is a NaN."""
    if np.isnan(a.value).any() or np.isnan(b.value).any():
        a = select(IntervalTensor(a.is_nan, BOOLEAN), b, a)
        b = select(IntervalTensor(b.is_nan, BOOLEAN), a, b)
    return apply_monotonic(function, a, b)


def copy_sign(a: IntervalTensor, sign: IntervalTensor) -> IntervalTensor:
    is_uncertain = ~sign.has_known_sign & ~a.is_nan
    error_bound = a.bound_or_zero + np.where(is_uncertain, 2 * np.abs(a.value), 0)
    result = IntervalTensor(np.copysign(a.value, sign.value), a.element, error_bound)
    return result.mark_unbounded(np.isnan(error_bound))


def compare(
    relation: Callable[[Array, Array], Array], a: IntervalTensor, b: IntervalTensor
) -> IntervalTensor:
    """Compare floats or integers. Either result is correct where the intervals overlap."""
    holds = np.asarray(relation(a.value, b.value)).astype(np.int64)
    margin = _sum_bounds(a.error_bound, b.error_bound)
    if margin is None:
        return IntervalTensor(holds, BOOLEAN)
    (a_low, a_high), (b_low, b_high) = a.get_endpoints(), b.get_endpoints()
    is_uncertain = (margin > 0) & (a_low <= b_high) & (b_low <= a_high)
    return IntervalTensor(
        holds, BOOLEAN, is_uncertain.astype(float) if is_uncertain.any() else None
    )


def select(condition: IntervalTensor, a: IntervalTensor, b: IntervalTensor) -> IntervalTensor:
    """Select elements of any type. Where `condition` is uncertain, the interval contains both."""
    takes_a, is_uncertain = condition.value != 0, condition.bound_or_zero > 0
    value = np.where(takes_a, a.value, b.value)
    error_bound = None
    if a.error_bound is not None or b.error_bound is not None:
        error_bound = np.where(takes_a, a.bound_or_zero, b.bound_or_zero)
    if condition.error_bound is not None:
        gap = np.where(a.value == b.value, 0, np.abs(a.value * 1.0 - b.value))
        widest = np.maximum(a.bound_or_zero, b.bound_or_zero)
        is_open_ended = np.isnan(gap) | (np.isinf(value) & (widest > 0))
        both = np.where(is_open_ended, np.inf, gap + widest)
        error_bound = np.where(is_uncertain, both, 0 if error_bound is None else error_bound)
    undefined = merge_undefined(condition)
    if a.undefined is not None or b.undefined is not None:
        in_a, in_b, in_condition = (
            False if each.undefined is None else each.undefined for each in (a, b, condition)
        )
        undefined = (
            in_condition | (in_a & (takes_a | is_uncertain)) | (in_b & (~takes_a | is_uncertain))
        )
    result = IntervalTensor(
        value,
        a.element,
        error_bound if error_bound is None or error_bound.any() else None,
        undefined,
    )
    if a.signed_zeros is None and b.signed_zeros is None:
        return result
    zeros = (False if each.signed_zeros is None else each.signed_zeros for each in (a, b))
    return replace(result, signed_zeros=np.where(takes_a, *zeros) & ~is_uncertain)
