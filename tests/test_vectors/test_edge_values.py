"""The inputs of a plain matmul cover the range of each type, special values and dynamic sizes."""

import ml_dtypes
import numpy as np
import pytest

from mmacheck.model import DispatchConfig, Epilogue, Kernel, Layout
from mmacheck.test_vectors import matmul_vectors
from mmacheck.test_vectors.matmul_inputs import InputKind
from mmacheck.test_vectors.sizes import TileSizes
from tests.test_vectors.cases import NaiveMatmul, get_dtype, make_case
from tests.test_vectors.test_plan import is_caught
from tests.test_vectors.vectors import MatmulVector, generate_matmul_vectors, make_matmul_vector

NARROW_FLOATS = ["f8E4M3FN", "f8E4M3FNUZ", "f8E5M2", "f8E5M2FNUZ", "f4E2M1FN"]


def map_operand(name, function):
    def fault(matmul):
        return matmul.replace_fields(**{name: function(getattr(matmul, name))}).compute_output()

    return fault


@pytest.mark.parametrize("element", NARROW_FLOATS)
def test_every_finite_code_is_an_operand(element):
    case = make_case(f"{element}->f32", "64x48x128")
    codes = np.arange(1 << case.types.lhs.bits, dtype=np.uint8).view(get_dtype(case.types.lhs))
    finite = {value for value in codes.astype(float).tolist() if np.isfinite(value)}
    matmul = NaiveMatmul.from_vector(make_matmul_vector(case, InputKind.RANDOM))
    for operand in (matmul.lhs, matmul.rhs):
        assert finite - {0} <= set(operand.ravel().tolist())


@pytest.mark.parametrize("name", ["lhs", "rhs"])
@pytest.mark.parametrize("shape", ["47x48x128", "16x16x16", "1x64x4096"])
@pytest.mark.parametrize("types", ["f8E4M3FN->f32", "f8E5M2FNUZ->f32", "f16->f16", "bf16->f32"])
def test_clipped_exponent_range_is_detected(types, shape, name):
    case = make_case(types, shape, layout=Layout.NT)
    info = ml_dtypes.finfo(get_dtype(case.types.lhs))
    high, low = float(info.max) / 2, float(info.smallest_normal) * (1 if info.bits == 8 else 4)
    assert is_caught(
        case, map_operand(name, lambda x: np.where(np.isinf(x), x, x.clip(-high, high)))
    )
    assert is_caught(case, map_operand(name, lambda x: np.where(abs(x) < low, 0, x)))


@pytest.mark.parametrize("shape", ["1x1x5", "3x40x5", "16x16x5", "2x130x129x5"])
def test_mishandled_special_values_are_detected(shape):
    def drop_nan_in_relu(matmul):
        return matmul.compute_output(np.fmax(matmul.total(), 0))

    def pad_k_with_last_element(matmul):
        padding = matmul.lhs[..., -1:] * 0 + matmul.rhs[:, -1:] * 0
        return matmul.compute_output(matmul.total() + padding)

    assert is_caught(make_case("f16->f32", shape, epilogue=Epilogue.RELU), drop_nan_in_relu)
    assert is_caught(make_case("f16->f32", shape), pad_k_with_last_element)


@pytest.mark.parametrize("shape", ["4x4x5", "16x16x5", "130x129x5"])
def test_nan_that_reaches_the_previous_row_is_detected(shape):
    def pad_k_with_next_row(matmul):
        return matmul.compute_output(matmul.total() + np.roll(matmul.lhs, -1, 1)[..., :1] * 0)

    assert is_caught(make_case("f32->f32", shape), pad_k_with_next_row)


@pytest.mark.parametrize("name", ["lhs", "rhs"])
@pytest.mark.parametrize("shape", ["1x1x5", "1x48x5", "13x7x5", "130x129x5"])
def test_nan_that_reads_as_zero_is_detected(shape, name):
    fault = map_operand(name, lambda values: np.where(np.isnan(values), 0, values))
    assert is_caught(make_case("f16->f32", shape), fault)


def test_flushed_subnormal_result_is_detected():
    def flush_result(matmul):
        total = matmul.total()
        return matmul.compute_output(np.where(np.abs(total) < 2.0**-6, 0, total))

    case = make_case("f8E4M3FN->f32", "64x64x16", epilogue=Epilogue.TRUNCATE)
    assert is_caught(case, flush_result)


@pytest.mark.parametrize(("shape", "expected"), [("3x24x32x64", {80}), ("3x256x256x256", set())])
def test_small_dynamic_batch_also_runs_above_64(shape, expected):
    vectors = generate_matmul_vectors(make_case("f16->f32", shape, dynamic="b"))
    assert {vector.case.shape.batch for vector in vectors} == {1, 2, 3, 5} | expected


def test_vulkan_gets_no_special_values():
    for vector in generate_matmul_vectors(make_case("f32->f32", "16x16x16", "vulkan:ada")):
        assert all(np.isfinite(each).all() for each in vector.arguments)


def test_integer_sum_in_float32_is_detected():
    def accumulate_in_float32(matmul):
        return matmul.compute_output(matmul.total().astype(np.float32).astype(np.int64))

    assert is_caught(make_case("i8->i32", "16x16x4096"), accumulate_in_float32)


@pytest.mark.parametrize(("types", "step"), [("f16->f32", 1), ("mx:f4E2M1FN->f32", 32)])
def test_dynamic_dimensions_run_at_several_sizes(types, step):
    settings = {"workgroup": "[32, 128, 0]", "reduction": "[0, 0, 64]"}
    tiles = TileSizes.from_kernels([Kernel("k", config=DispatchConfig(settings=settings))])
    case = make_case(types, "61x48x96", dynamic="mk", layout=Layout.NT)
    vectors = [*map(MatmulVector, matmul_vectors.generate_matmul_vectors(case, tiles))]
    shapes = [vector.case.shape for vector in vectors]
    assert {shape.m for shape in shapes} == {61, 1, 128, 129, 323}
    assert {shape.k for shape in shapes} == {k + -k % step for k in (96, 1, 64, 65, 163)}
    assert {shape.n for shape in shapes} == {48}
    for vector in vectors:
        assert vector.compare_bytes(NaiveMatmul.from_vector(vector).compute_output()) is None
    zeros = np.zeros_like(NaiveMatmul.from_vector(vectors[-1]).compute_output())
    assert "; on argument shapes 323x" in vectors[-1].compare_bytes(zeros).message


@pytest.mark.parametrize("shape", ["16x16x5", "130x129x5"])
def test_relu_may_drop_nan_only_where_iree_uses_maxnumf(shape):
    def drop_nan(matmul):
        return matmul.compute_output(np.fmax(matmul.total(), 0))

    for target, is_allowed in {"gfx942": True, "sm_75": True, "sm_80": False, "cpu": False}.items():
        case = make_case("f32->f32", shape, target, epilogue=Epilogue.RELU)
        assert is_caught(case, drop_nan) is not is_allowed
