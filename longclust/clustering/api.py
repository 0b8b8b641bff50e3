"""`cluster`: from trajectories to a result."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from longclust._kernels.runtime import Floats, limit_blas_threads
from longclust.clustering.pipeline import fit_result
from longclust.clustering.time_arguments import validate_time_arguments
from longclust.clustering.validation import validate_columns
from longclust.correlation.fit import CorrelationFit
from longclust.data.array import require_common_times, validate_trajectories
from longclust.data.events import Event
from longclust.data.matching import match_to_schema, reindex_to_grid
from longclust.errors import InputError, check_choice
from longclust.messages import format_option
from longclust.results.result import Result
from longclust.search.options import USER_SUPPLIED, Options
from longclust.search.validators import MAX_CLUSTERS, validate_cluster_counts, validate_integer
from longclust.selection.criteria import CRITERIA

DEFAULT_K = range(1, 7)


def cluster(
    data: Any,
    k: int | Iterable[int] | Mapping[str, int] = DEFAULT_K,
    *,
    method: str = "auto",
    correlation: str | Mapping[str, str] | CorrelationFit | None = "auto",
    residuals: str = "cluster",
    profile: str | None = None,
    criterion: str = "auto",
    init: Any = "k-means++",
    n_init: int = 20,
    random_state: int | None = 0,
    criteria: str | Iterable[str] | None = (),
    variance: str | Mapping[str, str] | None = None,
    means: str = "auto",
    df: int | Sequence[int] | None = None,
    degree: int | Sequence[int] | Mapping[str, int | Sequence[int]] = 2,
    errors: str | Mapping[str, str] = "auto",
    scales: str = "auto",
    m: float | str = "auto",
    distance: str = "euclidean",
    power: float | None = None,
    centers: str = "mean",
    standardize: bool | None = None,
    min_visits: int = 1,
    family: str | Mapping[str, str] = "auto",
    link: str = "logit",
    bounds: Any = None,
    exposure: str | None = None,
    zero_degree: int | str | Mapping[str, int] = "auto",
    adjust: str | Iterable[str] = (),
    adjust_by_cluster: str | Iterable[str] = (),
    predictors: str | Iterable[str] = (),
    weights: str | None = None,
    sampling_unit: str | None = None,
    event: Event | None = None,
    residual_variance: str | Mapping[str, str] = "auto",
    between_variables: str = "auto",
    factors: Any = None,
    log_shift: float | str | Mapping[str, float | str] = "auto",
    continuum: int | Sequence[int] | str = "auto",
    noise_floor: bool | str = "auto",
    rounding: float | Mapping[str, float] = 0.0,
    screen: bool | str = "auto",
    knots: Any = None,
    time_origin: Any = None,
    time_transform: str | None = None,
    random_covariance: str = "shared",
    transform: str | Mapping[str, str | None] | None = None,
    transform_nodes: Any = None,
    latent_process: bool = False,
    standard_errors: str = "model",
    missing_covariates: str = "error",
    progress: bool = True,
) -> Result:
    """Find groups of similar trajectories, and recommend how many there are.

    Parameters
    ----------
    data : trajectories
        Anything that `as_trajectories` takes. Gaps are never filled.
    k : int, range or dict
        The numbers of clusters to fit. A range is trimmed to what the study can support. A number
        for each variable gives a dual trajectory model, whose clusters combine their groups.
    method : {"auto", "kmeans", "mixture", "fuzzy", "kernel_fuzzy"}
        "auto" gives the mixture's clusters if they are separated and reproduce, else K-means'.
    correlation : str, CorrelationFit or None
        "auto", a structure of `estimate_correlation`, a fit to hold fixed, or None for plain
        Euclidean K-means.
    residuals : {"cluster", "overall"}
        Refit the correlation about the cluster means, or fit it once about the overall mean.
    profile : {"centered", "relative", "change", "standardized"}, optional
        Cluster this profile of each trajectory, instead of its values.
    criterion : str
        "auto" compares the evidence for each k, and can answer 1. Or a criterion's name.
    init : str or array-like
        "k-means++", one of kml's rules, or starting centres by (cluster, time, variable).
    n_init : int
        The number of starts for each k.
    random_state : int or None
        None draws a seed, which is kept in ``result.options``.
    criteria : list of str
        Further criteria to compute. "lmr" is the Lo-Mendell-Rubin test.
    variance : {"constant", "trend", "by_time"}, optional
        As in `estimate_correlation`.
    means : {"auto", "free", "smooth", "smooth_by_cluster", "spline", "polynomial", "piecewise"}
        A mean per visit; a common curve plus `df` smooth terms per cluster; `df` smooth terms with
        no common curve; a natural spline with `df` terms; a polynomial of this `degree`; or lines
        joined at `knots`. "auto" is smooth for a mixture and for subjects' own times, else "free".
    df : int or list of int, optional
        The default is 4 for a spline, and is chosen by BIC for smooth means. "smooth_by_cluster"
        takes one for each cluster.
    degree : int, list of int or dict
        Of a polynomial, or one for each cluster. A dict has either for each variable.
    errors : {"auto", "normal", "t", "t_noise"}
        For a mixture. "t" is multivariate, so whole subjects may be outliers; "t_noise" applies to
        each value's noise. "auto" tries Student's t, unless you name both means and correlation.
    scales : {"auto", "equal", "free", "random_effects", "dispersion", "separate"}
        Whether a mixture's clusters differ in overall variance, in that of their random effects,
        in their noise or dispersion, or in each of the last two separately. "auto" uses BIC.
    m : float or "auto"
        The fuzzifier of the fuzzy methods.
    distance, power, centers, standardize
        For plain K-means: "euclidean", "manhattan", or "minkowski" with a `power`; "mean" or
        "median" centres; and whether variables get unit variance, by default if there are several.
    min_visits : int
        Subjects seen less often are left unassigned.
    family : str or dict
        "normal", "binary", "ordinal", "censored", "poisson", "negative_binomial", "zip" or "beta",
        or one for each variable. "auto" chooses from the values, and says what it chose.
    link : {"logit", "probit"}
        For binary and ordinal variables.
    bounds : (float, float) or dict, optional
        The floor and ceiling of a censored variable, with None for an open end; or the range of a
        beta variable, by default (0, 1).
    exposure : str, optional
        The coordinate that holds a count's time at risk.
    zero_degree : int or "auto"
        The degree in time of a zero-inflated count's log odds of a structural zero.
    adjust, adjust_by_cluster : list of str
        Covariates in the mean, with one effect for all clusters or an effect in each. They may
        vary with time, and "drug:time" is an interaction.
    predictors : list of str
        Covariates of membership.
    weights, sampling_unit : str, optional
        The coordinates that hold sampling weights, and families or sites.
    event : Event, optional
        Fits the time to this event jointly with the trajectories.
    residual_variance : {"auto", "constant", "trend", "by_time"}
        How the variance of the noise alone changes with time.
    between_variables : str
        The covariance of several variables: "auto", "separable", "independent", "spherical",
        "components" (independent combinations) or "random_effects" (correlated ones).
    factors : (int, int), optional
        For ``correlation="factor"``: the factors, and the polynomial terms of their loadings.
    log_shift : float, "estimate" or "auto"
        Models log(1 + log_shift (y - mean)) / log_shift, where 0 leaves y as it is.
    continuum : int, list of int or "auto"
        The polynomial degree of each cluster's curved continuum, largest cluster first; 0 is none.
    noise_floor : bool or "auto"
        Add a small fixed variance to each value, as very smooth series need.
    rounding : float
        The step to which a censored variable's values are rounded.
    screen : bool or "auto"
        Take wild values, and counts with near-zero exposure, as gaps, and list them.
    knots : list of float or date, optional
        The times at which piecewise means change slope, or the inner knots of a spline.
    time_origin : float or date, optional
        The time about which coefficients are reported, and interactions with time are formed. The
        default is 0, or the first date if the times are dates.
    time_transform : {"sqrt", "log1p"}, optional
        Means, random effects and correlations are functions of this transformation of time.
    random_covariance : {"shared", "diagonal", "by_cluster"}
        Of the random effects: one free matrix, uncorrelated effects, or a matrix for each cluster.
    transform : {"beta", "spline"} or dict, optional
        Estimate a monotone transformation, after which the outcome is normal.
    transform_nodes : int, list of float or dict, optional
        A spline transformation's number of nodes at quantiles, by default 5; or the nodes, ends
        included. For "beta", the two ends of its range.
    latent_process : bool
        Whether all variables measure one process, each with its own intercept, loading and noise.
    standard_errors : {"model", "robust"}
        The inverse information, or the sandwich, which weights and sampling units always get.
    missing_covariates : {"error", "drop"}
        "drop" excludes from the fit the subjects who lack a covariate that it needs. They stay in
        the result, unassigned. For multiple imputation, see `cluster_imputations`.
    progress : bool
        Show a progress bar after a second, in a terminal or a notebook.

    Returns
    -------
    Result
        The clusters at every k, showing the recommended one.

    Examples
    --------
    >>> import longclust as lc
    >>> result = lc.cluster(lc.datasets.load("trial", "pain"))
    >>> result.finding, result.k
    ('groups', 3)
    """
    request = validate_arguments(locals())
    with limit_blas_threads():
        return fit_result(*request, progress)


class FitRequest(NamedTuple):
    """The leading arguments of `fit_result`."""

    data: xr.DataArray
    ks: list[int]
    options: Options
    correlation_fit: CorrelationFit | None
    initial_centres: Floats | None


def validate_arguments(arguments: Mapping[str, Any]) -> FitRequest:
    """Validate `arguments`, which has a value for each parameter of `cluster`."""
    data, k, correlation, init, criteria = (
        arguments[name] for name in ("data", "k", "correlation", "init", "criteria")
    )
    group_counts = k if isinstance(k, Mapping) and k else None
    arguments = {**arguments, "group_counts": group_counts}
    settings = {field.name: arguments[field.name] for field in fields(Options)}
    fit = correlation if isinstance(correlation, CorrelationFit) else None
    if any(isinstance(value, str) and value == USER_SUPPLIED for value in (correlation, init)):
        raise InputError(
            f"{USER_SUPPLIED!r} is a placeholder for a CorrelationFit or starting centres. Pass "
            "the object itself as correlation or init."
        )
    settings["correlation"] = USER_SUPPLIED if fit else correlation
    settings["init"] = init if isinstance(init, str) else USER_SUPPLIED
    settings["criteria"] = (criteria,) if isinstance(criteria, str) else tuple(criteria or ())
    if arguments["random_state"] is None:
        settings["random_state"] = int(np.random.default_rng().integers(2**31))
    if group_counts:  # a dual model has traj's defaults
        settings["means"] = "polynomial" if settings["means"] == "auto" else settings["means"]
        settings["correlation"] = (
            "independence" if correlation == "auto" else settings["correlation"]
        )
    options = Options(**settings)
    check_choice("criterion", options.criterion, ["auto", *CRITERIA])
    for name in options.criteria:
        check_choice("criteria", name, [*CRITERIA, "lmr"])
    if fit:
        trajectories = reindex_to_grid(match_to_schema(data, fit.schema), fit.schema)
    else:
        trajectories = validate_trajectories(data)
    validate_columns(trajectories, options)
    validate_time_arguments(trajectories, arguments["time_origin"], arguments["knots"])
    initial_centres = None if isinstance(init, str) else _validate_centres(init, trajectories)
    ks = _resolve_cluster_counts(k, options, initial_centres)
    return FitRequest(trajectories, ks, options, fit, initial_centres)


def _resolve_cluster_counts(k: Any, options: Options, initial_centres: Floats | None) -> list[int]:
    """The numbers of clusters to fit. An argument with an entry for each cluster fixes it."""
    if options.group_counts:
        for variable, count in k.items():
            validate_integer("k", count, 1, MAX_CLUSTERS)
            _check_entry_count("degree", options.get_value("degree", str(variable)), [count])
        if (n_clusters := math.prod(k.values())) > MAX_CLUSTERS:
            raise InputError(
                f"k makes {n_clusters:,} combinations of groups, and the limit is {MAX_CLUSTERS}."
            )
        return [int(n_clusters)]
    by_cluster = [
        (name, entries)
        for name in ("degree", "df", "continuum")
        for entries in options.list_values(name)
        if isinstance(entries, tuple)
    ]
    if "lmr" in options.criteria and (by_cluster or initial_centres is not None):
        raise InputError(
            "The Lo-Mendell-Rubin test also fits k - 1 clusters, which an entry of "
            f"{format_option(by_cluster[0][0] if by_cluster else 'init')} for each cluster does "
            "not define. Give one value for all clusters, or leave out the test."
        )
    if k is DEFAULT_K and (by_cluster or initial_centres is not None):
        k = len(by_cluster[0][1] if initial_centres is None else initial_centres)
    ks = validate_cluster_counts(k)
    for name, entries in by_cluster:
        _check_entry_count(name, entries, ks)
    if initial_centres is not None and ks != [len(initial_centres)]:
        raise InputError(
            f"init holds {len(initial_centres)} centres, so k must be {len(initial_centres)}."
        )
    return ks


def _check_entry_count(name: str, entries: Any, ks: list[int]) -> None:
    if isinstance(entries, tuple) and ks != [len(entries)]:
        raise InputError(
            f"{format_option(name, entries)} has {len(entries)} entries, one per cluster, so it "
            f"requires {format_option('k', len(entries))}."
        )


def _validate_centres(init: Any, data: xr.DataArray) -> Floats:
    """Convert `init` to an array by (cluster, time, variable) that is aligned with `data`."""
    require_common_times(data, "Starting from given centres")
    if isinstance(init, xr.DataArray):
        axes = {dim: data[dim].values for dim in ("time", "variable") if dim in init.xindexes}
        init = init.reindex(axes).transpose(
            ..., *(d for d in ("time", "variable") if d in init.dims)
        )
    try:
        centres = np.atleast_3d(np.array(init, float))
    except TypeError, ValueError:
        centres = np.empty(0)
    if (
        centres.shape[1:] != data.shape[1:]
        or np.isinf(centres).any()
        or np.isnan(centres).all(axis=(1, 2)).any()
    ):
        raise InputError(
            "init must be a rule's name, or centres by (cluster, time, variable) of shape "
            f"(k, {data.shape[1]}, {data.shape[2]}), each with some finite value."
        )
    return centres
