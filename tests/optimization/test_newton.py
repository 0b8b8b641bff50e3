from dataclasses import replace

import numpy as np
import pytest

import longclust as lc
from longclust.optimization.em import fit_by_em
from longclust.optimization.newton import QuasiNewtonOptimizer

MODEL_OPTIONS = {"means": "polynomial", "degree": 1, "correlation": "exchangeable"}


def maximize_likelihood(mixture, data, max_iterations=500):
    return QuasiNewtonOptimizer(mixture, data).run(max_iterations).fit


@pytest.fixture(scope="module")
def data():
    return lc.simulate([60, 40], means=[0, lambda t: 0.4 * t], subject_sd=1, noise_sd=1)


def test_optimizer_reaches_the_em_optimum(data):
    result = lc.cluster(data, 2, method="mixture", errors="normal", means="free", correlation="ar1")
    mixture, study = result.models[2].mixture, result.build_study()
    em_fit = fit_by_em(mixture, study, max_iterations=2000, tol=1e-12)
    perturbed = mixture.with_vector(
        mixture.parameter_vector
        + np.random.default_rng(0).normal(0, 0.02, len(mixture.parameter_vector))
    )
    fit = maximize_likelihood(perturbed, study)
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(em_fit.log_likelihood, abs=0.01)
    assert fit.sizes == pytest.approx(em_fit.sizes, abs=0.1)


def test_weights_equal_repeated_subjects_and_short_run_is_unconverged(data):
    result = lc.cluster(data, 2, **MODEL_OPTIONS)
    mixture, (block,) = result.models[2].mixture, result.build_study().blocks
    weighted = replace(block, weights=np.where(np.arange(100) < 30, 3.0, 1.0))
    repeated = block.take_rows(np.r_[:100, :30, :30])
    actual, expected = (
        maximize_likelihood(mixture, subjects).log_likelihood for subjects in (weighted, repeated)
    )
    assert actual == pytest.approx(expected, abs=1e-4)
    assert not maximize_likelihood(
        mixture.with_vector(mixture.parameter_vector + 1), block, max_iterations=2
    ).converged


def test_nan_start_stops_after_one_pass(data):
    result = lc.cluster(data, 2, **MODEL_OPTIONS)
    mixture = result.models[2].mixture
    optimizer = QuasiNewtonOptimizer(
        mixture.with_vector(mixture.parameter_vector * np.nan), result.build_study(), 1e-3
    ).run(10)
    assert (optimizer.log_likelihood, optimizer.n_passes) == (-np.inf, 1)
