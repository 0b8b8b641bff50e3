"""The names of an event's causes, in tables and figures."""

import re
from collections.abc import Mapping
from typing import Any

from longclust.data.columns import as_tuple, format_level
from longclust.data.events import Event, is_censoring_name
from longclust.errors import InputError, format_list
from longclust.messages import format_option
from longclust.tabular.categories import NO_WORDS, YES_WORDS
from longclust.tabular.cells import is_number

_GENERIC_STATUS = re.compile(r"(?i)(fu)?_?(stat(us)?|event|outcome|cause|delta)")


def resolve_event_names(
    event: Event, causes: tuple[str, ...], names: Any = None
) -> tuple[str, ...]:
    """A name for each of `causes`. `names` has one for each, or maps some statuses to theirs."""
    if not isinstance(names, Mapping) and len(as_tuple(names)) in (0, len(causes)):
        names = dict(zip(causes, as_tuple(names), strict=False))
    if not isinstance(names, Mapping) or not set(map(format_level, names)) <= set(causes):
        raise InputError(
            f"{format_option('event_names', names)} must give a name for each status that is an "
            f"event, or names by status. Those statuses are {format_list(causes, 12)}."
        )
    by_cause = {format_level(cause): str(name) for cause, name in names.items()}
    return tuple(by_cause.get(cause) or _infer_name(event, cause, len(causes)) for cause in causes)


def _infer_name(event: Event, cause: str, n_causes: int) -> str:
    """The status if it is a word, or the column's name if that names the only event; else both."""
    is_yes = cause == "1" or cause.casefold() in YES_WORDS
    if not (is_yes or is_number(cause) or cause.casefold() in NO_WORDS):
        return cause
    is_named = not (_GENERIC_STATUS.fullmatch(event.status) or is_censoring_name(event.status))
    return event.status if is_named and is_yes and n_causes == 1 else f"{event.status} = {cause}"
