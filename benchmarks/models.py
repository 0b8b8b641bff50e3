"""Time each kind of model: python benchmarks/models.py [studies | scaling].

`studies` times the default call on large or multivariate studies, each in a new process.
`scaling` gives the growth in time and memory from 10,000 to 100,000 subjects.
"""

import resource
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from peers import run_sklearn_sweep
from scipy.special import expit
from sklearn.metrics import adjusted_rand_score
from speed import flatten_and_impute, measure_peak_megabytes

import longclust as lc
from longclust.errors import ConvergenceWarning

DRAW_BY_FAMILY = {
    "normal": lambda rng, z: rng.normal(z),
    "binary": lambda rng, z: rng.logistic(z) > 0,
    "ordinal": lambda rng, z: np.digitize(rng.logistic(z), [-1.5, 0, 1.5]),
    "poisson": lambda rng, z: rng.poisson(np.exp(z / 2 + 0.5)),
    "negative_binomial": lambda rng, z: rng.poisson(rng.gamma(3, np.exp(z / 2) / 2)),
    "zip": lambda rng, z: rng.poisson(np.exp(z / 2 + 1)) * (rng.random(z.shape) > 0.2),
    "censored": lambda rng, z: rng.normal(z).clip(-1),
    "beta": lambda rng, z: rng.beta(20 * expit(z / 2), 20 * expit(-z / 2)),
}
# By name: subjects, visits, each variable's family, the share missing, and arguments of `cluster`.
STUDIES = {
    "Normal 2,000 x 8 x 3, one covariate": (2000, 8, ["normal"] * 3, 0, {"adjust": "x"}),
    "Normal 3,000 x 8 x 5, two covariates": (3000, 8, ["normal"] * 5, 0, {"adjust": ["x", "w"]}),
    "Counts 500 x 8": (500, 8, ["poisson"], 0, {}),
    "Counts 10,000 x 20": (10_000, 20, ["poisson"], 0, {}),
    "Binary 300 x 6 x 5": (300, 6, ["binary"] * 5, 0, {"family": "binary"}),
    "Binary 20,000 x 100": (20_000, 100, ["binary"], 0, {}),
    "Binary, count and normal 3,000 x 20": (3000, 20, ["binary", "poisson", "normal"], 0, {}),
    "Normal 2,000 x 365, 20% missing": (2000, 365, ["normal"], 0.2, {}),
    "Normal 2,000 x 100 x 5, 20% missing": (2000, 100, ["normal"] * 5, 0.2, {}),
}
GROWTH = {"k": 3, "means": "polynomial", "degree": 2, "correlation": "exchangeable"}
MODELS = {
    "Default": (["normal"], {}),
    "K-means": (["normal"], {"k": 3, "method": "kmeans"}),
    "Fuzzy": (["normal"], {"k": 3, "method": "fuzzy"}),
    "Growth mixture": (["normal"], GROWTH | {"correlation": "growth"}),
    "Covariates and weights": (["normal"], {"adjust": "x", "predictors": "w", "weights": "weight"}),
    "Joint": (["normal"], GROWTH | {"event": lc.Event("end", "dead")}),
    "Spline transformation": (["normal"], GROWTH | {"transform": "spline"}),
    "Latent process": (["normal"] * 2, GROWTH | {"latent_process": True}),
    "Dual": (["normal"] * 2, {"k": {"y1": 3, "y2": 2}}),
    **{name: ([name], GROWTH | {"family": name}) for name in list(DRAW_BY_FAMILY)[1:]},
}


def simulate_study(n_subjects, n_visits, families, missing=0.0, seed=5):
    """A flat, a rising and a peaked group, with a random intercept and the effect of x."""
    rng = np.random.default_rng([seed, n_subjects])
    t, labels = np.linspace(0, 1, n_visits), rng.choice(3, n_subjects, p=[0.45, 0.35, 0.2])
    curves = np.array([0 * t - 1.2, 4 * t - 1.5, 2.5 - 14 * (t - 0.4) ** 2])
    x, w, levels = rng.normal(size=(3, n_subjects))
    latent = curves[labels] + (0.4 * levels + 0.2 * x)[:, None]
    offsets = 0.3 * rng.normal(size=(len(families), n_subjects, 1))
    draws = [
        DRAW_BY_FAMILY[name](rng, latent + z) for name, z in zip(families, offsets, strict=True)
    ]
    values = np.stack(draws, axis=2).astype(float)
    values[rng.random(values.shape) < missing] = np.nan
    death = n_visits + rng.exponential(10 / (1 + labels))
    columns = {"group": labels, "x": x, "w": w, "weight": rng.uniform(0.5, 1.5, n_subjects)}
    columns |= {"end": death.clip(max=2 * n_visits), "dead": 1 * (death < 2 * n_visits)}
    data = lc.as_trajectories(values)
    return data.assign_coords({name: ("subject", column) for name, column in columns.items()})


def measure_call(function):
    start = time.perf_counter()
    output = function()
    return time.perf_counter() - start, output


def time_study(name):
    n_subjects, n_visits, families, missing, options = STUDIES[name]
    data = simulate_study(n_subjects, n_visits, families, missing)
    lc.cluster(data[:60, :6], range(1, 3), **options)  # imports, and loads the kernels
    seconds, result = measure_call(partial(lc.cluster, data, **options))
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    peer_seconds, _ = measure_call(partial(run_sklearn_sweep, flatten_and_impute(data)))
    agreement = adjusted_rand_score(data["group"], result.labels)
    return (
        f"{name:<40}{seconds:6.1f} s{megabytes:7,.0f} MB"
        f"  scikit-learn {peer_seconds / seconds:.2f}x"
        f"  k = {result.k}  ARI {agreement:.2f}  BIC {result.criteria.bic[result.k]:.1f}"
    )


def time_studies():
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as executor:
        for line in executor.map(time_study, STUDIES):
            print(line, flush=True)


def time_scaling():
    for name, (families, options) in MODELS.items():
        lc.cluster(simulate_study(200, 6, families), **options, n_init=2)
        measurements = []
        for n_subjects in (10_000, 100_000):
            fit = partial(lc.cluster, simulate_study(n_subjects, 6, families), **options)
            measurements.append((measure_call(fit)[0], measure_peak_megabytes(fit)))
        (seconds, megabytes), growth = measurements[1], np.divide(*measurements[::-1])
        print(
            f"{name:<26}{seconds:6.1f} s{megabytes:6,.0f} MB"
            f"  growth {growth[0]:.1f}x in time, {growth[1]:.1f}x in memory",
            flush=True,
        )


SECTIONS = {"studies": time_studies, "scaling": time_scaling}

if __name__ == "__main__":
    warnings.simplefilter("always", ConvergenceWarning)
    for section_name in sys.argv[1:] or SECTIONS:
        SECTIONS[section_name]()
