"""Large values take fast paths, which must give the same bits as the general ones."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmacheck.sim.formats import NARROW_FORMATS, decode_narrow, decode_pairs
from mmacheck.sim.isa.arithmetic import fma, fma_f32
from mmacheck.sim.values import LARGE_ARRAY_SIZE, POISON
from tests.sim.snippets import run_snippet

FINITE = [*range(0x7C00), *range(0x8000, 0xFC00)]


@pytest.mark.parametrize("name", ["f16", "bf16"])
@pytest.mark.parametrize("codes", [range(1 << 16), range(0x7C01), range(0x8000, 0xFC01), FINITE])
def test_fast_decoding_matches_table(name, codes):
    codes = np.array(codes, np.uint32).reshape(1, 1, -1)
    with np.errstate(all="ignore"):
        expected = codes.astype(np.uint16).view(NARROW_FORMATS[name][1]).astype(np.float32)
        pairs = decode_pairs(codes | codes[..., ::-1] << 16, name)
        for found in (decode_narrow(codes, name), pairs[..., 0, :], pairs[..., 1, ::-1]):
            assert ((found.view(np.uint32) == expected.view(np.uint32)) | np.isnan(expected)).all()
            assert (np.isnan(found) == np.isnan(expected)).all()


@given(
    seed=st.integers(0, 99),
    dropped=st.sampled_from([11, 12, 13]),
    exponent=st.sampled_from([0, -70, 63]),
)
def test_fma_of_short_factors_is_rounded_once(seed, dropped, exponent):
    """The addend cancels most of the product, so a rounding or overflow of that would show."""
    numbers = (
        np.random.default_rng(seed).uniform(1, 2.5, (2, 1, 1, LARGE_ARRAY_SIZE)) * 2.0**exponent
    )
    numbers[..., 0] = 1
    a, b = (np.float32(numbers).view(np.uint32) >> dropped << dropped).view(np.float32)
    with np.errstate(all="ignore"):
        c = np.float32(np.float64(a) * b * -0.7)
        assert (np.float32(fma_f32(a, b, c)) == np.float32(fma(a, b, c))).all()


DIVIDE_AND_SELECT = """
v_div_scale_f32 v4, s[6:7], v2, v2, v1
v_div_scale_f32 v5, vcc, v1, v2, v1
v_div_fmas_f32 v6, v4, v5, v1
v_cmp_lt_f32_e32 vcc, v1, v2
v_cndmask_b32_e32 v7, v4, v6, vcc
v_mad_u64_u32 v[8:9], s[6:7], v1, v2, v[4:5]
"""


@given(seed=st.integers(0, 99), work_item=st.integers(0, 127), is_per_wave=st.booleans())
@settings(max_examples=8)
def test_sole_lane_gets_same_values_as_with_all_lanes(seed, work_item, is_per_wave):
    generator, modulus = np.random.default_rng(seed), 64 if is_per_wave else 128
    inputs = dict(enumerate(generator.integers(0, 1 << 32, (2, 16 * 128), np.uint32), 1))
    outputs, options = range(4, 10), {"waves": 2, "workgroups": 16}
    enable = f"""v_and_b32_e32 v3, {modulus - 1}, v0
        v_cmp_eq_u32_e32 vcc, {work_item % modulus}, v3
        s_and_b64 exec, exec, vcc"""
    narrowed = run_snippet(enable + DIVIDE_AND_SELECT, inputs, outputs, **options)
    expected = run_snippet(DIVIDE_AND_SELECT, inputs, outputs, **options)
    is_enabled = np.arange(16 * 128) % modulus == work_item % modulus
    for number in outputs:
        assert (narrowed[number] == np.where(is_enabled, expected[number], POISON)).all()
