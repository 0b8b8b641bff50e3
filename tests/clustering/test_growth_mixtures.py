"""The parts of a model that Mplus, lcmm and traj offer, against plain formulas and each other."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import stats
from scipy.optimize import minimize
from scipy.special import logsumexp

import longclust as lc
from longclust.inference.likelihood_ratio import compute_chi_square_sum_tail
from longclust.inference.parameter_covariance import compute_mixture_jacobian, get_estimate_values

TIMES = np.array([0.0, 1, 2, 4, 6])
GROWTH = {"means": "polynomial", "degree": 1, "correlation": "growth", "n_init": 3}


def simulate_growth(n=150, distance=5.0, seed=0):
    """Two groups with random intercepts and slopes, noise that grows, gaps and a covariate."""
    rng = np.random.default_rng(seed)
    group, x = np.arange(n) % 3 == 0, rng.normal(size=n)
    effects = rng.multivariate_normal([0, 0], [[1, 0.1], [0.1, 0.09]], n)
    values = np.outer(group * distance, 1 + TIMES / 6) + effects @ [TIMES**0, TIMES]
    values += rng.normal(size=values.shape) * (0.6 + TIMES / 10) + 0.2 * np.outer(x, TIMES)
    values[:, 1:][rng.random((n, 4)) < 0.1] = np.nan
    return lc.as_trajectories(values, time=TIMES).assign_coords(x=("subject", x))


def get_estimates(result, cluster=0, column="estimate"):
    table = result.parameters
    return table[table["cluster"].isin([cluster, None])].set_index("term")[column]


def convert_to_table(data):
    return data.to_dataframe("y").dropna().reset_index()


@pytest.mark.parametrize(
    "options",
    [
        {"residual_variance": "by_time"},
        {"residual_variance": "by_time", "scales": "dispersion"},
        {"random_covariance": "by_cluster", "time_origin": 2},
        {"random_covariance": "diagonal", "time_origin": 2},
    ],
)
def test_likelihood_follows_from_the_reported_parameters(options):
    data = simulate_growth(90)
    result = lc.cluster(data, 2, **GROWTH, **options)
    design, log_joint = np.vander(TIMES - options.get("time_origin", 0), 2, True), []
    for cluster in range(2):
        x = get_estimates(result, cluster)
        covariance = x.get("intercept_slope_covariance", 0)
        effects = [[x["intercept_variance"], covariance], [covariance, x["slope_variance"]]]
        matrix = design @ effects @ design.T + np.eye(5) * x.filter(like="noise_variance").values
        mean = design @ x[["intercept", "time"]].values
        log_joint.append([np.log(x["share"])] * len(data))
        for i, y in enumerate(data.values[..., 0]):
            rows = ~np.isnan(y)
            distribution = stats.multivariate_normal(mean[rows], matrix[rows][:, rows])
            log_joint[-1][i] += distribution.logpdf(y[rows])
    assert result.log_likelihood == pytest.approx(logsumexp(log_joint, axis=0).sum(), abs=1e-4)
    assert len(result.parameters) == result.models[2].n_parameters + 1  # the shares sum to 1


@pytest.mark.parametrize(
    ("options", "formula", "random_formula"),
    [
        ({"means": "piecewise", "knots": [2]}, "time + I((time - 2) * (time > 2))", "time"),
        (
            {"means": "piecewise", "knots": 2, "correlation": "piecewise_growth"},
            "time + I((time - 2) * (time > 2))",
            "time + I((time - 2) * (time > 2))",
        ),
        ({"means": "spline", "knots": [1.5]}, "cr(time, knots=[1.5]) - 1", "time"),
        (
            {"time_transform": "sqrt", "time_origin": 4, "adjust": "x:time"},
            "I(time**0.5 - 2) + x:I(time**0.5 - 2)",
            "I(time**0.5 - 2)",
        ),
    ],
)
def test_time_options_match_statsmodels(options, formula, random_formula):
    data = simulate_growth(distance=0)
    if "correlation" in options:
        data += np.random.default_rng(1).normal(size=(150, 1, 1)) * abs(TIMES[:, None] - 2) / 2
    result = lc.cluster(data, 1, **GROWTH | options)
    model = smf.mixedlm(f"y ~ {formula}", convert_to_table(data), random_formula, groups="subject")
    expected = model.fit(reml=False)
    assert result.log_likelihood == pytest.approx(expected.llf, abs=0.01)
    assert_allclose(result.means["time"], TIMES)
    actual, coefficients = get_estimates(result).values, expected.fe_params.values
    if options.get("means") == "piecewise":
        coefficients = coefficients + np.array([0, 0, coefficients[1]])
    if options.get("means") != "spline":
        assert_allclose(actual[:3], coefficients, atol=2e-3)


def test_time_origin_moves_the_coefficients_but_not_the_fit():
    data = simulate_growth()
    options = GROWTH | {"means": "free", "method": "mixture"}
    at_zero, at_four = (lc.cluster(data, 1, **options, time_origin=x) for x in (0, 4))
    assert at_zero.log_likelihood == pytest.approx(at_four.log_likelihood)
    x = get_estimates(at_zero)
    expected = x["intercept_variance"] + 8 * x["intercept_slope_covariance"]
    expected += 16 * x["slope_variance"]
    assert get_estimates(at_four)["intercept_variance"] == pytest.approx(expected)


def test_robust_errors_match_statsmodels():
    data = simulate_growth()
    options = GROWTH | {"correlation": "independence", "standard_errors": "robust"}
    table = convert_to_table(data)
    settings = {"groups": table["subject"], "use_correction": False}
    expected = smf.ols("y ~ time", table).fit(cov_type="cluster", cov_kwds=settings).bse
    actual = get_estimates(lc.cluster(data, 1, **options), column="standard_error")
    assert_allclose(actual[:2], expected * np.sqrt(150 / 149), rtol=1e-3)


def test_lmr_test_rejects_only_too_few_clusters():
    options = GROWTH | {"residual_variance": "by_time", "adjust": "x:time", "criteria": "lmr"}
    criteria = lc.cluster(simulate_growth(), [1, 2, 3], **options).criteria
    expected = 2 * criteria["log_likelihood"].diff() / (1 + 1 / (3 * np.log(150)))
    assert_allclose(criteria["lmr"], expected, atol=1e-6)
    assert criteria["lmr_p"][2] < 0.001 < 0.01 < criteria["lmr_p"][3]
    alone = lc.cluster(simulate_growth(), 2, **options)
    assert alone.criteria["lmr"][2] == pytest.approx(criteria["lmr"][2], abs=0.01)
    assert "LMR p" in lc.tables(alone)["fit"]


def test_tail_of_a_sum_of_chi_squares(rng):
    assert compute_chi_square_sum_tail(15, np.full(3, 2.0)) == pytest.approx(stats.chi2.sf(7.5, 3))
    weights = np.array([5, 1, -2, 0.1])
    draws = rng.chisquare(1, (200_000, 4)) @ weights
    for x in (-1, 0.3, 12):
        assert compute_chi_square_sum_tail(x, weights) == pytest.approx(
            (draws > x).mean(), abs=3e-3
        )


@pytest.mark.parametrize("transform", ["beta", "spline"])
def test_transformation_straightens_a_skewed_outcome(transform):
    latent = simulate_growth(300, distance=0)
    data = 50 * stats.norm.cdf(latent / 4 - 0.7) + 0 * latent
    options = GROWTH | {"residual_variance": "by_time"}
    result = lc.cluster(data, 1, **options, transform=transform)
    values, transformed = lc.plot.transformation(result).lines[1].get_data()
    is_central = (values > 1) & (values < 40)
    expected = stats.norm.ppf(values[is_central] / 50)
    assert np.corrcoef(transformed[is_central], expected)[0, 1] > 0.998
    assert result.log_likelihood > lc.cluster(data, 1, **options).log_likelihood + 30
    assert_allclose(result.means[0], data.mean("subject"), rtol=0.06)
    beyond_range = result.predict(data[:3] + 60)["probabilities"]
    assert_allclose(beyond_range, 1)


def test_model_only_file_has_no_subjects_value_as_a_node(tmp_path):
    data = np.exp(simulate_growth(distance=0) / 8)
    result = lc.cluster(data, 1, **GROWTH, transform="spline")
    assert result.specification.transform_nodes[0][-1] == data.max()
    with pytest.warns(UserWarning, match="withheld"):
        lc.save(result, tmp_path / "model.nc", data=False)
    (nodes,) = lc.load(tmp_path / "model.nc").specification.transform_nodes
    assert not np.isin(nodes, data).any()


def test_beta_family_matches_statsmodels():
    from statsmodels.othermod.betareg import BetaModel

    data = lc.simulate(80, means=[lambda t: t / 4 - 1], time=TIMES, family="beta")
    options = GROWTH | {"correlation": "independence", "family": "beta"}
    expected = BetaModel.from_formula("y ~ time", convert_to_table(data)).fit(disp=False)
    result = lc.cluster(100 * data, 1, **options, bounds=(0, 100))
    assert result.log_likelihood == pytest.approx(expected.llf - 400 * np.log(100), abs=1e-3)
    assert_allclose(
        get_estimates(result), [*expected.params[:2], np.exp(expected.params.iloc[2])], 2e-3
    )


def simulate_dual_study(n=300, seed=0):
    """Three groups of `anti` and two of `read`, which never combine as groups 2 and 1."""
    rng = np.random.default_rng(seed)
    anti, read = np.divmod(rng.choice(6, n, p=[0.4, 0.1, 0.1, 0.2, 0.2, 0]), 2)
    means = np.stack([np.outer(anti, 3 + TIMES / 2), np.outer(read, TIMES**2 / 4 + 2)], axis=-1)
    data = lc.as_trajectories(means + rng.normal(size=means.shape), time=TIMES)
    return data.assign_coords(variable=["anti", "read"]), anti, read


def test_dual_model_recovers_each_variables_groups():
    data, anti, read = simulate_dual_study()
    degree = {"anti": 1, "read": [0, 2]}
    result = lc.cluster(data, {"anti": 3, "read": 2}, degree=degree, n_init=3)
    assert result.models[6].n_parameters == 3 * 2 + 4 + 2 + 5
    table, shares = result.to_dataframe(), result.joint_shares
    assert (table["anti_group"] == anti).all()
    assert (table["read_group"] == read).all()
    counts = pd.crosstab(anti, read).to_numpy()
    assert_allclose(shares["share"], counts.ravel() / 300, atol=1e-3)
    conditional = counts / counts.sum(axis=1, keepdims=True)
    assert_allclose(shares["given_anti"], conditional.ravel(), atol=1e-3)
    binomial_errors = np.sqrt(conditional * (1 - conditional) / counts.sum(axis=1, keepdims=True))
    assert_allclose(shares["given_anti_standard_error"][:4], binomial_errors.ravel()[:4], 0.01)
    assert shares["standard_error"].isna().tolist() == [False] * 5 + [True]
    slopes = result.parameters.query("variable == 'anti' and term == 'time'")
    assert_allclose(slopes["estimate"], slopes["cluster"].astype(float) / 2, atol=0.1)
    assert [len(ax.get_legend().texts) for ax in lc.plot.means(result)] == [3, 2]
    assert result.get_arguments()["degree"] == degree
    assert len(lc.tables(result)["joint_shares"]) == 6


def test_degrees_by_variable_follow_their_clusters():
    data, anti, _ = simulate_dual_study()
    data = data[anti == 0]
    degree = {"anti": 0, "read": [0, 2]}
    result = lc.cluster(data, degree=degree, correlation="independence", n_init=3)
    counts = result.parameters.query("part == 'mean'").groupby(["variable", "cluster"]).size()
    assert counts.tolist() == [1, 1, 1, 3]


def test_latent_process_recovers_the_loadings(rng):
    process = np.polynomial.polynomial.polyval(
        TIMES, rng.normal([[2], [0.5]], [[1], [0.3]], (2, 300))
    )
    values = [10, 0, -5] + process[..., None] * [1, 2, -0.5] + rng.normal(size=(300, 5, 3))
    result = lc.cluster(lc.as_trajectories(values, time=TIMES), 1, **GROWTH, latent_process=True)
    estimates = get_estimates(result)
    assert result.models[1].n_parameters == 2 + 3 + 3 + 4
    assert_allclose(estimates["process_loading"], [2, -0.5], atol=0.06)
    assert_allclose(estimates["process_intercept"], [-20, 0], atol=0.8)
    assert_allclose(result.means[0], values.mean(axis=0), atol=0.2)


def test_two_random_effects_of_a_discrete_model_are_integrated_exactly(rng):
    latent = rng.normal([[0], [0.2]], [[1.5], [0.5]], (2, 150)).T @ [TIMES**0, TIMES]
    answers = (rng.logistic(latent) > 0).astype(float)
    result = lc.cluster(lc.as_trajectories(answers, time=TIMES), 1, **GROWTH, family="binary")
    x = get_estimates(result)
    covariance = x["intercept_slope_covariance"]
    root = np.linalg.cholesky(
        [[x["intercept_variance"], covariance], [covariance, x["slope_variance"]]]
    )
    grid = np.mgrid[-6:6:61j, -6:6:61j].reshape(2, -1).T
    z = (x[["intercept", "time"]].values + grid @ root.T) @ [TIMES**0, TIMES]
    log_p = answers @ z.T - np.logaddexp(0, z).sum(axis=1) + stats.norm.logpdf(grid).sum(axis=1)
    assert result.log_likelihood == pytest.approx(
        (logsumexp(log_p, 1) + np.log(0.04)).sum(), abs=0.02
    )


def test_a_converged_fit_is_a_maximum():
    options = GROWTH | {"correlation": "ar1", "variance": "by_time"}
    result = lc.cluster(simulate_growth(80, distance=2), 3, **options)
    mixture, (block,) = result.models[3].mixture, result.build_study().blocks

    def compute_loss(vector):
        return -mixture.with_vector(vector).e_step(block).memberships.log_likelihoods.sum()

    optimum = minimize(compute_loss, mixture.parameter_vector, options={"maxiter": 25})
    assert result.converged
    assert -optimum.fun < result.log_likelihood + 0.01


@pytest.mark.parametrize(
    "options",
    [
        {"correlation": "growth", "variance": "by_time"},
        {"correlation": "unstructured"},
        {"correlation": "factor", "factors": (2, 3)},
        {"correlation": "ar1", "continuum": 2},
        {"correlation": "ar1", "between_variables": "components"},
        {"correlation": "growth", "transform": "spline", "latent_process": True},
    ],
)
def test_the_table_determines_every_parameter(options):
    values = np.concatenate([simulate_growth(60, seed=seed) for seed in (0, 1)], axis=2)
    data = lc.as_trajectories(values @ [[1, 0.5], [0, 1]], time=TIMES)
    mixture = lc.cluster(data, 1, **GROWTH | options).models[1].mixture
    jacobian = compute_mixture_jacobian(mixture, get_estimate_values)
    assert np.linalg.matrix_rank(jacobian, 1e-6) == mixture.n_parameters


@pytest.mark.parametrize(
    ("options", "note"),
    [
        ({"residual_variance": "by_time"}, "residual variance of y1 at time 0 has collapsed"),
        ({"correlation": "quadratic_growth"}, "have a singular covariance"),
    ],
)
def test_a_variance_at_its_bound_gives_a_finite_fit_and_a_note(options, note, rng):
    values = rng.normal(size=(60, 1)) * TIMES + rng.normal(size=(60, 5))
    if "residual_variance" in options:
        values[:, 0] = 0
    result = lc.cluster(lc.as_trajectories(values, time=TIMES), 1, **GROWTH | options)
    assert np.isfinite(result.log_likelihood)
    assert any(note in text for text in result.notes)
    assert result.parameters["on_bound"].any()


@pytest.mark.parametrize(
    ("k", "options", "message"),
    [
        (2, {"means": "piecewise", "knots": [7]}, "between the first and last times, 0 and 6"),
        (2, {"means": "piecewise", "knots": [2.2, 2.4, 2.6]}, "too few visit times"),
        (2, {"means": "piecewise", "knots": [3, 2]}, "increasing"),
        (2, {"means": "piecewise"}, "needs the times"),
        (2, {"knots": [2]}, "knots.* needs means='piecewise'"),
        (2, {"correlation": "piecewise_growth"}, "takes its pieces"),
        (2, {"random_covariance": "diagonal", "correlation": "independence"}, "needs random eff"),
        (2, {"random_covariance": "by_cluster", "scales": "separate"}, "already gives"),
        (2, {"transform": "spline", "transform_nodes": [0, 1]}, "must span the values"),
        (2, {"transform": "beta", "errors": "t_noise"}, "Leave out errors"),
        (2, {"transform": "beta", "family": "beta", "bounds": (-50, 50)}, "needs a normal"),
        (2, {"transform_nodes": 4}, "needs a transform"),
        (2, {"family": "beta"}, "strictly between its bounds, 0 and 1"),
        (2, {"latent_process": True}, "needs several variables"),
        (2, {"criteria": "lmr", "method": "kmeans"}, "compares likelihoods"),
        (2, {"time_transform": "sqrt", "time_origin": -1}, "time_origin of 0 or more"),
        ({"y1": 2}, {}, "needs several variables"),
        ({"y1": 2, "pain": 2}, {}, "k.* names 'pain'"),
    ],
)
def test_impossible_models_are_refused(k, options, message):
    with pytest.raises(lc.InputError, match=message):
        lc.cluster(simulate_growth(), k, **options)


def test_times_that_cannot_be_transformed_are_refused():
    with pytest.raises(lc.InputError, match="times of 0 or more; got -2"):
        lc.cluster(simulate_growth().assign_coords(time=TIMES - 2), 1, time_transform="log1p")


def test_oversized_models_are_refused():
    data = lc.as_trajectories(np.random.default_rng(0).normal(size=(40, 200)))
    with pytest.raises(lc.InputError, match=r"^knots= takes at most 20 increasing values\.$"):
        lc.cluster(data, 2, means="piecewise", knots=range(1, 100))
    options = {"means": "polynomial", "correlation": "growth", "scales": "dispersion"}
    with pytest.raises(lc.InputError, match="parameters, and the limit is 5,000"):
        lc.cluster(data, 30, residual_variance="by_time", **options)
