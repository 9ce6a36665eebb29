"""Text and JSON formatting of a `RunDiff`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec

from mmacheck.model import Result, Signature
from mmacheck.report.diff import Change, ResultPair, RunDiff, count_wrong_dispatches
from mmacheck.report.kernel_diff import (
    CRITERIA,
    Difference,
    KernelDiff,
    get_spill_count,
    is_numeric_aspect,
)
from mmacheck.report.performance import Direction, Omission
from mmacheck.report.performance_text import format_performance
from mmacheck.report.text import explain_incomplete, format_count
from mmacheck.results import Run

FAIL_ON_CHOICES = ("performance", *CRITERIA, "skipped")
_MAX_IDS = 3
_MAX_TRANSITIONS = 3
_SPILL_CHANGES = ("now spill", "spill more", "spill less", "no longer spill")


class ChangeGroup(NamedTuple):
    """The `ids` of the cases that share the change described by `what`."""

    what: str
    ids: list[str]


def group_outcome_changes(pairs: Sequence[ResultPair]) -> list[ChangeGroup]:
    """Group `pairs` by their old and new signatures, so that one bug forms one group."""
    groups = defaultdict(list)
    for pair in pairs:
        devices = {each.outcome.device for each in pair[1:] if each}
        states = (_format_state(each, len(devices - {None}) > 1) for each in (pair.old, pair.new))
        groups[" -> ".join(states)].append(pair.id)
    return [ChangeGroup(*each) for each in groups.items()]


def _format_state(result: Result | None, with_device: bool = False) -> str:
    if result is None:
        return "absent"
    state = str(result.status)
    if result.status.is_failure:
        signature = Signature.from_outcome(result.outcome)
        state = str(replace(signature, fingerprint=result.outcome.fingerprint))
    if wrong_count := count_wrong_dispatches(result.outcome):
        state += f" (wrong dispatches: {wrong_count})"
    return f"{state} [{result.outcome.device}]" if with_device else state


def group_kernel_changes(kernels: KernelDiff) -> list[ChangeGroup]:
    """Group changed cases by aspect: spills and occupancy, then settings, then counts."""
    by_aspect: dict[str, dict[str, list[Difference]]] = defaultdict(lambda: defaultdict(list))
    for case_id, differences in kernels.differences.items():
        for each in differences:
            by_aspect[each.aspect][case_id].append(each)
    costs = list(_group_cost_changes(kernels, by_aspect.pop("occupancy", {})))
    by_aspect.pop("spills", None)
    choices = [
        _group_setting_changes(*each)
        for each in by_aspect.items()
        if not is_numeric_aspect(each[0])
    ]
    choices.sort(key=lambda group: -len(group.ids))
    amounts = [
        _group_numeric_changes(*each) for each in by_aspect.items() if is_numeric_aspect(each[0])
    ]
    amounts.sort(key=lambda group: -len(group.ids))
    unexplained = [case_id for case_id, found in kernels.differences.items() if not found]
    rest = ChangeGroup("other code, with the same configuration and counts", unexplained)
    return [group for group in (*costs, *choices, *amounts, rest) if group.ids]


def _group_cost_changes(
    kernels: KernelDiff, occupancy: dict[str, list[Difference]]
) -> Iterator[ChangeGroup]:
    spills: dict[str, list[str]] = {what: [] for what in _SPILL_CHANGES}
    for case_id in kernels.differences:
        pairs = [pair for pair in kernels.pairs[case_id] if pair.has_field("spills")]
        old, new = (sum(get_spill_count(pair[side]) for pair in pairs) for side in (0, 1))
        if old < new:
            spills["spill more" if old else "now spill"].append(case_id)
        elif new < old:
            spills["spill less" if new else "no longer spill"].append(case_id)
    yield from (ChangeGroup(*each) for each in spills.items())
    if occupancy:
        yield _group_numeric_changes("occupancy", occupancy)


def _group_setting_changes(aspect: str, by_case: dict[str, list[Difference]]) -> ChangeGroup:
    transitions = Counter(_format_transition(each) for found in by_case.values() for each in found)
    if len(transitions) == 1:
        return ChangeGroup(f"{aspect} {next(iter(transitions))}", list(by_case))
    phrases = [f"{text} ({number})" for text, number in transitions.most_common(_MAX_TRANSITIONS)]
    others = len(transitions) - len(phrases)
    phrases += [f"{format_count(others, 'other way')}"] if others else []
    return ChangeGroup(f"{aspect} {'; '.join(phrases)}", list(by_case))


def _group_numeric_changes(aspect: str, by_case: dict[str, list[Difference]]) -> ChangeGroup:
    steps = [
        (int(each.new or 0) - int(each.old or 0), _format_transition(each))
        for found in by_case.values()
        for each in found
    ]
    if len(set(steps)) == 1:
        return ChangeGroup(f"{aspect} {steps[0][1]}", list(by_case))
    increases, decreases = [s for s in steps if s[0] > 0], [s for s in steps if s[0] < 0]
    phrases = [f"up in {len(increases)} (most: {max(increases)[1]})"] if increases else []
    phrases += [f"down in {len(decreases)} (most: {min(decreases)[1]})"] if decreases else []
    return ChangeGroup(f"{aspect} {', '.join(phrases)}", list(by_case))


def _format_transition(difference: Difference) -> str:
    return " to ".join("none" if each is None else str(each) for each in difference[1:])


def format_differences(differences: Sequence[Difference]) -> str:
    return (
        ", ".join(f"{each.aspect} {_format_transition(each)}" for each in differences)
        or "other code"
    )


def format_kernel_headline(kernels: KernelDiff) -> str:
    tally = kernels.state_counts
    parts = [f"{tally['changed']:,} changed, {tally['identical']:,} identical"] if +tally else []
    if tally["unknown"]:
        parts.append(f"{tally['unknown']:,} not known to be either, since a run has no digests")
    if kernels.without_kernels:
        parts.append(f"{format_count(kernels.without_kernels, 'case')} with no GPU code to compare")
    return f"kernels: {'; '.join(parts) or 'no case compiled in both runs'}"


def format_configuration_line(kernels: KernelDiff) -> str:
    """Return how many changed cases have a different dispatch configuration, or "" if unknown."""
    changed = kernels.differences
    if not changed or not all(
        pair.has_field("config") for i in changed for pair in kernels.pairs[i]
    ):
        return ""
    reconfigured_count = sum(
        not all(is_numeric_aspect(each.aspect) for each in found) for found in changed.values()
    )
    if not reconfigured_count:
        return "no configuration changed: the same choices gave other code"
    rest = (
        f"; in {len(changed) - reconfigured_count:,} more, only the code did"
        if reconfigured_count < len(changed)
        else ""
    )
    return f"the configuration changed in {format_count(reconfigured_count, 'case')}{rest}"


def find_fail_on_violations(run_diff: RunDiff, names: Sequence[str]) -> dict[str, list[str]]:
    """Return the ids that violate each `--fail-on` criterion in `names`."""
    violations = {
        "performance": [each.id for each in run_diff.performance.list_changes(Direction.SLOWER)],
        "skipped": [pair.id for pair in run_diff.changes.get(Change.SKIPPED, ())],
    }
    return {
        name: run_diff.kernels.find_matching_cases(CRITERIA[name])
        if name in CRITERIA
        else violations[name]
        for name in names
    }


def find_missing_data(run_diff: RunDiff, name: str) -> str:
    """Return what the runs need for `--fail-on name` to be evaluated, or "" if they have it."""
    performance = run_diff.performance
    if name == "performance" and performance.has_unconfirmed_slowdown:
        return "`bench --against`, since drift between two runs can explain a longer time"
    if name == "performance" and (_count_uncompared(run_diff) or not performance.metrics):
        return "counters or times in both runs; make both with `profile`, `bench` or `--device sim`"
    if name in CRITERIA and not run_diff.kernels.can_evaluate(CRITERIA[name]):
        field_name = CRITERIA[name].field_name
        return f"the `{field_name}` of GPU kernels in both runs; rerun both for an AMD target"
    return ""


def _count_uncompared(run_diff: RunDiff) -> int:
    """Return how many cases could be slower unnoticed, in runs that measured performance."""
    performance = run_diff.performance
    unmeasured = performance.omissions[Omission.UNMEASURED] if performance.metrics else 0
    return performance.omissions[Omission.ONE_SIDED] + unmeasured


def format_diff(run_diff: RunDiff, fail_on: Sequence[str] = (), *, show_all: bool = False) -> str:
    """Format `run_diff`. Long id lists other than regressions are cut unless `show_all`."""
    header_lines = [format_run_line("old", run_diff.old), format_run_line("new", run_diff.new)]
    header_lines += [f"changed between them: {name}" for name in run_diff.files]
    blocks = [header_lines]
    if lines := format_performance(run_diff.performance, None if show_all else _MAX_IDS):
        blocks.append(lines)
    for change, pairs in run_diff.changes.items():
        lines = [f"{'REGRESSION, ' if change.is_regression else ''}{change.title}: {len(pairs):,}"]
        for what, ids in group_outcome_changes(pairs):
            lines += [f"  {what}", *_format_id_lines(ids, show_all or change.is_regression)]
        blocks.append(lines)
    blocks.append(_format_kernel_lines(run_diff.kernels, show_all))
    for name, ids in find_fail_on_violations(run_diff, fail_on).items():
        if ids and name != "performance":  # The slower cases are listed first.
            blocks.append(
                [
                    f"FAILED on {name}: {format_count(len(ids), 'case')}",
                    *_format_id_lines(ids, show_all),
                ]
            )
    blocks.append([format_diff_verdict(run_diff, fail_on)])
    return "\n\n".join(map("\n".join, blocks))


def _format_id_lines(ids: Sequence[str], show_all: bool) -> list[str]:
    shown = ids if show_all or len(ids) <= _MAX_IDS + 1 else ids[:_MAX_IDS]
    rest = [f"and {len(ids) - len(shown):,} more"] if len(shown) < len(ids) else []
    return [f"    {each}" for each in (*shown, *rest)]


def _format_kernel_lines(kernels: KernelDiff, show_all: bool) -> list[str]:
    lines = [format_kernel_headline(kernels)]
    lines += [f"  {line}"] if (line := format_configuration_line(kernels)) else []
    by_target = Counter(kernels.targets[case_id] for case_id in kernels.differences)
    if len(compared := Counter(kernels.targets.values())) > 1 and by_target:
        shares = (f"{name} {by_target[name]}/{total}" for name, total in sorted(compared.items()))
        lines.append(f"  changed cases by target: {', '.join(shares)}")
    lines += [f"  {format_group_line(group, kernels)}" for group in group_kernel_changes(kernels)]
    if show_all or len(kernels.differences) <= _MAX_IDS:
        for case_id, differences in kernels.differences.items():
            lines += [f"  {case_id}", f"    {format_differences(differences)}"]
    else:
        lines.append("  `diff --all` lists each case")
    return lines


def format_group_line(group: ChangeGroup, kernels: KernelDiff) -> str:
    """Format `group`, naming its targets if it affects only a few of the compared ones."""
    targets = sorted({kernels.targets[case_id] for case_id in group.ids})
    is_narrow = len(targets) <= _MAX_IDS and len(targets) < len(set(kernels.targets.values()))
    where = f" on {', '.join(targets)}" if is_narrow else ""
    cases = format_count(len(group.ids), "case")
    if group.what in _SPILL_CHANGES:
        what = group.what.replace("spill", "spills") if len(group.ids) == 1 else group.what
        return f"{cases} {what}{where}"
    return f"{cases}{where}: {group.what}"


def format_run_line(name: str, run: Run) -> str:
    devices = Counter(result.outcome.device for result in run.results if result.outcome.device)
    parts = [str(run.header.toolchain), *run.header.flags, format_count(len(run.results), "case")]
    parts += [f"{number:,} ran on {device}" for device, number in sorted(devices.items())]
    return f"{name}: {'; '.join(parts)}{'' if run.header.complete else '; INCOMPLETE'}"


def format_diff_verdict(run_diff: RunDiff, fail_on: Sequence[str] = ()) -> str:
    parts = [format_count(n, "regression")] if (n := run_diff.regression_count) else []
    if failed := [name for name, ids in find_fail_on_violations(run_diff, fail_on).items() if ids]:
        parts.append(f"FAILED on {', '.join(failed)}")
    for direction in Direction:
        if changes := run_diff.performance.list_changes(direction):
            parts.append(f"{format_count(len(changes), 'case')} {direction}")
    if run_diff.performance.changes and not run_diff.regression_count:
        parts.append("no new failure")
    parts = parts or ["no regression"]
    numbers = {
        "fixed": run_diff.count_changes(lambda change: change is Change.FIXED),
        "no longer checked": run_diff.count_changes(
            lambda c: c in (Change.SKIPPED, Change.UNCHECKED)
        ),
        "with no comparison of performance": _count_uncompared(run_diff),
        "added": len(run_diff.added),
        "with changed kernels": len(run_diff.kernels.differences),
    }
    parts += [f"{format_count(n, 'case')} {what}" for what, n in numbers.items() if n]
    header = run_diff.new.header
    prefix = f"the new run is INCOMPLETE ({explain_incomplete(header)}); so far "
    return ("" if header.complete else prefix) + "; ".join(parts)


def serialize_diff(run_diff: RunDiff, fail_on: Sequence[str]) -> dict[str, object]:
    """Return the object that `diff --json` prints."""
    kernels = run_diff.kernels
    return {
        "old": msgspec.to_builtins(run_diff.old.header),
        "new": msgspec.to_builtins(run_diff.new.header),
        "regressions": run_diff.regression_count,
        "changes": [
            {
                "id": pair.id,
                "change": change.name.lower(),
                "regression": change.is_regression,
                "old": _format_state(pair.old),
                "new": _format_state(pair.new),
            }
            for change, pairs in run_diff.changes.items()
            for pair in pairs
        ],
        "added": run_diff.added,
        "files": run_diff.files,
        "kernels": {
            **{state: kernels.state_counts[state] for state in ("changed", "identical", "unknown")},
            "groups": [group._asdict() for group in group_kernel_changes(kernels)],
            "cases": {
                case_id: [each._asdict() for each in differences]
                for case_id, differences in kernels.differences.items()
            },
        },
        "performance": {
            change.id: {
                "direction": change.direction,
                "reasons": [each._asdict() for each in change.reasons],
            }
            for change in run_diff.performance.changes
        },
        "other_metrics": {
            name: {case_id: each._asdict() for case_id, each in changes.items()}
            for name, changes in run_diff.performance.other_metrics.items()
        },
        "fail_on": find_fail_on_violations(run_diff, fail_on),
    }
