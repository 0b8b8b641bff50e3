"""Baseline hazards.

`shapes` has the axes (cause, cluster, parameter). Results have the axes (cause, cluster, time), and
then parameter for derivatives.

Hazards are integrated from the start of observation, so the mixing proportions refer to that time.
Proportions at time 0 would allow a spurious cluster whose members mostly had the event before
anyone entered.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from longclust._kernels.runtime import Floats

MAX_LOG_RATIO = 2.5  # of a shape to `reference_shape`; prevents a hazard spike at a single event


@dataclass(frozen=True)
class WeibullBaseline:
    """The hazard whose integral from 0 is (time / centre) ** shape."""

    centre: float
    reference_shape: float
    start: float = 0.0
    n_shapes = 1

    @classmethod
    def from_event_times(cls, start: float, event_times: Floats) -> WeibullBaseline:
        log_times = np.log(event_times)
        log_sd = log_times.std() if np.ptp(log_times) > 1e-9 else 1.0
        return cls(float(f"{np.exp(log_times.mean()):.3g}"), float(f"{1 / log_sd:.2g}"), start)

    def compute_log_hazard(self, shapes: Floats, times: Floats) -> Floats:
        shape = self._compute_shape(shapes)
        log_times = self._compute_log_times(times)
        return np.log(shape / self.centre) + (shape - 1) * log_times

    def compute_log_gradient(self, shapes: Floats, times: Floats) -> Floats:
        """Return the gradient of the log hazard in `shapes`."""
        d_log_shape = 1 + self._compute_shape(shapes) * self._compute_log_times(times)
        return (d_log_shape * self._compute_log_shape_slope(shapes))[..., None]

    def compute_cumulative(self, shapes: Floats, times: Floats) -> Floats:
        from_zero = self._integrate_from_zero(shapes, times)[0]
        return from_zero[..., 1:] - from_zero[..., :1]

    def integrate_moments(
        self, shapes: Floats, times: Floats, ratios: Floats
    ) -> tuple[Floats, Floats]:
        """Integrate the log hazard's gradient and its square against the scaled hazard."""
        from_zero, exponent = self._integrate_from_zero(shapes, times)
        slope = self._compute_log_shape_slope(shapes)
        integrals = from_zero * exponent * slope, from_zero * (exponent**2 + 1) * slope**2
        first, second = (((x[..., 1:] - x[..., :1]) * ratios)[..., None] for x in integrals)
        return first, second

    def invert_cumulative(self, shapes: Floats, cumulative: Floats) -> Floats:
        log_cumulative = np.log(cumulative + self._integrate_from_zero(shapes, np.empty(0))[0])
        return self.centre * np.exp(np.minimum(log_cumulative / self._compute_shape(shapes), 200))

    def list_terms(self, level: float, shapes: Floats) -> list[tuple[str, float]]:
        """Return the rate and shape for which (rate * time) ** shape is the cumulative hazard."""
        shape = self._compute_shape(shapes).item()
        return [("rate", np.exp(min(level / shape, 500)) / self.centre), ("shape", shape)]

    def is_on_bound(self, shapes: Floats) -> bool:
        return bool(self._compute_log_shape_slope(shapes).item() < 0.02)

    def _integrate_from_zero(self, shapes: Floats, times: Floats) -> tuple[Floats, Floats]:
        """Return the cumulative hazard from 0 and its log, at `start` and then at `times`."""
        times = np.append(self.start, np.maximum(times, self.start))
        exponent = np.minimum(self._compute_shape(shapes) * self._compute_log_times(times), 200)
        return np.exp(exponent) * (times > 0), exponent

    def _compute_shape(self, shapes: Floats) -> Floats:
        return self.reference_shape * np.exp(MAX_LOG_RATIO * np.tanh(shapes / MAX_LOG_RATIO))

    def _compute_log_shape_slope(self, shapes: Floats) -> Floats:
        return 1 - np.tanh(shapes / MAX_LOG_RATIO) ** 2

    def _compute_log_times(self, times: Floats) -> Floats:
        return np.log(np.where(times > 0, times / self.centre, 1))


@dataclass(frozen=True)
class PiecewiseBaseline:
    """A piecewise constant hazard that is 1 in the first piece. Pieces are closed on the right."""

    starts: tuple[float, ...]

    @classmethod
    def from_event_times(
        cls, start: float, event_times: Floats, pieces: int | tuple[float, ...]
    ) -> PiecewiseBaseline:
        """An integer `pieces` gives cuts between event times, with about equal event counts."""
        digits = 2 - int(np.floor(np.log10(event_times.max() - start or 1)))
        if isinstance(pieces, int):
            unique_times = np.unique(event_times)
            quantiles = np.quantile(event_times, np.arange(1, pieces) / pieces, method="lower")
            upper = np.searchsorted(unique_times, quantiles[quantiles < unique_times[-1]], "right")
            cuts = ((unique_times[upper - 1] + unique_times[upper]) / 2).round(digits)
            pieces = tuple(np.unique(cuts).tolist())
        return cls((start, *(cut for cut in pieces if cut > start)))

    @property
    def n_shapes(self) -> int:
        return len(self.starts) - 1

    def compute_log_hazard(self, shapes: Floats, times: Floats) -> Floats:
        return self._compute_log_rates(shapes)[..., np.searchsorted(self.starts[1:], times)]

    def compute_log_gradient(self, shapes: Floats, times: Floats) -> Floats:
        return np.eye(len(self.starts))[np.searchsorted(self.starts[1:], times), 1:]

    def compute_cumulative(self, shapes: Floats, times: Floats) -> Floats:
        return np.exp(self._compute_log_rates(shapes)) @ self._compute_exposures(times).T

    def integrate_moments(
        self, shapes: Floats, times: Floats, ratios: Floats
    ) -> tuple[Floats, Floats]:
        rates = np.exp(self._compute_log_rates(shapes))[..., None, :]
        by_piece = rates * self._compute_exposures(times)
        first = by_piece[..., 1:] * ratios[..., None]
        return first, first

    def invert_cumulative(self, shapes: Floats, cumulative: Floats) -> Floats:
        at_starts = self.compute_cumulative(shapes, np.array(self.starts))[..., None, :]
        rates = np.exp(self._compute_log_rates(shapes))[..., None, :]
        durations = (cumulative[..., None] - at_starts) / rates
        return self.starts[0] + np.clip(durations, 0, np.diff([*self.starts, np.inf])).sum(axis=-1)

    def list_terms(self, level: float, shapes: Floats) -> list[tuple[str, float]]:
        names = [f"rate from {a:g} to {b:g}" for a, b in pairwise(self.starts)]
        rates = np.exp(np.minimum(level + self._compute_log_rates(shapes), 500)).tolist()
        return list(zip([*names, f"rate after {self.starts[-1]:g}"], rates, strict=True))

    def is_on_bound(self, shapes: Floats) -> bool:
        return False

    def _compute_log_rates(self, shapes: Floats) -> Floats:
        return np.concatenate([np.zeros((*shapes.shape[:-1], 1)), shapes.clip(-200, 200)], axis=-1)

    def _compute_exposures(self, times: Floats) -> Floats:
        return np.clip(times[:, None] - self.starts, 0, np.diff([*self.starts, np.inf]))
