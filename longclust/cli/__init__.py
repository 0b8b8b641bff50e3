"""The command line. Only click is imported until a command runs, to keep --help fast."""

from longclust.cli.commands import main

__all__ = ["main"]
