import numpy as np
import pandas as pd
import pytest
from scipy import stats

import longclust as lc
from longclust.analysis.attrition import compare_attrition


def test_p_values_equal_scipy(rng):
    values, age, site = rng.normal(size=(60, 3)), rng.normal(50, 9, 60), rng.choice([*"abc"], 60)
    is_lost = age + rng.normal(0, 9, 60) > 55
    values[is_lost, -1], age[0] = np.nan, np.nan
    data = lc.as_trajectories(values).assign_coords(age=("subject", age), site=("subject", site))
    attrition = compare_attrition(data, ["age", "site"])
    expected = [
        stats.ttest_ind(x[is_lost], x[~is_lost], equal_var=False, nan_policy="omit").pvalue
        for x in (values[:, 0], age)
    ]
    expected += [stats.chi2_contingency(pd.crosstab(is_lost, site)).pvalue] * 3
    np.testing.assert_allclose(attrition.table["p"], expected)
    assert attrition.table["lost_mean"][1] == pytest.approx(np.nanmean(age[is_lost]))


def test_the_rule_follows_the_pattern_of_visits(rng):
    values = rng.normal(size=(10, 3))
    assert compare_attrition(lc.as_trajectories(values)) is None
    times = np.arange(3) * np.linspace(1, 2, 10)[:, None]
    attrition = compare_attrition(lc.as_trajectories(values, time=times))
    assert attrition.rule == "short_follow_up" and attrition.is_lost.tolist() == [1] * 5 + [0] * 5
    values[:3, 1] = np.nan
    assert compare_attrition(lc.as_trajectories(values)).rule == "missed_any_visit"
