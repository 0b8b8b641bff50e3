"""The result of `compare_clusters`, and its tables as text."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from longclust.analysis import formatting
from longclust.analysis.missing_covariates import list_dropped_ids


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """How clusters differ in variables that were not clustered.

    Print it, or take the numbers from its tables. A table that was not requested is empty.

    Attributes
    ----------
    sizes : Series
        The number of subjects in each cluster that was compared.
    baseline : DataFrame
        By (variable, level, cluster), as assigned: the subjects with a value (``n``), their
        ``mean`` and ``sd``, and the ``count`` in a category, whose ``mean`` is a share. A number's
        level is "".
    predictors : DataFrame
        By (variable, level, cluster): the ``odds_ratio`` of being in that cluster and not the
        reference, its 95% interval (``lower``, ``upper``), its ``p_value``, and the
        ``uncorrected`` ratio. Each is adjusted for the other covariates. A category is set
        ``against`` the first, and a number's ratio is for a change of ``per``.
    overall : DataFrame
        By covariate: the Wald ``statistic``, ``df`` and ``p_value`` for all of its odds ratios
        being 1.
    outcomes : DataFrame
        By (variable, level, cluster): ``n``, the ``mean`` or share, its 95% interval, and the
        ``uncorrected`` value.
    contrasts : DataFrame
        By (variable, level, cluster): an outcome against the reference cluster, as its ``scale``,
        ``estimate``, 95% interval and ``p_value``.
    tests : DataFrame
        By variable: the ``test`` of no difference between clusters, and its ``p_value``. That of
        an outcome is corrected and adjusted as its means are.
    classification : DataFrame or None
        The probability that a member of each group (row) is assigned to each cluster (column). None
        if no correction was made.
    weights : DataFrame
        By (subject, cluster): the BCH weights, for a corrected analysis in another program. They
        can be negative, and do not include sampling weights.
    reference : int or str
        The cluster that the others are compared with.
    adjusted_for : tuple of str
        The covariates that outcomes are adjusted for.
    descriptive : bool
        Whether the clusters only divide a continuum, there being no evidence of distinct groups.
    notes : tuple of str
        The methods used and the exclusions. They identify no subject.
    dropped : DataFrame or None
        By id, those left out of a regression for a missing covariate: True in the column of each
        that they lack. None if there are none.
    """

    sizes: pd.Series
    baseline: pd.DataFrame
    predictors: pd.DataFrame
    overall: pd.DataFrame
    outcomes: pd.DataFrame
    contrasts: pd.DataFrame
    tests: pd.DataFrame
    classification: pd.DataFrame | None
    weights: pd.DataFrame
    reference: int | str
    adjusted_for: tuple[str, ...]
    descriptive: bool
    notes: tuple[str, ...]
    dropped: pd.DataFrame | None = None

    @property
    def corrected(self) -> bool:
        """Whether odds ratios and outcomes allow for misclassification."""
        return self.classification is not None

    def tables(self) -> dict[str, pd.DataFrame]:
        """Each non-empty table by title, with plain-text cells and no index."""
        noun = "descriptive cluster" if self.descriptive else "cluster"
        method = f"{'' if self.corrected else 'not '}corrected for misclassification"
        tables = {}
        if len(self.baseline):
            formatters = _create_formatters(self.baseline["mean"], self.baseline["sd"])
            cells = [
                _format_baseline_cell(x, formatters[x.variable]) for x in _list_rows(self.baseline)
            ]
            title = f"Characteristics by {noun}: mean (SD) or count (%)"
            tables[title] = self._pivot_by_cluster(self.baseline, cells)
        if len(self.predictors):
            title = f"Odds of each {noun} against {self.reference}, {method}"
            tables[title] = self._format_odds_ratios()
        if len(self.outcomes):
            cells = []
            for row in _list_rows(self.outcomes):
                formatter = (
                    formatting.format_percent if row.level else self._formatters[row.variable]
                )
                cells.append(formatting.format_interval(row.mean, row.lower, row.upper, formatter))
            if self.adjusted_for:
                method = f"adjusted for {', '.join(self.adjusted_for)} and {method}"
            title = f"Outcomes by {noun}, with 95% intervals, {method}"
            tables[title] = self._pivot_by_cluster(self.outcomes, cells)
        if len(self.contrasts):
            title = f"Outcomes of each {noun} against {self.reference}, {method}"
            tables[title] = self._format_contrasts()
        return tables

    def __repr__(self) -> str:
        return formatting.format_tables(
            self.tables(), [*self.notes, *list_dropped_ids(self.dropped)]
        )

    @cached_property
    def _formatters(self) -> dict[str, Callable[[float], str]]:
        """By outcome, for its means and their differences."""
        widths = self.outcomes["upper"] - self.outcomes["lower"]
        return _create_formatters(self.outcomes["mean"], widths)

    def _pivot_by_cluster(self, table: pd.DataFrame, cells: list[str]) -> pd.DataFrame:
        """Arrange `cells`, one per row of `table`, with a column for each cluster."""
        k = len(self.sizes)
        index = table.index[::k]
        labels = [formatting.format_label(name, level) for name, level, _ in index]
        headers = [f"{name} (n = {n:,})" for name, n in self.sizes.items()]
        pivoted = pd.DataFrame(np.reshape(cells, (-1, k)), columns=headers)
        pivoted.insert(0, "Variable", labels)
        variables = index.get_level_values("variable")
        missing_counts = self.sizes.sum() - table["n"].to_numpy().reshape(-1, k).sum(axis=1)
        if missing_counts.any():
            texts = [f"{n:,}" for n in missing_counts]
            pivoted["Missing"] = np.where(variables.duplicated(), "", texts)
        pivoted["p"] = formatting.format_group_p_values(self.tests["p_value"], variables)
        return pivoted

    def _format_odds_ratios(self) -> pd.DataFrame:
        rows = _list_rows(self.predictors)
        variables = self.predictors.index.get_level_values("variable")
        terms = [formatting.format_term(x.variable, x.level, x.against, x.per) for x in rows]
        values = self.predictors[["odds_ratio", "lower", "upper", "uncorrected"]].to_numpy(float)
        intervals, uncorrected = formatting.format_ratio_columns(values)
        columns = {
            "Variable": terms,
            "Cluster": [str(row.cluster) for row in rows],
            "Odds ratio (95% interval)": intervals,
            "p": [formatting.format_p_value(row.p_value) for row in rows],
        }
        if variables.has_duplicates:
            p_values = self.overall["p_value"]
            columns["Overall p"] = formatting.format_group_p_values(p_values, variables)
        if self.corrected:
            columns["Uncorrected"] = uncorrected
        return pd.DataFrame(columns)

    def _format_contrasts(self) -> pd.DataFrame:
        levels = self.outcomes.index.to_frame(index=False).groupby("variable")["level"].unique()
        rows = []
        for row in _list_rows(self.contrasts):
            if len(levels[row.variable]) == 2 and row.level == levels[row.variable][0]:
                continue  # a binary outcome's first level is redundant
            values = row.estimate, row.lower, row.upper
            if "ratio" in row.scale:
                (estimate,), _ = formatting.format_ratio_columns(np.array([[*values, np.nan]]))
            elif row.level:
                estimate = formatting.format_interval(*values, formatting.format_percentage_points)
            else:
                estimate = formatting.format_interval(*values, self._formatters[row.variable])
            label = formatting.format_label(row.variable, row.level)
            p_value = formatting.format_p_value(row.p_value)
            rows.append((label, str(row.cluster), row.scale.replace("_", " "), estimate, p_value))
        headers = ["Variable", "Cluster", "Contrast", "Estimate (95% interval)", "p"]
        return pd.DataFrame(rows, columns=headers)


def build_level_table(rows: list[tuple], columns: list[str]) -> pd.DataFrame:
    """A table indexed by the first three items of each row: variable, level and cluster."""
    keys = ["variable", "level", "cluster"]
    return pd.DataFrame(rows, columns=keys + columns).set_index(keys)


def _create_formatters(values: pd.Series, spreads: pd.Series) -> dict[str, Callable[[float], str]]:
    """By variable, a formatter that gives all of its numbers the same decimals."""
    table = pd.DataFrame({"value": values, "spread": spreads}, dtype=float)
    return {
        str(name): formatting.create_fixed_formatter(*rows.to_numpy().T)
        for name, rows in table.groupby("variable")
    }


def _format_baseline_cell(row: Any, formatter: Callable[[float], str]) -> str:
    if not row.n:
        return "-"
    if row.level:
        return f"{row.count:,.0f} ({formatting.format_percent(row.mean)})"
    return f"{formatter(row.mean)} ({formatter(row.sd)})"


def _list_rows(table: pd.DataFrame) -> list[Any]:
    return list(table.reset_index().itertuples())
