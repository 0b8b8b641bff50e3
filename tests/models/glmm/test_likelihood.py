"""The likelihood of each family and random-effects structure, against SciPy and quadrature."""

import numpy as np
import pytest
from numpy.polynomial.hermite_e import hermegauss
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import quad
from scipy.interpolate import BSpline
from scipy.special import expit, log_ndtr, logsumexp

import longclust as lc
from longclust.data.basis import Basis
from longclust.data.blocks import Block
from longclust.data.chunks import ChunkedData
from longclust.data.layout import compute_moments, fit_scaling_layout
from longclust.models.glmm.ep_correction import compute_ep_correction, compute_second_order_term
from longclust.models.glmm.families import (
    BetaFamily,
    NegativeBinomialFamily,
    NormalFamily,
    OrdinalFamily,
    PoissonFamily,
    TransformedFamily,
    ZeroInflatedFamily,
)
from longclust.models.glmm.marginal_means import compute_latent_means, compute_latent_sds
from longclust.models.glmm.outcome import GLMMOutcome
from longclust.models.glmm.panels import get_panels
from longclust.models.glmm.random_effects import RandomEffectsSpec
from longclust.models.glmm.spec import GLMMSpec
from longclust.models.mixing import FreeShares
from longclust.models.mixture import Mixture

FAMILIES = {
    "normal": NormalFamily(3.0, 2.0, degree=1),
    "skewed": NormalFamily(0.0, 1.0, log_range=(3.0, 40.0)),
    "student": NormalFamily(0.0, 1.0, is_student=True),
    "censored": NormalFamily(1.0, 2.0, 0.0, 5.0),
    "rounded": NormalFamily(1.0, 2.0, 0.0, rounding_step=1.0, log_range=(1.0, 40.0)),
    "binary": OrdinalFamily((0.0, 1.0)),
    "probit": OrdinalFamily((1.0, 2.0), "probit"),
    "ordinal": OrdinalFamily((1.0, 2.0, 3.0, 5.0)),
    "ordinal probit": OrdinalFamily((0.0, 1.0, 2.0), "probit"),
    "poisson": PoissonFamily(),
    "negative binomial": NegativeBinomialFamily(),
    "zip": ZeroInflatedFamily(1),
    "beta": BetaFamily(2.0, 12.0),
    "beta link": TransformedFamily(5.0, 1.0, transform="beta", nodes=(-3.0, 15.0)),
    "spline link": TransformedFamily(5.0, 1.0, transform="spline", nodes=(-3.0, 5.0, 6.0, 15.0)),
}
SPEC_OPTIONS = {
    "independence": {},
    "skewed intercept": {"random_effects": RandomEffectsSpec(1, is_skewed=True), "n_nodes": 57},
    "growth": {"random_effects": RandomEffectsSpec(2), "n_sweeps": 5},
    "serial": {"random_effects": RandomEffectsSpec(0, has_serial=True), "n_sweeps": 5},
}
parametrize_family = pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
parametrize_spec = pytest.mark.parametrize("spec_options", SPEC_OPTIONS.values(), ids=SPEC_OPTIONS)


def simulate_model(
    families, n=12, n_visits=3, k=2, irregular=True, parameter_sd=0.2, **spec_options
):
    """Return a model with random parameters, and a block simulated from it with missing values."""
    rng = np.random.default_rng(0)
    values = rng.random((n, n_visits, len(families)))
    values[:, 1:][rng.random(values[:, 1:].shape) < 0.15] = np.nan
    times = np.sort(rng.uniform(20, 30, (n, n_visits))) if irregular else np.arange(n_visits)
    chunks = ChunkedData.from_trajectories(lc.as_trajectories(values, time=times))
    layout = fit_scaling_layout(chunks, compute_moments(chunks))
    has_scales = "random_covariance" not in spec_options
    spec_options = {"term_counts": (2, 3)[:k], "has_cluster_scales": has_scales} | spec_options
    spec = GLMMSpec(tuple(families), has_cluster_aux=True, **spec_options)
    vector = rng.normal(0.3, parameter_sd, spec.n_parameters)
    model = GLMMOutcome(layout, Basis.from_times(np.linspace(0, 1, 3), 3, True), spec, vector)
    chunk = model.simulate_chunk(
        Block.from_chunk(layout, chunks.all_subjects), np.arange(n) % k, rng
    )
    return model, Block.from_chunk(layout, chunk)


def get_estimates(model, j):
    """Return the parameters of cluster `j` from the estimates table, so that it is tested too."""
    return {row.term: row.value for row in model.list_estimates() if row.cluster in (j, None)}


def evaluate_polynomial(estimates, t, prefix=""):
    terms = ("intercept", "time", "time^2")
    return sum(estimates.get(prefix + term, 0) * t**power for power, term in enumerate(terms))


def transform_value(family, estimates, y):
    """Return the transformation of `y` and its slope, from the reported parameters."""
    low, *_, high = family.nodes
    if family.transform == "beta":
        distribution = stats.beta(
            estimates["beta_shape1"], estimates["beta_shape2"], low, high - low
        )
        pdf = distribution.pdf
    else:
        knots = [low, low, *family.nodes, high, high]
        weights = [x for term, x in estimates.items() if term.startswith("spline_weight")]
        pdf = BSpline(knots, 3 * np.array(weights) / np.subtract(knots[3:], knots[:-3]), 2)
    anchors = family.centre - family.scale, family.centre + family.scale
    # The origin is halfway between the transformations of the two anchors.
    value = np.mean([quad(pdf, anchor, y, points=family.nodes)[0] for anchor in anchors])
    return estimates["transformation_range"] * np.array([value, pdf(y)])


def compute_log_density(family, estimates, y, z, t):
    if isinstance(family, OrdinalFamily):
        cuts = [-np.inf, 0, *(x for term, x in estimates.items() if "threshold" in term), np.inf]
        distribution = stats.logistic if family.link == "logit" else stats.norm
        level = family.levels.index(y)
        return np.log(
            distribution.cdf(cuts[level + 1] - z) - distribution.cdf(cuts[level] - z) + 1e-300
        )
    if family.name == "poisson":
        return stats.poisson.logpmf(y, np.exp(z))
    if family.name == "negative_binomial":
        size = estimates["size"]
        return stats.nbinom.logpmf(y, size, size / (size + np.exp(z)))
    if family.name == "zip":
        p_zero = expit(evaluate_polynomial(estimates, t, "zero:"))
        return np.log(p_zero * (y == 0) + (1 - p_zero) * stats.poisson.pmf(y, np.exp(z)) + 1e-300)
    if family.name == "beta":
        shapes = estimates["precision"] * expit([z, -z])
        return stats.beta.logpdf(y, *shapes, family.low, family.high - family.low)
    sd = np.sqrt(
        estimates.get("noise_variance")
        or np.exp(evaluate_polynomial(estimates, t, "log_noise_variance:"))
    )
    if isinstance(family, TransformedFamily):
        value, slope = transform_value(family, estimates, y)
        return stats.norm.logpdf(value, z, sd) + np.log(slope)
    distribution = stats.t(4, z, sd / np.sqrt(2)) if family.is_student else stats.norm(z, sd)
    shift = estimates.get("bend", 1e-12)
    centre = family.centre
    low, high = (
        centre + np.log1p(shift * (y + h * family.rounding_step - centre)) / shift
        for h in (-0.5, 0.5)
    )
    if family.floor == y:
        return distribution.logcdf(high)
    if family.ceiling == y:
        return distribution.logsf(low)
    if family.rounding_step:
        return np.log(distribution.cdf(high) - distribution.cdf(low) + 1e-300)
    return distribution.logpdf(low) - np.log1p(shift * (y - centre))


def build_quadrature(model, estimates, t):
    """Return a product rule's nodes by (node, visit), and their log weights."""
    random_effects = model.spec.random_effects
    if random_effects == RandomEffectsSpec():
        return np.zeros((1, len(t))), np.zeros(1)
    if random_effects.is_skewed:
        u = np.linspace(-8, 8, 801)
        shape = abs(model.skew)
        distribution = stats.lognorm(shape)
        assert abs(estimates["intercept_skewness"]) == pytest.approx(distribution.stats("s"))
        effects = (
            (np.exp(shape * u) - distribution.mean())
            / distribution.std()
            * np.sqrt(estimates["intercept_variance"])
        )
        effects *= np.sign(estimates["intercept_skewness"])
        return effects[:, None] + 0 * t, stats.norm.logpdf(u) + np.log(0.02)
    if random_effects.has_serial:
        covariance = estimates["serial_variance"] * np.exp(
            -abs(t - t[:, None]) / estimates["range"]
        )
    else:
        covariance = estimates["intercept_variance"] + estimates["slope_variance"] * t * t[:, None]
        covariance += estimates["intercept_slope_covariance"] * (t + t[:, None])
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    n_nodes = 14 if random_effects.has_serial else 120
    roots = (eigenvectors * np.sqrt(abs(eigenvalues)))[:, eigenvalues > 1e-9]
    nodes, weights = hermegauss(n_nodes)
    grid = np.indices([n_nodes] * roots.shape[1]).reshape(roots.shape[1], -1).T
    return nodes[grid] @ roots.T, np.log(weights / weights.sum())[grid].sum(axis=1)


@parametrize_family
@parametrize_spec
def test_densities_match_quadrature_at_reported_parameters(family, spec_options):
    model, block = simulate_model([family], n=5, **spec_options)
    actual = model.evaluate_densities(block).log_densities
    tolerance = 1e-4
    if model.spec.is_approximate:
        (panel,) = get_panels(block)
        tolerance = 0.04
        actual[:, panel.subject_indices] += compute_second_order_term(
            model.build_panel_model(panel)
        )
    for j in range(2):
        estimates = get_estimates(model, j)
        for i, (y, t) in enumerate(zip(block.chunk.values[..., 0], block.chunk.times, strict=True)):
            y, t = y[~np.isnan(y)], t[~np.isnan(y)]
            nodes, log_p = build_quadrature(model, estimates, t)
            latent = evaluate_polynomial(estimates, t) + nodes
            for value, z, time in zip(y, latent.T, t, strict=True):
                log_p = log_p + compute_log_density(family, estimates, value, z, time)
            # Student's t is approximated by a mixture of nine normals.
            student_error = 0.03 if family == FAMILIES["student"] else 0
            assert actual[j, i] == pytest.approx(logsumexp(log_p), abs=tolerance + student_error)


def assert_scores_match_differences(model, block, rtol=1e-7):
    mixture = Mixture(model, FreeShares(np.array([0.6, 0.4])))
    vector = mixture.parameter_vector
    scores = mixture.compute_scores(block)[1]
    for step in np.random.default_rng(1).normal(0, 1e-5, (2, len(vector))):
        after, before = (
            mixture.with_vector(vector + sign * step).compute_scores(block)[0] for sign in (1, -1)
        )
        assert_allclose(scores @ step, (after - before) / 2, rtol, atol=2e-8)


@parametrize_family
@parametrize_spec
def test_scores_match_finite_differences(family, spec_options):
    model, block = simulate_model([family], n_visits=5, **spec_options)
    # At so low a precision, a cell's eight nodes do not resolve the beta density's long tails.
    rtol = 0.02 if family.name == "beta" and model.spec.is_approximate else 1e-7
    assert_scores_match_differences(model, block, rtol)


@pytest.mark.parametrize("name", ["censored", "ordinal", "beta"])
def test_quadrature_of_two_effects_with_a_covariance_by_cluster(name):
    spec_options = {"random_effects": RandomEffectsSpec(2), "n_nodes": 25}
    spec_options["random_covariance"] = "by_cluster"
    test_densities_match_quadrature_at_reported_parameters(FAMILIES[name], spec_options)
    test_scores_match_finite_differences(FAMILIES[name], spec_options)


def test_scores_with_mixed_families():
    families = [FAMILIES[name] for name in ("normal", "ordinal", "poisson")]
    random_effects = RandomEffectsSpec(1, has_serial=True)
    assert_scores_match_differences(
        *simulate_model(families, n_visits=4, random_effects=random_effects, n_sweeps=6)
    )


@pytest.mark.parametrize(
    "spec_options",
    [
        {"random_covariance": "diagonal", "term_limits": ((1, 2, 2), (3, 1, 2))},
        {"has_common_process": True},
        {"has_common_process": True, "n_nodes": 17},
        {"groups": ((0, 0, 0), (0, 1, 0)), "term_counts": (2, 2), "has_cluster_scales": False},
        {"random_effects": RandomEffectsSpec(1, is_shared=True), "n_nodes": 29},
    ],
)
def test_scores_of_models_of_several_variables(spec_options):
    families = [
        NormalFamily(0.0, 1.0, -1.0, visit_times=(0.0, 0.5, 1.0)),
        TransformedFamily(
            0.0, 1.0, -1.0, rounding_step=0.5, transform="spline", nodes=(-6.0, 0.0, 9.0)
        ),
        FAMILIES["poisson"],
    ]
    spec_options = {"random_effects": RandomEffectsSpec(2), "n_sweeps": 6} | spec_options
    model, block = simulate_model(families, irregular=False, **spec_options)
    assert_scores_match_differences(model, block)
    swapped = model.take_clusters(np.array([1, 0])).evaluate_densities(block).log_densities
    assert_allclose(swapped[::-1], model.evaluate_densities(block).log_densities, atol=1e-6)


def test_scores_with_serial_correlation_and_a_covariance_by_cluster():
    spec_options = {"random_effects": RandomEffectsSpec(2, True), "random_covariance": "by_cluster"}
    assert_scores_match_differences(*simulate_model([FAMILIES["normal"]] * 2, **spec_options))


def test_normal_variables_equal_the_multivariate_normal():
    families = [NormalFamily(0.0, 1.0)] * 2
    model, block = simulate_model(
        families, n_visits=5, k=1, random_effects=RandomEffectsSpec(2, has_serial=True)
    )
    assert_scores_match_differences(model.take_clusters(np.array([0, 0])), block)
    _, aux_params, loadings, *_ = model.coefficients
    actual = model.evaluate_densities(block).log_densities
    for i, (y, times) in enumerate(zip(block.chunk.values, block.chunk.times, strict=True)):
        y = y[np.isfinite(times)].T.ravel()
        times = times[np.isfinite(times)]
        u = model.layout.normalize_times(times)
        is_observed = ~np.isnan(y)
        rows = np.vstack(np.column_stack([u**0, 3**0.5 * (2 * u - 1)]) @ loadings)
        decay = np.tile(np.exp(-model.decay_rate * abs(u - u[:, None])), (2, 2))
        covariance = rows[:, :4] @ rows[:, :4].T + rows[:, 4:] @ rows[:, 4:].T * decay
        covariance += np.diag(np.exp(aux_params[:, 0, 0]).repeat(len(u)))
        distribution = stats.multivariate_normal(
            model.compute_mean_curves(times)[0].T.ravel()[is_observed],
            covariance[is_observed][:, is_observed],
        )
        assert actual[0, i] == pytest.approx(distribution.logpdf(y[is_observed]), abs=1e-6)


@parametrize_family
def test_curves_are_the_averages_of_simulated_subjects(family):
    model, block = simulate_model(
        [family],
        n=8000,
        k=1,
        irregular=False,
        parameter_sd=0.05,
        random_effects=RandomEffectsSpec(1, True),
    )
    values = block.chunk.values
    curves = model.compute_mean_curves(np.arange(3.0))[0]
    standard_errors = np.nanstd(values, axis=0) / np.sqrt(6000)
    max_bias = 0.03 if family.name == "censored" else 0
    assert (abs(np.nanmean(values, axis=0) - curves) < 4 * standard_errors + max_bias).all()
    assert model.detect_atypical(block, model.evaluate_densities(block)).mean() < 0.03
    if isinstance(family, OrdinalFamily):
        parameters = model.coefficients.aux_params[0]
        nodes, weights = hermegauss(40)
        mean, sd = (f(model, np.zeros(1)) for f in (compute_latent_means, compute_latent_sds))
        latent, weights = mean + sd * nodes, weights / weights.sum()
        cdf = expit if family.link == "logit" else stats.norm.cdf
        expected = cdf(family.compute_thresholds(parameters)[:, None] - latent.ravel()) @ weights
        assert_allclose((values[:, 0] <= family.levels[:-1]).mean(axis=0), expected, atol=0.02)


def test_ep_correction_matches_approximation_error():
    model, block = simulate_model(
        [FAMILIES["binary"]], 300, 10, k=1, random_effects=RandomEffectsSpec(1), n_sweeps=3
    )
    model = model.replace_spec(model.coefficients._replace(loadings=np.full((1, 1, 1), 4.0)))
    block = Block.from_chunk(
        block.layout, model.simulate_chunk(block, np.zeros(300, int), np.random.default_rng(0))
    )
    exact, approximate = (
        m.evaluate_densities(block).log_densities.mean()
        for m in (model.replace_spec(n_nodes=113), model)
    )
    assert exact - approximate > 0.02
    assert compute_ep_correction(Mixture(model, FreeShares(np.ones(1))), block) == pytest.approx(
        exact - approximate, 0.15
    )


def test_value_past_the_pole_of_the_shifted_log_has_finite_density():
    model, block = simulate_model([FAMILIES["skewed"]], random_effects=RandomEffectsSpec(1))
    block.chunk.values[0, 0] = value = -5e3
    shift = model.spec.families[0].compute_shift(model.coefficients.aux_params[0])[0]
    assert value < -1 / shift < 0
    assert np.isfinite(model.evaluate_densities(block).log_densities).all()


def test_probit_is_accurate_in_the_far_tail():
    z = np.linspace(-300, 8, 78)[None, None]
    out = np.empty((1, 1, 5, 78))
    family = FAMILIES["probit"]
    family.compute_log_density(family.encode_values(np.full((1, 78), 2.0)).values, z, z, None, out)
    assert_allclose(out[0, 0, 0], log_ndtr(z[0, 0]), rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("name", ["binary", "ordinal", "poisson", "negative binomial", "zip"])
def test_probabilities_stay_below_one_at_extreme_parameters(name):
    model, block = simulate_model(
        [FAMILIES[name]], 40, 12, random_effects=RandomEffectsSpec(2, has_serial=True)
    )
    with np.errstate(all="ignore"):
        for vector in np.random.default_rng(0).normal(0, 3, (15, model.n_parameters)):
            assert not (
                model.with_vector(vector).evaluate_densities(block).log_densities > 0.01
            ).any()


def test_reordering_clusters_permutes_densities():
    model, block = simulate_model([FAMILIES["zip"]], random_effects=RandomEffectsSpec(2))
    swapped = model.take_clusters(np.array([1, 0])).evaluate_densities(block).log_densities
    assert_allclose(swapped[::-1], model.evaluate_densities(block).log_densities)


def test_empty_subjects_have_log_density_zero():
    model, block = simulate_model(
        [FAMILIES["binary"]], 5000, irregular=False, random_effects=RandomEffectsSpec(1)
    )
    block.chunk.values[10:] = np.nan
    assert not model.evaluate_densities(block).log_densities[:, 10:].any()


@pytest.mark.parametrize(("n_nodes", "tolerance"), [(3, 2e-3), (5, 1e-4), (7, 1e-5)])
def test_few_nodes_suffice_for_a_long_series(n_nodes, tolerance):
    options = {"random_effects": RandomEffectsSpec(1), "n_nodes": 113}
    model, block = simulate_model([FAMILIES["binary"]], n_visits=60, **options)
    actual = model.replace_spec(n_nodes=n_nodes).evaluate_densities(block).log_densities
    assert_allclose(actual, model.evaluate_densities(block).log_densities, atol=tolerance)


def test_extra_sweeps_for_an_outlier_leave_other_subjects_unchanged():
    options = {"random_effects": RandomEffectsSpec(2), "irregular": False}
    model, block = simulate_model([FAMILIES["poisson"]], n_visits=6, k=1, **options)
    values = block.chunk.values.copy()
    values[0, :, 0] = [0, 0, 0, 0, 300, 300]
    with_outlier = Block.from_chunk(block.layout, block.chunk._replace(values=values))
    actual = model.evaluate_densities(with_outlier).log_densities
    assert_allclose(actual[:, 1:], model.evaluate_densities(block).log_densities[:, 1:], 1e-12)
    converged = model.replace_spec(n_sweeps=30).evaluate_densities(with_outlier).log_densities
    assert actual[0, 0] == pytest.approx(converged[0, 0], abs=0.1)


def test_scores_are_the_same_from_cached_densities():
    model, block = simulate_model([FAMILIES["poisson"]], random_effects=RandomEffectsSpec(2))
    mixture = Mixture(model, FreeShares(np.array([0.3, 0.7])))
    first, second = (np.column_stack(mixture.compute_scores(block)) for _ in range(2))
    assert model.evaluate_densities(block).intermediates is None
    assert_allclose(second, first, 1e-14)
