from dataclasses import replace

import numpy as np
import pytest
from risk_intervals import MODEL, add_events, simulate_trajectories

import longclust as lc


@pytest.fixture(scope="session")
def followed_data():
    """Two overlapping groups with a covariate, competing causes, delayed entry and weights."""
    rng = np.random.default_rng(2)
    data = simulate_trajectories(rng, 400, 0.4)
    return add_events(rng, data, data["group"].values, "complex")


@pytest.fixture(scope="session")
def followed_result(followed_data):
    return lc.cluster(followed_data, 2, n_init=1, **MODEL)


@pytest.fixture(scope="session")
def survivals(followed_data, followed_result):
    """A `Survival` of each method."""
    event = lc.Event("years", "status", "entry", "x")
    joint = lc.cluster(
        followed_data, 2, event=event, predictors="x", weights="weight", n_init=1, **MODEL
    )
    analyses = (
        lc.survival(joint),
        lc.survival(followed_result, event, 3),
        lc.survival(replace(followed_result, finding="one"), event, 3),
    )
    return {analysis.method: analysis for analysis in analyses}


@pytest.fixture(scope="session")
def separated():
    """The result for three well separated groups, with covariates and an outcome."""
    data = lc.simulate([50, 40, 30], means=[0, lambda t: 6 * t, 40], time=range(5))
    rng, group = np.random.default_rng(1), data["group"].values
    data = data.assign_coords(
        subject=[f"s{i:03}" for i in range(120)],
        age=("subject", 50 + 4 * group + 10 * rng.standard_normal(120)),
        sex=("subject", np.where(rng.random(120) < 0.3 + 0.2 * group, "m", "f")),
        outcome=("subject", group + rng.standard_normal(120)),
    )
    return lc.cluster(data, range(1, 5), n_init=4).select(3)


@pytest.fixture(scope="session")
def unimodal():
    """The result for a single population, which has a descriptive split."""
    data = lc.simulate(120, means=[0], time=range(5))
    data = data.assign_coords(age=("subject", np.random.default_rng(0).normal(50, 10, 120)))
    return lc.cluster(data, range(1, 4), n_init=4)
