import numpy as np
import pytest
from numpy.testing import assert_allclose

import longclust as lc
from longclust.data.blocks import Block
from longclust.errors import ConvergenceWarning
from longclust.optimization.em import EMOptimizer, fit_by_em
from longclust.optimization.subsampling import merge_blocks
from longclust.search import gaussian_backend


def test_one_block_and_many_give_the_same_fit(simulated):
    data, _ = simulated(family="gaps", n=9000, separation=3)
    mixture = lc.cluster(data[:200], 3, method="mixture").models[3].mixture
    study = lc.cluster(data, 1, method="kmeans").build_study()
    assert len(study.blocks) > 1
    blocked, merged = (
        fit_by_em(mixture, subjects, max_iterations=4, tol=0)
        for subjects in (study, merge_blocks(study))
    )
    assert_allclose(blocked.mixture.parameter_vector, merged.mixture.parameter_vector, atol=1e-5)
    assert (blocked.n_iter, blocked.converged) == (4, False)


def test_run_stops_before_a_cluster_falls_below_min_size(simulated):
    result = lc.cluster(simulated()[0], 3, method="mixture")
    block = merge_blocks(result.build_study())
    is_retained = (result.labels.values != 2) | (np.cumsum(result.labels.values == 2) <= 4)
    block = Block.from_chunk(block.layout, block.chunk.take_rows(is_retained))
    start = result.models[3].mixture
    min_size = start.compute_statistics(block).sizes.min() - 1e-9
    fit = EMOptimizer(start, block, min_size=min_size).run(200).fit
    assert fit.sizes.min() >= min_size > fit_by_em(start, block).sizes.min()
    assert not fit.converged


def test_unconverged_selected_fit_warns(simulated, monkeypatch):
    monkeypatch.setattr(gaussian_backend, "MAX_FULL_DATA_ITERATIONS", 1)
    monkeypatch.setattr(gaussian_backend, "FULL_DATA_TOL", 0)
    with pytest.warns(ConvergenceWarning, match="k = 3"):
        result = lc.cluster(simulated(n=3000, separation=3)[0], 3, method="kmeans")
    assert not result.converged
    assert not result.criteria["converged"][3]
    assert "did not converge" in result.summary()


@pytest.mark.parametrize("method", ["kmeans", "mixture"])
def test_criteria_are_those_of_the_model_returned(method, simulated):
    data, _ = simulated()
    options = {"correlation": "independence", "criterion": "bic", "method": method}
    result = lc.cluster(data, range(1, 4), **options)
    for k, row in result.criteria.iterrows():
        selected = result.select(k)
        assert row["bic"] == pytest.approx(selected.correlation.bic)
        assert row["bic"] == pytest.approx(
            -2 * selected.log_likelihood + np.log(150) * row["n_parameters"]
        )
        assert row["sabic"] - row["aic"] == pytest.approx(
            (np.log(152 / 24) - 2) * row["n_parameters"]
        )
    assert result.criteria["bic"][1] > lc.cluster(data, 1).criteria["bic"][1] + 100
