"""Variants of the Gaussian model: a shifted logarithm for skew, and a correlation by variable.

Each is a search of its own. The other backend has only the search as specified.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from longclust import thresholds
from longclust._kernels.runtime import Floats
from longclust.data.blocks import Block
from longclust.errors import InputError
from longclust.messages import format_option
from longclust.models.assignment import SOFT_ASSIGNMENT
from longclust.optimization.structures import get_gaussian
from longclust.search import continua
from longclust.search.backend import Backend, encode_labels
from longclust.search.candidates import Candidate, select_candidate
from longclust.search.gaussian_backend import COARSE_TOL, GaussianBackend
from longclust.search.log_shift import select_log_shifts
from longclust.search.mixture_search import MixtureSearch

PROBE_KS = (1, 3)  # a variant is searched only if it gains at one of these k

type PreferredBackends = Mapping[int, Backend | None]  # by k; None is the search as specified


@dataclass(eq=False)
class Variants:
    """`extremes` are each variable's lowest and highest standardized values.

    A subsample searches only the variant that was `preferred` for the study at each k.
    """

    mixtures: MixtureSearch
    extremes: Floats
    max_probe_k: int
    is_automatic: bool
    preferred: PreferredBackends = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.block, self.options = self.mixtures.backend.block, self.mixtures.options
        self._probe_ks = sorted({min(k, self.max_probe_k) for k in PROBE_KS})
        self._restarted: dict[Backend | None, MixtureSearch] = {}
        self._best: dict[int, Candidate] = {}

    @cached_property
    def base(self) -> MixtureSearch:
        """The search as specified, with any `log_shift` that the user gave."""
        backend: Any = self.mixtures.backend
        if not isinstance(backend, GaussianBackend) or not any(shifts := self._get_fixed_shifts()):
            return self.mixtures
        block = shift_block(self.block, shifts)
        return MixtureSearch(replace(backend, block=block, study_fit=None))

    def get_best(self, k: int) -> Candidate:
        if k not in self._best:
            candidates = (Candidate(x.get_best(k), x) for x in self._list_searches(k))
            self._best[k] = select_candidate(candidates)
        return self._best[k]

    def prepare(self, ks: range) -> None:
        """Search each of `ks`, on all cores where that helps."""
        self.base.prepare(ks)
        for k in ks:
            for search in self._list_searches(k):
                search.prepare(range(k, min(k + 2, ks.stop)))
            self.get_best(k)

    def list_preferred(self) -> PreferredBackends:
        """The backend of each best mixture so far, without its caches."""
        searches = {k: candidate.search for k, candidate in self._best.items()}
        backends = {x: x.backend.without_caches() for x in searches.values() if x is not self.base}
        return {k: backends.get(search) for k, search in searches.items()}

    def _list_searches(self, k: int) -> list[MixtureSearch]:
        """Beyond the probes, a variant goes on until it falls decisively behind the base."""
        if self.preferred:
            return [self._restart(self.preferred.get(k, self.preferred[max(self.preferred)]))]
        if k <= PROBE_KS[-1]:
            return self._promising_searches
        base, *others = searches = self._list_searches(k - 1)
        if not others:
            return searches
        scores = [Candidate(x.get_best(k - 1), x).score for x in searches]
        limit = scores[0] + thresholds.STRONG_BIC_GAIN
        return [base, *(x for x, score in zip(others, scores[1:], strict=True) if score <= limit)]

    def _restart(self, backend: Any) -> MixtureSearch:
        if backend and backend not in self._restarted:
            base: Any = self.base.backend
            options = replace(self.options, noise_floor=backend.options.noise_floor)
            restarted = backend.restart(self.block.with_layout(backend.block.layout), options)
            restarted.propose_partitions = base.propose_partitions
            self._restarted[backend] = MixtureSearch(restarted)
        return self._restarted.get(backend, self.base)

    @cached_property
    def _promising_searches(self) -> list[MixtureSearch]:
        searches = [self.base]
        for create in (self._create_shifted, self._create_separated) if self.is_automatic else ():
            if (variant := create(searches[-1])) and self._is_promising(variant, searches[-1]):
                searches.append(variant)
        return searches

    def _is_promising(self, variant: MixtureSearch, base: MixtureSearch) -> bool:
        backend: Any = variant.backend
        for k in self._probe_ks:
            incumbent = base.get_best(k)
            labels = base.backend.compute_labels(incumbent.mixture)
            start = backend.create_mixture(encode_labels(labels, k))
            trial = backend.optimize(start, SOFT_ASSIGNMENT, 10, COARSE_TOL)
            trial = continua.improve_structure(backend, trial, 8, COARSE_TOL)
            if Candidate(trial, variant).score < Candidate(incumbent, base).score:
                return True
        return False

    def _get_fixed_shifts(self) -> Floats:
        layout, space = self.block.layout, self.mixtures.backend.space
        indices = layout.modelled_indices
        shifts = (np.array(space.initial_spec.log_shifts, float) * layout.scale)[indices]
        for v, shift, (low, high) in zip(indices, shifts, self.extremes.T, strict=True):
            if min(shift * low, shift * high) <= -1:
                limits = -1 / (np.array([high, low]) * layout.scale[v])
                raise InputError(
                    f"{format_option('log_shift')} must be between {limits[0]:.4g} and "
                    f"{limits[1]:.4g} for {space.variables[v]}, so that every value has a "
                    "logarithm."
                )
        return shifts

    def _create_shifted(self, base: MixtureSearch) -> MixtureSearch | None:
        # A fixed sum does not survive a logarithm.
        if self.options.log_shift != "auto" or self.block.layout.null_space.size:
            return None
        best = select_candidate(Candidate(base.get_best(k), base) for k in self._probe_ks)
        for optimizer in dict.fromkeys([best.optimizer, base.get_best(1)]):
            labels = base.backend.compute_labels(optimizer.mixture)
            shifts = select_log_shifts(self.block, get_gaussian(optimizer), labels, self.extremes)
            if shifts.any():
                return _create_variant(base, block=shift_block(self.block, shifts))
        return None

    def _create_separated(self, base: MixtureSearch) -> MixtureSearch | None:
        max_variables = min(
            thresholds.MAX_VARIABLES_FOR_SEPARATE_CORRELATIONS,
            len(self.block) / thresholds.MIN_SUBJECTS_PER_COMPONENT,
        )
        n_variables = len(self.block.layout.modelled_indices)
        if self.options.between_variables != "auto" or not 1 < n_variables <= max_variables:
            return None
        return _create_variant(base, between_variables=("independent", "components"))


def shift_block(block: Block, shifts: Floats) -> Block:
    return block.with_layout(replace(block.layout, log_shift=shifts))


def _create_variant(base: MixtureSearch, **changes: Any) -> MixtureSearch:
    """It has a noise floor only if `base` has, or their likelihoods could not be compared."""
    backend: Any = base.backend
    has_floor = get_gaussian(backend.population_fit).covariance.noise_floor is not None
    space = replace(backend.space, options=replace(backend.options, noise_floor=has_floor))
    return MixtureSearch(replace(backend, space=space, study_fit=None, **changes))
