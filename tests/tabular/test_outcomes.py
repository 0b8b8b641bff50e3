import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import longclust as lc
from longclust.data.array import get_bounds, get_categories

nan = np.nan
FREQUENCIES = ["never", "sometimes", "often"]


def read_long(y, **options):
    frame = pd.DataFrame({"id": [1, 1, 2, 2], "t": [0, 1] * 2, "age": [30, 30, 41, 41], "y": y})
    return lc.from_long(frame, subject="id", time="t", **options)


def read_wide(y, **options):
    y = pd.Series(y)
    return lc.from_wide(pd.DataFrame({"y0": y[::2].array, "y1": y[1::2].array}), **options)


@pytest.mark.parametrize("read_table", [read_long, read_wide])
@pytest.mark.parametrize(
    ("y", "levels", "codes"),
    [
        (["Yes", "No", "y", "NA"], ["No", "Yes"], [1, 0, 1, nan]),
        (["yes", "no", "yes", "no"], ["no", "yes"], [1, 0, 1, 0]),
        ([True, False, False, True], ["False", "True"], [1, 0, 0, 1]),
        ([True, False, None, True], ["False", "True"], [1, 0, nan, 1]),
        (pd.array([True, False, None, True]), ["False", "True"], [1, 0, nan, 1]),
        (
            pd.Categorical(["often", "never", None, "often"], FREQUENCIES, True),
            FREQUENCIES,
            [2, 0, nan, 2],
        ),
    ],
)
def test_answers_are_coded_in_order(read_table, y, levels, codes):
    data = read_table(y)
    assert_array_equal(data.values.ravel(), codes)
    assert json.loads(data.attrs["categories"]) == get_categories(data) == {"y": levels}


@pytest.mark.parametrize("read_table", [read_long, read_wide])
def test_unordered_words_require_categories(read_table):
    y = ["often", "never", "sometimes", "Never"]
    with pytest.raises(lc.InputError, match=r"categories=\{'y': \['often', .*\]\}"):
        read_table(y, variables="y")
    for category_option in (FREQUENCIES, {"Y": FREQUENCIES}):
        assert read_table(y, variables="y", categories=category_option).values.ravel().tolist() == [
            2,
            0,
            1,
            0,
        ]
    with pytest.raises(lc.InputError, match=r"'often' in column .* not among"):
        read_table(y, variables="y", categories=FREQUENCIES[:2])
    binary = read_table(y, variables="y", missing="sometimes")
    assert "0 for 'never' and 1 for 'often'" in binary.attrs["notes"].replace("Never", "never")


@pytest.mark.parametrize("read_table", [read_long, read_wide])
def test_censored_values_require_bounds(read_table):
    y = ["<5", "12.5", "< 5", ">100"]
    with pytest.raises(lc.InputError, match=r"'<5' in column.*bounds=\{'y': \(5, 100\)\}"):
        read_table(y)
    with pytest.raises(lc.InputError, match="'>100'"):
        read_table(y, bounds=(5, None))
    data = read_table(y, bounds={"y": (5, 100)})
    assert data.values.ravel().tolist() == [5, 12.5, 5, 100]
    assert get_bounds(data) == {"y": (5, 100)}
    assert read_table(["<2", "3", "<5", "8"], bounds=(5, None)).values.ravel().tolist() == [
        5,
        5,
        5,
        8,
    ]


@pytest.mark.parametrize(
    "options", [{"bounds": (5, 1)}, {"bounds": 5}, {"bounds": {"z": (0, 1)}}, {"categories": "a"}]
)
def test_invalid_options_are_rejected(options):
    with pytest.raises(lc.InputError, match=f"{next(iter(options))}="):
        read_long([1, 2, 3, 4], **options)


def test_transformed_values_lose_their_categories():
    data = lc.as_trajectories(np.array([[True, False, True], [False, False, True]]))
    assert get_categories(data) == {"y1": ["False", "True"]}
    assert get_categories(lc.profile(data, "centered")) == {}
    data[1, 1] = nan
    assert get_categories(lc.impute(data, "locf")) == get_categories(data)
    assert get_categories(lc.impute(data, "linear")) == {}


def test_detection_limit_words_require_bounds():
    with pytest.raises(lc.InputError, match=r"'BLQ' in .* censored, not missing.*bounds="):
        read_long(["BLQ", "2", "3", "<LOD"])
    assert read_long(["BLQ", "2", "3", "<LOD"], bounds=(0.5, None)).sum() == 6


@pytest.mark.parametrize(
    ("y", "message"),
    [(["yes", "no", "-9", "no"], r"missing=\['-9'\]"), (["ill", "unknown"] * 2, "categories=")],
)
def test_nonresponse_is_not_coded_as_a_category(y, message):
    with pytest.raises(lc.InputError, match=message):
        read_long(y, variables="y")


def test_numeric_column_is_not_preferred_to_a_categorical_one():
    frame = pd.DataFrame({"id": 1, "t": [0, 1], "age": [30, 31], "ill": ["no", "yes"]})
    with pytest.raises(lc.InputError, match="age, ill"):
        lc.from_long(frame, subject="id", time="t")


def test_equally_long_spellings_are_labelled_alphabetically():
    data = read_long(["pos", "non", "oui", "neg"])
    assert get_categories(data) == {"y": ["neg", "oui"]}


def test_a_wide_text_outcome_is_named_in_the_error():
    with pytest.raises(lc.InputError, match="hold text: to read it, use variables='y'"):
        read_wide(["good", "poor", "poor", "good"])
