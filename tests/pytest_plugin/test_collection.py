"""Which files and cases become tests."""

import pytest

from tests.cli.examples import PROGRAM
from tests.support import ROOT, run_mmacheck

SUITE = "matrix: {targets: [vmvx, gfx942, 'cpu:znver4'], shapes: [2x2x2, 3x3x3], types: f32->f32}"
ONE_CASE = "matrix: {targets: vmvx, shapes: 2x2x2, types: f32->f32}"
CAMERA = "matrix: [[1, 0], [0, 1]]\nshapes: [640x480x3]\ntargets: [cpu]\n"
COMPOSE = "services:\n  db:\n    image: postgres\n"


def list_collected(session):
    return [line for line in session.output.splitlines() if "::" in line and " " not in line]


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(exist_ok=True, parents=True)
        (directory / name).write_text(text)


def test_a_test_for_each_case_sharded_as_by_the_command(tmp_path, run_pytest):
    write_files(tmp_path, {"s.yaml": SUITE})
    listed = run_mmacheck("list", "s.yaml", "-k", "not vmvx", "--shard=2/3", cwd=tmp_path).stdout
    session = run_pytest("s.yaml", "-k", "not vmvx", "--mmacheck-shard=2/3", "--co", "-q")
    assert list_collected(session) == [f"s.yaml::{each}" for each in listed.split()] != []


def test_each_target_has_a_mark(tmp_path, run_pytest):
    write_files(tmp_path, {"s.yaml": SUITE})
    marks = "mmacheck and (gfx942 or cpu_znver4) and not gfx950"
    assert list_collected(run_pytest("s.yaml", "-m", marks, "-k", "3x3", "--co", "-q")) == [
        "s.yaml::matmul-gfx942-f32_f32-3x3x3-nn-auto",
        "s.yaml::matmul-cpu.znver4-f32_f32-3x3x3-nn-auto",
    ]


@pytest.mark.parametrize(
    ("arguments", "files"),
    [
        ([], []),
        (["checks"], ["checks/s.yaml"]),
        (["-o", "mmacheck_suites=checks/data/*.yaml"], ["checks/data/s.yaml"]),
        (["-o", "mmacheck_suites=s.yaml", "-o", "testpaths=checks"], ["s.yaml"]),
    ],
    ids=["bare", "directory", "setting", "outside testpaths"],
)
def test_only_named_yaml_is_collected(tmp_path, run_pytest, arguments, files):
    suites = dict.fromkeys(["s.yaml", "checks/s.yaml", "checks/data/s.yaml"], ONE_CASE)
    others = {"checks/docker-compose.yaml": COMPOSE, "checks/ci.yml": "matrix:\n  targets: [arm]"}
    others |= {"checks/camera.yaml": CAMERA, "checks/lit.mlir": "// RUN: true"}
    write_files(tmp_path, suites | others | {"checks/test_own.py": "def test_own(): pass"})
    session = run_pytest(*arguments, "--co", "-q")
    assert session.status == 0
    assert {each.partition("::")[0] for each in list_collected(session)} == {
        *files,
        "checks/test_own.py",
    }


def test_another_plugins_yaml_is_left_to_it(tmp_path, run_pytest):
    conftest = """
import pytest
class Item(pytest.Item):
    def runtest(self): pass
class File(pytest.File):
    def collect(self): yield Item.from_parent(self, name="theirs")
def pytest_collect_file(file_path, parent):
    if file_path.suffix == ".yaml": return File.from_parent(parent, path=file_path)
"""
    write_files(tmp_path, {"conftest.py": conftest, "api.yaml": COMPOSE})
    assert run_pytest("api.yaml").outcomes == {"theirs": "pass"}


def test_a_run_without_cases_loads_none_of_the_product(tmp_path, run_pytest):
    test = """
import sys
def test_modules():
    ours = [name for name in sys.modules if name.startswith("mmacheck.")]
    assert all(name.startswith("mmacheck.pytest_plugin") for name in ours), ours
    assert not {"numpy", "yaml", "msgspec", "iree"} & set(sys.modules)
"""
    write_files(tmp_path, {"test_own.py": test, "docker-compose.yaml": COMPOSE})
    assert run_pytest(".").outcomes == {"test_modules": "pass"}


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["bad"], 2, "bad/s.yaml:1: unknown key 'shape'; did you mean 'shapes'?"),
        (["s.yaml", "--mmacheck-shard=3/2"], 2, "write I/N"),
        (["s.yaml", "--mmacheck-device=hw"], 4, "--device hw: no"),
        (["-o", "mmacheck_suites=s.yaml suits/*.yaml"], 4, "suits/*.yaml matches no"),
        (["s.yaml", "--mmacheck-target=vmvx,gfx942"], 4, "no case is for gfx942"),
        (["s.yaml", "--mmacheck-function=f"], 4, "--mmacheck-input are for an .mlir file"),
    ],
    ids=["suite", "option", "no GPU", "glob", "target", "function"],
)
def test_usage_error_has_no_traceback(tmp_path, run_pytest, arguments, status, message):
    write_files(tmp_path, {"s.yaml": ONE_CASE, "bad/s.yaml": ONE_CASE.replace("shapes", "shape")})
    session = run_pytest(*arguments)
    assert session.status == status
    assert message in session.output
    assert ".py" not in session.output


@pytest.mark.parametrize("options", [["--co"], ["-n1", "-k", "nothing"]])
def test_summary_lists_dropped_combinations(tmp_path, run_pytest, options):
    schedules = "[[MFMA_F32_16x16x16_F16, 1, 1, 1, 1, 1]]"
    suite = f"matrix: {{targets: [gfx942, gfx1100], shapes: 16x16x16, schedules: {schedules}}}"
    write_files(tmp_path, {"s.yaml": suite})
    lines = run_pytest("s.yaml", *options).output.splitlines()
    [line] = (each for each in lines if each.startswith("mmacheck: left out of s.yaml"))
    assert "gfx1100" in line


def test_a_program_is_a_test_by_its_name_or_in_a_suite(tmp_path, run_pytest):
    write_files(
        tmp_path, {"p.mlir": PROGRAM, "in/s.yaml": "matrix: {targets: vmvx, programs: ../p.mlir}"}
    )
    options = ["--mmacheck-target=vmvx", "--mmacheck-function=twice", "--mmacheck-input=3x4xf32"]
    session = run_pytest("p.mlir", "in", *options, "--mmacheck-jobs=1")
    assert sorted((name.split("-")[3], end) for name, end in session.outcomes.items()) == [
        ("square", "pass"),
        ("twice", "pass"),
        ("twice", "pass"),
    ]
    assert "--mmacheck-target" in run_pytest("p.mlir").output


def test_cases_passes_parameters_and_expected_outputs(tmp_path, run_pytest):
    test = """from mmacheck.pytest_plugin import cases
@cases("p.mlir", targets="vmvx", function="twice", inputs="3x4xf32=1",
       parameters="model=w.irpa", expected_outputs="3x4xf32=2")
def test_options(matmul):
    assert matmul.case.parameters[0].endswith("w.irpa")
    assert matmul.case.expected_outputs == ("3x4xf32=2",)
"""
    write_files(tmp_path, {"p.mlir": PROGRAM, "w.irpa": "", "test_it.py": test})
    assert list(run_pytest("test_it.py").outcomes.values()) == ["pass"]


def test_checkout_collects_suites_directory(run_pytest):
    options = ["--co", "-q", "-pno:cacheprovider", "-k", "smoke"]
    # The others are large. Without the entry point, the checkout's conftest.py loads the plugin.
    others = [path for path in ROOT.glob("suites/*.yaml") if path.stem != "smoke"]
    ignored = [f"--ignore={path}" for path in others]
    session = run_pytest("suites/", *options, *ignored, cwd=ROOT, plugins=())
    assert session.status == 0, session.output
    ids = run_mmacheck("list", "smoke").stdout.split()
    assert list_collected(session) == [f"suites/smoke.yaml::{each}" for each in ids]
