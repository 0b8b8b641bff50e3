"""Analyses and saving of a dual model that has an empty and a single-subject combination."""

from dataclasses import replace

import numpy as np
import pytest

import longclust as lc
from longclust.analysis.estimates import SamplingDesign
from longclust.analysis.groups import LatentGroups, apply_correction
from longclust.search.dual import _renumber_groups

COUNTS = [40, 1, 0, 30, 12, 14]  # of the combinations (0, 0), (0, 1), (1, 0), ...


@pytest.fixture(scope="module")
def dual():
    rng = np.random.default_rng(0)
    groups = np.column_stack(np.divmod(np.repeat(np.arange(6), COUNTS), 2))
    values = 6 * groups[:, None] + rng.normal(size=(len(groups), 4, 2))
    data = lc.as_trajectories(values, time=range(4))
    data = data.assign_coords(variable=["a", "b"], x=("subject", rng.normal(size=len(groups))))
    return lc.cluster(data, {"a": 3, "b": 2}, degree=1, n_init=2)


def test_groups_are_renumbered_by_their_size_in_the_joint_fit(dual):
    mixture, old_groups = dual.models[6].mixture, dual.groups.to_numpy()
    assert np.bincount(old_groups[:, 0], dual.sizes).tolist() == [41, 30, 26]
    renumbered = _renumber_groups(mixture, 100.0 - dual.sizes.values).trajectory
    assert (np.array(renumbered.spec.groups) == [2, 1] - old_groups).all()
    assert (renumbered.parameter_vector == mixture.trajectory.parameter_vector).all()


def test_a_model_only_file_counts_groups_and_holds_no_means_by_combination(dual, tmp_path):
    lc.save(dual, tmp_path / "model.nc", data=False)
    model = lc.load(tmp_path / "model.nc")
    assert model.predict(dual.data).equals(dual.predict(dual.data))
    assert not model.models[6].member_model.means.coefficients.any()
    assert not model.by_cluster("counts")[4:].any()
    with_predictors = replace(dual, options=replace(dual.options, predictors=("x",)))
    with pytest.raises(lc.InputError, match="A combination of groups has 1 subject"):
        lc.save(with_predictors, tmp_path / "model.nc", data=False)


def test_a_refit_for_disclosure_keeps_each_combinations_name(dual, tmp_path):
    data = dual.data.copy()
    data[np.flatnonzero(dual.labels == 0)[:2], 1] = np.nan
    result = replace(dual, data=data).reorder([5, 4, 3, 2, 1, 0])
    with pytest.warns(UserWarning, match="withheld"):
        lc.save(result, tmp_path / "model.nc", data=False)
    np.testing.assert_allclose(lc.load(tmp_path / "model.nc").means, result.means, atol=0.3)


def test_an_empty_combination_is_left_out_of_odds_ratios_and_stability(dual):
    comparison = lc.compare_clusters(dual, "x")
    assert comparison.corrected
    assert comparison.predictors.index.get_level_values("cluster").tolist() == [1, 2, 3, 4]
    stability = lc.stability(dual, 1, progress=False)
    assert stability.clusters["jaccard"].isna().tolist() == [False] * 5 + [True]
    assert "empty" in str(stability)


def test_a_tiny_overlapping_cluster_does_not_prevent_the_correction():
    labels = np.repeat([0, 1, 2], [50, 50, 2])
    likelihoods = np.array([[1, 0.01, 0.99], [0.01, 1, 0.01], [0.9, 0.01, 1]])[labels]
    groups = LatentGroups((0, 1, 2), labels, SamplingDesign(np.ones(102)), likelihoods)
    corrected, note = apply_correction(groups, "the mixture")
    assert "Cluster 2 has under 10 subjects" in note
    np.testing.assert_allclose(corrected.bch_weights[:, 2], labels == 2, atol=1e-9)
