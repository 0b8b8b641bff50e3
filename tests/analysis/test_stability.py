import numpy as np
import pytest
import xarray as xr

import longclust as lc
from longclust.analysis.resample import draw_resample

LINEAR = {"means": "polynomial", "degree": 1, "correlation": "independence", "n_init": 1}


def test_separate_groups_are_stable_and_a_surplus_cluster_is_not(separated):
    stability = lc.stability(separated.rename({0: "flat"}), 5)
    assert stability.clusters["jaccard"].to_dict() == {"flat": 1, 1: 1, 2: 1}
    assert (stability.consistency == 1).all()
    assert stability.consistency.get_index("subject").equals(separated.data.get_index("subject"))
    assert lc.stability(separated.select(4), 5).clusters["jaccard"].min() < 0.75


def test_jaccard_matches_a_reference_loop(separated):
    result, n = lc.cluster(separated.data, 4, method="kmeans", n_init=4), len(separated.data)
    expected = []
    for seed in np.random.SeedSequence(7).spawn(3):
        rows = np.sort(np.random.default_rng(seed).choice(n, n))
        values = result.data.values
        prediction = lc.cluster(values[rows], 4, method=result.method, n_init=4).predict(values)
        old_members, new_members = (
            [set(np.flatnonzero(labels == j)) for j in range(4)]
            for labels in (result.labels.values, prediction["labels"].values)
        )
        expected.append([max(len(a & b) / len(a | b) for b in new_members) for a in old_members])
    np.testing.assert_allclose(lc.stability(result, 3, random_state=7).jaccard, expected)


def test_parallel_output_equals_serial_output(separated, monkeypatch):
    serial = lc.stability(separated.select(4), 4)
    monkeypatch.setattr("longclust.analysis.stability.MIN_PARALLEL_RESAMPLES", 0)
    monkeypatch.setenv("NUMBA_NUM_THREADS", "2")
    parallel = lc.stability(separated.select(4), 4)
    xr.testing.assert_identical(serial.jaccard, parallel.jaccard)
    xr.testing.assert_identical(serial.consistency, parallel.consistency)


@pytest.mark.parametrize("case", ["euclidean", "mixture", "irregular", "given", "profile"])
def test_every_model_type_is_refitted(separated, case):
    data = separated.data.copy()
    data[0] = np.nan
    if case == "irregular":
        data = lc.as_trajectories(
            data, time=np.arange(5) + np.random.default_rng(0).random((120, 5)) / 4
        )
    options = {
        "euclidean": {"correlation": None},
        "mixture": {"method": "mixture"},
        "given": {"correlation": separated.correlation, "init": separated.means},
        "profile": {"profile": "centered"},
    }.get(case, {})
    stability = lc.stability(
        lc.cluster(data, 2 if case == "profile" else 3, n_init=2, **options), 2
    )
    assert stability.clusters["jaccard"].min() > 0.95
    assert stability.consistency.isnull().values.tolist() == [True] + [False] * 119


def test_a_descriptive_split_is_labelled(unimodal):
    assert "no evidence of distinct groups" in str(lc.stability(unimodal, 2))


def test_failed_fits_count_as_dissolved():
    result = lc.cluster(np.array([[0, 1], [5, 7], [20, 20.0]]), 3, correlation=None)
    stability = lc.stability(result, 10)
    assert (stability.clusters["dissolved"] > 0.3).all()
    assert "too few different subjects" in stability.notes[0]


@pytest.mark.parametrize("options", [{"n_resamples": 0}, {"random_state": -1}])
def test_invalid_options_raise(separated, options):
    with pytest.raises(lc.InputError, match="whole number"):
        lc.stability(separated, **options)


def test_whole_sampling_units_are_drawn(separated):
    data = separated.data.assign_coords(family=("subject", np.arange(120) % 40))
    result = lc.cluster(data, 3, method="kmeans", sampling_unit="family", n_init=2)
    sample, _, _ = draw_resample(result, result.options, np.random.SeedSequence(0))
    counts = np.bincount(sample["family"].values, minlength=40)
    assert not (counts % 3).any() and counts.min() == 0


def build_rare_case(case):
    """Two separate groups, in which only the first subject has some level."""
    data = lc.simulate(20, means=[0, lambda t: 12 + 3 * t], time=range(5), subject_sd=0, noise_sd=1)
    is_first, rng = np.arange(40) == 0, np.random.default_rng(0)
    data = data.assign_coords(
        site=("subject", np.where(is_first, "a", np.array(["b", "c"] * 20))),
        common=("subject", 1.0 - is_first),
        years=("subject", 5 + rng.exponential(3, 40)),
        status=("subject", np.where(is_first, 1, np.array([0, 2, 2, 3] * 10))),
    )
    if case == "level":
        data = data.copy(data=rng.integers(0, 2, data.shape) + 2.0 * (data.values > 6))
        data[0, 0] = -1
    if case == "variable":
        flag = (0 * data).assign_coords(variable=["flag"])
        flag[0, 0] = 1
        data = xr.concat([data, flag], "variable")
    if case == "visit":
        data[1:, 4] = np.nan
    return data, {
        "level": {"family": "ordinal"},
        "variable": {"family": {"flag": "binary"}},
        "category": {"adjust": "site", "predictors": "site"},
        "interaction": {"adjust": ["common", "common:time"]},
        "cause": {"event": lc.Event("years", "status", adjust="site")},
        "visit": {},
    }[case]


@pytest.mark.parametrize("case", ["level", "variable", "category", "interaction", "cause", "visit"])
def test_a_resample_without_a_rare_level_does_not_dissolve(case):
    data, options = build_rare_case(case)
    seed = np.random.SeedSequence(3).spawn(1)[0]
    assert 0 not in np.random.default_rng(seed).choice(40, 40)
    stability = lc.stability(lc.cluster(data, 2, **LINEAR, **options), 1, random_state=3)
    assert (stability.jaccard == 1).all() and (stability.consistency == 1).all()


def test_two_sampling_units_add_a_note_and_do_not_dissolve(separated):
    data = separated.data.assign_coords(site=("subject", np.arange(120) % 2))
    result = lc.cluster(data, 3, method="kmeans", sampling_unit="site", n_init=2)
    stability = lc.stability(result, 4)
    assert (stability.jaccard == 1).all()
    for notes in (stability.notes, lc.compare_clusters(result, "age").notes):
        assert "only 2 sampling units" in " ".join(notes)


def test_simulations_without_a_rare_outcome_are_drawn_again():
    data, options = build_rare_case("variable")
    assert lc.bootstrap_test(lc.cluster(data, 2, **LINEAR, **options), 4)["failed"].item() == 0
