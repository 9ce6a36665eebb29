"""The installed IREE runtime, called in this process through its Python bindings."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import iree.runtime as rt
import numpy as np

from mmacheck.model import Backend, Buffer, Program, Status
from mmacheck.runtime.devices import Gpu, GpuDiscovery
from mmacheck.runtime.jobs import DeviceConfig
from mmacheck.runtime.session import (
    DRIVER_FLAGS,
    POISON_BYTE,
    VM_FLOATS,
    Bytes,
    Call,
    CallFailed,
    CallResult,
    Session,
    convert_call_error,
    convert_load_error,
    decode_scalar,
    find_modified_arguments,
    get_returned_results,
)
from mmacheck.sim.settings import LaunchSettings
lazy from mmacheck.runtime.barriers import instrument_barriers

_MAX_CACHED_MODULES = 4
_MAX_REASON_LENGTH = 600
_ARCH_NAME = re.compile(r"gpu-arch-name: (gfx\w+)")
_COMPUTE_CAPABILITY = re.compile(r"gpu-compute-capability: (\d+)\.(\d+)")
_SUBGROUP_SIZE = re.compile(r"(?:min|max)SubgroupSize=(\d+)")
_SOFTWARE_DEVICE = "\ntype: cpu\n"
_MISSING_LIBRARY = re.compile(r"runtime library '.*' not available")

type _Parameters = tuple[tuple[str, str], ...]


class BindingsSession(Session):
    """The device of `config`. It keeps the contexts of the last few modules."""

    def __init__(self, config: DeviceConfig) -> None:
        self._backend, index = config.backend, config.gpu.index if config.gpu else 0
        with _translate_errors(partial(convert_call_error, "cannot open the device")):
            driver = _get_driver(config)
            identifier = driver.query_available_devices()[index]["device_id"]
            # The debug allocator poisons each new buffer, but crashes the Vulkan driver.
            allocators = [] if self._backend is Backend.VULKAN else ["debug"]
            self._device = driver.create_device(identifier, allocators=allocators)
            self._instance = rt.VmInstance()
            self._hal = rt.create_hal_module(self._instance, self._device)
        self._compiler = config.lld.with_name("iree-compile")
        self._get_modules = lru_cache(_MAX_CACHED_MODULES)(self._load_modules)
        self._get_context = lru_cache(_MAX_CACHED_MODULES)(self._create_context)

    def run_calls(
        self, vmfb: Path, calls: Sequence[Call], simulation: LaunchSettings
    ) -> list[CallResult]:
        context, entry = self._find_entry(vmfb, calls[0].program, simulation)
        with _translate_errors(partial(convert_call_error, "the call failed")):
            return [self._run_call(context, entry, call) for call in calls]

    def run_without_data(
        self, vmfb: Path, program: Program, simulation: LaunchSettings
    ) -> CallResult:
        context, entry = self._find_entry(vmfb, program, simulation)
        allocate = partial(
            self._device.allocator.allocate_buffer,
            rt.MemoryType.DEVICE_LOCAL,
            rt.BufferUsage.DEFAULT,
        )
        with _translate_errors(partial(convert_call_error, "the call failed")):
            views = [
                rt.HalBufferView(allocate(b.nbytes), b.shape, b.bits) for b in program.arguments
            ]
            inputs = rt.VmVariantList(len(views) + 1)
            for value in self._insert_transients(views, program):
                inputs.push_ref(value)
            context.invoke(entry, inputs, rt.VmVariantList(len(program.results)))
        return CallResult([])

    def _find_entry(
        self, vmfb: Path, program: Program, simulation: LaunchSettings
    ) -> tuple[Any, Any]:
        """Return a context for `vmfb`, and the entry function of `program`."""
        with _translate_errors(partial(convert_load_error, self._backend)):
            # An earlier call may have changed the globals of a standalone program.
            get_context = self._create_context if program.is_standalone else self._get_context
            modules = self._get_modules(vmfb, simulation.checks_barriers)
            context = get_context(vmfb, simulation.checks_barriers, program.parameters)
        entry = modules[-1].lookup_function(program.entry)
        if entry is None:
            raise CallFailed(Status.RUNTIME_ERROR, f"the module has no function {program.entry}")
        return context, entry

    def _run_call(self, context: Any, entry: Any, call: Call) -> CallResult:
        program = call.program
        if self._backend is Backend.VULKAN:  # Its pool hands the same memory to the next call.
            self._poison_buffers(self._invoke_function(context, entry, call)[1])
        arguments, values = self._invoke_function(context, entry, call)
        values += (arguments[index] for index in program.written_arguments)
        modified = find_modified_arguments(
            call, lambda index: self._download_buffer(arguments[index].get_buffer())
        )
        return CallResult(list(map(self._read_value, values, program.results)), modified)

    def _invoke_function(self, context: Any, entry: Any, call: Call) -> tuple[list[Any], list[Any]]:
        """Return the arguments and the results, as buffer views and numbers."""
        program, results = call.program, get_returned_results(call.program)
        pairs = zip(program.arguments, call.inputs, strict=True)
        arguments = [self._create_value(*pair) for pair in pairs]
        inputs, outputs = rt.VmVariantList(len(arguments) + 1), rt.VmVariantList(len(results))
        push = {int: inputs.push_int, float: inputs.push_float}
        for value in self._insert_transients(arguments, program):
            push.get(type(value), inputs.push_ref)(value)
        context.invoke(entry, inputs, outputs)
        if len(outputs) != len(results):
            message = f"the function returned {len(outputs)} results instead of {len(results)}"
            raise CallFailed(Status.RUNTIME_ERROR, message)
        return arguments, [
            outputs.get_variant(i) if each.is_scalar else outputs.get_as_object(i, rt.HalBufferView)
            for i, each in enumerate(results)
        ]

    def _insert_transients(self, arguments: list[Any], program: Program) -> list[Any]:
        if not program.transients:
            return arguments
        index, size = program.transients
        storage = self._upload_buffer(np.full(size, POISON_BYTE, np.uint8))
        return [*arguments[:index], storage, *arguments[index:]]

    def _create_value(self, buffer: Buffer, data: Bytes) -> Any:
        if buffer.is_scalar:
            return decode_scalar(buffer, data)
        # An opaque element type, whose code is its bit width, is accepted for any other.
        return rt.HalBufferView(self._upload_buffer(data), buffer.shape, buffer.bits)

    def _read_value(self, value: Any, buffer: Buffer) -> tuple[Bytes, tuple[int, ...]]:
        if not buffer.is_scalar:
            return self._download_buffer(value.get_buffer()), tuple(value.shape)
        scalar = np.array([value], VM_FLOATS.get(buffer.element, np.int64))
        return scalar.view(np.uint8)[: buffer.nbytes], ()

    def _load_modules(self, vmfb: Path, marks_barriers: bool) -> list[Any]:
        images = (
            instrument_barriers(self._compiler, vmfb) if marks_barriers else [vmfb.read_bytes()]
        )
        return [rt.VmModule.copy_buffer(self._instance, image) for image in images]

    def _create_context(self, vmfb: Path, marks_barriers: bool, parameters: _Parameters) -> Any:
        modules = [self._hal, *self._get_modules(vmfb, marks_barriers)]
        if parameters:
            indices = {scope: rt.ParameterIndex() for scope, _ in parameters}
            for scope, path in parameters:
                indices[scope].load(path)
            providers = [index.create_provider(scope=scope) for scope, index in indices.items()]
            modules.insert(0, rt.create_io_parameters_module(self._instance, *providers))
        return rt.VmContext(self._instance, modules=modules)

    def _upload_buffer(self, data: Bytes) -> Any:
        return self._device.allocator.allocate_buffer_copy(
            memory_type=rt.MemoryType.DEVICE_LOCAL,
            allowed_usage=rt.BufferUsage.DEFAULT,
            device=self._device,
            buffer=data,
        )

    def _download_buffer(self, buffer: Any) -> Bytes:
        size = buffer.byte_length()
        # Without HOST_CACHED, CUDA makes the buffer write-combined, which is slow to read.
        host = rt.MemoryType.HOST_LOCAL | rt.MemoryType.HOST_CACHED
        staging = self._device.allocator.allocate_buffer(
            memory_type=host | int(rt.MemoryType.DEVICE_VISIBLE),
            allowed_usage=rt.BufferUsage.TRANSFER | rt.BufferUsage.MAPPING,
            allocation_size=size,
        )
        self._copy_buffer(buffer, staging)
        return np.array(staging.map().asarray([size], np.dtype(np.uint8)))

    def _poison_buffers(self, values: Sequence[Any]) -> None:
        for buffer in (each.get_buffer() for each in values if isinstance(each, rt.HalBufferView)):
            poison = np.full(buffer.byte_length(), POISON_BYTE, np.uint8)
            self._copy_buffer(self._upload_buffer(poison), buffer)

    def _copy_buffer(self, source: Any, target: Any) -> None:
        copied = rt.HalFence.create_at(self._device.create_semaphore(0), 1)
        self._device.queue_copy(source, target, wait_semaphores=[], signal_semaphores=copied)
        copied.wait()


def list_gpus(config: DeviceConfig) -> GpuDiscovery:
    """Return the GPUs that the HAL driver of `config` lists, or why it lists none."""
    backend, name = config.backend, config.driver
    if name not in rt.query_available_drivers():
        fix = f"build it with -DIREE_HAL_DRIVER_{name.upper()}=ON"
        return GpuDiscovery(error=f"the installed IREE runtime has no {name} driver; {fix}")
    try:
        with _translate_errors(partial(convert_call_error, name)):
            driver = _get_driver(config)
            listed = [
                (device["name"], driver.dump_device_info(device["device_id"]))
                for device in driver.query_available_devices()
            ]
    except CallFailed as failure:
        reason = " ".join(failure.outcome.details.split())[:_MAX_REASON_LENGTH]
        return GpuDiscovery(
            error=f"IREE's {name} driver does not start: {reason}",
            is_library_missing=bool(_MISSING_LIBRARY.search(reason)),
        )
    gpus = (
        Gpu(backend, index, _parse_chip(text), name, _parse_subgroup_sizes(text))
        for index, (name, text) in enumerate(listed)
        if _SOFTWARE_DEVICE not in text
    )
    return GpuDiscovery(tuple(gpus))


def _parse_chip(description: str) -> str:
    if amd := _ARCH_NAME.search(description):
        return amd[1]
    nvidia = _COMPUTE_CAPABILITY.search(description)
    return f"sm_{nvidia[1]}{nvidia[2]}" if nvidia else ""


def _parse_subgroup_sizes(description: str) -> frozenset[int]:
    return frozenset(map(int, _SUBGROUP_SIZE.findall(description)))


def _get_driver(config: DeviceConfig) -> Any:
    rt.flags.parse_flags(*DRIVER_FLAGS.get(config.backend, ()))
    return rt.get_driver(config.driver)


@contextmanager
def _translate_errors(convert: Callable[[str], CallFailed]) -> Iterator[None]:
    """Raise `convert(text)` for the exceptions that the bindings make of an IREE status."""
    try:
        yield
    except (RuntimeError, ValueError, IndexError) as error:
        raise convert(str(error)) from error
