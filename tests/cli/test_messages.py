"""The library's options, formatted as command-line flags."""

from pathlib import Path

import numpy as np
import pytest

from longclust.cli import main
from longclust.cli.messages import format_flag
from longclust.messages import NO_VALUE


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("variables", NO_VALUE, "--variable"),
        ("variables", {"y": ["a, kg", None, "c"]}, r"--columns 'y=a\, kg,,c'"),
        ("covariates", ["dose"], "--keep dose"),
        ("m", np.float32(1.1), "--fuzzifier 1.1"),
        ("n_init", np.int64(5), "--starts 5"),
        ("random_state", 0, "--seed 0"),
        ("k", range(2, 5), "-k 2,3,4"),
        ("correlation", None, "--correlation none"),
        ("dayfirst", True, "--dayfirst"),
        ("dayfirst", np.False_, "--monthfirst"),
        ("names_from", "test", "--names-from test"),
        ("subject", ("arm", "id"), "--subject arm,id"),
        ("bounds", {"y": (5, None)}, "--bounds y=5,none"),
        ("time_order", {"early": 0, "late": 6}, "--time-order early=0,late=6"),
        ("missing", ["n.d.", "not done"], "--missing n.d. --missing 'not done'"),
        ("missing", np.array([-9, -8]), "--missing -9 --missing -8"),
        ("missing", (-9, ...), "--missing -9 --missing ..."),
        ("missing", [...], "--missing ..."),
        ("missing", ..., "--missing ..."),
        ("where", "age>=65", "--where 'age>=65'"),
        ("where", {"test": ("BW", "")}, "--where test=BW --where test="),
        ("where", {"band": "<65"}, "--where 'band==<65'"),
        ("where", {"a": ...}, "--where a=..."),
        ("categories", {"a": ["Ellipsis", ...]}, "--categories a=Ellipsis,..."),
        ("progress", False, None),
    ],
)
def test_format_flag(name, value, expected):
    assert format_flag(main.commands["cluster"], name, value) == expected


def test_reader_covariates_are_not_the_covariate_flag():
    assert format_flag(main.commands["report"], "covariates") is None


def test_cell_text_that_resembles_an_option_is_unchanged(run_command):
    Path("a.csv").write_text("id,y1,y2\n1,time=3,5\n2,4,6\n3,5,7\n")
    assert "'time=3'" in run_command("describe a.csv").stderr
