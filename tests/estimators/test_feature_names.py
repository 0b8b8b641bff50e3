"""The parts of scikit-learn's API contract that `check_estimator` does not cover."""

import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.utils import estimator_checks

import longclust as lc

TRANSFORMERS = [lc.MahalanobisTransformer("ar1"), lc.OrdinalLDA()]
CLUSTERERS = [lc.LongitudinalKMeans(2, None, n_init=1), lc.HardCMeans(2), lc.FuzzyCMeans(2)]


@pytest.mark.parametrize("estimator", TRANSFORMERS + CLUSTERERS)
def test_feature_names_are_stored_and_checked(estimator):
    estimator_checks.check_dataframe_column_names_consistency("estimator", clone(estimator))


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("transformer", TRANSFORMERS)
@pytest.mark.parametrize(
    "check",
    [
        "get_feature_names_out_error",
        "transformer_get_feature_names_out",
        "transformer_get_feature_names_out_pandas",
        "set_output_transform",
        "set_output_transform_pandas",
        "global_output_transform_pandas",
        "set_output_transform_polars",
        "global_set_output_transform_polars",
    ],
)
def test_output_feature_names_and_containers(transformer, check):
    getattr(estimator_checks, f"check_{check}")("transformer", clone(transformer))


def test_global_output_config_flattens_trajectories():
    data = lc.simulate(10, means=[[[0, 1]] * 3], time=range(3))
    for X in (data, data.values):
        with config_context(transform_output="pandas"):
            table = lc.MahalanobisTransformer("ar1").fit_transform(X)
        assert table.shape == (10, 6) and table.columns[1] == "y2@0"


def test_set_output_survives_cloning_and_overrides_the_global_config():
    X = lc.simulate(10, means=[[[0, 1]] * 3], time=range(3)).values
    transformer = lc.MahalanobisTransformer("ar1").set_output(transform="pandas").set_output()
    assert clone(transformer).fit_transform(X).columns[1] == "y2@0"
    transformer.set_output(transform="default")
    with config_context(transform_output="pandas"):
        assert clone(transformer).fit_transform(X).shape == X.shape
