"""The settings of a simulated call. Importing them does not load the simulator."""

from collections.abc import Callable
from typing import NamedTuple


class LaunchSettings(NamedTuple):
    """How the kernels that a client launches are simulated. Other devices ignore them."""

    chip: str
    on_progress: Callable[..., bool]
    """See `scheduler.launch`. It is pickled, and called in the simulator's process."""
    cores: int = 1
    counts_events: bool = False
    """Whether to fill in `Activity.profiles`."""
    skips_values: bool = False
    """Whether launches are only profiled, and large allocations get no storage."""
    checks_barriers: bool = False
    """Whether commands between the barriers that `instrument_barriers` marks are checked."""
    records_all_loads: bool = False
    """See `scheduler.launch`. Without it, a `MissingBarrier` is only a candidate."""
