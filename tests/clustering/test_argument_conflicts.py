"""Arguments that do not suit the data or each other are refused, or noted."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import longclust as lc

DATES = pd.date_range("2020-01-01", periods=5, freq="14D")
fit_lines = partial(
    lc.cluster, k=1, family="normal", means="polynomial", degree=1, correlation="growth", n_init=2
)


@pytest.fixture
def data(rng):
    effects = rng.normal(size=(60, 2, 2)) * [[1], [0.05]]
    days = 14.0 * np.arange(5)
    values = effects[:, :1] + effects[:, 1:] * days[:, None] + rng.normal(size=(60, 5, 2)) / 2
    return lc.as_trajectories(values, time=days)


def test_the_default_origin_of_dates_is_the_first_date(data):
    in_days = fit_lines(data[..., :1], random_covariance="diagonal")
    dated = fit_lines(data[..., :1].assign_coords(time=DATES), random_covariance="diagonal")
    assert dated.log_likelihood == pytest.approx(in_days.log_likelihood)
    np.testing.assert_allclose(dated.parameters["estimate"], in_days.parameters["estimate"], 1e-5)


@pytest.mark.parametrize(
    ("has_dates", "arguments", "message"),
    [
        (False, {"time_origin": "2020"}, "holds a date, but the times are numbers"),
        (False, {"knots": [pd.Timedelta(days=20)]}, "holds a duration"),
        (True, {"time_origin": 28}, "holds a number, but the times are dates"),
        (True, {"knots": [28]}, "holds a number"),
        (True, {"knots": ["2021-01-01"]}, "2020-01-01 and 2020-02-26"),
        (True, {"knots": ["2020-02-01", "2020-01-20"]}, "2020-02-01.*increasing"),
    ],
)
def test_times_must_be_of_the_kind_of_the_visits(data, has_dates, arguments, message):
    data = data.assign_coords(time=DATES) if has_dates else data
    with pytest.raises(lc.InputError, match=message):
        lc.cluster(data, 1, means="spline", **arguments)


def test_dated_arguments_are_accepted_from_get_arguments(data):
    data = data[..., :1].assign_coords(time=DATES)
    result = fit_lines(data, means="piecewise", knots=["2020-01-29"], time_origin="2019-12-01")
    refit = lc.cluster(data, **result.get_arguments())
    assert refit.log_likelihood == pytest.approx(result.log_likelihood)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"k": 2, "degree": [1, 2], "criteria": ["lmr"]}, "also fits k - 1"),
        ({"k": {"y1": None, "y2": 2}}, "k=None must be a whole number"),
        (
            {"k": {"y1": 2, "y2": 2}, "correlation": {"y1": "growth", "y2": "exchangeable"}},
            "cannot differ by variable",
        ),
    ],
)
def test_conflicts_are_refused_with_their_reason(data, arguments, message):
    with pytest.raises(lc.InputError, match=message):
        fit_lines(data, **arguments)


def test_arguments_without_effect_are_noted(data):
    notes = " ".join(fit_lines(data[..., :1], link="probit", df=4).notes)
    assert "link='probit' had no effect" in notes
    assert "df=4 had no effect" in notes
    assert "degree" not in notes
    kmeans = lc.cluster(data, 2, correlation=None, standard_errors="robust", n_init=2)
    assert "standard_errors='robust' had no effect" in " ".join(kmeans.notes)
