"""The rules for valid cases. IREE silently accepts or ignores many invalid schedules and knobs."""

import math
from collections.abc import Callable

from mmacheck.model.axes import KNOBS
from mmacheck.model.case import GeneratedCase
from mmacheck.model.schedule import Loads, Pin, Pipeline, Reorder
from mmacheck.model.shape import Form
from mmacheck.model.target import Backend, TargetInfo
from mmacheck.targets import find_architecture


def find_violation(case: GeneratedCase, info: TargetInfo) -> str | None:
    """Return why `case` cannot exist on the target that `info` describes, or None.

    The reasons contain no values of the case, so that a suite can count them.
    """
    if reason := case.find_operation_violation():
        return reason
    if case.divisor > 1:
        if not case.dynamic or any(case.dim_sizes[dim] % case.divisor for dim in case.dynamic):
            return "a divisor needs dynamic sizes that it divides"
        if _has_4_bit_operands(case) or "slice" in case.producer.parts or case.types.block:
            return "a divisor takes no 4-bit, block-scaled or sliced operands"
    if _has_4_bit_operands(case):
        for operand in (*case.arguments, case.result):
            if operand.type.bits == 4 and (operand.shape[-1] if operand.shape else 1) % 2:
                return "a row of 4-bit elements does not fill whole bytes"
    return _find_pin_violation(case, case.pin, info) if case.pin else None


def _has_4_bit_operands(case: GeneratedCase) -> bool:
    """Return whether any argument or result of `case` may have 4-bit elements."""
    names = (*case.producer.parts, *case.epilogue.steps)
    return min(case.types.lhs.bits, case.types.rhs.bits) < 8 or any("4" in name for name in names)


def _find_pin_violation(case: GeneratedCase, pin: Pin, info: TargetInfo) -> str | None:
    intrinsic, tile = pin.schedule.intrinsic, pin.schedule.tile
    if not case.target.backend.supports_pins:
        return "only AMD and CUDA targets take a pinned schedule"
    if intrinsic not in info.intrinsics:
        return "the chip lacks the intrinsic"
    if case.types != intrinsic.types:
        return "the types are not the intrinsic's"
    if pin.pipeline not in case.pipelines:
        return f"IREE has no {pin.pipeline} schedule for {case.kind}"
    for knob in KNOBS:
        if knob.name not in case.knobs and knob.complexity(pin, info):
            return f"{case.kind} cases have no {knob.name} knob"
    if reason := case.find_pinning_violation(pin):
        return reason
    if case.form is Form.GENERIC and "transpose" in case.epilogue.steps:
        return "IREE folds a transposed result into a generic, and swaps the scheduled loops"
    if "slice" in case.epilogue.steps and not pin.padded:
        return "IREE moves a slice before the matmul, whose shape the tile then does not divide"
    if pin.subgroup_size not in info.subgroup_sizes:
        return "the chip lacks the subgroup size"
    if pin.workgroup_size > info.max_threads:
        return "the subgroups need more threads than a workgroup has"
    if case.count_lds_bits(pin) > info.lds_bytes * 8:
        return "the operand tiles need more shared memory than the chip has"
    if tile.batch and case.gemm_shape.batch is None:
        return "a multi-block intrinsic needs a batch"
    sizes = case.gemm_shape.sizes
    if not pin.padded and any(sizes[dim] % size for dim, size in tile.sizes.items()):
        return "the schedule's tile does not divide the shape"
    return _find_knob_violation(case, pin, info)


MIN_PREFETCH_STEPS = 3
_PREFETCH_STAGES = (2, 3)
# The minimum and maximum bits per lane of a DMA load. A register copy has the same maximum.
_NARROW_BITS, _WIDE_BITS = 32, 128


def _find_knob_violation(case: GeneratedCase, pin: Pin, info: TargetInfo) -> str | None:
    rules: list[tuple[object, Callable[[GeneratedCase, Pin, TargetInfo], str | None]]] = [
        (pin.padded, _find_padding_violation),
        (pin.loads is Loads.DIRECT, _find_direct_load_violation),
        (pin.prefetch, _find_prefetch_violation),
        (pin.swizzle, _find_swizzle_violation),
        (pin.reorder is not Reorder.NONE, _find_reorder_violation),
    ]
    return next(filter(None, (rule(case, pin, info) for is_set, rule in rules if is_set)), None)


def get_swizzled_operands(case: GeneratedCase) -> tuple[bool, bool]:
    """Return whether K is innermost in the lhs and in the rhs, which a swizzle requires."""
    einsum = case.einsum
    return einsum.lhs[-1] == einsum.innermost["k"], einsum.rhs[-1] == einsum.innermost["k"]


def _count_tiles(case: GeneratedCase, pin: Pin) -> dict[str, int]:
    sizes, tile = case.gemm_shape.sizes, pin.schedule.tile.sizes
    return {dim: math.ceil(sizes[dim] / tile[dim]) for dim in "mnk"}


def _count_tile_elements(pin: Pin) -> tuple[int, int]:
    """Return the number of elements in the lhs tile and in the rhs tile."""
    tile = pin.schedule.tile
    depth = tile.k * (tile.batch or 1)
    return tile.m * depth, tile.n * depth


def _find_padding_violation(case: GeneratedCase, pin: Pin, info: TargetInfo) -> str | None:
    if pin.pipeline is not Pipeline.TILE_AND_FUSE:
        return "only TileAndFuse pads"
    tile = pin.schedule.tile
    result_bits = (tile.batch or 1) * tile.m * tile.n * case.types.acc.bits
    if not pin.uses_lds and result_bits > info.lds_bytes * 8:
        return "without promoted operands, a padded result must fit in shared memory"
    return None


def _find_direct_load_violation(case: GeneratedCase, pin: Pin, info: TargetInfo) -> str | None:
    architecture = find_architecture(info.arch)
    if not (architecture and architecture.has_direct_loads):
        return "IREE has direct loads only from gfx950 on"
    if pin.pipeline is not Pipeline.TILE_AND_FUSE:
        return "only TileAndFuse has direct loads"
    if set(case.producer.parts) - {"slice"}:
        return "direct loads cannot pass through a producer"
    types, (lhs, rhs) = case.types, _count_tile_elements(pin)
    tile_bits = [lhs * types.lhs.bits, rhs * types.rhs.bits]
    if sum(tile_bits) * max(pin.prefetch, 1) > info.lds_bytes * 8:
        return "a buffer for each stage of direct loads needs more shared memory than the chip has"
    tile_bits += [each // types.block * 8 for each in (lhs, rhs) if types.block]
    min_load_bits = _WIDE_BITS if types.lhs.bits > _NARROW_BITS else _NARROW_BITS
    if any(bits % (pin.subgroup_size * min_load_bits) for bits in tile_bits):
        return "an operand's tile is not a whole number of direct loads"
    factors = [each for each in case.arguments if each.name.startswith(("lhs", "rhs"))]
    for operand in factors:
        if operand.shape[-1] * operand.type.bits % _NARROW_BITS or operand.dims[-1] in case.dynamic:
            return "direct loads need static rows of whole dwords"
        dim, role = operand.dims[-1], case.einsum.get_role(operand.dims[-1])
        size, tile = case.einsum.sizes[dim], pin.schedule.tile.sizes.get(role, 1)
        if case.einsum.innermost[role] != dim or role == "b":
            return "direct loads need rows along a dimension that the schedule tiles"
        if size % tile and operand.name in ("lhs", "rhs"):
            return "direct loads need rows of whole tiles"
    # IREE uses DMA only on a buffer descriptor, which an operand of unbounded size does not get.
    if all(set(operand.dims) & set(case.dynamic) for operand in factors):
        return "direct loads need an operand with no dynamic size"
    if pin.prefetch and types.lhs.bits < 8:
        return "IREE cannot prefetch direct loads of 4-bit elements"
    return None


def _find_prefetch_violation(case: GeneratedCase, pin: Pin, _: TargetInfo) -> str | None:
    if case.target.backend is not Backend.ROCM:
        return "only AMD targets prefetch"
    if pin.prefetch not in _PREFETCH_STAGES:
        return "IREE prefetches in 2 or 3 stages"
    if not pin.uses_lds:
        return "prefetching needs the operands in shared memory"
    if _count_tiles(case, pin)["k"] < MIN_PREFETCH_STEPS or "k" in case.dynamic_roles:
        return f"prefetching needs a static K of {MIN_PREFETCH_STEPS} or more steps"
    vector_width = _WIDE_BITS // case.types.lhs.bits
    thread_elements = (elements / pin.workgroup_size for elements in _count_tile_elements(pin))
    is_even = all(
        element_count % vector_width == 0 or math.log2(element_count).is_integer()
        for element_count in thread_elements
    )
    if pin.pipeline is Pipeline.TILE_AND_FUSE and not is_even:
        return "prefetching needs operand tiles that the threads share in whole vectors"
    return None


def _find_swizzle_violation(case: GeneratedCase, pin: Pin, _: TargetInfo) -> str | None:
    assert pin.swizzle
    row, access = pin.swizzle.row_width, pin.swizzle.access_width
    if pin.pipeline is not Pipeline.TILE_AND_FUSE:
        return "only TileAndFuse swizzles"
    if not pin.uses_lds:
        return "a swizzle needs the operands in shared memory"
    tiles = [
        n
        for n, is_on in zip(_count_tile_elements(pin), get_swizzled_operands(case), strict=True)
        if is_on
    ]
    if not tiles:
        return "a swizzle needs an operand whose innermost dimension is K"
    if any(elements % row or elements == row for elements in tiles):
        return "an operand's tile is not two or more of the swizzle's rows"
    vector_width = _WIDE_BITS // case.types.lhs.bits
    if pin.loads is Loads.DIRECT:
        is_written_whole = access % vector_width == 0
    else:
        thread_elements = (elements / pin.workgroup_size for elements in tiles)
        is_written_whole = not any(width % access for width in (vector_width, *thread_elements))
    if not is_written_whole or pin.schedule.intrinsic.lane_k % access or access == 1:
        return "the swizzle's access width does not suit the vectors that a lane writes and reads"
    return None


def _find_reorder_violation(case: GeneratedCase, pin: Pin, _: TargetInfo) -> str | None:
    counts = _count_tiles(case, pin)
    if min(counts["m"], counts["n"]) < 2:
        return "reordering needs several workgroups along both M and N"
    if pin.pipeline is Pipeline.TILE_AND_FUSE:
        return None if len(case.einsum.result) == 2 else "TileAndFuse reorders no batch matmul"
    if set(case.dynamic) & set(case.einsum.result):
        return "VectorDistribute reorders only a static grid"
    return None
