import os
import subprocess
import sys

import numpy as np

SCRIPT = """
import longclust as lc
data = lc.simulate([8, 6], means=[0, 6], time=[0, 1, 3], missing=0.1)
print(lc.cluster(data, 2, method="mixture", correlation="ar1", n_init=1).log_likelihood)
print(lc.cluster(data, 2, correlation=None, n_init=1).criteria["inertia"][2])
print(lc.FuzzyCMeans(2, m=1.4).fit(lc.impute(data)).objective_)
"""


def test_compiled_kernels_match_interpreted_python(capsys):
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", SCRIPT]
    interpreted = subprocess.run(
        command, env=environment, capture_output=True, text=True, check=True
    )
    exec(SCRIPT, {})
    compiled = capsys.readouterr().out.split()
    np.testing.assert_allclose(
        np.float64(interpreted.stdout.split()), np.float64(compiled), rtol=1e-6
    )
