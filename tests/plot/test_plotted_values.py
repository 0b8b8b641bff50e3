"""The plotted values equal those in the result."""

import numpy as np
import pytest
from matplotlib.collections import LineCollection, PolyCollection
from scipy import stats

import longclust as lc
from longclust.results.summary import find_preferred_ks

pytestmark = pytest.mark.filterwarnings("error")


def get_y_values(ax):
    return np.array([line.get_ydata() for line in ax.lines if line.get_gid() != "observed"])


def get_subject_curves(ax):
    (collection,) = (c for c in ax.collections if isinstance(c, LineCollection))
    return [path.vertices for path in collection.get_paths()]


def get_count_table(ax, k):
    texts = [text.get_text() for text in ax.texts if text.get_gid() == "count"]
    return np.reshape([int(text.replace(",", "")) for text in texts], (k, -1))


def compute_area(path):
    x, y = path.vertices.T
    return abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2


def test_means_use_time_values_and_tabulate_counts(result):
    ax = lc.plot.means(result)
    np.testing.assert_array_equal(get_y_values(ax), result.means[..., 0])
    np.testing.assert_array_equal(ax.lines[0].get_xdata(), [0, 1, 2, 4, 7, 10])
    expected = [result.data[result.labels == j].count("subject")[:, 0] for j in range(4)]
    np.testing.assert_array_equal(get_count_table(ax, 4), expected)
    assert len(get_subject_curves(ax)) == 71


def test_bands_are_t_intervals(result):
    ax = lc.plot.means(result)
    band = next(c for c in ax.collections if isinstance(c, PolyCollection)).get_paths()[0].vertices
    error = result.by_cluster("standard_errors")[0, 2, 0]
    expected = stats.t.interval(0.95, result.sizes[0] - 1, result.means[0, 2, 0], error)
    np.testing.assert_allclose(np.unique(band[band[:, 0] == 2, 1]), expected)


def test_subjects_bands_and_counts_can_be_disabled(result):
    ax = lc.plot.means(result, subjects=False, observed=False, bands=False, counts=False)
    assert (len(ax.lines), len(ax.collections), len(ax.texts)) == (4, 0, 0)


def test_each_variable_has_a_panel(fuzzy_result):
    for ax, name in zip(lc.plot.means(fuzzy_result), ["pain", "function"], strict=True):
        assert ax.get_ylabel() == name
        np.testing.assert_array_equal(get_y_values(ax), fuzzy_result.means.sel(variable=name))
    assert lc.plot.means(fuzzy_result, variables="function").get_ylabel() == "function"


def test_a_profile_shows_raw_and_profiled_means(markup_result):
    raw, profiled = lc.plot.means(markup_result)
    np.testing.assert_array_equal(get_y_values(raw), markup_result.means[..., 0])
    np.testing.assert_array_equal(
        get_y_values(profiled), markup_result.by_cluster("profile_means")[..., 0]
    )
    assert "centered" in profiled.get_ylabel()
    assert raw.get_xticklabels()[0].get_text() == "2020-01-15"


def test_single_population_shows_a_labelled_descriptive_split(single_population_result):
    ax = lc.plot.means(single_population_result)
    assert single_population_result.k == 1
    np.testing.assert_array_equal(
        get_y_values(ax), single_population_result.descriptive.means[..., 0]
    )
    assert "Descriptive split" in ax.figure.legends[0].get_title().get_text()
    assert (
        "Descriptive split"
        in lc.plot.trajectories(single_population_result)[0].figure.get_suptitle()
    )


def test_colours_follow_renamed_clusters(result):
    before, after = lc.plot.means(result), lc.plot.means(result.rename({0: 3, 3: 0, 1: "up"}))
    assert [a.get_color() for a in before.lines] == [b.get_color() for b in after.lines]
    legend = after.figure.legends[0]
    names = [text.get_text().split(" (")[0] for text in legend.texts]
    assert names == ["Cluster 3", "up", "Cluster 2", "Cluster 0"]
    assert [h.get_color() for h in legend.legend_handles] == [
        b.get_color() for b in after.lines[:4]
    ]


def test_twenty_clusters_have_twenty_colours_and_one_row_of_counts(k20_result):
    ax = lc.plot.means(k20_result)
    assert len({line.get_color() for line in ax.lines}) == 20
    assert (get_count_table(ax, 1) == 160).all()


def test_irregular_times_count_every_observation_once(irregular_result):
    ax = lc.plot.means(irregular_result)
    expected = [int(irregular_result.data[irregular_result.labels == j].count()) for j in range(2)]
    assert get_count_table(ax, 2).sum(axis=1).tolist() == expected
    days = (irregular_result.data["observed_at"][0, 0] - np.datetime64("1970")) / np.timedelta64(
        1, "D"
    )
    assert get_subject_curves(ax)[0][0, 0] == pytest.approx(days)


def test_visit_names_label_the_axis():
    data = lc.as_trajectories(np.eye(3), time=["Week 0", "Week 2", "Week 8"])
    ax = lc.plot.trajectories(data)
    assert [t.get_text() for t in ax.get_xticklabels()] == ["Week 0", "Week 2", "Week 8"]
    np.testing.assert_array_equal([curve[:, 1] for curve in get_subject_curves(ax)], np.eye(3))


def test_trajectories_are_grouped_by_cluster(result):
    for j, ax in enumerate(lc.plot.trajectories(result)):
        members = result.data[result.labels == j].values[..., 0]
        for curve, values in zip(get_subject_curves(ax), members, strict=True):
            np.testing.assert_array_equal(curve[:, 1], values[~np.isnan(values)])


def test_unassigned_subjects_with_values_get_a_panel(incomplete_data):
    result = lc.cluster(incomplete_data, 2, min_visits=5)
    title = lc.plot.trajectories(result)[-1].get_title("left")
    assert title == f"Unassigned\nn = {len(result.unassigned)}"


def test_large_data_are_sampled_without_loading_them():
    callbacks = pytest.importorskip("dask.callbacks")
    row_counts = []
    result = lc.cluster(lc.simulate(500, time=range(4)).chunk(subject=500), 2, correlation=None)

    def record_row_count(key, value, *state):
        if isinstance(value, np.ndarray) and value.ndim == 3:
            row_counts.append(len(value))

    with callbacks.Callback(posttask=record_row_count):
        axes = lc.plot.trajectories(result, most=50)
    assert [len(get_subject_curves(ax)) for ax in axes] == [50, 50]
    assert "100 of the 2,000" in axes[0].figure.get_supxlabel()
    assert 100 in row_counts and max(row_counts) <= 500


def test_means_by_k(result):
    for k, ax in enumerate(lc.plot.means_by_k(result), 1):
        np.testing.assert_array_equal(get_y_values(ax), result.select(k).means[..., 0])


def test_criteria_mark_their_best_k(result):
    best_ks = find_preferred_ks(result)
    for name, ax in zip(best_ks, lc.plot.criteria(result, names=list(best_ks)), strict=True):
        values, ring = ax.lines
        column = result.criteria[name]
        np.testing.assert_array_equal(values.get_ydata(), column.where(np.isfinite(column)))
        assert ring.get_xdata() == [best_ks[name]]


def test_correlation_has_fitted_below_and_observed_above():
    data = lc.simulate(25, time=range(5), autocorrelation=0.5)
    result = lc.cluster(data, 2, correlation="ar1", method="kmeans")
    matrix = lc.plot.correlation(result)[0].images[0].get_array()
    residuals = data.values[..., 0] - result.means.values[result.labels.values, :, 0]
    lower, upper = np.tril_indices(5, -1), np.triu_indices(5, 1)
    fitted = result.correlation.correlation.to_numpy()
    np.testing.assert_allclose(matrix[lower], fitted[lower])
    np.testing.assert_allclose(matrix[upper], np.corrcoef(residuals.T)[upper])
    fitted_only = lc.plot.correlation(result.correlation)[0].images[0].get_array()
    np.testing.assert_allclose(fitted_only[upper], fitted[upper])


def test_centred_profiles_with_dropout_agree_with_their_fit():
    data = lc.simulate(300, means=[lambda t: t], time=range(6), dropout=0.1)
    result = lc.cluster(data, 1, profile="centered", correlation="independence")
    matrix = lc.plot.correlation(result)[0].images[0].get_array()
    np.testing.assert_allclose(matrix[np.tril_indices(6, -1)], -1 / 5)
    assert matrix[np.triu_indices(6, 1)].mean() == pytest.approx(-1 / 5, abs=0.05)


def test_missingness(result):
    observed, followed = lc.plot.missingness(result)
    for j in range(4):
        is_observed = result.data[result.labels == j].notnull().values[..., 0]
        is_followed = np.logical_or.accumulate(is_observed[:, ::-1], axis=1)[:, ::-1]
        np.testing.assert_allclose(get_y_values(observed)[j], is_observed.mean(axis=0))
        np.testing.assert_allclose(get_y_values(followed)[j], is_followed.mean(axis=0))


def test_probability_areas_are_the_mean_probabilities(result):
    for j, stack in enumerate(lc.plot.probabilities(result).collections):
        areas = np.array([compute_area(path) for path in stack.get_paths()])
        expected = result.probabilities[result.labels == j].mean("subject").values
        np.testing.assert_allclose(
            areas / areas.sum(), [expected[j], *np.delete(expected, j)], atol=1e-9
        )


def test_fuzzy_results_are_labelled_as_memberships(fuzzy_result):
    assert lc.plot.probabilities(fuzzy_result).get_ylabel() == "Membership"


def test_flow_ribbons_match_the_contingency_table(fuzzy_result):
    ax = lc.plot.flow(fuzzy_result)
    widths = [abs(p.vertices[0, 1] - p.vertices[-2, 1]) for p in ax.collections[0].get_paths()]
    transition_counts = np.unique(
        fuzzy_result.select(2).labels * 3 + fuzzy_result.labels, return_counts=True
    )[1]
    np.testing.assert_allclose(np.sort(widths) * 240, np.sort(transition_counts))
    sizes = [*fuzzy_result.select(2).sizes.values, *fuzzy_result.sizes.values]
    np.testing.assert_allclose([bar.get_height() * 240 for bar in ax.patches], sizes)


def test_joint_paths(fuzzy_result):
    ax = lc.plot.joint(fuzzy_result, variables=["function", "pain"])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("function", "pain")
    np.testing.assert_array_equal(
        [p.get_xydata() for p in ax.lines[::2]], fuzzy_result.means[..., ::-1]
    )


def test_separation_counts_each_pairs_members_once(result):
    pairs = result.separation[["cluster", "neighbour"]].drop_duplicates().to_numpy()
    for pair, ax in zip(pairs, lc.plot.separation(result), strict=True):
        stacks = [patch.get_data() for patch in ax.patches[:2]]
        bar_totals = [(stack.values - stack.baseline).sum() for stack in stacks]
        rows = result.separation.query("cluster == @pair[0] and neighbour == @pair[1]").dropna()
        labels = result.labels.sel(subject=rows["subject"].to_numpy())
        assert bar_totals == [int((labels == name).sum()) for name in pair]
