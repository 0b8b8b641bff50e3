"""Starting partitions for a long series, from a search of its averages over intervals."""

from functools import partial

import numpy as np

from longclust._kernels.runtime import Ints
from longclust.data.blocks import Block, Study
from longclust.data.chunks import Chunk, ChunkedData
from longclust.data.layout import compute_moments, fit_constrained_layout
from longclust.models.covariance import list_candidate_structures
from longclust.search.gaussian_backend import GaussianBackend
from longclust.search.kmeans import search_kmeans
from longclust.search.mixture_search import MixtureSearch
from longclust.search.search_space import SearchSpace

COARSE_VISITS = 16


def add_coarse_starts(backend: GaussianBackend) -> None:
    """Set `backend.propose_partitions`, if its series are long and its starts are free."""
    is_free = backend.fixed_covariance is None and backend.initial_centres is None
    if backend.is_long and is_free and np.ptp(backend.cells.mean(axis=2), axis=0).all():
        backend.propose_partitions = partial(_propose_partitions, _create_coarse_search(backend))


def _create_coarse_search(backend: GaussianBackend) -> MixtureSearch:
    block, times = backend.block, backend.block.layout.times
    starts = np.linspace(0, len(times), COARSE_VISITS, endpoint=False).astype(int)
    lengths = np.diff(starts, append=len(times))
    values = (np.add.reduceat(backend.cells, starts, axis=2) / lengths).transpose(0, 2, 1)
    names = [backend.space.variables[v] for v in block.layout.modelled_indices]
    chunks = ChunkedData(Chunk(0, values, values), np.add.reduceat(times, starts) / lengths, names)
    study = Study(fit_constrained_layout(chunks, compute_moments(chunks)), chunks)
    coarse = GaussianBackend(
        SearchSpace.create_default(backend.options, names),
        Block(study.layout, chunks.all_subjects, block.weights, block.likelihood_scale),
        study.basis,
        list_candidate_structures(study.layout, "auto", None),
        ("separable",),
    )
    coarse.views  # noqa: B018  (computed once, and not by every thread)
    return MixtureSearch(coarse)


def _propose_partitions(coarse: MixtureSearch, k: int) -> list[Ints]:
    optimizers = search_kmeans(coarse, k).optimizer, coarse.get_best_starts(k)[0]
    return [coarse.backend.compute_labels(optimizer.mixture) for optimizer in optimizers]
