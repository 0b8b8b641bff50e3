"""Does the correction for misclassification recover a covariate's effect when clusters overlap?

Each study has two groups whose trajectories overlap, a covariate that raises the log odds of the
second group by 1 per unit, and a later outcome whose mean is 1 higher in that group.

    python benchmarks/covariates.py --studies 200 --seed 11
"""

import argparse

import numpy as np
import pandas as pd

import longclust as lc

EFFECT = 1.0
TIMES = np.arange(6)


def simulate_study(seed, n_subjects, slope):
    """Trajectories with dropout, and a table of the covariate, the outcome and the true group."""
    rng = np.random.default_rng(seed)
    x = rng.standard_normal(n_subjects)
    group = rng.random(n_subjects) < 1 / (1 + np.exp(0.5 - EFFECT * x))
    level, noise = (
        rng.standard_normal((n_subjects, 1)),
        rng.standard_normal((n_subjects, len(TIMES))),
    )
    values = np.outer(group, slope * TIMES) + level + noise
    values[rng.geometric(0.03, (n_subjects, 1)) <= TIMES] = np.nan
    outcome = EFFECT * group + rng.standard_normal(n_subjects)
    return values, pd.DataFrame({"x": x, "y": outcome, "group": group})


def score_replicate(seed, n_subjects, slope, method):
    values, table = simulate_study(seed, n_subjects, slope)
    result = lc.cluster(values, 2, method=method, progress=False)
    rising_cluster = int(np.argmax(result.means.values[:, -1, 0] - result.means.values[:, 0, 0]))
    comparison = lc.compare_clusters(
        result, table[["x"]], outcomes=table[["y"]], reference=1 - rising_cluster
    )
    log_odds_ratio = np.log(
        comparison.predictors.iloc[0][["odds_ratio", "lower", "upper", "uncorrected"]].astype(float)
    )
    means = comparison.outcomes.xs("y").droplevel("level")
    return {
        "misclassified": np.mean((result.labels.values == rising_cluster) != table["group"]),
        "corrected_share": comparison.corrected,
        "effect_naive": log_odds_ratio["uncorrected"],
        "effect": log_odds_ratio["odds_ratio"],
        "effect_covered": log_odds_ratio["lower"] <= EFFECT <= log_odds_ratio["upper"],
        "outcome_naive": means["uncorrected"][rising_cluster]
        - means["uncorrected"][1 - rising_cluster],
        "outcome": means["mean"][rising_cluster] - means["mean"][1 - rising_cluster],
        "outcome_covered": means["lower"][rising_cluster]
        <= EFFECT
        <= means["upper"][rising_cluster],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--studies", type=int, default=300)
    parser.add_argument("--subjects", type=int, default=500)
    parser.add_argument("--slopes", type=float, nargs="+", default=[0.7, 0.55])
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rows = {
        (slope, method): pd.DataFrame(
            score_replicate([args.seed, i], args.subjects, slope, method)
            for i in range(args.studies)
        ).mean()
        for slope in args.slopes
        for method in ("kmeans", "mixture")
    }
    print(f"Means over {args.studies} studies of {args.subjects} subjects; true effects are 1.")
    print(pd.DataFrame(rows).rename_axis(columns=["slope", "method"]).round(3).to_string())


if __name__ == "__main__":
    main()
