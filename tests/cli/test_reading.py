"""--where, and advice that is pasted back into the command line."""

import re
from pathlib import Path

import pytest

DESCRIBE_COMMAND = "describe a.csv --subject id --time t --variable y"
CSV_TEXT = "id,t,y,age,DTYPE\n1,0,5,30,\n1,4,5,30,LOCF\n2,0,7,70,\n2,4,8,70,\n3,0,2,>89,\n"


@pytest.mark.parametrize(
    ("options", "expected"),
    [("--where DTYPE!=LOCF", 4), ("--where DTYPE= --where 't>0'", 1), ("--where 'age==>89'", 1)],
)
def test_where_takes_operators(run_command, options, expected):
    Path("a.csv").write_text(CSV_TEXT)
    assert (
        f"--where kept {expected} of 5 rows" in run_command(f"{DESCRIBE_COMMAND} {options}").stdout
    )


def test_the_advice_on_derived_rows_can_be_pasted(run_command):
    Path("a.csv").write_text(CSV_TEXT)
    suggestions = re.findall(r"Use (--where .*?) to", run_command(DESCRIBE_COMMAND).stderr)
    for options, expected in zip(suggestions, (4, 5), strict=True):
        assert f"{expected} observed" in run_command(f"{DESCRIBE_COMMAND} {options}").stdout
