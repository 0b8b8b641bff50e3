"""Affine and trigonometric groups with correlated noise, under three distances."""

import matplotlib.pyplot as plt
import numpy as np

import longclust as lc

DESIGNS = {
    "Affine": [lambda t: 0.5 * t, 2.5, lambda t: 5 - 0.5 * t],
    "Trigonometric": [lambda t: 1.5 * np.sin(t), lambda t: 1.5 * np.cos(t), 0],
}
DISTANCES = {
    "Euclidean": {"correlation": None},
    "overall correlation": {"residuals": "overall"},
    "within clusters": {},
}

figure, axes = plt.subplots(2, 3, figsize=(13, 8), sharey="row", layout="constrained")
for (design, means), row in zip(DESIGNS.items(), axes, strict=True):
    data = lc.simulate(60, means=means, subject_sd=2.5, noise_sd=1, autocorrelation=0.5)
    for (distance, options), ax in zip(DISTANCES.items(), row, strict=True):
        result = lc.cluster(data, 3, method="kmeans", **options)
        error_rate = 1 - lc.agreement(result.labels, data["group"]).matched_share
        title = f"{design}, {distance}: {error_rate:.0%} misclassified"
        print(title)
        lc.plot.means(result, counts=False, ax=ax)
        ax.set_title(title, fontsize=11)
figure.savefig("simulated_groups.png", dpi=110)
