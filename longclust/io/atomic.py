"""Atomic writes: either every file is replaced completely, or none is modified."""

import os
import secrets
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from longclust.errors import InputError

StrPath = str | os.PathLike[str]


@contextmanager
def replace_atomically(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` when the block exits normally.

    If the block fails or the process dies, `path` is unchanged. A replaced file keeps its
    permissions, and a symbolic link keeps pointing to it.
    """
    with _create_temporary_file(path) as temporary_path:
        with guard_interrupts():
            yield temporary_path
            _sync_and_set_permissions(temporary_path, path)
        temporary_path.replace(_resolve_path(path))


@contextmanager
def replace_all_atomically(existing_paths: Iterable[Path]) -> Iterator[Callable[[Path], Path]]:
    """Yield a function from a target to a temporary path. On exit, replace all targets or none.

    The `existing_paths` that were not written again are deleted in the same transaction.
    """
    temporary_paths: dict[Path, Path] = {}
    with ExitStack() as stack:

        def get_temporary_path(path: Path) -> Path:
            temporary_paths[path] = stack.enter_context(_create_temporary_file(path))
            return temporary_paths[path]

        with guard_interrupts():
            yield get_temporary_path
            for path, temporary_path in temporary_paths.items():
                _sync_and_set_permissions(temporary_path, path)
        source_paths = {_resolve_path(target): path for target, path in temporary_paths.items()}
        with guard_interrupts(defer=True):
            _swap_files(source_paths, [x for x in existing_paths if x not in temporary_paths])


@contextmanager
def guard_interrupts(defer: bool = False) -> Iterator[Callable[[], None]]:
    """On exit, re-deliver a SIGINT whose KeyboardInterrupt a library's callback suppressed.

    With `defer`, SIGINT is delivered only on exit, or when the block calls the yielded function.
    """
    previous_handler = signal.getsignal(signal.SIGINT)
    pending_signals = []

    def record_signal(*arguments: object) -> None:
        pending_signals.append(arguments)
        if not defer:
            deliver_signal()

    def deliver_signal() -> None:
        if pending_signals:
            previous_handler(*pending_signals[-1])  # type: ignore[misc,operator,arg-type]
            pending_signals.clear()  # the previous handler did not raise

    is_main_thread = threading.current_thread() is threading.main_thread()
    with ExitStack() as stack:
        if callable(previous_handler) and is_main_thread:
            signal.signal(signal.SIGINT, record_signal)
            stack.callback(signal.signal, signal.SIGINT, previous_handler)
        yield deliver_signal
    deliver_signal()


@contextmanager
def _create_temporary_file(path: StrPath) -> Iterator[Path]:
    """A hidden file next to `path`, with the same suffix, from which writers infer the format."""
    target = _resolve_path(path)
    temporary_path = _make_hidden_path(target, "partial", Path(path).suffix)
    if os.path.exists(target) and not os.path.isfile(target):
        raise InputError(f"Cannot write {path}: it is a directory or a device. Name a file.")
    with _translate_os_errors(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            # Restrict access to that of the replaced file before any data are written.
            mode = _get_permissions(target) | 0o600 if target.exists() else 0o666
            temporary_path.touch(mode, exist_ok=False)
            yield temporary_path
        finally:
            temporary_path.unlink(missing_ok=True)


def _sync_and_set_permissions(temporary_path: Path, path: StrPath) -> None:
    """Flush `temporary_path` to disk, and copy the permissions of `path` to it."""
    with temporary_path.open("rb+") as file:
        os.fsync(file.fileno())
    if (target := _resolve_path(path)).exists():
        temporary_path.chmod(_get_permissions(target))


def _swap_files(temporary_paths: Mapping[Path, Path], obsolete_paths: list[Path]) -> None:
    """Back up all existing files, then move the new ones into place. Roll back on failure."""
    backup_paths = {
        path: _make_hidden_path(path, "earlier", f"-{path.name}"[-100:])
        for path in (*temporary_paths, *obsolete_paths)
        if os.path.lexists(path)
    }
    open_file_advice = " If it is open in another program, close it. Nothing changed."
    with ExitStack() as rollback:
        for path, backup_path in backup_paths.items():
            with _translate_os_errors(path, open_file_advice):
                path.rename(backup_path)
            rollback.callback(backup_path.rename, path)
        for path, temporary_path in temporary_paths.items():
            with _translate_os_errors(path, " Nothing changed."):
                temporary_path.replace(path)
            rollback.callback(path.unlink)
        rollback.pop_all()
    for backup_path in backup_paths.values():
        backup_path.unlink()


@contextmanager
def _translate_os_errors(path: StrPath, advice: str = "") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.{advice}") from error


def _resolve_path(path: StrPath) -> Path:
    return Path(path).expanduser().resolve()


def _make_hidden_path(sibling: Path, prefix: str, suffix: str) -> Path:
    return sibling.with_name(f".{prefix}-{secrets.token_hex(6)}{suffix}")


def _get_permissions(path: Path) -> int:
    return path.stat().st_mode & 0o777
