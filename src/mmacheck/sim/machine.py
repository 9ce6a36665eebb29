"""The state of a batch of workgroups that run in lockstep."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from operator import is_not
from typing import Any

import numpy as np

from mmacheck.sim.counters import EventCounter
from mmacheck.sim.errors import HazardLog
from mmacheck.sim.global_races import GlobalRaceDetector
from mmacheck.sim.lds import Lds
from mmacheck.sim.memory import DeviceMemory
from mmacheck.sim.scratch import Scratch
from mmacheck.sim.shadow import compute_wave_ids
from mmacheck.sim.syntax import EXEC, REGISTER_COUNT
from mmacheck.sim.values import (
    POISON,
    Value,
    broadcast_to_3d,
    collapse_axes,
    intersect_masks,
    select_values,
    unpack_lane_mask,
)

_MIN_NARROWED_WORKGROUPS = 16  # In a smaller batch, slicing costs more than it saves.


@dataclass
class Machine:
    """The registers and memories of the waves of a batch.

    Divergent waves share this state. `waves` masks the active ones; inactive waves keep their
    register values, as lanes disabled by EXEC do.
    """

    shape: tuple[int, int, int]
    """(waves per workgroup, lanes per wave, workgroups in the batch)."""
    first_wave: int
    """The index of the first wave. Nonzero if another machine runs the lower waves."""
    memory: DeviceMemory
    lds: Lds
    scratch: Scratch
    races: GlobalRaceDetector
    hazard_log: HazardLog
    counter: EventCounter | None = None
    has_zero_buffers: bool = False
    """Whether loads of the launch's buffers give 0 and stores are dropped, as in a profile."""

    def __post_init__(self) -> None:
        self.registers: list[Value] = [POISON] * REGISTER_COUNT
        self.waves: Value | None = None
        """The mask of active waves, or None if all are active."""
        self.wave_range = range(self.first_wave, self.first_wave + self.shape[0])
        self.wave_ids = compute_wave_ids(self.wave_range, self.shape[2])
        self.first_store: Value = np.int64(0)
        """Per wave, the earliest tick whose store may be in flight on the store counter."""
        self.first_store_at_signal = self.first_store
        self._derived: dict[Hashable, tuple[list[Value], Any]] = {}

    @cached_property
    def lanes(self) -> Value | None:
        """The mask of lanes enabled by EXEC in active waves, or None if all are enabled."""
        words = self.registers[EXEC : EXEC + self.shape[1] // 32]
        enabled = unpack_lane_mask(words)
        return intersect_masks(
            None if enabled is np.True_ else broadcast_to_3d(enabled), self.waves
        )

    @cached_property
    def sole_lane(self) -> tuple[slice, slice] | None:
        """The index of the waves and the lane, if every wave enables at most that one lane."""
        if self.lanes is None or self.shape[2] < _MIN_NARROWED_WORKGROUPS:
            return None
        waves, lanes = (np.flatnonzero(self.lanes.any(axes)) for axes in ((1, 2), (0, 2)))
        if len(lanes) != 1 or self.lanes.shape[1] == 1:
            return None
        is_one_wave = len(waves) == 1 and self.lanes.shape[0] > 1
        wave_slice = slice(waves[0], waves[0] + 1) if is_one_wave else slice(None)
        return wave_slice, slice(lanes[0], lanes[0] + 1)

    def _forget_lanes(self) -> None:
        self.__dict__.pop("lanes", None)
        self.__dict__.pop("sole_lane", None)

    @property
    def nbytes(self) -> int:
        """The host memory used by registers and scratch, in bytes."""
        values = {id(value): value for value in (*self.registers, *self.scratch.words.values())}
        return sum(value.nbytes for value in values.values())

    def set_active_waves(self, waves: Value | None) -> None:
        """Restrict the following instructions to the mask `waves`, or to no mask if None."""
        if waves is not self.waves:
            self.waves = waves
            self._forget_lanes()

    def set_vector(self, index: int, value: Value) -> None:
        """Write vector register `index` in the enabled lanes."""
        lanes = self.lanes
        if lanes is not None:
            value = select_values(lanes, value, self.registers[index])
        self.registers[index] = value

    def set_vector_all_lanes(self, index: int, value: Value) -> None:
        """Write vector register `index` in every lane of the active waves, ignoring EXEC."""
        if self.waves is not None:
            value = select_values(self.waves, value, self.registers[index])
        self.registers[index] = value

    def set_scalar(self, index: int, value: Value) -> None:
        """Write scalar register `index` in the active waves."""
        if self.waves is not None:
            value = np.where(self.waves, value, self.registers[index])
        # Workgroups often share a value, such as a tile row, so later work can be broadcast.
        self.registers[index] = collapse_axes(value) if value.ndim else value
        if EXEC <= index <= EXEC + 1:
            self._forget_lanes()

    def issue_access(self, *, uses_store_counter: bool) -> None:
        """Record that the active waves issue a global memory access."""
        if self.counter:
            self.counter.begin_global_access()
        ordering = self.races.ordering
        ordering.issue_access(
            self.hazard_log.pc, self.wave_range, self.waves, uses_store_counter=uses_store_counter
        )

    def wait_for_stores(self) -> None:
        """Mark all earlier stores of the active waves as complete."""
        self.first_store = self._merge_active_waves(self.races.ordering.next_tick, self.first_store)

    def signal_barrier(self) -> None:
        """Record which stores the active waves have in flight as they signal the barrier."""
        self.first_store_at_signal = self._merge_active_waves(
            self.first_store, self.first_store_at_signal
        )

    def _merge_active_waves(self, new: Value, old: Value) -> Value:
        return np.int64(new) if self.waves is None else np.where(self.waves, new, old)

    def get_derived(self, key: Hashable, span: slice, compute: Callable[[list[Value]], Any]) -> Any:
        """Return `compute(registers[span])`, cached under `key` until a register changes."""
        values = self.registers[span]
        cached = self._derived.get(key)
        if cached is None or any(map(is_not, cached[0], values)):
            cached = self._derived[key] = values, compute(values)
        return cached[1]

    def cache_derived(self, key: Hashable, values: list[Value], derived: Any) -> None:
        """Cache `derived` as the result of `get_derived(key, ...)` for the register `values`."""
        self._derived[key] = values, derived

    def get_distinct_values(self, scalar: Value) -> list[int]:
        """Return the sorted distinct values of `scalar` over the active waves."""
        if not scalar.ndim:
            return [int(scalar)]
        if self.waves is not None:
            scalar, running = np.broadcast_arrays(scalar, self.waves)
            scalar = scalar[running]
        return sorted(set(scalar.ravel().tolist()))
