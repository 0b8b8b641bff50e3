"""Distance criteria for an arbitrary partition."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from longclust.correlation.fit import CorrelationFit
from longclust.data.array import has_irregular_times
from longclust.data.blocks import Study
from longclust.data.chunks import Chunk, ChunkedData
from longclust.data.labels import match_partition
from longclust.data.layout import compute_moments, fit_constrained_layout, fit_scaling_layout
from longclust.data.matching import match_to_schema, reindex_to_grid
from longclust.errors import check_choice
from longclust.models.assignment import FIXED_ASSIGNMENT
from longclust.models.clusters import ClusterModel
from longclust.models.covariance import list_candidate_structures
from longclust.models.gaussian.means import Means
from longclust.models.gaussian.outcome import NormalOutcome
from longclust.models.kmeans import KMeansModel
from longclust.models.mixing import EqualShares
from longclust.models.mixture import Mixture
from longclust.optimization.em import fit_by_em
from longclust.optimization.structures import fit_best_covariance
from longclust.results.assessment import assess_models
from longclust.results.observed import (
    ObservedMoments,
    pool_observed_moments,
    prepare_observed_moments,
)
from longclust.selection.criteria import CRITERIA, compute_distance_criteria


def score(
    data: Any,
    labels: Any,
    *,
    correlation: str | CorrelationFit | None = None,
    criteria: str | Iterable[str] | None = None,
    standardize: bool = False,
) -> pd.Series:
    """Score any partition by the distance criteria.

    Parameters
    ----------
    labels : str, Series or array-like
        A coordinate's name, a Series or DataArray indexed by subject, such as a result's labels,
        or plain labels in the order of `data`. Subjects labelled -1 or NaN are left out.
    correlation : str or CorrelationFit, optional
        Measure in the metric of this fit, or of this structure fitted within the groups.
    criteria : str or list of str, optional
        The default is all. Those that need every pair of subjects use a seeded sample of about
        2,000 in a larger study, and are left out if subjects have their own visit times.
    standardize : bool
        Without a correlation, first give each variable unit variance.

    Returns
    -------
    Series
        By criterion.

    Examples
    --------
    >>> import longclust as lc
    >>> data = lc.datasets.load("trial", "pain")
    >>> scores = lc.score(data, "true_group", criteria=["calinski_harabasz", "ray_turi"])
    >>> list(scores.index)
    ['calinski_harabasz', 'ray_turi']
    """
    trajectories, codes = match_partition(data, labels)
    is_irregular = has_irregular_times(trajectories)
    k = int(codes.max()) + 1
    available = [
        name for name, c in CRITERIA.items() if c.formula and not (is_irregular and c.needs_pairs)
    ]
    names = available
    if criteria is not None:
        names = [criteria] if isinstance(criteria, str) else list(criteria)
    for name in names:
        check_choice("criteria", name, available)

    clusters: ClusterModel
    if isinstance(correlation, CorrelationFit):
        fit, layout = correlation, correlation.model.layout
        values = reindex_to_grid(match_to_schema(data, fit.schema), fit.schema)
        study = Study(
            layout, ChunkedData.from_trajectories(match_partition(values, codes)[0], groups=codes)
        )
        means = Means.create_zero(study.basis, len(layout.modelled_indices), k)
        outcome = NormalOutcome(
            layout, means, fit.model.covariance, np.ones(k)
        ).with_free_parameters(covariance=False)
        clusters = fit_by_em(Mixture(outcome, EqualShares(k)), study, FIXED_ASSIGNMENT, 1000, 1e-10)
    elif correlation is None and not is_irregular:
        chunks = ChunkedData.from_trajectories(trajectories, groups=codes)
        study = Study(fit_scaling_layout(chunks, compute_moments(chunks), standardize), chunks)

        def compute_group_moments(chunk: Chunk) -> ObservedMoments:
            assert chunk.groups is not None
            compute = prepare_observed_moments(chunk, chunk.values, study.layout.times)
            return compute(chunk.groups, k)

        parts = chunks.map_chunks(compute_group_moments)
        centres = study.layout.standardize_values(pool_observed_moments(parts, np.arange(k)).means)
        clusters = KMeansModel(study.layout, centres.reshape(k, -1), np.ones(k))
    else:
        chunks = ChunkedData.from_trajectories(trajectories, groups=codes)
        study = Study(fit_constrained_layout(chunks, compute_moments(chunks)), chunks)
        structures = list_candidate_structures(study.layout, correlation or "independence", None)
        clusters = fit_best_covariance(study, structures, k).fit
    (assessment,) = assess_models([clusters], study, study.layout.times)
    geometry = assessment.compute_geometry(study, clusters, seed=0)
    return pd.Series(compute_distance_criteria(geometry, names), name="score").rename_axis(
        "criterion"
    )
