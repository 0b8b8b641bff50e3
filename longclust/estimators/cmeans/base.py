"""Base class of the c-means estimators: validation, fitted state and prediction."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.exceptions import ConvergenceWarning

from longclust._kernels.runtime import Floats, Ints, limit_blas_threads
from longclust.errors import InputError
from longclust.estimators import inputs
from longclust.estimators.cmeans.alternation import CMeansFit, compute_memberships, encode_one_hot
from longclust.estimators.cmeans.euclidean import EuclideanCentres
from longclust.estimators.cmeans.measures import compute_partition_coefficient, validate_memberships
from longclust.estimators.inputs import check_count, check_number, validate_rows
from longclust.estimators.scaling import ColumnScaler
from longclust.optimization.lloyd import count_distinct_rows
from longclust.progress import show_progress
from longclust.search.merged_clusters import describe_merged_clusters

MAX_CLUSTERS = 5000


class BaseCMeans(ClusterMixin, BaseEstimator):
    """Subclasses implement `_fit_points` and set the fuzzifier `m_`; 1 is a hard partition."""

    n_clusters: int
    init: Any
    max_iter: int
    tol: float
    random_state: Any
    m_: float

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), or trajectories without gaps
        y : ignored
        """
        check_count("n_clusters", self.n_clusters)
        check_count("max_iter", self.max_iter)
        check_number("tol", self.tol, 0, include_low=True)
        rows = validate_rows(X, self, reset=True)
        _check_n_clusters(rows, self.n_clusters)
        with limit_blas_threads(), show_progress("Fitting"):
            self._scaler = self._fit_scaler(rows)
            points = self._scaler.transform(rows)
            best_fit = self._fit_points(points, inputs.create_rng(self.random_state))
            self.labels_ = best_fit.prototypes.find_nearest(points)
        self._prototypes = best_fit.prototypes
        self.memberships_ = best_fit.memberships.T
        self.objective_ = best_fit.objectives[-1]
        self.n_iter_ = best_fit.n_iter
        if message := self._describe_degeneracy(best_fit.is_converged):
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    @property
    def cluster_centers_(self) -> Floats:
        """The centres in the units of X, with a row per cluster."""
        if not isinstance(self._prototypes, EuclideanCentres):
            raise AttributeError("Centres in feature space have no coordinates. Use space='input'.")
        return self._scaler.inverse_transform(self._prototypes.centres)

    def predict(self, X: Any) -> Ints:
        """The nearest cluster to each row."""
        rows = validate_rows(X, self)
        return self._prototypes.find_nearest(self._scaler.transform(rows))

    def predict_proba(self, X: Any) -> Floats:
        """Memberships, with a column per cluster. They sum to 1 but are not probabilities."""
        return self._compute_memberships(self.squared_distances(X).T).T

    def squared_distances(self, X: Any) -> Floats:
        """The distances in the objective, from each row to each cluster."""
        rows = validate_rows(X, self)
        return self._prototypes.compute_distances(self._scaler.transform(rows)).T

    def _fit_points(self, points: Floats, rng: np.random.Generator) -> CMeansFit:
        raise NotImplementedError

    def _fit_scaler(self, rows: Floats) -> ColumnScaler:
        return ColumnScaler.fit(rows)

    def _compute_memberships(self, distances: Floats) -> Floats:
        if self.m_ == 1:
            return encode_one_hot(distances.argmin(axis=0), len(distances))
        return compute_memberships(distances, self.m_)

    def _parse_init_array(self, n_rows: int) -> EuclideanCentres | Floats:
        """Interpret the array `init` as centres or, failing that, as memberships."""
        n_clusters, n_features = self.n_clusters, len(self._scaler.mean)
        with inputs.raise_as_input_error():
            shape = np.shape(self.init)
        if len(shape) > 1 and shape[0] == n_clusters and np.prod(shape[1:]) == n_features:
            centres = validate_rows(np.asarray(self.init).reshape(n_clusters, -1), name="init")
            return EuclideanCentres(self._scaler.transform(centres).T.copy())
        if shape != (n_rows, n_clusters):
            raise InputError(
                f"init has shape {shape}. Give centres of shape {(n_clusters, n_features)}, "
                f"memberships of shape {(n_rows, n_clusters)}, or the name of a method."
            )
        memberships = validate_memberships(self.init, "init").T
        if (empty_clusters := np.flatnonzero(~memberships.any(axis=1))).size:
            raise InputError(
                f"init gives cluster {empty_clusters[0]} no members. Assign it at least one row."
            )
        return memberships

    def _describe_degeneracy(self, is_converged: bool) -> str:
        """A warning about the most serious defect of the fit, or an empty string."""
        k = self.n_clusters
        if k > 1 and compute_partition_coefficient(self.memberships_, normalized=True) < 0.01:
            return f"The memberships are all close to 1/{k} at m={self.m_:.3g}. Lower m."
        if self.m_ > 1 and (message := describe_merged_clusters(self.memberships_, self.m_)):
            return message
        if (n_nonempty := np.count_nonzero(np.bincount(self.labels_))) < k:
            return f"Only {n_nonempty} of the {k} clusters are non-empty. Lower n_clusters."
        if self.tol > 0 and not is_converged:
            return f"The fit did not converge in max_iter={self.max_iter}. Raise max_iter."
        return ""


def _check_n_clusters(rows: Floats, n_clusters: int) -> None:
    if n_clusters > MAX_CLUSTERS:
        raise InputError(f"n_clusters={n_clusters:,} is above the limit of {MAX_CLUSTERS:,}.")
    if n_clusters >= len(rows):
        raise InputError(
            f"n_clusters={n_clusters} must be below the number of rows (n_samples={len(rows)})."
        )
    if (n_distinct := count_distinct_rows(rows, n_clusters)) < n_clusters:
        raise InputError(
            f"n_clusters={n_clusters}, but X has only {n_distinct} distinct rows. Lower n_clusters."
        )
