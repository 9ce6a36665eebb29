"""Compile a program to an early phase, and check that the IR still computes the same results."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from mmacheck.frontend import abi
from mmacheck.frontend.protocol import PhaseResult, UncallableError
from mmacheck.mlir.editing import get_functions, print_reference
from mmacheck.mlir.generic_form import normalize_generic_form
from mmacheck.mlir.parsing import GENERIC_FORM_FLAGS, parse_module
from mmacheck.model import DEFAULT_TIMEOUT, Case, Program
from mmacheck.test_vectors import generate_interpreted_vectors
from mmacheck.toolchain import diagnostics
from mmacheck.toolchain.process import ProcessGroup

EARLY_PHASES = ("input", "preprocessing", "global-optimization", "dispatch-creation", "flow")
"""The phases whose output is on tensors. Streams, buffers and code generation follow."""


class PhaseError(Exception):
    """`iree-compile --compile-to` failed."""


class UnknownPhaseError(PhaseError):
    """The release does not have the requested phase."""


def run_compiler(
    compiler: Path, text: str | bytes, flags: Sequence[str], output: Path, timeout: float
) -> None:
    """Compile `text` to the file `output`, using its directory. Raise `PhaseError` on failure."""
    source = output.with_name("case.mlir")
    source.write_bytes(text.encode() if isinstance(text, str) else text)
    command = [str(compiler), str(source), *flags, "--mlir-disable-threading", "-o", str(output)]
    process = ProcessGroup().run(command, output.with_name("log"), timeout)
    if process.code is None:
        raise PhaseError(f"iree-compile did not finish within {timeout:g} s")
    if process.code != 0 or not output.is_file():
        failure = diagnostics.classify_failure(process.code, process.log)
        is_unknown = "--compile-to" in failure.rejected_flags
        raise (UnknownPhaseError if is_unknown else PhaseError)(failure.outcome.message)


def compile_to_phase(
    phase: str, text: str, compiler: Path, flags: Sequence[str], timeout: float = DEFAULT_TIMEOUT
) -> str:
    """Return the IR of `text` after `phase`, in generic form with the locations of `text`."""
    with _run_to_phase(phase, text, compiler, [*flags, *GENERIC_FORM_FLAGS], timeout) as output:
        # The parser names the text that it is given "-".
        return output.read_text(encoding="utf-8").replace(f'"{output.parent}/case.mlir":', '"-":')


def compile_to_bytecode(
    phase: str,
    source: str | bytes,
    compiler: Path,
    flags: Sequence[str],
    timeout: float = DEFAULT_TIMEOUT,
) -> bytes:
    """Return the IR of `source` after `phase`. `compiler` must be the installed release's."""
    with _run_to_phase(phase, source, compiler, [*flags, "--emit-mlir-bytecode"], timeout) as path:
        return path.read_bytes()


@contextmanager
def _run_to_phase(
    phase: str, source: str | bytes, compiler: Path, flags: Sequence[str], timeout: float
) -> Iterator[Path]:
    """Yield a temporary file with the compiler's output."""
    with tempfile.TemporaryDirectory(prefix="mmacheck-") as directory:
        output = Path(directory, "phase.mlir")
        try:
            run_compiler(compiler, source, [*flags, f"--compile-to={phase}"], output, timeout)
        except PhaseError as error:
            raise type(error)(f"iree-compile --compile-to={phase} failed: {error}") from None
        yield output


def _convert_to_tensor_abi(text: str, program: Program) -> str:
    """Return a phase's output as reference IR, with the signature of `program.reference_ir`."""
    text = normalize_generic_form(text)
    if not program.written_arguments:
        return text
    module = parse_module(text)
    function = get_functions(module)[program.entry]
    if program.output_storage and abi.find_output_storage(function):  # It precedes the ABI phase.
        abi.remove_transients_argument(function)
        abi.return_output_storage(function, dict(program.output_storage))
    else:
        abi.unwrap_buffer_views(module, program.entry)
    return print_reference(module)


def compare_phases(
    case: Case, program: Program, compiler: Path, flags: Sequence[str]
) -> list[PhaseResult]:
    """Check each early phase that the release has, up to the first one whose IR is wrong."""
    phases = []
    for name in EARLY_PHASES:
        try:
            text = compile_to_phase(name, program.text, compiler, flags)
            text = _convert_to_tensor_abi(text, program)
        except UnknownPhaseError:
            continue
        except (PhaseError, UncallableError) as error:
            phases.append(PhaseResult(name, None, str(error)))
            continue
        phases.append(PhaseResult(name, *_compare_with_reference(case, program, text)))
        if phases[-1].is_correct is False:
            break
    return phases


def _compare_with_reference(case: Case, program: Program, text: str) -> tuple[bool | None, str]:
    """Return whether `text` agrees with the reference (None if unknown), and a message."""
    unchecked_reason = ""
    for vector in generate_interpreted_vectors(case, program):
        agrees, message = vector.compare_ir(text, program.entry)
        if agrees is False:
            return False, message
        unchecked_reason = unchecked_reason or message or vector.gap
    return None if unchecked_reason else True, unchecked_reason
