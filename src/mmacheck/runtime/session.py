"""The interface to a device of the IREE runtime. Only workers import this module."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mmacheck.model import Backend, Buffer, FailureStage, Outcome, Program, Status
from mmacheck.sim.settings import LaunchSettings
lazy from mmacheck.sim.metrics import LaunchProfile

type Bytes = NDArray[np.uint8]
type _Profiles = Sequence[LaunchProfile]  # A dataclass's annotation would import the simulator.

POISON_BYTE = 0xCD
"""The debug allocator's fill: what no kernel writes holds neither zeros nor an earlier result."""

DRIVER_FLAGS = {
    Backend.ROCM: ("--hip_async_allocations=false", "--hip_use_streams=true"),
    Backend.CUDA: ("--cuda_async_allocations=false",),
}
"""Stream-ordered allocation would bypass the debug allocator."""

VM_FLOATS = {"f32": np.float32, "f64": np.float64}
"""Other scalars are passed as integers."""

_MAX_REASON_LENGTH = 300
_SOURCE_LOCATION = re.compile(r"^.*?\.cc?:\d+: ")
_MISSING_DEVICE = re.compile(r'not found or unavailable: #hal\.device\.target<"amdgpu"')


class CallFailed(Exception):
    """A call returned no results."""

    def __init__(self, status: Status, message: str, details: str = "", **fields: Any) -> None:
        super().__init__(message)
        self.outcome = Outcome(status, message, FailureStage.RUNTIME, details, **fields)


class Call(NamedTuple):
    """One call of `program.entry`."""

    program: Program
    inputs: Sequence[Bytes]
    """The flat bytes of each of `program.arguments`. The device gets copies."""


@dataclass(frozen=True)
class CallResult:
    outputs: list[tuple[Bytes, tuple[int, ...]]]
    """The flat bytes and the shape of each of `Program.results`."""
    modified_arguments: dict[int, int] = field(default_factory=dict)
    """By index, the offset of the first byte that the call changed in a tensor argument."""
    hazards: dict[str, str] = field(default_factory=dict)
    """The kind of each hazard, by its description."""
    launch_count: int | None = None
    """The number of kernels that ran; None outside the simulator."""
    profiles: _Profiles = ()
    """The counts of each launch, if `LaunchSettings.counts_events` asked for them."""
    transfer_bytes: int = 0
    """The device bytes that simulated copies and fills read and wrote."""


class Session(ABC):
    """One open device."""

    batch_size = 1
    """The number of calls to pass to `run_calls` at a time."""

    @abstractmethod
    def run_calls(
        self, vmfb: Path, calls: Sequence[Call], simulation: LaunchSettings
    ) -> list[CallResult]:
        """Make `calls` of one function of `vmfb`, in order. Raises `CallFailed`."""

    @abstractmethod
    def run_without_data(
        self, vmfb: Path, program: Program, simulation: LaunchSettings
    ) -> CallResult:
        """Call `program`, whose arguments are tensors, on unspecified data. Returns no outputs."""

    def call(
        self, vmfb: Path, program: Program, inputs: Sequence[Bytes], simulation: LaunchSettings
    ) -> CallResult:
        """Make a single call."""
        return self.run_calls(vmfb, [Call(program, inputs)], simulation)[0]


def decode_scalar(buffer: Buffer, data: Bytes) -> int | float:
    """Return the value that the VM is passed for the scalar argument `buffer`."""
    if buffer.element in VM_FLOATS:
        return float(data.view(VM_FLOATS[buffer.element]).item())
    return int.from_bytes(data.tobytes(), "little", signed=True)


def get_returned_results(program: Program) -> Sequence[Buffer]:
    """Return `program.results` without those that describe written arguments."""
    return program.results[: len(program.results) - len(program.written_arguments)]


def find_modified_arguments(call: Call, read_argument: Callable[[int], Bytes]) -> dict[int, int]:
    """Return `CallResult.modified_arguments`. `read_argument` gets an index after the call."""
    offsets = {}
    for index, (buffer, before) in enumerate(zip(call.program.arguments, call.inputs, strict=True)):
        if not buffer.is_scalar and before.size and index not in call.program.written_arguments:
            is_changed = read_argument(index)[: before.size] != before
            if is_changed.any():
                offsets[index] = int(is_changed.argmax())
    return offsets


def convert_call_error(prefix: str, iree_status: str) -> CallFailed:
    """Return the failure for the text of an IREE status; `prefix` names the step that failed."""
    return CallFailed(Status.RUNTIME_ERROR, f"{prefix}: {_get_reason(iree_status)}", iree_status)


def convert_load_error(backend: Backend, iree_status: str) -> CallFailed:
    """Return the failure for a module that does not load, given the text of IREE's status."""
    if _MISSING_DEVICE.search(iree_status):
        message = (
            "the module was compiled for IREE's `amdgpu` HAL driver, and mmacheck runs AMD code "
            'through `hip`; use --iree-hal-target-device=hip, or #hal.device.target<"hip", ...>'
        )
        return CallFailed(Status.UNSUPPORTED, message, iree_status)
    # A Vulkan target lists features, and only loading shows whether a device has them.
    status = Status.COMPILED if backend is Backend.VULKAN else Status.RUNTIME_ERROR
    message = f"the device cannot load the module: {_get_reason(iree_status)}"
    return CallFailed(status, message, iree_status, is_load_failure=True)


def _get_reason(iree_status: str) -> str:
    return _SOURCE_LOCATION.sub("", iree_status.partition("\n")[0])[:_MAX_REASON_LENGTH]
