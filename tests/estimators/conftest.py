import numpy as np
import pytest
import xarray as xr
from sklearn.datasets import load_iris


@pytest.fixture(scope="session")
def iris():
    """Standardised measurements, and the species."""
    X, species = load_iris(return_X_y=True)
    return (X - X.mean(axis=0)) / X.std(axis=0), species


@pytest.fixture
def graded_trajectories():
    """Trajectories with unsorted ids, whose slope increases with the coordinate `grade`."""
    rng = np.random.default_rng(0)
    grade, time = rng.permutation(np.arange(60) % 3), np.array([0, 2, 6, 12])
    values = rng.normal(size=(60, 4, 2)) + (grade[:, None] * time)[..., None]
    coords = {
        "subject": [f"s{i:02}" for i in rng.permutation(60)],
        "time": time,
        "variable": ["pain", "sleep"],
        "grade": ("subject", grade),
    }
    return xr.DataArray(values, coords, ("subject", "time", "variable"))
