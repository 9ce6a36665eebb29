"""The run step: select a device for each target, and run each case in a worker process."""

import os
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import cycle, islice
from pathlib import Path
from typing import Self

from mmacheck.engine.gpus import START_SECONDS, GpuRegistry
from mmacheck.model import (
    DEFAULT_TIMEOUT,
    Backend,
    DeviceKind,
    DeviceMode,
    DispatchResult,
    FailureStage,
    Options,
    Outcome,
    Status,
    Target,
    TargetInfo,
    UsageError,
)
from mmacheck.releases import Release
from mmacheck.runtime import tasks
from mmacheck.runtime.deadline import GRACE_SECONDS
from mmacheck.runtime.devices import GPU_BACKENDS, Device, Gpu
from mmacheck.runtime.jobs import DeviceConfig, Job, NativeRuntime
from mmacheck.runtime.messages import format_dispatch_failure, is_external_kill
from mmacheck.runtime.pool import (
    NoWorkerSlot,
    Worker,
    WorkerDied,
    WorkerFailed,
    WorkerPool,
    WorkerRaised,
)
from mmacheck.targets import ARCHITECTURES
from mmacheck.toolchain import Toolchain, get_installed_linker
from mmacheck.whole_model import tasks as model_tasks

type OnProgress = Callable[..., None]

_HOST = None
"""The label of the workers that drive no GPU. Each serves cpu, vmvx and every simulated chip."""
_MIN_START_SECONDS = 20
_FIRST_BARRIER_CHECK_RELEASE = Release.parse("3.4.0")
"""Earlier releases have another HAL ABI than the marker module of `runtime.barriers`."""

# The limits for simulating a case that has run on a GPU.
_MAX_HAZARD_CHECK_VOLUME = 1 << 27
_MAX_HAZARD_CHECK_BYTES = 64 << 20
_HAZARD_CHECK_SECONDS = 30

# IREE 3.11.0 leaks each result's copy on the host. Without a leak, an idle worker is far smaller.
_MAX_IDLE_BYTES = 1536 << 20


class Executor:
    """Runs jobs for any number of threads. Closing it kills its workers."""

    def __init__(self, options: Options, toolchain: Toolchain, scratch: Path) -> None:
        self._options, self._toolchain, self._scratch = options, toolchain, scratch
        self._pool = WorkerPool()
        self._pool.add_slots([_HOST] * options.jobs)
        self._warn = cache(lambda text: print(f"warning: {text}", file=sys.stderr))
        self.gpus = GpuRegistry(self._pool, options, get_installed_linker())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Make current and later calls of `run_job` raise `PoolClosed`."""
        self._pool.close()

    def select_device(self, target: Target, info: TargetInfo) -> Device | Outcome:
        """Return the device for `target`, or the outcome of its cases if they do not run."""
        backend, mode = target.backend, self._options.device
        if mode is DeviceMode.NONE or (self._options.is_profile and backend is not Backend.ROCM):
            return Outcome(Status.COMPILED)
        if backend not in GPU_BACKENDS:
            return Device(DeviceKind.CPU, backend)
        if mode is not DeviceMode.SIM:
            if gpus := tuple(
                gpu for gpu in self.gpus.list_gpus(backend) if gpu.can_run(target, info)
            ):
                is_simulated = self.gpus.get_device_config(backend, gpus[0]).simulated_chips
                kind = DeviceKind.SIM if is_simulated else DeviceKind.HW
                return Device(kind, backend, info.arch, gpus)
            if mode is DeviceMode.AUTO and (error := self.gpus.get_discovery_error(backend)):
                self._warn(f"no {backend} GPU is used, because {error}")
        if mode is DeviceMode.HW:
            return Outcome(Status.COMPILED, f"no GPU here can run {target}")
        if backend is not Backend.ROCM:
            return Outcome(Status.COMPILED, f"{target} runs only on a GPU")
        return Device(DeviceKind.SIM, backend, info.arch)

    def start_workers(self, device: Device, case_count: int) -> None:
        """Start a worker for each of `case_count` cases, up to `-j`, without waiting for them."""
        labels = islice(cycle(device.gpus or [_HOST]), min(case_count, self._options.jobs))
        for gpu, worker_count in Counter(labels).items():
            task = partial(tasks.open_device, self._get_device_config(device, gpu))
            self._pool.start_workers(gpu, task, worker_count)

    def run_job(
        self, job: Job, device: Device, on_progress: OnProgress = lambda *_: None
    ) -> Outcome:
        """Run `job` on each of its test vectors. Waiting for a worker or for a GPU is not timed."""
        checks_barriers = self._toolchain.release >= _FIRST_BARRIER_CHECK_RELEASE
        job = replace(job, is_profile=self._options.is_profile, checks_barriers=checks_barriers)
        outcome = self._run_on_device(job, device, on_progress)
        if not self._should_simulate_too(job, device, outcome):
            return outcome
        seconds = min(job.timeout or _HAZARD_CHECK_SECONDS, _HAZARD_CHECK_SECONDS)
        job = replace(job, skips_comparison=True, timeout=seconds, dump_directory=None)
        simulator = Device(DeviceKind.SIM, device.backend, device.chip)
        return _merge_hazards(outcome, self._run_on_device(job, simulator, on_progress))

    def _should_simulate_too(self, job: Job, device: Device, outcome: Outcome) -> bool:
        """Return whether `job`, which ended with `outcome`, is cheap to check for hazards."""
        return (
            self._options.device is DeviceMode.AUTO
            and outcome.device is DeviceKind.HW
            and outcome.status in (Status.PASS, Status.MISMATCH, Status.UNSUPPORTED)
            and device.chip in ARCHITECTURES
            and job.case.volume <= _MAX_HAZARD_CHECK_VOLUME
            and job.program.memory <= _MAX_HAZARD_CHECK_BYTES
        )

    def _run_on_device(self, job: Job, device: Device, on_progress: OnProgress) -> Outcome:
        while True:
            try:
                with self._pool.borrow_worker(device.gpus or [_HOST]) as (gpu, worker):
                    failure = self._open_device(worker, device, gpu, job.timeout)
                    if failure is None or gpu is None:
                        outcome = failure or self._check_job(worker, job, device, gpu, on_progress)
                        _kill_if_corrupted(worker, job, outcome, on_gpu=gpu is not None)
                        return _add_device(outcome, device, gpu)
                    worker.kill()
                    self.gpus.retire_gpu(gpu, failure.message)
            except NoWorkerSlot:
                if self._options.device is DeviceMode.HW or device.backend is not Backend.ROCM:
                    raise UsageError(f"no GPU for {job.case.target} opens any more") from None
                device = Device(DeviceKind.SIM, device.backend, device.chip)

    def _get_device_config(self, device: Device, gpu: Gpu | None) -> DeviceConfig:
        config = self.gpus.get_device_config(device.backend, gpu)
        runtime = self._toolchain.select_runtime(device.backend)
        if runtime.is_installed:
            return config
        native = NativeRuntime(runtime.run_module, self._toolchain.compiler, self._scratch)
        return replace(config, runtime=native)

    def _open_device(
        self, worker: Worker, device: Device, gpu: Gpu | None, timeout: float | None
    ) -> Outcome | None:
        config = self._get_device_config(device, gpu)
        if config in worker.open_devices:
            return None
        limit = max(timeout or START_SECONDS, _MIN_START_SECONDS)
        try:
            failure = worker.call(partial(tasks.open_device, config), timeout=limit)
        except WorkerFailed as error:
            failure = self._convert_failure(
                error, worker, f"the worker did not start in {limit:g} s"
            )
        if failure:
            return replace(failure, is_machine_fault=True)
        worker.open_devices.add(config)
        return None

    def _check_job(
        self, worker: Worker, job: Job, device: Device, gpu: Gpu | None, on_progress: OnProgress
    ) -> Outcome:
        locks = range(self._options.workers_per_gpu) if gpu else ()
        gpu_locks = tuple(
            self._scratch / f"{device.backend}-{gpu and gpu.index}-{n}" for n in locks
        )
        config = self._get_device_config(device, gpu)
        check_job = (tasks if job.case.is_generated else model_tasks).check_job
        task: Callable[[], Outcome] = partial(check_job, job, config, device.chip, gpu_locks)
        limit, is_simulated = job.timeout or DEFAULT_TIMEOUT, device.kind is DeviceKind.SIM
        try:
            # Without a limit from the user, heartbeats are up to a second apart.
            grace = GRACE_SECONDS if is_simulated or job.timeout is None else 0
            return worker.call(task, timeout=limit + grace, on_progress=on_progress)
        except WorkerFailed as error:
            subject = "simulation" if is_simulated else "case"
            message = f"the {subject} ran past the time limit of {limit:g} s"
            outcome = self._convert_failure(error, worker, message)
        if outcome.status is Status.TIMEOUT and worker.is_in_call is False:
            message = (
                f"mmacheck's reference ran past the time limit of {limit:g} s, so the values were "
                "not checked; raise --timeout, or use smaller shapes"
            )
            return Outcome(Status.UNSUPPORTED, message, FailureStage.VALUES)
        return _add_running_dispatch(outcome, worker)

    def _convert_failure(
        self, failure: WorkerFailed, worker: Worker, timeout_message: str
    ) -> Outcome:
        if self._pool.is_closed:
            raise failure
        worker.kill()
        status, is_machine_fault = Status.RUNTIME_ERROR, False
        match failure:
            case WorkerRaised():
                # A bug of mmacheck's gets the one status that no known failure can match.
                status, message = Status.UNSUPPORTED, f"mmacheck failed: {failure}"
            case WorkerFailed(gpu_fault=str(message)):
                pass
            case WorkerDied(returncode=os.EX_UNAVAILABLE):
                message, is_machine_fault = "the simulator's process died (out of memory?)", True
            case WorkerDied():
                message, is_machine_fault = str(failure), is_external_kill(failure.returncode)
            case _:
                status, message = Status.TIMEOUT, timeout_message
        outcome = Outcome(status, message, FailureStage.RUNTIME, failure.details)
        return replace(outcome, is_machine_fault=is_machine_fault)


def _add_running_dispatch(outcome: Outcome, worker: Worker) -> Outcome:
    """Return `outcome`, with which `worker` ended, naming the dispatch that it was running."""
    if (name := worker.running_dispatch) is None or outcome.is_machine_fault:
        return outcome
    earlier = worker.finished_dispatches
    message = format_dispatch_failure(name, len(earlier) + 1, outcome.message)
    if wrong := next((each for each in earlier if each.status is Status.MISMATCH), None):
        message += f"; before it, {wrong.name} gave wrong values"
    last = DispatchResult(name, outcome.status, outcome.message)
    return replace(outcome, message=message, dispatches=(*earlier, last))


def _merge_hazards(on_gpu: Outcome, simulated: Outcome) -> Outcome:
    """Return `on_gpu` with what a simulation of the same calls found."""
    outcome = replace(
        on_gpu,
        hazards=simulated.hazards,
        hazards_checked=simulated.hazards_checked,
        barriers_checked=simulated.barriers_checked,
    )
    if not simulated.hazards:
        return outcome
    details = f"{on_gpu.details}\nin the simulator:\n{simulated.details}".strip()
    if on_gpu.status is Status.MISMATCH:
        return replace(outcome, message=f"{on_gpu.message}; {simulated.message}", details=details)
    return replace(simulated, device=on_gpu.device, details=details)


def _kill_if_corrupted(worker: Worker, job: Job, outcome: Outcome, *, on_gpu: bool) -> None:
    """Kill `worker` if `job` may have corrupted its memory or driver, or if it has leaked."""
    # Only the simulator keeps a wrong kernel's writes within bounds.
    is_contained = job.case.target.backend is Backend.ROCM and not on_gpu
    is_corrupted = outcome.status is Status.RUNTIME_ERROR or (
        outcome.status.is_failure and not is_contained
    )
    if is_corrupted or worker.resident_bytes > _MAX_IDLE_BYTES:
        worker.kill()


def _add_device(outcome: Outcome, device: Device, gpu: Gpu | None) -> Outcome:
    if gpu and outcome.status.is_failure:
        outcome = replace(outcome, details=f"on {gpu}\n{outcome.details}".strip())
    return replace(outcome, device=None if outcome.status is Status.COMPILED else device.kind)
