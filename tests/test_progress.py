import io
import sys
import threading
from concurrent.futures import CancelledError

import pytest

from longclust import progress
from longclust._kernels.runtime import begin_step, parallel_map


class Terminal(io.StringIO):
    def __init__(self):
        super().__init__()
        self.shows_half = threading.Event()

    def isatty(self):
        return True

    def write(self, text):
        if "Fitting:  50%" in text:
            self.shows_half.set()
        return super().write(text)


@pytest.fixture(autouse=True)
def shorten_intervals(monkeypatch):
    monkeypatch.setattr(progress, "DELAY", 0.0)
    monkeypatch.setattr(progress, "REFRESH_INTERVAL", 0.001)


def test_the_outermost_bar_shows_the_steps_of_nested_work(monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal := Terminal())
    with progress.show_progress("Fitting", typical_steps=4), progress.show_progress("Nested"):
        parallel_map(str, range(4))
        assert terminal.shows_half.wait(timeout=20)
    assert "Nested" not in terminal.getvalue()


@pytest.mark.parametrize(("stream_type", "is_shown"), [(Terminal, False), (io.StringIO, True)])
def test_no_bar_is_drawn_when_disabled_or_redirected(monkeypatch, stream_type, is_shown):
    monkeypatch.setattr(sys, "stderr", stream := stream_type())
    with progress.show_progress("Fitting", is_shown), progress.show_progress("Nested"):
        threading.Event().wait(0.02)
    assert stream.getvalue() == ""


def test_a_stage_stays_within_its_share_of_the_bar():
    with progress.show_progress("Fitting", is_shown=False) as bar:
        bar.start_stage(0.25, 0.5)
        assert bar.fraction == 0.25
        progress.count_step(10**6)
        assert 0.49 < bar.fraction < 0.5


def test_an_interrupt_that_numba_wrapped_is_raised_as_itself():
    with pytest.raises(KeyboardInterrupt), progress.show_progress("Fitting"):
        raise SystemError from KeyboardInterrupt()
    with pytest.raises(SystemError), progress.show_progress("Fitting"):
        raise SystemError from ValueError()


def test_a_running_task_stops_at_its_next_step_after_an_interrupt(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "2")
    has_started, was_cancelled = threading.Event(), threading.Event()

    def run_task(index):
        if index == 0:
            has_started.wait(timeout=20)
            raise KeyboardInterrupt
        has_started.set()
        try:
            for _ in range(20_000):
                begin_step()
                was_cancelled.wait(0.001)
        except CancelledError:
            was_cancelled.set()

    with pytest.raises(KeyboardInterrupt):
        parallel_map(run_task, range(2))
    assert was_cancelled.wait(timeout=20)
