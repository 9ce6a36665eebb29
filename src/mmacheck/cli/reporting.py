"""The commands that read results: `diff`, `merge` and `coverage`."""

import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated
lazy import json

from typer import Argument, Exit, Option

from mmacheck.cli.parameters import (
    DEFAULT_OUTPUT_DIRECTORY,
    Baseline,
    FindLinks,
    Iree,
    OutputDirectory,
    Results,
    Targets,
    split_names,
)
lazy from mmacheck.cli.recording import finish_run
lazy from mmacheck.engine import make_expansion_lookup, make_target_lookup, select
lazy from mmacheck.files import OwnedFiles
lazy from mmacheck.model import AMD_ARCHITECTURES, Backend, Target, UsageError, lookup_name
lazy from mmacheck.report import markdown, merging
lazy from mmacheck.report.coverage import format_coverage_report
lazy from mmacheck.report.diff import RunDiff, diff_runs
lazy from mmacheck.report.diff_text import (
    FAIL_ON_CHOICES,
    find_fail_on_violations,
    find_missing_data,
    format_diff,
    serialize_diff,
)
lazy from mmacheck.report.merging import ResultRequirement
lazy from mmacheck.results import FILE_NAME, Run, read_baseline, read_results
lazy from mmacheck.suite import get_target_info, parse_targets
lazy from mmacheck.toolchain import find_toolchain
lazy from mmacheck.triage.directories import clear_reproducers


def diff_results(
    old: Annotated[Path, Argument(metavar="OLD", help="A results.json, or its directory.")],
    new: Annotated[Path, Argument(metavar="NEW", help="The one to compare with it.")],
    fail_on: Annotated[
        list[str] | None,
        Option(
            metavar="performance,spills,occupancy,code,skipped",
            help="Also exit 1 on a slower case, more spills or scratch, lower occupancy, any "
            "change of code, or a new skip.",
        ),
    ] = None,
    in_full: Annotated[bool, Option("--all", help="Name every case that changed.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print the comparison as JSON.")] = False,
) -> None:
    """Compare two runs: performance, failures and kernels. Exits 1 on a regression."""
    choices = {name: name for name in FAIL_ON_CHOICES}
    names = [lookup_name("--fail-on", name, choices) for name in split_names(fail_on)]
    run_diff = diff_runs(read_results(old), read_results(new))
    failed = run_diff.is_regression or any(find_fail_on_violations(run_diff, names).values())
    for name in names:
        if not failed and (missing := find_missing_data(run_diff, name)):
            raise UsageError(f"--fail-on {name} cannot be evaluated: it needs {missing}")
    print(
        json.dumps(serialize_diff(run_diff, names), indent=2)
        if as_json
        else format_diff(run_diff, names, show_all=in_full)
    )
    raise Exit(int(failed))


_MISSING_IDS_FILE = "missing.txt"


def merge_results(
    results: Annotated[
        list[Path],
        Argument(metavar="RESULTS...", help="A results.json, its directory, or a parent of those."),
    ],
    out: OutputDirectory = DEFAULT_OUTPUT_DIRECTORY,
    expect: Annotated[
        list[str] | None,
        Option(metavar="SUITE", help="Each of its cases must have a result; may be repeated."),
    ] = None,
    on_gpu: Annotated[
        list[str] | None,
        Option(metavar="TARGETS", help="The expected cases of these chips must have run on a GPU."),
    ] = None,
    simulated: Annotated[
        bool, Option("--simulated", help="Each expected AMD case must have been simulated.")
    ] = False,
    baseline: Baseline = None,
    summary: Annotated[
        Path | None, Option(metavar="FILE", help="Append a summary in Markdown, for a CI job.")
    ] = None,
) -> None:
    """Join the results of shards or machines into one run."""
    try:
        requirements = _build_requirements(expect or [], split_names(on_gpu), simulated)
        paths = list(_find_result_paths(results, out, may_be_empty=bool(expect)))
        runs = {str(path): read_results(path) for path in paths}
        missing_ids = merging.find_missing_results(runs.values(), requirements)
        merged = merging.merge_runs(runs, list(missing_ids))
        changes = _diff_with_baseline(baseline, merged)
    except (UsageError, OSError) as error:
        _append_summary(summary, markdown.format_error_summary(str(error)))
        raise
    for gap in merged.header.gaps:
        print(f"error: {gap}", file=sys.stderr)
    if expect:
        ids = "".join(f"{each}\n" for absent in missing_ids.values() for each in absent)
        OwnedFiles(out).write(_MISSING_IDS_FILE, ids.encode())
    # Existing reproducers belong to these results only if `out` is one of the inputs.
    if out.resolve() not in {(each if each.is_dir() else each.parent).resolve() for each in paths}:
        clear_reproducers(out)
    status = finish_run(merged, out, changes=changes)
    _append_summary(summary, markdown.format_job_summary(merged, missing_ids, changes))
    raise Exit(status)


def _diff_with_baseline(baseline: Path | None, merged: Run) -> RunDiff | None:
    return diff_runs(read_baseline(baseline), merged) if baseline else None


def _find_result_paths(named: Sequence[Path], out: Path, *, may_be_empty: bool) -> Iterator[Path]:
    for path in named:
        if not path.is_dir() or (path / FILE_NAME).exists():
            yield path
            continue
        directories = sorted(each.parent for each in path.glob(f"*/{FILE_NAME}"))
        directories = [
            directory for directory in directories if directory.resolve() != out.resolve()
        ]
        if not (directories or may_be_empty):
            raise UsageError(f"there is no {FILE_NAME} in {path}, nor in its subdirectories")
        yield from directories


def _build_requirements(
    suites: list[str], on_gpu: list[str], simulated: bool
) -> list[ResultRequirement]:
    if not suites:
        if on_gpu or simulated:
            raise UsageError("--on-gpu and --simulated need the suites; add --expect SUITE")
        return []
    cases, lookup = [each.case for each in select(suites).cases], make_expansion_lookup()
    chips = {case.target: get_target_info(case.target, lookup).arch for case in cases}
    gpu_targets = set()
    for target in map(Target.parse, on_gpu):
        # Compare architectures, so that an mi300x runner satisfies a suite's gfx942 cases.
        chip = get_target_info(target, lookup).arch
        served = {each for each in chips if (each.backend, chips[each]) == (target.backend, chip)}
        if not served or target.backend in (Backend.CPU, Backend.VMVX):
            names = ", ".join(map(str, chips))
            raise UsageError(f"--on-gpu {target}: no case is for that GPU; the targets are {names}")
        gpu_targets |= served
    amd = [case.id for case in cases if case.target.backend is Backend.ROCM]
    return [
        merging.require_any_result([case.id for case in cases]),
        merging.require_hardware_result([case.id for case in cases if case.target in gpu_targets]),
        merging.require_simulator_result(amd if simulated else []),
    ]


def _append_summary(path: Path | None, text: str) -> None:
    if path:
        with path.open("a", encoding="utf-8", errors="backslashreplace") as file:
            file.write(text)


def print_coverage(
    results: Results, targets: Targets = None, iree: Iree = None, find_links: FindLinks = None
) -> None:
    """Show which intrinsics and knobs passed, failed or never ran."""
    runs = [read_results(path) for path in results]
    lookup = make_target_lookup(find_toolchain(iree, find_links or ()))
    chosen = [get_target_info(target, lookup) for target in parse_targets(targets or ())]
    seen = dict.fromkeys(result.case.target for run in runs for result in run.results)
    infos = {target: lookup(target) for target in (*map(Target.parse, AMD_ARCHITECTURES), *seen)}
    print(format_coverage_report([r for run in runs for r in run.results], infos, chosen))
