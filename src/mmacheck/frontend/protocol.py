"""The values and errors that pass between `ProgramReader` and its child process."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from mmacheck.model import Target
from mmacheck.toolchain.diagnostics import RejectedInputError

ONNX_ENTRY = "main"
"""The name of the function that an .onnx file becomes."""
MAX_SMALL_FILE_BYTES = 8 << 20
"""A larger file holds weights. Its program is not cached, and its IR is passed as bytecode."""


class UnparsableError(RejectedInputError):
    """The selected release cannot parse the file. Another release may."""


class UncallableError(Exception):
    """A function can be compiled, but not called and checked."""


@dataclass(frozen=True)
class FileSummary:
    functions: tuple[str, ...]
    """The public functions, or the exports of a dumped dispatch. Never empty."""
    target: Target | None = None
    """The target that is embedded in the file, as in a dumped dispatch."""
    is_dump: bool = False


@dataclass(frozen=True)
class SourceFile:
    content: bytes
    name: str
    """The file name to use in messages."""
    opt_command: tuple[str, ...] = ()
    """The `iree-opt` that parses `content`. Empty for the installed release's parser."""
    onnx_path: Path | None = None
    """The path of an ONNX model, which may keep its weights in other files beside it."""


@dataclass(frozen=True)
class Converter:
    """A compiler that converts Torch, ONNX, StableHLO and TOSA to linalg for the reference."""

    compiler: Path
    name: str
    opt_command: tuple[str, ...] = ()


@dataclass(frozen=True)
class ProgramRequest:
    """A function of `source` to build a `Program` from."""

    source: SourceFile
    function: str
    inputs: tuple[str, ...]
    converters: tuple[Converter, ...]
    """In order of preference: the installed release first, and the compiler under test last."""
    input_flags: tuple[str, ...]
    """The user's flags for IREE's input conversion, which change the program's semantics."""
    parameters: tuple[tuple[str, str], ...] = ()
    """The scope and the path of each parameter archive."""
    expected_outputs: tuple[str, ...] = ()


@dataclass(frozen=True)
class ReductionCandidate:
    """A program that `reduce` may test."""

    text: str
    function: str
    inputs: tuple[str, ...] = ()
    opt_command: tuple[str, ...] = ()
    """The `iree-opt` that parses `text`. Empty for the installed release's parser."""


class EditKind(StrEnum):
    """A way to simplify a function at one operation."""

    RETURN = "return"
    """Return the operation's results, and remove the operations after it."""
    START = "start"
    """Replace the results of this and all earlier operations with arguments."""
    ARGUMENT = "argument"
    """Replace the operation's results with arguments."""
    BYPASS = "bypass"
    """Replace the operation's result with one of its operands."""


@dataclass(frozen=True)
class Edit:
    kind: EditKind
    operation_index: int
    """The operation's index in a pre-order walk of the function."""
    operand_index: int = 0


@dataclass(frozen=True)
class AvailableEdits:
    """The simplifications that apply to a `ReductionCandidate`."""

    operations: tuple[str, ...]
    """The names of the compute ops, in program order."""
    edits: tuple[Edit, ...]
    """Sorted by `operation_index`."""
    sizes: tuple[int, ...]
    """The current size of each dimension group that can be reduced."""
    signature: str


@dataclass(frozen=True)
class PhaseResult:
    """The outcome of interpreting the IR after one compiler phase."""

    name: str
    is_correct: bool | None
    """None if the IR could not be interpreted."""
    message: str
