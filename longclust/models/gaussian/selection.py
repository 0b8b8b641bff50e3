"""Selection of the correlation structure by BIC, from the statistics of one E-step."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from longclust._kernels.gaussian.structures import STRUCTURES
from longclust._kernels.runtime import begin_step
from longclust.models.covariance import MAX_SHORT_SERIES_VISITS, CovarianceStructure
from longclust.models.gaussian.covariance import Correlation, ResidualStatistics
from longclust.models.gaussian.outcome import NormalOutcome, NormalStatistics

MAX_SELECTED_STRUCTURES = 3

# The same structures for every component, or a list for each.
CandidateStructures = list[CovarianceStructure] | dict[int, list[CovarianceStructure]]
WarmStarts = dict[tuple[int, CovarianceStructure], Correlation]  # by (component, structure)


class ScoredCorrelation(NamedTuple):
    bic: float  # up to a constant
    correlation: Correlation
    variance: float


def select_covariance(
    outcome: NormalOutcome,
    statistics: NormalStatistics,
    structures: CandidateStructures,
    penalty: float,
    margin: float = 0.0,
    warm_starts: WarmStarts | None = None,
) -> list[NormalOutcome]:
    """Run the M-step under the structure of lowest BIC, and under the next ones within `margin`.

    `warm_starts` holds each structure's initial correlation, and is updated in place.
    """
    updated, residuals = outcome.run_m_step(statistics, 0)
    if residuals is None:
        return [updated]
    warm_starts = {} if warm_starts is None else warm_starts
    layout = outcome.layout
    n_steps = 6 if layout.has_irregular_times else 10
    has_choice = isinstance(structures, list) and len(structures) > 1
    is_expensive = layout.has_irregular_times or len(layout.times) > MAX_SHORT_SERIES_VISITS
    if is_expensive and not has_choice:
        n_steps = 2  # a single candidate need not converge here
    rankings = []
    for c, current in enumerate(outcome.covariance.correlations):
        warm_starts[c, current.structure] = current
        selector = _CovarianceSelector(c, current, penalty, warm_starts)
        candidates = structures[c] if isinstance(structures, dict) else structures
        ranking = selector.screen_structures(residuals, candidates, margin, n_steps)
        rankings.append(ranking[:MAX_SELECTED_STRUCTURES])
    if not all(rankings):
        return [outcome]
    choices = [[ranking[0] for ranking in rankings]]
    if len(rankings) == 1:
        best, *others = rankings[0]
        choices += [[fit] for fit in others if fit.bic <= best.bic + margin]
    factor, outcomes = statistics.expansion_factor if outcome.inverse_df else 1.0, []
    for fits in choices:
        correlations = tuple(fit.correlation for fit in fits)
        variances = factor * np.array([fit.variance for fit in fits])
        covariance = replace(updated.covariance, correlations=correlations, variances=variances)
        outcomes.append(replace(updated, covariance=covariance))
    return outcomes


class _CovarianceSelector(NamedTuple):
    component: int
    current: Correlation
    penalty: float
    warm_starts: WarmStarts

    def screen_structures(
        self,
        residuals: ResidualStatistics,
        structures: list[CovarianceStructure],
        margin: float,
        n_steps: int,
    ) -> list[ScoredCorrelation]:
        """Rank `structures`, after discarding those that do poorly on a subset of large data."""
        screenable = [s for s in structures if _is_screenable(s)]
        if len(screenable) > MAX_SELECTED_STRUCTURES and (subset := residuals.take_subset()):
            ranking = self.rank_structures(subset, screenable, np.inf, n_steps)
            best = [fit.correlation.structure for fit in ranking[:2]]
            structures = best + [s for s in structures if s not in screenable]
            if self.current.structure in screenable and self.current.structure not in best:
                structures.append(self.current.structure)
            n_steps = 2
        return self.rank_structures(residuals, structures, margin, n_steps)

    def rank_structures(
        self,
        residuals: ResidualStatistics,
        structures: list[CovarianceStructure],
        margin: float,
        n_steps: int,
    ) -> list[ScoredCorrelation]:
        """Fit each structure whose BIC could be within `margin` of the lowest, and sort by BIC."""
        fits: dict[CovarianceStructure, ScoredCorrelation] = {}
        best_bic, tol = np.inf, self.penalty / (50 if n_steps > 6 else 8)
        for structure in sorted(structures, key=lambda s: s.variance != "trend"):
            starts = self.initialize_correlations(residuals, structure)
            # Constant variance is a trend of 0, so its BIC is at most one penalty lower.
            trend_fit = fits.get(structure._replace(variance="trend"))
            if structure.variance == "constant" and trend_fit:
                if trend_fit.bic - self.penalty > best_bic + margin:
                    continue
                starts = [replace(starts[0], theta=trend_fit.correlation.theta[:-1])]
            for start in starts:
                begin_step()
                fitted, variance, deviance = residuals.fit_correlation(
                    self.component, start, n_steps, tol
                )
                if math.isfinite(deviance):
                    n_parameters = len(fitted.theta) + bool(fitted.structure.rank)  # and the rank
                    bic = deviance + self.penalty * n_parameters
                    fits[fitted.structure] = ScoredCorrelation(bic, fitted, variance)
                    self.warm_starts[self.component, fitted.structure] = fitted
                    best_bic = min(best_bic, bic)
        return sorted(fits.values(), key=lambda fit: fit.bic)

    def initialize_correlations(
        self, residuals: ResidualStatistics, structure: CovarianceStructure
    ) -> list[Correlation]:
        component, current, penalty, warm_starts = self
        if structure.name == "factor" and not structure.rank:
            like = warm_starts.get((component, CovarianceStructure("quadratic_growth")), current)
            return residuals.initialize_factors(component, like, structure.variance, penalty)
        default = Correlation.create_initial(structure, current.grid)
        return [warm_starts.get((component, structure), default)]


def _is_screenable(structure: CovarianceStructure) -> bool:
    """Whether the parameters of `structure` mean the same on any subset of the visits."""
    name, variance, *_ = structure
    return STRUCTURES[name].is_continuous_time and name != "factor" and variance != "by_time"
