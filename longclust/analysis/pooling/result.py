"""The pooled result of a study's imputations."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from longclust._kernels.runtime import Floats
from longclust.analysis.pooling.contrasts import compute_pooled_test
from longclust.analysis.pooling.parameters import count_complete_df, pool_parameters
from longclust.analysis.pooling.rubin import pool_covariances
from longclust.analysis.pooling.summary import summarize_pooled
from longclust.analysis.refit import get_cluster_indices
from longclust.inference.contrasts import validate_contrasts
from longclust.results.result import Result


@dataclass(frozen=True, eq=False, repr=False)
class PooledResult:
    """One model, fitted to each imputed copy of a study. `cluster_imputations` returns it.

    Attributes
    ----------
    results : tuple of Result
        The fit of each copy, at the same k and with matching clusters.
    imputations : tuple of int
        The copies' numbers.
    notes : tuple of str
        Notes on the imputations. Each of `results` has its own on the data and the model.
    """

    results: tuple[Result, ...]
    imputations: tuple[int, ...]
    notes: tuple[str, ...] = ()

    @property
    def k(self) -> int:
        """The number of clusters: the one that most copies recommend."""
        return self.results[0].k

    @property
    def names(self) -> tuple[Hashable, ...]:
        """The cluster names in display order: their numbers, unless renamed."""
        return self.results[0].names

    @property
    def recommended_ks(self) -> pd.Series:
        """By imputation, the k that it recommends."""
        index = pd.Index(self.imputations, name="imputation")
        return pd.Series([x.recommended_k for x in self.results], index, name="recommended_k")

    @cached_property
    def parameters(self) -> pd.DataFrame:
        """`Result.parameters` by Rubin's rules, with ``df`` and ``missing_information``.

        A parameter that is ``on_bound`` in any copy has no standard error.
        """
        return pool_parameters(dict(zip(self.imputations, self.results, strict=True)))

    @cached_property
    def parameter_covariance(self) -> pd.DataFrame:
        """The total covariance of the estimates, by the row indices of `parameters`."""
        return pd.DataFrame(pool_covariances(*self._stack_estimates()))

    def test_contrast(self, matrix: Any) -> pd.Series:
        """As `Result.test_contrast`, by an F test with ``denominator_df`` degrees of freedom."""
        contrasts = validate_contrasts(matrix, len(self.parameters))
        complete_df = count_complete_df(self.results[0])
        return compute_pooled_test(contrasts, *self._stack_estimates(), complete_df)

    @cached_property
    def probabilities(self) -> xr.DataArray:
        """By (subject, cluster), averaged over the copies. NaN if any copy leaves it unassigned."""
        average = np.mean([result.probabilities.values for result in self.results], axis=0)
        return self.results[0].probabilities.copy(data=average)

    @property
    def labels(self) -> xr.DataArray:
        """Each subject's cluster of highest average probability, or -1 if it is unassigned."""
        lookup = np.append(self.probabilities.get_index("cluster").to_numpy(), -1)
        return self._label_subjects(lookup[self._cluster_indices], "labels")

    @property
    def agreement(self) -> xr.DataArray:
        """By subject, the fraction of copies that give it its pooled label; NaN if it has none."""
        is_equal = [get_cluster_indices(x) == self._cluster_indices for x in self.results]
        fractions = np.where(self._cluster_indices < 0, np.nan, np.mean(is_equal, axis=0))
        return self._label_subjects(fractions, "agreement")

    @property
    def sizes(self) -> xr.DataArray:
        """By cluster, the number of subjects with that pooled label."""
        counts = np.bincount(self._cluster_indices + 1, minlength=self.k + 1)[1:]
        return self.results[0].sizes.copy(data=counts)

    @property
    def unassigned(self) -> pd.Series:
        """The reason, for each subject that has no cluster in some copy."""
        reasons = pd.concat([result.unassigned for result in self.results])
        return reasons[~reasons.index.duplicated()]

    def to_dataframe(self) -> pd.DataFrame:
        """A row for every subject, indexed by id: cluster, probabilities, agreement and reason."""
        first, index = self.results[0], self.probabilities.get_index("subject")
        columns = {"cluster": self.labels.values}
        for name, values in zip(self.names, self.probabilities.values.T, strict=True):
            columns[f"{first.membership_name}_{name}"] = values
        columns["agreement"] = self.agreement.values
        columns["reason"] = self.unassigned.reindex(index, fill_value="").to_numpy()
        name = first.dataset.attrs["subject_name"]
        return pd.DataFrame(columns, index.rename(f"{name}_id" if name in columns else name))

    def rename(self, names: Mapping[Any, Hashable]) -> PooledResult:
        """The same result, with clusters called by other names or numbers."""
        return replace(self, results=tuple(result.rename(names) for result in self.results))

    def reorder(self, order: Iterable[Hashable]) -> PooledResult:
        """The same result, with the clusters in this order, as in `Result.reorder`."""
        order = list(order)
        return replace(self, results=tuple(x.reorder(order) for x in self.results))

    def summary(self) -> str:
        """The agreement on k, the clusters and the covariates' pooled effects, as text."""
        return summarize_pooled(self)

    def __repr__(self) -> str:
        return self.summary()

    def _stack_estimates(self) -> tuple[Floats, Floats]:
        """By imputation, the estimates and their covariance."""
        rows = self.parameters.index  # raises unless the copies have the same rows
        estimates = [result.parameters.loc[rows, "estimate"] for result in self.results]
        return np.array(estimates), np.array([x.parameter_covariance for x in self.results])

    @cached_property
    def _cluster_indices(self) -> np.ndarray:
        probabilities = self.probabilities.values
        return np.where(np.isnan(probabilities[:, 0]), -1, probabilities.argmax(axis=1))

    def _label_subjects(self, values: np.ndarray, name: str) -> xr.DataArray:
        coords = {"subject": self.probabilities.get_index("subject")}
        return xr.DataArray(values, coords, "subject", name)
