"""`compare_models`: the fit of several results in one table."""

import warnings
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from longclust.errors import InputError, format_list
from longclust.results.result import Result

MAX_MODELS = 200
LIKELIHOOD_COLUMNS = ["log_likelihood", "n_parameters", "aic", "bic", "sabic"]
DENSITY_FAMILIES = ("normal", "beta")
UNVERIFIED_NOTE = "saved without subjects, so its values were not checked"

type LikelihoodSignature = dict[str, Any]  # by the description of a difference in that entry


def compare_models(models: Mapping[str, Result]) -> pd.DataFrame:
    """Tabulate the fit of several results, by model and number of clusters.

    Likelihoods are comparable only if they are of the same values of the same subjects, with the
    same weights and event, and each variable is continuous in both or discrete in both. Other
    models are put in separate comparison sets, with a warning.

    Parameters
    ----------
    models : dict of Result
        By name.

    Returns
    -------
    DataFrame
        By (model, k): ``log_likelihood``, ``n_parameters``, ``aic``, ``bic`` and ``sabic``, as in
        `Result.criteria`; ``delta_bic``, from the lowest BIC in the ``comparison_set``; the
        clusters' ``entropy`` and ``sizes``; ``starts``, ``starts_at_best`` and ``converged``; and
        a ``note`` that says why a model is not in the first set.

    Examples
    --------
    >>> import longclust as lc
    >>> data = lc.simulate([40, 30], means=[0, 6], time=range(5))
    >>> options = {"means": "polynomial", "degree": 1, "method": "mixture", "n_init": 2}
    >>> lcga = lc.cluster(data, [1, 2], correlation="independence", **options)
    >>> gmm = lc.cluster(data, 2, correlation="exchangeable", **options)
    >>> lc.compare_models({"LCGA": lcga, "GMM": gmm}).index.tolist()
    [('LCGA', 1), ('LCGA', 2), ('GMM', 2)]
    """
    validate_models(models, "models")
    table = build_comparison_table(models)
    if notes := describe_incomparable_models(table):
        warnings.warn(" ".join(notes), stacklevel=2)
    return table


def build_comparison_table(models: Mapping[str, Result]) -> pd.DataFrame:
    """The table of `compare_models`, without its warning."""
    signatures: list[LikelihoodSignature] = []  # of each comparison set
    tables = {}
    for name, result in models.items():
        signature = _compute_signature(result)
        differences = [_list_differences(signature, other) for other in signatures]
        if all(differences):
            signatures.append(signature)
            differences.append([])
        notes = differences[0] + ([UNVERIFIED_NOTE] if result.data is None else [])
        tables[name] = _tabulate_fit(result).assign(
            comparison_set=differences.index([]) + 1, note="; ".join(notes)
        )
    table = pd.concat(tables, names=["model", "k"])
    lowest_bic = table.groupby("comparison_set")["bic"].transform("min")
    table.insert(len(LIKELIHOOD_COLUMNS), "delta_bic", table["bic"] - lowest_bic)
    return table


def describe_incomparable_models(table: pd.DataFrame) -> list[str]:
    """A sentence for each model of `table` that is not in the first model's comparison set."""
    rows = table.groupby("model", sort=False).first()
    return [
        f"The likelihood of {name} is not comparable with that of {rows.index[0]}: {note}."
        for name, note in rows["note"][rows["comparison_set"] > 1].items()
    ]


def validate_models(models: Any, argument: str) -> None:
    if not isinstance(models, Mapping) or not models:
        raise InputError(f"{argument} must be a dict of results by name, as {{'LCGA': result}}.")
    if len(models) > MAX_MODELS:
        raise InputError(f"{argument} has {len(models):,} results, and the limit is {MAX_MODELS}.")
    if invalid := [repr(name) for name, x in models.items() if not isinstance(x, Result)]:
        raise InputError(f"{argument} has no result of cluster() under {format_list(invalid)}.")


def _tabulate_fit(result: Result) -> pd.DataFrame:
    """A row for each k. A result that has no likelihood gets NaN."""
    dataset, criteria = result.dataset, result.criteria
    sizes = zip(result.models, dataset["sizes"].values, strict=True)
    table = criteria.reindex(columns=LIKELIHOOD_COLUMNS).assign(
        entropy=dataset["entropy"].values,
        sizes=[" / ".join(map(str, row[:k])) for k, row in sizes],
        starts=dataset["starts"].values,
        starts_at_best=dataset["starts_at_best"].values,
        converged=criteria.get("converged", pd.NA),  # the first format did not save it
    )
    return table.astype({"converged": "boolean"})


def _list_differences(first: LikelihoodSignature, second: LikelihoodSignature) -> list[str]:
    """The entries that both signatures have, and that differ."""
    return [key for key, value in first.items() if second.get(key, value) != value]


def _compute_signature(result: Result) -> LikelihoodSignature:
    """What the likelihood of `result` is a likelihood of."""
    options, event = result.options, result.options.event
    signature: LikelihoodSignature = {
        "other subjects": int(result.sizes.sum()),
        "another profile": options.profile,
        "another measure (discrete, censored or continuous)": {
            _get_measure(result, name) for name in result.families
        },
        "another joint event, or none": event
        and (event.time, event.status, event.entry, event.censored),
        "other weights": options.weights,
    }
    if result.data is None:
        return signature
    data = result.data[result.dataset["labels"].sel(k=result.k).values >= 0]
    signature["other values"] = _hash_cells(data)
    signature["other values set aside"] = (
        sorted((str(cell.subject), cell.value) for cell in result.wild_cells.itertuples()),
        {getattr(family, "min_exposure", 0) for family in result.latent_families.values()} - {0},
    )
    columns = [options.weights, *((event.time, event.status, event.entry) if event else ())]
    if names := [name for name in columns if name]:
        frame = pd.DataFrame({name: data[name].values for name in names}, data["subject"].values)
        signature[f"other values of {format_list(names)}"] = int(
            pd.util.hash_pandas_object(frame).to_numpy().sum()
        )
    return signature


def _get_measure(result: Result, name: Hashable) -> tuple[Any, ...]:
    """The measure with respect to which the likelihood of the variable `name` is a density."""
    family = result.families[name]
    if family == "censored":
        rounding = result.options.get_value("rounding", str(name))
        return str(name), family, tuple(result.latent_families[name].bounds or ()), rounding
    return str(name), "continuous" if family in DENSITY_FAMILIES else "discrete"


def _hash_cells(data: xr.DataArray) -> int:
    """A hash of each subject's values that ignores their order and the coding of time."""
    subject_hashes = pd.util.hash_array(data["subject"].values.astype(str).astype(object))
    values = np.asarray(data.values, float)
    indices = np.nonzero(~np.isnan(values))
    return int(pd.util.hash_array(subject_hashes[indices[0]] ^ values[indices].view("u8")).sum())
