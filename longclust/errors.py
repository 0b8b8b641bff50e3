"""Exception and warning classes, and helpers for their messages."""

from collections.abc import Collection, Iterable
from itertools import islice

from longclust.messages import format_option


class InputError(ValueError):
    """Invalid data or options. The message names the cause and a remedy."""


class ConvergenceWarning(UserWarning):
    """A fit reached its iteration limit, or was stopped before it became degenerate."""


def format_list(items: Iterable[object], max_items: int = 5) -> str:
    """Join the first `max_items` of `items` with commas, and append the count of the others."""
    iterator = iter(items)
    joined = ", ".join(str(item) for item in islice(iterator, max_items))
    n_omitted = sum(1 for _ in iterator)
    return f"{joined} and {n_omitted:,} more" if n_omitted else joined


def check_choice(option: str, value: object, choices: Collection[str | None]) -> None:
    """Raise `InputError` unless `value` is one of the `choices` of `option`."""
    if not (value is None or isinstance(value, str)) or value not in choices:
        allowed = ", ".join(map(repr, choices))
        raise InputError(f"{format_option(option, value)} is not known. Choose from {allowed}.")
