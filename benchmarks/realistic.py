"""The default call on data that do not follow one structured normal model.

python benchmarks/realistic.py hard|continua|slow SEED
python benchmarks/realistic.py curves DIRECTORY   (.npz files with values x, times t and labels y)
"""

import sys
from pathlib import Path

import continua
import hard_cases
import numpy as np
import pandas as pd
import slow_trends
from sklearn.metrics import adjusted_rand_score

import longclust as lc


def score_study(design, data, truth):
    result = lc.cluster(data)
    k = truth.max() + 1
    return {
        "design": design,
        "has groups": k > 1,
        "correct": result.k == k and result.finding != "unclear",
        "unclear": result.finding == "unclear",
        "ari": adjusted_rand_score(truth, result.labels) if k > 1 else np.nan,
    }


def print_summary(rows):
    table = pd.DataFrame(rows)
    aggregations = {"correct": "sum", "unclear": "sum", "ari": "mean", "design": "size"}
    for column in ("design", "has groups"):
        summary = table.groupby(column, sort=False).agg(aggregations)
        print(summary.rename(columns={"design": "n_studies"}).round(3))


def convert_study(study):
    return lc.as_trajectories(study.values, time=study.times)


def run_hard_cases(seed):
    print_summary(
        score_study(study.design, convert_study(study), study.labels)
        for study in hard_cases.suite(int(seed))
    )


def run_continua(seed):
    print_summary(
        score_study(name, data, truth)
        for name, _, data, truth in continua.generate_studies(int(seed))
    )


def run_slow_trends(seed):
    rand_indices = [
        adjusted_rand_score(study.labels, lc.cluster(convert_study(study), study.k).labels)
        for study in slow_trends.suite(int(seed))
    ]
    print(f"Mean adjusted Rand index at the true k: {np.mean(rand_indices):.3f}")


def run_labelled_curves(directory):
    rows = {}
    for path in sorted(Path(directory).glob("*.npz")):
        arrays = np.load(path)
        data = lc.as_trajectories(arrays["x"].astype(float), time=arrays["t"].astype(float))
        truth = arrays["y"]
        default_result = lc.cluster(data)
        k = int(truth.max()) + 1
        result_at_k = (
            default_result.select(k) if k in default_result.criteria.index else lc.cluster(data, k)
        )
        rows[path.stem] = row = {
            "default": adjusted_rand_score(truth, result_at_k.labels),
            "Euclidean": adjusted_rand_score(truth, lc.cluster(data, k, correlation=None).labels),
            "atypical": float(result_at_k.atypical.mean()),
        }
        scores = np.round(list(row.values()), 3)
        print(path.stem, scores, default_result.finding, default_result.k, flush=True)
    print(pd.DataFrame(rows).T.agg(["mean", "median"]).round(3))


if __name__ == "__main__":
    suites = {
        "hard": run_hard_cases,
        "continua": run_continua,
        "slow": run_slow_trends,
        "curves": run_labelled_curves,
    }
    suites[sys.argv[1]](sys.argv[2])
