"""The fuzz command."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from mmacheck.cli.cases import build_run_options
from mmacheck.cli.parameters import (
    DEFAULT_OUTPUT_DIRECTORY,
    Device,
    ExecutionOptions,
    FindLinks,
    Iree,
    OutputDirectory,
    expand_option_groups,
    split_names,
)
lazy from mmacheck.cli.recording import finish_run, record_results
lazy from mmacheck.engine import Engine, Selection
lazy from mmacheck.model import (
    DeviceMode,
    Status,
    Verdict,
    group_failures,
)
lazy from mmacheck.results import Run
lazy from mmacheck.suite import list_bundled_suites
lazy from mmacheck.toolchain import find_toolchain
lazy from mmacheck.triage.fuzz import DEFAULT_TARGETS, run_fuzzer
lazy from mmacheck.triage.reduce import format_reduction, get_volume, reduce_case
lazy from mmacheck.triage.suite_text import merge_extra_flags, write_suite

_DEFAULT_COUNT = 100


@expand_option_groups
def fuzz_cases(
    *,
    seed: Annotated[
        int, Option(metavar="N", min=0, help="The same seed generates the same cases.")
    ] = 0,
    count: Annotated[
        int | None,
        Option(
            metavar="N", min=1, max=1_000_000, help=f"How many cases.  [default: {_DEFAULT_COUNT}]"
        ),
    ] = None,
    seconds: Annotated[
        float | None,
        Option("--time", metavar="SECONDS", min=1, help="Generate cases for this long."),
    ] = None,
    out: OutputDirectory = DEFAULT_OUTPUT_DIRECTORY,
    targets: Annotated[
        list[str] | None,
        Option(
            "--target", metavar="NAME", help="May be repeated.  [default: cpu, vmvx and AMD chips]"
        ),
    ] = None,
    kinds: Annotated[
        list[str] | None,
        Option("--kind", metavar="KIND", help="matmul, convolution, attention or grouped."),
    ] = None,
    known: Annotated[
        list[str] | None,
        Option(metavar="SUITE", help="Also match the known failures of this suite."),
    ] = None,
    budget: Annotated[
        float, Option(metavar="SECONDS", min=0, help="The time for reducing each new failure.")
    ] = 60,
    device: Device = DeviceMode.AUTO,
    execution: ExecutionOptions,
    iree: Iree = None,
    find_links: FindLinks = None,
) -> None:
    """Run random cases, and reduce each failure that is not yet known."""
    count = count or (None if seconds else _DEFAULT_COUNT)
    names = targets or DEFAULT_TARGETS
    options = build_run_options(device, execution)
    with Engine(find_toolchain(iree, find_links or ()), options) as engine:
        known_in = [*map(str, list_bundled_suites().values()), *(known or ())]
        results = run_fuzzer(
            engine,
            seed,
            targets=names,
            kinds=split_names(kinds),
            count=count,
            seconds=seconds,
            known_failure_suites=known_in,
        )
        run = record_results(
            results, engine.build_header(Selection([])), out, None if seconds else count
        )
        status = finish_run(run, out, engine)
        if run.header.complete:
            _reduce_new_failures(run, engine, budget, out / "found")
    raise Exit(status)


def _reduce_new_failures(run: Run, engine: Engine, budget: float, directory: Path) -> None:
    """Reduce one case of each failure group within `budget` seconds; write it to `directory`."""
    new = (result for result in run.results if result.verdict is Verdict.FAIL)
    for signature, group in group_failures(new).items():
        first = min(group, key=lambda result: get_volume(result.case))
        # Each candidate for a timeout would run for the full time limit.
        seconds = 0 if signature.status is Status.TIMEOUT else budget
        reduction = reduce_case(engine, first, seconds=seconds)
        description = f"IREE {run.header.toolchain.compiler}: {signature}"
        case = merge_extra_flags(
            reduction.smallest.case, engine.options.flags, engine.toolchain.release
        )
        path = write_suite(directory / f"{signature.slug}.yaml", case, description)
        summary = f"{format_reduction(reduction)}\n" if seconds else f"not reduced: {first.case.id}"
        print(f"\n{summary}\nsuite: {path}", flush=True)
