"""The joint model: its speed on a large study, its intervals, its risks, and informative dropout.

python benchmarks/joint.py [large | intervals | risks | dropout]
"""

import resource
import sys
import time
import warnings

import numpy as np
import pandas as pd

import longclust as lc

TIMES = np.arange(8.0)
LOG_RATIO, EFFECT, WEIBULL_SHAPE, WEIBULL_RATE = 1.0, 0.5, 1.5, 0.08
MODEL_OPTIONS = {"means": "polynomial", "degree": 1, "correlation": "growth"}


def simulate_study(n_subjects, seed):
    """Two overlapping groups. Death, which ends the visits, is e times as likely in the second."""
    rng = np.random.default_rng(seed)
    in_second_group = rng.random(n_subjects) < 0.4
    x = rng.normal(size=n_subjects)
    slopes = 0.45 * in_second_group + 0.12 * rng.normal(size=n_subjects)
    values = (rng.normal(size=n_subjects) + slopes * TIMES[:, None]).T + 0.7 * rng.normal(
        size=(n_subjects, 8)
    )
    hazard_ratio = np.exp(LOG_RATIO * in_second_group + EFFECT * x)
    death = (rng.exponential(size=n_subjects) / hazard_ratio) ** (1 / WEIBULL_SHAPE) / WEIBULL_RATE
    end = np.minimum(death, rng.uniform(8, 14, n_subjects))
    values[end[:, None] < TIMES] = np.nan
    columns = {"end": end, "dead": 1 * (end == death), "x": x, "death": death}
    data = lc.as_trajectories(values, time=TIMES)
    return data.assign_coords({name: ("subject", column) for name, column in columns.items()})


def fit_joint_model(data, **event_options):
    return lc.cluster(
        data, 2, event=lc.Event("end", "dead", adjust="x", **event_options), **MODEL_OPTIONS
    )


def time_large_study():
    data = simulate_study(50_000, 0)
    fit_joint_model(data[:300])
    start = time.process_time()
    table = fit_joint_model(data).parameters
    print(table.query("part == 'hazard'")[["cluster", "term", "estimate", "standard_error"]])
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"50,000 subjects: {time.process_time() - start:.1f} s of CPU, {megabytes:.0f} MB")


def check_coverage(n_replicates=200):
    truth = np.array([LOG_RATIO, EFFECT, WEIBULL_SHAPE])
    records = []
    for seed in range(n_replicates):
        table = fit_joint_model(simulate_study(500, seed), proportional=True).parameters
        rows = (
            table[table.part == "hazard"].set_index("term").loc[["log hazard ratio", "x", "shape"]]
        )
        is_second_steeper = (
            np.diff(table.estimate[(table.part == "mean") & (table.term == "time")]) > 0
        )
        signs = np.array([1 if is_second_steeper else -1, 1, 1])
        is_covered = (rows.low < signs * truth) & (signs * truth < rows.high)
        records.append([signs * rows.estimate, is_covered])
    estimates, is_covered = np.mean(records, axis=0)
    print(
        pd.DataFrame({"truth": truth, "mean": estimates, "covered": is_covered}, rows.index).round(
            3
        )
    )


def check_calibration():
    """Print calibration by quintile of the 8-year risk, for new subjects alive at year 3."""
    new_data = simulate_study(20_000, 1)
    new_data = new_data[new_data["end"] > 3].where(new_data["time"] <= 3)
    died = new_data["death"].values <= 8
    for hazard in ("weibull", "piecewise"):
        survival = lc.survival(fit_joint_model(simulate_study(3000, 0), hazard=hazard))
        risk = survival.risk(new_data.drop_vars(["end", "dead", "death"]), 8)["risk"].to_numpy()
        table = pd.DataFrame({"predicted": risk, "observed": died})
        print(hazard, table.groupby(pd.qcut(risk, 5, labels=False)).mean().round(3), sep="\n")


def check_dropout_bias(n_replicates=40):
    """Informative dropout: the second group, with share 0.4, leaves before it diverges."""
    records = []
    for seed in range(n_replicates):
        rng = np.random.default_rng(seed)
        in_second_group = rng.random(600) < 0.4
        slopes = 0.4 * in_second_group + 0.12 * rng.normal(size=600)
        values = (
            rng.normal(size=(600, 1)) + np.outer(slopes, TIMES) + 0.7 * rng.normal(size=(600, 8))
        )
        last_visit = np.minimum(rng.geometric(np.where(in_second_group, 0.3, 0.03)) - 1, 7)
        data = lc.as_trajectories(np.where(last_visit[:, None] < TIMES, np.nan, values), time=TIMES)
        data = data.assign_coords(
            until=("subject", np.minimum(last_visit + 0.5, 7)), left=("subject", last_visit < 7)
        )
        dropout_event = lc.Event("until", "left", hazard="piecewise", pieces=2, proportional=True)
        for name, event in {"ignored": None, "modelled": dropout_event}.items():
            table = lc.cluster(data, 2, event=event, **MODEL_OPTIONS).parameters
            slopes = table.estimate[(table.part == "mean") & (table.term == "time")].to_numpy()
            shares = table.estimate[table.part == "share"].to_numpy()
            records.append((name, shares[slopes.argmax()], shares @ slopes))
    table = pd.DataFrame(records, columns=["dropout", "share (0.4)", "average slope (0.16)"])
    print(table.groupby("dropout").agg(["mean", "std"]).round(3))


SECTIONS = {
    "large": time_large_study,
    "intervals": check_coverage,
    "risks": check_calibration,
    "dropout": check_dropout_bias,
}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name, run_section in SECTIONS.items():
        if name in sys.argv[1:] or len(sys.argv) == 1:
            run_section()
