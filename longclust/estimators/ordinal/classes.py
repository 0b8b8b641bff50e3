"""Validation of class labels, their order, and their encoding as ranks."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from longclust._kernels.runtime import Ints
from longclust.errors import InputError, format_list

MAX_CLASSES = 500
_NUMERIC_INFERRED_TYPES = {"integer", "floating", "mixed-integer-float", "boolean", "decimal"}


def validate_labels(labels: Any, name: str = "y") -> NDArray[Any]:
    """Return `labels` as a non-empty 1-D array without missing values."""
    values = np.asarray(labels)
    if values.dtype.kind == "U" and not isinstance(labels, np.ndarray):
        values = np.asarray(labels, dtype=object)  # otherwise NaN becomes the string "nan"
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1 or not values.size:
        raise InputError(f"{name} should be a 1d array of labels, but has shape {values.shape}.")
    is_missing = ~np.isfinite(values) if values.dtype.kind == "f" else pd.isna(values)
    if is_missing.any():
        rows = format_list(np.flatnonzero(is_missing))
        raise InputError(f"{name} is missing (NaN) or infinite in row {rows}. Drop those rows.")
    return values


def validate_row_labels(y: Any, n_rows: int) -> NDArray[Any]:
    """Validate `y`, and check that it has `n_rows` labels."""
    labels = validate_labels(y)
    if len(labels) != n_rows:
        raise InputError(f"X has {n_rows:,} rows but y has {len(labels):,} labels.")
    return labels


def validate_label_pair(y_true: Any, y_pred: Any) -> tuple[Any, Any]:
    """Validate two label arrays, and check that their lengths match."""
    y_true = validate_labels(y_true, "y_true")
    y_pred = validate_labels(y_pred, "The predicted label array")
    if len(y_true) != len(y_pred):
        raise InputError(f"There are {len(y_true):,} true labels but {len(y_pred):,} predictions.")
    return y_true, y_pred


def infer_class_order(*labels: Any, classes: Any = None) -> NDArray[Any]:
    """Return the classes in ascending order: `classes`, ordered categories or sorted numbers."""
    if classes is None:
        classes = _get_ordered_categories(labels)
    if classes is None:
        unique_labels = np.concatenate([pd.unique(validate_labels(values)) for values in labels])
        ordered_classes = _sort_numeric_labels(unique_labels)
    else:
        ordered_classes = validate_labels(classes, "classes")
        if len(pd.unique(ordered_classes)) < len(ordered_classes):
            raise InputError(f"classes names a class twice: {format_list(ordered_classes, 20)}.")
    if len(ordered_classes) > MAX_CLASSES:
        raise InputError(
            f"There are {len(ordered_classes):,} classes, and the limit is {MAX_CLASSES}. "
            "If the labels are a continuous measure, bin them into classes with pandas.cut."
        )
    return ordered_classes


def encode_ranks(labels: Any, ordered_classes: NDArray[Any]) -> Ints:
    """Return the index of each label in `ordered_classes`."""
    codes, unique_labels = pd.factorize(validate_labels(labels))
    rank_by_label = {label: rank for rank, label in enumerate(ordered_classes.tolist())}
    if unknown_labels := [label for label in unique_labels.tolist() if label not in rank_by_label]:
        raise InputError(
            f"The labels include {format_list(map(repr, unknown_labels))}, but the classes are "
            f"{format_list(map(repr, rank_by_label), 20)}. Correct the labels, or list them all in "
            "classes=."
        )
    ranks = np.array([rank_by_label[label] for label in unique_labels.tolist()], dtype=np.int64)
    return ranks[codes]


def _get_ordered_categories(labels: tuple[Any, ...]) -> pd.Index | None:
    category_sets = []
    for values in labels:
        column = values.iloc[:, 0] if isinstance(values, pd.DataFrame) else values
        dtype = getattr(column, "dtype", None)
        if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered:
            category_sets.append(dtype.categories)
    if any(not categories.equals(category_sets[0]) for categories in category_sets):
        raise InputError("The two sets of labels declare different classes. Pass classes=[...].")
    return category_sets[0] if category_sets else None


def _sort_numeric_labels(labels: NDArray[Any]) -> NDArray[Any]:
    if labels.dtype.kind in "biuf":
        return np.unique(labels)
    if pd.api.types.infer_dtype(labels) in _NUMERIC_INFERRED_TYPES:
        return np.unique(labels.tolist())
    raise InputError(
        f"The labels {format_list(map(repr, pd.unique(labels).tolist()))} have no known order. "
        "List them from lowest to highest in classes=[...], or pass an ordered pandas Categorical."
    )
