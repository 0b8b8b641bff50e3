"""With missing_covariates="drop", the fit is that of the subjects who have every covariate."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import longclust as lc

MODEL = {"means": "polynomial", "degree": 1, "correlation": "independence", "n_init": 2}
COVARIATES = {"predictors": "age", "adjust": ["dose", "site"], "weights": "weight"}
DROPPED = [3, 7, 11]
REASON = "a missing covariate"


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    groups, dose = np.arange(90) % 2, rng.normal(size=(90, 4))
    values = 4.0 * groups[:, None] + dose / 2 + rng.normal(size=(90, 4))
    age, weight = rng.normal(size=90) + groups, rng.uniform(1, 2, 90)
    site = rng.choice(["a", "b"], 90).astype(object)
    age[[3, 7]] = dose[[7, 11], 2] = np.nan
    dose[20, 1] = values[20, 1] = np.nan  # not needed at a missed visit
    site[3] = "c"  # a category that no fitted subject has
    by_subject = {"age": age, "site": site, "weight": weight}
    by_subject |= {"end": 3 + rng.exponential(5, 90), "dead": rng.integers(2, size=90)}
    coords = {name: ("subject", column) for name, column in by_subject.items()}
    return lc.as_trajectories(values).assign_coords(coords | {"dose": (("subject", "time"), dose)})


@pytest.fixture(scope="module")
def result(data):
    return lc.cluster(data, 2, missing_covariates="drop", **COVARIATES, **MODEL)


def test_the_default_error_names_the_option(data):
    with pytest.raises(lc.InputError, match=r"age is missing for subject 3.*covariates='drop'"):
        lc.cluster(data, 2, predictors="age")


def test_the_fit_equals_that_of_the_complete_subjects(data, result):
    expected = lc.cluster(data.drop_sel(subject=DROPPED), 2, **COVARIATES, **MODEL)
    pd.testing.assert_frame_equal(result.criteria, expected.criteria)
    pd.testing.assert_frame_equal(result.parameters, expected.parameters, rtol=1e-6)
    assert_allclose(result.probabilities.drop_sel(subject=DROPPED), expected.probabilities)


def test_dropped_subjects_are_accounted_for(data, result):
    assert result.unassigned.to_dict() == dict.fromkeys(DROPPED, REASON)
    assert "3 of 90 subjects" in result.notes[0]
    assert "dose (2), age (2)" in result.notes[0]
    for table in (result.to_dataframe(), result.to_dataframe(data)):
        assert table.query("cluster < 0")["reason"].to_dict() == dict.fromkeys(DROPPED, REASON)
    assert result.predict(data[[7]])["labels"].item() == -1
    assert result.get_arguments()["missing_covariates"] == "drop"


@pytest.mark.filterwarnings("ignore:.*are withheld")
def test_saving_and_resampling_leave_dropped_subjects_out(data, result, tmp_path):
    lc.save(result, tmp_path / "whole.nc")
    loaded = lc.load(tmp_path / "whole.nc")
    pd.testing.assert_series_equal(loaded.unassigned, result.unassigned)
    lc.save(loaded, tmp_path / "model.nc", data=False)
    assert (lc.load(tmp_path / "model.nc").predict(data)["labels"] == result.labels).all()
    lc.stability(result, n_resamples=2)


def test_the_data_of_a_result_do_not_exempt_subjects_from_a_new_fit(result):
    assert lc.cluster(result.data, 1, adjust="weight", **MODEL).unassigned.empty


def test_a_covariate_of_the_hazard_is_needed_only_with_follow_up(data):
    event = lc.Event("end", "dead", adjust="age")
    result = lc.cluster(data, 1, event=event, missing_covariates="drop", **MODEL)
    expected = lc.cluster(data.drop_sel(subject=[3, 7]), 1, event=event, **MODEL)
    assert_allclose(
        result.parameters["standard_error"], expected.parameters["standard_error"], 1e-6
    )
    assert (result.predict(data.drop_vars(["end", "dead"]))["labels"] == 0).all()


def test_a_covariate_that_all_subjects_lack_is_refused(data):
    data = data.assign_coords(age=data["age"] * np.nan)
    with pytest.raises(lc.InputError, match=r"Only 0 of 90 .* age \(90\)"):
        lc.cluster(data, 2, predictors="age", missing_covariates="drop")
