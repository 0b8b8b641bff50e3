"""Evaluation metrics and model comparison for ordinal classification."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from longclust._kernels.runtime import Floats
from longclust.errors import InputError, check_choice
from longclust.estimators import inputs
from longclust.estimators.ordinal.classes import (
    encode_ranks,
    infer_class_order,
    validate_label_pair,
    validate_row_labels,
)


def error_rate(y_true: Any, y_pred: Any) -> float:
    """The fraction of misclassified rows.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_rows,)

    Returns
    -------
    float

    Examples
    --------
    >>> import longclust as lc
    >>> lc.metrics.error_rate([1, 2, 3, 3], [1, 2, 2, 3])
    0.25
    """
    truth, predicted = validate_label_pair(y_true, y_pred)
    return float(np.mean(truth != predicted))


def mean_absolute_error(y_true: Any, y_pred: Any, *, classes: Any = None) -> float:
    """The mean absolute difference between the predicted and true class ranks.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_rows,)
    classes : sequence, optional
        All classes from lowest to highest. By default, those of an ordered categorical, or else
        the numbers that occur in either argument: a class absent from both is then not a step.

    Returns
    -------
    float

    Examples
    --------
    >>> import longclust as lc
    >>> lc.metrics.mean_absolute_error([10, 20, 50], [50, 20, 20])
    1.0
    """
    confusion = _compute_confusion_matrix(y_true, y_pred, classes)
    true_ranks, predicted_ranks = np.indices(confusion.shape)
    return float(np.average(np.abs(true_ranks - predicted_ranks), weights=confusion))


def kendall_tau_b(y_true: Any, y_pred: Any, *, classes: Any = None) -> float:
    """Kendall's rank correlation, corrected for ties. NaN if either argument is constant.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_rows,)
    classes : sequence, optional
        As in `mean_absolute_error`.

    Returns
    -------
    float

    Examples
    --------
    >>> import longclust as lc
    >>> lc.metrics.kendall_tau_b([1, 2, 3], [3, 2, 1])
    -1.0
    """
    confusion = _compute_confusion_matrix(y_true, y_pred, classes)
    margins = confusion.sum(axis=0), confusion.sum(axis=1)
    n_untied_pairs = [(margin.sum() ** 2 - margin @ margin) / 2 for margin in margins]
    if not all(n_untied_pairs):
        return np.nan
    # Reversing the true classes swaps concordant and discordant pairs. Those tied in the
    # prediction cancel over the whole table.
    net_concordance = _cumsum_2d(confusion) - _cumsum_2d(confusion[::-1])[::-1]
    return float((confusion * net_concordance).sum() / np.sqrt(np.prod(n_untied_pairs)))


def r_int(y_true: Any, y_pred: Any, *, classes: Any = None) -> float:
    """The agreement of two orderings of the rows, from -1 to 1 (Pinto da Costa et al., 2008).

    It is not centred on 0: a constant prediction can score above 0.5. NaN for a single row.

    Parameters
    ----------
    y_true, y_pred : array-like of shape (n_rows,)
    classes : sequence, optional
        As in `mean_absolute_error`.

    Returns
    -------
    float

    Examples
    --------
    >>> import longclust as lc
    >>> round(lc.metrics.r_int([1, 1, 2, 3], [1, 2, 2, 3]), 4)
    0.7143
    """
    confusion = _compute_confusion_matrix(y_true, y_pred, classes)
    n_shared_pairs, n_true_pairs, n_predicted_pairs = (
        (counts * _cumsum_2d(counts)).sum() - confusion.sum()
        for counts in (confusion, confusion.sum(1, keepdims=True), confusion.sum(0, keepdims=True))
    )
    if not n_true_pairs:
        return np.nan
    return float(2 * n_shared_pairs / np.sqrt(n_true_pairs * n_predicted_pairs) - 1)


# Each measure's function, and the sign that makes higher scores better.
_MEASURES: dict[str, tuple[Callable[..., float], int]] = {
    "error_rate": (lambda y_true, y_pred, classes: error_rate(y_true, y_pred), -1),
    "mean_absolute_error": (mean_absolute_error, -1),
    "kendall_tau_b": (kendall_tau_b, 1),
    "r_int": (r_int, 1),
}


def scorer(measure: str) -> Callable[[Any, Any, Any], float]:
    """A scikit-learn scorer that takes the classes and their order from the fitted model.

    Parameters
    ----------
    measure : {"error_rate", "mean_absolute_error", "kendall_tau_b", "r_int"}
        The two errors are negated, so that higher is better.

    Returns
    -------
    callable
        For ``scoring=``. It takes a fitted model, X and y.

    Examples
    --------
    >>> import longclust as lc
    >>> X, y = [[x] for x in range(12)], [1] * 4 + [2] * 4 + [3] * 4
    >>> lc.metrics.scorer("kendall_tau_b")(lc.OrdinalLDA().fit(X, y), X, y)
    1.0
    """
    check_choice("measure", measure, _MEASURES)
    return partial(_score_model, measure)


def compare_classifiers(
    models: Mapping[str, Any],
    X: Any,
    y: Any,
    *,
    classes: Any = None,
    n_splits: int = 10,
    train_size: float = 0.7,
    random_state: Any = 0,
) -> pd.DataFrame:
    """Score classifiers on the same repeated, stratified splits into training and test rows.

    Parameters
    ----------
    models : mapping of names to scikit-learn classifiers
        Each is fitted to the class ranks, or to the labels if it has its own ``classes``.
    X : array-like of shape (n_rows, n_features), or trajectories
    y : array-like of shape (n_rows,)
    classes : sequence, optional
        As in `mean_absolute_error`.
    n_splits : int, default 10
    train_size : float, default 0.7
        The fraction of each class used for training, rounded, and at least one row.
    random_state : int, Generator or None, default 0

    Returns
    -------
    DataFrame
        A row per model, and columns (measure, "mean") and (measure, "sd") over the splits.

    Examples
    --------
    >>> import longclust as lc
    >>> X, y = [[x] for x in range(12)], [1] * 4 + [2] * 4 + [3] * 4
    >>> lc.metrics.compare_classifiers({"ordinal": lc.OrdinalLDA()}, X, y, n_splits=2).shape
    (1, 8)
    """
    from sklearn.base import clone

    if not isinstance(models, Mapping) or not models:
        raise InputError('models must name each classifier, as in {"ordinal": lc.OrdinalLDA()}.')
    inputs.check_count("n_splits", n_splits)
    inputs.check_number("train_size", train_size, 0, 1)
    y = inputs.match_subjects(X, y)
    table = inputs.flatten_trajectories(X)
    if not isinstance(table, pd.DataFrame):
        table = inputs.validate_rows(table)
    rows = table.iloc if isinstance(table, pd.DataFrame) else table
    ordered_classes = infer_class_order(y, classes=classes)
    class_ranks = encode_ranks(validate_row_labels(y, len(table)), ordered_classes)

    rng = inputs.create_rng(random_state)
    scores = {}
    for split in range(n_splits):
        is_train = _draw_train_mask(class_ranks, train_size, rng)
        for name, model in models.items():
            has_declared_classes = any(
                key.rpartition("__")[2] == "classes" and value is not None
                for key, value in model.get_params().items()
            )
            labels = ordered_classes if has_declared_classes else np.arange(len(ordered_classes))
            fitted = clone(model).fit(rows[is_train], labels[class_ranks[is_train]])
            truth, predicted = labels[class_ranks[~is_train]], fitted.predict(rows[~is_train])
            scores[name, split] = {
                key: measure(truth, predicted, classes=labels)
                for key, (measure, _) in _MEASURES.items()
            }
    by_model = pd.DataFrame.from_dict(scores, orient="index").groupby(level=0, sort=False)
    summary = by_model.agg(["mean", "std"], skipna=False)
    return summary.rename(columns={"std": "sd"}).rename_axis("model")


def _score_model(measure: str, model: Any, X: Any, y: Any) -> float:
    function, sign = _MEASURES[measure]
    y = inputs.match_subjects(X, y)
    classes = getattr(model, "classes_", None)
    final_step = model[-1] if hasattr(model, "steps") else model
    if getattr(final_step, "classes", None) is None:  # most classifiers sort strings
        classes = infer_class_order(y) if classes is None else infer_class_order(y, classes)
    return sign * function(y, model.predict(X), classes=classes)


def _draw_train_mask(class_ranks: Any, train_size: float, rng: np.random.Generator) -> Any:
    """Return a boolean mask that selects the fraction `train_size` of each class."""
    is_train = np.zeros(len(class_ranks), dtype=bool)
    for rank in np.unique(class_ranks):
        members = rng.permutation(np.flatnonzero(class_ranks == rank))
        is_train[members[: max(1, round(train_size * len(members)))]] = True
    if is_train.all():
        raise InputError(f"train_size={train_size} leaves no test rows. Lower train_size.")
    return is_train


def _compute_confusion_matrix(y_true: Any, y_pred: Any, classes: Any) -> Floats:
    truth, predicted = validate_label_pair(y_true, y_pred)
    ordered_classes = infer_class_order(y_true, y_pred, classes=classes)
    n_classes = len(ordered_classes)
    rows, columns = encode_ranks(truth, ordered_classes), encode_ranks(predicted, ordered_classes)
    counts = np.bincount(rows * n_classes + columns, minlength=n_classes**2)
    return counts.reshape(n_classes, n_classes).astype(float)


def _cumsum_2d(table: Floats) -> Floats:
    """Return the sum of `table` over the cells at or below each row and column index."""
    return table.cumsum(axis=0).cumsum(axis=1)
