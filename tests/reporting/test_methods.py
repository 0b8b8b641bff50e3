"""The methods, notes and tables agree with the analysis."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import longclust as lc
from longclust.reporting.cluster_tables import build_fit_table
from longclust.reporting.methods import describe_methods, find_references
from longclust.reporting.request import ReportRequest
from longclust.results.summary import find_preferred_ks
from longclust.tabular.preparation_steps import STEPS_ATTR

LINEAR = {"means": "polynomial", "degree": 1, "correlation": "independence", "n_init": 2}
NOTHING_IMPUTED = "All observed values were used and none was imputed."


def get_methods_text(result):
    return " ".join(describe_methods(ReportRequest(result)))


def fit_kmeans(data, **options):
    return lc.cluster(data, 2, correlation=None, n_init=2, **options)


def set_scores(result, name, scores):
    dataset = result.dataset.compute().copy(deep=True)
    dataset["criteria"].loc[{"criterion": name}] = scores
    return replace(result, dataset=dataset)


@pytest.fixture(scope="module")
def data():
    """Three groups of 30, 20 and 10 subjects, with curved, constant and linear means."""
    rng, time = np.random.default_rng(0), np.arange(5)
    means = np.repeat([20 + time**2, 0 * time, 8 + time], [30, 20, 10], axis=0)
    return lc.as_trajectories(means + rng.normal(size=(60, 5))).assign_coords(
        variable=["y"],
        age=("subject", rng.normal(size=60)),
        weight=("subject", np.append(0, rng.uniform(500, 1500, 59))),
    )


@pytest.fixture(scope="module")
def incomplete_data(data):
    """Three interior gaps, and two subjects who lack their last three visits."""
    data = data.copy()
    data[:3, 2] = data[3:5, 2:] = np.nan
    return data


@pytest.fixture(scope="module")
def weighted_result(data):
    return lc.cluster(data, [1, 2, 3], weights="weight", **LINEAR)


def test_each_imputation_is_stated_after_loading(incomplete_data, tmp_path):
    imputed = lc.impute(lc.impute(incomplete_data, "linear", ends="missing"), "locf")
    lc.save(fit_kmeans(imputed), tmp_path / "result.nc")
    text = get_methods_text(lc.load(tmp_path / "result.nc"))
    assert "linear interpolation (3 values)" in text and "forward (6 values)" in text
    assert "none was imputed" not in text and "No value was imputed" not in text


def test_imputation_that_filled_no_clustered_value_is_not_stated(data, incomplete_data):
    bivariate = xr.concat([data, incomplete_data.assign_coords(variable=["z"])], "variable")
    assert NOTHING_IMPUTED in get_methods_text(fit_kmeans(lc.impute(bivariate).sel(variable=["y"])))
    renamed_subset = lc.impute(incomplete_data).assign_coords(variable=["score"])[:50]
    text = get_methods_text(fit_kmeans(renamed_subset))
    assert "(9 values)" in text and "predate the selection" in text


def test_imputation_is_stated_without_subject_data(incomplete_data, tmp_path):
    lc.save(fit_kmeans(lc.impute(incomplete_data, "locf")), tmp_path / "model.nc", data=False)
    assert "forward (9 values)" in get_methods_text(lc.load(tmp_path / "model.nc"))


@pytest.mark.parametrize(
    ("changes", "options", "expected"),
    [
        ({}, {"repeats": "first"}, "only the first was used (2 visits)"),
        ({}, {"repeats": "mean"}, "averaged (2 visits)"),
        ({"time": np.nan}, {}, "no time were excluded (2 values)"),
        ({"time": 5, "DTYPE": "LOCF"}, {"where": {"DTYPE": ["", "LOCF"]}}, "observed (2 values)"),
    ],
)
def test_reading_steps_are_stated(data, changes, options, expected):
    table = lc.to_long(data)
    table = pd.concat([table, table[:10:5].assign(**changes)], ignore_index=True)
    loaded = lc.from_long(table, subject="subject", time="time", variables="y", **options)
    text = get_methods_text(fit_kmeans(loaded))
    assert expected in text
    assert (NOTHING_IMPUTED in text) == (options.get("repeats") == "mean")


def test_imputation_is_not_mentioned_without_recorded_steps(data):
    result = fit_kmeans(data)
    del result.dataset.attrs[STEPS_ATTR]
    assert "imputed" not in get_methods_text(result)


def test_exclusions_are_counted(data, incomplete_data, weighted_result):
    aligned = lc.align_visits(data, [0, 2, 4], window=0.5)
    cases = {
        "fewer than 3 visits were excluded (n = 2)": fit_kmeans(incomplete_data, min_visits=3),
        "discarded 120 values": fit_kmeans(aligned),
        "profile was undefined were excluded (n = 5)": fit_kmeans(
            data.where((data["time"] > 0) | (data["subject"] >= 5)),
            profile="change",
        ),
        "weight 0 were classified, but excluded from estimation (n = 1)": weighted_result,
    }
    for expected, result in cases.items():
        text = get_methods_text(result)
        assert expected in text and NOTHING_IMPUTED not in text
    assert NOTHING_IMPUTED in get_methods_text(fit_kmeans(incomplete_data, min_visits=2))


def test_weighted_criteria_share_one_scale(data, weighted_result):
    normalized = data.assign_coords(weight=data["weight"] / data["weight"].mean())
    expected = lc.cluster(normalized, 1, weights="weight", **LINEAR).log_likelihood
    table = build_fit_table(weighted_result)
    values = table.values
    assert values["Log-likelihood"][0] == pytest.approx(expected)
    deviance = -2 * values["Log-likelihood"]
    np.testing.assert_allclose(values["BIC"], deviance + np.log(60) * values["Parameters"])
    assert "mean of 1" in table.note and "mean of 1" in weighted_result.summary()
    assert weighted_result.correlation.log_likelihood == pytest.approx(
        weighted_result.criteria["log_likelihood"][weighted_result.k]
    )


def test_degrees_and_odds_follow_the_order_and_the_reference(data):
    fitted = lc.cluster(data, predictors="age", **LINEAR | {"degree": [0, 1, 2]})
    result = lc.label(fitted, ["low", "middle", "high"], order="rising")
    assert "constant for low, linear for middle and quadratic for high" in get_methods_text(result)
    assert [note[-8:] for note in result.notes if "degrees" in note] == ["0, 1, 2."]

    def get_slopes(table):
        return table.query("part == 'membership' and term == 'age'").set_index("cluster").estimate

    baseline_slopes = get_slopes(result.parameters)
    expected = {
        "low": -baseline_slopes["high"],
        "middle": baseline_slopes["middle"] - baseline_slopes["high"],
    }
    comparison = lc.compare_clusters(result, ["weight"], reference="high")
    for options in ({"reference": "high"}, {"covariates": comparison}):
        slopes = get_slopes(lc.tables(result, **options)["coefficients"])
        assert slopes.to_dict() == pytest.approx(expected)
    with pytest.raises(lc.InputError, match="reference='top'"):
        lc.tables(result, reference="top")


def test_every_variable_and_the_zero_model_are_described(data):
    rng = np.random.default_rng(1)
    counts = data.copy(data=rng.poisson(5, data.shape) * (rng.random(data.shape) > 0.3))
    bivariate = xr.concat([data, counts.assign_coords(variable=["falls"])], "variable")
    result = lc.cluster(bivariate, 2, family={"falls": "zip"}, zero_degree=1, **LINEAR)
    text = get_methods_text(result)
    assert "y was taken to be normal" in text and "falls was taken to be zero-inflated" in text
    assert "structural zero were linear in time and common to all clusters" in text
    assert any("multi-trajectory" in source for source in find_references([text]))
    assert "The outcomes were y and falls." in get_methods_text(fit_kmeans(bivariate))


def test_a_lower_score_without_distinct_groups_is_explained():
    result = lc.cluster(lc.simulate(60, means=[0], time=range(4)), [1, 2, 3], n_init=2)
    assert result.finding == "one" and "No solution improved" in get_methods_text(result)
    text = get_methods_text(set_scores(result, "evidence", [1000, 980, 942]))
    assert "lowest at k = 3, 58 below" in text and "No solution improved" not in text


def test_no_criterion_prefers_an_empty_cluster():
    values = np.random.default_rng(1).random((80, 4)) < np.repeat([0.2, 0.7], 40)[:, None]
    options = LINEAR | {"degree": 0, "family": "binary", "criterion": "davies_bouldin"}
    result = lc.cluster(values.astype(float), range(1, 7), **options)
    empty_ks = [k for k in result.models if len(np.unique(result.select(k).labels)) < k]
    assert empty_ks and result.empty_ks == empty_ks
    assert not {result.k, *find_preferred_ks(result).values()} & {*empty_ks}


def test_notes_on_the_fit_follow_the_selected_k():
    values = np.repeat([[0, 0, 0, 0], [1, 0, 1, 1], [1, 1, 0, 1], [1, 1, 1, 0]], [40, 9, 9, 9], 0)
    result = lc.cluster(values, [1, 2], family="binary", **LINEAR)
    has_note = {k: "separation" in " ".join(result.select(k).notes) for k in (1, 2)}
    assert has_note == {1: False, 2: True}
