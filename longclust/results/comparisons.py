"""Tables that compare the clusters' slopes and covariate effects."""

from collections.abc import Hashable, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from longclust._kernels.runtime import Floats
from longclust.errors import InputError
from longclust.inference.contrasts import PAIR_COLUMNS, compare_pairs
from longclust.inference.parameter_covariance import ParameterCovariance
from longclust.models.mixture import Mixture
from longclust.results.base import BaseResult

MAX_SLOPES = 3000  # clusters x periods x variables


def compare_slopes(
    result: BaseResult,
    mixture: Mixture,
    covariance: ParameterCovariance,
    times: pd.Index,
    x: Floats,
) -> pd.DataFrame:
    """Compare the average slopes between consecutive `times`, which are `x` as numbers."""
    if (count := result.k * (len(x) - 1) * len(result.families)) > MAX_SLOPES:
        raise InputError(
            f"That is {count:,} slopes, and the limit is {MAX_SLOPES:,}. Give fewer times."
        )
    layout = mixture.trajectory.layout
    intervals = np.diff(layout.normalize_times(x))[:, None] * layout.time_span

    def compute_slopes(model: Mixture) -> Floats:
        return np.diff(model.trajectory.compute_linear_predictors(x), axis=1) / intervals

    slopes = compute_slopes(mixture)
    matrix = covariance.compute_covariance(mixture, lambda model: compute_slopes(model).ravel())
    indices, rows = np.arange(slopes.size).reshape(slopes.shape), []
    for v, variable in enumerate(result.families):
        names, clusters = _list_curves(result, variable)
        for i, (start, end) in enumerate(pairwise(times)):
            cells = indices[clusters, i, v]
            pairs = compare_pairs(
                names, slopes.flat[cells], matrix[np.ix_(cells, cells)], covariance.df
            )
            rows += [{"variable": variable, "start": start, "end": end} | row for row in pairs]
    table = pd.DataFrame(rows, columns=["variable", "start", "end", *PAIR_COLUMNS])
    return table.rename(columns={"value": "slope", "against_value": "against_slope"})


def compare_effects(parameters: pd.DataFrame, covariance: Floats, df: float) -> pd.DataFrame:
    """Compare the effects of each term of `adjust_by_cluster`."""
    effects = parameters[(parameters["part"] == "adjust") & parameters["cluster"].notna()]
    rows = []
    for (variable, term), table in effects.groupby(["variable", "term"], sort=False):
        matrix = covariance[np.ix_(table.index, table.index)]
        pairs = compare_pairs(table["cluster"].tolist(), table["estimate"].to_numpy(), matrix, df)
        rows += [{"variable": variable, "term": term} | row for row in pairs]
    table = pd.DataFrame(rows, columns=["variable", "term", *PAIR_COLUMNS])
    return table.rename(columns={"value": "effect", "against_value": "against_effect"})


def _list_curves(result: BaseResult, variable: Hashable) -> tuple[list[Hashable], Sequence[int]]:
    """The names of the clusters, or of a dual model's groups, and a cluster's index for each."""
    if result.groups is None:
        return list(result.names), list(range(result.k))
    groups, clusters = np.unique(result.groups[f"{variable}_group"], return_index=True)
    return groups.tolist(), clusters.tolist()
