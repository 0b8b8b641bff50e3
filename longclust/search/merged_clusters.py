"""Detection of fuzzy clusters whose centres coincide."""

import numpy as np

from longclust._kernels.runtime import Floats
from longclust.messages import format_option

MERGE_RTOL = 0.02  # on the distance between two membership columns, relative to their RMS norm


def describe_merged_clusters(memberships: Floats, m: float) -> str:
    """Return a note if columns of the (subject, cluster) `memberships` coincide, else empty."""
    memberships = memberships[~np.isnan(memberships[:, 0])]
    gram = memberships.T @ memberships
    sq_norm_sums = np.add.outer(np.diag(gram), np.diag(gram))
    is_duplicate = np.triu(sq_norm_sums - 2 * gram < MERGE_RTOL**2 * sq_norm_sums / 2, 1)
    k, n_merged = len(gram), is_duplicate.any(axis=0).sum()
    if not n_merged:
        return ""
    m = float(f"{m:.3g}")
    option = format_option("m", int(m) if m.is_integer() else m)
    return (
        f"Only {k - n_merged} of the {k} fuzzy clusters are distinct: some centres "
        f"have merged at {option}, so they share their members "
        "equally and the labels between them are arbitrary. Lower m, or ask for fewer clusters."
    )
