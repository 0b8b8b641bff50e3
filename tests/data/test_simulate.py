import numpy as np
import pytest
from numpy.testing import assert_allclose

import longclust as lc


def test_defaults_are_the_design_of_kml():
    assert lc.simulate().shape == (200, 11, 1)
    assert lc.simulate().equals(lc.simulate())
    data = lc.simulate(3000)
    t = np.arange(11)
    means = data.groupby("group").mean().values[..., 0]
    assert_allclose(means, [0 * t, t, 10 - t, 4 * t - 0.4 * t**2], atol=0.2)
    assert_allclose(np.cov(data.values[:3000, :, 0].T), 4 + 4 * np.eye(11), atol=0.6)


def test_serial_correlation_follows_real_time():
    data = lc.simulate(20_000, means=[0], time=[0, 1, 4], subject_sd=0, autocorrelation=0.8)
    assert_allclose(np.corrcoef(data.values[..., 0].T)[0], [1, 0.8, 0.8**4], atol=0.02)


def test_missing_share_is_exact_and_keeps_one_value_per_subject():
    data = lc.simulate([20, 10], means=[0, 1], time=range(4), missing=[0.75, 0.11])
    assert data.isnull().groupby("group").sum(...).values.tolist() == [60, 5]
    assert data.count("time").min() == 1


def test_dropout_is_monotone():
    is_observed = lc.simulate(2000, dropout=0.1).notnull().values[..., 0]
    assert (is_observed[:, :-1] >= is_observed[:, 1:]).all()
    assert_allclose(is_observed.mean(axis=0), 0.9 ** np.arange(11), atol=0.02)


def test_means_define_several_variables():
    means = [0, lambda t: np.column_stack([t, -t])]
    data = lc.simulate(1, means=means, subject_sd=0, noise_sd=0, variables=["up", "down"])
    assert data.sel(subject=1, time=3, variable="down") == -3


@pytest.mark.parametrize(
    "options",
    [{"sizes": [1, 2]}, {"sizes": 10**9}, {"missing": 0.99}, {"means": [[1, 2]]}, {"noise_sd": -1}],
)
def test_invalid_options_raise(options):
    with pytest.raises(lc.InputError, match=next(iter(options))):
        lc.simulate(**options)


@pytest.mark.parametrize(
    ("options", "mean", "variance"),
    [
        ({"family": "binary"}, 0.731, 0.197),
        ({"family": "binary", "link": "probit"}, 0.841, 0.133),
        ({"family": "ordinal", "thresholds": [0, 2]}, 1.0, 0.538),
        ({"family": "poisson"}, np.e, np.e),
        ({"family": "negative_binomial"}, np.e, np.e + np.e**2 / 2),
        ({"family": "zip"}, 0.8 * np.e, 0.8 * np.e * (1 + 0.2 * np.e)),
        ({"family": "censored", "bounds": (1, None)}, 1.798, 1.363),
    ],
)
def test_each_family_has_its_moments(options, mean, variance):
    values = lc.simulate(4000, means=[1], subject_sd=0, **options).values
    assert (values.mean(), values.var()) == pytest.approx((mean, variance), rel=0.03)
