"""Runs a job on each of its test vectors, and turns the results into an outcome."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import batched, islice
from pathlib import Path

import numpy as np

from mmacheck.comparison.buffers import RawTensor
from mmacheck.model import FailureCause, FailureStage, Outcome, Program, Status
from mmacheck.reference.progress import progress_callback
from mmacheck.runtime import messages, reproducer_data
from mmacheck.runtime.deadline import Deadline, hold_gpu_lock
from mmacheck.runtime.jobs import DeviceConfig, Job
from mmacheck.runtime.session import Call, CallFailed, CallResult
from mmacheck.runtime.sessions import open_session
from mmacheck.sim.settings import LaunchSettings
from mmacheck.test_vectors import TestVector, generate_vectors
lazy from mmacheck.mlir import aliasing
lazy from mmacheck.runtime import profiling


def open_device(config: DeviceConfig) -> Outcome | None:
    try:
        open_session(config)
    except CallFailed as failure:
        return failure.outcome
    return None


def check_job(
    job: Job,
    config: DeviceConfig,
    chip: str,
    gpu_locks: tuple[Path, ...],
    check: Callable[[JobRunner], Outcome] | None = None,
) -> Outcome:
    """Return the outcome of `check`, by default `JobRunner.check_vectors`, with its hazards."""
    runner = JobRunner(job, config, chip, gpu_locks)
    try:
        if job.is_profile:
            outcome = runner.profile_call()
        else:
            outcome = _add_hazards((check or JobRunner.check_vectors)(runner), runner.hazards)
            is_checked = runner.launch_count > 0
            outcome = replace(
                outcome,
                hazards_checked=is_checked,
                barriers_checked=is_checked and job.checks_barriers,
            )
    except CallFailed as failure:
        return failure.outcome
    return (
        profiling.add_metrics(outcome, job, runner.counted) if runner.counted.profiles else outcome
    )


class JobRunner:
    """Makes the calls of one job under its deadline, and collects their hazards."""

    def __init__(
        self, job: Job, config: DeviceConfig, chip: str, gpu_locks: tuple[Path, ...]
    ) -> None:
        self._job, self._is_on_gpu, self._gpu_locks = job, config.gpu is not None, gpu_locks
        self._session, self.deadline = open_session(config), Deadline(job.timeout)
        progress_callback.set(self.deadline.record_progress)
        self._simulation = LaunchSettings(
            chip,
            self.deadline.should_continue,
            job.cores,
            counts_events=True,
            skips_values=job.is_profile,
            checks_barriers=job.checks_barriers
            and bool(config.simulated_chips)
            and not job.is_profile,
        )
        self.counted = CallResult([])
        """The counts of the first call, if it was simulated."""
        self.hazards: dict[str, str] = {}
        self.failed_vector: TestVector | None = None
        """The vector whose outputs were wrong."""
        self.launch_count = 0
        self._has_fresh_contexts = job.program.is_standalone or job.dump_directory is not None
        messages.send_to_parent(messages.CallState(is_in_call=False))

    def run_calls(self, vmfb: Path, calls: Sequence[Call]) -> list[CallResult]:
        """See `Session.run_calls`."""
        self.deadline.record_progress()
        with hold_gpu_lock(self._gpu_locks, self.deadline), messages.report_call():
            results = self._session.run_calls(vmfb, calls, self._simulation)
        self.deadline.record_progress()
        if self._simulation.counts_events:
            self.counted = replace(results[0], outputs=[])
            self._simulation = self._simulation._replace(counts_events=False)
        self.hazards |= results[0].hazards
        self.launch_count += results[0].launch_count or 0
        return results

    def profile_call(self) -> Outcome:
        """Make one call for its counts alone. Tensors need no data, but scalars may be sizes."""
        job = self._job
        if any(argument.is_scalar for argument in job.program.arguments):
            for batch in islice(self._generate_batches(), 1):
                self.run_calls(job.vmfb, [_create_call(job.program, batch[0])])
        else:
            with messages.report_call():
                self.counted = self._session.run_without_data(
                    job.vmfb, job.program, self._simulation
                )
        if not self.counted.profiles:
            return Outcome(Status.COMPILED, "no kernel was launched, so there are no counters")
        profiling.write_listings(job, self.counted.profiles)
        return Outcome(Status.COMPILED, "profiled; the values were not checked")

    def check_vectors(self) -> Outcome:
        """Return the first mismatch; else the first vector's failure to be checked; else a pass."""
        failure, has_vectors = None, False
        for batch in self._generate_batches():
            for outcome in self._check_batch(batch, is_first=not has_vectors):
                if outcome.status is Status.MISMATCH:
                    return outcome
                failure = failure or outcome  # A later vector may still show a mismatch.
            has_vectors = True
            del batch  # Large cases have no room for two.
        if not has_vectors:
            return Outcome(Status.UNSUPPORTED, "no input could be generated", FailureStage.VALUES)
        return failure or Outcome(Status.PASS)

    def _generate_batches(self) -> Iterator[Sequence[TestVector]]:
        job = self._job
        vectors = generate_vectors(job.case, job.program, job.kernels)
        return batched(
            vectors, 1 if self._has_fresh_contexts else self._session.batch_size, strict=False
        )

    def _check_batch(self, batch: Sequence[TestVector], *, is_first: bool) -> Iterator[Outcome]:
        """Yield the failure of each vector of `batch` that has one."""
        job, directory = self._job, self._job.dump_directory
        calls = [_create_call(job.program, vector) for vector in batch]
        # Elsewhere, the vectors of a case share a context, and so are each other's second calls.
        is_repeated = is_first and self._has_fresh_contexts and not job.program.is_stateful
        if directory:
            reproducer_data.write_test_vector(directory, calls[0].program, batch[0])
        results = self.run_calls(job.vmfb, calls * 2 if is_repeated else calls)
        if job.skips_comparison:
            return
        for vector, call, result in zip(batch, calls, results, strict=False):
            if directory:
                reproducer_data.write_outputs(directory, [data for data, _ in result.outputs])
            failure = _compare_outputs(vector, result)
            if failure and failure.status is Status.MISMATCH:
                self.failed_vector = vector
                if self._is_on_gpu:
                    failure = _append_note(failure, self._check_repeatability(vector, call, result))
                yield failure
            elif side_effect := check_arguments(job, call.program, result) or (
                is_repeated and _check_second_call(vector, result, results[1])
            ):
                yield side_effect
            elif failure:
                yield failure

    def _check_repeatability(self, vector: TestVector, call: Call, first: CallResult) -> str:
        """Repeat `call`, whose result `first` is wrong, and return a note for the message."""
        try:
            (second,) = self.run_calls(self._job.vmfb, [call])
        except CallFailed as failure:
            return f"flaky: on a second run {failure}"
        if _have_equal_outputs(first, second):
            return "repeatable: a second run gave the same values"
        failure_again = _compare_outputs(vector, second)
        is_wrong = failure_again and failure_again.status is Status.MISMATCH
        return f"flaky: a second run was {'wrong in another way' if is_wrong else 'right'}"


def _create_call(program: Program, vector: TestVector) -> Call:
    inputs = [each.data for each in vector.inputs]
    return Call(replace(program, arguments=tuple(vector.buffers)), inputs)


def _compare_outputs(vector: TestVector, result: CallResult) -> Outcome | None:
    if failure := vector.compare_outputs([RawTensor(*output) for output in result.outputs]):
        return failure
    if result.launch_count == 0:
        return Outcome(Status.UNSUPPORTED, "no kernel reached the simulator", FailureStage.RUNTIME)
    return None


def check_arguments(job: Job, program: Program, result: CallResult) -> Outcome | None:
    """Return a mismatch if the call changed an argument that `program` does not let it write."""
    for index, offset in result.modified_arguments.items():
        buffer = program.arguments[index]
        if job.case.is_plain:  # Without loading MLIR's bindings.
            is_reusable = buffer.name == "acc"
        elif "flow.dispatch " in program.text:  # It ties operands; its reference IR does not.
            is_reusable = True
        else:
            text = program.reference_ir or program.text
            is_reusable = index in _find_reusable_arguments(text, program.entry)
        if not is_reusable:
            element = 8 * offset // buffer.bits
            message = f"argument {index} differs after the call, first at element {element}"
            cause = FailureCause.MODIFIED_ARGUMENT
            return Outcome(
                Status.MISMATCH,
                f"{message}; {cause}",
                FailureStage.VALUES,
                cause=cause,
                explanation=cause,
            )
    return None


@lru_cache(1)
def _find_reusable_arguments(text: str, entry: str) -> set[int]:
    return aliasing.find_reusable_arguments(text, entry)


def _check_second_call(vector: TestVector, first: CallResult, second: CallResult) -> Outcome | None:
    """Return a mismatch if `second`, a repeat of the correct call `first`, is wrong."""
    failure = None if _have_equal_outputs(first, second) else _compare_outputs(vector, second)
    if failure is None or failure.status is not Status.MISMATCH:
        return None
    message = f"{FailureCause.WRONG_SECOND_CALL}: {failure.message}"
    return replace(failure, message=message, cause=FailureCause.WRONG_SECOND_CALL)


def _have_equal_outputs(first: CallResult, second: CallResult) -> bool:
    pairs = zip(first.outputs, second.outputs, strict=True)
    return all(one[1] == other[1] and np.array_equal(one[0], other[0]) for one, other in pairs)


def _add_hazards(outcome: Outcome, hazards: dict[str, str]) -> Outcome:
    """Add `hazards`, as in `CallResult`. They are reported even if the values are unchecked."""
    if not hazards:
        return outcome
    first, *others = hazards
    kinds = tuple(sorted(set(hazards.values())))
    other_kinds = "".join(f", {kind} too" for kind in kinds if kind != hazards[first])
    summary = first + (f" (and {len(others)} more{other_kinds})" if others else "")
    details = "\n".join([outcome.details, *hazards]).strip()
    if outcome.status is Status.MISMATCH:
        return replace(_append_note(outcome, summary), details=details, hazards=kinds)
    if outcome.status is Status.UNSUPPORTED:
        details += f"\nthe values were not checked: {outcome.message}"
    hazard = Outcome(Status.HAZARD, summary, FailureStage.RUNTIME, details, hazards=kinds)
    return replace(hazard, dispatches=outcome.dispatches, reference=outcome.reference)


def _append_note(outcome: Outcome, note: str) -> Outcome:
    return replace(outcome, message=f"{outcome.message}; {note}")
