"""The finding and k: single populations that resemble groups, and groups that are hard to find."""

import hard_cases
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.metrics import adjusted_rand_score

import longclust as lc


def simulate_design(design, n=250, seed=11, missing_rate=0.0, is_irregular=False):
    rng = np.random.default_rng(seed)
    values, true_labels = getattr(hard_cases, design)(rng, n)
    values[rng.random(values.shape) < missing_rate] = np.nan
    times = np.tile(hard_cases.TIMES, (n, 1)) if is_irregular else hard_cases.TIMES
    return lc.as_trajectories(values, time=times), true_labels


@pytest.mark.parametrize("design", ["catch_up", "spurt", "skewed_slopes", "uneven_noise"])
def test_smooth_population_has_finding_one(design):
    result = lc.cluster(simulate_design(design)[0])
    assert (result.finding, result.k) == ("one", 1)
    assert result.descriptive_k <= 4
    assert result.dataset["explained"].sel(k=result.descriptive_k) > 0.2


@pytest.mark.parametrize(
    ("design", "n", "min_ari"),
    [
        ("close", 20_000, 0.7),
        ("rare", 1000, 0.9),
        ("steady_or_erratic", 250, 0.95),
        ("rise_or_fall", 250, 0.95),
        ("groups_and_typos", 250, 0.9),
    ],
)
def test_detected_groups_are_returned_as_a_mixture(design, n, min_ari):
    data, true_labels = simulate_design(design, n)
    result = lc.cluster(data, range(1, 5))
    assert (result.finding, result.k, result.method) == ("groups", true_labels.max() + 1, "mixture")
    assert adjusted_rand_score(true_labels, result.labels) > min_ari
    assert result.separation["distinct"].all()


@pytest.mark.parametrize(
    ("design", "k", "options"),
    [("spurt", 1, {"missing_rate": 0.2}), ("rise_or_fall", 2, {"is_irregular": True})],
)
def test_curved_groups_with_gaps_and_irregular_times(design, k, options):
    assert lc.cluster(simulate_design(design, 100, **options)[0], range(1, 4), n_init=4).k == k


def test_positions_follow_the_timing_of_a_change(rng):
    onset = rng.normal(size=(200, 1))
    values = 30 * expit((np.linspace(0, 1, 9) - 0.5 - 0.12 * onset) * 9) + rng.normal(size=(200, 9))
    result = lc.cluster(values)
    assert abs(np.corrcoef(result.positions, onset[:, 0])[0, 1]) > 0.97
    assert_allclose(result.to_dataframe()["position"], result.positions)
    assert "continuum" in result.summary()
    assert not result.descriptive.separation["distinct"].all()


def test_variables_with_a_shared_intercept_are_one_population(rng):
    values = rng.normal(size=(200, 6, 3)) + 2 * rng.normal(size=(200, 1, 1))
    values[rng.random(values.shape) < 0.15] = np.nan
    result = lc.cluster(values)
    assert result.finding == "one"
    assert len(result.specification.correlations) == 3


@pytest.mark.parametrize("factor", [10, 0.1])
def test_wild_cell_is_reported_and_treated_as_missing(factor, rng):
    values = 150 + 8 * rng.normal(size=(40, 1)) + np.arange(6) + rng.normal(size=(40, 6))
    corrupted, masked = values.copy(), values.copy()
    corrupted[7, 2], masked[7, 2] = factor * values[7, 2], np.nan
    result, clean = lc.cluster(corrupted), lc.cluster(masked)
    assert result.wild_cells[["subject", "time"]].values.tolist() == [[7, 2]]
    assert result.wild_cells["expected"][0] == pytest.approx(values[7, 2], abs=5)
    assert result.atypical[7]
    assert "subject 7 at time 2" in result.summary()
    assert_array_equal(result.dataset["labels"], clean.dataset["labels"])
    assert_allclose(result.means, clean.means)
    assert_array_equal(result.predict(corrupted)["descriptive_cluster"], result.descriptive.labels)


def test_shared_spikes_and_skew_are_not_wild_cells(rng):
    values = rng.normal(size=(200, 8))
    values[:8, 3] += 40
    result = lc.cluster(values)
    assert result.wild_cells.empty
    assert_array_equal(result.labels, np.arange(200) < 8)
    assert lc.cluster(np.exp(rng.normal(size=(300, 8))), 1).wild_cells.empty


def test_means_are_the_members_averages_under_skew(rng):
    true_labels = np.arange(400) % 2
    values = np.exp(
        rng.normal(size=(400, 1)) / 2 + 4 * true_labels[:, None] + rng.normal(size=(400, 6)) / 3
    )
    result = lc.cluster(values, 2, method="mixture")
    assert_allclose(result.means, result.by_cluster("observed_means"), rtol=0.02)


def test_means_are_in_range_and_need_several_members(rng):
    true_labels, ages = np.arange(150) % 2, np.sort(rng.uniform(0, 10, (150, 5)), axis=1)
    ages[true_labels == 1] *= 0.5
    ages[1, -1] = 10
    values = np.abs(np.where(true_labels[:, None], 20 - 4 * ages, 25) + rng.normal(size=ages.shape))
    means = lc.cluster(lc.as_trajectories(values, time=ages), 2, n_init=4, continuum=0).means
    assert values.min() <= means.min() <= means.max() <= values.max()
    assert means.sel(time=slice(6, None)).notnull().any("time").sum() == 1


def test_partition_of_smooth_series_explains_most_variance(rng):
    times = np.linspace(0, 1, 20)
    lags = np.abs(times - times[:, None]) / 0.3
    smooth_covariance = 9 + (1 + lags) * np.exp(-lags)  # an intercept and a Matern process
    data = lc.as_trajectories(rng.multivariate_normal(-3 * times, smooth_covariance, 150))
    result = lc.cluster(data, range(1, 4))
    assert result.finding == "one"
    result = result.select(3)
    within = (data - result.means[result.labels.values].values).var()
    assert within < 0.25 * (data - data.mean("subject")).var()
    assert result.atypical.mean() < 0.05


def test_units_and_ids_do_not_change_the_partition(rng):
    data = simulate_design("peak", 120, missing_rate=0.1)[0]
    order = rng.permutation(120)
    permuted = lc.as_trajectories(3.7 * data.values[order] + 100, time=30 * data["time"].values)
    expected, actual = (
        lc.cluster(trajectories).dataset["labels"].values for trajectories in (data, permuted)
    )
    assert all(adjusted_rand_score(a[order], b) == 1 for a, b in zip(expected, actual, strict=True))


def test_more_groups_than_were_offered_is_unclear(rng):
    values = 6 * rng.normal(size=(8, 5))[np.arange(400) % 8] + rng.normal(size=(400, 5))
    result = lc.cluster(values, n_init=4, continuum=0)
    assert result.finding == "unclear"
    assert "no number of groups stands out" in result.summary()
    assert lc.cluster(values, range(1, 10), n_init=4, continuum=0).k == 8


def test_two_outlying_subjects_are_not_a_group(rng):
    values = rng.normal(size=(60, 4))
    values[:2] += 15
    assert (
        lc.cluster(values, range(1, 3), errors="normal", continuum=0, log_shift=0).finding == "one"
    )


def test_noise_predictor_leaves_one_population(rng):
    data = simulate_design("skewed_slopes", 150)[0].assign_coords(
        x=("subject", rng.normal(size=150))
    )
    result = lc.cluster(data, range(1, 3), predictors="x")
    assert result.finding == "one"
    assert result.descriptive.specification.correlations == ("independence",)
    assert result.descriptive.sizes.min() > 40


def test_unequal_weights_do_not_make_groups(rng):
    data = lc.as_trajectories(rng.normal(size=(120, 1)) + rng.normal(size=(120, 6)))
    weights = rng.lognormal(size=120)
    result = lc.cluster(data.assign_coords(w=("subject", weights)), 1, weights="w", errors="normal")
    assert result.finding == "one"
    effective_size = weights.sum() ** 2 / np.square(weights).sum()
    row = result.criteria.loc[1]
    deviance = -2 * row["log_likelihood"] * effective_size / 120
    assert row["evidence"] == pytest.approx(
        deviance + row["n_parameters"] * np.log(effective_size), abs=0.1
    )


def test_many_binary_items_keep_their_family(rng):
    latent = 1.5 * rng.normal(size=(80, 1, 1)) + np.zeros((3, 13))
    result = lc.cluster((rng.random(latent.shape) < expit(latent)) * 1.0, [1, 2], n_init=2)
    assert result.finding == "one" and set(result.families.values()) == {"binary"}
    assert result.specification.correlations == ("shared_intercept",)
    variances = result.parameters.query("term == 'intercept_variance'")["estimate"]
    assert len(variances) == 13 and variances.mean() == pytest.approx(2.25, rel=0.4)


def test_count_family_is_chosen_at_each_k(rng):
    sizes = np.where(np.arange(100) < 25, 0.5, 100)[:, None]
    rates = np.exp(1 + 0.7 * rng.normal(size=(100, 1))) * rng.gamma(sizes, 1 / sizes, (100, 12))
    result = lc.cluster(rng.poisson(rates).astype(float), [1, 2], method="mixture").select(2)
    assert set(result.families.values()) == {"negative_binomial"}
    assert adjusted_rand_score(sizes[:, 0] < 1, result.labels) > 0.5


def test_specified_model_shows_the_k_of_its_bic(simulated):
    options = {"means": "polynomial", "correlation": "independence", "n_init": 4}
    result = lc.cluster(simulate_design("catch_up", 150)[0], range(1, 4), **options)
    assert (result.finding, result.k, result.criteria["bic"].idxmin()) == ("unclear", 3, 3)
    assert "chosen by BIC" in result.summary() and "largest tried" in result.summary()
    result = lc.cluster(simulated(noise="white")[0], range(1, 5), **options)
    assert (result.finding, result.k) == ("groups", 3)


def test_options_that_name_a_mixture_keep_it(simulated):
    data = simulated("levels", "exchangeable", n=90)[0]
    result = lc.cluster(data, degree=[0, 0, 1], n_init=2)
    assert result.finding == "unclear" and result.specification.correlations != ("independence",)
    result = lc.cluster(data, [1, 2], correlation=None, continuum=1, n_init=2)
    assert result.specification.continuum == 1


def test_descriptive_split_stands_alone_beside_a_table_of_mixtures():
    data = simulate_design("curvature", 100)[0]
    result, mixtures = (lc.cluster(data, range(1, 5), method=x) for x in ("auto", "mixture"))
    assert result.descriptive.method == "kmeans"
    assert result.descriptive.summary().startswith("A descriptive split into 2 clusters")
    assert result.models[1].description[:40] not in " ".join(result.summary().split())
    assert "coefficients" not in lc.tables(result)
    assert result.criteria["log_likelihood"].is_monotonic_increasing
    assert_allclose(result.criteria["bic"], mixtures.criteria["bic"], atol=0.5)
