"""From solutions on the searched subjects to converged fits on all subjects."""

from dataclasses import replace
from typing import Any

import numpy as np

from longclust.data.blocks import Block, Study
from longclust.models.clusters import MixtureFit
from longclust.models.conversion import convert_to_glmm
from longclust.optimization.newton import QuasiNewtonOptimizer
from longclust.optimization.structures import get_gaussian
from longclust.search import members
from longclust.search.backend import Backend
from longclust.search.fuzzy import fit_fuzzy_clusters
from longclust.search.gaussian_backend import GaussianBackend
from longclust.search.kmeans import SampleSolution
from longclust.search.mixture_search import Solution
from longclust.search.model_search import ModelSearch

MAX_POLISH_ITERATIONS = 300
MAX_DIFFERENCED_PARAMETERS = 100  # the gradient takes two passes over the data for each


def refit_models(
    search: ModelSearch, study: Study, solutions: dict[int, SampleSolution], candidate_ks: set[int]
) -> dict[int, Solution]:
    """Converge each solution on the whole study, and add what describes its members."""
    backend = search.backend
    optimizers = {k: x.optimizer for k, x in solutions.items()}
    fits = converge_fits(backend, study, optimizers, candidate_ks)
    fits = [
        replace(fit, member_model=x.member_start)
        for fit, x in zip(fits, solutions.values(), strict=True)
    ]
    if not isinstance(backend, GaussianBackend):
        fits = members.add_glmm_members(fits, study, search.options.random_state)
    elif search.space.is_mixed_model:
        fits = [_express_as_mixed_model(fit, backend, study) for fit in fits]
    else:
        fits = _describe_gaussian_fits(fits, backend, study)
    coarse_ks = solutions.keys() - candidate_ks if backend.has_coarse_refits else set()
    return {
        k: Solution(fit, x.n_starts, x.n_agreeing, x.n_excluded, k in coarse_ks)
        for (k, x), fit in zip(solutions.items(), fits, strict=True)
    }


def converge_fits(
    backend: Backend, study: Study, optimizers: dict[int, Any], candidate_ks: set[int]
) -> list[MixtureFit]:
    """Continue `optimizers`, which are by k, on all subjects.

    A k outside `candidate_ks` has a coarser tolerance.
    """
    for data, schedule in backend.list_refit_stages(study):
        optimizers = {k: backend.resume(x, data, k in candidate_ks) for k, x in optimizers.items()}
        active = list(optimizers)
        for iterations in schedule:
            backend.advance([optimizers[k] for k in active], iterations)
            if len(schedule) > 1:
                active = [
                    k
                    for k in active
                    if k in candidate_ks or _can_lower_bic(backend, optimizers, k, data)
                ]
    return backend.finalize(list(optimizers.values()))


def _can_lower_bic(
    backend: Backend, optimizers: dict[int, Any], k: int, data: Block | Study
) -> bool:
    """Whether further iterations could bring the BIC at `k` below that of every smaller k."""

    def compute_bic(optimizer: Any, gain: float = 0.0) -> float:
        total = optimizer.log_likelihood + backend.compute_correction(optimizer) + gain
        return -2 * total + data.compute_bic_penalty() * optimizer.mixture.n_parameters

    optimistic_bic = compute_bic(optimizers[k], optimizers[k].expected_gain)
    return all(optimistic_bic <= compute_bic(x) for j, x in optimizers.items() if j < k)


def _describe_gaussian_fits(
    fits: list[MixtureFit], backend: GaussianBackend, study: Study
) -> list[MixtureFit]:
    block = backend.block
    if backend.options.is_fully_specified:
        fits = [_verify_maximum(fit, backend, study) if fit.is_soft else fit for fit in fits]
    if "fuzzy" in backend.options.method:
        fits = fit_fuzzy_clusters(fits, backend, study)
    fits = [members.calibrate_atypical_limit(fit, block) for fit in fits]
    fits = members.add_members(fits, study, backend.basis, block)
    log_scale_sum = float(block.log_scale_sums @ block.weights) if block.is_unit_invariant else 0.0
    return [replace(fit, log_likelihood=fit.log_likelihood - log_scale_sum) for fit in fits]


def _verify_maximum(fit: MixtureFit, backend: GaussianBackend, study: Study) -> MixtureFit:
    """Continue by quasi-Newton, whose test of convergence is the gradient: EM can stall early."""
    outcome, block = get_gaussian(fit), backend.block
    n_covariance_parameters = outcome.n_parameters - outcome.means.n_parameters
    if (
        not outcome.free_parameters.covariance
        or n_covariance_parameters > MAX_DIFFERENCED_PARAMETERS
    ):
        return fit
    data, tol = (study, 2e-6 * len(study)) if block.likelihood_scale > 1 else (block, 1e-4)
    polished = QuasiNewtonOptimizer(fit.mixture, data, tol).run(MAX_POLISH_ITERATIONS).fit
    if polished.sizes.min() < min(fit.sizes.min(), backend.min_size) - 0.5:  # it is unbounded there
        return fit
    if polished.log_likelihood < fit.log_likelihood:  # the difference is the optimizer's weak prior
        return replace(fit, converged=polished.converged)
    return replace(polished, n_iter=fit.n_iter + polished.n_iter)


def _express_as_mixed_model(fit: MixtureFit, backend: GaussianBackend, study: Study) -> MixtureFit:
    """The fit as the GLMM backend would give it, so that the backend changes only the time taken.

    That backend has a weak prior and no negative variances, so its optimizer takes the last steps.
    In a large study they matter only if the conversion changed the likelihood.
    """
    outcome, block = get_gaussian(fit), backend.block
    mixture = replace(fit.mixture, trajectory=convert_to_glmm(outcome))
    before, after = (x.e_step(block).memberships.log_likelihoods for x in (fit.mixture, mixture))
    if block.likelihood_scale > 1 and np.allclose(before, after):
        return replace(fit, mixture=mixture, member_model=outcome)
    data, tol = (study, 2e-6 * len(study)) if block.likelihood_scale > 1 else (block, 1e-5)
    fit = QuasiNewtonOptimizer(mixture, data, tol).run(MAX_POLISH_ITERATIONS).fit
    return members.add_glmm_members([fit], study, backend.options.random_state, [outcome])[0]
