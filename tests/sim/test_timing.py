"""The lower bound follows from the peaks, and the estimate responds to what slows a kernel."""

from dataclasses import replace

import numpy as np
import pytest

from mmacheck.sim.timing import (
    TimeModel,
    compute_demand,
    compute_min_time,
    estimate_launch_time,
    summarize_call,
)
from mmacheck.targets import PEAKS
from tests.sim.snippets import run_snippet

F16_MATMULS = {
    "gfx908": ("v_mfma_f32_16x16x16f16 v[4:7], v[0:1], v[0:1], 0", 184.6),
    "gfx90a": ("v_mfma_f32_16x16x16f16 v[4:7], v[0:1], v[0:1], 0", 383 / 2),
    "gfx942": ("v_mfma_f32_16x16x16_f16 v[4:7], v[0:1], v[0:1], 0", 1307.4),
    "gfx950": ("v_mfma_f32_16x16x32_f16 v[4:7], v[0:3], v[0:3], 0", 2516.6),
    "gfx1100": ("v_wmma_f32_16x16x16_f16 v[8:15], v[0:7], v[0:7], 0", 123),
    "gfx1101": ("v_wmma_f32_16x16x16_f16 v[8:15], v[0:7], v[0:7], 0", 74.6),
    "gfx1200": ("v_wmma_f32_16x16x16_f16 v[8:15], v[0:3], v[0:3], 0", 103),
    "gfx1201": ("v_wmma_f32_16x16x16_f16 v[8:15], v[0:3], v[0:3], 0", 195),
}
"""An f16 matrix instruction of each chip, and its product's published TFLOP/s."""
LOAD, WAIT = "global_load_dword v2, v1, s[98:99]", "s_waitcnt vmcnt({})"


def profile_loop(body, addresses=0, **options):
    code = f"s_mov_b32 s4, 99; .LBB0_1:; {body}; s_sub_u32 s4, s4, 1; s_cbranch_scc0 .LBB0_1"
    return run_snippet(code.replace(";", "\n"), {1: addresses}, buffer=bytes(4), **options).profile


def estimate_cycles(profile):
    model = TimeModel(launch_us=0)
    return (
        estimate_launch_time(compute_demand(profile, model), model) * PEAKS[profile.chip].clock_mhz
    )


@pytest.mark.parametrize("chip", PEAKS)
def test_matrix_bound_is_the_published_peak(chip):
    instruction, tflops = F16_MATMULS[chip]
    metrics, notes = summarize_call([profile_loop(instruction, chip=chip)], 0, 0)
    assert metrics["flops"] / metrics["min_time_us"] / 1e6 == pytest.approx(tflops, rel=0.005)
    assert metrics["peak_tflops"] == pytest.approx(tflops, rel=0.005)
    assert notes["min_time_us"].startswith("limited by the matrix units")
    assert metrics["estimated_time_us"] > metrics["min_time_us"]


def test_memory_bound_excludes_what_the_caches_can_hold():
    launches, cache_bytes = [profile_loop("s_nop 0")], PEAKS["gfx942"].cache_mib << 20
    assert compute_min_time(launches, cache_bytes)[1] != "the memory bandwidth"
    assert compute_min_time(launches, cache_bytes + 6 * 10**9) == (1000, "the memory bandwidth")


def test_chip_without_published_peaks_has_no_time():
    assert summarize_call([profile_loop("s_nop 0", chip="gfx1151")], 0, 0) == ({}, {})


def test_prefetching_halves_the_exposed_latency():
    waiting, prefetching = (profile_loop(f"{LOAD}; {WAIT.format(count)}") for count in (0, 1))
    latency = TimeModel().global_latency
    assert estimate_cycles(waiting) == pytest.approx(100 * latency, rel=0.1)
    assert estimate_cycles(prefetching) == pytest.approx(50 * latency, rel=0.1)


def test_bank_conflicts_raise_the_estimate_but_not_the_bound():
    free, conflicting = (
        profile_loop("ds_read_b32 v2, v1", np.arange(64) * stride, lds=8192) for stride in (4, 128)
    )
    assert estimate_cycles(conflicting) > 2 * estimate_cycles(free)
    assert compute_min_time([conflicting], 0) == compute_min_time([free], 0)


def test_occupancy_hides_latency():
    profile = profile_loop(f"{LOAD}; {WAIT.format(0)}", workgroups=5 * 304)
    two_rounds, one_round = (replace(profile, waves_per_simd=waves) for waves in (1, 2))
    assert estimate_cycles(two_rounds) == pytest.approx(2 * estimate_cycles(one_round), rel=0.02)


def test_stores_are_limited_by_the_memory_bandwidth():
    model = TimeModel(launch_us=0, bandwidth_share=0.5)
    demand = compute_demand(profile_loop("global_store_dword v1, v2, s[98:99]"), model)
    assert demand.stored_bytes == 100 * 128
    large = demand._replace(stored_bytes=3 * 10**9)
    assert estimate_launch_time(large, model) == pytest.approx(1000, rel=0.01)
