"""The time to an event as an outcome: a hazard for each cause and cluster.

The hazard of cause c in cluster j is exp(levels[c, j] + covariates @ effects[c]) times a baseline.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from longclust._kernels.posterior import normalize_log_densities
from longclust._kernels.runtime import Bools, Floats, Ints
from longclust.data.blocks import Block, Study
from longclust.data.chunks import Chunk
from longclust.data.design import Design
from longclust.data.encoding import ColumnEncoder
from longclust.errors import InputError
from longclust.models.baselines import PiecewiseBaseline, WeibullBaseline
from longclust.models.fisher_scoring import LikelihoodDerivatives, compute_scoring_step
from longclust.models.outcome import DensityEvaluation, ParameterEstimate


class HazardTerms(NamedTuple):
    """Hazard ratios to the baseline and cumulative hazards, by (cause, cluster, subject)."""

    hazard_ratios: Floats
    cumulative_at_end: Floats
    cumulative_at_entry: Floats | None  # None without delayed entry
    entry_priors: Floats | None = None  # (cluster, subject): P(cluster | no event before entry)


@dataclass(frozen=True, eq=False)
class HazardModel:
    baseline: WeibullBaseline | PiecewiseBaseline
    design: Design
    causes: tuple[str, ...]
    is_proportional: bool  # whether the clusters share their shapes
    intercepts: Floats  # (cause, cluster)
    shapes: Floats  # (cause, cluster or 1, parameter of the baseline)
    effects: Floats  # (cause, column)

    @classmethod
    def from_responsibilities(
        cls, encoder: ColumnEncoder, block: Block, responsibilities: Floats
    ) -> HazardModel:
        """Fit initial hazards to `responsibilities`. The baseline depends only on `block`."""
        pooled = block.get_or_compute("pooled hazards", lambda: cls._fit_pooled(encoder, block))
        k = len(responsibilities)
        weights = 0.95 * responsibilities + 0.05 / k  # so that every cluster starts with events
        return pooled.take_clusters(np.zeros(k, int))._run_scoring(block, weights, max_iter=4)

    @classmethod
    def _fit_pooled(cls, encoder: ColumnEncoder, block: Block) -> HazardModel:
        event, design, causes = encoder.event, encoder.event_adjust, encoder.causes
        assert event is not None
        entry, time, status = block.chunk.columns["event"].T
        if not status.any() or not (time > entry).any():
            raise InputError("A joint model needs events, and some follow-up after entry.")
        start, event_times = encoder.first_entry, time[status > 0]
        baseline = (
            WeibullBaseline.from_event_times(start, event_times)
            if event.hazard == "weibull"
            else PiecewiseBaseline.from_event_times(start, event_times, event.pieces)
        )
        shapes = np.zeros((len(causes), 1, baseline.n_shapes))
        at_end, at_entry = (baseline.compute_cumulative(shapes, t) for t in (time, entry))
        counts = np.bincount(status.astype(int), block.weights, len(causes) + 1)[1:, None]
        levels = np.log((counts + 0.01) / ((at_end - at_entry) @ block.weights))
        effects = np.zeros((len(causes), len(design)))
        initial = cls(baseline, design, causes, event.proportional, levels, shapes, effects)
        return initial._run_scoring(block, np.ones((1, len(block))), max_iter=25)

    def _run_scoring(self, block: Block, responsibilities: Floats, max_iter: int) -> HazardModel:
        hazards = self
        weights = responsibilities * block.weights
        for _ in range(max_iter):
            evaluation = hazards.evaluate_densities(block)
            if evaluation.intermediates.cumulative_at_entry is not None:
                intermediates = evaluation.intermediates._replace(entry_priors=responsibilities)
                evaluation = evaluation._replace(intermediates=intermediates)
            statistics = hazards.compute_statistics(block, evaluation, weights)
            hazards = hazards.update_parameters(statistics, block)
            if np.abs(statistics.gradient).max() < 1e-3:
                break
        return hazards

    @property
    def k(self) -> int:
        return self.intercepts.shape[1]

    @property
    def n_parameters(self) -> int:
        return self.intercepts.size + self.shapes.size + self.effects.size

    @property
    def parameter_vector(self) -> Floats:
        return np.concatenate([self.intercepts.ravel(), self.shapes.ravel(), self.effects.ravel()])

    def with_vector(self, vector: Floats) -> HazardModel:
        shapes_start = self.intercepts.size
        shapes_stop = self.intercepts.size + self.shapes.size
        return replace(
            self,
            intercepts=vector[:shapes_start].reshape(self.intercepts.shape),
            shapes=vector[shapes_start:shapes_stop].reshape(self.shapes.shape),
            effects=vector[shapes_stop:].reshape(self.effects.shape),
        )

    def take_clusters(self, clusters: Ints) -> HazardModel:
        shapes = self.shapes if self.is_proportional else self.shapes[:, clusters]
        return replace(self, intercepts=self.intercepts[:, clusters], shapes=shapes)

    def list_estimates(self) -> list[ParameterEstimate]:
        effects, shifts = self.design.unwhiten_coefficients(self.effects)
        rows = []
        for c, cause in enumerate(self.causes):
            prefix = f"cause {cause}: " if len(self.causes) > 1 else ""
            create_row, intercepts = partial(ParameterEstimate, "hazard"), self.intercepts[c]
            for j, shapes in enumerate(self.shapes[c]):
                on_bound = self.baseline.is_on_bound(shapes)
                for term, value in self.baseline.list_terms(intercepts[j] + shifts[c], shapes):
                    cluster = None if self.is_proportional and term == "shape" else j
                    rows.append(create_row(cluster, None, prefix + term, value, "log", on_bound))
            for j in range(len(self.shapes[c]), self.k):
                log_ratio = intercepts[j] - intercepts[0]
                rows.append(create_row(j, None, prefix + "log hazard ratio", log_ratio))
            for term, value in zip(self.design.column_names, effects[c].tolist(), strict=True):
                rows.append(create_row(None, None, prefix + term, value))
        return rows

    def compute_cumulative(self, times: Floats, covariates: Floats | None = None) -> Floats:
        """Return cumulative hazards by (cause, cluster, time).

        `covariates` are coded and have one row per time. None stands for their averages.
        """
        ratios = np.exp(self._compute_log_ratios(covariates))
        return self.baseline.compute_cumulative(self.shapes, times) * ratios

    def evaluate_densities(self, block: Block) -> DensityEvaluation:
        """Return log-densities without the delayed-entry term, which `condition_on_entry` adds."""
        if "event" not in block.chunk.columns:
            return DensityEvaluation(np.zeros((self.k, len(block))))
        entry, time, events, x = self._get_event_columns(block)
        log_ratios = self._compute_log_ratios(x)
        ratios = np.exp(log_ratios)
        at_end = self.baseline.compute_cumulative(self.shapes, time) * ratios
        at_entry = self.compute_cumulative(entry, x) if entry.any() else None
        log_hazards = log_ratios + self.baseline.compute_log_hazard(self.shapes, time)
        log_densities = events * log_hazards - at_end
        return DensityEvaluation(log_densities.sum(axis=0), HazardTerms(ratios, at_end, at_entry))

    def condition_on_entry(
        self, evaluation: DensityEvaluation, log_priors: Floats
    ) -> DensityEvaluation:
        """Divide by the probability, over all clusters, of no event before entry."""
        log_densities, intermediates = evaluation
        if intermediates is None or intermediates.cumulative_at_entry is None:
            return evaluation
        log_event_free = log_priors - intermediates.cumulative_at_entry.sum(axis=0)
        entry_priors, log_divisors = normalize_log_densities(log_event_free)
        intermediates = intermediates._replace(entry_priors=entry_priors)
        return DensityEvaluation(log_densities - log_divisors, intermediates)

    def compute_scores(
        self, block: Block, evaluation: DensityEvaluation, responsibilities: Floats
    ) -> Floats:
        if evaluation.intermediates is None:
            return np.zeros((len(block), self.n_parameters))
        entry, time, events, x = self._get_event_columns(block)
        ratios, at_end, at_entry, entry_priors = evaluation.intermediates
        d_levels = responsibilities * (events - at_end)
        d_shapes = events[..., None] * self.baseline.compute_log_gradient(self.shapes, time)
        d_shapes = d_shapes - self.baseline.integrate_moments(self.shapes, time, ratios)[0]
        d_shapes *= responsibilities[..., None]
        if entry_priors is not None:
            d_levels += entry_priors * at_entry
            entry_first = self.baseline.integrate_moments(self.shapes, entry, ratios)[0]
            d_shapes += entry_priors[..., None] * entry_first
        d_shapes = d_shapes.sum(axis=1, keepdims=True) if self.is_proportional else d_shapes
        d_effects = d_levels.sum(axis=1).T[..., None] * x[:, None]
        parts = d_levels.transpose(2, 0, 1), d_shapes.transpose(2, 0, 1, 3), d_effects
        return np.hstack([part.reshape(len(block), -1) for part in parts])

    def compute_statistics(
        self, block: Block, evaluation: DensityEvaluation, weights: Floats
    ) -> LikelihoodDerivatives:
        entry, time, _, x = self._get_event_columns(block)
        ratios, at_end, at_entry, entry_priors = evaluation.intermediates
        totals = weights.sum(axis=0)
        gradient = totals @ self.compute_scores(block, evaluation, weights / (totals + 1e-300))
        exposure = at_end
        first, second = self.baseline.integrate_moments(self.shapes, time, ratios)
        if entry_priors is not None:
            entry_first, entry_second = self.baseline.integrate_moments(self.shapes, entry, ratios)
            exposure, first, second = at_end - at_entry, first - entry_first, second - entry_second
        information = np.zeros((self.n_parameters,) * 2)
        indices = self.with_vector(np.arange(self.n_parameters, dtype=float))
        x = np.column_stack([np.ones(len(x)), x])
        for c, j in np.ndindex(self.intercepts.shape):
            weighted_x = x.T * weights[j]
            cross = weighted_x @ first[c, j]
            diagonal = np.diag(weights[j] @ second[c, j])
            hessian = np.block([[weighted_x * exposure[c, j] @ x, cross], [cross.T, diagonal]])
            if entry_priors is not None:  # curvature of the left-truncation term
                gradients = np.hstack([x * at_entry[c, j, :, None], entry_first[c, j]])
                factors = 2 * totals * entry_priors[j] * (1 - entry_priors[j])
                hessian += gradients.T * factors @ gradients
            shape_indices = indices.shapes[c, 0 if self.is_proportional else j]
            index = np.r_[indices.intercepts[c, j], indices.effects[c], shape_indices].astype(int)
            information[np.ix_(index, index)] += hessian
        return LikelihoodDerivatives(gradient, information)

    def update_parameters(
        self, statistics: LikelihoodDerivatives, data: Block | Study, is_partial: bool = False
    ) -> HazardModel:
        return self.with_vector(self.parameter_vector + compute_scoring_step(statistics))

    def simulate_chunk(self, block: Block, labels: Ints, rng: np.random.Generator) -> Chunk:
        entry, time, events, x = self._get_event_columns(block)
        increments = rng.exponential(size=(len(self.causes), 1, len(block)))
        increments = increments * np.exp(-self._compute_log_ratios(x))
        targets = self.baseline.compute_cumulative(self.shapes, entry) + increments
        times = self.baseline.invert_cumulative(self.shapes, targets)
        censoring = _draw_censoring_times(entry, time, events.sum(axis=(0, 1)) == 0, rng)
        times = np.vstack([censoring, times[:, labels, np.arange(len(block))]])
        simulated = np.column_stack([entry, times.min(axis=0), times.argmin(axis=0)])
        return block.chunk._replace(columns={**block.chunk.columns, "event": simulated})

    def _compute_log_ratios(self, covariates: Floats | None) -> Floats:
        shifts = 0 if covariates is None else (self.effects @ covariates.T)[:, None]
        return np.clip(self.intercepts[..., None] + shifts, -200, 200)

    def _get_event_columns(self, block: Block) -> tuple[Floats, Floats, Floats, Floats]:
        """Return entry, time, event indicators by (cause, 1, subject), and covariates."""

        def build_columns() -> tuple[Floats, Floats, Floats, Floats]:
            entry, time, status = block.chunk.columns["event"].T.copy()
            events = status == np.arange(1, len(self.causes) + 1)[:, None, None]
            return entry, time, events.astype(float), block.chunk.columns["event_adjust"]

        return block.get_or_compute("event", build_columns)


def _draw_censoring_times(
    entry: Floats, time: Floats, is_censored: Bools, rng: np.random.Generator
) -> Floats:
    """Return censoring times: as observed, or else drawn from their Nelson-Aalen estimate."""
    ends = np.append(np.sort(time[is_censored]), time.max())
    n_entered = np.searchsorted(np.sort(entry), ends, "right")
    n_at_risk = n_entered - np.searchsorted(np.sort(time), ends)
    cumulative = np.append(0, np.cumsum(1 / np.maximum(n_at_risk, 1)))
    targets = cumulative[np.searchsorted(ends, time)] + rng.exponential(size=len(time))
    simulated = ends[np.minimum(np.searchsorted(cumulative[1:], targets), len(ends) - 1)]
    return np.where(is_censored, time, simulated)
