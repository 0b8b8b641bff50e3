"""One table of parameters from those of the imputations."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from longclust._kernels.runtime import Floats
from longclust.analysis.pooling.rubin import pool_estimates
from longclust.errors import InputError, format_list
from longclust.inference.parameters import INTERVAL_LINKS, PART_ORDER
from longclust.models.clusters import MixtureFit
from longclust.models.mixing import list_share_estimates
from longclust.results.result import Result

KEY_COLUMNS = ["part", "cluster", "variable", "term"]


def pool_parameters(results: Mapping[int, Result]) -> pd.DataFrame:
    """Estimates and errors are pooled as given; intervals and tests on their symmetric scale."""
    _check_same_rows(results)
    first, tables = next(iter(results.values())), [x.parameters for x in results.values()]
    estimates, errors = (_stack_column(tables, name) for name in ("estimate", "standard_error"))
    scales, complete_df = _list_interval_scales(first), count_complete_df(first)
    low, high, p_values, df, missing_information = np.full((5, len(scales)), np.nan)
    with np.errstate(all="ignore"):
        pooled = pool_estimates(estimates, errors, complete_df)
        for scale, (link, inverse, derivative) in INTERVAL_LINKS.items():
            mask = scales == scale
            link_errors = errors[:, mask] * derivative(estimates[:, mask])
            linked = pool_estimates(link(estimates[:, mask]), link_errors, complete_df)
            low[mask] = inverse(linked.estimates - linked.margins)
            high[mask] = inverse(linked.estimates + linked.margins)
            p_values[mask], df[mask] = linked.p_values, linked.df
            missing_information[mask] = linked.missing_information
    return tables[0].assign(
        estimate=pooled.estimates,
        standard_error=pooled.errors,
        low=low,
        high=high,
        p=np.where(tables[0]["p"].isna(), np.nan, p_values),
        on_bound=_stack_column(tables, "on_bound").any(axis=0),
        df=df,
        missing_information=missing_information,
    )


def _stack_column(tables: list[pd.DataFrame], name: str) -> Floats:
    return np.array([table[name].to_numpy(float) for table in tables])


def count_complete_df(result: Result) -> float:
    """The sampling units minus 1 if there are any, or else the subjects minus the parameters."""
    if unit_count := result.dataset.attrs.get("n_sampling_units"):
        return float(unit_count - 1)
    return float(max(int(result.sizes.sum()) - result.models[result.k].n_parameters, 1))


def _list_interval_scales(result: Result) -> np.ndarray:
    """For each row of `result.parameters`, its key in `INTERVAL_LINKS`."""
    fit = result.models[result.k]
    assert isinstance(fit, MixtureFit)
    rows = fit.mixture.list_estimates()
    rows += list_share_estimates(np.zeros(len(result.parameters) - len(rows)))
    return np.array([x.scale for x in sorted(rows, key=lambda x: PART_ORDER.index(x.part))])


def _check_same_rows(results: Mapping[int, Result]) -> None:
    (first_number, expected), *others = (
        (number, list(result.parameters[KEY_COLUMNS].itertuples(index=False)))
        for number, result in results.items()
    )
    for number, rows in others:
        if rows != expected:
            terms = sorted({row.term for row in set(rows) ^ set(expected)}, key=str)
            raise InputError(
                f"Imputations {first_number} and {number} have different parameters "
                f"({format_list(terms) or 'in their order'}), which cannot be pooled. Give each "
                "covariate the same categories in all copies, and all clusters one degree."
            )
