"""From a table of criteria to a recommended k."""

from typing import NamedTuple

import numpy as np

from longclust._kernels.runtime import Floats
from longclust.selection.criteria import CRITERIA

# A difference from the best value that is reported as a near tie. It changes no choice.
NEAR_TIE_BIC = 6.0
NEAR_TIE_RATIO = 0.02  # for a distance criterion, as a share of its best value


class PreferredK(NamedTuple):
    k: int | None  # None if the criterion is undefined at every k
    near_ties: list[int]  # other k whose value is almost as good


def find_preferred_k(name: str, ks: Floats, values: Floats) -> PreferredK:
    """The k that the criterion `name` prefers. Inertia always decreases, so it gives its elbow."""
    ks, values = ks[~np.isnan(values)], values[~np.isnan(values)]
    if not len(ks):
        return PreferredK(None, [])
    if name == "inertia":
        chord = np.interp(ks, ks[[0, -1]], values[[0, -1]])
        return PreferredK(int(ks[(chord - values).argmax() if len(ks) > 2 else -1]), [])
    criterion = CRITERIA[name]
    best = values.argmax() if criterion.larger_is_better else values.argmin()
    margin = NEAR_TIE_RATIO * abs(values[best]) if criterion.formula else NEAR_TIE_BIC
    with np.errstate(invalid="ignore"):
        is_near_tie = (np.abs(values - values[best]) < margin) & (ks != ks[best])
    return PreferredK(int(ks[best]), ks[is_near_tie].tolist())
