"""How many terms each cluster's mean needs, judged from the scores of a fuller model."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np

from longclust._kernels.runtime import Floats, Ints
from longclust.data.blocks import Block, Study
from longclust.models.glmm.outcome import GLMMOutcome
from longclust.models.mixture import Mixture
from longclust.search.backend import encode_labels
from longclust.search.mixture_search import MixtureSearch
from longclust.search.successive_halving import run_successive_halving

MIN_TERMS = 2  # every cluster has a slope to report


def get_glmm(mixture: Mixture) -> GLMMOutcome:
    assert isinstance(mixture.trajectory, GLMMOutcome)
    return mixture.trajectory


class TermApproximation:
    """Each cluster's log-likelihood, as a quadratic in the coefficients of `max_terms` terms."""

    def __init__(self, mixture: Mixture, data: Block | Study, max_terms: int) -> None:
        self.mixture = mixture
        self.full_model = get_glmm(mixture).replace_spec(
            term_counts=(max_terms,) * mixture.k, term_limits=()
        )
        # By (cluster, term and variable), so that leading indices are leading terms.
        indices = self.full_model.spec.indices.means[..., self.full_model.spec.n_covariates :]
        self.indices = indices.transpose(1, 2, 0).reshape(mixture.k, -1)
        full_mixture = replace(mixture, trajectory=self.full_model)
        sum_scores = partial(_sum_scores, full_mixture, self.indices)
        gradient, information = data.sum_over_blocks(sum_scores)
        ridge = (0.05 + 1e-9 * information.max()) * np.eye(gradient.shape[1])
        self.cholesky = np.linalg.cholesky(information + ridge).swapaxes(1, 2)
        step = np.linalg.solve(self.cholesky.swapaxes(1, 2), gradient[..., None])
        coefficients = self.full_model.parameter_vector[self.indices][..., None]
        self.whitened_estimates = (self.cholesky @ coefficients + step)[..., 0]

    @property
    def wald_statistics(self) -> Floats:
        """By (cluster, number of terms - 1): for the terms that are left out."""
        shape = self.mixture.k, self.full_model.spec.term_counts[0], -1
        squares = (self.whitened_estimates**2).reshape(shape).sum(axis=2)
        return np.asarray(squares.sum(axis=1, keepdims=True) - squares.cumsum(axis=1))

    def restrict_terms(self, j: int, term_counts: Ints) -> tuple[Floats, float]:
        """Cluster `j`'s best coefficients with `term_counts` by process, and the Wald test."""
        spec, coefficients = self.full_model.spec, np.zeros(self.indices.shape[1])
        term_counts = np.broadcast_to(term_counts, spec.n_processes)
        is_kept = (np.arange(spec.term_counts[0])[:, None] < term_counts).ravel()
        design, estimates = self.cholesky[j][:, is_kept], self.whitened_estimates[j]
        coefficients[is_kept] = np.linalg.solve(design.T @ design, estimates @ design)
        return coefficients, float(np.square(estimates - design @ coefficients[is_kept]).sum())

    def create_start(self, term_table: Ints) -> Mixture:
        """A start with the terms of `term_table`, which is by (cluster, process or 1)."""
        vector = self.full_model.parameter_vector.copy()
        for j, term_counts in enumerate(term_table):
            vector[self.indices[j]] = self.restrict_terms(j, term_counts)[0]
        model = _with_terms(self.full_model.with_vector(vector), term_table)
        return replace(self.mixture, trajectory=model)


def _with_terms(model: GLMMOutcome, term_table: Ints) -> GLMMOutcome:
    limits = tuple(map(tuple, term_table.tolist())) if term_table.shape[1] > 1 else ()
    return model.replace_spec(
        term_counts=tuple(term_table.max(axis=1).tolist()), term_limits=limits
    )


def propose_term_counts(mixture: Mixture, data: Block | Study, penalty: float) -> list[Mixture]:
    """Starts with the numbers of terms that promise the lowest BIC: only fewer, and any number.

    The scores overrate further terms where a cluster has few events, so both are tried.
    """
    spec, max_terms = get_glmm(mixture).spec, len(get_glmm(mixture).basis.knots)
    current = np.array(spec.term_counts)
    if mixture.k > 1:
        max_terms = min(max_terms, current.max() + max(3, current.max() // 2))
    approximation, counts = TermApproximation(mixture, data, max_terms), 1 + np.arange(max_terms)
    bics = approximation.wald_statistics + penalty * spec.n_processes * counts
    bics[:, : min(MIN_TERMS, max_terms) - 1] = np.inf
    tables = np.where(counts <= current[:, None], bics, np.inf), bics
    proposals = dict.fromkeys(tuple(counts[table.argmin(axis=1)].tolist()) for table in tables)
    proposals.pop(spec.term_counts, None)
    return [approximation.create_start(np.array(terms)[:, None]) for terms in proposals]


def search_term_allocation(search: MixtureSearch) -> Any:
    """The best fit in which the clusters have the terms that the options name, in any order.

    It starts from the best mixture in which all have the most terms, and from fresh partitions.
    """
    backend, term_table = search.backend, search.backend.space.term_table
    k = len(term_table)
    full_mixture = search.get_best(k).mixture
    term_table = np.minimum(term_table, len(get_glmm(full_mixture).basis.knots))
    starts = list(_generate_allocations(full_mixture, backend.block, term_table))
    model = _with_terms(get_glmm(full_mixture), term_table)
    template = replace(full_mixture, trajectory=model)
    rng = np.random.default_rng([search.options.random_state, k, 1])
    for start in search.get_starts(k):
        responsibilities = rng.permutation(encode_labels(start.labels, k))
        starts.append(backend.create_mixture(responsibilities, template, np.arange(k)))
    optimizers = backend.create_optimizers(starts)
    return run_successive_halving(backend, optimizers, [(4, 10), (6, 4), (30, 1)])[0]


def _generate_allocations(mixture: Mixture, block: Block, term_table: Ints) -> Iterator[Mixture]:
    """The most promising allocation of the rows of `term_table` to the clusters, and each swap."""
    from scipy.optimize import linear_sum_assignment

    approximation, clusters = TermApproximation(mixture, block, term_table.max()), range(mixture.k)
    costs = [[approximation.restrict_terms(j, row)[1] for row in term_table] for j in clusters]
    best = term_table[linear_sum_assignment(costs)[1]]
    yield approximation.create_start(best)
    for i, j in combinations(clusters, 2):
        if (best[i] != best[j]).any():
            swapped = best.copy()
            swapped[[i, j]] = best[[j, i]]
            yield approximation.create_start(swapped)


def _sum_scores(mixture: Mixture, indices: Ints, block: Block) -> tuple[Floats, Floats]:
    """By cluster: the gradient and outer-product information of the parameters at `indices`."""
    scores = np.nan_to_num(mixture.compute_scores(block)[1].T[indices], posinf=0, neginf=0)
    return scores @ block.weights, scores * block.weights @ scores.swapaxes(1, 2)
