"""The specification of a GLMM, and the layout of its parameter vector."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from longclust._kernels.runtime import Bools, Floats, Ints
from longclust.models.glmm.families import Family
from longclust.models.glmm.random_effects import RandomEffectsSpec

LOADING_PRIOR_SD = 10.0

type ByClusterAndVariable = tuple[tuple[int, ...], ...]


class Coefficients(NamedTuple):
    """The unpacked parameters, on the latent scale and in unit time. Unused entries are 0.

    Each variable has its own latent process, unless they all measure one.
    """

    means: Any  # (process, cluster, column of `Panel.get_design`)
    aux_params: Any  # (variable, cluster, auxiliary parameter of the family)
    loadings: Any  # (process, term in time, state element): a Cholesky factor
    log_scales: Any  # by cluster: log scale of the random effects, relative to cluster 0
    decay: Any  # (1,): unconstrained form of `GLMMParameters.decay_rate`
    skew: Any  # (1,): unconstrained form of `GLMMParameters.skew`
    loading_offsets: Any  # (cluster or 1, ...): each cluster's `loadings` minus those of cluster 0
    measurement: Any  # (variable, 2): its intercept on a common process, and its slope minus 1


@dataclass(frozen=True)
class GLMMSpec:
    families: tuple[Family, ...]
    term_counts: tuple[int, ...]  # by cluster: the number of basis terms in its mean
    random_effects: RandomEffectsSpec = RandomEffectsSpec()  # noqa: RUF009  (it is frozen)
    n_by_cluster: int = 0  # the number of covariate columns with cluster-specific effects
    n_common: int = 0
    has_cluster_aux: bool = False  # whether noise, dispersion and zero inflation differ by cluster
    has_cluster_scales: bool = False  # whether the scale of the random effects does
    n_sweeps: int = 1  # of expectation propagation, after the first
    n_nodes: int = 0  # if nonzero, the nodes per random effect of a quadrature that replaces it
    random_covariance: str = "shared"
    has_common_process: bool = False  # whether all variables measure the first one's process
    term_limits: ByClusterAndVariable = ()  # on `term_counts`, if they differ between variables
    groups: ByClusterAndVariable = ()  # of a dual model, whose clusters are their combinations

    @property
    def k(self) -> int:
        return len(self.term_counts)

    @property
    def n_processes(self) -> int:
        return 1 if self.has_common_process else len(self.families)

    @property
    def n_covariates(self) -> int:
        return self.n_by_cluster + self.n_common

    @property
    def n_static(self) -> int:
        """The number of random effects, the state elements that are constant in time."""
        return self.random_effects.count_effects(self.n_processes)

    @property
    def state_size(self) -> int:
        """The state's size: the random effects, then a serial element for each process."""
        return self.random_effects.count_states(self.n_processes)

    @property
    def has_cluster_loadings(self) -> bool:
        return self.random_covariance == "by_cluster"

    @cached_property
    def term_table(self) -> Ints:
        """The number of basis terms in each mean, by (process, cluster)."""
        counts = np.tile(self.term_counts, (self.n_processes, 1))
        return np.minimum(counts, np.transpose(self.term_limits)) if self.term_limits else counts

    @cached_property
    def first_clusters(self) -> Ints:
        """By (variable, cluster): the first cluster with the same parameters for that variable."""
        if not self.groups:
            return np.tile(np.arange(self.k), (len(self.families), 1))
        groups = np.transpose(self.groups)
        return (groups[:, :, None] == groups[:, None]).argmax(axis=2)

    @cached_property
    def n_parameters(self) -> int:
        return 1 + max(int(indices.max(initial=-1)) for indices in self.indices)

    @cached_property
    def indices(self) -> Coefficients:
        """Each coefficient's index in the parameter vector, or -1 if it is fixed at 0.

        Saved models hold the vector, so this order is part of the file format.
        """
        clusters, n_variables = np.arange(self.k), len(self.families)
        n_assigned = 0

        def assign_indices(is_free: Bools) -> Ints:
            nonlocal n_assigned
            indices = np.where(is_free, n_assigned + is_free.cumsum().reshape(is_free.shape), 0)
            n_assigned += int(is_free.sum())
            return indices - 1

        def assign_by_cluster(is_free: Bools, is_shared: Bools) -> Ints:
            """By (variable, cluster, column). Where `is_shared`, all have cluster 0's index."""
            sources = np.where(is_shared, 0, self.first_clusters[: len(is_free), :, None])
            indices = assign_indices(is_free & (sources == clusters[:, None]))
            return np.take_along_axis(indices, sources, axis=1)

        column = np.arange(self.n_covariates + max(self.term_counts))
        means = column < self.n_covariates + self.term_table[..., None]
        is_common = (column >= self.n_by_cluster) & (column < self.n_covariates)
        sizes = np.array([[family.n_aux, family.n_shared_aux] for family in self.families])
        aux_params, is_shared = np.arange(sizes.max()) < sizes.T[:, :, None, None]
        loadings = self._find_free_loadings()
        is_offset = clusters[: self.k if self.has_cluster_loadings else 1] > 0
        is_static = np.arange(self.state_size) < self.n_static
        is_measured = (np.arange(n_variables) > 0) & self.has_common_process
        return Coefficients(
            assign_by_cluster(means, is_common),
            assign_by_cluster(aux_params, is_shared | (not self.has_cluster_aux)),
            assign_indices(loadings),
            assign_indices((clusters > 0) & (self.has_cluster_scales and self.state_size > 0)),
            assign_indices(np.array([self.random_effects.has_serial])),
            assign_indices(np.array([self.random_effects.is_skewed])),
            assign_indices(is_offset[:, None, None, None] & loadings & is_static),
            assign_indices(np.repeat(is_measured[:, None], 2, axis=1)),
        )

    def _find_free_loadings(self) -> Bools:
        effects, n_processes, n_static = self.random_effects, self.n_processes, self.n_static
        is_free = np.zeros((n_processes, max(effects.n_effects, 1), self.state_size), bool)
        if effects.n_effects:
            is_diagonal = self.random_covariance == "diagonal" and not effects.is_shared
            pattern = (np.eye if is_diagonal else np.tri)(n_processes * effects.n_effects, n_static)
            is_free[..., :n_static] = pattern.reshape(n_processes, effects.n_effects, -1)
        if effects.has_serial:
            is_free[:, 0, n_static:] = np.tri(n_processes, dtype=bool)
        return is_free

    @cached_property
    def ridge(self) -> Floats:
        """The precision of a normal prior on each parameter.

        Without it, a latent variance can diverge, making the family's own noise negligible.
        """
        ridge = np.zeros(self.n_parameters + 1)
        for v, family in enumerate(self.families[: self.n_processes]):
            if not family.is_normal:
                ridge[self.indices.loadings[v]] = LOADING_PRIOR_SD**-2
                ridge[self.indices.loading_offsets[:, v]] = LOADING_PRIOR_SD**-2
        return ridge[:-1]

    @property
    def is_normal(self) -> bool:
        return all(family.is_normal for family in self.families)

    @property
    def is_exact(self) -> bool:
        """Whether the likelihood has a closed form."""
        return not self.state_size or (self.is_normal and not self.n_nodes)

    @property
    def is_approximate(self) -> bool:
        """Whether the likelihood is approximated by expectation propagation."""
        return not self.is_exact and not self.n_nodes

    def unpack_vector(self, vector: Floats) -> Coefficients:
        padded = np.append(vector, 0)
        return Coefficients(*(padded[indices] for indices in self.indices))

    def pack_coefficients(self, coefficients: Coefficients) -> Floats:
        """Flatten `coefficients`, truncated or padded to fit. Shared parameters are averaged."""
        all_indices, all_values = [], []
        for indices, values in zip(self.indices, coefficients, strict=True):
            overlap = tuple(map(slice, map(min, indices.shape, values.shape, strict=True)))
            all_indices.append(indices[overlap].ravel())
            all_values.append(values[overlap].ravel())
        bins, n_bins = np.concatenate(all_indices) + 1, self.n_parameters + 1
        totals = np.bincount(bins, np.concatenate(all_values), n_bins)
        return (totals / np.maximum(np.bincount(bins, minlength=n_bins), 1))[1:]
