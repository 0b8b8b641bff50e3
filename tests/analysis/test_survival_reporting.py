"""Names, digits and missing covariates in the tables of `survival` and `compare_clusters`."""

from dataclasses import replace

import numpy as np
import pytest
from risk_intervals import MODEL

import longclust as lc
from longclust.analysis.formatting import create_fixed_formatter, format_ratio_columns
from longclust.analysis.survival.event_names import resolve_event_names

EVENT = lc.Event("years", "status", "entry", ["x", "C(race)"], censored=[0, 2])


@pytest.fixture(scope="module")
def incomplete_data(followed_data):
    indices = np.arange(len(followed_data))
    x = np.where(indices < 2, np.nan, followed_data["x"])
    data = followed_data.assign_coords(x=("subject", x), race=("subject", indices % 3 + 1))
    return data.assign_coords(subject=[f"id{i:03}" for i in indices])


@pytest.mark.parametrize(
    ("status", "causes", "names", "expected"),
    [
        ("dementia", ("1",), None, ("dementia",)),
        ("alive", ("0",), None, ("alive = 0",)),
        ("status", ("relapse", "death"), None, ("relapse", "death")),
        ("status", ("1", "2"), {2: "death"}, ("status = 1", "death")),
        ("status", ("2",), "death", ("death",)),
    ],
)
def test_event_names(status, causes, names, expected):
    assert resolve_event_names(lc.Event("time", status), causes, names) == expected
    with pytest.raises(lc.InputError, match="event_names"):
        resolve_event_names(lc.Event("time", status), causes, {7: "other"})


def test_the_numbers_of_a_row_have_the_same_decimals():
    rows = [[1.04, 0.991, 1.093, 1], [0.0412, 0.004, 0.4, 0.1], [1.0003, 1.0001, 1.0005, np.nan]]
    assert format_ratio_columns(np.array(rows)) == (
        ["1.04 (0.99 to 1.09)", "0.041 (0.004 to 0.400)", "1.0003 (1.0001 to 1.0005)"],
        ["1.00", "0.100", "-"],
    )
    formatter = create_fixed_formatter(np.array([51.83, 9.741]), np.array([10.2, np.nan]))
    assert list(map(formatter, [51.83, 9.741, -0.01])) == ["51.8", "9.7", "0.0"]


def test_subjects_with_missing_covariates_are_counted_and_named(
    followed_result, incomplete_data, tmp_path
):
    result = replace(followed_result, data=incomplete_data)
    with pytest.raises(lc.InputError, match=r"id000, and likewise for 1 more.*'drop'"):
        lc.survival(result, EVENT, 3)
    with pytest.raises(lc.InputError, match="id000"):
        lc.compare_clusters(result, "x", missing_covariates="error")
    survival = lc.survival(result, EVENT, 3, missing_covariates="drop", event_names="death")
    for analysis in (survival, lc.compare_clusters(result, "x")):
        assert analysis.dropped.to_dict() == {"x": {"id000": True, "id001": True}}
        assert "lack a covariate: x (2)" in " ".join(analysis.notes)
        assert "id001" in str(analysis) and "id001" not in " ".join(analysis.notes)
    assert survival.risk(incomplete_data[:3], 9)["high"].isna().tolist() == [True, True, False]
    assert all("(event: death)" in title for title in survival.tables())
    terms = list(survival.tables().values())[1]["Term"].tolist()
    assert terms[1:] == ["x, per unit", "race: 2 vs 1", "race: 3 vs 1"]
    lc.save(survival, tmp_path / "survival.nc")
    assert lc.load(tmp_path / "survival.nc").dropped.equals(survival.dropped)


def test_subjects_that_the_result_dropped_are_unassigned(incomplete_data):
    options = {"predictors": "x", "n_init": 1, **MODEL}
    dropped = lc.cluster(incomplete_data, 2, missing_covariates="drop", **options)
    complete = lc.cluster(incomplete_data[2:], 2, **options)
    survival, expected = (lc.survival(result, EVENT, 3) for result in (dropped, complete))
    assert survival.hazard_ratios.equals(expected.hazard_ratios)
    assert survival.accuracy().equals(expected.accuracy())
    assert "2 unassigned subject(s) are left out." in survival.notes
    risks = survival.risk(incomplete_data[:4], 9)
    np.testing.assert_allclose(risks[2:], expected.risk(incomplete_data[2:4], 9), rtol=1e-4)
    assert risks["risk"][:2].isna().all()
    odds, expected_odds = (lc.compare_clusters(x, "x").predictors for x in (dropped, complete))
    assert odds.equals(expected_odds)
