"""End-to-end tests of the dispatch-by-dispatch check."""

import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy

from mmacheck.engine import Engine, select
from mmacheck.frontend.phases import compile_to_phase
from mmacheck.mlir.generic_form import normalize_generic_form
from mmacheck.model import Options
from mmacheck.reference.interpreter.operations import ParsedModule
from mmacheck.toolchain import find_toolchain
from mmacheck.whole_model.dispatch_module import DispatchModule
from tests.faulty_build import make_faulty_build
from tests.frontend.samples import make_matmul, write_file
from tests.frontend.test_commands import get_statuses, run_cases, run_reduce
from tests.triage.examples import run_reproducer
from tests.whole_model import models
from tests.whole_model.faults import CODE_GENERATION, make_build_with_fault

# The parameter makes it a model. Its dispatches are a matmul with tanh, and a matmul.
TWO_LAYERS = """\
!x = tensor<?x8xf32>
!w = tensor<8x8xf32>
util.global private @w = #flow.parameter.named<"model"::"weight"> : !w
func.func @main(%x: !x, %bias: !x) -> !x {
  %w = util.global.load @w : !w
  %p = linalg.matmul ins(%x, %w : !x, !w) outs(%bias : !x) -> !x
  %t = math.tanh %p : !x
  %r = linalg.matmul ins(%t, %w : !x, !w) outs(%bias : !x) -> !x
  return %r : !x
}
"""
WEIGHT = np.random.default_rng(0).normal(0, 0.3, (8, 8)).astype(np.float32)

ZERO_POINTS = """\
!x = !torch.vtensor<[3,5],ui8>
!w = !torch.vtensor<[5,4],ui8>
!z = !torch.vtensor<[],ui8>
!y = !torch.vtensor<[3,4],si32>
func.func @main(%x: !x, %w: !w) -> !y
    attributes {torch.onnx_meta.ir_version = 8 : si64, torch.onnx_meta.opset_version = 17 : si64} {
  %a = torch.operator "onnx.Constant"() {torch.onnx.value = dense<150> : tensor<ui8>} : () -> !z
  %b = torch.operator "onnx.Constant"() {torch.onnx.value = dense<140> : tensor<ui8>} : () -> !z
  %y = torch.operator "onnx.MatMulInteger"(%x, %w, %a, %b) : (!x, !w, !z, !z) -> !y
  return %y : !y
}
"""


@pytest.fixture
def two_layers(tmp_path):
    """The arguments of `mmacheck run` for `TWO_LAYERS`, without a target."""
    safetensors.numpy.save_file({"weight": WEIGHT}, tmp_path / "w.safetensors")
    return write_file(tmp_path, TWO_LAYERS), "--parameters", "model=w.safetensors"


def test_model_with_parameters_passes_and_lists_dispatches(tmp_path, two_layers):
    x = np.linspace(-1, 1, 16, dtype=np.float32).reshape(2, 8)
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "y.npy", np.tanh(x @ WEIGHT + 0.5) @ WEIGHT + 0.5)
    data = ("--input", "@x.npy", "--input", "2x8xf32=0.5", "--expected-output", "@y.npy")
    (case,) = run_cases(tmp_path, *two_layers, *data, "--target", "cpu")[1]
    assert (case["status"], get_statuses(case["dispatches"])) == ("pass", ["pass"] * 2)
    assert case["reference"] == "the file as written; --expected-output"


@pytest.mark.slow
def test_wrong_dispatch_is_named_alone_and_reproduced_on_its_operands(tmp_path, two_layers):
    build = make_build_with_fault(tmp_path / "build", CODE_GENERATION, "math.tanh", "math.atan")
    (case,) = run_cases(tmp_path, *two_layers, "--target", "cpu", "--iree", build)[1]
    assert (case["status"], get_statuses(case["dispatches"])) == ("mismatch", ["mismatch", "pass"])
    assert case["message"].startswith(case["dispatches"][0]["name"])
    (directory,) = (tmp_path / "out" / "reproducers").iterdir()
    assert (directory / "case.mlir").read_text().count('"flow.dispatch"') == 1
    assert WEIGHT.tobytes() in [each.read_bytes() for each in directory.glob("arg*.bin")]
    assert run_reproducer(directory).returncode == 0  # The real compiler has no fault.


def test_wrong_dispatch_does_not_fail_later_ones(tmp_path, two_layers):
    build = make_build_with_fault(tmp_path / "build", CODE_GENERATION, "math.tanh", "math.atan")
    toolchain, parameters = find_toolchain(str(build)), [f"model={tmp_path}/w.safetensors"]
    selection = select([str(two_layers[0])], targets=["cpu"], parameters=parameters)
    with Engine(toolchain, Options(jobs=1)) as engine:
        (result,) = engine.run(selection.cases)
    first, second = result.outcome.dispatches
    assert (result.status, first.status, second.status) == ("mismatch", "mismatch", "pass")
    assert second.error_ratio <= 1 < first.error_ratio


@pytest.mark.parametrize(
    "phase", ["global-optimization", pytest.param("input", marks=pytest.mark.slow)]
)
def test_fault_before_dispatch_formation_names_phase(tmp_path, two_layers, phase):
    build = make_build_with_fault(tmp_path / "build", phase, "math.tanh", "math.atan")
    (case,) = run_cases(tmp_path, *two_layers, "--target", "cpu", "--iree", build)[1]
    assert (case["status"], case["phase"]) == ("mismatch", phase)
    assert get_statuses(case["dispatches"]) == ["pass"] * 2


@pytest.mark.slow
def test_fault_only_in_shipped_module_is_mismatch(tmp_path, two_layers):
    build = make_build_with_fault(
        tmp_path / "build", CODE_GENERATION, "math.tanh", "math.atan", whole_program_only=True
    )
    (case,) = run_cases(tmp_path, *two_layers, "--target", "cpu", "--iree", build)[1]
    assert (case["status"], get_statuses(case["dispatches"])) == ("mismatch", ["pass"] * 2)
    assert "the whole module differs" in case["message"]


@pytest.mark.slow
def test_first_nan_is_attributed_to_program(tmp_path, two_layers):
    path = write_file(tmp_path, TWO_LAYERS.replace("math.tanh", "math.sqrt"))
    (case,) = run_cases(tmp_path, path, *two_layers[1:], "--target", "cpu")[1]
    first = case["dispatches"][0]["name"]
    assert case["status"] == "unsupported"  # NaN operands check nothing in the next dispatch.
    assert f"NaN first appears in {first}, and the program itself produces it" in case["message"]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (('"weight"', '"wieght"'), "did you mean 'weight'"),
        (('"model"', '"other"'), "add --parameters other=FILE"),
        (("f32", "f16"), "has 256 bytes in its archive"),
    ],
)
def test_missing_or_mismatched_parameter_is_usage_error(tmp_path, two_layers, edit, message):
    write_file(tmp_path, TWO_LAYERS.replace(*edit))
    process, _ = run_cases(tmp_path, *two_layers, "--target", "cpu")
    assert process.returncode == 2
    assert message in process.stderr


def test_wrong_expected_output_is_mismatch(tmp_path):
    inputs = ("--input=8x16xf32=1", "--input=16x12xf32=2", "--input=8x12xf32=0.5")
    arguments = (write_file(tmp_path, make_matmul()), *inputs, "--target", "cpu")
    (case,) = run_cases(tmp_path, *arguments, "--expected-output=8x12xf32=32.51")[1]
    assert case["status"] == "mismatch"
    assert "not --expected-output" in case["message"]


def test_onnx_ops_are_checked_against_reference_evaluator(tmp_path):
    (case,) = run_cases(tmp_path, write_file(tmp_path, ZERO_POINTS), "--target", "cpu")[1]
    assert case["status"] == "pass"
    assert case["reference"].endswith("; ONNX's reference evaluator")


@pytest.mark.slow
def test_wrong_onnx_conversion_of_old_release_is_mismatch(tmp_path):
    """iree-org/iree#24583: unsigned zero points were sign-extended."""
    arguments = (write_file(tmp_path, ZERO_POINTS), "--target", "cpu", "--iree", "3.12.0")
    assert get_statuses(run_cases(tmp_path, *arguments)[1]) == ["mismatch"]


@pytest.mark.slow
def test_mismatch_of_small_program_names_dispatch_and_reduce_starts_there(tmp_path):
    text = TWO_LAYERS.replace(
        '#flow.parameter.named<"model"::"weight">', f"dense<{WEIGHT.tolist()}>"
    )
    build = make_faulty_build(tmp_path / "build", when="^(?!.*compile-to)", edit={"tanh": "atan"})
    arguments = (write_file(tmp_path, text), "--target", "cpu", "--iree", build)
    (case,) = run_cases(tmp_path, *arguments)[1]
    assert get_statuses(case["dispatches"]) == ["mismatch", "pass"]
    assert "fails: the dispatch alone" in run_reduce(tmp_path, *arguments, "--budget", "0")


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cpu", "gfx942", "gfx1100"])
@pytest.mark.parametrize("name", ["resnet.onnx", "decoder.mlir"])
def test_onnx_model_passes(tmp_path, name, target):
    (case,) = run_cases(tmp_path, models.save_named_model(tmp_path / name), "--target", target)[1]
    assert case["status"] == "pass", case["message"]
    assert case["reference"].endswith("; ONNX's reference evaluator")
    assert len(case["dispatches"]) > 20


@pytest.mark.slow
def test_imported_model_with_external_parameters_passes(tmp_path):
    importer = [sys.executable, "-m", "iree.compiler.tools.import_onnx", "--externalize-params"]
    path = models.save_perceptron(tmp_path / "model.onnx")
    subprocess.run([*importer, path, "-o", tmp_path / "model.mlir"], check=True)
    arguments = ("model.mlir", "--parameters", "model=model_params.irpa", "--target", "cpu")
    (case,) = run_cases(tmp_path, *arguments)[1]
    assert case["status"] == "pass"
    assert case["reference"].endswith("; ONNX's reference evaluator")


@pytest.mark.slow
def test_large_weights_are_passed_as_bytecode(tmp_path):
    path = models.save_perceptron(tmp_path / "model.onnx", width=320)
    cases = select([str(path)], targets=["cpu"]).cases
    with Engine(options=Options(jobs=1)) as engine:
        program = engine.plan_case(cases[0].case).program
        (result,) = engine.run(cases)
    assert len(program.reference_ir) < 1 << 20 < len(program.reference_bytecode)
    assert (result.status, len(result.outcome.dispatches)) == ("pass", 12)


@pytest.mark.slow
def test_dispatches_that_differ_in_scalars_share_function(tmp_path):
    """Each layer halves the number of rows, so a wrong selection would change a result's shape."""
    layers = "".join(
        f"""  %m{n + 1} = arith.divui %m{n}, %c2 : index
  %s{n} = tensor.extract_slice %x{n}[0, 0] [%m{n + 1}, 8] [1, 1] : !x to !x
  %e{n} = tensor.empty(%m{n + 1}) : !x
  %z{n} = linalg.fill ins(%zero : f32) outs(%e{n} : !x) -> !x
  %x{n + 1} = linalg.matmul ins(%s{n}, %w : !x, tensor<8x8xf32>) outs(%z{n} : !x) -> !x
"""
        for n in range(3)
    )
    text = f"""!x = tensor<?x8xf32>
util.global private @w = #flow.parameter.named<"model"::"weight"> : tensor<8x8xf32>
func.func @main(%x0: !x) -> !x {{
  %w = util.global.load @w : tensor<8x8xf32>
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %zero = arith.constant 0.0 : f32
  %m0 = tensor.dim %x0, %c0 : !x
{layers}  return %x3 : !x
}}"""
    flow = compile_to_phase(
        "flow", text, find_toolchain().compiler, ["--iree-hal-target-backends=llvm-cpu"]
    )
    calls = DispatchModule(ParsedModule(normalize_generic_form(flow))).calls.values()
    assert [each.selector for each in calls if each.selector] != []
    safetensors.numpy.save_file({"weight": WEIGHT}, tmp_path / "w.safetensors")
    options = ("--parameters", "model=w.safetensors", "--input=40x8xf32", "--target", "cpu")
    (case,) = run_cases(tmp_path, write_file(tmp_path, text), *options)[1]
    assert (case["status"], get_statuses(case["dispatches"])) == ("pass", ["pass"] * 3)


def test_invalid_onnx_file_is_usage_error(tmp_path):
    process, _ = run_cases(tmp_path, write_file(tmp_path, "text", "a.onnx"), "--target", "cpu")
    assert process.returncode == 2
    assert "a.onnx cannot be imported as an ONNX model" in process.stderr


def make_chain_with_half_accumulation(layer_count=12):
    """Return f16 batch matmuls that accumulate in f32, except for one in the middle."""
    lines = []
    for index in range(layer_count):
        operands = f"ins(%x{index}, %w : !h, !h)"
        if index == layer_count // 2:
            lines += [f"%x{index + 1} = linalg.batch_matmul {operands} outs(%half : !h) -> !h"]
        else:
            lines += [f"%s{index} = linalg.batch_matmul {operands} outs(%single : !s) -> !s"]
            lines += [f"%x{index + 1} = arith.truncf %s{index} : !s to !h"]
    return f"""!h = tensor<2x64x64xf16>
!s = tensor<2x64x64xf32>
func.func @main(%x0: !h, %w: !h) -> !h {{
  %half = arith.constant dense<0.0> : !h
  %single = arith.constant dense<0.0> : !s
  {"\n  ".join(lines)}
  return %x{layer_count} : !h
}}"""


@pytest.mark.slow
@pytest.mark.parametrize(("release", "wrong_indices"), [("3.11.0", [6]), ("3.12.0", [])])
def test_real_miscompilation_names_only_its_dispatch(tmp_path, release, wrong_indices):
    """iree-org/iree#23806: f16 accumulation in RDNA3's WMMA."""
    path = write_file(tmp_path, make_chain_with_half_accumulation())
    (case,) = run_cases(tmp_path, path, "--target", "gfx1100", "--iree", release)[1]
    statuses = get_statuses(case["dispatches"])
    assert [n for n, status in enumerate(statuses) if status != "pass"] == wrong_indices
    assert case["status"] == ("mismatch" if wrong_indices else "pass")


@pytest.mark.slow
def test_data_tiled_operands_are_encoded_for_each_dispatch(tmp_path, two_layers):
    write_file(tmp_path, TWO_LAYERS.replace("?", "20"))
    flag = "--flag=--iree-dispatch-creation-data-tiling"
    (case,) = run_cases(tmp_path, *two_layers, "--target", "gfx942", flag)[1]
    assert case["status"] == "pass", case["message"]


def test_dropped_initialization_is_mismatch_of_its_phase(tmp_path, two_layers):
    """The dispatch then reads undefined values, so its own check accepts any result."""
    zeros = """%zero = arith.constant 0.0 : f32
  %e = tensor.empty() : !x
  %z = linalg.fill ins(%zero : f32) outs(%e : !x) -> !x
  %r = linalg.matmul ins(%t, %w : !x, !w) outs(%z"""
    last = "%r = linalg.matmul ins(%t, %w : !x, !w) outs(%bias"
    write_file(tmp_path, TWO_LAYERS.replace("?", "4").replace(last, zeros))
    fill = r"linalg\.fill ins\(.*?\) outs\(\S+ : (\S+)\) -> \S+"
    build = make_build_with_fault(tmp_path / "build", "preprocessing", fill, r"tensor.empty() : \1")
    (case,) = run_cases(tmp_path, *two_layers, "--target", "cpu", "--iree", build)[1]
    assert (case["status"], case["phase"]) == ("mismatch", "preprocessing")


@pytest.mark.slow
def test_dispatch_that_crashes_process_is_named_and_isolated(tmp_path, two_layers):
    store = r"""\g<0>
      %address = llvm.mlir.constant(8 : i64) : i64
      %pointer = llvm.inttoptr %address : i64 to !llvm.ptr
      llvm.store volatile %address, %pointer : i64, !llvm.ptr"""
    entry = r"llvm\.func @\w+_dispatch_1_\w+\(.*\{\n"
    build = make_build_with_fault(tmp_path / "build", "executable-targets", entry, store + "\n")
    (case,) = run_cases(tmp_path, *two_layers, "--target", "cpu", "--iree", build)[1]
    assert get_statuses(case["dispatches"]) == ["pass", "runtime_error"]
    assert case["message"].startswith(f"{case['dispatches'][1]['name']}, dispatch 2")
    (directory,) = (tmp_path / "out" / "reproducers").iterdir()
    assert (directory / "case.mlir").read_text().count('"flow.dispatch"') == 1


def add_output_storage(type_):
    return TWO_LAYERS.replace("%bias: !x", f"%bias: !x, %out: {type_} {{iree.abi.output = 0}}")


@pytest.mark.parametrize(
    "type_",
    ["!hal.buffer", *(pytest.param(t, marks=pytest.mark.slow) for t in ("!hal.buffer_view", "!x"))],
)
def test_output_storage_is_checked_as_written_argument(tmp_path, two_layers, type_):
    write_file(tmp_path, add_output_storage(type_))
    (case,) = run_cases(tmp_path, *two_layers, "--target", "cpu")[1]
    assert case["status"] == "pass", case["message"]


@pytest.mark.slow
def test_unwritten_output_storage_is_mismatch(tmp_path, two_layers):
    write_file(tmp_path, add_output_storage("!hal.buffer"))
    attribute = r"\{iree\.abi\.output = 0 : i64\}"
    build = make_build_with_fault(tmp_path / "build", "input", attribute, "")
    (case,) = run_cases(tmp_path, *two_layers, "--target", "cpu", "--iree", build)[1]
    assert case["status"] == "mismatch"
    assert "result 1" in case["message"]
