"""Which c-means method suits which data?

Prints the adjusted Rand index of each method on three labelled data sets, and draws three shapes
of group that plain fuzzy c-means cannot find in cmeans.png.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

import longclust as lc

METRICS = ["identity", "global_diagonal", "global_full", "local_diagonal", "local_full"]
METHODS = {
    "hard": lc.HardCMeans(),
    "fuzzy": lc.FuzzyCMeans(),
    **{
        f"input, {metric}": lc.KernelFuzzyCMeans(space="input", metric=metric) for metric in METRICS
    },
    "feature, polynomial": lc.KernelFuzzyCMeans(kernel="polynomial"),
    **{f"feature, {metric}": lc.KernelFuzzyCMeans(metric=metric) for metric in METRICS},
}


def compute_ari(model, X, truth):
    model.set_params(n_clusters=len(set(truth)))
    return adjusted_rand_score(truth, model.fit_predict(scale(X)))


def compare_methods():
    columns = {}
    for name, load in {"iris": load_iris, "wine": load_wine, "cancer": load_breast_cancer}.items():
        X, truth = load(return_X_y=True)
        columns[name] = [compute_ari(model, X, truth) for model in METHODS.values()]
    return pd.DataFrame(columns, list(METHODS))


def simulate_shapes(labels, rng):
    noise = rng.normal(size=(len(labels), 2))
    angle = rng.uniform(0, 2 * np.pi, len(labels))
    radius = 1 + 2 * labels + 0.15 * noise[:, 0]
    return {
        "Elongated": (noise * [4, 0.4] + np.outer(labels, [0, 2.5])) @ [[1, 1], [-1, 1]] / 2**0.5,
        "Crossing": noise * np.array([[4, 0.3], [0.3, 4]])[labels],
        "Rings": np.column_stack([radius * np.cos(angle), radius * np.sin(angle)]),
    }


def plot_shapes():
    models = {
        "FuzzyCMeans": lc.FuzzyCMeans(),
        'metric="global_full"': lc.KernelFuzzyCMeans(metric="global_full"),
        'metric="local_full"': lc.KernelFuzzyCMeans(metric="local_full"),
        "bandwidth_quantiles=0.2": lc.KernelFuzzyCMeans(bandwidth_quantiles=0.2),
    }
    labels = np.repeat([0, 1], 100)
    fig, axes = plt.subplots(3, 4, figsize=(11, 8.5), layout="constrained")
    for row, (shape, X) in zip(
        axes, simulate_shapes(labels, np.random.default_rng(0)).items(), strict=True
    ):
        row[0].set_ylabel(shape, fontsize=12)
        for ax, (name, model) in zip(row, models.items(), strict=True):
            ari = compute_ari(model, X, labels)
            for k, (colour, marker) in enumerate([("#0072B2", "o"), ("#E69F00", "^")]):
                ax.scatter(*X[model.labels_ == k].T, s=12, color=colour, marker=marker)
            weight = "bold" if ari > 0.7 else "normal"
            ax.set_title(f"{name}\nadjusted Rand index {ari:z.2f}", size=10, weight=weight)
            ax.set(xticks=[], yticks=[])
            ax.axis("equal")
    return fig


if __name__ == "__main__":
    print(compare_methods().round(2))
    plot_shapes().savefig("cmeans.png", dpi=110)
