import numpy as np
import pytest
from numpy.testing import assert_allclose

import longclust as lc

Y = np.array([[2, 4, np.nan, 6], [10, 10, 20, 40], [np.nan] * 4])


@pytest.mark.parametrize(
    ("kind", "first_row"),
    [
        ("centered", [-2, 0, np.nan, 2]),
        ("relative", [0.5, 1, np.nan, 1.5]),
        ("change", [0, 2, np.nan, 4]),
        ("standardized", [-1, 0, np.nan, 1]),
    ],
)
def test_profiles_agree_for_common_irregular_and_lazy_data(kind, first_row):
    profiled = lc.profile(Y, kind)
    assert_allclose(profiled[0, :, 0], first_row)
    assert profiled[2].isnull().all()
    irregular = lc.as_trajectories(Y, time=np.arange(12).reshape(3, 4))
    assert_allclose(lc.profile(irregular, kind), profiled)
    lazy = lc.profile(lc.as_trajectories(Y).chunk(subject=2, time=2), kind)
    assert lazy.chunks is not None
    assert_allclose(lazy, profiled)


@pytest.mark.parametrize(
    ("kind", "row"),
    [("relative", [0.1, 0.2, -0.3]), ("change", [np.nan, 1, 2]), ("standardized", [0.1] * 3)],
)
def test_undefined_profiles_name_the_subjects(kind, row):
    data = lc.as_trajectories([[1, 2, 4], row]).assign_coords(subject=["ann", "bob"])
    with pytest.raises(lc.InputError, match=r"1 subject.*: bob"):
        lc.profile(data, kind)
    profiled = lc.profile(data, kind, undefined="missing")
    assert profiled.count(["time", "variable"]).values.tolist() == [3, 0]
