"""Judge `estimated_time_us` and `min_time_us` on times that IREE's developers measured on gfx950.

python benchmarks/time_model.py

Each row of the CSV is one bf16 matmul, timed without and with direct loads, from the pull requests
iree-org/iree#24117 and #24411. Their compilers lie between two releases, so `choose_release` takes
the one that lowers the row's direct loads as they did. docs/profiling.md has the reasons.
"""

import csv
import itertools
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmacheck.codegen import build_compile_flags, generate_program
from mmacheck.model import Backend, Case, parse_id
from mmacheck.runtime.jobs import DeviceConfig, NativeRuntime
from mmacheck.runtime.sessions import open_session
from mmacheck.sim.metrics import LaunchProfile
from mmacheck.sim.settings import LaunchSettings
from mmacheck.sim.timing import TimeModel, compute_demand, compute_min_time, estimate_launch_time
from mmacheck.toolchain import find_toolchain, get_installed_linker

DATA = Path(__file__).with_name("gfx950-direct-load-times.csv")
COLUMNS = ("without_direct_load_us", "with_direct_load_us")
MIN_TIME_US = 10
"""Shorter times are mostly launch overhead."""
CLOSE_RELEASE, EARLIER_RELEASE = "3.12.0", "3.11.0"
BOO_FLAGS = (
    "--iree-opt-level=O3",
    "--iree-dispatch-creation-enable-fuse-padding-into-linalg-consumer-ops",
    "--iree-dispatch-creation-enable-split-reduction",
)
"""The flags of iree-turbine's BOO driver, without its passes for convolutions."""
DIRECT = "#iree_gpu.use_global_load_dma"
SWIZZLED = (
    f"#iree_gpu.swizzle_operand<copy_config = {DIRECT}, swizzle = #iree_codegen.xor_shuffle<64, 8>>"
)
GRID = {
    "global_latency": (400, 500, 600, 700, 800, 1000, 1200),
    "line_cycles": (2, 2.5, 3, 3.5, 4),
    "direct_line_cycles": (2, 2.5, 3, 3.5, 4, 5),
    "bandwidth_share": (0.35, 0.5, 0.65, 0.8, 1),
    "overlap": (1.5, 2, 3, 4),
}

get_toolchain = cache(find_toolchain)


class Pair(NamedTuple):
    """One row, with the launches and the measured time of each of `COLUMNS`."""

    row: dict[str, str]
    release: str
    launches: list[list[LaunchProfile]]
    times: list[float]
    buffer_bytes: int


def compile_ir(case: Case, release: str, ir: str, *flags: str) -> bytes:
    toolchain = get_toolchain(release)
    flags = (*build_compile_flags(case, toolchain.release), *BOO_FLAGS, *flags)
    command = [toolchain.compiler, "-", "--mlir-disable-threading", *flags]
    return subprocess.run(command, input=ir.encode(), stdout=subprocess.PIPE, check=True).stdout


@cache
def configure_case(case: Case, release: str, is_direct: bool) -> str:
    """Return the IR of `case` once the compiler has chosen its lowering configuration."""
    ir = generate_program(case, get_toolchain(release).release).text
    flag = f"--iree-llvmgpu-use-direct-load={str(is_direct).lower()}"
    return compile_ir(case, release, ir, flag, "--compile-to=executable-configurations").decode()


def choose_release(row: dict[str, str], case: Case) -> str:
    """#24117 still had direct loads for `tn`, and issued those of a padded tile from one wave."""
    is_padded = "padding = " in configure_case(case, CLOSE_RELEASE, False)
    is_earlier = row["pull_request"] == "24117" and (row["layout"] == "tn" or is_padded)
    return EARLIER_RELEASE if is_earlier else CLOSE_RELEASE


def force_direct_loads(ir: str, layout: str) -> str:
    """Return the configured `ir` as it was before #24411 rejected direct loads for occupancy."""
    promoted = "promote_operands = [0, 1],"
    types = f"promotion_types = [{SWIZZLED}, {SWIZZLED if layout == 'nt' else DIRECT}],"
    ir = ir.replace("bank_conflicts = false", "bank_conflicts = true")
    return ir.replace(promoted, f"{promoted} {types}")


def should_continue(*progress: int) -> bool:
    return True


def profile_row(row: dict[str, str], directory: Path) -> Pair:
    epilogue = "bias+truncate" if row["bias"] == "true" else "truncate"
    shape = "x".join(row[axis] for axis in "mnk")
    case = parse_id(f"matmul-gfx950-bf16_f32-{shape}-{row['layout']}-{epilogue}-auto")
    toolchain = get_toolchain(release := choose_release(row, case))
    run_module = toolchain.select_runtime(Backend.ROCM).run_module
    runtime = NativeRuntime(run_module, toolchain.compiler, directory)
    config = DeviceConfig(Backend.ROCM, "hip", get_installed_linker(), None, ("gfx950",), runtime)
    program, launches = generate_program(case, toolchain.release), []
    for is_direct in (False, True):
        ir = configure_case(case, release, is_direct)
        if is_direct and row["pull_request"] == "24117" and DIRECT not in ir:
            ir = force_direct_loads(ir, row["layout"])
        vmfb = directory / f"{case.id}-{release}-{is_direct}.vmfb"
        vmfb.write_bytes(compile_ir(case, release, ir, "--compile-from=executable-configurations"))
        settings = LaunchSettings("gfx950", should_continue, counts_events=True, skips_values=True)
        launches.append(open_session(config).run_without_data(vmfb, program, settings).profiles)
    buffer_bytes = sum(each.nbytes for each in (*program.arguments, *program.results))
    return Pair(row, release, launches, [float(row[name]) for name in COLUMNS], buffer_bytes)


def estimate_times(pairs: list[Pair], models: list[TimeModel]) -> np.ndarray:
    """Return the estimates by model, pair and column."""
    calls = [call for pair in pairs for call in pair.launches]

    @cache
    def get_demands(global_latency: float) -> list:
        model = TimeModel(global_latency=global_latency)
        return [[compute_demand(launch, model) for launch in call] for call in calls]

    estimates = [
        sum(estimate_launch_time(demand, model) for demand in demands)
        for model in models
        for demands in get_demands(model.global_latency)
    ]
    return np.reshape(estimates, (len(models), len(pairs), 2))


def count_ordered(predictions: np.ndarray, times: np.ndarray) -> int:
    """Return how many pairs of `predictions` are in the order of `times`. A tie is wrong."""
    return int(np.sum(np.diff(predictions) * np.diff(times) > 0))


def format_accuracy(estimates: np.ndarray, times: np.ndarray) -> str:
    median, high = np.exp(np.quantile(abs(np.log(estimates / times)), (0.5, 0.9)))
    errors = f"error factor: median {median:.2f}, 90th percentile {high:.2f}"
    return f"orders {count_ordered(estimates, times)}; {errors}"


def print_accuracy(pairs: list[Pair]) -> None:
    """Fit `GRID` to the pairs of `CLOSE_RELEASE`, and cross-validate by leaving out each M."""
    points = itertools.product(*GRID.values())
    models = [TimeModel(**dict(zip(GRID, point, strict=True))) for point in points]
    estimates, times = estimate_times(pairs, models), np.array([pair.times for pair in pairs])
    errors = np.log(estimates / times)
    losses = abs(errors).mean(2) + abs(errors[..., 1] - errors[..., 0])
    is_close = np.array([pair.release == CLOSE_RELEASE for pair in pairs])
    sizes = np.array([pair.row["m"] for pair in pairs])
    print("best fit:", models[losses[:, is_close].mean(1).argmin()], "\nin use:  ", TimeModel())
    fits = [losses[:, is_close & (sizes != size)].mean(1).argmin() for size in sizes]
    validated, current = estimates[fits, range(len(pairs))], estimate_times(pairs, [TimeModel()])[0]
    calls = (call for pair in pairs for call in pair.launches)
    counts = [sum(each.metrics["executed_instructions"] for each in call) for call in calls]
    subsets = {CLOSE_RELEASE: is_close, EARLIER_RELEASE: ~is_close, "all": is_close | True}
    for title, mask in subsets.items():
        baseline = count_ordered(np.reshape(counts, (-1, 2))[mask], times[mask])
        print(f"{title}: {mask.sum()} pairs\n  executed_instructions orders {baseline}")
        print(f"  the estimate {format_accuracy(current[mask], times[mask])}")
        print(f"  cross-validated, it {format_accuracy(validated[mask], times[mask])}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        rows = csv.DictReader(DATA.read_text().splitlines())
        all_pairs = [profile_row(row, Path(scratch)) for row in rows]
    largest = max(
        compute_min_time(call, pair.buffer_bytes)[0] / time
        for pair in all_pairs
        for call, time in zip(pair.launches, pair.times, strict=True)
    )
    print(f"min_time_us is at most {largest:.2f} of a measured time")
    print_accuracy([pair for pair in all_pairs if min(pair.times) > MIN_TIME_US])
