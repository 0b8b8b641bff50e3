import numpy as np
import pandas as pd
import xarray as xr

from longclust.data.construction import create_array, create_dataset


def test_objects_equal_those_of_the_xarray_constructors():
    labels = {"subject": pd.Index(["a", "b"]), "time": pd.date_range("2020", periods=3)}
    values, attrs = np.arange(6.0).reshape(2, 3), {"notes": ""}
    variables = {"y": (tuple(labels), values, {"kind": "value"}), "z": ("subject", values[:, 0])}
    expected = xr.Dataset(variables, labels, attrs)
    xr.testing.assert_identical(create_dataset(variables, labels, attrs), expected)
    expected = xr.DataArray(values, labels, tuple(labels), attrs=attrs)
    xr.testing.assert_identical(create_array(values, labels, attrs), expected)
