"""A refit at one k merged into a result, without computing the lazy arrays of either."""

from dataclasses import replace

from longclust.results.lazy_rows import LAZY_ARRAYS, replace_row
from longclust.results.result import Result
from longclust.selection.criteria import CRITERIA

SEARCH_ARRAYS = ("starts", "starts_at_best")


def merge_refit(search: Result, refit: Result) -> Result:
    """`search`, showing `refit` in place of its own clusters at that k."""
    k, dataset = refit.k, search.dataset.copy(deep=False)
    row = dataset.get_index("k").get_loc(k)
    for name, array in refit.dataset.data_vars.items():
        original = search.dataset[name].variable
        if name in LAZY_ARRAYS:
            dataset[name] = replace_row(original, row, array.variable, 0)
        elif name not in (*SEARCH_ARRAYS, "criteria"):
            values = original.values.copy()
            values[(row, *map(slice, array.shape[1:]))] = array.values[0]
            dataset[name] = original.dims, values
    if refit.method == "mixture":  # otherwise the table's likelihoods may be another model's
        names = search.criteria.columns.intersection(refit.criteria.columns)
        names = names[[name not in CRITERIA or not CRITERIA[name].formula for name in names]]
        dataset["criteria"] = dataset["criteria"].copy()
        dataset["criteria"].loc[k, names] = refit.criteria.loc[k, names].to_numpy(float)
    return replace(
        search,
        dataset=dataset,
        models={**search.models, k: refit.models[k]},
        notes=tuple(x for x in search.notes if x not in search.notes_by_k[search.k]),
        notes_by_k={**search.notes_by_k, **refit.notes_by_k},
    ).select(k)
