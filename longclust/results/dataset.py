"""Assessments of every k as one labelled dataset. This is where labels are restored."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from longclust._kernels.runtime import Bools, Floats, limit_blas_threads
from longclust.correlation.fit import build_time_index
from longclust.data.blocks import Study
from longclust.data.construction import create_dataset
from longclust.inference.mean_errors import MeanErrorEstimator
from longclust.inference.parameter_covariance import (
    compute_curve_errors,
    estimate_parameter_covariance,
)
from longclust.models.assignment import HardAssignment
from longclust.models.clusters import ClusterModel, MixtureFit
from longclust.models.kmeans import KMeansModel
from longclust.results.assessment import Assessment
from longclust.results.lazy_rows import create_lazy_array
from longclust.results.observed import ObservedMoments
from longclust.search.mixture_search import Solution
from longclust.tabular.preparation_steps import restrict_steps

N_CURVE_POINTS = 41
CURVE_DIMS = ("k", "cluster", "time", "variable")
MIN_MEMBERS_FOR_MEAN = 3  # observed at a time, for their cluster's mean to be reported there
DELTA_METHOD_SAMPLE_SIZE = 2000  # drawn from a study of over twice as many subjects
MAX_OVERSHOOT = 0.05  # of the range; a tenth of it at irregular times, where clipping shows


def compute_curve_times(clusters: ClusterModel) -> Floats:
    """The times at which means are reported: the visits, or a regular grid for irregular times."""
    layout = clusters.layout
    if not (layout.has_irregular_times and isinstance(clusters, MixtureFit)):
        return layout.times
    first, last = clusters.metric.means.basis.knots[[0, -1]]  # outside [0, 1] in a reused layout
    start, stop = layout.denormalize_times(np.array([min(first, 0), max(last, 1)]))
    return np.linspace(start, stop, N_CURVE_POINTS)


def build_result_dataset(
    data: xr.DataArray,
    study: Study,
    solutions: dict[int, Solution],
    assessments: list[Assessment],
    criteria: dict[str, list[float]],
    extremes: Floats | None,
    has_profile: bool,
    jaccard_rows: Sequence[Callable[[], Floats]],
) -> xr.Dataset:
    """Build `Result.dataset`. `extremes` are each variable's minimum and maximum, to clip means.

    `jaccard_rows` has a function for each k, which is called when that row is first read.
    """
    ks, times = list(solutions), compute_curve_times(assessments[0].clusters)
    # A new `Study`, so that the result does not retain the cached blocks of the search.
    estimator = MeanErrorEstimator(Study(study.layout, study.chunks), ks[-1])
    rows = [
        _compute_cluster_arrays(assessment, estimator, times, extremes, has_profile)
        for assessment in assessments
    ]
    variables: dict[str, Any] = {}
    for name, template in rows[0].items():
        if callable(template):
            shape = (len(ks), ks[-1], len(times), data.shape[2])
            variables[name] = (CURVE_DIMS, create_lazy_array([row[name] for row in rows], shape))
            continue
        fill_value = 0 if name in ("sizes", "counts") else np.nan
        table = np.full((len(ks), ks[-1], *template.shape[1:]), fill_value)
        for i, row in enumerate(rows):
            table[i, : ks[i]] = row[name]
        variables[name] = (CURVE_DIMS[: table.ndim], table)
    variables |= {
        "labels": (("k", "subject"), np.array([x.labels for x in assessments])),
        "atypical": (("k", "subject"), np.array([x.is_atypical for x in assessments])),
        "reason": (("k", "subject"), np.array([x.reason_codes for x in assessments])),
        "criteria": (("k", "criterion"), np.array(list(criteria.values()), float).T),
        "entropy": ("k", np.array([x.entropy for x in assessments])),
        "explained": ("k", np.array([x.profile_moments.explained_share for x in assessments])),
        "starts": ("k", np.array([x.n_starts for x in solutions.values()])),
        "starts_at_best": ("k", np.array([x.n_agreeing for x in solutions.values()])),
        "set_aside": ("k", np.array([x.n_excluded for x in solutions.values()])),
        "log_likelihood": ("k", np.array([x.log_likelihood for x in assessments])),
    }
    labels = {
        "k": pd.Index(np.array(ks)),
        "cluster": pd.Index(np.arange(ks[-1])),
        "criterion": pd.Index(list(criteria), object),
        "time": build_time_index(times, data),
        "variable": data.get_index("variable"),
        "subject": data.get_index("subject"),
    }
    attrs = {**data.attrs, "n_subjects": len(data), **restrict_steps(data)}
    if (units := study.chunks.all_subjects.columns.get("unit")) is not None:
        attrs["n_sampling_units"] = len(np.unique(np.asarray(units)))
    variables["jaccard"] = ("k", "cluster"), create_lazy_array(jaccard_rows, (len(ks), ks[-1]))
    dataset = create_dataset(variables, labels, attrs)
    has_visit_names = "visit" in data.coords and data["visit"].dims == ("time",)
    if has_visit_names and not study.layout.has_irregular_times:
        dataset.coords["visit"] = data["visit"].variable
    if study.chunks.is_lazy:  # only the Jaccard indices need no pass over the Dask array
        for name in variables.keys() - {"jaccard"}:
            dataset.variables[name].load()
    return dataset


def _compute_cluster_arrays(
    assessment: Assessment,
    estimator: MeanErrorEstimator,
    times: Floats,
    extremes: Floats | None,
    has_profile: bool,
) -> dict[str, Any]:
    """The dataset's arrays by cluster at one k. Standard errors are callables, evaluated lazily."""
    clusters, raw_moments, profile_moments = (
        assessment.clusters,
        assessment.raw_moments,
        assessment.profile_moments,
    )
    study = estimator.study
    means = _compute_means(assessment, times)
    if extremes is not None and isinstance(clusters, MixtureFit):
        means = _clip_means(
            means,
            extremes,
            MAX_OVERSHOOT / 10 if study.layout.has_irregular_times else MAX_OVERSHOOT,
        )
    is_reported = _find_supported_means(assessment) & ~np.isnan(means)
    means = np.where(is_reported, means, np.nan)
    compute_influence_errors = partial(estimator.compute_errors, clusters, times)
    compute_errors = partial(compute_influence_errors, profile_moments.standard_errors)
    if isinstance(clusters, MixtureFit) and uses_delta_method(clusters):
        compute_errors = partial(_compute_delta_method_errors, clusters, study, times)
    row: dict[str, Any] = {
        "sizes": assessment.sizes,
        "shares": assessment.weights / assessment.weights.sum(),
        **assessment.compute_diagnostics(),
        "means": means,
        "standard_errors": partial(_compute_masked, is_reported, compute_errors),
        "observed_means": raw_moments.means,
        "observed_sd": raw_moments.sd,
        "counts": raw_moments.counts,
    }
    if has_profile:
        row |= {"profile_means": means, "profile_standard_errors": row["standard_errors"]}
        row |= {"means": raw_moments.means, "standard_errors": raw_moments.standard_errors.copy}
        if study.layout.has_irregular_times and isinstance(clusters, MixtureFit):
            terms = clusters.metric.means.basis.evaluate(study.layout.normalize_times(times))
            row["means"] = _smooth_binned_means(raw_moments, terms[:, :5])
        elif not isinstance(clusters, MixtureFit) or clusters.normal_outcome:
            row["standard_errors"] = partial(
                compute_influence_errors, raw_moments.standard_errors, use_raw=True
            )
    return row


def uses_delta_method(fit: MixtureFit) -> bool:
    """Whether the means depend on parameters that the influence of a subject's cells omits."""
    encoder = fit.layout.encoder
    has_covariates = any(map(len, (encoder.adjust, encoder.adjust_by_cluster, encoder.predictors)))
    return fit.normal_outcome is None or has_covariates or bool(encoder.event)


def _compute_delta_method_errors(fit: MixtureFit, study: Study, times: Floats) -> Floats:
    with limit_blas_threads():
        return compute_curve_errors(
            fit,
            estimate_parameter_covariance(fit, study, sample_size=DELTA_METHOD_SAMPLE_SIZE),
            times,
        )


def _compute_masked(is_reported: Bools, compute_errors: Callable[[], Floats]) -> Floats:
    return np.where(is_reported, compute_errors(), np.nan)


def _compute_means(assessment: Assessment, times: Floats) -> Floats:
    clusters, layout = assessment.clusters, assessment.clusters.layout
    if isinstance(clusters, KMeansModel):
        if clusters.has_median_centres:
            return clusters.compute_mean_curves(times)
        return assessment.profile_moments.means
    assert isinstance(clusters, MixtureFit)
    metric = clusters.metric
    has_free_means = not metric.free_parameters.term_penalty and len(
        metric.means.basis.knots
    ) == len(times)
    is_hard = isinstance(clusters.assignment, HardAssignment)
    if is_hard and has_free_means and assessment.compute_member_averages() is not None:
        return assessment.profile_moments.means
    if layout.null_space.size and not np.ptp(layout.null_space) and not layout.has_irregular_times:
        curves = metric.compute_standardized_means(times)  # with gaps, their mean drifts from 0
        return metric.layout.unstandardize_curves(curves - curves.mean(axis=2, keepdims=True))
    return clusters.compute_mean_curves(times)


def _find_supported_means(assessment: Assessment) -> Bools:
    """Whether enough members were observed at each visit, or on both sides of each time."""
    observed = assessment.profile_moments
    if isinstance(assessment.clusters, KMeansModel):
        return np.asarray(observed.is_covered)
    counts = observed.counts
    if assessment.clusters.layout.has_irregular_times:
        counts = np.minimum(counts.cumsum(axis=1), counts[:, ::-1].cumsum(axis=1)[:, ::-1])
    min_counts = np.minimum(MIN_MEMBERS_FOR_MEAN, assessment.sizes / 4)[:, None, None]
    return np.asarray(observed.is_covered & (counts >= min_counts))


def _clip_means(means: Floats, extremes: Floats, overshoot: float) -> Floats:
    """Clip `means` to `extremes`; NaN if beyond them by over `overshoot` times their range."""
    low, high = extremes
    clipped = np.clip(means, low, high)
    return np.where(
        np.abs(means - clipped) <= overshoot * (high - low) + 1e-9 * abs(high), clipped, np.nan
    )


def _smooth_binned_means(observed: ObservedMoments, terms: Floats) -> Floats:
    """A least squares curve through each cluster's values, which were binned by time."""
    curves = np.empty(observed.mean.shape)
    for j, v in np.ndindex(curves[:, 0].shape):
        root_weights = np.sqrt(observed.weight[j, :, v])
        coefficients = np.linalg.lstsq(
            terms * root_weights[:, None], observed.mean[j, :, v] * root_weights
        )[0]
        curves[j, :, v] = terms @ coefficients
    return np.where(observed.is_covered, curves, np.nan)
