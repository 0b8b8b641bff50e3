"""`agreement`: the similarity of two partitions of the same subjects."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from longclust._kernels.runtime import Floats, Ints
from longclust.errors import InputError, format_list
from longclust.results.result import Result
from longclust.tabular.frame_conversion import as_pandas

MAX_TABLE_CELLS = 10_000_000


@dataclass(frozen=True, eq=False, repr=False)
class Agreement:
    """Two partitions, compared on the subjects that have a cluster in both.

    Attributes
    ----------
    adjusted_rand_index : float
        1 for identical partitions up to relabelling, and about 0 for independent ones.
    matched_share : float
        The share of subjects whose two clusters are paired in `matching`.
    matching : dict
        The one-to-one map from the first partition's clusters to the second's that maximizes
        `matched_share`.
    table : DataFrame
        Counts, with the first partition in rows. Paired clusters are on the diagonal.
    left_out : int
        The number of subjects that are absent from, or unassigned in, either partition.
    """

    adjusted_rand_index: float
    matched_share: float
    matching: dict[Any, Any]
    table: pd.DataFrame
    left_out: int

    def __repr__(self) -> str:
        text = (
            f"Adjusted Rand index {self.adjusted_rand_index:.3f}; {self.matched_share:.1%} of "
            f"{self.table.to_numpy().sum():,} subjects are in matching clusters."
        )
        if self.left_out:
            text += f"\n{self.left_out:,} subject(s) without a cluster in both are left out."
        return f"{text}\n\n{self.table}"


def agreement(a: Any, b: Any) -> Agreement:
    """Compare two partitions by the adjusted Rand index and a matched contingency table.

    Parameters
    ----------
    a, b : Result, DataArray, Series or array-like
        A cluster for each subject; -1 and missing values mean unassigned. If both carry ids they
        are joined by id. A plain array is taken in the other's order, which for a result is that
        of ``result.labels``.

    Returns
    -------
    Agreement

    Examples
    --------
    >>> import longclust as lc
    >>> lc.agreement([0, 0, 1, 1], ["b", "b", "a", "a"]).matching
    {0: 'b', 1: 'a'}
    """
    from sklearn.metrics import adjusted_rand_score

    a, b = _align_partitions(a, b)
    is_assigned = ~(a.isna() | a.isin([-1]) | b.isna() | b.isin([-1])).to_numpy()
    if not is_assigned.any():
        raise InputError(
            "No subject has a cluster in both partitions. Check that their ids have one format."
        )
    a_codes, a_names = pd.factorize(a[is_assigned], sort=True)
    b_codes, b_names = pd.factorize(b[is_assigned], sort=True)
    a_names, b_names = pd.Index(a_names.tolist(), name="a"), pd.Index(b_names.tolist(), name="b")
    shape = (len(a_names), len(b_names))
    if shape[0] * shape[1] > MAX_TABLE_CELLS:
        raise InputError(f"{shape[0]:,} by {shape[1]:,} clusters are too many. Are these labels?")
    counts = count_label_pairs(a_codes, b_codes, shape)
    rows, columns = match_clusters(counts)
    row_order = np.append(rows, np.setdiff1d(range(shape[0]), rows))
    column_order = np.append(columns, np.setdiff1d(range(shape[1]), columns))
    return Agreement(
        adjusted_rand_index=float(adjusted_rand_score(a_codes, b_codes)),
        matched_share=float(counts[rows, columns].sum() / counts.sum()),
        matching=dict(zip(a_names[rows], b_names[columns], strict=True)),
        table=pd.DataFrame(counts, a_names, b_names).iloc[row_order, column_order],
        left_out=int((~is_assigned).sum()),
    )


def count_label_pairs(row_labels: Ints, column_labels: Ints, shape: tuple[int, int]) -> Ints:
    """The contingency table of two labellings. Subjects labelled -1 are not counted."""
    is_assigned = (row_labels >= 0) & (column_labels >= 0)
    cells = row_labels[is_assigned] * shape[1] + column_labels[is_assigned]
    return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)


def match_clusters(counts: Floats | Ints) -> tuple[Ints, Ints]:
    """The row and column indices of the one-to-one matching with the largest total count."""
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment(counts, maximize=True)


def _align_partitions(a: Any, b: Any) -> tuple[pd.Series, pd.Series]:
    a, a_has_ids = _extract_labels(a)
    b, b_has_ids = _extract_labels(b)
    if not (a_has_ids and b_has_ids):
        if len(a) != len(b):
            raise InputError(
                f"The partitions have {len(a):,} and {len(b):,} subjects. Give each as a "
                "Series indexed by id, so that they can be joined."
            )
        return a.reset_index(drop=True), b.reset_index(drop=True)
    for ids in (a.index, b.index):
        if not ids.is_unique:
            repeats = format_list(ids[ids.duplicated()].unique())
            raise InputError(f"Each subject needs one cluster, but these are repeated: {repeats}.")
    if a.index.equals(b.index):
        return a, b
    has_row_numbers = [x.index.name is None and x.index.dtype.kind in "iu" for x in (a, b)]
    has_same_ids = len(a) == len(b) and a.index.isin(b.index).all()
    if has_row_numbers[0] != has_row_numbers[1] and not has_same_ids:
        raise InputError(
            "One partition is indexed by row number, and the other by id. Index both by id, as "
            "in table.set_index('id')['group'], or name an index of ids with rename_axis('id')."
        )
    return a.convert_dtypes().align(b.convert_dtypes())


def _extract_labels(partition: Any) -> tuple[pd.Series, bool]:
    """The labels, and whether their index identifies the subjects."""
    if (converted := as_pandas(partition)) is not partition:  # polars and Arrow have no index
        return _extract_labels(np.asarray(converted))
    if isinstance(partition, Result):
        partition = partition.labels
    if isinstance(partition, xr.Dataset) and "labels" in partition:
        partition = partition["labels"]
    if isinstance(partition, xr.DataArray) and partition.ndim == 1:
        return partition.to_series(), partition.dims[0] in partition.coords
    if isinstance(partition, pd.Series):
        return partition, True
    if np.asarray(partition, object).ndim != 1:
        raise InputError("A partition is a result, or one label for each subject.")
    return pd.Series(partition), False
