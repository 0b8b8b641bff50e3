"""Compilation on a second core, while the first run of a command compiles its first kernels.

numba compiles under a lock, so that takes another process. The two share only the disk cache.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numba
import numpy as np

from longclust._kernels import lloyd
from longclust._kernels.gaussian.covariance import TimeGrid, run_fisher_scoring
from longclust._kernels.gaussian.means import fit_mean_deviations
from longclust._kernels.gaussian.structures import EncodedStructure
from longclust._kernels.posterior import normalize_log_densities
from longclust._kernels.runtime import get_thread_count


def list_signatures() -> dict[Any, tuple[Any, ...]]:
    """The signatures of the kernels that a default fit calls last, in the order to compile them."""
    x1, x2, x3, x4 = (np.empty((1,) * ndim) for ndim in range(1, 5))
    offsets, points = np.empty(1, np.int64), lloyd.Points(x2, x1, False, 2.0)
    grid, structure = TimeGrid(x1, 0.0, x2), EncodedStructure(0, 0, 0, 0, x1, x1)
    arguments: dict[Any, tuple[Any, ...]] = {
        fit_mean_deviations: (x4, x4, x2, offsets, offsets, x3, x2, 0.0),
        lloyd.iterate_lloyd: (points, x3, 0, 0.0),
        lloyd.seed_centres: (points, x3),
        # By now, the main process has cached the kernels that this one calls.
        run_fisher_scoring: (grid, structure, x1, x2, 0.0, x2, 0.0, 0, 0.0),
        normalize_log_densities: (x2,),
    }
    return {kernel: tuple(map(numba.typeof, values)) for kernel, values in arguments.items()}


@contextmanager
def precompile_kernels() -> Iterator[None]:
    """Run this module in a subprocess during the block, if the cache is writable and lacks it."""
    with ExitStack() as stack:
        if _is_uncached(fit_mean_deviations) and get_thread_count() > 1:
            streams: Any = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
            with suppress(OSError):  # the kernels are then compiled on first use
                process = subprocess.Popen([sys.executable, "-P", "-m", __name__], **streams)
                stack.callback(process.wait)
                stack.callback(process.kill)  # numba writes its cache files atomically
        yield


def _is_uncached(kernel: Any) -> bool:
    """False if there is no cache: under NUMBA_DISABLE_JIT, or with no writable directory."""
    if not hasattr(kernel, "stats") or not kernel.stats.cache_path:
        return False
    return not any(Path(kernel.stats.cache_path).glob(f"*.{kernel.__qualname__}-*.nbi"))


if __name__ == "__main__":
    for kernel, signature in list_signatures().items():
        kernel.compile(signature)
