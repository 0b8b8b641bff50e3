"""Curves, contrasts and forecasts: python benchmarks/predictions.py coverage [REPLICATES] | speed.

Two groups have random intercepts and an effect of a drug on the slope. A forecast is of a new
subject's last three visits, from its first three.
"""

import sys
import time

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import special, stats

import longclust as lc

TIMES, CURVE_TIMES = np.arange(6.0), np.array([0.5, 2.5, 5.0])
EFFECT_SD, SLOPE, DRUG_EFFECT = 0.4, 0.4, -0.1
OPTIONS = {"means": "polynomial", "degree": 1, "correlation": "exchangeable", "scales": "equal"}
OPTIONS |= {"adjust": "drug:time", "progress": False}
# By family: a function that draws values at the latent z, and the inverse link.
FAMILIES = {
    "normal": (lambda rng, z: rng.normal(z, 0.5), np.positive),
    "poisson": (lambda rng, z: rng.poisson(np.exp(z + 3)), lambda z: np.exp(z + 3)),
    "binary": (lambda rng, z: rng.logistic(2 * z - 2) > 0, lambda z: special.expit(2 * z - 2)),
    "beta": (
        lambda rng, z: rng.beta(20 * special.expit(z - 1), 20 * special.expit(1 - z)),
        lambda z: special.expit(z - 1),
    ),
}


def compute_latent_means(group, drug, times):
    return group * (0.5 + SLOPE * times) + DRUG_EFFECT * drug * times


def simulate_study(rng, family, n_subjects):
    group, drug = rng.random((2, n_subjects, 1)) < [[[0.35]], [[0.5]]]
    z = compute_latent_means(group, drug, TIMES) + rng.normal(0, EFFECT_SD, (n_subjects, 1))
    values = FAMILIES[family][0](rng, z).astype(float)
    values[:, 1:][rng.random((n_subjects, 5)) < 0.1] = np.nan
    return lc.as_trajectories(values).assign_coords(drug=("subject", drug[:, 0].astype(int)))


def measure_coverage(family, seed):
    rng = np.random.default_rng([25, seed])
    result = lc.cluster(simulate_study(rng, family, 400), 2, family=family, n_init=3, **OPTIONS)
    result = result.reorder(result.means[:, -1, 0].values.argsort())
    effects = EFFECT_SD * special.ndtri((np.arange(2000) + 0.5) / 2000)
    z = compute_latent_means(np.arange(2)[:, None], np.arange(2)[:, None, None], CURVE_TIMES)
    truth = FAMILIES[family][1](z[..., None] + effects).mean(axis=-1)[..., None]
    curves, slopes = result.predict_means(CURVE_TIMES, {"drug": [0, 1]}), result.compare_slopes()
    new = simulate_study(rng, family, 100)
    forecast = result.predict_trajectories(new[:, :3], TIMES[3:])
    later, scores = new[:, 3:], result.residuals["quantile"].values
    is_covered = (forecast["low"] <= later) & (later <= forecast["high"])
    slope = SLOPE * (2 if family == "binary" else 1)
    return {
        "curves": np.mean((curves["low"].values <= truth) & (truth <= curves["high"].values)),
        "slopes": slopes["low"].item() <= slope <= slopes["high"].item(),
        "forecasts": float(is_covered.sum() / later.count()),
        "residuals pass KS": stats.kstest(scores[~np.isnan(scores)], "norm").pvalue > 0.05,
    }


def measure_seconds(function):
    start = time.perf_counter()
    return function(), time.perf_counter() - start


def measure_speed(family, options, n_subjects):
    """The seconds of the fit, and the ratio of each later call to them."""
    data = simulate_study(np.random.default_rng(0), family, n_subjects)
    result, seconds = measure_seconds(lambda: lc.cluster(data, **options))
    calls = {
        "curves": lambda: result.predict_means(CURVE_TIMES),
        "random effects": lambda: result.random_effects,
        "forecasts": lambda: result.predict_trajectories(times=[6, 7, 8]),
        "fitted values": result.predict_trajectories,
        "residuals": lambda: result.residuals,
    }
    return {"fit (s)": seconds} | {
        name: measure_seconds(x)[1] / seconds for name, x in calls.items()
    }


if __name__ == "__main__":
    rows = {}
    if sys.argv[1] == "coverage":
        seeds = range(int(sys.argv[2]) if len(sys.argv) > 2 else 200)
        for family in FAMILIES:
            replicates = Parallel(-1)(delayed(measure_coverage)(family, seed) for seed in seeds)
            rows[family] = pd.DataFrame(replicates).mean()
    else:
        cases = {family: (family, {"k": 2, "family": family, **OPTIONS}) for family in FAMILIES}
        for name, case in {"default": ("normal", {"progress": False}), **cases}.items():
            measure_speed(*case, 3000)  # loads the kernels
            rows[name] = measure_speed(*case, 100_000)
    print(pd.DataFrame(rows).T.round(3).to_string())
