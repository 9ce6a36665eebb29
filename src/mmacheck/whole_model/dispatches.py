"""Interpret the host code after `flow`, and run and check each dispatch on the device."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mmacheck.comparison.buffers import RawTensor
from mmacheck.comparison.outputs import compare_outputs
from mmacheck.comparison.programs import InterpretedTensor
from mmacheck.model import (
    ELEMENT_TYPES,
    Buffer,
    DispatchResult,
    FailureStage,
    Outcome,
    Program,
    Status,
    Target,
)
from mmacheck.numerics.formats import Array, decode_buffer, encode_buffer, get_dtype
from mmacheck.reference.interpreter.constants import from_array
from mmacheck.reference.interpreter.errors import InterpreterError, InvalidError
from mmacheck.reference.interpreter.evaluation import Evaluation
from mmacheck.reference.interpreter.intervals import round_to_element
from mmacheck.reference.interpreter.operations import Op, ParsedModule, ValueId
from mmacheck.reference.interpreter.values import IntervalTensor, get_wide_dtype
from mmacheck.runtime.session import Call, CallFailed, CallResult
from mmacheck.test_vectors.sensitivity import find_loose_bounds
from mmacheck.whole_model.dispatch_module import DispatchCall, DispatchModule, DispatchSite
from mmacheck.whole_model.evaluation import ProgramEvaluation
from mmacheck.whole_model.rounding import MAX_UNCHECKED_FRACTION, RandomEvaluation, RoundingSpread
from mmacheck.whole_model.tasks import DISPATCH_DIRECTORY, DISPATCH_ENTRY, DISPATCH_FILE

_MAX_ERROR_RATIO = 1e9  # JSON has no infinity.


class DispatchesStopped(Exception):
    """No later dispatch can be checked. The last entry of `DispatchChecker.outcomes` says why."""


@dataclass(frozen=True)
class DispatchOutcome:
    name: str
    outcome: Outcome
    error_ratio: float | None = None
    note: str = ""

    def to_result(self) -> DispatchResult:
        message = "; ".join(filter(None, (self.outcome.message, self.note)))
        return DispatchResult(self.name, self.outcome.status, message, self.error_ratio)


class DispatchChecker(ProgramEvaluation):
    """Evaluates `flow`, with the device's results in place of each dispatch's.

    `run_call` gets a dispatch's name, and calls a function of the compiled `dispatches`. With
    `dump_directory`, the check stops at the first failing dispatch, and leaves it there as a
    program with its operands.
    """

    def __init__(
        self,
        flow: ParsedModule,
        target: Target,
        dispatches: DispatchModule,
        run_call: Callable[[str, Call], CallResult],
        dump_directory: Path | None = None,
    ) -> None:
        super().__init__(flow, target=target)
        self._dispatches, self._run_call = dispatches, run_call
        self._dump_directory = dump_directory
        self._scalars: dict[ValueId, IntervalTensor] = {}
        self.outcomes: list[DispatchOutcome] = []
        """In execution order."""
        self.non_finite_note = ""
        """Names the first dispatch that turns finite operands into NaN or infinity."""

    def step(self, op: Op) -> None:
        # The roots of a dispatch's scalar arithmetic may be dead by the time that it runs.
        operands = {value: self.scope[value] for value in op.operands}
        self._scalars |= {v: each for v, each in operands.items() if _is_scalar(each)}
        if site := self._dispatches.sites.get(op):
            self.scope.update(zip(op.results, self._check_site(op, site, operands), strict=True))
        else:
            super().step(op)

    def _check_site(
        self, op: Op, site: DispatchSite, operands: dict[ValueId, IntervalTensor]
    ) -> list[IntervalTensor]:
        """Record the outcome of one dispatch, and return the values for the ones after it."""
        available = self._scalars | operands
        stored = {value: _get_stored_values(available[value]) for value in site.operands}
        arguments = list(stored.values())
        scope = {value: _load_operand(each) for value, each in operands.items()}
        expected, gap = None, ""
        try:
            expected = _evaluate_op(Evaluation(self.module, target=self.target), op, scope)
        except InvalidError as error:  # The device would access memory out of bounds.
            outcome = make_unsupported(f"its operands are invalid: {error}")
            self.outcomes.append(DispatchOutcome(site.name, outcome))
            raise DispatchesStopped from None
        except InterpreterError as error:
            gap = str(error)

        actual, ratio, note = None, None, ""
        dump = self._dump_directory and self._dump_directory / DISPATCH_DIRECTORY
        if dump:  # Before the call, which may end the process.
            _write_dispatch(dump, site, arguments)
        try:
            result = self._run_call(site.name, _create_call(self._dispatches.calls[op], stored))
        except CallFailed as failure:
            outcome = failure.outcome
        else:
            outputs = [RawTensor(*each) for each in result.outputs]
            if expected is None:
                outcome, actual = make_unsupported(gap), decode_outputs(outputs, site.results)
            elif mismatch := compare_outputs(outputs, _describe_results(expected, site)):
                outcome = mismatch
                if not mismatch.cause:  # The shapes are correct.
                    actual = decode_outputs(outputs, site.results)
                    ratio = _compute_error_ratio(actual, expected)
            else:
                actual = decode_outputs(outputs, site.results)
                outcome, ratio = self._check_tightness(op, scope, actual, expected)
            if actual and not self.non_finite_note:
                note = _describe_non_finite(site, outcome, arguments, actual)
                self.non_finite_note = note
            if result.hazards and outcome.status is not Status.MISMATCH:
                outcome = Outcome(Status.HAZARD, next(iter(result.hazards)), FailureStage.RUNTIME)
        self.outcomes.append(DispatchOutcome(site.name, outcome, ratio, note))

        is_wrong = outcome.status.is_failure and outcome.status is not Status.UNSUPPORTED
        if dump and is_wrong:
            raise DispatchesStopped
        if dump:
            shutil.rmtree(dump)
        if outcome.status in (Status.RUNTIME_ERROR, Status.TIMEOUT) or not (actual or expected):
            raise DispatchesStopped
        if expected and (actual is None or outcome.status is Status.MISMATCH):
            # Wrong values would make later dispatches overflow or index out of bounds.
            actual = [np.asarray(round_to_element(each)) for each in expected]
        masks = [each.undefined for each in expected] if expected else [None] * len(op.results)
        return [
            IntervalTensor(values, value_type.element, undefined=mask, dependencies=frozenset())
            for values, value_type, mask in zip(actual or (), op.types, masks, strict=True)
        ]

    def _check_tightness(
        self,
        op: Op,
        scope: dict[ValueId, IntervalTensor],
        actual: Sequence[Array],
        expected: Sequence[IntervalTensor],
    ) -> tuple[Outcome, float]:
        """Return the outcome and error ratio of `actual`, which is within the worst-case bound."""
        ratio = _compute_error_ratio(actual, expected)
        if not any(map(_is_loose, expected)):
            return Outcome(Status.PASS), ratio

        def evaluate(generator: np.random.Generator | None) -> list[IntervalTensor]:
            evaluation = RandomEvaluation(self.module, target=self.target, generator=generator)
            return _evaluate_op(evaluation, op, scope)

        spread = RoundingSpread(evaluate)
        deviation = spread.compare_values(actual)
        if gap := spread.find_gap() or (str(deviation) if deviation.ratio > 1 else ""):
            return make_unsupported(f"the error bound is too loose, and {gap}"), ratio
        return Outcome(Status.PASS, "checked against random rounding"), deviation.ratio


def _describe_non_finite(
    site: DispatchSite, outcome: Outcome, arguments: Sequence[Array], actual: Sequence[Array]
) -> str:
    """Return a note if the dispatch produced NaN, or infinity from finite operands."""
    has_nan = any(np.isnan(each).any() for each in actual)
    has_infinity = any(np.isinf(each).any() for each in actual)
    # An attention mask holds infinities, which a dispatch may only pass on.
    if not has_nan and (not has_infinity or any(np.isinf(each).any() for each in arguments)):
        return ""
    is_wrong = outcome.status is Status.MISMATCH
    cause = "its values are wrong" if is_wrong else "the program itself produces it"
    return f"{'NaN' if has_nan else 'infinity'} first appears in {site.name}, and {cause}"


def decode_outputs(outputs: Sequence[RawTensor], buffers: Sequence[Buffer]) -> list[Array]:
    """Return `outputs` in the interpreter's wide dtypes."""
    return [
        widen_values(decode_buffer(output.data, buffer, tuple(output.shape)), buffer)
        for output, buffer in zip(outputs, buffers, strict=True)
    ]


def widen_values(values: Array, buffer: Buffer) -> Array:
    element = ELEMENT_TYPES[buffer.element]
    if element.is_float:
        with np.errstate(invalid="ignore"):
            return values.astype(get_wide_dtype(element))
    return from_array(values, element).value


def _is_scalar(value: Any) -> bool:
    return isinstance(value, IntervalTensor) and value.shape == ()


def _is_loose(tensor: IntervalTensor) -> bool:
    loose_count = int(np.count_nonzero(find_loose_bounds(tensor)))
    return loose_count > MAX_UNCHECKED_FRACTION * tensor.value.size


def _get_stored_values(tensor: IntervalTensor) -> Array:
    """Return the values in memory. Only the host's own arithmetic leaves a tensor unrounded."""
    return tensor.value if tensor.error_bound is None else np.asarray(round_to_element(tensor))


def _load_operand(tensor: IntervalTensor) -> IntervalTensor:
    """Return `tensor` as a kernel reads it from memory, which may flush subnormals."""
    loaded = from_array(_get_stored_values(tensor), tensor.element)
    return replace(loaded, undefined=tensor.undefined)


def _evaluate_op(
    evaluation: Evaluation, op: Op, operands: dict[ValueId, IntervalTensor]
) -> list[IntervalTensor]:
    evaluation.scope = dict(operands)
    evaluation.step(op)
    return [evaluation.scope[value] for value in op.results]


def _describe_results(
    expected: Sequence[IntervalTensor], site: DispatchSite
) -> list[InterpretedTensor]:
    return list(map(InterpretedTensor, expected, site.results))


def _create_call(call: DispatchCall, stored: Mapping[ValueId, Array]) -> Call:
    entry, site, selector = call
    arguments = [stored[value] for value in site.operands]
    arguments += [] if selector is None else [np.array(selector)]
    pairs = zip(site.arguments, arguments, strict=True)
    buffers = tuple(replace(buffer, shape=values.shape) for buffer, values in pairs)
    inputs = list(map(encode_buffer, arguments, buffers))
    return Call(Program("", entry, buffers, tuple(site.results)), inputs)


def make_unsupported(message: str) -> Outcome:
    return Outcome(Status.UNSUPPORTED, message, FailureStage.VALUES)


def _compute_error_ratio(actual: Sequence[Array], expected: Sequence[IntervalTensor]) -> float:
    """Return the largest ratio of an element's error to its bound."""
    largest = 0.0
    for values, tensor in zip(actual, expected, strict=True):
        is_exempt = (values == tensor.value) | np.isinf(tensor.bound_or_zero)
        is_exempt |= np.isnan(values) & np.isnan(tensor.value)
        is_exempt |= False if tensor.undefined is None else tensor.undefined
        ratios = np.asarray(np.abs(values * 1.0 - tensor.value) / tensor.bound_or_zero)[~is_exempt]
        largest = max(largest, float(np.nan_to_num(ratios, nan=np.inf).max(initial=0)))
    return min(largest, _MAX_ERROR_RATIO)


def _write_dispatch(directory: Path, site: DispatchSite, arguments: Sequence[Array]) -> None:
    """Write the dispatch as a program of its own, and each tensor operand as a .npy file."""
    directory.mkdir(parents=True, exist_ok=True)
    constants = {}
    for index, (buffer, values) in enumerate(zip(site.arguments, arguments, strict=True)):
        element = ELEMENT_TYPES[buffer.element]
        if buffer.is_scalar and not element.is_float and element.bits > 1:
            constants[index] = str(values.item())
        else:
            np.save(directory / f"operand{index:03}.npy", values.astype(get_dtype(element)))
    text = site.emit_executable() + site.emit_function(DISPATCH_ENTRY, constants)
    (directory / DISPATCH_FILE).write_text(text)
