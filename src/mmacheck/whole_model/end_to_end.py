"""Compare a program's results with its references, and find the phase that changed them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from mmacheck.comparison.buffers import RawTensor
from mmacheck.comparison.outputs import check_sizes
from mmacheck.frontend.phases import EARLY_PHASES, UnknownPhaseError
from mmacheck.model import FailureCause, FailureStage, Outcome, Status
from mmacheck.numerics.formats import Array
from mmacheck.reference.interpreter.errors import InvalidError
from mmacheck.reference.interpreter.operations import ParsedModule
from mmacheck.reference.interpreter.values import IntervalTensor
from mmacheck.runtime.deadline import Deadline
from mmacheck.runtime.jobs import Job
from mmacheck.test_vectors.user_values import read_user_values
from mmacheck.whole_model.compilation import CHECK_ERRORS, ModelCompiler
from mmacheck.whole_model.dispatches import decode_outputs, make_unsupported, widen_values
from mmacheck.whole_model.rounding import Deviation, RandomEvaluation, RoundingSpread
lazy from mmacheck.whole_model import onnx_reference

# Within its worst-case bound, a correct kernel can exceed the likely error, as by truncating.
_MAX_UNEXPLAINED_RATIO = 4
# A phase's limit is a third of the device's. Below this, evaluating its IR would find nothing.
_MIN_SUSPECT_RATIO = 0.25


class ResultChecker:
    """Checks the results of the program of `job` for `arguments`."""

    def __init__(
        self, job: Job, compiler: ModelCompiler, deadline: Deadline, arguments: Sequence[Array]
    ) -> None:
        self._job, self._program, self._arguments = job, job.program, arguments
        self._compiler, self._deadline = compiler, deadline
        self.references: list[str] = []
        """The sources of expected values that were used besides the program's reference IR."""

    def check_results(
        self, outputs: Sequence[RawTensor], separate: Sequence[IntervalTensor] | None
    ) -> Outcome | None:
        """Return the failure of the shipped module's `outputs`, if any.

        `separate` has the results of the separate dispatches, unless their check had to stop.
        """
        buffers, tensors = self._program.results, separate or self._spread.reference
        shapes = [replace(b, shape=t.shape) for b, t in zip(buffers, tensors, strict=True)]
        if misshapen := check_sizes(outputs, shapes):
            return misshapen
        actual = decode_outputs(outputs, buffers)
        deviation = self._spread.compare_values(actual)
        # Memory that was never written can hold the correct values by chance.
        is_suspect = any(each.undefined is not None for each in separate or ())
        is_suspect |= deviation.ratio > _MIN_SUSPECT_RATIO
        if is_suspect and (wrong_phase := self._find_wrong_phase()):
            return wrong_phase
        if separate and (wrong_module := self._compare_with_dispatches(actual, separate)):
            return wrong_module
        if deviation.ratio > _MAX_UNEXPLAINED_RATIO:
            return make_unsupported(f"no dispatch or phase is provably wrong, but {deviation}")
        if other := self.compare_other_references(actual):
            return other
        if gap := self._spread.find_gap():
            return make_unsupported(f"the early phases cannot be checked: {gap}")
        return None

    def compare_other_references(self, actual: Sequence[Array]) -> Outcome | None:
        """Return the failure of `actual` against ONNX's evaluator or the user's values, if any."""
        program, case = self._program, self._job.case
        if program.has_onnx_ops:
            try:
                with self._deadline.pause():
                    values = onnx_reference.evaluate_onnx(case, program, self._arguments)
            except onnx_reference.OnnxUnavailableError as error:
                self.references.append(f"not ONNX's reference evaluator: {error}")
            else:
                self.references.append("ONNX's reference evaluator")
                if (deviation := self._compare_arrays(actual, values)).ratio > 1:
                    summary = "the phase input changes the results of ONNX's reference evaluator"
                    mismatch = _make_mismatch(summary, deviation, FailureCause.WRONG_PHASE)
                    return replace(mismatch, phase="input")
        if case.expected_outputs:
            self.references.append("--expected-output")
            expected = read_user_values(case.expected_outputs, program.results)
            if (deviation := self._compare_arrays(actual, [*expected.values()])).ratio > 1:
                summary = "the results match the program's IR, but not --expected-output"
                return _make_mismatch(summary, deviation, FailureCause.UNEXPECTED_OUTPUT)
            if gap := self._spread.find_loose_result():
                return make_unsupported(f"cannot compare it with --expected-output: {gap}")
        return None

    @cached_property
    def _spread(self) -> RoundingSpread:
        return RoundingSpread(partial(self._evaluate, self._compiler.source))

    def _evaluate(
        self, module: ParsedModule, generator: np.random.Generator | None
    ) -> list[IntervalTensor]:
        evaluation = RandomEvaluation(module, target=self._job.case.target, generator=generator)
        evaluation.on_step = self._deadline.record_progress
        return evaluation.evaluate_program(self._program, self._arguments)

    def _compare_with_dispatches(
        self, actual: Sequence[Array], separate: Sequence[IntervalTensor]
    ) -> Outcome | None:
        values = [each.value for each in separate]
        if all(map(partial(np.array_equal, equal_nan=True), actual, values)):
            return None
        if (deviation := self._spread.compare_values(actual, values)).ratio <= 1:
            return None
        summary = "each dispatch is correct alone, but the whole module differs from them"
        return _make_mismatch(summary, deviation, FailureCause.WRONG_WHOLE_MODULE)

    def _describe_phase_fault(self, module: ParsedModule) -> str:
        """Return how the results of `module` differ from the reference, or "" if they agree.

        It is evaluated in the same way as the reference, which the device's results are not.
        """
        try:
            results = self._evaluate(module, None)
        except InvalidError as error:
            return f"its IR is invalid for this input: {error}"
        values = [
            each.value if each.undefined is None else np.where(each.undefined, math.nan, each.value)
            for each in results
        ]
        deviation = self._spread.compare_unrounded(values)
        return str(deviation) if deviation.ratio > 1 else ""

    def _find_wrong_phase(self) -> Outcome | None:
        """Return a mismatch with the first early phase whose IR is wrong, or None if none is."""
        if not (fault := self._describe_phase_fault(self._compiler.flow)):
            return None
        unchecked = []
        for phase in EARLY_PHASES[:-1]:
            try:
                earlier_fault = self._describe_phase_fault(self._compiler.compile_phase(phase))
            except UnknownPhaseError:
                continue
            except CHECK_ERRORS:
                unchecked.append(phase)
                continue
            if earlier_fault:
                fault = earlier_fault
                break
            unchecked.clear()
        else:
            phase = EARLY_PHASES[-1]
        summary = f"the phase {' or '.join([*unchecked, phase])} changes the results"
        return replace(_make_mismatch(summary, fault, FailureCause.WRONG_PHASE), phase=phase)

    def _compare_arrays(self, actual: Sequence[Array], expected: Sequence[Array]) -> Deviation:
        widened = list(map(widen_values, expected, self._program.results, strict=True))
        return self._spread.compare_values(actual, widened)


def _make_mismatch(summary: str, evidence: Deviation | str, cause: FailureCause) -> Outcome:
    return Outcome(Status.MISMATCH, f"{summary}: {evidence}", FailureStage.VALUES, cause=cause)
