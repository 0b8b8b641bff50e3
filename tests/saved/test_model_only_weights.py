"""With sampling weights, the disclosure rules count effective subjects."""

import numpy as np
import pytest

import longclust as lc

KMEANS_OPTIONS = {
    "method": "kmeans",
    "correlation": "independence",
    "weights": "weight",
    "n_init": 1,
}


def build_study(weights, **columns):
    data = lc.simulate([30, 30], means=[0, 30], time=range(4), subject_sd=1, noise_sd=1)
    columns["weight"] = np.r_[weights, np.ones(60 - len(weights))]
    return data.assign_coords({name: ("subject", x) for name, x in columns.items()})


def save_with_warning(result, path):
    with pytest.warns(UserWarning, match="withheld"):
        lc.save(result, path, data=False)
    return path.read_bytes()


def test_a_cluster_that_one_weight_dominates_is_rejected(tmp_path):
    # 1029^2 / (1000^2 + 29) = 1.06
    with pytest.raises(lc.InputError, match=r"1\.0 effective subject"):
        lc.save(
            lc.cluster(build_study([1000]), 2, **KMEANS_OPTIONS), tmp_path / "model.nc", data=False
        )
    assert not list(tmp_path.iterdir())


def test_ordinary_weights_give_the_same_model(tmp_path):
    result = lc.cluster(
        build_study(np.random.default_rng(0).lognormal(0, 0.7, 60)), 2, **KMEANS_OPTIONS
    )
    lc.save(result, tmp_path / "model.nc", data=False)
    assert lc.load(tmp_path / "model.nc").means.equals(result.means)


def test_a_visit_that_one_weight_dominates_is_suppressed(tmp_path):
    data = build_study([8] * 10)
    files = []
    data[1:26, 3] = np.nan  # five are left, with weights 8, 1, 1, 1, 1
    for value in (0.5, -0.5):
        data[0, 3] = value
        files.append(
            save_with_warning(lc.cluster(data, 2, **KMEANS_OPTIONS), tmp_path / "model.nc")
        )
    assert files[0] == files[1]


def test_the_only_unequal_weight_is_suppressed(tmp_path):
    """The weighted means, less the unweighted mean used for scaling, would be that subject."""
    data = build_study([3])
    files = []
    for shift in (0, 0.5):
        data[0] += shift
        files.append(
            save_with_warning(lc.cluster(data, 2, **KMEANS_OPTIONS), tmp_path / "model.nc")
        )
    assert files[0] == files[1]


def test_a_category_that_one_weight_dominates_is_rejected(tmp_path):
    site = np.where((np.arange(60) == 0) | (np.arange(60) >= 55), "b", "a")
    years = 4 + np.random.default_rng(0).exponential(3, 60)
    data = build_study([20] * 10, site=site, years=years, died=np.ones(60, int))
    survival = lc.survival(
        lc.cluster(data, 2, **KMEANS_OPTIONS), lc.Event("years", "died", adjust="site")
    )
    with pytest.raises(lc.InputError, match="effect of site"):
        lc.save(survival, tmp_path / "survival.nc", data=False)


def test_a_risk_set_that_one_weight_dominates_is_rejected(tmp_path):
    years = 6 + np.random.default_rng(0).exponential(3, 60)
    years[1:26] = 4
    data = build_study([8] * 10, years=years, died=np.ones(60, int))
    survival = lc.survival(
        lc.cluster(data, 2, **KMEANS_OPTIONS), lc.Event("years", "died"), landmark=5
    )
    with pytest.raises(lc.InputError, match=r"2\.1 effective subject.* at risk"):
        lc.save(survival, tmp_path / "survival.nc", data=False)
