"""Simulated studies whose subjects differ in the timing, rate or size of a change.

`generate_studies()` yields 10 designs without groups and 5 with, at two sizes, each on a common
grid, with gaps and dropout, and at the subjects' own times: 90 studies.
"""

from itertools import product

import numpy as np
from scipy.special import expit

import longclust as lc


def simulate_designs(rng, times):
    """Yield (name, values, labels) at the (subject, visit) `times`, which are in [0, 1]."""
    n_subjects = len(times)
    one_group = np.zeros(n_subjects, int)
    two_groups = rng.integers(2, size=n_subjects)
    three_groups = rng.integers(3, size=n_subjects)

    def draw_effect(sd=1.0):
        return sd * rng.standard_normal((n_subjects, 1))

    def draw_uniform(width):
        return width * rng.random((n_subjects, 1))

    def draw_noise(sd):
        return sd * rng.standard_normal(times.shape)

    def compute_decay(rate):
        return np.exp(-rate * times)

    yield (
        "hinge",
        draw_effect() - 12 * np.maximum(times - 0.5 - draw_effect(0.15), 0) + draw_noise(0.4),
        one_group,
    )
    yield (
        "phase",
        5 * np.sin(2 * np.pi * (times + draw_effect(0.08))) + draw_effect() + draw_noise(0.6),
        one_group,
    )
    yield (
        "gompertz",
        (100 + draw_effect(8)) * np.exp(-3 * compute_decay(4 * np.exp(draw_effect(0.3))))
        + draw_noise(2),
        one_group,
    )
    yield (
        "uniform onset",
        10 * expit((times - 0.2 - draw_uniform(0.6)) * 12) + draw_effect() + draw_noise(0.7),
        one_group,
    )
    rise = expit((times - 0.5 - draw_effect(0.1)) * 8 * np.exp(draw_effect(0.35)))
    yield "onset and rate", 20 * rise + draw_effect(2) + draw_noise(0.7), one_group
    concentration = compute_decay(2 * np.exp(draw_effect(0.3))) - compute_decay(
        9 * np.exp(draw_effect(0.3))
    )
    yield "absorption", 20 * np.exp(draw_effect(0.25)) * concentration + draw_noise(0.4), one_group
    yield "uniform level", draw_uniform(10) + draw_noise(0.5), one_group
    yield (
        "uniform level and slope",
        draw_uniform(10) + draw_uniform(10) * times + draw_noise(0.5),
        one_group,
    )
    yield (
        "lognormal",
        np.exp(draw_effect(0.7) + draw_effect(0.5) * times + draw_noise(0.3)),
        one_group,
    )
    yield (
        "exponential slope",
        draw_effect(2) - 5 * rng.exponential(size=(n_subjects, 1)) * times + draw_noise(1),
        one_group,
    )

    group = two_groups[:, None]
    rise = expit((times - 0.25 - 0.45 * group - draw_effect(0.05)) * 12)
    yield "early or late", 10 * rise + draw_effect() + draw_noise(0.6), two_groups
    peak = np.exp(-(((times - 0.5 - draw_effect(0.1)) / 0.2) ** 2))
    yield (
        "peak or none",
        group * (10 + draw_effect()) * peak + draw_effect() + draw_noise(0.7),
        two_groups,
    )
    rates = np.array([1, 0.3, 4])[three_groups, None] * np.exp(draw_effect(0.25))
    yield (
        "three decays",
        20 * (three_groups > 0)[:, None] * compute_decay(rates) + draw_effect() + draw_noise(0.8),
        three_groups,
    )
    slopes = (2 * group - 1) * (5 + 4 * np.exp(draw_effect(0.5)))
    yield "skewed slopes", draw_effect(3) + slopes * times + draw_noise(1.5), two_groups
    yield (
        "two lognormals",
        np.exp(draw_effect(0.3) + 1.5 * group * times + draw_noise(0.2)),
        two_groups,
    )


def generate_studies(seed=0):
    """Yield (design name, visit schedule, trajectories, labels)."""
    for index, (schedule, n_subjects) in enumerate(
        product(("common", "gaps", "own times"), (80, 300))
    ):
        rng = np.random.default_rng([seed, index])
        grid = np.linspace(0, 1, 9)
        jitter = rng.uniform(-0.06, 0.06, (n_subjects, 9))
        times = grid + jitter if schedule == "own times" else np.tile(grid, (n_subjects, 1))
        for name, values, labels in simulate_designs(rng, times):
            if schedule == "gaps":
                has_dropped_out = np.arange(9) >= rng.integers(4, 20, size=(n_subjects, 1))
                values[has_dropped_out | (rng.random(values.shape) < 0.12)] = np.nan
            data = lc.as_trajectories(values, time=times if schedule == "own times" else grid)
            yield name, schedule, data, labels
