"""Plain-text formatting of results, for terminals, logs, JUnit and pytest."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from mmacheck.model import (
    Backend,
    DeviceKind,
    FailureStage,
    Metrics,
    Result,
    Signature,
    Status,
    Verdict,
    group_failures,
)
from mmacheck.results import Header, Run

_PASSED_ON = {DeviceKind.HW: "hardware", DeviceKind.SIM: "simulated", DeviceKind.CPU: "host"}
COLUMNS = (*_PASSED_ON.values(), "compiled", "skipped", "known", "unsupported", "failed")
_MAX_DETAIL_LINES = 2
_MAX_RERUN_COMMANDS = 20
_MAX_REASONS = 3
_SECTION_TITLES = {
    Status.MISMATCH: "Wrong values",
    Status.HAZARD: "Hazards",
    Status.UNSUPPORTED: "Not checked: gaps in mmacheck, not bugs in IREE",
}


def get_summary_column(result: Result) -> str:
    """Return the member of `COLUMNS` that counts `result`. Only passes count under a device."""
    if result.status is Status.UNSUPPORTED:
        return "unsupported"
    if result.verdict.is_unexpected:
        return "failed"
    if result.verdict is Verdict.XFAIL:
        return "known"
    if result.status is Status.PASS and result.outcome.device:
        return _PASSED_ON[result.outcome.device]
    return "compiled" if result.status is Status.COMPILED else "skipped"


def count_by_target(results: Iterable[Result]) -> dict[str, Counter[str]]:
    tallies: dict[str, Counter[str]] = defaultdict(Counter)
    for result in results:
        tallies[result.case.target.name][get_summary_column(result)] += 1
    return dict(sorted(tallies.items()))


def format_table(rows: Sequence[Sequence[object]], text_columns: int = 1) -> str:
    """Align `rows`: the first `text_columns` columns to the left and the others to the right."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, each)) for each in zip(*cells, strict=True)]
    aligned = (
        (c.ljust(widths[i]) if i < text_columns else c.rjust(widths[i]) for i, c in enumerate(row))
        for row in cells
    )
    return "\n".join("  ".join(row).rstrip() for row in aligned)


def format_headline(result: Result) -> str:
    """Return the status, message and known-failure reason of `result` as one line."""
    if result.verdict is Verdict.XPASS:
        return f"no longer fails; remove its known failure ({result.known_failure})"
    message = result.outcome.message
    text = f"{result.status}: {message}" if message else str(result.status)
    return f"{text} (known: {result.known_failure})" if result.known_failure else text


def format_log_line(result: Result) -> str:
    """Return the progress line of `result`. The final report has the messages of failures."""
    label = result.status if result.verdict is Verdict.SKIP else result.verdict
    device = f" [{result.outcome.device}]" if result.outcome.device else ""
    reason = {
        Verdict.SKIP: result.outcome.message,
        Verdict.FAIL: result.status,
        Verdict.XFAIL: f"{result.status} (known: {result.known_failure})",
    }.get(result.verdict, "")
    return f"{label.upper():<8} {result.case.id}{device}  {reason}".rstrip()


def format_fingerprints(results: Iterable[Result]) -> str:
    """Return the `fingerprint` line of a known failure that matches `results`, or ""."""
    fingerprints = sorted({result.outcome.fingerprint for result in results} - {""})
    listed = ", ".join(fingerprints)
    return listed and f"fingerprint: {f'[{listed}]' if len(fingerprints) > 1 else listed}"


def format_failure_report(result: Result, header: Header) -> str:
    """Return the headline, details and rerun command of the failed `result`."""
    lines = [
        format_headline(result),
        result.outcome.details,
        format_fingerprints([result]),
        result.hint,
        f"rerun: {header.format_rerun_command(result)}",
    ]
    return "\n".join(filter(None, lines))


def group_by_section(results: Iterable[Result]) -> dict[str, dict[Signature, list[Result]]]:
    """Group the failures in `results` by section title and signature, most severe first."""
    sections: dict[str, dict[Signature, list[Result]]] = defaultdict(dict)
    for signature, group in group_failures(results).items():
        title = _SECTION_TITLES.get(signature.status, "Compiler and runtime failures")
        sections[title][signature] = group
    return dict(sections)


def format_failures(run: Run, reproducers: Mapping[Signature, Path] | None = None) -> str:
    """Format the `fail` and `xpass` results of `run`, with one example of each signature."""
    failed = (result for result in run.results if result.verdict is Verdict.FAIL)
    blocks = []
    for title, groups in group_by_section(failed).items():
        case_count = format_count(sum(map(len, groups.values())), "case")
        lines = [f"== {title} ({case_count})"]
        for signature, results in groups.items():
            lines += _format_group(signature, results, run.header)
            if reproducers and signature in reproducers:
                lines.append(f"  reproducer: {reproducers[signature]}")
        blocks.append("\n".join(lines))
    xpassed = [
        f"XPASS {format_headline(result)}\n  rerun: {run.header.format_rerun_command(result)}"
        for result in run.results
        if result.verdict is Verdict.XPASS
    ]
    if xpassed:
        title = f"== Known failures that now pass ({format_count(len(xpassed), 'case')})"
        blocks.append("\n".join([title, *xpassed]))
    return "\n\n".join(blocks)


def _format_group(signature: Signature, results: Sequence[Result], header: Header) -> list[str]:
    """Return the lines of one failure group, with the message and details of its first case."""
    example = results[0].outcome
    # A compiler log repeats the message, and the reproducer contains the log.
    is_log = example.stage in (FailureStage.MLIR, FailureStage.LLVM)
    details = [] if is_log else example.details.splitlines()
    lines = [line for line in details if line not in example.message][:_MAX_DETAIL_LINES]
    lines += [format_fingerprints(results), *dict.fromkeys(result.hint for result in results)]
    # Cases that fail only in one module share a command.
    commands = list(dict.fromkeys(map(header.format_rerun_command, results)))
    lines += [f"rerun: {command}" for command in commands[:_MAX_RERUN_COMMANDS]]
    if (omitted := len(commands) - _MAX_RERUN_COMMANDS) > 0:
        lines.append(f"and {omitted:,} more, in report.html; `run --failed` reruns them all")
    title = f"FAILED {format_count(len(results), 'case')}, {signature.heading}: {example.message}"
    return [title, *(f"  {line}" for line in lines if line)]


def list_without_matrix_instructions(results: Iterable[Result]) -> list[Result]:
    """Return the AMD cases of `results` that compiled to kernels with no matrix instruction."""
    return [
        result
        for result in results
        if result.case.target.backend is Backend.ROCM
        and result.kernels
        and not any(kernel.matrix_instructions for kernel in result.kernels)
    ]


def format_summary(run: Run) -> str:
    """Return the table of counts by target, followed by the totals."""
    counts = count_by_target(run.results)
    rows: list[Sequence[object]] = [
        ("", "passed on", "passed in", "passed on", "only", "", "known", "not", ""),
        (
            "target",
            "hardware",
            "simulator",
            "host CPU",
            "compiled",
            "skipped",
            "failure",
            "supported",
            "FAILED",
        ),
    ]
    rows += [(name, *(row[each] or "-" for each in COLUMNS)) for name, row in counts.items()]
    lines = [format_table(rows), ""]
    if scalar_count := len(list_without_matrix_instructions(run.results)):
        lines.append(f"{format_count(scalar_count, 'AMD case')} used no matrix instruction")
    outcomes = (result.outcome for result in run.results if result.status is Status.PASS)
    if unchecked_count := sum(
        each.device is DeviceKind.HW and not each.hazards_checked for each in outcomes
    ):
        lines.append(
            f"{format_count(unchecked_count, 'case')} passed on a GPU with no hazard check"
        )
    return "\n".join([*lines, format_totals(run)])


def format_totals(run: Run) -> str:
    total = Counter(map(get_summary_column, run.results))
    parts = [
        f"{sum(total[each] for each in _PASSED_ON.values())} passed",
        f"{total['failed']} failed",
    ]
    labels = {
        "unsupported": "unsupported by mmacheck",
        "known": "known to fail",
        "profiled": "profiled with no check of values",
        "compiled": "only compiled",
        "skipped": "skipped",
    }
    compiled = (each for each in run.results if get_summary_column(each) == "compiled")
    total["profiled"] = sum(bool(each.get_metric("executed_instructions")) for each in compiled)
    total["compiled"] -= total["profiled"]
    parts += [f"{total[name]} {label}" for name, label in labels.items() if total[name]]
    if run.header.complete:
        return ", ".join(parts)
    return f"INCOMPLETE: {explain_incomplete(run.header)}. So far: {', '.join(parts)}"


def explain_incomplete(header: Header) -> str:
    return header.error or "; ".join(header.gaps[:_MAX_REASONS]) or "some cases have no result"


def format_all_skipped_error(reasons: Iterable[str]) -> str:
    """Return the usage error for a run whose cases were all skipped for `reasons`."""
    commonest = Counter(reasons).most_common(_MAX_REASONS)
    summary_text = "; ".join(
        f"{reason} ({format_count(number, 'case')})" for reason, number in commonest
    )
    return f"nothing was compiled, since every case was skipped: {summary_text}"


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_number(value: float) -> str:
    """Format an integer exactly, and a float with at least three significant digits."""
    return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 100 else f"{value:.3g}"


def format_metrics(metrics: Metrics, notes: Mapping[str, str]) -> dict[str, str]:
    """Return the text of each top-level metric: its value, its note and its `NAME.PART` values."""
    values, parts = {}, defaultdict(list)
    for name, value in metrics.items():
        text = format_number(value) + (f" ({notes[name]})" if name in notes else "")
        total, separator, part = name.partition(".")
        if separator and total in metrics:
            parts[total].append(f"{part} {text}")
        else:
            values[name] = text
    return {
        name: f"{text}: {', '.join(parts[name])}" if name in parts else text
        for name, text in values.items()
    }
