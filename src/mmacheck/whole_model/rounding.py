"""Estimate a program's rounding error by evaluating it with random rounding.

A worst-case bound grows exponentially with depth. Here each op's bound is used once, as the scale
of a random perturbation, and then dropped. The distance of such samples from the unperturbed
evaluation is the error that the program's own types allow.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mmacheck.numerics.formats import Array, FloatFormat
from mmacheck.reference.interpreter.errors import InvalidError
from mmacheck.reference.interpreter.operations import Op
from mmacheck.reference.interpreter.values import IntervalTensor
from mmacheck.whole_model.evaluation import ProgramEvaluation

SPREAD_FACTOR = 3
"""An error is accepted up to this multiple of the largest error of a sample."""
MAX_UNCHECKED_FRACTION = 0.01

# More samples are drawn only while an error exceeds the limit. For a result of one element, a
# normally distributed error exceeds 3 times the largest of 8 samples with probability 0.001.
_MAX_SAMPLES = 8
_CLEAR_EXCESS = 100  # A ratio that no further sample could close, except for a tiny result.
_MIN_STABLE_SIZE = 64
_MAX_RELATIVE_LIMIT = 0.25


@dataclass
class RandomEvaluation(ProgramEvaluation):
    """Drops the error bound after each op on tensors. With `generator`, perturbs within it."""

    generator: np.random.Generator | None = None

    def step(self, op: Op) -> None:
        super().step(op)
        for value, value_type in zip(op.results, op.types, strict=True):
            if value_type.shape is not None:
                self.scope[value] = self._collapse_bound(op, self.scope[value])

    def _collapse_bound(self, op: Op, tensor: IntervalTensor) -> IntervalTensor:
        # A compiler may omit a narrowing conversion, whose own result is exact.
        is_narrowed = tensor.element.is_float and any(o.name == "arith.truncf" for o in op.walk())
        if tensor.error_bound is None and not is_narrowed:
            return tensor
        bound, value = tensor.bound_or_zero, tensor.value
        is_unknown = bound >= (np.inf if tensor.element.is_float else 2.0**tensor.element.bits / 2)
        is_unknown &= tensor.element.bits > 1
        if is_unknown.any():
            bound, remaining = np.where(is_unknown, 0, bound), np.where(is_unknown, np.inf, 0)
        else:
            remaining = None
        if self.generator and tensor.element.is_float:
            amplitude = _compute_amplitude(tensor, bound, is_narrowed)
            value = value + amplitude * self.generator.uniform(-1, 1, tensor.shape)
        elif self.generator:
            value = value + np.rint(bound * self.generator.uniform(-1, 1, tensor.shape)).astype(int)
            value = value & 1 if tensor.element.bits == 1 else value
        return replace(tensor, value=value, error_bound=remaining, terms=None, signed_zeros=None)


def _compute_amplitude(tensor: IntervalTensor, bound: Array, is_narrowed: bool) -> Array:
    """Return the likely error of each element, where `bound` is its worst case.

    n roundings have a worst case of n units and a likely error of sqrt(n) units, which is the
    geometric mean of the worst case and one unit.
    """
    epsilon = FloatFormat.from_element(tensor.element).epsilon
    magnitude = np.nan_to_num(np.abs(tensor.value), posinf=0)
    unit = epsilon * np.maximum(magnitude, magnitude.mean() if magnitude.size else 0)
    amplitude: Array = np.minimum(bound, np.sqrt(bound * unit))
    if is_narrowed and tensor.element.bits > 8:
        # Integers such as the 0 and 1 of a mask are exact in either type.
        is_inexact = magnitude != np.rint(magnitude)
        amplitude = np.maximum(amplitude, epsilon / 2 * magnitude * is_inexact)
    return amplitude


class ErrorNorms(NamedTuple):
    rms: float
    largest: float


class Deviation(NamedTuple):
    """How one result compares with the spread of the samples."""

    result_index: int
    error: ErrorNorms
    limit: ErrorNorms

    @property
    def ratio(self) -> float:
        """The larger of the two errors over its limit. Above 1, the result is wrong."""
        pairs = zip(self.error, self.limit, strict=True)
        return max(error / limit if limit else math.inf if error else 0 for error, limit in pairs)

    def __str__(self) -> str:
        return (
            f"result {self.result_index} has an RMS error of {self.error.rms:.3g} and a largest "
            f"error of {self.error.largest:.3g}, where rounding explains "
            f"{self.limit.rms:.3g} and {self.limit.largest:.3g}"
        )


class RoundingSpread:
    """The unperturbed results of a computation, and the spread of its random samples."""

    def __init__(
        self, evaluate: Callable[[np.random.Generator | None], list[IntervalTensor]]
    ) -> None:
        self._evaluate, self._generator = evaluate, np.random.default_rng(0)
        self.reference = evaluate(None)
        self._spreads = [ErrorNorms(0, 0)] * len(self.reference)
        self._sample_count = 0

    def compare_values(
        self, actual: Sequence[Array], expected: Sequence[Array] | None = None
    ) -> Deviation:
        """Return the worst result of `actual`. By default, `expected` is the reference.

        Other expected values have rounding errors of their own, which doubles the limits.
        """
        factor = SPREAD_FACTOR * (1 if expected is None else 2)
        expected = [each.value for each in self.reference] if expected is None else expected
        return self._find_worst_result(actual, expected, [factor] * len(expected))

    def compare_unrounded(self, values: Sequence[Array]) -> Deviation:
        """Return the worst result of `values`, an unperturbed evaluation of the compiler's IR.

        It has only the rounding errors of folded constants, so the limit is the spread itself.
        """
        expected = [each.value for each in self.reference]
        factors = [1 if each.size >= _MIN_STABLE_SIZE else SPREAD_FACTOR for each in expected]
        return self._find_worst_result(values, expected, factors)

    def _find_worst_result(
        self, actual: Sequence[Array], expected: Sequence[Array], factors: Sequence[int]
    ) -> Deviation:
        errors = list(map(_measure_error, actual, expected, self.reference, strict=True))
        while True:
            limits = (
                ErrorNorms(factor * spread.rms, factor * spread.largest)
                for factor, spread in zip(factors, self._spreads, strict=True)
            )
            deviations = map(Deviation, range(len(errors)), errors, limits)
            worst = max(deviations, key=lambda each: each.ratio)
            is_stable = self.reference[worst.result_index].value.size >= _MIN_STABLE_SIZE
            is_clear = is_stable and self._sample_count > 1 and worst.ratio > _CLEAR_EXCESS
            is_decided = self._sample_count and (worst.ratio <= 1 or is_clear)
            if is_decided or self._sample_count == _MAX_SAMPLES:
                return worst
            self._add_sample()

    def find_gap(self) -> str:
        """Return why agreement with the reference would prove nothing, or "" if it would."""
        has_data = any(
            (np.isfinite(each.value) & (each.value != 0)).any() for each in self.reference
        )
        no_data = "" if has_data else "every result is zero or infinite on this input"
        return self.find_loose_result() or no_data

    def find_loose_result(self) -> str:
        """Return why a result could be wrong within its limit, or "" if none could."""
        for index, (tensor, spread) in enumerate(zip(self.reference, self._spreads, strict=True)):
            is_unknown = np.broadcast_to(np.isinf(tensor.bound_or_zero), tensor.shape)
            is_unknown = is_unknown | np.isnan(tensor.value)
            if (count := np.count_nonzero(is_unknown)) > MAX_UNCHECKED_FRACTION * is_unknown.size:
                return f"{count:,} elements of result {index} are NaN or have no error bound"
            values = tensor.value[_get_known_mask(tensor) & np.isfinite(tensor.value)]
            rms, limit = _compute_rms(np.abs(values * 1.0)), SPREAD_FACTOR * spread.rms
            if limit > _MAX_RELATIVE_LIMIT * rms:
                return f"rounding can change result {index}, of RMS {rms:.3g}, by {limit:.3g}"
        return ""

    def _add_sample(self) -> None:
        self._sample_count += 1
        try:
            sample = self._evaluate(self._generator)
        except InvalidError:  # A perturbed index or size is out of range.
            return
        for index, (tensor, reference) in enumerate(zip(sample, self.reference, strict=True)):
            if tensor.shape == reference.shape:
                distance = np.abs(tensor.value * 1.0 - reference.value)
                distance = distance[_get_known_mask(tensor) & _get_known_mask(reference)]
                norms = _compute_norms(distance[np.isfinite(distance)])
                self._spreads[index] = ErrorNorms(*map(max, norms, self._spreads[index]))


def _get_known_mask(tensor: IntervalTensor) -> Array:
    is_known = np.broadcast_to(np.isfinite(tensor.bound_or_zero), tensor.shape)
    return is_known if tensor.undefined is None else is_known & ~tensor.undefined


def _measure_error(actual: Array, expected: Array, reference: IntervalTensor) -> ErrorNorms:
    """Return the norms of `actual - expected` beyond one rounding, where `reference` is known."""
    if not actual.shape == expected.shape == reference.shape:
        return ErrorNorms(math.inf, math.inf)
    with np.errstate(invalid="ignore", over="ignore"):
        is_equal = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        distance = np.abs(actual * 1.0 - expected)
        if reference.element.is_float:
            limits = FloatFormat.from_element(reference.element)
            rounding = limits.epsilon * np.abs(expected) + limits.smallest_normal
            distance = np.maximum(distance - rounding, 0)
    distance = np.where(is_equal, 0, np.where(np.isnan(distance), np.inf, distance))
    return _compute_norms(distance[_get_known_mask(reference)])


def _compute_norms(distances: Array) -> ErrorNorms:
    return ErrorNorms(_compute_rms(distances), float(distances.max(initial=0)))


def _compute_rms(magnitudes: Array) -> float:
    with np.errstate(over="ignore"):
        return math.sqrt(np.square(magnitudes).mean()) if magnitudes.size else 0
