"""The shim as a C library. tests/engine/test_execute.py runs IREE's driver on it."""

import ctypes
import os
import signal
import struct
from ctypes import addressof, byref, c_size_t, c_void_p

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmacheck.runtime.session import CallFailed
from mmacheck.runtime.simulated import SimulatorProcess
from mmacheck.sim.settings import LaunchSettings
from mmacheck.toolchain import get_installed_linker
from tests.amdgpu.llvm import build_code_object

KERNELS = """
@shared = internal addrspace(3) global [256 x i32] poison
define amdgpu_kernel void @kernel() "amdgpu-flat-work-group-size"="1,256" {
  store volatile i32 0, ptr addrspace(3) @shared
  ret void
}
define amdgpu_kernel void @increment(ptr addrspace(1) %data) {
  %id = call i32 @llvm.amdgcn.workitem.id.x()
  %address = getelementptr i32, ptr addrspace(1) %data, i32 %id
  %old = load i32, ptr addrspace(1) %address
  %new = add i32 %old, 1
  store i32 %new, ptr addrspace(1) %address
  ret void
}"""
ALLOCATORS = st.sampled_from(["hipMalloc", "hipHostMalloc", "hipMallocManaged"])


def should_continue(*_):
    return True


@pytest.fixture(scope="module")
def simulator():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("IREE_HIP_DYLIB_PATH", "")
        process = SimulatorProcess(get_installed_linker(), ["gfx942", "gfx1100"])
    yield process
    os.kill(process.pid, signal.SIGKILL)
    os.waitpid(process.pid, 0)


@pytest.fixture(scope="module")
def hip(simulator):
    """PyDLL holds the GIL during each call, as IREE's bindings do while a module initializes."""
    return ctypes.PyDLL(f"/proc/self/fd/{simulator.library_descriptor}")


def allocate_memory(hip, size, function="hipMalloc"):
    pointer = c_void_p()
    assert hip[function](byref(pointer), c_size_t(size), 0) == 0
    return pointer


def test_the_shim_describes_its_gpus(hip):
    count, name = ctypes.c_int(), ctypes.create_string_buffer(64)
    assert hip.hipInit(0) == hip.hipGetDeviceCount(byref(count)) == 0
    assert hip.hipDeviceGetName(name, 64, 1) == 0
    assert (count.value, name.value) == (2, b"simulated gfx1100")


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    data=st.binary(min_size=64, max_size=64),
    width=st.sampled_from([1, 2, 4]),
    count=st.integers(0, 15),
    allocators=st.tuples(ALLOCATORS, ALLOCATORS),
)
def test_copies_and_fills_touch_exactly_their_bytes(simulator, hip, data, width, count, allocators):
    first, second = (allocate_memory(hip, 64, function) for function in allocators)
    actual, pattern = ctypes.create_string_buffer(64), b"\xf1\x02\x03\x84"[:width]
    fill, value = hip[f"hipMemsetD{8 * width}Async"], int.from_bytes(pattern, "little", signed=True)
    with simulator.record_activity(None):
        hip.hipMemcpyHtoDAsync(first, data, c_size_t(64), None)
        fill(c_void_p(first.value + 4), value, c_size_t(count), None)
        hip.hipMemcpyAsync(second, first, c_size_t(64), 3, None)
        hip.hipMemcpy(actual, second, c_size_t(64), 2)
        assert hip.hipFree(first) == hip.hipFree(second) == 0
    assert actual.raw == data[:4] + pattern * count + data[4 + width * count :]


def test_a_copy_larger_than_the_socket_buffer_is_complete(hip):
    data = os.urandom(8 << 20)
    pointer, actual = allocate_memory(hip, len(data)), ctypes.create_string_buffer(len(data))
    hip.hipMemcpy(pointer, data, c_size_t(len(data)), 1)
    hip.hipMemcpy(actual, pointer, c_size_t(len(data)), 2)
    assert actual.raw == data


@pytest.mark.parametrize(("count", "is_freed"), [(5, False), (1, True)])
def test_a_fill_outside_an_allocation_is_rejected(simulator, hip, count, is_freed):
    pointer = allocate_memory(hip, 16)
    if is_freed:
        hip.hipFree(pointer)
    with pytest.raises(CallFailed, match="outside"), simulator.record_activity(None):
        hip.hipMemsetD32Async(pointer, 0, c_size_t(count), None)


def test_the_first_error_is_raised_once(simulator, hip):
    with pytest.raises(CallFailed, match="hipLaunchKernel"), simulator.record_activity(None):
        codes = [hip.hipLaunchKernel(), hip.hipModuleGetGlobal()]
    assert 0 not in codes
    with simulator.record_activity(None):
        assert hip.hipFree(None) == 0


@pytest.fixture(scope="module")
def launch(simulator, hip):
    """Launches one of `KERNELS` for gfx942. `kernel` has 1 KiB of LDS, and at most 256 lanes."""
    module, image = c_void_p(), build_code_object(KERNELS, "gfx942")
    assert hip.hipModuleLoadDataEx(byref(module), image, 0, None, None) == 0

    def launch_kernel(
        name=b"kernel", chip="gfx942", grid=(1, 1, 1), block=(64, 1, 1), lds=0, pointer=None
    ):
        function, arguments = c_void_p(), pointer and byref(c_void_p(addressof(pointer)))
        hip.hipModuleGetFunction(byref(function), module, name)
        with simulator.record_activity(LaunchSettings(chip, should_continue)) as activity:
            hip.hipModuleLaunchKernel(function, *grid, *block, lds, None, arguments, None)
        return activity

    return launch_kernel


def test_a_launch_at_the_limits_runs(launch):
    assert launch(block=(64, 2, 2), lds=63 << 10).launch_count == 1


@pytest.mark.parametrize("allocator", ["hipHostMalloc", "hipMallocManaged"])
@pytest.mark.parametrize(("lane_count", "has_hazard"), [(4, False), (5, True)])
def test_a_kernel_accesses_host_visible_memory(hip, launch, allocator, lane_count, has_hazard):
    pointer = allocate_memory(hip, 16, allocator)
    ctypes.memmove(pointer, struct.pack("4i", 1, 2, 3, 4), 16)
    activity = launch(b"increment", block=(lane_count, 1, 1), pointer=pointer)
    assert struct.unpack("4i", ctypes.string_at(pointer, 16)) == (2, 3, 4, 5)
    assert bool(activity.hazards) is has_hazard


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": b"absent"}, "has no kernel absent"),
        ({"chip": "gfx950"}, "code for gfx942 on gfx950"),
        ({"grid": (1, 0, 1)}, "an empty launch"),
        ({"grid": (1 << 26, 1, 1)}, "4294967296 work-items along x, where its limit is 4294967295"),
        ({"grid": (1, 1, 1 << 30), "block": (1, 1, 4)}, "work-items along z"),
        ({"block": (64, 17, 1)}, "1088 work-items in a workgroup, where its limit is 1024"),
        ({"block": (257, 1, 1)}, "the kernel's bound is 256"),
        ({"lds": (63 << 10) + 1}, "65537 bytes of LDS, where the chip's limit is 65536"),
    ],
)
def test_a_launch_beyond_a_limit_of_hip_is_rejected(launch, options, message):
    with pytest.raises(CallFailed, match=message):
        launch(**options)
