"""The dual trajectory model: each variable has its own groups, whose combinations are clusters.

See Nagin and Tremblay (2001). The joint fit starts from each variable's own best fits.
"""

from dataclasses import replace
from functools import cached_property, reduce
from itertools import product
from typing import Any

import numpy as np

from longclust._kernels.runtime import Floats
from longclust.models.mixture import Mixture
from longclust.search.glmm_backend import GLMMBackend
from longclust.search.glmm_space import with_random_effects
from longclust.search.mixture_search import MixtureSearch
from longclust.search.successive_halving import run_successive_halving
from longclust.search.term_selection import get_glmm, search_term_allocation

MAX_ALTERNATIVES = 2  # local maxima of one variable that are tried besides its best
MAX_ITERATIONS = 300  # of the best start, before its groups are numbered


class DualSearch(MixtureSearch):
    """It has one k: the product of the variables' numbers of groups."""

    backend: GLMMBackend

    @cached_property
    def _searches(self) -> list[tuple[MixtureSearch, int]]:
        """Each variable's search, and its number of groups."""
        counts = self.backend.space.get_values("group_counts")
        return [(MixtureSearch(self.backend.select_variable(v)), k) for v, k in enumerate(counts)]

    def get_best(self, k: int) -> Any:
        if k not in self._best:
            fits = [_list_fits(*pair) for pair in self._searches]
            best_fits = [mixtures[0] for mixtures in fits]
            starts = [self._combine_fits(best_fits)]
            for v, (_, *alternatives) in enumerate(fits):
                for mixture in alternatives:
                    starts.append(
                        self._combine_fits([*best_fits[:v], mixture, *best_fits[v + 1 :]])
                    )
            optimizers = self.backend.create_optimizers(starts)
            best = run_successive_halving(self.backend, optimizers, [(8, 2), (40, 1)])[0]
            mixture = _renumber_groups(best.run(MAX_ITERATIONS).mixture, best.fit.sizes)
            self._best[k] = best.continue_on(best.data, mixture, best.tol)
        return self._best[k]

    def count_starts(self, mixture: Mixture) -> tuple[int, int]:
        """Those of the variable whose best fit was reached least often."""
        counts = (search.count_starts(search.get_best(k).mixture) for search, k in self._searches)
        return min(counts, key=lambda count: count[1])

    def _combine_fits(self, mixtures: list[Mixture]) -> Mixture:
        """A start from a fit of each variable, with the groups independent given the values."""
        models = [get_glmm(mixture) for mixture in mixtures]
        groups = np.array(list(product(*(range(model.k) for model in models))))
        population = get_glmm(self.backend.population)
        population = with_random_effects(population, population.spec.random_effects, 0.6)
        term_table = [x.spec.term_table[0, j] for x, j in zip(models, groups.T, strict=True)]
        model = population.take_clusters(np.zeros(len(groups), int)).replace_spec(
            families=tuple(x.spec.families[0] for x in models),
            term_limits=tuple(map(tuple, np.transpose(term_table).tolist())),
            groups=tuple(map(tuple, groups.tolist())),
        )
        coefficients = model.coefficients
        for v, (source, rows) in enumerate(zip(models, groups.T, strict=True)):
            for target, (values,) in zip(coefficients[:2], source.coefficients[:2], strict=True):
                target[v, :, : values.shape[1]] = values[rows]
        marginals = (
            search.backend.compute_responsibilities(mixture)
            for (search, _), mixture in zip(self._searches, mixtures, strict=True)
        )
        responsibilities = reduce(_multiply_memberships, marginals)
        return self.backend.assemble_mixture(model.replace_spec(coefficients), responsibilities)


def _list_fits(search: MixtureSearch, k: int) -> list[Mixture]:
    """The best fit of one variable, then other local maxima, each with its largest group first."""
    if search.options.argument_by_cluster:
        optimizers = [search_term_allocation(search)]
    else:
        best = search.get_best(k)
        others = [x for x in search.get_best_starts(k) if x is not best]
        optimizers = [best, *others[:MAX_ALTERNATIVES]]
    return [x.mixture.take_clusters(np.argsort(-x.fit.sizes, stable=True)) for x in optimizers]


def _renumber_groups(mixture: Mixture, sizes: Floats) -> Mixture:
    """Number each variable's groups by decreasing total of the clusters' `sizes`."""
    model = get_glmm(mixture)
    columns = [
        np.argsort(-np.bincount(groups, sizes), stable=True).argsort()[groups]
        for groups in np.transpose(model.spec.groups)
    ]
    groups = tuple(map(tuple, np.transpose(columns).tolist()))
    return replace(mixture, trajectory=model.replace_spec(groups=groups))


def _multiply_memberships(first: Floats, second: Floats) -> Floats:
    return (first[:, None] * second).reshape(-1, first.shape[1])
