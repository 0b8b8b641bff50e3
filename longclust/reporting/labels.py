"""`label`: the cluster names, cluster order and axis titles of figures and tables."""

import json
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from longclust.analysis.pooling.result import PooledResult
from longclust.errors import InputError, check_choice, format_list
from longclust.messages import format_option
from longclust.plot.inputs import get_displayed_result
from longclust.results.result import Result
from longclust.search.validators import validate_integer


def label[T: (Result, PooledResult)](
    result: T,
    names: Sequence[Hashable] | Mapping[Hashable, Hashable] | None = None,
    *,
    order: Sequence[Hashable] | str | None = None,
    number_from: int | None = None,
    axes: Mapping[str, str] | None = None,
) -> T:
    """Name, order and number the clusters, and title the axes, for every figure and table.

    If the result has a descriptive split, its clusters are the ones labelled.

    Parameters
    ----------
    result : Result or PooledResult
    names : list or dict, optional
        A name for each cluster, in the new order; or new names by their present ones.
    order : list, "rising" or "falling", optional
        The clusters by their present names, or by the mean level of the first variable.
    number_from : int, optional
        Number the clusters in their new order, as from 1. `names` replace the numbers.
    axes : dict, optional
        Titles for the variables, by their names, and for time, by "time" or its column's name.

    Returns
    -------
    Result or PooledResult

    Examples
    --------
    >>> import longclust as lc
    >>> result = lc.cluster(lc.datasets.load("trial", "pain"), 3)
    >>> lc.label(result, order="rising", number_from=1, axes={"pain": "Pain (0-100)"}).names
    (1, 2, 3)
    """
    if isinstance(result, PooledResult):
        results = [replace(x, descriptive_k=None) for x in result.results]
        order = None if order is None else resolve_order(results[0], order)
        results = [
            label(x, names, order=order, number_from=number_from, axes=axes) for x in results
        ]
        return replace(result, results=tuple(results))
    labelled: Result = get_displayed_result(result)
    old_names = labelled.names
    if order is not None:
        old_names = tuple(resolve_order(labelled, order))
        labelled = labelled.reorder(old_names)
    if number_from is not None:
        start = validate_integer("number_from", number_from, 0, 10**6)
        for k in [*(k for k in labelled.models if k != labelled.k), labelled.k]:
            labelled = labelled.select(k)
            labelled = labelled.rename({name: i for i, name in enumerate(labelled.names, start)})
    if names is not None:
        current_names = dict(zip(old_names, labelled.names, strict=True))
        new_names = _resolve_names(old_names, names)
        labelled = labelled.rename({current_names[old]: new for old, new in new_names.items()})
    labelled = labelled.select(result.k)
    if axes:
        titles = json.loads(result.dataset.attrs.get("axis_labels", "{}"))
        titles |= resolve_axis_titles(result.dataset["variable"].values, result.dataset.attrs, axes)
        dataset = labelled.dataset.assign_attrs(axis_labels=json.dumps(titles))
        labelled = replace(labelled, dataset=dataset)
    return labelled


def resolve_axis_titles(
    variables: Iterable[Hashable], attrs: Mapping[Hashable, str], axes: Mapping[str, str]
) -> dict[str, str]:
    """Validate `axes`, and return its titles by the name of the variable or the time column."""
    time_name = str(attrs.get("time_name", "time"))
    names = {"time": time_name, time_name: time_name} | {str(v): str(v) for v in variables}
    prefix = f"{format_option('axes')} takes titles for {format_list(names, 12)}"
    if not isinstance(axes, Mapping):
        raise InputError(f"{prefix}, by name.")
    if unknown := [str(name) for name in axes if str(name) not in names]:
        raise InputError(f"{prefix}, not for {format_list(unknown)}.")
    return {names[str(name)]: str(title) for name, title in axes.items()}


def resolve_order(result: Result, order: Sequence[Hashable] | str) -> list[Hashable]:
    if isinstance(order, str):
        check_choice("order", order, ("rising", "falling"))
        # Centre the means at each time, because clusters may lack means at different times.
        means = result.means.isel(variable=0)
        levels = (means - means.mean("cluster")).mean("time").values
        return [result.names[j] for j in np.argsort(levels if order == "rising" else -levels)]
    names = {str(name): name for name in result.names}
    if sorted(map(str, order)) != sorted(names):
        option = format_option("order")
        raise InputError(f"{option} must list each of the clusters once: {format_list(names, 30)}.")
    return [names[str(name)] for name in order]


def _resolve_names(
    old_names: tuple[Hashable, ...], names: Sequence[Hashable] | Mapping[Hashable, Hashable]
) -> dict[Hashable, Hashable]:
    """Validate `names`, and return the new names by their `old_names`."""
    if isinstance(names, Mapping):
        names_by_text = {str(name): name for name in old_names}
        if unknown := [old for old in names if str(old) not in names_by_text]:
            available = format_list(old_names, 30)
            raise InputError(f"There is no cluster {format_list(unknown)}, only {available}.")
        return {names_by_text[str(old)]: new for old, new in names.items()}
    names = [names] if isinstance(names, str) else list(names)
    if len(names) != len(old_names):
        raise InputError(
            f"{format_option('names')} has {len(names)} name(s), but there are {len(old_names)} "
            "cluster(s). Look at the clusters first, and fix their number with "
            f"{format_option('k')}."
        )
    return dict(zip(old_names, names, strict=True))
