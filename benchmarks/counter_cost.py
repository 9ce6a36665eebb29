"""Give the CPU time of simulated checks with counters, as a multiple of that without them.

python benchmarks/counter_cost.py [SUITE...]

Compilation, and decoding each kernel for the first time, are left out of both sides.
"""

import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from mmacheck.engine import Engine, select
from mmacheck.model import Backend, DeviceMode, Options, Status
from mmacheck.runtime import checking, messages, simulated
from mmacheck.runtime.jobs import DeviceConfig, Job
from mmacheck.sim.settings import LaunchSettings
from mmacheck.toolchain import get_installed_linker

CONFIG = DeviceConfig(Backend.ROCM, "hip", get_installed_linker(), None, ("gfx942",))
ORDER = (True, False, False, True)
"""Whether each timed check counts. The symmetry cancels a steady drift of the machine."""


def measure_check(job: Job, counts_events: bool) -> float:
    """Return the CPU seconds that this process and the simulator's spend on checking `job`."""
    pid = simulated.start_simulator(CONFIG.lld, CONFIG.simulated_chips).pid
    clocks = time.CLOCK_PROCESS_CPUTIME_ID, ~pid << 3 | 2  # As clock_getcpuclockid(pid) gives.

    def create_settings(*arguments, **options) -> LaunchSettings:
        return LaunchSettings(*arguments, **options)._replace(counts_events=counts_events)

    checking.LaunchSettings = create_settings
    start = sum(map(time.clock_gettime, clocks))
    outcome = checking.check_job(job, CONFIG, str(job.case.target), ())
    if outcome.status is not Status.PASS or bool(outcome.kernel_metrics) != counts_events:
        raise SystemExit(f"{job.case.id}: {outcome}")
    return sum(map(time.clock_gettime, clocks)) - start


if __name__ == "__main__":
    messages.send_to_parent = lambda message: None
    cases = [each.case for each in select(sys.argv[1:] or ["smoke"]).cases]
    seconds = Counter()
    simulated.start_simulator(CONFIG.lld, CONFIG.simulated_chips)
    with Engine(options=Options(DeviceMode.NONE, 1)) as engine, tempfile.TemporaryDirectory() as d:
        for case in (each for each in cases if each.target.backend is Backend.ROCM):
            plan, vmfb = engine.plan_case(case), Path(d, f"{case.id}.vmfb")
            vmfb.write_bytes(engine.compile_module(plan))
            job = Job(case, plan.program, vmfb)
            measure_check(job, True)
            for counts_events in ORDER:
                seconds[counts_events] += measure_check(job, counts_events)
    print(f"with counters {seconds[True] / seconds[False]:.3f} x {seconds[False] / 2:.1f} s")
