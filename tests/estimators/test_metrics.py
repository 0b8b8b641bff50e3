from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import kendalltau
from sklearn.datasets import make_blobs
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.metrics import make_scorer
from sklearn.model_selection import cross_val_score

import longclust as lc
from longclust import metrics

ORDINAL_MEASURES = [
    metrics.error_rate,
    metrics.mean_absolute_error,
    metrics.kendall_tau_b,
    metrics.r_int,
]
CLASS_NAMES = ["none", "mild", "bad"]


@pytest.mark.parametrize(
    ("truth", "predicted", "expected"),
    [
        ([1, 1, 2, 3], [1, 1, 2, 3], (0, 0, 1, 1)),
        ([1, 1, 2, 3], [1, 2, 2, 3], (1 / 4, 1 / 4, 4 / 5, 5 / 7)),
        ([1, 1, 2, 2, 3, 3], [1, 2, 2, 2, 3, 1], (1 / 3, 1 / 2, 0.261116, 0.405919)),
        ([1, 2, 3], [3, 2, 1], (2 / 3, 4 / 3, -1, -1)),
        ([1, 1, 2, 2], [1, 1, 1, 1], (1 / 2, 1 / 2, np.nan, 0.632993)),
        ([1, 1, 2, 3], [2, 2, 3, 4], (1, 1, 1, 1)),
    ],
)
def test_ordinal_measures_match_worked_examples(truth, predicted, expected):
    assert_allclose(
        [measure(truth, predicted) for measure in ORDINAL_MEASURES], expected, atol=1e-6
    )


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=2, max_size=25))
def test_rank_measures_equal_pair_counting(rows):
    truth, predicted = np.transpose(rows)
    is_true_ordered, is_predicted_ordered = np.transpose(
        [np.less_equal(a, b) for a, b in permutations(rows, 2)]
    )
    r_int = (
        2
        * (is_true_ordered & is_predicted_ordered).sum()
        / np.sqrt(is_true_ordered.sum() * is_predicted_ordered.sum())
        - 1
    )
    assert_allclose(metrics.r_int(truth, predicted), r_int, atol=1e-12)
    tau = kendalltau(truth, predicted).statistic
    assert_allclose(metrics.kendall_tau_b(truth, predicted), tau, atol=1e-12)


def test_errors_count_declared_classes():
    truth, predicted = ["none", "bad"], ["bad", "bad"]
    assert metrics.mean_absolute_error(truth, predicted, classes=CLASS_NAMES) == 1
    assert (
        metrics.mean_absolute_error(pd.Categorical(truth, CLASS_NAMES, ordered=True), predicted)
        == 1
    )
    with pytest.raises(lc.InputError, match="no known order"):
        metrics.r_int(truth, predicted)
    with pytest.raises(lc.InputError, match="2 true labels but 1"):
        metrics.error_rate(truth, ["bad"])


def test_scorers(iris):
    X, species = iris[0][:, 1:2], iris[1]
    sklearn_scorer = make_scorer(metrics.mean_absolute_error, greater_is_better=False)
    expected = cross_val_score(lc.OrdinalLDA(), X, species, scoring=sklearn_scorer)
    named_labels, scoring = np.array(CLASS_NAMES)[species], metrics.scorer("mean_absolute_error")
    assert_allclose(
        cross_val_score(lc.OrdinalLDA(classes=CLASS_NAMES), X, named_labels, scoring=scoring),
        expected,
    )
    constant_model = DummyClassifier(strategy="constant", constant=0).fit(X, species)
    assert scoring(constant_model, X[-5:], species[-5:]) == -2  # the middle class is in neither
    with pytest.raises(lc.InputError, match="no known order"):
        scoring(LinearDiscriminantAnalysis().fit(X, named_labels), X, named_labels)


def test_comparison_uses_the_same_stratified_splits(iris):
    X, named_labels = iris[0][:130], np.array(CLASS_NAMES)[iris[1][:130]]
    models = {"plain": lc.OrdinalLDA(), "named": lc.OrdinalLDA(classes=CLASS_NAMES)}
    table = metrics.compare_classifiers(
        models | {"dummy": DummyClassifier()}, X, named_labels, classes=CLASS_NAMES
    )
    assert_allclose(table.loc["plain"], table.loc["named"])
    assert table.loc["plain", ("error_rate", "sd")] > 0
    # Every test set has 15, 15 and 9 rows of the three classes, and the dummy predicts the first.
    assert_allclose(table.loc["dummy", "mean_absolute_error"], [33 / 39, 0], atol=1e-12)
    assert table.loc["dummy", "kendall_tau_b"].isna().all()


def test_fuzzy_measures_match_worked_examples():
    X, memberships = [[0], [2], [4]], [[1, 0], [0.5, 0.5], [0, 1]]
    assert metrics.partition_coefficient(memberships) == pytest.approx(5 / 6)
    assert metrics.partition_coefficient(memberships, normalized=True) == pytest.approx(2 / 3)
    assert metrics.partition_entropy(memberships) == pytest.approx(np.log(2) / 3)
    assert metrics.partition_entropy(memberships, normalized=True) == pytest.approx(1 / 3)
    assert metrics.xie_beni(X, memberships, [[0], [4]]) == pytest.approx(2 / 3 / 16)
    assert metrics.xie_beni(X, memberships) == pytest.approx(1.6 / 3 / 3.2**2)
    assert metrics.xie_beni(X, memberships, [[1], [1]]) == np.inf
    assert metrics.oerc(list("aaabbc"), [7, 7, 1, 1, 1, 1]) == pytest.approx(1 / 3)
    with pytest.raises(lc.InputError, match="Row 0"):
        metrics.partition_entropy(np.transpose(memberships))


@pytest.mark.parametrize(
    "estimator", [lc.HardCMeans(), lc.FuzzyCMeans(), lc.KernelFuzzyCMeans(metric="global_diagonal")]
)
def test_the_number_of_clusters_is_recovered(estimator):
    X, _ = make_blobs(120, centers=8 * np.eye(4), random_state=0)
    selection = metrics.choose_n_clusters(estimator, X, range(2, 6))
    assert selection.n_clusters == selection.model.n_clusters == 4
    assert selection.measures["partition_coefficient"].idxmax() == 4
    assert selection.measures["xie_beni"].idxmin() == 4


def test_xie_beni_from_distances_equals_that_from_centres(iris):
    selection = metrics.choose_n_clusters(lc.FuzzyCMeans(m=2, tol=1e-10), iris[0], [3])
    expected = metrics.xie_beni(
        iris[0], selection.model.memberships_, selection.model.cluster_centers_
    )
    assert selection.measures.loc[3, "xie_beni"] == pytest.approx(expected)
