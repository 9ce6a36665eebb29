"""The per-lane addresses of an LDS access, with cached properties derived from them.

Kernels reuse a few address registers in every iteration and workgroup. Equal addresses are interned
as one `AddressPattern`, so each property is computed once.
"""

from collections.abc import Hashable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from mmacheck.sim.values import Value, broadcast_to_3d, collapse_axes, expand_to_shape, i32, u32


class AddressPattern:
    """Addresses of the enabled lanes, relative to the lowest of them."""

    def __init__(self, address: Value, lanes: Value, waves: range) -> None:
        self.waves = waves
        self.address = address
        self.lanes = lanes
        used = address[lanes]
        self.is_empty = not used.size
        self.is_full = used.size == address.size
        self.low = int(used.min()) if used.size else 0
        self.span = int(used.max()) - self.low if used.size else 0
        """The highest address minus the lowest."""
        self.relative = np.where(lanes, address.astype(np.intp) - self.low, 0)
        self.misalignment_bits = int(np.bitwise_or.reduce(self.relative, axis=None)) & 3
        """0 if all address differences are multiples of 4."""
        self.varies = address.shape[2] > 1
        """Whether the pattern differs between workgroups."""
        self.bank_cycles: dict[Hashable, list[tuple[Any, int]]] = {}
        """The cache of `EventCounter.count_lds`."""
        self._words: dict[int, tuple[Value, Value]] = {}
        self._wave_masks: dict[int, Value] = {}
        self._overlaps: dict[int, bool] = {}
        self._repeats: dict[int, bool] = {}

    def locate_words(self, phase: int) -> tuple[Value, Value]:
        """Return each lane's word index and bit offset, if the lowest address is byte `phase`."""
        if phase not in self._words:
            byte = self.relative + phase
            self._words[phase] = byte >> 2, u32(byte & 3) << 3
        return self._words[phase]

    def get_wave_masks(self, size: int) -> Value:
        """Return, per byte from the lowest address, the waves whose `size` bytes cover it."""
        if size not in self._wave_masks:
            starts = np.zeros(self.span + 1, u32)
            wave = np.nonzero(self.lanes)[0].astype(u32) + self.waves.start
            np.bitwise_or.at(starts, self.relative[self.lanes], u32(1) << wave)
            masks = np.zeros(self.span + size, u32)
            for byte in range(size):
                masks[byte : byte + starts.size] |= starts
            self._wave_masks[size] = masks
        return self._wave_masks[size]

    def has_wave_overlap(self, size: int) -> bool:
        """Return whether two waves of a workgroup access the same byte, at `size` bytes a lane."""
        if size not in self._overlaps:
            if self.varies:
                self._overlaps[size] = any(
                    own.has_wave_overlap(size) for own in set(self.workgroups)
                )
            else:
                self._overlaps[size] = bool((np.bitwise_count(self.get_wave_masks(size)) > 1).any())
        return self._overlaps[size]

    def has_lane_overlap(self, size: int) -> bool:
        """Return whether two lanes of a workgroup access the same byte, at `size` bytes a lane."""
        if size not in self._repeats:
            # Disabled lanes get distinct addresses above all others.
            lane = np.arange(self.lanes[:, :, 0].size).reshape(*self.lanes.shape[:2], 1)
            starts = np.where(self.lanes, self.relative, self.span + size * (lane + 1))
            gaps = np.diff(np.sort(starts.reshape(lane.size, -1), axis=0), axis=0)
            self._repeats[size] = bool((gaps < size).any())
        return self._repeats[size]

    @cached_property
    def workgroups(self) -> list[AddressPattern]:
        """The pattern of each individual workgroup."""
        _, wave_size, count = self.address.shape
        return [
            intern_pattern(
                self.address[:, :, n, None], self.lanes[:, :, n, None], self.waves, wave_size
            )
            for n in range(count)
        ]

    def restrict_to_lanes(self, lanes: Value) -> AddressPattern:
        """Return the pattern with only the lanes in the mask `lanes` enabled."""
        return intern_pattern(self.address, self.lanes & lanes, self.waves, self.address.shape[1])


def intern_pattern(
    address: Value, lanes: Value | None, waves: range, wave_size: int
) -> AddressPattern:
    """Return the shared pattern for `address` in the enabled `lanes` of `waves`."""
    if address.ndim and address.shape[2] > 1:
        address = collapse_axes(address)
    mask = None if lanes is None else (lanes.tobytes(), lanes.shape)
    varies = address.shape[2:] > (1,) or (lanes is not None and lanes.shape[2] > 1)
    intern = _large_patterns if varies else _small_patterns
    return intern(address.tobytes(), address.shape, mask, waves, wave_size)


def _build_pattern(
    raw: bytes, shape: tuple[int, ...], mask: Any, waves: range, wave_size: int
) -> AddressPattern:
    # Signed, because a negative base plus the instruction's offset can be a valid address.
    address = broadcast_to_3d(np.frombuffer(raw, i32).reshape(shape))
    lanes = np.frombuffer(mask[0], bool).reshape(mask[1]) if mask else np.True_
    lanes = broadcast_to_3d(collapse_axes(lanes))
    full = (len(waves), wave_size, max(address.shape[2], lanes.shape[2]))
    return AddressPattern(expand_to_shape(address, full), expand_to_shape(lanes, full), waves)


_small_patterns = lru_cache(maxsize=512)(_build_pattern)
_large_patterns = lru_cache(maxsize=16)(_build_pattern)
