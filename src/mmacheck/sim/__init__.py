"""An AMDGPU simulator: runs the kernels of a code object in numpy and reports their hazards."""

lazy from mmacheck.sim.errors import DeadlineExceeded, Hazard, HazardKind, Trap, Unsupported
lazy from mmacheck.sim.kernel import LoadedKernel, load_kernel
lazy from mmacheck.sim.memory import DeviceMemory
lazy from mmacheck.sim.scheduler import launch

__all__ = [
    "DeadlineExceeded",
    "DeviceMemory",
    "Hazard",
    "HazardKind",
    "LoadedKernel",
    "Trap",
    "Unsupported",
    "launch",
    "load_kernel",
]
