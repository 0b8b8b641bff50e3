"""Distributions given a subject's observed values, under a Gaussian outcome.

The components are the nodes of the means' quadrature. Cells are ordered by time, then by variable.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, stdtr

from longclust._kernels.runtime import Floats
from longclust.data.blocks import Block
from longclust.errors import InputError
from longclust.models.gaussian.cross_covariance import (
    CrossCovariance,
    compute_cross_covariance,
    compute_sds,
    evaluate_effects,
)
from longclust.models.gaussian.estimates import get_effects_origin
from longclust.models.gaussian.parameters import NormalParameters
from longclust.models.prediction import (
    CellDistribution,
    Prediction,
    RandomEffects,
    Targets,
    normalize_within_clusters,
)

MAX_CELLS = 3000  # per subject
MAX_BATCH_ENTRIES = 1_000_000
DIFFUSE_VARIANCE = 1e6  # along a constraint, so that only the other directions are informative
MIN_VARIANCE = 1e-12
EFFECT_NAMES = ("intercept", "slope", "quadratic")


class StudentResponse(NamedTuple):
    """x is the standardized value, `variances` its squared scale and `aux` its df."""

    centre: float
    scale: float
    log_shift: float
    is_student: bool
    latent_limits: tuple[float, float] = (-np.inf, np.inf)

    def compute_cdf(self, x: Floats, aux: Floats, means: Floats, variances: Floats) -> Floats:
        scores = (x - means) / np.sqrt(variances)
        return stdtr(aux, scores) if self.is_student else ndtr(scores)

    def compute_mean(self, aux: Floats, means: Floats, variances: Floats) -> Floats:
        return self.convert_to_values(means + self.log_shift * variances / 2)

    def estimate_sd(self, aux: Floats, means: Floats, variances: Floats) -> Floats:
        return np.sqrt(variances)

    def convert_to_values(self, x: Floats) -> Floats:
        shift = self.log_shift
        return self.centre + self.scale * (np.expm1(shift * x) / shift if shift else x)


class Innovations(NamedTuple):
    """A batch of subjects, whitened by the Cholesky factor of their observed cells' covariance."""

    rows: slice
    values: Floats  # (subject, cell, component): 0 at missing cells
    sds: Floats  # (subject, cell): given the earlier cells
    whitening: Floats  # (subject or 1, cell, cell)
    covariance: CrossCovariance  # by cell, of all variables


@dataclass(frozen=True, eq=False)
class GaussianConditioner:
    model: NormalParameters
    block: Block  # in the model's layout

    def predict_cells(self, targets: Targets) -> Prediction:
        """The distributions of new measurements at `targets`."""
        target_times = self._normalize_times(targets.times)
        means = self._evaluate_means(target_times, targets.columns)
        variances, sq_distances = np.empty(means.shape[:2]), np.empty(means.shape[::2])
        for rows, values, _, whitening, covariance in self._iter_innovations(target_times):
            gains = (whitening @ covariance.cross).swapaxes(1, 2)
            means[rows] += gains @ values
            variances[rows] = covariance.target_variances - np.einsum("stc,stc->st", gains, gains)
            sq_distances[rows] = np.einsum("scq,scq->sq", values, values)
        counts = self.block.observed_counts[:, None, None]
        cells = self._build_cells(means, variances, sq_distances[:, None], counts)
        return Prediction(self._clusters, self._compute_node_weights(sq_distances), cells)

    def predict_sequentially(self) -> Prediction:
        """The distribution of each observed cell, given the earlier ones."""
        observed, quadrature = self._values, self.model.means.quadrature
        no_targets = self._times[:, :0]
        batches = [batch[1:3] for batch in self._iter_innovations(no_targets)]
        values, sds = map(np.concatenate, zip(*batches, strict=True))
        is_observed = ~np.isnan(observed)[..., None]
        sq_distances = (values**2).cumsum(axis=1) - values**2
        counts = is_observed.cumsum(axis=1) - is_observed
        means = observed[..., None] - sds[..., None] * values
        if self.model.layout.null_space.size:  # a cell that fixes a constraint has no residual
            observed = np.where(sds > DIFFUSE_VARIANCE**0.25, np.nan, observed)
        cells = self._build_cells(means, sds**2, sq_distances, counts)
        for i, (v, cell) in enumerate(cells.items()):
            cells[v] = cell._replace(intervals=np.array([observed[:, i :: len(cells)]] * 2))
        return Prediction(self._clusters, np.exp(quadrature.log_weights)[:, None], cells)

    def estimate_random_effects(self) -> RandomEffects:
        layout = self.model.layout
        names, cross = self._compute_effect_covariances()
        n_subjects, n_nodes = len(self.block), len(self._clusters)
        effects, sq_distances = np.empty((n_subjects, cross.shape[2], n_nodes)), []
        for rows, values, _, whitening, _ in self._iter_innovations(self._times[:, :0]):
            effects[rows] = (whitening @ _take_rows(cross, rows)).swapaxes(1, 2) @ values
            sq_distances.append(np.einsum("scq,scq->sq", values, values))
        weights = self._compute_node_weights(np.concatenate(sq_distances))
        terms = effects.transpose(2, 0, 1) * weights[..., None]
        by_cluster = np.add.reduceat(terms, self.model.means.quadrature.node_offsets[:-1])
        variables = layout.modelled_indices.tolist()
        scales = np.repeat(layout.scale[variables], len(names))
        return RandomEffects([(v, name) for v in variables for name in names], by_cluster * scales)

    @property
    def _clusters(self) -> np.ndarray:
        return self.model.means.quadrature.node_clusters

    @cached_property
    def _times(self) -> Floats:
        times = self.block.chunk.times
        return self._normalize_times(self.model.layout.times[None] if times is None else times)

    @cached_property
    def _values(self) -> Floats:
        return self.block.standardized_values.swapaxes(1, 2).reshape(len(self.block), -1)

    def _normalize_times(self, times: Floats) -> Floats:
        return np.nan_to_num(self.model.layout.normalize_times(times))

    def _evaluate_means(self, times: Floats, columns: Mapping[str, Floats]) -> Floats:
        """By (subject, cell, component)."""
        curves = self.model.means.compute_node_curves(times.ravel()).T
        means = np.empty((len(self.block), times.shape[1], *curves.shape[1:]))
        means[:] = curves.reshape(*times.shape, *curves.shape[1:])
        if effects := self.model.effects:
            roles = [role for role in ("adjust_by_cluster", "adjust") if role in columns]
            covariates = np.concatenate([columns[role] for role in roles], axis=2)
            means += np.tensordot(covariates, effects.coefficients[self._clusters].T, 1)
        return means.reshape(len(means), -1, len(self._clusters))

    def _compute_covariance(self, times: Floats, targets: Floats) -> CrossCovariance:
        layout, covariance = self.model.layout, self.model.covariance
        parts = [compute_cross_covariance(x, times, targets) for x in covariance.correlations]
        visits, cross, variances = map(np.array, zip(*parts, strict=True))
        if layout.null_space.size:  # the targets are then the visits
            is_level = layout.has_irregular_times
            diffuse = DIFFUSE_VARIANCE * (
                1.0 if is_level else layout.null_space @ layout.null_space.T
            )
            visits, cross = visits + diffuse, cross + diffuse if targets.size else cross
        by_variable = covariance.variable_covariances
        n_cells, n_variables = self._values.shape[1], by_variable.shape[1]
        shape = len(times), n_cells
        return CrossCovariance(
            np.einsum("cstu,cvw->stvuw", visits, by_variable).reshape(*shape, n_cells),
            np.einsum("cstu,cvw->stvuw", cross, by_variable).reshape(
                *shape, targets.shape[1] * n_variables
            ),
            np.einsum("cst,cvv->stv", variances, by_variable).reshape(len(times), -1),
        )

    def _iter_innovations(self, targets: Floats) -> Iterator[Innovations]:
        n_subjects, n_cells = self._values.shape
        if n_cells > MAX_CELLS:
            raise InputError(
                f"Subjects' curves and residuals are computed for at most {MAX_CELLS:,} values per "
                f"subject (visits times variables); these data have {n_cells:,}."
            )
        is_observed, is_irregular = ~np.isnan(self._values), self.model.layout.has_irregular_times
        means = self._evaluate_means(self._times, self.block.chunk.columns)
        residuals = np.where(is_observed[..., None], self._values[..., None] - means, 0)
        batch_size = n_subjects
        if is_irregular or (is_observed != is_observed[0]).any():
            batch_size = max(MAX_BATCH_ENTRIES // (n_cells * (n_cells + targets.shape[1])), 1)
        for start in range(0, n_subjects, batch_size):
            rows = slice(start, start + batch_size)
            times, masks = _take_rows(self._times, rows), is_observed[rows]
            if is_irregular or not start:
                batch_targets = _take_rows(targets, rows)
                batch_targets = np.broadcast_to(batch_targets, (len(times), targets.shape[1]))
                covariance = self._compute_covariance(times, batch_targets)
            masks, patterns = (masks, slice(None)) if is_irregular else _find_patterns(masks)
            matrices = np.where(
                masks[..., None] & masks[:, None], covariance.visits, np.eye(n_cells)
            )
            factors = np.linalg.cholesky(matrices)
            whitening = (np.linalg.inv(factors) * masks[:, None])[patterns]
            values = whitening @ residuals[rows]
            sds = np.broadcast_to(factors.diagonal(axis1=1, axis2=2)[patterns], values.shape[:2])
            yield Innovations(rows, values, sds, whitening, covariance)

    def _build_cells(
        self, means: Floats, variances: Floats, sq_distances: Floats, counts: np.ndarray
    ) -> dict[int, CellDistribution]:
        """`sq_distances` and `counts` are those of the cells that are conditioned on."""
        model, layout = self.model, self.model.layout
        factors, dfs = model.scales[self._clusters], np.full(1, np.inf)
        if model.inverse_df:
            dfs = 1 / model.inverse_df + counts
            factors = (factors / model.inverse_df + sq_distances) / dfs
        variances = np.maximum(variances, MIN_VARIANCE)[..., None] * factors
        arrays = [x.transpose(2, 0, 1) for x in np.broadcast_arrays(dfs, means, variances)]
        n_variables = len(layout.modelled_indices)
        return {
            v: CellDistribution(
                StudentResponse(layout.centre[v], layout.scale[v], shift, bool(model.inverse_df)),
                *(array[..., i::n_variables] for array in arrays),
            )
            for i, (v, shift) in enumerate(
                zip(layout.modelled_indices.tolist(), layout.log_shift, strict=True)
            )
        }

    def _compute_node_weights(self, sq_distances: Floats) -> Floats:
        """From distances by (subject, component) to probabilities within the clusters."""
        deviances = sq_distances.T / self.model.scales[self._clusters, None]
        if inverse_df := self.model.inverse_df:
            deviances = np.log1p(deviances * inverse_df)
            deviances *= 1 / inverse_df + self.block.free_cell_counts
        log_weights = self.model.means.quadrature.log_weights[:, None] - deviances / 2
        return normalize_within_clusters(log_weights, self._clusters)

    def _compute_effect_covariances(self) -> tuple[list[str], Floats]:
        """The effects' names, and covariances by (subject or 1, cell, variable and effect)."""
        covariance, times = self.model.covariance, self._times
        by_name: dict[str, Floats] = {}
        for correlation, by_variable in zip(
            covariance.correlations, covariance.variable_covariances, strict=True
        ):
            curves, variances = evaluate_effects(correlation, times)
            names = [f"factor_{r + 1}" for r in range(len(variances))]
            matrix = np.eye(len(names))  # (reported effect, independent effect)
            if names and correlation.structure.name != "factor":
                names, nodes = list(EFFECT_NAMES[: len(names)]), np.linspace(0, 1, len(names))
                elapsed = (nodes - get_effects_origin(self.model)) * self.model.layout.time_span
                powers = np.vander(elapsed, increasing=True)
                matrix = np.linalg.solve(powers, evaluate_effects(correlation, nodes)[0])
            cross = compute_sds(correlation, times)[..., None] * (curves * variances) @ matrix.T
            for i, name in enumerate(names):
                by_name[name] = by_name.get(name, 0) + cross[:, :, i, None, None] * by_variable
        shape = len(times), self._values.shape[1], -1
        if not by_name:
            return [], np.empty((*shape[:2], 0))
        return list(by_name), np.stack(list(by_name.values()), axis=-1).reshape(shape)


def _take_rows(array: Floats, rows: slice) -> Floats:
    """The `rows` of an array by subject, or the array if all subjects share its one row."""
    return array[rows] if len(array) > 1 else array


def _find_patterns(is_observed: np.ndarray) -> tuple[np.ndarray, np.ndarray | slice]:
    """The distinct rows, and each row's index among them; or a full slice if there is one."""
    packed = np.ascontiguousarray(np.packbits(is_observed, axis=1))
    keys = packed.view(f"V{packed.shape[1]}").ravel()
    _, first_rows, patterns = np.unique(keys, return_index=True, return_inverse=True)
    return is_observed[first_rows], patterns if len(first_rows) > 1 else slice(None)
