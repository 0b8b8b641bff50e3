import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import longclust as lc

pytestmark = pytest.mark.usefixtures("single_subsample")


@pytest.fixture
def eager_and_lazy(simulated, tmp_path):
    """The same trajectories in memory, and opened lazily from a store."""
    data, _ = simulated(family="gaps", n=8000, separation=5)
    data[17] = np.nan
    data.to_dataset(name="y").chunk(subject=1700, time=5).to_netcdf(
        tmp_path / "study.nc", engine="h5netcdf"
    )
    with xr.open_dataarray(tmp_path / "study.nc", chunks={"subject": 1700, "time": 5}) as lazy:
        yield data, lazy


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "mixture", "profile": "centered"},
        {"correlation": None, "criterion": "silhouette"},
    ],
)
def test_lazy_data_give_the_in_memory_result(options, eager_and_lazy):
    data, lazy = eager_and_lazy
    expected, actual = (lc.cluster(x, [2, 3], n_init=3, **options) for x in (data, lazy))
    assert expected.k == actual.k
    assert_array_equal(expected.labels, actual.labels)
    assert_allclose(expected.means, actual.means, atol=1e-7)
    assert actual.data.chunks and actual.probabilities.chunks and actual.predict(lazy).labels.chunks
    assert_allclose(expected.probabilities, actual.probabilities, atol=1e-6)
    assert actual.unassigned.to_dict() == {17: "no observed value"}


def test_correlation_and_transform_stay_lazy(eager_and_lazy):
    data, lazy = eager_and_lazy
    groups = np.arange(len(data)) % 2
    expected, actual = (lc.estimate_correlation(x, "ar1", groups=groups) for x in (data, lazy))
    assert expected.log_likelihood == pytest.approx(actual.log_likelihood, abs=1e-4)
    transformed = lc.mahalanobis_transform(lazy, expected)
    assert transformed.chunks
    assert_allclose(transformed, lc.mahalanobis_transform(data, expected))


def test_distributed_workers_execute_the_passes(eager_and_lazy):
    data, lazy = eager_and_lazy
    expected = lc.cluster(data, 3, n_init=2, method="kmeans")
    settings = {
        "n_workers": 1,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**settings) as cluster, Client(cluster) as client:
        result = lc.cluster(lazy, 3, n_init=2, method="kmeans")
        task_counts = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert min(task_counts.values()) > 0
    assert_array_equal(result.labels, expected.labels)
