"""Timing the cases that pass on a real device, alone or against a baseline toolchain."""

import math
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Self

from filelock import FileLock

from mmacheck.engine import results, timing
from mmacheck.engine.core import Engine
from mmacheck.engine.plan import CasePlan
from mmacheck.engine.timing import Interval, SpeedChange
from mmacheck.model import (
    Backend,
    Case,
    DeviceKind,
    DeviceMode,
    FailureStage,
    Outcome,
    Program,
    Result,
    Status,
    UsageError,
)
from mmacheck.runtime import benchmark_module
from mmacheck.runtime.benchmark_module import InputCopies
from mmacheck.runtime.devices import Device
from mmacheck.runtime.session import DRIVER_FLAGS, Call
from mmacheck.suite import SuiteCase
from mmacheck.targets import PEAKS
from mmacheck.test_vectors import generate_vectors
from mmacheck.toolchain import CompileCache, Toolchain, compute_module_key, get_cache_directory
from mmacheck.toolchain.process import ProcessGroup, run_tool
from mmacheck.toolchain.runtimes import DRIVERS

_MIN_REPETITION_US = 1500
"""Shorter repetitions would measure the cost of passing the copies to the loop module."""
_MAX_REPETITIONS = 256
_MAX_LAUNCH_REPEATS = 64
_DEFAULT_CACHE_BYTES = 128 << 20
_REPEAT_FLAG = "--iree-hal-benchmark-dispatch-repeat-count"
_BLAS_SCRIPT = """
import numpy, time, timeit
a = numpy.ones((1024, 1024), numpy.float32)
v = numpy.ones(1 << 26, numpy.float32)
for amount, work in ((2 * 1024**3, lambda: a @ a), (v.nbytes, lambda: v @ v)):
    print(amount / min(timeit.repeat(work, timer=time.process_time, number=1)))
"""


@dataclass(frozen=True)
class DeviceSettings:
    sample_us: float
    """The duration of one process's calls. The first quarter is warm-up."""
    min_call_us: float
    """A shorter call repeats each launch, to amortize the cost of submitting and waiting."""


SETTINGS = {DeviceKind.CPU: DeviceSettings(60e3, 0), DeviceKind.HW: DeviceSettings(400e3, 500)}
"""The kinds of device that are timed. The simulator's speed says nothing about a GPU's."""


class TimingError(Exception):
    """A case that passed could not be timed on `toolchain`."""

    def __init__(self, toolchain: Toolchain, reason: str) -> None:
        super().__init__(
            f"cannot time it on IREE {toolchain.choice or toolchain.release}: {reason}"
        )


class _Timer:
    """One toolchain's module of one case, and the `iree-benchmark-module` that times it."""

    def __init__(self, engine: Engine, case: Case, device: Device, directory: Path) -> None:
        self._engine, self._plan, self._directory = engine, engine.plan_case(case), directory
        self._is_cpu = device.kind is DeviceKind.CPU
        self._runtime = engine.toolchain.select_runtime(device.backend)
        if not (tool := self._runtime.benchmark_module).is_file():
            raise UsageError(f"{tool} does not exist; build the target iree-benchmark-module")
        uri = DRIVERS[device.backend] + "".join(f"://{gpu.index}" for gpu in device.gpus[:1])
        self._command = [str(tool), f"--device={uri}", *DRIVER_FLAGS.get(device.backend, ())]
        if device.backend is not Backend.VULKAN:  # Its driver has a pool of its own.
            self._command.append("--device_allocator=caching")
        directory.mkdir()

    def identify_code(self) -> str:
        """Return a digest of the compilation's inputs and of the runtime, or "" if one is unknown.

        The module itself would not do, since its debug information has temporary paths.
        """
        plan, tool = self._plan, self._runtime.benchmark_module
        runtime = self._runtime.version, compute_module_key(tool.read_bytes())
        key = CompileCache().compute_key(
            self._engine.toolchain, plan.flags, plan.program.text, runtime
        )
        return (key or "")[:16]

    def compile_modules(self, inputs: InputCopies, launch_repeats: int) -> None:
        flags = [f"{_REPEAT_FLAG}={launch_repeats}"] if launch_repeats > 1 else []
        vmfb = self._engine.compile_module(self._plan, flags)
        if isinstance(vmfb, Outcome):
            raise TimingError(self._engine.toolchain, vmfb.message)
        (path := self._directory / "case.vmfb").write_bytes(vmfb)
        program = replace(self._plan.program, arguments=inputs.program.arguments)
        toolchain, inputs = self._engine.toolchain, replace(inputs, program=program)
        try:
            self._flag_file = benchmark_module.write_flag_file(
                self._directory, toolchain.compiler, path, inputs
            )
        except subprocess.CalledProcessError as error:
            reason = f"compiling the loop module ended with exit status {error.returncode}"
            raise TimingError(toolchain, reason) from None

    def measure_call(self, children: ProcessGroup, call_count: int, repetitions: int) -> float:
        """Return the median microseconds per call, from `repetitions` loops of `call_count`."""
        report = self._directory / "times.json"
        report.unlink(missing_ok=True)
        command = [
            *(*self._command, f"--input={call_count}", f"--flagfile={self._flag_file}"),
            *("--benchmark_min_time=1x", f"--benchmark_repetitions={repetitions}"),
            f"--benchmark_out={report}",
        ]
        timeout = self._engine.options.stage_seconds * 2  # The longest calls are made twice.
        completed = children.run(command, self._directory / "log", timeout)
        if completed.code is None:
            raise TimingError(self._engine.toolchain, f"it did not finish in {timeout:g} s")
        is_written = not completed.code and report.is_file()
        times = benchmark_module.read_times(report, self._is_cpu) if is_written else []
        if len(times) != repetitions or min(times) <= 0:
            last_line = completed.log.strip().rpartition("\n")[2][:300]
            reason = f"iree-benchmark-module gave no times, with exit status {completed.code}"
            raise TimingError(self._engine.toolchain, f"{reason}: {last_line}")
        return statistics.median(times[math.ceil(repetitions / 4) :]) / call_count


class Benchmark:
    """A context manager that checks and times cases on the open `engine` and `baseline`."""

    def __init__(self, engine: Engine, baseline: Engine | None = None) -> None:
        self._engine, self._baseline = engine, baseline
        self.changes: dict[str, SpeedChange] = {}
        """By case id, how its time compares with the baseline's."""
        self.uncompared: dict[str, str] = {}
        """By case id, why a timed case has no time on the baseline."""

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            # Child processes inherit these threads' affinity, so both toolchains use one core.
            self._threads = stack.enter_context(ThreadPoolExecutor(2, initializer=_pin_thread))
            self._children = ProcessGroup()
            stack.callback(self._children.kill)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def run(self, cases: Sequence[SuiteCase]) -> Iterator[Result]:
        """Yield one result for each of `cases`. Those that pass on a real device have `time_us`.

        Timing starts after all checks have finished, so nothing of ours competes with it.
        """
        passed = {}
        for result in self._engine.run(cases):
            if result.status is Status.PASS and result.outcome.device in SETTINGS:
                passed[result.case] = result
            else:
                yield result
        timed = [each for each in cases if each.case in passed]
        for result in self._baseline.run(timed) if self._baseline and timed else ():
            if result.status is not Status.PASS:
                self.uncompared[result.case.id] = f"it is {result.status} on the baseline"
        profiles = self._profile_cases(timed)
        for suite_case in timed:
            result = passed[suite_case.case]
            if profile := profiles.get(result.case):
                counts = profile.metrics | result.metrics, profile.outcome.metric_notes
                outcome = result.outcome.with_metrics(*counts)
                result = replace(result, outcome=outcome, kernels=profile.kernels)
            try:
                outcome = self._time_case(result)
            except TimingError as error:
                outcome = Outcome(Status.RUNTIME_ERROR, str(error), FailureStage.RUNTIME)
                result = results.make_result(suite_case, outcome, self._engine.toolchain)
            yield replace(result, outcome=outcome)

    def _profile_cases(self, cases: Sequence[SuiteCase]) -> dict[Case, Result]:
        """Return the profiles of the AMD cases among `cases`, with their counters and peaks."""
        if not (amd := [each for each in cases if each.case.target.backend is Backend.ROCM]):
            return {}
        options = replace(self._engine.options, device=DeviceMode.SIM, is_profile=True)
        with Engine(self._engine.toolchain, options) as engine:
            return {each.case: each for each in engine.run(amd) if not each.status.is_failure}

    def _time_case(self, result: Result) -> Outcome:
        case, plan = result.case, self._engine.plan_case(result.case)
        device, engines = plan.placement, [self._engine]
        assert isinstance(device, Device)
        if self._baseline and case.id not in self.uncompared:
            engines.append(self._baseline)
        with ExitStack() as stack:
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="mmacheck-")))
            inputs = benchmark_module.write_inputs(
                directory, _create_call(plan), _get_cache_bytes(device)
            )
            timers = [_Timer(e, case, device, directory / str(n)) for n, e in enumerate(engines)]
            for gpu in device.gpus[:1]:
                lock = get_cache_directory() / f"bench-{gpu.backend}-{gpu.index}.lock"
                stack.enter_context(FileLock(lock))
            rounds, launch_repeats = self._sample_times(timers, inputs, device.kind)
        time = Interval.from_samples([each[0] for each in rounds])
        metrics = {"time_us": time.median, "time_us.low": time.low, "time_us.high": time.high}
        metrics |= _measure_cpu_roofline(case, inputs.program)
        if min_time_us := result.metrics.get("min_time_us"):
            metrics["time_us.at_peak"] = min_time_us
        if len(timers) > 1:
            ratio = timing.compute_ratio(rounds)
            self.changes[case.id] = timing.classify_ratio(ratio)
            metrics |= {
                "time_us.baseline": statistics.median(each[1] for each in rounds),
                "time_us.ratio": ratio.median,
                "time_us.ratio_low": ratio.low,
                "time_us.ratio_high": ratio.high,
            }
        notes = [
            f"{self.changes[case.id]} against the baseline" if len(timers) > 1 else "",
            f"{launch_repeats} launches share each set of inputs" if launch_repeats > 1 else "",
            "" if inputs.exceeds_cache else "the inputs fit in the cache",
        ]
        note = "; ".join([f"median of {len(rounds)} processes", *filter(None, notes)])
        outcome = replace(result.outcome, timed_code=timers[0].identify_code())
        return outcome.with_metrics(metrics, {"time_us": note})

    def _sample_times(
        self, timers: Sequence[_Timer], inputs: InputCopies, kind: DeviceKind
    ) -> tuple[list[Sequence[float]], int]:
        """Return the microseconds per launch of each round and timer, and the launch repeats."""
        settings, launch_repeats = SETTINGS[kind], 1
        timers[0].compile_modules(inputs, launch_repeats)
        call_count, call_us = self._calibrate(timers[0])
        # A short call is mostly overhead, so one step can underestimate the repeats that it needs.
        while call_us < settings.min_call_us and launch_repeats < _MAX_LAUNCH_REPEATS:
            growth = math.ceil(settings.min_call_us / call_us)
            launch_repeats = min(launch_repeats * growth, _MAX_LAUNCH_REPEATS)
            timers[0].compile_modules(inputs, launch_repeats)
            call_count, call_us = self._calibrate(timers[0])
        for timer in timers[1:]:
            timer.compile_modules(inputs, launch_repeats)
        repetitions = min(max(int(settings.sample_us / call_us / call_count), 2), _MAX_REPETITIONS)

        def measure_launch(timer: _Timer) -> float:
            return timer.measure_call(self._children, call_count, repetitions) / launch_repeats

        def sample_round(index: int) -> list[float]:
            step = -1 if index % 2 else 1
            # On the CPU, both processes share a core, and each counts its own CPU time. The kernel
            # then interleaves them every few milliseconds, so they see the same machine load.
            apply = self._threads.map if kind is DeviceKind.CPU else map
            return list(apply(measure_launch, timers[::step]))[::step]

        return timing.sample_rounds(sample_round), launch_repeats

    def _calibrate(self, timer: _Timer) -> tuple[int, float]:
        """Return the number of calls that take `_MIN_REPETITION_US`, and the time of each."""
        call_count = 1
        while True:
            call_us = timer.measure_call(self._children, call_count, 2)
            if call_us * call_count >= _MIN_REPETITION_US:
                return call_count, call_us
            call_count = math.ceil(1.25 * _MIN_REPETITION_US / call_us)


def _pin_thread() -> None:
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])


def _create_call(plan: CasePlan) -> Call:
    """Return a call on the case's first test vector, which is valid for any program."""
    vector = next(generate_vectors(plan.case, plan.program))
    program = replace(plan.program, arguments=tuple(vector.buffers))
    return Call(program, [each.data for each in vector.inputs])


def _get_cache_bytes(device: Device) -> int:
    if peaks := PEAKS.get(device.chip):
        return peaks.cache_mib << 20
    files = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    sizes = [int(file.read_text().strip("K\n")) << 10 for file in files if not device.gpus]
    return max(sizes, default=_DEFAULT_CACHE_BYTES)


def _measure_cpu_roofline(case: Case, program: Program) -> dict[str, float]:
    """Return the work of an f32 CPU case and one core's BLAS rates; nothing for other cases."""
    is_f32 = str(case.description.get("types")) == "f32->f32"
    if not (is_f32 and case.volume and case.target.backend is Backend.CPU):
        return {}
    flops_per_second, bytes_per_second = _measure_blas_rates()
    return {
        "time_us.at_peak": 2e6 * case.volume / flops_per_second,
        "flops": 2 * case.volume,
        "buffer_bytes": sum(each.nbytes for each in (*program.arguments, *program.results)),
        "peak_tflops": flops_per_second / 1e12,
        "peak_bandwidth_gbps": bytes_per_second / 1e9,
    }


@cache
def _measure_blas_rates() -> list[float]:
    variables = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    output = run_tool([sys.executable, "-c", _BLAS_SCRIPT], variables=variables).stdout
    return list(map(float, output.split()))
