"""The HIP functions that IREE's driver calls, implemented for one client."""

import itertools
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from mmacheck.amdgpu.code_object import HEADER_BYTES
from mmacheck.sim import scheduler
from mmacheck.sim.abi import Extent, KernelDispatch
from mmacheck.sim.errors import Hazard, Unsupported
from mmacheck.sim.hip.barriers import (
    BARRIER_MARKER,
    CommandAccesses,
    MissingBarrier,
    find_missing_barrier,
)
from mmacheck.sim.hip.client import AddressSpace, Client
from mmacheck.sim.hip.faults import HipError, inject_memory_fault, parse_faults
from mmacheck.sim.hip.modules import HipModule, check_limits, get_module_size, load_module
from mmacheck.sim.memory import DEVICE_ADDRESSES
from mmacheck.sim.metrics import LaunchProfile
from mmacheck.sim.profiler import profile_launch
from mmacheck.sim.settings import LaunchSettings
from mmacheck.sim.shadow import Footprint

_MAX_STORED_BYTES = 1 << 16
"""In a profile, larger buffers get no storage. Small ones may carry sizes back to the host."""
_SUCCESS = 0
_ERROR_UNKNOWN = 999
_ARGUMENT_MASKS = {"P": (1 << 64) - 1, "I": (1 << 32) - 1}

_DEVICE_ATTRIBUTES = {
    9: 1,  # ConcurrentManagedAccess
    26: 1024,  # MaxBlockDimX
    27: 1024,  # MaxBlockDimY
    28: 1024,  # MaxBlockDimZ
    74: 320 * 1024,  # MaxSharedMemoryPerBlock: the maximum over all chips
    88: 1,  # MemoryPoolsSupported
}
_UUID_BYTES = 16
# hipDeviceProp_tR0000
_PROPERTIES_BYTES = 792
_ARCH_NAME_OFFSET = 396
# The fields that IREE sets, as `struct` formats.
_KERNEL_NODE = "=3I12xQ3I4xQI"  # hipKernelNodeParams: block, function, grid, arguments, LDS
_MEMSET_NODE = "=QI20xI4xQ"  # hipMemsetParams: target, element size, value, count
# HIP_MEMCPY3D: the offset, host address and device address of the source; of the target; the size.
_MEMCPY_NODE = "=Q32x2Q24xQ32x2Q24xQ"


@dataclass
class Activity:
    """What clients did under one `LaunchSettings`."""

    launch_count: int = 0
    hazards: list[Hazard | MissingBarrier] = field(default_factory=list)
    profiles: list[LaunchProfile] = field(default_factory=list)
    copied_bytes: int = 0
    """Of the copies within device memory."""
    filled_bytes: Counter[int] = field(default_factory=Counter)
    """Of the fills of device memory, by pattern."""
    error: Exception | None = None
    """The first exception of a HIP function. Later launches are skipped."""


class HipRuntime:
    """One client's HIP state. It sees one GPU for each of `chips`, which are only names:
    `LaunchSettings.chip` is what a kernel runs on."""

    def __init__(self, client: Client, chips: Sequence[str], lld: Path) -> None:
        self.client = client
        self._chips, self._lld = chips, lld
        self._faults, self._open_device_fault = parse_faults(chips), ""
        self._memory = AddressSpace(client)
        self._handles = itertools.count(1)
        self._modules: dict[int, HipModule] = {}
        self._functions: dict[int, tuple[HipModule, str]] = {}
        self._graphs: dict[int, list[Callable[[], None]]] = {}
        self._commands_since_barrier: list[CommandAccesses] = []

    def serve_request(self, settings: LaunchSettings | None, activity: Activity) -> int:
        """Execute the client's next call, and return the status for `Client.send_status`."""
        self._settings, self._activity = settings, activity
        index, *words = self.client.receive_request()
        name = FORWARDED_FUNCTIONS[index]
        signature, function = _FUNCTIONS[name]
        pairs = zip(signature, words, strict=False)
        status = _SUCCESS
        try:
            function(self, *(word & _ARGUMENT_MASKS[kind] for kind, word in pairs if kind != "_"))
        except ConnectionError:
            raise
        except HipError:
            status = _ERROR_UNKNOWN
        except Exception as error:
            error.add_note(traceback.format_exc().rstrip())  # Pickling drops the traceback.
            activity.error = activity.error or error
            # The driver can hang on a failed stream operation, so those report success.
            status = _SUCCESS if name in _STREAM_OPERATIONS else _ERROR_UNKNOWN
        return status

    def close(self) -> None:
        """Release the connection. The nodes of graphs would keep the device's memory alive."""
        self.client.connection.close()
        self._graphs.clear()

    def _initialize(self) -> None:
        if "uninitialised" in self._faults:
            raise HipError

    def _open_device(self, out: int, device: int) -> None:
        self._open_device_fault = self._faults[device]
        if self._open_device_fault == "lost":
            raise HipError
        self._create_handle(out)

    def _get_device_count(self, out: int) -> None:
        self.client.write_int(out, len(self._chips))

    def _get_device_name(self, out: int, size: int, device: int) -> None:
        name = f"simulated {self._chips[device]}".encode()
        self.client.write_bytes(out, name[: size - 1] + b"\0")

    def _get_device_uuid(self, out: int, device: int) -> None:
        self.client.write_bytes(out, bytes([device]).ljust(_UUID_BYTES, b"\0"))

    def _get_device_properties(self, out: int, device: int) -> None:
        properties = bytes(_ARCH_NAME_OFFSET) + self._chips[device].encode()
        self.client.write_bytes(out, properties.ljust(_PROPERTIES_BYTES, b"\0"))

    def _get_device_attribute(self, out: int, attribute: int) -> None:
        if attribute not in _DEVICE_ATTRIBUTES:
            self._reject_call(f"device attribute {attribute}")
        self.client.write_int(out, _DEVICE_ATTRIBUTES[attribute])

    def _store_int(self, out: int, value: int) -> None:
        self.client.write_int(out, value)

    def _store_pointer(self, out: int, value: int) -> None:
        self.client.write_pointer(out, value)

    def _create_handle(self, out: int) -> int:
        self.client.write_pointer(out, handle := next(self._handles))
        return handle

    def _reject_call(self, name: str) -> None:
        raise Unsupported(f"the HIP shim does not model {name}")

    def _allocate_device(self, out: int, size: int) -> None:
        is_virtual = (
            bool(self._settings and self._settings.skips_values) and size > _MAX_STORED_BYTES
        )
        self.client.write_pointer(out, self._memory.device.allocate(size, is_virtual=is_virtual))

    def _allocate_host(self, out: int, size: int) -> None:
        self.client.write_pointer(out, self._memory.allocate_host(size))

    def _allocate_managed(self, out: int, size: int) -> None:
        self.client.write_pointer(out, self._memory.allocate_managed(size))

    def _free_memory(self, address: int) -> None:
        self._memory.free_memory(address)

    def _register_host(self, address: int, size: int) -> None:
        self._memory.host_ranges[address] = size

    def _unregister_host(self, address: int) -> None:
        self._memory.host_ranges.pop(address, None)

    def _copy_memory(self, target: int, source: int, size: int) -> None:
        self._memory.copy_memory(target, source, size)
        if target in DEVICE_ADDRESSES and source in DEVICE_ADDRESSES:
            self._activity.copied_bytes += size
        self._check_barrier(CommandAccesses.from_transfer("a copy", target, size, source))

    def _fill_memory(self, address: int, value: int, count: int, element_bytes: int) -> None:
        self._memory.fill_memory(address, value, count, element_bytes)
        if (value, count) == (BARRIER_MARKER, 1):
            self._record_barrier()
        else:
            size = count * element_bytes
            if address in DEVICE_ADDRESSES:  # Only the low bits of a narrow argument are defined.
                self._activity.filled_bytes[value % (1 << 8 * element_bytes)] += size
            self._check_barrier(CommandAccesses.from_transfer("a fill", address, size))

    def _record_barrier(self) -> None:
        self._commands_since_barrier.clear()

    def _check_barrier(self, command: CommandAccesses) -> None:
        if self._settings and self._settings.checks_barriers:
            earlier = self._commands_since_barrier
            if hazard := find_missing_barrier(earlier, command, self._memory.device):
                self._activity.hazards.append(hazard)
                earlier.clear()
            earlier.append(command)

    def _load_module(self, out: int, address: int) -> None:
        size = get_module_size(self.client.read_bytes(address, HEADER_BYTES))
        module = load_module(self.client.read_bytes(address, size), self._lld)
        self._modules[self._create_handle(out)] = module

    def _unload_module(self, handle: int) -> None:
        module = self._modules.pop(handle)
        if module not in self._modules.values():
            self._functions = {h: f for h, f in self._functions.items() if f[0] is not module}

    def _get_function(self, out: int, module: int, name: int) -> None:
        function = self._modules[module], self.client.read_string(name)
        self._functions[self._create_handle(out)] = function

    def _launch_kernel(self, function: int, *words: int) -> None:
        x, y, z, width, height, depth, dynamic_lds, pointers = words
        self._record_launch(function, (x, y, z), (width, height, depth), dynamic_lds, pointers)()

    def _record_launch(
        self, function: int, grid: Extent, block: Extent, dynamic_lds: int, pointers: int
    ) -> Callable[[], None]:
        """Read the arguments that the array at `pointers` points to, and return the launch."""
        if self._settings is None:
            raise Unsupported("a kernel was launched outside a call")
        if self._open_device_fault == "faulting":
            inject_memory_fault(self.client)
        module, name = self._functions[function]
        kernel = module.get_kernel(name, self._settings.chip)
        dispatch, sizes = KernelDispatch(kernel, grid, block, dynamic_lds), kernel.argument_sizes
        check_limits(dispatch)
        addresses = self.client.read_struct(pointers, f"={len(sizes)}Q")
        return partial(self._run_kernel, dispatch, self.client.read_ranges(addresses, sizes))

    def _run_kernel(self, dispatch: KernelDispatch, arguments: list[bytes]) -> None:
        settings, activity = self._settings, self._activity
        if activity.error or settings is None:
            return

        def on_progress(*progress: int) -> bool:
            self.client.check_connected()
            return settings.on_progress(*progress)

        activity.launch_count += 1
        if settings.skips_values:
            memory = self._memory.device
            activity.profiles.append(profile_launch(dispatch, memory, arguments, on_progress))
            return
        footprints: list[dict[int, Footprint]] = []
        with self._memory.map_host_ranges(arguments):
            activity.hazards += scheduler.launch(
                dispatch.kernel,
                self._memory.device,
                grid=dispatch.grid,
                block=dispatch.block,
                arguments=arguments,
                dynamic_lds=dispatch.dynamic_lds,
                on_progress=on_progress,
                cores=settings.cores,
                profiles=activity.profiles if settings.counts_events else None,
                footprints=footprints if settings.checks_barriers else None,
                records_all_loads=settings.records_all_loads,
            )
        self._check_barrier(CommandAccesses.from_footprints(dispatch.kernel.name, footprints))

    # A node can depend only on earlier ones, so running them in order satisfies every dependency.
    def _create_graph(self, out: int) -> None:
        self._graphs[self._create_handle(out)] = []

    def _add_kernel_node(self, out: int, graph: int, parameters: int) -> None:
        fields = self.client.read_struct(parameters, _KERNEL_NODE)
        width, height, depth, function, x, y, z, pointers, lds = fields
        launch = self._record_launch(function, (x, y, z), (width, height, depth), lds, pointers)
        self._graphs[graph].append(launch)
        self._create_handle(out)

    def _add_memset_node(self, out: int, graph: int, parameters: int) -> None:
        target, element_bytes, value, count = self.client.read_struct(parameters, _MEMSET_NODE)
        self._graphs[graph].append(partial(self._fill_memory, target, value, count, element_bytes))
        self._create_handle(out)

    def _add_memcpy_node(self, out: int, graph: int, parameters: int) -> None:
        *addends, size = self.client.read_struct(parameters, _MEMCPY_NODE)
        source, target = sum(addends[:3]), sum(addends[3:])  # An unused address is null.
        self._graphs[graph].append(partial(self._copy_memory, target, source, size))
        self._create_handle(out)

    def _instantiate_graph(self, out: int, graph: int) -> None:
        self._graphs[self._create_handle(out)] = list(self._graphs[graph])

    def _launch_graph(self, graph: int) -> None:
        for run_node in self._graphs[graph]:
            run_node()

    def _destroy_graph(self, graph: int) -> None:
        del self._graphs[graph]


type _Table = dict[str, tuple[str, Callable[..., object]]]
"""By names: a signature and a method. P is a pointer or a size, I an int, and _ is unused."""

_STREAM_TABLE: _Table = {
    "hipMemcpy hipMemcpyAsync hipMemcpyHtoDAsync": ("PPP", HipRuntime._copy_memory),
    "hipMemset hipMemsetAsync": ("PIP", partial(HipRuntime._fill_memory, element_bytes=1)),
    **{
        f"hipMemsetD{8 * size}Async": ("PIP", partial(HipRuntime._fill_memory, element_bytes=size))
        for size in (1, 2, 4)
    },
    "hipModuleLaunchKernel": ("PIIIIIII_P", HipRuntime._launch_kernel),
    "hipGraphLaunch": ("P", HipRuntime._launch_graph),
}
# The driver rejects a library without these, but does not call them for the compiler's modules.
_NOT_MODELLED = """
    hipEventElapsedTime hipGraphAddEventRecordNode hipLaunchKernel hipModuleGetGlobal
"""
_TABLE: _Table = {
    "hipInit": ("", HipRuntime._initialize),
    "hipDevicePrimaryCtxRetain": ("PI", HipRuntime._open_device),
    "hipGetDeviceCount": ("P", HipRuntime._get_device_count),
    "hipDeviceGet": ("PI", HipRuntime._store_int),
    "hipDeviceCanAccessPeer": ("P", partial(HipRuntime._store_int, value=1)),
    "hipDeviceGetName": ("PII", HipRuntime._get_device_name),
    "hipDeviceGetUuid": ("PI", HipRuntime._get_device_uuid),
    "hipGetDeviceProperties": ("PI", HipRuntime._get_device_properties),
    "hipDeviceGetAttribute": ("PI", HipRuntime._get_device_attribute),
    # Each submission to a queue ends with one of these.
    "hipEventRecord hipStreamSynchronize": ("", HipRuntime._record_barrier),
    "hipCtxGetCurrent": ("P", partial(HipRuntime._store_pointer, value=1)),
    "hipEventCreate hipEventCreateWithFlags": ("P", HipRuntime._create_handle),
    "hipStreamCreateWithFlags hipMemPoolCreate": ("P", HipRuntime._create_handle),
    # Queried only for statistics.
    "hipMemPoolGetAttribute": ("__P", partial(HipRuntime._store_pointer, value=0)),
    "hipMalloc hipMallocAsync hipMallocFromPoolAsync": ("PP", HipRuntime._allocate_device),
    "hipMallocManaged": ("PP", HipRuntime._allocate_managed),
    "hipHostMalloc": ("PP", HipRuntime._allocate_host),
    "hipFree hipFreeAsync hipHostFree": ("P", HipRuntime._free_memory),
    "hipHostRegister": ("PP", HipRuntime._register_host),
    "hipHostUnregister": ("P", HipRuntime._unregister_host),
    "hipHostGetDevicePointer": ("PP", HipRuntime._store_pointer),
    "hipModuleLoadData hipModuleLoadDataEx": ("PP", HipRuntime._load_module),
    "hipModuleUnload": ("P", HipRuntime._unload_module),
    "hipModuleGetFunction": ("PPP", HipRuntime._get_function),
    # Queried only for the static LDS size, which is checked against the limit at the launch.
    "hipFuncGetAttribute": ("P", partial(HipRuntime._store_int, value=0)),
    "hipGraphCreate": ("P", HipRuntime._create_graph),
    "hipGraphAddEmptyNode": ("P", HipRuntime._create_handle),
    "hipGraphAddKernelNode": ("PP__P", HipRuntime._add_kernel_node),
    "hipGraphAddMemsetNode": ("PP__P", HipRuntime._add_memset_node),
    "hipDrvGraphAddMemcpyNode": ("PP__P", HipRuntime._add_memcpy_node),
    "hipGraphInstantiate": ("PP", HipRuntime._instantiate_graph),
    "hipGraphDestroy hipGraphExecDestroy": ("P", HipRuntime._destroy_graph),
    **_STREAM_TABLE,
    **{name: ("", partial(HipRuntime._reject_call, name=name)) for name in _NOT_MODELLED.split()},
}
_STREAM_OPERATIONS = frozenset(" ".join(_STREAM_TABLE).split())
_FUNCTIONS = {name: entry for names, entry in _TABLE.items() for name in names.split()}
FORWARDED_FUNCTIONS = tuple(_FUNCTIONS)
