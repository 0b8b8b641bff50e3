"""The model that all imputations share, and the start from which each is fitted."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from longclust.results.matching import ReferenceFit
from longclust.results.result import Result
from longclust.search.options import USER_SUPPLIED, Options


def select_reference(searches: Sequence[Result]) -> Result:
    """The first result with the most frequent model, at the lowest of the most frequent k."""
    k_counts = Counter(result.k for result in searches)
    k = max(sorted(k_counts), key=k_counts.__getitem__)
    candidates = [result.select(k) for result in searches if k in result.models]
    models = [resolve_options(result) for result in candidates]
    return candidates[models.index(max(models, key=models.count))]


def resolve_options(result: Result) -> Options:
    """The options that name the model shown.

    Terms that the search chose for each cluster become the most of any, since another imputation
    could allocate them differently.
    """
    options = result.options
    if USER_SUPPLIED in (options.correlation, options.init):
        return replace(options, method=result.method, criterion="auto", criteria=())
    arguments = result.get_arguments()
    del arguments["k"]
    for name in ("df", "continuum"):
        if isinstance(arguments.get(name), list) and not isinstance(getattr(options, name), tuple):
            arguments[name] = max(arguments[name])
    return Options(**arguments, group_counts=options.group_counts)


def create_start(reference: Result) -> ReferenceFit:
    """A subject whom `reference` leaves unassigned starts with equal probabilities."""
    probabilities = np.nan_to_num(reference.probabilities.values, nan=1 / reference.k)
    return ReferenceFit(reference.models[reference.k], probabilities)
