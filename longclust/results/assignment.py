"""Assignment of subjects to fitted clusters, shared by fitting and prediction."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from longclust._kernels.runtime import Bools, Floats, Ints
from longclust.data.blocks import Block
from longclust.data.chunks import Chunk, ChunkedData
from longclust.data.encoding import ColumnEncoder
from longclust.data.matching import UNSUPPORTED_COORDINATE, exclude_subjects
from longclust.data.missing_covariates import combine_masks, find_missing_covariates
from longclust.data.wild_cell_detector import WildCellDetector
from longclust.models.clusters import Classification, ClusterModel, MixtureFit
from longclust.models.glmm.outcome import GLMMOutcome
from longclust.preprocessing.profiles import profile
from longclust.search.options import Options

REASONS = (
    "",
    "no observed value",
    "fewer visits than min_visits",
    "the profile is undefined",
    "no visit in common with any cluster",
    "a value or category that the fit never saw",
    "a missing covariate",
)
# Indices into REASONS, which saved results hold.
UNSUPPORTED_VALUE, MISSING_COVARIATE = 5, 6


def count_subject_visits(data: xr.DataArray) -> xr.DataArray:
    return data.notnull().any("variable").sum("time")


def preprocess_trajectories(data: xr.DataArray, options: Options) -> xr.DataArray:
    """The values to cluster: profiles if requested, and NaN for subjects below `min_visits`."""
    if options.min_visits > 1:
        data = data.where(count_subject_visits(data) >= options.min_visits)
    return profile(data, options.profile, undefined="missing") if options.profile else data


def encode_trajectories(
    data: xr.DataArray,
    options: Options,
    encoder: ColumnEncoder,
    detector: WildCellDetector | None = None,
    new: bool = False,
) -> ChunkedData:
    """Screen, preprocess and encode `data`. Pass `new` for subjects that were not in the fit.

    Subjects who are dropped for a missing covariate keep their rows, with no observed value.
    """
    if (is_dropped := _find_dropped_subjects(data, options, encoder)).any():
        columns = encoder.encode_columns(data[~is_dropped], new)
        columns = {role: _insert_zero_rows(x, is_dropped) for role, x in columns.items()}
        data = data.copy(deep=False, data=np.where(is_dropped[:, None, None], np.nan, data.data))
    else:
        columns = encoder.encode_columns(data, new)
    values = preprocess_trajectories(detector.mask_wild_cells(data) if detector else data, options)
    chunks = ChunkedData.from_trajectories(values, data, columns=columns, encoder=encoder)
    return replace(chunks, wild_cell_detector=detector)


def _find_dropped_subjects(data: xr.DataArray, options: Options, encoder: ColumnEncoder) -> Bools:
    designs = encoder.designs if options.missing_covariates == "drop" else {}
    names_by_role = {role: design.coordinate_names for role, design in designs.items()}
    return combine_masks(find_missing_covariates(data, names_by_role, encoder.event), len(data))


def _insert_zero_rows(rows: Floats, is_inserted: Bools) -> Floats:
    padded = np.zeros((len(is_inserted), *rows.shape[1:]))
    padded[~is_inserted] = rows
    return padded


def assign_subjects(clusters: ClusterModel, block: Block) -> tuple[Ints, Classification]:
    """Label each subject with its most probable cluster, or its known group; -1 is unassigned."""
    chunk = block.chunk
    classification = clusters.classify_subjects(block)
    classification.memberships[:, chunk.find_empty_subjects()] = np.nan
    labels = _find_most_probable(classification.memberships)
    if chunk.groups is not None:
        labels = np.where(labels < 0, labels, chunk.groups)
    is_atypical = classification.is_atypical
    if detector := clusters.layout.wild_cell_detector:
        is_atypical |= block.get_or_compute(
            detector,
            lambda: detector.detect_wild_cells(chunk.raw_values, chunk.times).any(axis=(1, 2)),
        )
    return labels, classification._replace(is_atypical=is_atypical & (labels >= 0))


def _find_most_probable(memberships: Floats) -> Ints:
    """The argmax over clusters, or -1 for NaN. NumPy's own is slow along a short leading axis."""
    k = len(memberships)
    ranks = np.arange(k, 0, -1, dtype=np.min_scalar_type(k))  # so a tie goes to the first cluster
    best_ranks = ((memberships == memberships.max(axis=0)) * ranks[:, None]).max(axis=0)
    return np.array([-1, *range(k - 1, -1, -1)]).take(best_ranks)


def compute_reason_codes(chunk: Chunk, labels: Ints, min_visits: int) -> Ints:
    """For each subject, the index in `REASONS` of the reason that it is unassigned."""
    codes, rows = np.zeros(len(labels), np.int8), np.flatnonzero(labels < 0)
    if len(rows):
        n_visits = (~np.isnan(chunk.raw_values[rows])).any(axis=2).sum(axis=1)
        is_empty = np.isnan(chunk.values[rows]).all(axis=(1, 2))
        codes[rows] = np.select([n_visits == 0, n_visits < min_visits, is_empty], [1, 2, 3], 4)
    return codes


def compute_assignment_table(clusters: ClusterModel, data: xr.DataArray, options: Options) -> Any:
    """A row per subject: label, atypical flag, reason, then memberships. Lazy data stay lazy."""
    is_dropped = _find_dropped_subjects(data, options, clusters.layout.encoder)
    if isinstance(clusters, MixtureFit) and isinstance(clusters.mixture.trajectory, GLMMOutcome):
        data = exclude_subjects(data, clusters.mixture.trajectory.find_unsupported(data))
    chunks = encode_trajectories(
        data, options, clusters.layout.encoder, clusters.layout.wild_cell_detector, new=True
    )
    rows = chunks.stack_rows(partial(_assign_chunk, clusters, options.min_visits), clusters.k + 3)
    is_reason_column = np.arange(rows.shape[1]) == 2
    if UNSUPPORTED_COORDINATE in data.coords:
        is_unsupported = data[UNSUPPORTED_COORDINATE].data
        rows = np.where(is_unsupported[:, None] & is_reason_column, UNSUPPORTED_VALUE, rows)
    if is_dropped.any():
        rows = np.where(is_dropped[:, None] & is_reason_column, MISSING_COVARIATE, rows)
    return rows


def _assign_chunk(clusters: ClusterModel, min_visits: int, chunk: Chunk) -> Any:
    labels, (memberships, is_atypical, *_) = assign_subjects(
        clusters, Block.from_chunk(clusters.layout, chunk)
    )
    return np.vstack(
        [labels, is_atypical, compute_reason_codes(chunk, labels, min_visits), memberships]
    ).T
