"""Disclosure control: remove a result's subjects, and the means that would disclose their values.

A mean over one or two subjects discloses their values. So does the difference between two means
whose subjects differ by one or two, as the clusters of different k often do.
"""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from longclust.analysis.agreement import count_label_pairs, match_clusters
from longclust.analysis.estimates import SamplingDesign, compute_effective_size
from longclust.analysis.groups import MatchedClassifier
from longclust.analysis.refit import get_cluster_indices, refit_result
from longclust.analysis.survival.api import survival
from longclust.analysis.survival.result import Survival
from longclust.errors import InputError, format_list
from longclust.inference.parameter_covariance import estimate_parameter_covariance
from longclust.io.saved.cell_suppression import (
    MIN_SUBJECTS,
    apply_suppression,
    check_design_disclosure,
    check_effect_disclosure,
    count_effective_members,
    find_suppression,
    get_group_table,
    round_nodes,
)
from longclust.messages import select_wording
from longclust.models.clusters import ClusterModel, MixtureFit
from longclust.models.glmm.families import TransformedFamily
from longclust.results.dataset import uses_delta_method
from longclust.results.model_result import MAX_TABLE_PARAMETERS
from longclust.results.result import Result
from longclust.search.options import USER_SUPPLIED, Options

MAX_REFITS = 5
MIN_AGREEMENT = 0.8  # of a refit with the result, for its clusters to keep their names
# The only arrays by time that are saved. Their difference from the observed means would disclose
# the values of subjects who dropped out.
SHARED_BY_TIME = ("means", "standard_errors", "profile_means", "profile_standard_errors", "counts")
SHARED_ATTRS = (
    *("subject_name", "time_name", "axis_labels", "n_subjects", "n_sampling_units"),
    *("read_with", "columns", "categories", "bounds", "preparation_steps", "disclosure_notes"),
)


@dataclass(frozen=True, eq=False)
class PartialModelMapping(Mapping[int, ClusterModel]):
    """A mapping over all fitted `ks` that holds the models of only some."""

    ks: tuple[int, ...]
    models: dict[int, ClusterModel]

    def __getitem__(self, k: int) -> ClusterModel:
        if k in self.ks and k not in self.models:
            advice = select_wording(
                python=f"Save one with k = {k} selected",
                command_line=f"Use result.nc, or cluster with -k {k}",
            )
            raise InputError(
                f"A model saved without its subjects holds only k = {format_list(self.models)}, as "
                f"comparing several could reveal a subject. {advice}."
            )
        return self.models[k]

    def __setitem__(self, k: int, model: ClusterModel) -> None:
        self.models[k] = model

    def __copy__(self) -> PartialModelMapping:
        return PartialModelMapping(self.ks, dict(self.models))

    def __contains__(self, k: object) -> bool:
        return k in self.ks

    def __iter__(self) -> Iterator[int]:
        return iter(self.ks)

    def __len__(self) -> int:
        return len(self.ks)


def remove_subjects(result: Result | Survival) -> Result | Survival:
    """Keep only the model of the selected k and its descriptive split, or the risk model."""
    if isinstance(result, Survival):
        return result if result.subjects is None else _extract_risk_model(result)
    return result if result.data is None else _extract_model(_apply_disclosure_control(result))


def get_disclosure_notes(result: Result) -> list[str]:
    """The notes on what disclosure control removed from a model-only result."""
    if notes := result.dataset.attrs.get("disclosure_notes"):
        return notes.splitlines()
    # Files from releases up to 0.3.0 lack the attribute. They are frozen, so matching text is safe.
    return [note for note in result.notes if "withheld" in note]


def _apply_disclosure_control(result: Result) -> Result:
    """`result` if it discloses no subject, or else a refit without the disclosive values."""
    if result.descriptive:
        try:
            return _refit_until_nondisclosive(result)
        except InputError:
            note = "The descriptive split is withheld: it depends on one or two subjects."
            result = replace(_add_disclosure_note(result, note), descriptive_k=None)
    return _refit_until_nondisclosive(result)


def _refit_until_nondisclosive(result: Result) -> Result:
    refitted, options = result, _round_transform_nodes(result)
    for _ in range(MAX_REFITS):
        partition = refitted.descriptive or refitted
        if problem := _describe_small_group(partition):
            if refitted is not result:
                break
            raise InputError(problem)
        check_effect_disclosure(partition)
        assert partition.data is not None
        suppression = find_suppression(partition)
        if suppression is None and refitted is not result:
            return _match_clusters(result, refitted)
        if suppression is None and options is result.options:
            return result
        if result.options.correlation == USER_SUPPLIED:
            raise InputError(
                "The given correlation may depend on values that a shared model must exclude. "
                "Cluster with the structure's name instead, so that it can be fitted without them."
            )
        try:
            data = partition.data
            if suppression is not None:
                data = apply_suppression(data, suppression)
            refitted = _refit_like(result, data, options)
        except InputError as error:
            raise InputError(
                f"The refit without the values that disclose one or two subjects failed. {error}"
            ) from None
    raise InputError(
        f"At k = {result.k} the clusters depend on values that only one or two subjects have. To "
        "share a model, select a smaller k."
    )


def _describe_small_group(result: Result) -> str:
    """An error message if some parameter belongs to under MIN_SUBJECTS subjects, or else ""."""
    options, is_dual = result.options, result.groups is not None
    alternative = ", or trim the weights" if options.weights else ""
    for name, groups in zip(result.families, get_group_table(result).T, strict=True):
        if (count := count_effective_members(result, groups).min()) >= MIN_SUBJECTS:
            continue
        size = _describe_count(count, result)
        if is_dual:
            return (
                f"A group of {name} has {size}, and its mean would disclose their values. To "
                f"share a model, fit fewer groups of {name}{alternative}."
            )
        return (
            f"At k = {result.k} a cluster has {size}, and its mean would disclose their values. To "
            f"share a model, select a k whose clusters all have three or more{alternative}."
        )
    if is_dual and (options.predictors or options.event):
        counts = count_effective_members(result, np.arange(result.k))
        if (count := counts[counts > 0].min()) < MIN_SUBJECTS:
            return (
                f"A combination of groups has {_describe_count(count, result)}, and its own "
                "membership coefficients or hazard would disclose their predictors or events. To "
                f"share a model, fit fewer groups{alternative}."
            )
    return ""


def _refit_like(result: Result, data: xr.DataArray, options: Options) -> Result:
    refitted = refit_result(result, data, options, list(result.models))
    return replace(refitted.select(result.k), descriptive_k=result.descriptive_k)


def _round_transform_nodes(result: Result) -> Options:
    """The options, with rounded nodes if those taken from the data are single subjects' values."""
    assert result.data is not None
    options, rounded_nodes, has_changed = result.options, {}, False
    for name, family in result.latent_families.items():
        if isinstance(family, TransformedFamily):
            nodes = family.nodes
            if not isinstance(options.get_value("transform_nodes", str(name)), tuple):
                nodes = round_nodes(nodes, result.data.sel(variable=name).values)
            rounded_nodes[str(name)] = nodes
            has_changed |= nodes != family.nodes
    return replace(options, transform_nodes=(*rounded_nodes.items(),)) if has_changed else options


def _describe_count(count: float, result: Result) -> str:
    if (weights := result.options.weights) is None:
        return f"{count:.0f} subject(s)"
    return f"{np.floor(count * 10) / 10:.1f} effective subject(s) when weighted by {weights}"


def _count_fitted_values(result: Result) -> int:
    assert result.data is not None
    return int(result.data[get_cluster_indices(result) >= 0].count())


def _match_clusters(result: Result, refitted: Result) -> Result:
    """Give `refitted` the cluster order and names of `result`, and a note on what was removed."""
    assert refitted.data is not None
    original = result.descriptive or result
    matched = refitted.descriptive or refitted
    order, matched_share = _find_cluster_order(original, matched)
    if matched_share < MIN_AGREEMENT:
        raise InputError(
            "Some values would disclose one or two subjects, and without them the clusters of "
            f"k = {original.k} are not the same. Select a smaller k."
        )
    matched = matched.reorder([matched.names[j] for j in order])
    dataset = matched.dataset.assign_attrs(result.dataset.attrs, n_subjects=len(refitted.data))
    renamed = {k: names for k, names in result.cluster_names.items() if k in (result.k, original.k)}
    n_withheld = _count_fitted_values(result) - _count_fitted_values(refitted)
    note = (
        f"{n_withheld:,} value(s) are withheld: outliers, or "
        "those at times when only one or two of a cluster were observed. The saved model is "
        "fitted without them, so its predictions differ from the full result's."
    )
    if not n_withheld:
        note = (
            "The exact nodes of the transformation are withheld, since they are subjects' values. "
            "The saved model has rounded ones, so its predictions differ from the full result's. "
            f"Its log-likelihood differs by {refitted.log_likelihood - result.log_likelihood:+.1f}."
        )
    matched = replace(matched, k=result.k, dataset=dataset, cluster_names=renamed)
    return _add_disclosure_note(matched, note)


def _find_cluster_order(original: Result, refitted: Result) -> tuple[list[int], float]:
    """Each original cluster's index in `refitted`, and the share of subjects who keep theirs.

    Each variable's groups are matched, so that an empty combination of a dual model is matched too.
    """
    assert original.data is not None and refitted.data is not None
    rows = original.data.get_index("subject").get_indexer(refitted.data.get_index("subject"))
    labels = get_cluster_indices(original)[rows], get_cluster_indices(refitted)
    counts = count_label_pairs(*labels, (original.k, original.k))
    old_table, new_table = get_group_table(original), get_group_table(refitted)
    columns = []
    for old_groups, new_groups in zip(old_table.T, new_table.T, strict=True):
        identity = np.eye(old_groups.max() + 1)
        _, matches = match_clusters(identity[old_groups].T @ counts @ identity[new_groups])
        columns.append(matches[old_groups])
    order = [new_table.tolist().index(groups) for groups in np.transpose(columns).tolist()]
    return order, float(counts[:, order].trace() / counts.sum())


def _add_disclosure_note(result: Result, note: str) -> Result:
    warnings.warn(note, stacklevel=6)
    notes = [*result.dataset.attrs.get("disclosure_notes", "").splitlines(), note]
    dataset = result.dataset.assign_attrs(disclosure_notes="\n".join(notes))
    return replace(result, dataset=dataset, notes=(*result.notes, note))


def _extract_model(result: Result) -> Result:
    """Copy the fields that may be shared. A new field of `Result` is excluded until listed here."""
    assert result.data is not None
    ks = [result.k, result.descriptive.k] if result.descriptive else [result.k]
    reading_notes = result.data.attrs["notes"].splitlines()
    notes = [note for note in result.notes if note not in reading_notes]
    notes.append(f"This file holds no subjects, and the means of k = {format_list(ks)} only.")
    covariances = {k: value for k, value in result.parameter_covariances.items() if k in ks}
    models, fit = {k: result.models[k] for k in ks}, result.models[result.k]
    if result.groups is not None and isinstance(fit, MixtureFit):
        models[result.k] = _remove_member_means(fit)
    if isinstance(fit, MixtureFit) and fit.is_soft and fit.n_parameters <= MAX_TABLE_PARAMETERS:
        is_table_shown = result.options.is_fully_specified or uses_delta_method(fit)
        if is_table_shown and result.k not in covariances:
            covariances[result.k] = estimate_parameter_covariance(fit, result.build_study())
    return Result(
        k=result.k,
        recommended_k=result.recommended_k,
        descriptive_k=ks[1] if len(ks) > 1 else None,
        dataset=_build_shared_dataset(result, ks),
        data=None,
        models=PartialModelMapping(tuple(result.models), models),
        options=result.options,
        notes=tuple(notes),
        cluster_names=result.cluster_names,
        finding=result.finding,
        basis=result.basis,
        tests_separation=result.tests_separation,
        parameter_covariances=covariances,
    )


def _remove_member_means(fit: MixtureFit) -> MixtureFit:
    """Set to 0 the members' means, which in a dual model are by combination and not by group."""
    means = fit.metric.means
    means = replace(means, coefficients=np.zeros_like(means.coefficients))
    return replace(fit, member_model=replace(fit.metric, means=means))


def _build_shared_dataset(result: Result, ks: list[int]) -> xr.Dataset:
    """The arrays by k, cluster or criterion, and the means of `ks`. The others are masked."""
    assert result.data is not None
    dataset = result.dataset
    weights = SamplingDesign.from_data(result.data, result.options).weights
    counts = [
        [compute_effective_size(weights[labels == j]) for j in dataset["cluster"].values]
        for labels in dataset["labels"].values
    ]
    has_min_subjects = dataset["sizes"].copy(data=np.array(counts) >= MIN_SUBJECTS)
    arrays: dict[Any, xr.DataArray] = {}
    for name, array in dataset.data_vars.items():
        fill_value = np.nan if array.dtype.kind == "f" else 0
        if set(array.dims) <= {"k", "cluster", "criterion"}:
            is_by_cluster = "cluster" in array.dims and name not in ("sizes", "shares")
            arrays[name] = array.where(has_min_subjects, fill_value) if is_by_cluster else array
        elif set(array.dims) == {"k", "cluster", "time", "variable"}:
            shared_ks = ks if name in SHARED_BY_TIME else []
            is_shared = dataset["k"].isin(shared_ks)
            if name == "counts":  # those of a dual model's small combination show who missed visits
                is_shared = is_shared & has_min_subjects
            arrays[name] = array.where(is_shared, fill_value)
    attrs = {name: dataset.attrs[name] for name in SHARED_ATTRS if name in dataset.attrs}
    return xr.Dataset(arrays).drop_attrs().assign_attrs(attrs, notes="")


def _extract_risk_model(analysis: Survival) -> Survival:
    """Keep the hazard ratios and the risk model. The curves step at individual event times."""
    assert analysis.subjects is not None and analysis.result.data is not None
    data_at_risk = analysis.result.data.sel(subject=analysis.subjects.index.to_numpy())
    check_design_disclosure(analysis.design, data_at_risk, analysis.result.options)
    weights = SamplingDesign.from_data(data_at_risk, analysis.result.options).weights
    for name in analysis.names:
        count = float(compute_effective_size(weights[analysis.subjects["cluster"] == name]))
        if 0 < count < MIN_SUBJECTS:
            raise InputError(
                f"Cluster {name} has {_describe_count(count, analysis.result)} at risk, and its "
                "hazard ratio would disclose their events. To share the model, select a smaller k "
                "or an earlier landmark."
            )
    shareable = _apply_disclosure_control(analysis.result)
    if shareable is not analysis.result:
        order = [shareable.names[j] for j in analysis.classifier.component_indices]
        shareable = shareable.reorder(order)
        renamed_result = replace(shareable, cluster_names={shareable.k: analysis.names})
        event = None if analysis.method == "joint" else analysis.event
        reference = analysis.hazard_ratios["against"][0]
        analysis = survival(
            renamed_result,
            event,
            analysis.landmark,
            reference=reference,
            event_names=analysis.event_names,
            missing_covariates=analysis.missing_covariates,
        )
        analysis = replace(analysis, notes=(*analysis.notes, shareable.notes[-1]))
    result = analysis.result
    if analysis.corrected and (covariance := analysis.classifier.parameter_covariance):
        result = replace(result, parameter_covariances={result.k: covariance})
    model = _extract_model(result)
    classifier = MatchedClassifier(model, analysis.classifier.component_indices)
    notes = (*analysis.notes, "This file holds no subjects, and so no curves.")
    no_curves = analysis.curves[:0]
    return replace(
        analysis, curves=no_curves, subjects=None, dropped=None, classifier=classifier, notes=notes
    )
