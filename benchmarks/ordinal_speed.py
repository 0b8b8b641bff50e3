"""Time to fit OrdinalLDA, against scikit-learn's LDA and statsmodels' OrderedModel.

python benchmarks/ordinal_speed.py
"""

from functools import partial
from timeit import timeit

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from statsmodels.miscmodels.ordinal_model import OrderedModel

import longclust as lc

PEERS = {
    "LinearDiscriminantAnalysis": lambda X, y: LinearDiscriminantAnalysis().fit(X, y),
    "OrderedModel": lambda X, y: OrderedModel(y, X, distr="logit").fit(method="bfgs", disp=False),
}
# With rare middle classes the frequency prior is not unimodal, so the constrained prior is fitted.
CLASS_QUANTILES = {
    "even classes": [0.2, 0.4, 0.6, 0.8],
    "rare middle classes": [0.4, 0.43, 0.6, 0.63],
}


def compare_fit_times(peer, n_rows, n_features, n_repeats):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, n_features))
    latent = X.sum(axis=1) / n_features**0.5 + rng.normal(size=n_rows)
    for name, quantiles in CLASS_QUANTILES.items():
        y = np.digitize(latent, np.quantile(latent, quantiles))
        fits = [partial(fit, X, y) for fit in (lc.OrdinalLDA().fit, PEERS[peer])]
        timings = [[timeit(fit, number=1) for fit in fits] for _ in range(n_repeats)]
        seconds, peer_seconds = np.min(timings, axis=0)
        print(
            f"{n_rows:,} x {n_features}, {name}: {seconds * 1e3:.2f} ms, "
            f"{peer_seconds / seconds:.1f}x as fast as {peer}"
        )


if __name__ == "__main__":
    compare_fit_times("LinearDiscriminantAnalysis", 1_000_000, 20, n_repeats=2)
    compare_fit_times("LinearDiscriminantAnalysis", 1000, 4, n_repeats=200)
    compare_fit_times("OrderedModel", 10_000, 10, n_repeats=3)
