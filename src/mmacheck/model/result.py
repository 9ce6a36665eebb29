"""The result of one case: its status, verdict, kernels and metrics."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import NamedTuple, Self

lazy from mmacheck.model.case import Case

type Metrics = dict[str, int | float]
"""Measurements by name. `NAME.PART` is a component or an interval endpoint of `NAME`."""

RESOURCE_FIELDS = ("spills", "occupancy", "vgprs", "agprs", "sgprs", "lds_bytes", "scratch_bytes")
"""The numeric fields of `Kernel` that describe its static resource use."""


class Status(StrEnum):
    PASS = "pass"
    COMPILED = "compiled"
    MISMATCH = "mismatch"
    HAZARD = "hazard"
    WRONG_ISA = "wrong_isa"
    COMPILE_ERROR = "compile_error"
    COMPILE_CRASH = "compile_crash"
    RUNTIME_ERROR = "runtime_error"
    TIMEOUT = "timeout"
    UNSUPPORTED = "unsupported"
    SKIPPED = "skipped"

    @property
    def is_failure(self) -> bool:
        return self not in (Status.PASS, Status.COMPILED, Status.SKIPPED)


class Verdict(StrEnum):
    """The result of matching a status against the suite's known failures."""

    PASS = "pass"
    SKIP = "skip"
    FAIL = "fail"
    XFAIL = "xfail"
    XPASS = "xpass"

    @property
    def is_unexpected(self) -> bool:
        return self in (Verdict.FAIL, Verdict.XPASS)


class FailureStage(StrEnum):
    """The pipeline stage in which a case failed."""

    MLIR = "mlir"
    LLVM = "llvm"
    ISA = "isa"
    RUNTIME = "runtime"
    VALUES = "values"


class FailureCause(StrEnum):
    """Values of `Outcome.cause`. They appear in signatures, so `diff` compares their text."""

    SCHEDULE_DROPPED = "the pinned schedule was dropped"
    SCHEDULE_CHANGED = "the pinned schedule was changed before code generation"
    SPEC_NOT_APPLIED = (
        "the tuning spec did not apply: it matched no dispatch, so the compiler chose"
    )
    NO_MATRIX_INSTRUCTION = "the kernel has no matrix instruction"
    OTHER_MATRIX_INSTRUCTION = "the kernel uses another matrix instruction than the pinned one"
    OTHER_WORKGROUP_SIZE = "the kernel has another workgroup size than the pinned one"
    OTHER_WAVE_SIZE = "the kernel has another wave size than the pinned one"
    LOOSE_BOUND = "the error bound is too wide"
    WRONG_SHAPE = "a result of the wrong shape"
    WRONG_SIZE = "a result of the wrong size"
    WRONG_PHASE = "a phase before code generation changes the results"
    WRONG_WHOLE_MODULE = "the module differs from its dispatches, which are correct alone"
    UNEXPECTED_OUTPUT = "the results differ from the user's expected outputs"
    MODIFIED_ARGUMENT = "the function modified an argument that it may only read"
    WRONG_SECOND_CALL = "only a second call on the same context is wrong"


class DeviceKind(StrEnum):
    SIM = "sim"
    HW = "hw"
    CPU = "cpu"


class DeviceMode(StrEnum):
    """The value of `--device`, which selects where GPU cases run."""

    AUTO = "auto"
    HW = "hw"
    SIM = "sim"
    NONE = "none"


@dataclass(frozen=True)
class DispatchConfig:
    """The configuration that the compiler resolved for a dispatch before code generation."""

    pipeline: str | None = None
    intrinsic: str | None = None
    lowering_config: str = ""
    translation_info: str = ""
    settings: dict[str, str] = field(default_factory=dict)
    """The entries of both attributes and of the pipeline options, by key (`workgroup`,
    `prefetch_num_stages`). Values are MLIR text without the `: i64` suffix."""
    ukernel: str = ""
    """The name of the microkernel that the compiler selected, if any."""


@dataclass(frozen=True)
class Kernel:
    """The properties of one GPU kernel. A field is None if the code object does not state it."""

    name: str
    matrix_instructions: dict[str, int] = field(default_factory=dict)
    """The static instruction count of each matrix mnemonic."""
    workgroup_size: int | None = None
    wave_size: int | None = None
    vgprs: int | None = None
    agprs: int | None = None
    sgprs: int | None = None
    lds_bytes: int | None = None
    scratch_bytes: int | None = None
    spills: int | None = None
    pinned: bool = False
    """Whether the dispatch carried a pinned schedule at the start of code generation."""
    digest: str = ""
    """A hash of the machine code and the kernel descriptor, excluding symbol names."""
    config: DispatchConfig | None = None
    instructions: dict[str, int] = field(default_factory=dict)
    """Static instruction counts by class: matrix, vector, scalar, lds, global, direct_load and
    barrier."""
    dispatch_count: int = 1
    """How often the function dispatches it. Of the specializations of one, the first counts."""
    occupancy: int | None = None
    """Waves per SIMD, as limited by register and LDS use."""
    metrics: Metrics = field(default_factory=dict)
    """Totals over one call of the program."""
    metric_notes: dict[str, str] = field(default_factory=dict)
    """Text that reports print after the metric of the same name, such as `at ds_write_b64`."""


class KernelMetrics(NamedTuple):
    """The measurements of one kernel, as a worker returns them."""

    metrics: Metrics
    notes: dict[str, str]


@dataclass(frozen=True)
class WrongMap:
    """A histogram of wrong elements over the last two axes of a result."""

    cell_rows: int
    cell_columns: int
    counts: tuple[tuple[int, ...], ...]
    """The count of wrong elements in each cell; at most 32 x 32 cells."""
    rows: int = 0
    columns: int = 0
    planes: int = 0
    """The number of `rows` x `columns` planes summed. If all three are 0, use the case's shape."""


@dataclass(frozen=True)
class DispatchResult:
    """The check of one dispatch on the operands that it received on the device."""

    name: str
    status: Status
    message: str = ""
    error_ratio: float | None = None
    """The largest ratio of an element's error to its error bound; above 1 is a mismatch."""


@dataclass(frozen=True)
class Outcome:
    """The status and diagnostics with which a pipeline stage ended."""

    status: Status
    message: str = ""
    """A one-line summary."""
    stage: FailureStage | None = None
    details: str = ""
    """Multi-line diagnostics: the end of a log, the first wrong elements, or every hazard."""
    device: DeviceKind | None = None
    wrong_map: WrongMap | None = None
    explanation: str = ""
    """For a mismatch, the fault model that reproduces the output, without sizes or indices."""
    hazards: tuple[str, ...] = ()
    """The sorted kinds of hazard that the simulator detected."""
    hazards_checked: bool = False
    """Whether the simulator ran the case's calls to their end, so that `hazards` is a finding."""
    barriers_checked: bool = False
    """Whether that included missing barriers between dispatches, which needs IREE 3.4.0."""
    matrix_families: tuple[str, ...] = ()
    """For a mismatch, the matrix instruction families of the kernels, such as `mfma_scale`."""
    is_machine_fault: bool = False
    """Whether the process was killed or ran out of memory or disk. No known failure matches."""
    is_load_failure: bool = False
    """For a `runtime_error`, whether the module failed to load, before any call."""
    together: tuple[str, ...] = ()
    """The ids of cases that fail to compile in one module, though each compiles alone."""
    cause: str = ""
    """The cause without case-specific values, usually a `FailureCause`. If it is empty, the
    signature normalizes `message` instead."""
    fingerprint: str = ""
    """For a mismatch, the classification of the wrong values, such as `nan/all`."""
    dispatches: tuple[DispatchResult, ...] = ()
    """The per-dispatch checks, in execution order."""
    reference: str = ""
    """The source of the expected values."""
    phase: str = ""
    """The compiler phase that introduced the fault."""
    runtime: str = ""
    """With `--iree`, the runtime that ran the case: a version, `local build DIGEST`, or
    `installed VERSION` if the toolchain has no runtime with the case's driver."""
    timed_code: str = ""
    """With `time_us`, a digest of the program, the compiler, its flags and the runtime."""
    metrics: Metrics = field(default_factory=dict, hash=False)
    """Measurements of the whole case."""
    metric_notes: dict[str, str] = field(default_factory=dict, hash=False)
    """Text that reports print after the metric of the same name, such as `limited by LDS`."""
    kernel_metrics: dict[str, KernelMetrics] = field(default_factory=dict, hash=False)
    """Measurements by kernel symbol. The engine moves them to the kernels of the `Result`."""

    def with_metrics(
        self, metrics: Mapping[str, float], notes: Mapping[str, str] | None = None
    ) -> Self:
        """Return a copy with `metrics` and `notes` merged into the existing ones."""
        return replace(
            self,
            metrics={**self.metrics, **metrics},
            metric_notes={**self.metric_notes, **(notes or {})},
        )


@dataclass(frozen=True)
class Result:
    case: Case
    outcome: Outcome
    verdict: Verdict
    kernels: tuple[Kernel, ...] = ()
    known_failure: str = ""
    """For `xfail` and `xpass`, the `reason` of the known failure."""
    suite: str = ""
    """The suite that contains the case, as named on the command line."""
    seconds: float = 0.0
    hint: str = ""
    """For `fail`, why a known failure with the same status did not match."""

    @property
    def status(self) -> Status:
        return self.outcome.status

    @property
    def metrics(self) -> Metrics:
        """The measurements of the whole case."""
        return self.outcome.metrics

    @property
    def all_metrics(self) -> Metrics:
        """The case's metrics, with each kernel metric summed over the kernels that have it."""
        totals: Metrics = {}
        for kernel in self.kernels:
            for name, value in kernel.metrics.items():
                totals[name] = totals.get(name, 0) + value
        return totals | self.metrics

    def get_metric(self, name: str) -> float | None:
        """Return `all_metrics[name]`, or None if it was not measured.

        For a name in `RESOURCE_FIELDS`, return the worst value over the kernels.
        """
        if name in RESOURCE_FIELDS:
            values = [value for k in self.kernels if (value := getattr(k, name)) is not None]
            return (min if name == "occupancy" else max)(values, default=None)
        return self.all_metrics.get(name)

    def get_metric_note(self, name: str) -> str:
        """Return the case's note on metric `name`, or that of the kernel with the largest value."""
        if name in self.metrics or not self.kernels:
            return self.outcome.metric_notes.get(name, "")
        largest = max(self.kernels, key=lambda kernel: kernel.metrics.get(name, 0))
        return largest.metric_notes.get(name, "")
