import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scenarios import covariance, misclassified, one_population, suite
from scipy.special import logsumexp
from scipy.stats import multivariate_t
from sklearn.cluster import KMeans
from sklearn.mixture import GaussianMixture

import longclust as lc


def test_defaults_recover_groups_and_their_number():
    studies = [study for study in suite(5) if study.k > 1][::12]
    results = [lc.cluster(study.values) for study in studies]
    pairs = list(zip(studies, results, strict=True))
    assert sum(result.k == study.k for study, result in pairs) >= 4
    assert (
        np.mean(
            [
                misclassified(study.labels, result.select(study.k).labels.values)
                for study, result in pairs
            ]
        )
        < 0.07
    )


@pytest.mark.parametrize(("kind", "noise"), [("tails", "growth"), ("skewed", "exchangeable")])
def test_one_population_gives_no_groups_and_a_descriptive_split(kind, noise):
    values = one_population("", kind, covariance(noise, 10), seed=3, n=400).values
    result = lc.cluster(values)
    assert result.k == 1
    assert "No evidence of distinct groups" in result.summary()
    table, split = result.to_dataframe(), result.select(result.descriptive_k)
    assert (table["cluster"] == 0).all()
    assert_array_equal(table["descriptive_cluster"], split.labels)
    assert_array_equal(result.predict(values)["descriptive_cluster"], split.labels)
    assert "not offered" in lc.cluster(values, [2, 3]).summary()


@pytest.mark.parametrize("seed", range(2))
def test_ties_on_a_coarse_scale_are_not_groups(seed):
    values = one_population("", "normal", covariance("exchangeable", 3), seed=seed, n=200).values
    assert lc.cluster(np.round(1.2 * values), range(1, 5)).k == 1


def test_number_of_skewed_groups_is_recovered(simulated):
    data, _ = simulated("crossing", "ar1", n=300)
    assert lc.cluster(np.exp(0.3 * data)).k == 3


def test_single_k_equals_that_k_of_a_range(simulated):
    data, _ = simulated(separation=3)
    assert_array_equal(lc.cluster(data, 4).labels, lc.cluster(data).select(4).labels)


def test_mixture_likelihood_and_probabilities_equal_a_direct_calculation(simulated):
    data, _ = simulated(family="tails", separation=4)
    data[::3, 2] = np.nan
    result = lc.cluster(data, 3, method="mixture", scales="free", correlation="ar1")
    fit, sigma = result.models[3], result.correlation.covariance.values
    model = fit.mixture.trajectory
    scores = np.empty((len(data), 3))
    for (i, j), _ in np.ndenumerate(scores):
        is_observed = ~np.isnan(data.values[i, :, 0])
        distribution = multivariate_t(
            model.compute_mean_curves(data["time"].values)[j, is_observed, 0],
            sigma[np.ix_(is_observed, is_observed)] * model.scales[j],
            1 / model.inverse_df,
        )
        scores[i, j] = np.log(fit.mixture.mixing.shares[j]) + distribution.logpdf(
            data.values[i, is_observed, 0]
        )
    totals = logsumexp(scores, axis=1, keepdims=True)
    assert result.correlation.log_likelihood == pytest.approx(totals.sum())
    assert_allclose(result.probabilities, np.exp(scores - totals), atol=1e-8)
    assert 3 < 1 / model.inverse_df < 8


def test_gaussian_mixture_equals_scikit_learn(simulated):
    data, _ = simulated(separation=4, n=300)
    options = {
        "correlation": "unstructured",
        "means": "free",
        "errors": "normal",
        "scales": "equal",
    }
    result = lc.cluster(data, 3, method="mixture", **options)
    reference = GaussianMixture(
        3, covariance_type="tied", means_init=result.means[..., 0], tol=1e-9, max_iter=999
    )
    reference.fit(data[..., 0])
    assert result.criteria.bic[3] == pytest.approx(reference.bic(data[..., 0]), abs=0.02)
    assert_allclose(result.probabilities, reference.predict_proba(data[..., 0]), atol=0.01)


def test_polynomial_means_are_each_clusters_least_squares_fit(simulated):
    data, _ = simulated("waves", "white")
    result = lc.cluster(data, 3, method="kmeans", correlation="independence", means="polynomial")
    for mean, observed in zip(result.means, result.by_cluster("observed_means"), strict=True):
        curve = np.polynomial.Polynomial.fit(data["time"], observed[:, 0], 2)
        assert_allclose(mean[:, 0], curve(data["time"].values), atol=1e-3)


def test_means_allow_for_dropout_that_depends_on_earlier_values(rng):
    values = rng.multivariate_normal(np.zeros(6), covariance("ar1", 6), 1500)
    values[values[:, 2] > 0.3, 3:] = np.nan
    result = lc.cluster(values, 1)
    assert result.by_cluster("observed_means")[0, 3, 0] < -0.4
    assert abs(result.means[0, 3, 0]) < 0.1
    assert result.correlation.covariance.iloc[3, 3] == pytest.approx(1, abs=0.1)


def test_overall_residuals_fit_the_correlation_once(simulated):
    data, _ = simulated()
    result = lc.cluster(data, 3, correlation="ar1", residuals="overall")
    assert_allclose(
        result.correlation.covariance, lc.estimate_correlation(data, "ar1").covariance, rtol=1e-3
    )


@pytest.mark.parametrize("method", ["fuzzy", "kernel_fuzzy"])
def test_fuzzy_methods_are_at_their_fixed_point_in_the_fitted_metric(method, simulated):
    data, _ = simulated()
    result = lc.cluster(data, 3, method=method, m=1.5)
    points, centres = (
        lc.mahalanobis_transform(x, result.correlation).values[..., 0] for x in (data, result.means)
    )
    squared, kernel = np.square(points[:, None] - centres).sum(axis=2), 1.0
    if method == "kernel_fuzzy":
        kernel = np.exp(-squared / result.models[3].assignment.bandwidth)
        squared = 1 - kernel
    memberships = squared**-2 / (squared**-2).sum(axis=1, keepdims=True)
    weights = memberships**1.5 * kernel
    assert_allclose(result.probabilities, memberships, atol=1e-8)
    assert_allclose(weights.T @ points / weights.sum(axis=0)[:, None], centres, atol=1e-3)
    assert "membership_0" in result.to_dataframe()


@pytest.mark.parametrize(
    "options", [{}, {"method": "mixture"}, {"correlation": None}, {"profile": "centered"}]
)
def test_predict_accepts_a_subset_of_visits(options, simulated):
    data, _ = simulated()
    result = lc.cluster(data, 3, **options)
    some_visits = data.isel(time=[0, 1, 4])
    predicted = result.predict(some_visits)
    assert_allclose(
        predicted.probabilities, result.predict(some_visits.reindex_like(data)).probabilities
    )
    assert (predicted.labels == result.labels).mean() > 0.8
    assert_array_equal(result.predict(data[10:11]).labels, result.labels[10:11])
    with pytest.raises(lc.InputError, match="no visit at time"):
        result.predict(some_visits.assign_coords(time=[0, 1, 4.5]))


def test_profiles_report_raw_means_and_unassigned_reasons(simulated):
    data, _ = simulated()
    data[0, 0], data[1, 2:] = np.nan, np.nan
    result = lc.cluster(data, 3, method="kmeans", profile="change", min_visits=3)
    assert result.unassigned.tolist() == [
        "the profile is undefined",
        "fewer visits than min_visits",
    ]
    assert_allclose(result.means[0], data[result.labels == 0].mean("subject"))
    assert_allclose(
        result.by_cluster("profile_means")[0], result.means[0] - result.means[0, 0], atol=1e-3
    )


def test_diagnostics(simulated):
    data, _ = simulated(separation=3)
    result = lc.cluster(data, [2, 3], method="mixture").select(3)
    table = result.diagnostics.loc[3]
    probabilities, labels = result.probabilities.values, result.labels.values
    mean_probabilities = np.array([probabilities[labels == j, j].mean() for j in range(3)])
    shares = probabilities.mean(axis=0)
    assert_array_equal(table["size"], np.bincount(labels))
    assert_allclose(table["mean_probability"], mean_probabilities)
    assert_allclose(
        table["odds_of_correct_classification"],
        mean_probabilities / (1 - mean_probabilities) * (1 - shares) / shares,
    )
    assert_allclose(
        table["entropy"],
        1
        + (probabilities * np.log(probabilities + 1e-300)).sum() / (len(probabilities) * np.log(3)),
    )


@pytest.mark.parametrize("n", [300, 30_000])
def test_plain_inertia_matches_scikit_learn(n, simulated):
    data, _ = simulated("episodes", n=n)
    result = lc.cluster(data, [3, 5], correlation=None, criterion="calinski_harabasz")
    for k, inertia in result.criteria.inertia.items():
        selected = result.select(k)
        assert inertia == pytest.approx(((data - selected.means[selected.labels]) ** 2).sum())
        assert inertia < 1.001 * KMeans(k, n_init=5, random_state=0).fit(data[..., 0]).inertia_


@pytest.mark.parametrize("options", [{}, {"correlation": None}, {"method": "mixture"}])
def test_subsampling_keeps_a_small_distinct_cluster(options, rng):
    values = rng.normal(size=(60_000, 6)) + 6 * rng.integers(2, size=(60_000, 1))
    values[:25] += 60 * np.array([1, -1] * 3)
    result = lc.cluster(values, 3, **options)
    assert_array_equal(result.labels == 2, np.arange(60_000) < 25)


@settings(derandomize=True, deadline=None, max_examples=6)
@given(
    seed=st.integers(0, 10**6),
    shape=st.tuples(st.integers(16, 30), st.integers(1, 5), st.integers(1, 2)),
    missing_rate=st.sampled_from([0, 0.15]),
    is_rounded=st.booleans(),
    options=st.sampled_from(
        [
            {},
            {"method": "mixture"},
            {"correlation": None},
            {"method": "fuzzy"},
            {"profile": "relative"},
        ]
    ),
)
def test_every_subject_is_assigned_or_has_a_reason(seed, shape, missing_rate, is_rounded, options):
    rng = np.random.default_rng(seed)
    values = rng.lognormal(size=shape).round(0 if is_rounded else 6) + 1
    values[rng.random(shape) < missing_rate] = np.nan
    values[0] = np.nan
    try:
        result = lc.cluster(values, range(1, 4), n_init=2, continuum=0, **options)
    except lc.InputError as error:
        assert "nothing to fit" in str(error) or "no observed value" in str(error)
        return
    for k in result.criteria.index:
        selected = result.select(k)
        labels, probabilities = selected.labels.values, selected.probabilities.values
        is_assigned = labels >= 0
        assert len(selected.unassigned) == (~is_assigned).sum()
        assert "correlation" in options or (is_assigned == ~np.isnan(values).all(axis=(1, 2))).all()
        assert_allclose(probabilities[is_assigned].sum(axis=1), 1)
        assert_allclose(
            probabilities[is_assigned, labels[is_assigned]], probabilities[is_assigned].max(axis=1)
        )
        assert (np.diff(selected.sizes) <= 0).all()
    assert result.summary()


@pytest.mark.parametrize("seed", range(5))
def test_no_single_move_improves_a_small_plain_partition(seed):
    rows = np.random.default_rng(seed).normal(size=(40, 5))
    labels = lc.cluster(rows, 4, correlation=None, n_init=1).labels.values

    def compute_inertia(labels):
        return sum(rows[labels == j].var(axis=0).sum() * (labels == j).sum() for j in set(labels))

    moves = (np.where(np.arange(40) == i, j, labels) for i in range(40) for j in range(4))
    assert min(map(compute_inertia, moves)) >= compute_inertia(labels) - 1e-9
