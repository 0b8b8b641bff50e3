"""Events are checked against the visits: their time scale, their status and their dates."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import longclust as lc
from longclust.cli import main
from longclust.data.event_validation import validate_event


def simulate_visits(seed=0, subject_count=120):
    """Yearly visits until year 4 or the exit, which is at `fu` years."""
    rng = np.random.default_rng(seed)
    exit_times = (0.05 + rng.exponential(5, subject_count)).clip(max=10).round(2)
    ids, times = np.nonzero(np.arange(5) < exit_times[:, None])
    columns = {"id": ids, "t": times, "y": rng.normal(size=len(ids)), "fu": exit_times[ids]}
    return pd.DataFrame(columns | {"dead": (exit_times < 10)[ids].astype(int)})


def read_visits(table, time="t", **options):
    return lc.from_long(table, subject="id", time=time, variables="y", **options)


@pytest.mark.parametrize("factor", [4, 12, 52, 365.25])
def test_follow_up_in_a_smaller_unit_raises(factor):
    for seed in range(3):
        table = simulate_visits(seed)
        assert validate_event(read_visits(table), lc.Event("fu", "dead")).causes == ("1",)
        data = read_visits(table.assign(fu=table["fu"] * factor))
        with pytest.raises(lc.InputError, match=r"clock of the visits.*same_clock=True"):
            validate_event(data, lc.Event("fu", "dead"))
    assert validate_event(data, lc.Event("fu", "dead", same_clock=True)).time.max() == 10 * factor


def test_follow_up_in_a_larger_unit_raises_for_a_non_terminal_event():
    table = simulate_visits()
    data = read_visits(table.assign(t=table["t"] * 12))
    with pytest.raises(lc.InputError, match="run from 0 to 48, and fu ends at 10"):
        validate_event(data, lc.Event("fu", "dead", terminal=False))


def test_a_different_time_origin_raises():
    table = simulate_visits().assign(age=lambda table: 50 + table["id"] % 20)
    data = read_visits(table.assign(fu=table["fu"] + table["age"]))
    for event in (lc.Event("fu", "dead", "age"), lc.Event("fu", "dead")):
        with pytest.raises(lc.InputError, match="clock of the visits"):
            validate_event(data, event)


def test_units_in_the_names_must_agree():
    data = read_visits(simulate_visits().rename(columns={"t": "year", "fu": "fuMonths"}), "year")
    with pytest.raises(lc.InputError, match="in months and year in years"):
        validate_event(data, lc.Event("fuMonths", "dead"))


def test_events_long_after_the_visits_are_accepted():
    table = simulate_visits()
    late_exits = np.random.default_rng(1).uniform(12, 40, 120)[table["id"]]
    follow_up_data = validate_event(
        read_visits(table.assign(fu=late_exits)), lc.Event("fu", "dead")
    )
    assert follow_up_data.time.min() > 12


@pytest.mark.parametrize("name", ["CNSR", "censored", "is_censored", "os_cens", "Alive"])
def test_a_censoring_indicator_requires_the_censored_option(name):
    table = simulate_visits()
    data = read_visits(table.assign(**{name: 1 - table["dead"]}))
    with pytest.raises(lc.InputError, match=r"give censored=1.*give censored=0"):
        validate_event(data, lc.Event("fu", name))
    assert_array_equal(validate_event(data, lc.Event("fu", name, censored=1)).status, data["dead"])


@pytest.mark.parametrize("date_format", [None, "%Y-%m-%d", "%d/%m/%Y", "%d%b%Y"])
def test_event_dates_count_from_the_first_visit(date_format):
    table = simulate_visits()
    first_dates = pd.Timestamp("2015-03-01") + pd.to_timedelta(table["id"] * 3, "D")
    days = (table["fu"] * 365).round()
    exit_times = first_dates + pd.to_timedelta(days, "D")
    table["exit"] = exit_times.dt.strftime(date_format) if date_format else exit_times
    table["date"] = first_dates + pd.to_timedelta(table["t"] * 365, "D")
    follow_up_data = validate_event(
        read_visits(table, "date", since_first=True), lc.Event("exit", "dead")
    )
    assert_allclose(follow_up_data.time, days.groupby(table["id"]).first())
    with pytest.raises(lc.InputError, match="since_first=True"):
        validate_event(read_visits(table, "date"), lc.Event("exit", "dead"))


@pytest.mark.parametrize(
    ("event", "expected"),
    [
        ("fu,vital", "Give --censored Alive"),
        ("stop,dead", "stop changes over time within subjects"),
        ("days,dead", "--same-clock"),
        ("fu,cnsr", "--censored 1"),
    ],
)
def test_the_command_line_names_the_cause_and_the_option(event, expected, tmp_path):
    table = simulate_visits()
    table["vital"], table["cnsr"] = np.where(table["dead"], "Dead", "Alive"), 1 - table["dead"]
    table["stop"], table["days"] = np.minimum(table["t"] + 1, table["fu"]), table["fu"] * 365
    table.to_csv(tmp_path / "visits.csv", index=False)
    arguments = ["cluster", str(tmp_path / "visits.csv"), "--out", str(tmp_path / "out")]
    options = f"--subject id --time t --variable y --event {event}".split()
    output = CliRunner().invoke(main, arguments + options).output
    assert expected in output and "baseline" not in output
