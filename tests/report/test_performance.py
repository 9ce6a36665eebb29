import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmacheck.model import Kernel, parse_id
from mmacheck.report.diff import diff_runs
from mmacheck.report.diff_text import find_missing_data, format_diff
from mmacheck.report.performance import COSTS, ESTIMATED_TIME, Direction
from mmacheck.results import Run, write_results
from tests.support import run_mmacheck
from tests.triage.examples import HEADER, make_result

COUNTERS = {
    "executed_instructions": 1000,
    "lds_cycles": 1000,
    "lds_bank_conflict_cycles": 0,
    "global_cache_lines": 1000,
    "scratch_traffic_bytes": 0,
}


def make_run(metrics, status="pass", **kernel_fields):
    """Return a run of one case. `metrics` override `COUNTERS`; None gives no metrics at all."""
    kernel = replace(Kernel("k", spills=0, scratch_bytes=0, digest="a"), **kernel_fields)
    metrics = {} if metrics is None else COUNTERS | metrics
    return Run(HEADER, [make_result(status, kernels=(kernel,), metrics=metrics)])


def find_direction(old, new):
    return next((each.direction for each in diff_runs(old, new).performance.changes), None)


def make_time(median, radius):
    return {"time_us": median, "time_us.low": median - radius, "time_us.high": median + radius}


@pytest.mark.parametrize(
    ("old", "new", "direction"),
    [
        ({}, {"executed_instructions": 1020}, None),
        ({}, {"executed_instructions": 1100}, "slower"),
        ({}, {"lds_bank_conflict_cycles": 8}, None),
        ({}, {"lds_bank_conflict_cycles": 500}, "slower"),
        ({}, {"scratch_traffic_bytes": 8, "executed_instructions": 900}, "slower"),
        ({}, {"global_cache_lines": 1200, "lds_cycles": 800}, "mixed"),
        ({ESTIMATED_TIME: 9.0}, {ESTIMATED_TIME: 5.0, "lds_cycles": 2000}, "faster"),
        ({ESTIMATED_TIME: 9.0}, {ESTIMATED_TIME: 9.0, "lds_cycles": 2000}, "slower"),
        ({ESTIMATED_TIME: 5.0}, {ESTIMATED_TIME: 9.0, "time_model_version": 2}, None),
        (make_time(100, 1), make_time(300, 1), "slower"),
        (make_time(100, 1), make_time(130, 1), "inconclusive"),
        (make_time(100, 1), make_time(115, 1) | {"lds_cycles": 2000}, "slower"),
        (make_time(100, 1), make_time(115, 1) | {"lds_cycles": 500}, "inconclusive"),
        (make_time(100, 1), make_time(80, 1) | {"lds_cycles": 2000}, "slower"),
        ({"transfer_bytes": 0}, {"transfer_bytes": 4096}, "slower"),
        (make_time(100, 1), make_time(105, 1), None),
        (make_time(100, 9), make_time(115, 9), None),
        (make_time(100, 1), make_time(100, 1) | {"lds_cycles": 2000}, "slower"),
        ({"compile_cpu_seconds": 1.0}, {"compile_cpu_seconds": 9.0}, None),
    ],
)
def test_direction(old, new, direction):
    assert find_direction(make_run(old), make_run(new)) == direction


metric_maps = st.dictionaries(st.sampled_from([*COSTS, ESTIMATED_TIME]), st.integers(0, 2000))


@given(metric_maps, metric_maps)
def test_swapping_the_runs_reverses_the_direction(first, second):
    old, new = make_run(first), make_run(second)
    reverse = {Direction.SLOWER: Direction.FASTER, Direction.FASTER: Direction.SLOWER}
    direction = find_direction(old, new)
    assert find_direction(new, old) == reverse.get(direction, direction)
    assert find_direction(old, old) is None
    assert ("no regression" in format_diff(diff_runs(old, new))) == (direction is None)


def test_diff_leads_with_the_cause_and_its_instruction():
    conflicts = {"": 98_304, ".ds_write_b64": 98_000, ".ds_read_b32": 304}
    new = make_run({f"lds_bank_conflict_cycles{part}": n for part, n in conflicts.items()})
    blocks = format_diff(diff_runs(make_run({}), new)).split("\n\n")
    assert blocks[1].startswith(
        "SLOWER:\n  1 case: LDS conflict cycles 0 to 98,304, at ds_write_b64"
    )
    assert blocks[-1] == "1 case slower; no new failure"


def test_doubled_spills_are_slower_without_counters():
    assert find_direction(make_run(None, spills=9), make_run(None, spills=18)) == "slower"


@pytest.mark.parametrize(("code", "direction"), [("a", None), ("b", "slower")])
def test_time_of_the_same_code_is_drift(code, direction):
    old, new = (
        Run(HEADER, [make_result("pass", metrics=make_time(median, 1), timed_code=digest)])
        for median, digest in ((100, "a"), (300, code))
    )
    assert find_direction(old, new) == direction


def test_kernel_that_is_renamed_and_split_is_compared_by_its_totals():
    def make_kernels(*counts):
        kernels = tuple(Kernel(f"k{n}", metrics={"executed_instructions": n}) for n in counts)
        return Run(HEADER, [make_result("pass", kernels=kernels)])

    assert find_direction(make_kernels(1000), make_kernels(400, 600)) is None
    assert find_direction(make_kernels(1000), make_kernels(700, 800)) == "slower"


@pytest.mark.parametrize(
    ("old", "new", "reason", "can_evaluate"),
    [
        (make_run({}), make_run(None), "metrics in only one run", False),
        (make_run(None), make_run(None, digest="b"), "changed kernels and no counters", False),
        (make_run({}, "mismatch"), make_run({}), "a failure or a skip in either run", True),
        (make_run(None, "skipped"), make_run({}), "a failure or a skip in either run", True),
    ],
)
def test_case_that_is_not_compared_is_reported(old, new, reason, can_evaluate):
    other = replace(make_run({}).results[0], case=parse_id("matmul-gfx942-f16_f32-3x5x7-nn-auto"))
    run_diff = diff_runs(*(Run(HEADER, [*run.results, other]) for run in (old, new)))
    assert f"performance not compared: 1 case with {reason}" in format_diff(run_diff)
    assert (not find_missing_data(run_diff, "performance")) == can_evaluate


def test_wrong_kernel_is_not_faster():
    assert find_direction(make_run({}), make_run({"lds_cycles": 1}, "mismatch")) is None


@pytest.mark.parametrize(
    ("name", "old", "new", "is_reported"),
    [
        ("joules", 10, 12, True),
        ("compile_cpu_seconds", 1.0, 3.0, True),
        ("compile_cpu_seconds", 10.0, 13.0, False),
        ("compile_cpu_seconds", 0.1, 0.4, False),
    ],
)
def test_other_metrics_are_reported_above_their_noise(name, old, new, is_reported):
    text = format_diff(diff_runs(make_run({name: old}), make_run({name: new})))
    assert (f"1 case: {name} {old:g} to {new:g}" in text) == is_reported


@pytest.mark.parametrize(
    ("old", "new", "fail_on", "status"),
    [
        (make_run({}), make_run({"lds_cycles": 2000}), "performance", 1),
        (make_run({}), make_run({"lds_cycles": 500}), "performance", 0),
        (make_run({}), make_run(None), "performance", 2),
        (make_run(make_time(100, 1)), make_run(make_time(130, 1)), "performance", 2),
        (make_run(None), make_run(None), "performance", 2),
        (make_run(None), make_run(None, scratch_bytes=8, digest="b"), "spills", 1),
    ],
)
def test_fail_on(tmp_path, old, new, fail_on, status):
    write_results(tmp_path / "old", old)
    write_results(tmp_path / "new", new)
    done = run_mmacheck("diff", "old", "new", "--fail-on", fail_on, "--json", cwd=tmp_path)
    assert done.returncode == status, done.stderr
    if status < 2:
        (change,) = json.loads(done.stdout)["performance"].values()
        assert change["direction"] == ("slower" if status else "faster")
