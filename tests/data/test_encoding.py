import numpy as np
import pytest

import longclust as lc
from longclust.data.encoding import ColumnEncoder

N_SUBJECTS, TIMES = 40, np.array([2001.0, 2002, 2004, 2007])


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(N_SUBJECTS, 4))
    values[0, 3] = np.nan
    dose = rng.normal(size=(N_SUBJECTS, 4))
    dose[0, 3] = np.nan
    return lc.as_trajectories(values, time=TIMES).assign_coords(
        age=("subject", rng.normal(60, 9, N_SUBJECTS)),
        drug=("subject", rng.integers(2, size=N_SUBJECTS)),
        site=("subject", np.array(["b", "a", "c", "a"] * 10, object)),
        dose=(("subject", "time"), dose),
        w=("subject", rng.uniform(1, 9, N_SUBJECTS)),
        end=("subject", rng.uniform(2008, 2020, N_SUBJECTS)),
        dead=("subject", np.arange(N_SUBJECTS) % 3),
    )


def replace_value(data, name, index, value):
    values = data[name].values.astype(object if isinstance(value, str) else float)
    values[index] = value
    return data.assign_coords({name: (data[name].dims, values)})


def test_coefficients_are_recovered_in_raw_units(data):
    encoder = ColumnEncoder.from_data(data, adjust=["age", "site", "dose", "drug", "drug:time"])
    assert encoder.adjust.column_names == ["age", "site[b]", "site[c]", "dose", "drug", "drug:time"]
    is_observed = data.notnull().values[..., 0]
    columns = encoder.encode_columns(data)["adjust"][is_observed]
    np.testing.assert_allclose(columns.T @ columns / is_observed.sum(), np.eye(6), atol=1e-9)
    y = 3 + 0.5 * data.age + 2 * (data.site == "c") - data.dose + data.drug * (4 + data.time / 8)
    coefficients = np.linalg.lstsq(
        np.column_stack([np.ones(len(columns)), columns]), y.values[is_observed]
    )[0]
    effects, shift = encoder.adjust.unwhiten_coefficients(coefficients[1:])
    np.testing.assert_allclose(
        [coefficients[0] + shift, *effects], [3, 0.5, 0, 2, -1, 4, 1 / 8], atol=1e-7
    )
    averages = encoder.adjust.reference_values
    expected_means = (
        3
        + averages["age"] / 2
        + 2 * averages["site[c]"]
        - averages["dose"]
        + averages["drug"] * (4 + TIMES / 8)
    )
    np.testing.assert_allclose(
        coefficients[0] + encoder.adjust.build_reference_matrix(TIMES) @ coefficients[1:],
        expected_means,
    )


def test_codes_are_numbers_with_a_note_unless_marked_as_categories(data):
    assert "'C(dead)'" in ColumnEncoder.from_data(data, predictors="dead").notes[0]
    encoder = ColumnEncoder.from_data(data, predictors="C(dead)")
    assert encoder.predictors.column_names == ["dead[1]", "dead[2]"] and not encoder.notes


def test_new_subjects_use_the_fitted_encoding_without_weight_or_event(data):
    event = lc.Event("end", "dead", adjust="age")
    encoder = ColumnEncoder.from_data(
        data, predictors="site", weights="w", sampling_unit="site", event=event
    )
    columns = encoder.encode_columns(data)
    assert columns["weight"].mean() == pytest.approx(1)
    new_columns = encoder.encode_columns(
        data[[2]].drop_vars(["w", "end", "dead", "age"]), is_new=True
    )
    assert list(new_columns) == ["predictors"]
    np.testing.assert_allclose(new_columns["predictors"], columns["predictors"][[2]])
    partial_columns = encoder.encode_columns(
        replace_value(replace_value(data, "end", 1, np.nan), "dead", 1, np.nan), is_new=True
    )
    assert not partial_columns["event"][1].any()
    np.testing.assert_array_equal(partial_columns["event"][2:], columns["event"][2:])
    with pytest.raises(lc.InputError, match="site is 'z' for subject 5"):
        encoder.encode_columns(replace_value(data, "site", 5, "z"), is_new=True)


@pytest.mark.parametrize(
    ("options", "change", "message"),
    [
        ({"adjust": "age"}, ("age", 3, np.nan), "age is missing or infinite for subject 3\\."),
        ({"adjust": "dose"}, ("dose", (3, 1), np.nan), "subject 3 at time 2002"),
        ({"predictors": "age"}, ("age", slice(None), 5), "age is the same for all"),
        ({"predictors": "age"}, ("age", 3, "n/a"), "looks like a number.*'n/a'"),
        ({"predictors": "dose"}, None, "changes over time"),
        ({"adjust": "height"}, None, "no column 'height'"),
        (
            {"adjust": ["site", "age", "drug"]},
            ("drug", slice(None), np.arange(N_SUBJECTS) % 2),
            "drug is collinear with site",
        ),
        ({"adjust": "age", "adjust_by_cluster": "age"}, None, "age is collinear with age"),
        ({"adjust": "dose"}, ("dose", slice(None), 2 * TIMES), "collinear with time"),
        ({"adjust": "dose", "degree": None}, ("dose", slice(None), [0, 1, 0, 1]), "with time"),
        ({"weights": "w"}, ("w", 7, -1), "negative for subject 7"),
        ({"exposure": "w"}, ("w", 7, -1), "negative for subject 7"),
        ({"sampling_unit": "drug"}, ("drug", 7, np.nan), "missing for subject 7"),
    ],
)
def test_invalid_columns_raise(data, options, change, message):
    data = replace_value(data, *change) if change else data
    with pytest.raises(lc.InputError, match=message):
        ColumnEncoder.from_data(data, **options).encode_columns(data)
