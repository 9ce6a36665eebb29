"""Sorting, mapped loads and stores, and grouped matmuls, against the compiler and numpy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmacheck.model import Status
from tests.interpreter.running import (
    build_program,
    check_on_arguments,
    check_program,
    compile_module,
    interpret,
)
from tests.interpreter.samples import build_fill, build_function

COMPARATOR = """{
  ^bb0(%a: f32, %b: f32):
    %c = arith.cmpf ogt, %a, %b : f32
    iree_linalg_ext.yield %c : i1
  }"""
X = "tensor<6x21xf32>"


def build_selection(op, shape):
    values, indices = f"{shape}xf32", f"{shape}xi32"
    types = f"tensor<{values}>, tensor<{indices}>"
    body = build_fill("low", values, "0xFF800000") + build_fill("zero", indices)
    body += f"\n%v, %i = iree_linalg_ext.{op} ins(%x : {X}) outs(%low, %zero : {types})"
    return build_function(
        {"x": "6x21xf32"}, {"v": values, "i": indices}, f"{body} {COMPARATOR} -> {types}"
    )


def build_sort(length, is_stable):
    spec = f"3x{length}"
    types = f"tensor<{spec}xf32>, tensor<{spec}xi32>"
    body = f"""%e = tensor.empty() : tensor<{spec}xf32>
    %f = tensor.empty() : tensor<{spec}xi32>
    %k, %p = iree_linalg_ext.sort dimension(1) {"is_stable(true)" * is_stable}
      ins(%x, %z : {types}) outs(%e, %f : {types})
      {COMPARATOR.replace("f32)", "f32, %m: i32, %n: i32)")} -> {types}"""
    specs = f"{spec}xf32", f"{spec}xi32"
    return build_function(
        dict(zip("xz", specs, strict=True)), dict(zip("kp", specs, strict=True)), body
    )


MAP_STORE = build_function(
    {"x": "6x21xf32", "z": "21x6xf32"},
    {"r": "21x6xf32"},
    f"""%r = iree_linalg_ext.map_store %x into %z {{
    ^bb0(%i: index, %j: index):
      %keep = arith.cmpi ule, %i, %j : index
      iree_linalg_ext.yield %j, %i, %keep : index, index, i1
    }} : {X} into tensor<21x6xf32> -> tensor<21x6xf32>""",
)
MAP_LOAD = build_function(
    {"x": "6x21xf32"},
    {"r": "8x21xf32"},
    f"""%e = tensor.empty() : tensor<8x21xf32>
    %r = iree_linalg_ext.map_load %x into %e {{
    ^bb0(%i: index, %j: index):
      %pad = arith.constant 7.0 : f32
      iree_linalg_ext.yield %i, %j, %pad : index, index, f32
    }} : {X} into tensor<8x21xf32> -> tensor<8x21xf32>""",
)
GROUP_MATMUL = build_function(
    {"x": "6x21xf32", "w": "3x21x8xf32", "z": "6x8xf32"},
    {"r": "6x8xf32"},
    f"""%ends = util.unfoldable_constant dense<[3, 3, 6]> : tensor<3xi32>
    %base = arith.constant 1 : index
    %r = iree_linalg_ext.group_matmul
        ins(%x, %w, %ends, %base : {X}, tensor<3x21x8xf32>, tensor<3xi32>, index)
        outs(%z : tensor<6x8xf32>) -> tensor<6x8xf32>""",
)
PROGRAMS = {
    "sort": (build_sort(21, is_stable=True), "ogt", "olt"),
    "topk": (build_selection("topk dimension(1)", "6x4"), "ogt", "olt"),
    "topk_v2": (build_selection("topk_v2 dimension(1) is_sorted", "6x4"), "ogt", "olt"),
    "arg_compare": (build_selection("arg_compare dimension(1)", "6"), "ogt", "oge"),
    "map_store": (MAP_STORE, "ule", "ult"),
    "map_load": (MAP_LOAD, "7.0", "0.0"),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_correct_kernel_passes_and_faulty_kernel_fails(name):
    text, old, new = PROGRAMS[name]
    program = build_program(text)
    assert check_program(program) is None
    assert check_program(program, compile_module(text.replace(old, new))).status is Status.MISMATCH


@settings(max_examples=25)
@given(st.integers(1, 40), st.integers(0, 99))
def test_sort_leaves_ties_open_unless_it_is_stable(length, seed):
    keys = np.random.default_rng(seed).integers(0, 2 * length, (3, length)).astype(np.float32)
    positions = np.broadcast_to(np.arange(length), keys.shape)
    _, stable = interpret(build_sort(length, is_stable=True), keys, positions)
    assert stable.error_bound is None
    assert (stable.value == np.argsort(-keys, kind="stable")).all()
    ordered, unstable = interpret(build_sort(length, is_stable=False), keys, positions)
    assert ordered.error_bound is None
    is_tied = (ordered.value[:, :, None] == keys[:, None]).sum(2) > 1
    assert (unstable.is_unbounded == is_tied).all()


def test_group_matmul_replaces_only_the_rows_of_its_groups():
    rng = np.random.default_rng(0)
    x, w, z = (rng.integers(-4, 5, shape) * 1.0 for shape in ((6, 21), (3, 21, 8), (6, 8)))
    [result] = interpret(GROUP_MATMUL, x, w, z)
    assert result.error_bound is None
    assert (result.value == np.vstack([x[:2] @ w[0], x[2:5] @ w[2], z[5:]])).all()


PER_ROW_MAPS = """indexing_maps = [affine_map<(m, k) -> (m, k)>, affine_map<(m, k) -> (m)>,
      affine_map<(m, k) -> (m)>, affine_map<(m, k) -> (m, k)>]"""
ROUND_TRIP = build_function(
    {"x": "6x21xf32"},
    {"q": "6x21xi8", "r": "6x21xf32"},
    f"""%s = arith.constant dense<[0.01, 0.02, 0.03, 0.05, 0.1, 0.25]> : tensor<6xf32>
    %z = arith.constant dense<[0, 3, 100, 128, 200, 250]> : tensor<6xi8>
    %e = tensor.empty() : tensor<6x21xi8>
    %q = iree_linalg_ext.quantize_affine <{PER_ROW_MAPS},
      quant_min = 1, quant_max = 250, storage_unsigned, zp_unsigned>
      ins(%x, %s, %z : {X}, tensor<6xf32>, tensor<6xi8>) outs(%e : tensor<6x21xi8>)
      -> tensor<6x21xi8>
    %f = tensor.empty() : {X}
    %r = iree_linalg_ext.dequantize_affine <{PER_ROW_MAPS}, input_unsigned, zp_unsigned>
      ins(%q, %s, %z : tensor<6x21xi8>, tensor<6xf32>, tensor<6xi8>) outs(%f : {X}) -> {X}""",
)


def test_affine_quantization_agrees_with_compiler_and_rejects_signed_zero_point():
    x = np.random.default_rng(0).normal(0, 2, (6, 21)).astype(np.float32)
    assert check_on_arguments(ROUND_TRIP, x) is None
    signed = ROUND_TRIP.replace("input_unsigned, zp_unsigned", "input_unsigned")
    assert check_on_arguments(ROUND_TRIP, x, compiled_text=signed).status is Status.MISMATCH
