import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import longclust as lc

TIMES = [0, 1, 3, 6]


@pytest.fixture(scope="module")
def data():
    means = [np.zeros((4, 2)), lambda t: np.c_[2 + 3 * t, -t], 14]
    data = lc.simulate(
        [24, 20, 16], means=means, time=TIMES, missing=0.08, subject_sd=3, noise_sd=1
    )
    return data.assign_coords(subject=[f"s{i:02}" for i in range(60)])


@pytest.fixture(scope="module")
def fitted_model(data):
    return lc.LongitudinalKMeans(n_init=4).fit(data)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "estimator", [lc.LongitudinalKMeans(2, None, n_init=1), lc.MahalanobisTransformer("ar1")]
)
def test_check_estimator(estimator):
    statuses = [check["status"] for check in check_estimator(estimator)]
    assert statuses.count("passed") > 30


def test_matches_cluster_function(data, fitted_model):
    result = lc.cluster(data, 3, method="kmeans", n_init=4)
    array_model = lc.LongitudinalKMeans(n_init=4, time=TIMES).fit(data.values)
    for estimator in (
        fitted_model,
        array_model,
        pickle.loads(pickle.dumps(fitted_model)),
        clone(fitted_model).fit(data),
    ):
        np.testing.assert_array_equal(estimator.labels_, result.labels)
        np.testing.assert_array_equal(estimator.cluster_centers_, result.means)
        np.testing.assert_array_equal(estimator.predict_proba(data.values), result.probabilities)


def test_matches_sklearn_kmeans_without_correlation():
    X = lc.simulate(20).values[..., 0]
    model = lc.LongitudinalKMeans(4, None, init=X[::20]).fit(X)
    reference = KMeans(4, init=X[::20], n_init=1, tol=0).fit(X)
    assert adjusted_rand_score(model.labels_, reference.labels_) == 1
    assert model.inertia_ == pytest.approx(reference.inertia_)
    assert model.cluster_centers_.shape == reference.cluster_centers_.shape


@given(st.permutations(range(60)))
@settings(max_examples=3, deadline=None, derandomize=True)
def test_output_follows_input_order(data, fitted_model, order):
    shuffled, expected = data[order], fitted_model.labels_[order]
    np.testing.assert_array_equal(clone(fitted_model).fit_predict(shuffled), expected)
    long_table = (
        shuffled.drop_vars("group")
        .to_series()
        .unstack()
        .reindex(shuffled["subject"].values, level=0)
    )
    wide_table = lc.to_wide(data.drop_vars("group")).iloc[order]
    inputs = [
        shuffled.values,
        shuffled.T,
        shuffled.rename(subject="id"),
        shuffled.to_dataset("variable"),
    ]
    for X in inputs:
        np.testing.assert_array_equal(fitted_model.predict(X), expected)
    univariate_model = clone(fitted_model).fit(data[..., :1])
    for table in (
        long_table[["y1"]],
        long_table[["y1"]].reset_index(),
        wide_table.filter(regex="y1"),
    ):
        np.testing.assert_array_equal(
            univariate_model.predict(table), univariate_model.labels_[order]
        )
    transformer = lc.MahalanobisTransformer("ar1").fit(data)
    xr.testing.assert_allclose(transformer.transform(shuffled), transformer.transform(data)[order])


def test_a_subject_without_values_keeps_its_row(data):
    X = data.values.copy()
    X[5] = np.nan
    assert np.flatnonzero(lc.LongitudinalKMeans(n_init=2).fit_predict(X) < 0).tolist() == [5]
    frame = pd.DataFrame(X[..., 0], columns=TIMES)
    assert np.flatnonzero(lc.LongitudinalKMeans(n_init=2).fit_predict(frame) < 0).tolist() == [5]


@pytest.mark.parametrize("correlation", ["exchangeable", None])
def test_score_equals_mixture_log_likelihood(data, correlation):
    train = lc.simulate(30, means=[0, 9], time=TIMES)
    fitted_model = lc.LongitudinalKMeans(2, correlation, n_init=2).fit(train)
    if correlation:
        covariance = fitted_model.correlation_.covariance.values
    else:
        covariance = np.eye(4) * fitted_model.inertia_ / train.size
    weights = np.bincount(fitted_model.labels_) / 60
    log_densities = []
    for row in data.values[:10, :, 0]:
        is_observed = ~np.isnan(row)
        block = covariance[np.ix_(is_observed, is_observed)]
        component_densities = [
            multivariate_normal(centre[is_observed, 0], block).pdf(row[is_observed])
            for centre in fitted_model.cluster_centers_
        ]
        log_densities.append(np.log(weights @ component_densities))
    assert fitted_model.score(data.values[:10, :, 0]) == pytest.approx(
        np.mean(log_densities), rel=1e-4
    )


def test_grid_search_finds_the_correlation_and_the_groups(data):
    grid = {"n_clusters": [1, 3], "correlation": [None, "exchangeable"]}
    folds = KFold(2, shuffle=True, random_state=0)
    search = GridSearchCV(lc.LongitudinalKMeans(n_init=2), grid, cv=folds, error_score="raise")
    assert search.fit(data).best_params_ == {"n_clusters": 3, "correlation": "exchangeable"}


def test_the_transform_whitens_and_inverts(data):
    X = lc.simulate(50, means=[0], time=TIMES, autocorrelation=0.7).values[..., 0]
    whitened = lc.MahalanobisTransformer("unstructured").fit_transform(X)
    np.testing.assert_allclose(np.cov(whitened.T, bias=True), np.eye(4), atol=1e-4)
    for flatten, shape in ((False, (60, 4, 2)), (True, (60, 8))):
        transformer = lc.MahalanobisTransformer("ar1", flatten=flatten)
        transformed = transformer.fit_transform(data.values)
        assert transformed.shape == shape
        np.testing.assert_allclose(
            transformer.inverse_transform(transformed), data.values.reshape(shape)
        )


def test_pipeline_with_kmeans_matches_longitudinal_kmeans():
    data = lc.simulate(20, means=[0, lambda t: 3 * t], time=TIMES, subject_sd=8)
    steps = (
        lc.MahalanobisTransformer("exchangeable", flatten=True),
        KMeans(2, n_init=10, random_state=0),
    )
    pipeline = make_pipeline(*steps).set_output(transform="pandas")
    expected = lc.LongitudinalKMeans(2, "exchangeable", residuals="overall").fit_predict(data)
    assert adjusted_rand_score(pipeline.fit_predict(data), expected) == 1
    assert pipeline[-1].feature_names_in_.tolist() == ["y1@0", "y1@1", "y1@3", "y1@6"]


def test_invalid_input_raises(data, fitted_model):
    with pytest.raises(NotFittedError):
        lc.LongitudinalKMeans().predict(data)
    with pytest.raises(lc.InputError, match="4 visits of 2"):
        fitted_model.predict(data.values[:, :3])
    with pytest.raises(lc.InputError, match="increasing"):
        lc.LongitudinalKMeans(time=[3, 2, 1, 0]).fit(data.values)
    with pytest.raises(lc.InputError, match="infinite"):
        fitted_model.predict(np.full((1, 4, 2), np.inf))
