"""Compilation of kernels, and the thread pool that runs them."""

import os
import sys
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.extending import is_jitted
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from longclust._kernels.compiler import get_pipeline_class
from longclust.progress import count_step, hide_bar

Floats = NDArray[np.float64]
Ints = NDArray[Any]  # integers of any width, usually indices
Bools = NDArray[np.bool_]

# Sums may be reordered, which lets them vectorise; NaN and infinity keep their meaning.
# `no_cfunc_wrapper` and `no_cpython_wrapper` are undocumented, and only shorten compilation.
_JIT_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
    "no_cfunc_wrapper": True,
}
_thread_state = threading.local()
_blas_lock = threading.Lock()
_blas_limits: list[Any] = []


@cache
def _hash_sources(directory: Path) -> int:
    """Checksum the sources: numba's cache misses changes in the files that a kernel calls into."""
    files = {*directory.glob("*.py"), *Path(__file__).parent.glob("*.py")}
    return zlib.crc32(b"".join(file.read_bytes() for file in sorted(files)))


@cache
def _print_compilation_notice() -> None:
    """Print, once per process, why the first run is slow."""
    with hide_bar():
        print("longclust is compiling for this machine, only once.", file=sys.stderr)


def _report_cache_misses(dispatcher: Any) -> None:
    """Make `dispatcher` print the notice when a signature is not in numba's disk cache.

    A numba event listener would do the same, but it would also run for other packages' functions.
    """
    compile_signature = dispatcher.compile

    def compile_and_report(signature: Any) -> Any:
        entry_point = compile_signature(signature)
        if dispatcher.stats.cache_misses:
            _print_compilation_notice()
        return entry_point

    dispatcher.compile = compile_and_report


def _compile[F: Callable[..., Any]](function: F, **options: bool) -> F:
    njit: Any = numba.njit
    return njit(**_JIT_OPTIONS, **options, pipeline_class=get_pipeline_class())(function)


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile `function` on first use, and cache the machine code if a directory is writable."""
    function.__qualname__ += f"_{_hash_sources(Path(function.__code__.co_filename).parent):x}"
    try:
        dispatcher = _compile(function, cache=True)
    except RuntimeError:
        dispatcher = _compile(function)
    if is_jitted(dispatcher):  # False under NUMBA_DISABLE_JIT
        _report_cache_misses(dispatcher)
    return dispatcher


def subroutine[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only kernels call. Omitting its Python wrapper saves compile time."""
    return _compile(function, no_cpython_wrapper=True)


def inlined[F: Callable[..., Any]](function: F) -> F:
    """Compile a scalar function that LLVM inlines, so that the calling loop can vectorise."""
    return _compile(function, no_cpython_wrapper=True, forceinline=True)


def get_thread_count() -> int:
    """Return NUMBA_NUM_THREADS if it is set, and otherwise the number of usable cores."""
    return int(os.environ.get("NUMBA_NUM_THREADS") or _count_usable_cores())


@cache
def _count_usable_cores() -> int:
    """Count the cores that the CPU affinity and a container's CPU quota allow."""
    import joblib

    return joblib.cpu_count()


@cache
def _get_blas_controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (loads the BLAS that kernels call)

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread, so that its sums do not depend on the number of cores."""
    with _blas_lock:
        _blas_limits.append(None if _blas_limits else _get_blas_controller().limit(limits=1))
    try:
        yield
    finally:
        with _blas_lock:  # the limit is process-wide, so the last thread to exit restores it
            if limiter := _blas_limits.pop():
                limiter.restore_original_limits()


@cache
def _get_pool(n_threads: int, process_id: int) -> ThreadPoolExecutor:
    """Return the pool of `process_id`: a forked process does not inherit its parent's threads."""
    arguments = (_thread_state, "is_worker", True)
    return ThreadPoolExecutor(n_threads, initializer=setattr, initargs=arguments)


def is_worker_thread() -> bool:
    return getattr(_thread_state, "is_worker", False)


def begin_step() -> None:
    """Advance the progress bar. In a task of `parallel_map` that was cancelled, stop instead."""
    if is_worker_thread() and _thread_state.cancel_event.is_set():
        raise CancelledError
    count_step()


def parallel_map[A, B](function: Callable[[A], B], items: Iterable[A]) -> list[B]:
    """Apply `function` to `items` on all cores, preserving order. Nested calls run serially.

    After Ctrl-C or an error, running tasks are cancelled at their next `begin_step`.
    """
    arguments = list(items)
    cancel_event = threading.Event()

    def run_serial_task(item: A) -> B:
        begin_step()
        return function(item)

    def run_pool_task(item: A) -> B:
        _thread_state.cancel_event = cancel_event
        return run_serial_task(item)

    if len(arguments) < 2 or is_worker_thread():
        return [run_serial_task(item) for item in arguments]
    try:
        with limit_blas_threads():
            return list(_get_pool(get_thread_count(), os.getpid()).map(run_pool_task, arguments))
    finally:
        cancel_event.set()
