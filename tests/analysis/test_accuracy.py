import matplotlib.pyplot as plt
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.duration.survfunc import CumIncidenceRight

import longclust as lc
from longclust.analysis.estimates import SamplingDesign
from longclust.analysis.survival.censoring_weights import CensoringWeights


def compute_slow_scores(times, status, risks, horizon, weights):
    """The AUC and Brier score of cause 1, from their definitions."""
    is_censored, inverse_weights = (status == 0) & (times < horizon), weights.copy()
    for time in np.unique(times[is_censored]):
        is_lost = is_censored & (times == time)
        fraction = weights[is_lost].sum() / weights[is_lost | (times > time)].sum()
        inverse_weights[times > time] /= 1 - fraction
    inverse_weights[is_censored] = 0
    is_case = (status == 1) & (times <= horizon)
    pair_weights = np.outer(inverse_weights[is_case], inverse_weights[~is_case])
    concordance = (np.sign(risks[is_case, None] - risks[~is_case]) + 1) / 2
    brier = inverse_weights @ (is_case - risks) ** 2 / weights.sum()
    return np.array([np.average(concordance, weights=pair_weights), brier])


@given(st.integers(0, 10**6))
@settings(max_examples=10, deadline=None, derandomize=True)
def test_scores_and_errors_match_their_definitions(seed):
    rng = np.random.default_rng(seed)
    times, status = rng.integers(1, 9, 60).astype(float), rng.integers(3, size=60)
    risks, weights, units = rng.random(60).round(1), rng.uniform(0.5, 2, 60), np.arange(60) // 3
    estimator = CensoringWeights(times, status, 6, SamplingDesign(weights, units))
    is_case = (status == 1) & (times <= 6)
    scores = estimator.estimate_auc(risks, is_case), estimator.estimate_mean((is_case - risks) ** 2)
    expected = compute_slow_scores(times, status, risks, 6, weights)
    changes = [
        compute_slow_scores(times, status, risks, 6, weights * (1 + 1e-7 * (units == unit)))
        - expected
        for unit in range(20)
    ]
    np.testing.assert_allclose(np.array(scores)[:, 0], expected, atol=1e-12)
    np.testing.assert_allclose(np.array(scores)[:, 1], np.linalg.norm(changes, axis=0) / 1e-7, 1e-4)


def select_at_risk(data, landmark=3):
    return data[(data["years"] > landmark) & (data["entry"] <= landmark)]


@pytest.mark.parametrize("method", ["joint", "corrected", "as assigned"])
def test_accuracy_is_of_the_risks_from_the_visits_up_to_the_landmark(
    survivals, followed_data, method
):
    survival, data = survivals[method], select_at_risk(followed_data)
    row = survival.accuracy([7, 12], landmark=3).loc[12, "1"]
    weights = data["weight"].values if method == "joint" else np.ones(len(data))
    risks = survival.risk(data[:, :4], 12)["risk_1"].to_numpy()
    expected = compute_slow_scores(data["years"].values, data["status"].values, risks, 12, weights)
    np.testing.assert_allclose([row["auc"], row["brier"]], expected, atol=1e-9)
    assert row["auc_low"] < row["auc"] < row["auc_high"] and row["brier"] < row["null_brier"]
    assert (row["at_risk"], row["sample"]) == (len(data), "apparent")
    assert row["excluded"] == (followed_data["entry"] > 3).sum()
    assert survival.accuracy()["auc"].between(0, 1).all()


def test_calibration_compares_groups_with_the_aalen_johansen_estimate(survivals, followed_data):
    survival, data = survivals["corrected"], select_at_risk(followed_data)[:180]
    table = survival.calibration(12, data, n_groups=3).loc["2"]
    risks = survival.risk(data[:, :4], 12)["risk_2"].to_numpy()
    for rows, row in zip(np.split(np.argsort(risks), 3), table.itertuples(), strict=True):
        curve = CumIncidenceRight(data["years"].values[rows], data["status"].values[rows])
        assert row.observed == pytest.approx(curve.cinc[1][curve.times <= 12][-1])
        assert row.predicted == pytest.approx(risks[rows].mean())
        assert row.low < row.observed < row.high and row.sample == "new"
    panel = lc.plot.calibration(survival, 12, new=data, n_groups=3)[1]
    np.testing.assert_allclose(panel.lines[1].get_xydata(), table[["predicted", "observed"]])
    assert panel.get_title("left") == "Event: status = 2"
    plt.close(panel.figure)


def test_follow_up_that_ends_before_the_horizon_gives_no_estimate(survivals, followed_data):
    data = followed_data.assign_coords(
        years=followed_data["years"].clip(max=8),
        status=followed_data["status"] * (followed_data["years"] < 8),
    )
    table = survivals["joint"].accuracy([8, 9], data.drop_vars("weight"))
    assert table[["auc", "brier"]].isna().all(axis=1).tolist() == [False, False, True, True]
    assert survivals["joint"].calibration(9, data)["observed"].isna().all()


def test_invalid_arguments_raise(survivals, followed_data):
    for arguments, message in [
        ({"horizon": 2}, "outside the follow-up"),
        ({"horizon": [6, 7]}, "must be one time"),
        ({"landmark": 1}, "landmark=1 is outside"),
        ({"n_groups": 0}, "n_groups"),
        ({"new": followed_data.drop_vars("years")}, "no column 'years'"),
        ({"new": followed_data[followed_data["years"] < 3]}, "No subject is at risk"),
    ]:
        with pytest.raises(lc.InputError, match=message):
            survivals["corrected"].calibration(**arguments)
