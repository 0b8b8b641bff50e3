"""A command's output files, which are checked before it runs and replaced atomically after."""

import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from longclust.errors import InputError, format_list
from longclust.io.atomic import replace_all_atomically


@dataclass
class OutputFiles:
    """The files that a command may write in `directory`. No other file there is modified."""

    directory: Path
    names: Collection[str]
    input_paths: Collection[Path]
    overwrite: bool
    written_names: list[str] = field(default_factory=list)

    def check_writable(self) -> None:
        """Raise if writing would fail, replace an input, or replace a file without `overwrite`."""
        ancestor = next(filter(os.path.lexists, (self.directory, *self.directory.parents)))
        if not os.path.isdir(ancestor) or not os.access(ancestor, os.W_OK | os.X_OK):
            raise InputError(f"{ancestor} is not a writable directory. Change --out.")
        existing_paths = [*filter(os.path.lexists, (self.directory / x for x in self.names))]
        for path in existing_paths:
            if not path.is_file():
                raise InputError(f"{path} is not a regular file. Change --out.")
            if any(map(path.samefile, filter(os.path.exists, self.input_paths))):
                raise InputError(f"{path} is an input, and would be replaced. Change --out.")
        if existing_paths and not self.overwrite:
            raise InputError(
                f"Earlier results would be replaced: {format_list(existing_paths, 3)}. Add "
                "--overwrite, or change --out."
            )

    @contextmanager
    def stage_files(self) -> Iterator[Callable[[str], Path]]:
        """Yield a function from a name to a temporary path. On exit, replace all files or none.

        Existing files in `names` that this run does not write are stale, and are deleted.
        """
        with replace_all_atomically([self.directory / name for name in self.names]) as stage_file:

            def get_temporary_path(name: str) -> Path:
                self.written_names.append(name)
                return stage_file(self.directory / name)

            yield get_temporary_path
            self.check_writable()
