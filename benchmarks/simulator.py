"""Time the simulator on one input, hazard checks on, against numpy's float32 2048^3 matmul.

OPENBLAS_NUM_THREADS=1 python benchmarks/simulator.py [--cores N] [CASE_ID...]

Times are CPU time. With `--cores`, the wall time on so many cores is set against that on one.
"""

import argparse
import subprocess
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from multiprocessing import RawValue
from pathlib import Path

import numpy as np

from mmacheck.codegen import build_compile_flags, generate_program
from mmacheck.comparison.buffers import RawTensor
from mmacheck.model import Backend, parse_id
from mmacheck.runtime.jobs import DeviceConfig
from mmacheck.runtime.session import Session
from mmacheck.runtime.sessions import open_session
from mmacheck.sim import scheduler
from mmacheck.sim.settings import LaunchSettings
from mmacheck.test_vectors.matmul_inputs import InputKind
from mmacheck.test_vectors.matmul_vectors import make_matmul_vector
from mmacheck.toolchain import find_toolchain, get_installed_linker

CASES = [
    "matmul-gfx942-f16_f32-2048x2048x2048-nn-auto",
    "matmul-gfx1201-f16_f32-2048x2048x2048-nn-auto",
    "matmul-gfx1250-f16_f32-2048x2048x2048-nn-auto",
    "matmul-gfx942-f16_f32-128x128x128-nn-dyn_mnk-auto",
    "matmul-gfx942-f16_f32-512x1024x4096-nt-dyn_m-auto",
    "matmul-gfx942-f16_f32-512x512x128-nn-MFMA_F32_32x32x8_F16-2x2-2x2x2-TileAndFuse",
    "matmul-gfx1100-f16_f32-123x211x77-nn-auto",
    "matmul-gfx942-f16_f32-4096x1x4096-nt-auto",
    # Sixteen times the grid of the next, to show how the working set grows with the result.
    "matmul-gfx942-f16_f32-8192x8192x64-nn-auto",
    "matmul-gfx942-f16_f32-2048x2048x64-nn-auto",
]
REPEATS = 3
# Shared with the simulator's process, which is a fork of this one.
launch_seconds, peak_bytes, is_tracing = (RawValue("d") for _ in range(3))


def measure_seconds(
    work: Callable[[], object], clock: Callable[[], float] = time.process_time
) -> float:
    start = clock()
    work()
    return clock() - start


def measure_launch(launch: Callable, *arguments, **options):
    """Call `launch`, and record its CPU time and its peak memory beyond the device buffers."""
    if is_tracing.value:
        tracemalloc.start()
    start = time.process_time()
    try:
        return launch(*arguments, **options)
    finally:
        launch_seconds.value += time.process_time() - start
        peak_bytes.value = max(peak_bytes.value, tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()


def should_continue(*progress: int) -> bool:
    return True


def benchmark_case(case_id: str, session: Session, directory: Path, cores: int) -> Callable:
    """Print the times of `case_id`, and return a function that runs it again."""
    case, toolchain, vmfb = parse_id(case_id), find_toolchain(), directory / f"{case_id}.vmfb"
    program, flags = (
        generate_program(case, toolchain.release),
        build_compile_flags(case, toolchain.release),
    )
    subprocess.run(
        [toolchain.compiler, "-", *flags, "-o", vmfb], input=program.text, text=True, check=True
    )
    vector, returned = make_matmul_vector(case, InputKind.RANDOM), []
    inputs = [each.data for each in vector.inputs]
    call = partial(session.call, vmfb, program, inputs)

    def simulate(cores: int = 1, *, counts_events: bool = False) -> None:
        options = LaunchSettings(str(case.target), should_continue, cores, counts_events)
        returned[:] = [call(options)]

    square = np.random.default_rng(0).random((2048, 2048), np.float32)
    # Interleaved, so that both see the same load on the machine.
    pairs = [
        (
            measure_seconds(simulate, lambda: launch_seconds.value),
            measure_seconds(lambda: square @ square),
        )
        for _ in range(REPEATS)
    ]
    first, (best, matmul) = pairs[0][0], map(min, zip(*pairs, strict=True))
    print(
        f"{case_id}\n  first call {first:.3f} s = {first / matmul:.2f} x numpy ({matmul:.3f} s),"
        f" best {best:.3f} s = {best / matmul:.2f} x"
    )
    count = partial(simulate, counts_events=True)
    counted = min(measure_seconds(count, lambda: launch_seconds.value) for _ in range(REPEATS))
    print(f"  with counters {counted / best:.2f} x the best")
    if cores > 1:
        alone, shared = (measure_seconds(partial(simulate, n), time.monotonic) for n in (1, cores))
        print(f"  on {cores} cores {alone / shared:.2f} x faster")
    outputs = [RawTensor(*output) for output in returned[0].outputs]
    if wrong := vector.compare_outputs(outputs) or returned[0].hazards:
        raise SystemExit(f"{case_id}: {wrong}")
    return simulate


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES)
    parser.add_argument("--cores", type=int, default=1)
    options = parser.parse_args()
    scheduler.launch = partial(measure_launch, scheduler.launch)
    simulator = open_session(
        DeviceConfig(Backend.ROCM, "hip", get_installed_linker(), simulated_chips=("any",))
    )
    with tempfile.TemporaryDirectory() as scratch:
        runs = {
            case_id: benchmark_case(case_id, simulator, Path(scratch), options.cores)
            for case_id in options.cases
        }
        is_tracing.value = True  # Tracing is slow, so it comes last.
        for case_id, run in runs.items():
            peak_bytes.value = 0
            run()
            print(f"{case_id}\n  working set {int(peak_bytes.value) >> 20} MiB")
