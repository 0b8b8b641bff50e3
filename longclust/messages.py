"""Naming an option in a message, in the syntax of the interface that the user is calling."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

NO_VALUE: Any = object()

type OptionFormatter = Callable[[str, Any], str | None]
_formatter: ContextVar[OptionFormatter | None] = ContextVar("option_formatter", default=None)


def format_option(name: str, value: Any = NO_VALUE) -> str:
    """``missing=[-99]`` in Python, and ``--missing -99`` on the command line.

    Without a `value`, only the option is named: ``missing=`` or ``--missing``.
    """
    formatter = _formatter.get()
    if formatter and (text := formatter(name, value)):
        return text
    return f"{name}=" if value is NO_VALUE else f"{name}={value!r}"


def select_wording(*, python: str, command_line: str) -> str:
    """Choose between two forms of advice that is not an option, such as a function to call."""
    return command_line if _formatter.get() else python


@contextmanager
def use_command_line_syntax(formatter: OptionFormatter) -> Iterator[None]:
    """Format options with `formatter`, which returns None for one that the command lacks."""
    token = _formatter.set(formatter)
    try:
        yield
    finally:
        _formatter.reset(token)
