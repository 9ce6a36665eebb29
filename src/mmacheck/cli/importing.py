"""The `import` command."""

import itertools
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mmacheck.cli.parameters import DEFAULT_OUTPUT_DIRECTORY, OutputDirectory
lazy from mmacheck.engine.selection import make_expansion_lookup
lazy from mmacheck.files import OwnedFiles
lazy from mmacheck.importing import ImportDefaults, format_imported_suite, read_case_list
lazy from mmacheck.model import Layout, Target, Types, UsageError
lazy from mmacheck.suite import get_target_info

_FILE_NAME = "imported.yaml"


def import_lists(
    files: Annotated[
        list[Path],
        Argument(metavar="FILE...", help="A hipBLASLt, rocBLAS or MIOpen log, or a CSV file."),
    ],
    target: Annotated[str, Option("--target", metavar="NAME", help="The suite's target.")],
    out: OutputDirectory = DEFAULT_OUTPUT_DIRECTORY,
    types: Annotated[
        str, Option("--types", metavar="TYPES", help="For a CSV file that gives none.")
    ] = "f16->f32",
    layout: Annotated[
        Layout | None,
        Option(
            "--layout",
            case_sensitive=False,
            help="For a CSV file that gives none.  [default: nn, and nt for aiter's]",
        ),
    ] = None,
) -> None:
    """Turn logs and tables of operations into a suite. It is imported.yaml."""
    chosen = Target.parse(target)
    info = get_target_info(chosen, make_expansion_lookup())
    defaults = ImportDefaults(chosen, info, Types.parse(types), layout)
    lists = {path: read_case_list(path, defaults) for path in files}
    for path, imported in lists.items():
        for label, remarks in (("note", imported.changed), ("left out", imported.rejected)):
            for remark, numbers in remarks.items():
                print(f"{path}:{_format_line_ranges(numbers)}: {label}: {remark}", file=sys.stderr)
        if imported.ignored_line_count:
            others = f"lines that are neither a command nor a row: {imported.ignored_line_count:,}"
            print(f"{path}: note: {others}", file=sys.stderr)
    for path, imported in lists.items():
        if not imported.cases:
            why = "a suite can express none of its lines"
            if not imported.rejected:
                why = (
                    "it needs hipblaslt-bench, rocblas-bench or MIOpenDriver commands, a profile "
                    "log, or rows below a header that names M, N and K, in UTF-8"
                )
            raise UsageError(
                f"{path} yields no matmul or convolution, so nothing is written: {why}"
            )
    cases = [case for imported in lists.values() for case in imported.cases]
    line_count = sum(imported.imported_line_count for imported in lists.values())
    left_out = sum(len(lines) for each in lists.values() for lines in each.rejected.values())
    written = OwnedFiles(out, protected=files).write(
        _FILE_NAME, format_imported_suite(cases, chosen).encode()
    )
    lines = f"lines imported: {line_count:,}, left out: {left_out:,}"
    print(f"wrote {written}; cases: {len(set(cases)):,}; {lines}")


def _format_line_ranges(numbers: list[int]) -> str:
    """Format line `numbers` as ranges, such as `3,7-9`."""
    runs = itertools.groupby(enumerate(sorted(set(numbers))), lambda each: each[1] - each[0])
    spans = ([number for _, number in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)
