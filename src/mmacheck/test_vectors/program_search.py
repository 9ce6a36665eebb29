"""The search for a program's inputs: sample, interpret, inject a fault, and refine the specs."""

import copy
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.random import Generator

from mmacheck.model import ELEMENT_TYPES, Program, Target
from mmacheck.numerics.formats import Array, get_dtype
from mmacheck.reference.interpreter.constants import from_array
from mmacheck.reference.interpreter.errors import (
    ConstraintKind,
    InputConstraint,
    InterpreterError,
    InvalidError,
)
from mmacheck.reference.interpreter.evaluation import Evaluation, ReductionLocation
from mmacheck.reference.interpreter.operations import ParsedModule, ValueType
from mmacheck.reference.interpreter.sizes import ShapeInference, infer_shapes
from mmacheck.reference.interpreter.values import REDUCED, ArgumentDependencies, IntervalTensor
from mmacheck.test_vectors import sensitivity
from mmacheck.test_vectors.input_spec import InputSpec, get_min_exponent
from mmacheck.test_vectors.program_plan import InputPlan, InputPlanner
from mmacheck.test_vectors.sensitivity import FaultDetection

_MAX_REPAIRS = 12
_MAX_IMPROVEMENTS = 5
_MAX_WIDENINGS = 2
_MAX_LOOSE_FRACTION = 0.01  # Of the elements. Later inputs cover the rest.
_SMALL_PROGRAM_TERMS = 1 << 28  # Interpreting this many terms takes tens of milliseconds.
_MAX_INJECTIONS = {True: 12, False: 3}  # By whether the program is small.
_WHOLE_MAGNITUDE = 8  # At this magnitude a term survives rounding, and the sum fits a byte.
_CERTAIN_DETECTION = FaultDetection(changed=1, detected=1, fraction=1)


@dataclass
class InputCandidate:
    """Sampled arguments and the interpreter's results on them."""

    plan: InputPlan
    label: str
    arguments: list[Array]
    evaluation: Evaluation
    results: list[IntervalTensor]
    loose_masks: list[Array]
    detections: dict[ReductionLocation, FaultDetection] = field(default_factory=dict)

    @property
    def is_small(self) -> bool:
        reductions = self.evaluation.sums.values()
        return sum(each.length * each.outputs for each in reductions) <= _SMALL_PROGRAM_TERMS

    @property
    def loose_fraction(self) -> float:
        defined = sum(map(sensitivity.count_defined, self.results))
        return float(sum(map(np.count_nonzero, self.loose_masks)) / max(defined, 1))

    @property
    def is_loose(self) -> bool:
        return self.loose_fraction > _MAX_LOOSE_FRACTION

    @property
    def is_degenerate(self) -> bool:
        return not sensitivity.rejects_constant(self.results) or any(
            map(sensitivity.is_flat, self.results)
        )

    @property
    def score(self) -> tuple[int, bool, bool, float]:
        detected = sum(each.is_detected for each in self.detections.values())
        least = min((each.fraction for each in self.detections.values()), default=0)
        return detected, not self.is_loose, not self.is_degenerate, least - self.loose_fraction


class InputSearch:
    def __init__(
        self, program: Program, seed: str, user_inputs: dict[int, Array], target: Target | None
    ) -> None:
        self.program, self._seed, self.target = program, seed, target
        self.user_inputs = user_inputs
        self.module = ParsedModule(
            program.reference_bytecode or program.reference_ir or program.text, program.source
        )
        self._elements = [ELEMENT_TYPES[buffer.element] for buffer in program.arguments]
        types = [
            ValueType(each.element, None if each.is_scalar else each.shape)
            for each in program.arguments
        ]
        known = {
            index: from_array(values, self._elements[index])
            for index, values in user_inputs.items()
        }
        self._set_inference(infer_shapes(self.module, program.entry, types, known, target))

    def resize(self, inference: ShapeInference, plan: InputPlan) -> InputSearch:
        """Return a search at the sizes of `inference`, with the constraints of `plan`."""
        resized = copy.copy(self)
        resized._set_inference(inference)
        resized._planner.restore_plan(plan)
        return resized

    def _set_inference(self, inference: ShapeInference) -> None:
        self.inference = inference
        scalars = {
            index: each for index, each in enumerate(inference.arguments) if not each.is_shape_only
        }
        self._fixed = {
            i: each.value.astype(get_dtype(each.element)) for i, each in scalars.items()
        } | self.user_inputs
        self.sampled = {
            i: each for i, each in enumerate(inference.arguments) if i not in self._fixed
        }
        self._planner = InputPlanner(
            self.sampled, inference.evaluation.sums, inference.evaluation.has_inexact_dot
        )

    def find_best_candidate(
        self, is_exact: bool, detected: set[ReductionLocation]
    ) -> InputCandidate:
        """Return the input that best exposes a missing term of each reduction not in `detected`."""
        best, sparsity_level = None, 0
        for improvement in range(_MAX_IMPROVEMENTS + 1):
            candidate = self.find_valid_candidate(
                is_exact, sparsity_level, f"{is_exact} {improvement}"
            )
            self._inject_faults(candidate, detected)
            if best is None or candidate.score > best.score:
                best = candidate
            if not self.sampled or not any(map(sensitivity.count_defined, candidate.results)):
                break
            constraint = self._suggest_constraint(candidate)
            if (
                constraint
                and constraint.kind is ConstraintKind.WIDER
                and improvement >= _MAX_WIDENINGS
            ):
                self._planner.restore_plan(best.plan)
            elif constraint and self._planner.apply_constraints([constraint]):
                continue
            if candidate.is_loose or any(map(_needs_tighter_bound, candidate.detections.values())):
                sparsity_level += 1
            elif all(each.is_detected for each in candidate.detections.values()):
                break
        assert best
        self._planner.restore_plan(best.plan)
        return best

    def evaluate_rescaled(
        self, plan: InputPlan, index: int, shift: int, detected: set[ReductionLocation]
    ) -> InputCandidate:
        """Interpret `plan` with argument `index` scaled by 2**`shift`, and inject faults."""
        element, spec = self.sampled[index].element, plan.specs[index]
        spec = replace(spec, exponent=max(spec.exponent + shift, get_min_exponent(element)))
        plan = plan._replace(specs=plan.specs | {index: spec})
        candidate = self.evaluate_plan(plan, f"rescaled {index} {shift}")
        self._inject_faults(candidate, detected)
        return candidate

    def _suggest_constraint(self, candidate: InputCandidate) -> InputConstraint | None:
        """Return a change of scale that should make `candidate` more sensitive, if there is one."""
        reductions = candidate.evaluation.sums
        for location, detection in candidate.detections.items():
            reduction = reductions[location]
            is_rounded_off = reduction.dependencies <= candidate.evaluation.integer_rounded
            if (
                is_rounded_off
                and not detection.is_reliably_detected
                and reduction.magnitude < _WHOLE_MAGNITUDE
            ):
                return InputConstraint(ConstraintKind.WIDER, reduction.dependencies)
            if candidate.is_loose and not reduction.element.is_float and reduction.magnitude > 1:
                return InputConstraint(ConstraintKind.SMALLER, reduction.dependencies)
            if _needs_tighter_bound(detection):
                if len(reduction.factors) == 1 and REDUCED in reduction.dependencies:
                    return InputConstraint(ConstraintKind.WIDER, reduction.dependencies)
            elif not detection.is_detected or (
                not detection.is_reliably_detected and reduction.magnitude > 1
            ):
                return InputConstraint(
                    ConstraintKind.SMALLER, reduction.dependencies, reduction.magnitude
                )
        if candidate.is_degenerate and not candidate.is_loose:
            return InputConstraint(ConstraintKind.SMALLER, ArgumentDependencies(self.sampled), 16)
        return None

    def find_valid_candidate(
        self, is_exact: bool, sparsity_level: int, label: str
    ) -> InputCandidate:
        """Return an input on which the program is defined, within `_MAX_REPAIRS` attempts."""
        for repairs_left in range(_MAX_REPAIRS, -1, -1):
            try:
                candidate = self.evaluate_plan(
                    self._planner.build_plan(is_exact, sparsity_level), label
                )
            except InvalidError as error:
                if not (
                    repairs_left
                    and error.constraint
                    and self._planner.apply_constraints([error.constraint], is_fatal=True)
                ):
                    raise
                continue
            constraints = candidate.evaluation.constraints
            if not candidate.is_loose:
                constraints = [
                    each
                    for each in constraints
                    if each.kind in (ConstraintKind.INDEX, ConstraintKind.BITS)
                ]
            if not (repairs_left and self._planner.apply_constraints(constraints)):
                break
        return candidate

    def evaluate_plan(self, plan: InputPlan, label: str, part: int = 0) -> InputCandidate:
        """Sample and interpret `plan`. The values are a function of `label` and `part`."""
        arguments = self.sample_arguments(plan.specs, label, part)
        return self.evaluate_arguments(
            plan, label, arguments, ignores_exceptions=bool(self.sampled)
        )

    def evaluate_arguments(
        self, plan: InputPlan, label: str, arguments: list[Array], ignores_exceptions: bool = False
    ) -> InputCandidate:
        """Interpret the program on `arguments`, which were derived from `plan`."""
        evaluation, results = self._interpret(arguments, ignores_exceptions)
        loose_masks = [*map(sensitivity.find_loose_bounds, results)]
        return InputCandidate(plan, label, arguments, evaluation, results, loose_masks)

    def create_generator(self, label: str) -> Generator:
        digest = hashlib.sha256(f"{self._seed} {label}".encode()).digest()
        return np.random.default_rng(int.from_bytes(digest))

    def sample_arguments(
        self, specs: Mapping[int, InputSpec], label: str, part: int = 0
    ) -> list[Array]:
        arguments = dict(self._fixed)
        for index, each in self.sampled.items():
            rng = self.create_generator(f"{label} {index}")
            arguments[index] = specs[index].sample(each.element, each.shape, rng, part)
        return [arguments[index] for index in range(len(arguments))]

    def _interpret(
        self,
        arguments: list[Array],
        ignores_exceptions: bool,
        faulty_sum: ReductionLocation | None = None,
    ) -> tuple[Evaluation, list[IntervalTensor]]:
        evaluation = Evaluation(
            self.module,
            target=self.target,
            faulty_sum=faulty_sum,
            ignores_exceptions=ignores_exceptions,
        )
        tensors = [
            replace(
                from_array(values, element),
                dependencies=ArgumentDependencies([index] if index in self.sampled else ()),
            )
            for index, (values, element) in enumerate(zip(arguments, self._elements, strict=True))
        ]
        return evaluation, evaluation.evaluate_entry(self.program.entry, tensors)

    def _inject_faults(self, candidate: InputCandidate, detected: set[ReductionLocation]) -> None:
        """Drop a term from each reduction in turn, and record whether the results detect it."""
        reductions, results = candidate.evaluation.sums, candidate.results
        is_small = candidate.is_small
        # The longest sum rounds the most, and the first ones pass through the most rounding.
        longest = sorted(reductions, key=lambda location: -reductions[location].length)[:1]
        for location in [*dict.fromkeys([*longest, *reductions])][: _MAX_INJECTIONS[is_small]]:
            if location in detected or not reductions[location].is_probed:
                continue
            if (
                not is_small
                and len(reductions) == 1
                and sensitivity.is_evidently_tight(results, reductions[location])
            ):
                candidate.detections[location] = _CERTAIN_DETECTION
                continue
            try:
                detection = sensitivity.measure_detection(
                    results,
                    self._interpret(
                        candidate.arguments, candidate.evaluation.ignores_exceptions, location
                    )[1],
                )
            except InterpreterError:  # The fault made the program invalid.
                detection = _CERTAIN_DETECTION
            # User inputs may hide a term regardless of the bound.
            if detection.changed or reductions[location].dependencies & self.sampled.keys():
                candidate.detections[location] = detection

    def sample_safe_arguments(self) -> list[Array]:
        """Return arguments for an unsupported program. Integers are 1: a safe index or divisor."""
        specs = self._planner.build_plan(is_exact=True, sparsity_level=0).specs
        for index, each in self.sampled.items():
            if not each.element.is_float and specs[index].limit is None:
                specs[index] = InputSpec(limit=2, is_positive=True)
        return self.sample_arguments(specs, "cautious")


def _needs_tighter_bound(detection: FaultDetection) -> bool:
    return not detection.is_reliably_detected and detection.is_hidden_by_bound
