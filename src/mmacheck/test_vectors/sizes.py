"""The additional sizes that a dynamic dimension runs at."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from mmacheck.model import Kernel

_MIN_TILE = 16
_MAX_PARALLEL_TILE = 256
_MAX_TILE_VOLUME = 1 << 21  # Products in one tile. Limits the cost when kernels' tiles differ.
_MIN_LARGE_SIZE = 131  # More than two tiles of 64, even if the kernel's tiles are smaller.
OUTER_TILE = 2
"""For a batch dimension, or any other that kernels map one to one onto workgroups."""
_LARGE_BATCH = 80  # A multiple of 16 above 64, which is the largest tile of a batch on the CPU.
MAX_LARGE_BATCH_COST = 1 << 23
"""The limit on the products of the variant that `list_large_batch_variants` returns."""


class TileSizes(NamedTuple):
    """The largest tiles of a case's kernels. The defaults are for targets that report none."""

    parallel: int = 64
    reduction: int = 64

    @staticmethod
    def from_kernels(kernels: Iterable[Kernel]) -> TileSizes:
        settings = [kernel.config.settings for kernel in kernels if kernel.config]

        def find_max(*keys: str) -> int:
            lists = " ".join(each.get(key, "") for each in settings for key in keys)
            return max(map(int, re.findall(r"\d+", lists)), default=0)

        if not (parallel := find_max("workgroup")):
            return TileSizes()
        parallel = min(max(parallel, _MIN_TILE), _MAX_PARALLEL_TILE)
        # With a matrix instruction, `reduction` may count instructions instead of elements.
        has_intrinsic = any("mma_kind" in each for each in settings)
        reduction = find_max("reduction", "partial_reduction") * (32 if has_intrinsic else 1)
        return TileSizes(parallel, min(max(reduction, _MIN_TILE), _MAX_TILE_VOLUME // parallel**2))


def list_size_variants[Dimension](tiles: Mapping[Dimension, int]) -> list[dict[Dimension, int]]:
    """Return four assignments of sizes to the dimensions that `tiles` gives a tile size.

    In the first, every dimension is one tile. In the others each dimension is, in rotation, 1, one
    more than a tile, and several tiles with a remainder, so no variant is large in all of them.
    """
    variants = [dict(tiles)]
    for rotation in range(3):
        variants.append(
            {
                dimension: _list_ragged_sizes(tile)[(rotation + position) % 3]
                for position, (dimension, tile) in enumerate(tiles.items())
            }
        )
    return variants if tiles else []


def list_large_batch_variants[Dimension](
    tiles: Mapping[Dimension, int],
) -> list[dict[Dimension, int]]:
    """Return an assignment with the first outer dimension large and the others 1, if it has one."""
    outer = [dimension for dimension, tile in tiles.items() if tile == OUTER_TILE]
    return [dict.fromkeys(tiles, 1) | {each: _LARGE_BATCH} for each in outer[:1]]


def _list_ragged_sizes(tile: int) -> tuple[int, int, int]:
    large = 2 * tile + tile // 2
    return 1, tile + 1, large if tile == OUTER_TILE else max(large + 3, _MIN_LARGE_SIZE)


def describe_shapes(shapes: Iterable[tuple[int, ...]]) -> str:
    """Return the phrase that names the argument `shapes` of a resized test vector."""
    return "argument shapes " + ", ".join("x".join(map(str, each)) or "scalar" for each in shapes)
