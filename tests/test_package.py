import pkgutil
import subprocess
import sys

from joblib import Parallel, delayed

import longclust as lc


def test_no_function_shares_its_name_with_a_subpackage():
    """Importing the subpackage would shadow the function."""
    modules = {module.name for module in pkgutil.iter_modules(lc.__path__)}
    assert modules & set(lc.__all__) == {"datasets", "metrics", "plot"}


def test_closure_over_the_package_is_picklable():
    assert Parallel(2)([delayed(lambda: lc.InputError)()]) == [lc.InputError]


ISOLATION_SCRIPT = """
import logging, signal, warnings
import matplotlib, numba, numpy as np, pandas as pd, scipy.linalg, scipy.special, xarray as xr
from numba.experimental import jitclass
from threadpoolctl import threadpool_info

def get_state():
    thread_counts = [pool["num_threads"] for pool in threadpool_info()]
    options = dict(xr.get_options()), dict(matplotlib.rcParams.copy()), np.geterr()
    handlers = signal.getsignal(signal.SIGINT), logging.root.handlers[:]
    return thread_counts, options, handlers, np.random.get_state()[1].tolist()

expected = get_state()
import longclust as lc
lc.cluster(lc.simulate(10), 2, correlation=None, criterion="calinski_harabasz")
assert get_state() == expected

@jitclass([("count", numba.int64)])
class Counter:
    def __init__(self):
        self.count = 3

assert Counter().count == 3
"""


def test_global_state_is_unchanged():
    subprocess.run([sys.executable, "-c", ISOLATION_SCRIPT], check=True)


def test_thread_count_respects_cpu_limit(monkeypatch):
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")  # joblib applies it as it does a CPU quota
    script = "from longclust._kernels import runtime; assert runtime.get_thread_count() == 1"
    subprocess.run([sys.executable, "-c", script], check=True)
