"""The inputs of a figure: the validated result, its cluster titles, and a sample of subjects."""

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from longclust._kernels.runtime import Ints
from longclust.errors import InputError, format_list
from longclust.results.result import Result

DESCRIPTIVE_TITLE = "Descriptive split: no evidence of distinct groups"
MAX_SAMPLE_VALUES = 5_000_000

Variables = Hashable | Iterable[Hashable] | None


class SubjectSample(NamedTuple):
    """Sampled subjects, loaded into memory."""

    data: xr.DataArray
    cluster_indices: Ints  # -1 for an unassigned subject
    n_total_subjects: int

    @property
    def note(self) -> str:
        if len(self.data) == self.n_total_subjects:
            return ""
        return f"From a random {len(self.data):,} of the {self.n_total_subjects:,} subjects."


def validate_result(result: Any) -> Result:
    if not isinstance(result, Result):
        raise InputError(f"Expected the result of cluster(); got {type(result).__name__}.")
    return result


def get_displayed_result(result: Any) -> Result:
    """`result`, or its descriptive split if there is no evidence of distinct groups."""
    return validate_result(result).descriptive or result


def get_descriptive_title(result: Result) -> str:
    """`DESCRIPTIVE_TITLE` if `result` is a descriptive split, and otherwise an empty string."""
    return DESCRIPTIVE_TITLE if result.is_descriptive else ""


def format_cluster_titles(names: Iterable[Hashable]) -> list[str]:
    return [name if isinstance(name, str) else f"Cluster {name}" for name in names]


def get_means_key(result: Result) -> str:
    """The name of the dataset variable that holds the means of the clustered values."""
    return "profile_means" if result.options.profile else "means"


def list_ks_with_means(result: Result) -> list[int]:
    """Every k, or only the selected one if `result` was saved without its subjects."""
    has_means = result.dataset[get_means_key(result)].notnull().any(["cluster", "time", "variable"])
    return has_means["k"].values[has_means.values].tolist() or [result.k]


def resolve_variables(source: xr.DataArray | xr.Dataset, variables: Variables) -> list[Hashable]:
    """Validate `variables` and return them as a list. None selects all those of `source`."""
    available = list(source.get_index("variable"))
    if variables is None:
        return available
    is_collection = isinstance(variables, Iterable) and not isinstance(variables, str)
    names: list[Any] = list(variables) if is_collection else [variables]  # type: ignore[arg-type]
    if not names or any(name not in available for name in names):
        raise InputError(f"variables={variables!r} must be among {format_list(available, 12)}.")
    return names


def get_cluster_indices(result: Result) -> Ints:
    """The index of each subject's cluster, or -1."""
    if result.data is None:
        raise InputError(
            "This figure shows subjects, and the result was saved without them. Load the file "
            "saved with data=True."
        )
    return result.dataset["labels"].sel(k=result.k).values.astype(np.int64)


def sample_subjects(
    source: Result | xr.DataArray, max_size: int, stratify: bool = True
) -> SubjectSample:
    """Load at most `max_size` random subjects: per cluster if `stratify`, or else in total."""
    if isinstance(source, Result):
        cluster_indices, data = get_cluster_indices(source), source.data
        assert data is not None
    else:
        cluster_indices, data = np.full(len(source), -1), source
    strata = cluster_indices if stratify else np.zeros_like(cluster_indices)
    members = [np.flatnonzero(strata == j) for j in np.unique(strata)]
    size = min(max_size, max(MAX_SAMPLE_VALUES // (len(members) * data[0].size), 20))
    rng = np.random.default_rng(0)
    draws = [rng.choice(indices, min(size, len(indices)), replace=False) for indices in members]
    rows = np.sort(np.concatenate(draws))
    # keep_codes: a valid value may resemble a missing-value code within the sample.
    sampled = data[rows].compute().assign_attrs(keep_codes=1)
    return SubjectSample(sampled, cluster_indices[rows], len(data))
