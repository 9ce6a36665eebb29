"""Attention. Its error bound uses the fact that the weights of a row sum to 1."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mmacheck.model import ElementType
from mmacheck.numerics.bounds import compute_relative_bound
from mmacheck.numerics.formats import Array, FloatFormat
from mmacheck.reference.interpreter import casts, floats, loops, nonfinite, sums
from mmacheck.reference.interpreter.errors import UnsupportedError
from mmacheck.reference.interpreter.evaluation import (
    Evaluation,
    ReductionLocation,
    SumFactor,
    register_ops,
)
from mmacheck.reference.interpreter.loops import Box, OperandView
from mmacheck.reference.interpreter.operations import Op
from mmacheck.reference.interpreter.softmax import (
    MAX_LINEAR_ERROR,
    ShiftedScores,
    add_exponential_error,
    bound_weight_changes,
    compute_exponentials,
    make_normalized_sum,
    shift_scores,
    sum_rows,
)
from mmacheck.reference.interpreter.values import (
    F32,
    REDUCED,
    IntervalTensor,
    TensorBuilder,
    collect_dependencies,
    make_scalar,
    make_shape_only,
    merge_undefined,
)

_TO_NEAREST = 0.51  # In epsilons: half of one, and a preceding rounding in f32.
_LOG2_E = 1 / math.log(2)
_QUERY_KEY, _DENOMINATOR, _WEIGHT_VALUE = range(3)  # The sums of an attention op.


class _AttentionLoops(NamedTuple):
    features: frozenset[int]
    """The reduction loops of Q K^T."""
    keys: frozenset[int]
    """The reduction loops of the softmax and of P V."""


@register_ops("iree_linalg_ext.attention", "iree_linalg_ext.online_attention")
def _evaluate_attention(
    evaluation: Evaluation, op: Op, *operands: IntervalTensor
) -> list[IntervalTensor]:
    """Evaluate attention with scores and sums in f32, and weights in the type of V."""
    maps = list(op.get_attribute("indexing_maps"))
    if len(maps) < len(operands):  # Older releases give the scale no map.
        maps.insert(3, maps[0]._replace(results=()))
    first = len(operands) - len(op.results)
    inputs, starts = operands[:first], operands[first:]
    is_online = op.name.endswith("online_attention")
    if len(starts) != (3 if is_online else 1):
        raise UnsupportedError(f"has {len(starts)} results, which the interpreter does not model")
    uses_exp2 = "use_exp2 = false" not in op.get_attribute("decomposition_config", "")
    is_whole = evaluation.is_shape_inference or not is_online or _is_first_step(*starts)
    if not is_whole or (is_online and not (uses_exp2 and operands[0].element.bits > 8)):
        raise UnsupportedError(
            "is supported only as a first step with f32 results, a query of 16 bits or more and"
            " use_exp2"
        )
    box = loops.infer_loop_bounds(evaluation, maps, operands)
    query, key, value, kept = (maps[index].dims for index in (0, 1, 2, first))
    features, keys = (query & key) - kept, (key & value) - kept
    scores = (query | key) - features
    dependencies = collect_dependencies(*operands[:-1]) | {REDUCED}

    def count(dims: frozenset[int]) -> int:
        return loops.count_iterations(box, dims)

    def describe_factor(index: int, dims: frozenset[int]) -> SumFactor:
        return SumFactor(collect_dependencies(operands[index]), count(dims))

    weights = SumFactor(collect_dependencies(*operands[:2]) | {REDUCED}, count(scores - keys))
    factors = describe_factor(0, query - features), describe_factor(1, key - features)
    floors = tuple(sums.get_operand_floor(each.element) for each in operands[:3])
    infos = {
        # The weight of a single key is 1 whatever its score.
        _QUERY_KEY: make_normalized_sum(
            count(features),
            count(scores),
            F32,
            *factors,
            is_probed=count(keys) > 1,
            operand_floors=floors[:2],
        ),
        # A key that is dropped here is dropped from P V too.
        _DENOMINATOR: make_normalized_sum(
            count(keys), count(scores - keys), F32, weights, is_probed=False
        ),
        _WEIGHT_VALUE: make_normalized_sum(
            count(keys),
            count(kept),
            F32,
            weights,
            describe_factor(2, value - keys),
            operand_floors=(0, floors[2]),
        ),
    }
    for part, info in infos.items():
        evaluation.sums.setdefault(ReductionLocation(op, part), info)
    evaluation.record_extremum(-1, weights.dependencies)
    if op.regions:
        _check_score_indices(op, [*sorted(query & key & kept), *sorted(query - key), *sorted(keys)])
    if evaluation.is_skipped(map(len, box), *inputs):
        return [make_shape_only(each.shape, each.element, dependencies) for each in starts]
    if not all(box):
        return list(starts)

    views = [OperandView(*pair, box) for pair in zip(inputs, maps, strict=False)]
    outputs = [
        (TensorBuilder(loops.get_extent(box, each.dims), op.element), each) for each in maps[first:]
    ]
    for panel in loops.split_into_panels(box, kept, [scores, query, key, value, kept]):
        parts = (evaluation.flush_operand(view.subscript(panel)) for view in views)
        results = _compute_attention(evaluation, op, panel, _AttentionLoops(features, keys), *parts)
        for (builder, access), result in zip(outputs, results, strict=True):
            builder.put(loops.get_offset_slices(panel, box, access.dims), result)
    return [
        loops.write_output(builder.build(dependencies), access, box, start)
        for (builder, access), start in zip(outputs, starts, strict=True)
    ]


def _is_first_step(
    weighted: IntervalTensor, largest: IntervalTensor, total: IntervalTensor
) -> bool:
    """Return whether the f32 accumulators of an online attention have their initial values."""
    has_values = weighted.value.any() or total.value.any() or (largest.value > -1e38).any()
    return weighted.element == F32 and not has_values


def _check_score_indices(op: Op, score_dims: list[int]) -> None:
    """Reject an index op whose `dim` is not the same loop in the op and in the score matrix.

    The verifier counts the op's loops, but IREE's decomposition counts the axes of the scores.
    """
    for each in op.body.ops:
        dim = each.get_attribute("dim") if each.name == "iree_linalg_ext.index" else None
        if dim is not None and score_dims[dim : dim + 1] != [dim]:
            raise UnsupportedError(
                f"reads index {dim} in its body, which is ambiguous: order the loops as batch,"
                " query and key, then the rest"
            )


def _mark_base_2_overflow(tensor: IntervalTensor, magnitudes: Array) -> IntervalTensor:
    """Unbound the finite elements whose `magnitudes` overflow once IREE scales them by log2(e)."""
    limit = 0.99 * FloatFormat.from_element(tensor.element).max_finite / _LOG2_E
    return tensor.mark_unbounded((magnitudes > limit) & np.isfinite(tensor.value))


def _compute_scores(
    evaluation: Evaluation, op: Op, box: Box, dims: _AttentionLoops, *operands: IntervalTensor
) -> IntervalTensor:
    """Return body(Q K^T * scale) + mask."""
    query, key, scale, *masks = operands
    zero = IntervalTensor(np.zeros((1,) * len(box)), F32)
    scaled = floats.multiply(replace(query, element=F32), replace(scale, element=F32))
    if query.element.bits > 8:  # IREE scales a narrower query's scores instead.
        rounded = floats.add_rounding_error(
            scaled.value,
            scaled.bound_or_zero,
            query.element,
            _TO_NEAREST,
            nonfinite.IeeeOperation(np.positive, (scaled,)),
        )
        scaled = _mark_base_2_overflow(rounded, np.abs(scaled.value))
    factors = replace(scaled, undefined=query.undefined), key
    location = ReductionLocation(op, _QUERY_KEY)
    scores = sums.compute_sum(evaluation, location, factors, zero, dims.features)
    scores = _mark_base_2_overflow(scores, floats.compute_norm_bound(scores))  # Partial sums.

    # IREE rounds log2(e) and its product with the scale, which scales all scores by one factor.
    has_body = bool(op.regions) and op.body.ops[-1].operands != op.body.arguments
    finite = np.where(np.isfinite(scores.value), scores.value, 0)
    # Without a body, what the scores of a row have in common cancels.
    distance = np.abs(finite) if has_body else finite.max(tuple(dims.keys), keepdims=True) - finite
    scale_error = (distance + scores.bound_or_zero) * 2 * _TO_NEAREST
    scale_error *= floats.get_epsilon(scale.element)
    scale_error = np.where(np.isfinite(scores.value), scale_error, 0)
    scores = replace(scores, error_bound=scores.bound_or_zero + scale_error, terms=None)
    if has_body:
        outer, evaluation.indices = evaluation.indices, loops.make_index_grid(box)
        scores = evaluation.evaluate_block(op.body, [scores])[0].broadcast(scores.shape)
        evaluation.indices = outer
    if masks:  # A score that overflows in base 2 makes its row NaN, even if it is masked.
        scores = _mark_base_2_overflow(scores, np.abs(scores.value) + scores.bound_or_zero)
    for mask in masks:
        if mask.element.is_float:  # It is multiplied by log2(e) too.
            operation = nonfinite.IeeeOperation(np.positive, (mask,))
            bias = floats.add_rounding_error(mask.value, mask.bound_or_zero, F32, 1, operation)
        else:
            is_visible = replace(mask, value=mask.value & 1)
            bias = floats.select(is_visible, zero, make_scalar(-math.inf, F32))
        scores = replace(floats.add(scores, bias), undefined=merge_undefined(scores, mask))
    return scores


def _compute_attention(
    evaluation: Evaluation, op: Op, box: Box, dims: _AttentionLoops, *operands: IntervalTensor
) -> list[IntervalTensor]:
    query, key, value, scale, *masks = operands
    axes = tuple(dims.keys)
    x = _compute_scores(evaluation, op, box, dims, query, key, scale, *masks)
    scores = shift_scores(x, axes, FloatFormat.from_element(F32).max_finite / _LOG2_E)
    error = add_exponential_error(scores, F32, axes)
    if len(op.results) == 1:
        results = [_normalize_values(evaluation, op, scores, error, value, axes)]
    else:
        results = _accumulate_values(evaluation, op, scores, error, value, axes)
        results[1] = floats.add_rounding_error(
            results[1].value * _LOG2_E, results[1].bound_or_zero * _LOG2_E, scale.element, 2
        )
    if scores.is_masked.any():
        rows = np.argwhere(scores.is_masked)[0] + [loop.start for loop in box]
        query_dims = [dim for dim, size in enumerate(scores.is_masked.shape) if size > 1]
        evaluation.masked_rows.setdefault(op, tuple(rows[query_dims].tolist()))
    row_undefined = None if x.undefined is None else x.undefined.any(axes, keepdims=True)
    rows_of = IntervalTensor(scores.largest, F32, undefined=row_undefined)
    return [
        replace(
            scores.restore_rows(each),
            element=op.element,
            undefined=merge_undefined(each, rows_of, scale),
        )
        for each in results
    ]


def _multiply_values(
    evaluation: Evaluation,
    op: Op,
    terms: IntervalTensor,
    value: IntervalTensor,
    axes: tuple[int, ...],
) -> IntervalTensor:
    zero = IntervalTensor(np.zeros((1,) * len(terms.shape)), F32)
    location = ReductionLocation(op, _WEIGHT_VALUE)
    return sums.compute_sum(evaluation, location, (terms, value), zero, axes)


def _get_weight_underflow(evaluation: Evaluation, element: ElementType) -> float:
    """Return the largest absolute error of a weight that is subnormal in `element`."""
    limits = FloatFormat.from_element(element)
    return limits.smallest_normal * (1 if evaluation.may_flush(element) else limits.epsilon)


def _normalize_values(
    evaluation: Evaluation,
    op: Op,
    scores: ShiftedScores,
    error: Array,
    value: IntervalTensor,
    axes: tuple[int, ...],
) -> IntervalTensor:
    """Return softmax(`scores`) V.

    The errors of the scores change the weights but not their sum, so each costs the distance of its
    row of V from the result. Rounding the weights affects the numerator alone.
    """
    terms = np.exp(scores.shifted)
    total = sum_rows(
        evaluation, ReductionLocation(op, _DENOMINATOR), IntervalTensor(terms, F32), axes
    )
    weights = terms / total.value
    worst = np.where(terms > 0, error, 0).max(axes, keepdims=True)
    changes = np.where(terms > 0, weights * np.expm1(error) * np.exp(worst), 0)
    highest = weights + changes * np.exp(worst) + weights * np.expm1(worst)
    is_wide = scores.error_bound.max(axes, keepdims=True) > MAX_LINEAR_ERROR
    if is_wide.any():
        exact_changes = bound_weight_changes(scores.shifted, error, axes)
        changes = np.where(is_wide, exact_changes, changes)
        highest = np.where(is_wide, weights + exact_changes, highest)

    growth = compute_relative_bound(
        np.array(math.prod(terms.shape[axis] for axis in axes) + 3), F32
    )
    least_total = np.maximum(total.value * np.exp(-2 * worst), 1)
    weight_errors = (
        highest * _TO_NEAREST * floats.get_epsilon(value.element)
        + np.minimum(highest, _get_weight_underflow(evaluation, value.element) / least_total)
        + (highest - weights) * 2 * growth
    )
    numerators = IntervalTensor(terms, value.element, weight_errors * total.value)
    weighted = _multiply_values(evaluation, op, numerators, value, axes)
    # The sum of exact terms may be exact, but the kernel's terms are not.
    total = replace(total, error_bound=total.value * growth)
    result = floats.divide(weighted, total)

    # Cauchy-Schwarz: (sum of c |v - r|)^2 <= (sum of c) (sum of c (v - r)^2).
    is_finite = np.isfinite(result.value)
    v, r = np.where(np.isfinite(value.value), value.value, 0), np.where(is_finite, result.value, 0)
    mass = changes.sum(axes, keepdims=True)
    first, second = (sums.contract_arrays(changes, power, axes) for power in (v, v * v))
    spread = np.maximum(second - 2 * r * first + r * r * mass, 0) + second * 2.0**-46
    shift = np.sqrt(mass * spread)
    if value.error_bound is not None:
        shift = shift + sums.contract_arrays(changes, np.nan_to_num(value.error_bound), axes)
    result = replace(result, error_bound=result.bound_or_zero + np.where(is_finite, shift, 0))
    result = result.mark_unbounded(
        np.isnan(result.bound_or_zero) | (np.isinf(result.value) & is_wide)
    )
    # An online softmax weights a key by up to 1 until it sees a larger score, so P V can overflow.
    may_overflow = np.abs(v).sum(axes, keepdims=True) > FloatFormat.from_element(F32).max_finite / 2
    result = result.mark_unbounded(np.broadcast_to(may_overflow, result.shape))
    rounded = casts.truncate_float(result, op.element, may_be_skipped=True)
    return replace(rounded, undefined=weighted.undefined)


def _accumulate_values(
    evaluation: Evaluation,
    op: Op,
    scores: ShiftedScores,
    error: Array,
    value: IntervalTensor,
    axes: tuple[int, ...],
) -> list[IntervalTensor]:
    """Return the numerator, the row maxima and the denominator of an online attention.

    A later op divides, so the error of the maximum does not cancel here.
    """
    maximum_error = scores.error_bound.max(axes, keepdims=True)
    terms = compute_exponentials(scores, np.minimum(error + maximum_error, 700), F32)
    weights = floats.add_rounding_error(
        terms.value, terms.bound_or_zero, value.element, _TO_NEAREST
    )
    return [
        _multiply_values(evaluation, op, evaluation.flush_operand(weights), value, axes),
        IntervalTensor(scores.largest, F32, maximum_error),
        sum_rows(evaluation, ReductionLocation(op, _DENOMINATOR), terms, axes),
    ]
