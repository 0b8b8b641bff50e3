import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from scipy.stats import multivariate_normal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.utils.estimator_checks import check_estimator

from longclust import InputError, OrdinalLDA
from longclust.estimators.ordinal import priors

X = np.array([(0, 1), (2, 1), (2, 2), (3, 4), (4, 3), (6, 3), (7, 6), (8, 4)], float)
Y = np.array([1, 1, 2, 2, 2, 3, 3, 3])
CLASS_NAMES = ["none", "mild", "bad"]
FREQUENCIES = (1 / 4, 3 / 8, 3 / 8)
UNIMODAL_OPTIONS = [
    ("ordered", "free"),
    ("ordered", "equal"),
    ("quadratic", "equal"),
    ("exponential_mle", "equal"),
    ("exponential_lse", "equal"),
    ("exponential_mean", "equal"),
]
class_counts = st.lists(st.sampled_from([1, 2, 3, 10, 40, 200]), min_size=2, max_size=9)


def compute_frequencies(*counts):
    return np.array(counts) / sum(counts)


def is_multimodal(log_posteriors):
    steps = np.diff(log_posteriors, axis=1)
    return (np.maximum.accumulate(steps < -1e-7, axis=1) & (steps > 1e-7)).any()


def simulate_classes(counts, n_features=3, signal=1.0, seed=0):
    rng = np.random.default_rng(seed)
    y = np.repeat(np.arange(len(counts)), counts)
    means = rng.normal(0.5, 1, (len(counts), n_features)).cumsum(axis=0)
    return rng.normal(size=(len(y), n_features)) + signal * means[y], y


@pytest.mark.parametrize(
    ("prior", "positions", "expected_prior", "posterior"),
    [
        ("frequency", "unconstrained", FREQUENCIES, (0.007172, 0.835098, 0.157730)),
        ("frequency", "equal", FREQUENCIES, (0.000141, 0.937715, 0.062143)),
        ("quadratic", "equal", FREQUENCIES, (0.000141, 0.937715, 0.062143)),
        ("exponential_mean", "equal", (0.162891, 0.568546, 0.268562), (63e-6, 0.969585, 0.030352)),
        ("exponential_mle", "equal", (0.154733, 0.565534, 0.279733), (60e-6, 0.968202, 0.031738)),
        ("exponential_lse", "equal", (0.094822, 0.519697, 0.385482), (39e-6, 0.953110, 0.046851)),
        ("ordered", "free", FREQUENCIES, (0.000147, 0.956341, 0.043512)),
    ],
)
def test_posterior_matches_worked_example(prior, positions, expected_prior, posterior):
    model = OrdinalLDA(prior, positions).fit(X, Y)
    assert_allclose(model.priors_, expected_prior, atol=1e-6)
    assert_allclose(model.predict_proba([[4.5, 3]])[0], posterior, atol=1e-6)


@pytest.mark.parametrize(
    ("positions", "middle_position", "intercept", "slope", "separation"),
    [
        ("equal", 2, (-33 / 13, -19 / 39), (40 / 13, 64 / 39), 5632 / 507),
        ("free", 1.857779, (-2.366836, -0.301731), (3.073291, 1.593756), 12.472607),
    ],
)
def test_class_means_match_worked_example(positions, middle_position, intercept, slope, separation):
    model = OrdinalLDA(positions=positions).fit(X, Y)
    assert_allclose(model.positions_, [1, middle_position, 3], atol=1e-6)
    assert_allclose(model.means_, intercept + np.outer(model.positions_, slope), atol=3e-6)
    assert_allclose(
        model.transform([intercept, np.add(intercept, slope)])[:, 0], [0, separation], atol=1e-5
    )


@pytest.mark.parametrize(
    ("counts", "peaks", "parabola", "log_concave"),
    [
        (
            (93, 280, 403, 197, 27),
            (2.785, 2.784064, 2.768063),
            (0.094, 0.296, 0.349, 0.253, 0.008),
            (0.093, 0.280, 0.403, 0.197, 0.027),
        ),
        (
            (80, 15, 5),
            (1.25, 0.904843, 0.726306),
            (2 / 3, 1 / 3, 0),
            (0.788218, 0.173564, 0.038218),
        ),
        (
            (40, 5, 5, 5, 45),
            (3.1, 3.100440, 4.884658),
            (0.18, 0.19, 0.20, 0.21, 0.22),
            (0.180495, 0.189760, 0.199500, 0.209740, 0.220505),
        ),
        (
            (1, 1, 20, 1, 1),
            (3, 3, 3),
            (0, 0.3, 0.4, 0.3, 0),
            (0.012761, 0.099479, 0.775521, 0.099479, 0.012761),
        ),
    ],
)
def test_priors_match_worked_examples(counts, peaks, parabola, log_concave):
    frequencies = compute_frequencies(*counts)
    equal_positions = np.arange(1.0, len(counts) + 1)
    for method, peak in zip(["mean", "mle", "lse"], peaks, strict=True):
        log_prior = priors.fit_exponential_prior(frequencies, method)
        assert (log_prior[1] - log_prior[0] + 3) / 2 == pytest.approx(peak, abs=1e-6)
    assert_allclose(np.exp(priors.fit_quadratic_prior(frequencies, 0)), parabola, atol=1e-12)
    assert_allclose(
        np.exp(priors.fit_ordered_prior(frequencies, equal_positions, 0)), log_concave, atol=1e-6
    )


def test_min_prior_and_ordering_constraints():
    floored = np.exp(priors.fit_quadratic_prior(compute_frequencies(80, 15, 5), 0.005))
    assert_allclose(floored, (0.661667, 0.333333, 0.005), atol=1e-6)
    for middle_position, expected in {
        2: (0.383652, 0.232697, 0.383652),
        1.5: (0.340673, 0.245769, 0.413558),
    }.items():
        log_prior = priors.fit_ordered_prior(
            compute_frequencies(45, 10, 45), np.array([1.0, middle_position, 3]), 1
        )
        assert_allclose(np.exp(log_prior), expected, atol=1e-6)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.lists(st.sampled_from([1, 3, 50, 10**4, 10**6]), min_size=3, max_size=12), st.floats(0, 5)
)
def test_ordered_prior_maximizes_constrained_likelihood(counts, separation):
    frequencies = compute_frequencies(*counts)
    positions = np.linspace(1, 2, len(counts)) ** 3
    hinge_basis = np.vstack([-positions, np.maximum(positions - positions[1:-1, None], 0)])

    def compute_loss(coefficients):
        log_prior = log_softmax(separation * positions**2 / 2 - coefficients @ hinge_basis)
        return -frequencies @ log_prior, hinge_basis @ (frequencies - np.exp(log_prior))

    bounds = [(None, None)] + [(0, None)] * (len(positions) - 2)
    reference = minimize(
        compute_loss, np.zeros(len(hinge_basis)), jac=True, bounds=bounds, tol=1e-14
    )
    log_prior = priors.fit_ordered_prior(frequencies, positions, separation)
    assert -frequencies @ log_prior <= reference.fun + 1e-9
    assert (np.diff(priors.compute_thresholds(log_prior, positions, separation)) > -1e-9).all()


@pytest.mark.filterwarnings("ignore:.*too few")
@settings(derandomize=True, deadline=None, max_examples=200)
@given(class_counts, st.integers(1, 6), st.floats(0, 3), st.sampled_from(UNIMODAL_OPTIONS))
def test_guaranteed_models_are_unimodal(counts, n_features, signal, options):
    features, y = simulate_classes(counts, n_features, signal)
    model = OrdinalLDA(*options).fit(features, y)
    test_points = (
        np.random.default_rng(1).normal(size=(400, n_features))
        * np.geomspace(0.1, 1e3, 400)[:, None]
    )
    assert model.unimodal_
    assert (model.priors_ > 0).all()
    assert not is_multimodal(model.predict_log_proba(np.vstack([features, test_points])))


@pytest.mark.parametrize("seed", range(8))
def test_unimodality_and_skipped_classes_match_grid_search(seed):
    model = OrdinalLDA("frequency", "equal").fit(
        *simulate_classes([60, 5 + 8 * seed, 60, 40], 1, 1, seed)
    )
    grid = np.linspace(-300, 300, 60_000)[:, None]
    assert model.unimodal_ != is_multimodal(model.predict_log_proba(grid))
    assert set(model.skipped_classes_) == set(range(4)) - set(model.predict(grid))


def test_posterior_is_bayes_rule_for_the_regression_on_positions():
    features, y = simulate_classes([3000, 200, 5000, 900])
    model = OrdinalLDA().fit(features, y)
    design = np.column_stack([np.ones(len(y)), model.positions_[y]])
    intercept, slope = coefficients = np.linalg.lstsq(design, features)[0]
    covariance = np.cov((features - design @ coefficients).T, bias=True)
    log_densities = [
        multivariate_normal(intercept + slope * position, covariance).logpdf(features)
        for position in model.positions_
    ]
    expected = softmax(np.transpose(log_densities) + np.log(model.priors_), axis=1)
    assert_allclose(model.predict_proba(features), expected, atol=1e-10)
    assert_allclose(model.proba_at(model.transform(features)), expected, atol=1e-10)
    n_thresholds_exceeded = (model.transform(features) > model.thresholds_).sum(axis=1)
    assert_array_equal(model.predict(features), n_thresholds_exceeded)
    median = model.set_params(decision="median").predict(features)
    assert_array_equal(median, (expected.cumsum(axis=1) < 0.5).sum(axis=1))


def test_unconstrained_is_ordinary_lda():
    features, y = simulate_classes([500, 300, 700])
    model, reference = OrdinalLDA("frequency", "unconstrained"), LinearDiscriminantAnalysis()
    actual, expected = (
        estimator.fit(features, y).predict_proba(features) for estimator in (model, reference)
    )
    assert_allclose(actual, expected, atol=1e-3)
    assert model.thresholds_ is None
    assert not model.unimodal_


@pytest.mark.parametrize(("scale", "shift"), [(1e-9, 0), (1, 1e9), ([1e9, 1e-9], 0)])
def test_invariant_to_units(scale, shift):
    rescaled = X * scale + shift
    expected = OrdinalLDA().fit(X, Y).predict_proba(X)
    assert_allclose(OrdinalLDA().fit(rescaled, Y).predict_proba(rescaled), expected, atol=1e-6)


def test_constant_and_collinear_features_change_nothing():
    augmented = np.column_stack([X, np.full(8, 0.1), X @ [0.3, 0.7]])
    with pytest.warns(UserWarning, match="collinear"):
        model = OrdinalLDA().fit(augmented, Y)
    assert_allclose(
        model.predict_proba(augmented), OrdinalLDA().fit(X, Y).predict_proba(X), atol=1e-9
    )


def test_without_information_the_posterior_is_the_prior():
    model = OrdinalLDA().fit(np.ones((8, 2)), Y)
    assert_allclose(model.predict_proba([[5, 5]])[0], FREQUENCIES)


def test_a_feature_that_separates_the_classes_exactly_is_used():
    features = np.column_stack([np.random.default_rng(0).normal(size=8), Y])
    with pytest.warns(UserWarning, match="constant within every class"):
        assert OrdinalLDA().fit(features, Y).score(features, Y) == 1


def test_more_features_than_rows():
    features, y = simulate_classes([50, 50, 50], n_features=60, signal=0.7)
    with pytest.warns(UserWarning, match="too few"):
        model = OrdinalLDA().fit(features[::5], y[::5])
    assert model.score(features, y) > 0.9


def test_class_order_comes_from_numbers_categories_or_a_list():
    named_labels = np.array(CLASS_NAMES)[Y - 1]
    expected = OrdinalLDA().fit(X, Y).predict_proba(X)
    for classes, y, order in [
        (CLASS_NAMES, named_labels, CLASS_NAMES),
        (None, pd.Series(pd.Categorical(named_labels, CLASS_NAMES, ordered=True)), CLASS_NAMES),
        (None, np.array([0, 0.5, 30])[Y - 1], [0, 0.5, 30]),
        ([3, 2, 1], 4 - Y, [3, 2, 1]),
    ]:
        model = OrdinalLDA(classes=classes).fit(X, y)
        assert model.classes_.tolist() == order
        assert_allclose(model.predict_proba(X), expected)
        assert_array_equal(model.predict(X), y)


def test_zero_prior_or_multimodal_posterior_warns():
    y = np.repeat([0, 1, 2], [2, 2, 98])
    with pytest.warns(UserWarning, match="Class 2 has prior 0"):
        model = OrdinalLDA("quadratic", "equal", min_prior=0).fit(*simulate_classes([80, 15, 5]))
    assert 2 in model.skipped_classes_
    with pytest.warns(UserWarning, match="multimodal"):
        OrdinalLDA("exponential_mle").fit(np.resize([-9, 9], (102, 1)) + (y > 0)[:, None], y)


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({}, np.array(CLASS_NAMES)[Y - 1], "no known order"),
        ({}, pd.Categorical(np.array(CLASS_NAMES)[Y - 1]), "no known order"),
        ({}, np.where(Y == 3, np.nan, Y), "row 5"),
        ({}, Y[:5], "8 rows but y has 5"),
        ({}, np.ones(8), "one class"),
        ({}, np.linspace(0, 1, 8), "continuous"),
        ({"classes": [1, 2, 3, 4]}, Y, "No row belongs to class 4"),
        ({"classes": [1, 2]}, Y, "include 3"),
        ({"classes": [1, 2, 2, 3]}, Y, "twice"),
        ({"prior": "pearson"}, Y, "Choose from"),
        ({"positions": "unconstrained"}, Y, "prior='frequency'"),
        ({"prior": "quadratic", "min_prior": 0.5}, Y, "min_prior"),
    ],
)
def test_invalid_input_raises(options, y, message):
    with pytest.raises(InputError, match=message):
        OrdinalLDA(**options).fit(X, y)


@pytest.mark.filterwarnings("ignore")
def test_check_estimator():
    expected_failures = {"check_classifiers_classes": "Text labels are never sorted silently."}
    results = check_estimator(OrdinalLDA(), expected_failed_checks=expected_failures)
    assert {result["check_name"] for result in results if result["status"] == "xfail"} == set(
        expected_failures
    )
