"""Computes a matmul's expected values and tolerance intervals, block by block."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mmacheck.model import Epilogue, MatmulCase
from mmacheck.numerics.bounds import (
    compute_relative_bound,
    get_accumulation_format,
    may_flush_subnormals,
)
from mmacheck.numerics.formats import (
    Array,
    FloatFormat,
    split_range,
    view_canonical,
    widen_floats,
    wrap_integers,
)
from mmacheck.numerics.intervals import ToleranceInterval
from mmacheck.numerics.target_rules import may_drop_nan_in_min_max

# B is widened a panel of columns at a time, and A in blocks of rows. Small blocks stay in the
# cache, but against a wide panel BLAS is slow on fewer rows than this.
_PANEL_ELEMENTS = 1 << 24
_BLOCK_ELEMENTS = 1 << 18
_BLAS_ROWS = 512


ADDENDS = ("acc", "bias")


class SparsityPattern(NamedTuple):
    """Each row of A, or each column of B, is non-zero on one range of a permuted K."""

    operand: str
    permutation: Array
    """The position of each k in the permuted order."""
    starts: Array
    counts: Array
    """The length of each range. A range wraps around at the end of K."""


class MatmulInputs(NamedTuple):
    """The value of each argument of a case."""

    arrays: dict[str, Array]
    """Unpacked and in their stored layout, by operand name."""
    is_exact: bool = True
    """All values are integers, and no sum is ever rounded."""
    pattern: SparsityPattern | None = None
    """If set, it gives the only zeros of A and B."""


_K_AXES = {"lhs": 2, "rhs": 1}


class Region(NamedTuple):
    """An index into a batch x M x N array."""

    batches: slice
    rows: slice | Array
    columns: slice | Array

    def get_lower_triangle_mask(self) -> Array:
        mask: Array = np.r_[self.rows][:, None] >= np.r_[self.columns]
        return mask


@dataclass
class _WidenedOperand:
    """A block of A or B in a wide type, with the statistics that the error bound needs."""

    values: Array
    k_axis: int
    min_magnitude: Array | float
    """The smallest normal value of the operand's type, times its block scales."""

    @cached_property
    def magnitudes(self) -> Array:
        """A subnormal counts as the smallest normal: matrix units align by the exponent fields."""
        magnitudes: Array = np.abs(self.values, dtype=np.float32)
        np.maximum(magnitudes, self.min_magnitude, out=magnitudes, where=magnitudes != 0)
        return magnitudes

    @cached_property
    def nonzero_counts(self) -> Array:
        counts: Array = np.add.reduce(self.magnitudes != 0, self.k_axis, np.int32, keepdims=True)
        return counts


class MatmulReference:
    """Computes the result of `case` on `inputs`."""

    def __init__(self, case: MatmulCase, inputs: MatmulInputs) -> None:
        self.case = case
        self.shape = (case.shape.batch or 1, case.shape.m, case.shape.n)
        self._inputs = {
            op.name: view_canonical(inputs.arrays[op.name], op) for op in case.arguments
        }
        self.may_clip_nan = case.epilogue == Epilogue.RELU and may_drop_nan_in_min_max(case.target)
        """Whether zero is correct where the reference is a NaN."""
        self._is_bounded = not inputs.is_exact
        # Sums that are exact in the accumulator are exact in float32, at twice the speed.
        accumulator = case.types.acc
        fits_float32 = accumulator.is_float and accumulator.bits <= 32 and inputs.is_exact
        self._wide = np.float32 if fits_float32 else np.float64

    def compute_regions(
        self, rows: Array | None = None
    ) -> Iterator[tuple[Region, ToleranceInterval]]:
        """Yield regions and their intervals for the whole result, or for `rows` of each batch."""
        (batch, m, n), k = self.shape, self.case.shape.k
        m = m if rows is None else len(rows)
        width = min(n, max(1, _PANEL_ELEMENTS // k))
        width = min(width, _PANEL_ELEMENTS // 4 // min(m, _BLAS_ROWS))
        height = max(min(width, _BLAS_ROWS), _BLOCK_ELEMENTS // max(width, k))
        depth = _BLOCK_ELEMENTS // (m * n + m * k + k * n)
        for batches, columns in itertools.product(split_range(batch, depth), split_range(n, width)):
            rhs = self._widen_operand("rhs", (batches, slice(None), columns))
            for part in split_range(m, height):
                region = Region(batches, part if rows is None else rows[part], columns)
                yield region, self._compute_interval(region, rhs)
            del rhs  # Free it before the next panel is allocated.

    def compute_corner(self, size: int) -> ToleranceInterval:
        """Return the intervals of the first `size` rows and columns of the first batch."""
        region = Region(slice(0, 1), *(slice(0, min(size, side)) for side in self.shape[1:]))
        rhs = self._widen_operand("rhs", (region.batches, slice(None), region.columns))
        return self._compute_interval(region, rhs)

    def get_lhs(self, batches: slice, rows: slice | Array, dtype: type) -> Array:
        """Return `rows` of A in `dtype`, multiplied by their block scales."""
        return self._widen_and_scale("lhs", (batches, rows), dtype)

    def get_rhs(self, batches: slice, columns: slice | Array, dtype: type) -> Array:
        """Return `columns` of B in `dtype`, multiplied by their block scales."""
        return self._widen_and_scale("rhs", (batches, slice(None), columns), dtype)

    def get_addends(self, region: Region) -> list[Array]:
        """Return the accumulator and the bias over `region`, if the case has them."""
        names = (name for name in ADDENDS if name in self._inputs)
        return [np.broadcast_to(self._inputs[name], self.shape)[region] for name in names]

    def _widen_and_scale(self, name: str, index: tuple[slice | Array, ...], dtype: type) -> Array:
        values = widen_floats(self._inputs[name][index], dtype)
        if self.case.types.block:
            values *= self._expand_scales(name, index)
        return values

    def _expand_scales(self, name: str, index: tuple[slice | Array, ...]) -> Array | float:
        """Return the block scale of each element of operand `name` at `index`, or 1."""
        if not (block := self.case.types.block):
            return 1.0
        scales = self._inputs[f"{name}_scales"][index].astype(np.float32)
        return scales.repeat(block, _K_AXES[name])

    def _widen_operand(self, name: str, index: tuple[slice | Array, ...]) -> _WidenedOperand:
        min_magnitude: Array | float = 0.0
        if self._is_bounded:
            normal = FloatFormat.from_element(getattr(self.case.types, name)).smallest_normal
            min_magnitude = normal * self._expand_scales(name, index)
        values = self._widen_and_scale(name, index, self._wide)
        return _WidenedOperand(values, _K_AXES[name], min_magnitude)

    @np.errstate(invalid="ignore", over="ignore")  # Operands may hold NaNs and infinities.
    def _compute_interval(self, region: Region, rhs: _WidenedOperand) -> ToleranceInterval:
        accumulator = self.case.types.acc
        lhs = self._widen_operand("lhs", (region.batches, region.rows))
        addends = [widen_floats(addend, self._wide) for addend in self.get_addends(region)]
        if accumulator.is_float:
            total = sum(addends, lhs.values @ rhs.values)
        else:
            operand_bits = self.case.types.lhs.bits, self.case.types.rhs.bits
            product = multiply_integer_matrices(
                lhs.values, rhs.values, operand_bits, accumulator.bits
            )
            total = wrap_integers(
                sum((addend.astype(np.int64) for addend in addends), product), accumulator
            )
        if not self._is_bounded:
            value = self._apply_epilogue(total, region)
            return ToleranceInterval(value, value, value)

        error = self._compute_error_bound(lhs, rhs, addends)
        # Every epilogue is monotonic, so it maps the ends of a range to the ends of its image.
        value, low, high = (
            self._apply_epilogue(x, region) for x in (total, total - error, total + error)
        )
        if self.may_clip_nan:
            low, high = np.fmax(low, 0), np.fmax(high, 0)
        result = self.case.result.type
        if self.case.epilogue == Epilogue.TRUNCATE and may_flush_subnormals(None, result):
            normal = FloatFormat.from_element(result).smallest_normal
            low = np.where(total - error < normal, np.minimum(low, 0), low)
            high = np.where(total + error > -normal, np.maximum(high, 0), high)
        return ToleranceInterval(value, low, high)

    def _compute_error_bound(
        self, lhs: _WidenedOperand, rhs: _WidenedOperand, addends: list[Array]
    ) -> Array:
        magnitude = sum(map(np.abs, addends), lhs.magnitudes @ rhs.magnitudes)
        terms = sum(
            (addend != 0 for addend in addends),
            np.minimum(lhs.nonzero_counts, rhs.nonzero_counts),
        )
        accumulator = get_accumulation_format(self.case.target, self.case.types)
        bounds = compute_relative_bound(np.arange(terms.max() + 1), accumulator)
        error: Array = bounds.take(terms) * magnitude
        error += (terms > 1) * terms * accumulator.smallest_normal  # Partial sums may be flushed.
        error[~np.isfinite(error)] = 0  # The result is exactly a NaN or an infinity.
        return error

    def _apply_epilogue(self, total: Array, region: Region) -> Array:
        """Apply the epilogue to `total`. The bias is a term of the sum and is already included."""
        result = self.case.result.type
        match self.case.epilogue:
            case Epilogue.RELU:
                total = np.maximum(total, 0)
            case Epilogue.TRIL:
                total = np.where(region.get_lower_triangle_mask(), total, 0)
            case Epilogue.TRUNCATE if result.is_float:
                total = FloatFormat.from_element(result).round(total)
            case Epilogue.TRUNCATE:
                total = wrap_integers(total, result)
        return total


def multiply_integer_matrices(
    lhs: Array, rhs: Array, operand_bits: tuple[int, int], bits: int
) -> Array:
    """Return the low `bits` of `lhs @ rhs` as int64, for integers of `operand_bits` bits.

    The operands are split into digits that BLAS multiplies exactly in float64.
    """
    width = (53 - lhs.shape[-1].bit_length()) // 2
    pairs = itertools.product(
        _split_digits(lhs, operand_bits[0], width), _split_digits(rhs, operand_bits[1], width)
    )
    parts = [
        (a @ b).astype(np.int64) << (a_shift + b_shift)
        for (a_shift, a), (b_shift, b) in pairs
        if a_shift + b_shift < bits
    ]
    total: Array = sum(parts[1:], parts[0])
    return total


def _split_digits(values: Array, bits: int, width: int) -> Iterator[tuple[int, Array]]:
    """Yield (shift, digit) pairs of `width` bits for `values`. The last digit keeps the sign."""
    *shifts, last_shift = range(0, max(1, bits), width)
    for shift in shifts:
        values = values.astype(np.int64, copy=False)
        yield shift, (values & (1 << width) - 1).astype(np.float64)
        values = values >> width
    yield last_shift, values.astype(np.float64, copy=False)
