"""The show command."""

import shlex
from pathlib import Path
lazy import tempfile

from typer import Exit

from mmacheck.cli.cases import parse_extra_flags, require_single_case, select_cases
from mmacheck.cli.parameters import (
    DEFAULT_OUTPUT_DIRECTORY,
    Flags,
    Iree,
    OutputDirectory,
    SelectionOptions,
    Suites,
    Timeout,
    expand_option_groups,
)
lazy from mmacheck.engine import Engine, make_target_lookup
lazy from mmacheck.engine.artifacts import LISTING
lazy from mmacheck.model import DeviceMode, Kernel, Options, Status, UsageError
lazy from mmacheck.report.text import format_metrics, format_table
lazy from mmacheck.runtime.jobs import COSTLIEST_LISTING, COUNTS_LISTING
lazy from mmacheck.suite import SuiteCase
lazy from mmacheck.triage.directories import create_owned_directory
lazy from mmacheck.triage.suite_text import format_pinning_suite


@expand_option_groups
def show_case(
    suites: Suites,
    *,
    selected: SelectionOptions,
    out: OutputDirectory = DEFAULT_OUTPUT_DIRECTORY,
    timeout: Timeout = None,
    iree: Iree = None,
    flags: Flags = None,
) -> None:
    """Print one case's MLIR, compile command and kernels. Their files are kept."""
    selection, toolchain = select_cases(suites, selected, iree)
    case = require_single_case(selection)
    options = Options(DeviceMode.SIM, 1, timeout, flags=parse_extra_flags(flags), is_profile=True)
    with Engine(toolchain, options) as engine, tempfile.TemporaryDirectory() as listings:
        (result,) = engine.run([SuiteCase(case)], dump_to=Path(listings))
        if result.status is Status.SKIPPED:
            raise UsageError(result.outcome.message)
        with create_owned_directory(out / "shown" / case.id) as directory:
            artifacts = engine.build_artifacts(case, directory)
            for listing in Path(listings).iterdir():
                listing.copy_into(directory)
        print(
            engine.plan_case(case).program.text, shlex.join(artifacts.command), sep="\n", end="\n\n"
        )
    for kernel in result.kernels:
        print(_format_kernel(kernel), end="\n\n")
        info = make_target_lookup(toolchain)(case.target)
        if (
            case.schedule is None
            and kernel.config
            and info
            and (suite := format_pinning_suite(case, kernel.config, toolchain.release, info))
        ):
            print(f"# This suite pins that schedule.\n{suite}")
    if metrics := format_metrics(result.metrics, result.outcome.metric_notes):
        print(format_table(list(metrics.items()), text_columns=2), end="\n\n")
    if (directory / COUNTS_LISTING).exists():
        print((directory / COSTLIEST_LISTING).read_text())
        print(f"counts: {directory / COUNTS_LISTING}")
    # A case that compiles can be shown even if the simulator cannot profile it.
    is_failure = result.status.is_failure and result.outcome.device is None
    if result.status.is_failure and not is_failure:
        print(f"no counters: {result.outcome.message}")
    if is_failure:
        print(f"{result.outcome.details}\n\n{result.status}: {result.outcome.message}".lstrip())
    if artifacts.disassembly:
        print(f"listing: {directory / LISTING}")
    print(f"files: {directory}")
    raise Exit(int(is_failure))


def _format_kernel(kernel: Kernel) -> str:
    def format_counts(values: dict[str, int | None] | dict[str, int]) -> str:
        return ", ".join(f"{name} {count}" for name, count in values.items() if count is not None)

    config = kernel.config
    rows = {
        "digest": kernel.digest[:16],
        "pipeline": config and config.pipeline,
        "intrinsic": config and config.intrinsic,
        "lowering_config": config and config.lowering_config,
        "translation_info": config and config.translation_info,
        "sizes": format_counts({"workgroup": kernel.workgroup_size, "wave": kernel.wave_size}),
        "registers": format_counts(
            {"VGPR": kernel.vgprs, "AGPR": kernel.agprs, "SGPR": kernel.sgprs}
        ),
        "spills": kernel.spills,
        "bytes": format_counts({"LDS": kernel.lds_bytes, "scratch": kernel.scratch_bytes}),
        "occupancy": kernel.occupancy and f"{kernel.occupancy} waves per SIMD",
        "instructions": format_counts(kernel.instructions),
        "matrix": format_counts(kernel.matrix_instructions),
        **format_metrics(kernel.metrics, kernel.metric_notes),
    }
    shown = [(f"  {name}", value) for name, value in rows.items() if value not in (None, "")]
    return f"kernel {kernel.name}\n{format_table(shown, text_columns=2)}"
