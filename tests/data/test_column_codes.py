"""Missing-value codes are detected whatever the role of their column."""

import numpy as np
import pandas as pd
import pytest

import longclust as lc
from longclust.data import array


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    with_codes = rng.integers(10, 40, 60).astype(float)
    with_codes[:4] = 999
    return lc.simulate([30, 30], means=[0, 9], time=range(1, 5)).assign_coords(
        coded=("subject", with_codes),
        years=("subject", rng.uniform(5, 12, 60)),
        dead=("subject", np.arange(60) % 2),
    )


@pytest.fixture(scope="module")
def result(data):
    return lc.cluster(data, 2, method="kmeans")


@pytest.mark.parametrize(
    "options",
    [
        {"adjust": "coded"},
        {"adjust_by_cluster": "coded:time"},
        {"predictors": "C(coded)"},
        {"weights": "coded"},
        {"exposure": "coded"},
        {"sampling_unit": "coded"},
        {"event": lc.Event("coded", "dead")},
        {"event": lc.Event("years", "dead", adjust="coded")},
    ],
)
def test_every_column_of_a_model_is_checked(options, data):
    for variant in (data, data.chunk(subject=20), lc.impute(data), lc.profile(data, "centered")):
        with pytest.raises(lc.InputError, match=r"coded has 4 value\(s\) of 999"):
            lc.cluster(variant, 2, **options)


def test_post_analysis_columns_are_checked(data, result):
    external = pd.Series(data["coded"].values, data.get_index("subject"), name="coded")
    for run_analysis in (
        lambda: lc.compare_clusters(result, "coded"),
        lambda: lc.compare_clusters(result, outcomes=external),
        lambda: lc.compare_clusters(result, outcomes="years", adjust="coded"),
        lambda: lc.survival(result, lc.Event("years", "dead", adjust="coded")),
    ):
        with pytest.raises(lc.InputError, match="coded has 4 value"):
            run_analysis()


def test_the_times_of_an_array_are_checked(data):
    with pytest.raises(lc.InputError, match=r"time has 1 value\(s\) of 99"):
        lc.cluster(data.assign_coords(time=[1, 2, 3, 99]), 2)


def test_few_sampling_units_add_a_note(data):
    result = lc.cluster(data, 2, method="kmeans", sampling_unit="dead")
    assert "only 2 sampling units" in " ".join(result.notes)


def test_keep_codes_disables_the_check(data, result):
    comparison = lc.compare_clusters(result, outcomes="coded", keep_codes=True)
    assert comparison.outcomes["n"].sum() == 60
    fitted = lc.cluster(lc.as_trajectories(data, keep_codes=True), 1, adjust="coded")
    assert f"coded = {data['coded'].values.mean():.4g}" in " ".join(fitted.notes)


@pytest.mark.parametrize("sample_size", [10**6, 40])
def test_a_dask_array_is_checked_by_every_analysis(sample_size, data, result, monkeypatch):
    monkeypatch.setattr(array, "_LAZY_SAMPLE_SIZE", sample_size)
    with_codes = data.copy()
    with_codes[[3, 17, 44], 2] = -99
    lazy = with_codes.chunk(subject=30, time=2)
    for run_analysis in (
        lc.cluster,
        lc.estimate_correlation,
        lc.describe,
        result.predict,
        lambda values: lc.profile(values, "centered"),
        lambda values: lc.align_visits(values, [1, 2, 3, 4]),
        lambda values: lc.score(values, "group"),
    ):
        with pytest.raises(lc.InputError, match=r"3 value\(s\) of -99"):
            run_analysis(lazy)
    assert result.predict(lc.as_trajectories(lazy, keep_codes=True))["labels"].chunks
