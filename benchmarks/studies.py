"""Simulated studies of any size and shape, for timing."""

import numpy as np

import longclust as lc


def simulate_study(
    n_subjects,
    n_visits=12,
    n_variables=1,
    n_groups=4,
    missing=0.0,
    has_irregular_times=False,
    seed=0,
    means_seed=None,
):
    """Smooth random group means, with a random intercept and serial noise."""
    rng = np.random.default_rng(seed)
    means_rng = rng if means_seed is None else np.random.default_rng([means_seed, 1])
    cosine_coefficients = means_rng.normal(size=(n_groups, 4, n_variables)) * 1.5
    times = np.broadcast_to(np.linspace(0, 1, n_visits), (n_subjects, n_visits))
    if has_irregular_times:
        times = np.sort(rng.random((n_subjects, n_visits)), axis=1)
    labels = rng.integers(n_groups, size=n_subjects)
    noise = rng.normal(size=(n_subjects, n_visits, n_variables))
    for t in range(1, n_visits):
        autocorrelation = np.exp(-5 * (times[:, t] - times[:, t - 1]))[:, None]
        noise[:, t] = (
            autocorrelation * noise[:, t - 1] + np.sqrt(1 - autocorrelation**2) * noise[:, t]
        )
    values = (
        0.7 * noise
        + 0.4 * rng.normal(size=noise.shape)
        + rng.normal(size=(n_subjects, 1, n_variables))
    )
    for term in range(4):
        values += (
            np.cos(np.pi * term * times)[..., None] * cosine_coefficients[labels, term][:, None]
        )
    values[rng.random(values.shape) < missing] = np.nan
    data = lc.as_trajectories(values, time=times if has_irregular_times else np.arange(n_visits))
    return data.assign_coords(group=("subject", labels))
