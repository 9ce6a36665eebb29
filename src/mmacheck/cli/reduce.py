"""The reduce command."""

import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from mmacheck.cli.cases import build_run_options, parse_extra_flags, select_cases
from mmacheck.cli.parameters import (
    DEFAULT_OUTPUT_DIRECTORY,
    Device,
    ExecutionOptions,
    Iree,
    OutputDirectory,
    SelectionOptions,
    Suites,
    expand_option_groups,
)
lazy from mmacheck.engine import Engine
lazy from mmacheck.files import OwnedFiles, iter_numbered_paths
lazy from mmacheck.model import DeviceMode, Result, Status, UsageError, group_failures
lazy from mmacheck.report.text import format_headline
lazy from mmacheck.suite import SuiteCase
lazy from mmacheck.triage.directories import remove_owned_files
lazy from mmacheck.triage.dispatch_isolation import isolate_as_dump, isolate_with_operands
lazy from mmacheck.triage.phases import find_faulty_phase
lazy from mmacheck.triage.reduce import format_reduction, get_volume, reduce_case
lazy from mmacheck.triage.reduce_program import ProgramReducer, ProgramReductionStep
lazy from mmacheck.triage.reproducers import ReproducerWriter
lazy from mmacheck.triage.suite_text import merge_extra_flags, write_suite


@expand_option_groups
def reduce_failure(
    suites: Suites,
    *,
    selected: SelectionOptions,
    execution: ExecutionOptions,
    out: OutputDirectory = DEFAULT_OUTPUT_DIRECTORY,
    device: Device = DeviceMode.AUTO,
    iree: Iree = None,
    budget: Annotated[
        float, Option(metavar="SECONDS", min=0, help="Try no more candidates after this long.")
    ] = 600,
) -> None:
    """Reduce a failing case, and report what causes the failure."""
    selection, toolchain = select_cases(suites, selected, iree)
    extra = parse_extra_flags(execution.flags)
    options = build_run_options(device, replace(execution, flags=None))
    subjects = [
        SuiteCase(merge_extra_flags(each.case, extra, toolchain.release))
        for each in selection.cases
    ]
    with Engine(toolchain, options) as engine:
        engine.require_hardware(subjects)
        failures = _require_single_cause(list(engine.run(subjects)))
        case = failures[0].case
        input_paths = [*suites, *map(str, case.files.values())]
        directory = _choose_reproducer_directory(input_paths, out / "reduced")
        remove_owned_files(directory)
        if not case.is_generated:
            smallest = _reduce_program(engine, failures, budget, out, input_paths)
        else:
            smallest = _reduce_matmul(engine, failures[0], budget, out, input_paths)
        if smallest.status is not Status.UNSUPPORTED:
            written = ReproducerWriter(toolchain, options).write_reproducer([smallest], directory)
            print(f"reproducer: {written}", flush=True)
        if smallest.status is Status.MISMATCH:
            print(f"\n{find_faulty_phase(engine, smallest, options.stage_seconds)}")


def _reduce_matmul(
    engine: Engine, failure: Result, budget: float, out: Path, input_paths: list[str]
) -> Result:
    written = []

    def save_step(result: Result) -> None:
        """Write each step immediately, so that Ctrl-C loses no progress."""
        description = _describe_failure(result, engine)
        written.append(
            write_suite(out / "reduced.yaml", result.case, description, protected=input_paths)
        )
        print(f"fails: {result.case.id}", flush=True)

    save_step(failure)
    reduction = reduce_case(engine, failure, seconds=budget, on_step=save_step)
    print(f"\n{format_reduction(reduction)}\n\nsuite: {written[-1]}")
    return reduction.smallest


def _reduce_program(
    engine: Engine,
    failures: list[Result],
    budget: float,
    out: Path,
    input_paths: list[str],
) -> Result:
    def save_step(step: ProgramReductionStep) -> Path:
        print(f"fails: {step}", flush=True)
        text = step.format_file(_describe_failure(step.result, engine), engine.toolchain)
        return OwnedFiles(out, protected=input_paths).write("reduced.mlir", text.encode())

    with tempfile.TemporaryDirectory(prefix="mmacheck-") as scratch:
        started, failure = time.monotonic(), failures[0]
        # Generated inputs come first, since a dump can be resized and real operands cannot.
        operands = next(each for each in iter_numbered_paths(out / "operands") if not each.exists())
        isolated = isolate_as_dump(engine, failure, Path(scratch))
        if isolated := isolated or isolate_with_operands(engine, failure, operands.absolute()):
            print(f"fails: the dispatch alone, {isolated.case.id}", flush=True)
            failures = [isolated]
        budget = max(budget - (time.monotonic() - started), 0)
        reducer = ProgramReducer(
            engine, failures, Path(scratch), budget, save_step, is_coarse=failures[0] is not failure
        )
        smallest = reducer.reduce()
    print(f"\n{reducer.format_summary()}")
    return smallest


def _choose_reproducer_directory(input_paths: list[str], preferred: Path) -> Path:
    """Return `preferred`, or a numbered variant if it contains one of `input_paths`."""
    paths = [Path(each).resolve() for each in input_paths]
    directories = iter_numbered_paths(preferred)
    return next(f for f in directories if not any(p.is_relative_to(f.resolve()) for p in paths))


def _describe_failure(result: Result, engine: Engine) -> str:
    return f"{result.status} on IREE {engine.toolchain.compiler_version}"


def _require_single_cause(results: list[Result]) -> list[Result]:
    """Return the failures in `results`, smallest first. Raise unless they share one signature."""
    groups = group_failures(sorted(results, key=lambda each: (get_volume(each.case), each.case.id)))
    if not groups:
        how = (
            f"the case ends as {format_headline(results[0])}"
            if len(results) == 1
            else "no case fails"
        )
        raise UsageError(f"nothing to reduce: {how}")
    if len(groups) > 1:
        suggestions = "".join(
            f"\n  -k {group[0].case.id}\n     {why}" for why, group in groups.items()
        )
        raise UsageError(f"the cases fail in {len(groups)} ways; choose one, as with{suggestions}")
    (group,) = groups.values()
    if len(results) > 1:
        print(f"{len(group)} of {len(results)} cases fail; taking the smallest", file=sys.stderr)
    return group
