"""Classification of each case as slower or faster, from the metrics of two runs."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from mmacheck.model import Metrics, Result, Status

MEASURED_TIME = "time_us"
ESTIMATED_TIME = "estimated_time_us"
MIN_TIME = "min_time_us"
_MODEL_VERSION = "time_model_version"
COSTS = {
    "scratch_traffic_bytes": "scratch traffic bytes",
    "scratch_bytes": "scratch bytes",
    "spills": "spills",
    "lds_bank_conflict_cycles": "LDS conflict cycles",
    "matrix_cycles": "matrix cycles",
    "lds_cycles": "LDS cycles",
    "global_cache_lines": "global cache lines",
    "global_read_bytes": "global bytes read",
    "global_write_bytes": "global bytes written",
    "transfer_bytes": "bytes of copies and fills",
    "executed_instructions": "executed instructions",
}
"""The labels of the metrics for which more is slower. Other metrics are reported but not ranked."""
LABELS = COSTS | {MEASURED_TIME: "measured µs", ESTIMATED_TIME: "estimated µs"}

_DEVICE_PEAKS = ("peak_tflops", "peak_bandwidth_gbps")
"""These describe the device. On the CPU they are measured, and vary between runs."""
_STATIC_COSTS = ("scratch_bytes", "spills")
_TIE_BREAKERS = ("scratch_traffic_bytes", *_STATIC_COSTS, MIN_TIME, "executed_instructions")
# Above the 2% by which `profile` may differ from a full simulation.
_COUNTER_THRESHOLD = 0.05
_TIME_THRESHOLD = 0.1
# An interval covers the noise within one run, but not the drift of a machine between two.
_MAX_DRIFT_FACTOR = 2.5
# A duration in seconds is one sample from a machine under load.
_DURATION_THRESHOLD = 0.5
_MIN_DURATION_CHANGE_SECONDS = 0.5


class Direction(StrEnum):
    SLOWER = "slower"
    MIXED = "mixed"
    """Some costs rose and others fell, and no time or tie-breaker decides."""
    INCONCLUSIVE = "inconclusive"
    """The measured time changed by an amount that drift between the two runs can explain."""
    FASTER = "faster"


class Omission(StrEnum):
    """Why the performance of a case that both runs have was not compared."""

    ONE_SIDED = "metrics in only one run"
    UNMEASURED = "changed kernels and no counters"
    FAILING = "a failure or a skip in either run"


class MetricChange(NamedTuple):
    name: str
    old: float
    new: float
    part: str = ""
    """The `NAME.PART` component that changed most in the same direction."""
    note: str = ""

    @property
    def direction(self) -> Direction:
        return Direction.SLOWER if self.new > self.old else Direction.FASTER

    @property
    def magnitude(self) -> float:
        """The change relative to the larger value, so that a change from or to zero is 1."""
        return abs(self.new - self.old) / max(abs(self.old), abs(self.new))


class PerformanceChange(NamedTuple):
    id: str
    direction: Direction
    reasons: list[MetricChange]
    """The significant changes of costs and times, the main cause of `direction` first."""


@dataclass
class PerformanceDiff:
    changes: list[PerformanceChange] = field(default_factory=list)
    other_metrics: dict[str, dict[str, MetricChange]] = field(default_factory=dict)
    """Significant changes that no `PerformanceChange` covers, by metric and then by case id."""
    metrics: dict[str, tuple[Metrics, Metrics]] = field(default_factory=dict)
    """The old and new metrics of each case that has counters or a time in both runs."""
    omissions: Counter[Omission] = field(default_factory=Counter)

    def list_changes(self, direction: Direction) -> list[PerformanceChange]:
        return [change for change in self.changes if change.direction is direction]

    @property
    def has_unconfirmed_slowdown(self) -> bool:
        return any(
            reason.name == MEASURED_TIME and reason.direction is Direction.SLOWER
            for change in self.list_changes(Direction.INCONCLUSIVE)
            for reason in change.reasons
        )


def diff_performance(results: Iterable[tuple[Result, Result]]) -> PerformanceDiff:
    """Compare the old and new result of each case that fails in neither run."""
    performance, dynamic_names = PerformanceDiff(), LABELS.keys() - _STATIC_COSTS
    for old, new in results:
        case_id, before, after = new.case.id, _collect_metrics(old), _collect_metrics(new)
        is_measured = bool(dynamic_names & (before.keys() | after.keys()))
        if not {old.status, new.status} <= {Status.PASS, Status.COMPILED}:
            performance.omissions[Omission.FAILING] += is_measured
            continue
        if old.outcome.device is not new.outcome.device:
            before.pop(MEASURED_TIME, None)
        if before.pop(_MODEL_VERSION, None) != after.pop(_MODEL_VERSION, None):
            before.pop(ESTIMATED_TIME, None)
        if dynamic_names & before.keys() & after.keys():
            performance.metrics[case_id] = before, after
        elif is_measured:
            performance.omissions[Omission.ONE_SIDED] += 1
        elif [each.digest for each in old.kernels] != [each.digest for each in new.kernels]:
            performance.omissions[Omission.UNMEASURED] += 1
        changes = {each.name: each for each in _iter_changes(before, after, new)}
        if old.outcome.timed_code and old.outcome.timed_code == new.outcome.timed_code:
            changes.pop(MEASURED_TIME, None)  # The same code ran, so the machine drifted.
        direction = _find_direction(changes)
        if direction:
            reasons = _rank_reasons(changes, direction)
            performance.changes.append(PerformanceChange(case_id, direction, reasons))
        for name, change in changes.items():
            if not (direction and name in (*LABELS, MIN_TIME)):
                performance.other_metrics.setdefault(name, {})[case_id] = change
    return performance


def _collect_metrics(result: Result) -> Metrics:
    """Return the metrics of `result`, with its static costs summed over its kernels."""
    metrics = result.all_metrics
    for name in _STATIC_COSTS:
        values = [getattr(kernel, name) for kernel in result.kernels]
        if values and None not in values:
            metrics[name] = sum(values)
    return metrics


def _iter_changes(before: Metrics, after: Metrics, new: Result) -> Iterator[MetricChange]:
    for name in after:
        if "." in name or name in _DEVICE_PEAKS:
            continue
        if name not in before or not _is_significant(name, before, after):
            continue
        sign = 1 if after[name] > before[name] else -1
        deltas = {
            key.removeprefix(f"{name}."): sign * (after.get(key, 0) - before.get(key, 0))
            for key in before | after
            if key.startswith(f"{name}.") and name != MEASURED_TIME
        }
        part = max(deltas, key=deltas.__getitem__, default="")
        yield MetricChange(name, before[name], after[name], part, new.get_metric_note(name))


def _is_significant(name: str, before: Metrics, after: Metrics) -> bool:
    change = abs(after[name] - before[name])
    base = min(abs(before[name]), abs(after[name]))
    if name.endswith("_seconds"):
        return change > max(_DURATION_THRESHOLD * base, _MIN_DURATION_CHANGE_SECONDS)
    if name == MEASURED_TIME:
        (old_low, old_high), (new_low, new_high) = (
            [each.get(f"{name}.{end}", each[name]) for end in ("low", "high")]
            for each in (before, after)
        )
        return (new_low > old_high or new_high < old_low) and change > _TIME_THRESHOLD * base
    if name == "lds_bank_conflict_cycles":  # A few conflicts in many accesses cost nothing.
        base = min(before.get("lds_cycles", base), after.get("lds_cycles", base))
    return change > _COUNTER_THRESHOLD * base


def _find_direction(changes: dict[str, MetricChange]) -> Direction | None:
    """Decide by a measured change that exceeds drift, else by the counts.

    A smaller measured change is inconclusive unless the counts agree with it or show a slowdown.
    """
    counted, time = _find_counted_direction(changes), changes.get(MEASURED_TIME)
    if time is None:
        return counted
    exceeds_drift = max(time.old, time.new) > _MAX_DRIFT_FACTOR * min(time.old, time.new)
    if exceeds_drift or counted is time.direction:
        return time.direction
    return Direction.SLOWER if counted is Direction.SLOWER else Direction.INCONCLUSIVE


def _find_counted_direction(changes: dict[str, MetricChange]) -> Direction | None:
    """Decide by the estimate, else by the costs."""
    if ESTIMATED_TIME in changes:
        return changes[ESTIMATED_TIME].direction
    directions = {changes[name].direction for name in COSTS if name in changes}
    if len(directions) < 2:
        return next(iter(directions), None)
    deciding = (changes[name].direction for name in _TIE_BREAKERS if name in changes)
    return next(deciding, Direction.MIXED)


def _rank_reasons(changes: dict[str, MetricChange], direction: Direction) -> list[MetricChange]:
    """Sort costs in `direction` first, by magnitude; then times; then costs that oppose it."""
    leading: Direction = Direction.SLOWER if direction is Direction.MIXED else direction
    if direction is Direction.INCONCLUSIVE:
        leading = changes[MEASURED_TIME].direction
    return sorted(
        (changes[name] for name in LABELS if name in changes),
        key=lambda each: (each.direction is not leading, each.name not in COSTS, -each.magnitude),
    )
