"""The SD of the values at each visit, beside that of values simulated from the model."""

from dataclasses import replace

import numpy as np
import pandas as pd

from longclust._kernels.runtime import Floats, Ints
from longclust.correlation.fit import convert_times_to_index
from longclust.data.blocks import Block, Study
from longclust.optimization.subsampling import draw_uniform_sample
from longclust.results.base import BaseResult
from longclust.results.subject_curves import compute_priors, get_subject_model

MAX_SAMPLE_SIZE = 5000
SIMULATED_SUBJECTS, MAX_SIMULATED_CELLS = 4000, 100_000  # beyond one copy of the sample
N_PERIODS = 8  # for subjects' own times


def check_variances(result: BaseResult, study: Study) -> pd.DataFrame:
    """See `Result.check_variances`."""
    fit, outcome = get_subject_model(result)
    seed = result.options.random_state
    block, rng = draw_uniform_sample(study, MAX_SAMPLE_SIZE, seed)[0], np.random.default_rng(seed)
    block = block.take_rows(block.weights > 0)
    n_copies = SIMULATED_SUBJECTS // len(block)
    n_copies = min(n_copies, MAX_SIMULATED_CELLS // block.chunk.values.size)
    copies = block.take_rows(np.tile(np.arange(len(block)), n_copies + 1))
    labels = (rng.random(len(copies)) > compute_priors(fit, copies).cumsum(axis=0)[:-1]).sum(axis=0)
    simulated = outcome.simulate_chunk(copies.with_layout(outcome.layout), labels, rng)

    index = result.dataset.get_index("time")
    edges = np.empty(0)
    if (times := block.chunk.times) is not None:
        quantiles = np.linspace(0, 1, N_PERIODS + 1)
        edges = np.unique(np.quantile(times[block.is_visit_observed], quantiles))
        index = convert_times_to_index((edges[1:] + edges[:-1]) / 2, index.dtype.kind)
    tables = []
    for v, variable in enumerate(result.families):
        counts, observed = _compute_sds(block, v, edges, len(index))
        fitted = _compute_sds(replace(copies, chunk=simulated), v, edges, len(index))[1]
        table = pd.DataFrame({"variable": variable, "time": index, "count": counts})
        table = table.assign(observed_sd=observed, fitted_sd=fitted)
        tables.append(table[counts > 1])
    table = pd.concat(tables, ignore_index=True)
    return table.assign(ratio=table["fitted_sd"] / table["observed_sd"].replace(0, np.nan))


def _compute_sds(block: Block, v: int, edges: Floats, n_bins: int) -> tuple[Ints, Floats]:
    """The number of values of variable `v` in each visit or period, and their weighted SD."""
    chunk = block.chunk
    subjects, bins = cells = np.nonzero(~np.isnan(chunk.values[..., v]))
    if chunk.times is not None:
        bins = np.searchsorted(edges[1:-1], chunk.times[cells])
    values, weights = chunk.values[..., v][cells], block.weights[subjects]
    counts, totals = np.bincount(bins, minlength=n_bins), np.bincount(bins, weights, n_bins)
    with np.errstate(divide="ignore", invalid="ignore"):
        deviations = values - (np.bincount(bins, weights * values, n_bins) / totals)[bins]
        variances = np.bincount(bins, weights * deviations**2, n_bins) / totals
        return counts, np.sqrt(variances * counts / (counts - 1))
