import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import cross_val_score

import longclust as lc

CLUSTERERS = [lc.HardCMeans, lc.FuzzyCMeans, lc.KernelFuzzyCMeans]


@pytest.mark.parametrize("estimator", CLUSTERERS)
def test_trajectories_keep_input_order(estimator, graded_trajectories):
    original = graded_trajectories.copy()
    model = estimator().fit(graded_trajectories.transpose("time", "variable", "subject"))
    assert adjusted_rand_score(model.labels_, graded_trajectories["grade"]) == 1
    assert model.feature_names_in_[:3].tolist() == ["pain@0", "sleep@0", "pain@2"]
    assert_array_equal(model.labels_, estimator().fit(graded_trajectories.values).labels_)
    assert_array_equal(model.labels_, model.predict(graded_trajectories.to_dataset("variable")))
    assert graded_trajectories.identical(original)


def test_grades_are_matched_to_subjects(graded_trajectories):
    grade = graded_trajectories["grade"]
    expected = lc.OrdinalLDA().fit(graded_trajectories.values, grade.values).coef_
    for y in [grade.values, grade, grade.sortby("subject"), grade.to_series().sort_index()]:
        model = lc.OrdinalLDA().fit(graded_trajectories, y)
        assert_allclose(model.coef_, expected)
        assert model.score(graded_trajectories, y) == 1
    assert cross_val_score(lc.OrdinalLDA(), graded_trajectories, grade.values, cv=3).min() == 1
    with pytest.raises(lc.InputError, match="lacks subject s00"):
        lc.OrdinalLDA().fit(graded_trajectories, grade.to_series().rename({"s00": "other"}))


def test_predict_rejects_different_times(graded_trajectories):
    model = lc.OrdinalLDA().fit(graded_trajectories, graded_trajectories["grade"])
    with pytest.raises(lc.InputError, match="pain@13"):
        model.predict(graded_trajectories.assign_coords(time=[0, 2, 6, 13]))


@pytest.mark.parametrize("estimator", [*CLUSTERERS, lc.OrdinalLDA])
def test_errors_identify_invalid_cells(estimator, graded_trajectories):
    y = graded_trajectories["grade"].values
    with_nan = graded_trajectories.copy()
    with_nan.loc["s07", 6, "sleep"] = np.nan
    table = pd.DataFrame(graded_trajectories.values[:, 0], columns=["a", "b"])
    irregular_times = np.arange(240.0).reshape(60, 4)
    for X, message in [
        (with_nan, r"s07, column sleep@6.*lc\.impute"),
        (np.ma.masked_less(graded_trajectories.values, 0), "missing value"),
        (lc.as_trajectories(graded_trajectories.values, time=irregular_times), "align_visits"),
        (table.assign(b=np.inf), "inf at row 0, column b"),
        (table.assign(b=1e200), "limit"),
        (table * 1e-200, "smaller units"),
        (table.rename(columns={"a": 0}), "column names"),
        (table.assign(arm="placebo"), "'arm' holds 'placebo'"),
        (table.assign(day=pd.Timestamp("2020-01-01")), "'day' holds"),
    ]:
        with pytest.raises(lc.InputError, match=message):
            estimator().fit(X, y)
