"""The parameters of a Gaussian outcome, and their packing into a vector."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from longclust._kernels.runtime import Floats, Ints
from longclust.data.layout import Layout
from longclust.models.gaussian.covariance import MIN_VARIANCE_FRACTION, Covariance
from longclust.models.gaussian.effects import CovariateEffects
from longclust.models.gaussian.means import Means, TermRule

MIN_INVERSE_DF, MAX_INVERSE_DF = 1 / 200, 1 / 3


class FreeParameters(NamedTuple):
    """The parameters that the M-step estimates, in addition to the means."""

    covariance: bool = True
    between_variables: bool = True  # the covariance between variables
    scales: bool = False
    df: bool = False
    term_penalty: float = 0.0  # `TermRule.penalty`
    restandardize_positions: bool = False  # see `Means.restandardize_positions`
    n_terms: int = 0  # `TermRule.n_terms`

    @property
    def term_rule(self) -> TermRule:
        return TermRule(self.term_penalty, self.n_terms)


@dataclass(frozen=True, eq=False)
class NormalParameters:
    """A subject of cluster j has that cluster's mean, and scales[j] times the covariance."""

    layout: Layout
    means: Means
    covariance: Covariance
    scales: Floats
    inverse_df: float = 0.0  # of Student's t; 0 for normal errors
    free_parameters: FreeParameters = FreeParameters()  # noqa: RUF009
    outlier_threshold: float = np.inf  # squared distance per cell; excluded from fits above it
    max_outlyingness: float = 1.0  # outlyingness above which a subject is atypical
    effects: CovariateEffects | None = None

    @property
    def k(self) -> int:
        return len(self.scales)

    def take_clusters(self, clusters: Ints) -> Self:
        means = self.means.take_clusters(clusters)
        effects = self.effects and self.effects.take_clusters(clusters)
        return replace(self, means=means, scales=self.scales[clusters], effects=effects)

    def with_free_parameters(self, **changes: Any) -> Self:
        return replace(self, free_parameters=self.free_parameters._replace(**changes))

    @property
    def n_parameters(self) -> int:
        covariance, free = self.covariance, self.free_parameters
        n = len(covariance.combinations) if free.between_variables else 1
        count = self.means.n_parameters + (self.effects.n_parameters if self.effects else 0)
        count += sum(len(correlation.theta) + 1 for correlation in covariance.correlations)
        count += n * (n + 1) // 2 - 1 if covariance.is_separable else n * (n - 1)
        return count + (self.k - 1) * free.scales + free.df

    @property
    def parameter_vector(self) -> Floats:
        covariance, free = self.covariance, self.free_parameters
        parts: list[Any] = [
            self.means.parameter_vector,
            self.effects.parameter_vector if self.effects else [],
            *(correlation.theta for correlation in covariance.correlations),
            np.log(covariance.variances),
            covariance.combinations[self._find_free_combinations()],
            np.log(self.scales[1:] / self.scales[0]) if free.scales else [],
            [np.log(self.inverse_df)] if free.df else [],
        ]
        return np.concatenate(parts)

    def compute_parameter_bounds(self) -> Floats:
        """The lower and upper limits of `parameter_vector`, which the M-step also observes."""
        bounds = np.outer([-np.inf, np.inf], np.ones(len(self.parameter_vector)))
        start = self.means.n_parameters + (self.effects.n_parameters if self.effects else 0)
        for correlation in self.covariance.correlations:
            stop, structure = start + len(correlation.theta), correlation.encoded_structure
            bounds[:, start:stop], start = (structure.lower, structure.upper), stop
        bounds[0, start : start + len(self.covariance.variances)] = np.log(MIN_VARIANCE_FRACTION)
        if self.free_parameters.df:
            bounds[:, -1] = np.log([MIN_INVERSE_DF, MAX_INVERSE_DF])
        return bounds

    def with_vector(self, vector: Floats) -> Self:
        covariance, free = self.covariance, self.free_parameters
        indices = self._find_free_combinations()
        sizes = [self.means.n_parameters, self.effects.n_parameters if self.effects else 0]
        sizes += [len(correlation.theta) for correlation in covariance.correlations]
        sizes += [len(covariance.correlations), len(indices[0]), (self.k - 1) * free.scales]
        parts = np.split(vector, np.cumsum(sizes))
        means, effects, *thetas, log_variances, entries, log_ratios, log_inverse_df = parts
        combinations = covariance.combinations.copy()
        combinations[indices] = entries
        correlations = tuple(
            old if np.array_equal(theta, old.theta) else replace(old, theta=theta.copy())
            for old, theta in zip(covariance.correlations, thetas, strict=True)
        )
        variances = np.exp(log_variances)
        scales = self.scales[0] * np.exp(np.append(0, log_ratios)) if free.scales else self.scales
        return replace(
            self,
            means=self.means.with_vector(means),
            effects=self.effects and self.effects.with_vector(effects),
            covariance=Covariance(correlations, variances, combinations, covariance.noise_floor),
            scales=scales,
            inverse_df=float(np.exp(log_inverse_df[0])) if free.df else self.inverse_df,
        )

    def _find_free_combinations(self) -> tuple[np.ndarray, ...]:
        """Index the free entries of `covariance.combinations`. The variances absorb their scale."""
        combinations = self.covariance.combinations
        n = len(combinations) if self.free_parameters.between_variables else 1
        if self.covariance.is_separable:
            return tuple(indices[1:] for indices in np.tril_indices(n))
        pivots = np.abs(combinations[:n, :n]).argmax(axis=1)
        return np.nonzero(np.arange(n) != pivots[:, None])
