import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import read_cases, run_mmacheck

MIXED = """
matrix:
  - {targets: cpu, shapes: 4x4x4, types: f32->f32}
  - {targets: gfx942, shapes: 256x256x256, types: f16->f16, flags: {own: --iree-opt-level=O0}}
"""
KNOWN = """known_failures:
  {{match: {{target: {}}}, status: compile_error, message: failed to distribute, reason: why}}"""


def test_smoke_executes_and_passes_every_case(tmp_path):
    run = run_mmacheck("run", "smoke", "--device", "sim", "--out", tmp_path)
    assert run.returncode == 0, run.stdout
    cases = read_cases(tmp_path)
    assert sorted(cases) == sorted(run_mmacheck("list", "smoke").stdout.split())
    assert {(case["status"], case["device"]) for case in cases.values()} == {
        ("pass", "cpu"),
        ("pass", "sim"),
    }
    pinned = [case for case in cases.values() if case["intrinsic"]]
    assert len(pinned) > len(cases) / 2 >= 20
    assert all(case["kernels"][0]["matrix_instructions"] for case in pinned)


def test_the_cases_of_old_iree_bugs_pass(tmp_path):
    keyword = "512x512x128 or f16_f16 and gfx1100 and not dyn"
    assert run_mmacheck("run", "regressions", "-k", keyword, "--out", tmp_path).returncode == 0
    assert [case["status"] for case in read_cases(tmp_path).values()] == ["pass"] * 11


def test_a_failure_exits_1_and_its_command_reruns_it(tmp_path):
    (tmp_path / "my suite.yaml").write_text(MIXED)
    assert run_mmacheck("run", "my suite.yaml", cwd=tmp_path).returncode == 1
    (failed,) = (case for case in read_cases(tmp_path / "mmacheck-out").values() if "rerun" in case)
    for arguments in (shlex.split(failed["rerun"])[1:], ["run", "--failed", "mmacheck-out"]):
        rerun = run_mmacheck(*arguments, "--out", "again", cwd=tmp_path)
        assert rerun.returncode == 1
        assert "failed to distribute" in rerun.stdout
        assert list(read_cases(tmp_path / "again")) == [failed["id"]]


@pytest.mark.parametrize(
    ("targets", "status", "verdicts"),
    [("gfx942", 0, ["pass", "xfail"]), ("[cpu, gfx942]", 1, ["xpass", "xfail"])],
)
def test_known_failures_are_strict(tmp_path, targets, status, verdicts):
    (tmp_path / "suite.yaml").write_text(MIXED + KNOWN.format(targets))
    assert run_mmacheck("run", tmp_path / "suite.yaml", "--out", tmp_path).returncode == status
    assert [case["verdict"] for case in read_cases(tmp_path).values()] == verdicts


def test_generated_files_are_repeatable_and_compile_with_plain_iree(tmp_path):
    for directory, seed in (("one", "1"), ("two", "2")):
        arguments = (
            "generate",
            "features",
            "-k",
            "gfx942 and (o3 or relu)",
            "--out",
            tmp_path / directory,
        )
        assert run_mmacheck(*arguments, env={"PYTHONHASHSEED": seed}).returncode == 0
    one, two = ({p.name: p.read_bytes() for p in (tmp_path / f).iterdir()} for f in ("one", "two"))
    assert one == two
    source = next((tmp_path / "one").glob("*TileAndFuse.mlir"))
    compiler = Path(sys.executable).with_name("iree-compile")
    flags = f"@{source.with_suffix('.flags')}"
    assert subprocess.run([compiler, source, flags], capture_output=True, check=True).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run"], "name a suite"),
        (["run", "smoke", "-j", "0"], "at least 1"),
        (["run", "smoke", "--timeout", "nan"], "timeout must be above 0"),
        (["run", "smoke", "--flag", "O3"], "not one flag"),
        (["run", "smoke", "--iree", "nowhere/"], "no such directory"),
        (["run", "smoke", "--iree", "."], "has no iree-compile"),
        (["run", "smoke", "--device", "hw", "--target", "cpu"], "--device hw: no"),
        (["list", "."], "is a directory"),
        (["merge", "none.json"], "none.json: No such file"),
    ],
)
def test_usage_error_exits_2_and_writes_nothing(tmp_path, arguments, message):
    run = run_mmacheck(*arguments, cwd=tmp_path)
    assert (run.returncode, run.stdout) == (2, "")
    assert message in run.stderr
    assert "Traceback" not in run.stderr
    assert not list(tmp_path.iterdir())


def test_list_does_not_import_slow_modules():
    imports = run_mmacheck("list", "smoke", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "yaml" in modules
    assert not modules & {"numpy", "iree.runtime", "iree.compiler", "rich", "jinja2", "pytest"}


def test_version_names_the_installed_iree():
    assert "iree-base-compiler 3.14.0" in run_mmacheck("--version").stdout.splitlines()
