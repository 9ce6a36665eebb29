"""The profile command."""

from dataclasses import replace

from typer import Exit

from mmacheck.cli.cases import build_run_options, select_cases
from mmacheck.cli.parameters import (
    DEFAULT_OUTPUT_DIRECTORY,
    Baseline,
    ExecutionOptions,
    Iree,
    OutputDirectory,
    SelectionOptions,
    Suites,
    expand_option_groups,
)
lazy from mmacheck.cli.recording import finish_run, record_selection
lazy from mmacheck.engine import Engine
lazy from mmacheck.model import Backend, DeviceMode, UsageError
lazy from mmacheck.report.diff import diff_runs
lazy from mmacheck.report.text import format_table
lazy from mmacheck.results import Run, read_baseline

_COLUMNS = {
    "estimated_time_us": "estimate, us",
    "min_time_us": "minimum, us",
    "executed_instructions": "instructions",
    "lds_bank_conflict_cycles": "LDS conflict cycles",
    "global_cache_lines": "cache lines",
    "scratch_traffic_bytes": "scratch bytes",
}
_MAX_ROWS = 40


@expand_option_groups
def profile_cases(
    suites: Suites,
    *,
    selected: SelectionOptions,
    execution: ExecutionOptions,
    out: OutputDirectory = DEFAULT_OUTPUT_DIRECTORY,
    iree: Iree = None,
    baseline: Baseline = None,
) -> None:
    """Count AMD kernels' instructions and traffic with no GPU. Checks no values."""
    if selected.expected_outputs:
        raise UsageError("profile checks no values; leave out --expected-output, or use `run`")
    before = read_baseline(baseline) if baseline else None
    selection, toolchain = select_cases(suites, selected, iree)
    if all(each.case.target.backend is not Backend.ROCM for each in selection.cases):
        raise UsageError(
            "profile counts AMD kernels, and no selected case has an AMD target; "
            "add --target gfx942, or time other targets with `mmacheck bench`"
        )
    options = build_run_options(DeviceMode.SIM, execution)
    with Engine(toolchain, replace(options, is_profile=True)) as engine:
        run = record_selection(engine, selection, out)
    print(_format_profiles(run))
    raise Exit(finish_run(run, out, engine, diff_runs(before, run) if before else None))


def _format_profiles(run: Run) -> str:
    """Return a table of the main metrics of the profiled cases of `run`, slowest first."""
    results = [result for result in run.results if result.get_metric("executed_instructions")]
    results.sort(key=lambda result: [-(result.get_metric(name) or 0) for name in _COLUMNS])
    rows = [["case", *_COLUMNS.values()]]
    for result in results[:_MAX_ROWS]:
        rows.append([result.case.id, *(_format_value(result.get_metric(n)) for n in _COLUMNS)])
    omitted = f"\nand {len(results) - _MAX_ROWS} faster cases" if results[_MAX_ROWS:] else ""
    return f"\n{format_table(rows)}{omitted}" if results else ""


def _format_value(value: float | None) -> str:
    if value is None:
        return "-"
    return (
        f"{value:,}"
        if isinstance(value, int)
        else f"{value:,.2f}"
        if value >= 0.1
        else f"{value:.2g}"
    )
