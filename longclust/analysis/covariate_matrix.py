"""Covariates as scaled regression columns, without the constant and collinear ones."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from longclust._kernels.runtime import Bools, Floats
from longclust.analysis.estimates import build_pairwise_precision
from longclust.analysis.variables import ExternalVariable
from longclust.errors import format_list


class CovariateTerm(NamedTuple):
    """A column (value - mean) / scale, where the value is a number or a level's indicator."""

    variable: str
    level: str  # "" if numeric
    reference_level: str
    scale: float  # two standard deviations if numeric, and 1 for a level


@dataclass(frozen=True, eq=False)
class CovariateMatrix:
    terms: list[CovariateTerm]
    values: Floats  # (subject, term)
    dropped_names: list[str]  # constant, or collinear with earlier terms

    @classmethod
    def from_variables(cls, variables: list[ExternalVariable], rows: Bools) -> CovariateMatrix:
        terms: list[CovariateTerm] = []
        dropped_names, X = [], np.empty((np.count_nonzero(rows), 0))
        for variable in variables:
            name, levels, values = variable.name, variable.levels, variable.values[rows]
            indices, reference = [0], variable.reference_index
            if not variable.is_numeric:
                indices = np.flatnonzero(values.any(axis=0)).tolist()
                reference = reference if reference in indices else indices[0]
                indices.remove(reference)
            if not indices:
                dropped_names.append(name)
            for i in indices:
                scale = (2 * values[:, i].std() or 1.0) if variable.is_numeric else 1.0
                extended = np.column_stack([X, (values[:, i] - values[:, i].mean()) / scale])
                rank = np.linalg.matrix_rank(extended.T @ extended, rtol=1e-12, hermitian=True)
                if np.ptp(values[:, i]) and rank > len(terms):
                    terms.append(CovariateTerm(name, levels[i], levels[reference], scale))
                    X = extended
                else:
                    dropped_names.append(f"{name} {levels[i]}".strip())
        return cls(terms, X, dropped_names)

    @property
    def term_masks(self) -> dict[str, Bools]:
        """For each variable, the mask of its terms."""
        names = np.array([term.variable for term in self.terms], object)
        return {name: names == name for name in dict.fromkeys(names)}

    @property
    def unit_precision(self) -> Floats:
        """A prior with SD 1 between any two levels, and per two standard deviations of a number."""
        blocks = [build_pairwise_precision(int(x.sum()) + 1) for x in self.term_masks.values()]
        return block_diag(np.empty((0, 0)), *blocks)

    def describe_dropped_terms(self, prefix: str) -> list[str]:
        if not (names := format_list(self.dropped_names, 12)):
            return []
        return [f"{prefix} {names}: constant, or collinear with earlier covariates."]
