"""Values: the contents of one register across all waves of a batch of workgroups.

A value is a numpy array over (wave in workgroup, lane, workgroup). An axis along which it is
uniform has size 1, and a fully uniform value is a numpy scalar, so address arithmetic is computed
once for all workgroups. Values are immutable, and registers share them freely.
"""

from typing import Any

import numpy as np

type Value = Any
"""A numpy scalar or a three-dimensional array. numpy's stubs have no name for that union."""

u8, u16, u32, u64 = np.uint8, np.uint16, np.uint32, np.uint64
i16, i32, i64 = np.int16, np.int32, np.int64
f16, f32, f64 = np.float16, np.float32, np.float64

ZERO: Value = u32(0)
ONES: Value = u32(0xFFFF_FFFF)
POISON: Value = ONES
"""The initial value of a register: a NaN in f16, bf16, f32 and f64."""

LARGE_ARRAY_SIZE = 4096
"""The element count from which numpy's work exceeds its per-call overhead."""
_MIN_ROW_LENGTH = 16

LANE: Value = np.arange(64, dtype=u32).reshape(1, 64, 1)
"""The index of each lane."""
_LANE_BIT: Value = u32(1) << LANE[:, :32]


def broadcast_to_3d(value: Value) -> Value:
    """Return `value` as a three-dimensional array, even if it is a scalar."""
    return value if value.ndim else value.reshape(1, 1, 1)


def broadcast_lanes(value: Value, wave_size: int) -> Value:
    """Return `value` with a lane axis of length `wave_size`."""
    value = broadcast_to_3d(value)
    return value if value.shape[1] == wave_size else value.repeat(wave_size, axis=1)


def expand_to_shape(value: Value, shape: tuple[int, ...]) -> Value:
    """Return `value` broadcast to `shape`, as a contiguous array."""
    if value.shape == shape:
        return value
    expanded = np.empty(shape, value.dtype)  # Quicker to make, and to index, than a view.
    expanded[...] = value
    return expanded


def collapse_axes(value: Value) -> Value:
    """Reduce the axes along which `value` is uniform to size 1, to make later work cheaper."""
    if not value.ndim:
        return value[()]
    if value.shape[2] > 1 and value.item(0) != value.item(value.shape[2] - 1):
        return value
    raw = value.tobytes()
    if raw == raw[: value.itemsize] * value.size:
        return value[0, 0, 0]
    if value.shape[2] > 1 and (value == value[:, :, :1]).all():
        return value[:, :, :1].copy()
    return value


def select_values(condition: Value, if_true: Value, if_false: Value) -> Value:
    """Return `np.where(condition, if_true, if_false)`, keeping uniform values uniform."""
    if not condition.ndim:
        return if_true if condition else if_false
    if condition.shape[2] > 1 or max(if_true.size, if_false.size) < LARGE_ARRAY_SIZE:
        return np.where(condition, if_true, if_false)
    result = np.empty(np.broadcast(condition, if_true, if_false).shape, if_true.dtype)
    result[...] = if_false
    if result.shape[2] < _MIN_ROW_LENGTH:
        np.copyto(result, if_true, where=condition)
    else:  # Copying whole rows is several times faster than a masked copy.
        waves, lanes = expand_to_shape(condition[:, :, 0], result.shape[:2]).nonzero()
        rows = broadcast_to_3d(if_true)
        result[waves, lanes] = rows[waves % rows.shape[0], lanes % rows.shape[1]]
    return result


def slice_lane(value: Value, waves: slice, lane: slice) -> Value:
    """Return the part of `value` in `waves` and `lane`. A uniform axis is left as it is."""
    if not value.ndim:
        return value
    return value[
        waves if value.shape[0] > 1 else slice(None), lane if value.shape[1] > 1 else slice(None)
    ]


def find_max(value: Value) -> int:
    """Return the maximum of `value`. On small arrays this is faster than `max`."""
    return int(value.item(value.argmax()) if value.ndim else value)


def find_min(value: Value) -> int:
    """Return the minimum of `value`."""
    return int(value.item(value.argmin()) if value.ndim else value)


def intersect_masks(first: Value | None, second: Value | None) -> Value | None:
    """Return `first & second`, where None is the mask of all lanes."""
    if first is None or second is None:
        return second if first is None else first
    return first & second


def join64(low: Value, high: Value) -> Value:
    """Return the 64-bit value whose 32-bit halves are `low` and `high`."""
    return u64(high) << 32 | low


def split64(value: Value) -> tuple[Value, Value]:
    """Return the low and high words of the 64-bit `value`."""
    return u32(value), u32(value >> 32)


def extract_field(value: Value, shift: int, bits: int) -> Value:
    """Return bits `shift` to `shift + bits - 1` of `value`, zero-extended."""
    if shift:
        value = value >> shift
    return value if shift + bits == 32 else value & (1 << bits) - 1


def sign_extend(value: Value, bits: int) -> Value:
    """Return the low `bits` bits of `value` as a signed integer."""
    return (value << 32 - bits).view(i32) >> 32 - bits


def insert_field(word: Value, part: Value, shift: int, bits: int) -> Value:
    """Return `word` with `bits` bits at `shift` replaced by `part`, which must fit the field."""
    kept = word & (0xFFFF_FFFF ^ (1 << bits) - 1 << shift)
    return kept | (part << shift if shift else part)


def unpack_lane_mask(words: list[Value]) -> Value:
    """Return one boolean per lane from `words`, the one or two registers of a lane mask."""
    words = [collapse_axes(word) for word in words]
    if not any(word.ndim for word in words):
        if all(word == ONES for word in words):
            return np.True_
        if not any(words):
            return np.False_
    if len(words) == 1:
        return words[0] & _LANE_BIT != 0
    low, high = words if words[0].shape == words[1].shape else np.broadcast_arrays(*words)
    return np.concatenate([low & _LANE_BIT, high & _LANE_BIT], axis=1) != 0


def pack_lane_mask(lanes: Value, wave_size: int) -> list[Value]:
    """Return the one or two registers of the lane mask for the booleans `lanes`."""
    if not lanes.ndim or lanes.shape[1] == 1:
        return [collapse_axes(lanes * ONES)] * (wave_size // 32)
    packed = np.packbits(lanes.transpose(0, 2, 1).copy(), axis=2, bitorder="little").view(u32)
    return [collapse_axes(packed[:, None, :, word]) for word in range(wave_size // 32)]
