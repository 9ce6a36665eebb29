"""Evaluate a program's IR from any early phase, on arrays in the program's signature."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from mmacheck.frontend.parameters import ParameterArchives, parse_parameter_key
from mmacheck.model import ELEMENT_TYPES, Program
from mmacheck.numerics.formats import Array
from mmacheck.reference.interpreter.constants import from_array
from mmacheck.reference.interpreter.evaluation import Evaluation
from mmacheck.reference.interpreter.operations import Op, ParsedModule
from mmacheck.reference.interpreter.values import IntervalTensor


def load_module(text: str | bytes, program: Program) -> ParsedModule:
    """Parse `text`, an IR of `program`, and bind its named parameters to their values."""
    module = ParsedModule(text, program.source)
    if program.parameters:
        archives = ParameterArchives(program.parameters)
        for symbol in (*module.initializers, *module.symbols.values()):
            for op in symbol.walk():
                if key := parse_parameter_key(op.mlir):
                    op.constant = archives.read_values(key).reshape(-1)
    return module


@dataclass
class ProgramEvaluation(Evaluation):
    """An evaluation that also accepts IREE's ABI, with transients and written arguments."""

    on_step: Callable[[], None] = lambda: None
    _stores: list[tuple[Any, IntervalTensor]] = field(default_factory=list)

    def evaluate_program(
        self, program: Program, arguments: Sequence[Array]
    ) -> list[IntervalTensor]:
        """Return a tensor for each of `program.results`."""
        pairs = zip(arguments, program.arguments, strict=True)
        tensors = [from_array(values, ELEMENT_TYPES[buffer.element]) for values, buffer in pairs]
        passed: list[Any] = list(tensors)
        parameter_count = len(self.module.get_function(program.entry).body.types)
        if program.transients and parameter_count > len(tensors):
            passed.insert(program.transients[0], None)
        results = self.evaluate_entry(program.entry, passed)
        if len(results) < len(program.results):
            stored = {id(storage): tensor for storage, tensor in self._stores}
            # Before the ABI phase, only an attribute says where a result is stored.
            contents = dict(enumerate(tensors))
            contents |= {index: results[number] for index, number in program.output_storage}
            results += [stored.get(id(tensors[n]), contents[n]) for n in program.written_arguments]
        return results

    def step(self, op: Op) -> None:
        if op.name == "hal.tensor.alias":
            [source], _, [storage], *_ = op.split_operands(tuple(op.operands))
            self._stores.append((self.scope[storage], self.scope[source]))
        super().step(op)
        self.on_step()
        # Only input generation reads these, and they grow with the depth of the program.
        self.constraints.clear()
