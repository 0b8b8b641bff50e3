import numpy as np
import pytest

import longclust as lc


@pytest.fixture(scope="session")
def make_study():
    """Makes two groups with a random intercept, whose values depend on `age` and `dose`."""

    def make(seed=0, n_variables=1, missing_share=0.0, is_irregular=False, n_subjects=80):
        rng, shape = np.random.default_rng(seed), (n_subjects, 6)
        groups, age, dose = (
            np.arange(n_subjects) % 2,
            rng.normal(size=shape[0]),
            rng.normal(size=shape),
        )
        times = np.arange(6) + (rng.uniform(-0.3, 0.3, shape) if is_irregular else 0)
        means = groups[:, None] * (3 + times) + age[:, None] + 0.5 * dose
        intercepts = rng.normal(size=(n_subjects, 1, n_variables))
        values = means[..., None] + intercepts + rng.normal(size=(*shape, n_variables))
        values[:, 1:][rng.random(values[:, 1:].shape) < missing_share] = np.nan
        return lc.as_trajectories(values, time=times).assign_coords(
            age=("subject", age),
            dose=(("subject", "time"), dose),
            score=("subject", groups + rng.normal(size=n_subjects)),
        )

    return make
