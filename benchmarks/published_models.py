"""Fits by Mplus, OpenMx and lcmm: python benchmarks/published_models.py FITS.json DATA [PATTERN].

FITS.json has each program's output on the CSV files in the directory DATA, which are not ours to
distribute. With Rscript and lcmm on the path, lcmm's fits are timed again in the same run.
"""

import json
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

import longclust as lc

MPLUS = {"means": "polynomial", "standard_errors": "robust"}
BY_WAVE = MPLUS | {"family": "normal", "residual_variance": "by_time", "criteria": ["lmr"]}
USER_GUIDE = MPLUS | {"degree": 1, "correlation": "growth", "adjust": ["x", "x:time"]}
USER_GUIDE |= {"predictors": "x"}
LCMM = {"family": "normal", "means": "polynomial", "correlation": "growth"}
LINK = LCMM | {"degree": 1, "adjust": ["male", "male:time"]}
LINK_CALL = "lcmm(CESD ~ time * male, random = ~time, subject = 'id', data = d, link = '{}'{})"
HLME_CALL = "hlme(normMMSE ~ time + I(time^2){}, random = ~time, subject = 'id', data = d{})"
# By study: the variables and options of all its fits, or of each fit with its call in R.
STUDIES = {
    "mplus_cesd_lcga": ("cesd", BY_WAVE | {"correlation": "independence"}),
    "mplus_mmse_lcga": ("mmse", BY_WAVE | {"correlation": "independence"}),
    "mplus_cesd_gmm_default": ("cesd", BY_WAVE | {"correlation": "growth"}),
    "mplus_cesd_gmm_intercept": ("cesd", BY_WAVE | {"correlation": "exchangeable"}),
    "mplus_ug8_3": (
        "y",
        USER_GUIDE | {"family": "censored", "bounds": (0, None), "residual_variance": "by_time"},
    ),
    "mplus_ug8_4": ("y", USER_GUIDE | {"family": "ordinal"}),
    "openmx_gmm": ("y", LCMM | {"degree": 1, "random_covariance": "by_cluster"}),
    "lcmm_links": [("CESD", LINK | {"transform": x}) for x in (None, "beta", "spline")],
    "lcmm_runs": [
        (
            "normMMSE",
            LCMM | {"random_covariance": "diagonal"},
            HLME_CALL.format("", ", idiag = TRUE"),
        ),
        ("normMMSE", LCMM | {"adjust": "CEP"}, HLME_CALL.format(" + CEP", "")),
        (
            "normMMSE",
            LCMM | {"adjust": "CEP"},
            f"gridsearch({HLME_CALL.format(' + CEP', ', mixture = ~time + I(time^2), ng = 2')}, "
            f"rep = 5, maxiter = 30, minit = {HLME_CALL.format(' + CEP', '')})",
        ),
        ("CESD", LINK | {"transform": "beta"}, LINK_CALL.format("beta", "")),
        (
            "CESD",
            LINK | {"transform": "beta"},
            f"{{m <- {LINK_CALL.format('beta', '')}; start <- proc.time(); "
            f"{LINK_CALL.format('beta', ', mixture = ~time, ng = 2, B = m')}}}",
        ),
        ("CESD", LINK | {"transform": "spline"}, LINK_CALL.format("5-quant-splines", "")),
        (
            ["MMSE", "BVRT", "IST"],
            LCMM | {"latent_process": True},
            "multlcmm(MMSE + BVRT + IST ~ time + I(time^2), random = ~time, "
            "subject = 'id', data = d)",
        ),
    ],
}
R_SCRIPT = """suppressMessages(library(lcmm)); set.seed(1); d <- read.csv("{path}")
start <- proc.time(); fit <- {call}; cat("", (proc.time() - start)[3], fit$loglik)"""
MPLUS_TERMS = {
    **{"means i": "intercept", "means s": "time", "means q": "time^2"},
    **{"variances i": "intercept_variance", "variances s": "slope_variance"},
    **{"s with i": "intercept_slope_covariance", "age65": "time", "age65:male": "male:time"},
}


def compare_estimates(fit, result):
    """Return the largest differences: of an estimate in standard errors, and of an error."""
    table, differences = result.parameters, []
    # The programs' classes are matched to the clusters by their shares.
    shares = result.models[result.k].sizes / result.sizes.values.sum()
    for name, (estimate, error) in fit.get("estimates", {}).items():
        if error is None:
            continue
        cluster = None
        if match := re.fullmatch(r"class(\d) (.*)", name):
            cluster, name = np.abs(shares - fit["shares"][int(match[1]) - 1]).argmin(), match[2]
        term = re.sub(
            r"residual variances \w+_", "noise_variance:time=", MPLUS_TERMS.get(name, name)
        )
        rows = table[(table["term"] == term) & (table["part"] != "membership")]
        row = rows[rows["cluster"].isna() | (rows["cluster"] == (cluster or 0))].iloc[0]
        excess = max(abs(row.standard_error - error) - 0.0005, 0)  # errors are printed to 0.001
        differences.append((abs(row.estimate - estimate) / error, excess / error))
    return np.max(differences or [[np.nan, np.nan]], axis=0)


def run_fit(fit, path, variables, options, r_call=None):
    table = pd.read_csv(path)
    data = lc.from_long(table, subject="id", time="time", variables=variables)
    result = lc.cluster(data, fit["k"], **options, progress=False)  # this also warms up
    start = time.perf_counter()
    lc.cluster(data, fit["k"], **options | {"criteria": []}, progress=False).parameters  # noqa: B018
    seconds = time.perf_counter() - start
    row = {"k": fit["k"], "gain": result.log_likelihood - fit["log_likelihood"]}
    row["extra_parameters"] = result.criteria["n_parameters"].item() - fit["n_parameters"]
    if abs(row["gain"]) < 0.1:
        row["estimate"], row["error"] = compare_estimates(fit, result)
    if test := fit.get("lmr_adjusted"):
        row["lmr_difference"] = result.criteria["lmr"].item() - test["value"]
        row["lmr_p"], row["mplus_p"] = result.criteria["lmr_p"].item(), test["p"]
    row["seconds"] = seconds
    if r_call and shutil.which("Rscript"):
        command = ["Rscript", "-e", R_SCRIPT.format(path=path, call=r_call)]
        output = subprocess.run(command, text=True, capture_output=True, check=True).stdout
        r_seconds, r_log_likelihood = map(float, output.split()[-2:])
        row |= {"r_seconds": r_seconds, "r_gain": r_log_likelihood - fit["log_likelihood"]}
        row["speedup"] = r_seconds / seconds
    return row


def main(fits_path, directory, pattern=""):
    rows = []
    for study in json.loads(Path(fits_path).read_text()):
        if re.search(pattern, study["id"]):
            models = STUDIES[study["id"]]
            models = models if isinstance(models, list) else [models] * len(study["fits"])
            for fit, model in zip(study["fits"], models, strict=True):
                path = Path(directory) / study["data"]
                rows.append({"study": study["id"]} | run_fit(fit, path, *model))
    print(pd.DataFrame(rows).round(4).to_string(index=False, na_rep="-"))


if __name__ == "__main__":
    main(*sys.argv[1:])
