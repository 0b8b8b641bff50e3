"""Validity indices of fuzzy partitions, and selection of the number of clusters."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from longclust._kernels.runtime import Floats
from longclust.errors import InputError, check_choice
from longclust.estimators.cmeans.alternation import compute_memberships, divide_by_totals
from longclust.estimators.inputs import check_count, check_number, validate_rows
from longclust.estimators.ordinal.classes import validate_label_pair

_HIGHER_IS_BETTER = {"xie_beni": False, "partition_coefficient": True, "partition_entropy": False}


class ClusterCountSelection(NamedTuple):
    """The best number of clusters, the model fitted with it, and the measures for each number."""

    n_clusters: int
    model: Any
    measures: pd.DataFrame


def partition_coefficient(memberships: Any, *, normalized: bool = False) -> float:
    """The mean sum of squared memberships: 1 / c if all are equal, and 1 for a hard partition.

    Parameters
    ----------
    memberships : array-like of shape (n_rows, n_clusters)
    normalized : bool, default False
        Rescale to run from 0 to 1, whatever the number of clusters.

    Returns
    -------
    float

    Examples
    --------
    >>> import longclust as lc
    >>> lc.metrics.partition_coefficient([[1, 0], [0.5, 0.5]])
    0.75
    """
    return compute_partition_coefficient(validate_memberships(memberships), normalized)


def partition_entropy(memberships: Any, *, normalized: bool = False) -> float:
    """The mean entropy of the memberships: 0 for a hard partition, and ln c if all are equal.

    Parameters
    ----------
    memberships : array-like of shape (n_rows, n_clusters)
    normalized : bool, default False
        Rescale to run from 0 to 1, whatever the number of clusters.

    Returns
    -------
    float

    Examples
    --------
    >>> import longclust as lc
    >>> lc.metrics.partition_entropy([[1, 0], [0.5, 0.5]], normalized=True)
    0.5
    """
    from scipy.special import entr

    memberships = validate_memberships(memberships)
    n_rows, n_clusters = memberships.shape
    entropy = entr(memberships).sum() / n_rows
    return float(entropy / np.log(n_clusters) if normalized and n_clusters > 1 else entropy)


def xie_beni(X: Any, memberships: Any, centers: Any = None, *, m: float = 2.0) -> float:
    """The mean weighted squared distance to the centres, over the minimum between two centres.

    Lower is better. It is infinite if two centres coincide.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features), or trajectories
    memberships : array-like of shape (n_rows, n_clusters)
    centers : array-like of shape (n_clusters, n_features), optional
        By default, the weighted means.
    m : float, default 2
        The weights are the memberships to this power.

    Returns
    -------
    float

    Examples
    --------
    >>> import longclust as lc
    >>> lc.metrics.xie_beni([[0], [2], [10], [12]], [[1, 0], [1, 0], [0, 1], [0, 1]])
    0.01
    """
    from scipy.spatial.distance import cdist, pdist

    check_number("m", m, 1, include_low=True)
    rows, weights = validate_rows(X), validate_memberships(memberships) ** m
    n_rows, n_clusters = weights.shape
    if n_rows != len(rows) or n_clusters < 2 or not weights.any(axis=0).all():
        raise InputError(
            f"The memberships have shape {(n_rows, n_clusters)}. They need a row for each of the "
            f"{len(rows)} rows of X, and at least two clusters, none of them empty."
        )
    if centers is None:
        centers = weights.T @ rows / weights.sum(axis=0)[:, None]
    centers = validate_rows(centers, name="centers")
    if centers.shape != (expected_shape := (n_clusters, rows.shape[1])):
        raise InputError(f"centers has shape {centers.shape}, but must have {expected_shape}.")
    distances = cdist(rows, centers, "sqeuclidean")
    return _compute_xie_beni(weights, distances, pdist(centers, "sqeuclidean").min())


def oerc(y_true: Any, labels: Any) -> float:
    """The overall error rate of classification, mapping each cluster to its majority class.

    Several clusters may take the same class, so more clusters tend to score lower.

    Parameters
    ----------
    y_true, labels : array-like of shape (n_rows,)

    Returns
    -------
    float

    Examples
    --------
    >>> import longclust as lc
    >>> lc.metrics.oerc(["a", "a", "b", "b"], [1, 1, 1, 0])
    0.25
    """
    truth, clusters = (pd.factorize(values)[0] for values in validate_label_pair(y_true, labels))
    counts = pd.DataFrame({"cluster": clusters, "truth": truth}).value_counts()
    return float(1 - counts.groupby("cluster").max().sum() / len(truth))


def choose_n_clusters(
    estimator: Any,
    X: Any,
    n_clusters: Iterable[int] = range(2, 9),
    *,
    measure: str = "partition_entropy",
) -> ClusterCountSelection:
    """Fit a c-means estimator with each number of clusters, and pick the best by one measure.

    Parameters
    ----------
    estimator : HardCMeans, FuzzyCMeans or KernelFuzzyCMeans
    X : array-like of shape (n_rows, n_features), or trajectories
    n_clusters : iterable of int, default 2 to 8
        These measures cannot tell whether there is only one group.
    measure : {"partition_entropy", "partition_coefficient", "xie_beni"}
        All use the estimator's own distances. The first two are normalised, and take memberships
        at m = 2, because the automatic m changes with the number of clusters.

    Returns
    -------
    ClusterCountSelection
        With `n_clusters`, the fitted `model`, and `measures` indexed by the number of clusters.

    Examples
    --------
    >>> import longclust as lc
    >>> X = [[centre + step] for centre in (0, 20, 40) for step in range(4)]
    >>> lc.metrics.choose_n_clusters(lc.FuzzyCMeans(), X, [2, 3, 4]).n_clusters
    3
    """
    from sklearn.base import clone

    check_choice("measure", measure, _HIGHER_IS_BETTER)
    if not hasattr(estimator, "squared_distances"):
        raise InputError("estimator must be a HardCMeans, FuzzyCMeans or KernelFuzzyCMeans.")
    candidates = list(n_clusters) if isinstance(n_clusters, Iterable) else [n_clusters]
    if not candidates:
        raise InputError("n_clusters is empty. Try range(2, 9).")
    for k in candidates:
        check_count("n_clusters", k, 2)
    models = {k: clone(estimator).set_params(n_clusters=k).fit(X) for k in sorted(set(candidates))}
    indices = {k: _compute_validity_indices(model, X) for k, model in models.items()}
    table = pd.DataFrame.from_dict(indices, orient="index")
    best_k = table[measure].idxmax() if _HIGHER_IS_BETTER[measure] else table[measure].idxmin()
    return ClusterCountSelection(int(best_k), models[best_k], table.rename_axis("n_clusters"))


def validate_memberships(memberships: Any, name: str = "memberships") -> Floats:
    """Return `memberships` as an array whose rows are non-negative and sum to 1."""
    memberships = validate_rows(memberships, name=name)
    sum_errors = np.abs(memberships @ np.ones(memberships.shape[1]) - 1)
    if memberships.min() < 0 or sum_errors.max() > 1e-3:
        row = ((memberships < 0).any(axis=1) | (sum_errors > 1e-3)).argmax()
        raise InputError(
            f"Row {row} of {name} is not a valid membership vector. Give a row per row of X and a "
            "column per cluster, with values of 0 or more that sum to 1 in each row."
        )
    return memberships


def compute_partition_coefficient(memberships: Floats, normalized: bool) -> float:
    """Return the partition coefficient of already validated `memberships`."""
    n_rows, n_clusters = memberships.shape
    coefficient = float(np.einsum("ik,ik->", memberships, memberships)) / n_rows
    if normalized and n_clusters > 1:
        return (n_clusters * coefficient - 1) / (n_clusters - 1)
    return coefficient


def _compute_validity_indices(model: Any, X: Any) -> dict[str, float]:
    distances = model.squared_distances(X)
    # The mean squared distance from cluster i's members to centre j exceeds that to centre i by
    # the squared distance between the centres, which therefore need no coordinates.
    weights = model.memberships_**model.m_
    mean_distances = divide_by_totals(weights.T @ distances, weights.sum(axis=0)[:, None])
    separations = mean_distances - np.diag(mean_distances)[:, None]
    min_separation = (separations + separations.T)[np.triu_indices(len(separations), 1)].min() / 2
    memberships_at_m2 = compute_memberships(distances.T, 2.0).T
    return {
        "xie_beni": _compute_xie_beni(weights, distances, min_separation),
        "partition_coefficient": partition_coefficient(memberships_at_m2, normalized=True),
        "partition_entropy": partition_entropy(memberships_at_m2, normalized=True),
    }


def _compute_xie_beni(weights: Floats, distances: Floats, min_separation: float) -> float:
    compactness = (weights * distances).sum() / len(weights)
    return float(compactness / min_separation) if min_separation > 0 else np.inf
