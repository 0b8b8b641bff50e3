"""Input conversion and row ordering shared by the trajectory estimators."""

import warnings
from copy import deepcopy
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from longclust._kernels.runtime import Floats, Ints
from longclust.data.array import as_trajectories, has_irregular_times
from longclust.data.construction import create_array
from longclust.data.frames import from_wide
from longclust.errors import InputError
from longclust.estimators.inputs import convert_to_float_array, match_subjects, raise_as_input_error
from longclust.tabular.frame_conversion import as_pandas

_ROW_ID_COLUMN = "row number"  # temporary subject id of a wide table


class TrajectoryEstimator(BaseEstimator):
    """Base class that converts any supported input and tracks its row order."""

    time: Any
    keep_codes: bool

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        return tags

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(deepcopy(state))  # kernels cannot take arrays mapped read-only

    def _convert_fit_input(self, X: Any) -> tuple[xr.DataArray, Ints]:
        """Convert `X` as `_convert_input` does, and store its times, variables and columns."""
        X = as_pandas(X)
        time = self.time
        if time is not None and not (np.ndim(time) == 1 and pd.Index(time).is_monotonic_increasing):
            raise InputError("time= must list the array's visit times in increasing order.")
        data, row_indices = self._convert_input(X, time)
        if len(data) == 1:
            raise InputError("fit requires at least 2 subjects; X has 1 sample.")
        self._times, self._variables = data.get_index("time"), data.get_index("variable")
        self._has_irregular_times = has_irregular_times(data)
        self._is_fitted_on_array = not is_frame_or_xarray(X)
        self._n_cells = self.n_features_in_ = data.shape[1] * data.shape[2]
        self.__dict__.pop("feature_names_in_", None)
        if is_wide_table(X):
            self.n_features_in_ = X.shape[1]
            if all(isinstance(name, str) for name in X.columns):
                self.feature_names_in_ = np.asarray(X.columns, object)
        return data, row_indices

    def _convert_predict_input(self, X: Any) -> tuple[xr.DataArray, Ints]:
        """Convert `X` for a fitted estimator. An array gets the fitted times and variables."""
        check_is_fitted(self)
        X = as_pandas(X)
        if is_wide_table(X) and hasattr(self, "feature_names_in_"):
            with raise_as_input_error():
                validate_data(self, X, reset=False, skip_check_array=True)
        if not is_frame_or_xarray(X):
            data = self._label_array(convert_to_float_array(X, allow_nd=True))
            return data, np.arange(len(data))
        data, row_indices = self._convert_input(X)
        has_unexpected_names = is_wide_table(X) and self._is_fitted_on_array
        if has_unexpected_names and not self._variables.isin(data["variable"].values).all():
            message = f"X has feature names, but {type(self).__name__} was fitted without them."
            warnings.warn(f"{message} Its columns are taken in order.", stacklevel=3)
            return self._convert_predict_input(X.to_numpy())
        return data, row_indices

    def _label_array(self, values: Floats) -> xr.DataArray:
        """Attach the fitted times and variables. Matching to the model validates the values."""
        if self._has_irregular_times:
            raise InputError(
                "The estimator was fitted on subject-specific times, so X requires them too: "
                "use as_trajectories(X, time=)."
            )
        shape = (len(self._times), len(self._variables))
        if values.shape[1:] not in (shape, (self._n_cells, 1), (self._n_cells,)):
            raise InputError(
                f"X has {values[0].size} features, but {type(self).__name__} is expecting "
                f"{self._n_cells} features as input: {shape[0]} visits of {shape[1]} "
                "variable(s), with NaN where nothing was measured."
            )
        labels = {
            "subject": pd.RangeIndex(len(values)),
            "time": self._times,
            "variable": self._variables,
        }
        attrs = {"keep_codes": 1} if self.keep_codes else {}
        return create_array(values.reshape(len(values), *shape), labels, attrs)

    def _convert_input(self, X: Any, time: Any = None) -> tuple[xr.DataArray, Ints]:
        """Return the trajectories sorted by id, and the index in them of each row of `X`."""
        ids = None
        if not is_frame_or_xarray(X):
            X = convert_to_float_array(X, allow_nd=True)
            data = as_trajectories(X, time=time, keep_codes=self.keep_codes)
        elif time is not None:
            raise InputError("time= applies only to unlabelled arrays; X already has time labels.")
        elif is_wide_table(X):
            numbered = X.assign(**{_ROW_ID_COLUMN: np.arange(len(X))})
            data = from_wide(numbered, subject=_ROW_ID_COLUMN, keep_codes=self.keep_codes)
        else:
            data = as_trajectories(X, keep_codes=self.keep_codes)
            if isinstance(X, pd.DataFrame):
                ids = X["subject"] if "subject" in X else X.index.get_level_values("subject")
        indices = pd.Series(np.arange(len(data)), data.get_index("subject").rename("subject"))
        if ids is None:
            return data, match_subjects(X, indices).to_numpy()
        return data, indices.loc[ids.dropna().unique()].to_numpy()


def is_frame_or_xarray(X: Any) -> bool:
    return isinstance(X, xr.DataArray | xr.Dataset | pd.DataFrame)


def is_wide_table(X: Any) -> bool:
    return isinstance(X, pd.DataFrame) and not {"subject", "time"} <= {*X, *X.index.names}


def is_2d_table(X: Any) -> bool:
    return not isinstance(X, xr.DataArray | xr.Dataset) and np.asarray(X).ndim == 2
