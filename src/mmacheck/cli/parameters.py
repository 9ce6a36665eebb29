"""Parameters that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

lazy from mmacheck.model import DEFAULT_TIMEOUT, DeviceMode

DEFAULT_OUTPUT_DIRECTORY = Path("mmacheck-out")

SUITES = Argument(
    metavar="SUITE...", help="A YAML file, the name of a bundled suite, a case id or an .mlir file."
)
Suites = Annotated[list[str], SUITES]
Results = Annotated[
    list[Path], Argument(metavar="RESULTS...", help="A results.json, or its directory.")
]
Targets = Annotated[
    list[str] | None,
    Option(
        "--target",
        metavar="NAME",
        help="Only this target of a suite, or the target of an .mlir file; may be repeated.",
    ),
]
Function = Annotated[
    str | None,
    Option("--function", metavar="NAME", help="Of an .mlir file.  [default: each public one]"),
]
Inputs = Annotated[
    list[str] | None,
    Option(
        "--input",
        metavar="2x3xf32[=VALUES]|@FILE.npy",
        help="For an .mlir file: one for each argument, in order.",
    ),
]
Parameters = Annotated[
    list[str] | None,
    Option(
        "--parameters",
        metavar="[SCOPE=]FILE",
        help="For an .mlir file: an .irpa or .safetensors archive that it reads.",
    ),
]
ExpectedOutputs = Annotated[
    list[str] | None,
    Option(
        "--expected-output",
        "--expected_output",
        metavar="@FILE.npy",
        help="For an .mlir or .onnx file: your own values, one for each result.",
    ),
]
Keyword = Annotated[
    str, Option("-k", metavar="EXPRESSION", help="Only ids that match, as in 'f16 and not acc'.")
]
Shard = Annotated[str, Option("--shard", metavar="I/N", help="Only the Ith of N equal parts.")]
OutputDirectory = Annotated[Path, Option("--out", metavar="DIR", help="The output directory.")]
Iree = Annotated[
    str | None,
    Option("--iree", metavar="RELEASE|DIR", help="Another PyPI release, or a local IREE build."),
]
FindLinks = Annotated[
    list[str] | None,
    Option(
        "--find-links",
        metavar="URL|DIR",
        help="Another source of IREE's wheels, such as its nightlies; may be repeated.",
    ),
]
Baseline = Annotated[
    Path | None,
    Option("--baseline", metavar="RESULTS", help="Report what has changed since these results."),
]
Flags = Annotated[
    list[str] | None,
    Option("--flag", metavar="FLAG", help="A compiler flag for every case; may be repeated."),
]
DEVICE = Option(
    "--device",
    case_sensitive=False,
    help="auto: a matching GPU, else the simulator. hw: only a GPU. none: compile only.",
)
Device = Annotated[DeviceMode, DEVICE]
Jobs = Annotated[
    int | None, Option("-j", "--jobs", metavar="N", help="Parallel jobs.  [default: all cores]")
]
Timeout = Annotated[
    float | None,
    Option(
        "--timeout",
        metavar="SECONDS",
        help=f"The limit for one stage of one case.  [default: {DEFAULT_TIMEOUT:g}, "
        "and none for a simulation that advances]",
    ),
]
NoCache = Annotated[bool, Option("--no-cache", help="Neither read nor store compilations.")]


@dataclass(frozen=True)
class SelectionOptions:
    """The options that, with the suites and `--iree`, determine the cases."""

    targets: Targets = None
    function: Function = None
    inputs: Inputs = None
    parameters: Parameters = None
    expected_outputs: ExpectedOutputs = None
    keyword: Keyword = ""
    shard: Shard = "1/1"
    find_links: FindLinks = None


@dataclass(frozen=True)
class ExecutionOptions:
    """The options of the commands that compile and run cases."""

    jobs: Jobs = None
    timeout: Timeout = None
    no_cache: NoCache = False
    flags: Flags = None


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Give typer one option for each field of a group that is a keyword parameter of `command`."""
    groups, parameters = {}, list[inspect.Parameter]()
    for name, parameter in inspect.signature(command).parameters.items():
        if parameter.annotation in (SelectionOptions, ExecutionOptions):
            groups[name] = parameter.annotation
            members = inspect.signature(parameter.annotation).parameters.values()
            parameters += (member.replace(kind=parameter.kind) for member in members)
        else:
            parameters.append(parameter)

    def call_command(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(*(values.pop(member.name) for member in fields(group)))
        command(**values)

    call_command.__doc__ = command.__doc__
    call_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return call_command


def split_names(values: list[str] | None) -> list[str]:
    """Flatten a repeatable option whose `values` may list names with commas or spaces."""
    return [name for each in values or () for name in each.replace(",", " ").split()]
