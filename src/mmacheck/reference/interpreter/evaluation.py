"""The state of one evaluation of a function, and the registry of op handlers."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mmacheck.model import ELEMENT_TYPES, ElementType, Target
from mmacheck.numerics.bounds import may_flush_subnormals, may_have_inexact_dot
from mmacheck.numerics.formats import Array, FloatFormat
from mmacheck.reference.interpreter import floats
from mmacheck.reference.interpreter.errors import (
    ConstraintKind,
    InputConstraint,
    InterpreterError,
    InvalidError,
    UnsupportedError,
)
from mmacheck.reference.interpreter.operations import Block, Op, ParsedModule, ValueId, ValueType
from mmacheck.reference.interpreter.values import (
    ArgumentDependencies,
    IntervalTensor,
    Shape,
    collect_dependencies,
    make_shape_only,
)

type Handler = Callable[..., Any]
"""Takes the evaluation, the op and its operands, and returns the result or a list of results."""
HANDLERS: dict[str, Handler] = {}
"""By op name, or by dialect name for the ops of that dialect that have no entry."""
_IGNORED: dict[str, frozenset[str]] = {}
"""By the same keys, the attributes and regions that cannot change an op's results."""

# Operand grouping, names, symbol and ABI metadata, and hints on placement, scheduling and inlining.
_METADATA = re.compile(
    r"operandSegmentSizes|sym_name|sym_visibility|function_type|(arg|res)_attrs|no_inline"
    r"|inlining_policy|affinity|compilation_info|lowering_config|translation_info|root_op"
    r"|name|nosideeffects|__\w+__|(iree|iree_\w+|flow|hal|stream|util|torch|onnx|tf|mhlo|jax|llvm)\..*"
)
_MAX_INFERRED_ELEMENTS = 256  # Shape inference computes smaller tensors, which may hold shapes.
_MAX_ITERATIONS = 1 << 17
_MAX_CALL_DEPTH = 64
_RETURN_SUFFIXES = ("return", "yield", "condition", "in_parallel")
# What a handler raises for operands or attributes that no known release has.
_DECODING_ERRORS = (AttributeError, LookupError, StopIteration, TypeError, ValueError)
_F16 = ELEMENT_TYPES["f16"]


def register_ops[F: Handler](*names: str, ignored: Iterable[str] = ()) -> Callable[[F], F]:
    """Register a handler for the ops `names`.

    An op is unsupported if it has an attribute, property or region ("region 1") that the handler
    does not read and that is not in `ignored`.
    """

    def register(handler: F) -> F:
        HANDLERS.update(dict.fromkeys(names, handler))
        _IGNORED.update(dict.fromkeys(names, frozenset(ignored)))
        return handler

    return register


class Branch(NamedTuple):
    """One arm of a conditional op, or the body of a loop."""

    op: Op
    label: str
    """Such as "then", "else" or "body"."""


class ReductionLocation(NamedTuple):
    """Identifies a sum: its op, and its index among the sums of that op."""

    op: Op
    part: int = 0


class SumFactor(NamedTuple):
    dependencies: ArgumentDependencies
    rows: int
    """The number of values of the factor in each reduction step."""


@dataclass
class SumInfo:
    length: int
    outputs: int
    element: ElementType
    factors: tuple[SumFactor, ...]
    is_normalized: bool = False
    """Whether the op bounds the sum's magnitude itself, as a softmax does."""
    is_probed: bool = True
    hardware_accumulator: FloatFormat | None = None
    """The format in which the target may accumulate, if that is not `element`."""
    operand_floors: tuple[float, ...] = (0, 0)
    """For each factor, the magnitude that a matrix unit aligns its subnormals as."""
    flags: frozenset[str] = frozenset()
    """The fast-math and overflow flags of the addition and the multiplication."""
    magnitude: float = 0
    """The mean magnitude of the results, or 0 after shape inference."""

    @property
    def limits(self) -> FloatFormat:
        return self.hardware_accumulator or FloatFormat.from_element(self.element)

    @property
    def dependencies(self) -> ArgumentDependencies:
        return ArgumentDependencies().union(*(factor.dependencies for factor in self.factors))


@dataclass
class Evaluation:
    module: ParsedModule
    is_shape_inference: bool = False
    """Whether to compute only shapes and small tensors."""
    target: Target | None = None
    """The target whose matrix units and subnormal flushing the bounds allow for."""
    faulty_sum: ReductionLocation | None = None
    """The sum into which an error of one term is injected, to measure fault sensitivity."""
    ignores_exceptions: bool = False
    """Whether a NaN or an infinity that finite operands give is unbounded instead of required.

    The search for ordinary inputs sets it, so that it moves away from such results.
    """

    branches: dict[Branch, ArgumentDependencies] = field(default_factory=dict)
    """The branches that were taken, with the dependencies of their conditions."""
    untaken_branches: dict[Branch, ArgumentDependencies] = field(default_factory=dict)
    """The other branches of the ops that were reached."""
    masked_rows: dict[Op, tuple[int, ...]] = field(default_factory=dict)
    """For each attention op that has a fully masked row, the index of the first."""
    sums: dict[ReductionLocation, SumInfo] = field(default_factory=dict)
    constraints: list[InputConstraint] = field(default_factory=list)
    extremes: dict[int, ArgumentDependencies] = field(default_factory=dict)
    """The dependencies of each maximum (key -1) and minimum (key 1). The key is the rare sign."""
    steps_per_extreme: float = 0
    """The largest ratio of such a reduction's length to its number of results."""
    integer_rounded: ArgumentDependencies = frozenset()
    """The arguments that feed a rounding to integers, which hides terms far below 1."""
    peak_elements: int = 0
    """The most tensor elements that were live at once during shape inference."""
    checks_passed: int = 0
    control_dependencies: ArgumentDependencies = frozenset()
    """The arguments whose values were used as sizes, offsets or conditions."""
    has_guessed: bool = False
    """Whether shape inference used a shape-only value, so that later sizes may be wrong."""
    last_comparison: tuple[int, int] = (0, 0)
    """The operands of the last integer comparison, which a failed assertion reports."""
    active_lanes: Array | None = None
    """In a branch that only some of the current iterations take, a mask of those that do."""
    indices: Sequence[Array] = ()
    """The index grid of the loop nest whose body is being evaluated."""
    scope: dict[ValueId, Any] = field(default_factory=dict)
    globals: dict[str, Any] = field(default_factory=dict)
    _callers: list[dict[ValueId, Any]] = field(default_factory=list)
    _iterations: int = 0

    @property
    def has_inexact_dot(self) -> bool:
        return self.target is not None and may_have_inexact_dot(self.target)

    @property
    def is_speculating(self) -> bool:
        return self.active_lanes is not None

    @cached_property
    def flushes_f16(self) -> bool:
        """Whether the target may flush f16 subnormals. `floats` handles the other types."""
        return self.may_flush(_F16)

    def may_flush(self, element: ElementType) -> bool:
        return may_flush_subnormals(self.target, element)

    def flush_operand(self, tensor: IntervalTensor) -> IntervalTensor:
        """Return `tensor`, with zero allowed for its f16 subnormals if the target flushes them."""
        is_flushed = self.flushes_f16 and tensor.element == _F16
        return floats.allow_flush_to_zero(tensor) if is_flushed else tensor

    def record_branches(
        self, op: Op, is_taken: Mapping[str, bool], *conditions: IntervalTensor
    ) -> None:
        """Record which branches of `op` this execution of it takes, by label."""
        if any(each.is_shape_only for each in conditions):
            return
        dependencies = collect_dependencies(*conditions)
        for label, taken in is_taken.items():
            branch = Branch(op, label)
            if taken:
                self.branches[branch] = dependencies
                self.untaken_branches.pop(branch, None)
            elif branch not in self.branches:
                self.untaken_branches[branch] = dependencies

    def reject_unread(self, op: Op) -> None:
        """Raise UnsupportedError if `op` has an attribute, property or region that was not read.

        Call it after `op` is evaluated. Shape inference reads too little for this check.
        """
        if op.is_verified or self.is_shape_inference:
            return
        ignored = _IGNORED.get(op.name, _IGNORED.get(op.name.partition(".")[0], ()))
        for name in op.find_unread():
            if name not in ignored and not _METADATA.fullmatch(name):
                error = UnsupportedError(
                    f"has `{name}`, which the interpreter does not model; remove it if it does"
                    " not affect the results"
                )
                error.location = self.module.format_location(op)
                raise error
        op.is_verified = True

    def evaluate_entry(
        self, entry: str, arguments: Sequence[IntervalTensor]
    ) -> list[IntervalTensor]:
        with np.errstate(all="ignore"):
            for initializer in self.module.initializers:
                self.call(initializer, [])
            return self.call(self.module.get_function(entry), arguments)

    def call(self, function: Op, arguments: Sequence[Any]) -> list[Any]:
        if len(self._callers) > _MAX_CALL_DEPTH:
            raise UnsupportedError(f"exceeds the maximum call depth of {_MAX_CALL_DEPTH}")
        self._callers.append(self.scope)
        self.scope = {}
        results = self.evaluate_block(function.body, arguments)
        self.scope = self._callers.pop()
        return results

    def evaluate_block(self, block: Block, arguments: Iterable[Any] = ()) -> list[Any]:
        """Evaluate `block` and its successors. Return the operands of the last terminator."""
        while True:
            self.scope.update(zip(block.arguments, arguments, strict=False))
            *ops, end = block.ops
            for op in ops:
                self.step(op)
                for name in op.last_reads:
                    del self.scope[name]
            arguments = [self.scope[name] for name in end.operands]
            if end.name.endswith(_RETURN_SUFFIXES):
                if not end.regions:
                    self.reject_unread(end)
                return arguments
            with self._locate_errors(end):
                block, arguments = self._take_branch(block, arguments)
            self.reject_unread(end)

    def _take_branch(self, block: Block, operands: list[Any]) -> tuple[Block, list[Any]]:
        self.count_iteration()
        end = block.ops[-1]
        if end.name == "cf.br":
            return block.successors[0], operands
        if end.name != "cf.cond_br":
            reject_op()
        [condition], *passed = end.split_operands(tuple(operands))
        which = 0 if self.read_integer(condition) else 1
        end.mark_read("branch_weights")
        self.record_branches(end, {"true": which == 0, "false": which == 1}, condition)
        return block.successors[which], passed[which]

    @contextmanager
    def _locate_errors(self, op: Op) -> Iterator[None]:
        try:
            yield
        except InterpreterError as error:
            error.location = error.location or self.module.format_location(op)
            raise
        except _DECODING_ERRORS as cause:
            unsupported = UnsupportedError(
                f"has operands or attributes that the interpreter cannot decode ({cause!r})"
            )
            unsupported.location = self.module.format_location(op)
            raise unsupported from cause

    def step(self, op: Op) -> None:
        operands = [self.scope[name] for name in op.operands]
        with self._locate_errors(op):
            handler = HANDLERS.get(op.name) or HANDLERS.get(op.name.partition(".")[0], reject_op)
            output = handler(self, op, *operands)
            results = output if isinstance(output, list) else [output]
            for name, value_type, result in zip(op.results, op.types, results, strict=False):
                if value_type.shape is not None:
                    self.require_shape(result.shape, value_type.shape)
                if isinstance(result, IntervalTensor) and result.dependencies is None:
                    result.dependencies = collect_dependencies(*operands)
                self.scope[name] = result
            self.reject_unread(op)
        if self.is_shape_inference:
            self.peak_elements = max(self.peak_elements, self._count_live_elements())

    def record_extremum(
        self, rare_sign: int, dependencies: ArgumentDependencies, steps: float = 0
    ) -> None:
        self.extremes[rare_sign] = self.extremes.get(rare_sign, dependencies) | dependencies
        self.steps_per_extreme = max(self.steps_per_extreme, steps)

    def count_iteration(self) -> None:
        """Count one sequential iteration. Raise UnsupportedError above `_MAX_ITERATIONS`."""
        self._iterations += 1
        if self._iterations > _MAX_ITERATIONS:
            raise UnsupportedError(
                f"needs more than {_MAX_ITERATIONS} sequential iterations; use smaller sizes"
            )

    def is_skipped(self, shape: Iterable[int], *operands: IntervalTensor) -> bool:
        """Return whether a result of `shape` that is computed from `operands` stays shape-only."""
        is_large = (
            self.is_shape_inference and np.prod(list(shape), dtype=float) > _MAX_INFERRED_ELEMENTS
        )
        return bool(is_large) or any(each.is_shape_only for each in operands)

    def fill_tensor(self, shape: Sequence[int], filler: IntervalTensor) -> IntervalTensor:
        if self.is_skipped(shape, filler):
            return make_shape_only(shape, filler.element, filler.dependencies)
        return filler.broadcast(shape)

    def read_integer(self, tensor: IntervalTensor) -> int:
        """Return `tensor` as a size, an offset or a condition. A shape-only value reads as 0."""
        if tensor.value.size != 1:
            raise UnsupportedError(
                "has a size or bound that varies within a loop nest, which is not supported"
            )
        if tensor.bound_or_zero.any() or (tensor.undefined is not None and tensor.undefined.any()):
            raise UnsupportedError(
                "has a size or condition that depends on rounding or on an undefined value"
            )
        self.control_dependencies |= collect_dependencies(tensor)
        self.has_guessed |= tensor.is_shape_only
        return int(tensor.value.item())

    def read_mixed_list(
        self, static: Sequence[int | None], dynamic: Iterable[IntervalTensor]
    ) -> list[int]:
        """Return `static` with each dynamic entry replaced by the next value of `dynamic`."""
        rest = iter(dynamic)
        is_dynamic = (None, -(1 << 63))
        return [
            self.read_integer(next(rest)) if each in is_dynamic else each or 0 for each in static
        ]

    def resolve_shape(self, value_type: ValueType, dynamic: Iterable[IntervalTensor]) -> Shape:
        sizes = self.read_mixed_list(value_type.shape or (), dynamic)
        for size in sizes:
            self.require(size >= 0, f"has the negative size {size}", size, 1)
        return tuple(sizes)

    def require(self, holds: bool, message: str, actual: int, expected: int) -> None:
        if not holds:
            raise InvalidError(
                message,
                actual,
                expected,
                InputConstraint(ConstraintKind.INDEX, self.control_dependencies),
            )
        self.checks_passed += 1

    def require_shape(self, shape: Sequence[int], expected_shape: Sequence[int | None]) -> None:
        if len(shape) != len(expected_shape):
            raise UnsupportedError(f"has rank {len(shape)} where {len(expected_shape)} is needed")
        for actual, expected in zip(shape, expected_shape, strict=True):
            if expected is not None:
                self.require(
                    actual == expected,
                    f"has a size of {actual} where {expected} is needed",
                    actual,
                    expected,
                )

    def _count_live_elements(self) -> int:
        scopes: list[dict[Any, Any]] = [self.scope, self.globals, *self._callers]
        live = {id(each): each for scope in scopes for each in scope.values()}
        return sum(each.value.size for each in live.values() if isinstance(each, IntervalTensor))


def reject_op(*_: object) -> None:
    raise UnsupportedError("is not supported by the interpreter; docs/interpreter.md lists the ops")
