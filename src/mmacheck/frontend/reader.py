"""Read users' files in a child process, so that a parser crash does not end the run."""

import hashlib
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, Self, cast

import mmacheck
from mmacheck.codegen import get_target_flags
from mmacheck.frontend import tasks
from mmacheck.frontend.protocol import (
    MAX_SMALL_FILE_BYTES,
    ONNX_ENTRY,
    Converter,
    FileSummary,
    ProgramRequest,
    SourceFile,
    UnparsableError,
)
from mmacheck.model import DEFAULT_TIMEOUT, FileCase, Program, Target, UsageError
from mmacheck.runtime.pool import Worker, WorkerFailed
from mmacheck.test_vectors.npy_header import list_untyped_input_warnings
from mmacheck.toolchain import Toolchain, compute_digest, find_toolchain, query_target
from mmacheck.toolchain.identity import compute_file_digest
from mmacheck.toolchain.store import get_or_compute

_HASHED_PACKAGES = ("frontend", "reference", "test_vectors", "numerics", "mlir")
_INPUT_FLAGS = ("iree-input-", "iree-torch-", "iree-stablehlo-")


class _UncacheableResult(Exception):
    """Carries a result out of `get_or_compute` without storing it."""


class ProgramReader:
    """A thread-safe, caching reader. The child process starts on the first cache miss."""

    def __init__(self, toolchain: Toolchain) -> None:
        self._toolchain = toolchain
        self._worker: Worker | None = None
        self._lock = threading.RLock()
        self._results: dict[str, Any] = {}
        self._warned: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if worker := self._worker:
            worker.kill()  # A thread that is waiting for the child then releases the lock.
            with self._lock:
                self._worker = None
                worker.close()

    def read_summary(self, path: str | Path) -> FileSummary:
        return self._get_summary(self._read_source(path, str(path)))

    def read_program(self, case: FileCase, flags: Sequence[str] = ()) -> Program:
        """Return the program of `case`. `flags` are the compiler flags that the run adds to the
        case's."""
        request = self.create_request(case, flags)
        embedded = self._get_summary(request.source).target
        if embedded and not self._is_same_target(embedded, case.target):
            raise UsageError(
                f"{case.file} was dumped for {embedded}, "
                f"and cannot be compiled for {case.target}; leave out the target"
            )
        digests = [_hash_input_file(path) for path in case.files.values()]
        options = (case.inputs, case.parameters, case.expected_outputs)
        key = (case.function, options, digests, request.input_flags)
        task = partial(tasks.create_program, request)
        program = self._get_cached(request.source, Program, task, key)
        for warning in {
            *list_untyped_input_warnings(case.inputs, program.arguments)
        } - self._warned:
            self._warned.add(warning)
            print(f"warning: {warning}", file=sys.stderr)
        return replace(program, source=case.file)

    def create_request(self, case: FileCase, flags: Sequence[str] = ()) -> ProgramRequest:
        all_flags = (*case.flags.flags, *flags)
        input_flags = tuple(f for f in all_flags if f.lstrip("-").startswith(_INPUT_FLAGS))
        # The compiler under test supplies its own reference only if the installed one cannot.
        toolchains = [find_toolchain(), *([self._toolchain] if self._toolchain.choice else [])]
        converters = tuple(
            Converter(each.compiler, f"IREE {each.compiler_version}", _get_opt_command(each))
            for each in toolchains
        )
        source = self._read_source(case.path, case.file)
        archives = tuple((s, path) for s, _, path in (p.partition("=") for p in case.parameters))
        return ProgramRequest(
            source,
            case.function,
            case.inputs,
            converters,
            input_flags,
            archives,
            case.expected_outputs,
        )

    def run_task[T](self, task: Callable[[], T], name: str, timeout: float = DEFAULT_TIMEOUT) -> T:
        """Return the result of `task`, run in the child process. Errors refer to the file as
        `name`."""
        release = f"IREE {self._toolchain.compiler_version}"
        with self._lock:
            if not (self._worker and self._worker.is_alive):
                self.close()
                self._worker = Worker()
            try:
                result = self._worker.call(partial(tasks.run_task, task), timeout=timeout)
            except WorkerFailed as error:
                self._worker.kill()
                raise UsageError(f"{name}: cannot read it with {release}: {error}") from None
        if isinstance(result, UnparsableError):
            raise UnparsableError(
                f"{result}\n{release} cannot parse {name}; "
                "if it was written for another release, select that release with --iree"
            )
        if isinstance(result, UsageError):
            raise result
        return result

    def _read_source(self, path: str | Path, name: str) -> SourceFile:
        path, opt_command = Path(path), _get_opt_command(self._toolchain)
        try:
            if path.suffix.lower() == ".onnx":  # The importer reads it, so a digest will do.
                return SourceFile(_hash_input_file(path).encode(), name, opt_command, path)
            return SourceFile(path.read_bytes(), name, opt_command)
        except OSError as error:
            raise UsageError(f"cannot read {name}: {error.strerror}") from None

    def _get_summary(self, source: SourceFile) -> FileSummary:
        if source.onnx_path:
            return FileSummary((ONNX_ENTRY,))
        return self._get_cached(source, FileSummary, partial(tasks.summarize_source, source))

    def _is_same_target(self, embedded: Target, requested: Target) -> bool:
        """Return whether both targets are the same chip. `requested` may be a product name such as
        mi300x."""
        if embedded == requested or embedded.backend is not requested.backend or not embedded.chip:
            return embedded == requested
        info = query_target(self._toolchain, get_target_flags(requested, self._toolchain.release))
        return info is not None and info.arch == embedded.chip

    def _get_cached[T](
        self,
        source: SourceFile,
        result_type: type[T],
        task: Callable[[], T],
        key_parts: object = (),
    ) -> T:
        def compute_result() -> T:
            result = self.run_task(task, source.name, 2 * DEFAULT_TIMEOUT)
            # `unsupported` contains the file name, and its cause may be transient.
            if isinstance(result, Program) and (result.unsupported or result.reference_bytecode):
                raise _UncacheableResult(result)
            return result

        content = hashlib.sha256(source.content).hexdigest()
        key = compute_digest(
            result_type.__name__,
            _hash_frontend_sources(),
            self._toolchain.identity,
            content,
            key_parts,
        )
        is_cacheable = self._toolchain.code.is_complete and not source.onnx_path
        is_cacheable = is_cacheable and len(source.content) <= MAX_SMALL_FILE_BYTES
        with self._lock:
            result: T | None = self._results.get(key)
            try:
                result = result or (
                    get_or_compute(key, result_type, compute_result)
                    if is_cacheable
                    else compute_result()
                )
            except _UncacheableResult as uncacheable:
                return cast("T", uncacheable.args[0])
            self._results[key] = result
        return result


def _get_opt_command(toolchain: Toolchain) -> tuple[str, ...]:
    """Return the `iree-opt` of `toolchain`, or () if the installed bindings parse its files."""
    if not toolchain.choice or toolchain.opt_command == find_toolchain().opt_command:
        return ()
    return toolchain.opt_command or ()


def _hash_input_file(path: Path) -> str:
    try:
        return compute_file_digest(path)
    except OSError as error:
        raise UsageError(f"cannot read the input {path}: {error.strerror}") from None


@cache
def _hash_frontend_sources() -> str:
    """Return a digest of the code that builds programs, and of the installed release."""
    root = Path(mmacheck.__file__).parent
    packages = [sorted((root / name).rglob("*.py")) for name in _HASHED_PACKAGES]
    assert all(packages), f"one of {_HASHED_PACKAGES} has no source files"
    files = [file for package in packages for file in package]
    code = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    return compute_digest(code, find_toolchain().identity)
