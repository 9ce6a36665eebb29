"""`mmacheck profile`, and the counts that `show` prints."""

import pytest

from tests.engine.test_execute import create_build_tree
from tests.support import read_cases, run_mmacheck

HUGE = "matmul-gfx942-f16_f32-65536x65536x65536-nn-auto"


@pytest.mark.parametrize(
    "toolchain",
    [
        "installed",
        "build tree",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("20240724.964", "3.11.0")),
    ],
)
def test_profile_counts_a_case_that_would_not_fit_in_memory(tmp_path, toolchain):
    if toolchain == "build tree":
        (toolchain := tmp_path / "build").mkdir()
        create_build_tree(toolchain)
    options = ["--out", tmp_path] + ["--iree", toolchain] * (toolchain != "installed")
    process = run_mmacheck("profile", HUGE, "matmul-cpu-f32_f32-2x3x4-nn-auto", *options)
    assert process.returncode == 0, process.stdout
    assert process.stdout.endswith("1 profiled with no check of values, 1 only compiled\n")
    cases = read_cases(tmp_path)
    assert [case["status"] for case in cases.values()] == ["compiled", "compiled"]
    metrics, (kernel,) = cases[HUGE]["metrics"], cases[HUGE]["kernels"]
    assert metrics["flops"] == 2 * 65536**3
    assert metrics["min_time_us"] < metrics["estimated_time_us"]
    assert kernel["metrics"]["global_write_bytes"] == 4 * 65536**2


def test_profile_without_an_amd_case_is_a_usage_error(tmp_path):
    process = run_mmacheck("profile", "matmul-cpu-f32_f32-2x3x4-nn-auto", "--out", tmp_path)
    assert process.returncode == 2
    assert "no selected case has an AMD target" in process.stderr


def test_show_annotates_the_disassembly_worst_first(tmp_path):
    case_id = "matmul-gfx942-f16_f32-1024x1024x256-nt-auto"
    output = run_mmacheck("show", case_id, "--out", tmp_path).stdout
    first_row = output.partition("executions\n")[2].splitlines()[0]
    assert "ds_write" in first_row
    assert first_row in (tmp_path / "shown" / case_id / "counts.txt").read_text()


def test_copies_and_fills_count_alike_in_a_profile_and_a_run(tmp_path):
    (tmp_path / "p.mlir").write_text("""
      func.func @main(%a: tensor<64xi32>) -> (tensor<64xi32>, tensor<128xi32>) {
        %0 = arith.muli %a, %a : tensor<64xi32>
        %c = arith.constant 7 : i32
        %s = flow.tensor.splat %c : tensor<128xi32>
        %i = arith.constant 0 : index
        %1 = flow.tensor.update %a, %s[%i] : tensor<64xi32> -> %s as tensor<128xi32>
        return %0, %1 : tensor<64xi32>, tensor<128xi32>
      }""")
    for command in ("profile", "run"):
        run_mmacheck(command, "p.mlir", "--target=gfx942", "--out=o", cwd=tmp_path)
        (case,) = read_cases(tmp_path / "o").values()
        assert case["metrics"]["transfer_bytes"] == 2 * 256 + 512
