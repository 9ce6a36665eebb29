"""Verdicts in pytest's words, and what gets compiled for them."""

import pytest

from tests.cli.examples import build_without_vmvx
from tests.faults.harness import BAD, GOOD, pop_compiled_modules
from tests.faulty_build import make_faulty_build
from tests.support import read_cases, run_mmacheck

REFUSE = {"FAULT": "echo 'error: no such luck'; kill -9 $$"}
SUITE = "matrix: {targets: vmvx, shapes: [2x5x7, 131x5x7, 3x5x7], types: f32->f32}"
EVERY_VERDICT = """
matrix:
  - {targets: vmvx, shapes: [2x5x7, 3x5x7], types: f32->f32}
  - {targets: vmvx, shapes: [4x5x7, 5x5x7], types: f32->f32, flags: {odd: [--iree-opt-level=O1]}}
  - {targets: sm_80, shapes: 2x5x7, types: f32->f32}
known_failures:
  - {match: {shape: [3x5x7, 4x5x7]}, status: compile_error, message: no luck, reason: an old bug}
"""


def test_every_verdict_agrees_with_the_command(tmp_path, run_pytest):
    (tmp_path / "s.yaml").write_text(EVERY_VERDICT)
    build = make_faulty_build(tmp_path / "b", when="=O1", shell="echo 'error: no luck' >&2; exit 1")
    run_mmacheck("run", "s.yaml", "-j1", "--device=sim", "--out=o", "--iree", build, cwd=tmp_path)
    ids = {case["verdict"]: name for name, case in read_cases(tmp_path / "o").items()}
    assert set(ids) == {"pass", "xpass", "xfail", "fail", "skip"}

    iree = f"--mmacheck-iree={build}"
    session = run_pytest("s.yaml", "--mmacheck-jobs=1", "--mmacheck-device=sim", "-rs", iree)
    assert session.status == 1
    assert session.outcomes == {name: each.replace("xpass", "fail") for each, name in ids.items()}
    messages = {verdict: session.messages[name] for verdict, name in ids.items()}
    assert messages["xpass"].startswith("[XPASS(strict)] no longer fails")
    assert "an old bug" in messages["xfail"]
    assert messages["fail"].startswith("compile_error: no luck")
    assert messages["fail"].endswith(
        f"rerun: mmacheck run s.yaml -k {ids['fail']} --iree {build} --device sim"
    )
    assert "s.yaml:1: compiled: sm_80 runs only on a GPU" in session.output
    assert "of the tests that passed, 1 host" in session.output
    assert ".py" not in session.output

    assert run_pytest(f"s.yaml::{ids['xfail']}", "--runxfail", iree).outcomes == {
        ids["xfail"]: "fail"
    }


def test_only_what_is_selected_is_compiled_and_in_one_module(tmp_path, run_pytest, wrapped):
    (tmp_path / "s.yaml").write_text(SUITE)
    options = ["s.yaml", f"--mmacheck-iree={wrapped}", "--mmacheck-jobs=1", "--mmacheck-no-cache"]
    options += ["--mmacheck-device=none"]
    ids = [*GOOD[:2], BAD]

    assert run_pytest(*options, "-k", "not 131x").outcomes == dict.fromkeys(GOOD[:2], "skip")
    assert pop_compiled_modules(tmp_path, ids) == [GOOD[:2]]

    assert run_pytest(*options, "-x", env=REFUSE).outcomes == {GOOD[0]: "skip", BAD: "fail"}
    pop_compiled_modules(tmp_path, ids)

    assert run_pytest(*options, "--lf").outcomes == {BAD: "skip"}
    assert pop_compiled_modules(tmp_path, ids) == [[BAD]]


def test_plugin_shares_the_cache_with_the_command(tmp_path, run_pytest, wrapped, own_cache):
    (tmp_path / "s.yaml").write_text(SUITE)
    flag = "--iree-opt-level=O1"
    run_mmacheck("run", GOOD[0], "--iree", wrapped, "--device=none", f"--flag={flag}", cwd=tmp_path)
    options = [f"--mmacheck-iree={wrapped}", "--mmacheck-device=none", f"--mmacheck-flag={flag}"]
    run_pytest("s.yaml", "-k", "not 131x", *options)
    assert pop_compiled_modules(tmp_path, GOOD) == [[GOOD[0]], [GOOD[1]]]


def test_own_tests_take_cases_and_share_their_results(tmp_path, run_pytest, wrapped):
    (tmp_path / "s.yaml").write_text(SUITE)
    (tmp_path / "test_own.py").write_text("""
from pathlib import Path
from mmacheck.pytest_plugin import Matmul, cases

SUITE = Path(__file__).with_name("s.yaml")

@cases(SUITE, targets="vmvx", keyword="not 3x5")
def test_checked(matmul: Matmul):
    assert matmul.check().status == "pass"

@cases(SUITE, keyword="131x")
def test_looked_at(matmul: Matmul):
    assert (matmul.case.shape.m, matmul.run().status) == (131, "compile_crash")
""")
    options = [f"--mmacheck-iree={wrapped}", "--mmacheck-jobs=2", "--mmacheck-no-cache"]
    assert run_pytest(*options, "-m", "vmvx", env=REFUSE).outcomes == {
        f"test_checked[{GOOD[0]}]": "pass",
        f"test_checked[{BAD}]": "fail",
        f"test_looked_at[{BAD}]": "pass",
    }
    assert sorted(pop_compiled_modules(tmp_path, [*GOOD, BAD])) == [[BAD], [GOOD[0]]]


def test_a_misspelt_suite_in_own_tests_is_a_clean_error(tmp_path, run_pytest):
    test = "from mmacheck.pytest_plugin import cases\n@cases('smoek')\ndef test_it(matmul): pass"
    (tmp_path / "test_own.py").write_text(test)
    assert run_pytest().messages == {
        "test_own": "mmacheck: unknown suite 'smoek'; did you mean 'smoke'?"
    }


@pytest.mark.parametrize("workers", [[], ["-n1"]], ids=["alone", "xdist"])
@pytest.mark.parametrize("message", ["nothing was compiled", "--no-such-flag"])
def test_a_session_that_checked_nothing_exits_2(tmp_path, run_pytest, workers, message):
    (tmp_path / "s.yaml").write_text(SUITE)
    build = build_without_vmvx(tmp_path / "build")
    option = f"--mmacheck-flag={message}" if message[0] == "-" else f"--mmacheck-iree={build}"
    session = run_pytest("s.yaml", "--mmacheck-jobs=1", option, *workers)
    assert (session.status, message in session.output) == (2, True), session.output


def test_own_tests_see_what_the_compiler_chose_without_running_it(tmp_path, run_pytest):
    (tmp_path / "test_own.py").write_text(f"""
from mmacheck.pytest_plugin import cases

@cases("matmul-gfx942-f16_f32-64x64x64-nt-auto", "{GOOD[0]}")
def test_it(matmul):
    for kernel in matmul.kernels:
        assert kernel.digest and kernel.occupancy and kernel.instructions["matrix"]
        assert kernel.config.intrinsic in matmul.configured_ir
        assert all(name in matmul.disassembly for name in kernel.matrix_instructions)
""")
    session = run_pytest("--mmacheck-device=none", "--mmacheck-jobs=1")
    assert list(session.outcomes.values()) == ["pass", "fail"], session.output
    assert "has no GPU kernel" in session.messages[f"test_it[{GOOD[0]}]"]


def test_own_tests_read_metrics_and_fail_on_an_unknown_name(tmp_path, run_pytest):
    (tmp_path / "test_own.py").write_text("""
import pytest
from mmacheck.pytest_plugin import cases

@cases("matmul-gfx942-f16_f32-16x16x16-nn-MFMA_F32_16x16x16_F16-1x1-1x1x1-TileAndFuse")
@pytest.mark.parametrize("name", ["global_write_bytes", "global_wirte_bytes"])
def test_metric(matmul, name):
    assert matmul.get_metric(name) == 16 * 16 * 4
""")
    session = run_pytest("--mmacheck-device=sim", "--mmacheck-jobs=1")
    assert list(session.outcomes.values()) == ["pass", "fail"]
    assert "has no metric 'global_wirte_bytes'" in session.output


@pytest.mark.slow
def test_own_tests_read_a_time_only_from_a_real_device(tmp_path, run_pytest):
    (tmp_path / "test_own.py").write_text("""
from mmacheck.pytest_plugin import cases

@cases("matmul-cpu-f32_f32-96x96x96-nn-auto", "matmul-gfx942-f16_f32-16x16x16-nn-auto")
def test_time(matmul):
    assert 0 < matmul.get_metric("time_us.low") <= matmul.get_metric("time_us")
""")
    session = run_pytest("--mmacheck-jobs=1")
    assert list(session.outcomes.values()) == ["pass", "fail"], session.output
    assert "has no metric 'time_us.low'" in session.output
