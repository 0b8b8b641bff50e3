"""Normal or Student t trajectories: cluster means and a covariance that the clusters share."""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.special import chdtri, digamma, fdtri, gammaln

from longclust._kernels.gaussian.student import compute_student_densities, compute_student_weights
from longclust._kernels.posterior import normalize_log_densities
from longclust._kernels.runtime import Bools, Floats, Ints
from longclust.data.basis import Basis
from longclust.data.blocks import Block
from longclust.data.chunks import Chunk
from longclust.data.layout import Layout
from longclust.models.covariance import CovarianceStructure
from longclust.models.finite_differences import generate_central_differences
from longclust.models.gaussian import estimates
from longclust.models.gaussian.adjusted_grid import AdjustedGridBlock
from longclust.models.gaussian.conditioning import GaussianConditioner
from longclust.models.gaussian.covariance import Covariance, ResidualStatistics
from longclust.models.gaussian.effects import EffectStatistics
from longclust.models.gaussian.grid import GridBlock, GridStatistics
from longclust.models.gaussian.irregular_times import IrregularBlock, IrregularStatistics
from longclust.models.gaussian.means import Means
from longclust.models.gaussian.missing_cells import MAX_CHEAP_MISSING_CELLS
from longclust.models.gaussian.parameters import MAX_INVERSE_DF, MIN_INVERSE_DF, NormalParameters
from longclust.models.gaussian.simulation import simulate_values
from longclust.models.outcome import DensityEvaluation, ParameterEstimate
from longclust.models.specification import ModelSpec

ATYPICAL_TAIL_PROBABILITY = 1e-3
INITIAL_INVERSE_DF = 1 / 20
MAX_SCALE_RATIO = 20.0  # between a cluster's scale and the geometric mean of the scales
SCALE_PRIOR_CELLS = 10.0  # the weight of the prior that a cluster's scale is 1

type PreparedBlock = GridBlock | AdjustedGridBlock | IrregularBlock  # in the kernels' format


class NormalIntermediates(NamedTuple):
    distances: Any  # from `PreparedBlock.compute_distances`
    sq_distances: Floats  # (node, subject), in units of the cluster's scale
    log_terms: Floats  # log(1 + sq_distances / df)
    node_posteriors: Floats | None  # P(node | cluster, subject), if any cluster has a continuum


class NormalStatistics(NamedTuple):
    cell_statistics: GridStatistics | IrregularStatistics
    node_sums: Floats  # (4, node): weights, squared distances, cells and robust weights
    df_derivatives: Floats  # the log-likelihood's slope and curvature in the degrees of freedom
    effect_statistics: EffectStatistics | float = 0.0  # 0 if there are no covariates

    @property
    def n_cells(self) -> float:
        """The weighted number of observed cells."""
        return self.node_sums[2].sum()

    @property
    def expansion_factor(self) -> float:
        """1 over the mean robust weight. Multiplying variances by it accelerates EM (PX-EM)."""
        return self.cell_statistics.n_subjects / sum(self.node_sums[3].tolist())


@dataclass(frozen=True, eq=False)
class NormalOutcome(NormalParameters):
    """The E-step, M-step and predictions of a Gaussian outcome."""

    @classmethod
    def create_initial(
        cls, layout: Layout, basis: Basis, structure: CovarianceStructure, k: int = 1
    ) -> NormalOutcome:
        means = Means.create_zero(basis, len(layout.modelled_indices), k)
        return cls(layout, means, Covariance.create_initial(layout, structure), np.ones(k))

    @property
    def families(self) -> dict[Any, str]:
        return dict.fromkeys(range(len(self.layout.centre)), "normal")

    def prepare_block(self, block: Block) -> PreparedBlock:
        """Convert `block` to the format of this outcome's kernels, and cache it."""
        key = basis, is_adjusted = self.means.basis, self.effects is not None
        if self.layout.has_irregular_times:
            return block.get_or_compute(key, lambda: IrregularBlock(block, basis, is_adjusted))
        if is_adjusted:
            return block.get_or_compute(key, lambda: AdjustedGridBlock(block, basis))
        return block.get_or_compute(key, lambda: GridBlock(block, basis))

    def simulate_chunk(self, block: Block, labels: Ints, rng: np.random.Generator) -> Chunk:
        values = simulate_values(self, block, labels, rng)
        return block.chunk._replace(values=values, raw_values=values)

    # ---- The E-step

    def evaluate_densities(self, block: Block) -> DensityEvaluation:
        block = block.with_layout(self.layout)
        prepared = self.prepare_block(block)
        distances = prepared.compute_distances(self.means, self.covariance, self.effects)
        quadrature, n_cells = self.means.quadrature, block.free_cell_counts
        sq_distances = distances.sq_distances
        if quadrature.has_continuum:
            sq_distances = quadrature.interpolation @ sq_distances
        log_normalizers = _compute_log_constants(self.inverse_df, _get_max_cells(block))[0][n_cells]
        log_normalizers += block.log_jacobians - distances.log_dets / 2
        scales = self.scales[quadrature.node_clusters]
        sq_distances, log_terms, log_densities = compute_student_densities(
            sq_distances,
            log_normalizers,
            n_cells,
            scales,
            float(self.inverse_df),
            quadrature.log_weights,
        )
        node_posteriors = None
        if quadrature.has_continuum:
            by_cluster = [log_densities[a:b] for a, b in pairwise(quadrature.node_offsets.tolist())]
            posteriors, log_marginals = zip(*map(normalize_log_densities, by_cluster), strict=True)
            node_posteriors, log_densities = np.concatenate(posteriors), np.array(log_marginals)
        intermediates = NormalIntermediates(distances, sq_distances, log_terms, node_posteriors)
        return DensityEvaluation(log_densities, intermediates)

    def _compute_robust_weights(
        self, block: Block, intermediates: NormalIntermediates, weights: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Return the M-step's (anchor, subject) weights, `node_sums` and `df_derivatives`."""
        quadrature = self.means.quadrature
        if intermediates.node_posteriors is not None:
            weights = weights[quadrature.node_clusters] * intermediates.node_posteriors
        robust_weights, node_sums, df_derivatives = compute_student_weights(
            weights,
            intermediates.sq_distances,
            intermediates.log_terms,
            block.free_cell_counts,
            self.scales[quadrature.node_clusters],
            self.inverse_df,
            _compute_log_constants(self.inverse_df, _get_max_cells(block))[1],
        )
        if quadrature.has_continuum:
            robust_weights = quadrature.interpolation.T @ robust_weights
        return robust_weights, node_sums, df_derivatives

    def compute_statistics(
        self, block: Block, evaluation: DensityEvaluation, weights: Floats
    ) -> NormalStatistics:
        block, intermediates = block.with_layout(self.layout), evaluation.intermediates
        has_unobserved_subjects = block.get_or_compute(
            "has empty", lambda: not block.observed_counts.all()
        )
        if has_unobserved_subjects or self.outlier_threshold < np.inf:
            is_outlier = self.detect_outliers(block, intermediates.sq_distances)
            weights = weights * (~is_outlier & (block.observed_counts > 0))
        weights, node_sums, df_derivatives = self._compute_robust_weights(
            block, intermediates, weights
        )
        prepared = self.prepare_block(block)
        arguments = self.means, self.covariance, intermediates.distances, weights
        cell_statistics = prepared.compute_statistics(*arguments, sum(node_sums[0].tolist()))
        if self.effects is None:
            return NormalStatistics(cell_statistics, node_sums, df_derivatives)
        assert not isinstance(prepared, GridBlock)
        effect_statistics = prepared.compute_effect_statistics(*arguments)
        return NormalStatistics(cell_statistics, node_sums, df_derivatives, effect_statistics)

    # ---- The M-step

    def update_parameters(
        self, statistics: NormalStatistics, data: Any = None, is_partial: bool = False
    ) -> NormalOutcome:
        """A partial step keeps the shape of a covariance whose missing cells are costly."""
        outcome = self.run_m_step(statistics, 0 if is_partial else 1)[0]
        if not is_partial or len(self.covariance.combinations) == 1:
            return outcome
        n_missing = statistics.cell_statistics.missing_share * self.layout.n_free_cells
        if n_missing <= MAX_CHEAP_MISSING_CELLS:
            return outcome
        factor = np.mean(outcome.covariance.variances / self.covariance.variances)
        return replace(outcome, covariance=self.covariance.scale_variances(float(factor)))

    def run_m_step(
        self, statistics: NormalStatistics, n_steps: int
    ) -> tuple[NormalOutcome, ResidualStatistics | None]:
        """Update with `n_steps` scoring steps per correlation. Return the residuals used too."""
        cell_statistics, node_sums, df_derivatives, effect_statistics = statistics
        free, covariance, effects = self.free_parameters, self.covariance, self.effects
        means = cell_statistics.update_means(self.means, covariance, effects, free.term_rule)
        if effects and isinstance(effect_statistics, EffectStatistics):
            effects = effects.update_parameters(effect_statistics, covariance.variable_precision)
        residuals: ResidualStatistics | None = None
        if free.covariance:
            residuals = cell_statistics.compute_residuals(means, covariance, self.effects)
            tol = 1e-12 * cell_statistics.n_subjects
            covariance = covariance.update_parameters(
                residuals, free.between_variables, n_steps, tol
            )
            if self.inverse_df:
                covariance = covariance.scale_variances(statistics.expansion_factor)
        if free.restandardize_positions:
            means = means.restandardize_positions(node_sums[0])
        scales, inverse_df = self.scales, self.inverse_df
        if free.scales:
            scales = _estimate_scales(node_sums, means.quadrature.node_offsets)
        if free.df:
            inverse_df = _update_inverse_df(inverse_df, *df_derivatives)
        threshold = self.outlier_threshold
        outcome = NormalOutcome(
            self.layout, means, covariance, scales, inverse_df, free, threshold, effects=effects
        )
        return outcome, residuals

    # ---- Predictions and distances

    def compute_mean_curves(self, times: Floats) -> Floats:
        curves = self.compute_standardized_means(times)
        if self.effects:
            curves = curves + self.effects.compute_reference_offsets(self.layout, times)
        return self.layout.unstandardize_curves(curves, times)

    compute_linear_predictors = compute_mean_curves

    def compute_standardized_means(self, times: Floats) -> Floats:
        """Standardized means, by (cluster, variable, time)."""
        return self.means.compute_curves(self.layout.normalize_times(times))

    def condition_on(self, block: Block) -> GaussianConditioner:
        return GaussianConditioner(self, block.with_layout(self.layout))

    def whiten_values(self, cells: Floats) -> Floats:
        """Map complete (row, variable, time) `cells` to points on which the metric is Euclidean."""
        return self.covariance.whiten_values(cells)

    def compute_squared_distances(self, block: Block) -> Floats:
        """By (cluster, subject), on the observed cells."""
        return self.evaluate_densities(block).intermediates.sq_distances

    def detect_outliers(self, block: Block, sq_distances: Floats) -> Bools:
        """Whether a subject is so far from every centre that it is excluded from estimation."""
        if self.outlier_threshold == np.inf:
            return np.zeros(len(block), bool)
        n_cells = np.maximum(block.free_cell_counts, 1)
        return sq_distances.min(axis=0) > self.outlier_threshold * n_cells

    def compute_outlyingness(
        self, block: Block, evaluation: DensityEvaluation, alpha: float = ATYPICAL_TAIL_PROBABILITY
    ) -> Floats:
        """Divide each subject's minimum squared distance by the model's 1 - `alpha` quantile."""
        n_cells = np.maximum(np.arange(_get_max_cells(block) + 1), 1)
        df = 1 / self.inverse_df if self.inverse_df else None
        quantiles = n_cells * fdtri(n_cells, df, 1 - alpha) if df else chdtri(n_cells, alpha)
        return evaluation.intermediates.sq_distances.min(axis=0) / quantiles[block.free_cell_counts]

    def detect_atypical(self, block: Block, evaluation: DensityEvaluation) -> Bools:
        return self.compute_outlyingness(block, evaluation) > self.max_outlyingness

    def impute_cells(
        self, block: Block, evaluation: DensityEvaluation, responsibilities: Floats
    ) -> Floats:
        """Fill missing cells with conditional means, or interpolate if times are irregular."""
        block = block.with_layout(self.layout)
        if self.layout.has_irregular_times:
            return block.interpolated_values
        if not (block.has_gaps or self.effects):
            return block.standardized_values
        quadrature, weights = self.means.quadrature, responsibilities
        distances, *_, node_posteriors = evaluation.intermediates
        if quadrature.has_continuum:
            node_weights = responsibilities[quadrature.node_clusters] * node_posteriors
            weights = quadrature.interpolation.T @ node_weights
        prepared = self.prepare_block(block)
        assert isinstance(prepared, (GridBlock, AdjustedGridBlock))
        cells, is_empty = prepared.impute_cells(distances, weights), block.observed_counts == 0
        curves = self.compute_standardized_means(self.layout.times)
        cells[is_empty] = np.tensordot(responsibilities.T[is_empty], curves, 1)
        return cells

    # ---- Scores and estimates

    def compute_scores(
        self, block: Block, evaluation: DensityEvaluation, responsibilities: Floats
    ) -> Floats:
        """Analytic for the means, and by central differences for the other parameters."""

        def compute_log_densities(vector: Floats) -> Floats:
            return self.with_vector(vector).evaluate_densities(block).log_densities

        vector, start = self.parameter_vector, self.means.n_parameters
        derivatives = generate_central_differences(compute_log_densities, vector, 1e-5, start)
        scores = [(responsibilities * derivative).sum(axis=0) for derivative in derivatives]
        mean_scores = self.compute_mean_scores(block, evaluation, responsibilities)
        return np.column_stack([mean_scores, *scores])

    def compute_mean_scores(
        self, block: Block, evaluation: DensityEvaluation, responsibilities: Floats
    ) -> Floats:
        block, intermediates = block.with_layout(self.layout), evaluation.intermediates
        means, weights = self.means, responsibilities * (block.observed_counts > 0)
        weights = self._compute_robust_weights(block, intermediates, weights)[0]
        prepared = self.prepare_block(block)
        gradients = prepared.compute_gradients(means, self.covariance, intermediates.distances)
        return means.pack_gradient(gradients * weights.T[:, None, None] @ means.quadrature.design)

    def list_estimates(self) -> list[ParameterEstimate]:
        return estimates.list_estimates(self)

    @property
    def specification(self) -> ModelSpec:
        return estimates.build_specification(self)

    @property
    def description(self) -> str:
        return estimates.describe_model(self)


def _get_max_cells(block: Block) -> int:
    return block.get_or_compute("max cells", lambda: int(block.free_cell_counts.max()))


@lru_cache(64)
def _compute_log_constants(inverse_df: float, max_cells: int) -> tuple[Floats, Floats]:
    """By number of cells: the density's log normalizing constant, and its derivative in df."""
    half_cells = np.arange(max_cells + 1) / 2
    if not inverse_df:
        return -half_cells * np.log(2 * np.pi), np.zeros(max_cells + 1)
    half_df = 0.5 / inverse_df
    log_gammas, digammas = gammaln(half_df + half_cells), digamma(half_df + half_cells)
    log_normalizers = log_gammas - log_gammas[0] - half_cells * np.log(2 * np.pi * half_df)
    return log_normalizers, (digammas - digammas[0] - half_cells / half_df) / 2


def _estimate_scales(node_sums: Floats, node_offsets: Ints) -> Floats:
    """Each cluster's variance relative to the others', with geometric mean 1."""
    _, squares, cell_counts, _ = np.add.reduceat(node_sums, node_offsets[:-1], axis=1)
    n_cells = cell_counts.sum()
    squares = squares * (n_cells / max(squares.sum(), 1e-300))
    scales = (squares + SCALE_PRIOR_CELLS) / (cell_counts + SCALE_PRIOR_CELLS)
    scales /= np.exp(cell_counts @ np.log(scales) / n_cells)
    return np.minimum(np.maximum(scales, 1 / MAX_SCALE_RATIO), MAX_SCALE_RATIO)


def _update_inverse_df(inverse_df: float, slope: float, curvature: float) -> float:
    """Take a damped, bounded Newton step in 1 / df, where the likelihood is nearer quadratic."""
    step = -0.7 * inverse_df**2 * slope / curvature if curvature > 0 else 0.0
    return min(max(inverse_df + min(max(step, -0.05), 0.05), MIN_INVERSE_DF), MAX_INVERSE_DF)
