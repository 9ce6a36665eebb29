"""The geometry of a convolution's spatial axes."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from mmacheck.model import parse_id
from mmacheck.model.operations import SpatialAxis

SIZES = st.integers(1, 4)


@given(SIZES, SIZES, SIZES, SIZES, st.integers(0, 6))
def test_reads_input_agrees_with_enumerating_the_taps(size, window, stride, dilation, padding):
    axis = SpatialAxis("w", "s", "q", size, window, stride, padding, dilation)
    taps = itertools.product(range(axis.output_size), range(window))
    assert axis.reads_input == any(0 <= q * stride + s * dilation - padding < size for q, s in taps)


def test_tril_must_keep_a_tap_that_reads_the_input():
    name = "conv_generic-cpu-f32_f32-nchw_fchw.n1h3w4c4f8r1s5_stride2_padding0x4_dilation2"
    assert parse_id(f"{name}-grad_filter-auto").find_operation_violation() is None
    assert "tril keeps" in parse_id(f"{name}-grad_filter-tril-auto").find_operation_violation()
