"""Printing messages, and formatting the library's options as command-line flags."""

import shlex
from collections.abc import Iterable, Mapping
from typing import Any

import click

from longclust.messages import NO_VALUE

# Library arguments whose click parameter has another name. `covariates` is the reader's argument.
_PARAMETER_BY_ARGUMENT = {"covariates": "time_varying"}
# Repeatable flags whose list of values is nevertheless written once, separated by commas.
_COMMA_SEPARATED_FLAGS = ("--time-order", "--categories", "--bounds", "--flags")


def print_message(message: object, quiet: bool = False, err: bool = False) -> None:
    """Print `message` unless `quiet`: to stderr if `err`, and otherwise to stdout."""
    if not quiet:
        click.echo(str(message), err=err)


def format_flag(command: click.Command, name: str, value: Any = NO_VALUE) -> str | None:
    """Format the library's ``name=value`` as flags of `command`. None if it has no such flag."""
    options = {param.name: param for param in command.params if isinstance(param, click.Option)}
    option = options.get(_PARAMETER_BY_ARGUMENT.get(name, name))
    if option is None:
        return None
    flag = option.opts[0]
    if value is NO_VALUE:
        return flag
    if option.is_flag:
        return option.secondary_opts[0] if option.secondary_opts and not value else flag
    if isinstance(value, Mapping):
        flag = "--columns" if flag == "--variable" else flag
        arguments = _format_mapping(flag, value)
    elif _is_sequence(value) and option.multiple and flag not in _COMMA_SEPARATED_FLAGS:
        arguments = [_format_value(item) for item in value]
    else:
        arguments = [_format_value(value)]
    return " ".join(f"{flag} {shlex.quote(argument)}" for argument in arguments) or flag


def _format_mapping(flag: str, mapping: Mapping[Any, Any]) -> list[str]:
    """The NAME=VALUE arguments for `mapping`, one per repetition of `flag`."""
    if flag == "--where":
        return [
            _format_condition(name, _format_value(value, none_text=""))
            for name, values in mapping.items()
            for value in (values if _is_sequence(values) else [values])
        ]
    none_text = "" if flag == "--columns" else "none"
    pairs = [f"{name}={_format_value(value, none_text)}" for name, value in mapping.items()]
    return [_format_value(pairs)] if flag == "--time-order" else pairs


def _format_condition(column: Any, value: str) -> str:
    """An equality. ``==`` keeps the first character of a value like ">65" out of the operator."""
    operator = "==" if value.startswith(("=", "<", ">")) else "="
    return f"{column}{operator}{value}"


def _format_value(value: Any, none_text: str = "none") -> str:
    """A scalar as text, or a sequence as comma-separated text with its own commas escaped."""
    if _is_sequence(value):
        return ",".join(_format_value(item, none_text).replace(",", "\\,") for item in value)
    if value is None:
        return none_text
    return "..." if value is ... else str(value)


def _is_sequence(value: Any) -> bool:
    is_scalar = isinstance(value, str | bytes) or getattr(value, "ndim", None) == 0
    return isinstance(value, Iterable) and not is_scalar
