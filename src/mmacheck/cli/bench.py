"""The bench command."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Annotated

from typer import Exit, Option

from mmacheck.cli.cases import build_run_options, select_cases
from mmacheck.cli.parameters import (
    DEFAULT_OUTPUT_DIRECTORY,
    ExecutionOptions,
    Iree,
    OutputDirectory,
    SelectionOptions,
    Suites,
    expand_option_groups,
)
lazy from mmacheck.cli.recording import finish_run, record_results
lazy from mmacheck.engine import Engine
lazy from mmacheck.engine.benchmark import SETTINGS, Benchmark
lazy from mmacheck.engine.timing import SpeedChange
lazy from mmacheck.model import DeviceMode, Result, UsageError
lazy from mmacheck.report.text import format_count, format_table
lazy from mmacheck.suite import SuiteCase
lazy from mmacheck.toolchain import find_toolchain


@expand_option_groups
def bench_cases(
    suites: Suites,
    *,
    selected: SelectionOptions,
    execution: ExecutionOptions,
    against: Annotated[
        str | None,
        Option(metavar="RELEASE|DIR", help="Also time this baseline, and exit 1 if slower."),
    ] = None,
    out: OutputDirectory = DEFAULT_OUTPUT_DIRECTORY,
    iree: Iree = None,
) -> None:
    """Check cases, then time them on this machine's CPU or GPUs."""
    selection, toolchain = select_cases(suites, selected, iree)
    options = build_run_options(DeviceMode.HW, execution)
    with ExitStack() as stack:
        engine, baseline = stack.enter_context(Engine(toolchain, options)), None
        if against is not None:
            baseline_toolchain = find_toolchain(
                against, selected.find_links or (), option="--against"
            )
            baseline = stack.enter_context(Engine(baseline_toolchain, options))
        if not selected.targets:
            selection = replace(selection, cases=engine.adapt_to_gpus(selection.cases))
        _require_real_device(engine, selection.cases)
        benchmark = stack.enter_context(Benchmark(engine, baseline))
        cases, header = selection.cases, engine.build_header(selection)
        run = record_results(
            benchmark.run(cases), header, out, len(cases), [each.case for each in cases]
        )
        timed = [result for result in run.results if "time_us" in result.metrics]
        if run.is_passing and not (benchmark.changes if baseline else timed):
            reasons = [*benchmark.uncompared.values(), "none passed on a real device"]
            raise UsageError(f"no case was {'compared' if timed else 'timed'}: {reasons[0]}")
    status = finish_run(run, out, engine)
    print(f"\n{_format_times(timed, benchmark.changes)}" if timed else "")
    print(f"timed {len(timed)} of {format_count(len(cases), 'case')}")
    if baseline:
        print(_format_comparison(benchmark, baseline.toolchain.choice or against))
    raise Exit(status or int(SpeedChange.SLOWER in benchmark.changes.values()))


def _require_real_device(engine: Engine, cases: Sequence[SuiteCase]) -> None:
    devices = (engine.find_device(each.case) for each in cases)
    if not any(device and device.kind in SETTINGS for device in devices):
        names = ", ".join(sorted({each.case.target.name for each in cases}))
        raise UsageError(
            f"this machine has no real device for {names}, and a simulator is never timed; "
            "`mmacheck profile` counts AMD kernels without a GPU"
        )


def _format_times(results: Sequence[Result], changes: Mapping[str, SpeedChange]) -> str:
    """Return a table of the timed `results`, with the largest slowdowns last."""
    rows = [["case", "median, us", "99% interval", "GFLOP/s", "of peak"]]
    rows[0] += ["baseline, us", "change", "99% interval", ""] if changes else []
    for result in sorted(results, key=lambda each: each.metrics.get("time_us.ratio", 0)):
        metrics, volume = result.metrics, result.case.volume
        median, at_peak = metrics["time_us"], metrics.get("time_us.at_peak")
        row = [
            result.case.id,
            f"{median:,.2f}",
            f"{metrics['time_us.low']:,.2f} to {metrics['time_us.high']:,.2f}",
            f"{2e-3 * volume / median:,.1f}" if volume else "-",
            f"{at_peak / median:.0%}" if at_peak else "-",
        ]
        if change := changes.get(result.case.id):
            ratio, low, high = (metrics[f"time_us.ratio{end}"] - 1 for end in ("", "_low", "_high"))
            row += [f"{metrics['time_us.baseline']:,.2f}", f"{ratio:+.1%}"]
            row += [f"{low:+.1%} to {high:+.1%}", change]
        rows.append(row + ["-"] * (len(rows[0]) - len(row)))
    return format_table(rows)


def _format_comparison(benchmark: Benchmark, baseline_name: str | None) -> str:
    counts = Counter(benchmark.changes.values())
    totals = [f"{counts[each]} {each}" for each in SpeedChange if counts[each]]
    totals += [f"{len(benchmark.uncompared)} not compared"] if benchmark.uncompared else []
    lines = [f"not compared: {name}: {reason}" for name, reason in benchmark.uncompared.items()]
    return "\n".join([*lines, f"against {baseline_name}: {', '.join(totals) or 'no case'}"])
