import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal

import longclust as lc

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/imputation.json").read_text())
R_METHODS = {
    "locf": "locf",
    "nocb": "nocb",
    "trajMean": "subject_mean",
    "trajMedian": "subject_median",
    "crossMean": "time_mean",
    "crossMedian": "time_median",
    "spline": "spline",
    "linearInterpol": "linear",
    "copyMean": "copy_mean",
}
METHODS = [*R_METHODS.values(), "subject_hot_deck", "time_hot_deck"]
nan = np.nan


@pytest.mark.parametrize(
    "case",
    REFERENCE["cases"],
    ids=lambda case: f"{case['dataset']}-{case['method']}-{case['lower']}",
)
def test_matches_longitudinaldata(case):
    y = np.atleast_3d(np.array(REFERENCE["datasets"][case["dataset"]], dtype=float))
    expected = np.atleast_3d(np.array(case["result"], dtype=float))
    method, _, ends = case["method"].partition(".")
    filled = lc.impute(
        lc.as_trajectories(y, time=3 + 7 * np.arange(y.shape[1])),
        R_METHODS[method],
        ends={"": "locf", "center": "missing"}.get(ends, ends),
        bounds={None: None, "globalMin": "observed", "min": "by_time"}[case["lower"]],
    ).values
    # R's spline has other end conditions, which matter from five observations on.
    rows = np.isfinite(y).sum(axis=(1, 2)) <= 4 if method == "spline" else slice(None)
    assert_allclose(filled[rows], expected[rows], atol=1e-9)


def test_linear_interpolation_uses_the_visit_times():
    data = lc.as_trajectories([[0, nan, 10]], time=[0, 1, 10])
    assert lc.impute(data, "linear").values[0, 1, 0] == pytest.approx(1)


def test_spline_recovers_a_cubic():
    t = np.array([0, 1, 2, 4, 7, 8, 11, 12.0])
    expected = np.array([t**3 - 9 * t, 2 - t**2, t])
    y = np.where([[1, 0, 0, 1, 0, 0, 0, 0], [0, 0, 1, 0, 0, 0, 0, 1], [0] * 8], nan, expected)
    filled = lc.impute(lc.as_trajectories(y, time=t), "spline", bounds=None)
    assert_allclose(filled.values[..., 0], expected, atol=1e-9)


def test_bounds_apply_to_filled_cells_only():
    filled = lc.impute([[0, 10, 20, nan]], "linear", ends="local", bounds=(5, 15))
    assert filled.values.ravel().tolist() == [0, 10, 20, 15]
    assert "1 of 1 gaps" in filled.attrs["notes"]


def test_hot_decks_draw_uniformly_from_the_donor_values():
    y = np.array([[1, 2, *[nan] * 400]])
    for method, values in (("subject_hot_deck", y), ("time_hot_deck", y.T)):
        drawn = lc.impute(values, method).values.ravel()
        assert set(drawn) == {1, 2}
        assert drawn.mean() == pytest.approx(1.5, abs=0.1)
        assert_array_equal(drawn, lc.impute(values, method).values.ravel())


def test_conditional_is_the_gaussian_expectation():
    data = lc.simulate(60, means=[0], time=range(5), autocorrelation=0.6)
    data[0, 2] = nan
    fit = lc.estimate_correlation(data, "ar1")
    y = data.values[..., 0]
    sigma = np.asarray(fit.covariance)
    visits = [0, 1, 3, 4]
    filled = lc.impute(data, "conditional", correlation=fit, bounds=None).values[..., 0]
    mean = filled.mean(axis=0)
    weights = np.linalg.solve(sigma[np.ix_(visits, visits)], sigma[visits, 2])
    assert filled[0, 2] == pytest.approx(mean[2] + weights @ (y[0] - mean)[visits], abs=0.03)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    arrays(
        float,
        st.tuples(st.integers(1, 5), st.integers(1, 10), st.integers(1, 2)),
        elements=st.just(nan) | st.integers(0, 50).map(float),
    ),
    st.sampled_from(METHODS),
)
def test_observed_values_are_unchanged_and_imputed_ones_are_in_range(y, method):
    original, is_observed = y.copy(), ~np.isnan(y)
    filled = lc.impute(y, method).values
    assert_array_equal(y, original)
    assert_array_equal(filled[is_observed], y[is_observed])
    has_source = is_observed.any(axis=0 if method.startswith("time") else 1, keepdims=True)
    assert_array_equal(~np.isnan(filled), np.broadcast_to(has_source, y.shape))
    assert_array_equal(np.fmax.reduce(filled, axis=(0, 1)), np.fmax.reduce(y, axis=(0, 1)))


@pytest.mark.parametrize(
    "options",
    [{"method": "mice"}, {"method": "locf", "ends": "local"}, {"bounds": (2, 1)}, {"bounds": 3}],
)
def test_invalid_options_raise(options):
    with pytest.raises(lc.InputError, match=list(options)[-1]):
        lc.impute([[1, nan]], **options)


def test_irregular_times_error_suggests_align_visits():
    with pytest.raises(lc.InputError, match="align_visits"):
        lc.impute(lc.as_trajectories([[1, nan]], time=[[0, 1]]))
