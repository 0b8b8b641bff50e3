import numpy as np
import pytest

import longclust as lc


@pytest.fixture(scope="module")
def result():
    data = lc.simulate([30, 20, 10], means=[10, 20, 0], time=range(4))
    return lc.cluster(data.assign_attrs(time_name="week"), [2, 3], method="kmeans").select(3)


def test_order_permutes_labels_means_and_names(result):
    labelled = lc.label(result, ["low", "middle", "high"], order="rising")
    assert labelled.sizes.values.tolist() == [10, 30, 20]
    np.testing.assert_allclose(labelled.means.mean(["time", "variable"]), [0, 10, 20], atol=2)
    assert (labelled.labels.values == np.array(["middle", "high", "low"])[result.labels]).all()


def test_numbers_follow_the_new_order_at_every_k(result):
    labelled = lc.label(result, {"2": "rare"}, order=["2", "0", "1"], number_from=1)
    assert labelled.names == ("rare", 2, 3) and labelled.select(2).names == (1, 2)
    assert labelled.sizes.values.tolist() == [10, 30, 20]


def test_labels_apply_to_the_descriptive_split():
    result = lc.cluster(lc.simulate(80, means=[0], time=range(5)), range(1, 3))
    labelled = lc.label(result, ["a", "b"])
    assert labelled.k == 1 and set(labelled.to_dataframe()["descriptive_cluster"]) == {"a", "b"}


def test_axis_titles_reach_figures_and_saved_files(result, tmp_path):
    lc.save(lc.label(result, axes={"y1": "Pain", "week": "Week"}), tmp_path / "r.nc", data=False)
    ax = lc.plot.means(lc.load(tmp_path / "r.nc"))
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Week", "Pain")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"names": ["a", "b"]}, "3 cluster"),
        ({"names": ["a", "a", "b"]}, "name of its own"),
        ({"names": {7: "a"}}, "no cluster 7"),
        ({"order": [0, 0, 1]}, "once"),
        ({"order": "up"}, "rising"),
        ({"axes": {"pain": "Pain"}}, "not for pain"),
    ],
)
def test_invalid_arguments_raise(result, arguments, message):
    with pytest.raises(lc.InputError, match=message):
        lc.label(result, **arguments)
