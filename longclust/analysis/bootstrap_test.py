"""`bootstrap_test`: the parametric bootstrap likelihood ratio test (McLachlan 1987)."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from longclust._kernels.runtime import limit_blas_threads
from longclust.analysis.refit import require_data
from longclust.analysis.resample import create_seed_sequence, fix_bounds, run_replicates
from longclust.clustering.dispatch import define_problem
from longclust.clustering.fitting import Fitter, resolve_method
from longclust.data.blocks import Block
from longclust.data.chunks import ChunkedData
from longclust.errors import InputError
from longclust.messages import format_option
from longclust.models.clusters import MixtureFit
from longclust.results.result import Result
from longclust.search.options import USER_SUPPLIED, Options
from longclust.search.validators import validate_cluster_counts, validate_integer

MAX_RESAMPLES = 10_000
MIN_PARALLEL_FITS, MAX_PARALLEL_CELLS = 60, 1_000_000  # for worker processes to save time
N_INIT_FRACTION = 0.4  # simulated studies follow the model, so their maxima are easier to find
MAX_DRAW_ATTEMPTS = 20  # of one simulated study, until every variable varies
INTERPRETATION_NOTE = (
    "A small p says that k - 1 clusters of this model do not fit. It does not say that the groups "
    "are distinct: skew or a wrong correlation is enough."
)


def bootstrap_test(
    result: Result,
    n_resamples: int = 99,
    *,
    k: Any = None,
    random_state: int | None = 0,
    progress: bool = True,
) -> pd.DataFrame:
    """Test a mixture of k clusters against one of k - 1, by simulating from the smaller.

    This tests the model's fit, and not whether groups are distinct: skew or a misspecified
    correlation also gives a small p. Each simulated study keeps the subjects' times, missing
    values and covariates, and is fitted with the result's options and a smaller `n_init`.

    Parameters
    ----------
    result : Result
        Fitted with ``method="mixture"`` or ``"auto"``, without weights or sampling units.
    n_resamples : int
        The smallest possible p is 1 / (n_resamples + 1).
    k : int or range, optional
        The numbers of clusters to test. The default is every k above 1 in the result.
    random_state : int or None
        The seed of the simulations. The output does not depend on the number of cores.
    progress : bool
        Show a progress bar after a second, in a terminal or a notebook.

    Returns
    -------
    DataFrame
        By k: the ``statistic``, which is twice the gain in log-likelihood, its ``p``, and the
        number of simulations that ``failed`` to fit, which count as exceeding the statistic.

    Examples
    --------
    >>> import longclust as lc
    >>> result = lc.cluster(lc.datasets.load("trial"), 2, method="mixture", n_init=2)
    >>> lc.bootstrap_test(result, n_resamples=3).index.tolist()
    [2]
    """
    data = require_data(result, "The test")
    _check_supported(data, result.options)
    options = _build_nested_options(result)
    n_resamples = validate_integer("n_resamples", n_resamples, 1, MAX_RESAMPLES)
    entropy = create_seed_sequence(random_state).entropy
    ks = [k for k in validate_cluster_counts(list(result.models) if k is None else k) if k > 1]
    if not ks:
        raise InputError(
            f"The test compares k clusters with k - 1. Pass {format_option('k', 2)}, or fit a "
            "larger k."
        )
    chunks = result.build_study().chunks
    fits = _fit_mixtures(chunks, data, options, sorted({*ks, *(k - 1 for k in ks)}))
    statistics = np.array([_compute_lr_statistic(fits, k) for k in ks])

    n_init = max(round(N_INIT_FRACTION * options.n_init), min(options.n_init, 4))
    options = replace(options, n_init=n_init)
    tasks = [
        (fits[k - 1], chunks, data, options, [entropy, k, replicate])
        for k in ks
        for replicate in range(n_resamples)
    ]
    is_parallel = len(tasks) >= MIN_PARALLEL_FITS and data.size <= MAX_PARALLEL_CELLS
    replicates = run_replicates(_simulate_lr_statistic, tasks, is_parallel, "Simulating", progress)
    simulated = np.reshape(list(replicates), (len(ks), n_resamples))
    exceedance_counts = n_resamples - (simulated < statistics[:, None]).sum(axis=1)
    columns = {
        "statistic": statistics,
        "p": (1 + exceedance_counts) / (1 + n_resamples),
        "failed": np.isnan(simulated).sum(axis=1),
    }
    table = pd.DataFrame(columns, pd.Index(ks, name="k"))
    table.attrs = {"n_resamples": n_resamples, "note": INTERPRETATION_NOTE}
    return table


def _check_supported(data: xr.DataArray, options: Options) -> None:
    if resolve_method(options) not in ("auto", "mixture"):
        requirement = f"a likelihood: fit with {format_option('method', 'mixture')}"
    elif data.chunks is not None:
        requirement = "the data in memory: fit data.compute()"
    elif options.weights or options.sampling_unit:
        requirement = "independent subjects of equal weight: compare BICs instead"
    elif options.group_counts:
        requirement = "one set of clusters: test each variable of a dual model alone"
    elif options.argument_by_cluster:
        requirement = "one degree for all clusters"
    elif USER_SUPPLIED in (options.init, options.correlation):
        requirement = "to refit each k: leave out the given centres or correlation"
    else:
        return
    raise InputError(f"The bootstrap test needs {requirement}.")


def _build_nested_options(result: Result) -> Options:
    """Options that fit the result's mixture, with nested models across k, to any similar data."""
    options, model = result.options, result.models[result.k]
    if options.correlation == "auto" and isinstance(model, MixtureFit) and model.normal_outcome:
        # This fixes one covariance structure at every k, and excludes curved groups.
        name, variance, *_ = model.metric.covariance.structure
        options = replace(options, correlation=name, variance=variance)
    families = tuple((str(name), family) for name, family in result.families.items())
    return fix_bounds(result, replace(options, method="mixture", family=families))


def _fit_mixtures(
    chunks: ChunkedData, data: xr.DataArray, options: Options, ks: list[int]
) -> dict[int, Any]:
    with limit_blas_threads():
        solutions = Fitter(chunks, define_problem(chunks, options, data), ks[-1]).search_models(ks)
        return {k: solution.clusters for k, solution in solutions.items()}


def _compute_lr_statistic(fits: dict[int, MixtureFit], k: int) -> float:
    return 2 * (fits[k].log_likelihood - fits[k - 1].log_likelihood)


def _simulate_lr_statistic(
    null_fit: MixtureFit, chunks: ChunkedData, data: xr.DataArray, options: Options, seed: list[Any]
) -> float:
    """The statistic of one study drawn from `null_fit`, or NaN if it cannot be fitted.

    A rare binary outcome can be absent from a draw, so draws are conditional on its varying.
    """
    block, rng = Block.from_chunk(null_fit.layout, chunks.all_subjects), np.random.default_rng(seed)
    for _ in range(MAX_DRAW_ATTEMPTS):
        simulated = null_fit.mixture.simulate_chunk(block, rng)
        values = simulated.values[..., null_fit.layout.modelled_indices]
        if (np.fmax.reduce(values, axis=(0, 1)) > np.fmin.reduce(values, axis=(0, 1))).all():
            break
    chunks = replace(chunks, all_subjects=simulated)
    data = data.copy(deep=False, data=simulated.values)
    k = null_fit.k + 1
    try:
        return _compute_lr_statistic(_fit_mixtures(chunks, data, options, [k - 1, k]), k)
    except InputError:
        return np.nan
