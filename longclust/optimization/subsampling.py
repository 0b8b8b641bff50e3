"""Importance samples of a large study, on which the search for initial values runs.

Outlying subjects and members of small, distant groups have higher inclusion probabilities and lower
weights. A sample thus retains small clusters, and still estimates any sum over all subjects.
"""

from functools import partial

import numpy as np

from longclust._kernels.lloyd import compute_centre_distances
from longclust._kernels.runtime import Floats, Ints
from longclust.data.blocks import Block, Study
from longclust.data.chunks import Chunk, concatenate_chunks
from longclust.optimization.lloyd import init_kmeans_plusplus

# Separates a random stream from that of `default_rng(seed)`, which may have simulated the data.
STREAM_KEY = 0x5EED_C1A5
N_PILOT_SUBJECTS = 1000
N_PILOT_CENTRES = 10


def merge_blocks(study: Study) -> Block:
    """Return all subjects of `study` as one block."""
    if len(study.blocks) == 1:
        return study.blocks[0]
    if not study.chunks.is_lazy:
        return Block.from_chunk(study.layout, study.chunks.all_subjects)
    return Block.from_chunk(study.layout, concatenate_chunks(study.chunks.map_chunks(_get_chunk)))


def drop_empty_subjects(block: Block) -> Block:
    """Drop the subjects with no observed cell or with weight 0."""
    has_data = (block.observed_counts > 0) & (block.weights > 0)
    return block if has_data.all() else block.take_rows(has_data)


def draw_uniform_sample(study: Study, size: int, seed: int) -> tuple[Block, Ints]:
    """Draw about `size` subjects with equal probability. Also return their indices in `study`."""
    if len(study) <= size:
        return merge_blocks(study), np.arange(len(study))
    sample_chunk = partial(_sample_chunk, size / len(study), seed)
    chunks, indices = zip(*study.chunks.map_chunks(sample_chunk), strict=True)
    return Block.from_chunk(study.layout, concatenate_chunks(list(chunks))), np.concatenate(indices)


def draw_weighted_samples(study: Study, sizes: list[int], seed: int) -> list[Block]:
    """Draw nested importance samples of about these `sizes`, independently of the chunking."""
    pilot = drop_empty_subjects(draw_uniform_sample(study, N_PILOT_SUBJECTS, seed + 1)[0])
    if len(pilot) < N_PILOT_CENTRES:  # almost no subject has data
        return [drop_empty_subjects(merge_blocks(study))]
    rng = np.random.default_rng(seed)
    (centres,) = init_kmeans_plusplus(pilot.kmeans_points, N_PILOT_CENTRES, 1, rng)
    counts, inertias = study.sum_over_blocks(partial(_sum_by_centre, centres))
    # A third of the probability is split equally among subjects, a third equally among pilot
    # clusters, and a third in proportion to the squared distance from the nearest pilot centre.
    base_rates = (1 / counts.sum() + 1 / np.maximum(counts, 1) / np.count_nonzero(counts)) / 3
    distance_rate = 1 / max(3 * inertias.sum(), 1e-300)
    sample_block = partial(_sample_block, centres, base_rates, distance_rate, max(sizes), seed)
    chunks, block_rates, block_uniforms = zip(*study.map_blocks(sample_block), strict=True)
    chunk = concatenate_chunks(list(chunks))
    rates, uniforms = np.concatenate(block_rates), np.concatenate(block_uniforms)
    samples = []
    for size in sizes:
        is_drawn = uniforms < size * rates
        block = Block.from_chunk(study.layout, chunk.take_rows(is_drawn))
        weights = block.weights / np.minimum(size * rates[is_drawn], 1)
        likelihood_scale = max(weights.sum() / len(block), 1.0 + 1e-9)
        sample = Block(study.layout, block.chunk, weights, likelihood_scale)
        samples.append(drop_empty_subjects(sample))
    return samples


def _get_chunk(chunk: Chunk) -> Chunk:
    return chunk


def _draw_uniforms(chunk: Chunk, seed: int) -> Floats:
    """Draw a U(0, 1) variate per subject that depends only on `seed` and the subject's index."""
    rng = np.random.Generator(np.random.PCG64([seed, STREAM_KEY]).advance(chunk.start_index))
    return rng.random(len(chunk.values))


def _sample_chunk(rate: float, seed: int, chunk: Chunk) -> tuple[Chunk, Ints]:
    rows = np.flatnonzero(_draw_uniforms(chunk, seed) < rate)
    return chunk.take_rows(rows), chunk.start_index + rows


def _find_nearest_centres(centres: Floats, block: Block) -> tuple[Ints, Floats]:
    has_missing = block.kmeans_points.has_missing or bool(np.isnan(centres).any())
    points = block.kmeans_points._replace(has_missing=has_missing)
    sq_distances = compute_centre_distances(points, centres)
    return sq_distances.argmin(axis=0), np.nan_to_num(sq_distances.min(axis=0), posinf=0)


def _sum_by_centre(centres: Floats, block: Block) -> Floats:
    """Return the number of non-empty subjects nearest to each centre, and their inertia."""
    labels, sq_distances = _find_nearest_centres(centres, block)
    summands = block.observed_counts > 0, sq_distances
    return np.array([np.bincount(labels, summand, len(centres)) for summand in summands])


def _sample_block(
    centres: Floats, base_rates: Floats, distance_rate: float, size: int, seed: int, block: Block
) -> tuple[Chunk, Floats, Floats]:
    """Return the subjects drawn, their inclusion probabilities over `size`, and their variates."""
    labels, sq_distances = _find_nearest_centres(centres, block)
    rates = (base_rates[labels] + distance_rate * sq_distances) * (block.observed_counts > 0)
    uniforms = _draw_uniforms(block.chunk, seed)
    is_drawn = uniforms < size * rates
    return block.chunk.take_rows(is_drawn), rates[is_drawn], uniforms[is_drawn]
