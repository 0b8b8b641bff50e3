import math

import numba
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from longclust._kernels import vector_math


@numba.njit
def call_compiled(x, y):
    return vector_math.exp2(x), vector_math.log2(y)


@settings(derandomize=True, deadline=None)
@given(st.floats(-400, 400))
def test_exp2_and_log2_match_the_c_library(x):
    power, logarithm = call_compiled(x, 2**x)
    assert power == pytest.approx(2**x, rel=1e-14, abs=0)
    assert logarithm == pytest.approx(math.log2(2**x), abs=1e-13)
