"""Parse MLIR of any IREE release with the installed release's bindings.

Text in another release's syntax is first printed in generic form by that release's `iree-opt`, and
then parsed with no dialect loaded. The parser can crash, so parse users' files in a child process.
"""

import logging
import re
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from typing import Any

from iree.compiler import ir

from mmacheck.mlir.generic_form import HEADER, normalize_generic_form
from mmacheck.model import UsageError

# The bindings return subclasses that their type stubs do not describe.
Module = Any
Operation = Any
Value = Any

GENERIC_FORM_FLAGS = ("--mlir-print-op-generic", "--mlir-print-debuginfo")

_OPT_ERROR = re.compile(r"^(?:<stdin>|-)(:\d+:\d+): error: (.*)", re.MULTILINE)
# The parser names a text "-". Bytecode from `iree-compile` has the name of its temporary input.
_POSITION = re.compile(r'(?:"-|/mmacheck-\w+/case\.mlir)":(\d+):(\d+)')
_logger = logging.getLogger(__name__)


class ParseError(UsageError):
    """MLIR's parser or verifier rejected the text. The message is MLIR's, with the line number."""


class GenericContext(ir.Context.__base__):  # type: ignore[misc]
    """A context with no dialects. (`ir.Context` is the subclass that registers them.)"""

    def __init__(self, opt_command: Sequence[str] = ()) -> None:
        super().__init__()
        self.enable_multithreading(False)
        self.allow_unregistered_dialects = True
        self.opt_command = opt_command
        """The `iree-opt` that runs passes on this context's modules and prints them."""


def parse_module(source: str | bytes, name: str = "", opt_command: Sequence[str] = ()) -> Module:
    """Parse and verify `source`, which messages call `name`.

    With `opt_command`, `source` is in the syntax of the release that has that `iree-opt`.
    """
    if isinstance(source, str) and source.startswith(HEADER):
        return parse_in_context(source, name, GenericContext(opt_command))
    if opt_command:
        generic = run_opt(opt_command, source, GENERIC_FORM_FLAGS, name)
        return parse_module(normalize_generic_form(generic), name, opt_command)
    return parse_in_context(source, name, ir.Context())


def parse_in_context(source: str | bytes, name: str, context: Any) -> Module:
    try:
        return ir.Module.parse(source, context)
    except ir.MLIRError as error:
        messages = (
            f"{_format_location(each.location, name)}: {each.message.strip()}"
            for each in error.error_diagnostics
        )
        raise ParseError("\n".join(messages) or f"{name}: {error.message}") from None


def run_opt(
    opt_command: Sequence[str], source: str | bytes, flags: Sequence[str], name: str = ""
) -> str:
    """Return what `iree-opt` prints for `source`. Raise `ParseError` if it fails."""
    command = [*opt_command, "--mlir-disable-threading", *flags, "-"]
    _logger.info("%s", shlex.join(command))
    data = source.encode() if isinstance(source, str) else source
    process = subprocess.run(command, input=data, capture_output=True, check=False)
    if process.returncode:
        log = process.stderr.decode(errors="replace")
        errors = [f"{name}{position}: {message}" for position, message in _OPT_ERROR.findall(log)]
        summary = f"{name}: iree-opt exited with status {process.returncode}: {log.strip()[:300]}"
        raise ParseError("\n".join(errors) or summary)
    return process.stdout.decode().replace('"<stdin>":', '"-":')


def format_position(operation: Operation, name: str = "") -> str:
    """Return the position of `operation` as in `repro.mlir:12:5`; `name` is the file name."""
    return _format_location(operation.location, name)


def _format_location(location: Any, name: str) -> str:
    # A location may be fused or nested; its first file position counts.
    printed = str(location).removeprefix("loc(").removesuffix(")")
    if not (position := _POSITION.search(printed)):
        return name if printed == "unknown" else f"{name} ({printed[:200]})"
    return f"{name}:{position[1]}:{position[2]}"


def get_children(operation: Operation) -> list[Operation]:
    """Return the direct children of `operation` as `ir.Operation`s, whose `name` is the op name."""
    return _collect_operations(operation, ir.WalkResult.SKIP)


def walk_operations(operation: Operation) -> Iterator[Operation]:
    """Yield all ops nested in `operation`, in pre-order."""
    return iter(_collect_operations(operation, ir.WalkResult.ADVANCE))


def _collect_operations(root: Operation, action: Any) -> list[Operation]:
    # Iterating over blocks would import the dialects' Python classes, which takes seconds.
    found: list[Operation] = []

    def visit_operation(operation: Operation) -> Any:
        found.append(operation)
        return action if len(found) > 1 else ir.WalkResult.ADVANCE

    root.operation.walk(visit_operation, ir.WalkOrder.PRE_ORDER)
    return found[1:]
