from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

import longclust as lc
from longclust.io.saved.disclosure import get_disclosure_notes

pytestmark = pytest.mark.usefixtures("single_subsample")

METHOD_OPTIONS = [
    {"correlation": None},
    {"method": "kmeans", "correlation": "ar1"},
    {"method": "mixture", "means": "free"},
    {"method": "mixture", "means": "polynomial", "correlation": "growth"},
    {"method": "fuzzy", "profile": "change"},
]


def simulate_study():
    means = [0, lambda t: 20 + 5 * t, lambda t: 60 - 6 * t]
    return lc.simulate([24, 20, 16], means=means, time=[0, 1, 3, 6], subject_sd=2, noise_sd=1) + 170


@pytest.fixture
def save_model_only(tmp_path):
    """Save a model-only file, expect a warning about withheld values, and return its bytes."""

    def save(result):
        with pytest.warns(UserWarning, match="withheld"):
            lc.save(result, tmp_path / "shared.nc", data=False)
        return (tmp_path / "shared.nc").read_bytes()

    return save


def test_no_id_covariate_or_note_is_in_the_file(data, tmp_path):
    data = data.assign_coords(
        subject=[f"patient{i}" for i in range(60)], town=("subject", ["Ulm-Ost"] * 60)
    )
    data = data.assign_attrs(notes="patient3 moved", contact="Ulm-Ost clinic")
    data["time"].attrs["remark"] = "patient4 was late"
    result = lc.cluster(data, 3, n_init=2)
    for with_data in (True, False):
        lc.save(result, tmp_path / "a.nc", data=with_data)
        content = (tmp_path / "a.nc").read_bytes()
        assert (b"patient" in content, b"Ulm-Ost" in content) == (with_data, with_data)
    values = data.values[~np.isnan(data.values)]
    assert not any(x.tobytes() in content or repr(float(x)).encode() in content for x in values)


def test_model_only_result_predicts_but_has_no_subjects(result, data, round_trip):
    model = round_trip(round_trip(result, data=False))
    xr.testing.assert_identical(model.predict(data), result.predict(data))
    xr.testing.assert_identical(model.means, result.means)
    assert model.criteria.equals(result.criteria)
    assert model.diagnostics.equals(result.diagnostics)
    with pytest.raises(lc.InputError, match="without its subjects"):
        model.to_dataframe()


def test_other_k_are_withheld_because_differences_reveal_subjects(result, data, round_trip):
    model = round_trip(result, data=False)
    assert model.select(4).means.isnull().all()
    with pytest.raises(lc.InputError, match="only k = 3"):
        model.select(4).predict(data)


def test_a_descriptive_split_is_kept(round_trip):
    data = lc.simulate(80, means=[0], time=range(4))
    fitted = lc.cluster(data, [1, 2], method="kmeans", n_init=2)
    result = replace(fitted, k=1, recommended_k=1, descriptive_k=2)
    predicted = round_trip(result, data=False).predict(data)
    assert "descriptive_cluster" in predicted
    xr.testing.assert_identical(predicted, result.predict(data))


def test_singleton_cluster_is_rejected(data, tmp_path):
    data = data.copy()
    data[0] = 200
    with pytest.raises(lc.InputError, match="1 subject"):
        lc.save(lc.cluster(data, 4, correlation=None), tmp_path / "a.nc", data=False)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("options", "others_attend"), list(zip(METHOD_OPTIONS, [1, 0, 1, 0, 1], strict=True))
)
def test_visit_with_one_member_is_suppressed(save_model_only, tmp_path, options, others_attend):
    files = []
    data = simulate_study()
    data[44 if others_attend else 0 :, 3] = np.nan
    for private_value in (195.5, 192.25):
        data[50, 3] = private_value
        result = (
            lc.cluster(data, 3, n_init=2, continuum=0, **options)
            .reorder([2, 0, 1])
            .rename({0: "falls"})
        )
        files.append(save_model_only(result))
    assert files[0] == files[1]
    model = lc.load(tmp_path / "shared.nc")
    assert get_disclosure_notes(model) == [model.notes[-2]]
    assert model.means.sel(cluster="falls", time=6).isnull().all()
    assert (
        model.predict(simulate_study())["labels"].values.tolist() == result.labels.values.tolist()
    )


@pytest.mark.parametrize(
    "options",
    [{}, {"method": "kmeans", "correlation": "exchangeable"}, METHOD_OPTIONS[2], METHOD_OPTIONS[4]],
)
def test_outlier_is_suppressed(save_model_only, options):
    files = []
    data = simulate_study()
    for private_value in (1750, 1790):
        data[5, 2] = private_value
        files.append(save_model_only(lc.cluster(data, 3, n_init=2, continuum=0, **options)))
    assert files[0] == files[1] and b"medians" not in files[0]


@pytest.mark.parametrize("method", ["kmeans", "mixture"])
def test_isolated_late_visits_are_suppressed(save_model_only, tmp_path, method):
    files = []
    values = np.pad(simulate_study().values[..., 0], ((0, 0), (0, 2)), constant_values=np.nan)
    times = np.array([0, 1, 3, 6, np.nan, np.nan]) + np.random.default_rng(0).random((60, 6)) / 5
    for private_value, last_time in ((171, 12), (168, 17)):
        values[5, 4:], times[5, 4:] = private_value, [9, last_time]
        files.append(
            save_model_only(
                lc.cluster(
                    lc.as_trajectories(values, time=times), 3, method=method, n_init=2, continuum=0
                )
            )
        )
    assert files[0] == files[1]
    assert lc.load(tmp_path / "shared.nc").means["time"].max() < 6.2


def test_only_incomplete_subject_is_suppressed(save_model_only):
    """Fitted means fill the gap and the grand mean does not, so they differ by that subject."""
    files = []
    data = simulate_study()
    data[5, 2] = np.nan
    for shift in (0, 1):
        data[5] += shift
        files.append(save_model_only(lc.cluster(data, 3, method="kmeans", n_init=2)))
    assert files[0] == files[1]


def test_suppression_for_descriptive_split_applies_to_one_cluster(save_model_only):
    files = []
    data = simulate_study()
    data[44:, 3] = np.nan
    for private_value in (195.5, 192.25):
        data[50, 3] = private_value
        fitted = lc.cluster(data, [1, 3], correlation=None, criterion="inertia")
        files.append(save_model_only(replace(fitted, k=1, recommended_k=1, descriptive_k=3)))
    assert files[0] == files[1]


def test_given_correlation_with_suppressed_values_is_rejected(tmp_path):
    data = simulate_study()
    data[5, 2] = 1750
    result = lc.cluster(data, 3, correlation=lc.estimate_correlation(data, "exchangeable"))
    with pytest.raises(lc.InputError, match="given correlation"):
        lc.save(result, tmp_path / "a.nc", data=False)


def add_survival_columns(data):
    rng = np.random.default_rng(0)
    years = 6 + rng.exponential(8 / (1 + data["group"].values))
    columns = {"years": years, "died": rng.random(60) < 0.8, "age": rng.normal(60, 9, 60)}
    return data.assign_coords({name: ("subject", x) for name, x in columns.items()})


@pytest.mark.parametrize("method", ["kmeans", "mixture"])
def test_risk_model_holds_no_subjects_or_event_times(tmp_path, method):
    data = add_survival_columns(simulate_study()).assign_coords(
        subject=[f"patient{i:02}" for i in range(60)]
    )
    result = lc.cluster(data, 3, method=method, n_init=2, continuum=0)
    survival = lc.survival(result, lc.Event("years", "died", adjust="age"), landmark=3)
    lc.save(survival, tmp_path / "a.nc", data=False)
    model = lc.load(tmp_path / "a.nc")
    content = (tmp_path / "a.nc").read_bytes()
    assert model.risk(data, 12).equals(survival.risk(data, 12))
    assert model.hazard_ratios.equals(survival.hazard_ratios) and "Hazard ratios" in str(model)
    private_values = np.r_[data["years"], data["age"]]
    assert not any(x.tobytes() in content or str(x)[:9].encode() in content for x in private_values)
    assert b"patient" not in content


def test_outlier_is_suppressed_in_risk_model(save_model_only):
    files = []
    data = add_survival_columns(simulate_study())
    for private_value in (1750, 1790):
        data[5, 2] = private_value
        result = lc.cluster(data, 3, method="mixture", n_init=2)
        files.append(save_model_only(lc.survival(result, lc.Event("years", "died"))))
    assert files[0] == files[1]


@pytest.mark.parametrize(("n_members", "is_rejected"), [(1, True), (2, True), (3, False)])
@pytest.mark.parametrize("rare_level", ["a", "z"])
def test_a_category_needs_three_subjects(tmp_path, n_members, is_rejected, rare_level):
    site = [rare_level] * n_members + (["m", "n"] * 30)[n_members:]
    result = lc.cluster(
        add_survival_columns(simulate_study()).assign_coords(site=("subject", site)),
        3,
        correlation=None,
    )
    survival = lc.survival(result, lc.Event("years", "died", adjust="site"))
    with pytest.raises(lc.InputError, match="effect of site") if is_rejected else nullcontext():
        lc.save(survival, tmp_path / "a.nc", data=False)
    assert (tmp_path / "a.nc").exists() != is_rejected


@pytest.mark.parametrize(
    "options",
    [
        {"family": "poisson", "adjust": "age", "predictors": "age"},
        {"event": lc.Event("years", "died"), "weights": "age"},
    ],
)
def test_regression_file_has_no_suppressed_value_or_subject_array(
    save_model_only, tmp_path, options
):
    files = []
    data = add_survival_columns(simulate_study().round())
    data[44:, 3] = np.nan
    for private_value in (195, 192):
        data[50, 3] = private_value
        linear_options = {"means": "polynomial", "degree": 1, "correlation": "independence"}
        files.append(save_model_only(lc.cluster(data, 3, n_init=1, **linear_options, **options)))
    assert files[0] == files[1]
    assert b"[60" not in files[0] and b"size-60" not in files[0]  # no array's shape
    assert lc.load(tmp_path / "shared.nc").parameters["standard_error"].notna().any()
