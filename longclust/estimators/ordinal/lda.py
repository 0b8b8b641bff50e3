"""Linear discriminant analysis for ordered classes."""

import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from longclust._kernels.runtime import Bools, Floats, Ints
from longclust.errors import InputError, check_choice, format_list
from longclust.estimators import inputs
from longclust.estimators.inputs import check_number, is_auto, match_subjects, validate_rows
from longclust.estimators.ordinal import priors
from longclust.estimators.ordinal.classes import (
    encode_ranks,
    infer_class_order,
    validate_row_labels,
)
from longclust.estimators.ordinal.discriminant import ClassMoments, WhitenedMoments, list_row_blocks

MAX_FEATURES = 10_000
_EXPONENTIAL_PRIORS = ("exponential_mle", "exponential_lse", "exponential_mean")
_PRIORS = ("ordered", "frequency", *_EXPONENTIAL_PRIORS, "quadratic")
_TIE_TOL = 1e-7


@dataclass(eq=False, repr=False)
class OrdinalLDA(ClassifierMixin, TransformerMixin, BaseEstimator):
    """Linear discriminant analysis whose posterior over ordered classes is unimodal.

    The class means lie on a line, so a row's posterior depends on one score. With the default
    prior it never ranks a low and a high class both above one between them.

    Parameters
    ----------
    prior : str, default "ordered"
        "ordered" is the most likely prior that keeps every posterior unimodal. "frequency" is the
        class shares, and guarantees nothing in advance. "quadratic", "exponential_mle",
        "exponential_lse" and "exponential_mean" are the priors of Ferreira (2017), which
        guarantee it with ``positions="equal"``.
    positions : {"free", "equal", "unconstrained"}, default "free"
        Where the class means lie: on a line at estimated positions, on a line in equal steps, or
        anywhere. The last, with ``prior="frequency"``, is ordinary LDA.
    classes : sequence, optional
        The classes from lowest to highest. Needed for text, unless `y` is an ordered categorical.
    decision : {"mode", "median"}, default "mode"
        The point of the posterior that `predict` returns.
    min_prior : float or "auto", default "auto"
        The minimum class probability of the quadratic prior. "auto" is ``0.5 / n_rows``.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        From lowest to highest. Every other per-class array follows this order.
    priors_ : ndarray of shape (n_classes,)
    means_ : ndarray of shape (n_classes, n_features)
        The model's class means.
    coef_ : ndarray of shape (n_features,)
        The change in the score per unit of each feature.
    positions_ : ndarray of shape (n_classes,) or None
        From 1 to n_classes. None if unconstrained.
    thresholds_ : ndarray of shape (n_classes - 1,) or None
        The scores at which adjacent classes are equally probable. None if unconstrained.
    separation_ : float
        The squared Mahalanobis length of one unit of position.
    unimodal_ : bool
        Whether the posterior is unimodal for every possible row.
    skipped_classes_ : ndarray
        Classes that are the only mode at no score. Empty if unconstrained.

    Examples
    --------
    >>> import longclust as lc
    >>> model = lc.OrdinalLDA(classes=["mild", "moderate", "severe"])
    >>> grade = ["mild", "mild", "moderate", "moderate", "severe", "severe"]
    >>> model.fit([[0], [2], [3], [5], [6], [8]], grade).predict([[4.5]]).tolist()
    ['moderate']
    >>> model.unimodal_
    True
    """

    prior: str = "ordered"
    positions: str = "free"
    _: KW_ONLY
    classes: Any = None
    decision: str = "mode"
    min_prior: float | str = "auto"

    def fit(self, X: Any, y: Any) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like of shape (n_rows, n_features), or trajectories without gaps
        y : array-like of shape (n_rows,)
            A Series or DataArray indexed by subject is matched to trajectories by id.
        """
        self._check_options()
        rows = validate_rows(X, self, reset=True)
        if rows.shape[1] > MAX_FEATURES:
            raise InputError(
                f"X has {rows.shape[1]:,} features, and the limit is {MAX_FEATURES:,}. "
                "Select features, or reduce them with PCA."
            )
        y = match_subjects(X, y)
        ordered_classes, class_ranks, counts = _encode_classes(y, self.classes, len(rows))
        moments = ClassMoments.from_rows(rows, class_ranks, counts)
        whitened = WhitenedMoments.from_moments(moments)

        positions = np.arange(1.0, len(ordered_classes) + 1)
        if self.positions == "free":
            positions = whitened.estimate_positions()
        means, self.coef_, separation = whitened.fit_collinear_means(positions)
        log_prior = self._fit_log_prior(moments, positions, separation)
        mean_position = moments.frequencies @ positions
        self.classes_ = ordered_classes
        self.priors_ = np.exp(log_prior)
        self.separation_ = separation
        self._centre = moments.centre
        self._central_score = separation * mean_position

        self.positions_: Floats | None = None
        self.thresholds_: Floats | None = None
        if self.positions == "unconstrained":
            means = moments.means
            self._weights = whitened.compute_lda_weights()
            self.unimodal_ = len(ordered_classes) == 2
            self.skipped_classes_ = ordered_classes[:0]
        else:
            self._weights = np.outer(positions - mean_position, self.coef_)
            self.positions_ = positions
            self.thresholds_ = priors.compute_thresholds(log_prior, positions, separation)
            self.unimodal_ = bool((np.diff(self.thresholds_) >= -_TIE_TOL).all())
            is_skipped = _find_skipped_classes(log_prior, positions, separation)
            self.skipped_classes_ = ordered_classes[is_skipped]
        self._offsets = log_prior - (self._weights * means).sum(axis=1) / 2
        self.means_ = moments.centre + means
        self._warn_about_prior(log_prior)
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """The posterior mode or median of each row, and the lower class in a tie."""
        if self.decision == "median":
            ranks = (self.predict_proba(X).cumsum(axis=1) >= 0.5).argmax(axis=1)
        else:
            ranks = self._map_discriminants(X, partial(np.argmax, axis=0))
        return self.classes_[ranks]

    def predict_proba(self, X: Any) -> Floats:
        """Posterior probabilities, with a column per class from lowest to highest."""
        return np.exp(self.predict_log_proba(X))

    def predict_log_proba(self, X: Any) -> Floats:
        """The logarithm of `predict_proba`, which stays finite far from the data."""
        return self._map_discriminants(X, lambda values: log_softmax(values, axis=0).T)

    def transform(self, X: Any) -> Floats:
        """The latent score, as one column on the scale of `thresholds_`.

        An unconstrained model has no single score, and returns that of equal positions.
        """
        return ((validate_rows(X, self) - self._centre) @ self.coef_ + self._central_score)[:, None]

    def proba_at(self, scores: Any) -> Floats:
        """The posterior probabilities at some values of the latent score, with a row for each."""
        check_is_fitted(self)
        if self.positions_ is None:
            raise InputError(
                "With positions='unconstrained', no single score determines the posterior."
            )
        centred = validate_rows(np.reshape(scores, (-1, 1)), name="scores") - self._central_score
        return np.exp(log_softmax(centred * self.positions_ + self._offsets, axis=1))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The fraction of rows classified correctly."""
        predicted = self.predict(X)
        truth = validate_row_labels(match_subjects(X, y), len(predicted))
        return float(np.average(predicted == truth, weights=sample_weight))

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[Any]:
        """The name of the column that `transform` returns."""
        inputs.check_input_features(self, input_features)
        return np.array(["score"], dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # on test data whose classes have no order
        return tags

    def _map_discriminants(self, X: Any, function: Callable[[Floats], Any]) -> NDArray[Any]:
        """Concatenate `function` of each block's unnormalized log posteriors, by (class, row)."""
        rows = validate_rows(X, self)
        centred = (rows[block] - self._centre for block in list_row_blocks(len(rows)))
        offsets = self._offsets[:, None]
        return np.concatenate([function(self._weights @ x.T + offsets) for x in centred])

    def _check_options(self) -> None:
        check_choice("prior", self.prior, _PRIORS)
        check_choice("positions", self.positions, ("free", "equal", "unconstrained"))
        check_choice("decision", self.decision, ("mode", "median"))
        if self.positions == "unconstrained" and self.prior == "ordered":
            raise InputError(
                "prior='ordered' requires collinear class means. For ordinary LDA, use "
                "positions='unconstrained' with prior='frequency'."
            )

    def _fit_log_prior(self, moments: ClassMoments, positions: Floats, separation: float) -> Floats:
        frequencies = moments.frequencies
        if self.prior == "ordered":
            return priors.fit_ordered_prior(frequencies, positions, separation)
        if self.prior == "frequency":
            return np.log(frequencies)
        if self.prior == "quadratic":
            min_prior = 0.5 / moments.n_rows if is_auto(self.min_prior) else self.min_prior
            check_number("min_prior", min_prior, 0, 1 / len(frequencies), include_low=True)
            return priors.fit_quadratic_prior(frequencies, float(min_prior))
        return priors.fit_exponential_prior(frequencies, self.prior.removeprefix("exponential_"))

    def _warn_about_prior(self, log_prior: Floats) -> None:
        if np.isinf(log_prior).any():
            warnings.warn(
                f"Class {format_list(self.classes_[np.isinf(log_prior)])} has prior 0 and can "
                "never be predicted. Use min_prior='auto'.",
                stacklevel=3,
            )
        if self.positions == "free" and self.prior != "frequency" and not self.unimodal_:
            warnings.warn(
                f"Some posteriors are multimodal: prior={self.prior!r} guarantees unimodality only "
                "with positions='equal'. Use positions='equal' or prior='ordered'.",
                stacklevel=3,
            )


def _encode_classes(y: Any, classes: Any, n_rows: int) -> tuple[NDArray[Any], Ints, Ints]:
    """Return the ordered classes, the class rank of each row, and the class counts."""
    labels = validate_row_labels(y, n_rows)
    if np.asarray(y).ndim == 2:
        message = "A column-vector y was passed when a 1d array was expected."
        warnings.warn(message, DataConversionWarning, stacklevel=3)
    ordered_classes = infer_class_order(y, classes=classes)
    class_ranks = encode_ranks(labels, ordered_classes)
    counts = np.bincount(class_ranks, minlength=len(ordered_classes))
    if not counts.all():
        raise InputError(
            f"No row belongs to class {format_list(ordered_classes[counts == 0])}. Remove it from "
            "classes= or the categories of y, or merge it with an adjacent class."
        )
    if len(ordered_classes) < 2:
        raise InputError(f"y holds one class, {ordered_classes[0]}, and at least two are needed.")
    has_fractions = ordered_classes.dtype.kind == "f" and (ordered_classes % 1).any()
    if classes is None and has_fractions and np.median(counts) == 1:
        raise InputError(
            f"y looks continuous: {len(ordered_classes)} values in {n_rows} rows. Bin it into "
            "classes with pandas.cut, or list its values in classes=."
        )
    return ordered_classes, class_ranks, counts


def _find_skipped_classes(log_prior: Floats, positions: Floats, separation: float) -> Bools:
    """Return a mask of the classes that are not the unique posterior mode at any score."""
    offsets = separation * positions**2 / 2 - log_prior
    with np.errstate(invalid="ignore"):
        crossing_scores = (offsets[:, None] - offsets) / (positions[:, None] - positions)
    is_lower_class = np.tri(len(positions), k=-1, dtype=bool)
    min_modal_scores = crossing_scores.max(axis=1, where=is_lower_class, initial=-np.inf)
    max_modal_scores = crossing_scores.min(axis=1, where=is_lower_class.T, initial=np.inf)
    return ~(max_modal_scores > min_modal_scores + _TIE_TOL)
