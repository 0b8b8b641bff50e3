"""Coverage of pooled intervals, and the time to cluster twenty imputations.

python benchmarks/imputations.py coverage --replicates 200
python benchmarks/imputations.py speed
"""

import argparse
import time

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import expit

import longclust as lc

# Given the group, x is normal with mean 0 or 1, so it has a logistic effect of 1 on membership.
SHARE, LINES, EFFECT = 0.4, np.array([[0.0, 0.0], [1.0, 0.6]]), 0.5
TRUE_VALUES = {
    ("mean", 0, "intercept"): LINES[0, 0],
    ("mean", 0, "time"): LINES[0, 1],
    ("mean", 1, "intercept"): LINES[1, 0],
    ("mean", 1, "time"): LINES[1, 1],
    ("adjust", None, "x"): EFFECT,
    ("share", 1, "share"): SHARE,
    ("membership", 1, "intercept"): np.log(SHARE / (1 - SHARE)) - 0.5,
    ("membership", 1, "x"): 1.0,
    ("covariance", None, "noise_variance"): 1.0,
}
BURN_IN, THINNING = 100, 20
LINEAR_MODEL = {"means": "polynomial", "degree": 1, "correlation": "independence"}


def simulate_study(rng, subject_count, visit_count):
    """Trajectories and x, which about 30% lack, more often if their first value is high."""
    groups = (rng.random(subject_count) < SHARE).astype(int)
    x = rng.normal(groups)
    curves = LINES @ np.vander(np.arange(visit_count), 2, increasing=True).T
    values = rng.normal(curves[groups] + EFFECT * x[:, None])
    is_missing = rng.random(subject_count) < expit(0.5 * values[:, 0] - 1.2)
    return values, np.where(is_missing, np.nan, x)


def draw_regression(rng, design, response):
    """Coefficients and a variance from their posterior under a flat prior."""
    inverse = np.linalg.inv(design.T @ design)
    estimates = inverse @ design.T @ response
    df = len(response) - len(estimates)
    variance = np.square(response - design @ estimates).sum() / rng.chisquare(df)
    deviations = np.linalg.cholesky(variance * inverse) @ rng.normal(size=len(estimates))
    return estimates + deviations, variance


def impute_covariate(rng, values, x, imputation_count) -> list[xr.DataArray]:
    """Proper imputations, by Gibbs sampling of the model that made the data."""
    (subject_count, visit_count), is_missing = values.shape, np.isnan(x)
    basis = np.vander(np.arange(visit_count), 2, increasing=True)
    groups = (values[:, -1] > np.median(values[:, -1])).astype(int)
    x, copies = np.where(is_missing, np.nanmean(x), x), []
    for step in range(BURN_IN + THINNING * imputation_count):
        indicators = np.eye(2)[groups]
        design = np.column_stack([np.kron(indicators, basis), x.repeat(visit_count)])
        (*lines, effect), variance = draw_regression(rng, design, values.ravel())
        x_means, x_variance = draw_regression(rng, indicators, x)
        residuals = values[:, None] - np.reshape(lines, (2, 2)) @ basis.T
        log_weights = np.log(rng.dirichlet(1 + indicators.sum(axis=0))) - (
            np.square(residuals - effect * x[:, None, None]).sum(axis=2) / (2 * variance)
            + np.square(x[:, None] - x_means) / (2 * x_variance)
        )
        groups = (log_weights + rng.gumbel(size=log_weights.shape)).argmax(axis=1)
        precision = 1 / x_variance + visit_count * effect**2 / variance
        sums = residuals[np.arange(subject_count), groups].sum(axis=1)
        means = (x_means[groups] / x_variance + effect * sums / variance) / precision
        x = np.where(is_missing, rng.normal(means, precision**-0.5), x)
        if step >= BURN_IN and step % THINNING == 0:
            copies.append(lc.as_trajectories(values).assign_coords(x=("subject", x)))
    return copies


def check_intervals(seed) -> pd.DataFrame:
    """By parameter: whether the pooled interval covers, and whether one imputation's does."""
    rng = np.random.default_rng(seed)
    copies = impute_covariate(rng, *simulate_study(rng, 250, 4), imputation_count=5)
    pooled = lc.cluster_imputations(copies, 2, predictors="x", adjust="x", n_init=3, **LINEAR_MODEL)
    slopes = pooled.parameters.query("part == 'mean' and term == 'time'")["estimate"]
    if slopes.iloc[0] > slopes.iloc[1]:
        pooled = pooled.reorder([1, 0])
    rows = []
    for row, single in zip(
        pooled.parameters.itertuples(), pooled.results[0].parameters.itertuples(), strict=True
    ):
        if (true_value := TRUE_VALUES.get((row.part, row.cluster, row.term))) is not None:
            rows.append(
                {
                    "parameter": f"{row.part} {'all' if row.cluster is None else row.cluster} "
                    f"{row.term}",
                    "pooled_coverage": row.low <= true_value <= row.high,
                    "single_coverage": single.low <= true_value <= single.high,
                    "bias": row.estimate - true_value,
                    "missing_information": row.missing_information,
                }
            )
    return pd.DataFrame(rows)


def measure_speed() -> None:
    """CPU time counts only this process: set NUMBA_NUM_THREADS=1 to keep all work in it."""
    rng = np.random.default_rng(0)
    copies = impute_covariate(rng, *simulate_study(rng, 500, 8), imputation_count=20)
    growth_model = LINEAR_MODEL | {"k": 2, "correlation": "growth"}
    for options in ({}, {"k": 2}, growth_model):
        lc.cluster(copies[0], predictors="x", **options).parameters  # noqa: B018  (loads kernels)
        start, cpu_start = time.perf_counter(), time.process_time()
        pooled = lc.cluster_imputations(copies, predictors="x", **options)
        elapsed, cpu_time = time.perf_counter() - start, time.process_time() - cpu_start
        print(f"{options}: k = {pooled.k}, {elapsed:.1f} s, {cpu_time:.1f} CPU s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["coverage", "speed"])
    parser.add_argument("--replicates", type=int, default=200)
    arguments = parser.parse_args()
    if arguments.part == "speed":
        measure_speed()
    else:
        table = pd.concat(map(check_intervals, range(arguments.replicates)))
        print(table.groupby("parameter", sort=False).mean().round(3).to_string())
