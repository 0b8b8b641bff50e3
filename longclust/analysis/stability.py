"""`stability`: the reproducibility of the clusters in bootstrap resamples."""

import textwrap
import warnings
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import xarray as xr

from longclust._kernels.gaussian.structures import STRUCTURES
from longclust._kernels.runtime import Floats, Ints
from longclust.analysis import resample
from longclust.analysis.agreement import count_label_pairs, match_clusters
from longclust.analysis.refit import (
    build_unit_count_notes,
    get_cluster_indices,
    refit_result,
    require_clusters,
)
from longclust.errors import ConvergenceWarning, InputError
from longclust.models.clusters import MixtureFit
from longclust.results.assignment import compute_assignment_table
from longclust.results.result import Result
from longclust.search.options import USER_SUPPLIED, Options
from longclust.search.validators import validate_integer
from longclust.selection.resampling import compute_jaccard
from longclust.thresholds import MIN_JACCARD

MIN_TRUSTED_JACCARD, MAX_DISSOLVED_JACCARD = 0.6, 0.5  # Hennig's
MIN_CONSISTENCY = 0.8
MAX_RESAMPLES = 100_000
MIN_PARALLEL_RESAMPLES, MAX_PARALLEL_CELLS = 50, 5_000_000  # for worker processes to save time


@dataclass(frozen=True, eq=False, repr=False)
class Stability:
    """The reproducibility of the clusters in bootstrap resamples.

    Attributes
    ----------
    clusters : DataFrame
        By cluster: its ``size``, its mean ``jaccard`` index with the most similar cluster of a
        resample, and the share of resamples in which it ``dissolved`` (an index of 0.5 or less).
        Both are NaN for a cluster with no subject, such as an empty combination of a dual model.
    jaccard : DataArray
        The index by (resample, cluster).
    consistency : DataArray
        By subject: the share of resamples whose fit assigns it to its original cluster. NaN if it
        is unassigned.
    notes : tuple of str
    """

    clusters: pd.DataFrame
    jaccard: xr.DataArray
    consistency: xr.DataArray
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        table = self.clusters.reset_index()
        jaccard = table["jaccard"]
        table["verdict"] = np.select(
            [table["size"] == 0, jaccard >= MIN_JACCARD, jaccard >= MIN_TRUSTED_JACCARD],
            ["empty", "stable", "doubtful"],
            "not to be trusted",
        )
        formatters = {"jaccard": "{:.2f}".format, "dissolved": "{:.0%}".format}
        consistent_count = int((self.consistency >= MIN_CONSISTENCY).sum())
        paragraphs = [
            f"Stability of {len(table)} clusters in {len(self.jaccard):,} bootstrap resamples",
            table.to_string(index=False, na_rep="-", formatters=formatters),  # type: ignore[arg-type]
            f"{consistent_count:,} of {int(self.consistency.count()):,} subjects keep their "
            f"cluster in at least {MIN_CONSISTENCY:.0%} of resamples.",
            *(textwrap.fill(note, 100) for note in self.notes),
        ]
        return "\n\n".join(paragraphs)


def stability(
    result: Result,
    n_resamples: int = 100,
    *,
    random_state: int | None = 0,
    progress: bool = True,
) -> Stability:
    """Resample the subjects with replacement, repeat the whole fit, and compare the clusters.

    Each fit uses the result's own options at `result.k`, with new starts and a new covariance
    estimate. It then assigns all of the original subjects. If the result has sampling units,
    whole units are resampled. A resample that lacks a rare category, cause or outcome level is
    fitted without the parameters for it.

    Parameters
    ----------
    result : Result
        If it has one cluster, its descriptive split is assessed.
    n_resamples : int
    random_state : int or None
        The seed of the resampling. The output does not depend on the number of cores.
    progress : bool
        Show a progress bar after a second, in a terminal or a notebook.

    Returns
    -------
    Stability

    Examples
    --------
    >>> import longclust as lc
    >>> result = lc.cluster(lc.datasets.load("trial"), 3, n_init=2)
    >>> lc.stability(result, n_resamples=3).jaccard.shape
    (3, 3)
    """
    result = require_clusters(result, "Stability")
    assert result.data is not None
    n_resamples = validate_integer("n_resamples", n_resamples, 1, MAX_RESAMPLES)
    seeds = resample.create_seed_sequence(random_state).spawn(n_resamples)
    is_small = result.data.chunks is None and result.data.size <= MAX_PARALLEL_CELLS
    is_parallel = (
        is_small and n_resamples >= MIN_PARALLEL_RESAMPLES and not result.options.is_plain_kmeans
    )
    tasks = [(result, seed) for seed in seeds]
    replicates = resample.run_replicates(_fit_resample, tasks, is_parallel, "Resampling", progress)

    labels, sizes = get_cluster_indices(result), result.sizes
    jaccard, match_counts = np.empty((n_resamples, result.k)), np.zeros(len(labels))
    failure_count = 0
    for i, new_labels in enumerate(replicates):
        jaccard[i], is_matched = _compare_partitions(labels, new_labels, result.k)
        match_counts += is_matched
        failure_count += new_labels.max() < 0

    jaccard[:, sizes.values == 0] = np.nan
    is_dissolved = np.where(np.isnan(jaccard), np.nan, jaccard <= MAX_DISSOLVED_JACCARD)
    columns = {"size": sizes.values, "jaccard": jaccard.mean(axis=0)}
    columns["dissolved"] = is_dissolved.mean(axis=0)
    consistency = np.where(labels >= 0, match_counts / n_resamples, np.nan)
    return Stability(
        pd.DataFrame(columns, sizes.get_index("cluster")),
        xr.DataArray(jaccard, sizes.coords, ("resample", "cluster"), name="jaccard"),
        result.atypical.copy(data=consistency).rename("consistency"),
        _build_notes(result, failure_count),
    )


def _fit_resample(result: Result, seed: np.random.SeedSequence) -> Ints:
    """Every subject's label under the fit to one resample; all -1 if that fit fails."""
    sample, data, options = resample.draw_resample(result, _build_refit_options(result), seed)
    try:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model = refit_result(result, sample, options).models[result.k]
        labels = compute_assignment_table(
            model, resample.mask_unfitted_values(data, model), options
        )[:, 0]
        return np.asarray(labels).astype(np.int8)
    except InputError:
        return np.full(len(data), -1, np.int8)


def _build_refit_options(result: Result) -> Options:
    """The result's options, with automatic choices replaced by those of the selected model.

    Fixing a standard mixture's structure also skips the search of other k for curved groups.
    """
    options, fit = replace(result.options, method=result.method), result.models[result.k]
    if options.correlation != "auto" or not isinstance(fit, MixtureFit):
        return options
    if not fit.is_soft:  # a fit that stores its members is Euclidean K-means
        return replace(options, correlation=None) if fit.member_model else options
    if (outcome := fit.normal_outcome) is None:
        name = fit.mixture.trajectory.specification.correlations[0]
        return replace(options, correlation=name) if name in STRUCTURES else options
    covariance, layout = outcome.covariance, outcome.layout
    needs_search = any(outcome.means.degrees) or layout.log_shift.any() or layout.wild_cell_detector
    if needs_search or not covariance.is_separable or covariance.noise_floor is not None:
        return options
    name, variance, *_ = covariance.structure
    return replace(options, correlation=name, variance=variance)


def _compare_partitions(labels: Ints, new_labels: Ints, k: int) -> tuple[Floats, Floats]:
    """Each cluster's best Jaccard index, and whether each subject is in the matching cluster."""
    counts = count_label_pairs(labels, new_labels, (k, k))
    return compute_jaccard(labels, new_labels, k), match_clusters(counts)[1][labels] == new_labels


def _build_notes(result: Result, failure_count: int) -> tuple[str, ...]:
    notes = []
    if result.is_descriptive:
        notes.append(
            "There is no evidence of distinct groups. A split of a continuum can be stable, and "
            "that does not make its parts groups."
        )
    if result.groups is not None:
        notes.append(
            "Each cluster is a combination of groups. A rare combination can be unstable although "
            "its groups are stable."
        )
    if result.options.correlation == USER_SUPPLIED:
        notes.append("The covariance was given, so it was not refitted.")
    if result.options.init == USER_SUPPLIED:
        notes.append("The starting centres were given, so each fit started from the result's own.")
    if failure_count:
        notes.append(
            f"{failure_count:,} resample(s) had too few different subjects to fit, and count as "
            "dissolving every cluster."
        )
    return (*notes, *build_unit_count_notes(result))
