"""Wrapping integer arithmetic. An error bound comes only from a float operand or from poison."""

import operator
from collections.abc import Callable

import numpy as np

from mmacheck.model import ElementType
from mmacheck.numerics.formats import Array, get_integer_range, wrap_integers
from mmacheck.reference.interpreter import floats, nonfinite
from mmacheck.reference.interpreter.errors import ConstraintKind, InputConstraint, InvalidError
from mmacheck.reference.interpreter.values import (
    IntervalTensor,
    collect_dependencies,
    get_max_magnitude,
)

_FLOAT64_MAX_EXACT_INTEGER = 2.0**53


def wrap_values(value: Array, error_bound: Array | None, element: ElementType) -> IntervalTensor:
    value = wrap_integers(np.asarray(value).astype(np.int64, copy=False), element)
    span = get_integer_range(element)
    return _widen_on_wraparound(
        IntervalTensor(value, element, error_bound), span.start, span.stop - 1
    )


def _widen_on_wraparound(tensor: IntervalTensor, lowest: int, highest: int) -> IntervalTensor:
    """Widen to the whole type each interval that crosses `lowest` or `highest`."""
    if tensor.error_bound is None or not tensor.error_bound.any():
        return IntervalTensor(tensor.value, tensor.element)
    low, high = tensor.get_endpoints()
    crosses = (tensor.error_bound > 0) & ((low < lowest) | (high > highest))
    error_bound = np.where(
        crosses, np.maximum(tensor.error_bound, float(highest - lowest)), tensor.error_bound
    )
    return IntervalTensor(tensor.value, tensor.element, error_bound)


def as_signed(a: IntervalTensor) -> IntervalTensor:
    return IntervalTensor(-a.value, a.element, a.error_bound) if a.element.bits == 1 else a


def as_unsigned(a: IntervalTensor) -> IntervalTensor:
    """Return `a` with uint64 values, which must go through `wrap_values` before other use."""
    highest = (1 << a.element.bits) - 1
    value = a.value.astype(np.uint64) & np.uint64(highest)
    return _widen_on_wraparound(IntervalTensor(value, a.element, a.error_bound), 0, highest)


def add(a: IntervalTensor, b: IntervalTensor) -> IntervalTensor:
    return wrap_values(a.value + b.value, a.bound_or_zero + b.bound_or_zero, a.element)


def subtract(a: IntervalTensor, b: IntervalTensor) -> IntervalTensor:
    return wrap_values(a.value - b.value, a.bound_or_zero + b.bound_or_zero, a.element)


def multiply(a: IntervalTensor, b: IntervalTensor) -> IntervalTensor:
    error_bound = None
    if a.error_bound is not None or b.error_bound is not None:
        error_bound = a.bound_or_zero * (
            np.abs(b.value) + b.bound_or_zero
        ) + b.bound_or_zero * np.abs(a.value)
        error_bound = np.where(np.isnan(error_bound), np.inf, error_bound)
    return wrap_values(a.value * b.value, error_bound, a.element)


def apply_nonexpansive(function: Callable[..., Array], *operands: IntervalTensor) -> IntervalTensor:
    """Apply a `function` whose result changes no more than its operands do."""
    error_bound = np.maximum.reduce(np.broadcast_arrays(*(each.bound_or_zero for each in operands)))
    return wrap_values(
        function(*(each.value for each in operands)), error_bound, operands[0].element
    )


def apply_bitwise(function: Callable[..., Array], *operands: IntervalTensor) -> IntervalTensor:
    """Apply a discontinuous `function`. An inexact operand makes any result correct."""
    element = operands[0].element
    error_bound = sum((each.bound_or_zero for each in operands), np.zeros(())) * 2.0**element.bits
    return wrap_values(function(*(each.value for each in operands)), error_bound, element)


def divide(
    function: Callable[[Array, Array], Array],
    a: IntervalTensor,
    b: IntervalTensor,
    constraint: InputConstraint,
) -> IntervalTensor:
    if (np.abs(b.value * 1.0) <= b.bound_or_zero).any():
        raise InvalidError("divides by zero", 0, 1, constraint)
    if (
        a.value.dtype.kind == "i"
        and ((a.value == -(1 << a.element.bits - 1)) & (b.value == -1)).any()
    ):
        raise InvalidError(
            "divides the minimum integer by -1, which overflows",
            0,
            1,
            constraint._replace(kind=ConstraintKind.POSITIVE),
        )
    return apply_bitwise(function, a, b)


def divide_truncating(a: Array, b: Array) -> Array:
    return np.asarray((a - np.fmod(a, b)) // b)


def divide_ceiling(a: Array, b: Array) -> Array:
    return np.asarray(a // b + (a % b != 0))


def shift(
    function: Callable[[Array, Array], Array], a: IntervalTensor, amount: IntervalTensor
) -> IntervalTensor:
    """Apply the shift `function`. An `amount` of the bit width or more gives poison."""
    steps = as_unsigned(amount)
    shifted = apply_bitwise(lambda x, by: function(x, by.astype(x.dtype)), a, steps)
    return shifted.mark_unbounded(steps.value >= a.element.bits)


def count_leading_zeros(a: IntervalTensor) -> IntervalTensor:
    def count_zeros(codes: Array) -> Array:
        for step in (1, 2, 4, 8, 16, 32):
            codes = codes | codes >> np.uint64(step)
        return np.asarray(a.element.bits - np.bitwise_count(codes).astype(np.int64))

    return apply_bitwise(count_zeros, as_unsigned(a))


def count_trailing_zeros(a: IntervalTensor) -> IntervalTensor:
    def count_zeros(codes: Array) -> Array:
        return np.asarray(
            np.minimum(np.bitwise_count(~codes & codes - np.uint64(1)), a.element.bits)
        )

    return apply_bitwise(count_zeros, as_unsigned(a))


def multiply_extended(a: IntervalTensor, b: IntervalTensor) -> list[IntervalTensor]:
    """Return the low and high halves of the full product of `a` and `b`."""

    def compute_high_half(x: Array, y: Array) -> Array:
        whole = np.asarray(x.astype(object) * y.astype(object), object)
        return np.asarray((whole >> a.element.bits) % (1 << 64), np.uint64)

    return [apply_bitwise(operator.mul, a, b), apply_bitwise(compute_high_half, a, b)]


def to_float(a: IntervalTensor, element: ElementType) -> IntervalTensor:
    value, error_bound = a.value.astype(np.float64), a.error_bound
    if element.bits > 16 and get_max_magnitude(value) <= 1 << 24:
        return IntervalTensor(value, element, error_bound)
    if a.element.bits == 64 and get_max_magnitude(value) > _FLOAT64_MAX_EXACT_INTEGER:
        error_bound = a.bound_or_zero + np.abs(value) / _FLOAT64_MAX_EXACT_INTEGER
    # The kernel may round twice, through another float type.
    operation = nonfinite.IeeeOperation(np.positive, [IntervalTensor(value, element, error_bound)])
    return floats.add_rounding_error(value, error_bound, element, 1, operation)


def from_float(a: IntervalTensor, element: ElementType, is_signed: bool) -> IntervalTensor:
    """Truncate `a` toward zero. A value that `element` cannot represent gives poison."""
    low, high = map(np.trunc, a.get_endpoints())
    lowest = -(2.0 ** (element.bits - 1)) if is_signed else 0
    fits = (low >= lowest) & (high < lowest + 2.0**element.bits)
    middle = np.where(fits, np.trunc((low + high) / 2), 0)
    error_bound = np.where(fits, np.maximum(high - middle, middle - low), np.inf)
    return wrap_values(middle.astype(np.int64 if is_signed else np.uint64), error_bound, element)


def require_non_zero(divisor: IntervalTensor) -> InputConstraint:
    return InputConstraint(ConstraintKind.NON_ZERO, collect_dependencies(divisor))
