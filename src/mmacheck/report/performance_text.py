"""Text formatting of a `PerformanceDiff`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from mmacheck.report.performance import (
    LABELS,
    Direction,
    MetricChange,
    Omission,
    PerformanceChange,
    PerformanceDiff,
)
from mmacheck.report.text import format_count, format_number


class MetricGroup(NamedTuple):
    """Cases with one main cause. `description` has the values of the one that changed most."""

    description: str
    details: dict[str, str]
    """The changes of each case, by id."""


def format_metric_change(change: MetricChange) -> str:
    values = f"{format_number(change.old)} to {format_number(change.new)}"
    # The parts of an instruction count are classes; those of other metrics are mnemonics.
    preposition = "mostly" if change.name == "executed_instructions" else "at"
    part = f", {preposition} {change.part}" if change.part else ""
    note = f" ({change.note})" if change.note else ""
    return f"{LABELS.get(change.name, change.name)} {values}{part}{note}"


def format_reasons(change: PerformanceChange) -> str:
    return "; ".join(map(format_metric_change, change.reasons))


def _make_group(changes: dict[str, Sequence[MetricChange]]) -> MetricGroup:
    """Group `changes`, in which each case's list starts with the same metric."""

    def get_sort_key(case_id: str) -> tuple[float, float]:
        first = changes[case_id][0]
        return -first.magnitude, -abs(first.new - first.old)

    ids = sorted(changes, key=get_sort_key)
    is_uniform = len({changes[each][0][:3] for each in ids}) == 1
    description = format_metric_change(changes[ids[0]][0])
    return MetricGroup(
        description + ("" if is_uniform else " (the largest change)"),
        {each: "; ".join(map(format_metric_change, changes[each])) for each in ids},
    )


def group_by_cause(changes: Sequence[PerformanceChange]) -> list[MetricGroup]:
    """Group `changes` by the metric of their first reason, largest group first."""
    groups: dict[str, dict[str, Sequence[MetricChange]]] = defaultdict(dict)
    for change in changes:
        groups[change.reasons[0].name][change.id] = change.reasons
    return sorted(map(_make_group, groups.values()), key=lambda group: -len(group.details))


def group_other_metrics(performance: PerformanceDiff) -> list[MetricGroup]:
    """Group the changes that have no verdict by metric, with increases apart from decreases."""
    groups: dict[object, dict[str, Sequence[MetricChange]]] = defaultdict(dict)
    for name, changes in performance.other_metrics.items():
        for case_id, change in changes.items():
            groups[name, change.direction][case_id] = [change]
    return list(map(_make_group, groups.values()))


def list_sections(performance: PerformanceDiff) -> dict[str, list[MetricGroup]]:
    """Return the non-empty groups under each heading: a `Direction`, then `other metrics`."""
    sections = {each.value: group_by_cause(performance.list_changes(each)) for each in Direction}
    sections["other metrics"] = group_other_metrics(performance)
    return {heading: groups for heading, groups in sections.items() if groups}


def format_performance(performance: PerformanceDiff, max_cases: int | None) -> list[str]:
    """Return the lines of each section, naming at most `max_cases` cases of each group."""
    lines = []
    for heading, groups in list_sections(performance).items():
        lines.append(f"{heading.upper() if heading == Direction.SLOWER else heading}:")
        for description, details in groups:
            lines.append(f"  {format_count(len(details), 'case')}: {description}")
            shown = list(details.items())[:max_cases]
            for case_id, changes in shown:
                lines.append(f"    {case_id}")
                lines += [f"      {changes}"] if changes != description else []
            if len(shown) < len(details):
                lines.append(f"    and {len(details) - len(shown):,} more")
    if performance.list_changes(Direction.INCONCLUSIVE):
        lines.append("times drift between runs; `bench --against` decides an inconclusive case")
    if performance.metrics or performance.omissions[Omission.ONE_SIDED]:
        lines += (
            f"performance not compared: {format_count(count, 'case')} with {omission}"
            for omission, count in (+performance.omissions).items()
        )
    return lines
