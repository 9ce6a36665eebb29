"""Sums of products: one BLAS call for the value, and one for the error bound."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from mmacheck.model import ElementType
from mmacheck.numerics.bounds import compute_relative_bound
from mmacheck.numerics.formats import Array, FloatFormat
from mmacheck.reference.interpreter import complexes, floats, integers
from mmacheck.reference.interpreter.errors import ConstraintKind, InputConstraint
from mmacheck.reference.interpreter.evaluation import Evaluation, ReductionLocation
from mmacheck.reference.interpreter.exactness import (
    FLOAT32_RANGE,
    compute_exact_limit,
    find_product_quantum,
)
from mmacheck.reference.interpreter.fault_injection import inject_dropped_term
from mmacheck.reference.interpreter.nonfinite_sums import add_nonfinite_terms, zero_nonfinite
from mmacheck.reference.interpreter.values import (
    IntervalTensor,
    TermSummary,
    collect_dependencies,
    get_max_magnitude,
    get_typical_magnitude,
    is_complex,
    merge_undefined,
)
from mmacheck.reference.matmul.reference import multiply_integer_matrices

_SAMPLE_SIZE = 64


def compute_sum(
    evaluation: Evaluation,
    location: ReductionLocation,
    factors: tuple[IntervalTensor, ...],
    start: IntervalTensor,
    reduced: Collection[int],
    product: ElementType | None = None,
) -> IntervalTensor:
    """Add one factor, or the products of two, to `start` along the `reduced` axes.

    All have the same rank. `product` is the products' type, if it is narrower than the sum's.
    """
    factors = tuple(replace(evaluation.flush_operand(each), signed_zeros=None) for each in factors)
    lhs, rhs = factors if len(factors) == 2 else (*factors, _make_ones(factors[0]))
    sizes = np.broadcast_shapes(lhs.shape, rhs.shape, start.shape)
    kept = [axis for axis in range(len(sizes)) if axis not in reduced]
    rows = [axis for axis in kept if rhs.shape[axis] == 1]
    columns = [axis for axis in kept if lhs.shape[axis] == 1 and axis not in rows]
    batches = [axis for axis in kept if axis not in rows + columns]
    inner = sorted(reduced)

    def to_matrices(tensor: IntervalTensor, *groups: list[int]) -> IntervalTensor:
        order = [axis for group in groups for axis in group]
        full = tensor.broadcast(sizes[axis] if axis in order else 1 for axis in range(len(sizes)))
        others = [axis for axis in range(len(sizes)) if axis not in order]
        lengths = (math.prod(sizes[axis] for axis in group) for group in groups)
        return full.transpose(order + others).reshape(lengths)

    a, b = to_matrices(lhs, batches, rows, inner), to_matrices(rhs, batches, inner, columns)
    total = _sum_matrices(
        evaluation,
        location,
        a,
        b,
        to_matrices(start, batches, rows, columns),
        product,
        len(factors),
    )
    order = batches + rows + columns + inner
    unfolded = total.reshape(1 if axis in reduced else sizes[axis] for axis in order)
    return unfolded.transpose(np.argsort(order))


def contract_arrays(a: Array, b: Array, axes: Collection[int]) -> Array:
    """Return the sum of `a` * `b` over `axes`, which keep a length of 1, by a matrix product."""
    dims = list(range(a.ndim))
    kept = [dim for dim in dims if dim not in axes]
    return np.expand_dims(np.einsum(a, dims, b, dims, kept, optimize=True), tuple(axes))


def get_operand_floor(element: ElementType) -> float:
    """Return the magnitude that a subnormal of `element` counts as in the bound of a sum.

    Matrix units align products by the exponent fields of the operands.
    """
    is_narrow = element.is_float and element.is_signed and element.bits <= 16
    return FloatFormat.from_element(element).smallest_normal if is_narrow else 0


def _make_ones(like: IntervalTensor) -> IntervalTensor:
    return IntervalTensor(np.ones((1,) * len(like.shape), like.value.dtype), like.element)


def _sum_matrices(
    evaluation: Evaluation,
    location: ReductionLocation,
    a: IntervalTensor,
    b: IntervalTensor,
    start: IntervalTensor,
    product: ElementType | None,
    factor_count: int,
) -> IntervalTensor:
    if is_complex(start.element):
        (real, imaginary), (c, d) = complexes.split_components(a), complexes.split_components(b)
        both, starts = (
            _concatenate_components(real, imaginary, 2),
            complexes.split_components(start),
        )
        halves = (
            _concatenate_components(c, replace(d, value=-d.value), 1),
            _concatenate_components(d, c, 1),
        )
        parts = (
            _sum_matrices(evaluation, location, both, *each, None, 2)
            for each in zip(halves, starts, strict=True)
        )
        return complexes.join_components(*parts)

    info = evaluation.sums[location]
    if start.element.is_float:
        operands = a, b, start
        has_nonfinite = any(each.has_nonfinite for each in operands)
        finite = [*map(zero_nonfinite, operands)] if has_nonfinite else operands
        is_inexact = evaluation.has_inexact_dot and factor_count == 2
        floors = info.operand_floors if factor_count == 2 else (0, 0)
        total = _sum_floats(
            finite[0], finite[1], finite[2], info.limits, product, is_inexact, floors
        )
        if factor_count == 1:
            total.terms = None
            if total.error_bound is not None:
                total = _tighten_plain_sum(total, finite[0], finite[2])
        if has_nonfinite:
            total = add_nonfinite_terms(total, a, b, start)
            if info.flags & {"nnan", "ninf"}:
                is_poison = np.isinf(total.value) & ("ninf" in info.flags)
                total = total.mark_unbounded(is_poison | np.isnan(total.value))
    else:
        total = _sum_integers(a, b, start, info.flags)
    info.magnitude = get_typical_magnitude(
        total.value.flat[:: total.value.size // _SAMPLE_SIZE + 1]
    )
    if total.has_unbounded and not any(each.has_unbounded for each in (a, b, start)):
        evaluation.constraints.append(
            InputConstraint(ConstraintKind.SMALLER, info.dependencies, info.magnitude)
        )
    if evaluation.faulty_sum == location:
        total = inject_dropped_term(total, a.value, b.value, evaluation.sums[location])
    lines = (
        IntervalTensor(np.zeros(()), each.element)
        if each.undefined is None
        else _reduce_undefined(each, axis)
        for each, axis in ((a, 2), (b, 1))
    )
    return replace(
        total,
        undefined=merge_undefined(start, *lines),
        dependencies=collect_dependencies(a, b, start),
    )


def _reduce_undefined(tensor: IntervalTensor, axis: int) -> IntervalTensor:
    return tensor.map_arrays(lambda array: np.asarray(array.any(axis, keepdims=True)))


def _concatenate_components(
    first: IntervalTensor, second: IntervalTensor, axis: int
) -> IntervalTensor:
    """Concatenate along `axis` two components that share their error bounds."""
    doubled = first.map_arrays(lambda array: np.concatenate([array, array], axis))
    return replace(doubled, value=np.concatenate([first.value, second.value], axis))


def _get_magnitudes(values: Array, floor: float, dtype: type) -> Array:
    """Return abs(`values`), with those between 0 and `floor` raised to `floor`."""
    magnitudes: Array = np.abs(values, dtype=dtype)
    if floor and (is_subnormal := (magnitudes < floor) & (magnitudes > 0)).any():
        magnitudes[is_subnormal] = floor
    return magnitudes


def _sum_floats(
    a: IntervalTensor,
    b: IntervalTensor,
    start: IntervalTensor,
    limits: FloatFormat,
    product: ElementType | None,
    is_inexact: bool,
    floors: Sequence[float],
) -> IntervalTensor:
    """Return `a` @ `b` + `start` for finite operands.

    With `is_inexact`, no sum is exact that has a negative operand, -0 included, as on RDNA3.
    """
    element, length = start.element, a.shape[2]
    peaks = max(get_max_magnitude(a.value), floors[0]), max(get_max_magnitude(b.value), floors[1])
    fits_f32 = element.bits <= 32 and all(1 / FLOAT32_RANGE < p < FLOAT32_RANGE for p in peaks)
    dtype = np.float32 if fits_f32 else np.float64
    addend = _remove_broadcast(start.value)
    addend_size = np.abs(addend)

    quantum = 0.0
    is_inexact = is_inexact and any(np.signbit(each).any() for each in (a.value, b.value, addend))
    if all(each.error_bound is None for each in (a, b, start)) and not is_inexact:
        quantum = find_product_quantum(a.value, b.value, peaks, limits, product)
    exact_limit = compute_exact_limit(quantum, addend_size, limits)
    if (max_norm := length * peaks[0] * peaks[1] + get_max_magnitude(addend_size)) < exact_limit:
        exact = a.value.astype(dtype, copy=False) @ b.value.astype(dtype, copy=False)
        terms = None if addend.any() else TermSummary(length, max_norm, quantum)
        return IntervalTensor(np.add(exact, addend, dtype=np.float64), element, terms=terms)

    value = a.value @ b.value
    size_a, size_b = (
        _get_magnitudes(a.value, floors[0], dtype),
        _get_magnitudes(b.value, floors[1], dtype),
    )
    norm, propagated = size_a @ size_b, _propagate_bounds(a, b, size_a, size_b, start.error_bound)
    if has_addend := bool(addend.any() or start.error_bound is not None):
        value += addend
        norm = norm + addend_size
    counts = (
        _count_non_zeros(a, size_a, 2) + has_addend,
        _count_non_zeros(b, size_b, 1) + has_addend,
    )
    error_bound = np.minimum(*(compute_relative_bound(count, limits) for count in counts))
    if product is not None:
        error_bound += floats.get_epsilon(product) * (1 + error_bound)
    # Flushing a partial sum costs no more than rounding one of this magnitude.
    flushed = limits.smallest_normal / limits.epsilon
    error_bound *= norm + flushed if propagated is None else norm + flushed + propagated
    narrowest = FloatFormat.from_element(product or element)
    if product is not None:
        error_bound += np.minimum(*counts) * narrowest.smallest_normal
    if propagated is not None:
        error_bound += propagated
    if exact_limit:
        error_bound[norm < exact_limit] = 0
    max_norm, max_error = float(norm.max()), float(error_bound.max())
    total = IntervalTensor(value, element, error_bound if max_error else None)
    # In some order, a partial sum or a product would overflow.
    if not max_norm + max_error <= limits.max_finite or peaks[0] * peaks[1] > narrowest.max_finite:
        total = total.mark_unbounded(~(norm + error_bound <= narrowest.max_finite))
    terms = TermSummary(int(min(count.max() for count in counts)), max_norm, quantum)
    return replace(total, terms=None if has_addend else terms)


def _tighten_plain_sum(
    total: IntervalTensor, terms: IntervalTensor, start: IntervalTensor
) -> IntervalTensor:
    """Return `total` with a tighter bound for a sum without products.

    No matrix unit computes such a sum, so each addition rounds to nearest and its error is at most
    its smaller operand. A small term therefore costs no more than its own magnitude.
    """
    limits = FloatFormat.from_element(total.element)
    nearest = replace(limits, precision=limits.precision + 1)
    sizes = np.abs(terms.value) + terms.bound_or_zero
    size = sizes.sum(2, keepdims=True) + np.abs(start.value) + start.bound_or_zero
    is_large = sizes > size * nearest.epsilon
    growth = compute_relative_bound(np.array(terms.shape[2] + 1), nearest)
    small = sizes.sum(2, keepdims=True, where=~is_large) * (1 + 2 * growth)
    large = compute_relative_bound(np.count_nonzero(is_large, 2, keepdims=True) + 2, nearest)
    rounding = np.minimum(growth * size, large * (size + small) + small)
    propagated = start.bound_or_zero + (
        0 if terms.error_bound is None else terms.error_bound.sum(2, keepdims=True)
    )
    # A partial sum is subnormal only by cancellation or if a term is, whose bound covers it.
    flushed = limits.smallest_normal * (
        np.count_nonzero(terms.value < 0, 2, keepdims=True) + (start.value < 0)
    )
    error_bound = np.fmin(total.bound_or_zero, rounding + propagated + flushed)
    return replace(
        total,
        error_bound=np.where(
            size + error_bound <= limits.max_finite, error_bound, total.bound_or_zero
        ),
    )


def _remove_broadcast(array: Array) -> Array:
    """Return `array` with each broadcast axis reduced to length 1."""
    return array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]


def _count_non_zeros(tensor: IntervalTensor, size: Array, axis: int) -> Array:
    is_term = size != 0 if tensor.error_bound is None else (size != 0) | (tensor.error_bound != 0)
    return np.asarray(np.add.reduce(is_term, axis, np.int32, keepdims=True))


def _propagate_bounds(
    a: IntervalTensor, b: IntervalTensor, size_a: Array, size_b: Array, start: Array | None
) -> Array | None:
    """Return the error that the bounds of `a`, `b` and `start` cause in their sum, or None."""
    if a.error_bound is None and b.error_bound is None:
        return start
    slack_a, slack_b = (each.bound_or_zero.astype(size_a.dtype) for each in (a, b))
    from_a = 0 if a.error_bound is None else slack_a @ (size_b + slack_b)
    from_b = 0 if b.error_bound is None else size_a @ slack_b
    shortfall = math.exp((a.shape[2] + 4) * float(np.finfo(size_a.dtype).eps))
    moved = np.asarray(np.add(from_a, from_b, dtype=np.float64) * shortfall)
    return moved if start is None else moved + start


def _sum_integers(
    a: IntervalTensor, b: IntervalTensor, start: IntervalTensor, flags: frozenset[str]
) -> IntervalTensor:
    lengths = (
        int(get_max_magnitude(a.value)).bit_length() or 1,
        int(get_max_magnitude(b.value)).bit_length() or 1,
    )
    value = multiply_integer_matrices(a.value, b.value, lengths, start.element.bits) + start.value
    error_bound = start.error_bound
    if a.error_bound is not None or b.error_bound is not None:
        error_bound = _propagate_bounds(
            a, b, np.abs(a.value * 1.0), np.abs(b.value * 1.0), error_bound
        )
    if error_bound is not None:
        error_bound = np.where(np.isnan(error_bound), np.inf, np.floor(error_bound))
    total = integers.wrap_values(value, error_bound, start.element)
    for flag, view, sign_bits in (("nsw", integers.as_signed, 1), ("nuw", integers.as_unsigned, 0)):
        if flag in flags:  # A partial sum that overflows in any order is poison.
            size_a, size_b, addend = (np.abs(view(each).value * 1.0) for each in (a, b, start))
            limit = 2.0 ** (start.element.bits - sign_bits)
            total = total.mark_unbounded(size_a @ size_b + addend >= limit)
    return total
