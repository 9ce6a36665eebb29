"""Stress inputs for interpreted programs: extreme magnitudes, boundary values and special values.

They check only the result elements that the interpreter can bound, and never make a case
unsupported. The rows of one input are of different kinds, so a few calls cover all kinds.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from mmacheck.model import ElementType, Target
from mmacheck.numerics.bounds import may_flush_subnormals, may_have_inexact_dot
from mmacheck.numerics.formats import (
    Array,
    FloatFormat,
    get_dtype,
    has_zero,
    widen_floats,
    wrap_integers,
)
from mmacheck.numerics.target_rules import preserves_special_values
from mmacheck.test_vectors import boundary_values, edge_values, row_kinds
from mmacheck.test_vectors.dataflow import Contraction, Dataflow
from mmacheck.test_vectors.edge_values import ExponentRange, SpreadOperand
from mmacheck.test_vectors.input_spec import InputSpec

# The fraction of an argument's rows that are not ordinary.
_FOCUS_DENSITY = 7 / 8
_FACTOR_DENSITY = {True: 1 / 3, False: 3 / 4}  # By whether the argument holds floats.
_ELEMENTWISE_DENSITY = 1 / 4
_MIXING_DENSITY = 1 / 8  # Where a result reads several rows, so that one extreme hides another.
_MIN_ROWS = 4  # With fewer, only the focus gets unusual rows.
_MIN_ROWS_WITH_SPECIALS = 24
_MAX_PHASES = 6
_FIRST_SPECIAL_KIND = 4  # The index of the special values among an argument's kinds of row.

_OFFSET_MULTIPLIER = 16.0  # The other factor's value at the k that carries a row's offset.
_MAX_SPREAD_KS = 256
_PRODUCT_SHIFTS = (-4, 4)
_MAX_SCALE = 2.0**40
_MAX_COMPENSATION = 16  # Bits by which scales may shrink to offset wider integer operands.


class StressInput(NamedTuple):
    description: str
    build: Callable[[dict[int, Array], Generator], None]
    """Replaces arrays of the ordinary random input, which is keyed by argument index."""


@dataclass(frozen=True)
class StressArgument:
    element: ElementType
    shape: tuple[int, ...]
    spec: InputSpec
    reduced_axes: frozenset[int]

    @property
    def row_shape(self) -> tuple[int, ...]:
        return tuple(size for axis, size in enumerate(self.shape) if axis not in self.reduced_axes)

    @property
    def row_count(self) -> int:
        return math.prod(self.row_shape)

    def view_rows(self, values: Array) -> Array:
        """Return a view of `values` with the reduced axes last."""
        return values.transpose(sorted(range(values.ndim), key=self.reduced_axes.__contains__))

    def to_rows(self, values: Array) -> Array:
        """Return a 2-D float64 or int64 copy of `values` with one row per reduced group."""
        rows = self.view_rows(values).reshape(self.row_count, -1)
        return widen_floats(rows, np.float64) if self.element.is_float else rows.astype(np.int64)

    def from_rows(self, rows: Array) -> Array:
        """Invert `to_rows`, rounding to the element type and restoring the spec's constraints."""
        values = np.empty(self.shape, get_dtype(self.element))
        view = self.view_rows(values)
        view[...] = self._constrain_values(rows).reshape(view.shape)
        return values

    def _constrain_values(self, rows: Array) -> Array:
        if not self.element.is_float:
            rows = wrap_integers(rows, self.element)
            rows = np.where(rows < 0, ~rows, rows) if self.spec.is_positive else rows
            return rows + (rows == 0) * (self.spec.is_non_zero or self.spec.is_positive)
        limits = FloatFormat.from_element(self.element)
        finite = np.abs(rows) if self.spec.is_positive else rows
        if not has_zero(self.element):
            finite = np.abs(finite).clip(1 / _MAX_SCALE, _MAX_SCALE)
        finite = limits.round(finite.clip(-limits.max_finite, limits.max_finite))
        return np.where(np.isfinite(rows), finite, rows)


def can_stress(element: ElementType, spec: InputSpec) -> bool:
    """Return whether an argument may take any value of its type, unlike an index or packed bits."""
    is_constrained = spec.limit is not None or spec.encodes or spec.is_distinct
    return not is_constrained and get_dtype(element).kind != "c" and element.name != "index"


class StressPlanner:
    """Plans the stress inputs for the `arguments` of a program, by index."""

    def __init__(
        self,
        arguments: Mapping[int, StressArgument],
        dataflow: Dataflow,
        constants: Sequence[float],
        target: Target | None,
    ) -> None:
        self._arguments, self._dataflow = arguments, dataflow
        self._constants, self._target = constants, target
        self._has_specials = preserves_special_values(target)
        self._contractions = [
            each
            for each in dataflow.contractions
            if {each.lhs.argument, each.rhs.argument} <= arguments.keys()
        ]
        self._factors = {side.argument for each in self._contractions for side in each[:2]}

    def plan_inputs(self, is_thorough: bool) -> list[StressInput]:
        """Return the inputs by decreasing priority. Few are planned unless `is_thorough`."""
        if not (foci := self._list_foci()):
            return []
        phases = [*self._plan_phases(foci[0])]
        magnitudes = [*phases[:2], *(next(self._plan_phases(each)) for each in foci[1:])]
        magnitudes = [*magnitudes, *phases[2:]] if is_thorough else phases[:2]
        boundaries = [
            StressInput("boundary values", partial(self._build_boundary_values, each))
            for each in (foci * 2)[: 1 + is_thorough]
        ]
        specials = []
        has_floats = any(row_kinds.list_special_kinds(each.element) for each in self._get_floats())
        if has_floats and self._has_specials:
            count = 2 if is_thorough else int(not self._can_fold_specials(foci[0]))
            specials = [
                StressInput("special values", partial(self._build_special_values, phase))
                for phase in range(count)
            ]
            specials += (
                StressInput("special values", partial(self._build_lone_nan, index))
                for index in self._list_shared_factors()[: 3 if is_thorough else 1]
            )
        first, *others = magnitudes
        return [first, boundaries[0], *specials[:1], *others, *boundaries[1:], *specials[1:]]

    def _get_floats(self) -> list[StressArgument]:
        return [each for each in self._arguments.values() if each.element.is_float]

    def _list_shared_factors(self) -> list[int]:
        """Return the float factors with so few rows that a NaN would reach most of the results."""
        factors = (
            index for index in sorted(self._factors) if self._arguments[index].element.is_float
        )
        return [index for index in factors if self._arguments[index].row_count < _MIN_ROWS]

    def _list_foci(self) -> list[int]:
        """Return the arguments whose rows should take every kind, the most useful first."""
        reduced = [index for index in self._dataflow.first_reduced_axes if index in self._arguments]
        if not reduced:
            return sorted(self._arguments, key=lambda index: -self._arguments[index].row_count)
        first = reduced[0]
        for lhs, rhs, _ in self._contractions[:1]:
            if first in (lhs.argument, rhs.argument):
                first, other = lhs.argument, rhs.argument
                row_counts = [self._arguments[index].row_count for index in (first, other)]
                first = other if row_counts[0] < _MIN_ROWS <= row_counts[1] else first
        return [*dict.fromkeys([first, *reduced])]

    def _get_focus(self, index: int) -> tuple[StressArgument, bool]:
        """Return the rows of the focus `index`, and whether a result reads several of them."""
        argument = self._arguments[index]
        axes = self._dataflow.first_reduced_axes.get(index, argument.reduced_axes)
        relaxed = replace(argument, reduced_axes=axes)
        if argument.row_count < _MIN_ROWS <= relaxed.row_count:
            return relaxed, True
        return argument, self._dataflow.has_windows

    def _can_fold_specials(self, focus: int) -> bool:
        argument, is_mixing = self._get_focus(focus)
        has_rows = argument.row_count >= _MIN_ROWS_WITH_SPECIALS and argument.element.is_float
        return has_rows and not is_mixing and self._has_specials

    def _list_kinds(self, index: int, focus: int) -> list[row_kinds.RowKind]:
        element = self._arguments[index].element
        may_be_mask = index not in self._factors and bool(self._arguments[index].reduced_axes)
        may_be_mask &= not element.is_float or self._has_specials
        kinds = [*row_kinds.list_row_kinds(element, may_be_mask)]
        if element.is_float and self._can_fold_specials(focus):
            kinds[_FIRST_SPECIAL_KIND:_FIRST_SPECIAL_KIND] = row_kinds.list_special_kinds(element)
        return kinds

    def _count_unusual_rows(self, focus: int) -> int:
        argument, is_mixing = self._get_focus(focus)
        return math.ceil(argument.row_count * (_MIXING_DENSITY if is_mixing else _FOCUS_DENSITY))

    def _plan_phases(self, focus: int) -> Iterator[StressInput]:
        """Yield as many inputs as it takes for the rows of `focus` to have every kind."""
        count = math.ceil(len(self._list_kinds(focus, focus)) / self._count_unusual_rows(focus))
        for phase in range(min(count, _MAX_PHASES)):
            yield StressInput("extreme values", partial(self._build_magnitudes, focus, phase))

    def _assign_kinds(self, index: int, focus: int, phase: int, rng: Generator) -> Array:
        """Return the index into `_list_kinds` for each row of an argument, or -1 if ordinary."""
        argument, kind_count = self._arguments[index], len(self._list_kinds(index, focus))
        focused, is_mixing = self._get_focus(focus)
        if index == focus:
            count, assignment = self._count_unusual_rows(focus), np.full(focused.row_count, -1)
            # Row 0 comes first: under a causal mask it sees one key, so its bound stays tight.
            rows = np.r_[0, 1 + rng.permutation(focused.row_count - 1)][:count]
            assignment[rows] = (np.arange(count) + phase * count) % kind_count
            return assignment
        density = _FACTOR_DENSITY[argument.element.is_float]
        density = density if argument.reduced_axes else _ELEMENTWISE_DENSITY
        density = (
            min(density, _MIXING_DENSITY) if is_mixing and index not in self._factors else density
        )
        is_unusual = rng.random(argument.row_count) < density * (argument.row_count >= _MIN_ROWS)
        assignment = np.where(is_unusual, rng.permutation(argument.row_count) % kind_count, -1)
        is_factor = index in self._factors and argument.element.is_float and not phase
        if is_factor and argument.row_count >= _MIN_ROWS and self._can_fold_specials(focus):
            assignment[-1] = _FIRST_SPECIAL_KIND  # A NaN, which the sample may have missed.
        return assignment

    def _build_magnitudes(
        self, focus: int, phase: int, arrays: dict[int, Array], rng: Generator
    ) -> None:
        arguments = {**self._arguments, focus: self._get_focus(focus)[0]}
        own = [c for c in self._contractions if focus in (c.lhs.argument, c.rhs.argument)]
        contraction = next((each for each in own if self._has_float_factors(each)), None)
        spread = self._spread_factors(contraction, arrays, rng) if contraction else {}
        has_integer_factors = any(not arguments[i].element.is_float for i in self._factors)
        rows, offsets = {}, np.zeros(arguments[focus].row_count)
        for index, argument in arguments.items():
            rows[index] = values = argument.to_rows(arrays[index])
            assignment = self._assign_kinds(index, focus, phase, rng)
            if index in spread:  # Half of the ordinary rows keep the extreme exponents.
                is_cleared = (assignment >= 0) | (np.cumsum(assignment < 0) % 2 == 0)
                cleared = is_cleared[:, None] & argument.to_rows(spread[index]).astype(bool)
                values[cleared] = 0
            for number, kind in enumerate(self._list_kinds(index, focus)):
                if (is_chosen := assignment == number).any():
                    values[is_chosen] = kind.transform(values[is_chosen], argument.element, rng)
                    if index == focus and contraction:
                        offsets[is_chosen] = kind.offset
                    elif index not in self._factors and kind.offset:
                        values[is_chosen] += kind.offset
            if index in spread:
                values[cleared & np.isfinite(values)] = 0
            if has_integer_factors and argument.element.is_float and index not in self._factors:
                exponents = rng.integers(-_MAX_COMPENSATION, _MAX_COMPENSATION, (len(values), 1))
                values *= np.exp2(np.minimum(exponents, 0))
        for index, argument in arguments.items():
            arrays[index] = argument.from_rows(rows[index])
        if contraction:
            _add_offsets(contraction, focus, arguments, offsets, arrays)

    def _has_float_factors(self, contraction: Contraction) -> bool:
        """Return whether both factors are signed floats, with enough ks to reserve some."""
        (lhs, axis), (rhs, _), _ = contraction
        elements = (self._arguments[index].element for index in (lhs, rhs))
        is_long = self._arguments[lhs].shape[axis] >= _MIN_ROWS
        return is_long and all(each.is_float and each.is_signed for each in elements)

    def _spread_factors(
        self, contraction: Contraction, arrays: dict[int, Array], rng: Generator
    ) -> dict[int, Array]:
        """Spread the exponents on some ks. Return, by argument, an array that is 1 at those ks."""
        if not contraction.is_direct:  # A scaled factor could overflow and unbound every result.
            return {}
        length = arrays[contraction.lhs.argument].shape[contraction.lhs.axis]
        indices = np.setdiff1d(np.arange(1, length, 2), _get_offset_index(length))
        indices = np.sort(rng.permutation(indices)[:_MAX_SPREAD_KS])
        operands, masks = [], {}
        for index, axis in (contraction.lhs, contraction.rhs):
            element = self._arguments[index].element
            has_subnormals = not may_flush_subnormals(self._target, element)
            exponents = ExponentRange.from_element(element, has_subnormals)
            operands.append(SpreadOperand(np.moveaxis(arrays[index], axis, 0), element, exponents))
            masks[index] = np.zeros(arrays[index].shape, np.float32)
            np.moveaxis(masks[index], axis, 0)[indices] = 1
        edge_values.spread_exponents((operands[0], operands[1]), indices, _PRODUCT_SHIFTS, rng)
        return masks

    def _build_boundary_values(self, focus: int, arrays: dict[int, Array], rng: Generator) -> None:
        has_reductions = bool(self._dataflow.first_reduced_axes)
        # Only terms of one sign add up exactly on such a target.
        is_signed = not (has_reductions and self._target and may_have_inexact_dot(self._target))
        for index, argument in self._arguments.items():
            argument = self._get_focus(focus)[0] if index == focus else argument
            shape = argument.row_count, math.prod(argument.shape) // argument.row_count
            if argument.reduced_axes:
                rows = boundary_values.sample_factor(argument.element, shape, index == focus, rng)
            else:
                rows = boundary_values.sample_elements(
                    argument.element, shape, self._constants, has_reductions, rng
                )
            arrays[index] = argument.from_rows(rows if is_signed else np.abs(rows))

    def _build_special_values(self, phase: int, arrays: dict[int, Array], rng: Generator) -> None:
        """Put special values into a few rows, among them the first and last along each axis."""
        floats = {i: each for i, each in self._arguments.items() if each.element.is_float}
        chosen = {i: each for i, each in floats.items() if each.row_count >= _MIN_ROWS}
        for index, argument in (chosen or dict([*floats.items()][:1])).items():
            shape, edges = argument.row_shape, []
            for axis in (axis for axis in reversed(range(len(shape))) if shape[axis] > 1):
                for end in (shape[axis] - 1, 0):
                    [row] = edge_values.choose_rows(shape, 1, rng)
                    edges.append((*row[:axis], end, *row[axis + 1 :]))
            count = min(len(edge_values.SPECIAL_VALUES), max(1, argument.row_count // 8))
            rows = [*dict.fromkeys([*edges, *edge_values.choose_rows(shape, count, rng)])][:count]
            values = edge_values.SPECIAL_VALUES[phase:] + edge_values.SPECIAL_VALUES[:phase]
            view = argument.view_rows(arrays[index])
            edge_values.inject_special_values(view, rows, argument.element, values)

    def _build_lone_nan(self, index: int, arrays: dict[int, Array], _rng: Generator) -> None:
        """Make the middle element of one argument a NaN, which is unlikely to be sliced off."""
        if edge_values.is_representable(math.nan, self._arguments[index].element):
            arrays[index][tuple(size // 2 for size in arrays[index].shape)] = math.nan


def _get_offset_index(length: int) -> int:
    """Return the k that carries offsets. Special values are at the first and the last."""
    return length // 2


def _add_offsets(
    contraction: Contraction,
    focus: int,
    arguments: Mapping[int, StressArgument],
    offsets: Array,
    arrays: dict[int, Array],
) -> None:
    """Add `offsets` to the results of the rows of `focus`, through one k of `contraction`."""
    for index, axis in (contraction.lhs, contraction.rhs):
        argument = arguments[index]
        lane = np.moveaxis(arrays[index], axis, 0)[_get_offset_index(argument.shape[axis]), ...]
        values = offsets / _OFFSET_MULTIPLIER
        values = values if index == focus else np.full(argument.row_count, _OFFSET_MULTIPLIER)
        shape = tuple(1 if a in argument.reduced_axes else n for a, n in enumerate(argument.shape))
        lane[...] = replace(argument, shape=shape).from_rows(values[:, None]).take(0, axis)
