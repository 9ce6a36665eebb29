"""Counts the events of a launch per instruction: executions, LDS cycles and memory traffic.

Every count is a sum over waves, so it does not depend on how the workgroups are batched.
"""

from collections import Counter
from collections.abc import Sequence
from enum import IntEnum, auto
from math import prod
from typing import NamedTuple

import numpy as np

from mmacheck.sim.errors import HazardLog
from mmacheck.sim.lds_banks import count_bank_cycles, get_bank_rule
from mmacheck.sim.lds_patterns import AddressPattern
from mmacheck.sim.memory import Allocation, DeviceMemory
from mmacheck.sim.values import ONES, Value, broadcast_to_3d, expand_to_shape, u32
from mmacheck.targets import Architecture


class Event(IntEnum):
    """A quantity that is counted per instruction."""

    BLOCK_EXECUTIONS = auto()
    """Executions by a wave of the basic block that starts at this instruction."""
    LDS_CYCLES = auto()
    LDS_BANK_CONFLICT_CYCLES = auto()
    ASSUMED_LDS_CYCLES = auto()
    """The part of `LDS_CYCLES` that follows from an assumed `BankRule`."""
    GLOBAL_READ_BYTES = auto()
    GLOBAL_WRITE_BYTES = auto()
    GLOBAL_CACHE_LINES = auto()
    SCRATCH_TRAFFIC_BYTES = auto()


_LDS_EVENTS = Event.LDS_CYCLES, Event.LDS_BANK_CONFLICT_CYCLES, Event.ASSUMED_LDS_CYCLES

type EventCounts = Counter[tuple[Event, int]]
"""Counts by event and instruction offset."""


def find_segments(memory: DeviceMemory, buffers: Sequence[Allocation]) -> list[Allocation]:
    """Return the allocations that a launch has added to `memory`, which held only `buffers`."""
    addresses = {buffer.address for buffer in buffers}
    return [each for each in memory.allocations if each.address not in addresses]


class _LineRequest(NamedTuple):
    """The global addresses of one access, modulo 2^32, and its bytes per lane."""

    addresses: Value
    size: int
    lanes: Value | None


class _LineCache(NamedTuple):
    """The line counts of one instruction's last address pattern, by the alignment of lane 0."""

    key: tuple[object, ...]
    """The shapes, the size, the mask and the addresses relative to lane 0."""
    line_counts: dict[int, int]


class EventCounter:
    """Accumulates the `EventCounts` of one attempt at a launch."""

    def __init__(
        self, architecture: Architecture, hazard_log: HazardLog, segments: Sequence[Allocation]
    ) -> None:
        """`segments` are the launch's own allocations, such as the kernarg segment."""
        self.counts: EventCounts = Counter()
        self.shape = (0, 0, 0)
        """The `Machine.shape` of the running machine."""
        self.address_trace: list[Value] | None = None
        """If not None, receives the addresses of each global access, with 0 in disabled lanes."""
        self._architecture, self._hazard_log, self._segments = architecture, hazard_log, segments
        self._line_caches: dict[int, _LineCache] = {}
        self._last_cache = _LineCache((), {})
        self._requests: list[_LineRequest] = []
        self._counted_lines = 0

    def begin_global_access(self) -> None:
        """Start an instruction that accesses global memory in one or more parts."""
        self._requests, self._counted_lines = [], 0

    def count_block(self, pc: int, waves: Value | None) -> None:
        """Count an execution of the block at `pc` by the mask `waves`."""
        self.counts[Event.BLOCK_EXECUTIONS, pc] += self._count_enabled(waves, 1)

    def count_scratch(self, size: int, lanes: Value | None) -> None:
        """Count a scratch access of `size` bytes in each of `lanes`."""
        lane_count = self._count_enabled(lanes, self.shape[1])
        self.counts[Event.SCRATCH_TRAFFIC_BYTES, self._hazard_log.pc] += size * lane_count

    def count_lds(self, pattern: AddressPattern, offset: int, size: int, *, writes: bool) -> None:
        """Count the cycles of an LDS access of `size` bytes at `pattern` plus `offset`."""
        pc, phase = self._hazard_log.pc, (pattern.low + offset) % 4
        mnemonic = self._hazard_log.instruction.partition(" ")[0]
        key = self._architecture, mnemonic, phase
        if (costs := pattern.bank_cycles.get(key)) is None:
            rule = get_bank_rule(self._architecture, self.shape[1], mnemonic, size, writes=writes)
            cycles, conflicts = count_bank_cycles(
                rule, pattern.relative + phase, pattern.lanes, size
            )
            amounts = zip(_LDS_EVENTS, (cycles, conflicts, cycles * rule.is_assumed), strict=True)
            costs = pattern.bank_cycles[key] = [each for each in amounts if each[1]]
        repeats, counts = 1 if pattern.varies else self.shape[2], self.counts
        for event, amount in costs:
            counts[event, pc] = counts.get((event, pc), 0) + amount * repeats

    def count_global(
        self,
        events: Sequence[Event],
        address: tuple[int, Value],
        size: int,
        lanes: Value | None,
    ) -> None:
        """Add `size` bytes per enabled lane to each of `events`, and count the cache lines.

        A line counts once for all parts since `begin_global_access`.
        """
        pc, is_scalar = self._hazard_log.pc, self._hazard_log.instruction.startswith("s_")
        if is_scalar and self.is_segment_access(address, lanes):
            return
        lane_count = self._count_enabled(lanes, 1 if is_scalar else self.shape[1])
        for event in events:
            self.counts[event, pc] += size * lane_count
        base, offsets = address
        addresses = broadcast_to_3d(offsets).astype(u32, copy=False) + u32(base & 0xFFFF_FFFF)
        if self.address_trace is not None:
            self.address_trace.append(addresses if lanes is None else addresses * lanes)
        self._requests.append(_LineRequest(addresses, size, lanes))
        lines = self._count_lines() if self._requests[1:] else self._count_cached_lines(pc)
        self.counts[Event.GLOBAL_CACHE_LINES, pc] += lines - self._counted_lines
        self._counted_lines = lines

    def is_segment_access(self, address: tuple[int, Value], lanes: Value | None) -> bool:
        """Return whether the first enabled lane of `address` is in one of the launch's segments."""
        (base, offsets), first_lane = address, 0
        if lanes is not None and offsets.ndim:
            offsets, lanes = np.broadcast_arrays(offsets, lanes)
            first_lane = int(lanes.argmax())
        first = base + offsets.item(first_lane)
        return any(segment.address <= first < segment.end for segment in self._segments)

    def _count_enabled(self, mask: Value | None, lanes_per_wave: int) -> int:
        total = self.shape[0] * lanes_per_wave * self.shape[2]
        return total if mask is None else int(np.count_nonzero(mask)) * total // int(mask.size)

    def _count_cached_lines(self, pc: int) -> int:
        """Return `_count_lines()`. In a loop the addresses usually differ only by a constant."""
        ((addresses, size, lanes),) = self._requests
        first = addresses.item(0)
        relative, alignment = addresses - first, first % self._architecture.cache_line_bytes
        mask = None if lanes is None else (lanes.shape, lanes.tobytes())
        key = self.shape, relative.shape, size, mask, relative.tobytes()
        # An unrolled loop repeats the pattern of the previous instruction instead.
        cache = self._line_caches.get(pc)
        if cache is None or cache.key != key:
            cache = self._last_cache if self._last_cache.key == key else _LineCache(key, {})
        self._line_caches[pc] = self._last_cache = cache
        if alignment not in cache.line_counts:
            cache.line_counts[alignment] = self._count_lines()
        return cache.line_counts[alignment]

    def _count_lines(self) -> int:
        """Return the sum over waves of the distinct cache lines of the current instruction."""
        shift, parts = self._architecture.cache_line_bytes.bit_length() - 1, []
        for addresses, size, lanes in self._requests:
            ends = [addresses >> shift]
            if int(np.bitwise_or.reduce(addresses, axis=None)) % size or size.bit_count() > 1:
                ends.append(addresses + u32(size - 1) >> shift)  # It may straddle two lines.
            parts += ends if lanes is None else [np.where(lanes, end, ONES) for end in ends]
        shape = np.broadcast_shapes(*(part.shape for part in parts))
        by_wave = [expand_to_shape(part, shape).transpose(0, 2, 1) for part in parts]
        rows = np.concatenate(by_wave, axis=2).reshape(shape[0] * shape[2], -1)
        rows.sort()
        distinct = np.count_nonzero(rows[:, 1:] != rows[:, :-1])
        distinct += np.count_nonzero(rows[:, -1] != ONES)
        return int(distinct) * prod(self.shape[::2]) // len(rows)
