"""The knobs of a pinned schedule, on the real compiler."""

import re
from dataclasses import replace

import pytest

from mmacheck.codegen import find_unsupported_feature, pin_resolved_config
from mmacheck.engine import Engine, make_expansion_lookup, select
from mmacheck.model import DeviceMode, Options, find_violation, parse_id
from mmacheck.releases import Release
from mmacheck.suite import SuiteCase
from mmacheck.toolchain import find_toolchain
from tests.support import ROOT

FUSED, DISTRIBUTED = "TileAndFuse", "VectorDistribute"
KNOBS = {
    FUSED: ("prefetch2", "loads_direct", "swizzle64x8", "col_major", "reorder_transpose"),
    DISTRIBUTED: ("prefetch3", "loads_none", "reorder_transpose"),
}


def pinned(knobs, pipeline=FUSED, target="gfx950", shape="96x64x192", layout="nt", k=32):
    schedule = f"MFMA_F32_16x16x{k}_F16-2x2-1x1x2"
    parts = [f"matmul-{target}-f16_f32-{shape}-{layout}", schedule, knobs, pipeline]
    return parse_id("-".join(filter(None, parts)))


def run(cases, release=None, **options):
    with Engine(find_toolchain(release), Options(**options)) as engine:
        results = {each.case: each for each in engine.run(list(map(SuiteCase, cases)))}
    return [results[case] for case in cases]


def test_each_knob_changes_the_code_and_passes():
    cases = [pinned(knob, each) for each, knobs in KNOBS.items() for knob in ("", *knobs)]
    results = run([*cases, pinned("padded", shape="90x60x190")])
    assert {each.status for each in results} == {"pass"}
    assert len({each.kernels[0].digest for each in results}) == len(results)


@pytest.mark.parametrize(
    ("case", "reason"),
    [
        (pinned("loads_direct", target="gfx942", k=16), "only from gfx950"),
        (pinned("loads_direct", DISTRIBUTED), "only TileAndFuse"),
        (pinned("swizzle64x8", DISTRIBUTED), "only TileAndFuse"),
        (pinned("padded", DISTRIBUTED), "only TileAndFuse"),
        (pinned("loads_direct-padded", shape="96x64x191"), "whole dwords"),
        (pinned("loads_direct-padded", shape="96x64x200"), "rows of whole tiles"),
        (pinned("loads_direct-padded", layout="nt-dyn_mn"), "no dynamic size"),
        (pinned("prefetch2", shape="96x64x128"), "3 or more steps"),
        (pinned("prefetch4"), "2 or 3 stages"),
        (pinned("prefetch2-loads_none"), "in shared memory"),
        (pinned("swizzle64x8", k=16), "access width"),
        (pinned("swizzle64x8", layout="tn"), "innermost dimension is K"),
        (pinned("reorder_transpose", shape="32x64x64"), "several workgroups"),
        (pinned("reorder_transpose", shape="2x96x64x64"), "no batch"),
        (
            parse_id(
                "attention-gfx942-f16_f32-b2m512n96d32_dv256-"
                "MFMA_F32_32x32x8_F16-4x4-4x2x4-VectorDistribute"
            ),
            "more shared memory",
        ),
    ],
)
def test_knob_that_iree_ignores_is_a_violation(case, reason):
    assert reason in find_violation(case, make_expansion_lookup()(case.target))


@pytest.mark.parametrize(
    ("knob", "before", "first"),
    [
        ("padded", "3.0", "3.1"),
        ("col_major", "3.3", "3.4"),
        ("reorder_transpose", "3.7", "3.8"),
        ("prefetch3", "3.9", "3.10"),
        ("loads_direct", "3.9", "3.10"),
        ("swizzle64x8", "3.10", "3.11"),
    ],
)
def test_knob_is_unsupported_on_older_release(knob, before, first):
    assert "cannot" in find_unsupported_feature(pinned(knob), Release.parse(before))
    assert find_unsupported_feature(pinned(knob), Release.parse(first)) is None


def test_pinning_the_resolved_config_gives_identical_code():
    names = ("gfx950-f16_f32-128x128x512-nt", "gfx1201-i8_i32-3x50x36x72-nn")
    cases = [parse_id(f"matmul-{name}-auto") for name in names]
    cases.append(replace(cases[1], accumulate=True, shape=cases[0].shape))
    chosen, release = run(cases, device=DeviceMode.NONE), find_toolchain().release
    pins = [
        pin_resolved_config(
            each.case, each.kernels[0].config, release, make_expansion_lookup()(each.case.target)
        )
        for each in chosen
    ]
    assert [(bool(each.pin), bool(each.raw_schedule)) for each in pins[1:]] == [(1, 0), (0, 1)]
    for auto, result in zip(chosen, run(pins, device=DeviceMode.NONE), strict=True):
        assert (result.status, result.kernels[0].digest) == ("compiled", auto.kernels[0].digest)


@pytest.mark.slow
def test_knobs_suite_passes_with_distinct_kernels():
    with Engine() as engine:
        results = list(engine.run(select(["knobs"]).cases))
    assert {each.verdict for each in results} == {"pass", "xfail"}
    assert len({(each.case.target, each.kernels[0].digest) for each in results}) == len(results)


@pytest.mark.slow
@pytest.mark.parametrize(("release", "status"), [("3.11.0", "mismatch"), ("3.12.0", "pass")])
def test_column_major_wmma_mismatches_on_old_release(release, status):
    name = "matmul-gfx1201-f16_f32-32x32x32-nt-WMMAR4_F32_16x16x16_F16-1x1-1x1x1-col_major"
    assert run([parse_id(f"{name}-{FUSED}")], release)[0].status == status


def test_documented_raw_schedule_passes(tmp_path):
    examples = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / "knobs.md").read_text(), re.S)
    (tmp_path / "suite.yaml").write_text(examples[1])
    (listed,) = select([str(tmp_path / "suite.yaml")]).cases
    (result,) = run([listed.case])
    assert (result.status, result.kernels[0].config.settings["subgroup"]) == ("pass", "[2, 2, 0]")


def test_misspelt_raw_schedule_key_fails(tmp_path):
    examples = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / "knobs.md").read_text(), re.S)
    (tmp_path / "suite.yaml").write_text(examples[1].replace("promote_operands", "promote_operand"))
    (result,) = run([listed.case for listed in select([str(tmp_path / "suite.yaml")]).cases])
    assert (result.status, "`promote_operand`" in result.outcome.message) == ("wrong_isa", True)
