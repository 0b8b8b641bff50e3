"""Time every feature, against its peers: python benchmarks/speed.py [SECTION ...].

The sections are the keys of SECTIONS. Each takes up to about two minutes, and all run if none
is named. Peers that are not installed are left out.
"""

import os
import subprocess
import sys
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import peers
from peers import K_RANGE, measure_seconds
from sklearn.cluster import KMeans
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.metrics import calinski_harabasz_score, davies_bouldin_score
from sklearn.mixture import GaussianMixture
from studies import simulate_study

import longclust as lc

MISSING_LABEL = "  with 20% of cells missing"
run_euclidean_sweep = partial(
    lc.cluster, k=K_RANGE, correlation=None, criterion="calinski_harabasz"
)


def print_timing(name, seconds, note="", **peer_seconds):
    ratios = [
        f"{peer} {peer_time / seconds:,.3g}x"
        for peer, peer_time in peer_seconds.items()
        if peer_time
    ]
    print(f"{name:<46}{seconds:>8.4f} s  {'  '.join([*ratios, note])}", flush=True)


def measure_peak_megabytes(function):
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def flatten_and_impute(data):
    """Return one row per subject, with missing values imputed by the visit mean."""
    return SimpleImputer().fit_transform(data.values.reshape(len(data), -1))


def compare_sweep(name, data):
    """Time the Euclidean sweep. With gaps, scikit-learn gets imputed values and another inertia."""
    function = partial(run_euclidean_sweep, data, standardize=False)
    inertia = function().criteria["inertia"].to_numpy()
    rows, peer_inertias = flatten_and_impute(data), []
    peer_seconds = measure_seconds(lambda: peer_inertias.append(peers.run_sklearn_sweep(rows)))
    note = f"worst inertia {(inertia / peer_inertias[0]).max() - 1:+.3%}"
    note = "" if data.isnull().any() else note
    print_timing(name, measure_seconds(function), note, **{"scikit-learn": peer_seconds})


def time_sweep():
    """Euclidean K-means, k = 2..6, 20 starts. Ratios are the peer's time over ours."""
    for n_subjects in (300, 3000, 60_000):
        compare_sweep(f"{n_subjects:,} x 12", simulate_study(n_subjects, seed=n_subjects))


def time_sweep_shapes():
    """The same sweep on other shapes of study."""
    shapes = {
        "x 12, no groups": {"n_groups": 1},
        "x 5": {"n_visits": 5},
        "x 50": {"n_visits": 50},
        "x 12, 3 variables": {"n_variables": 3},
        "x 12, 20% of cells missing": {"missing": 0.2},
    }
    for n_subjects in (300, 3000):
        for name, arguments in shapes.items():
            compare_sweep(f"{n_subjects:,} {name}", simulate_study(n_subjects, **arguments))


def time_other_sweeps():
    """The same sweep, against kml, tslearn and faiss."""
    data = simulate_study(2000, seed=2000)
    peer_seconds = {
        "kml": peers.time_r_package("kml", flatten_and_impute(data)),
        "tslearn": peers.time_tslearn_sweep(flatten_and_impute(data)),
    }
    print_timing("2,000 x 12", measure_seconds(partial(run_euclidean_sweep, data)), **peer_seconds)
    data = simulate_study(200_000, seed=200_000)
    faiss_seconds = peers.time_faiss_sweep(
        flatten_and_impute(data), run_euclidean_sweep(data).criteria["inertia"].to_numpy()
    )
    print_timing(
        "200,000 x 12", measure_seconds(partial(run_euclidean_sweep, data)), faiss=faiss_seconds
    )


def compare_with_sklearn(name, data, k_values=range(1, 7), report_memory=False, **peer_seconds):
    """Time `cluster` against a KMeans sweep, which ignores gaps and irregular times."""
    function = partial(lc.cluster, data, k_values)
    peer_ks = [k for k in k_values if k > 1]
    peer_seconds["scikit-learn"] = measure_seconds(
        partial(peers.run_sklearn_sweep, flatten_and_impute(data), peer_ks)
    )
    seconds = measure_seconds(function)
    note = f"{measure_peak_megabytes(function):,.0f} MB" if report_memory else ""
    print_timing(name, seconds, note, **peer_seconds)


def time_default():
    """The default call, against scikit-learn's plain sweep and R's defaults."""
    data = simulate_study(250, 10, seed=1)
    r_seconds = {
        package: peers.time_r_package(package, flatten_and_impute(data))
        for package in peers.R_CALLS
    }
    compare_with_sklearn("250 x 10", data, **r_seconds)
    compare_with_sklearn(MISSING_LABEL, simulate_study(250, 10, missing=0.2, seed=1))
    compare_with_sklearn("100,000 x 12", simulate_study(100_000, seed=1), report_memory=True)
    compare_with_sklearn(MISSING_LABEL, simulate_study(100_000, missing=0.2, seed=1))


def time_shapes():
    """The default call on several variables, and on many clusters."""
    compare_with_sklearn("2,000 x 12, 5 variables", simulate_study(2000, n_variables=5))
    compare_with_sklearn(MISSING_LABEL, simulate_study(2000, n_variables=5, missing=0.2))
    compare_with_sklearn("10,000 x 12, k = 20", simulate_study(10_000, n_groups=20), [20])


def time_long_series():
    """The default call on long series."""
    compare_with_sklearn("400 x 150", simulate_study(400, 150))
    compare_with_sklearn("2,000 x 365", simulate_study(2000, 365))
    compare_with_sklearn(MISSING_LABEL, simulate_study(2000, 365, missing=0.2))


def time_irregular_times():
    """The default call on subjects with their own visit times."""
    for n_subjects, n_visits in ((300, 10), (500, 30), (500, 100), (100_000, 10)):
        data = simulate_study(n_subjects, n_visits, has_irregular_times=True)
        compare_with_sklearn(f"{n_subjects:,} x {n_visits}", data, report_memory=n_subjects > 1000)


def time_predict():
    """Assigning new subjects to 4 clusters. Ours gives probabilities, and KMeans only labels."""
    training_data = simulate_study(500)
    result = lc.cluster(training_data, 4)
    plain_result = run_euclidean_sweep(training_data, k=4)
    estimator = lc.LongitudinalKMeans(4).fit(flatten_and_impute(training_data))
    kmeans = KMeans(4, n_init=1).fit(flatten_and_impute(training_data))
    for n_subjects in (250, 200_000):
        data = simulate_study(n_subjects)
        rows = flatten_and_impute(data)
        peer_seconds = measure_seconds(partial(kmeans.predict, rows))
        seconds = measure_seconds(partial(result.predict, data))
        print_timing(f"Result.predict, {n_subjects:,} x 12", seconds, KMeans=peer_seconds)
        seconds = measure_seconds(partial(plain_result.predict, data))
        print_timing("  of plain K-means", seconds, KMeans=peer_seconds)
        seconds = measure_seconds(partial(estimator.predict, rows))
        print_timing("  LongitudinalKMeans.predict", seconds, KMeans=peer_seconds)


def time_structures():
    """Comparing every correlation structure, alone and for the tables of a report."""
    for n_subjects, n_visits, missing in ((93, 31, 0.0), (93, 31, 0.2), (300, 100, 0.2)):
        data = simulate_study(n_subjects, n_visits, missing=missing, seed=3)
        seconds = measure_seconds(partial(lc.compare_correlations, data))
        print_timing(f"compare_correlations, {n_subjects} x {n_visits}, {missing:.0%}", seconds)
    data = simulate_study(8, 10, has_irregular_times=True, seed=3)
    results = [lc.cluster(data) for _ in range(8)]  # a result caches parts of its tables
    lc.tables(results.pop())  # imports
    print_timing("tables, 8 x 10, own times", measure_seconds(lambda: lc.tables(results.pop())))


def create_feature_calls(n_subjects, directory):
    """Return, by feature, a tuple of its call and, if one exists, an equivalent peer call."""
    data = simulate_study(n_subjects, seed=2)
    incomplete = simulate_study(n_subjects, missing=0.2, seed=2)
    rows, groups = data.values[..., 0], data["group"].values
    result = lc.cluster(incomplete)
    correlation = result.correlation
    path = directory / "result.nc"
    criteria = ["calinski_harabasz", "davies_bouldin"]
    lc.to_long(incomplete).to_csv(directory / "study.csv", index=False)
    lc.save(result, path)
    noise = np.random.default_rng(0).normal(size=(n_subjects, 1))
    covariates = data["group"].to_series().to_frame("age") + noise
    return {
        "read": (
            lambda: lc.read(
                directory / "study.csv", subject="subject", time="time", variables=["y1"]
            ),
        ),
        "impute, time_mean": (
            lambda: lc.impute(incomplete, "time_mean"),
            lambda: SimpleImputer().fit_transform(incomplete.values[..., 0]),
        ),
        "impute, copy_mean": (lambda: lc.impute(incomplete),),
        "estimate_correlation": (lambda: lc.estimate_correlation(incomplete),),
        "compare_correlations": (lambda: lc.compare_correlations(incomplete),),
        "mahalanobis_transform": (lambda: lc.mahalanobis_transform(incomplete, correlation),),
        "cluster, default": (lambda: lc.cluster(incomplete),),
        "cluster, mixture, k = 4": (
            lambda: lc.cluster(data, 4, method="mixture"),
            lambda: GaussianMixture(4, covariance_type="tied", n_init=20).fit(rows),
        ),
        "cluster, fuzzy, k = 4": (lambda: lc.cluster(incomplete, 4, method="fuzzy"),),
        "cluster, kernel_fuzzy, k = 4": (lambda: lc.cluster(incomplete, 4, method="kernel_fuzzy"),),
        "score, two indices": (
            lambda: lc.score(data, groups, criteria=criteria),
            lambda: (calinski_harabasz_score(rows, groups), davies_bouldin_score(rows, groups)),
        ),
        "stability, 4 resamples": (lambda: lc.stability(result, 4),),
        "compare_clusters": (lambda: lc.compare_clusters(result, covariates),),
        "plot.means": (lambda: lc.plot.save(lc.plot.means(result), directory / "means.png"),),
        "report": (lambda: lc.report(result, directory / "report.html"),),
        "save": (lambda: lc.save(result, path),),
        "load": (lambda: lc.load(path),),
        "LongitudinalKMeans": (
            lambda: lc.LongitudinalKMeans(4).fit(rows),
            lambda: KMeans(4, n_init=20).fit(rows),
        ),
        "LongitudinalKMeans, Euclidean": (
            lambda: lc.LongitudinalKMeans(4, None, criterion="calinski_harabasz").fit(rows),
            lambda: KMeans(4, n_init=20).fit(rows),
        ),
        "HardCMeans": (
            lambda: lc.HardCMeans(4, n_init=20).fit(rows),
            lambda: KMeans(4, n_init=20).fit(rows),
        ),
        "FuzzyCMeans": (lambda: lc.FuzzyCMeans(4).fit(rows),),
        "KernelFuzzyCMeans": (lambda: lc.KernelFuzzyCMeans(4).fit(rows),),
        "OrdinalLDA": (
            lambda: lc.OrdinalLDA().fit(rows, groups),
            lambda: LinearDiscriminantAnalysis().fit(rows, groups),
        ),
    }


def time_features():
    """Each feature at 12 visits. Growth is from 10,000 to 100,000 subjects."""
    table = {}
    for n_subjects in (250, 10_000, 100_000):
        with tempfile.TemporaryDirectory() as directory:
            calls = create_feature_calls(n_subjects, Path(directory))
            for name, (function, *peer_functions) in calls.items():
                megabytes = measure_peak_megabytes(function)
                seconds = measure_seconds(function, 0.5)
                ratio = ""
                if peer_functions:
                    ratio = f"{measure_seconds(peer_functions[0], 0.5) / seconds:.2g}x"
                table.setdefault(name, []).append((seconds, megabytes, ratio))
    print(
        "| Feature | 250 | 10,000 | 100,000 | Peak MB | Growth in time, memory | Peer over ours |"
    )
    for name, (small, middle, large) in table.items():
        times = " | ".join(f"{measurement[0]:.2g} s" for measurement in (small, middle, large))
        growth = f"{large[0] / middle[0]:.1f}x, {large[1] / middle[1]:.1f}x"
        ratios = ", ".join(filter(None, [small[2], middle[2], large[2]]))
        print(f"| {name} | {times} | {large[1]:,.0f} | {growth} | {ratios} |", flush=True)


def time_commands():
    """Whole processes. A first run starts with an empty compilation cache."""
    with tempfile.TemporaryDirectory() as directory:

        def time_python(*arguments, **environment):
            options = {"cwd": directory, "env": os.environ | environment, "capture_output": True}
            return measure_seconds(
                lambda: subprocess.run([sys.executable, *arguments], check=True, **options), 5
            )

        print_timing("import longclust", time_python("-c", "import longclust"))
        print_timing("longclust --help", time_python("-m", "longclust", "--help"))
        input_arguments = "study.csv --subject subject --time time --variable y1"
        cluster_arguments = (
            f"-m longclust cluster {input_arguments} --out results --overwrite".split()
        )
        for n_subjects in (100_000, 250):
            lc.to_long(simulate_study(n_subjects, 10)).to_csv(
                Path(directory) / "study.csv", index=False
            )
            print_timing(
                f"longclust describe, {n_subjects:,} x 10",
                time_python(*f"-m longclust describe {input_arguments}".split()),
            )
            print_timing(f"longclust cluster, {n_subjects:,} x 10", time_python(*cluster_arguments))
        demo_arguments = "-m", "longclust", "demo", "--overwrite"
        print_timing("longclust demo", time_python(*demo_arguments))
        print_timing(
            "  as a first run", time_python(*demo_arguments, NUMBA_CACHE_DIR=f"{directory}/cache-1")
        )
        code = "import longclust as lc; lc.cluster(lc.datasets.load('trial'))"
        print_timing(
            "lc.cluster as a first run",
            time_python("-c", code, NUMBA_CACHE_DIR=f"{directory}/cache-2"),
        )


def create_script_section(name):
    def run_script():
        subprocess.run([sys.executable, Path(__file__).with_name(name)], check=False)

    run_script.__doc__ = name
    return run_script


SECTIONS = {
    "sweep": time_sweep,
    "sweep_shapes": time_sweep_shapes,
    "other_sweeps": time_other_sweeps,
    "default": time_default,
    "shapes": time_shapes,
    "long_series": time_long_series,
    "own_times": time_irregular_times,
    "predict": time_predict,
    "structures": time_structures,
    "features": time_features,
    "commands": time_commands,
}
SECTIONS |= {
    name: create_script_section(f"{name}.py") for name in ("reading", "cmeans", "ordinal_speed")
}

if __name__ == "__main__":
    lc.cluster(simulate_study(60))
    for section_name in sys.argv[1:] or SECTIONS:
        print(f"\n{SECTIONS[section_name].__doc__}", flush=True)
        SECTIONS[section_name]()
