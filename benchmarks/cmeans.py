"""Speed of FuzzyCMeans against scikit-fuzzy, and the cost of a large kernel fit.

pip install scikit-fuzzy
python benchmarks/cmeans.py
"""

import time
import tracemalloc
from functools import partial
from importlib.util import find_spec
from timeit import timeit

import numpy as np
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

import longclust as lc

N_ITERATIONS = 50


def compare_with_skfuzzy(n_rows, n_features, n_clusters, m, n_repeats):
    from skfuzzy import cmeans

    X, _ = make_blobs(n_rows, n_features, centers=n_clusters, cluster_std=3, random_state=0)
    initial_memberships = np.random.default_rng(0).dirichlet(np.ones(n_clusters), n_rows)
    model = lc.FuzzyCMeans(n_clusters, m=m, init=initial_memberships, tol=0, max_iter=N_ITERATIONS)
    fit_longclust = partial(model.fit, X)
    fit_skfuzzy = partial(
        cmeans, X.T, n_clusters, m, 0, N_ITERATIONS, init=initial_memberships.T.copy()
    )
    max_difference = np.abs(fit_longclust().memberships_ - fit_skfuzzy()[1].T).max()
    fits = fit_longclust, fit_skfuzzy
    times = np.min([[timeit(fit, number=1) for fit in fits] for _ in range(n_repeats)], axis=0)
    print(
        f"{n_rows:,} x {n_features}, {n_clusters} clusters, m = {m}: {times[0] * 1e3:.1f} ms, "
        f"{times[1] / times[0]:.1f}x as fast as scikit-fuzzy; "
        f"memberships within {max_difference:.0e}"
    )


def time_kernel_fit(name, X, groups):
    tracemalloc.start()
    start_time = time.perf_counter()
    model = lc.KernelFuzzyCMeans(4, metric="global_full").fit(X)
    seconds = time.perf_counter() - start_time
    peak_megabytes = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    print(
        f"Feature space, global full metric, {len(X):,} x {X.shape[1]}, {name}: {seconds:.1f} s, "
        f"{model.n_iter_} iterations, {peak_megabytes:.0f} MB allocated, "
        f"adjusted Rand index {adjusted_rand_score(groups, model.labels_):z.2f}"
    )


if __name__ == "__main__":
    for m in (2, 1.7) if find_spec("skfuzzy") else ():
        compare_with_skfuzzy(100_000, 10, 4, m, n_repeats=3)
        compare_with_skfuzzy(150, 4, 3, m, n_repeats=100)
    X, groups = make_blobs(100_000, 10, centers=4, cluster_std=5, random_state=0)
    time_kernel_fit("overlapping groups", X, groups)
    time_kernel_fit("no groups", np.random.default_rng(0).normal(size=X.shape), groups)
