"""Files of stacked imputations."""

import numpy as np
import pandas as pd
import pytest

import longclust as lc

WIDE = pd.DataFrame({"id": [11, 12, 13], "y_0": [1.0, 2.0, 3.0], "y_1": [4.0, 6.0, 5.0]})
LONG = pd.wide_to_long(WIDE, "y", "id", "week", "_").reset_index()
AGES = {0: [30, 40, np.nan], 1: [30, 40, 51], 2: [30, 40, 52]}


def stack_copies(frame, name=".imp", row_name=".id", numbers=(0, 1, 2)):
    copies = [
        frame.assign(age=np.resize(AGES[i], len(frame)), **{name: i}).assign(
            **({row_name: np.arange(len(frame)) + 1} if row_name else {})
        )
        for i in numbers
    ]
    return pd.concat(copies)


def read_frame(tmp_path, frame, **options):
    frame.to_csv(tmp_path / "stacked.csv", index=False)
    return lc.read(tmp_path / "stacked.csv", **options)


@pytest.mark.parametrize(("frame", "time"), [(WIDE, None), (LONG, "week")])
@pytest.mark.parametrize(
    ("name", "row_name", "numbers"),
    [
        (".imp", ".id", (0, 1, 2)),
        (".imp", ".id", (1, 2)),
        ("_mi_m", "_mi_id", (0, 1, 2)),
        ("_Imputation_", None, (2, 1)),
        ("Imputation_", None, (0, 1, 2)),
    ],
)
def test_each_copy_is_read_alike(tmp_path, frame, time, name, row_name, numbers):
    stacked = stack_copies(frame, name, row_name, numbers)
    copies = read_frame(tmp_path, stacked, time=time, imputation=name)
    assert [x["age"].values.tolist() for x in copies] == [AGES[1], AGES[2]]
    for data in copies:
        assert set(data.coords) == {"subject", "time", "variable", "age"}
        assert data["subject"].values.tolist() == [11, 12, 13]
        assert data.values[..., 0].tolist() == [[1, 4], [2, 6], [3, 5]]
        assert ("before imputation" in data.attrs["notes"]) == (0 in numbers)
    assert read_frame(tmp_path, stacked, time=time, where={name: 2}).variable.equals(
        copies[1].variable
    )
    with pytest.raises(lc.InputError, match=f"imputation='{name}'"):
        read_frame(tmp_path, stacked, time=time, repeats="mean")


def test_row_numbers_are_the_ids_if_there_are_no_others(tmp_path):
    stacked = stack_copies(WIDE.drop(columns="id"))
    copies = read_frame(tmp_path, stacked, imputation=".imp", where=".imp!=1")
    assert [x["subject"].values.tolist() for x in copies] == [[1, 2, 3]]


@pytest.mark.parametrize(
    ("stacked", "options", "message"),
    [
        (stack_copies(WIDE).iloc[[0, 1, 2, 5, 8]], {}, "mi convert flong"),
        (stack_copies(WIDE), {"where": "age<52"}, "same subjects, but only one has 13"),
        (stack_copies(WIDE, numbers=[0]), {}, "no imputation"),
        (stack_copies(WIDE).assign(**{".imp": "first"}), {}, "must number the copies"),
        (WIDE.loc[[0] * 201].assign(**{".imp": range(1, 202)}), {}, "the limit is 200"),
    ],
)
def test_invalid_stacks_are_refused(tmp_path, stacked, options, message):
    with pytest.raises(lc.InputError, match=message):
        read_frame(tmp_path, stacked, imputation=".imp", **options)
