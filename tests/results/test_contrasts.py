"""Means at covariate values, the covariance of the estimates and Wald tests."""

import numpy as np
import pytest
from matplotlib import pyplot as plt
from scipy import special, stats

import longclust as lc

TIMES = np.arange(2.0, 7)
LINEAR = {"means": "polynomial", "degree": 1, "n_init": 2, "scales": "equal"}


@pytest.fixture(scope="module")
def result():
    rng = np.random.default_rng(0)
    drug, age = rng.integers(2, size=150), rng.normal(50, 5, 150)
    group = rng.choice(3, 150, p=[0.5, 0.3, 0.2])
    values = np.outer(3 * group + 0.2 * drug, TIMES) + rng.normal(size=(150, 5))
    columns = {"drug": drug, "age": age, "site": rng.choice(["a", "b"], 150)}
    data = lc.as_trajectories(values, time=TIMES)
    data = data.assign_coords({name: ("subject", column) for name, column in columns.items()})
    options = {"adjust": ["age", "site", "site:age"], "adjust_by_cluster": "drug:time"}
    return lc.cluster(data, 3, correlation="independence", predictors="age", **options, **LINEAR)


def find_rows(result, term, part=("mean", "adjust")):
    table = result.parameters
    return table.index[(table["term"] == term) & table["part"].isin(part)].tolist()


def test_covariance_matches_the_table(result):
    covariance = result.parameter_covariance.to_numpy()
    np.testing.assert_allclose(covariance.diagonal(), result.parameters["standard_error"] ** 2)
    assert np.linalg.eigvalsh(covariance).min() > -1e-9
    shares = find_rows(result, "share", ["share"])
    np.testing.assert_allclose(covariance[shares].sum(axis=0), 0, atol=1e-8)


def test_means_at_covariates_are_contrasts_of_the_coefficients(result):
    means = result.predict_means([3.5], {"drug": [0, 1], "site": "b"}).sel(drug=1, cluster=1)
    age = result.data["age"].mean().item()
    weights = {"intercept": 1, "time": 3.5, "drug:time": 3.5}
    contrast = {find_rows(result, term)[1]: weight for term, weight in weights.items()}
    weights = {"age": age, "site[b]": 1, "site[b]:age": age}
    contrast |= {find_rows(result, term)[0]: weight for term, weight in weights.items()}
    actual = [means[name].item() for name in ("mean", "standard_error", "low", "high")]
    assert actual == pytest.approx(result.test_contrast(contrast).iloc[:4].tolist(), rel=1e-5)
    np.testing.assert_allclose(result.predict_means()["mean"], result.means)


def test_joint_test_ignores_a_redundant_row(result):
    matrix = np.zeros((3, len(result.parameters)))
    matrix[:, find_rows(result, "drug:time")] = [[-1, 1, 0], [-1, 0, 1], [0, -1, 1]]
    values = matrix[:2] @ result.parameters["estimate"]
    covariance = matrix[:2] @ result.parameter_covariance.to_numpy() @ matrix[:2].T
    statistic = values @ np.linalg.solve(covariance, values)
    p = stats.chi2.sf(statistic, 2)
    assert result.test_contrast(matrix).tolist() == pytest.approx([statistic, 2, p])
    table = result.compare_effects()
    assert table["overall_p"].tolist() == pytest.approx([p] * 3)
    assert table["p"].tolist() == pytest.approx([result.test_contrast(row)["p"] for row in matrix])


def test_slopes_are_at_the_average_covariates(result):
    row, weights = result.compare_slopes().iloc[0], result.data.count("time").values[:, 0]
    drug = np.average(result.data["drug"], weights=weights)
    contrast = dict(zip(find_rows(result, "time"), [-1, 1], strict=False))
    contrast |= dict(zip(find_rows(result, "drug:time"), [-drug, drug], strict=False))
    expected = result.test_contrast(contrast)
    assert (row["cluster"], row["against"], row["start"], row["end"]) == (1, 0, 2, 6)
    assert row[["estimate", "low"]].tolist() == pytest.approx(
        expected[["estimate", "low"]].tolist()
    )


@pytest.mark.parametrize(
    "at", [{"dose": 1}, {"site": "c"}, {"age": "old"}, {"age": []}, {"drug": [1, 1]}, [0, 1]]
)
def test_invalid_covariate_values_are_refused(result, at):
    with pytest.raises(lc.InputError, match=r"^at "):
        result.predict_means(at=at)


@pytest.mark.parametrize("matrix", [[1, -1], {999: 1}, "time", {0: 0}])
def test_invalid_contrasts_are_refused(result, matrix):
    with pytest.raises(lc.InputError, match="contrast needs"):
        result.test_contrast(matrix)


def test_level_probabilities_and_time_origin(rng):
    values = np.searchsorted([0, 2], rng.logistic(0.3 * TIMES, size=(200, 5))) + 1.0
    data = lc.as_trajectories(values, time=TIMES)
    result = lc.cluster(data, 1, family="ordinal", correlation="independence", **LINEAR)
    intercept, slope, threshold = result.parameters["estimate"]
    z = intercept + 4.5 * slope
    expected = np.diff([0, *special.expit([-z, threshold - z]), 1])
    means = result.predict_means(4.5).squeeze()
    np.testing.assert_allclose(means["probability"].sel(level=[1, 2, 3]), expected)
    assert (means["probability_low"] < expected).all()
    assert means["mean"] == pytest.approx(expected @ [1, 2, 3])
    assert result.with_time_origin(4.5).parameters["estimate"][0] == pytest.approx(z)


def test_figure_has_a_panel_with_smooth_curves_for_each_arm(result):
    panels = lc.plot.means(result, at={"drug": [0, 1]}, subjects=False)
    plt.close(panels[0].figure)
    assert [panel.get_title("left") for panel in panels] == ["drug = 0", "drug = 1"]
    x, y = panels[1].lines[2].get_data()
    assert len(x) > 50
    np.testing.assert_allclose(y, result.predict_means(x, {"drug": 1})["mean"][2, :, 0])
    members = result.data[((result.labels == 0) & (result.data["drug"] == 1)).values]
    markers = next(line for line in panels[1].lines if line.get_gid() == "observed")
    np.testing.assert_allclose(markers.get_ydata(), members.mean("subject")[:, 0], atol=1e-6)


def test_oversized_requests_are_refused(result):
    with pytest.raises(lc.InputError, match="1 to 5,000 times"):
        result.predict_means(range(10**12))
    with pytest.raises(lc.InputError, match="1,000,000,000,000 combinations"):
        result.predict_means(at={"age": range(10**12)})
    with pytest.raises(lc.InputError, match="7,500,000 means"):
        result.predict_means(range(5000), at={"age": range(500)})
    with pytest.raises(lc.InputError, match="14,997 slopes"):
        result.compare_slopes(range(5000))
    with pytest.raises(lc.InputError, match="1,001 rows"):
        result.test_contrast(np.ones((1001, len(result.parameters))))
