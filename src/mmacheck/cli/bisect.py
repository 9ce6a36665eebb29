"""The bisect command."""

from contextlib import suppress
from typing import Annotated

from typer import Option

from mmacheck.cli.cases import build_run_options, require_single_case, select_cases
from mmacheck.cli.parameters import (
    DEFAULT_OUTPUT_DIRECTORY,
    Device,
    ExecutionOptions,
    OutputDirectory,
    SelectionOptions,
    Suites,
    expand_option_groups,
)
lazy from mmacheck.engine import Engine
lazy from mmacheck.files import write_report
lazy from mmacheck.model import DeviceMode, Outcome, UsageError
lazy from mmacheck.releases import Release, list_releases_between
lazy from mmacheck.suite import SuiteCase
lazy from mmacheck.toolchain import find_toolchain
lazy from mmacheck.toolchain.diagnostics import RejectedInputError
lazy from mmacheck.toolchain.install import list_available_releases
lazy from mmacheck.triage import bisect

# Fewer than the nightlies that the cache keeps, so that none is evicted while it is in use.
_MAX_CONCURRENT_RELEASES = 8


@expand_option_groups
def bisect_releases(
    suites: Suites,
    *,
    selected: SelectionOptions,
    execution: ExecutionOptions,
    first: Annotated[str, Option("--from", metavar="RELEASE", help="The oldest release to try.")],
    last: Annotated[
        str | None,
        Option("--to", metavar="RELEASE", help="The newest.  [default: the installed one]"),
    ] = None,
    out: OutputDirectory = DEFAULT_OUTPUT_DIRECTORY,
    device: Device = DeviceMode.AUTO,
    every: Annotated[bool, Option("--every", help="Try every release between the two.")] = False,
    metric: Annotated[
        str, Option(metavar="NAME", help="Find where this metric changes, such as vgprs.")
    ] = "",
) -> None:
    """Find the releases that change a case's outcome or a metric."""
    options, links = build_run_options(device, execution), selected.find_links or []
    endpoints = sorted(map(Release.parse, (first, last or find_toolchain().compiler_version)))
    if endpoints[0] == endpoints[1]:
        raise UsageError(f"--from and --to are both {endpoints[0]}; `run --iree` tries one release")
    nightlies = list_available_releases(links)
    names = [each.name for each in list_releases_between(endpoints[0], endpoints[1], nightlies)]
    for parser_release in (None, names[-1]):
        with suppress(RejectedInputError):
            selection, toolchain = select_cases(suites, selected, parser_release)
            break
    else:  # The program uses a syntax that was later removed.
        selection, toolchain = select_cases(suites, selected, names[0])
    case = require_single_case(selection)
    history = bisect.BisectHistory(case.id, names, metric.strip())

    def run_releases(releases: list[str]) -> list[Outcome | str]:
        outcomes = bisect.run_on_releases(case, releases, options, links, history.metric)
        for release, each in zip(releases, outcomes, strict=True):
            if isinstance(each, UsageError) and Release.parse(release) in endpoints:
                raise each
        return [each if isinstance(each, Outcome) else str(each) for each in outcomes]

    def save_history() -> None:
        write_report(out / bisect.FILE_NAME, bisect.to_json(history), bisect.MARKER)

    with Engine(toolchain, options) as engine:
        engine.require_hardware([SuiteCase(case)])
    save_history()
    # Releases that are timed concurrently would slow each other down.
    concurrency = 1 if history.metric == "time_us" else min(options.jobs, _MAX_CONCURRENT_RELEASES)
    for release in bisect.search_releases(
        history, run_releases, every=every, concurrency=concurrency
    ):
        print(f"{release}: {history.format_release(release)}", flush=True)
        save_history()
    if history.is_inconclusive:
        reasons = dict.fromkeys(history.outcomes[each].message for each in (names[0], names[-1]))
        raise UsageError(f"no release could check the case: {'; '.join(reasons)}")
    save_history()
    print(f"\n{bisect.format_history(history)}\nwritten to {out / bisect.FILE_NAME}")
