"""The best model at each k, including the alternatives to groups that the Gaussian backend has.

They are curved clusters, and the variants of `search.variants`.
"""

from collections.abc import Callable, Container, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from longclust._kernels.runtime import Floats
from longclust.data.blocks import Block
from longclust.models.assignment import FuzzyAssignment
from longclust.models.clusters import MixtureFit
from longclust.models.glmm.spec import GLMMSpec
from longclust.models.mixture import Mixture
from longclust.optimization.structures import get_gaussian
from longclust.search import continua
from longclust.search.backend import Backend
from longclust.search.candidates import Candidate, select_candidate
from longclust.search.coarse_search import add_coarse_starts
from longclust.search.dual import DualSearch
from longclust.search.fuzzy import fuzzify_clusters
from longclust.search.gaussian_backend import GaussianBackend
from longclust.search.glmm_backend import GLMMBackend
from longclust.search.history import ContinuedSearch, SearchHistory
from longclust.search.kmeans import SampleSolution, search_euclidean_kmeans, search_kmeans
from longclust.search.mixture_search import START_COLUMN, MixtureSearch
from longclust.search.split_merge import generate_splits, search_nested_split
from longclust.search.term_selection import get_glmm, search_term_allocation
from longclust.search.validators import MAX_CLUSTERS
from longclust.search.variants import PreferredBackends, Variants, shift_block
from longclust.thresholds import MAX_TILES

MIXTURE, MAHALANOBIS, EUCLIDEAN = "mixture", "mahalanobis", "euclidean"


class SearchScope(NamedTuple):
    """The alternatives that a search tries. A subsample tries only those that helped the study."""

    max_tiles: int = MAX_TILES  # the most clusters that are joined into curves
    split_ks: Container[int] = range(2, MAX_CLUSTERS + 1)  # at which a curve of k - 1 is split
    specs: Mapping[int, GLMMSpec] | None = None  # by k: the only model that stepwise choice adds


class ModelSearch:
    """The clusters at each k by each method. Results are cached.

    `max_k` is the most groups that the subjects support. `extremes` and `preferred` are as in
    `Variants`. A mixture that `history` holds is continued, and not searched for.
    """

    def __init__(
        self,
        backend: Backend,
        max_k: int,
        extremes: Floats,
        scope: SearchScope | None = None,
        history: SearchHistory | None = None,
        preferred: PreferredBackends | None = None,
    ) -> None:
        self.history, self.scope = history or SearchHistory(), scope or SearchScope()
        self.backend, self.max_k = backend, max_k
        self.block, self.space, self.options = backend.block, backend.space, backend.space.options
        if isinstance(backend, GaussianBackend):
            add_coarse_starts(backend)
        elif isinstance(backend, GLMMBackend):
            backend.models.preferred_specs = self.scope.specs or {}
        self.mixtures = (DualSearch if self.options.group_counts else MixtureSearch)(backend)
        is_automatic = (
            isinstance(backend, GaussianBackend)
            and backend.is_automatic
            and backend.initial_centres is None
        )
        continuum = self.options.continuum
        has_curves = continuum != 0 and (is_automatic or continuum != "auto")
        self.n_tiles = min(self.scope.max_tiles, max_k) if has_curves else 0
        self._winning_split_ks: set[int] = set()
        max_probe_k = self.n_tiles or max_k
        self.variants = Variants(
            self.mixtures, extremes, max_probe_k, is_automatic, preferred or {}
        )
        self._best: dict[int, Candidate] = {}
        self._curved: dict[int, Candidate] = {}
        self._kmeans: dict[tuple[str, int], SampleSolution] = {}

    def create_factory(self) -> Callable[[Block, int], ModelSearch]:
        """From a subsample and a seed to its search."""
        scope = self.history.get_or_compute(self.backend, "scope", self._compute_subsample_scope)
        backend, preferred = self.backend.without_caches(), self.variants.list_preferred()
        arguments = self.max_k, self.variants.extremes, scope, self.history, preferred
        return partial(_create_subsample_search, backend, arguments)

    def _compute_subsample_scope(self) -> SearchScope:
        if isinstance(self.backend, GLMMBackend):
            specs = {k: get_glmm(x.optimizer.mixture).spec for k, x in self._best.items()}
            return self.scope._replace(specs=specs)
        if not (self.n_tiles and self._best and self.options.continuum == "auto"):
            return self.scope
        ks = range(1, self.n_tiles + 1)
        tiling = select_candidate(map(self.variants.get_best, ks)).optimizer
        max_tiles = max(2, tiling.mixture.k, *(k + 1 for k in ks if self.get_continuum_degree(k)))
        return SearchScope(max_tiles, frozenset(self._winning_split_ks))

    def count_excess_clusters(self, k: int) -> int:
        compute = partial(self.mixtures.count_excess_clusters, k)
        return self.history.get_or_compute(self.backend, ("excess", k), compute)

    def get_kmeans(self, method: str, k: int) -> SampleSolution:
        if (method, k) not in self._kmeans:
            search = search_kmeans if method == MAHALANOBIS else search_euclidean_kmeans
            self._kmeans[method, k] = search(self.variants.base, k)
        return self._kmeans[method, k]

    def get_nested_mixtures(self, first_k: int, last_k: int) -> dict[int, Candidate]:
        """The best mixture at each k, unless a split of the one before has a higher likelihood.

        The best by BIC may drop parameters to pay for a cluster that the data do not need.
        """
        mixtures = {first_k: self.get_best(first_k)}
        for k in range(first_k + 1, last_k + 1):
            parent, mixtures[k] = mixtures[k - 1], self.get_best(k)
            if mixtures[k].log_likelihood < parent.log_likelihood:
                split = search_nested_split(parent.search.backend, parent.optimizer.mixture)
                if split:
                    candidates = mixtures[k], Candidate(split, parent.search)
                    mixtures[k] = max(candidates, key=lambda x: x.log_likelihood)
        return mixtures

    def get_continuum_degree(self, k: int) -> int:
        """The highest degree of a cluster's continuum in the best mixture at `k`."""
        return int(self.get_best(k).optimizer.mixture.trajectory.specification.continuum)

    def get_fit(self, method: str, k: int) -> MixtureFit:
        solution = self.get_best(k) if method == MIXTURE else self.get_kmeans(method, k)
        return solution.optimizer.fit

    def search_again(self, fit: MixtureFit) -> MixtureFit:
        """The clusters that this search finds by the method and at the k of `fit`."""
        if fit.is_soft:
            return self.get_fit(MIXTURE, fit.k)
        replicate = self.get_fit(EUCLIDEAN if fit.member_model else MAHALANOBIS, fit.k)
        if isinstance(fit.assignment, FuzzyAssignment):
            return fuzzify_clusters(replicate, fit.assignment, self.block)
        return replicate

    def compute_evidence(self, k: int) -> float:
        """The score of the best mixture at `k`, in the user's units."""
        block = self.block
        log_scale_sum = block.log_scale_sums @ block.weights if block.is_unit_invariant else 0.0
        return self.get_best(k).score + 2 * float(log_scale_sum) / block.design_effect

    def prepare(self, max_k: int) -> None:
        """Start every k up to `max_k`, on all cores where that helps."""
        if self.history.get_earlier(self.backend, max_k):
            return
        self.variants.prepare(range(1, max(max_k, self.n_tiles) + 1))

    def get_best(self, k: int) -> Candidate:
        if k not in self._best:
            earlier = self.history.get_earlier(self.backend, k)
            self._best[k] = self._continue(earlier) if earlier else self._search(k)
            self.history.record(self.backend, k, self._best[k].optimizer.mixture)
        return self._best[k]

    def _continue(self, mixture: Mixture) -> Candidate:
        backend: Any = self.backend
        if (shifts := mixture.trajectory.layout.log_shift).any():
            backend = replace(backend, block=shift_block(self.block, shifts), study_fit=None)
        search = ContinuedSearch(backend)
        return Candidate(search.continue_mixture(mixture), search)

    def _search(self, k: int) -> Candidate:
        options, base = self.options, self.variants.base
        if options.argument_by_cluster and not options.group_counts:
            return Candidate(search_term_allocation(base), base)
        if options.continuum not in ("auto", 0):
            degrees = np.broadcast_to(options.continuum, k).tolist()
            tilings = [base.get_best(j) for j in range(k + 1, self.n_tiles + 1)]
            tiling = min(tilings, key=lambda x: Candidate(x, base).score, default=None)
            return Candidate(continua.search_fixed_degrees(base, degrees, tiling), base)
        best = self._get_curved(k)
        if self.n_tiles and k in self.scope.split_ks:
            parent, search = self.get_best(k - 1)
            if any(get_gaussian(parent).means.degrees):
                backend = search.backend
                splits = backend.create_optimizers(generate_splits(backend, parent.mixture, 1))
                backend.run(splits, 10)
                best = select_candidate([best, *(Candidate(split, search) for split in splits)])
                if best.optimizer in splits:
                    self._winning_split_ks.add(k)
        return best

    def _get_curved(self, k: int) -> Candidate:
        """Curves are tried only if more clusters fit better, or these differ much in variance."""
        if k not in self._curved:
            best = self.variants.get_best(k)
            if k < self.n_tiles:
                tilings = map(self.variants.get_best, range(k + 1, self.n_tiles + 1))
                tiling, larger = select_candidate([best, *tilings]), self._get_curved(k + 1)
                has_better_fit = tiling is not best or select_candidate([best, larger]) is not best
                if has_better_fit or continua.has_unequal_scales(best.optimizer):
                    optimizer = continua.search_curves(
                        tiling.search,
                        k,
                        None if tiling is best else tiling.optimizer,
                        larger.optimizer if larger.search is tiling.search else None,
                    )
                    best = select_candidate([best, Candidate(optimizer, tiling.search)])
            self._curved[k] = best
        return self._curved[k]


def _create_subsample_search(
    backend: Backend, arguments: tuple[Any, ...], block: Block, seed: int
) -> ModelSearch:
    options = backend.space.options
    options = replace(options, random_state=seed, n_init=-(-options.n_init // 2))
    columns = {role: x for role, x in block.chunk.columns.items() if role != START_COLUMN}
    block = replace(block, chunk=block.chunk._replace(columns=columns))  # it must search afresh
    return ModelSearch(backend.restart(block, options), *arguments)
