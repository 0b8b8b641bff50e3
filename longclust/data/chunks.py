"""A study's unlabelled arrays, split into chunks of subjects, in memory or on Dask."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from longclust._kernels.runtime import Floats, Ints, limit_blas_threads, parallel_map
from longclust.data.array import get_numeric_times, has_irregular_times
from longclust.data.encoding import ColumnEncoder
from longclust.data.wild_cell_detector import WildCellDetector
from longclust.errors import InputError

# Chunks have a fixed size, so sums over them do not depend on the number of threads.
CELLS_PER_CHUNK = 48_000
MAX_TASK_CELLS = 8_000_000  # per Dask task
SUBJECTS_PER_BATCH = 2_000_000  # per call of dask.compute


class Chunk(NamedTuple):
    """The values and per-subject arrays of some of a study's subjects."""

    start_index: int  # the index of the first subject
    values: Floats  # (subject, time, variable), as clustered
    raw_values: Floats  # the same before any profile
    times: Floats | None = None  # (subject, time), if subjects have their own
    groups: Ints | None = None  # a known partition, with -1 for unassigned subjects
    columns: Mapping[str, Floats] = {}  # covariates, weights and events by role, subjects first

    def take_rows(self, rows: Any, start: int = 0) -> Chunk:
        values = self.values[rows]
        raw = values if self.raw_values is self.values else self.raw_values[rows]
        times = None if self.times is None else self.times[rows]
        groups = None if self.groups is None else self.groups[rows]
        columns = {role: column[rows] for role, column in self.columns.items()}
        return Chunk(start, values, raw, times, groups, columns)

    def find_empty_subjects(self) -> Ints:
        """The indices of the subjects without any observed value."""
        rows = np.flatnonzero(np.isnan(self.values[:, 0, 0]))
        return rows[np.isnan(self.values[rows]).all(axis=(1, 2))]

    def split_rows(self, n_cells: int = CELLS_PER_CHUNK) -> list[Chunk]:
        """Split into chunks of about `n_cells` cells, which fit in a core's cache."""
        step = max(n_cells // self.values[0].size, min(4 * self.values.shape[1], 1000), 250)
        starts = range(0, len(self.values), step)
        return [self.take_rows(slice(i, i + step), self.start_index + i) for i in starts]


def concatenate_chunks(chunks: list[Chunk]) -> Chunk:
    _, *fields, columns = zip(*chunks, strict=True)
    arrays: Any = [None if parts[0] is None else np.concatenate(parts) for parts in fields]
    by_role = {role: np.concatenate([part[role] for part in columns]) for role in columns[0]}
    return Chunk(0, *arrays)._replace(columns=by_role)


def sum_elementwise(parts: Sequence[Any]) -> Any:
    """The sum of numbers or arrays, or of lists or tuples of them, element by element."""
    if not isinstance(parts[0], list | tuple):
        return sum(parts[1:], parts[0])
    return getattr(parts[0], "_make", list)(map(sum_elementwise, zip(*parts, strict=True)))


@dataclass(frozen=True)
class ChunkedData:
    """All of a study's chunks. `all_subjects` holds NumPy or Dask arrays."""

    all_subjects: Chunk
    common_times: Floats | None  # None if subjects have their own
    variable_names: Any  # for messages
    encoder: ColumnEncoder = field(default_factory=ColumnEncoder)  # encoded the chunks' columns
    wild_cell_detector: WildCellDetector | None = None  # masked the wild cells in their values

    @classmethod
    def from_trajectories(
        cls,
        data: xr.DataArray,
        raw: xr.DataArray | None = None,
        groups: Ints | None = None,
        columns: Mapping[str, Floats] | None = None,
        encoder: ColumnEncoder | None = None,
    ) -> ChunkedData:
        if data.chunks is not None and has_irregular_times(data):
            raise InputError(
                "Subjects with their own visit times are fitted in memory: pass data.compute()."
            )
        times = get_numeric_times(data)
        subject_times, common_times = (times, None) if has_irregular_times(data) else (None, times)
        values = data.data
        raw_values = values if raw is None else raw.data
        all_subjects = Chunk(0, values, raw_values, subject_times, groups, columns or {})
        variable_names = data.coords.variables["variable"].values
        return cls(all_subjects, common_times, variable_names, encoder or ColumnEncoder())

    @property
    def is_lazy(self) -> bool:
        return not isinstance(self.all_subjects.values, np.ndarray)

    def with_column(self, role: str, column: Floats) -> ChunkedData:
        columns = {**self.all_subjects.columns, role: column}
        return replace(self, all_subjects=self.all_subjects._replace(columns=columns))

    def map_chunks[T](self, function: Callable[[Chunk], T]) -> list[T]:
        """Apply a function to every chunk, in order."""
        if not self.is_lazy:
            return parallel_map(function, self.all_subjects.split_rows())
        # Workers hold results until all of a batch are done, and these may grow with the subjects.
        tasks = self._build_tasks(function, list)
        step = max(SUBJECTS_PER_BATCH // tasks[0][1], 2)
        batches = (_compute_tasks(tasks[i : i + step]) for i in range(0, len(tasks), step))
        return [result for batch in batches for results in batch for result in results]

    def sum_over_chunks[T](self, function: Callable[[Chunk], T]) -> T:
        """Sum the results of `function` over chunks. Dask workers return partial sums."""
        if not self.is_lazy:
            return sum_elementwise(self.map_chunks(function))
        return sum_elementwise(_compute_tasks(self._build_tasks(function, sum_elementwise)))

    def stack_rows(self, function: Callable[[Chunk], Floats], n_columns: int) -> Any:
        """Stack a function's rows, one per subject. The array is lazy if the data are."""
        if not self.is_lazy:
            return np.concatenate(self.map_chunks(function))
        import dask.array as da

        tasks = self._build_tasks(function, np.concatenate)
        return da.concatenate([da.from_delayed(task, (n, n_columns), float) for task, n in tasks])

    def _build_tasks(self, function: Callable, combine: Callable) -> list[tuple[Any, int]]:
        """For each Dask chunk, a delayed call of `_run_task` and the number of subjects."""
        import dask

        values: Any = self.all_subjects.values
        raw: Any = self.all_subjects.raw_values
        max_subjects = max(MAX_TASK_CELLS // (values.shape[1] * values.shape[2]), 1)
        sizes = max_subjects if values.chunksize[0] > max_subjects else values.chunks[0]
        values = values.rechunk((sizes, -1, -1))
        value_blocks = raw_blocks = values.to_delayed().ravel()
        if raw is not self.all_subjects.values:
            raw_blocks = raw.rechunk(values.chunks).to_delayed().ravel()
        placeholder = np.empty((len(values), 0))
        template = self.all_subjects._replace(values=placeholder, raw_values=placeholder)
        run_task = partial(_run_task, function, combine)
        create_task = dask.delayed(run_task, pure=False, traverse=False)
        tasks = []
        for i, (start, stop) in enumerate(pairwise(np.cumsum([0, *values.chunks[0]]).tolist())):
            if stop > start:
                # Dask would traverse a bare tuple, so the chunk is wrapped in a partial.
                build_chunk = partial(Chunk._replace, template.take_rows(slice(start, stop), start))
                task = create_task(build_chunk, value_blocks[i], raw_blocks[i])
                tasks.append((task, stop - start))
        return tasks


def _compute_tasks(tasks: list[tuple[Any, int]]) -> tuple[Any, ...]:
    import dask

    with limit_blas_threads():
        return dask.compute(*(task for task, _ in tasks))


def _run_task(
    function: Callable, combine: Callable, build_chunk: Callable, values: Floats, raw: Floats
) -> Any:
    """Apply `function` to the parts of one Dask chunk, and `combine` to the list of results."""
    # Dask workers return freed memory to the system at once, so small arrays are much cheaper.
    parts = build_chunk(values=values, raw_values=raw).split_rows(CELLS_PER_CHUNK // 2)
    return combine([function(part) for part in parts])
