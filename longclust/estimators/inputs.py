"""Input validation, and conversion of tables and trajectories to 2-D float arrays."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from longclust._kernels.runtime import Floats
from longclust.data.array import as_trajectories, format_time, require_common_times
from longclust.errors import InputError, format_list
from longclust.tabular.frame_conversion import as_pandas

_MAX_MAGNITUDE = 1e100  # sums of squares stay finite


def validate_rows(X: Any, estimator: Any = None, *, reset: bool = False, name: str = "X") -> Floats:
    """Return `X` as a finite 2-D float array in input order, with trajectories flattened.

    If `reset`, the column names are stored on `estimator`; otherwise they are checked against it.
    """
    from sklearn.utils.validation import check_is_fitted, validate_data

    if estimator is not None and not reset:
        check_is_fitted(estimator)
    table = flatten_trajectories(X)
    if isinstance(table, pd.DataFrame):
        _check_numeric_columns(table)
    rows = convert_to_float_array(table, estimator=estimator)
    if estimator is not None:
        with raise_as_input_error():
            validate_data(estimator, table, reset=reset, skip_check_array=True)
    cells = rows.ravel("K")
    sum_of_squares = np.vdot(cells, cells)
    if not sum_of_squares < _MAX_MAGNITUDE**2 and not (np.abs(cells) < _MAX_MAGNITUDE).all():
        raise InputError(_describe_invalid_cell(rows, table, name))
    if reset and sum_of_squares < _MAX_MAGNITUDE**-2 and cells.any():
        raise InputError(
            f"All absolute values of {name} are < {1 / _MAX_MAGNITUDE:g}. Use smaller units."
        )
    return rows


def convert_to_float_array(X: Any, **options: Any) -> Floats:
    """Apply scikit-learn's `check_array` with `options`, allowing NaN and infinity."""
    from sklearn.utils.validation import check_array

    if type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and X.size:
        return X  # `check_array` would return it unchanged, and has a high fixed cost
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(float), np.nan)
    with raise_as_input_error():
        return check_array(X, dtype=float, ensure_all_finite=False, **options)


def flatten_trajectories(X: Any) -> Any:
    """Convert trajectories to a table with columns such as ``pain@4``; pass tables through."""
    X = as_pandas(X)
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(float), np.nan)
    if isinstance(X, np.ndarray) and X.ndim == 3:
        return X.reshape(len(X), X.shape[1] * X.shape[2])
    if not isinstance(X, xr.DataArray | xr.Dataset):
        return X
    data = as_trajectories(X)
    require_common_times(data, "Treating visits as features")
    if (ids := _get_subject_ids(X)) is not None:  # undo the sorting, so that rows match y
        data = data.isel(subject=data.get_index("subject").get_indexer(ids))
    times = [format_time(time) for time in data["time"].values]
    names = [f"{variable}@{time}" for time in times for variable in data.get_index("variable")]
    values = flatten_trajectories(data.to_numpy())
    return pd.DataFrame(values, data.get_index("subject"), names, copy=False)


def match_subjects(X: Any, y: Any) -> Any:
    """Reorder `y` to the subjects of `X` if both are indexed by subject id."""
    if isinstance(y, xr.DataArray) and y.ndim == 1:
        y = pd.Series(y.data, y.indexes.get(y.dims[0]))
    subjects = _get_subject_ids(X)
    if subjects is None or not isinstance(y, pd.Series):
        return y
    if isinstance(y.index, pd.RangeIndex) and y.index.name is None:
        return y
    missing_ids = subjects.difference(y.index, sort=False)
    if missing_ids.empty and y.index.is_unique:
        return y.loc[subjects]
    if y.index.name is None and pd.api.types.is_integer_dtype(y.index):  # row numbers, not ids
        return y
    problem = (
        "has duplicate ids" if missing_ids.empty else f"lacks subject {format_list(missing_ids)}"
    )
    raise InputError(
        f"The index of y {problem}. Give one label per subject id, or a plain array in the order "
        "of the subjects."
    )


def check_input_features(estimator: Any, input_features: Any) -> None:
    """Raise InputError if `input_features` differs from the columns seen in `fit`."""
    from sklearn.utils.validation import check_is_fitted

    check_is_fitted(estimator)
    if input_features is None:
        return
    if list(input_features) != list(getattr(estimator, "feature_names_in_", input_features)):
        raise InputError("input_features is not equal to feature_names_in_.")
    if len(input_features) != estimator.n_features_in_:
        raise InputError(
            f"input_features should have length equal to number of features "
            f"({estimator.n_features_in_}), got {len(input_features)}."
        )


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def check_count(option: str, value: Any, minimum: int = 1) -> None:
    """Raise InputError unless `value` is an integer of at least `minimum`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{option}={value!r} must be a whole number of at least {minimum}.")


def check_number(
    option: str, value: Any, low: float, high: float = np.inf, *, include_low: bool = False
) -> None:
    """Raise InputError unless `value` is in (low, high), or [low, high) if `include_low`."""
    is_real = isinstance(value, Real)
    if not is_real or not (low < float(value) < high or (include_low and value == low)):
        lower_text = f"of at least {low:g}" if include_low else f"above {low:g}"
        upper_text = f" and below {high:g}" if high < np.inf else ""
        raise InputError(f"{option}={value!r} must be a number {lower_text}{upper_text}.")


def create_rng(random_state: Any) -> np.random.Generator:
    """Return a Generator for any `random_state` that scikit-learn or NumPy accepts."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31 - 1)
    elif random_state is not None and not isinstance(random_state, np.random.Generator):
        check_count("random_state", random_state, 0)
    return np.random.default_rng(random_state)


@contextmanager
def raise_as_input_error() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from None


def _get_subject_ids(X: Any) -> pd.Index | None:
    """Return the subject ids of an xarray object in input order, or None for other types."""
    if not isinstance(X, xr.DataArray | xr.Dataset):
        return None
    candidate_dims = (dim for dim in X.dims if dim not in ("time", "variable"))
    return X.indexes.get("subject" if "subject" in X.dims else next(candidate_dims, None))


def _check_numeric_columns(table: pd.DataFrame) -> None:
    if len({isinstance(name, str) for name in table.columns}) > 1:
        raise InputError("Only some column names are strings. Use X.rename(columns=str).")
    for index, (name, dtype) in enumerate(table.dtypes.items()):
        if dtype.kind in "biuf":
            continue
        column = table.iloc[:, index].dropna().astype(object)
        non_numeric = column[pd.to_numeric(column, errors="coerce").isna()]
        if len(non_numeric):
            raise InputError(
                f"Column {name!r} holds {non_numeric.iloc[0]!r} in row {non_numeric.index[0]}, "
                "which is not a number. Drop the column, or encode it as numbers."
            )


def _describe_invalid_cell(rows: Floats, table: Any, name: str) -> str:
    is_invalid = ~(np.abs(rows) < _MAX_MAGNITUDE)
    row, column = np.unravel_index(is_invalid.argmax(), rows.shape)
    value = rows[row, column]
    if isinstance(table, pd.DataFrame):
        row, column = table.index[row], table.columns[column]
    location = f"row {row}, column {column}"
    if (n_invalid := is_invalid.sum()) > 1:
        location += f" ({n_invalid:,} invalid cells)"
    if np.isnan(value):
        return (
            f"{name} has a missing value (NaN) at {location}. Complete rows are required: impute "
            "trajectories with lc.impute, or drop those rows or columns."
        )
    return (
        f"{name} holds {value:g} at {location}. Correct that value; "
        f"the magnitude limit is {_MAX_MAGNITUDE:g}."
    )
