"""Chooses an InputSpec for each argument from the program's reductions and its ops' constraints."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from mmacheck.model import ElementType
from mmacheck.numerics.bounds import compute_max_tight_length
from mmacheck.reference.interpreter.errors import ConstraintKind, InputConstraint
from mmacheck.reference.interpreter.evaluation import ReductionLocation, SumFactor, SumInfo
from mmacheck.reference.interpreter.values import REDUCED, ArgumentDependencies, IntervalTensor
from mmacheck.test_vectors.input_spec import InputSpec, get_min_exponent

_MIN_TERMS = 4
_COARSE_INTEGER_BITS = 2
_FIRST_LIMIT = 64
_INDEX_BITS = 32  # A narrower integer that stays in bounds is more likely packed data.
_COVERAGE_MARGIN = 5  # A term reaches no output with probability below exp(-this).


class InputPlan(NamedTuple):
    specs: dict[int, InputSpec]
    """The spec of each sampled argument, by index."""
    run_count: int
    """The number of parts of the sparse arguments that covers every term of every reduction."""
    base_specs: dict[int, InputSpec]
    """The specs from constraints alone, before sparsification and scaling."""


def restrict_sign(plan: InputPlan, dependencies: ArgumentDependencies, sign: int) -> InputPlan:
    """Return `plan` with the product of the arguments in `dependencies` restricted to `sign`.

    This exposes a maximum or a minimum that wrongly includes zero.
    """
    specs = {
        index: replace(plan.specs[index], is_positive=True)
        for index in dependencies & plan.specs.keys()
    }
    free = [
        index
        for index in specs
        if not plan.specs[index].is_positive and plan.specs[index].limit is None
    ]
    if free and sign < 0:
        specs[min(free)] = replace(specs[min(free)], is_negated=True)
    return plan._replace(specs=plan.specs | specs)


class InputPlanner:
    def __init__(
        self,
        arguments: Mapping[int, IntervalTensor],
        reductions: Mapping[ReductionLocation, SumInfo],
        inexact_dot: bool,
    ) -> None:
        self._arguments, self._reductions, self._inexact_dot = arguments, reductions, inexact_dot
        self._base_specs = dict.fromkeys(arguments, InputSpec())

    def build_plan(self, is_exact: bool, sparsity_level: int) -> InputPlan:
        """Return a plan. Each `sparsity_level` shortens the sums or coarsens exact values."""
        specs = {
            index: replace(each, is_exact=is_exact) for index, each in self._base_specs.items()
        }
        sparse_arguments = []
        for reduction in self._reductions.values():
            unreduced = [each for each in reduction.factors if REDUCED not in each.dependencies]
            if not unreduced or reduction.length < 2:
                continue
            if not reduction.element.is_float:  # Exact, but a cast to a float may overflow.
                max_terms = max(_MIN_TERMS, reduction.length >> 3 * sparsity_level)
                sparse_arguments += (
                    self._sparsify_argument(specs, reduction, unreduced, max_terms)
                    if sparsity_level
                    else []
                )
                continue
            max_terms = _compute_max_terms(reduction, is_exact, sparsity_level)
            if is_exact:
                self._coarsen_values(specs, reduction, unreduced, sparsity_level)
            sparse_arguments += self._sparsify_argument(specs, reduction, unreduced, max_terms)
            if len(reduction.factors) == 2 and not reduction.is_normalized:
                self._scale_arguments(specs, reduction, unreduced)
        run_count = (
            min(specs[index].parts, math.ceil(fraction * specs[index].parts))
            for index, fraction in sparse_arguments
        )
        return InputPlan(specs, max(run_count, default=1), dict(self._base_specs))

    def restore_plan(self, plan: InputPlan) -> None:
        """Discard the constraints that were applied after `plan` was built."""
        self._base_specs = dict(plan.base_specs)

    def _coarsen_values(
        self,
        specs: dict[int, InputSpec],
        reduction: SumInfo,
        unreduced: list[SumFactor],
        sparsity_level: int,
    ) -> None:
        is_long = reduction.length > reduction.limits.max_exact_integer // 8
        for index in (index for factor in unreduced for index in factor.dependencies):
            if sparsity_level:
                specs[index] = replace(specs[index], levels=1, step=1, bits=_COARSE_INTEGER_BITS)
            elif is_long:
                specs[index] = replace(specs[index], levels=2, step=1)
        # Sums of one sign are exact on any matrix unit. A zero point of 1 keeps a weight positive.
        is_plain = len(unreduced) == 2 and all(
            len(factor.dependencies) == 1 for factor in unreduced
        )
        if self._inexact_dot and reduction.element.bits < 32 and (is_plain or sparsity_level):
            for index in (index for factor in unreduced for index in factor.dependencies):
                specs[index] = replace(specs[index], is_positive=True, levels=1 + is_plain, step=1)

    def _sparsify_argument(
        self,
        specs: dict[int, InputSpec],
        reduction: SumInfo,
        unreduced: list[SumFactor],
        max_terms: int,
    ) -> list[tuple[int, float]]:
        """Sparsify one argument. Return its index and the fraction of its parts to run, if any."""
        candidates = [
            (
                len(factor.dependencies),
                -specs[index].parts,
                -factor.rows,
                -self._get_size(index),
                index,
            )
            for factor in unreduced
            for index in factor.dependencies
            if specs[index].can_be_sparse(self._get_element(index))
            and self._get_size(index) > max_terms
        ]
        if not candidates:
            return []
        _, _, negated_rows, _, index = min(candidates)
        parts = max(specs[index].parts, math.ceil(reduction.length / max_terms))
        specs[index] = replace(specs[index], parts=parts)
        return [(index, (math.log(reduction.length) + _COVERAGE_MARGIN) / -negated_rows)]

    def _scale_arguments(
        self, specs: dict[int, InputSpec], reduction: SumInfo, unreduced: list[SumFactor]
    ) -> None:
        """Scale the arguments so that `reduction` is near 1, where activations do not saturate."""
        indices = sorted({index for factor in unreduced for index in factor.dependencies})
        terms = reduction.length / max((specs[index].parts for index in indices), default=1)
        has_one_sign = len(unreduced) == 2 and all(specs[index].is_positive for index in indices)
        excess = 1 + round(math.log2(max(terms, 1)) / (1 if has_one_sign else 2))
        excess += sum(specs[index].exponent - self._base_specs[index].exponent for index in indices)
        elements = {index: self._get_element(index) for index in indices}
        lengths = (
            specs[i].get_bit_width(each)
            for i, each in elements.items()
            if not each.is_float and specs[i].limit is None  # An index is not multiplied.
        )
        excess += max(0, max(lengths, default=0) - 2)
        # Of several arguments in one factor, some may be addends, which scaling only makes inexact.
        sole_arguments = [
            index
            for factor in unreduced[::-1]
            if len(factor.dependencies) == 1
            for index in factor.dependencies
        ]
        scalable = [index for index in sole_arguments if elements[index].is_float]
        for index in scalable or [index for index in indices if elements[index].is_float][:1]:
            exponent = max(
                specs[index].exponent - max(excess, 0), get_min_exponent(elements[index])
            )
            excess -= specs[index].exponent - exponent
            specs[index] = replace(specs[index], exponent=exponent)

    def _get_element(self, index: int) -> ElementType:
        return self._base_specs[index].encodes or self._arguments[index].element

    def _get_size(self, index: int) -> int:
        return self._arguments[index].value.size

    def apply_constraints(
        self, constraints: Iterable[InputConstraint], is_fatal: bool = False
    ) -> bool:
        """Return whether `constraints` changed a spec.

        Each spec changes at most once per call, because later constraints may have the same cause.
        """
        before = dict(self._base_specs)
        for constraint in constraints:
            indices = sorted(constraint.dependencies & self._arguments.keys())
            if all(self._base_specs[index] == before[index] for index in indices):
                self._apply_constraint(constraint, indices, is_fatal)
        return self._base_specs != before

    def _apply_constraint(
        self, constraint: InputConstraint, indices: Sequence[int], is_fatal: bool
    ) -> None:
        """Apply `constraint`, or its first fallback that changes the spec of one of `indices`."""
        for kind in (constraint.kind, *_FALLBACK_CONSTRAINTS.get(constraint.kind, ())):
            constrained = {
                index: self._constrain_spec(index, constraint._replace(kind=kind), is_fatal)
                for index in indices
            }
            if any(self._base_specs[index] != spec for index, spec in constrained.items()):
                self._base_specs |= constrained
                return

    def _constrain_spec(self, index: int, constraint: InputConstraint, is_fatal: bool) -> InputSpec:
        kind, amount = constraint.kind, constraint.amount
        spec, element = self._base_specs[index], self._get_element(index)
        match kind:
            case ConstraintKind.NON_ZERO if element.bits > 1:
                return replace(spec, is_non_zero=True)
            case ConstraintKind.POSITIVE if element.bits > 1:
                return replace(spec, is_non_zero=True, is_positive=True)
            case ConstraintKind.LARGER if element.is_float and element.bits > 8:
                return replace(spec, is_non_zero=True, is_positive=True, exponent=spec.exponent + 3)
            case ConstraintKind.WIDER if element.is_float and element.bits >= 8:
                return replace(spec, exponent=spec.exponent + 1)
            case ConstraintKind.SMALLER if element.is_float:
                steps = math.ceil(math.log2(min(max(amount, 4), 2.0**32)) / 2)
                return replace(spec, exponent=max(spec.exponent - steps, get_min_exponent(element)))
            case ConstraintKind.SMALLER if element.bits > 1:
                bits = min(spec.bits, element.bits)
                return replace(
                    spec, bits=max(_COARSE_INTEGER_BITS, min(bits // 2 + 1, bits - 1, 8))
                )
            case ConstraintKind.BITS if not element.is_float:
                return replace(spec, encodes=constraint.element)
            case ConstraintKind.DISTINCT if not element.is_float:
                return replace(spec, is_distinct=True)
            case ConstraintKind.INDEX if not element.is_float and element.bits > 1:
                return replace(
                    spec,
                    limit=_compute_index_limit(spec.limit, int(amount), element.bits, is_fatal),
                )
        return spec


_FALLBACK_CONSTRAINTS = {
    ConstraintKind.NON_ZERO: (ConstraintKind.POSITIVE, ConstraintKind.SMALLER),
    ConstraintKind.POSITIVE: (ConstraintKind.SMALLER,),
}


def _compute_index_limit(
    limit: int | None, requested: int, bits: int, is_fatal: bool
) -> int | None:
    if not is_fatal:
        is_shift = requested == bits
        return limit or (requested if bits >= _INDEX_BITS or is_shift else None)
    if limit is None:
        return min(requested or _FIRST_LIMIT, 1 << bits - 1)
    return requested if 0 < requested < limit else max(1, limit // 2)


def _compute_max_terms(reduction: SumInfo, is_exact: bool, sparsity_level: int) -> int:
    if is_exact:  # Four times the average term must fit.
        max_terms, steps = reduction.limits.max_exact_integer // 4, 3 * max(0, sparsity_level - 1)
    else:  # Few enough terms to expose a lost operand bit.
        max_terms, steps = (
            math.isqrt(compute_max_tight_length(reduction.limits)) // 2,
            2 * sparsity_level,
        )
    min_terms = _MIN_TERMS if steps < 4 or is_exact else 2
    return max(min_terms, min(max_terms, reduction.length) >> steps)
