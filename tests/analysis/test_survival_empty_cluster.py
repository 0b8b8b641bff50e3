"""Clusters that are in no risk set have no estimate, and do not change the other estimates."""

import numpy as np
import pytest
from scipy import optimize, stats

import longclust as lc

EVENT = lc.Event("years", "died")


def build_cohort(early_groups, early_time=1.5, early_status=1):
    """Three groups of 50, 30 and 20. Follow-up of `early_groups` ends at `early_time`."""
    data = lc.simulate([50, 30, 20], means=[0, 20, 40], time=range(2), random_state=1)
    group, rng = data["group"].values, np.random.default_rng(0)
    is_early = np.isin(group, early_groups)
    years = np.where(is_early, early_time, 3 + rng.exponential(4 / (1 + group)))
    died = np.where(is_early, early_status, rng.random(100) < 0.8)
    return data.assign_coords(years=("subject", years), died=("subject", died))


def fit_cox_ratio(data, group, reference):
    """The hazard ratio that maximizes the partial likelihood of two groups, without ties."""
    data = data[np.isin(data["group"], [group, reference])]
    x, years = data["group"].values == group, data["years"].values
    events = np.flatnonzero(data["died"].values)

    def compute_loss(beta):
        return sum(np.log(np.exp(beta * x[years >= years[i]]).sum()) - beta * x[i] for i in events)

    return np.exp(optimize.minimize_scalar(compute_loss).x)


@pytest.mark.parametrize(("empty_cluster", "reference", "other_cluster"), [(2, 0, 1), (0, 1, 2)])
def test_a_cluster_that_ends_before_the_landmark_has_no_estimate(
    empty_cluster, reference, other_cluster
):
    data = build_cohort([empty_cluster])
    survival = lc.survival(lc.cluster(data, 3, method="mixture", n_init=1), EVENT, landmark=2)
    ratios = survival.hazard_ratios.set_index("cluster")
    assert survival.method == "corrected" and (ratios["against"] == reference).all()
    assert ratios.loc[empty_cluster, ["estimate", "low", "high", "p", "uncorrected"]].isna().all()
    expected = fit_cox_ratio(data, other_cluster, reference)
    assert ratios.loc[other_cluster, "estimate"] == pytest.approx(expected, rel=1e-3)
    assert survival.tests.iloc[0][["df", "p"]].tolist() == pytest.approx(
        [1, ratios["p"][other_cluster]]
    )
    assert (
        survival.risk(data, 5)["risk"].isna().tolist()
        == (data["group"] == empty_cluster).values.tolist()
    )
    assert "nobody at risk" in str(survival) and "nan" not in str(survival).lower()


def test_an_empty_reference_leaves_only_the_overall_test(tmp_path):
    result = lc.cluster(build_cohort([2]), 3, method="mixture", n_init=1)
    survival = lc.survival(result, EVENT, landmark=2, reference=2)
    assert survival.hazard_ratios["estimate"].isna().all()
    assert survival.tests.equals(lc.survival(result, EVENT, landmark=2).tests)
    lc.save(survival, tmp_path / "survival.nc", data=False)
    assert (
        lc.load(tmp_path / "survival.nc").risk(result.data, 5).equals(survival.risk(result.data, 5))
    )


def test_clusters_censored_before_every_event_leave_nothing_to_test():
    result = lc.cluster(build_cohort([1, 2], early_status=0), 3, method="mixture", n_init=1)
    survival = lc.survival(result, EVENT)
    assert survival.hazard_ratios["estimate"].isna().all()
    assert survival.tests["df"].item() == 0 and survival.tests["p"].isna().all()


def test_intervals_use_the_degrees_of_freedom_of_the_sampling_units():
    data = build_cohort([]).assign_coords(site=("subject", np.arange(100) % 3))
    result = lc.cluster(data, 3, method="kmeans", sampling_unit="site", n_init=1)
    survival, quantile = lc.survival(result, EVENT), stats.t.ppf(0.975, 2)
    assert "only 3 sampling units" in " ".join(survival.notes)
    ratio = survival.hazard_ratios.iloc[0]
    error = np.log(ratio["high"] / ratio["estimate"]) / quantile
    assert ratio["p"] == pytest.approx(2 * stats.t.sf(abs(np.log(ratio["estimate"])) / error, 2))
    # Wilson's limit solves (estimate - limit)^2 = t^2 limit (1 - limit) / n.
    row = survival.curves[survival.curves["survival"].between(0.4, 0.6)].iloc[0]
    size = row["survival"] * (1 - row["survival"]) / row["standard_error"] ** 2
    distance = (row["survival"] - row["low"]) / np.sqrt(row["low"] * (1 - row["low"]) / size)
    assert distance == pytest.approx(quantile)
