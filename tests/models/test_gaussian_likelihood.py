"""The fast Gaussian likelihood algorithms, compared with dense per-subject covariances."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal

import longclust as lc
from longclust.data.blocks import Study
from longclust.data.chunks import ChunkedData
from longclust.data.layout import compute_moments, fit_constrained_layout
from longclust.models.covariance import CovarianceStructure
from longclust.models.gaussian import missing_cells
from longclust.models.gaussian.outcome import NormalOutcome
from longclust.models.mixing import EqualShares
from longclust.models.mixture import Mixture


def simulate_unbalanced_study(has_irregular_times, n=70, n_visits=19):
    """Two variables, for more subjects than one batch holds, with 1 to all visits each."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(n, n_visits, 2))
    values[:, 1:][rng.random((n, n_visits - 1, 2)) < rng.random((n, 1, 1))] = np.nan
    times = np.sort(rng.random((n, n_visits) if has_irregular_times else n_visits))
    chunks = ChunkedData.from_trajectories(lc.as_trajectories(values, time=times))
    return Study(fit_constrained_layout(chunks, compute_moments(chunks)), chunks)


def compute_dense_log_densities(outcome, block):
    log_densities = []
    for i, cells in enumerate(block.standardized_values):
        times = block.chunk.times[i] if block.layout.has_irregular_times else block.layout.times
        is_observed = ~np.isnan(cells).ravel()
        matrix = outcome.covariance.compute_matrix(block.layout.normalize_times(times)).reshape(
            cells.size, -1
        )
        distribution = multivariate_normal(cov=matrix[np.ix_(is_observed, is_observed)])
        log_densities.append(distribution.logpdf(cells.ravel()[is_observed]))
    return log_densities + block.log_jacobians


@pytest.mark.parametrize("has_irregular_times", [False, True])
@pytest.mark.parametrize(
    "structure",
    [
        CovarianceStructure("independence"),
        CovarianceStructure("car1"),
        CovarianceStructure("matern", "trend"),
        CovarianceStructure("growth", "trend"),
        CovarianceStructure("factor", "constant", 3, 6),
    ],
)
def test_likelihood_matches_dense_covariance_reference(structure, has_irregular_times, monkeypatch):
    monkeypatch.setattr(missing_cells, "MAX_BATCH_ENTRIES", 2000)
    study = simulate_unbalanced_study(has_irregular_times)
    outcome, (block,) = (
        NormalOutcome.create_initial(study.layout, study.basis, structure),
        study.blocks,
    )
    (initial,) = outcome.covariance.correlations
    covariance = replace(
        outcome.covariance,
        correlations=(replace(initial, theta=initial.theta + 0.15),),
        combinations=np.array([[1.0, 0.0], [0.6, 1.0]]),
    )
    for variance in (1.0, 4.0):  # the second evaluation hits the cache
        outcome = replace(outcome, covariance=covariance.scale_variances(variance))
        assert_allclose(
            outcome.evaluate_densities(block)[0][0],
            compute_dense_log_densities(outcome, block),
            rtol=1e-7,
        )


def test_em_with_many_missing_cells_ascends_and_matches_the_dense_reference():
    study = simulate_unbalanced_study(False, n=20, n_visits=45)
    structure, (block,) = CovarianceStructure("car1"), study.blocks
    mixture = Mixture(
        NormalOutcome.create_initial(study.layout, study.basis, structure), EqualShares(1)
    )
    totals = []
    for is_partial in (False, True, True, False, True):
        uncached = mixture.compute_statistics(block)
        statistics = mixture.compute_statistics(block)
        scatters = (x.outcomes[0].cell_statistics.time_scatter for x in (statistics, uncached))
        assert_allclose(*scatters, 1e-12)
        totals.append(statistics.log_likelihood)
        previous, mixture = mixture, mixture.update_parameters(statistics, block, is_partial)
        shapes = (x.trajectory.covariance.combinations for x in (previous, mixture))
        assert np.array_equal(*shapes) == is_partial
    assert (np.diff(totals) > 0).all()
    means = mixture.trajectory.means
    outcome = replace(mixture.trajectory, means=replace(means, coefficients=0 * means.coefficients))
    expected = compute_dense_log_densities(outcome, block)
    assert_allclose(outcome.evaluate_densities(block).log_densities[0], expected, 1e-9)
