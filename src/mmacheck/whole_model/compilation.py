"""The forms of a program that the model check needs, each compiled on first use."""

from functools import cached_property
from pathlib import Path

from mmacheck.frontend.phases import (
    PhaseError,
    compile_to_bytecode,
    compile_to_phase,
    run_compiler,
)
from mmacheck.frontend.protocol import UncallableError
from mmacheck.mlir.generic_form import normalize_generic_form
from mmacheck.mlir.parsing import ParseError
from mmacheck.model import DEFAULT_TIMEOUT
from mmacheck.reference.interpreter.errors import InterpreterError
from mmacheck.reference.interpreter.operations import ParsedModule
from mmacheck.runtime.deadline import Deadline
from mmacheck.runtime.jobs import Job
from mmacheck.toolchain import find_toolchain
from mmacheck.whole_model.dispatch_module import DispatchModule
from mmacheck.whole_model.evaluation import load_module

CHECK_ERRORS = (InterpreterError, ParseError, PhaseError, UncallableError)
"""What can prevent a check without being a wrong result."""


class ModelCompiler:
    """Compiles the program of `job`. The time does not count against `deadline`."""

    def __init__(self, job: Job, deadline: Deadline) -> None:
        self._job, self._program, self._deadline = job, job.program, deadline
        self._flags = [each for each in job.flags if "compile-from" not in each]
        self._timeout = job.timeout or DEFAULT_TIMEOUT

    @cached_property
    def source(self) -> ParsedModule:
        """The reference IR."""
        program = self._program
        return load_module(program.reference_bytecode or program.reference_ir, program)

    @cached_property
    def flow(self) -> ParsedModule:
        return self.compile_phase("flow")

    @cached_property
    def dispatches(self) -> DispatchModule:
        return DispatchModule(self.flow)

    def compile_phase(self, phase: str) -> ParsedModule:
        compiler, program = self._job.compiler, self._program
        assert compiler
        arguments = phase, program.text, compiler, self._flags, self._timeout
        with self._deadline.pause():
            if program.reference_bytecode and compiler == find_toolchain().compiler:
                return load_module(compile_to_bytecode(*arguments), program)
            return load_module(normalize_generic_form(compile_to_phase(*arguments)), program)

    def compile_dispatches(self, vmfb: Path) -> None:
        """Write the module of `dispatches` to `vmfb`, unless there are none."""
        assert self._job.compiler
        if self.dispatches.sites:
            with self._deadline.pause():
                text = self.dispatches.text
                run_compiler(self._job.compiler, text, self._flags, vmfb, self._timeout)
