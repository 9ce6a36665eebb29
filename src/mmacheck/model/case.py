"""Case: the complete, immutable description of one test."""

import os
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePath
from typing import ClassVar, Self

from mmacheck.model.axes import KNOBS, Values, format_id, get_axis_values
from mmacheck.model.einsum import Einsum
from mmacheck.model.epilogues import AppliedStep, Epilogue, EpilogueInput
from mmacheck.model.expectations import Expectation
from mmacheck.model.flags import FlagSet
from mmacheck.model.operand import Operand
from mmacheck.model.producers import Producer
from mmacheck.model.schedule import Pin, Pipeline, RawSchedule, Schedule, TuningSpec
from mmacheck.model.shape import Accumulate, Form, Shape
from mmacheck.model.target import Target
from mmacheck.model.text import compute_short_digest, sanitize_name
from mmacheck.model.types import Types


@dataclass(frozen=True)
class Case:
    """A target, compiler flags and a source. Each kind of source is a subclass.

    The properties are the interface that the other layers use in place of a type test.
    """

    kind: ClassVar[str]
    is_generated: ClassVar[bool] = False
    """Whether mmacheck generates the MLIR from the values of the case's axes."""

    target: Target
    flags: FlagSet = field(default=FlagSet(), kw_only=True)
    tuning_spec: TuningSpec | None = field(default=None, kw_only=True)
    expect: tuple[Expectation, ...] = field(default=(), kw_only=True)
    """Requirements on the kernels and metrics. They are not part of the id."""

    @cached_property
    def id(self) -> str:
        """A stable name that is safe in a shell, a file name and `pytest -k`."""
        raise NotImplementedError

    @property
    def pin(self) -> Pin | None:
        return None

    @property
    def raw_schedule(self) -> RawSchedule | None:
        return None

    @property
    def schedule(self) -> Schedule:
        """The schedule of `pin`, `raw_schedule` or `tuning_spec`. At most one of them is set."""
        return self.pin.schedule if self.pin else self.raw_schedule or self.tuning_spec

    @property
    def inputs(self) -> tuple[str, ...]:
        """The inputs that the user gave."""
        return ()

    @property
    def expected_outputs(self) -> tuple[str, ...]:
        """The results that the user expects."""
        return ()

    @property
    def source_path(self) -> Path | None:
        """The user's MLIR file, or None for a generated case."""
        return None

    @property
    def files(self) -> dict[str, Path]:
        """Every user file that the case reads, by its name in messages."""
        return {self.tuning_spec.file: Path(self.tuning_spec.path)} if self.tuning_spec else {}

    @property
    def implied_flags(self) -> tuple[str, ...]:
        """The compiler flags that the case's own values require."""
        return ()

    @property
    def is_plain(self) -> bool:
        """Whether the matmul reference supports the case. The interpreter checks all others."""
        return False

    @property
    def volume(self) -> int:
        """The number of multiply-adds, or 0 if the case does not determine it."""
        return 0

    @property
    def result_shape(self) -> tuple[int, ...]:
        """The shape of the first result, or () if the case does not determine it."""
        return ()

    @property
    def description(self) -> dict[str, str | None]:
        """The `types` and `shape` columns of reports."""
        return {"types": None, "shape": None}

    @property
    def traits(self) -> list[Hashable]:
        """The combinations of values that compiler failures tend to depend on."""
        return []


@dataclass(frozen=True)
class FileCase(Case):
    """A function in a user's file."""

    kind = "program"

    file: str
    """Its name in the id: the path from its suite, or without a suite its base name."""
    path: str
    """Where the file is: absolute, so that it does not depend on the working directory."""
    function: str
    inputs: tuple[str, ...] = ()
    """One for each argument, or none, in `--input` syntax with absolute paths."""
    parameters: tuple[str, ...] = field(default=(), kw_only=True)
    """The parameter archives, as `SCOPE=PATH` with an absolute path."""
    expected_outputs: tuple[str, ...] = field(default=(), kw_only=True)
    """The user's values for each result, or none, in `--input` syntax."""

    @cached_property
    def id(self) -> str:
        """It holds no content and no absolute path, so it survives an edit and a move."""
        directory = PurePath(self.path).parent
        inputs = [
            f"{head}@{os.path.relpath(path, directory)}" if path else head
            for head, _, path in (each.partition("@") for each in self._data_options)
        ]
        parts = [
            "program",
            self.target.label,
            sanitize_name(PurePath(self.file).stem),
            sanitize_name(self.function),
            self.flags.flags and f"with_{self.flags.label}",
            self.tuning_spec and self.tuning_spec.label,
            compute_short_digest(self.file, self.function, *inputs),
        ]
        return "-".join(part for part in parts if isinstance(part, str))

    @property
    def source_path(self) -> Path:
        return Path(self.path)

    @property
    def files(self) -> dict[str, Path]:
        paths = (Path(each.partition("@")[2]) for each in self._data_options if "@" in each)
        arrays = {f"{path.name} of {self.file}": path for path in paths}
        return super().files | {self.file: self.source_path} | arrays

    @property
    def _data_options(self) -> list[str]:
        """All inputs, parameters and expected outputs, with `@` before each path."""
        parameters = (each.replace("=", "=@", 1) for each in self.parameters)
        return [*self.inputs, *parameters, *(f"->{each}" for each in self.expected_outputs)]


@dataclass(frozen=True)
class GeneratedCase(Case):
    """An operation that is built on one contraction, followed by an epilogue.

    The fields of a subclass are its axes. The properties here give the values of axes it omits.
    """

    is_generated = True
    id_prefixes: ClassVar[dict[Form, str]]
    operation_axes: ClassVar[tuple[str, ...]]
    """The axes that determine the tensors. The first one's key selects the kind in a suite."""
    pipelines: ClassVar[tuple[Pipeline, ...]] = tuple(Pipeline)
    """The pipelines in which a schedule can be pinned."""
    pipeline_options: ClassVar[dict[str, str]] = {}
    """The entries of `#iree_gpu.pipeline_options` that every pin of this kind needs."""
    knobs: ClassVar[frozenset[str]] = frozenset(knob.name for knob in KNOBS)
    """The knobs that a pin can set."""

    types: Types

    @classmethod
    def list_forms(cls, values: Values) -> tuple[Form, ...]:
        """Return the forms that can express a case with these axis values, the default first."""
        raise NotImplementedError

    @cached_property
    def einsum(self) -> Einsum:
        """The contraction whose loops a schedule tiles."""
        raise NotImplementedError

    @property
    def operands(self) -> list[Operand]:
        """The operation's inputs, in argument order."""
        raise NotImplementedError

    def find_operation_violation(self) -> str | None:
        """Return why the values of the case's axes cannot be combined, or None."""
        if not set(self.dynamic) <= set(self.dynamic_dims):
            return f"{self.kind} cases can be dynamic only in {', '.join(self.dynamic_dims)}"
        if self.types.block or min(self.types.lhs.bits, self.types.rhs.bits) < 8:
            return "only matmuls take block-scaled or 4-bit operands"
        if self.form not in self.list_forms(get_axis_values(self)):
            return f"there is no named op for this {self.kind} case on its target"
        return self.find_epilogue_violation()

    def count_lds_bits(self, pin: Pin) -> int:
        """Return the size of the operand tiles that `pin` keeps in shared memory."""
        tile, types = pin.schedule.tile, self.types
        row_bits = tile.m * types.lhs.bits + tile.n * types.rhs.bits
        return tile.k * row_bits * pin.schedule.intrinsic.blocks

    def find_pinning_violation(self, pin: Pin) -> str | None:
        """Return why IREE would not keep `pin` on this operation, or None."""
        raise NotImplementedError

    def find_epilogue_violation(self) -> str | None:
        return self.epilogue.apply_steps(self.epilogue_input)[1]

    @cached_property
    def id(self) -> str:
        """`parse_id` is the inverse."""
        return format_id(self, self.id_prefixes[self.form])

    @property
    def accumulate(self) -> Accumulate:
        return False

    @property
    def dynamic(self) -> str:
        """The letters of the dimensions that are unknown at compile time, those of `bmnk` first."""
        return ""

    @property
    def divisor(self) -> int:
        """A number that the compiler is told divides every dynamic size."""
        return 1

    @property
    def split_k(self) -> int:
        """The number of partial sums into which the compiler must split the reduction."""
        return 1

    @property
    def form(self) -> Form:
        return Form.NAMED

    @property
    def producer(self) -> Producer:
        return Producer()

    @property
    def epilogue(self) -> Epilogue:
        return Epilogue.NONE

    @property
    def default_form(self) -> Form:
        return self.list_forms(get_axis_values(self))[0]

    @property
    def dim_sizes(self) -> dict[str, int]:
        """The size of each dimension of the operands and the result, by its letter."""
        return self.einsum.sizes

    @property
    def dynamic_dims(self) -> str:
        """The letters that `dynamic` may contain."""
        return self.einsum.loops

    @property
    def dynamic_roles(self) -> set[str]:
        """The roles (b, m, n, k) whose innermost dimension is dynamic."""
        return {role for role, dim in self.einsum.innermost.items() if dim in self.dynamic}

    @property
    def gemm_shape(self) -> Shape:
        """The sizes of the dimensions that a schedule tiles."""
        return Shape.from_einsum(self.einsum)

    def resize_gemm(self, sizes: dict[str, int]) -> Self:
        """Return the case with these sizes, by role, in `gemm_shape`, if they are independent."""
        return self

    @cached_property
    def epilogue_input(self) -> EpilogueInput:
        """The input of the epilogue's first step."""
        product = Operand.from_sizes("result", self.types.acc, self.einsum.result, self.dim_sizes)
        return EpilogueInput(product, product, None, self.types)

    @cached_property
    def steps(self) -> list[AppliedStep]:
        return self.epilogue.apply_steps(self.epilogue_input)[0]

    @cached_property
    def arguments(self) -> tuple[Operand, ...]:
        """The function's arguments: `operands`, the accumulator, then those of the epilogue."""
        arguments, product = self.operands, self.epilogue_input.value
        if self.accumulate:
            dims = product.dims[-1:] if self.accumulate == "bias" else product.dims
            arguments.append(product.select_dims(dims, "acc"))
        return (*arguments, *(step.argument for step in self.steps if step.argument))

    @property
    def result(self) -> Operand:
        return self.steps[-1].result if self.steps else self.epilogue_input.value

    @property
    def results(self) -> tuple[Operand, ...]:
        return (self.result, *(step.extra_result for step in self.steps if step.extra_result))

    @property
    def implied_flags(self) -> tuple[str, ...]:
        has_f64 = self.types.acc.name == "f64" or "cast_f64" in self.epilogue.steps
        return ("--iree-input-demote-f64-to-f32=false",) if has_f64 else ()

    @property
    def volume(self) -> int:
        return self.gemm_shape.volume

    @property
    def result_shape(self) -> tuple[int, ...]:
        return self.result.shape

    @property
    def description(self) -> dict[str, str | None]:
        return {"types": str(self.types), "shape": str(getattr(self, self.operation_axes[0]))}

    @property
    def traits(self) -> list[Hashable]:
        if pin := self.pin:
            intrinsic = pin.schedule.intrinsic
            return [
                (self.target, pin.subgroup_size),
                (intrinsic, pin.pipeline),
                (intrinsic.family, pin.pipeline),
                (pin.schedule.counts, pin.pipeline),
                (self.flags, self.epilogue, self.dynamic, pin.pipeline),
            ]
        return [
            (self.target, self.types),
            (self.target, self.gemm_shape),
            (self.flags, self.epilogue, self.dynamic, self.accumulate),
        ]
