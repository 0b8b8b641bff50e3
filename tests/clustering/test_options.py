import json
from dataclasses import asdict

import numpy as np
import pytest

from longclust.errors import InputError
from longclust.search.options import Options


def test_options_are_normalized_and_round_trip_through_json():
    options = Options(
        family={"pain": "ordinal", "score": "censored"},
        bounds={"score": [0, np.inf]},
        degree=np.array([1, 2]),
        adjust="site",
        predictors=["age", "age"],
    )
    assert (options.degree, options.adjust, options.predictors) == ((1, 2), ("site",), ("age",))
    assert [options.get_value("family", name) for name in ("pain", "other")] == ["ordinal", "auto"]
    assert [options.get_value("bounds", name) for name in ("score", "pain")] == [(0.0, None), None]
    assert hash(options) == hash(
        Options(**json.loads(json.dumps(asdict(options))) | {"criteria": ()})
    )
    assert Options(bounds=(None, 30)).get_value("bounds", "any") == (None, 30.0)


@pytest.mark.parametrize(
    "settings",
    [
        {"family": "gamma"},
        {"family": {"y": "gamma"}},
        {"link": "log"},
        {"bounds": (3, 1)},
        {"bounds": 0},
        {"bounds": (0, float("nan"))},
        {"degree": []},
        {"degree": [1, -1]},
        {"degree": [1, 2], "means": "spline"},
        {"zero_degree": "linear"},
        {"adjust": [np.arange(3)]},
        {"weights": np.ones(3)},
        {"adjust": "a", "adjust_by_cluster": "a"},
        {"event": "death"},
    ],
)
def test_error_names_the_invalid_option(settings):
    with pytest.raises(InputError, match=next(iter(settings))):
        Options(**settings)


def test_means_and_correlation_fully_specify_a_model():
    assert Options(means="polynomial", correlation="growth").is_fully_specified
    assert Options(degree=[1, 2], correlation="independence").is_fully_specified
    assert not Options(means="polynomial").is_fully_specified
    assert not Options(correlation="growth").is_fully_specified
