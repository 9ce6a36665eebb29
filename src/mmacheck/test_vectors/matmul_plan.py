"""The list of inputs for a plain matmul: exact, random, and more where those can miss a fault."""

import math
from collections.abc import Callable
from functools import partial
from itertools import islice

import numpy as np
from numpy.random import Generator

from mmacheck.comparison.explanations import list_type_confusions
from mmacheck.model import ElementType, Epilogue, MatmulCase, Operand
from mmacheck.numerics.bounds import get_accumulation_format, may_run_on_rdna3_dot_unit
from mmacheck.numerics.formats import (
    Array,
    FloatFormat,
    get_dtype,
    get_integer_range,
    has_zero,
    view_canonical,
)
from mmacheck.reference.matmul.reference import (
    ADDENDS,
    MatmulInputs,
    MatmulReference,
    SparsityPattern,
)
from mmacheck.test_vectors import matmul_inputs
from mmacheck.test_vectors.edge_values import (
    SPECIAL_VALUES,
    SpecialValue,
    inject_special_values,
    is_representable,
)
from mmacheck.test_vectors.matmul_inputs import InputKind
from mmacheck.test_vectors.sparsity import apply_pattern

type InputFactory = Callable[[int], MatmulInputs]
"""Builds an input from the seed of the problem."""

MAX_SWEEPS = 1024

# Each kind of input is repeated until the result and each operand have this many samples.
_SAMPLES = 16
# With fewer samples, the random input may miss a lost last bit of an operand.
_LAST_BIT_SAMPLES = 64
_LAST_BIT_SAMPLES_AT_FULL_PRECISION = 4096

# An input is resampled while the leading corner of its result is insensitive to faults.
_MAX_RESAMPLES = 64
_CORNER_SIZE = 8


class ReductionTooLongError(Exception):
    """Covering every k would take more than `MAX_SWEEPS` inputs."""


def plan_inputs(case: MatmulCase) -> list[InputFactory]:
    """Return the inputs of `case`. Exact ones come first: only their mismatches are explained."""
    indices = range(math.ceil(_SAMPLES / _count_visible_values(case)))
    exact, random = (
        [partial(sample_base_inputs, case, kind, n) for n in indices] for kind in InputKind
    )
    return [
        *exact,
        *_plan_sweeps(case),
        *_plan_last_bit_probes(case),
        *random,
        *_plan_special_inputs(case),
    ]


def sample_base_inputs(case: MatmulCase, kind: InputKind, index: int, seed: int) -> MatmulInputs:
    """Return input number `index` of `kind`, resampled until it is sensitive to faults."""
    rng = _create_generator(seed, list(InputKind).index(kind), index)
    for _ in range(_MAX_RESAMPLES):
        inputs = matmul_inputs.sample_inputs(case, kind, index, rng)
        if (
            index
            or _count_visible_values(case) > _CORNER_SIZE**2
            or _is_sensitive(case, kind, inputs)
        ):
            break
    return inputs


def _create_generator(*seeds: int) -> Generator:
    return Generator(np.random.SFC64(seeds))


def _is_sensitive(case: MatmulCase, kind: InputKind, inputs: MatmulInputs) -> bool:
    """Return whether `inputs` reject a zero result and, for a random input, a missing relu.

    Only a result with very few elements is likely to fail this test.
    """
    corner = MatmulReference(case, inputs).compute_corner(_CORNER_SIZE)
    rejects_zeros = bool(((corner.low > 0) | (corner.high < 0)).any())
    can_be_negative = case.types.lhs.is_signed or case.types.rhs.is_signed
    if kind is InputKind.RANDOM and case.epilogue == Epilogue.RELU and can_be_negative:
        return bool((corner.high == 0).any()) and (rejects_zeros or corner.value.size == 1)
    is_tiny = _count_visible_values(case) < _SAMPLES
    if case.epilogue == Epilogue.RELU and not case.types.acc.is_float and is_tiny and rejects_zeros:
        # If relu clipped every wrong value to zero, the mismatch could not be explained.
        for fault in islice(list_type_confusions(case, inputs.arrays), 1):
            misread = (
                MatmulReference(case, MatmulInputs(inputs.arrays | fault.changed))
                .compute_corner(_CORNER_SIZE)
                .value
            )
            return bool(((misread != 0) & (misread != corner.value)).any())
    return rejects_zeros


def _count_visible_values(case: MatmulCase) -> int:
    """Return the smallest element count among A, B and the result, excluding masked ones."""
    m, n, k = case.shape.m, case.shape.n, case.shape.k
    outputs = m * n
    if case.epilogue == Epilogue.TRIL:
        n = min(m, n)
        outputs = m * n - n * (n - 1) // 2
    return (case.shape.batch or 1) * min(outputs, m * k, n * k)


def _plan_sweeps(case: MatmulCase) -> list[InputFactory]:
    """Return inputs on which every element of A and B contributes to some output.

    K is split into parts whose sums are exact. One operand stays dense and each row or column of
    the other keeps one part: a different part for each, or the same part if that takes fewer
    inputs.
    """
    m, n, k = case.shape.m, case.shape.n, case.shape.k
    exact_parts = math.ceil(k / matmul_inputs.compute_max_exact_products(case))
    can_hide = _can_hide_product(case)
    if exact_parts == 1 and not can_hide:
        return []
    parts = math.ceil(k / _compute_max_sweep_products(case))
    schedule = [("lhs", range(parts), 0)]
    if case.epilogue != Epilogue.TRIL:  # Under tril, the first row has only one column.
        by_line = [("rhs", range(0, parts, n), 1)]
        if can_hide or exact_parts > m:  # Otherwise the exact input covers all of B.
            by_line.append(("lhs", range(0, parts, m), 1))
        schedule = min(
            schedule, by_line, key=lambda each: sum(len(firsts) for _, firsts, _ in each)
        )
    if (count := sum(len(firsts) for _, firsts, _ in schedule)) > MAX_SWEEPS:
        raise ReductionTooLongError(
            f"K = {k} is too long for the accumulator of {case.types}: checking every k would take"
            f" {count} inputs, and the limit is {MAX_SWEEPS}; reduce K, or increase M and N"
        )
    return [
        partial(_build_sweep, case, sparse_operand, parts, first, step)
        for sparse_operand, firsts, step in schedule
        for first in firsts
    ]


def _can_hide_product(case: MatmulCase) -> bool:
    """Return whether an output can be unchanged when a non-zero product is dropped."""
    types = case.types
    if case.epilogue in (Epilogue.RELU, Epilogue.TRUNCATE):
        return True
    return not types.acc.is_float and types.lhs.bits + types.rhs.bits - 2 >= types.acc.bits


def _does_sweep_cancel(case: MatmulCase) -> bool:
    """Return whether a sweep's products alternate in sign so that the sum fits the result."""
    types = case.types
    is_narrowed = case.epilogue == Epilogue.TRUNCATE and types.acc.is_float
    return is_narrowed and not may_run_on_rdna3_dot_unit(case.target, types)


def _compute_max_sweep_products(case: MatmulCase) -> int:
    types = case.types
    if types.acc.is_float:
        budget = get_accumulation_format(case.target, types).max_exact_integer
        if not _does_sweep_cancel(case):
            budget = min(budget, FloatFormat.from_element(case.result.type).max_exact_integer)
    elif case.epilogue == Epilogue.RELU:
        budget = get_integer_range(types.acc)[-1]
    else:
        return case.shape.k
    return budget - matmul_inputs.count_addends(case)


def _build_sweep(
    case: MatmulCase, sparse_operand: str, parts: int, first: int, step: int, seed: int
) -> MatmulInputs:
    """Return an input whose terms are all 1. Row or column i keeps part `first + i * step`."""
    types, k = case.types, case.shape.k
    rng = _create_generator(seed)  # All sweeps share one permutation.
    permutation, signs = rng.permutation(k), np.ones(k)
    is_signed = types.lhs.is_signed and types.rhs.is_signed
    if is_signed and not may_run_on_rdna3_dot_unit(case.target, types):
        signs = rng.choice([-1.0, 1.0], k)  # Detects a permutation of k in only A or B.
    flips = 1 - permutation % 2 * 2 if _does_sweep_cancel(case) else 1
    along_k = {"lhs": signs * flips, "rhs": signs[:, None]}
    arrays = {op.name: _fill_operand(op, along_k.get(op.name, 1)) for op in case.arguments}
    if parts > 1:
        length, lines = math.ceil(k / parts), np.arange(_count_lines(case, sparse_operand))
        starts = (first + lines * step) % parts * length % k
        pattern = SparsityPattern(sparse_operand, permutation, starts, np.full_like(starts, length))
        apply_pattern(pattern, case, arrays)
    return MatmulInputs(arrays)


def _plan_last_bit_probes(case: MatmulCase) -> list[InputFactory]:
    if not case.types.acc.is_float:
        return []
    result, probes = FloatFormat.from_element(case.result.type), []
    for operand in case.arguments:
        if operand.name in ("lhs", "rhs") and has_zero(operand.type):
            is_narrow = FloatFormat.from_element(operand.type).precision < result.precision
            min_samples = _LAST_BIT_SAMPLES if is_narrow else _LAST_BIT_SAMPLES_AT_FULL_PRECISION
            if _count_visible_values(case) < min_samples:
                probes.append(operand)
    return [partial(_build_last_bit_probe, case, operand) for operand in probes]


def _build_last_bit_probe(case: MatmulCase, probed: Operand, seed: int) -> MatmulInputs:
    """Return an input whose outputs are odd integers that fill the significand of `probed`."""
    k, lines, rng = case.shape.k, _count_lines(case, probed.name), _create_generator(seed)
    limit = min(
        FloatFormat.from_element(each.type).max_exact_integer for each in (probed, case.result)
    )
    odd = (rng.integers(limit // 2, limit, lines) | 1).astype(np.float64)
    values: dict[str, Array] = {probed.name: odd[:, None] if probed.name == "lhs" else odd}
    values |= dict.fromkeys(ADDENDS, np.zeros(()))
    arrays = {op.name: _fill_operand(op, values.get(op.name, 1)) for op in case.arguments}
    starts = np.arange(lines) % k
    pattern = SparsityPattern(probed.name, rng.permutation(k), starts, np.ones_like(starts))
    apply_pattern(pattern, case, arrays)
    return MatmulInputs(arrays)


def _plan_special_inputs(case: MatmulCase) -> list[InputFactory]:
    """Return inputs for the special values that a small random input has too few rows for."""
    if not matmul_inputs.can_check_special_values(case):
        return []
    operands = [("lhs", case.types.lhs), ("rhs", case.types.rhs)]
    operands.sort(key=lambda each: -_count_lines(case, each[0]))
    factories: list[InputFactory] = []
    # The longer operand needs a NaN and an infinity, and the other a NaN.
    for (name, element), count in zip(operands, (2, 1), strict=True):
        required = [e for e in SPECIAL_VALUES[:count] if is_representable(e.value, element)]
        missing = required[_count_lines(case, name) // matmul_inputs.ROWS_PER_SPECIAL_VALUE :]
        factories += (partial(_build_special_input, case, name, element, e) for e in missing)
    return factories


def _build_special_input(
    case: MatmulCase, name: str, element: ElementType, special_value: SpecialValue, seed: int
) -> MatmulInputs:
    """Return a random input with `special_value` in the middle row or column of operand `name`."""
    inputs = matmul_inputs.sample_inputs(case, InputKind.RANDOM, 1, _create_generator(seed))
    rows = matmul_inputs.view_rows(case, inputs.arrays, name)
    inject_special_values(rows, [(0, rows.shape[1] // 2)], element, [special_value])
    return inputs


def _count_lines(case: MatmulCase, operand: str) -> int:
    return case.shape.m if operand == "lhs" else case.shape.n


def _fill_operand(operand: Operand, values: Array | int) -> Array:
    array = np.empty(operand.shape, get_dtype(operand.type))
    view_canonical(array, operand)[...] = np.asarray(values).astype(array.dtype)
    return array
