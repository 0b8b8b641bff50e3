"""The methods' sentences on which values were changed, excluded or weighted."""

from longclust.models.glmm.families import PoissonFamily
from longclust.reporting.parts import format_count, join_sentences, join_with_and
from longclust.results.assignment import MISSING_COVARIATE, preprocess_trajectories
from longclust.results.result import Result
from longclust.tabular.preparation_steps import STEPS_ATTR, PreparationStep, get_steps

IMPUTATION_METHODS = {
    "locf": "carrying the last observation forward",
    "nocb": "carrying the next observation backward",
    "subject_mean": "the subject's mean",
    "subject_median": "the subject's median",
    "subject_hot_deck": "a random draw from the subject's values",
    "time_mean": "the visit's mean",
    "time_median": "the visit's median",
    "time_hot_deck": "a random draw from the visit's values",
    "linear": "linear interpolation",
    "spline": "cubic spline interpolation",
    "copy_mean": "the copy mean method",
    "conditional": "the conditional expectation given the subject's values",
}
IMPUTING_STEPS = ("impute", "derived")
REPEAT_RULE_TEMPLATES = {
    "mean": "Repeated values at one visit were averaged ({count}).",
    "first": "Of repeated values at one visit, only the first was used ({count}).",
    "last": "Of repeated values at one visit, only the last was used ({count}).",
    "keep": "Repeated values at one time were all kept, at slightly shifted times ({count}).",
}
WEIGHTS_TEMPLATE = "Subjects were weighted by {}, with the weights scaled to a mean of 1."
# By index in `REASONS`.
NO_VALUES, TOO_FEW_VISITS, UNDEFINED_PROFILE, NO_COMMON_VISIT = 1, 2, 3, 4


def describe_data_handling(result: Result, is_pooled: bool = False) -> str:
    """The preparation steps, the exclusions, the treatment of missing values, and the weights."""
    steps, exclusions = get_steps(result.dataset), _describe_exclusions(result)
    has_exclusions = bool(exclusions) or any(map(_discards_values, steps))
    weights = result.options.weights
    return join_sentences(
        *map(_describe_step, steps),
        _describe_later_subsetting(result, steps),
        *exclusions,
        _describe_missing_values(result, has_exclusions, is_pooled),
        WEIGHTS_TEMPLATE.format(weights) if weights is not None else "",
    )


def has_imputed_values(result: Result) -> bool:
    steps = get_steps(result.dataset)
    return any(step.kind in IMPUTING_STEPS and step.total_count for step in steps)


def _describe_step(step: PreparationStep) -> str:
    value_count, parameters = format_count(step.total_count, "value"), step.parameters
    match step.kind:
        case "align":
            window = parameters["window"]
            return (
                f"Observations were aligned to {format_count(step.shape[1], 'scheduled time')}, "
                "each taking the nearest one"
                + ("" if window is None else f" within a window of {window:g}")
                + (f"; this discarded {value_count}." if step.total_count else ".")
            )
        case "profile":
            suffix = f", which was undefined for {value_count}" if step.total_count else ""
            return f"Each trajectory was replaced by its {parameters['profile']} profile{suffix}."
        case _ if not step.total_count:
            return ""
        case "impute":
            return (
                f"Missing values were imputed by {IMPUTATION_METHODS[parameters['method']]} "
                f"({value_count}), and then treated as observed."
            )
        case "derived":
            types = join_with_and(parameters["types"])
            return (
                f"Records that the file marks as derived ({types}) were treated as observed "
                f"({value_count})."
            )
        case "repeats":
            count = format_count(step.total_count, "visit")
            return REPEAT_RULE_TEMPLATES[parameters["rule"]].format(count=count)
        case _:
            return f"Measurements with no time were excluded ({value_count})."


def _discards_values(step: PreparationStep) -> bool:
    if step.kind in IMPUTING_STEPS or step.parameters.get("rule") in ("mean", "keep"):
        return False
    return step.total_count > 0


def _describe_later_subsetting(result: Result, steps: list[PreparationStep]) -> str:
    """A caution if the steps' counts include subjects or visits that were not clustered."""
    if not any(step.total_count for step in steps):
        return ""
    is_subset = any(step.shape[0] != result.dataset.attrs["n_subjects"] for step in steps)
    if not result.models[result.k].layout.has_irregular_times:
        is_subset |= steps[-1].shape[1] != result.dataset.sizes["time"]
    return "These counts predate the selection of the subjects and visits." if is_subset else ""


def _describe_exclusions(result: Result) -> list[str]:
    """A sentence for each rule that excluded observed values from the fit."""
    min_visits, layout = result.options.min_visits, result.models[result.k].layout
    reasons = {
        TOO_FEW_VISITS: f"Subjects with fewer than {min_visits} visits were excluded",
        UNDEFINED_PROFILE: "Subjects whose profile was undefined were excluded",
        NO_COMMON_VISIT: "Subjects with no visit in common with any cluster were left unassigned",
        MISSING_COVARIATE: "Subjects who lacked a covariate were excluded",
    }
    outlier_rule = "Grossly outlying values were treated as missing"
    if result.data is None:  # the rules are saved, but not the counts
        sentences = [f"{reasons[TOO_FEW_VISITS]}."] if min_visits > 1 else []
        if result.options.missing_covariates == "drop":
            sentences.append(f"{reasons[MISSING_COVARIATE]}.")
        if layout.wild_cell_detector is not None:
            sentences.append(f"{outlier_rule}.")
    else:
        codes = result.dataset["reason"].sel(k=result.k).values
        counts = {text: int((codes == code).sum()) for code, text in reasons.items()}
        counts[outlier_rule] = len(result.wild_cells)
        if result.options.profile:
            profiles = preprocess_trajectories(result.data, result.options)
            n_undefined = (result.data.notnull() & profiles.isnull()).sum(["time", "variable"])
            text = "Values whose profile was undefined were treated as missing"
            counts[text] = int(n_undefined.values[codes == 0].sum())
        if (weights := result.options.weights) is not None:
            text = "Subjects of weight 0 were classified, but excluded from estimation"
            counts[text] = int((result.data[weights] == 0).sum())
        sentences = [f"{text} (n = {count:,})." for text, count in counts.items() if count]
    for solution in filter(None, (result, result.descriptive)):
        if count := int(result.dataset["set_aside"].sel(k=solution.k)):
            sentences.append(
                f"At k = {solution.k}, subjects who would have formed a cluster of one or two were "
                f"excluded from estimation and assigned to the nearest centre (n = {count:,})."
            )
    for name, family in result.latent_families.items():
        if isinstance(family, PoissonFamily) and family.min_exposure:
            sentences.append(
                f"Counts of {name} with an exposure of {family.min_exposure:g} or less were "
                "treated as missing."
            )
    return sentences


def _describe_missing_values(result: Result, has_exclusions: bool, is_pooled: bool) -> str:
    sentences = []
    if result.data is not None:
        codes = result.dataset["reason"].sel(k=result.k).values
        if count := int((codes == NO_VALUES).sum()):
            text = "Subjects with no observed value were left unassigned"
            sentences.append(f"{text} (n = {count:,}).")
    # Some saved results have no record, and a model saved without subjects may withhold values.
    if STEPS_ATTR in result.dataset.attrs and not (has_imputed_values(result) or is_pooled):
        if result.data is None or has_exclusions:
            sentences.append("No value was imputed.")
        else:
            sentences.append("All observed values were used and none was imputed.")
    if result.specification is None:
        sentences.append("Distances and centres were computed from the available values.")
    else:
        condition = ", given the cluster" if result.options.event else ""
        values = "remaining missing values" if has_imputed_values(result) else "missing values"
        sentences.append(f"Any {values} were assumed to be missing at random{condition}.")
    return join_sentences(*sentences)
