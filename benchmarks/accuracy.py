"""How well groups and their number are recovered: python benchmarks/accuracy.py [SEED ...].

The studies are those of scenarios.py. peers.csv has R's results on seed 0: kml 2.5.0 with its
defaults; mclust over all covariance models after copy-mean imputation; and lcmm 2.2.1 with spline
means and a random intercept and slope, at the true k only.
"""

import sys
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import scenarios
from scenarios import misclassified
from scipy.interpolate import interp1d

import longclust as lc


def score_study(name, data, truth, oracle_labels, k):
    default_result = lc.cluster(data)
    mixture_result = lc.cluster(data, k, method="mixture")
    row = {
        "family": name,
        "best possible": misclassified(truth, oracle_labels),
        "default": misclassified(truth, default_result.select(k).labels.values),
        "mixture": misclassified(truth, mixture_result.labels.values),
        "claimed": 1 - float(mixture_result.probabilities.max("cluster").mean()),
        "right k": default_result.k == k,
        "right k, CH": default_result.criteria["calinski_harabasz"].idxmax() == k,
    }
    if "observed_at" not in data.coords:
        row["Euclidean"] = misclassified(truth, lc.cluster(data, k, correlation=None).labels.values)
    return row


def score_common_times(seed):
    for study in scenarios.suite(seed):
        yield score_study(
            study.family, lc.as_trajectories(study.values), study.labels, study.best_labels, study.k
        )


def compute_covariance(noise, times):
    """Return the covariance `noise` of scenarios.py at each row of `times`, in [0, 1]."""
    s, t = times[:, :, None], times[:, None, :]
    lag = 9 * np.abs(s - t)
    white = np.eye(times.shape[1]) + 0 * s
    return {
        "white": white,
        "ar1": 0.8**lag,
        "exchangeable": 0.7 + 0.3 * white,
        "growth": 0.5 + 0.05 * (s + t) + 0.6 * s * t + 0.2 * white,
        "intercept_ar1": 0.5 + 0.4 * 0.6**lag + 0.1 * white,
        "widening": 0.7**lag * (0.4 + 1.6 * s) * (0.4 + 1.6 * t),
    }[noise]


def score_irregular_times(seed, n_subjects=250):
    """The 36 normal designs, with visits jittered by up to 0.4 of their spacing, or at random."""
    rng = np.random.default_rng(seed)
    grid = np.linspace(0, 1, 10)
    designs = product(
        ("jittered", "random"), enumerate(scenarios.SHAPES), enumerate(scenarios.NOISES)
    )
    for timing, (i, shape), (j, noise) in designs:
        coarse_means, fine_means = (scenarios.mean_curves(shape, size) for size in (10, 1000))
        scale = (
            scenarios.separate(coarse_means, scenarios.covariance(noise, 10), 4).max()
            / coarse_means.max()
        )
        jittered_times = np.abs(1 - np.abs(1 - grid - rng.uniform(-0.4, 0.4, (n_subjects, 10)) / 9))
        times = np.sort(
            jittered_times if timing == "jittered" else rng.random((n_subjects, 10)), axis=1
        )
        means = scale * interp1d(np.linspace(0, 1, 1000), fine_means)(times)
        shares = 0.5 ** (np.arange(len(means)) * ((i + j) % 2))
        truth = rng.choice(len(means), n_subjects, p=shares / shares.sum())
        cholesky_factors = np.linalg.cholesky(compute_covariance(noise, times))
        values = (
            means[truth, np.arange(n_subjects)]
            + (cholesky_factors @ rng.normal(size=(n_subjects, 10, 1)))[..., 0]
        )
        squared_distances = np.square(
            np.linalg.solve(cholesky_factors, (values - means)[..., None])
        ).sum(axis=(2, 3))
        oracle_labels = (np.log(shares)[:, None] - squared_distances / 2).argmax(axis=0)
        yield score_study(
            timing, lc.as_trajectories(values, time=times), truth, oracle_labels, len(means)
        )


def print_summary(title, rows):
    table = pd.DataFrame(rows)
    means = table.groupby("family").mean()
    means.loc["all with groups"] = table[table["family"] != "none"].mean(numeric_only=True)
    print(f"\n{title}: % misclassified at the true k, and % of studies with the right k")
    print((100 * means).round(1).to_string(), flush=True)


def read_r_results():
    for row in pd.read_csv(Path(__file__).with_name("peers.csv")).itertuples():
        errors = {name: getattr(row, f"{name}_error") for name in ("best", "kml", "mclust", "lcmm")}
        is_correct_k = {
            "right k, kml": row.kml_k == row.k,
            "right k, mclust": row.mclust_k == row.k,
        }
        yield {"family": row.family, **errors, **is_correct_k}


if __name__ == "__main__":
    seeds = [int(seed) for seed in sys.argv[1:]] or [0]
    print_summary("R's packages, seed 0", read_r_results())
    print_summary(
        f"Common visits, seeds {seeds}", [row for seed in seeds for row in score_common_times(seed)]
    )
    print_summary(f"Own visit times, seed {seeds[0]}", score_irregular_times(seeds[0]))
