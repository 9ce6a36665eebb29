"""An interval in midpoint-radius form encloses the endpoints that it was made from."""

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from mmacheck.reference.interpreter.nonfinite import from_endpoints
from mmacheck.reference.interpreter.values import F32

VALUES = st.floats(allow_nan=False, allow_infinity=False, width=32)


@given(VALUES, VALUES)
@example(-32768.0, 2.0**110)
def test_interval_encloses_its_endpoints(first, second):
    low, high = (np.array([each]) for each in sorted((first, second)))
    new_low, new_high = from_endpoints(low, high, F32).get_endpoints()
    assert new_low <= low
    assert new_high >= high
