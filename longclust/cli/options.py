"""Option classes, and parsers that convert their values to the library's arguments."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import click


def split_items(values: Iterable[str], separator: str = r",") -> list[str]:
    """Flatten repeated, comma-separated `values` into one list. A backslash escapes a comma."""
    parts = (part for value in values for part in re.split(rf"(?<!\\){separator}", value))
    return [part.replace("\\,", ",").strip() for part in parts]


def parse_names(values: Sequence[str]) -> list[str]:
    """Split a list of names. A comma before a space is part of a name, as in "weight, kg"."""
    return [name for name in split_items(values, r",(?! )") if name]


def parse_number_or_text(value: str) -> Any:
    """Parse an int or a float. Other text is returned unchanged, for the library to validate."""
    for number_type in (int, float):
        with suppress(ValueError):
            return number_type(value)
    return value


def parse_cluster_counts(value: str) -> list[int]:
    """Parse numbers of clusters and inclusive ranges, such as "1,3-5"."""
    ks: list[int] = []
    for item in split_items([value]):
        match = re.fullmatch(r"([0-9]{1,4})(?: ?(?:-|:|\.\.) ?([0-9]{1,4}))?", item)
        if not match or int(match[1]) > int(match[2] or match[1]):
            raise click.BadParameter(f"{value!r} is not a number, such as 3, or a range, as 2-6.")
        ks += range(int(match[1]), int(match[2] or match[1]) + 1)
    return ks


def parse_cluster_or_group_counts(value: str) -> Any:
    """Parse numbers of clusters, or a number of groups for each variable, as in "a=3,b=2"."""
    return parse_text_or_pairs([value]) if "=" in value else parse_cluster_counts(value)


def parse_lists_by_variable(values: Sequence[str]) -> Any:
    """Parse a number or a list, or NAME= before each one, as in "a=1,2,2,b=1"."""
    if not any("=" in value for value in values):
        return parse_number_or_list(values[-1]) if values else None
    pairs = parse_pairs(split_items(values, r",(?! )(?=(?:[^,]|, )*=)"))
    return {name: parse_number_or_list(value) for name, value in pairs.items()}


def parse_pairs(values: Iterable[str]) -> dict[str, str]:
    """Parse repeated NAME=VALUE arguments into a dict."""
    pairs = {}
    for text in values:
        name, equals, value = text.partition("=")
        if not (name and equals) or name in pairs:
            raise click.BadParameter(f"Give each name once, as NAME=VALUE; got {text!r}.")
        pairs[name] = value
    return pairs


def parse_text_or_pairs(values: Sequence[str]) -> Any:
    """Parse one value that applies to all variables, or NAME=VALUE pairs."""
    if len(values) == 1 and "=" not in values[0]:
        return parse_number_or_text(values[0])
    pairs = parse_pairs(parse_names(values))
    return {name: parse_number_or_text(value) for name, value in pairs.items()}


def parse_number_list(value: str) -> list[Any]:
    return [parse_number_or_text(item) for item in split_items([value])]


def parse_number_or_list(value: str) -> Any:
    numbers = parse_number_list(value)
    return numbers[0] if len(numbers) == 1 else numbers


class Option(click.Option):
    """An option that is None unless passed, so that the library's default applies.

    `usage` is its flags and then its metavar, as in "-k --k K". `name` is the keyword under which
    the command receives it, and defaults to the first long flag.
    """

    def __init__(self, usage: str, help: str, type: Any = str, name: str = "") -> None:
        declarations, metavar = _parse_usage(usage, name)
        super().__init__(declarations, metavar=metavar, help=help, type=type, default=None)


class MultiOption(click.Option):
    """A repeatable option. `parse` converts all of its values at once."""

    def __init__(self, usage: str, help: str, parse: Callable = tuple, name: str = "") -> None:
        declarations, metavar = _parse_usage(usage, name)
        super().__init__(declarations, metavar=metavar, help=help, multiple=True)
        self.callback = lambda _context, _parameter, values: parse(values)


NamesOption = partial(MultiOption, parse=parse_names)
ByVariableOption = partial(MultiOption, parse=parse_text_or_pairs)


class Flag(click.Option):
    """A boolean option that is None unless passed."""

    def __init__(self, usage: str, help: str) -> None:
        super().__init__([usage], is_flag=True, help=help, default=None)


def _parse_usage(usage: str, name: str) -> tuple[list[str], str]:
    """Click's parameter declarations, and the metavar."""
    *flags, metavar = usage.split()
    return [*flags, name] if name else flags, metavar


def create_help_section(title: str, *options: Any) -> list[click.Option]:
    """Return `options`, marked so that --help lists them under the heading `title`."""
    for option in options:
        option.section = title
    return list(options)
