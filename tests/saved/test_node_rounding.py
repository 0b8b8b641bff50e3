import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from longclust.io.saved.cell_suppression import round_nodes


@given(st.integers(0, 10**6), st.floats(0.1, 4), st.sampled_from([-1e-4, 1, 1e6]))
@settings(max_examples=25, deadline=None, derandomize=True)
def test_rounded_nodes_stay_distinct_and_near_their_quantiles(seed, log_sd, unit):
    values = unit * np.random.default_rng(seed).lognormal(0, log_sd, 1000)
    levels = np.linspace(0, 1, 10)
    rounded = np.array(round_nodes(tuple(np.quantile(values, levels, method="lower")), values))
    assert (np.diff(rounded) > 0).all() and not np.isin(rounded, values).any()
    np.testing.assert_allclose((values[:, None] < rounded).mean(axis=0), levels, atol=0.05)
    margins = np.array([values.min() - rounded[0], rounded[-1] - values.max()])
    assert (margins > 0).all()
    assert (margins < np.diff(np.quantile(values, [0, 0.1, 0.9, 1]))[[0, 2]]).all()
