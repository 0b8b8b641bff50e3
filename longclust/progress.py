"""A progress bar that appears after a second, on a terminal or in a notebook.

The number of iterations of a fit is not known in advance. So each stage has a share of the bar, and
approaches the end of that share as the optimizers count their steps.
"""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache
from typing import Any

DELAY, REFRESH_INTERVAL = 1.0, 0.25  # seconds
BAR_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}"

_running: list[Progress] = []  # only the first, which is the outermost, is shown


@dataclass(eq=False)
class Progress:
    description: str
    start: float = 0.0  # of the current stage, as a fraction of the bar
    end: float = 1.0
    typical_steps: int = 100  # after which the stage is shown as half done
    step_count: int = 0

    @property
    def fraction(self) -> float:
        done = self.step_count / (self.step_count + self.typical_steps)
        return self.start + (self.end - self.start) * done

    def start_stage(self, start: float, end: float, description: str = "") -> None:
        self.step_count, self.start, self.end = 0, start, end
        self.description = description or self.description


def count_step(count: int = 1) -> None:
    """Advance the bar that is shown, if any. Any thread may call this."""
    for progress in _running[:1]:
        progress.step_count += count


def hide_bar() -> AbstractContextManager[Any]:
    """A context in which to print a message, so that it does not continue the bar's line."""
    return _get_bar_class().external_write_mode(sys.stderr) if _running else nullcontext()


@contextmanager
def show_progress(
    description: str, is_shown: bool = True, typical_steps: int = 100
) -> Iterator[Progress]:
    """Show a bar during the block. Work that is nested in the block shows none of its own."""
    progress, is_finished = Progress(description, typical_steps=typical_steps), threading.Event()
    thread = None
    _running.append(progress)
    try:
        if is_shown and _running[0] is progress and _is_interactive():
            thread = threading.Thread(target=_draw_bar, args=(progress, is_finished), daemon=True)
            thread.start()
        yield progress
    except SystemError as error:  # numba wraps a Ctrl-C that arrives while a kernel returns
        cause: BaseException | None = error
        while isinstance(cause, SystemError):
            cause = cause.__cause__
        if isinstance(cause, KeyboardInterrupt):
            raise cause from None
        raise
    finally:
        is_finished.set()
        _running.remove(progress)
        if thread and thread.is_alive():
            thread.join()


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or getattr(sys.stderr, "isatty", bool)()


def _draw_bar(progress: Progress, is_finished: threading.Event) -> None:
    start_time = time.time()
    if is_finished.wait(DELAY):
        return
    options = {"desc": progress.description, "initial": progress.fraction, "bar_format": BAR_FORMAT}
    with _get_bar_class()(total=1, leave=False, **options) as bar:
        bar.start_t = start_time
        while not is_finished.wait(REFRESH_INTERVAL):
            bar.n = max(bar.n, progress.fraction)
            bar.set_description_str(progress.description)


@cache
def _get_bar_class() -> Any:
    """tqdm, without its monitor thread and its lock, which would start another process."""
    from tqdm import tqdm

    return type("Bar", (tqdm,), {"monitor_interval": 0, "_lock": threading.RLock()})
