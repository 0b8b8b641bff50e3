import pytest

import longclust as lc


@pytest.fixture(scope="session")
def data():
    means = [0, lambda t: 3 * t, 15]
    return lc.simulate([24, 20, 16], means=means, time=[0, 1, 3, 6], missing=0.08) + 30


@pytest.fixture(scope="session")
def result(data):
    return lc.cluster(data, range(1, 5), n_init=2).select(3)


@pytest.fixture
def round_trip(tmp_path):
    def save_and_load(result, **options):
        lc.save(result, tmp_path / "result.nc", **options)
        return lc.load(tmp_path / "result.nc")

    return save_and_load
