"""Faults that leave the results of a first call correct."""

import re
import subprocess

import pytest

from mmacheck.mlir.aliasing import find_reusable_arguments
from mmacheck.model import Backend, Buffer, FailureCause, FileCase, Program, Status, Target
from mmacheck.runtime.jobs import Job
from mmacheck.toolchain import find_toolchain
from tests.engine.test_execute import create_build_tree, create_executor, host, run_job, toolchain  # noqa: F401

T = "tensor<8x8xf32>"
ZEROS = f"%zeros = arith.constant dense<0.0> : {T}"


def format_matmul(result, lhs, rhs, init):
    return f"%{result} = linalg.matmul ins(%{lhs}, %{rhs} : {T}, {T}) outs(%{init} : {T}) -> {T}"


def format_function(*lines, attribute=""):
    header = f"func.func @main(%a: {T}, %b: {T}, %c: {T}{attribute}) -> {T} {{"
    return "\n".join([header, *lines, f"return %y : {T}", "}"])


PRODUCT = format_matmul("x", "a", "b", "zeros")
ADD = f"%y = arith.addf %x, %c : {T}"
RESIDUAL = format_function(ZEROS, PRODUCT, ADD)
OVERWRITING = format_function(ZEROS, PRODUCT, ADD, attribute=" {iree.abi.output = 0 : index}")
ACCUMULATING = format_function(format_matmul("y", "a", "b", "c"))
STATEFUL = f"util.global private mutable @sum = dense<0.0> : {T}\n" + format_function(
    f"%zeros = util.global.load @sum : {T}", PRODUCT, f"util.global.store %x, @sum : {T}", ADD
)
CHAINED = format_function(ZEROS, PRODUCT, format_matmul("y", "x", "c", "zeros"))
# Two independent products, which IREE issues with no barrier between them, and their product.
CONCURRENT = format_function(
    ZEROS, PRODUCT, format_matmul("w", "b", "c", "zeros"), format_matmul("y", "x", "w", "zeros")
)


def compile_text(text, *flags):
    target = "--iree-hal-target-device=hip", "--iree-rocm-target=gfx942"
    command = [find_toolchain().compiler, "-", *target, *flags]
    return subprocess.run(command, input=text.encode(), stdout=subprocess.PIPE, check=True).stdout


@pytest.fixture(scope="module")
def create_job(tmp_path_factory):
    """Returns a job for the program `text`, whose module is compiled from `compiled_text`."""
    modules = {}

    def create(text, compiled_text=None):
        source = compiled_text or text
        if source not in modules:
            modules[source] = tmp_path_factory.mktemp("module") / "module.vmfb"
            modules[source].write_bytes(compile_text(source))
        buffers = tuple(Buffer(name, "f32", 32, (8, 8)) for name in "abcy")
        program = Program(text, "main", buffers[:3], buffers[3:], is_standalone=True)
        case = FileCase(Target.parse("gfx942"), "main.mlir", "main.mlir", "main")
        return Job(case, program, modules[source])

    return create


@pytest.mark.parametrize(
    "text",
    [RESIDUAL, OVERWRITING, ACCUMULATING, CONCURRENT],
    ids=["residual", "output storage", "accumulator", "concurrent"],
)
def test_a_correct_module_passes(host, create_job, text):  # noqa: F811
    outcome = run_job(host, create_job(text))
    assert (outcome.status, outcome.hazards_checked) == (Status.PASS, True), outcome
    assert outcome.barriers_checked


def test_a_runtime_that_rejects_the_marker_module_is_not_a_pass(create_job, tmp_path):
    real = find_toolchain().select_runtime(Backend.ROCM).run_module
    script = f'case "$*" in *marker.vmfb*) echo signature mismatch; exit 1;; esac; exec {real} "$@"'
    with create_executor(toolchain=create_build_tree(tmp_path, script)) as executor:
        outcome = run_job(executor, create_job(RESIDUAL))
    assert outcome.status is Status.UNSUPPORTED
    assert outcome.message.startswith("mmacheck cannot check barriers")


@pytest.mark.parametrize(
    ("mutant", "cause"),
    [(OVERWRITING, FailureCause.MODIFIED_ARGUMENT), (STATEFUL, FailureCause.WRONG_SECOND_CALL)],
    ids=["argument", "state"],
)
def test_a_side_effect_is_a_mismatch(host, create_job, mutant, cause):  # noqa: F811
    outcome = run_job(host, create_job(RESIDUAL, mutant))
    assert (outcome.status, outcome.cause) == (Status.MISMATCH, cause), outcome


@pytest.mark.parametrize("count", [1, 0], ids=["first", "all"])
def test_a_removed_barrier_is_a_hazard(host, create_job, count):  # noqa: F811
    hal = compile_text(CHAINED, "--compile-to=hal").decode()
    mutant = re.sub(r".*hal.command_buffer.execution_barrier.*\n", "", hal, count=count)
    outcome = run_job(host, create_job(CHAINED, mutant))
    assert (outcome.status, outcome.hazards) == (Status.HAZARD, ("missing barrier",)), outcome
    assert re.search(r"main_dispatch_0\w* writes byte \d+ .* reads it", outcome.message)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ([ZEROS, PRODUCT, ADD], set()),
        ([format_matmul("y", "a", "b", "c")], {2}),
        ([f"%v = tensor.cast %a : {T} to {T}", format_matmul("y", "c", "b", "v")], {0}),
        ([f"%v = arith.negf %a : {T}", format_matmul("y", "c", "b", "v")], set()),
        ([f"%y = tensor.insert_slice %a into %b[0, 0] [8, 8] [1, 1] : {T} into {T}"], {1}),
    ],
)
def test_only_destinations_are_reusable(lines, expected):
    assert find_reusable_arguments(format_function(*lines), "main") == expected


@pytest.mark.parametrize(
    ("callee", "expected"),
    [
        ([f"%y = arith.addf %a, %b : {T}"], set()),
        ([format_matmul("y", "a", "c", "b")], {1}),
        ([f"%y = tensor.cast %c : {T} to {T}"], {2}),
        ([f"%y = call @callee(%a, %b, %c) : ({T}, {T}, {T}) -> {T}"], {0, 1, 2}),
    ],
    ids=["reads", "writes", "returns", "recurses"],
)
def test_arguments_are_traced_through_calls(callee, expected):
    call = f"%x = call @callee(%a, %b, %c) : ({T}, {T}, {T}) -> {T}"
    main = format_function(ZEROS, call, format_matmul("y", "zeros", "zeros", "x"))
    text = f"{main}\n{format_function(*callee).replace('@main', '@callee')}"
    assert find_reusable_arguments(text, "main") == expected


def test_a_mutable_global_makes_a_program_stateful():
    programs = (Program(text, "main", (), ()) for text in (STATEFUL, f"// mutable\n{RESIDUAL}"))
    assert [program.is_stateful for program in programs] == [True, False]
