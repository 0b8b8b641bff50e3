import intervals
import numpy as np
import pytest

import longclust as lc


def fit_two_groups(ks, **options):
    data, _ = intervals.simulate_normal(np.random.default_rng(0), n=80, distance=6)
    return lc.cluster(data, ks, n_init=2, **options)


@pytest.mark.parametrize("options", [{}, intervals.POLYNOMIAL])
def test_only_the_underfitted_model_is_rejected(options):
    result = fit_two_groups([1, 2, 3], method="mixture", **options)
    table = lc.bootstrap_test(result, 9)
    expected = 2 * result.criteria["log_likelihood"].diff().loc[[2, 3]]
    if options:
        np.testing.assert_allclose(table["statistic"], expected, atol=0.01)
    assert table.loc[2, "p"] == 0.1 and table.loc[3, "p"] > 0.1
    assert not table["failed"].any()
    if not options:
        assert lc.bootstrap_test(result, 9, k=3).loc[3, "p"] == table.loc[3, "p"]


@pytest.mark.parametrize(
    ("k", "options", "message"),
    [(2, {"method": "kmeans"}, "mixture"), (2, {"weights": "w"}, "equal weight"), (1, {}, "k=2")],
)
def test_unsupported_results_raise(k, options, message):
    with pytest.raises(lc.InputError, match=message):
        lc.bootstrap_test(fit_two_groups(k, **options))
