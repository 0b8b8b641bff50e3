"""Covariates add their own parameters, and change nothing else about a model."""

import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import longclust as lc
from longclust.models.specification import CHOICES

pytestmark = pytest.mark.usefixtures("single_subsample")


@pytest.mark.parametrize("correlation", CHOICES["correlation"])
def test_a_predictor_adds_only_its_own_parameter(make_study, correlation):
    data, model = make_study(), {"means": "polynomial", "correlation": correlation, "n_init": 2}
    model |= {"factors": (1, 2)} if correlation == "factor" else {}
    model |= {"means": "piecewise", "knots": [2]} if correlation == "piecewise_growth" else {}
    plain, extended = (lc.cluster(data, 2, **model, predictors=x) for x in ((), "score"))
    assert extended.specification == plain.specification
    assert extended.models[2].n_parameters == plain.models[2].n_parameters + 1
    assert extended.log_likelihood > plain.log_likelihood


@pytest.mark.parametrize(
    ("means", "formula", "design"),
    [
        ("free", "C(time)", {}),
        ("free", "C(time)", {"missing_share": 0.2}),
        ("smooth", "time", {"is_irregular": True}),
    ],
)
def test_adjustment_equals_statsmodels(make_study, means, formula, design):
    data = make_study(**design)
    model = {"means": means, "correlation": "exchangeable", "adjust": ["age", "dose"]}
    if means == "smooth":
        model |= {"means": "polynomial", "degree": 1, "scales": "free"}
    result = lc.cluster(data, 1, **model)
    table = lc.to_long(data).dropna()
    peer = smf.mixedlm(f"y1 ~ {formula} + age + dose", table, groups=table["subject"]).fit(
        reml=False
    )
    assert result.models[1].normal_outcome is not None
    assert result.log_likelihood == pytest.approx(peer.llf, abs=0.01)
    effects = result.parameters.query("part == 'adjust'")
    assert_allclose(effects["estimate"], peer.params[["age", "dose"]], atol=2e-3)


def test_a_profile_takes_only_covariates_that_vary_within_a_subject(make_study):
    data = make_study()
    result = lc.cluster(data, 2, profile="centered", adjust="dose", predictors="score")
    assert result.parameters.query("part == 'adjust'")["estimate"].item() == pytest.approx(
        0.5, abs=0.15
    )
    with pytest.raises(lc.InputError, match="age is constant within a subject"):
        lc.cluster(data, 2, profile="centered", adjust="age")


def test_wild_cells_are_screened_with_covariates(make_study):
    data = make_study()
    data[3, 2] = 900
    assert lc.cluster(data, 2, predictors="score").wild_cells["value"].tolist() == [900]
    assert lc.cluster(data, 2, predictors="score", screen=False).wild_cells.empty
