import re
from base64 import b64decode
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pytest

import longclust as lc
from longclust._kernels.gaussian.structures import STRUCTURES
from longclust.reporting import structures
from longclust.results.summary import describe_finding

pytestmark = pytest.mark.filterwarnings("error")


class ParsedReport(HTMLParser):
    """A report's tags, its text, its tables by title and the text of its figures."""

    def __init__(self, html):
        super().__init__()
        self.html = html
        self.text = ""
        self.tags, self.links = set(), []
        self.tables, self.figures = {}, {}
        self.row = None
        self.is_hidden = False
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        attrs = dict(attrs)
        self.is_hidden = tag in ("style", "title")
        self.tags.add(tag)
        self.links += [attrs[name] for name in ("src", "href") if name in attrs]
        if tag == "img":
            svg = ElementTree.fromstring(b64decode(attrs["src"].split(",")[1]))
            self.figures[attrs["alt"]] = [text.text for text in svg.findall(".//{*}text")]
        elif "aria-label" in attrs:
            self.rows = self.tables[attrs["aria-label"]] = []
        elif tag == "tr":
            self.row = []
            self.rows.append(self.row)
        elif tag in ("td", "th"):
            self.row.append("")

    def handle_endtag(self, tag):
        self.is_hidden = False
        if tag == "tr":
            self.row = None

    def handle_data(self, data):
        if not self.is_hidden:
            self.text += data
        if self.row:
            self.row[-1] += data

    def get_column(self, title, name):
        header, *rows = ([cell.strip() for cell in row] for row in self.tables[title])
        return [row[header.index(name)] for row in rows]


def parse_numbers(cells):
    return [float(cell.split()[0].replace(",", "")) for cell in cells]


@pytest.fixture(scope="module")
def result():
    data = lc.simulate(25, means=[0, lambda t: 12 + 3 * t], time=range(5), dropout=0.05)
    data = data.assign_coords(
        subject=["<i>id</i>", *(f"s{i:02}" for i in range(49))],
        variable=["<b>x</b> 体重"],
        age=("subject", np.random.default_rng(0).normal(50, 9, 50)),
    )
    data[0] = np.nan
    return lc.cluster(data, range(1, 4), random_state=7).select(2).rename({0: "=1+1", 1: "$a$"})


@pytest.fixture(scope="module")
def page(result, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    html = lc.report(result, path, covariates=lc.compare_clusters(result, ["age"]))
    assert path.read_text(encoding="utf-8") == html
    return ParsedReport(html)


def test_the_finding_comes_first(result, page):
    assert page.text.replace("Trajectory clusters", "").strip().startswith(describe_finding(result))


def test_html_is_self_contained(page):
    assert len(page.figures) == 10 and not page.tags & {"script", "link"}
    for link in page.links:
        assert link.startswith("data:") or f'id="{link.removeprefix("#")}"' in page.html


def test_user_text_is_escaped(page):
    assert not page.tags & {"b", "i"}
    assert page.get_column("Clusters", "Cluster") == ["=1+1", "$a$"]
    assert {"<b>x</b> 体重", "=1+1", "$a$"} <= set(page.figures["Mean trajectories"])


def test_table_values_match_the_result(result, page):
    assert parse_numbers(page.get_column("Clusters", "Subjects")) == list(result.sizes)
    bic = parse_numbers(page.get_column("Fit for each number of clusters", "BIC"))
    np.testing.assert_allclose(bic, result.criteria["bic"], atol=0.5)
    assert parse_numbers(page.get_column("Solutions", "Starts")) == list(result.dataset["starts"])
    entropy = parse_numbers(page.get_column("Solutions", "Entropy")[1:])
    np.testing.assert_allclose(entropy, result.dataset["entropy"][1:], atol=0.005)
    members = result.data[result.labels == "$a$"]
    cells = page.get_column("Means of <b>x</b> 体重 by time", "$a$")
    np.testing.assert_allclose(parse_numbers(cells), result.means[1, :, 0], atol=0.005)
    assert [int(re.search(r"n = (\d+)", c)[1]) for c in cells] == list(members.count("subject"))
    assert (
        parse_numbers(page.get_column("Missing values", "Values missing"))[1]
        == members.isnull().sum()
    )


def test_model_check_lists_the_observed_sds(result, page):
    actual = page.get_column("Observed and fitted SD of <b>x</b> 体重", "Observed SD")
    expected = result.data.std("subject", ddof=1).values.ravel()
    np.testing.assert_allclose(parse_numbers(actual), expected, atol=0.06)


def test_structures_are_compared_within_the_clusters(result, page):
    best_fit = lc.compare_correlations(result.data, groups=result.labels).iloc[0]
    bic = parse_numbers(page.get_column("Correlation structures compared", "BIC"))
    assert bic[0] == pytest.approx(best_fit["bic"], abs=0.06) and bic == sorted(bic)


def test_unassigned_subjects_settings_and_versions_are_listed(page):
    assert "Unassigned, no observed value (1): <i>id</i>." in page.text
    for part in ("with 1 to 3", "random seed 7", f"longclust {lc.__version__}", np.__version__):
        assert part in page.text


def test_covariates_add_their_tables(result, page):
    comparison = lc.compare_clusters(result, ["age"])
    for title, table in comparison.tables().items():
        assert page.get_column(title, "p") == list(table["p"])
    with pytest.raises(lc.InputError, match="other clusters"):
        lc.report(result.select(3), covariates=comparison)
    with pytest.raises(lc.InputError, match="compare_clusters"):
        lc.report(result, covariates=["age"])


@pytest.mark.filterwarnings("ignore:.*withheld")
def test_report_without_subject_data_has_no_ids(result, tmp_path):
    lc.save(result, tmp_path / "model.nc", data=False)
    page = ParsedReport(lc.report(lc.load(tmp_path / "model.nc")))
    assert "<i>id</i>" not in page.text and "Subjects with no cluster: 1" in page.text
    assert "Subjects in each cluster" not in page.figures and "Mean trajectories" in page.figures
    assert not re.search(r"\bnan\b", page.text)


def test_every_structure_has_a_title():
    assert structures.STRUCTURE_TITLES.keys() == set(STRUCTURES)


def test_single_population_reports_the_descriptive_split():
    result = lc.cluster(lc.simulate(80, means=[0], time=range(5)), range(1, 3))
    page = ParsedReport(lc.report(result, compact=True))
    assert page.text.strip().startswith("No evidence of distinct groups")
    title = "Descriptive split: no evidence of distinct groups"
    assert parse_numbers(page.get_column(title, "Subjects")) == list(result.descriptive.sizes)
    assert title in page.figures["Mean trajectories of the descriptive split"]


@pytest.mark.usefixtures("skip_slow_tables")
def test_irregular_times_and_fuzzy_memberships():
    data = lc.simulate(12, time=range(5))
    times = np.arange(5) + np.random.default_rng(0).uniform(0, 0.9, (48, 5))
    page = ParsedReport(
        lc.report(lc.cluster(lc.as_trajectories(data, time=times), 2, method="fuzzy"))
    )
    cells = [c for j in range(2) for c in page.get_column("Means of y1 by time", f"Cluster {j}")]
    assert sum(int(cell.split("n = ")[1]) for cell in cells) == 48 * 5
    assert "Mean membership" in page.text and "Mean probability" not in page.text


def test_many_visits_are_thinned_with_a_note():
    page = ParsedReport(
        lc.report(lc.cluster(lc.simulate(4, time=np.arange(365)), 1, correlation=None))
    )
    assert page.get_column("Means of y1 by time", "time")[::20] == ["0", "364"]
    assert "21 of the 365 visits" in page.text and "assumed no correlation" in page.text


def test_repr_html_is_a_fragment_without_side_effects(result):
    figures, rc_params = plt.get_fignums(), dict(mpl.rcParams)
    html = result._repr_html_()
    assert (plt.get_fignums(), dict(mpl.rcParams)) == (figures, rc_params)
    assert not ParsedReport(html).tags & {"html", "body", "h1"}
    rules = re.findall(r"([^{}]+)\{", re.search("<style>(.*)</style>", html, re.S)[1])
    selectors = [selector.strip() for rule in rules for selector in rule.split(",")]
    assert selectors and all(
        selector.startswith((".longclust", "@media")) for selector in selectors
    )
