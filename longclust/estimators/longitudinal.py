"""Longitudinal K-means and the Mahalanobis transform as scikit-learn estimators."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from sklearn import get_config
from sklearn.base import ClusterMixin, TransformerMixin

from longclust._kernels.runtime import Floats, Ints
from longclust.clustering.api import cluster
from longclust.correlation.estimate import estimate_correlation
from longclust.correlation.transform import inverse_mahalanobis_transform, mahalanobis_transform
from longclust.data.array import format_time
from longclust.data.blocks import Study
from longclust.data.chunks import ChunkedData
from longclust.data.matching import match_to_schema, reindex_to_grid
from longclust.estimators.inputs import check_input_features, create_rng
from longclust.estimators.trajectories import TrajectoryEstimator, is_2d_table, is_frame_or_xarray
from longclust.results.assignment import compute_assignment_table, preprocess_trajectories
from longclust.tabular.frame_conversion import as_pandas

# The parameters that are passed to `cluster` unchanged.
_MODEL_OPTIONS = ("correlation", "residuals", "variance", "profile")
_SEARCH_OPTIONS = ("criterion", "init", "n_init", "min_visits")


@dataclass(eq=False, repr=False)
class LongitudinalKMeans(ClusterMixin, TrajectoryEstimator):
    """K-means for trajectories, allowing for within-subject correlation and gaps.

    X is a subject x time or subject x time x variable array with NaN in its gaps, or anything
    else that `as_trajectories` takes. Output rows follow the order of X.

    Parameters
    ----------
    n_clusters : int or range
        From a range, the recommended number is used.
    correlation, residuals, variance, profile, criterion, init, n_init, min_visits
        As in `cluster`.
    time : array-like, optional
        The times of a plain array's visits. The default is 0, 1, 2, ...
    keep_codes : bool
        Take values such as -99 or 999 as measurements even if they are extreme outliers.
    random_state : int, RandomState, Generator or None

    Attributes
    ----------
    labels_ : ndarray of shape (n_subjects,)
        -1 for a subject that cannot be assigned.
    cluster_centers_ : ndarray of shape (n_clusters_, n_times[, n_variables])
        The mean trajectories in the units of X. They are 2-D if X is a 2-D array.
    n_clusters_ : int
    inertia_ : float
        The sum of squared distances, in the fitted metric.
    correlation_ : CorrelationFit or None
    result_ : Result
        The full result, with subjects sorted by id.
    feature_names_in_ : ndarray
        The columns of a wide table. Later tables must have the same; ``result_.predict`` also
        takes those that lack some visits.

    Examples
    --------
    >>> import longclust as lc
    >>> X = lc.simulate([30, 20], means=[0, 9], time=range(4)).values
    >>> lc.LongitudinalKMeans(2).fit(X).predict(X[[0, -1]])
    array([0, 1])
    """

    n_clusters: Any = 3
    correlation: Any = "auto"
    _: KW_ONLY
    residuals: str = "cluster"
    variance: str | None = None
    profile: str | None = None
    criterion: str = "auto"
    init: Any = "k-means++"
    n_init: int = 20
    min_visits: int = 1
    time: Any = None
    keep_codes: bool = False
    random_state: Any = 0

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the trajectories. `y` is ignored."""
        data, row_indices = self._convert_fit_input(X)
        seed = self.random_state
        if isinstance(seed, np.random.RandomState | np.random.Generator):
            seed = int(create_rng(seed).integers(2**31))
        options = {name: getattr(self, name) for name in _MODEL_OPTIONS + _SEARCH_OPTIONS}
        result = cluster(
            data, self.n_clusters, method="kmeans", random_state=seed, progress=False, **options
        )
        self.result_ = result
        self.n_clusters_ = result.k
        self.correlation_ = result.correlation
        # The labelled accessors of `result` take longer than the search of a small study.
        dataset, row = result.dataset, list(result.models).index(result.k)
        self.labels_ = dataset["labels"].values[row, row_indices].astype(np.int64)
        inertia_column = dataset.get_index("criterion").get_loc("inertia")
        self.inertia_ = float(dataset["criteria"].values[row, inertia_column])
        means = dataset["means"].values[row, : result.k].copy()
        self.cluster_centers_ = means[..., 0] if is_2d_table(X) and means.shape[2] == 1 else means
        return self

    def predict(self, X: Any) -> Ints:
        """Each subject's most probable cluster, or -1 if it cannot be assigned."""
        table, row_indices = self._compute_assignment_table(X)
        return np.asarray(table[:, 0]).astype(np.int64)[row_indices]

    def predict_proba(self, X: Any) -> Floats:
        """Probabilities if the clusters had equal shares, with a column per cluster."""
        table, row_indices = self._compute_assignment_table(X)
        return np.asarray(table[:, 3:])[row_indices]

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-likelihood of the subjects, with the clusters as a normal mixture.

        Unlike inertia, it can be compared between numbers of clusters and between correlations.
        Under a profile it is the likelihood of the profiles.
        """
        data, _ = self._convert_predict_input(X)
        result = self.result_
        model = result.models[result.k]
        data = reindex_to_grid(match_to_schema(data, result.schema), result.schema)
        data = preprocess_trajectories(data, result.options)
        study = Study(model.layout, ChunkedData.from_trajectories(data))
        assignments = study.map_blocks(model.classify_subjects)
        return float(sum(np.nansum(block.log_likelihoods) for block in assignments)) / len(data)

    def _compute_assignment_table(self, X: Any) -> tuple[Any, Ints]:
        """The unlabelled table of `Result.predict`, and the index in it of each row of `X`."""
        data, row_indices = self._convert_predict_input(X)
        result = self.result_
        data = reindex_to_grid(match_to_schema(data, result.schema, strict=False), result.schema)
        return compute_assignment_table(result.models[result.k], data, result.options), row_indices


@dataclass(eq=False, repr=False)
class MahalanobisTransformer(TransformerMixin, TrajectoryEstimator):
    """Whiten trajectories, so that Euclidean distances between them are Mahalanobis distances.

    X is as for `LongitudinalKMeans`. The output is an array of the same shape for an array, a 2-D
    array for a table, and a DataArray for xarray input. Row order and NaNs are preserved.

    Parameters
    ----------
    structure, variance
        As in `estimate_correlation`.
    flatten : bool
        Always return a 2-D array, with variables varying fastest, for estimators that need one.
    time, keep_codes
        As in `LongitudinalKMeans`.

    Attributes
    ----------
    correlation_ : CorrelationFit

    Examples
    --------
    >>> import longclust as lc
    >>> data = lc.simulate(20, time=[0, 2, 6])
    >>> transformer = lc.MahalanobisTransformer("ar1").set_output(transform="pandas")
    >>> transformer.fit_transform(data).columns.tolist()
    ['y1@0', 'y1@2', 'y1@6']
    """

    structure: str = "auto"
    _: KW_ONLY
    variance: str | None = None
    flatten: bool = False
    time: Any = None
    keep_codes: bool = False

    _transform_output = ""  # scikit-learn has no public getter for `set_output`

    def fit(self, X: Any, y: Any = None) -> Self:
        """Estimate the covariance about the overall mean. `y` is ignored."""
        data, _ = self._convert_fit_input(X)
        self.correlation_ = estimate_correlation(data, self.structure, variance=self.variance)
        return self

    def transform(self, X: Any) -> Any:
        """Whiten each subject's observed cells."""
        data, row_indices = self._convert_predict_input(X)
        as_table = (self._transform_output or get_config()["transform_output"]) != "default"
        whitened = mahalanobis_transform(data, self.correlation_)
        return self._format_output(X, whitened[row_indices], as_table)

    def inverse_transform(self, X: Any) -> Any:
        """Return whitened trajectories, or cluster centres, to the original units."""
        X = as_pandas(X)
        values = X.to_numpy() if isinstance(X, pd.DataFrame) else X
        whitened, row_indices = self._convert_predict_input(values)
        data = inverse_mahalanobis_transform(whitened, self.correlation_)
        return self._format_output(X, data[row_indices])

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        """Names such as ``pain@4``, for the columns of a flat output."""
        check_input_features(self, input_features)
        names = [f"{name}@{format_time(time)}" for time in self._times for name in self._variables]
        return np.array(names, object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Set the container that `transform` returns: "default", "pandas" or "polars"."""
        self._transform_output = transform or self._transform_output
        return super().set_output(transform=transform)

    def __sklearn_clone__(self) -> Self:
        return super().__sklearn_clone__().set_output(transform=self._transform_output or None)

    def _format_output(self, X: Any, data: xr.DataArray, as_table: bool = False) -> Any:
        """Convert `data` to the container type of `X`, or to a 2-D array if `as_table`."""
        if as_table or self.flatten or is_2d_table(X):  # one column per fitted cell
            return reindex_to_grid(data, self.correlation_.schema).values.reshape(len(data), -1)
        return data if is_frame_or_xarray(X) else data.values
