"""Fuzzy c-means, from K-means solutions and in the metric that they fitted."""

from dataclasses import replace

from longclust.data.blocks import Block, Study
from longclust.models.assignment import FuzzyAssignment
from longclust.models.clusters import MixtureFit
from longclust.optimization import subsampling
from longclust.optimization.em import EMOptimizer, fit_by_em, run_em
from longclust.optimization.structures import get_gaussian
from longclust.search.gaussian_backend import (
    EXACT_TOL,
    FULL_DATA_TOL,
    MAX_FULL_DATA_ITERATIONS,
    GaussianBackend,
)

TUNING_SAMPLE_SIZE = 1000  # subjects from which the fuzzifier and the bandwidth are chosen


def fit_fuzzy_clusters(
    fits: list[MixtureFit], backend: GaussianBackend, study: Study
) -> list[MixtureFit]:
    from longclust.search.fuzziness import estimate_bandwidth, estimate_fuzzifier

    options, fuzzy_fits = backend.options, []
    sample = subsampling.draw_uniform_sample(study, TUNING_SAMPLE_SIZE, options.random_state)[0]
    block = subsampling.drop_empty_subjects(sample)
    for fit in fits:
        outcome = get_gaussian(fit)
        memberships, (evaluation,) = fit.mixture.e_step(block)
        cells = outcome.impute_cells(block, evaluation, memberships.responsibilities)
        points = outcome.whiten_values(cells)
        assignment = FuzzyAssignment(
            estimate_fuzzifier(points, fit.k) if options.m == "auto" else float(options.m),
            estimate_bandwidth(points) if options.method == "kernel_fuzzy" else None,
        )
        fuzzy_fits.append(fuzzify_clusters(fit, assignment, backend.block))
    if backend.block.likelihood_scale == 1:
        return fuzzy_fits
    optimizers = [EMOptimizer(x.mixture, study, x.assignment, FULL_DATA_TOL) for x in fuzzy_fits]
    return [optimizer.fit for optimizer in run_em(optimizers, MAX_FULL_DATA_ITERATIONS)]


def fuzzify_clusters(fit: MixtureFit, assignment: FuzzyAssignment, block: Block) -> MixtureFit:
    """Fuzzy c-means on `block`, from the K-means `fit` and in its metric."""
    outcome = get_gaussian(fit).with_free_parameters(covariance=False)
    mixture = replace(fit.mixture, trajectory=outcome)
    return fit_by_em(mixture, block, assignment, 500, EXACT_TOL / 10)
