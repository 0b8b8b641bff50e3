"""How often 95% intervals cover the truth, and the bootstrap test rejects a true k.

python benchmarks/intervals.py [replicates] [part of a design's name]
"""

import sys
import warnings
from functools import partial

import numpy as np
from scipy.special import expit

import longclust as lc

TIMES = np.arange(8.0)
RANDOM_DESIGN = np.column_stack([np.ones(8), TIMES / 7 - 0.5])
COVARIANCE = RANDOM_DESIGN @ RANDOM_DESIGN.T + 0.6 * np.eye(8)
SHAPES = {"slope": TIMES / 7, "bend": 4 * TIMES / 7 * (1 - TIMES / 7)}
POLYNOMIAL = {"means": "polynomial", "degree": 2, "correlation": "growth"}


def compute_true_means(k, distance, shape="bend"):
    """Return means that are `distance` Mahalanobis units apart; 2.5 gives 11% error."""
    step = SHAPES[shape] / np.sqrt(SHAPES[shape] @ np.linalg.solve(COVARIANCE, SHAPES[shape]))
    return np.arange(k)[:, None] * distance * step


def simulate_normal(
    rng, n=300, k=2, distance=2.5, shape="bend", dropout=False, sampling=None, effect=0
):
    means = compute_true_means(k, distance, shape)
    weights = np.ones(n)
    units = np.arange(n) // 5
    groups = rng.integers(k, size=2 * n)
    x = rng.normal(size=n)
    values = means[groups] + rng.multivariate_normal(np.zeros(8), COVARIANCE, 2 * n)
    if sampling == "weights":  # a positive baseline quadruples the inclusion probability
        probabilities = np.where(values[:, 0] > 0, 0.8, 0.2)
        indices = np.flatnonzero(rng.random(2 * n) < probabilities)[:n]
        values, x = values[indices], x[: len(indices)]
        weights = 1 / probabilities[indices]
        units = indices
    elif sampling == "units":  # families of five share their group, and half of their level
        within_covariance = COVARIANCE - 0.5
        values = means[groups[units]] + rng.multivariate_normal(np.zeros(8), within_covariance, n)
        values += 0.5**0.5 * rng.normal(size=n)[units, None]
    values = values[: len(x)] + effect * (x[:, None] - x.mean())
    if dropout:  # at random given the last value; about 60% drop out
        drops_out = rng.random(values.shape) < expit(-2.5 + values - means.mean(axis=0))
        values[:, 1:][drops_out.cumsum(axis=1)[:, :-1] > 0] = np.nan
    columns = {"w": weights, "family": units, "x": x}
    data = lc.as_trajectories(values, time=TIMES)
    coords = {name: ("subject", column) for name, column in columns.items()}
    return data.assign_coords(coords), means


def simulate_irregular_times(rng, n=300):
    times = np.sort(rng.uniform(0, 7, (n, 6)), axis=1)
    times[:, 0], times[:, -1] = 0, 7
    slopes = 3.5 * rng.integers(2, size=(n, 1)) + rng.normal(size=(n, 1))
    values = slopes * times / 7 + rng.normal(size=(n, 1)) + 0.6 * rng.normal(size=(n, 6))
    return lc.as_trajectories(values, time=times), np.outer([0, 3.5], np.linspace(0, 1, 41))


def simulate_binary(rng, n=400):
    means = expit(np.array([[-1.5], [-1.0]]) + np.array([[0], [0.35]]) * TIMES)
    values = rng.random((n, 8)) < means[rng.integers(2, size=n)]
    return lc.as_trajectories(values.astype(float), time=TIMES), means


LOGIT = {"family": "binary", "means": "polynomial", "degree": 1, "correlation": "independence"}
MIXTURE, KMEANS = {"method": "mixture"}, {"method": "kmeans"}
DESIGNS = {
    "overlap, default": (simulate_normal, {}),
    "overlap, mixture": (simulate_normal, MIXTURE),
    "overlap in slope, mixture": (partial(simulate_normal, shape="slope", distance=3), MIXTURE),
    "overlap, three groups, mixture": (partial(simulate_normal, k=3, n=450, distance=3), MIXTURE),
    "overlap, K-means": (simulate_normal, KMEANS),
    "overlap, fuzzy": (partial(simulate_normal, distance=3.5), {"method": "fuzzy"}),
    "dropout, one group": (partial(simulate_normal, k=1, dropout=True), {}),
    "dropout, two groups": (partial(simulate_normal, distance=3.5, dropout=True), {}),
    "weights": (
        partial(simulate_normal, distance=3.5, n=500, sampling="weights"),
        {"weights": "w"},
    ),
    "sampling units": (
        partial(simulate_normal, distance=3.5, sampling="units"),
        {"sampling_unit": "family"},
    ),
    "own times": (simulate_irregular_times, MIXTURE),
    "regression, overlap": (partial(simulate_normal, effect=0.5), POLYNOMIAL | {"adjust": "x"}),
    "regression, dropout": (partial(simulate_normal, distance=3.5, dropout=True), POLYNOMIAL),
    "regression, weights": (
        partial(simulate_normal, distance=3.5, n=500, sampling="weights"),
        POLYNOMIAL | {"weights": "w"},
    ),
    "regression, binary": (simulate_binary, LOGIT),
}


def compute_coverage(simulate, options, seed):
    """Return the coverage of the 95% intervals of the means and of the coefficients."""
    data, true_means = simulate(np.random.default_rng(seed))
    result = lc.cluster(data, len(true_means), **options)
    means, standard_errors = (
        result.by_cluster(name).values[..., 0] for name in ("means", "standard_errors")
    )
    order = np.nanmean(means, axis=1).argsort()
    is_estimated = np.isfinite(means[order])
    is_covered = np.abs(means[order] - true_means) < 1.96 * standard_errors[order]
    mean_coverage = is_covered[is_estimated].mean()
    if "degree" not in options:
        return mean_coverage, np.nan
    curves = np.log(true_means / (1 - true_means)) if "family" in options else true_means
    polynomials = np.polynomial.polynomial.polyfit(TIMES, curves.T, options["degree"]).T
    table = result.parameters
    rows = table[table.part == "mean"].sort_values("cluster", kind="stable")
    true_coefficients = polynomials[order.argsort()].ravel()
    if "adjust" in options:
        true_coefficients[:: options["degree"] + 1] -= 0.5 * float(data["x"].mean())
        rows = table.loc[[*rows.index, *table.index[table.part == "adjust"]]]
        true_coefficients = [*true_coefficients, 0.5]
    return mean_coverage, ((rows.low < true_coefficients) & (true_coefficients < rows.high)).mean()


def run_bootstrap_test(seed):
    """Test k = 1 against 2 on one population; return rejection at the 5% and 20% levels."""
    data, _ = simulate_normal(np.random.default_rng(seed), n=100, k=1)
    result = lc.cluster(data, [1, 2], n_init=4, **POLYNOMIAL)
    p = lc.bootstrap_test(result, 19, random_state=seed)["p"].iloc[0]
    return p <= 0.05, p <= 0.2


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    n_replicates = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    name_filter = sys.argv[2] if len(sys.argv) > 2 else ""
    print(f"{'':32} means  coefficients")
    for name, (design, options) in DESIGNS.items():
        if name_filter in name:
            coverage = np.mean(
                [compute_coverage(design, options, seed) for seed in range(n_replicates)], axis=0
            )
            print(f"{name:32} {coverage[0]:.1%}  {coverage[1]:.1%}".replace("nan%", ""), flush=True)
    if name_filter in "bootstrap test":
        rates = np.mean([run_bootstrap_test(seed) for seed in range(n_replicates)], axis=0)
        print(f"The bootstrap test rejects {rates[0]:.1%} at 5%, and {rates[1]:.1%} at 20%.")
