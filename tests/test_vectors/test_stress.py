"""Faults that ordinary inputs hide are detected, with the real compiler and runtime."""

import math
from dataclasses import replace

import numpy as np
import pytest

from mmacheck.codegen import generate_program
from mmacheck.model import Status, Target, parse_id
from mmacheck.reference.interpreter.operations import ParsedModule
from mmacheck.reference.interpreter.sizes import infer_shapes
from mmacheck.test_vectors import generate_vectors
from mmacheck.test_vectors.dataflow import trace_dataflow
from mmacheck.test_vectors.program_variants import VariantOptions
from mmacheck.test_vectors.program_vectors import generate_program_vectors
from mmacheck.toolchain import find_toolchain
from tests.interpreter.running import (
    build_program,
    check_program,
    check_reference,
    compile_module,
    invoke_module,
)
from tests.interpreter.samples import (
    SAMPLES,
    build_attention_program,
    build_elementwise_program,
    build_epilogue_program,
    build_function,
    build_generic,
    build_named_op,
)
from tests.support import run_mmacheck


def build_epilogue(body, result="f32", operand="f16", accumulator="f32"):
    return build_epilogue_program(body, result, 32, 40, 64, operand, accumulator)


def build_converted_matmul(conversion, element):
    """Return a matmul whose lhs is first passed through the elementwise `conversion`."""
    lhs, rhs, wide = f"32x64x{element}", f"64x24x{element}", "32x64xf32"
    body = f"%x = arith.extf %a : {element} to f32; {conversion}"
    text = build_generic("wide", "mk", {"lhs": (lhs, "m, k")}, (wide, "m, k"), body)
    text += build_named_op("r", "matmul", {"wide": wide, "rhs": rhs}, "32x24xf32")
    return build_function({"lhs": lhs, "rhs": rhs}, {"r": "32x24xf32"}, text)


def build_row_normalization(body):
    """Return a program that applies `body` to each element %a and its row's sum of squares %b."""
    x, squares = "24x32xf32", "24xf32"
    square = "%p = arith.mulf %a, %a : f32; %y = arith.addf %out, %p : f32"
    text = build_generic("s", "mk", {"x": (x, "m, k")}, (squares, "m"), square)
    text += build_generic("r", "mk", {"x": (x, "m, k"), "s": (squares, "m")}, (x, "m, k"), body)
    return build_function({"x": x}, {"r": x}, text)


def build_requantization(steps):
    scaling = "%s = arith.addi %a, %b : i32; %f = arith.sitofp %s : i32 to f32; "
    scaling += "%c = arith.constant 0.001953125 : f32; %x = arith.mulf %f, %c : f32; "
    return build_epilogue(scaling + steps, "f32", "i8", "i32")


ONE = "%one = arith.constant 1.0 : f32; "
COPY = ONE + "%y = arith.mulf %x, %one : f32"
NORMALIZE = (
    "%e = arith.constant EPSILON : f32; %v = arith.addf %b, %e : f32; %i = math.rsqrt %v : f32; "
    "%y = arith.mulf %a, %i : f32"
)
# For each fault: a program builder, and its argument for the original and for the mutant.
FAULTS = {
    "clamp dropped": (
        build_epilogue,
        "%c = arith.constant 448.0 : f32; %y = arith.minimumf %a, %c : f32",
        "%c = arith.constant 1.0e30 : f32; %y = arith.minimumf %a, %c : f32",
    ),
    "NaN dropped": (
        build_epilogue,
        "%y = arith.maximumf %a, %b : f32",
        "%y = arith.maxnumf %a, %b : f32",
    ),
    "tanh overflows": (
        build_epilogue,
        "%y = math.tanh %a : f32",
        ONE
        + "%d = arith.addf %a, %a : f32; %e = math.exp %d : f32; %n = arith.subf %e, %one : f32;"
        " %p = arith.addf %e, %one : f32; %y = arith.divf %n, %p : f32",
    ),
    "tie rounded away": (
        build_requantization,
        "%y = math.roundeven %x : f32",
        "%y = math.round %x : f32",
    ),
    "threshold included": (
        lambda predicate: build_elementwise_program(
            f"%c = arith.constant 20.3 : f32; %y = arith.cmpf {predicate}, %a, %c : f32",
            "i1",
            "f32",
        ),
        "ogt",
        "oge",
    ),
    "16-bit integer sum": (
        lambda body: build_epilogue(
            f"{body}; %y = arith.sitofp %w : i32 to f16", "f16", "i8", "i32"
        ),
        "%w = arith.maxsi %a, %a : i32",
        "%n = arith.trunci %a : i32 to i16; %w = arith.extsi %n : i16 to i32",
    ),
    "bf16 through f16": (
        lambda body: build_converted_matmul(body, "bf16"),
        COPY,
        "%h = arith.truncf %x : f32 to f16; %y = arith.extf %h : f16 to f32",
    ),
    "fp8 saturates at 240": (
        lambda body: build_converted_matmul(body, "f8E4M3FN"),
        COPY,
        "%c = arith.constant 240.0 : f32; %y = arith.minimumf %x, %c : f32",
    ),
    "epsilon dropped": (
        lambda epsilon: build_row_normalization(NORMALIZE.replace("EPSILON", epsilon)),
        "1.0e-6",
        "0.0",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_fault_is_detected_and_original_passes(name):
    build, original, mutant = FAULTS[name]
    program = build_program(build(original))
    assert check_program(program) is None
    outcome = check_program(program, compile_module(build(mutant)))
    assert outcome.status is Status.MISMATCH


@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize(
    "name", ["64x48x128-nt-keep+row_max", "64x48x128-nt-from_scale", "k.kn.n_n48k64"]
)
def test_each_factor_gets_a_nan_that_reaches_a_result(name, index):
    case = parse_id(f"matmul-cpu-f16_f32-{name}-auto")
    program = generate_program(case, find_toolchain().release)
    factor = [each.name for each in program.arguments].index(("lhs", "rhs")[index])

    def is_hidden(vector):
        arguments = [*vector.arguments]
        arguments[factor] = np.nan_to_num(arguments[factor], posinf=np.inf, neginf=-np.inf)
        outputs = invoke_module(module, program, replace(vector, arguments=arguments))
        return vector.compare_outputs(outputs) is None

    module = compile_module(program.text)
    assert not all(map(is_hidden, generate_vectors(case, program)))


def trace(text):
    module = ParsedModule(text)
    inference = infer_shapes(module, "main", module.get_function("main").body.types, {})
    return trace_dataflow(module, "main", inference.arguments)


def test_dataflow_finds_reduced_axes_and_contractions():
    attention = trace(build_attention_program(keys=32, mask="f16"))
    assert attention.reduced_axes == {0: {2}, 1: {1, 2}, 2: {1}, 3: {2}}
    assert attention.contractions == [((0, 2), (1, 2), True)]
    assert not attention.has_windows
    convolution = trace(SAMPLES["convolution"].text)
    assert convolution.reduced_axes == {0: {3}, 1: {0, 1, 2}}
    assert convolution.has_windows


def test_mask_hides_a_leading_block():
    vectors = generate_program_vectors(build_program(build_attention_program(mask="f16")), "")
    masks = np.concatenate([each.arguments[3].reshape(-1, 48) for each in vectors])
    assert (np.isneginf(masks[:, :24]).all(axis=1) & np.isfinite(masks[:, -1])).any()


def test_generated_fusion_takes_few_calls():
    case = parse_id("matmul-gfx942-f16_f32-64x48x128-nt-bias+gelu+truncate-auto")
    assert len([*generate_vectors(case, generate_program(case, find_toolchain().release))]) == 4


def build_branch(condition, constant="2.0", shape="?x8"):
    """Return a program that scales %x by `constant` if `condition` defines %taken as true."""
    tensor = f"tensor<{shape}xf32>"
    return f"""func.func @main(%x: {tensor}, %flag: tensor<i32>) -> {tensor} {{
  %zero = arith.constant 0 : index
  %rows = tensor.dim %x, %zero : {tensor}
  %value = tensor.extract %flag[] : tensor<i32>
  {condition}
  %r = scf.if %taken -> {tensor} {{
    %y = linalg.map ins(%x : {tensor}) outs(%x : {tensor}) (%a: f32, %out: f32) {{
      %c = arith.constant {constant} : f32
      %p = arith.mulf %a, %c : f32
      linalg.yield %p : f32
    }}
    scf.yield %y : {tensor}
  }} else {{
    %n = arith.negf %x : {tensor}
    scf.yield %n : {tensor}
  }}
  return %r : {tensor}
}}"""


ROWS_EQUAL = "%n0 = arith.constant 77 : index\n  %taken = arith.cmpi eq, %rows, %n0 : index"
VALUE_EQUALS = "%n0 = arith.constant 12345 : i32\n  %taken = arith.cmpi eq, %value, %n0 : i32"
HASH_EQUALS = (
    "%n0 = arith.constant 1234321 : i32\n  %square = arith.muli %value, %value : i32\n"
    "  %taken = arith.cmpi eq, %square, %n0 : i32"
)


@pytest.mark.parametrize("condition", [ROWS_EQUAL, VALUE_EQUALS], ids=["size", "value"])
def test_fault_in_rare_branch_is_detected(condition):
    program = build_program(build_branch(condition))
    assert check_reference(program) is None
    outcome = check_program(program, compile_module(build_branch(condition, "3.0")))
    assert outcome.status is Status.MISMATCH


def test_untaken_branch_is_named():
    outcome = check_reference(build_program(build_branch(HASH_EQUALS)))
    assert outcome.status is Status.UNSUPPORTED
    assert outcome.message.startswith("test.mlir:8:8: scf.if: no input took its 'then' branch")


def test_user_sizes_are_kept_and_leave_the_branch_untaken():
    program, options = build_program(build_branch(ROWS_EQUAL)), VariantOptions(can_resize=False)
    vectors = [*generate_program_vectors(program, "", options=options)]
    assert {each.arguments[0].shape for each in vectors} == {program.arguments[0].shape}
    assert "'then' branch" in vectors[-1].gap


def test_dead_branch_needs_no_input():
    assert check_reference(build_program(build_branch(ROWS_EQUAL, shape="4x8"))) is None
    assert check_reference(build_program(build_branch("%taken = arith.constant false"))) is None


def test_dynamic_dimensions_run_at_several_sizes():
    vectors = [*generate_program_vectors(build_program(SAMPLES["dynamic"].text), "")]
    assert {1, 64, 65, 163} <= {each.arguments[0].shape[0] for each in vectors}
    assert max(math.prod(each.arguments[0].shape) for each in vectors) < 163**2


def test_sizes_that_only_tie_shape_relates_stay_equal():
    case = parse_id("grouped-cpu-f16_f32-groups8m2n2k64-dyn_k-div64-auto")
    vectors = generate_vectors(case, generate_program(case, find_toolchain().release))
    sizes = {(vector.arguments[0].shape[1], vector.arguments[1].shape[1]) for vector in vectors}
    assert sizes == {(64, 64), (128, 128), (192, 192)}


def test_dynamic_dimensions_that_are_equal_in_the_id_also_differ():
    case = parse_id("matmul-cpu-f16_f32-32x32x32-nn-dyn_mn-bias+gelu-auto")
    vectors = generate_vectors(case, generate_program(case, find_toolchain().release))
    shapes = {vector.results[0].shape for vector in vectors}
    assert shapes == {(32, 32), (64, 64), (1, 65), (65, 163), (163, 1)}


@pytest.mark.parametrize(
    "name",
    [
        "attention-cpu-f16_f16-b1h4m1n63d8_dv48_kv_heads1-silu+cast_i16",
        "attention-cpu-f16_f32-b1m1n48d16-cast_ui8",
        "attention-cpu-bf16_f32-b2h4m128n1d64_kv_heads2-mask_boolean",
        "grouped-gfx1250-f8E5M2_f16-groups8m63n128k63-bias+row_max",
    ],
)
def test_case_that_ordinary_inputs_do_not_cover_has_no_gap(name):
    case = parse_id(f"{name}-auto")
    vectors = generate_vectors(case, generate_program(case, find_toolchain().release))
    assert [vector.gap for vector in vectors if vector.gap] == []


def test_fused_relu_may_drop_nan_on_amd_only():
    program = build_program(build_epilogue("%y = arith.maximumf %a, %b : f32"))
    vmfb = compile_module(program.text.replace("maximumf", "maxnumf"))
    assert check_program(program, vmfb, target=Target.parse("gfx942")) is None
    assert check_program(program, vmfb, target=Target.parse("cpu")).status is Status.MISMATCH


@pytest.mark.parametrize(
    "case_id",
    [
        "attention-cpu-bf16_f32-b1h4m128n63d32_kv_heads1-mask_causal-auto",
        "attention-cpu-f32_f32-b2h4m80n16d32_dv16_kv_heads2-mask_boolean-auto",
    ],
)
def test_overflow_inside_attention_is_not_a_mismatch(case_id):
    case = parse_id(case_id)
    program = generate_program(case, find_toolchain().release)
    vmfb = compile_module(program.text)
    for vector in generate_vectors(case, program):
        assert vector.compare_outputs(invoke_module(vmfb, program, vector)) is None


@pytest.mark.parametrize(
    "case_id",
    [
        "conv_generic-cpu-f16_f16-cnhw_fhwc_fhwn.n3h4w17c3f48r1s1-transpose+residual-auto",
        "attention-vmvx-f32_f32-b2h4m80n128d32_kv_heads2-transpose+keep+transpose-auto",
    ],
)
def test_partial_sums_may_overflow_where_the_compiler_rewrites_them(tmp_path, case_id):
    """The first starts its sum from the residual. The second scales its query by log2(e)."""
    completed = run_mmacheck("run", case_id, "--out", tmp_path)
    assert completed.returncode == 0, completed.stdout


def test_negative_value_that_underflows_in_a_cast_is_a_negative_zero():
    body = "%c = arith.constant 1.0e-60 : f64; %x = arith.mulf %a, %c : f64; "
    body += "%y = arith.truncf %x : f64 to f32"
    program = build_program(build_elementwise_program(body, "f32", "f64"))
    vector = next(generate_program_vectors(program, ""))
    assert not vector.results[0].value.any()
    assert (np.signbit(vector.results[0].value) == (vector.arguments[0] < 0)).all()
