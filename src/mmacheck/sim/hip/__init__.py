"""The HIP shim: a native `libamdhip64.so` that forwards each call to a simulator process."""

from mmacheck.sim.hip.api import Activity, HipRuntime
from mmacheck.sim.hip.modules import HipRejection
from mmacheck.sim.hip.server import HipServer

__all__ = ["Activity", "HipRejection", "HipRuntime", "HipServer"]
