"""Combine the checks of a whole program: each dispatch, the shipped module and the early phases."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from mmacheck.comparison.buffers import RawTensor
from mmacheck.model import FailureCause, Outcome, Status
from mmacheck.numerics.formats import Array
from mmacheck.reference.interpreter.errors import InterpreterError
from mmacheck.reference.interpreter.values import IntervalTensor
from mmacheck.runtime import checking, messages, reproducer_data
from mmacheck.runtime.jobs import DeviceConfig, Job
from mmacheck.runtime.session import Call, CallFailed, CallResult
from mmacheck.test_vectors import TestVector
from mmacheck.test_vectors.model_inputs import generate_model_inputs
from mmacheck.test_vectors.user_values import read_user_values
from mmacheck.whole_model.compilation import CHECK_ERRORS, ModelCompiler
from mmacheck.whole_model.dispatches import (
    DispatchChecker,
    DispatchesStopped,
    DispatchOutcome,
    decode_outputs,
    make_unsupported,
)
from mmacheck.whole_model.end_to_end import ResultChecker


def check_job(job: Job, config: DeviceConfig, chip: str, gpu_locks: tuple[Path, ...]) -> Outcome:
    is_simulated = bool(config.simulated_chips)
    return checking.check_job(job, config, chip, gpu_locks, partial(_check_file, job, is_simulated))


def _check_file(job: Job, is_simulated: bool, runner: checking.JobRunner) -> Outcome:
    """Check a user's program on its test vectors, dispatch by dispatch, or both."""
    checker = ModelChecker(job, runner, is_simulated)
    if job.program.is_model and job.skips_comparison:
        checker.run_module()
        outcome = Outcome(Status.PASS)
    elif job.program.is_model:
        outcome = checker.check_model()
    else:
        outcome = runner.check_vectors()
        if outcome.status is Status.MISMATCH and runner.failed_vector:
            outcome = checker.locate_mismatch(outcome, runner.failed_vector.arguments)
        elif outcome.cause == FailureCause.LOOSE_BOUND and checker.has_several_dispatches:
            outcome = checker.check_model()
        elif (
            outcome.status is Status.PASS
            and checker.has_other_references
            and not job.skips_comparison
        ):
            outcome = checker.check_other_references()
    return replace(outcome, reference="; ".join([job.program.reference_name, *checker.references]))


class ModelChecker:
    """Checks the program of `job` on one input."""

    def __init__(self, job: Job, runner: checking.JobRunner, is_simulated: bool) -> None:
        self._job, self._program, self._runner = job, job.program, runner
        self._is_simulated = is_simulated
        self._compiler = ModelCompiler(job, runner.deadline)
        self._side_effect: Outcome | None = None
        self.references: list[str] = []
        """The sources of expected values that were used besides the program's reference IR."""

    @property
    def has_several_dispatches(self) -> bool:
        with suppress(*CHECK_ERRORS):
            return len(self._compiler.dispatches.sites) > 1
        return False

    @property
    def has_other_references(self) -> bool:
        return bool(self._job.case.expected_outputs) or self._program.has_onnx_ops

    def check_model(self) -> Outcome:
        """Return the outcome of all checks, on the user's input or a generated one."""
        try:
            return self._run_checks()
        except CHECK_ERRORS as error:
            return make_unsupported(f"cannot check it dispatch by dispatch: {error}")

    def locate_mismatch(self, mismatch: Outcome, arguments: Sequence[Array]) -> Outcome:
        """Return `mismatch`, which `arguments` gave, with the dispatch or phase at fault."""
        if not self.has_several_dispatches:
            return mismatch
        self._arguments = list(arguments)
        found = self.check_model()
        if found.status is not Status.MISMATCH:
            return replace(mismatch, dispatches=found.dispatches)
        message = f"{mismatch.message}; {found.message}"
        return replace(mismatch, message=message, dispatches=found.dispatches, phase=found.phase)

    def check_other_references(self) -> Outcome:
        """Compare a program that passed its test vectors with ONNX's and the user's values."""
        try:
            outputs = decode_outputs(self.run_module(), self._program.results)
            return self._results.compare_other_references(outputs) or Outcome(Status.PASS)
        except CHECK_ERRORS as error:
            if self._job.case.expected_outputs:
                return make_unsupported(f"cannot compare it with --expected-output: {error}")
            self.references = [f"not ONNX's reference evaluator: {error}"]
            return Outcome(Status.PASS)

    @cached_property
    def _arguments(self) -> list[Array]:
        user_values = read_user_values(self._job.case.inputs, self._program.arguments)
        return generate_model_inputs(self._program, self._compiler.source, user_values)

    @cached_property
    def _results(self) -> ResultChecker:
        checker = ResultChecker(self._job, self._compiler, self._runner.deadline, self._arguments)
        self.references = checker.references
        return checker

    def run_module(self) -> list[RawTensor]:
        """Call the module that ships. Raises `CallFailed`."""
        pairs = zip(self._program.arguments, self._arguments, strict=True)
        buffers = tuple(replace(buffer, shape=values.shape) for buffer, values in pairs)
        program, vector = (
            replace(self._program, arguments=buffers),
            TestVector(buffers, self._arguments, None),
        )
        directory = self._job.dump_directory if self._runner.failed_vector is None else None
        if directory:
            reproducer_data.write_test_vector(directory, program, vector)
        call = Call(program, [each.data for each in vector.inputs])
        (result,) = self._runner.run_calls(self._job.vmfb, [call])
        if directory:
            reproducer_data.write_outputs(directory, [data for data, _ in result.outputs])
        self._side_effect = checking.check_arguments(self._job, program, result)
        return [RawTensor(*each) for each in result.outputs]

    def _try_module(self) -> list[RawTensor] | Outcome:
        try:
            return self.run_module()
        except CallFailed as failure:
            if failure.outcome.status is Status.TIMEOUT:
                raise
            return failure.outcome

    def _run_checks(self) -> Outcome:
        # The simulator's counters are those of the first call. On another device a wrong kernel can
        # end the process, and only a call of its dispatch alone can name it.
        outputs = self._try_module() if self._is_simulated else None
        try:
            checker, separate = self._check_dispatches()
        except CHECK_ERRORS as error:
            outputs = self._try_module() if outputs is None else outputs
            gap = make_unsupported(f"cannot check it dispatch by dispatch: {error}")
            return self._check_whole_module(outputs, None, gap)
        outcome = _find_dispatch_failure(checker.outcomes)
        if not outcome and separate is None and not self._runner.hazards:
            outcome = make_unsupported("not every dispatch could be checked")
        is_undecided = outcome is None or outcome.status is Status.UNSUPPORTED
        # A reproducer needs the module's data in case the dispatch does not fail alone.
        if outputs is None and (is_undecided or self._job.dump_directory):
            outputs = self._try_module()
        if is_undecided or outcome is None:
            outcome = self._check_whole_module(outputs or [], separate, outcome)
        message = "; ".join(filter(None, (outcome.message, checker.non_finite_note)))
        dispatches = tuple(each.to_result() for each in checker.outcomes)
        return replace(outcome, message=message, dispatches=dispatches)

    def _check_whole_module(
        self,
        outputs: list[RawTensor] | Outcome,
        separate: Sequence[IntervalTensor] | None,
        gap: Outcome | None,
    ) -> Outcome:
        """Return the outcome of the case, if no dispatch is wrong. `gap` names an unchecked one."""
        if isinstance(outputs, Outcome):
            return outputs
        if self._side_effect:
            return self._side_effect
        try:
            failure = self._results.check_results(outputs, separate)
        except CHECK_ERRORS as error:
            failure = make_unsupported(f"the early phases cannot be checked: {error}")
        if failure and failure.status is Status.MISMATCH:
            return failure
        return gap or failure or Outcome(Status.PASS)

    def _check_dispatches(self) -> tuple[DispatchChecker, list[IntervalTensor] | None]:
        """Run each dispatch alone. Return the results too, unless the check had to stop."""
        job, compiler = self._job, self._compiler
        with tempfile.TemporaryDirectory(dir=job.vmfb.parent) as directory:
            compiler.compile_dispatches(vmfb := Path(directory, "dispatches.vmfb"))
            reported_count = 0

            def run_call(name: str, call: Call) -> CallResult:
                nonlocal reported_count
                finished = [each.to_result() for each in checker.outcomes[reported_count:]]
                reported_count = done = len(checker.outcomes)
                total = max(len(compiler.dispatches.sites), done + 1)
                messages.send_to_parent(messages.StepProgress(done, total, "dispatches"))
                with messages.report_dispatch(name, finished):
                    return self._runner.run_calls(vmfb, [call])[0]

            checker = DispatchChecker(
                compiler.flow, job.case.target, compiler.dispatches, run_call, job.dump_directory
            )
            try:
                return checker, checker.evaluate_program(self._program, self._arguments)
            except DispatchesStopped:
                return checker, None
            except InterpreterError:  # In the host code. It must not hide a wrong dispatch.
                if _find_dispatch_failure(checker.outcomes):
                    return checker, None
                raise


def _find_dispatch_failure(outcomes: Sequence[DispatchOutcome]) -> Outcome | None:
    """Return the first mismatch, or else the first other failure, with its dispatch's name."""
    # `JobRunner` reports all hazards, each with its kernel.
    failures = [
        (number, each)
        for number, each in enumerate(outcomes, 1)
        if each.outcome.status not in (Status.PASS, Status.HAZARD)
    ]
    if not failures:
        return None

    def get_priority(failure: tuple[int, DispatchOutcome]) -> tuple[bool, bool]:
        status = failure[1].outcome.status
        return status is not Status.MISMATCH, status is Status.UNSUPPORTED

    number, first = min(failures, key=get_priority)
    others = [each.name for _, each in failures if each.outcome.status is first.outcome.status][1:]
    message = messages.format_dispatch_failure(first.name, number, first.outcome.message)
    if others:
        scope = "of the same executable" if set(others) == {first.name} else "in results.json"
        message += f" (and {len(others)} more {scope})"
    return replace(first.outcome, message=message)
