"""Parameter table, `ModelSpec` and description of a Gaussian outcome, in the user's units."""

from dataclasses import replace
from functools import partial

import numpy as np

from longclust.data.layout import Layout
from longclust.models.gaussian.covariance import Correlation, Covariance
from longclust.models.gaussian.parameters import MAX_INVERSE_DF, MIN_INVERSE_DF, NormalParameters
from longclust.models.outcome import ParameterEstimate
from longclust.models.specification import ModelSpec
from longclust.models.time_terms import build_time_terms

VARIANCE_ADJECTIVES = {"constant": "constant", "trend": "trending", "by_time": "visit-specific"}
CORRELATION_PREFIXES = ("rho", "phi", "theta", "correlation")
FRACTION_NAMES = ("nugget", "intercept", "serial", "noise")


def list_estimates(model: NormalParameters) -> list[ParameterEstimate]:
    rows = _list_mean_estimates(model)
    rows += _list_continuum_estimates(model)
    if model.effects:
        rows += model.effects.list_estimates(model.layout)
    rows += _list_covariance_estimates(model)
    if model.free_parameters.scales:
        for j, scale in enumerate((model.scales / np.exp(np.log(model.scales).mean())).tolist()):
            rows.append(ParameterEstimate("covariance", j, None, "scale", scale, "log"))
    if model.free_parameters.df:
        df = 1 / model.inverse_df
        on_bound = not MIN_INVERSE_DF * 1.01 < model.inverse_df < MAX_INVERSE_DF / 1.01
        rows.append(ParameterEstimate("family", None, None, "df", df, "log", on_bound))
    return rows


def _list_mean_estimates(model: NormalParameters) -> list[ParameterEstimate]:
    layout, means, effects = model.layout, model.means, model.effects
    terms, nodes, matrix = build_time_terms(layout, means.basis, len(means.basis.knots))
    shifts = effects.compute_intercept_shifts(layout)[..., None] if effects else 0
    standardized = means.compute_curves(nodes) + shifts
    curves = matrix @ replace(layout, has_irregular_times=True).unstandardize_curves(standardized)
    return [
        ParameterEstimate("mean", j, v, terms[t], float(curves[j, t, v]))
        for j in range(len(curves))
        for v in layout.modelled_indices.tolist()
        for t in range(len(terms))
    ]


def _list_continuum_estimates(model: NormalParameters) -> list[ParameterEstimate]:
    """Each cluster's coefficient of each polynomial in a member's position, as a curve in time."""
    layout, means, rows = model.layout, model.means, []
    terms, nodes, matrix = build_time_terms(layout, means.basis, len(means.basis.knots))
    for j in np.flatnonzero(means.degrees).tolist():
        first_column = means.quadrature.column_offsets[j]
        curves = matrix @ means.basis.evaluate(nodes) @ means.coefficients
        for a, v in enumerate(layout.modelled_indices.tolist()):
            for degree in range(1, means.degrees[j] + 1):
                values = (curves[a, :, first_column + degree] * layout.scale[v]).tolist()
                for term, value in zip(terms, values, strict=True):
                    rows.append(
                        ParameterEstimate("covariance", j, v, f"position_{degree}:{term}", value)
                    )
    return rows


def report_structure_parameters(layout: Layout, covariance: Covariance) -> dict[str, float]:
    """The named parameters of a separable covariance, in the units of its first variable."""
    scale = layout.scale[layout.modelled_indices[0]]
    variance = np.linalg.inv(covariance.variable_precision[0])[0, 0] * scale**2
    return covariance.correlations[0].report_parameters(layout.time_span, variance)


def get_effects_origin(model: NormalParameters) -> float:
    """The normalized time of the random intercept: that of the means' intercept, if they have one.

    Otherwise it is the first visit, unless an origin was given.
    """
    layout, basis = model.layout, model.means.basis
    has_origin = basis.is_polynomial or basis.is_piecewise or layout.encoder.time_origin is not None
    return layout.normalized_origin if has_origin else 0.0


def _list_covariance_estimates(model: NormalParameters) -> list[ParameterEstimate]:
    layout, covariance = model.layout, model.covariance
    start = -get_effects_origin(model) * layout.time_span
    sds, variables = layout.scale[layout.modelled_indices], layout.modelled_indices.tolist()
    variable_cov = np.linalg.inv(covariance.variable_precision.sum(axis=0)) * np.outer(sds, sds)
    create_row, rows = partial(ParameterEstimate, "covariance", None), []
    for c, correlation in enumerate(covariance.correlations):
        structure, theta = correlation.encoded_structure, correlation.theta
        variance = variable_cov[0, 0] if covariance.is_separable else covariance.variances[c]
        prefix = "" if covariance.is_separable else f"component {c + 1}: "
        is_at_bound = (theta - structure.lower < 1e-6) | (structure.upper - theta < 1e-6)
        for name, value in correlation.report_parameters(layout.time_span, variance, start).items():
            scale = _choose_interval_scale(name, value)
            is_extreme = abs(value) < 1e-5 * variance or scale == "linear"
            on_bound = bool(is_at_bound.any()) and not name.endswith("covariance") and is_extreme
            rows.append(create_row(None, prefix + name, value, scale, on_bound))
        rows += [
            x._replace(term=prefix + x.term) for x in _list_shape_estimates(layout, correlation)
        ]
    if not covariance.is_separable and np.count_nonzero(covariance.combinations) > len(sds):
        for c, weights in enumerate(covariance.combinations / sds):
            term, pivot = f"component {c + 1}: weight", np.abs(weights * sds).argmax()
            for v, weight in zip(variables, (weights / weights[pivot]).tolist(), strict=True):
                rows.append(create_row(v, term, weight))
    for a, v in enumerate(variables):
        if len(variables) > 1 or not any(row.term == "noise_variance" for row in rows):
            rows.append(create_row(v, "variance", float(variable_cov[a, a]), "log"))
        for b in range(a):
            value = float(variable_cov[a, b] / np.sqrt(variable_cov[a, a] * variable_cov[b, b]))
            term = f"correlation with variable {variables[b] + 1}"
            rows.append(create_row(v, term, value, "fisher"))
    return rows


def _list_shape_estimates(layout: Layout, correlation: Correlation) -> list[ParameterEstimate]:
    """The loadings of factors on the Legendre polynomials, and each visit's relative SD."""
    structure, theta, rows = correlation.structure, correlation.theta.tolist(), []
    create_row = partial(ParameterEstimate, "covariance", None, None)
    if structure.name == "factor":
        factors, powers = np.triu_indices(structure.rank, 0, structure.n_terms)
        for r, power, value in zip(factors, powers, theta, strict=False):
            rows.append(create_row(f"factor_{r + 1}_loading_{power}", value))
    if structure.variance == "by_time":
        times = layout.times[1:]
        for time, value in zip(times, theta[len(theta) - len(times) :], strict=True):
            rows.append(create_row(f"sd_ratio:time={time:.6g}", float(np.exp(value)), "log"))
    return rows


def _choose_interval_scale(name: str, value: float) -> str:
    if name.startswith(CORRELATION_PREFIXES):
        return "fisher" if abs(value) < 1 - 1e-5 else "linear"
    if name in FRACTION_NAMES:
        return "logit" if 1e-5 < value < 1 - 1e-5 else "linear"
    return "log" if value > 0 and not name.endswith("covariance") else "linear"


def describe_correlation(layout: Layout, covariance: Covariance) -> str:
    if not covariance.is_separable:
        names = ", ".join(correlation.structure.name for correlation in covariance.correlations)
        is_mixed = np.count_nonzero(covariance.combinations) > len(covariance.combinations)
        unit = "independent combination of the variables" if is_mixed else "variable"
        return f"a correlation over time for each {unit} ({names})"
    parameters = report_structure_parameters(layout, covariance)
    values = [f"{name} {value:.3g}" for name, value in parameters.items()]
    value_text = ", ".join(values if len(values) <= 6 else [*values[:5], "..."])
    structure = covariance.structure
    text = f"{structure.name} correlation and {VARIANCE_ADJECTIVES[structure.variance]} variance"
    return f"{text} ({value_text})" if value_text else text


def build_specification(model: NormalParameters) -> ModelSpec:
    layout, means, free = model.layout, model.means, model.free_parameters
    covariance, inverse_df = model.covariance, model.inverse_df
    n_terms, n_variables = len(means.basis.knots), len(layout.centre)
    if means.basis.is_polynomial:
        mean_type = "polynomial"
    elif means.basis.is_piecewise:
        mean_type = "piecewise"
    elif free.term_penalty:
        mean_type, n_terms = "smooth", means.n_specific_terms
    elif layout.has_irregular_times or n_terms < len(layout.times):
        mean_type = "spline"
    else:
        mean_type = "free"
    # A variable that is not modelled repeats the first one's structure, and has no shift.
    modelled, log_shifts = layout.modelled_indices, np.zeros(n_variables)
    log_shifts[modelled] = layout.log_shift / layout.scale[modelled]
    if covariance.is_separable:
        between_variables = "separable" if free.between_variables else "spherical"
        components = np.zeros(1, int)
    else:
        between_variables = "components" if free.between_variables else "independent"
        components = np.zeros(n_variables, int)
        components[modelled] = np.arange(len(modelled))
    return ModelSpec(
        families=("normal",) * n_variables,
        means=mean_type,
        term_counts=(n_terms,) * len(means.degrees),
        structures=tuple(covariance.correlations[c].structure for c in components),
        between_variables=between_variables,
        errors=("t" if inverse_df else "normal",),
        scales="free" if free.scales else "equal",
        log_shifts=tuple(log_shifts.tolist()),
        continuum_degrees=means.degrees,
        has_noise_floor=covariance.noise_floor is not None,
        knots=layout.list_knots(means.basis.knots) if mean_type in ("piecewise", "spline") else (),
        error_df=1 / inverse_df if inverse_df else np.inf,
    )


def describe_model(model: NormalParameters) -> str:
    layout, means, free = model.layout, model.means, model.free_parameters
    phrases = [describe_correlation(layout, model.covariance)]
    if means.basis.is_polynomial:
        phrases.append(f"polynomial means of degree {len(means.basis.knots) - 1}")
    elif means.basis.is_piecewise:
        phrases.append(f"linear means in {len(means.basis.knots) - 1} pieces")
    elif free.term_penalty and model.k > 1:
        noun = "terms" if means.n_specific_terms > 1 else "term"
        phrases.append(f"means that differ in {means.n_specific_terms} smooth {noun}")
    elif not layout.has_irregular_times and len(means.basis.knots) < len(layout.times):
        phrases.append(f"spline means with {len(means.basis.knots)} terms")
    if any(means.degrees):
        degrees = ", ".join(map(str, means.degrees))
        scope = " in each cluster" if model.k > 1 else ""
        phrases.append(f"subjects spread along a continuum{scope} (degree {degrees})")
    if model.inverse_df:
        phrases.append(f"Student t errors with {1 / model.inverse_df:.0f} degrees of freedom")
    if free.scales:
        phrases.append("a variance for each cluster")
    if layout.log_shift.any():
        phrases.append("values on a shifted logarithmic scale")
    return "; ".join(phrases)
