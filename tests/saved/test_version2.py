"""The format 2 files are frozen: they represent those that users have saved."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import longclust as lc

FIXTURE_DIRECTORY = Path(__file__).with_name("version2")
EXPECTED = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())
FIXTURE_SCRIPT = runpy.run_path(str(FIXTURE_DIRECTORY.with_name("make_fixtures.py")))


@pytest.mark.parametrize("kind", FIXTURE_SCRIPT["MODEL_BUILDERS"])
def test_format_2_files_reproduce_recorded_outputs(kind):
    loaded = {name: lc.load(FIXTURE_DIRECTORY / name) for name in EXPECTED[kind]}
    new_data = FIXTURE_SCRIPT["get_new_subjects"](loaded[f"{kind}.nc"])
    for name, result in loaded.items():
        for key, values in FIXTURE_SCRIPT["compute_outputs"](result, new_data).items():
            expected = EXPECTED[kind][name][key]
            np.testing.assert_allclose(values, expected, 1e-6, 1e-6, err_msg=f"{name}: {key}")
        assert ("holds no subjects" in " ".join(str(result).split())) == name.endswith("model.nc")
    if isinstance(full_result := loaded[f"{kind}.nc"], lc.Result):
        assert (
            full_result.predict(full_result.data)["labels"].values.tolist()
            == full_result.labels.values.tolist()
        )
