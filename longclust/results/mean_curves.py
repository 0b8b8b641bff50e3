"""The clusters' mean curves at chosen times and covariate values, with confidence intervals."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from math import prod
from numbers import Real
from operator import length_hint
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import expit, logit, stdtrit

from longclust._kernels.runtime import Floats
from longclust.data.columns import format_level
from longclust.data.design import Design, DesignCovariate
from longclust.errors import InputError, format_list
from longclust.inference.parameter_covariance import (
    MAX_FLAT_ERROR,
    ParameterCovariance,
    compute_curve_errors,
)
from longclust.messages import format_option
from longclust.models.clusters import MixtureFit
from longclust.models.glmm.families import OrdinalFamily, PoissonFamily
from longclust.models.glmm.marginal_means import compute_level_probabilities, list_levels
from longclust.models.glmm.outcome import GLMMOutcome
from longclust.results.base import BaseResult
from longclust.results.dataset import uses_delta_method
from longclust.results.times import resolve_times

DIMS = ("cluster", "time", "variable", "level")
MAX_COMBINATIONS = 500  # of covariate values
MAX_MEANS = 1_000_000  # clusters x times x variables x combinations


def has_model_curves(result: BaseResult) -> bool:
    """Whether the means are functions of the parameters, and not the members' averages."""
    fit = result.models[result.k]
    if not isinstance(fit, MixtureFit) or not fit.is_soft or result.options.profile:
        return False
    spec = fit.mixture.trajectory.specification
    return uses_delta_method(fit) or spec.means in ("polynomial", "piecewise", "spline")


def predict_means(
    result: BaseResult,
    times: Any,
    at: Mapping[str, Any] | None,
    get_covariance: Callable[[], ParameterCovariance],
) -> xr.Dataset:
    """See `Result.predict_means`."""
    index, x = resolve_times(result, times)
    at = validate_covariate_values(result, at)
    coords = {"cluster": result.sizes["cluster"], "time": index, "variable": list(result.families)}
    fit = result.models[result.k]
    if not has_model_curves(result):
        return xr.Dataset(_interpolate_means(result, x), coords)
    assert isinstance(fit, MixtureFit)
    combinations = list_combinations(at)
    if (count := result.k * len(x) * len(result.families) * len(combinations)) > MAX_MEANS:
        raise InputError(
            f"That is {count:,} means, and the limit is {MAX_MEANS:,}. Give fewer times, or fewer "
            "values in at."
        )
    covariance = get_covariance()
    if isinstance(model := fit.mixture.trajectory, GLMMOutcome) and list_levels(model):
        coords["level"] = list_levels(model)
    parts = [
        _evaluate_means(result, fix_covariates(fit, values), covariance, x)
        for values in combinations
    ]
    labels = {f"{name}_" if name in DIMS else name: values for name, values in at.items()}
    dims = [name for name, values in labels.items() if values.ndim]
    shape = [len(labels[name]) for name in dims]
    variables = {
        name: ((*dims, *part_dims), np.reshape([x[name][1] for x in parts], (*shape, *array.shape)))
        for name, (part_dims, array) in parts[0].items()
    }
    return xr.Dataset(variables, coords | labels)


def validate_covariate_values(result: BaseResult, at: Any) -> dict[str, np.ndarray]:
    """Check `at` against the covariates of the means, and return its values as arrays."""
    if at is None:
        return {}
    if not isinstance(at, Mapping):
        raise InputError(
            f"at must give values by covariate, as in {format_option('at', {'drug': [0, 1]})}."
        )
    encoder = result.models[result.k].layout.encoder
    designs = encoder.adjust, encoder.adjust_by_cluster
    covariates = {x.name: x for design in designs for x in design.covariates}
    if at and result.options.profile:
        raise InputError("Under a profile the means are the members' averages, so omit at.")
    if unknown := [name for name in at if name not in covariates]:
        raise InputError(
            f"at names {format_list(unknown)}, but the means depend on "
            f"{format_list(covariates, 12) if covariates else 'no covariate'}. Fit with "
            f"{format_option('adjust', unknown)}."
        )
    count = prod(1 if isinstance(x, str) else length_hint(x, 1) for x in at.values())
    if count > MAX_COMBINATIONS:
        raise InputError(f"at has {count:,} combinations, and the limit is {MAX_COMBINATIONS}.")
    return {name: _validate_values(covariates[name], values) for name, values in at.items()}


def list_combinations(at: Mapping[str, np.ndarray]) -> list[dict[str, Any]]:
    return [dict(zip(at, x, strict=True)) for x in product(*map(np.ravel, at.values()))]


def fix_covariates(fit: MixtureFit, values: Mapping[str, Any]) -> MixtureFit:
    """`fit`, with its mean curves at these covariate `values` instead of at their averages."""
    encoder = fit.layout.encoder
    averages = encoder.adjust.reference_values | encoder.adjust_by_cluster.reference_values
    designs = {
        role: _fix_design(getattr(encoder, role), values, averages)
        for role in ("adjust", "adjust_by_cluster")
    }
    return fit.with_encoder(**designs) if values else fit


def compute_confidence_limits(values: Floats, margins: Floats, low: float, high: float) -> Floats:
    """Both limits: symmetric on the logit scale between two bounds, or the log scale above one."""
    signs = np.reshape([-1, 1], (2,) + (1,) * values.ndim)
    limits = values + signs * margins
    if np.isfinite(low):
        with np.errstate(all="ignore"):
            link_limits = low + (values - low) * np.exp(signs * margins / (values - low))
            if np.isfinite(high):
                p = (values - low) / (high - low)
                logit_margins = margins / ((high - low) * p * (1 - p))
                link_limits = low + (high - low) * expit(logit(p) + signs * logit_margins)
        # At a boundary the link's interval spans the whole range, however small the margin.
        is_interior = margins < np.minimum(values - low, high - values)
        limits = np.where(is_interior, link_limits, limits)
    return np.clip(limits, low, high)


def _validate_values(covariate: DesignCovariate, values: Any) -> np.ndarray:
    items = np.asarray(values, object)
    if covariate.levels:
        is_valid = all(format_level(x) in covariate.levels for x in items.flat)
        expected = f"among {format_list(covariate.levels, 12)}"
    else:
        is_valid = all(isinstance(x, Real) and np.isfinite(float(x)) for x in items.flat)
        expected = "finite numbers"
    if not is_valid or items.ndim > 1 or not items.size or len(set(items.flat)) < items.size:
        raise InputError(
            f"at needs distinct values of {covariate.name} that are {expected}; got {values!r}."
        )
    return np.array(items.tolist())


def _fix_design(design: Design, values: Mapping[str, Any], averages: dict[str, float]) -> Design:
    """In an interaction, a fixed value multiplies the average of the other factors."""
    factor_means = []
    for term in design.terms:
        fixed = {
            column: float(format_level(values[x.name]) == level) if level else float(values[x.name])
            for x in term.covariates
            if x.name in values
            for column, level in zip(x.column_names, x.levels[1:] or [""], strict=True)
        }
        for factors in term.factor_names:
            others = ":".join(name for name in factors if name not in fixed)
            if others and others not in averages:
                raise InputError(f"The means depend on {':'.join(factors)}: give {others} in at.")
            multiplier = np.prod([fixed[name] for name in factors if name in fixed])
            factor_means.append(multiplier * averages.get(others, 1.0))
    return replace(design, factor_means=np.array(factor_means))


def _evaluate_means(
    result: BaseResult, fit: MixtureFit, covariance: ParameterCovariance, x: Floats
) -> dict[str, tuple[tuple[str, ...], Floats]]:
    means, errors = fit.compute_mean_curves(x), compute_curve_errors(fit, covariance, x)
    critical_value = stdtrit(min(covariance.df, 1e9), 0.975)
    limits = [
        compute_confidence_limits(means[..., v], critical_value * errors[..., v], *bounds)
        for v, bounds in enumerate(map(partial(_get_bounds, result), result.families))
    ]
    arrays = _label_arrays("mean", "", means, errors, np.stack(limits, axis=-1))
    if isinstance(model := fit.mixture.trajectory, GLMMOutcome) and list_levels(model):
        values = compute_level_probabilities(model, x)
        errors = covariance.compute_errors(
            fit.mixture,
            lambda mixture: compute_level_probabilities(mixture.trajectory, x),  # type: ignore[arg-type]
            MAX_FLAT_ERROR,
        )
        ends = compute_confidence_limits(values, critical_value * errors, 0, 1)
        arrays |= _label_arrays("probability", "probability_", values, errors, ends)
    return arrays


def _get_bounds(result: BaseResult, variable: Any) -> tuple[float, float]:
    """The range of the variable's mean."""
    family = result.latent_families.get(variable)
    if isinstance(family, OrdinalFamily):
        return family.levels[0], family.levels[-1]
    low, high = getattr(family, "bounds", None) or (None, None)
    low = 0 if isinstance(family, PoissonFamily) else low
    return -np.inf if low is None else low, np.inf if high is None else high


def _interpolate_means(result: BaseResult, x: Floats) -> dict[str, tuple[tuple[str, ...], Floats]]:
    """The result's means and errors, linear between the times that have them."""
    fitted_x = resolve_times(result, None)[1]

    means, errors = (
        interpolate_curves(fitted_x, result.by_cluster(name).values, x)
        for name in ("means", "standard_errors")
    )
    margins = compute_critical_values(result, result.sizes.values)[:, None, None] * errors
    limits = compute_confidence_limits(means, margins, -np.inf, np.inf)
    return _label_arrays("mean", "", means, errors, limits)


def interpolate_curves(x: Floats, curves: Floats, new_x: Floats) -> Floats:
    """Interpolate (cluster, time, variable) `curves` linearly between their known values."""

    def interpolate_row(row: Floats) -> Floats:
        if not (is_known := ~np.isnan(row)).any():
            return np.full(len(new_x), np.nan)
        return np.interp(new_x, x[is_known], row[is_known], np.nan, np.nan)

    return np.apply_along_axis(interpolate_row, 1, curves)


def compute_critical_values(result: BaseResult, sizes: Any) -> Floats:
    """Student's 97.5% points, for the means of clusters of these `sizes`."""
    n_units = np.minimum(sizes, result.dataset.attrs.get("n_sampling_units", np.inf))
    return stdtrit(np.maximum(n_units - 1, 1), 0.975)


def _label_arrays(
    name: str, prefix: str, values: Floats, errors: Floats, limits: Floats
) -> dict[str, tuple[tuple[str, ...], Floats]]:
    names = name, f"{prefix}standard_error", f"{prefix}low", f"{prefix}high"
    pairs = zip(names, (values, errors, *limits), strict=True)
    return {key: (DIMS[: values.ndim], array) for key, array in pairs}
