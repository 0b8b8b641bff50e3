"""`compare_clusters`: how clusters differ in variables that were not clustered."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from longclust._kernels.runtime import limit_blas_threads
from longclust.analysis.censoring import reject_censored_times
from longclust.analysis.comparison import Comparison, build_level_table
from longclust.analysis.covariate_matrix import CovariateMatrix
from longclust.analysis.groups import estimate_latent_groups
from longclust.analysis.leakage import LeakageDetector
from longclust.analysis.membership import estimate_odds_ratios
from longclust.analysis.missing_covariates import format_missing_counts, list_dropped_subjects
from longclust.analysis.outcomes import (
    CONTRAST_COLUMNS,
    MEAN_COLUMNS,
    NO_TEST,
    analyze_outcome,
    build_baseline_table,
    run_uncorrected_test,
)
from longclust.analysis.refit import (
    build_sampling_notes,
    get_cluster_indices,
    require_clusters,
)
from longclust.analysis.variables import (
    ExternalVariable,
    build_subject_frame,
    encode_variable,
    find_complete_cases,
)
from longclust.data.columns import as_tuple, check_codes
from longclust.errors import InputError, check_choice, format_list
from longclust.messages import format_option, select_wording
from longclust.progress import show_progress
from longclust.results.result import Result

type Variables = list[ExternalVariable]

MAX_TERMS = 300  # of a regression: 1 per numeric covariate, and n_levels - 1 per categorical one
CORRECTION_NOTE = (
    "Odds ratios are corrected for that by the two-step maximum likelihood method, and outcomes "
    "by BCH weights. Their intervals take the mixture as known."
)


@show_progress("Comparing", typical_steps=20)
def compare_clusters(
    result: Result,
    covariates: Any = (),
    *,
    outcomes: Any = (),
    adjust: Any = (),
    categorical: str | Collection[str] = (),
    reference: Hashable | None = None,
    against: Mapping[str, Any] | None = None,
    per: Mapping[str, float | str] | str | None = None,
    scale: str = "difference",
    keep_codes: bool = False,
    missing_covariates: str = "drop",
) -> Comparison:
    """Describe clusters by covariates, find what predicts membership, and compare outcomes.

    Misclassification attenuates every effect, so odds ratios, outcomes and their tests are
    corrected with a mixture model's probabilities. The result's sampling weights and sampling
    units are used here too.

    Parameters
    ----------
    result : Result
        Its clusters are compared or, if it has only one, those of its descriptive split.
    covariates : str, list of str, DataFrame or Series
        Baseline characteristics. Names of columns that were read with the trajectories, or a
        table with the subjects' ids as its index or in a column named as in the data. Of a column
        that varies over time, the value at each subject's first visit is taken.
    outcomes : str, list of str, DataFrame or Series
        Later outcomes, given in the same way. For a censored time, use `survival`.
    adjust : str, list of str, DataFrame or Series
        Covariates that the outcomes are adjusted for. A name may also be one of `covariates`.
    categorical : str or list of str
        Numbers to take as categories. Text always is, and so are integers with at most six
        distinct values, unless `per` names them.
    reference : int or str, optional
        The cluster that the others are compared with. The default is the largest.
    against : dict, optional
        A categorical covariate's reference level, as in ``{"arm": "placebo"}``. The default is
        its first level.
    per : dict or "sd", optional
        The change in a numeric covariate that its odds ratio is for, as in ``{"age": 10}``.
        "sd" is a standard deviation, for one covariate or for all.
    scale : {"difference", "ratio", "odds_ratio"}
        How outcomes are contrasted with the reference. Odds ratios are for categories, and
        numbers then get differences.
    keep_codes : bool
        Take values such as -99 or 999 as they are, even if they lie far outside the rest. Data
        that were read with this option need not repeat it.
    missing_covariates : {"drop", "error"}
        "drop" leaves a subject out of each regression for which it lacks a covariate, and lists it
        in ``dropped``. It is still described by the variables that it has.

    Returns
    -------
    Comparison
        A variable that is a function of the clustered values is described, but gets no p-value.

    Examples
    --------
    >>> import longclust as lc
    >>> result = lc.cluster(lc.datasets.load("trial"), 3)
    >>> comparison = lc.compare_clusters(result, ["arm", "age"], per={"age": 10})
    >>> comparison.overall.index.tolist()
    ['arm', 'age']
    """
    result = require_clusters(result, "Comparing clusters")
    check_choice("scale", scale, ("difference", "ratio", "odds_ratio"))
    check_choice("missing_covariates", missing_covariates, ("error", "drop"))
    assert result.data is not None
    data = result.data.isel(subject=get_cluster_indices(result) >= 0)
    if keep_codes:
        data = data.assign_attrs(keep_codes=1)
    numeric = list(per) if isinstance(per, Mapping) else []
    covariates, outcomes, adjust = load_external_variables(
        data, covariates, outcomes, categorical, adjust, numeric
    )
    covariates = _apply_reference_levels(covariates, against or {})
    increments = _validate_increments(covariates, per)
    subjects = data.get_index("subject").rename(data.attrs["subject_name"])
    is_missing = pd.DataFrame({x.name: ~x.is_observed for x in covariates + adjust}, subjects)
    dropped = list_dropped_subjects(is_missing, missing_covariates)

    with limit_blas_threads():
        groups, classifier, correction_note = estimate_latent_groups(result)
        reference_index = groups.get_reference_index(reference)
        leaked = list(filter(LeakageDetector(data).is_leaked, covariates + outcomes))
        testable = [covariate for covariate in covariates if covariate not in leaked]
        odds, overall, odds_notes = estimate_odds_ratios(
            testable, groups, reference_index, increments
        )
        tests = {variable.name: NO_TEST for variable in covariates + outcomes}
        tests |= {covariate.name: run_uncorrected_test(covariate, groups) for covariate in testable}
        mean_rows, contrast_rows = list[tuple](), list[tuple]()
        for outcome in outcomes:
            if outcome in leaked:  # means without intervals
                analysis = analyze_outcome(outcome, groups.drop_correction(), [], 0, scale)
                mean_rows += [(*row[:5], np.nan, np.nan, row[-1]) for row in analysis.mean_rows]
            else:
                analysis = analyze_outcome(outcome, groups, adjust, reference_index, scale)
                mean_rows += analysis.mean_rows
                contrast_rows += analysis.contrast_rows
                tests[outcome.name] = analysis.test

    clusters = result.sizes.get_index("cluster")
    confusion = pd.DataFrame(groups.compute_confusion_matrix(), clusters.rename("group"), clusters)
    if classifier:
        correction_note += f" {CORRECTION_NOTE}"
    comparison = Comparison(
        sizes=pd.Series(groups.sizes, clusters, name="size"),
        baseline=build_baseline_table(covariates, groups),
        predictors=odds,
        overall=overall,
        outcomes=build_level_table(mean_rows, MEAN_COLUMNS),
        contrasts=build_level_table(contrast_rows, CONTRAST_COLUMNS),
        tests=pd.DataFrame(tests.values(), pd.Index(tests, name="variable"), ["test", "p_value"]),
        classification=confusion if classifier else None,
        weights=pd.DataFrame(groups.bch_weights, subjects, clusters),
        reference=result.names[reference_index],  # type: ignore[arg-type]
        adjusted_for=tuple(variable.name for variable in adjust),
        descriptive=result.is_descriptive,
        notes=(correction_note, *build_sampling_notes(result)),
        dropped=dropped if len(dropped) else None,
    )
    notes = _build_table_notes(comparison, covariates + adjust, leaked)
    if len(dropped):
        notes.append(
            f"{len(dropped):,} subject(s) lack a covariate: {format_missing_counts(dropped)}."
        )
    notes += _build_adjustment_notes(adjust, len(data))
    return replace(comparison, notes=(*comparison.notes, *notes, *odds_notes))


def load_external_variables(
    data: xr.DataArray,
    covariates: Any,
    outcomes: Any,
    categorical: str | Collection[str],
    adjust: Any = (),
    numeric: Collection[str] = (),
) -> tuple[Variables, Variables, Variables]:
    """Read, validate and encode `covariates`, `outcomes` and `adjust`, returned in that order."""
    covariates = build_subject_frame(data, covariates, use_baseline=True)
    outcomes = build_subject_frame(data, outcomes, use_baseline=False)
    adjust = build_subject_frame(data, adjust, use_baseline=True, loaded=covariates)
    if adjust.shape[1] and not outcomes.shape[1]:
        option = _format_adjust_option()
        raise InputError(f"{option} is for outcomes. Odds ratios are adjusted for every covariate.")
    if not (names := [*covariates, *outcomes, *adjust]):
        raise InputError("Name some covariates or outcomes to compare the clusters on.")
    if duplicates := [name for name in outcomes if name in covariates or name in adjust]:
        raise InputError(f"{format_list(duplicates)} cannot be both a covariate and an outcome.")
    categorical = as_tuple(categorical)
    if unknown := [name for name in categorical if name not in names]:
        option, choices = format_option("categorical"), format_list(names, 30)
        raise InputError(f"{option} names {format_list(unknown)}, but not {choices}.")
    reject_censored_times(outcomes)
    frames = (covariates, outcomes, adjust)
    if not data.attrs.get("keep_codes"):
        for frame in frames:
            for name in frame:
                check_codes(name, frame[name].to_numpy())
    covariates, outcomes, adjust = (
        [encode_variable(name, frame, categorical, numeric) for name in frame] for frame in frames
    )
    for variables in (covariates, adjust):
        if (n_terms := sum(max(len(x.levels) - 1, 1) for x in variables)) > MAX_TERMS:
            raise InputError(
                f"The covariates make {n_terms:,} terms, and the limit is {MAX_TERMS}. Give "
                "fewer, or combine categories."
            )
    return covariates, outcomes, adjust


def _format_adjust_option() -> str:
    """The command line's --adjust is that of `cluster`, so this option has another name there."""
    return select_wording(python="adjust=", command_line="--outcome-adjust")


def _apply_reference_levels(covariates: Variables, against: Mapping[str, Any]) -> Variables:
    names = [covariate.name for covariate in covariates if not covariate.is_numeric]
    if not isinstance(against, Mapping) or any(name not in names for name in against):
        raise InputError(
            f"{format_option('against')} gives the reference level of a categorical covariate, as "
            f"in {format_option('against', {'arm': 'placebo'})}. Those here are: "
            f"{format_list(names, 30) or 'none'}."
        )
    return [x.replace_reference(against[x.name]) if x.name in against else x for x in covariates]


def _validate_increments(covariates: Variables, per: Any) -> Mapping[str, Any]:
    names = [covariate.name for covariate in covariates if covariate.is_numeric]
    if per is None:
        return {}
    if isinstance(per, str):
        per = dict.fromkeys(names, per)
    if not isinstance(per, Mapping) or not all(
        name in names and (size == "sd" or (isinstance(size, Real) and 0 < float(size) < np.inf))
        for name, size in per.items()
    ):
        raise InputError(
            f"{format_option('per')} gives a positive number or 'sd' for a numeric covariate, as "
            f"in {format_option('per', {'age': 10})}. Those here are: "
            f"{format_list(names, 30) or 'none'}."
        )
    return per


def _build_table_notes(
    comparison: Comparison, covariates: Variables, leaked: Variables
) -> list[str]:
    outcomes, contrasts, tests = comparison.outcomes, comparison.contrasts, comparison.tests
    notes = []
    if names := format_list(dict.fromkeys(x.name for x in covariates if x.is_time_varying), 12):
        notes.append(f"For {names}, the value at a subject's first visit is used.")
    if leaked:
        notes.append(
            f"No p-value, interval or odds ratio for {format_list((x.name for x in leaked), 12)}: "
            "by name or by value, that is what was clustered. The clusters were chosen to differ "
            "in it, so a test would find a difference even where there are no groups."
        )
    if names := format_list(outcomes.index[outcomes["n"] == 0].unique("variable"), 12):
        notes.append(f"Some cluster has no value of {names}, and so no mean.")
    if names := format_list(contrasts.index[contrasts["estimate"].isna()].unique("variable"), 12):
        notes.append(
            f"Some ratios of {names} are undefined, as a mean is 0 or less or a "
            f"share is 1. Use {format_option('scale', 'difference')}."
        )
    if names_by_test := tests[tests["test"] != "none"].groupby("test", sort=False).groups:
        summary = "; ".join(f"{test} for {format_list(x, 8)}" for test, x in names_by_test.items())
        notes.append(f"Tests of no difference between clusters, one variable at a time: {summary}.")
    return notes


def _build_adjustment_notes(adjust: Variables, n_subjects: int) -> list[str]:
    if not adjust:
        return []
    is_complete = find_complete_cases(adjust, n_subjects)
    if not is_complete.any():
        option = _format_adjust_option()
        raise InputError(f"No subject has every covariate in {option}. Leave some of them out.")
    note = (
        f"Outcomes are adjusted for {format_list((x.name for x in adjust), 12)} by linear "
        "regression, or logistic for categories, and averaged over all subjects' values of those."
    )
    if not is_complete.all():
        note += f" That leaves out {(~is_complete).sum():,} subject(s) who lack one."
    matrix = CovariateMatrix.from_variables(adjust, is_complete)
    return [note, *matrix.describe_dropped_terms("No adjustment for")]
