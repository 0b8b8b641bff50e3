"""Tiny studies with singular covariances are fitted without NumPy warnings."""

import numpy as np
import pytest

import longclust as lc
from longclust._kernels.gaussian.covariance import TimeGrid
from longclust.models.covariance import CovarianceStructure
from longclust.models.gaussian.covariance import Correlation

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def test_duplicate_curves_leave_no_residuals():
    values = np.random.default_rng(0).normal(size=(2, 4))[np.arange(10) % 2]
    assert lc.cluster(values, 2, n_init=1).labels.values.tolist() in ([0, 1] * 5, [1, 0] * 5)


def test_a_singular_unstructured_covariance_has_a_parameter_table():
    values = np.random.default_rng(0).normal(size=(3, 5))
    result = lc.cluster(values, 1, method="mixture", means="free", correlation="unstructured")
    means = result.parameters.query("part == 'mean'")["estimate"]
    np.testing.assert_allclose(means, values.mean(axis=0), atol=1e-3)


def test_a_factor_of_size_zero_keeps_its_row():
    grid = TimeGrid(np.linspace(0, 1, 4), 1 / 3, np.empty((4, 0)))
    correlation = Correlation(CovarianceStructure("factor", "constant", 1, 1), np.zeros(1), grid)
    assert correlation.report_parameters(3, 2) == {"factor_1_variance": 0, "noise_variance": 2}
