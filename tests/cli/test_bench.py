"""`mmacheck bench` on the CPU. Slowdowns are repeated dispatches, far above the noise."""

from dataclasses import replace

import pytest

from mmacheck.engine import Engine, benchmark, select
from mmacheck.model import DeviceKind, DeviceMode, Options
from mmacheck.releases import PUBLISHED
from mmacheck.report.plots import build_roofline_plots
from mmacheck.toolchain import find_toolchain
from tests.faulty_build import make_faulty_build
from tests.support import read_cases, run_mmacheck

CASE = "matmul-cpu-f32_f32-96x96x96-nn-auto"
AMD = "matmul-gfx942-f16_f32-16x16x16-nn-auto"


def make_slow_build(directory):
    """Return a build that runs each dispatch three times."""
    directory.mkdir()
    flag = "--iree-hal-benchmark-dispatch-repeat-count=3"
    script = directory / "iree-compile"
    script.write_text(f'#!/bin/sh\nexec "{find_toolchain().compiler}" "$@" {flag}\n')
    script.chmod(0o755)
    return directory


def run_bench(directory, *arguments, env=None):
    completed = run_mmacheck("bench", *arguments, "-j1", "--out=o", cwd=directory, env=env)
    return completed, read_cases(directory / "o") if completed.returncode != 2 else {}


def test_slowdown_exits_1_and_only_real_devices_are_timed(tmp_path):
    slow = make_slow_build(tmp_path / "slow")
    against = f"--against={find_toolchain().compiler_version}"
    completed, cases = run_bench(tmp_path, CASE, AMD, "--iree", slow, against)
    assert completed.returncode == 1, completed.stderr
    assert "timed 1 of 2 cases" in completed.stdout
    assert completed.stdout.rstrip().endswith(": 1 slower")
    metrics = cases[CASE]["metrics"]
    assert 0 < metrics["time_us.low"] <= metrics["time_us"] <= metrics["time_us.high"]
    assert metrics["time_us.ratio_low"] > 1
    assert (cases[AMD]["status"], "time_us" in cases[AMD].get("metrics", {})) == ("compiled", False)


@pytest.mark.parametrize("gpus", ["", "gfx942"])
def test_simulator_is_never_timed(tmp_path, gpus):
    completed, _ = run_bench(tmp_path, AMD, env={"MMACHECK_SIMULATED_GPUS": gpus})
    assert completed.returncode == 2
    assert "a simulator is never timed" in completed.stderr


@pytest.mark.slow
def test_wrong_case_is_not_timed(tmp_path):
    wrong = make_faulty_build(tmp_path / "wrong", edit={"constant 0.0": "constant 1.0"})
    completed, cases = run_bench(tmp_path, CASE, "--iree", wrong)
    assert (completed.returncode, cases[CASE]["status"]) == (1, "mismatch")
    assert "time_us" not in cases[CASE].get("metrics", {})


@pytest.mark.slow
def test_run_without_a_comparison_does_not_pass(tmp_path):
    wrong = make_faulty_build(tmp_path / "wrong", edit={"constant 0.0": "constant 1.0"})
    completed, _ = run_bench(tmp_path, CASE, "--against", wrong)
    assert completed.returncode == 2
    assert "no case was compared: it is mismatch on the baseline" in completed.stderr


@pytest.mark.slow
def test_speedup_exits_0(tmp_path):
    completed, _ = run_bench(tmp_path, CASE, "--against", make_slow_build(tmp_path / "slow"))
    assert (completed.returncode, completed.stdout.rstrip().endswith(": 1 faster")) == (0, True)


@pytest.mark.slow
@pytest.mark.parametrize(("tool", "status"), [(None, 2), ("#!/bin/sh\n", 1)])
def test_missing_or_broken_benchmark_tool_does_not_pass(tmp_path, tool, status):
    installed = find_toolchain()
    (tmp_path / "iree-compile").symlink_to(installed.compiler)
    (tmp_path / "iree-run-module").symlink_to(installed.runtime.run_module)
    if tool:
        (tmp_path / "iree-benchmark-module").write_text(tool)
        (tmp_path / "iree-benchmark-module").chmod(0o755)
    completed, _ = run_bench(tmp_path, CASE, "--iree", tmp_path)
    assert completed.returncode == status
    assert "iree-benchmark-module" in completed.stdout + completed.stderr


def time_case(suite, toolchain=None, **selection):
    with (
        Engine(toolchain, Options(DeviceMode.HW, jobs=1)) as engine,
        benchmark.Benchmark(engine) as runner,
    ):
        (result,) = runner.run(select([str(suite)], **selection).cases)
    assert result.status == "pass", result.outcome.message
    return result


@pytest.mark.parametrize("case_id", [CASE, AMD])
def test_measured_time_is_on_the_roofline(case_id, monkeypatch):
    """The simulator stands in for a GPU, and fixed samples for its times."""
    monkeypatch.setitem(benchmark.SETTINGS, DeviceKind.SIM, benchmark.SETTINGS[DeviceKind.HW])
    monkeypatch.setattr(benchmark.Benchmark, "_sample_times", lambda *_: ([[500.0]] * 8, 1))
    options = Options(DeviceMode.SIM, jobs=1)
    with Engine(options=options) as engine, benchmark.Benchmark(engine) as runner:
        (result,) = runner.run(select([case_id]).cases)
    (point,) = build_roofline_plots([result])[0]["points"]
    flops_per_us = result.metrics["flops"] / 500
    assert point.series == "measured"
    assert point.y == pytest.approx(flops_per_us / 1e6 / result.metrics["peak_tflops"])


@pytest.mark.slow
def test_timed_code_is_equal_only_for_the_same_compiler(tmp_path, monkeypatch):
    monkeypatch.setattr("mmacheck.engine.timing.MAX_ROUNDS", 0)
    slow = find_toolchain(str(make_slow_build(tmp_path / "slow")))
    first, second, other = (time_case(CASE, each).outcome.timed_code for each in (None, None, slow))
    assert first
    assert first == second != other


def test_program_with_a_scalar_and_repeated_launches(tmp_path, monkeypatch):
    (tmp_path / "p.mlir").write_text("""
      func.func @main(%a: tensor<3xi32>, %n: i32, %b: tensor<3xi32>)
          -> (tensor<3xi32>, tensor<3xi32>) {
        %e = tensor.empty() : tensor<3xi32>
        %s = linalg.fill ins(%n : i32) outs(%e : tensor<3xi32>) -> tensor<3xi32>
        %0 = arith.addi %a, %s : tensor<3xi32>
        %1 = arith.xori %a, %b : tensor<3xi32>
        return %0, %1 : tensor<3xi32>, tensor<3xi32>
      }""")
    settings = replace(benchmark.SETTINGS[DeviceKind.CPU], sample_us=1, min_call_us=1e6)
    monkeypatch.setitem(benchmark.SETTINGS, DeviceKind.CPU, settings)
    monkeypatch.setattr("mmacheck.engine.timing.MAX_ROUNDS", 0)
    note = time_case(tmp_path / "p.mlir", targets=["cpu"]).get_metric_note("time_us")
    assert "64 launches share each set of inputs; the inputs fit in the cache" in note


@pytest.mark.slow
@pytest.mark.parametrize("release", PUBLISHED, ids=str)
def test_each_release_is_timed(release, monkeypatch):
    monkeypatch.setattr("mmacheck.engine.timing.MAX_ROUNDS", 0)
    assert time_case(CASE, find_toolchain(release.name)).metrics["time_us"] > 0
