"""Do the 95% intervals of `Survival.risk` cover a new subject's true risk?

Two overlapping groups diverge over six visits, and differ in hazard and in a covariate. The design
"complex" adds a competing cause, delayed entry and sampling weights. For "as assigned" there is one
population, and the hazard depends on the cluster of its descriptive split.

    python benchmarks/risk_intervals.py --studies 200 --seed 1
"""

import argparse
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special, stats

import longclust as lc

TIMES, LANDMARK, HORIZONS = np.arange(6), 3, [6, 10]
SHARE, COVARIATE_SHIFT, MEAN_SHIFT = 0.35, 0.5, 0.8 + 0.6 * TIMES  # of the second group
MODEL = {"means": "polynomial", "degree": 1, "correlation": "exchangeable"}
N_NEW_SUBJECTS = 50


def compute_true_hazards(group, x, design):
    """Return the constant hazards, by (cause, subject)."""
    hazards = [0.05 * np.exp(group + 0.3 * x), 0.03 * np.exp(0.4 * group - 0.3 * x)]
    return np.array(hazards[: 2 if design == "complex" else 1])


def simulate_trajectories(rng, n_subjects, share):
    group = rng.random(n_subjects) < share
    x = rng.normal(COVARIATE_SHIFT * group)
    values = rng.normal(np.outer(group, MEAN_SHIFT) + rng.normal(size=(n_subjects, 1)))
    columns = {"x": x, "group": group, "weight": rng.uniform(0.4, 2, n_subjects)}
    data = lc.as_trajectories(values, time=TIMES)
    return data.assign_coords({name: ("subject", column) for name, column in columns.items()})


def add_events(rng, data, group, design, start=0):
    """Add events from time `start`. A subject who has one before its entry is never seen."""
    times = start + rng.exponential(1 / compute_true_hazards(group, data["x"].values, design))
    times = np.vstack([rng.uniform(10, 20, len(data)), times])
    entry = rng.uniform(-5, 5, len(data)).clip(0) * (design == "complex")
    columns = {"years": times.min(axis=0), "status": times.argmin(axis=0), "entry": entry}
    data = data.assign_coords({name: ("subject", column) for name, column in columns.items()})
    return data.where(data["time"] < data["years"])[columns["years"] > entry]


def compute_true_posteriors(new, design):
    """Return the groups' probabilities, given the visits and survival to the landmark."""
    x, n_visits, log_joint = new["x"].values, LANDMARK + 1, []
    for group, share in enumerate([1 - SHARE, SHARE]):
        visits = stats.multivariate_normal(group * MEAN_SHIFT[:n_visits], 1 + np.eye(n_visits))
        log_density = visits.logpdf(new.values[:, :n_visits, 0])
        log_density += stats.norm.logpdf(x, COVARIATE_SHIFT * group)
        log_survival = -LANDMARK * compute_true_hazards(group, x, design).sum(axis=0)
        log_joint.append(np.log(share) + log_density + log_survival)
    return special.softmax(log_joint, axis=0)


def compute_true_risks(posteriors, x, design, duration):
    """Return the risks over `duration`, by (cause, subject)."""
    hazards = np.array([compute_true_hazards(group, x, design) for group in range(2)])
    totals = hazards.sum(axis=1, keepdims=True)
    return (posteriors[:, None] * hazards / totals * -np.expm1(-totals * duration)).sum(axis=0)


def score_replicate(seed, n_subjects, design, kind):
    rng, share = np.random.default_rng(seed), 0 if kind == "as assigned" else SHARE
    data = simulate_trajectories(rng, n_subjects, share)
    new = simulate_trajectories(rng, N_NEW_SUBJECTS, share)
    event = lc.Event("years", "status", "entry" if design == "complex" else None, "x")
    options = {"n_init": 2, "progress": False, "weights": "weight" if design == "complex" else None}
    if kind == "as assigned":
        result = replace(lc.cluster(data, 2, **options, **MODEL), finding="one")
        data = add_events(rng, data, result.labels.values, design, TIMES[-1])
        survival = lc.survival(replace(result, data=data), event)
        posteriors, since = np.eye(2)[result.predict(new)["labels"]].T, TIMES[-1]
    else:
        data, new = add_events(rng, data, data["group"].values, design), new[:, : LANDMARK + 1]
        if kind == "joint":
            result = lc.cluster(data, 2, event=event, predictors="x", **options, **MODEL)
            survival = lc.survival(result)
        else:
            survival = lc.survival(lc.cluster(data, 2, **options, **MODEL), event, LANDMARK)
        posteriors, since = compute_true_posteriors(new, design), LANDMARK
    scores, table = {"of_that_kind": survival.method == kind}, survival.risk(new, HORIZONS)
    for horizon in HORIZONS:
        rows = table.xs(horizon, level="horizon")
        risks = compute_true_risks(posteriors, new["x"].values, design, horizon - since)
        by_cause = {f"_{c}": risk for c, risk in enumerate(risks, 1) if len(risks) > 1}
        for suffix, truth in ({"": risks.sum(axis=0)} | by_cause).items():
            is_covered = (rows[f"low{suffix}"] <= truth) & (truth <= rows[f"high{suffix}"])
            scores[f"risk{suffix} by {horizon}"] = is_covered.mean()
    return scores


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--studies", type=int, default=200)
    parser.add_argument("--subjects", type=int, default=500)
    parser.add_argument("--designs", nargs="+", default=["simple", "complex"])
    parser.add_argument("--kinds", nargs="+", default=["joint", "corrected", "as assigned"])
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    columns = {
        (kind, design): pd.DataFrame(
            score_replicate([args.seed, i], args.subjects, design, kind)
            for i in range(args.studies)
        ).mean()
        for kind in args.kinds
        for design in args.designs
    }
    print(f"Coverage in {args.studies} studies of {args.subjects} subjects.")
    print(pd.DataFrame(columns).round(3).to_string(na_rep="-"))


if __name__ == "__main__":
    main()
