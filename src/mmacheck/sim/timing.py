"""Time from counts: a lower bound from a product's published peaks, and an estimate.

In the estimate, a compute unit runs its share of the workgroups in rounds, as many at a time as
fit. A round overlaps one wave's timeline, with its stalls for loads, and the time that the busiest
unit needs for the round's workgroups. All rounds overlap with the chip's memory traffic.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from mmacheck.amdgpu.kernel import classify_instruction
from mmacheck.sim.counters import Event
from mmacheck.sim.metrics import LaunchProfile
from mmacheck.sim.operation import CounterQueue
from mmacheck.targets import ARCHITECTURES, PEAKS, Peaks

_SIMDS = 4
"""Per compute unit, or per workgroup processor on RDNA."""
_WARMUP_ITERATIONS, _MEASURED_ITERATIONS = 1, 2
_MODEL_VERSION = 2
"""Increment it with any change of the estimate: `diff` compares only those of one version."""


class TimeModel(NamedTuple):
    """The parameters of the estimate. docs/profiling.md says how they were fitted."""

    launch_us: float = 3.0
    """The time of an empty launch."""
    global_latency: float = 1000
    """Cycles from the issue of a global access to its completion."""
    lds_latency: float = 64
    """The same for an LDS access or a scalar load, without bank conflicts."""
    line_cycles: float = 2.5
    """Cycles per loaded cache line and compute unit at which the caches saturate."""
    direct_line_cycles: float = 3.0
    """The same for a direct load to LDS."""
    bandwidth_share: float = 0.65
    """The share of the peak memory bandwidth that stores, copies and fills reach."""
    overlap: float = 3
    """The norm that combines two concurrent times: 1 adds them, and infinity takes the longer."""

    def overlap_cycles(self, first: float, second: float) -> float:
        """Return the cycles of two concurrent activities that take `first` and `second` alone."""
        return float((first**self.overlap + second**self.overlap) ** (1 / self.overlap))


class LaunchDemand(NamedTuple):
    """What one launch needs of a chip. Of a `TimeModel`, only the latencies affect it."""

    peaks: Peaks
    workgroups_per_unit: int
    """The workgroups of the busiest compute unit."""
    resident_workgroups: int
    wave_cycles: float
    workgroup_cycles: float
    """The cycles of the busiest execution unit for one workgroup."""
    loaded_lines: float
    """Scratch traffic counts here, since it stays in the caches."""
    direct_lines: int
    stored_bytes: int
    """In whole cache lines."""


class _Slot(NamedTuple):
    """One instruction in a wave's timeline."""

    issue_cycles: float
    queue: CounterQueue | None
    latency: float
    waits: tuple[tuple[CounterQueue, int], ...]


def _count_busy_cycles(launch: LaunchProfile, peaks: Peaks, lds_cycles: int) -> dict[str, float]:
    """Return the cycles for which `launch` occupies each unit, summed over compute units."""
    vector_cycles = launch.metrics["executed_instructions.vector"] * peaks.vector_cycles
    return {
        "the matrix units": launch.metrics["matrix_cycles"] / _SIMDS,
        "the vector ALUs": vector_cycles / _SIMDS,
        "the LDS": lds_cycles / peaks.lds_arrays,
    }


def compute_min_time(launches: Sequence[LaunchProfile], required_bytes: int) -> tuple[float, str]:
    """Return a lower bound in microseconds on the time of `launches`, and the limiting unit.

    `required_bytes` is a lower bound on the distinct bytes that they access. Launches and units
    can overlap, so only the work of one unit adds up.
    """
    peaks, cycles = PEAKS[launches[0].chip], Counter[str]()
    for launch in launches:
        # Only the LDS bandwidth is a published peak, so conflicts and assumed rules do not count.
        lds_cycles = sum(
            count - launch.counts[Event.LDS_BANK_CONFLICT_CYCLES, pc]
            for (event, pc), count in launch.counts.items()
            if event is Event.LDS_CYCLES and not launch.counts[Event.ASSUMED_LDS_CYCLES, pc]
        )
        cycles.update(_count_busy_cycles(launch, peaks, lds_cycles))
    bounds = {unit: n / peaks.compute_units / peaks.clock_mhz for unit, n in cycles.items()}
    uncached_bytes = required_bytes - (peaks.cache_mib << 20)
    bounds["the memory bandwidth"] = uncached_bytes / peaks.bandwidth_gbps / 1000
    return max((time, unit) for unit, time in bounds.items())


def _build_slots(launch: LaunchProfile, model: TimeModel) -> dict[int, _Slot]:
    """Return the timeline slot of each executed instruction, by offset."""
    # A CDNA SIMD issues for a wave every fourth cycle.
    issue_cycles = 4 if ARCHITECTURES[launch.chip].generation == 9 else launch.wave_size // 32
    slots = dict.fromkeys(launch.instructions, _Slot(issue_cycles, None, 0, ()))
    for pc, cost in launch.matrix_costs.items():
        slots[pc] = _Slot(cost.cycles, None, 0, ())
    for pc, (queue, waits) in launch.queue_effects.items():
        # The waves of a workgroup share the LDS, and reach it at about the same time.
        lds_cycles = launch.counts.get((Event.LDS_CYCLES, pc), 0) / launch.executions[pc]
        is_lds = queue in (CounterQueue.LDS, CounterQueue.SCALAR)
        latency = model.lds_latency if is_lds else model.global_latency
        cycles = max(issue_cycles, lds_cycles * launch.waves_per_workgroup)
        slots[pc] = _Slot(cycles, queue, latency, waits)
    return slots


def _walk_offsets(launch: LaunchProfile) -> Iterator[tuple[int, float]]:
    """Yield the executed offsets in order, with loops repeated, and a weight for each visit.

    An offset's weights sum to 1. They are 0 until its loop's prefetching has reached steady state.
    """
    offsets, loops = list(launch.instructions), dict[int, int]()
    for pc, text in launch.instructions.items():
        # A backward branch that no wave repeats only returns from a block that is out of line.
        if text.startswith(("s_cbranch", "s_branch")) and launch.executions[pc] > launch.wave_count:
            target = int(text.split()[1], 0)
            if target <= pc and all(end < target for end in loops.values()):  # It is innermost.
                loops[target] = pc
    end = offsets[0] - 1
    for index, pc in enumerate(offsets):
        if pc in loops:
            end = loops[pc]
            body = list(takewhile(end.__ge__, offsets[index:]))
            for iteration in range(-_WARMUP_ITERATIONS, _MEASURED_ITERATIONS):
                yield from ((each, (iteration >= 0) / _MEASURED_ITERATIONS) for each in body)
        elif pc > end:
            yield pc, 1


def _estimate_wave_cycles(launch: LaunchProfile, model: TimeModel) -> float:
    """Return the mean cycles of a wave whose workgroup has a compute unit to itself."""
    slots, now, total = _build_slots(launch, model), 0.0, 0.0
    completions = defaultdict[CounterQueue, list[float]](list)
    for pc, weight in _walk_offsets(launch):
        slot, start = slots[pc], now
        for queue, count in slot.waits:
            if len(completions[queue]) > count:
                now = max(now, completions[queue][-1 - count])
        now += slot.issue_cycles
        if slot.queue is not None:
            completions[slot.queue].append(now + slot.latency)
        total += (now - start) * weight * launch.executions[pc]
    return total / launch.wave_count


def compute_demand(launch: LaunchProfile, model: TimeModel) -> LaunchDemand:
    """Return the demand of `launch` under the latencies of `model`."""
    peaks, line_bytes = PEAKS[launch.chip], ARCHITECTURES[launch.chip].cache_line_bytes
    loaded_lines = launch.metrics["scratch_traffic_bytes"] / line_bytes
    direct_lines = stored_lines = 0
    for (event, pc), lines in launch.counts.items():
        if event is not Event.GLOBAL_CACHE_LINES:
            continue
        if launch.counts[Event.GLOBAL_WRITE_BYTES, pc]:
            stored_lines += lines
        elif classify_instruction(launch.instructions[pc]) == "direct_load":
            direct_lines += lines
        else:
            loaded_lines += lines
    busy = _count_busy_cycles(launch, peaks, launch.metrics["lds_cycles"])
    return LaunchDemand(
        peaks,
        -(-launch.workgroup_count // peaks.compute_units),
        max(launch.waves_per_simd * _SIMDS // launch.waves_per_workgroup, 1),
        _estimate_wave_cycles(launch, model),
        max(busy.values()) / launch.workgroup_count,
        loaded_lines,
        direct_lines,
        stored_lines * line_bytes,
    )


def estimate_launch_time(demand: LaunchDemand, model: TimeModel) -> float:
    """Return the estimated microseconds of a launch whose loads come from the caches."""
    peaks, resident = demand.peaks, demand.resident_workgroups
    full_rounds, rest = divmod(demand.workgroups_per_unit, resident)
    wave_cycles, workgroup_cycles = demand.wave_cycles, demand.workgroup_cycles
    cycles = full_rounds * model.overlap_cycles(wave_cycles, resident * workgroup_cycles)
    if rest:
        cycles += model.overlap_cycles(wave_cycles, rest * workgroup_cycles)
    load_cycles = demand.loaded_lines * model.line_cycles
    load_cycles += demand.direct_lines * model.direct_line_cycles
    store_cycles = _estimate_memory_time(demand.stored_bytes, peaks, model) * peaks.clock_mhz
    cycles = model.overlap_cycles(cycles, load_cycles / peaks.compute_units + store_cycles)
    return model.launch_us + cycles / peaks.clock_mhz


def _estimate_memory_time(byte_count: int, peaks: Peaks, model: TimeModel) -> float:
    return byte_count / (peaks.bandwidth_gbps * model.bandwidth_share * 1000)


def summarize_call(
    launches: Sequence[LaunchProfile],
    required_bytes: int,
    buffer_bytes: int,
    transfer_bytes: int = 0,
) -> tuple[dict[str, float], dict[str, str]]:
    """Return the metrics of a call that made `launches`, and their notes.

    `buffer_bytes` is the size of its arguments and results, of which it accesses at least
    `required_bytes`. Its copies and fills access `transfer_bytes`. A chip without published peaks
    has no metrics.
    """
    if not (peaks := PEAKS.get(launches[0].chip)):
        return {}, {}
    min_time, unit = compute_min_time(launches, required_bytes)
    model = TimeModel()
    estimate = sum(estimate_launch_time(compute_demand(each, model), model) for each in launches)
    estimate += _estimate_memory_time(transfer_bytes, peaks, model)
    metrics = {
        "min_time_us": min_time,
        "estimated_time_us": max(estimate, min_time),
        "time_model_version": _MODEL_VERSION,
        "buffer_bytes": buffer_bytes,
        "peak_bandwidth_gbps": peaks.bandwidth_gbps,
    }
    if cycles := sum(launch.metrics["matrix_cycles"] for launch in launches):
        metrics["flops"] = flops = sum(launch.matrix_flops for launch in launches)
        simd_cycles_per_us = _SIMDS * peaks.compute_units * peaks.clock_mhz
        metrics["peak_tflops"] = flops / cycles * simd_cycles_per_us / 1e6
    notes = {
        "min_time_us": f"limited by {unit} of {peaks.product}",
        "estimated_time_us": f"an estimate for {peaks.product}",
    }
    return metrics, notes
