"""The NaN and infinite terms of a sum of products, which are added apart from the finite ones."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from mmacheck.numerics.formats import Array
from mmacheck.reference.interpreter.values import IntervalTensor


def zero_nonfinite(tensor: IntervalTensor) -> IntervalTensor:
    """Return `tensor` with an exact zero for each element that is or may be NaN or infinite."""
    is_finite = np.isfinite(tensor.value) & ~tensor.is_unbounded
    error_bound = np.where(is_finite, tensor.bound_or_zero, 0)
    value = np.where(is_finite, tensor.value, 0)
    return IntervalTensor(value, tensor.element, error_bound if error_bound.any() else None)


def add_nonfinite_terms(
    total: IntervalTensor, a: IntervalTensor, b: IntervalTensor, start: IntervalTensor
) -> IntervalTensor:
    """Complete `total`, the sum of the finite terms of `a` @ `b` + `start`, with the other terms.

    Whether a sum is NaN or infinite does not depend on its order, unless a partial sum overflows.
    """

    def find_uncertain(tensor: IntervalTensor) -> Array:
        return np.asarray(
            tensor.is_unbounded | (np.isinf(tensor.value) & (tensor.bound_or_zero > 0))
        )

    def find_in_terms(in_a: Array, in_b: Array, in_start: Array) -> Array:
        return np.asarray(in_a.any(2, keepdims=True) | in_b.any(1, keepdims=True) | in_start)

    is_nan = find_in_terms(a.is_nan, b.is_nan, start.is_nan)
    is_uncertain = find_in_terms(*map(find_uncertain, (a, b, start))) | total.is_unbounded
    has_infinity = {
        sign: (start.value == sign * np.inf) & ~find_uncertain(start) for sign in (1, -1)
    }
    steps = np.isinf(a.value).any((0, 1)) | np.isinf(b.value).any((0, 2))
    a, b = a.subscript(np.s_[:, :, steps]), b.subscript(np.s_[:, steps])

    def find_products(sign: int, select: Callable[[IntervalTensor], Array]) -> Array:
        """Return where an infinity of `sign` meets an element that `select` accepts."""
        in_a, in_b = ((each.value == sign * np.inf) & ~find_uncertain(each) for each in (a, b))
        counts = in_a.astype(np.float32) @ select(b).astype(np.float32)
        return np.asarray(counts + select(a).astype(np.float32) @ in_b.astype(np.float32) > 0)

    for sign in (1, -1) if steps.any() else ():
        is_nan = is_nan | find_products(sign, lambda x: (x.value == 0) & (x.bound_or_zero == 0))
        is_uncertain = is_uncertain | find_products(sign, lambda x: x.straddles_zero)
        has_infinity[sign] = has_infinity[sign] | find_products(
            sign, lambda x: x.value > x.bound_or_zero
        )
        has_infinity[-sign] = has_infinity[-sign] | find_products(
            sign, lambda x: -x.value > x.bound_or_zero
        )
    is_nan = is_nan | (has_infinity[1] & has_infinity[-1])
    conditions = np.broadcast_arrays(is_nan, has_infinity[1], has_infinity[-1], total.value)[:3]
    value = np.select(conditions, [np.nan, np.inf, -np.inf], total.value)
    error_bound = np.where(np.isfinite(value), total.bound_or_zero, 0)
    result = replace(total, value=value, error_bound=error_bound if error_bound.any() else None)
    return result.mark_unbounded(is_uncertain & ~is_nan)
