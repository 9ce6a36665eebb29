"""The test vectors of an interpreted program, and the faults that they leave undetected."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmacheck.comparison.buffers import RawTensor
from mmacheck.comparison.programs import InterpretedTensor, IrComparison, compare_ir
from mmacheck.model import ELEMENT_TYPES, FailureCause, Outcome, Program, Status, Target
from mmacheck.numerics.formats import Array, decode_buffer
from mmacheck.reference.interpreter.constants import from_array
from mmacheck.reference.interpreter.errors import InterpreterError
from mmacheck.reference.interpreter.evaluation import ReductionLocation
from mmacheck.reference.interpreter.operations import Op
from mmacheck.reference.interpreter.values import (
    REDUCED,
    ArgumentDependencies,
    IntervalTensor,
    collect_dependencies,
)
from mmacheck.test_vectors import sensitivity
from mmacheck.test_vectors.branches import BranchCoverage
from mmacheck.test_vectors.program_plan import InputPlan, restrict_sign
from mmacheck.test_vectors.program_search import InputCandidate, InputSearch
from mmacheck.test_vectors.program_variants import Variant, VariantGenerator, VariantOptions
from mmacheck.test_vectors.sensitivity import FaultDetection
from mmacheck.test_vectors.user_values import parse_user_value
from mmacheck.test_vectors.vector import TestVector

_MAX_PARTS = {True: 1024, False: 64}  # By whether the program is small.
_MAX_SAMPLES = 16
_SPARE_SAMPLES = 6
_RESCALE_SHIFTS = (5, 8, -5)
_MAX_RESCALED_ARGUMENTS = 4
_MAX_ZERO_FRACTION = 0.01  # Of a result. This many zeros occur by chance.
_WINS_PER_STEP = 3  # How often each step of a maximum should be the largest.


@dataclass(frozen=True)
class ProgramVector(TestVector):
    """A test vector whose expected results come from the interpreter."""

    results: Sequence[IntervalTensor] | None = None
    target: Target | None = None
    masked_elements: Sequence[Array] = ()
    """If `gap` is about a fully masked row, a mask of the unchecked elements of each result."""

    def compare_outputs(self, outputs: Sequence[RawTensor]) -> Outcome | None:
        outcome = super().compare_outputs(outputs)
        if not (outcome and outcome.status is Status.UNSUPPORTED and self.masked_elements):
            return outcome
        values = np.concatenate(
            [
                decode_buffer(output.data, each.buffer, mask.shape)[mask].astype(complex)
                for output, each, mask in zip(
                    outputs, self.expected or (), self.masked_elements, strict=True
                )
                if mask.any()
            ]
        )
        found = "NaN" if np.isnan(values).all() else "mixed values" if values.any() else "0"
        return replace(outcome, message=f"{outcome.message}, and it came back {found}")

    @staticmethod
    def from_results(
        program: Program,
        arguments: Sequence[Array],
        results: Sequence[IntervalTensor] | None = None,
        gap: str = "",
        target: Target | None = None,
    ) -> ProgramVector:
        """`results` is None if `program` could not be interpreted on `arguments`."""
        pairs = zip(program.arguments, arguments, strict=True)
        buffers = [replace(buffer, shape=values.shape) for buffer, values in pairs]
        expected = None if results is None else [*map(InterpretedTensor, results, program.results)]
        return ProgramVector(buffers, arguments, expected, gap, results=results, target=target)

    def compare_ir(self, text: str, entry: str) -> IrComparison:
        """Check that `entry` in `text`, another form of the program, gives the same results."""
        if self.results is None:
            return IrComparison(None, self.gap)
        pairs = zip(self.arguments, self.buffers, strict=True)
        arguments = [from_array(values, ELEMENT_TYPES[buffer.element]) for values, buffer in pairs]
        comparison = compare_ir(text, entry, arguments, self.results, self.target)
        # A stress input can only convict. The ordinary inputs decide whether the bound is tight.
        return IrComparison(True) if self.description and comparison.agrees is None else comparison


def generate_program_vectors(
    program: Program,
    seed: str,
    input_files: Mapping[int, Path | str] = {},
    target: Target | None = None,
    options: VariantOptions | None = None,
) -> Iterator[ProgramVector]:
    """Yield each test vector of `program`. The last one has a `gap` if coverage is incomplete.

    `input_files` maps argument indices to .npy files or to `--input` values. If `target` is None,
    sums round as their types specify.
    """
    if unknown_types := {each.element for each in program.arguments} - ELEMENT_TYPES.keys():
        yield _make_zero_vector(
            program, f"the interpreter does not support the argument type {min(unknown_types)}"
        )
        return
    texts = {n: f"@{each}" if isinstance(each, Path) else each for n, each in input_files.items()}
    parsed = {n: parse_user_value(text, program.arguments[n])[1] for n, text in texts.items()}
    arrays = {index: values for index, values in parsed.items() if values is not None}
    search = InputSearch(program, seed, arrays, target)
    coverage, branches = FaultCoverage(search), BranchCoverage()
    try:
        for candidate in _generate_candidates(search, coverage):
            coverage.add_candidate(candidate)
            branches.add_candidate(candidate)
            arguments = candidate.arguments
            yield ProgramVector.from_results(program, arguments, candidate.results, target=target)
            del candidate  # Free it before the next is allocated.
    except InterpreterError as error:
        yield ProgramVector.from_results(program, search.sample_safe_arguments(), gap=str(error))
        return
    if (gap := coverage.describe_gap()) and not gap.is_constant_result:
        if gap.masked_elements:
            last = search.evaluate_plan(coverage.last_plan, "masked")
            vector = ProgramVector.from_results(program, last.arguments, last.results, gap.message)
            yield replace(vector, masked_elements=gap.masked_elements)
            return
        vector = ProgramVector.from_results(program, arguments, gap=gap.message)
        yield replace(vector, gap_cause=FailureCause.LOOSE_BOUND if gap.is_loose_bound else "")
        return
    variants = VariantGenerator(search, coverage.last_plan, options or VariantOptions())
    for description, candidate in _generate_variants(variants, branches):
        vector = ProgramVector.from_results(
            program, candidate.arguments, candidate.results, target=target
        )
        coverage.reject_constants(candidate.results)
        yield replace(vector, description=description)
        del vector, candidate
    gap = coverage.describe_gap()
    if message := branches.describe_gap(variants) or (gap and gap.message):
        yield ProgramVector.from_results(program, arguments, gap=message)


def _generate_variants(variants: VariantGenerator, branches: BranchCoverage) -> Iterator[Variant]:
    for variant in itertools.chain(
        variants.generate_stress_variants(), variants.generate_size_variants()
    ):
        branches.add_candidate(variant.candidate)
        yield variant
        del variant
    yield from branches.generate_variants(variants)


def _make_zero_vector(program: Program, reason: str) -> ProgramVector:
    arguments = tuple(replace(each, element="i8", bits=8) for each in program.arguments)
    zeros = [np.zeros(each.nbytes, np.int8) for each in program.arguments]
    return ProgramVector.from_results(replace(program, arguments=arguments), zeros, gap=reason)


def _generate_candidates(search: InputSearch, coverage: FaultCoverage) -> Iterator[InputCandidate]:
    for is_exact in (True, False)[: 1 + bool(search.sampled)]:
        best = search.find_best_candidate(is_exact, coverage.detected)
        plan, label = best.plan, best.label
        coverage.last_plan = plan
        extremes, steps = best.evaluation.extremes, best.evaluation.steps_per_extreme
        run_count = (
            plan.run_count if any(each.is_detected for each in best.detections.values()) else 1
        )
        if run_count > _MAX_PARTS[best.is_small]:
            coverage.unreached = (
                f"it would take {run_count} inputs to check every term of a sum, and the limit is"
                f" {_MAX_PARTS[best.is_small]}; shorten the reduction or widen its accumulator"
            )
            run_count = 1
        yield best
        del best
        for part in range(1, run_count):
            yield search.evaluate_plan(plan, label, part)
    if not search.sampled:
        return
    # Elements that have only been zero may be behind a relu.
    if any(each.sum() > _MAX_ZERO_FRACTION * each.size for each in coverage.zeros):
        extremes = extremes | {1: ArgumentDependencies(search.sampled)}
    for sign, origin in extremes.items():
        if (skewed := restrict_sign(plan, origin, sign)) != plan:
            with suppress(InterpreterError):  # The program is undefined for that sign.
                yield search.evaluate_plan(skewed, f"sign {sign}")
    sample_count = min(math.ceil(_WINS_PER_STEP * steps) - 2, _MAX_SAMPLES)
    for sample_index in range(max(sample_count, _SPARE_SAMPLES)):
        if sample_index < sample_count or coverage.can_improve:
            yield search.evaluate_plan(plan, f"draw {sample_index}")
    if coverage.has_loose_elements:  # A random mask can hide all of a row's few keys every time.
        with suppress(InterpreterError):
            positive = restrict_sign(plan, ArgumentDependencies(search.sampled), 1)
            yield search.evaluate_plan(positive, "positive")
    yield from _generate_rescaled_candidates(search, coverage, plan)


def _generate_rescaled_candidates(
    search: InputSearch, coverage: FaultCoverage, plan: InputPlan
) -> Iterator[InputCandidate]:
    """Yield inputs with one argument rescaled that expose a dropped term which others hid.

    The search scales all arguments of a sum together, which cannot enlarge V and not the scores.
    """
    elements = {index: each.element for index, each in search.sampled.items()}
    floats = [index for index, each in elements.items() if each.is_float and each.bits > 8]
    for shift, index in itertools.product(_RESCALE_SHIFTS, floats[:_MAX_RESCALED_ARGUMENTS]):
        if not coverage.undetected:
            return
        with suppress(InterpreterError):  # The program is undefined at that scale.
            candidate = search.evaluate_rescaled(plan, index, shift, coverage.detected)
            if any(each.is_detected for each in candidate.detections.values()):
                yield candidate


class CoverageGap(NamedTuple):
    message: str
    is_loose_bound: bool = False
    is_constant_result: bool = False
    """Whether an elementwise result was always the same. A stress input may close this gap."""
    masked_elements: Sequence[Array] = ()


class FaultCoverage:
    """The faults that the test vectors so far would not detect."""

    last_plan: InputPlan
    """The plan of the latest search, which is the random input if there is one."""

    def __init__(self, search: InputSearch) -> None:
        self._search = search
        self.detected: set[ReductionLocation] = set()
        self.unreached = ""
        self._injected: dict[ReductionLocation, FaultDetection] = {}
        self.zeros: list[Array] = []
        self._loose_masks: list[Array] = []
        self._masked_rows: dict[Op, tuple[int, ...]] | None = None
        """The attention ops whose first fully masked row is the same on every input."""
        self._has_defined = self._has_reductions = False
        self._passing_constants: list[complex] | None = None
        """Constants that pass as every element of every result."""

    def add_candidate(self, candidate: InputCandidate) -> None:
        results = candidate.results
        self.detected |= {
            location for location, each in candidate.detections.items() if each.is_detected
        }
        self._injected |= candidate.detections
        rows = candidate.evaluation.masked_rows
        self._masked_rows = (
            rows if self._masked_rows is None else dict(rows.items() & self._masked_rows.items())
        )
        self._loose_masks = _intersect_masks(candidate.loose_masks, self._loose_masks)
        self.zeros = _intersect_masks([each.value == 0 for each in results], self.zeros)
        self._has_defined |= any(map(sensitivity.count_defined, results))
        self._has_reductions |= REDUCED in collect_dependencies(*results)
        if self._passing_constants is None:
            firsts = [each.value.item(0) for each in results if each.value.size]
            is_sampled = collect_dependencies(*results) & self._search.sampled.keys()
            self._passing_constants = [0, *firsts[:1]] if is_sampled else []
        self.reject_constants(results)

    def reject_constants(self, results: Sequence[IntervalTensor]) -> None:
        """Discard the passing constants that `results` would reject."""
        self._passing_constants = [
            each
            for each in self._passing_constants or ()
            if not sensitivity.rejects_constant(results, each)
        ]

    @property
    def undetected(self) -> set[ReductionLocation]:
        """The reductions whose dropped term no input has exposed."""
        return self._injected.keys() - self.detected

    @property
    def can_improve(self) -> bool:
        """Whether another random input is likely to close a gap."""
        return self._has_defined and bool(self._passing_constants or self.has_loose_elements)

    @property
    def has_loose_elements(self) -> bool:
        """Whether some element has had a loose bound on every input."""
        return any(map(np.any, self._loose_masks))

    def describe_gap(self) -> CoverageGap | None:
        """Return why a kernel that is correct on every vector may still be wrong, if it may."""
        if not self._has_defined:
            return CoverageGap(
                "no element of a result is defined: is a tensor.empty read before it is filled?"
            )
        if count := sum(map(np.count_nonzero, self._loose_masks)):
            for op, row in (self._masked_rows or {}).items():
                return CoverageGap(
                    f"{self._search.module.format_location(op)}: the other rows are correct, but"
                    f" row {', '.join(map(str, row or [0]))} is fully masked, so its softmax is"
                    " undefined",
                    masked_elements=self._loose_masks,
                )
            return CoverageGap(
                f"the bound is too wide to check {count} of the results' elements: on every input"
                " it exceeds half of the element's magnitude; check a smaller part of the program",
                is_loose_bound=True,
            )
        for location, detection in self._injected.items():
            if location not in self.detected:
                position = self._search.module.format_location(location.op)
                if detection.changed:
                    return CoverageGap(
                        f"{position}: the bound is too wide to detect a missing term of this"
                        " reduction; widen its accumulator, or omit --input",
                        is_loose_bound=True,
                    )
                return CoverageGap(
                    f"{position}: no input was found on which a missing term of this reduction"
                    " changes a result; return the reduction's own result as well"
                )
        if self._passing_constants:
            return CoverageGap(
                f"no input was found on which a result filled with {self._passing_constants[0]}"
                " is rejected; give inputs that vary the result with --input @FILE.npy",
                is_constant_result=not self._has_reductions,
            )
        return CoverageGap(self.unreached) if self.unreached else None


def _intersect_masks(masks: list[Array], earlier: list[Array]) -> list[Array]:
    """Return `masks` AND `earlier` per result. A mask whose shape changed replaces the old one."""
    return [
        now & before if now.shape == before.shape or not (now.shape and before.shape) else now
        for now, before in zip(masks, earlier or masks, strict=True)
    ]
