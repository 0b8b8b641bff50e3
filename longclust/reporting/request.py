"""What a report is asked to include."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from longclust.analysis.model_comparison import build_comparison_table, validate_models
from longclust.analysis.pooling.result import PooledResult
from longclust.errors import InputError
from longclust.messages import format_option
from longclust.plot.inputs import validate_result
from longclust.results.result import Result

FINAL_MODEL_NAME = "Final model"
UNPOOLED_MESSAGE = (
    "Only the model's own estimates are pooled over imputations, not later analyses or forecasts. "
    "Put covariates in the model, as predictors, or analyse one imputation."
)


class Analyses(NamedTuple):
    """The results of the analyses that follow clustering; None for any that was not run."""

    covariates: Any = None
    survival: Any = None
    stability: Any = None
    bootstrap: Any = None


@dataclass(frozen=True, eq=False)
class ReportRequest:
    """The arguments of `lc.report`."""

    model: Result | PooledResult
    analyses: Analyses = field(default_factory=Analyses)
    reference: Hashable | None = None
    alternatives: Mapping[str, Result] = field(default_factory=dict)
    at: Mapping[str, Any] | None = None
    new: Any = None
    times: Any = None
    horizons: Any = None
    # By field of `Analyses`: its arguments, if the caller knows them. Otherwise they are inferred.
    analysis_arguments: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        validate_result(self.result)
        if self.alternatives != {}:
            validate_models(self.alternatives, "alternatives")
        if FINAL_MODEL_NAME in self.alternatives:
            raise InputError(f"{FINAL_MODEL_NAME!r} names the result. Rename that alternative.")
        if self.pooled and any(x is not None for x in (*self.analyses, self.new)):
            raise InputError(UNPOOLED_MESSAGE)
        if self.times is not None and self.new is None:
            raise InputError(f"{format_option('times')} requires {format_option('new')}.")

    @property
    def pooled(self) -> PooledResult | None:
        return self.model if isinstance(self.model, PooledResult) else None

    @cached_property
    def result(self) -> Result:
        """The final model, or its first imputation. A descriptive split is never pooled."""
        if isinstance(self.model, PooledResult):
            return replace(self.model.results[0], descriptive_k=None)
        return self.model

    @cached_property
    def models(self) -> dict[str, Result]:
        """Every result by name, with the final one first, and with its axis titles."""
        titles = {"axis_labels": self.result.dataset.attrs.get("axis_labels", "{}")}
        return {FINAL_MODEL_NAME: self.result} | {
            name: replace(result, dataset=result.dataset.assign_attrs(titles))
            for name, result in self.alternatives.items()
        }

    @cached_property
    def comparison(self) -> pd.DataFrame:
        """`compare_models` of `models`. The final model is in comparison set 1."""
        return build_comparison_table(self.models)

    @cached_property
    def enumeration_name(self) -> str:
        """The model that supplies the evidence for k.

        If the final model has one k, that is the alternative with the lowest BIC there among those
        with several, preferring a comparable one.
        """
        if len(self.result.models) > 1:
            return FINAL_MODEL_NAME
        rows = self.comparison.xs(self.result.k, level="k").sort_values(["comparison_set", "bic"])
        names = (name for name in rows.index if len(self.models[name].models) > 1)
        return next(names, FINAL_MODEL_NAME)

    @property
    def enumeration(self) -> Result:
        return self.models[self.enumeration_name].select(self.result.k)
