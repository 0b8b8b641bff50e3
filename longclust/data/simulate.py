"""Simulated studies with known groups."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from longclust._kernels.runtime import Floats
from longclust.data.array import as_trajectories, get_numeric_times
from longclust.errors import InputError, check_choice
from longclust.tabular.missing_codes import compute_min_max, detect_missing_codes
from longclust.tabular.options import check_array_size

Curve = Callable[[Floats], ArrayLike] | ArrayLike

# The four groups of kml's generateArtificialLongData.
_KML_MEANS: tuple[Curve, ...] = (0, lambda t: t, lambda t: 10 - t, lambda t: 4 * t - 0.4 * t**2)
# By family: the factor and shift that rescale _KML_MEANS, then subject_sd and noise_sd.
_FAMILY_DEFAULTS = {
    **dict.fromkeys(("normal", "censored"), (1.0, 0.0, 2.0, 2.0)),
    **dict.fromkeys(("binary", "ordinal", "beta"), (0.5, -2.5, 0.5, 0.0)),
    **dict.fromkeys(("poisson", "negative_binomial", "zip"), (0.3, -0.5, 0.25, 0.0)),
}
MAX_LOG_COUNT = 30


def simulate(
    sizes: int | Sequence[int] = 50,
    *,
    means: Sequence[Curve] = _KML_MEANS,
    time: ArrayLike = range(11),
    subject_sd: ArrayLike | None = None,
    noise_sd: ArrayLike | None = None,
    autocorrelation: float = 0.0,
    missing: ArrayLike = 0.0,
    dropout: ArrayLike = 0.0,
    variables: Sequence[str] | None = None,
    family: str = "normal",
    link: str = "logit",
    thresholds: ArrayLike = (-2, 0, 2),
    bounds: tuple[float | None, float | None] = (0, None),
    dispersion: ArrayLike = 0.5,
    zero_inflation: ArrayLike = 0.2,
    random_state: int | np.random.Generator | None = 0,
) -> xr.DataArray:
    """Simulate trajectories as group mean + subject's level + noise.

    The defaults are the design of kml's ``generateArtificialLongData``: four groups of 50 at
    times 0 to 10, with means 0, t, 10 - t and 4t - 0.4t². Values are not rounded.

    In another `family`, that sum is the latent curve from which values are drawn: the log odds of
    an answer or a proportion, or the logarithm of a mean count. The default means are rescaled.

    Parameters
    ----------
    sizes : int or list of int
        The number of subjects in every group, or in each.
    means : list
        For each group, a number, an array over time, or a function of the times. For several
        variables the array, or the function's result, is time x variable.
    time : array-like
        The visit times.
    subject_sd, noise_sd : float or list of float
        The standard deviations of subjects' levels and of the noise, for every group or each.
        Both are 2 by default for normal and censored values. Otherwise the levels' is 0.5 for
        answers and 0.25 for counts, and there is no latent noise unless it is autocorrelated.
    autocorrelation : float
        The correlation of the noise between visits one unit of time apart, from 0 to below 1.
    missing : float or list of float
        The share of cells to set to NaN at random. A subject always keeps one value.
    dropout : float or list of float
        The chance of leaving the study before each visit after the first.
    variables : list of str, optional
        The variables' names.
    family : str
        "normal", "censored", "binary", "ordinal", "poisson", "negative_binomial", "zip" or "beta".
    link : {"logit", "probit"}
        For binary and ordinal answers.
    thresholds : list of float
        Between an ordinal answer's levels, which are numbered from 0.
    bounds : (float or None, float or None)
        The floor and ceiling of censored values.
    dispersion : float or list of float
        A negative binomial count has variance mean + dispersion * mean², in every group or each.
        A beta proportion has the precision 10 / dispersion.
    zero_inflation : float or list of float
        For "zip", the chance of an extra zero.
    random_state : int, Generator or None
        The seed.

    Returns
    -------
    DataArray
        Subject x time x variable, with the true groups in the coordinate ``group``.

    Examples
    --------
    >>> import longclust as lc
    >>> lc.simulate().shape
    (200, 11, 1)
    >>> answers = lc.simulate([60, 40], means=[-2, lambda t: t / 2 - 2], family="binary")
    >>> sorted(set(answers.values.ravel().tolist()))
    [0.0, 1.0]
    """
    check_choice("family", family, _FAMILY_DEFAULTS)
    check_choice("link", link, ("logit", "probit"))
    factor, shift, default_subject_sd, default_noise_sd = _FAMILY_DEFAULTS[family]
    subject_sd = default_subject_sd if subject_sd is None else subject_sd
    if noise_sd is None:
        noise_sd = default_noise_sd or (default_subject_sd if autocorrelation > 0 else 0.0)
    times = np.asarray(time)
    grid = as_trajectories(np.zeros((1, times.size)), time=times)
    numeric_times = get_numeric_times(grid)
    curves = _evaluate_means(means, numeric_times)
    if (np.argsort(times) != np.arange(times.size)).any():
        raise InputError("time= must be increasing.")
    curves = curves * factor + shift if means is _KML_MEANS else curves
    k, n_times, n_variables = curves.shape
    group_sizes = _broadcast_to_groups("sizes", sizes, k, low=1).astype(np.int64)
    n_subjects = int(group_sizes.sum())
    check_array_size("The array", n_subjects, n_times, n_variables, advice="Use smaller sizes.")
    if not 0 <= autocorrelation < 1:
        raise InputError(f"autocorrelation={autocorrelation} must be at least 0 and below 1.")
    if variables is not None and len(variables) != n_variables:
        problem = f"variables= has {len(variables)} names"
        raise InputError(f"{problem}, but the means have {n_variables}.")
    group = np.repeat(np.arange(k), group_sizes)
    rng = np.random.default_rng(random_state)

    values = rng.standard_normal((len(group), n_times, n_variables))
    for visit, correlation in enumerate(autocorrelation ** np.diff(numeric_times), start=1):
        values[:, visit] *= np.sqrt(1 - correlation**2)
        values[:, visit] += correlation * values[:, visit - 1]
    values *= _broadcast_to_groups("noise_sd", noise_sd, k)[group, None, None]
    subject_sds = _broadcast_to_groups("subject_sd", subject_sd, k)[group, None, None]
    values += subject_sds * rng.standard_normal((n_subjects, 1, n_variables))
    missing_shares = _broadcast_to_groups("missing", missing, k, high=1)
    dropout_rates = _broadcast_to_groups("dropout", dropout, k, high=1)
    dispersions = _broadcast_to_groups("dispersion", dispersion, k)
    zero_probabilities = _broadcast_to_groups("zero_inflation", zero_inflation, k, high=1)
    for j, block in enumerate(np.split(values, np.cumsum(group_sizes)[:-1])):
        block += curves[j]
        if family in ("binary", "ordinal"):
            block[:] = _draw_ordinal(block, [0] if family == "binary" else thresholds, link, rng)
        elif family == "censored":
            block[:] = _clip_to_bounds(block, bounds)
        elif family == "beta":
            block[:] = _draw_proportions(block, dispersions[j], rng)
        elif family != "normal":
            group_dispersion = dispersions[j] if family == "negative_binomial" else 0
            zero_probability = zero_probabilities[j] if family == "zip" else 0
            block[:] = _draw_counts(block, group_dispersion, zero_probability, rng)
        if dropout_rates[j]:
            block[np.arange(n_times) >= rng.geometric(dropout_rates[j], (len(block), 1))] = np.nan
        if missing_shares[j]:
            _mask_random_cells(block.reshape(len(block), -1), missing_shares[j], rng)

    by_variable = np.moveaxis(values, 2, 0)
    has_likely_codes = any(detect_missing_codes(y, *compute_min_max(y)) for y in by_variable)
    data = as_trajectories(values, time=grid["time"].values, keep_codes=has_likely_codes)
    data = data.assign_coords(group=("subject", group))
    return data if variables is None else as_trajectories(data.assign_coords(variable=[*variables]))


def _draw_ordinal(latent: Floats, thresholds: Any, link: str, rng: np.random.Generator) -> Floats:
    cutpoints = np.atleast_1d(np.asarray(thresholds, float))
    is_list = cutpoints.ndim == 1 and cutpoints.size > 0
    if not (is_list and (np.diff(cutpoints, prepend=-np.inf) > 0).all()):
        raise InputError(f"thresholds={thresholds} must be a list of increasing numbers.")
    noisy = rng.logistic(latent) if link == "logit" else rng.normal(latent)
    return np.where(np.isnan(latent), np.nan, np.searchsorted(cutpoints, noisy))


def _draw_proportions(latent: Floats, dispersion: float, rng: np.random.Generator) -> Floats:
    precision, odds = 10 / max(dispersion, 1e-9), np.exp(np.nan_to_num(latent).clip(-30, 30))
    proportions = rng.beta(precision * odds / (1 + odds), precision / (1 + odds))
    return np.where(np.isnan(latent), np.nan, proportions.clip(1e-12, 1 - 1e-12))


def _clip_to_bounds(latent: Floats, bounds: Any) -> Floats:
    limits = np.array(bounds, float).ravel()
    if len(limits) != 2 or limits[0] >= limits[1]:
        raise InputError(f"bounds={bounds} must be (floor, ceiling), with None for an open end.")
    return latent.clip(*np.where(np.isnan(limits), [-np.inf, np.inf], limits))


def _draw_counts(
    latent: Floats, dispersion: float, zero_probability: float, rng: np.random.Generator
) -> Floats:
    if (latent > MAX_LOG_COUNT).any():
        raise InputError("For counts, means= holds logarithms, and these are too large.")
    means = np.exp(np.nan_to_num(latent))
    means = rng.gamma(1 / dispersion, means * dispersion) if dispersion else means
    counts = rng.poisson(means * (rng.random(means.shape) >= zero_probability))
    return np.where(np.isnan(latent), np.nan, counts)


def _evaluate_means(means: Sequence[Curve], times: Floats) -> Floats:
    """The means as group x time x variable."""
    try:
        curves = [
            np.asarray(mean(times) if callable(mean) else mean, dtype=float) for mean in means
        ]
        columns = [curve[..., None] if curve.ndim < 2 else curve for curve in curves]
        shape = np.broadcast_shapes((len(times), 1), *(column.shape for column in columns))
        return np.stack([np.broadcast_to(column, shape) for column in columns])
    except (TypeError, ValueError) as error:
        raise InputError(
            "means= needs, for each group, a number, a function of time, or an array with a row "
            f"for each of the {len(times)} times."
        ) from error


def _broadcast_to_groups(
    name: str, value: Any, k: int, low: float = 0, high: float = np.inf
) -> Floats:
    values = np.asarray(value, dtype=float)
    if values.shape not in ((), (k,)):
        raise InputError(f"{name}= needs one value, or one for each of the {k} groups in means=.")
    if not (np.isfinite(values) & (values >= low) & (values <= high)).all():
        raise InputError(f"{name}={value} must lie between {low} and {high}.")
    return np.broadcast_to(values, k)


def _mask_random_cells(cells: Floats, share: float, rng: np.random.Generator) -> None:
    """Set `share` of the observed `cells` to NaN in place, keeping at least one in each row."""
    is_candidate = ~np.isnan(cells)
    count = int(np.ceil(round(share * is_candidate.sum(), 9)))
    draws = np.where(is_candidate, rng.random(cells.shape), -1)
    is_candidate[np.arange(len(cells)), draws.argmax(axis=1)] = False
    if count > is_candidate.sum():
        raise InputError(f"missing={share} would leave some subjects with no value. Lower it.")
    cells.flat[rng.choice(np.flatnonzero(is_candidate), count, replace=False)] = np.nan
