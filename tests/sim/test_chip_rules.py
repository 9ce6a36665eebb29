"""Rules of memory instructions that hold on some chips only."""

import pytest

from mmacheck.sim import HazardKind
from tests.sim.hazard_pairs import find_hazard_kinds
from tests.sim.isa.test_memory import BYTES, format_descriptor_setup
from tests.sim.snippets import run_snippet

WAIT = HazardKind.MISSING_WAIT
LOAD = "global_load_b32 v3, v9, s[98:99]"
LOW, HIGH = (f"global_load_{half}_b16 v3, v9, s[98:99]" for half in ("d16", "d16_hi"))
AWAIT = "[s_waitcnt vmcnt(0)]"
RDNA = ("gfx1100", "gfx1201")

# Each snippet, with the chips on which its faulty variant has a hazard.
WAITS = {
    "two loads to one register": (f"{LOAD}; {AWAIT}; {LOAD}", ("gfx1201", "gfx1250")),
    "a write beside a d16 load": (f"{HIGH}; {AWAIT}; v_mov_b16 v3.l, 0", (*RDNA, "gfx1250")),
    "a read beside a d16 load": (f"{HIGH}; {AWAIT}; v_mov_b16 v4.l, v3.l", ("gfx1250",)),
    "d16 loads of two queues": (f"{HIGH}; {AWAIT}; ds_load_u16_d16 v3, v9", (*RDNA, "gfx1250")),
    "d16 loads of one queue": (f"{HIGH}; {AWAIT}; {LOW}", ("gfx1250",)),
    "a store beside a d16 load": (f"{HIGH}; {AWAIT}; ds_store_b16 v9, v3", ("gfx1250",)),
    "an invalidation is counted": (
        f"{LOAD}; [global_inv]; s_waitcnt vmcnt(1); v_mov_b32 v4, v3",
        (*RDNA, "gfx1250"),
    ),
    "a flat load is counted with LDS too": (
        "v_mov_b32 v6, s98; v_mov_b32 v7, s99; ds_load_b32 v3, v9; [flat_load_b32 v5, v[6:7]];"
        "s_waitcnt lgkmcnt(1); v_mov_b32 v4, v3",
        (*RDNA, "gfx1250"),
    ),
}


@pytest.mark.parametrize("chip", [*RDNA, "gfx1250"])
@pytest.mark.parametrize(("text", "chips"), WAITS.values(), ids=list(WAITS))
def test_missing_wait_is_reported_only_on_affected_chips(chip, text, chips):
    found = find_hazard_kinds(f"v_mov_b32 v9, 0; {text}", chip=chip, lds=4, buffer=bytes(4))
    assert found == (set(), {WAIT} if chip in chips else set())


@pytest.mark.parametrize(
    ("chip", "kept"), [("gfx90a", 0), ("gfx942", 0), ("gfx1250", 0), ("gfx1201", 0xBBBB)]
)
def test_with_sram_ecc_a_d16_load_zeroes_the_other_half(chip, kept):
    code = "global_load_short_d16_hi v1, v2, s[98:99] offset:2"
    assert (
        run_snippet(code, {1: 0xAAAA_BBBB, 2: 0}, [1], chip=chip, buffer=BYTES)[1][0]
        == 0x0302_0000 | kept
    )


@pytest.mark.parametrize(
    ("chip", "is_counted"),
    [("gfx942", False), ("gfx950", True), ("gfx1100", True), ("gfx1201", True), ("gfx1250", True)],
)
def test_range_check_includes_scalar_offset_by_chip(chip, is_counted):
    code = format_descriptor_setup(16, chip) + "buffer_load_b64 v[1:2], off, s[4:7], 8 offset:4"
    result = run_snippet(code, outputs=[1, 2], chip=chip, buffer=BYTES)
    assert (result[1][0], result[2][0]) == (0x0F0E_0D0C, 0 if is_counted else 0x1312_1110)


@pytest.mark.parametrize(
    ("load", "capacity"), [("global_load_dword {}, v9, s[98:99]", 63), ("ds_read_b32 {}, v9", 15)]
)
def test_full_counter_waits_for_the_oldest_load_only_where_documented(load, capacity):
    later = "; ".join([load.format("v5")] * (capacity - 1))
    text = f"v_mov_b32 v9, 0; {load.format('v3')}; {later}; [{load.format('v5')}]; v_mov_b32 v4, v3"
    assert find_hazard_kinds(text, chip="gfx942", lds=4, buffer=bytes(4)) == (set(), {WAIT})
    assert find_hazard_kinds(text, chip="gfx90a", lds=4, buffer=bytes(4)) == ({WAIT}, {WAIT})
