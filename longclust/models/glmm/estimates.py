"""The parameter table of a GLMM, in the user's units."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from longclust._kernels.runtime import Bools, Floats
from longclust.models.glmm.marginal_means import compute_latent_means
from longclust.models.glmm.model import GLMMParameters
from longclust.models.glmm.panels import evaluate_basis
from longclust.models.outcome import ParameterEstimate
from longclust.models.time_terms import build_polynomial_terms, build_time_terms

MIN_LATENT_SD = 0.02  # a smaller latent standard deviation is reported as on its bound


class RandomTerm(NamedTuple):
    """A random effect or a serial process."""

    variable: int
    name: str
    loadings: Floats  # on the state's elements, in the user's units
    is_singular: bool


def list_estimates(model: GLMMParameters) -> list[ParameterEstimate]:
    rows: list[ParameterEstimate] = []
    is_separated = detect_separation(model)
    for v in range(len(model.spec.families)):
        if v < model.spec.n_processes:
            rows += _iter_mean_estimates(model, v, is_separated[v].tolist())
        else:
            rows += _iter_measurement_estimates(model, v)
        rows += _iter_family_estimates(model, v)
    rows += _iter_covariance_estimates(model)
    order = ["mean", "adjust", "covariance", "family"]
    return sorted(rows, key=lambda row: order.index(row.part))


def list_variance_estimates(model: GLMMParameters) -> list[ParameterEstimate]:
    """The rows of the noise and of the random effects."""
    rows = [x for v in range(len(model.spec.families)) for x in _iter_family_estimates(model, v)]
    return [*(x for x in rows if x.part == "covariance"), *_iter_covariance_estimates(model)]


def detect_separation(model: GLMMParameters) -> Bools:
    """Return, by (variable, cluster), whether the coefficients have no finite maximum.

    This is separation: the response is saturated at some times, and the other times are fewer than
    the terms of the mean.
    """
    spec, layout, aux_params = model.spec, model.layout, model.coefficients.aux_params
    times = layout.times
    if layout.has_irregular_times:
        times = layout.denormalize_times(np.linspace(0, 1, 25))
    sds = np.linalg.norm(model.variable_loadings, axis=(2, 3))
    margins = 2 * (sds * np.exp(model.coefficients.log_scales))[..., None]
    means = compute_latent_means(model, times)
    is_saturated = np.ones(means.shape, bool)
    for v, family in enumerate(spec.families):
        is_saturated[v] &= family.is_saturated(means[v] - margins[v], aux_params[v])
        is_saturated[v] &= family.is_saturated(means[v] + margins[v], aux_params[v])
    return np.asarray(is_saturated.any(axis=2) & ((~is_saturated).sum(axis=2) < spec.term_table))


def _compute_location_scale(model: GLMMParameters, v: int) -> tuple[float, float]:
    return model.spec.families[v].compute_location_scale(model.coefficients.aux_params[v])


def _list_groups(model: GLMMParameters, v: int) -> list[tuple[int, int]]:
    """Each group of variable `v` with its first cluster. They differ only in a dual model."""
    groups = model.spec.groups
    clusters = dict.fromkeys(model.spec.first_clusters[v].tolist())
    return sorted((groups[j][v] if groups else j, j) for j in clusters)


def _iter_mean_estimates(
    model: GLMMParameters, v: int, is_separated: list[bool]
) -> Iterator[ParameterEstimate]:
    """Yield mean coefficients at covariates of 0."""
    spec, layout, basis = model.spec, model.layout, model.basis
    origin, unit = _compute_location_scale(model, v)
    encoder = layout.encoder
    splits = [spec.n_by_cluster, spec.n_covariates]
    by_cluster, common, time_coefs = np.split(unit * model.coefficients.means[v], splits, axis=1)
    cluster_coefs, cluster_shifts = encoder.adjust_by_cluster.unwhiten_coefficients(by_cluster)
    common_coefs, shift = encoder.adjust.unwhiten_coefficients(common[0])
    for group, j in _list_groups(model, v):
        n_terms = int(spec.term_table[v, j])
        if n_terms <= 2:
            names, nodes, matrix = build_polynomial_terms(layout, n_terms)
        else:
            names, nodes, matrix = build_time_terms(layout, basis, n_terms)
        values = evaluate_basis(basis, nodes)[:, :n_terms] @ time_coefs[j, :n_terms]
        values += origin + shift + cluster_shifts[j]
        for term, value in zip(names, (matrix @ values).tolist(), strict=True):
            yield ParameterEstimate("mean", group, v, term, value, on_bound=is_separated[j])
        names = encoder.adjust_by_cluster.column_names
        for term, value in zip(names, cluster_coefs[j].tolist(), strict=True):
            yield ParameterEstimate("adjust", group, v, term, value, on_bound=is_separated[j])
    for term, value in zip(encoder.adjust.column_names, common_coefs.tolist(), strict=True):
        yield ParameterEstimate("adjust", None, v, term, value)


def _iter_measurement_estimates(model: GLMMParameters, v: int) -> Iterator[ParameterEstimate]:
    """Yield the regression of variable `v` on a common process, which has the first's scale."""
    process_origin, process_unit = _compute_location_scale(model, 0)
    origin, unit = _compute_location_scale(model, v)
    loading = float(model.process_slopes[v] * unit / process_unit)
    intercept = origin + unit * model.coefficients.measurement[v, 0] - loading * process_origin
    yield ParameterEstimate("family", None, v, "process_intercept", float(intercept))
    yield ParameterEstimate("family", None, v, "process_loading", loading)


def _iter_family_estimates(model: GLMMParameters, v: int) -> Iterator[ParameterEstimate]:
    family, aux_params = model.spec.families[v], model.coefficients.aux_params[v]
    is_by_cluster = model.spec.has_cluster_aux and model.k > 1
    unit = _compute_location_scale(model, v)[1]
    for row in family.list_shared_estimates(aux_params):
        yield ParameterEstimate(row.part, None, v, *row[1:])
    for group, j in _list_groups(model, v) if is_by_cluster else [(None, 0)]:
        for row in family.list_estimates(aux_params[j], model.layout, unit):
            yield ParameterEstimate(row.part, group, v, *row[1:])


def list_random_terms(model: GLMMParameters, j: int) -> list[RandomTerm]:
    spec, basis = model.spec, model.effects_basis
    effects, n_static = spec.random_effects, spec.n_static
    log_scales = model.coefficients.log_scales
    is_negligible = log_scales[j] - log_scales.max() < np.log(MIN_LATENT_SD)
    _, nodes, matrix = build_time_terms(model.layout, basis, len(basis.knots))
    terms = []
    for v in range(spec.n_processes):
        loadings = model.variable_loadings[v, j if spec.has_cluster_loadings else 0]
        scaled = loadings * _compute_location_scale(model, v)[1] * np.exp(log_scales[j])
        if effects.n_effects:
            pivots = abs(loadings[:, v * effects.n_effects % n_static :].diagonal())
            pivots = pivots[: effects.n_effects]
            if spec.random_covariance != "diagonal":  # then one small pivot constrains them all
                pivots[:] = pivots.min()
            rows = matrix @ evaluate_basis(basis, nodes) @ scaled[:, :n_static]
            for name, row, pivot in zip(effects.effect_names, rows, pivots, strict=True):
                terms.append(RandomTerm(v, name, row, is_negligible or pivot < MIN_LATENT_SD))
        if effects.has_serial:
            is_singular = is_negligible or abs(loadings[0, n_static + v]) < MIN_LATENT_SD
            terms.append(RandomTerm(v, "serial", scaled[0, n_static:], is_singular))
    return terms


def _iter_covariance_estimates(model: GLMMParameters) -> Iterator[ParameterEstimate]:
    """Yield (co)variances. One between two variables belongs to the later and names the earlier."""
    spec, layout, skew, rate = model.spec, model.layout, model.skew, model.decay_rate
    create_row = partial(ParameterEstimate, "covariance")
    variance_factor = np.exp(skew**2) * np.expm1(skew**2) / skew**2 if skew else 1.0
    is_by_cluster = (spec.has_cluster_scales or spec.has_cluster_loadings) and model.k > 1
    for cluster in range(model.k) if is_by_cluster else [None]:
        terms = list_random_terms(model, cluster or 0)
        for first, second in combinations_with_replacement(terms, 2):
            if first is not second and not _has_free_covariance(model, first, second):
                continue
            v, value = second.variable, float(first.loadings @ second.loadings * variance_factor)
            on_bound = bool(first.is_singular or second.is_singular)
            if first is second:
                yield create_row(cluster, v, f"{first.name}_variance", value, "log", on_bound)
            else:
                suffix = f"[variable {first.variable + 1}]" if first.variable != v else ""
                term = f"{first.name}{suffix}_{second.name}_covariance"
                yield create_row(cluster, v, term, value, on_bound=on_bound)
    if spec.random_effects.has_serial:
        on_bound = not 0.01 < rate < min(0.98 * model.max_decay_rate, 8 / layout.visit_spacing)
        yield create_row(None, None, "range", float(layout.time_span / rate), "log", on_bound)
    if spec.random_effects.is_skewed:
        sign = np.sign(skew * model.coefficients.loadings.item())
        skewness = float((np.exp(skew**2) + 2) * np.sqrt(np.expm1(skew**2)) * sign)
        on_bound = bool(abs(model.coefficients.skew[0]) > 2.5)
        yield create_row(None, 0, "intercept_skewness", skewness, on_bound=on_bound)


def _has_free_covariance(model: GLMMParameters, first: RandomTerm, second: RandomTerm) -> bool:
    if "serial" in (first.name, second.name):
        return first.name == second.name
    if model.spec.random_effects.is_shared:  # the covariances with the first give all others
        return first.variable == 0
    return model.spec.random_covariance != "diagonal"
