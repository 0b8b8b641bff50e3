"""A block's subjects in dense panels, with each subject's attended visits packed first."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from longclust._kernels.runtime import Bools, Floats, Ints
from longclust.data.basis import Basis
from longclust.data.blocks import Block
from longclust.data.chunks import Chunk
from longclust.data.layout import Layout
from longclust.models.glmm.families.base import EncodedValues, Family
from longclust.models.glmm.families.counts import PoissonFamily

MAX_PANEL_CELLS = 16_000
MIN_PANEL_SUBJECTS = 256
MAX_PADDED_SUBJECTS = 200  # padding that costs about as much as another panel does


@dataclass(eq=False)
class Panel:
    """Subjects with similar numbers of visits. Arrays have shape (visit, ..., subject)."""

    chunk: Chunk
    subject_indices: Ints  # the subjects' indices in the block
    visit_indices: Ints  # on the chunk's time axis; padded with unattended visits
    time_codes: Ints  # indices into `distinct_times`
    distinct_times: Floats  # on the unit scale
    has_values: Bools  # by subject: whether it has any value
    encoded: dict[Hashable, EncodedValues] = field(default_factory=dict)
    _cache: dict[Hashable, Floats] = field(default_factory=dict, init=False)  # design matrices

    def gather_visits(self, by_subject_and_time: Floats) -> Floats:
        return by_subject_and_time[self.subject_indices, self.visit_indices]

    @cached_property
    def intervals(self) -> Floats:
        times = self.distinct_times.take(self.time_codes)
        return np.abs(np.diff(times, axis=0, prepend=times[:1]))

    @cached_property
    def exposures(self) -> Floats | None:
        columns = self.chunk.columns
        return self.gather_visits(columns["exposure"]) if "exposure" in columns else None

    @cached_property
    def offsets(self) -> Floats | None:
        if self.exposures is None:
            return None
        return np.log(np.where(self.exposures > 0, self.exposures, 1))[:, None]

    def get_values(self, variable: int, family: Family) -> Floats:
        """Return one variable's values. A count with too little exposure becomes NaN."""
        y = self.gather_visits(self.chunk.values[..., variable]).astype(float)
        if isinstance(family, PoissonFamily) and self.exposures is not None:
            y[self.exposures <= family.min_exposure] = np.nan
        return y

    def get_encoded(self, variable: int, family: Family) -> EncodedValues:
        key = variable, family
        if key not in self.encoded:
            self.encoded[key] = family.encode_values(self.get_values(variable, family))
        return self.encoded[key]

    def get_aux_basis(self, family: Family) -> Floats:
        key = family.aux_basis_key
        if key not in self._cache:
            self._cache[key] = self._expand_times(family.evaluate_aux_basis(self.distinct_times))
        return self._cache[key]

    def get_terms(self, basis: Basis) -> Floats:
        key = "terms", basis
        if key not in self._cache:
            self._cache[key] = self._evaluate_basis(basis, len(basis.knots))
        return self._cache[key]

    def _evaluate_basis(self, basis: Basis, n_terms: int) -> Floats:
        return self._expand_times(evaluate_basis(basis, self.distinct_times)[:, :n_terms])

    def _expand_times(self, terms: Floats) -> Floats:
        """From (distinct time, term) to (visit, term, subject)."""
        return np.ascontiguousarray(terms.T.take(self.time_codes, axis=1).swapaxes(0, 1))

    def get_design(self, basis: Basis, n_columns: int) -> Floats:
        """Return at least `n_columns` of: by-cluster covariates, common covariates, `basis`."""
        design = self._cache.get(basis)
        if design is None or design.shape[1] < n_columns:
            columns = self.chunk.columns
            roles = ("adjust_by_cluster", "adjust")
            parts = [self.gather_visits(columns[x]).swapaxes(1, 2) for x in roles if x in columns]
            n_covariates = sum(part.shape[1] for part in parts)
            parts.append(self._evaluate_basis(basis, n_columns - n_covariates))
            design = np.concatenate(parts, axis=1) if n_covariates else parts[-1]
            design = self._cache[basis] = np.ascontiguousarray(design)
        return design


def evaluate_basis(basis: Basis, times: Floats) -> Floats:
    """Evaluate `basis` at `times`, scaled so that its first term is 1."""
    return basis.evaluate(times) / basis.values[0, 0]


def get_panels(block: Block) -> list[Panel]:
    """A block among many returns copies, so that it does not retain their design matrices."""

    def build_observed_panels() -> list[Panel]:
        is_observed_visit = np.asarray(~np.isnan(block.chunk.values).all(axis=2))
        return build_panels(block.chunk, block.layout, is_observed_visit)

    panels = block.get_or_compute("panels", build_observed_panels)
    return panels if block.is_only_block else [replace(panel) for panel in panels]


def build_panels(chunk: Chunk, layout: Layout, is_included: Bools) -> list[Panel]:
    """Panels of the visits that are `is_included`, by (subject, time)."""
    times = layout.normalize_times(layout.times if chunk.times is None else chunk.times)
    times = np.where(is_included, times, np.inf)
    counts = np.maximum(is_included.sum(axis=1), 1)
    n_variables = chunk.values.shape[2]
    remaining = np.argsort(-counts, kind="stable")
    panels = []
    while len(remaining):
        max_visits = counts[remaining[0]]
        capacity = int(MAX_PANEL_CELLS / (max_visits * n_variables**1.5))
        capacity = max(capacity, MIN_PANEL_SUBJECTS // n_variables, 8)
        # Split where that saves the most padding for the remaining subjects.
        padding = max_visits - counts[remaining[:capacity]]
        savings = padding * np.arange(len(padding), 0, -1)
        size = capacity
        if savings.max() > MAX_PADDED_SUBJECTS * max(max_visits, 10 / n_variables):
            size = savings.argmax()
        rows, remaining = remaining[:size], remaining[size:]
        order = np.argsort(times[rows], axis=1, kind="stable")
        visits = np.ascontiguousarray(order[:, :max_visits].T, np.int32)
        unit_times = np.nan_to_num(times[rows, visits], posinf=0.5)
        has_values = np.asarray(is_included[rows].any(axis=1))
        codes, distinct_times = pd.factorize(unit_times.ravel())
        codes = codes.reshape(visits.shape).astype(np.int32)
        panels.append(Panel(chunk, rows, visits, codes, distinct_times, has_values))
    return panels
