"""Hard, fuzzy and kernel c-means as scikit-learn estimators."""

import warnings
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np

from longclust._kernels.runtime import Floats
from longclust.errors import InputError, check_choice
from longclust.estimators.cmeans.adaptive_metric import METRICS
from longclust.estimators.cmeans.alternation import CMeansFit, encode_one_hot
from longclust.estimators.cmeans.base import BaseCMeans
from longclust.estimators.cmeans.euclidean import EuclideanCentres, compute_weighted_centres
from longclust.estimators.cmeans.feature_space import FeatureSpaceCentres
from longclust.estimators.cmeans.gram import GaussianKernel, Kernel, PolynomialKernel
from longclust.estimators.cmeans.input_space import InputSpaceCentres
from longclust.estimators.cmeans.variants import FuzzyVariant, draw_starts, subsample_points
from longclust.estimators.inputs import check_count, check_number, is_auto
from longclust.estimators.scaling import ColumnScaler
from longclust.optimization.lloyd import fit_kmeans
from longclust.search.fuzziness import estimate_bandwidth
from longclust.search.plain_kmeans import fit_sampled_centres

MAX_AUTO_EXACT_ROWS = 5000  # above this, n_landmarks="auto" uses the Nystrom approximation
MAX_UNSAMPLED_ROWS = 30_000  # above this, HardCMeans compares its starts on a subsample
MAX_EXACT_ROWS = 200_000
MAX_LANDMARKS = 10_000
MAX_FULL_METRIC_FEATURES = 5000


@dataclass(eq=False, repr=False)
class HardCMeans(BaseCMeans):
    """Hard c-means, which is K-means with the interface of the fuzzy estimators.

    Parameters
    ----------
    n_clusters : int, default 3
    init : "k-means++" or array-like, default "k-means++"
        An array holds centres (n_clusters, n_features) or memberships (n_rows, n_clusters).
    n_init : int, default 10
        Number of starts, unless `init` is an array. Above 30,000 rows they run on a subsample.
    max_iter : int, default 300
    tol : float, default 0
        Stop when no label changes, or the objective falls by less than this fraction.
    random_state : int, Generator, RandomState or None, default 0

    Attributes
    ----------
    labels_ : ndarray of shape (n_rows,)
    memberships_ : ndarray of shape (n_rows, n_clusters)
        Zeros and ones.
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
    objective_ : float
        The sum of squared distances to the centres.
    n_iter_ : int

    Examples
    --------
    >>> import longclust as lc
    >>> round(lc.HardCMeans(2).fit([[1, 3], [1.5, 3.2], [1.3, 2.8], [3, 1]]).objective_, 4)
    0.2067
    """

    n_clusters: int = 3
    _: KW_ONLY
    init: Any = "k-means++"
    n_init: int = 10
    max_iter: int = 300
    tol: float = 0.0
    random_state: Any = 0

    m_ = 1.0

    def _fit_points(self, points: Floats, rng: np.random.Generator) -> CMeansFit:
        check_count("n_init", self.n_init)
        centres = None
        if isinstance(self.init, str):
            check_choice("init", self.init, ("k-means++",))
            if points.shape[1] > MAX_UNSAMPLED_ROWS:
                centres = fit_sampled_centres(points.T, self.n_clusters, self.n_init, rng)
        elif isinstance(start := self._parse_init_array(points.shape[1]), EuclideanCentres):
            centres = start.centres
        else:
            centres = compute_weighted_centres(points, start)
        limits: dict[str, Any] = {"n_init": self.n_init, "max_iter": self.max_iter, "tol": self.tol}
        fit = fit_kmeans(points.T, self.n_clusters, rng=rng, centres=centres, **limits)
        prototypes = EuclideanCentres(fit.centres)
        memberships = encode_one_hot(fit.labels, self.n_clusters)
        is_converged = fit.n_iter < self.max_iter
        return CMeansFit(prototypes, memberships, [fit.inertia], fit.n_iter, is_converged)


class _BaseFuzzyCMeans(BaseCMeans):
    m: float | str
    n_init: int | str

    def _create_variant(self, points: Floats, rng: np.random.Generator) -> FuzzyVariant:
        return FuzzyVariant(self.n_clusters)

    def _fit_points(self, points: Floats, rng: np.random.Generator) -> CMeansFit:
        variant = self._create_variant(points, rng)
        m = variant.estimate_fuzzifier(points, rng) if is_auto(self.m) else self.m
        check_number("m", m, 1, 50)
        self.m_ = float(m)
        starts = self._create_starts(variant, points, rng)
        run = variant.fit(points, starts, rng, m=self.m_, tol=self.tol, max_iter=self.max_iter)
        self.objectives_ = np.array(run.objectives)
        return run

    def _create_starts(
        self, variant: FuzzyVariant, points: Floats, rng: np.random.Generator
    ) -> list[Floats]:
        if not isinstance(self.init, str):
            start = self._parse_init_array(points.shape[1])
            if isinstance(start, EuclideanCentres):
                return [self._compute_memberships(start.compute_distances(points))]
            return [start]
        check_choice("init", self.init, ("k-means", "k-means++", "random"))
        # With a full matrix per cluster, the lowest objective of several is often spurious.
        default_n_init = 1 if variant.metric == "local_full" else 5
        n_init = default_n_init if is_auto(self.n_init) else self.n_init
        check_count("n_init", n_init)
        return draw_starts(self.init, points, self.n_clusters, int(n_init), rng)


@dataclass(eq=False, repr=False)
class FuzzyCMeans(_BaseFuzzyCMeans):
    """Fuzzy c-means, with a default fuzzifier that keeps the clusters apart.

    The features are used in their own units, so standardise them if those differ.

    Parameters
    ----------
    n_clusters : int, default 3
    m : float or "auto", default "auto"
        The fuzzifier, above 1; larger is softer. "auto" is halfway from 1 to the value at which
        clusters of these data begin to merge, and at most 2.
    init : {"k-means", "k-means++", "random"} or array-like, default "k-means"
        "k-means" starts once from the best of ten K-means runs, and otherwise from k-means++
        seeds. An array holds centres (n_clusters, n_features) or memberships (n_rows, n_clusters).
    n_init : int or "auto", default "auto"
        Number of starts, unless `init` is an array. "auto" is 5.
    max_iter : int, default 300
    tol : float, default 1e-4
        Stop when no membership changes by this much.
    random_state : int, Generator, RandomState or None, default 0

    Attributes
    ----------
    labels_ : ndarray of shape (n_rows,)
    memberships_ : ndarray of shape (n_rows, n_clusters)
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
    m_ : float
    objective_ : float
        The sum of squared distances, weighted by the memberships to the power m.
    objectives_ : ndarray of shape (n_iter_,)
        The objective after each iteration.
    n_iter_ : int

    Examples
    --------
    >>> import longclust as lc
    >>> model = lc.FuzzyCMeans(2, m=2).fit([[0], [1], [9], [10]])
    >>> model.predict_proba([[5]]).round(2).tolist()
    [[0.5, 0.5]]
    """

    n_clusters: int = 3
    _: KW_ONLY
    m: float | str = "auto"
    init: Any = "k-means"
    n_init: int | str = "auto"
    max_iter: int = 300
    tol: float = 1e-4
    random_state: Any = 0


@dataclass(eq=False, repr=False)
class KernelFuzzyCMeans(_BaseFuzzyCMeans):
    """Kernel fuzzy c-means, optionally with an adaptive Mahalanobis kernel (Félix, 2018).

    Parameters
    ----------
    n_clusters : int, default 3
    space : {"feature", "input"}, default "feature"
        The space of the centres. "input" is the kernelised metric: its centres have coordinates,
        and it needs no kernel between pairs of rows.
    kernel : {"gaussian", "linear", "polynomial"}, default "gaussian"
        The Gaussian kernel is ``exp(-(x - y)' M (x - y) / bandwidth)``.
    metric : str, default "identity"
        The matrix M: "identity", or learned for all clusters ("global_diagonal", "global_full")
        or for each ("local_diagonal", "local_full").
    bandwidth : float or "auto", default "auto"
        "auto" is the mean of the `bandwidth_quantiles` of the squared distances between rows.
    bandwidth_quantiles : float or sequence of float, default (0.1, 0.9)
        About 0.2 suits curved groups, such as rings.
    ridge : float, default 0.01
        A variance added to every feature when M is learned. 0 is the published method.
    standardize : bool, default True
        Work on z-scores, without constant columns. `bandwidth` and `ridge` are then in those units.
    degree, gamma, coef0 : default 2, "auto", 1
        The polynomial kernel is ``(gamma x'y + coef0) ** degree``; "auto" is 1 / n_features.
    n_landmarks : int, "auto" or None, default "auto"
        Rows in the Nystrom approximation of feature space. None is exact, in time that grows
        with the square of the rows. "auto" is exact up to 5,000 rows, and above that uses
        ``max(300, 10 * n_clusters)`` landmarks.
    m, init, n_init, max_iter, tol, random_state
        As in `FuzzyCMeans`, except that "local_full" makes one start by default.

    Attributes
    ----------
    labels_, memberships_, m_, objective_, objectives_, n_iter_
        As in `FuzzyCMeans`. The objective includes the ridge's penalty.
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        Only in input space or with the linear kernel.
    bandwidth_ : float or None
    metrics_ : ndarray of shape (n_clusters, n_used, n_used)
        Each cluster's M, over the features in `features_used_`.
    features_used_ : boolean ndarray of shape (n_features,)

    Examples
    --------
    >>> import longclust as lc
    >>> from sklearn.datasets import load_iris
    >>> model = lc.KernelFuzzyCMeans(3, metric="global_full").fit(load_iris().data)
    >>> np.linalg.det(model.metrics_).round(6).tolist()
    [1.0, 1.0, 1.0]
    """

    n_clusters: int = 3
    _: KW_ONLY
    space: str = "feature"
    kernel: str = "gaussian"
    metric: str = "identity"
    m: float | str = "auto"
    bandwidth: float | str = "auto"
    bandwidth_quantiles: float | tuple[float, ...] = (0.1, 0.9)
    ridge: float = 0.01
    standardize: bool = True
    degree: int = 2
    gamma: float | str = "auto"
    coef0: float = 1.0
    n_landmarks: int | str | None = "auto"
    init: Any = "k-means"
    n_init: int | str = "auto"
    max_iter: int = 300
    tol: float = 1e-4
    random_state: Any = 0

    @property
    def metrics_(self) -> Floats:
        """Each cluster's matrix M."""
        if not isinstance(self._prototypes, InputSpaceCentres | FeatureSpaceCentres):
            raise AttributeError("The linear kernel has no metric.")
        return self._prototypes.metric.compute_matrices()

    def _fit_scaler(self, rows: Floats) -> ColumnScaler:
        scaler = ColumnScaler.fit(rows, standardize=self.standardize)
        self.features_used_ = scaler.is_feature_used
        if self.kernel == "polynomial" and not self.standardize:  # not translation invariant
            return replace(scaler, mean=np.zeros(rows.shape[1]))
        return scaler

    def _create_variant(self, points: Floats, rng: np.random.Generator) -> FuzzyVariant:
        self._check_options(*points.shape)
        kernel = self._create_kernel(points, rng)
        self.bandwidth_ = kernel.bandwidth if isinstance(kernel, GaussianKernel) else None
        in_feature_space = self.space == "feature" and kernel is not None
        n_landmarks = self._resolve_n_landmarks(points.shape[1]) if in_feature_space else None
        return FuzzyVariant(
            self.n_clusters, kernel, in_feature_space, self.metric, self.ridge, n_landmarks
        )

    def _check_options(self, n_features: int, n_rows: int) -> None:
        check_choice("space", self.space, ("feature", "input"))
        check_choice("kernel", self.kernel, ("gaussian", "linear", "polynomial"))
        check_choice("metric", self.metric, METRICS)
        check_number("ridge", self.ridge, 0, include_low=True)
        if self.kernel != "gaussian" and self.metric != "identity":
            raise InputError(
                f"metric={self.metric!r} requires kernel='gaussian'; got kernel={self.kernel!r}."
            )
        if self.kernel == "polynomial" and self.space == "input":
            raise InputError("kernel='polynomial' requires space='feature'; got space='input'.")
        if self.metric.endswith("full") and n_features > MAX_FULL_METRIC_FEATURES:
            raise InputError(
                f"X has {n_features:,} features, and the limit for a full metric is "
                f"{MAX_FULL_METRIC_FEATURES:,}. Use a diagonal metric."
            )
        if self.metric == "local_full" and n_rows < 3 * n_features * self.n_clusters:
            warnings.warn(
                f"About {n_rows // self.n_clusters} rows per cluster are too few for "
                f"metric='local_full' with {n_features} features, so the fit may not move from its "
                "initial partition. Use metric='global_full'.",
                stacklevel=5,
            )

    def _create_kernel(self, points: Floats, rng: np.random.Generator) -> Kernel | None:
        if self.kernel == "linear":  # equivalent to fuzzy c-means in either space
            return None
        if self.kernel == "polynomial":
            gamma = 1 / len(points) if is_auto(self.gamma) else self.gamma
            check_number("gamma", gamma, 0)
            check_number("coef0", self.coef0, 0, include_low=True)
            check_count("degree", self.degree)
            kernel = PolynomialKernel(float(gamma), self.coef0, self.degree)
            with np.errstate(over="ignore"):
                if np.max(kernel.compute_diagonal(points)) > 1e150:
                    raise InputError("The polynomial kernel overflows. Lower degree or gamma.")
            return kernel
        if not is_auto(self.bandwidth):
            check_number("bandwidth", self.bandwidth, 0)
            return GaussianKernel(float(self.bandwidth))
        quantiles = tuple(np.ravel(self.bandwidth_quantiles).tolist())
        for quantile in quantiles or [quantiles]:
            check_number("bandwidth_quantiles", quantile, 0, 1)
        return GaussianKernel(estimate_bandwidth(subsample_points(points, rng).T, quantiles))

    def _resolve_n_landmarks(self, n_rows: int) -> int | None:
        """Return the number of Nystrom landmarks, or None for the exact kernel."""
        if is_auto(self.n_landmarks):
            if n_rows <= MAX_AUTO_EXACT_ROWS:
                return None
            return min(max(300, 10 * self.n_clusters), MAX_LANDMARKS)
        if self.n_landmarks is None:
            if n_rows > MAX_EXACT_ROWS:
                raise InputError(
                    f"X has {n_rows:,} rows, and the limit of the exact kernel is "
                    f"{MAX_EXACT_ROWS:,}. Use n_landmarks='auto'."
                )
            return None
        check_count("n_landmarks", self.n_landmarks, self.n_clusters)
        check_number("n_landmarks", self.n_landmarks, 0, MAX_LANDMARKS + 1)
        return int(self.n_landmarks)
