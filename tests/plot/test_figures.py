"""Behaviour common to all figures: layout, the `ax` argument, text escaping and saving."""

import subprocess
import sys
from itertools import combinations
from xml.etree import ElementTree

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest

import longclust as lc

pytestmark = pytest.mark.filterwarnings("error")

FIGURES = ["means", "trajectories", "means_by_k", "criteria", "correlation", "missingness"]
FIGURES += ["probabilities", "flow"]
FIGURES_BY_FIXTURE = {
    "k1_result": ["means", "criteria", "probabilities", "flow"],
    "irregular_result": ["means", "trajectories", "correlation", "missingness", "forecast"],
    "markup_result": [*FIGURES, "separation", "residuals"],
    "k20_result": ["means", "correlation", "probabilities"],
    "result_without_subjects": ["means", "correlation", "missingness", "probabilities"],
    "fuzzy_result": ["joint", "means"],
}
CASES = [(fixture, name) for fixture, names in FIGURES_BY_FIXTURE.items() for name in names]


@pytest.mark.parametrize(("fixture", "name"), CASES)
def test_text_is_not_clipped_or_overlapping(fixture, name, request):
    axes = np.atleast_1d(getattr(lc.plot, name)(request.getfixturevalue(fixture)))
    figure = axes[0].figure
    figure.draw_without_rendering()
    bbox = figure.get_tightbbox()
    assert (bbox.min >= 0).all() and (bbox.max <= figure.get_size_inches()).all()
    for ax in axes:
        assert ax.has_data()
        texts = [*ax.get_xticklabels(), ax.xaxis.label, *(t for t in ax.texts if t.get_text())]
        boxes = [text.get_window_extent() for text in texts]
        assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


@pytest.mark.parametrize("name", [*FIGURES, "joint"])
def test_single_ax_is_subdivided_without_side_effects(fuzzy_result, name):
    figure, (ax, other_ax) = plt.subplots(2)
    rc_params, bounds = dict(mpl.rcParams), other_ax.get_position().bounds
    actual = np.atleast_1d(getattr(lc.plot, name)(fuzzy_result, ax=ax))
    assert actual[0] is ax and all(panel.figure is figure for panel in actual)
    assert plt.get_fignums() == [figure.number] and not figure.legends
    assert dict(mpl.rcParams) == rc_params and other_ax.get_position().bounds == bounds


def test_ax_accepts_one_axes_per_panel(fuzzy_result):
    _, axes = plt.subplots(1, 2)
    assert list(lc.plot.means(fuzzy_result, ax=axes)) == list(axes)
    with pytest.raises(lc.InputError, match="6 panels and ax holds 2"):
        lc.plot.trajectories(fuzzy_result, ax=axes)


def test_user_text_is_escaped(markup_result, tmp_path):
    with mpl.rc_context({"svg.fonttype": "none"}):
        lc.plot.save(lc.plot.means(markup_result), tmp_path / "means.svg")
    texts = [text.text for text in ElementTree.parse(tmp_path / "means.svg").findall(".//{*}text")]
    legend_labels = [
        f"{name} (n = {n})"
        for name, n in zip(markup_result.names, markup_result.sizes.values, strict=True)
    ]
    assert {"$x^$", "$t_$", *markup_result.names, *legend_labels} <= set(texts)


def test_tick_labels_include_the_exponent():
    ax = lc.plot.trajectories(np.array([[0, 4e9], [1e9, 2e9]]))
    ax.figure.draw_without_rendering()
    actual = [float(t.get_text().replace("\N{MINUS SIGN}", "-")) for t in ax.get_yticklabels()]
    np.testing.assert_allclose(actual, ax.get_yticks())


@pytest.mark.parametrize(
    ("suffix", "signature"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("PDF", b"%PDF")]
)
def test_save_infers_format_from_suffix(result, tmp_path, suffix, signature):
    lc.plot.save(lc.plot.missingness(result), tmp_path / f"figure.{suffix}", dpi=50)
    (path,) = tmp_path.iterdir()
    assert path.read_bytes().startswith(signature)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda result: lc.plot.means(result.data), "result of cluster"),
        (lambda result: lc.plot.correlation(result.data), "estimate_correlation"),
        (lambda result: lc.plot.means(result, variables="pain"), "among y1"),
        (lambda result: lc.plot.means(result, ax="left"), "Axes"),
        (lambda result: lc.plot.criteria(result, names="dic"), "not known"),
        (lambda result: lc.plot.trajectories(result, most=0), "most=0"),
        (lambda result: lc.plot.joint(result), "two variables"),
        (lambda result: lc.plot.save(result, "figure.png"), "plotting function"),
        (lambda result: lc.plot.save(plt.figure(), "figure.docx"), ".png, .svg or .pdf"),
    ],
)
def test_invalid_arguments_raise(result, call, message):
    with pytest.raises(lc.InputError, match=message):
        call(result)


@pytest.mark.parametrize("name", ["trajectories", "flow"])
def test_subject_figures_require_subject_data(result_without_subjects, name):
    with pytest.raises(lc.InputError, match="data=True"):
        getattr(lc.plot, name)(result_without_subjects)
    assert not plt.get_fignums()


def test_import_is_lazy():
    code = "import sys, longclust.plot; assert not {'matplotlib', 'numpy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
