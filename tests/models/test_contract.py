"""Contract tests of the `Outcome` protocol. Add each new outcome to `CASES`."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, multivariate_t

import longclust as lc
from longclust.data.basis import Basis
from longclust.data.blocks import Block
from longclust.data.chunks import ChunkedData, sum_elementwise
from longclust.data.encoding import ColumnEncoder
from longclust.data.layout import compute_moments, fit_scaling_layout
from longclust.models.covariance import CovarianceStructure
from longclust.models.event import HazardModel
from longclust.models.gaussian.covariance import Correlation
from longclust.models.gaussian.effects import CovariateEffects, get_covariates
from longclust.models.gaussian.means import Means
from longclust.models.gaussian.outcome import NormalOutcome
from longclust.models.mixing import FreeShares
from longclust.models.mixture import Mixture
from longclust.optimization.em import fit_by_em


def create_random_block(n, n_variables, has_irregular_times, missing_rate, covariate_roles):
    """The covariate "x" varies over time, and "z" does not."""
    rng = np.random.default_rng(0)
    values = 10 + 2 * rng.normal(size=(n, 6, n_variables))
    values[rng.random(values.shape) < missing_rate] = np.nan
    times = np.array([0, 1, 2, 4, 5, 7.0])
    if has_irregular_times:
        times = np.sort(rng.random((n, 6)), axis=1)
    data = lc.as_trajectories(values, time=times)
    data = data.assign_coords(
        x=(data.dims[:2], rng.normal(size=data.shape[:2])), z=("subject", rng.normal(size=n))
    )
    encoder = ColumnEncoder.from_data(data, **covariate_roles)
    chunks = ChunkedData.from_trajectories(data, columns=encoder.encode_columns(data))
    layout = replace(fit_scaling_layout(chunks, compute_moments(chunks)), encoder=encoder)
    return Block.from_chunk(layout, chunks.all_subjects)


def make_normal_case(
    structure,
    has_irregular_times=False,
    n_variables=1,
    degrees=(0, 0),
    df=0,
    is_nonseparable=False,
    missing_rate=0.2,
    **covariate_roles,
):
    def build_case(n):
        block = create_random_block(
            n, n_variables, has_irregular_times, missing_rate, covariate_roles
        )
        rng = np.random.default_rng(1)
        layout, basis = block.layout, Basis.from_times(np.linspace(0, 1, 9), 3, is_polynomial=True)
        outcome = NormalOutcome.create_initial(layout, basis, CovarianceStructure(*structure), 2)
        covariance, initial = outcome.covariance, outcome.covariance.correlations[0]
        theta = initial.theta + 0.2 * rng.random(len(initial.theta))
        combinations = np.tril(np.eye(n_variables) + 0.4 * np.tri(n_variables, k=-1))
        covariance = replace(covariance, correlations=(replace(initial, theta=theta),))
        covariance = replace(covariance, combinations=combinations).scale_variances(0.3)
        if is_nonseparable:
            car1 = Correlation.create_initial(CovarianceStructure("car1"), layout.grid)
            correlations = covariance.correlations + (car1,) * (n_variables - 1)
            covariance = replace(
                covariance.split_components(combinations), correlations=correlations
            )
        means = Means.create_zero(basis, n_variables, 2).with_degrees(degrees)
        magnitudes = np.concatenate([2.0 / 4.0 ** np.arange(degree + 1) for degree in degrees])
        means = replace(means, coefficients=rng.normal(size=means.coefficients.shape) * magnitudes)
        outcome = replace(outcome, means=means, covariance=covariance)
        if effects := CovariateEffects.create_zero(layout, 2):
            effects = effects.with_vector(0.3 * rng.normal(size=effects.n_parameters))
            outcome = replace(outcome, effects=effects)
        if df:
            outcome = replace(outcome, inverse_df=1 / df, scales=np.array([0.8, 1.25]))
            outcome = outcome.with_free_parameters(df=True, scales=True)
        return outcome, block

    return build_case


def make_glmm_case(family, correlation):
    def build_case(n):
        rng, size = np.random.default_rng(0), (max(n, 150), 1)
        latent = rng.choice([-1, 1], size) * np.linspace(-1, 1.5, 6) + 0.4 * rng.normal(size=size)
        counts = rng.poisson(np.exp(latent))
        data = lc.as_trajectories(np.minimum(counts, 1) if family == "binary" else counts)
        options = {"family": family, "correlation": correlation, "means": "polynomial"}
        result = lc.cluster(data[:150], 2, degree=1, n_init=2, **options)
        fit = result.models[2]
        return fit.mixture.trajectory, Block.from_chunk(
            fit.layout, ChunkedData.from_trajectories(data[:n]).all_subjects
        )

    return build_case


def make_event_case(**options):
    """Two causes. Delayed entry involves the shares, and is tested in test_event.py."""

    def build_case(n):
        rng, size = np.random.default_rng(0), max(n, 150)
        labels = np.arange(size) % 2
        columns = {
            "end": rng.weibull(2, size) * (1 + 2 * labels),
            "status": rng.choice(3, size, p=[0.1, 0.5, 0.4]),
            "x": rng.normal(size=size),
        }
        data = lc.as_trajectories(rng.normal(size=(size, 1)))
        data = data.assign_coords({name: ("subject", x) for name, x in columns.items()})
        encoder = ColumnEncoder.from_data(
            data, event=lc.Event("end", "status", adjust="x", **options)
        )
        chunks = ChunkedData.from_trajectories(data, columns=encoder.encode_columns(data))
        block = Block.from_chunk(
            fit_scaling_layout(chunks, compute_moments(chunks)), chunks.all_subjects
        )
        return HazardModel.from_responsibilities(
            encoder, block, np.eye(2)[labels].T
        ), block.take_rows(np.arange(n))

    return build_case


MIXED_ROLES = {"adjust": ("z",), "adjust_by_cluster": ("x",)}
NORMAL_CASES = {
    "ar1": make_normal_case(["ar1", "trend"], missing_rate=0),
    "student": make_normal_case(["growth"], df=6),
    "bivariate": make_normal_case(["exponential"], n_variables=2),
    "nonseparable": make_normal_case(["exchangeable"], n_variables=2, is_nonseparable=True),
    "continuum": make_normal_case(["independence"], degrees=(2, 0), df=8),
    "factor": make_normal_case(["factor", "constant", 2, 4]),
    "irregular matern": make_normal_case(["matern", "trend"], has_irregular_times=True),
    "irregular bivariate": make_normal_case(
        ["intercept_serial"], has_irregular_times=True, n_variables=2, df=6
    ),
    "irregular nonseparable": make_normal_case(
        ["growth"], has_irregular_times=True, n_variables=2, is_nonseparable=True
    ),
    "irregular continuum": make_normal_case(
        ["quadratic_growth"], has_irregular_times=True, degrees=(1, 2)
    ),
    "adjusted": make_normal_case(["ar1"], missing_rate=0, adjust=("x", "z")),
    "adjusted by cluster": make_normal_case(
        ["exchangeable"], degrees=(1, 0), df=8, adjust_by_cluster=("x",)
    ),
    "adjusted nonseparable": make_normal_case(
        ["exchangeable"], n_variables=2, is_nonseparable=True, **MIXED_ROLES
    ),
    "adjusted irregular": make_normal_case(["car1"], has_irregular_times=True, adjust=("x", "z")),
    "adjusted irregular bivariate": make_normal_case(
        ["growth"], has_irregular_times=True, n_variables=2, df=6, **MIXED_ROLES
    ),
}
CASES = NORMAL_CASES | {
    "weibull": make_event_case(),
    "piecewise": make_event_case(hazard="piecewise", pieces=2, proportional=True),
    "binary": make_glmm_case("binary", "independence"),
    "poisson": make_glmm_case("poisson", "exchangeable"),
    "negative binomial": make_glmm_case("negative_binomial", "exchangeable"),
    "zip": make_glmm_case("zip", "independence"),
    "censored": make_glmm_case("censored", "exchangeable"),
    "growth mixture": make_glmm_case("normal", "growth"),
}
parametrize_cases = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def simulate_case(case, n=60):
    """Return a mixture, and a block of subjects simulated from it."""
    outcome, block = case(n)
    rng = np.random.default_rng(2)
    chunk = outcome.simulate_chunk(block, (rng.random(n) < 0.4).astype(int), rng)
    return Mixture(outcome, FreeShares(np.array([0.6, 0.4]))), Block.from_chunk(block.layout, chunk)


def run_em_step(mixture, blocks, data):
    sums = sum_elementwise([mixture.compute_statistics(block) for block in blocks])
    return sums.log_likelihood, mixture.update_parameters(sums, data).parameter_vector


@pytest.mark.parametrize("case", NORMAL_CASES.values(), ids=NORMAL_CASES)
def test_densities_match_scipy(case):
    """The densities of the other families are checked by numerical integration in glmm/."""
    mixture, block = simulate_case(case, 12)
    outcome, layout = mixture.trajectory, block.layout
    quadrature, actual = outcome.means.quadrature, outcome.evaluate_densities(block).log_densities
    for i, values in enumerate(block.chunk.values):
        times = layout.normalize_times(
            block.chunk.times[i] if layout.has_irregular_times else layout.times
        )
        has_time = np.isfinite(times)
        values, times = values[has_time], times[has_time]
        is_observed = ~np.isnan(values.T).ravel()
        n_cells, scale = len(is_observed), np.repeat(layout.scale, len(times))
        sigma = outcome.covariance.compute_matrix(times).reshape(n_cells, -1) * np.outer(
            scale, scale
        )
        for j, degree in enumerate(outcome.means.degrees):
            nodes = np.flatnonzero(quadrature.node_clusters == j)
            shape = outcome.scales[j] * sigma[np.ix_(is_observed, is_observed)]
            hermite = np.polynomial.hermite_e.hermevander(quadrature.node_positions[nodes], degree)
            columns = outcome.means.coefficients[
                ..., quadrature.column_offsets[j] : quadrature.column_offsets[j + 1]
            ]
            means = (
                (outcome.means.basis.evaluate(times) @ columns @ hermite.T).reshape(n_cells, -1).T
            )
            if outcome.effects:
                covariates = get_covariates(block)[i, has_time]
                means += (outcome.effects.coefficients[j] @ covariates.T).ravel()
            residuals = values.T.ravel() - means * scale - np.repeat(layout.centre, len(times))
            distribution = multivariate_normal(cov=shape)
            if outcome.inverse_df:
                distribution = multivariate_t(shape=shape, df=1 / outcome.inverse_df)
            log_densities = distribution.logpdf(residuals[:, is_observed])
            expected = logsumexp(log_densities + quadrature.log_weights[nodes])
            assert actual[j, i] == pytest.approx(expected, abs=1e-7)


@parametrize_cases
def test_statistics_are_additive_over_blocks(case):
    mixture, block = simulate_case(case)
    split_blocks = [block.take_rows(np.arange(25)), block.take_rows(np.arange(25, 60))]
    steps = (run_em_step(mixture, blocks, block) for blocks in ([block], split_blocks))
    for expected, actual in zip(*steps, strict=True):
        assert_allclose(actual, expected, atol=1e-4)


@parametrize_cases
def test_weight_two_equals_a_repeated_subject(case):
    mixture, block = simulate_case(case)
    weighted = replace(block, weights=block.weights * np.where(np.arange(60) < 20, 2, 1))
    repeated = block.take_rows(np.r_[0:60, 0:20])
    actual, expected = (run_em_step(mixture, [data], data) for data in (weighted, repeated))
    assert actual[0] == pytest.approx(expected[0])
    assert_allclose(actual[1], expected[1], atol=1e-4)


@parametrize_cases
def test_em_step_does_not_decrease_likelihood(case):
    mixture, block = simulate_case(case, 100)
    log_likelihoods = []
    for _ in range(6):
        sums = mixture.compute_statistics(block)
        log_likelihoods.append(sums.log_likelihood)
        mixture = mixture.update_parameters(sums, block)
    assert log_likelihoods[-1] > log_likelihoods[0]
    assert np.diff(log_likelihoods).min() > -0.02  # scales and means have weak priors


@parametrize_cases
def test_scores_equal_finite_differences(case):
    mixture, block = simulate_case(case, 15)
    vector, scores = mixture.parameter_vector, mixture.compute_scores(block)[1]
    assert len(vector) == mixture.n_parameters
    for i, step in enumerate(1e-5 * np.eye(len(vector))):
        upper, lower = (
            mixture.with_vector(vector + s).e_step(block).memberships[1] for s in (step, -step)
        )
        assert_allclose(scores[:, i], (upper - lower) / 2e-5, atol=2e-3, rtol=1e-3)


@parametrize_cases
def test_em_recovers_simulated_parameters(case):
    """The LR statistic against the true parameters is chi-square if sampler and density agree."""
    mixture, block = simulate_case(case, 600)
    true_log_likelihood = mixture.compute_statistics(block).log_likelihood
    lr_statistic = 2 * (
        fit_by_em(mixture, block, max_iterations=25, tol=1e-5).log_likelihood - true_log_likelihood
    )
    assert 0 < lr_statistic < 2.5 * mixture.n_parameters + 10


@parametrize_cases
def test_densities_are_invariant_to_permutation_and_pickling(case):
    mixture, block = simulate_case(case, 15)
    densities = mixture.trajectory.evaluate_densities(block).log_densities
    swapped = pickle.loads(pickle.dumps(mixture.take_clusters(np.array([1, 0]))))
    swapped_block = Block.from_chunk(
        getattr(swapped.trajectory, "layout", block.layout), block.chunk
    )
    assert_allclose(
        swapped.trajectory.evaluate_densities(swapped_block).log_densities,
        densities[::-1],
        atol=1e-9,
    )
    assert all(np.isfinite(row.value) for row in mixture.list_estimates())
