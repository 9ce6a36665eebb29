"""A toolchain's own runtime, called through its `iree-run-module`."""

import logging
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from mmacheck.model import Backend, Buffer, Program, Status
from mmacheck.runtime import caller_module
from mmacheck.runtime.jobs import DeviceConfig, NativeRuntime
from mmacheck.runtime.messages import describe_exit, find_gpu_fault, is_external_kill, truncate_log
from mmacheck.runtime.session import (
    DRIVER_FLAGS,
    POISON_BYTE,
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

_LOADED_MARKER = re.compile(r"EXEC @.*\n")
"""Printed once the modules and the inputs are loaded."""

_logger = logging.getLogger(__name__)


class RunModuleSession(Session):
    """Starts one process for each batch of calls. It inherits the descriptors `pass_fds`."""

    batch_size = 2

    def __init__(
        self, config: DeviceConfig, runtime: NativeRuntime, pass_fds: Sequence[int] = ()
    ) -> None:
        self._backend, self._runtime, self._pass_fds = config.backend, runtime, pass_fds
        uri = f"{config.driver}://{config.gpu.index}" if config.gpu else config.driver
        self._flags = [f"--device={uri}", *DRIVER_FLAGS.get(config.backend, ())]
        if config.backend is not Backend.VULKAN:  # Its driver crashes under this allocator.
            self._flags.append("--device_allocator=debug")

    def run_calls(
        self, vmfb: Path, calls: Sequence[Call], simulation: LaunchSettings
    ) -> list[CallResult]:
        program, runtime = calls[0].program, self._runtime
        with tempfile.TemporaryDirectory(dir=runtime.scratch) as name:
            directory = Path(name)
            caller = caller_module.build_caller_module(runtime.compiler, vmfb, program, len(calls))
            images, modules = {"caller.vmfb": caller}, [str(vmfb.absolute())]
            if simulation.checks_barriers:
                modules = ["marker.vmfb", "module.vmfb"]
                images |= zip(modules, instrument_barriers(runtime.compiler, vmfb), strict=True)
            for filename, image in images.items():
                (directory / filename).write_bytes(image)
            flags = self._list_flags(program, modules)
            for index, call in enumerate(calls):
                flags += (f"--input={spec}" for spec in _write_inputs(directory, index, call))
                flags += (f"--output={spec}" for spec in _list_outputs(index, call.program))
            self._run_tool(flags, directory)
            try:
                return [_read_result(directory, index, call) for index, call in enumerate(calls)]
            except FileNotFoundError:
                message = f"{runtime.run_module} exited with status 0, but wrote no results"
                raise CallFailed(Status.RUNTIME_ERROR, message) from None

    def run_without_data(
        self, vmfb: Path, program: Program, simulation: LaunchSettings
    ) -> CallResult:
        runtime = self._runtime
        with tempfile.TemporaryDirectory(dir=runtime.scratch) as name:
            caller = Path(name, "caller.vmfb")
            caller.write_bytes(
                caller_module.build_allocating_module(runtime.compiler, vmfb, program)
            )
            flags = self._list_flags(program, [str(vmfb.absolute())])
            flags += (f"--input={size}" for size in caller_module.list_sizes(program))
            self._run_tool(flags, caller.parent)
        return CallResult([])

    def _list_flags(self, program: Program, modules: Sequence[str]) -> list[str]:
        """Return the flags that load `modules` and call the entry of the file caller.vmfb."""
        return [
            *self._flags,
            *(f"--parameters={scope}={path}" for scope, path in program.parameters),
            *(f"--module={module}" for module in (*modules, "caller.vmfb")),
            f"--function={caller_module.ENTRY}",
        ]

    def _run_tool(self, flags: Sequence[str], directory: Path) -> None:
        command = [str(self._runtime.run_module), *flags]
        _logger.info(shlex.join(command))
        # It inherits the worker's stdin and process group, and so ends with the parent too.
        with subprocess.Popen(
            command,
            cwd=directory,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=self._pass_fds,
        ) as process:
            assert process.stdout
            log = b"".join(_echo_lines(process.stdout)).decode(errors="replace")
        if process.returncode:
            raise self._convert_exit(process.returncode, log)

    def _convert_exit(self, returncode: int, log: str) -> CallFailed:
        marker = _LOADED_MARKER.search(log)
        if returncode == 1 and log.strip() and not find_gpu_fault(log):
            if marker:
                return convert_call_error("the call failed", log[marker.end() :].strip())
            return convert_load_error(self._backend, log.strip())
        message = find_gpu_fault(log) or describe_exit("iree-run-module", returncode)
        is_killed = is_external_kill(returncode)
        return CallFailed(
            Status.RUNTIME_ERROR, message, truncate_log(log), is_machine_fault=is_killed
        )


def _echo_lines(stream: IO[bytes]) -> Iterator[bytes]:
    """Also write each line to the worker's log, where the parent looks for a GPU fault."""
    for line in stream:
        os.write(2, line)
        yield line


def format_tensor_type(buffer: Buffer) -> str:
    """Return `SHAPEx*BITS`. `*BITS` is an opaque element type, which is accepted for any other."""
    # Rank 0 keeps the `x`, since a leading `*` would name a file.
    return f"{'x'.join(map(str, buffer.shape))}x*{buffer.bits}"


def _write_inputs(directory: Path, call_index: int, call: Call) -> list[str]:
    """Write the tensors of `call` into `directory`, and return the values of `--input`."""
    specs = []
    for index, (buffer, data) in enumerate(zip(call.program.arguments, call.inputs, strict=True)):
        if buffer.is_scalar:
            specs.append(repr(decode_scalar(buffer, data)))
        else:
            data.tofile(directory / (name := f"{call_index}-input{index}.bin"))
            specs.append(f"{format_tensor_type(buffer)}=@{name}")
    if call.program.transients:
        index, size = call.program.transients
        specs.insert(index, f"&{size}xui8={POISON_BYTE}")
    return specs


def _list_outputs(call_index: int, program: Program) -> Iterator[str]:
    """Yield the values of `--output`, in the order of the caller module's results."""
    for index, result in enumerate(get_returned_results(program)):
        yield f"@{call_index}-result{index}.bin"
        yield from [f"+{call_index}-shape{index}.bin"] * caller_module.count_dims(result)
    for index, argument in enumerate(program.arguments):
        if not argument.is_scalar:
            yield f"@{call_index}-argument{index}.bin"


def _read_result(directory: Path, call_index: int, call: Call) -> CallResult:
    def read_file(kind: str, index: int) -> Bytes:
        return np.fromfile(directory / f"{call_index}-{kind}{index}.bin", np.uint8)

    def read_output(index: int, buffer: Buffer) -> tuple[Bytes, tuple[int, ...]]:
        if buffer.is_scalar:
            return read_file("result", index)[: buffer.nbytes], ()
        sizes = read_file("shape", index).view(np.int64).tolist()
        return read_file("result", index), tuple(size for size in sizes if size >= 0)

    program = call.program
    outputs = [read_output(*pair) for pair in enumerate(get_returned_results(program))]
    for index in program.written_arguments:
        shape = tuple(size or 0 for size in program.arguments[index].shape)
        outputs.append((read_file("argument", index), shape))
    return CallResult(outputs, find_modified_arguments(call, partial(read_file, "argument")))
