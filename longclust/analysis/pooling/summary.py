"""The text summary of a pooled result."""

import textwrap
from typing import Any

import numpy as np
import pandas as pd

from longclust.errors import InputError, format_list
from longclust.results.summary import describe_finding, describe_method

EFFECT_PARTS = ("adjust", "membership", "hazard")


def summarize_pooled(pooled: Any) -> str:
    """The summary of a `PooledResult`."""
    first, agreement = pooled.results[0], pooled.agreement.values
    assigned_count = int(pooled.sizes.sum())
    lines = [
        f"{pooled.k} cluster(s), pooled over {len(pooled.results)} imputations of "
        f"{len(agreement):,} subjects ({assigned_count:,} assigned).",
        *_describe_choice(pooled),
        describe_method(first),
    ]
    if pooled.k > 1:
        lines.append(
            f"{(agreement == 1).sum():,} subjects ({(agreement == 1).sum() / assigned_count:.1%}) "
            "are in the same cluster in every imputation."
        )
    notes = [
        f"Unassigned, {reason} ({len(group):,}): {format_list(group.index)}."
        for reason, group in pooled.unassigned.groupby(pooled.unassigned)
    ]
    notes += [*pooled.notes, *(x for x in first.notes if _is_common_note(pooled, x))]
    parts = [
        "\n".join(textwrap.fill(line, 100) for line in lines),
        _format_cluster_table(pooled),
        _format_effects(pooled) if first.options.covariate_arguments else "",
        "\n".join(textwrap.fill(f"- {note}", 100, subsequent_indent="  ") for note in notes),
    ]
    return "\n\n".join(filter(None, parts))


def _is_common_note(pooled: Any, note: str) -> bool:
    return all(note in result.notes for result in pooled.results)


def _describe_choice(pooled: Any) -> list[str]:
    """How often the imputations agree on k, and the finding of those that chose it."""
    if len(pooled.results[0].models) == 1:
        return [describe_finding(pooled.results[0])]
    votes = (f"k = {k} in {n}" for k, n in pooled.recommended_ks.value_counts().items())
    findings = pd.Series(
        [describe_finding(x) for x in pooled.results if x.recommended_k == pooled.k]
    )
    return [
        f"Recommended by the imputations: {', '.join(votes)}.",
        *(f"In {count}: {text}" for text, count in findings.value_counts().items()),
    ]


def _format_cluster_table(pooled: Any) -> str:
    sizes = np.array([result.sizes.values for result in pooled.results])
    shares = np.mean([result.by_cluster("shares").values for result in pooled.results], axis=0)
    agreement = pd.Series(pooled.agreement.values).groupby(pooled.labels.values, sort=False).mean()
    columns = {
        "cluster": pooled.names,
        "size": pooled.sizes.values,
        "size_range": [f"{x.min()} to {x.max()}" for x in sizes.T],
        "share": [f"{share:.0%}" for share in shares],
        "mean_agreement": agreement.reindex(pooled.names).to_numpy(),
    }
    return pd.DataFrame(columns).to_string(index=False, na_rep="-", float_format="{:.3f}".format)


def _format_effects(pooled: Any) -> str:
    try:
        table = pooled.parameters
    except InputError as error:
        return textwrap.fill(str(error), 100)
    table = table[table["part"].isin(EFFECT_PARTS) & (table["term"] != "intercept")]
    if table.empty:
        return ""
    hidden = ["on_bound", "df", *(["variable"] if len(pooled.results[0].families) == 1 else [])]
    table = table.drop(columns=hidden).assign(
        cluster=["all" if name is None else name for name in table["cluster"]]
    )
    title = "Pooled effects"
    if (table["part"] == "membership").any():
        title += f" (membership: log odds against cluster {pooled.names[0]})"
    return f"{title}:\n" + table.to_string(index=False, na_rep="-", float_format="{:.3g}".format)
