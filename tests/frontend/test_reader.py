import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from mmacheck.frontend import ProgramReader, UnparsableError
from mmacheck.model import Buffer, FlagSet, UsageError
from mmacheck.toolchain import find_toolchain
from tests.frontend import samples
from tests.frontend.samples import make_case, make_matmul, write_file


def get_shapes(buffers):
    return [each.shape for each in buffers]


def test_main_process_does_not_import_numpy_or_bindings(tmp_path):
    script = (
        "import sys; from mmacheck.frontend import ProgramReader\n"
        "import mmacheck.toolchain as t\n"
        "with ProgramReader(t.find_toolchain()) as r:\n"
        "  print(r.read_summary(sys.argv[1]).functions)\n"
        "print({'numpy', 'iree.compiler.ir'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", script, write_file(tmp_path, make_matmul("alone"))]
    assert subprocess.check_output(command, text=True).split() == ["('alone',)", "set()"]


def test_plain_program_text_is_unmodified(reader, tmp_path):
    text = f"// RUN: iree-compile %s\n{make_matmul()}"
    program = reader.read_program(make_case(write_file(tmp_path, text)))
    assert (program.text, program.entry, program.source) == (text, "main", "repro.mlir")
    assert program.arguments[0] == Buffer("arg0", "f32", 32, (8, 16))
    assert get_shapes(program.results) == [(8, 12)]
    assert program.is_standalone
    assert program.memory >= sum(each.nbytes for each in program.arguments)


def test_summary_lists_only_public_functions(reader, tmp_path):
    helper = make_matmul("helper").replace("func.func", "func.func private")
    summary = reader.read_summary(
        write_file(tmp_path, make_matmul("b") + helper + make_matmul("a"))
    )
    assert (summary.functions, summary.target) == (("b", "a"), None)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: f"// -----// IR Dump After Something //----- //\n{text}",
        lambda text: f"module @named {{\n{text}}}",
        lambda text: f"// RUN: x\n// -----\n{text}// -----\n",
    ],
)
def test_file_encoding_and_wrappers_do_not_change_program(reader, tmp_path, resave):
    program = reader.read_program(make_case(write_file(tmp_path, resave(make_matmul()))))
    assert get_shapes(program.arguments) == [(8, 16), (16, 12), (8, 12)]


def test_bytecode_is_parsed_and_truncated_bytecode_is_rejected(reader, tmp_path):
    tool = find_toolchain().compiler.with_name("iree-opt")
    code = subprocess.check_output([tool, write_file(tmp_path, make_matmul()), "--emit-bytecode"])
    assert (
        "linalg.matmul"
        in reader.read_program(make_case(write_file(tmp_path, code, "a.mlirbc"))).text
    )
    with pytest.raises(UsageError, match=r"cut\.mlirbc"):
        reader.read_summary(write_file(tmp_path, code[:100], "cut.mlirbc"))


def test_split_file_keeps_duplicate_names_and_line_numbers(reader, tmp_path):
    path = write_file(tmp_path, f"{make_matmul()}// -----\r\n{make_matmul(m=3)}")
    assert reader.read_summary(path).functions == ("main", "main-2")
    second = reader.read_program(make_case(path, "main-2"))
    assert (second.entry, second.results[0].shape) == ("main", (3, 12))
    assert second.text.splitlines()[5].startswith("func.func")


def test_split_marker_between_caller_and_callee_is_ignored(reader, tmp_path):
    callee = (
        "func.func private @f(%a: tensor<2xf32>) -> tensor<2xf32> { return %a : tensor<2xf32> }"
    )
    caller = """func.func @main(%a: tensor<2xf32>) -> tensor<2xf32> {
      %r = call @f(%a) : (tensor<2xf32>) -> tensor<2xf32>
      return %r : tensor<2xf32> }"""
    assert reader.read_summary(write_file(tmp_path, f"{callee}\n// -----\n{caller}")).functions == (
        "main",
    )


def test_parse_error_reports_message_and_line(reader, tmp_path):
    path = write_file(
        tmp_path, "\n" + make_matmul().replace("linalg.matmul", "linalg.matmul_transpose_b")
    )
    with pytest.raises(
        UnparsableError, match=r"(?s)repro\.mlir:3:8: custom op .* is unknown.*--iree"
    ):
        reader.read_summary(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has no public function"),
        (make_matmul().encode("utf-16"), "repro.mlir:1: this is not UTF-8"),
        (
            b"func.func @f() { %0 = hal.interface.binding.subspan layout(<bindings = ["
            b"#hal.pipeline.binding<storage_buffer>]>) binding(0) : memref<2xf32>\n return }",
            "without its hal.executable",
        ),
    ],
)
def test_file_without_program_raises_usage_error(reader, tmp_path, content, message):
    with pytest.raises(UsageError, match=message) as raised:
        reader.read_summary(write_file(tmp_path, content))
    assert not isinstance(raised.value, UnparsableError)


def test_unknown_function_and_missing_file_are_reported(reader, tmp_path):
    with pytest.raises(UsageError, match="did you mean 'main'"):
        reader.read_program(make_case(write_file(tmp_path, make_matmul()), "mian"))
    with pytest.raises(UsageError, match=r"cannot read .*absent\.mlir"):
        reader.read_summary(tmp_path / "absent.mlir")


def test_cache_key_depends_on_file_content(reader, tmp_path):
    path = write_file(tmp_path, make_matmul(m=5))
    assert reader.read_program(make_case(path)).results[0].shape == (5, 12)
    stamp = path.stat()
    path.write_text(make_matmul(m=7))
    os.utime(path, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert reader.read_program(make_case(path)).results[0].shape == (7, 12)


def test_cache_hit_does_not_start_child_process(reader, tmp_path, monkeypatch):
    first = reader.read_program(make_case(write_file(tmp_path, make_matmul(m=9))))
    monkeypatch.setattr("mmacheck.frontend.reader.Worker", None)
    with ProgramReader(find_toolchain()) as later:
        again = later.read_program(make_case(write_file(tmp_path, make_matmul(m=9), "copy.mlir")))
    assert (again.arguments, again.source) == (first.arguments, "copy.mlir")


def test_reader_recovers_from_child_crash_and_is_thread_safe(reader, tmp_path):
    with pytest.raises(UsageError, match=r"a\.mlir: .* SIGABRT"):
        reader.run_task(os.abort, "a.mlir")
    paths = [write_file(tmp_path, make_matmul(f"f{n}"), f"{n}.mlir") for n in range(8)]
    with ThreadPoolExecutor(4) as threads:
        names = [each.functions for each in threads.map(reader.read_summary, paths)]
    assert names == [(f"f{n}",) for n in range(8)]


def test_inferred_sizes_satisfy_program(reader, tmp_path):
    (m, k), (k_again, _), result = get_shapes(
        reader.read_program(make_case(write_file(tmp_path, samples.DYNAMIC))).arguments
    )
    assert (k_again, result) == (k, (m, 12))
    assert min(m, k) > 1


def test_input_types_and_arrays_set_sizes(reader, tmp_path):
    np.save(tmp_path / "b.npy", np.ones((7, 12), np.float32))
    inputs = [" 3X7XF32", f"@{tmp_path}/b.npy", "3x12xf32"]
    program = reader.read_program(make_case(write_file(tmp_path, samples.DYNAMIC), inputs=inputs))
    assert get_shapes(program.arguments) == [(3, 7), (7, 12), (3, 12)]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (None, r"one input for each argument \(\?x\?xf32, \?x12xf32, \?x12xf32\), not 2"),
        ("7x12xf16", "does not fit arg1"),
        ("7x13xf32", "does not fit arg1"),
        ("7xf32", "does not fit arg1"),
        ("-7x12xf32", "does not fit arg1"),
        ("8x12xf32", "repro.mlir:2"),
        ("7x12xf32=1 2", "has 2 values; give 1 or 84"),
        ("7x12xf32=one", "not of type f32"),
        ("7x12xf32=@{}/repro.mlir", "but 7x12xf32 has 336"),
        ("@{}/absent.npy", "cannot read the input"),
        ("@{}/repro.mlir", "cannot be read as a .npy file"),
        ("@{}/wide.npy", r"shape \(7, 13\)"),
        ("@{}/complex.npy", "complex"),
    ],
)
def test_mismatched_input_is_rejected(reader, tmp_path, second, message):
    np.save(tmp_path / "wide.npy", np.ones((7, 13), np.float32))
    np.save(tmp_path / "complex.npy", np.ones((7, 12), np.complex64))
    inputs = ["3x7xf32", *([second.format(tmp_path)] if second else []), "3x12xf32"]
    with pytest.raises(UsageError, match=message):
        reader.read_program(make_case(write_file(tmp_path, samples.DYNAMIC), inputs=inputs))


def test_f64_is_preserved_unless_flag_demotes_it(reader, tmp_path):
    path = write_file(tmp_path, make_matmul(element="f64"))
    assert reader.read_program(make_case(path)).flags == ("--iree-input-demote-f64-to-f32=false",)
    demoting = FlagSet("demote", ("--iree-input-demote-f64-to-f32",))
    assert "xf32>" in reader.read_program(make_case(path, flags=demoting)).reference_ir


@pytest.mark.parametrize("text", [samples.TORCH, samples.STABLEHLO, samples.TOSA])
def test_input_dialect_is_converted_for_reference(reader, tmp_path, text):
    path = write_file(tmp_path, text)
    program = reader.read_program(make_case(path, reader.read_summary(path).functions[0]))
    assert program.text == text
    assert "matmul" in program.reference_ir
    assert "hal." not in program.reference_ir
    assert [each.shape[-2:] for each in program.arguments][1] == (16, 8)


def test_checked_values_become_results(reader, tmp_path):
    path = write_file(tmp_path, samples.CHECKED)
    square, double = (reader.read_program(make_case(path, name)) for name in ("square", "double"))
    assert (get_shapes(square.results), get_shapes(double.results)) == ([(2, 2)], [(2,)])
    assert "check." not in double.text
    assert "arith.addi" in double.text.partition("return")[0]


def test_elided_weights_are_generated_up_to_limit(reader, tmp_path):
    text = reader.read_program(make_case(write_file(tmp_path, samples.WEIGHTS))).text
    assert "__elided__" not in text
    assert "0000404000008040" in text
    huge = samples.WEIGHTS.replace("2x2x", "99999x99999x")
    with pytest.raises(UsageError, match="MiB of its constants are elided"):
        reader.read_program(make_case(write_file(tmp_path, huge)))


def test_complex_constant_is_not_treated_as_elided(reader, tmp_path):
    text = """func.func @main() -> tensor<2xcomplex<f32>> { // dense_resource<
      %c = arith.constant dense<[(1.0, 2.0), (3.0, 4.0)]> : tensor<2xcomplex<f32>>
      return %c : tensor<2xcomplex<f32>> }"""
    assert reader.read_program(make_case(write_file(tmp_path, text))).results[0].bits == 64


PARAMETER = """util.global private @w = #flow.parameter.named<"model"::"w"> : tensor<2xf32>
func.func @main() -> tensor<2xf32> {
  %w = util.global.load @w : tensor<2xf32>
  return %w : tensor<2xf32>
}"""


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("func.func @main(%a: tensor<2xf32>) { return }", "returns nothing to check"),
        ("func.func @main(%a: !hal.device) -> !hal.device { return %a : !hal.device }", "arg0"),
        (PARAMETER, "external parameter"),
    ],
)
def test_uncallable_function_is_still_compiled(reader, tmp_path, text, reason):
    program = reader.read_program(make_case(write_file(tmp_path, text)))
    assert program.text == text
    assert reason in program.unsupported


@pytest.mark.parametrize(
    ("text", "functions"),
    [
        (f"Steps:\r\n```sh\r\nls\r\n```\r\n```mlir\r\n{make_matmul()}```\r\nThanks", ("main",)),
        (f"```\n{make_matmul()}```\nand\n```\n{make_matmul('b')}```", ("main", "b")),
        (f"// -----// IR Dump After CSE (cse) //----- //\n{make_matmul()}" * 2, ("main", "main-2")),
        (f"{make_matmul()}module @inner {{\n{make_matmul('other')}}}", ("main", "other")),
    ],
)
def test_markdown_pass_dumps_and_nested_modules_list_every_function(
    reader, tmp_path, text, functions
):
    path = write_file(tmp_path, text)
    assert reader.read_summary(path).functions == functions
    for program in (reader.read_program(make_case(path, each)) for each in functions):
        assert not program.unsupported
        assert program.text.count("func.func") == 1


def test_parse_error_in_markdown_reports_line_of_file(reader, tmp_path):
    text = f"Title\n\n```mlir\n{make_matmul().replace('%r :', '%s :')}```\n"
    with pytest.raises(UnparsableError, match=r"repro\.mlir:6:10"):
        reader.read_summary(write_file(tmp_path, text))


def test_torch_unused_and_written_arguments_are_described(reader, tmp_path):
    program = reader.read_program(make_case(write_file(tmp_path, samples.TORCH_OUTPUT), "store"))
    assert get_shapes(program.arguments) == [(6, 7), (6, 10), (10, 7), (3,)]
    assert (program.written_arguments, get_shapes(program.results)) == ((0,), [(6, 7)])
