from dataclasses import replace

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import longclust as lc

matplotlib.use("agg")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def incomplete_data():
    """Four groups with missing values. The first subject has no observed value."""
    data = lc.simulate([24, 20, 16, 12], time=[0, 1, 2, 4, 7, 10], missing=0.05, dropout=0.04)
    data[0] = np.nan
    return data


@pytest.fixture(scope="session")
def result(incomplete_data):
    return lc.cluster(incomplete_data, range(1, 5)).select(4)


@pytest.fixture(scope="session")
def fuzzy_result():
    return lc.cluster(lc.datasets.load("trial"), [2, 3], method="fuzzy").select(3)


@pytest.fixture(scope="session")
def single_population_result():
    return lc.cluster(lc.simulate(80, means=[0], time=range(5)), range(1, 4))


@pytest.fixture(scope="session")
def irregular_result():
    data = lc.simulate(15, time=range(6), dropout=0.05)
    hours = (np.arange(6) + np.random.default_rng(0).uniform(0, 0.9, (60, 6))) * 1500
    times = np.datetime64("2020-01-01") + hours.astype("timedelta64[h]")
    return lc.cluster(lc.as_trajectories(data, time=times), 2)


@pytest.fixture(scope="session")
def markup_result(incomplete_data):
    """Dates, a profile, and names that contain mathtext and HTML markup."""
    dates = pd.date_range("2020-01-15", periods=6, freq="45D")
    data = incomplete_data.assign_coords(time=dates, variable=["$x^$"]).assign_attrs(
        time_name="$t_$"
    )
    names = {0: "_hidden", 1: "$a$", 2: "<b>x</b>"}
    return lc.cluster(data, 3, profile="centered").rename(names)


@pytest.fixture(scope="session")
def k20_result():
    return lc.cluster(lc.simulate(40), 20, correlation=None, n_init=2)


@pytest.fixture(scope="session")
def k1_result(incomplete_data):
    return lc.cluster(incomplete_data, 1)


@pytest.fixture(scope="session")
def result_without_subjects(result):
    return replace(result, data=None)
