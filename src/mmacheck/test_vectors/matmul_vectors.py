"""The test vectors of a plain matmul, with the matmul reference."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from mmacheck.comparison.matmul import ExpectedMatmul, to_stored_buffer
from mmacheck.model import ELEMENT_TYPES, MatmulCase
from mmacheck.numerics.formats import Array, get_dtype, pack_operand
from mmacheck.reference.matmul.reference import MatmulInputs
from mmacheck.test_vectors import matmul_plan
from mmacheck.test_vectors.matmul_inputs import InputKind
from mmacheck.test_vectors.problem import get_problem
from mmacheck.test_vectors.sizes import (
    MAX_LARGE_BATCH_COST,
    OUTER_TILE,
    TileSizes,
    describe_shapes,
    list_large_batch_variants,
    list_size_variants,
)
from mmacheck.test_vectors.vector import TestVector

# The inputs of the last problem are cached for its next case, up to this size.
_MAX_CACHED_BYTES = 400 << 20

type _Prepared = tuple[list[Array], ExpectedMatmul]
"""The packed arguments and the reference, which all cases of a problem share."""


def generate_matmul_vectors(
    case: MatmulCase, tiles: TileSizes | None = None
) -> Iterator[TestVector]:
    """Yield each test vector of `case`: at its own shape, then at other dynamic sizes."""
    yield from _generate_at_own_shape(case)
    for resized in _list_resized_cases(case, tiles or TileSizes()):
        shapes = describe_shapes(operand.shape for operand in resized.arguments)
        yield replace(make_matmul_vector(resized, InputKind.EXACT), description=shapes)


def _list_resized_cases(case: MatmulCase, tiles: TileSizes) -> list[MatmulCase]:
    """Return `case` at the other sizes of its dynamic dimensions."""
    by_role = {"m": tiles.parallel, "n": tiles.parallel, "k": tiles.reduction, "b": OUTER_TILE}
    # Packed nibbles fill whole bytes, scales cover whole blocks, and the divisor must hold.
    steps = {op.dims[-1]: 2 for op in (*case.arguments, case.result) if op.type.bits < 8}
    steps["k"] = math.lcm(steps.get("k", 1), case.types.block or 1)
    steps = {dim: math.lcm(steps.get(dim, 1), case.divisor) for dim in by_role}
    dynamic_tiles = {dim: tile for dim, tile in by_role.items() if dim in case.dynamic}

    def resize(sizes: dict[str, int]) -> MatmulCase:
        rounded = {dim: size + -size % steps[dim] for dim, size in sizes.items()}
        return replace(case, shape=case.shape.resize(rounded))

    batches = map(resize, list_large_batch_variants(dynamic_tiles))
    resized = [
        *map(resize, list_size_variants(dynamic_tiles)),
        *(each for each in batches if each.volume <= MAX_LARGE_BATCH_COST),
    ]
    return [each for each in dict.fromkeys(resized) if each.shape != case.shape]


def _generate_at_own_shape(case: MatmulCase) -> Iterator[TestVector]:
    """Yield the planned vectors. Only one is alive at a time, unless all fit the cache."""
    problem = _get_plain_problem(case)
    try:
        factories = matmul_plan.plan_inputs(problem)
    except matmul_plan.ReductionTooLongError as error:
        yield replace(make_matmul_vector(case, InputKind.EXACT), gap=str(error))
        return
    cache, seed = _get_vector_cache(problem), _compute_seed(problem)
    use_cache = _estimate_cache_bytes(problem, len(factories)) <= _MAX_CACHED_BYTES
    for index, factory in enumerate(factories):
        prepared = cache.get(index) or _prepare_inputs(problem, factory(seed), use_cache)
        if use_cache:
            cache[index] = prepared
        yield _to_vector(case, prepared)
        del prepared  # Free it before the next is allocated.


def make_matmul_vector(case: MatmulCase, kind: InputKind) -> TestVector:
    """Return the first test vector of `case` that is of `kind`."""
    inputs = matmul_plan.sample_base_inputs(case, kind, 0, _compute_seed(_get_plain_problem(case)))
    return _to_vector(case, _prepare_inputs(case, inputs))


def _prepare_inputs(case: MatmulCase, inputs: MatmulInputs, use_cache: bool = False) -> _Prepared:
    arguments = []
    for operand in case.arguments:
        dtype = get_dtype(ELEMENT_TYPES[to_stored_buffer(operand).element])
        arguments.append(pack_operand(inputs.arrays[operand.name], operand.type).view(dtype))
        arguments[-1].flags.writeable = False
    return arguments, ExpectedMatmul.from_inputs(case, inputs, use_cache)


def _to_vector(case: MatmulCase, prepared: _Prepared) -> TestVector:
    arguments, expected = prepared
    buffers = [to_stored_buffer(operand) for operand in case.arguments]
    return TestVector(buffers, arguments, [replace(expected, case=case)])


def _get_plain_problem(case: MatmulCase) -> MatmulCase:
    if not case.is_plain:
        raise ValueError(f"{case.id} is for the interpreter to check")
    return get_problem(case)


def _compute_seed(problem: MatmulCase) -> int:
    return int.from_bytes(hashlib.sha256(problem.id.encode()).digest())


@lru_cache(maxsize=1)
def _get_vector_cache(_problem: MatmulCase) -> dict[int, _Prepared]:
    return {}


def _estimate_cache_bytes(problem: MatmulCase, count: int) -> int:
    """Return the bytes of `count` inputs, packed and unpacked, plus two float32 per output."""
    inputs = sum(op.nbytes * (3 if op.type.bits < 8 else 1) for op in problem.arguments)
    return count * inputs + problem.result.nbytes * 64 // problem.result.type.bits
