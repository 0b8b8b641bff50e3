"""Fitting a Gaussian mixture whose correlation structure is chosen by BIC."""

from dataclasses import replace
from typing import Any, cast

from longclust.data.blocks import Study
from longclust.models.assignment import FIXED_ASSIGNMENT
from longclust.models.covariance import INDEPENDENCE, CovarianceStructure
from longclust.models.gaussian.outcome import NormalOutcome
from longclust.models.gaussian.selection import CandidateStructures, WarmStarts, select_covariance
from longclust.models.mixing import EqualShares
from longclust.models.mixture import Mixture
from longclust.optimization.em import EMOptimizer, run_em
from longclust.optimization.known_groups import MAX_ITERATIONS, KnownGroupsOptimizer

# With missing cells, the sufficient statistics favour the structure that produced them. Another is
# refitted too if its BIC is within this margin, times the share of cells that are missing.
MISSING_BIC_MARGIN = 60.0


def get_gaussian(source: Any) -> NormalOutcome:
    """The Gaussian outcome of a mixture, or of a fit's or an optimizer's mixture."""
    return cast(NormalOutcome, getattr(source, "mixture", source).trajectory)


def compute_cell_penalty(optimizer: EMOptimizer) -> float:
    """BIC's penalty for a covariance parameter, whose sample size is the number of cells."""
    return optimizer.data.compute_bic_penalty(optimizer.statistics.outcomes[0].n_cells)


def select_structures(
    optimizer: EMOptimizer,
    structures: CandidateStructures,
    margin: float = 0.0,
    warm_starts: WarmStarts | None = None,
    penalty: float | None = None,
) -> list[Mixture]:
    """The next M-step under the best of `structures`, and under any within `margin` of it."""
    mixture, statistics = optimizer.mixture, optimizer.statistics
    sums, mixing = statistics.outcomes[0], mixture.mixing.update_parameters(statistics.mixing)
    penalty = penalty or compute_cell_penalty(optimizer)
    margin *= sums.cell_statistics.missing_share
    outcomes = select_covariance(
        get_gaussian(mixture), sums, structures, penalty, margin, warm_starts
    )
    return [replace(mixture, trajectory=outcome, mixing=mixing) for outcome in outcomes]


def refit_best_structures(
    optimizers: list[EMOptimizer],
    structures: CandidateStructures,
    iterations: int,
    tol: float,
    margin: float = MISSING_BIC_MARGIN,
    warm_starts: WarmStarts | None = None,
    optimizer_class: type[EMOptimizer] = EMOptimizer,
) -> list[EMOptimizer]:
    """For each optimizer, choose the structure again and refit. All have the same data."""
    groups = []
    for optimizer in optimizers:
        mixtures = select_structures(optimizer, structures, margin, warm_starts)
        groups.append(
            [optimizer_class(x, optimizer.data, optimizer.assignment, tol) for x in mixtures]
        )
    run_em([candidate for group in groups for candidate in group], iterations)
    return [
        min(group, key=lambda x: x.fit.compute_bic(compute_cell_penalty(x))) for group in groups
    ]


def fit_group_means(study: Study, k: int) -> EMOptimizer:
    """A coarse fit of the means of the study's groups, with independent visits."""
    outcome = NormalOutcome.create_initial(study.layout, study.basis, INDEPENDENCE, k)
    return EMOptimizer(Mixture(outcome, EqualShares(k)), study, FIXED_ASSIGNMENT, tol=1e-2).run(8)


def fit_best_covariance(
    study: Study, structures: list[CovarianceStructure], k: int = 1, tol: float = 1e-10
) -> EMOptimizer:
    """Fit the best of `structures` about the means of the study's groups."""
    optimizer = fit_group_means(study, k)
    if len(structures) > 1 or structures[0].name == "factor":
        # Statistics computed under independence understate the correlation across missing visits.
        (optimizer,) = refit_best_structures([optimizer], structures, 10, 1e-3, margin=0)
    return refit_best_structures(
        [optimizer], structures, MAX_ITERATIONS, tol, optimizer_class=KnownGroupsOptimizer
    )[0]
