"""Write a file of each kind of model in the current format, with what each predicts.

    python tests/saved/make_fixtures.py [kind ...]

The files represent those that users have saved. So once a release has written them, they are never
written again, and only new kinds are added: without names, this writes the kinds that are missing.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np

import longclust as lc
from longclust.io.saved.archive import FORMAT_VERSION

OUTPUT_DIRECTORY = Path(__file__).with_name(f"version{FORMAT_VERSION}")
TIMES = np.array([0, 1, 3, 6])
N = 60
HORIZON = 9
EVENT = lc.Event("years", "status", adjust="age")
LINEAR = {"means": "polynomial", "degree": 1, "correlation": "exchangeable"}


def simulate_study(kind="normal", irregular_times=False):
    """Two groups with gaps, covariates and an event."""
    rng = np.random.default_rng(2)
    group = np.arange(N) % 3 == 0
    latent = np.outer(group, 2 + TIMES / 4) - 1 + rng.normal(0, 0.3, (N, 1))
    noisy = latent + rng.normal(0, 0.5, latent.shape)
    counts = rng.poisson(np.exp(latent + 1))
    values = {
        "normal": noisy,
        "two": np.stack([noisy, rng.normal(-latent)], axis=-1),
        "curved": 8 / (1 + np.exp(rng.uniform(0, 6, (N, 1)) - TIMES))
        + 0.3 * noisy
        + 9 * group[:, None],
        "binary": rng.logistic(1.5 * latent) > 0,
        "ordinal": np.digitize(rng.logistic(2 * latent), [-2, 0, 3]),
        "censored": noisy.clip(-1),
        "counts": counts,
        "zeros": counts * (rng.random(latent.shape) < 0.8),
    }[kind].astype(float)
    values[::7, 2] = np.nan
    times = TIMES + rng.random((N, 4)) / 8 if irregular_times else TIMES
    columns = {
        "age": rng.normal(60, 8, N).round(),
        "arm": np.where(np.arange(N) % 2, "drug", "placebo"),
        "weight": rng.uniform(0.5, 2, N).round(1),
        "site": np.arange(N) // 4,
        "years": (6.5 + rng.exponential(np.where(group, 2, 5))).round(2),
        "status": rng.choice(3, N, p=[0.2, 0.5, 0.3]),
    }
    data = lc.as_trajectories(values, time=times)
    data = data.assign_coords({name: ("subject", column) for name, column in columns.items()})
    return data.assign_coords(days=(("subject", "time"), rng.integers(5, 9, (N, 4)) / 7))


def fit_model(kind="normal", k=2, irregular_times=False, **options):
    return lc.cluster(simulate_study(kind, irregular_times), k, n_init=2, progress=False, **options)


MODEL_BUILDERS = {
    "kml": lambda: fit_model(correlation=None),
    "kmeans": lambda: fit_model("two", method="kmeans", profile="centered").rename({0: "früh"}),
    "fuzzy": lambda: fit_model(method="kernel_fuzzy"),
    "default": lambda: fit_model("two", k=range(1, 4)).select(2),
    "mixture": lambda: fit_model(method="mixture", irregular_times=True, scales="free", errors="t"),
    "curved": lambda: fit_model("curved", k=range(1, 4)).select(2),
    "binary": lambda: fit_model("binary", family="binary", **LINEAR),
    "ordinal": lambda: fit_model("ordinal", family="ordinal", link="probit", **LINEAR),
    "censored": lambda: fit_model("censored", family="censored", bounds=(-1, None), **LINEAR),
    "poisson": lambda: fit_model("counts", family="poisson", exposure="days", **LINEAR),
    "negative_binomial": lambda: fit_model("counts", family="negative_binomial", **LINEAR),
    "zip": lambda: fit_model("zeros", family="zip", **LINEAR),
    "covariates": lambda: fit_model(
        adjust="age", adjust_by_cluster="arm:time", predictors="arm", **LINEAR
    ),
    "weights": lambda: fit_model(weights="weight", sampling_unit="site", **LINEAR),
    "by_time": lambda: fit_model(
        residual_variance="by_time", means="piecewise", knots=[1], correlation="exchangeable"
    ),
    "link": lambda: fit_model(
        transform="spline",
        transform_nodes=[-3, 0, 5],
        time_transform="sqrt",
        time_origin=1,
        **LINEAR,
    ),
    "beta": lambda: fit_model(family="beta", bounds=(-4, 6), standard_errors="robust", **LINEAR),
    "latent_process": lambda: fit_model(
        "two", latent_process=True, random_covariance="by_cluster", **LINEAR
    ),
    "dual": lambda: fit_model("two", {"y1": 2, "y2": 1}, degree={"y1": 1, "y2": 0}),
    "joint": lambda: fit_model(
        event=lc.Event("years", "status", hazard="piecewise", pieces=2), **LINEAR
    ),
    "joint_survival": lambda: lc.survival(fit_model(event=EVENT, **LINEAR)),
    "survival": lambda: lc.survival(fit_model(method="kmeans"), EVENT, landmark=3),
}


def compute_outputs(result, new_data):
    """The outputs that a later release must reproduce."""
    if isinstance(result, lc.Survival):
        ratios = result.hazard_ratios[["estimate", "low", "high"]]
        risks = result.risk(new_data, HORIZON).filter(regex="^(since|risk)")
        return {"risks": risks.to_numpy(), "ratios": ratios.to_numpy()}
    probabilities = result.predict(new_data)["probabilities"].values
    times = result.models[result.k].layout.times
    return {
        "probabilities": probabilities,
        "means": result.means.values[:, :4],
        "curves": result.models[result.k].compute_mean_curves(times),
        "log_likelihood": np.array(result.log_likelihood),
    }


def get_new_subjects(result):
    """The first subjects of a file saved with its data, to predict for."""
    return (result.result if isinstance(result, lc.Survival) else result).data[:6]


def main(kinds):
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    expected_path = OUTPUT_DIRECTORY / "expected.json"
    expected = json.loads(expected_path.read_text()) if expected_path.exists() else {}
    for kind in kinds or [kind for kind in MODEL_BUILDERS if kind not in expected]:
        result = MODEL_BUILDERS[kind]()
        expected[kind] = {}
        for name, with_data in ((f"{kind}.nc", True), (f"{kind}-model.nc", False)):
            with warnings.catch_warnings(record=True) as caught_warnings:
                lc.save(result, OUTPUT_DIRECTORY / name, data=with_data)
            outputs = compute_outputs(
                lc.load(OUTPUT_DIRECTORY / name) if caught_warnings else result,
                get_new_subjects(result),
            )
            expected[kind][name] = {key: x.round(9).tolist() for key, x in outputs.items()}
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in expected.items())
        expected_path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        print(kind)


if __name__ == "__main__":
    main(sys.argv[1:])
