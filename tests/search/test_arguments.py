"""Every model that the search can choose can be named, and fitted again."""

import numpy as np
import pytest

import longclust as lc

pytestmark = pytest.mark.usefixtures("single_subsample")


@pytest.mark.parametrize(
    ("transform", "design", "options"),
    [
        (None, {}, {}),
        (None, {"is_irregular": True}, {"adjust": "age"}),
        (None, {"n_variables": 2, "missing_share": 0.1}, {}),
        (None, {}, {"method": "kmeans"}),
        (None, {}, {"method": "fuzzy"}),
        (None, {}, {"correlation": None}),
        (None, {}, {"degree": [0, 1], "correlation": "exchangeable"}),
        (lambda y: np.exp(y / 3), {}, {"method": "mixture"}),
        (lambda y: y > 2, {}, {}),
        (lambda y: y.clip(0).round(), {}, {"family": "censored"}),
        (lambda y: np.exp(y / 3).round(), {}, {"family": "negative_binomial"}),
    ],
)
def test_the_arguments_give_the_same_fit(make_study, transform, design, options):
    data = make_study(**design)
    data = data.copy(data=transform(data.values).astype(float)) if transform else data
    result = lc.cluster(data, 2, n_init=6, **options)
    arguments = result.get_arguments()
    refit = lc.cluster(data, **arguments)
    assert "auto" not in arguments.values()
    assert refit.get_arguments() == arguments
    assert refit.models[2].n_parameters == result.models[2].n_parameters
    assert refit.log_likelihood == pytest.approx(result.log_likelihood, abs=0.3)


def test_a_continuum_can_be_named():
    rng = np.random.default_rng(0)
    values = 8 * np.tanh(np.arange(8) - rng.normal(3.5, 1, (80, 1))) + rng.normal(size=(80, 8))
    result = lc.cluster(values, 1)
    refit = lc.cluster(values, **result.get_arguments())
    assert refit.specification == result.specification
    assert result.specification.continuum > 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"family": "poisson", "correlation": "toeplitz"},
            "cannot be combined with correlation='toeplitz'",
        ),
        ({"predictors": "score", "method": "kmeans"}, "needs a likelihood"),
        ({"log_shift": {"pain": 0.1}}, "names 'pain'"),
        ({"degree": [1, 2], "correlation": "ar1"}, "Use correlation='exponential'"),
        ({"log_shift": 1.0}, "must be between"),
        ({"factors": (1, 2)}, "needs correlation='factor'"),
        ({"continuum": [1, 0, 0]}, "has 3 entries"),
    ],
)
def test_conflicting_arguments_are_named(make_study, options, message):
    with pytest.raises(lc.InputError, match=message):
        lc.cluster(make_study(), 2, **options)
