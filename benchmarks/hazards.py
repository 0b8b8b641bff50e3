"""Does `lc.survival` recover a hazard ratio when clusters overlap, and are its risks calibrated?

Two groups diverge over six visits. In the design "later", events come after the visits. In "during"
they end the visits. "null" is the same with one hazard for both groups: those who die early
have few visits and are mostly assigned to the larger cluster, which makes a spurious effect.

    python benchmarks/hazards.py --studies 300 --seed 11
"""

import argparse
from functools import cache

import numpy as np
import pandas as pd

import longclust as lc

TIMES = np.arange(6)
EVENT = lc.Event("years", "died", adjust="x")
HORIZON = 9.0


def simulate_study(seed, n_subjects, design, slope=0.6):
    """Trajectories with an event, a covariate that is related to both, and the true group."""
    rng = np.random.default_rng(seed)
    group = rng.random(n_subjects) < 0.35
    x = rng.standard_normal(n_subjects) + 0.5 * group
    level, noise = (
        rng.standard_normal((n_subjects, 1)),
        rng.standard_normal((n_subjects, len(TIMES))),
    )
    values = np.outer(group, slope * TIMES + 0.8 * (design != "later")) + level + noise
    rate = 0.12 if design == "null" else 0.05
    hazard = rate * np.exp(get_true_log_ratio(design) * group + 0.3 * x)
    event = rng.exponential(1 / hazard) + TIMES[-1] * (design == "later")
    years = np.minimum(event, rng.uniform(10, 20, n_subjects))
    values[years[:, None] < TIMES] = np.nan
    columns = {"years": years, "died": years == event, "x": x, "group": group}
    data = lc.as_trajectories(values, time=TIMES)
    return data.assign_coords({name: ("subject", column) for name, column in columns.items()})


def get_true_log_ratio(design):
    return 0.0 if design == "null" else 1.0


@cache
def compute_true_survival(design, landmark):
    population = simulate_study(0, 400_000, design)
    years = population["years"].values
    return (years[population["group"].values & (years > landmark)] > HORIZON).mean()


def compute_calibration(survival, seed, design):
    """Return predicted and observed risk by tertile, for new subjects observed to time 3."""
    new_data = simulate_study(seed, 3000, design)
    new_data = new_data[new_data["years"].values > max(3, survival.landmark or 0)]
    risk = survival.risk(new_data[:, :4], HORIZON)["risk"].to_numpy()
    tertiles = pd.qcut(risk, 3, labels=False)
    table = pd.DataFrame({"predicted": risk, "observed": new_data["years"].values <= HORIZON})
    return {
        f"{kind}_{tertile}": mean_risk
        for (kind, tertile), mean_risk in table.groupby(tertiles).mean().unstack().items()
    }


def score_replicate(seed, n_subjects, design, method):
    data = simulate_study(seed, n_subjects, design)
    result = lc.cluster(data, 2, method=method, n_init=4, progress=False)
    rising_cluster = int(np.argmax(result.means.values[:, -1, 0]))
    survival = lc.survival(result, EVENT, reference=1 - rising_cluster)
    ratio = survival.hazard_ratios.iloc[0]
    log_ratio = np.log(ratio[["estimate", "low", "high", "uncorrected"]].astype(float))
    curve = survival.curves.query("cluster == @rising_cluster and time <= @HORIZON").iloc[-1]
    truth = compute_true_survival(design, survival.landmark or 0)
    return {
        "misclassified": np.mean(
            (survival.subjects["cluster"] == rising_cluster)
            != data["group"].to_series()[survival.subjects.index]
        ),
        "corrected_share": survival.corrected,
        "log_ratio_naive": log_ratio["uncorrected"],
        "log_ratio": log_ratio["estimate"],
        "log_ratio_covered": log_ratio["low"] <= get_true_log_ratio(design) <= log_ratio["high"],
        "survival_bias_naive": curve["uncorrected"] - truth,
        "survival_bias": curve["survival"] - truth,
        "survival_covered": curve["low"] <= truth <= curve["high"],
        **compute_calibration(survival, [*seed, 1], design),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--studies", type=int, default=300)
    parser.add_argument("--subjects", type=int, default=800)
    parser.add_argument("--designs", nargs="+", default=["later", "during", "null"])
    parser.add_argument("--method", default="mixture")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    rows = {
        design: pd.DataFrame(
            score_replicate([args.seed, i], args.subjects, design, args.method)
            for i in range(args.studies)
        ).mean()
        for design in args.designs
    }
    print(f"Means over {args.studies} studies of {args.subjects} subjects.")
    print(pd.DataFrame(rows).round(3).to_string())


if __name__ == "__main__":
    main()
