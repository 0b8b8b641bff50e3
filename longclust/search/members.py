"""A plain Gaussian description of a fit's members: their averages and their covariance.

A mixture's own parameters may be a Student location, or on a logarithmic or latent scale.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np

from longclust._kernels.runtime import Floats
from longclust.data.basis import Basis
from longclust.data.blocks import Block, Study
from longclust.models.assignment import FixedAssignment, Memberships
from longclust.models.clusters import MixtureFit
from longclust.models.covariance import (
    INDEPENDENCE,
    MAX_SHORT_SERIES_VISITS,
    CovarianceStructure,
    list_candidate_structures,
)
from longclust.models.gaussian.outcome import NormalOutcome
from longclust.models.mixing import EqualShares
from longclust.models.mixture import Mixture
from longclust.models.outcome import DensityEvaluation
from longclust.optimization.em import EMOptimizer, run_em
from longclust.optimization.structures import get_gaussian, select_structures
from longclust.search.backend import draw_samples
from longclust.search.gaussian_backend import COARSE_TOL, EXACT_TOL, FINE_TOL, REFERENCE_CELLS

# A chi-square's 99.9% point, in steps from the log of its median to the log of its 90% point.
TAIL_STEPS = 2.1
GLMM_MEMBER_SAMPLE_SIZE = 1000  # the members of a GLMM only serve the distance criteria
NEAREST_STRUCTURES = {
    "shared_intercept": "exchangeable",
    "skewed_intercept": "exchangeable",
    "growth_serial": "growth",
}


@dataclass(frozen=True, eq=False)
class FittedMemberships:
    """An assignment that takes the memberships from another fit."""

    fit: MixtureFit

    def __call__(
        self, evaluation: DensityEvaluation, log_priors: Floats, block: Block
    ) -> Memberships:
        def compute_responsibilities() -> Floats:
            fit_block = block.with_layout(self.fit.layout)
            posterior = self.fit.mixture.e_step(fit_block, self.fit.assignment)
            return posterior.memberships.responsibilities

        responsibilities = block.get_or_compute(self, compute_responsibilities)
        return FixedAssignment(responsibilities)(evaluation, log_priors, block)


def calibrate_atypical_limit(fit: MixtureFit, block: Block) -> MixtureFit:
    """Widen the limit for atypical subjects, if distances spread more than the model implies.

    The limit then comes from their own quantiles, as if their logarithms were normal.
    """
    outcome = get_gaussian(fit)
    evaluation, block = outcome.evaluate_densities(block), block.with_layout(outcome.layout)
    ratios = outcome.compute_outlyingness(block, evaluation, 0.5)
    median, upper = np.quantile(
        np.log(ratios + 1e-12), [0.5, 0.9], weights=block.weights, method="inverted_cdf"
    )
    if (is_positive := ratios > 0).any():
        limits = ratios[is_positive] / outcome.compute_outlyingness(block, evaluation)[is_positive]
        max_outlyingness = np.exp(median + TAIL_STEPS * (upper - median)) / np.median(limits)
        outcome = replace(outcome, max_outlyingness=float(max(max_outlyingness, 1.0)))
    return replace(fit, mixture=replace(fit.mixture, trajectory=outcome))


def add_members(
    fits: list[MixtureFit], study: Study, basis: Basis, block: Block
) -> list[MixtureFit]:
    """Describe the members of each Gaussian mixture, and of each fit that holds a start for them.

    A member counts by its probability. `block` is the study, or a sample of it.
    """
    described = [fit for fit in fits if fit.is_soft or fit.member_model]
    optimizers = block.map_tasks(lambda fit: _fit_gaussian_members(fit, basis, block), described)
    if block.likelihood_scale > 1:
        tol = COARSE_TOL * max(1, study.layout.n_free_cells / REFERENCE_CELLS)
        optimizers = [EMOptimizer(x.mixture, study, x.assignment, tol, 0, 0) for x in optimizers]
        run_em(optimizers, 20)
    outcomes = dict(zip(described, map(get_gaussian, optimizers), strict=True))
    return [replace(fit, member_model=outcomes.get(fit)) for fit in fits]


def add_glmm_members(
    fits: list[MixtureFit], study: Study, seed: int, starts: Sequence[NormalOutcome] = ()
) -> list[MixtureFit]:
    """Describe the members of each GLMM mixture, on a sample if the study is large."""
    (block,) = draw_samples(study, [GLMM_MEMBER_SAMPLE_SIZE], seed)
    block = replace(block, likelihood_scale=1.0) if block.likelihood_scale > 1 else block
    pairs = zip_longest(fits, starts)
    outcomes = block.map_tasks(lambda pair: _fit_glmm_members(*pair, study.basis, block), pairs)
    return [replace(fit, member_model=outcome) for fit, outcome in zip(fits, outcomes, strict=True)]


def _fit_gaussian_members(fit: MixtureFit, basis: Basis, block: Block) -> EMOptimizer:
    layout, source = block.layout, fit.member_model or get_gaussian(fit)
    outcome = NormalOutcome.create_initial(layout, basis, INDEPENDENCE, fit.k)
    outcome = replace(outcome, effects=source.effects)
    if source.covariance.is_separable:
        means = source.means.with_degrees((0,) * fit.k)
        outcome = replace(outcome, means=means, covariance=source.covariance)
        outcome = outcome.with_free_parameters(
            covariance=source.free_parameters.covariance,
            between_variables=source.free_parameters.between_variables,
        )
    if layout.has_irregular_times and source.free_parameters.term_penalty:
        outcome = outcome.with_free_parameters(term_penalty=2 * block.likelihood_scale)
    needs_structure = not source.covariance.is_separable or any(source.means.degrees)
    structures = list_candidate_structures(layout, "auto", "trend") if needs_structure else []
    return _fit_members(fit, outcome, block, structures)


def _fit_glmm_members(
    fit: MixtureFit, start: NormalOutcome | None, basis: Basis, block: Block
) -> NormalOutcome:
    """Unadjusted normal variables get the model's own structure, for `result.correlation`."""
    spec, layout = fit.mixture.trajectory.specification, block.layout
    is_adjusted = len(layout.encoder.adjust) or len(layout.encoder.adjust_by_cluster)
    if is_adjusted or not spec.has_observed_covariance:
        outcome = NormalOutcome.create_initial(layout, basis, INDEPENDENCE, fit.k)
        outcome = outcome.with_free_parameters(between_variables=False)
        return get_gaussian(_fit_members(fit, outcome, block, []))
    name = NEAREST_STRUCTURES.get(spec.correlations[0], spec.correlations[0])
    structure = CovarianceStructure(name, spec.variance)
    if spec.degrees:
        basis = Basis.from_times(basis.knots, spec.terms, is_polynomial=True)
    outcome = NormalOutcome.create_initial(layout, basis, INDEPENDENCE, fit.k)
    outcome = start or outcome.with_free_parameters(between_variables=structure != INDEPENDENCE)
    structures = [] if start else [structure]
    return get_gaussian(_fit_members(fit, outcome, block, structures, is_exact=bool(spec.degrees)))


def _fit_members(
    fit: MixtureFit,
    outcome: NormalOutcome,
    block: Block,
    structures: list[CovarianceStructure],
    is_exact: bool = False,
) -> EMOptimizer:
    """Fit `outcome` to the memberships of `fit`, under the best of any `structures`."""
    mixture, assignment = Mixture(outcome, EqualShares(fit.k)), FittedMemberships(fit)
    if structures:
        optimizer = EMOptimizer(mixture, block, assignment, COARSE_TOL).run(2)
        mixture = select_structures(optimizer, structures)[0]
    layout = block.layout
    is_costly = layout.has_irregular_times or len(layout.times) > MAX_SHORT_SERIES_VISITS
    tol, interval = (EXACT_TOL / 100, 1) if is_exact else (FINE_TOL, 10 if is_costly else 3)
    return EMOptimizer(mixture, block, assignment, tol, full_step_interval=interval).run(100)
