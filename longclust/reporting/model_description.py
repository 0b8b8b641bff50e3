"""The methods' sentences on the fitted model."""

from collections.abc import Hashable, Sequence

import numpy as np

from longclust.correlation.fit import convert_times_to_index
from longclust.models.assignment import FuzzyAssignment
from longclust.models.clusters import MixtureFit
from longclust.models.glmm.families import (
    Family,
    NormalFamily,
    TransformedFamily,
    ZeroInflatedFamily,
)
from longclust.models.specification import ModelSpec
from longclust.plot.covariance_descriptions import RANDOM_EFFECTS, VARIANCES, describe_covariance
from longclust.plot.inputs import format_cluster_titles
from longclust.plot.time_axis import get_axis_label
from longclust.reporting.parts import join_sentences, join_with_and
from longclust.reporting.terms import format_formula
from longclust.results.result import Result
from longclust.tabular.coordinates import format_time

DEGREE_NAMES = ("constant", "linear", "quadratic", "cubic", "quartic", "quintic")
FAMILY_DESCRIPTIONS = {
    "normal": "normal",
    "binary": "binary, with a {link} link",
    "ordinal": "ordinal, with a cumulative {link} link",
    "censored": "censored normal",
    "poisson": "Poisson, with a log link",
    "negative_binomial": "negative binomial, with a log link",
    "zip": "zero-inflated Poisson, with a log link",
    "beta": "beta-distributed, with a logit link",
}
TIME_TRANSFORM_TEXTS = {"sqrt": "the square root of {}", "log1p": "log(1 + {})"}
RANDOM_COVARIANCE_TEXTS = {
    "shared": "",
    "diagonal": "The random effects were uncorrelated.",
    "by_cluster": "Each cluster had its own covariance matrix of the random effects.",
}
LOG_SCALE_TEXT = "a shifted logarithmic scale"
T_ERROR_TEXT = "Student's t distribution with {df:.0f} degrees of freedom (Peel and McLachlan 2000)"


def _format_model_name(result: Result) -> str:
    """The model's name in the literature, with a citation."""
    spec = result.specification
    if "fuzzy" in result.method:
        is_kernel = result.method == "kernel_fuzzy"
        return "kernel fuzzy c-means (Félix 2018)" if is_kernel else "fuzzy c-means (Bezdek 1981)"
    if result.method != "mixture" or spec is None:
        is_euclidean = spec is None or _uses_euclidean_distance(result)
        citation = "Genolini and Falissard 2010" if is_euclidean else "Ferreira 2017"
        return f"longitudinal K-means ({citation})"
    structures = {*spec.correlations}
    if spec.groups:
        return "a dual trajectory model (Nagin and Tremblay 2001)"
    if spec.has_latent_process:
        return "a latent process mixed model (Proust-Lima et al. 2017)"
    if result.options.event:
        return "a joint latent class model (Proust-Lima et al. 2017)"
    if list(result.models) == [1]:
        return "a regression model for one population"
    if structures == {"independence"} and not spec.continuum:
        if _has_correlated_variables(result):
            return "a multivariate mixture model"
        if len(result.families) > 1:
            return "a group-based multi-trajectory model (Nagin et al. 2018)"
        return "a group-based trajectory model (Nagin 1999)"
    if structures <= {*RANDOM_EFFECTS}:
        return "a growth mixture model (Muthén and Shedden 1999)"
    return "a latent class mixed model (Proust-Lima et al. 2017)"


def describe_model(result: Result, prefix: str, include_variables: bool = True) -> str:
    """Sentences on the selected model. The first starts with `prefix`."""
    options, spec, fit = result.options, result.specification, result.models[result.k]
    verb = "modelled with" if result.method == "mixture" else "clustered by"
    profile = f", on each subject's {options.profile} profile" if options.profile else ""
    sentences = [f"{prefix} {verb} {_format_model_name(result)}{profile}."]
    if include_variables:
        sentences += _describe_variables(result)
    if spec is None:
        return join_sentences(*sentences, _describe_distance(result))
    if _uses_euclidean_distance(result):
        return join_sentences(
            *sentences,
            "The distance was Euclidean, since no separated clusters of a mixture or of the "
            "Mahalanobis distance reproduced. The means allowed for correlation within subjects.",
        )
    sentences += [_describe_means(result, spec), _describe_serial_dependence(result, spec)]
    sentences += [
        RANDOM_COVARIANCE_TEXTS[spec.random_covariance],
        _describe_cross_dependence(result, spec),
    ]
    if options.time_transform:
        text = TIME_TRANSFORM_TEXTS[options.time_transform].format(
            result.dataset.attrs["time_name"]
        )
        sentences.append(f"Time entered the model as {text}.")
    if result.latent_families:
        if spec.scales in ("separate", "random_effects"):
            sentences.append("The variance of the subjects' random terms differed by cluster.")
    else:
        sentences += _describe_normal_errors(result, spec)
    if isinstance(fit, MixtureFit) and isinstance(fit.assignment, FuzzyAssignment):
        sentences.append(f"The fuzzifier was {fit.assignment.fuzzifier:.3g}.")
    return join_sentences(*sentences)


def _describe_variables(result: Result) -> list[str]:
    labels = [get_axis_label(result.dataset, name) for name in result.families]
    prefix = "The outcome was" if len(labels) == 1 else "The outcomes were"
    if not (families := result.latent_families):
        sentences = [f"{prefix} {join_with_and(labels)}."]
        modelled_indices = result.models[result.k].layout.modelled_indices
        if dropped := join_with_and(np.delete(labels, modelled_indices)):
            sentences.append(f"Being constant or redundant, {dropped} did not enter the fit.")
        return sentences
    sentences = [_describe_family(result, name, family) for name, family in families.items()]
    if exposure := result.options.exposure:
        sentences.append(f"The logarithm of {exposure} was an offset for the counts.")
    return sentences


def _describe_family(result: Result, name: Hashable, family: Family) -> str:
    """One variable of a mixed model, with the parameters of its family."""
    spec = result.specification
    assert spec is not None
    text = FAMILY_DESCRIPTIONS[family.name].format(link=result.options.link)
    limits = zip(("floor", "ceiling"), family.bounds or (), strict=False)
    if family.name == "beta":
        low, high = family.bounds or (0, 1)
        text += f", on the range from {low:g} to {high:g}"
    elif phrases := [f"a {side} of {value:g}" for side, value in limits if value is not None]:
        text += f", with {join_with_and(phrases)}"
    parameter, properties = "its dispersion was", []
    if isinstance(family, NormalFamily):
        if family.is_student:
            text = "continuous, with errors from " + T_ERROR_TEXT.format(df=spec.error_df)
        if family.log_range:
            text += f" on {LOG_SCALE_TEXT}"
        if isinstance(family, TransformedFamily):
            text += f" after {_describe_transformation(family)}"
        parameter = "its residual variance was"
        if family.visit_times:
            properties.append("free at each visit")
        elif family.degree:
            properties.append("log-linear in time")
    elif isinstance(family, ZeroInflatedFamily):
        parameter = "the log odds of a structural zero were"
        properties.append(f"{format_degree(family.degree)} in time")
    if family.n_time_aux and result.k > 1:
        is_specific = spec.scales in ("separate", "dispersion")
        properties.append("specific to each cluster" if is_specific else "common to all clusters")
    if properties:
        text += f"; {parameter} {join_with_and(properties)}"
    return f"The outcome {get_axis_label(result.dataset, name)} was taken to be {text}."


def _describe_transformation(family: TransformedFamily) -> str:
    if family.transform == "beta":
        return "an estimated transformation by a beta distribution function (Proust et al. 2006)"
    nodes = join_with_and(f"{node:.6g}" for node in family.nodes)
    return f"an estimated monotone spline transformation with nodes at {nodes} (Ramsay 1988)"


def _describe_normal_errors(result: Result, spec: ModelSpec) -> list[str]:
    sentences, layout = [], result.models[result.k].layout
    if spec.log_scale:
        modelled = result.dataset.get_index("variable")[layout.modelled_indices]
        skewed = modelled[layout.log_shift != 0]
        labels = join_with_and(get_axis_label(result.dataset, name) for name in skewed)
        sentences.append(f"The skewed values of {labels} were modelled on {LOG_SCALE_TEXT}.")
    if spec.continuum:
        sentences.append(
            "Within a cluster, subjects could lie along a curved continuum: the mean was a "
            f"polynomial of degree up to {spec.continuum} in a standard normal latent position."
        )
    if np.isfinite(spec.error_df):
        sentences.append(f"Errors followed {T_ERROR_TEXT.format(df=spec.error_df)}.")
    elif result.method == "mixture":
        sentences.append("Errors were normal.")
    if spec.scales != "equal" and result.k > 1:
        sentences.append("Each cluster had its own variance.")
    return sentences


def _describe_distance(result: Result) -> str:
    """The metric and the centres of plain K-means."""
    options = result.options
    power = f" with power {options.power:g}" if options.power else ""
    is_multivariate = len(result.families) > 1
    is_standardized = is_multivariate if options.standardize is None else options.standardize
    return (
        f"Distances were {options.distance.capitalize()}{power}"
        f"{', on standardised values' if is_standardized else ''}, and the centres were the "
        f"{options.centers}s at each visit."
    )


def _has_correlated_variables(result: Result) -> bool:
    """Whether the normal model shown has a covariance across variables."""
    fit = result.models[result.k]
    if not isinstance(fit, MixtureFit) or fit.normal_outcome is None:
        return False
    is_multivariate = len(fit.layout.modelled_indices) > 1
    return is_multivariate and fit.normal_outcome.free_parameters.between_variables


def _describe_cross_dependence(result: Result, spec: ModelSpec) -> str:
    if _has_correlated_variables(result):
        return "The variables could be correlated with each other within a cluster."
    if len(result.latent_families) < 2:
        return ""
    if spec.has_latent_process:
        return "The variables measured one latent process, each with its own intercept and loading."
    if spec.correlations == ("independence",) or spec.random_covariance == "diagonal":
        return "The variables were independent of each other given the cluster."
    return "Each variable had its own random terms, which were correlated between variables."


def format_degree(degree: int) -> str:
    return DEGREE_NAMES[degree] if degree < len(DEGREE_NAMES) else f"of degree {degree}"


def _uses_euclidean_distance(result: Result) -> bool:
    """Whether the default method formed the clusters by Euclidean distance, not Mahalanobis."""
    fit = result.models[result.k]
    return isinstance(fit, MixtureFit) and fit.member_model is not None and not fit.is_soft


def describe_knots(result: Result, spec: ModelSpec) -> str:
    if result.dataset["time"].dtype.kind == "M":
        return join_with_and(map(format_time, convert_times_to_index(np.array(spec.knots), "M")))
    return join_with_and(f"{knot:.6g}" for knot in spec.knots)


def _describe_means(result: Result, spec: ModelSpec) -> str:
    time_name = result.dataset.attrs["time_name"]
    knots = describe_knots(result, spec)
    if spec.means == "piecewise":
        return (
            f"Mean trajectories were piecewise linear in time ({time_name}), with knots at {knots}."
        )
    if len({*spec.variable_degrees}) > 1 or (spec.groups and len({*spec.variable_degrees[0]}) > 1):
        phrases = [
            f"{join_with_and(map(format_degree, x if len({*x}) > 1 else x[:1]))} for {name}"
            for name, x in zip(result.families, spec.variable_degrees, strict=True)
        ]
        return f"Mean trajectories were polynomials in time ({time_name}): {'; '.join(phrases)}."
    if spec.means == "polynomial":
        shapes = [format_degree(degree) for degree in spec.variable_degrees[0]]
        has_link = not {*result.families.values()} <= {"normal"}
        text = f"Mean trajectories{' on the latent scale' if has_link else ''} were"
        if len({*shapes}) == 1:
            return f"{text} {shapes[0]} in time ({time_name})."
        titles = format_cluster_titles(result.names)
        phrases = [f"{shape} for {title}" for shape, title in zip(shapes, titles, strict=True)]
        return f"{text} polynomials in time ({time_name}): {join_with_and(phrases)}."
    if spec.means == "spline":
        return (
            f"Mean trajectories were natural cubic splines with {spec.terms} terms, including "
            f"the intercept{f', and inner knots at {knots}' if knots else ''}."
        )
    if spec.means in ("smooth", "smooth_by_cluster"):
        return "Mean trajectories were smooth curves, with as many spline terms as BIC supported."
    return "Means were estimated freely at each visit."


def _describe_serial_dependence(result: Result, spec: ModelSpec) -> str:
    structures = {*spec.correlations}
    # A mixed model's variances are described with each variable.
    variance = None if result.latent_families else spec.variance
    if structures == {"independence"}:
        # Without groups, a split has independent visits by design.
        is_selected = result.k == 1 or result.finding == "groups"
        reason = (
            ", as BIC preferred" if is_selected and result.options.correlation == "auto" else ""
        )
        return join_sentences(
            f"A subject's visits were taken to be independent given its cluster{reason}.",
            f"The variance {VARIANCES[variance]}." if variance in VARIANCES else "",
        )
    text = describe_covariance(spec.correlations[0], variance)
    if len(structures) > 1:
        descriptions = "; ".join(map(describe_covariance, spec.correlations))
        text = f"a structure for each variable ({descriptions})"
    correlation = str(result.options.correlation)
    text += {"auto": ", chosen by BIC", "given": ", fixed beforehand"}.get(correlation, "")
    if result.method == "mixture":
        return f"Dependence within subjects was modelled by {text}."
    if correlation != "given":
        center = "overall mean" if result.options.residuals == "overall" else "cluster means"
        text += f" and estimated about the {center}"
    return f"The Mahalanobis distance allowed for {text}."


def describe_covariates(result: Result) -> str:
    templates = {
        "adjust": "The trajectories were adjusted for {}, with the same effects in every cluster.",
        "adjust_by_cluster": "Each cluster had its own effects of {}.",
        "predictors": "Membership depended on {} through a multinomial logistic model, fitted in "
        "the same step.",
    }
    return " ".join(
        template.format(join_with_and(map(format_formula, names)))
        for option, template in templates.items()
        if (names := getattr(result.options, option))
    )


def describe_adjustment(covariates: Sequence[Hashable]) -> str:
    return f", adjusted for {join_with_and(map(format_formula, covariates))}" if covariates else ""


def describe_hazard(result: Result) -> str:
    if not (event := result.options.event):
        return ""
    shape = "Weibull" if event.hazard == "weibull" else "piecewise-constant"
    causes = " for each cause" if len(result.models[result.k].layout.encoder.causes) > 1 else ""
    sharing = "proportional between clusters" if event.proportional else "specific to each cluster"
    return (
        f"The time to the event had a {shape} hazard{causes}, {sharing}"
        f"{describe_adjustment(event.adjust)}{', with delayed entry' if event.entry else ''}; "
        "given the cluster, it was independent of the trajectory."
    )
