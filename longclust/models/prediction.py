"""Predictive distributions of a subject's values, as mixtures over components.

A component is a cluster, or a part of one. In each, a value is a monotone function of a latent
variable x, which is the subject's normally distributed latent mean plus the family's noise.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.special import ndtri, softmax

from longclust._kernels.runtime import Bools, Floats, Ints

MIN_WEIGHT = 1e-4  # a component with a smaller probability is ignored in a quantile
QUANTILE_TOL = 2e-3  # of a quantile's normal score
MAX_ITER = 60
MIN_TAIL_PROBABILITY = 1e-15
DENSITY_STEP = 1e-4  # the half-width in x of the interval that stands for a continuous value


class Targets(NamedTuple):
    """The times at which to predict, and the covariates there."""

    times: Floats  # (subject or 1, time), in the user's unit; NaN where there is nothing to predict
    columns: Mapping[str, Floats]  # by role, as in `Chunk`


class Response(Protocol):
    """A variable's distribution, given the mean and variance of its latent mean, and `aux`."""

    @property
    def latent_limits(self) -> tuple[float, float]:
        """The range of x, beyond which the value does not change."""

    def compute_cdf(self, x: Floats, aux: Floats, means: Floats, variances: Floats) -> Floats: ...

    def compute_mean(self, aux: Floats, means: Floats, variances: Floats) -> Floats: ...

    def estimate_sd(self, aux: Floats, means: Floats, variances: Floats) -> Floats:
        """The approximate SD of x, which starts the search for a quantile."""

    def convert_to_values(self, x: Floats) -> Floats: ...


class CellDistribution(NamedTuple):
    """One variable's distribution. The arrays are by (component, subject, time)."""

    response: Response
    aux: Floats
    means: Floats
    variances: Floats
    intervals: Floats | None = None  # (2, subject, time): the range of x of each observed value

    def compute_mean(self, weights: Floats) -> Floats:
        """By (subject, time), under the `weights` by (component, subject)."""
        means = self.response.compute_mean(self.aux, self.means, self.variances)
        return np.einsum("cs,cst->st", weights, means)

    def compute_quantiles(self, weights: Floats, probabilities: list[float]) -> Floats:
        """By (probability, subject, time)."""
        n_subjects, n_times = self.means.shape[1:]
        components, subjects = np.nonzero(weights > MIN_WEIGHT)
        used_weights = weights[components, subjects]
        used_weights /= np.bincount(subjects, used_weights)[subjects]
        mixture = _SparseMixture(
            self.response,
            (subjects[:, None] * n_times + np.arange(n_times)).ravel(),
            np.repeat(used_weights, n_times),
            [array[components, subjects].ravel() for array in self[1:4]],
        )
        n_cells = n_subjects * n_times
        centres = mixture.average(mixture.parameters[1], n_cells)
        sds = mixture.average(self.response.estimate_sd(*mixture.parameters), n_cells)
        centres[sds == 0] = np.nan  # a subject without components
        x = np.array([mixture.find_quantiles(ndtri(p), centres, sds) for p in probabilities])
        return self.response.convert_to_values(x).reshape(-1, n_subjects, n_times)


class Prediction(NamedTuple):
    clusters: Ints  # by component
    weights: Floats  # (component, subject): probabilities within the cluster
    cells: Mapping[int, CellDistribution]  # by the index of each modelled variable

    def compute_weights(self, memberships: Floats) -> Floats:
        """The components' probabilities, from those of the clusters by (cluster, subject)."""
        return self.weights * memberships[self.clusters]


class RandomEffects(NamedTuple):
    terms: list[tuple[int, str]]  # each effect's variable and name
    values: Floats  # (cluster, subject, effect): posterior means, in the user's units


class Conditioner(Protocol):
    """A trajectory outcome given the observed values of a block's subjects."""

    def predict_cells(self, targets: Targets) -> Prediction:
        """The distributions of new measurements at `targets`."""

    def predict_sequentially(self) -> Prediction:
        """The distribution of each observed cell given the earlier ones, with prior weights."""

    def estimate_random_effects(self) -> RandomEffects: ...


def normalize_within_clusters(log_weights: Floats, clusters: Ints) -> Floats:
    """Convert `log_weights` by (component, subject) to probabilities within each cluster."""
    weights = np.ones(log_weights.shape)
    for cluster in np.flatnonzero(np.bincount(clusters) > 1):
        weights[clusters == cluster] = softmax(log_weights[clusters == cluster], axis=0)
    return weights


def compute_quantile_residuals(
    prediction: Prediction, priors: Floats, rng: np.random.Generator
) -> Floats:
    """Randomized quantile residuals (Dunn and Smyth 1996), by (subject, time, modelled variable).

    `prediction` is of each cell given the earlier ones, which also update the clusters' `priors`.
    """
    lows, highs, fractions = [], [], []
    for response, aux, means, variances, intervals in prediction.cells.values():
        assert intervals is not None
        is_exact = intervals[0] == intervals[1]
        margins = DENSITY_STEP * is_exact
        lows.append(response.compute_cdf(intervals[0] - margins, aux, means, variances))
        highs.append(response.compute_cdf(intervals[1] + margins, aux, means, variances))
        fractions.append(np.where(is_exact, 0.5, rng.random(is_exact.shape)))
    below = np.stack(lows, axis=-1)
    masses = np.stack(highs, axis=-1) - below
    log_masses = np.nan_to_num(np.log(np.maximum(masses, MIN_TAIL_PROBABILITY)))
    cumulative = log_masses.reshape(*masses.shape[:2], -1).cumsum(axis=2).reshape(masses.shape)
    log_priors = np.log(prediction.compute_weights(priors) + 1e-300)[..., None, None]
    weights = softmax(log_priors + cumulative - log_masses, axis=0)
    return compute_normal_scores((weights * (below + np.stack(fractions, -1) * masses)).sum(axis=0))


def compute_normal_scores(probabilities: Floats) -> Floats:
    return ndtri(np.clip(probabilities, MIN_TAIL_PROBABILITY, 1 - MIN_TAIL_PROBABILITY))


class _SparseMixture(NamedTuple):
    """A mixture for each cell, with an entry for each of its components."""

    response: Response
    cells: Ints
    weights: Floats
    parameters: list[Floats]  # aux, means and variances

    def average(self, by_entry: Floats, n_cells: int) -> Floats:
        return np.bincount(self.cells, self.weights * by_entry, n_cells).astype(float, copy=False)

    def take_cells(self, is_kept: Bools) -> _SparseMixture:
        entries = np.flatnonzero(is_kept[self.cells])
        cells, parameters = self.cells[entries], [array[entries] for array in self.parameters]
        return _SparseMixture(
            self.response, (is_kept.cumsum() - 1)[cells], self.weights[entries], parameters
        )

    def find_quantiles(self, score: float, centres: Floats, sds: Floats) -> Floats:
        """Solve for the x of this normal `score` by the secant method, safeguarded by bisection."""
        mixture, (minimum, maximum) = self, self.response.latent_limits
        quantiles = x = (centres + score * sds).clip(minimum, maximum)
        indices = np.arange(len(x))
        # The bracket, and the previous x with its error.
        state: Any = np.broadcast_to([[-np.inf], [np.inf], [np.nan], [np.nan]], (4, len(x)))
        for _ in range(MAX_ITER):
            cdf = mixture.response.compute_cdf(x[mixture.cells], *mixture.parameters)
            errors = compute_normal_scores(mixture.average(cdf, len(x))) - score
            is_active = (errors > QUANTILE_TOL) & (x > minimum)
            is_active |= (errors < -QUANTILE_TOL) & (x < maximum)
            if not len(rows := np.flatnonzero(is_active)):
                break
            mixture, indices = mixture.take_cells(is_active), indices[rows]
            x, errors, sds = x[rows], errors[rows], sds[rows]
            low, high, previous_x, previous_errors = (array[rows] for array in state)
            low, high = np.where(errors < 0, x, low), np.where(errors > 0, x, high)
            with np.errstate(divide="ignore", invalid="ignore"):
                inverse_slopes = abs((x - previous_x) / (errors - previous_errors))
                max_steps = 4 * np.fmax(abs(x - previous_x), sds)
                steps = errors * np.where(np.isnan(inverse_slopes), sds, inverse_slopes)
                proposals = x - steps.clip(-max_steps, max_steps)
                is_inside = (low < proposals) & (proposals < high) | np.isinf(high - low)
                state = low, high, x, errors
                x = np.where(is_inside, proposals, (low + high) / 2).clip(minimum, maximum)
            quantiles[indices] = x
        return quantiles
