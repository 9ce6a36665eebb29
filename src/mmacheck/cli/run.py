"""The run command."""

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import BadParameter, Exit, Option

from mmacheck.cli import git_bisect as bisect_status
from mmacheck.cli.cases import build_run_options, select_cases
from mmacheck.cli.parameters import (
    DEFAULT_OUTPUT_DIRECTORY,
    DEVICE,
    SUITES,
    Baseline,
    ExecutionOptions,
    Iree,
    OutputDirectory,
    SelectionOptions,
    Targets,
    expand_option_groups,
    split_names,
)
lazy from mmacheck.cli.recording import finish_run, record_selection
lazy from mmacheck.engine import Engine, select, select_from
lazy from mmacheck.model import DeviceMode, UsageError, Verdict
lazy from mmacheck.report.diff import diff_runs
lazy from mmacheck.results import Run, get_suite_name, read_baseline
lazy from mmacheck.suite import SuiteCase, list_bundled_suites
lazy from mmacheck.suite.selection import add_sibling_cases
lazy from mmacheck.toolchain import Toolchain, find_toolchain

_UNFINISHED_GAP = (
    "the earlier run was incomplete, and its unfinished cases were not run; "
    "to run them, add --failed to its original command"
)


@expand_option_groups
def run_cases(
    suites: Annotated[list[str] | None, SUITES] = None,
    *,
    selected: SelectionOptions,
    execution: ExecutionOptions,
    out: OutputDirectory = DEFAULT_OUTPUT_DIRECTORY,
    device: Annotated[DeviceMode | None, DEVICE] = None,
    iree: Iree = None,
    failed: Annotated[
        Path | None, Option(metavar="RESULTS", help="Rerun the failures of an earlier run.")
    ] = None,
    baseline: Baseline = None,
    workers_per_gpu: Annotated[int, Option(metavar="N", help="Cases at a time on each GPU.")] = 1,
    git_bisect: Annotated[
        bool,
        Option(bisect_status.OPTION, help="Exit as `git bisect run` expects: 0, 1 or 125."),
    ] = False,
    bad: Annotated[
        list[str] | None,
        Option(metavar="STATUS", help="For --git-bisect: only this failure makes a commit bad."),
    ] = None,
) -> None:
    """Compile, inspect, run and check cases."""
    if bad and not git_bisect:
        raise UsageError("--bad selects the failure that --git-bisect looks for; add --git-bisect")
    gaps = []
    before = read_baseline(baseline) if baseline else None
    if failed:
        if selected.function or selected.inputs or selected.parameters or selected.expected_outputs:
            raise UsageError("--failed reruns cases as they were; leave out --function and --input")
        targets, keyword, shard = selected.targets, selected.keyword, selected.shard
        earlier = read_baseline(failed)
        earlier_header = earlier.header
        toolchain = find_toolchain(
            iree or earlier_header.iree, selected.find_links or earlier_header.find_links
        )
        cases = _select_failed_cases(earlier, suites, toolchain)
        if not earlier_header.complete:
            unfinished = _find_unfinished_cases(earlier, suites, toolchain, targets, keyword)
            if unfinished is None:
                gaps.append(_UNFINISHED_GAP)
            else:
                cases, shard = cases + unfinished, "1/1"  # They are already of one shard.
        if not cases:
            raise UsageError("; ".join(["nothing to rerun: none of these cases failed", *gaps]))
        selection = select_from(cases, targets=targets or (), keyword=keyword, shard=shard)
        has_flags = earlier_header.flags or any(each.case.flags.flags for each in selection.cases)
        if has_flags and not execution.flags and not _get_working_directory(earlier).samefile("."):
            out = out.absolute()
            os.chdir(_get_working_directory(earlier))  # Paths in its flags are relative to it.
        device = device or earlier_header.device
        execution = replace(
            execution,
            flags=execution.flags or list(earlier_header.flags),
            timeout=earlier_header.timeout if execution.timeout is None else execution.timeout,
        )
        if any(result.outcome.together for result in earlier.results):
            # Compile them in one module again.
            execution = replace(execution, jobs=execution.jobs or 1, no_cache=True)
    elif suites:
        selection, toolchain = select_cases(suites, selected, iree)
    else:
        raise UsageError("name a suite, as in `mmacheck run smoke`, or give --failed RESULTS")
    device = device or DeviceMode.AUTO
    try:
        bad_statuses = bisect_status.parse_bad_statuses(split_names(bad), device)
    except UsageError as error:
        raise BadParameter(str(error)) from None  # This must abort a bisection, not skip a commit.
    options = build_run_options(device, execution, workers_per_gpu)
    with Engine(toolchain, options) as engine:
        if not (selected.targets or failed):
            selection = replace(selection, cases=engine.adapt_to_gpus(selection.cases))
        engine.require_hardware(selection.cases)
        finished = record_selection(engine, selection, out, gaps)
    status = finish_run(finished, out, engine, diff_runs(before, finished) if before else None)
    if git_bisect:
        status = bisect_status.classify_commit(finished, bad_statuses)
        print(f"git bisect: {status.name.lower()}")
    raise Exit(status)


def _get_working_directory(earlier: Run) -> Path:
    """Return the working directory of `earlier`, or the current one if it does not exist here."""
    directory = Path(earlier.header.directory)
    return directory if directory.is_dir() else Path()


def _select_failed_cases(
    earlier: Run, suites: list[str] | None, toolchain: Toolchain
) -> list[SuiteCase]:
    """Return the `fail` and `xpass` cases of `earlier`, with the known failures of their suites."""
    unexpected = {r.case.id: r for r in earlier.results if r.verdict.is_unexpected}
    names = sorted(set(filter(None, map(get_suite_name, unexpected.values()))))
    found = {
        name: _find_suite(name, _get_working_directory(earlier)) for name in names if not suites
    }
    available_suites = suites or list(filter(None, found.values()))
    suite_cases = select(available_suites, toolchain=toolchain).cases if available_suites else []
    targets = list({result.case.target for result in unexpected.values()})
    listed = {each.case.id: each for each in add_sibling_cases(suite_cases, targets)}
    for name in (name for name, location in found.items() if not location):
        problem = (
            f"{name} was not found, so its known failures do not apply; use `run SUITE --failed`"
        )
        # Without its suite, an `xpass` case would be reported as a pass.
        if any(r.verdict is Verdict.XPASS and r.suite == name for r in unexpected.values()):
            raise UsageError(problem)
        _print_note(problem)
    return [
        listed.get(case_id, SuiteCase(result.case, suite=result.suite))
        for case_id, result in unexpected.items()
        if case_id in listed or not suites
    ]


def _find_unfinished_cases(
    earlier: Run, suites: list[str] | None, toolchain: Toolchain, targets: Targets, keyword: str
) -> list[SuiteCase] | None:
    """Return the cases that the interrupted run `earlier` selected but has no result for.

    Return None unless `suites`, `targets` and `keyword` reproduce its selection.
    """
    header = earlier.header
    if not suites or header.gaps:
        return None
    shard = f"{header.shard}/{header.shard_count}"
    selection = select(
        suites, targets=targets or (), keyword=keyword, shard=shard, toolchain=toolchain
    )
    if selection.digest != header.selection:
        return None
    finished = {result.case.id for result in earlier.results}
    return [each for each in selection.cases if each.case.id not in finished]


def _find_suite(name: str, working_directory: Path) -> str | None:
    if (working_directory / name).is_file() and not working_directory.samefile("."):
        return str(working_directory / name)
    return name if Path(name).is_file() or name.lower() in list_bundled_suites() else None


def _print_note(text: str) -> None:
    print(f"note: {text}", file=sys.stderr)
