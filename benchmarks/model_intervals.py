"""Coverage of 95% intervals in newer models: python benchmarks/model_intervals.py [REPLICATES].

Each design simulates its own model. Bias is the mean error, in SDs of the estimates.
"""

import sys

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import special, stats

import longclust as lc

N_SUBJECTS = 400
TIMES = np.arange(6.0)
LINEAR = {"means": "polynomial", "degree": 1, "n_init": 3, "progress": False}


def list_intervals(result, truth):
    """Rows of (name, truth, estimate, low, high), for `truth` by (variable, cluster, term)."""
    table = result.parameters.fillna({"variable": "", "cluster": -1})
    table = table.set_index(["variable", "cluster", "term"])[["estimate", "low", "high"]]
    return [(" ".join(map(str, key)), value, *table.loc[key]) for key, value in truth.items()]


def run_dual(rng):
    shares = np.array([[0.35, 0.15], [0.15, 0.15], [0.14, 0.06]])
    anti, read = np.divmod(rng.choice(6, N_SUBJECTS, p=shares.ravel()), 2)
    means = np.stack([np.outer(anti, 0.8 + TIMES / 5), np.outer(read, 0.4 * TIMES)], axis=-1)
    values = means + rng.normal(size=means.shape)
    values[:, 1:][rng.random(values[:, 1:].shape) < 0.1] = np.nan
    result = lc.cluster(values, {"y1": 3, "y2": 2}, **LINEAR)
    # Groups are numbered by size, and here are matched by their slopes.
    slopes = result.parameters.query("term == 'time'").sort_values("estimate")
    orders = [slopes.query(f"variable == '{x}'")["cluster"].tolist() for x in ("y1", "y2")]
    truth = {("y1", group, "time"): j / 5 for j, group in enumerate(orders[0])}
    rows = [(f"slope {j}", *row[1:]) for j, row in enumerate(list_intervals(result, truth))]
    table = result.joint_shares.set_index(["y1_group", "y2_group"])
    for (i, j), share in np.ndenumerate(shares):
        x = table.loc[orders[0][i], orders[1][j]]
        rows.append((f"share {i}{j}", share, x["share"], x["low"], x["high"]))
        conditional = x[["given_y1", "given_y1_low", "given_y1_high"]]
        rows += [(f"given {i}", share / shares[i].sum(), *conditional)] if j else []
    return rows


def draw_latent_curves(rng, intercept, slope, sd):
    """Two groups, of which the smaller has this `intercept` and `slope`; random intercepts."""
    is_second = rng.random((N_SUBJECTS, 1)) < 0.35
    return is_second * (intercept + slope * TIMES) + rng.normal(0, sd, (N_SUBJECTS, 1))


def run_beta(rng):
    means = special.expit(draw_latent_curves(rng, 0.5, 0.3, 0.4) - 1)
    values = rng.beta(15 * means, 15 * (1 - means))
    options = {"family": "beta", "correlation": "exchangeable", "scales": "equal"}
    truth = {("y1", 0, "intercept"): -1, ("y1", 0, "time"): 0, ("y1", 1, "intercept"): -0.5}
    truth |= {("y1", 1, "time"): 0.3, ("y1", -1, "intercept_variance"): 0.16}
    truth |= {("y1", -1, "precision"): 15, ("", 1, "share"): 0.35}
    return list_intervals(lc.cluster(values, 2, **LINEAR, **options), truth)


def run_transformed(rng, transform):
    """The true transformation is 20 times the beta(1, 3) distribution function, which is cubic."""
    latent = draw_latent_curves(rng, 1.5, 0.6, 0.8) + rng.normal(size=(N_SUBJECTS, len(TIMES)))
    values = 50 * stats.beta(1, 3).ppf((latent + 7) / 20)
    options = {"transform": transform, "correlation": "exchangeable"}
    options["transform_nodes"] = (0, 50) if transform == "beta" else None
    truth = {("y1", 0, "time"): 0, ("y1", 1, "time"): 0.6, ("", 1, "share"): 0.35}
    truth[("y1", -1, "intercept_variance")] = 0.64
    if transform == "beta":
        truth |= {("y1", -1, "beta_shape1"): 1, ("y1", -1, "beta_shape2"): 3}
    return list_intervals(lc.cluster(values, 2, **LINEAR, **options), truth)


DESIGNS = {
    "dual": run_dual,
    "beta family": run_beta,
    "beta transformation": lambda rng: run_transformed(rng, "beta"),
    "spline transformation": lambda rng: run_transformed(rng, "spline"),
}

if __name__ == "__main__":
    n_replicates = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    for design, run in DESIGNS.items():
        tasks = (delayed(run)(np.random.default_rng([7, seed])) for seed in range(n_replicates))
        rows = [row for replicate in Parallel(-1)(tasks) for row in replicate]
        table = pd.DataFrame(rows, columns=["term", "truth", "estimate", "low", "high"])
        table["covered"] = table["truth"].between(table["low"], table["high"])
        by_term = table.assign(error=table["estimate"] - table["truth"]).groupby("term")
        coverage, bias = by_term["covered"].mean(), by_term["error"].mean() / by_term["error"].std()
        print(
            f"{design}: coverage {coverage.mean():.1%} ({coverage.min():.1%} to "
            f"{coverage.max():.1%}), largest bias {bias.abs().max():.2f} ({bias.abs().idxmax()})"
        )
