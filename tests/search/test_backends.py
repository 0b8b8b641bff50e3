"""A specification means one model, whichever backend fits it."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import longclust as lc
from longclust.clustering import fitting
from longclust.models.conversion import convert_to_glmm

SHARED_STRUCTURES = [
    *("independence", "exchangeable", "growth", "quadratic_growth"),
    *("exponential", "intercept_serial"),
]


@pytest.mark.filterwarnings("ignore::longclust.errors.ConvergenceWarning")
@pytest.mark.parametrize("correlation", SHARED_STRUCTURES)
@settings(max_examples=4, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 1000),
    k=st.integers(1, 3),
    missing_share=st.sampled_from([0, 0.2]),
    is_irregular=st.booleans(),
    covariates=st.sampled_from(
        [{}, {"adjust": "age"}, {"adjust": "age", "adjust_by_cluster": "dose"}]
    ),
)
def test_log_likelihoods_are_equal_at_equal_parameters(
    make_study, correlation, seed, k, missing_share, is_irregular, covariates
):
    data = make_study(seed, missing_share=missing_share, is_irregular=is_irregular, n_subjects=30)
    model = {"means": "smooth", "df": 3, "correlation": correlation, "method": "mixture"}
    result = lc.cluster(data, k, n_init=1, **model, **covariates)
    (block,), outcome = result.build_study().blocks, result.models[k].normal_outcome
    (fitted,) = outcome.covariance.correlations
    theta = np.random.default_rng(seed).uniform(0.15, 0.45, len(fitted.theta))
    covariance = replace(outcome.covariance, correlations=(replace(fitted, theta=theta),))
    outcome = replace(outcome, covariance=covariance)
    expected = outcome.evaluate_densities(block).log_densities
    assert_allclose(
        convert_to_glmm(outcome).evaluate_densities(block).log_densities, expected, rtol=1e-6
    )


@pytest.mark.parametrize("correlation", ["independence", "exchangeable", "growth"])
def test_the_backend_does_not_change_the_result(make_study, correlation, monkeypatch):
    data, model = make_study(missing_share=0.1), {"means": "polynomial", "correlation": correlation}
    gaussian = lc.cluster(data, 2, **model)
    monkeypatch.setattr(fitting, "prefers_gaussian_backend", lambda *_: False)
    glmm = lc.cluster(data, 2, **model)
    assert gaussian.specification == glmm.specification
    assert gaussian.log_likelihood == pytest.approx(glmm.log_likelihood, abs=0.01)
    assert_allclose(gaussian.parameters["estimate"], glmm.parameters["estimate"], atol=0.02)
