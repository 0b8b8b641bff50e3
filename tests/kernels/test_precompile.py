import subprocess
from unittest.mock import Mock

import pytest

import longclust as lc
from longclust._kernels import precompile


def test_signatures_are_those_of_a_fit(single_subsample):
    lc.cluster(lc.simulate(10, time=range(4)), 2, means="smooth", method="mixture", n_init=2)
    for kernel, signature in precompile.list_signatures().items():
        assert signature in kernel.signatures
        assert not precompile._is_uncached(kernel)


@pytest.mark.parametrize(("thread_count", "process_count"), [(1, 0), (2, 1)])
def test_subprocess_ends_with_the_block(thread_count, process_count, monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", str(thread_count))
    monkeypatch.setattr(precompile, "_is_uncached", lambda kernel: True)
    monkeypatch.setattr(subprocess, "Popen", popen := Mock())
    with pytest.raises(KeyboardInterrupt), precompile.precompile_kernels():
        raise KeyboardInterrupt
    assert popen.call_count == process_count
    assert [call[0] for call in popen.return_value.method_calls] == ["kill", "wait"] * process_count
