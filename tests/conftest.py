import gc
import os

import numpy as np
import pytest
from scenarios import covariance, draw, mean_curves, separate

import longclust as lc


def pytest_configure():
    """Parallel workers already fill the cores, and frequent garbage collection only slows them."""
    gc.set_threshold(200_000)
    if "PYTEST_XDIST_WORKER" in os.environ:
        os.environ.setdefault("NUMBA_NUM_THREADS", "1")


@pytest.fixture
def simulated():
    """Factory of (trajectories, true labels). `separation` is the groups' Mahalanobis distance."""

    def simulate_groups(
        shape="crossing", noise="ar1", family="normal", n=150, visits=8, separation=6, seed=1
    ):
        covariance_matrix = covariance(noise, visits)
        means = separate(mean_curves(shape, visits), covariance_matrix, separation)
        study = draw("", family, means, covariance_matrix, seed=seed, n=n)
        return lc.as_trajectories(study.values), study.labels

    return simulate_groups


@pytest.fixture
def single_subsample(monkeypatch):
    """Repeat the search on one subsample, in tests that are not about the choice of k."""
    monkeypatch.setattr("longclust.selection.resampling.SUBSAMPLE_COUNT", 1)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
