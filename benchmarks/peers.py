"""Other tools, timed on the same data. Each returns seconds, or None if it is not installed."""

import shutil
import subprocess
import tempfile
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans

K_RANGE = range(2, 7)


def measure_seconds(function, time_budget=2.0):
    """Return the minimum time over at least seven calls and 0.2 s, or `time_budget` seconds."""
    times = []
    while (len(times) < 7 or sum(times) < 0.2) and sum(times) < time_budget:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def run_sklearn_sweep(rows, ks=K_RANGE):
    return np.array([KMeans(k, n_init=20, random_state=0).fit(rows).inertia_ for k in ks])


def time_faiss_sweep(rows, target_inertia):
    """Time the cheapest settings whose inertia is within 0.1% of `target_inertia` at all k."""
    if not find_spec("faiss"):
        return None
    import faiss

    rows = np.ascontiguousarray(rows, np.float32)

    def run_sweep(max_points, n_iter):
        inertia = []
        for k in K_RANGE:
            model = faiss.Kmeans(
                rows.shape[1], k, niter=n_iter, nredo=20, max_points_per_centroid=max_points
            )
            model.train(rows)
            inertia.append(model.index.search(rows, 1)[0].sum(dtype=float))
        return np.array(inertia)

    for max_points, n_iter in [
        (256, 25),
        (1024, 25),
        (2048, 25),
        (4096, 25),
        (8192, 50),
        (len(rows), 50),
    ]:
        if (run_sweep(max_points, n_iter) <= 1.001 * target_inertia).all():
            return measure_seconds(partial(run_sweep, max_points, n_iter))
    return np.inf


def time_tslearn_sweep(rows):
    if not find_spec("tslearn"):
        return None
    from tslearn.clustering import TimeSeriesKMeans

    return measure_seconds(
        lambda: [TimeSeriesKMeans(k, n_init=20, random_state=0).fit(rows) for k in K_RANGE]
    )


R_CALLS = {
    "kml": "d <- cld(y); kml(d, 2:6, 20, toPlot = 'none', parAlgo = parALGO(saveFreq = Inf))",
    "mclust": "Mclust(y, G = 1:6, verbose = FALSE)",
}


def time_r_package(package, rows):
    """Time the fit of the R `package`, excluding R's startup."""
    if not shutil.which("Rscript"):
        return None
    script = (
        f"library({package}); y <- as.matrix(read.table('y.txt'));"
        f"cat('\\n', system.time({{{R_CALLS[package]}}})[['elapsed']])"
    )
    with tempfile.TemporaryDirectory() as directory:
        np.savetxt(Path(directory) / "y.txt", rows)
        process = subprocess.run(
            ["Rscript", "-e", script], cwd=directory, capture_output=True, text=True
        )
    return float(process.stdout.split()[-1]) if process.returncode == 0 else None
