"""The fault that tests whether an input would expose a term that a kernel drops from a sum."""

import math
from dataclasses import replace

import numpy as np

from mmacheck.numerics.formats import Array
from mmacheck.reference.interpreter import integers
from mmacheck.reference.interpreter.evaluation import SumInfo
from mmacheck.reference.interpreter.values import IntervalTensor

_ROWS_PER_TERM = 5


def inject_dropped_term(total: IntervalTensor, a: Array, b: Array, info: SumInfo) -> IntervalTensor:
    """Return `total` with an error of one term in each element.

    The term has a magnitude that every reduction step reaches in a few rows, or the median one.
    """
    size_a, size_b = (np.where(np.isfinite(each), np.abs(each * 1.0), 0) for each in (a, b))
    if b.shape[2] == 1:
        size_a, size_b = size_a * size_b.swapaxes(1, 2), np.ones_like(size_b)
    rank = math.ceil(_ROWS_PER_TERM * a.shape[2] * b.shape[2] / info.outputs)
    ranks = np.clip(np.count_nonzero(size_a, 2, keepdims=True) // 2, 1, rank)
    term = np.take_along_axis(np.sort(size_a), -ranks, 2) * size_b.sum(1, keepdims=True)
    term /= np.maximum(np.count_nonzero(size_b, 1, keepdims=True), 1)
    # Random signs, because a softmax or a norm cancels a constant that is added to a row.
    term *= np.random.default_rng(0).choice((-1, 1), term.shape)
    if total.element.is_float:
        return replace(total, value=total.value + term)
    odd = np.fmod(term, 2.0**62).astype(np.int64) | (term != 0)
    return integers.wrap_values(total.value + odd, total.error_bound, total.element)
