"""Published fits to real studies: python benchmarks/reference_models.py MODELS.json DATA [PATTERN].

MODELS.json lists models that lcmm, flexmix, crimCV, lme4 and others fitted to the CSV files in the
directory DATA, each with the best log-likelihood known, standard errors and the program's time. The
studies are not ours to distribute. Those times are from another machine: with Rscript and flexmix
on the path, a PATTERN of "flexmix" also times that program here.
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

FAMILIES = {"bernoulli": "binary", "cnorm": "censored", "negbin": "negative_binomial"}
CORRELATIONS = ("independence", "exchangeable", "growth", "quadratic_growth")
TIME_TERMS = {"1": "intercept", "t": "time", "t**2": "time^2"}
FLEXMIX_SCRIPT = """suppressMessages(library(flexmix)); set.seed(1); d <- read.csv(file("stdin"))
took <- system.time(fit <- stepFlexmix({formula} | id, data = d, k = {k}, nrep = 20,
  verbose = FALSE, model = FLXMRglm(family = "{family}"), control = list(minprior = 0)))
cat(took[1] + took[2], logLik(fit))"""


def read_table(spec, directory):
    table = pd.read_csv(directory / spec["data"])
    table = table.query(spec["rows"]).copy() if "rows" in spec else table
    for name, formula in spec.get("define", {}).items():
        table[name] = table.eval(formula)
    return table


def build_arguments(spec, table):
    """Return the data and the options of `cluster` for the model `spec`."""

    def select_covariates(terms):
        return [
            f"{term[2:]}:time" if term.startswith("t*") else term
            for term in terms
            if term not in TIME_TERMS
        ]

    options = {
        "family": FAMILIES.get(spec["family"], spec["family"]),
        "link": "probit" if spec["link"] == "probit" else "logit",
        "bounds": spec.get("limits"),
        "exposure": spec.get("offset", "")[len("log(") : -1] or None,
        "means": "polynomial",
        "degree": sum(term in ("t", "t**2") for term in spec["class_terms"]),
        "zero_degree": max(len(spec.get("zero_terms", [])) - 1, 0),
        "correlation": CORRELATIONS[len(spec.get("random_terms", []))],
        "scales": "random_effects" if spec.get("class_scale") else "auto",
        "adjust": select_covariates(spec.get("common_terms", [])),
        "adjust_by_cluster": select_covariates(spec["class_terms"]),
        "predictors": select_covariates(spec.get("membership_terms", [])),
        "weights": spec.get("weights"),
    }
    if survival := spec.get("survival"):  # visits and events are on one clock, which is age
        columns = (survival[name] for name in ("time", "event", "entry"))
        options["event"] = lc.Event(*columns, spec["hazard_terms"])
        table = table.assign(t=table.age)
    time_varying = [options["exposure"]] if options["exposure"] else []
    data = lc.from_long(
        table, subject="id", time="t", variables=spec["outcome"], covariates=time_varying
    )
    return data, options


def compare_standard_errors(entry, result):
    """Return the largest relative difference in the mean coefficients' standard errors."""
    spec = entry["spec"]
    reference_errors = entry.get("se_numpy_sandwich") or entry.get("se_numpy")
    log_likelihood = result.log_likelihood
    terms = [TIME_TERMS.get(name) for name in spec["class_terms"]]
    is_comparable = (
        reference_errors and entry.get("information_positive_definite") and "survival" not in spec
    )
    if (
        not is_comparable
        or spec["family"] == "ordinal"
        or abs(log_likelihood - entry["loglik"]) > 0.02
    ):
        return np.nan
    parameters = result.parameters.query("part == 'mean'").pivot(index="cluster", columns="term")
    indices = [j for j, term in enumerate(terms) if term]
    estimates, standard_errors = (
        parameters[name][[terms[j] for j in indices]].values
        for name in ("estimate", "standard_error")
    )
    reference_estimates = np.array(entry["params"]["beta"])[:, indices]
    matched_clusters = np.abs(reference_estimates[:, None] - estimates).sum(axis=2).argmin(axis=1)
    return np.abs(
        standard_errors[matched_clusters] / np.array(reference_errors["beta"])[:, indices] - 1
    ).max()


def run_flexmix(entry, table):
    """Return flexmix's time in seconds for 20 starts, and its log-likelihood."""
    spec = entry["spec"]
    is_binary = spec["family"] == "bernoulli"
    y = spec["outcome"]
    terms = " + ".join(f"I({term})" for term in spec["class_terms"][1:])
    script = FLEXMIX_SCRIPT.format(
        formula=f"{f'cbind({y}, 1 - {y})' if is_binary else y} ~ {terms}",
        k=entry["k"],
        family="binomial" if is_binary else "poisson",
    )
    command = ["Rscript", "-e", script]
    process = subprocess.run(
        command, input=table.to_csv(), text=True, capture_output=True, check=True
    )
    return map(float, process.stdout.split())


def score_model(entry, directory, should_run_flexmix):
    table = read_table(entry["spec"], directory)
    data, options = build_arguments(entry["spec"], table)
    lc.cluster(data, 1, **options)  # loads the kernels
    start = time.process_time()
    result = lc.cluster(data, entry["k"], **options)
    result.parameters  # noqa: B018
    seconds = time.process_time() - start
    row = {
        "above_best": result.log_likelihood - entry["best_known"]["loglik"],
        "error_gap": compare_standard_errors(entry, result),
        "seconds": seconds,
        "times_faster": entry["cpu_seconds"] / seconds,
    }
    if should_run_flexmix and re.fullmatch(
        r"(toenail_logit|toronto_poisson)_flexmix_k[234]", entry["id"]
    ):
        flexmix_seconds, log_likelihood = run_flexmix(entry, table)
        row |= {
            "times_faster_here": flexmix_seconds / seconds,
            "above_here": result.log_likelihood - log_likelihood,
        }
    return row


if __name__ == "__main__":
    models_path, directory = map(Path, sys.argv[1:3])
    pattern = "".join(sys.argv[3:])
    should_run_flexmix = "flexmix" in pattern and shutil.which("Rscript")
    entries = [
        entry
        for entry in json.loads(models_path.read_text())["fits"]
        if re.search(pattern, entry["id"])
    ]
    rows = {entry["id"]: score_model(entry, directory, should_run_flexmix) for entry in entries}
    print(pd.DataFrame(rows).T.round(3).to_string(na_rep=""))
