"""The `list` and `generate` commands, and option handling shared by all commands."""

import os
import shlex
import sys

from mmacheck.cli.parameters import (
    DEFAULT_OUTPUT_DIRECTORY,
    Device,
    ExecutionOptions,
    Flags,
    Iree,
    OutputDirectory,
    SelectionOptions,
    Suites,
    expand_option_groups,
)
lazy from mmacheck.engine import Engine, Selection, make_target_lookup, select
lazy from mmacheck.engine.applicability import find_skip_reason
lazy from mmacheck.files import OwnedFiles
lazy from mmacheck.model import Case, DeviceMode, Options, UsageError, count_cores
lazy from mmacheck.report.text import format_count
lazy from mmacheck.suite import format_dropped, parse_compiler_flag
lazy from mmacheck.toolchain import Toolchain, find_toolchain

_MAX_SUGGESTED_IDS = 5


def select_cases(
    suites: list[str], selected: SelectionOptions, iree: Iree
) -> tuple[Selection, Toolchain]:
    """Resolve `suites` and the `selected` options to cases, and `iree` to a toolchain."""
    toolchain = find_toolchain(iree, selected.find_links or ())
    selection = select(
        suites,
        targets=selected.targets or (),
        keyword=selected.keyword,
        shard=selected.shard,
        toolchain=toolchain,
        function=selected.function,
        inputs=selected.inputs or (),
        parameters=selected.parameters or (),
        expected_outputs=selected.expected_outputs or (),
    )
    if selection.dropped:
        reasons = format_dropped(selection.dropped)
        print(f"left out, because they cannot exist: {reasons}", file=sys.stderr)
    return selection, toolchain


def require_single_case(selection: Selection) -> Case:
    cases = [each.case for each in selection.cases]
    if len(cases) > 1:
        suggestions = "".join(f"\n  -k {case.id}" for case in cases[:_MAX_SUGGESTED_IDS])
        raise UsageError(f"{len(cases):,} cases are selected; choose one, as with{suggestions}")
    return cases[0]


def parse_extra_flags(flags: Flags) -> tuple[str, ...]:
    return tuple(map(parse_compiler_flag, flags or ()))


def build_run_options(
    device: Device, execution: ExecutionOptions, workers_per_gpu: int = 1
) -> Options:
    """Convert the `execution` options of a command to engine `Options`."""
    jobs = count_cores() if execution.jobs is None else execution.jobs
    flags = parse_extra_flags(execution.flags)
    return Options(device, jobs, execution.timeout, not execution.no_cache, flags, workers_per_gpu)


@expand_option_groups
def list_cases(
    suites: Suites,
    *,
    selected: SelectionOptions,
    iree: Iree = None,
) -> None:
    """Print the id of each case."""
    selection, _ = select_cases(suites, selected, iree)
    print("\n".join(each.case.id for each in selection.cases))


@expand_option_groups
def generate_cases(
    suites: Suites,
    *,
    selected: SelectionOptions,
    out: OutputDirectory = DEFAULT_OUTPUT_DIRECTORY,
    iree: Iree = None,
    flags: Flags = None,
) -> None:
    """Write each case's MLIR and compiler flags."""
    selection, toolchain = select_cases(suites, selected, iree)
    cases, lookup = [each.case for each in selection.cases], make_target_lookup(toolchain)
    input_paths = [str(path) for case in cases for path in case.files.values()]
    owned_files, written = OwnedFiles(out, input_paths), 0
    with Engine(toolchain, Options(DeviceMode.NONE, flags=parse_extra_flags(flags))) as engine:
        for case in cases:
            if reason := find_skip_reason(case, toolchain, lookup(case.target)):
                print(f"skipped {case.id}: {reason}", file=sys.stderr)
                continue
            plan = engine.plan_case(case)
            lines = "".join(f"{shlex.quote(flag)}\n" for flag in plan.flags)
            for suffix, text in ((".mlir", plan.program.text), (".flags", lines)):
                name = f"{case.id}{suffix}"
                if (path := owned_files.write(name, os.fsencode(text))).name != name:
                    print(f"kept {out / name}, which was edited; wrote {path}", file=sys.stderr)
            written += 1
    if not written:
        raise UsageError("nothing was written, since every case was skipped")
    print(f"wrote {format_count(written, 'case')} to {out}")
    print("compile one with: iree-compile ID.mlir @ID.flags -o ID.vmfb")
