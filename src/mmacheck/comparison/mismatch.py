"""Describes a mismatch: the count, location and values of the wrong elements."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mmacheck.model import FailureStage, Outcome, Status, WrongMap
from mmacheck.numerics.formats import Array

MAX_EXAMPLES = 8
_MAP_CELLS = 32
_LISTED_RUNS = 12
_TILE_SIDES = (4, 8, 16, 32, 64, 128, 256)
# Fill patterns of new memory: IREE's debug allocator, and the simulator's other memory.
_UNWRITTEN = 0xCD
_POISON_BYTES = (_UNWRITTEN, 0xFF)


class WrongElement(NamedTuple):
    """A wrong element and its tolerance interval."""

    position: tuple[int, ...]
    actual: float
    expected: float
    low: float
    high: float


class Tiling(NamedTuple):
    """A grid of `height` x `width` tiles over the last two axes of a result."""

    name: str
    height: int
    width: int


def describe_mismatch(
    wrong: Array, actual: Array, examples: list[WrongElement], tiles: Sequence[Tiling] = ()
) -> Outcome:
    """Return the mismatch for the mask `wrong` over `actual`. Leading axes count as batches.

    Messages for one kind of failure differ only in their numbers.
    """
    planes = wrong.reshape(-1, *np.atleast_2d(wrong).shape[-2:])
    counts = planes.sum(axis=0, dtype=np.min_scalar_type(len(planes)))
    plane, batches = counts > 0, np.logical_or.reduce(planes, axis=(1, 2))
    count = np.count_nonzero(wrong)
    clauses = [f"{count} of {wrong.size} elements are wrong", _describe_location(plane, tiles)]
    if not batches.all():
        clauses.append(f"in {np.count_nonzero(batches)} of {batches.size} batches")
    wrong_values = actual[wrong]
    clauses.append(_describe_values(wrong_values))

    first = sorted(examples, key=lambda example: example.position)[:MAX_EXAMPLES]
    details = [_format_wrong_element(example) for example in first]
    if wrong.ndim > 2:
        details.append(f"batches: {_format_index_ranges(batches)}")
    details += [
        f"rows: {_format_index_ranges(plane.any(axis=1))}",
        f"columns: {_format_index_ranges(plane.any(axis=0))}",
    ]

    cell_rows, cell_columns = (math.ceil(size / _MAP_CELLS) for size in plane.shape)
    cells = _sum_row_groups(_sum_row_groups(counts, cell_rows, int).T, cell_columns, int).T
    rows, columns = plane.shape
    wrong_map = WrongMap(
        cell_rows, cell_columns, tuple(map(tuple, cells.tolist())), rows, columns, len(planes)
    )
    outcome = Outcome(Status.MISMATCH, ", ".join(filter(None, clauses)), FailureStage.VALUES)
    # A single byte can equal the fill pattern by chance.
    is_unwritten = wrong_values.nbytes > 1 and _is_filled_with(_UNWRITTEN, wrong_values)
    explanation = "the output is never written" if is_unwritten else ""
    return replace(
        outcome, details="\n".join(details), wrong_map=wrong_map, explanation=explanation
    )


def _describe_location(plane: Array, tiles: Sequence[Tiling]) -> str:
    """Return the minimum-description-length pattern of the wrong elements in `plane`.

    A tiling costs the choice of its tiles plus the choice of the wrong elements within them. So
    scattered errors match no tiling, and a partly correct tile still matches.
    """
    count, (m, n) = int(np.count_nonzero(plane)), plane.shape
    if count == 1:
        return "at row {}, column {}".format(*np.argwhere(plane)[0])
    best = "throughout" if 2 * count > plane.size else "scattered"
    tilings = [*tiles, *_list_tilings(m, n)]
    # Selecting one of the tilings adds to its cost.
    lowest_cost = _compute_log_binomial(plane.size, count) - math.log(len(tilings))
    strips = {
        height: _sum_row_groups(plane, height) for height in {height for _, height, _ in tilings}
    }
    for name, height, width in tilings:
        hit = _sum_row_groups(strips[height].T, width).T
        hits = int(np.count_nonzero(hit))
        area = _compute_tile_lengths(m, height) @ hit @ _compute_tile_lengths(n, width)
        cost = _compute_log_binomial(hit.size, hits) + _compute_log_binomial(area, count)
        if cost < lowest_cost:
            best, lowest_cost = f"in {hits} of {hit.size} {name}", cost
    return best


def _list_tilings(m: int, n: int) -> Iterator[Tiling]:
    """Yield the tilings of an `m` x `n` result in order of preference."""
    yield Tiling("rows", 1, n)
    yield Tiling("columns", m, 1)
    for height, width in itertools.product(_TILE_SIDES, repeat=2):
        if height < 2 * m and width < 2 * n:
            yield Tiling(f"tiles of {min(height, m)}x{min(width, n)}", height, width)


def _compute_log_binomial(total: int, chosen: int) -> float:
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)


def _sum_row_groups(values: Array, height: int, dtype: type = bool) -> Array:
    """Return the sum of each `height` rows of `values`. For bool, the sum is a logical OR."""
    padded = np.pad(values, ((0, -len(values) % height), (0, 0)))
    strips: Array = padded.reshape(-1, height, values.shape[1]).sum(axis=1, dtype=dtype)
    return strips


def _compute_tile_lengths(size: int, step: int) -> Array:
    """Return the lengths of the tiles of `step` along an axis of `size`. The last may be short."""
    return np.diff(np.arange(0, size, step), append=size)


def _describe_values(values: Array) -> str:
    """Return a phrase for wrong `values` that suggest unwritten memory, or ""."""
    with np.errstate(invalid="ignore"):
        is_nan = values != values
    if is_nan.all():
        return "all NaN"
    if is_nan.any():
        return "some NaN"
    if any(_is_filled_with(byte, values) for byte in _POISON_BYTES):
        return "all poison (never written)"
    if not values.any():
        return "all zero"
    if len(values) > 1 and (values == values[0]).all():
        return "all the same value"
    return ""


def _is_filled_with(byte: int, values: Array) -> bool:
    return bool((values.view(np.uint8) == byte).all())


def _format_wrong_element(example: WrongElement) -> str:
    line = f"{list(example.position)}: got {example.actual}, expected {example.expected}"
    if example.low == example.high or example.expected != example.expected:
        return line
    if abs(example.expected) == math.inf:
        return f"{line} or beyond {min(example.low, example.high, key=abs):.6g}"
    tolerance = max(abs(example.high - example.expected), abs(example.expected - example.low))
    return f"{line} within {tolerance:.3g}"


def _format_index_ranges(flags: Array) -> str:
    """Return the indices that are set in `flags`, formatted like `0-15, 32`."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2)
    runs = [
        f"{start}" if stop == start + 1 else f"{start}-{stop - 1}"
        for start, stop in edges[:_LISTED_RUNS]
    ]
    return ", ".join(runs) + (", ..." if len(edges) > _LISTED_RUNS else "")
