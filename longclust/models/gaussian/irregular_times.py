"""Distances and sufficient statistics of a Gaussian outcome at irregular visit times.

A subject is represented by the Gram matrix of its columns: the means' basis, the variables, then
any covariates. A residual is a *contrast* of those columns, so distances and sums are matrix
products.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from longclust._kernels.gaussian.covariance import MIN_VARIANCE_FRACTION, take_damped_step
from longclust._kernels.gaussian.irregular_times import marginalize_missing
from longclust._kernels.gaussian.structures import decompose_covariance
from longclust._kernels.runtime import Floats, parallel_map
from longclust.data.basis import Basis
from longclust.data.blocks import Block
from longclust.models.covariance import CovarianceStructure
from longclust.models.finite_differences import compute_bounded_steps, compute_jacobian
from longclust.models.gaussian.covariance import Correlation, Covariance
from longclust.models.gaussian.effects import CovariateEffects, EffectStatistics, get_covariates
from longclust.models.gaussian.means import Means, TermRule, build_normal_equations
from longclust.models.gaussian.series import BatchedSeries, InnerProducts

RELATIVE_DIFFERENCE_STEP = 1e-6
MIN_SUBSET_VISITS, MIN_SUBSET_SUBJECTS = 1200, 25
FACTOR_SIZES = ((1, 4), (2, 5), (3, 6))  # (rank, n_terms)


class IrregularDistances(NamedTuple):
    sq_distances: Floats  # (anchor, subject)
    log_dets: Floats
    conditional_means: Floats  # (missing cell, anchor)
    conditional_covariances: Floats  # by pair of missing cells
    products: list[InnerProducts]  # by component
    effects: CovariateEffects | None


def _build_contrasts(means: Means, effects: CovariateEffects | None) -> Floats:
    """By (anchor, column, variable): the values minus the means and the covariate effects."""
    n_variables, n_terms, n_anchors = means.anchor_coefficients.shape
    out = np.empty((n_anchors, n_terms + n_variables, n_variables))
    out[:, :n_terms], out[:, n_terms:] = -means.anchor_coefficients.T, np.eye(n_variables)
    if effects is None:
        return out
    by_anchor = effects.coefficients.repeat(np.diff(means.quadrature.anchor_offsets), axis=0)
    return np.concatenate([out, -by_anchor.swapaxes(1, 2)], axis=1)


class IrregularBlock:
    """The `PreparedBlock` for irregular times."""

    def __init__(self, block: Block, basis: Basis, is_adjusted: bool = False) -> None:
        self.is_adjusted = is_adjusted
        self.series = BatchedSeries(block, basis, get_covariates(block) if is_adjusted else None)
        self.free_visit_counts = np.maximum(self.series.visit_counts - self.series.is_centred, 0)
        self.weights = block.weights * (self.series.visit_counts > 0)
        self._block, self._basis = replace(block), basis  # a copy, without the block's cache
        self._product_cache: WeakKeyDictionary[Correlation, InnerProducts] | None
        self._product_cache = WeakKeyDictionary() if block.is_only_block else None

    @cached_property
    def subset(self) -> IrregularBlock | None:
        """The first subjects, or None if they would be more than half of the block."""
        n = int(np.searchsorted(self.series.visit_counts.cumsum(), MIN_SUBSET_VISITS)) + 1
        rows = np.arange(max(n, MIN_SUBSET_SUBJECTS))
        if 2 * len(rows) > len(self.weights):
            return None
        block = replace(self._block.take_rows(rows), is_only_block=False)
        return IrregularBlock(block, self._basis, self.is_adjusted)

    def get_products(self, correlation: Correlation) -> InnerProducts:
        if self._product_cache is None:
            return self.series.compute_products(correlation)
        if correlation not in self._product_cache:
            self._product_cache[correlation] = self.series.compute_products(correlation)
        return self._product_cache[correlation]

    def compute_distances(
        self, means: Means, covariance: Covariance, effects: CovariateEffects | None = None
    ) -> IrregularDistances:
        all_products = list(map(self.get_products, covariance.correlations))
        contrasts, series = _build_contrasts(means, effects), self.series
        n, variables = len(self.weights), series.missing_cells.variables
        sq_distances = np.zeros((len(contrasts), n))
        log_dets = self.free_visit_counts * covariance.variable_log_det
        # The linear and quadratic coefficients of the missing cells in the squared distances.
        linear = np.zeros((len(variables), len(contrasts)))
        quadratic = np.zeros(len(series.pair_rows))
        for c, products in enumerate(all_products):
            precision = covariance.variable_precision[c]
            weighted = contrasts @ precision
            outer = (weighted @ contrasts.swapaxes(1, 2)).reshape(len(contrasts), -1)
            sq_distances += outer @ products.gram.reshape(n, -1).T
            log_dets += covariance.component_size * products.log_dets
            if covariance.noise_floor is not None:
                sq_distances += covariance.noise_floor_weights[c] * products.precision_traces
            if len(variables):
                by_variable = products.missing_by_column @ weighted
                linear += by_variable[:, np.arange(len(variables)), variables].T
                quadratic += precision[series.pair_variables] * products.missing_pairs
        moments = linear, quadratic  # both are empty if no cell is missing
        if len(variables):
            moments = marginalize_missing(
                series.missing_cells, quadratic, linear, sq_distances, log_dets
            )
        return IrregularDistances(sq_distances, log_dets, *moments, all_products, effects)

    def compute_statistics(
        self,
        means: Means,
        covariance: Covariance,
        distances: IrregularDistances,
        weights: Floats,
        count: float,
    ) -> IrregularStatistics:
        n_variables, n_terms, n_anchors = means.anchor_coefficients.shape
        series, variables = self.series, self.series.missing_cells.variables
        n_columns = distances.products[0].gram.shape[1]
        gram = np.array([weights @ x.gram.reshape(-1, n_columns**2) for x in distances.products])
        gram = gram.reshape(-1, n_anchors, n_columns, n_columns)
        correction = np.zeros(covariance.variable_precision.shape)
        imputed, pair_moments = distances.conditional_means, distances.conditional_covariances
        first_moments = weights.T[series.missing_subjects] * imputed
        if len(variables):
            pair_moments = self.weights[series.pair_subjects] * pair_moments
            pair_moments += (first_moments[series.pair_rows] * imputed[series.pair_columns]).sum(1)
            flat_indices = series.pair_variables[0] * n_variables + series.pair_variables[1]
        for c, products in enumerate(distances.products):
            for v in np.unique(variables):
                mask = variables == v
                cross_terms = first_moments[mask].T @ products.missing_by_column[mask]
                gram[c, :, n_terms + v] += cross_terms
                gram[c, :, :, n_terms + v] += cross_terms
            if len(variables):
                pair_terms = pair_moments * products.missing_pairs
                correction[c].flat += np.bincount(flat_indices, pair_terms, n_variables**2)
            if covariance.noise_floor is not None:
                trace = weights.sum(axis=0) @ products.precision_traces
                correction[c] += trace * np.diag(covariance.noise_floor)
        blocks = WeightedBlockList([WeightedBlock(self, weights, first_moments, pair_moments)])
        return IrregularStatistics(count, weights.sum(axis=1), gram, correction, blocks)

    def compute_effect_statistics(
        self, means: Means, covariance: Covariance, distances: IrregularDistances, weights: Floats
    ) -> EffectStatistics:
        """`weights` are by (anchor, subject)."""
        assert distances.effects is not None
        gram = self.compute_statistics(means, covariance, distances, weights, 0.0).gram
        covariates = slice(sum(means.anchor_coefficients.shape[:2]), None)
        products = gram[:, :, covariates] @ _build_contrasts(means, distances.effects)
        gradient = np.einsum("cvw,capw->avp", covariance.variable_precision, products)
        information = gram[:, :, covariates, covariates].swapaxes(0, 1)
        starts = means.quadrature.anchor_offsets[:-1] if distances.effects.by_cluster.size else [0]
        return EffectStatistics(*(np.add.reduceat(x, starts) for x in (gradient, information)))

    def compute_gradients(
        self, means: Means, covariance: Covariance, distances: IrregularDistances
    ) -> Floats:
        contrasts, n_terms = _build_contrasts(means, distances.effects), means.coefficients.shape[1]
        missing_indices = self.series.missing_subjects, self.series.missing_cells.variables
        imputed, total = distances.conditional_means[:, None], 0
        for c, products in enumerate(distances.products):
            terms = np.einsum("iad,jdv->ivaj", products.gram[:, :n_terms], contrasts)
            missing_terms = products.missing_by_column[:, :n_terms, None] * imputed
            np.add.at(terms, missing_indices, missing_terms)
            total += np.einsum("vw,iwaj->ivaj", covariance.variable_precision[c], terms)
        return np.asarray(total)


class WeightedBlock(NamedTuple):
    """A block with its E-step results, since the correlation has no sufficient statistics."""

    block: IrregularBlock
    weights: Floats  # (anchor, subject)
    first_moments: Floats  # (missing cell, anchor): the weight times the conditional mean
    pair_moments: Floats  # the weighted expected product of each pair of missing cells


@dataclass(frozen=True)
class WeightedBlockList:
    """A list that `sum_elementwise` concatenates."""

    items: list[WeightedBlock]

    def __add__(self, other: WeightedBlockList) -> WeightedBlockList:
        return WeightedBlockList(self.items + other.items)


class IrregularStatistics(NamedTuple):
    n_subjects: float  # weighted
    weights: Floats  # by anchor
    gram: Floats  # (component, anchor, column, column), with the missing cells' first moments
    cross_correction: Floats  # (component, variable, variable): their pair moments and noise floor
    blocks: WeightedBlockList

    @property
    def missing_share(self) -> float:
        return 0.0

    def update_means(
        self, means: Means, covariance: Covariance, effects: CovariateEffects | None, rule: TermRule
    ) -> Means:
        n_terms = means.coefficients.shape[1]
        lhs, rhs = self.gram[..., :n_terms, :n_terms].copy(), self.gram[..., n_terms:, :n_terms]
        if effects:
            rhs = _build_contrasts(means, effects)[:, n_terms:].swapaxes(1, 2) @ rhs
        equations = build_normal_equations(means, covariance, self.weights, lhs, rhs)
        return means.update_parameters(equations, covariance, rule)

    def compute_residuals(
        self, means: Means, covariance: Covariance, effects: CovariateEffects | None
    ) -> IrregularResiduals:
        contrasts = _build_contrasts(means, effects)
        products = self.cross_correction + (contrasts.swapaxes(1, 2) @ self.gram @ contrasts).sum(1)
        return IrregularResiduals(self.blocks.items, contrasts, covariance, products)


@dataclass(frozen=True, eq=False)
class IrregularResiduals:
    """The `ResidualStatistics` for irregular times."""

    blocks: list[WeightedBlock]
    contrasts: Floats
    covariance: Covariance
    cross_products: Floats

    @np.errstate(all="ignore")  # a trial step may make the covariance singular
    def fit_correlation(
        self, component: int, initial: Correlation, n_steps: int, tol: float
    ) -> tuple[Correlation, float, float]:
        """Take damped BFGS steps, with the outer product of the scores as the first Hessian."""
        covariance, structure = self.covariance, initial.encoded_structure
        weights = np.concatenate([x.block.weights for x in self.blocks])
        visit_counts = np.concatenate([x.block.free_visit_counts for x in self.blocks])
        cell_counts = covariance.component_size * weights * visit_counts
        n_cells = cell_counts.sum()
        if not n_steps and initial is covariance.correlations[component]:
            precision = covariance.variable_precision[component]
            squares = np.vdot(self.cross_products[component], precision)
            variance = covariance.variances[component] * squares / n_cells
            return initial, max(variance, MIN_VARIANCE_FRACTION**2), np.nan
        block_multipliers = [(x, self._compute_multipliers(x, component)) for x in self.blocks]

        def compute_terms(correlation: Correlation) -> Floats:
            by_block = parallel_map(
                lambda pair: self._compute_deviance_terms(*pair, component, correlation),
                block_multipliers,
            )
            return np.hstack(by_block)

        def compute_deviance(terms: Floats) -> tuple[float, float]:
            """Return the deviance at the optimal variance, and that variance."""
            log_det, squares = terms.sum(axis=1)
            variance = max(squares / n_cells, MIN_VARIANCE_FRACTION**2)
            deviance = log_det + n_cells * np.log(variance)
            return (deviance if np.isfinite(deviance + squares) else np.inf), variance

        best, terms = initial, compute_terms(initial)
        deviance, variance = compute_deviance(terms)
        damping, previous = 1e-4, None
        for _ in range(n_steps if len(best.theta) and deviance < np.inf else 0):
            steps = compute_bounded_steps(best.theta, RELATIVE_DIFFERENCE_STEP, structure.upper)
            jacobian = compute_jacobian(
                lambda theta: compute_terms(replace(initial, theta=theta)), best.theta, steps, terms
            )
            scores = (jacobian[0] + jacobian[1] / variance).T
            gradient = scores.sum(axis=1)
            if previous is None:
                hessian = _estimate_hessian(scores, cell_counts - terms[1] / variance, weights)
            else:
                hessian = _update_bfgs(hessian, best.theta - previous[0], gradient - previous[1])
            previous, has_improved = (best.theta, gradient), False
            while not has_improved and damping < 1e4:
                theta, gain = take_damped_step(structure, best.theta, -gradient, hessian, damping)
                if gain < tol:
                    break
                if not np.isnan(gain):
                    trial = replace(best, theta=theta)
                    trial_terms = compute_terms(trial)
                    if has_improved := compute_deviance(trial_terms)[0] < deviance:
                        best, terms = trial, trial_terms
                        deviance, variance = compute_deviance(terms)
                damping = max(damping / 10, 1e-6) if has_improved else max(damping * 5, 0.05)
            if not has_improved:
                break
        return best, variance, deviance

    def _compute_multipliers(self, item: WeightedBlock, component: int) -> tuple[Floats, ...]:
        """The multipliers of the first three `InnerProducts` in the weighted sum of squares."""
        series, covariance = item.block.series, self.covariance
        precision = covariance.variable_precision[component] * covariance.variances[component]
        weighted = self.contrasts @ precision
        outer = (weighted @ self.contrasts.swapaxes(1, 2)).reshape(len(weighted), -1)
        by_missing_cell = weighted[..., series.missing_cells.variables]
        return (
            item.weights.T @ outer,
            2 * np.einsum("gj,jdg->gd", item.first_moments, by_missing_cell),
            precision[series.pair_variables] * item.pair_moments,
        )

    @np.errstate(all="ignore")  # repeated here, because this may run on another thread
    def _compute_deviance_terms(
        self,
        item: WeightedBlock,
        multipliers: tuple[Floats, ...],
        component: int,
        correlation: Correlation,
    ) -> Floats:
        """Each subject's weighted log-determinant and sum of squares."""
        block, series, covariance = item.block, item.block.series, self.covariance
        products, n = block.get_products(correlation), len(block.weights)
        squares = np.einsum("id,id->i", products.gram.reshape(n, -1), multipliers[0])
        if len(series.missing_subjects):
            cross_terms = (products.missing_by_column * multipliers[1]).sum(axis=1)
            squares += np.bincount(series.missing_subjects, cross_terms, n)
            squares += np.bincount(series.pair_subjects, products.missing_pairs * multipliers[2], n)
        if covariance.noise_floor is not None:
            floor = covariance.noise_floor_weights[component] * covariance.variances[component]
            squares += floor * products.precision_traces * item.weights.sum(axis=0)
        return np.array([covariance.component_size * block.weights * products.log_dets, squares])

    def initialize_factors(
        self, component: int, like: Correlation, variance: str, penalty: float
    ) -> list[Correlation]:
        """Initialize each of `FACTOR_SIZES` by PCA of the random effects in `like`."""
        loadings, variances, _, noise = decompose_covariance(like.encoded_structure, like.theta)
        loadings = loadings * np.sqrt(np.maximum(variances, 0) / max(noise, 0.01))[:, None]
        correlations = []
        for rank, n_terms in FACTOR_SIZES:
            stacked = np.zeros((n_terms + len(loadings), n_terms))
            stacked[:n_terms] = 0.3 * np.diag(0.7 ** np.arange(n_terms))
            stacked[n_terms:, : loadings.shape[1]] = loadings[:, :n_terms]
            _, singular_values, Vt = np.linalg.svd(stacked)
            factors = Vt[:rank] * singular_values[:rank, None]
            structure = CovarianceStructure("factor", variance, rank, n_terms)
            correlations.append(Correlation.from_loadings(structure, like.grid, factors))
        return correlations

    def take_subset(self) -> IrregularResiduals | None:
        """Take the first subjects of the first block."""
        block, weights, first_moments, pair_moments = self.blocks[0]
        if not (subset := block.subset):
            return None
        n_missing, n_pairs = len(subset.series.missing_subjects), len(subset.series.pair_rows)
        moments = first_moments[:n_missing], pair_moments[:n_pairs]
        item = WeightedBlock(subset, weights[:, : len(subset.weights)], *moments)
        return replace(self, blocks=[item])


def _estimate_hessian(scores: Floats, variance_scores: Floats, weights: Floats) -> Floats:
    """The BHHH estimate of the deviance's Hessian, with the overall variance profiled out."""
    rows = np.vstack([scores, variance_scores]) / np.maximum(weights, 1e-300)
    rows -= (rows @ weights / weights.sum())[:, None]
    products = rows * weights @ rows.T / 2
    cross_terms = products[:-1, -1]
    return products[:-1, :-1] - np.outer(cross_terms, cross_terms) / (products[-1, -1] + 1e-300)


def _update_bfgs(hessian: Floats, step: Floats, gradient_change: Floats) -> Floats:
    predicted_change = hessian @ step
    if not (step @ gradient_change > 0 and step @ predicted_change > 0):
        return hessian / 2  # the curvature was overestimated
    observed = np.outer(gradient_change, gradient_change) / (step @ gradient_change)
    predicted = np.outer(predicted_change, predicted_change) / (step @ predicted_change)
    return hessian + observed - predicted
