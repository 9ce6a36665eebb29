"""VM modules that call a compiled function on behalf of `iree-run-module`.

That tool makes one call, and writes a result's bytes without its shape. The caller module makes
several calls on one context, and returns each result's shape and each argument as well.

The tool also fills each argument on the host, and copies each result back. The allocating module
avoids both, so that a profile's cost does not depend on the size of its tensors.
"""

import logging
import shlex
import struct
import subprocess
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from pathlib import Path

from mmacheck.model import Buffer, Program
from mmacheck.runtime.session import VM_FLOATS, get_returned_results

ENTRY = "run"

VIEW_TYPE = "!vm.ref<!hal.buffer_view>"
STORAGE_TYPE = "!vm.ref<!hal.buffer>"
_MIN_PLACEHOLDER_LENGTH = 512
_TEMPLATE = """vm.module public @mmacheck_caller {{
  vm.import private @hal.buffer_view.rank(%view: {view}) -> i32
  vm.import private @hal.buffer_view.dim(%view: {view}, %index: i32) -> i64
  vm.import private @"{callee}"({callee_parameters}) -> ({callee_results})

  // Returns -1 for an index at or beyond the rank.
  vm.func private @get_dim(%view: {view}, %index: i32) -> i64 {{
    %rank = vm.call @hal.buffer_view.rank(%view) : ({view}) -> i32
    %is_in_range = vm.cmp.lt.i32.s %index, %rank : i32
    vm.cond_br %is_in_range, ^in_range, ^out_of_range
  ^in_range:
    %dim = vm.call @hal.buffer_view.dim(%view, %index) : ({view}, i32) -> i64
    vm.return %dim : i64
  ^out_of_range:
    %none = vm.const.i64 -1
    vm.return %none : i64
  }}

  vm.export @{entry}
  vm.func private @{entry}({parameters}) -> ({types}) {{
    {body}
    vm.return {values}
  }}
}}
"""
# The HAL ABI is that of all supported releases. 48 is DEVICE_LOCAL, 3075 is the usage
# TRANSFER | DISPATCH_STORAGE, and the encoding 1 is dense row-major.
_ALLOCATING_TEMPLATE = """!device = !vm.ref<!hal.device>
!allocator = !vm.ref<!hal.allocator>
vm.module public @mmacheck_caller {{
  vm.import private @hal.devices.get(%index: i32) -> !device
  vm.import private @hal.device.allocator(%device: !device) -> !allocator
  vm.import private @hal.allocator.allocate(
      %allocator: !allocator, %affinity: i64, %types: i32, %usage: i32, %size: i64) -> {storage}
  vm.import private @hal.buffer_view.create(%buffer: {storage}, %offset: i64, %size: i64,
      %element: i32, %encoding: i32, %shape: i64 ...) -> {view}
  vm.import private @"{callee}"({callee_parameters}) -> ({callee_results})

  vm.func private @allocate(%size: i64) -> {storage} {{
    %index = vm.const.i32 0
    %any_queue = vm.const.i64 -1
    %types = vm.const.i32 48
    %usage = vm.const.i32 3075
    %device = vm.call @hal.devices.get(%index) : (i32) -> !device
    %allocator = vm.call @hal.device.allocator(%device) : (!device) -> !allocator
    %buffer = vm.call @hal.allocator.allocate(%allocator, %any_queue, %types, %usage, %size)
        : (!allocator, i64, i32, i32, i64) -> {storage}
    vm.return %buffer : {storage}
  }}

  vm.export @{entry}
  vm.func private @{entry}({parameters}) {{
    %offset = vm.const.i64 0
    %encoding = vm.const.i32 1
    {body}
    vm.return
  }}
}}
"""

_logger = logging.getLogger(__name__)


def build_caller_module(compiler: Path, vmfb: Path, program: Program, call_count: int) -> bytes:
    """Return a module whose `ENTRY` takes the arguments of `call_count` calls of `program`.

    For each call it returns each result, followed for a tensor by `count_dims` sizes; and then
    each tensor argument.
    """
    return _build_module(compiler, vmfb, program, partial(_generate_ir, call_count=call_count))


def build_allocating_module(compiler: Path, vmfb: Path, program: Program) -> bytes:
    """Return a module whose `ENTRY` takes `list_sizes(program)`, and returns nothing.

    It calls `program`, whose arguments are tensors, on uninitialized device buffers.
    """
    return _build_module(compiler, vmfb, program, _generate_allocating_ir)


def list_sizes(program: Program) -> Iterator[int]:
    """Yield the bytes and the shape of each argument, then the bytes of the transient storage."""
    for buffer in program.arguments:
        yield from (buffer.nbytes, *(size or 0 for size in buffer.shape))
    if program.transients:
        yield program.transients[1]


def _build_module(
    compiler: Path, vmfb: Path, program: Program, generate_ir: Callable[[str, Program], str]
) -> bytes:
    # Functions of one signature share a compilation: only the imported name is replaced.
    module_name = read_module_name(vmfb)
    name = f"{module_name}.{program.entry}".encode()
    placeholder = f"{module_name}.".encode().ljust(max(_MIN_PLACEHOLDER_LENGTH, len(name)), b"_")
    template = compile_module(compiler, generate_ir(placeholder.decode(), program))
    old, new = (struct.pack("<I", len(text)) + text for text in (placeholder, name))
    return template.replace(old, new.ljust(len(old), b"\0"))


def count_dims(result: Buffer) -> int:
    """Return how many sizes follow `result`. The last shows a rank above the expected one."""
    return 0 if result.is_scalar else len(result.shape) + 1


def _generate_ir(callee: str, program: Program, call_count: int) -> str:
    argument_types = [get_vm_type(buffer) for buffer in program.arguments]
    if program.transients:
        argument_types.insert(program.transients[0], STORAGE_TYPE)
    results = get_returned_results(program)
    result_types = ", ".join(map(get_vm_type, results))
    parameters: dict[str, str] = {}
    returned: list[tuple[str, str]] = []
    body = [f"%c{n} = vm.const.i32 {n}" for n in range(max(map(count_dims, results), default=0))]
    for call in range(call_count):
        arguments = {f"%a{call}_{index}": kind for index, kind in enumerate(argument_types)}
        parameters |= arguments
        names = [f"%r{call}_{index}" for index in range(len(results))]
        body.append(
            f'{", ".join(names)}{" = " if names else ""}vm.call @"{callee}"({", ".join(arguments)})'
            f" : ({', '.join(argument_types)}) -> ({result_types})"
        )
        for name, result in zip(names, results, strict=True):
            returned.append((name, get_vm_type(result)))
            for n in range(count_dims(result)):
                body.append(
                    f"{name}_{n} = vm.call @get_dim({name}, %c{n}) : ({VIEW_TYPE}, i32) -> i64"
                )
                returned.append((f"{name}_{n}", "i64"))
        returned += (argument for argument in arguments.items() if argument[1] == VIEW_TYPE)
    values, types = (", ".join(pair[side] for pair in returned) for side in (0, 1))
    return _TEMPLATE.format(
        view=VIEW_TYPE,
        entry=ENTRY,
        callee=callee,
        callee_parameters=", ".join(f"%a{n}: {kind}" for n, kind in enumerate(argument_types)),
        callee_results=result_types,
        parameters=", ".join(f"{name}: {kind}" for name, kind in parameters.items()),
        types=types,
        body="\n    ".join(body),
        values=f"{values} : {types}" if returned else "",
    )


def _generate_allocating_ir(callee: str, program: Program) -> str:
    sizes, body, arguments = list[str](), [], []
    for index, buffer in enumerate(program.arguments):
        dims = [f"%dim{index}_{n}" for n in range(len(buffer.shape))]
        sizes += [f"%size{index}", *dims]
        body += [
            f"%buffer{index} = vm.call @allocate(%size{index}) : (i64) -> {STORAGE_TYPE}",
            # An opaque element type, whose code is its bit width, is accepted for any other.
            f"%element{index} = vm.const.i32 {buffer.bits}",
            f"%view{index} = vm.call.variadic @hal.buffer_view.create(%buffer{index}, %offset, "
            f"%size{index}, %element{index}, %encoding, [{', '.join(dims)}])"
            f" : ({STORAGE_TYPE}, i64, i64, i32, i32, i64 ...) -> {VIEW_TYPE}",
        ]
        arguments.append((f"%view{index}", VIEW_TYPE))
    if program.transients:
        sizes.append("%storage_size")
        body.append(f"%storage = vm.call @allocate(%storage_size) : (i64) -> {STORAGE_TYPE}")
        arguments.insert(program.transients[0], ("%storage", STORAGE_TYPE))
    results = get_returned_results(program)
    result_types = ", ".join(map(get_vm_type, results))
    names, types = (", ".join(each[side] for each in arguments) for side in (0, 1))
    assignment = f"%results:{len(results)} = " if results else ""
    body.append(f'{assignment}vm.call @"{callee}"({names}) : ({types}) -> ({result_types})')
    return _ALLOCATING_TEMPLATE.format(
        view=VIEW_TYPE,
        storage=STORAGE_TYPE,
        entry=ENTRY,
        callee=callee,
        callee_parameters=", ".join(f"{name}: {kind}" for name, kind in arguments),
        callee_results=result_types,
        parameters=", ".join(f"{name}: i64" for name in sizes),
        body="\n    ".join(body),
    )


def get_vm_type(buffer: Buffer) -> str:
    if not buffer.is_scalar:
        return VIEW_TYPE
    if buffer.element in VM_FLOATS:
        return buffer.element
    return "i64" if buffer.bits > 32 else "i32"


@cache
def compile_module(compiler: Path, ir: str) -> bytes:
    """Return the bytecode for `ir`, which is in the `vm` dialect."""
    command = [str(compiler), "-", "--compile-mode=vm", "--iree-vm-target-extension-f64"]
    _logger.info(shlex.join(command))
    return subprocess.run(command, input=ir.encode(), stdout=subprocess.PIPE, check=True).stdout


@lru_cache(1)
def read_module_name(vmfb: Path) -> str:
    """Return the first field of the root table of the module's size-prefixed FlatBuffer."""
    with vmfb.open("rb") as file:
        start = 0
        if file.read(2) == b"PK":  # A vmfb is by default also a ZIP archive.
            file.seek(26)
            start = 30 + sum(struct.unpack("<HH", file.read(4)))

        def read_number(offset: int, layout: str) -> int:
            file.seek(offset)
            return int(struct.unpack(layout, file.read(struct.calcsize(layout)))[0])

        table = start + 4 + read_number(start + 4, "<I")
        field = table + read_number(table - read_number(table, "<i") + 4, "<H")
        return file.read(read_number(field + read_number(field, "<I"), "<I")).decode()
