"""Accuracy of OrdinalLDA against LDA and a cumulative logit model, on four public data sets.

    python benchmarks/ordinal_accuracy.py FOLDER [--splits 50]

FOLDER holds lev.csv and esl.csv (Ben-David's sets, with the target in `class`), and cpu.csv
and boston.csv (with the response `prp` or `medv`, and its deciles in `class10_freq`).
"""

import argparse
import warnings
from pathlib import Path

import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from statsmodels.miscmodels.ordinal_model import OrderedModel

import longclust as lc

TASKS = {
    "LEV": ("lev.csv", "class"),
    "ESL": ("esl.csv", "class"),
    "CPU": ("cpu.csv", "class10_freq"),
    "Housing": ("boston.csv", "class10_freq"),
}
# Ferreira (2017) on LEV: error rate, mean absolute error, tau-b and r_int.
PUBLISHED_MEANS = {
    "LDA": (0.401, 0.433, 0.629, 0.679),
    "frequency": (0.391, 0.424, 0.640, 0.685),
    "exponential_mle": (0.424, 0.455, 0.615, 0.690),
    "exponential_lse": (0.431, 0.464, 0.605, 0.685),
    "quadratic": (0.392, 0.430, 0.650, 0.685),
}


class CumulativeLogit(BaseEstimator):
    def fit(self, X, y):
        self.fit_ = OrderedModel(y, X, distr="logit").fit(method="bfgs", maxiter=500, disp=False)
        return self

    def predict(self, X):
        return self.fit_.predict(X).argmax(axis=1)


def create_models():
    return {
        "LDA": lc.OrdinalLDA("frequency", "unconstrained"),
        **{
            prior: lc.OrdinalLDA(prior, "equal", min_prior=0) for prior in list(PUBLISHED_MEANS)[1:]
        },
        "default": lc.OrdinalLDA(),
        "OrderedModel": make_pipeline(StandardScaler(), CumulativeLogit()),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", metavar="FOLDER", type=Path)
    parser.add_argument("--splits", type=int, default=50)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Class .* has prior 0")
    for task, (file_name, target) in TASKS.items():
        frame = pd.read_csv(options.data_directory / file_name)
        X = frame.drop(columns=frame.filter(regex="^(class|prp$|medv$)").columns)
        table = lc.metrics.compare_classifiers(
            create_models(), X, frame[target], n_splits=options.splits
        )
        print(f"\n{task}\n{table.round(3).to_string()}")
        if task == "LEV":
            means = table.xs("mean", axis=1, level=1).loc[list(PUBLISHED_MEANS)]
            max_difference = (
                (means - pd.DataFrame(PUBLISHED_MEANS, means.columns).T).abs().max(axis=None)
            )
            print(f"Largest difference from the 20 published means: {max_difference:.3f}")


if __name__ == "__main__":
    main()
