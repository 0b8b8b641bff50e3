"""The result of a clustering, whatever the method."""

from collections.abc import Hashable, Iterable, Mapping
from copy import copy
from dataclasses import fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from longclust.data.blocks import Study
from longclust.data.construction import create_dataset
from longclust.errors import InputError, format_list
from longclust.models.assignment import FuzzyAssignment
from longclust.models.clusters import MixtureFit
from longclust.results.assignment import REASONS, compute_assignment_table, encode_trajectories
from longclust.results.lazy_rows import LAZY_ARRAYS, replace_row
from longclust.results.model_result import ModelResult
from longclust.results.notes import describe_degrees
from longclust.results.projections import project_between_neighbours, project_onto_continuum
from longclust.results.summary import summarize
from longclust.search.options import BY_VARIABLE, USER_SUPPLIED


class Result(ModelResult):
    """Clusters for every k that was tried, showing one of them.

    Attributes
    ----------
    k : int
        The number of clusters shown: the recommended one, unless `select` chose another.
    recommended_k : int
    descriptive_k : int or None
        If there is no evidence of distinct groups, the split that best describes the subjects.
    finding : {"groups", "one", "unclear"}
        Distinct groups, one population, or no clear number. It is "unclear" if that was not
        tested, as when a distance criterion chose k.
    dataset : Dataset
        Labels, means, criteria and diagnostics for every k. Clusters are numbers here.
    data : DataArray or None
        The trajectories. A result saved without its subjects has none.
    options : Options
    notes : tuple of str
        Notes on the data and the choice of k. They name no subject.
    """

    @cached_property
    def probabilities(self) -> xr.DataArray:
        """By (subject, cluster). K-means assumes equal shares; a mixture's are calibrated."""
        return self._assign_subjects(self._require_data())["probabilities"]

    @cached_property
    def separation(self) -> pd.DataFrame:
        """The members of neighbouring clusters, projected onto the line between them.

        ``position`` is 0 at the ``cluster``'s centre and 1 at its ``neighbour``'s, and NaN for a
        subject who was not observed where they differ. ``axis`` is "spread" if they differ in
        variance. Above 50,000 subjects the rows are a sample.
        """
        ids, model = self._require_data().get_index("subject"), self.models[self.k]
        return project_between_neighbours(
            model, self.build_study(), ids, self._build_cluster_index()
        )

    @cached_property
    def positions(self) -> xr.DataArray | None:
        """Each subject's position along its cluster's continuum, in SDs; None if there is none."""
        return self._compute_positions(self._require_data())

    def _compute_positions(self, data: xr.DataArray) -> xr.DataArray | None:
        model, layout = self.models[self.k], self.models[self.k].layout
        chunks = encode_trajectories(
            data, self.options, layout.encoder, layout.wild_cell_detector, new=True
        )
        if (positions := project_onto_continuum(model, Study(layout, chunks))) is None:
            return None
        return xr.DataArray(
            positions, {"subject": data.get_index("subject")}, "subject", "position"
        )

    def reorder(self, order: Iterable[Hashable]) -> Result:
        """The same result, with the clusters of the k shown in this order.

        Clusters that have only numbers are numbered afresh from 0; names move with their clusters.
        """
        order, k = list(order), self.k
        if len(order) != k or set(order) != set(self.names):
            raise InputError(
                f"Give each of the clusters {format_list(self.names, 30)} exactly once."
            )
        permutation = np.array([self.names.index(name) for name in order])
        model = self.models[k]
        lazy = {name: self.dataset[name].variable for name in LAZY_ARRAYS if name in self.dataset}
        dataset = self.dataset.drop_vars(lazy).compute().copy(deep=True)
        row = dataset.get_index("k").get_loc(k)
        for array in dataset.data_vars.values():
            if "cluster" in array.dims:
                array.values[row, :k] = array.values[row, permutation]
        for name, variable in lazy.items():
            dataset[name] = replace_row(variable, row, variable, row, permutation)
        if "labels" in dataset:
            labels = dataset["labels"].values[row]
            labels[:] = np.append(np.argsort(permutation), -1)[labels]
        models, uncertainties = copy(self.models), dict(self.parameter_covariances)
        models[k] = model.take_clusters(permutation)  # type: ignore[index]
        if k in uncertainties and isinstance(model, MixtureFit):
            uncertainties[k] = uncertainties[k].permute_clusters(model.mixture, permutation)
        renamed = (
            {**self.cluster_names, k: tuple(order)}
            if k in self.cluster_names
            else self.cluster_names
        )
        old_notes, new_notes = (describe_degrees(fit, self.options) for fit in (model, models[k]))
        return replace(
            self,
            dataset=dataset,
            models=models,
            notes=tuple(new_notes[0] if note in old_notes else note for note in self.notes),
            parameter_covariances=uncertainties,
            cluster_names=renamed,
        )

    def rename(self, names: Mapping[Any, Hashable]) -> Result:
        """The same result, with clusters of the k shown called by other names or numbers."""
        names = dict(names)
        if unknown := [name for name in names if name not in self.names]:
            raise InputError(
                f"There is no cluster {format_list(unknown)}, only {format_list(self.names, 30)}."
            )
        new_names = tuple(_normalize_cluster_name(names.get(name, name)) for name in self.names)
        if len({str(name) for name in new_names} - {"-1"}) < self.k:
            raise InputError("Each cluster needs a name of its own, and -1 means unassigned.")
        return replace(self, cluster_names={**self.cluster_names, self.k: new_names})

    def predict(self, new: Any) -> xr.Dataset:
        """Assign new subjects, who may lack some visits, by the stored scaling and covariance.

        Variables, named visits, categories and covariates are matched to the model's by label. A
        subject with a value or category that the fit never saw is unassigned.

        Returns ``labels``, ``probabilities``, ``atypical`` and ``reason`` (an index into
        ``attrs["reasons"]``), and ``descriptive_cluster`` if there is a descriptive split.
        """
        data = self._match_new_data(new)
        assigned = self._assign_subjects(data)
        if split := self.descriptive:
            assigned["descriptive_cluster"] = split._assign_subjects(data)["labels"]
        return assigned

    def to_dataframe(self, new: Any = None) -> pd.DataFrame:
        """A row for every subject, indexed by id; or for every subject of `new`, as predicted."""
        data = self._require_data() if new is None else self._match_new_data(new)
        assigned = self._assign_subjects(data).compute()
        columns = {"cluster": (self.labels if new is None else assigned["labels"]).values}
        by_prefix = {"": assigned}
        if split := self.descriptive:
            by_prefix["descriptive_"] = split._assign_subjects(data).compute()
            columns["descriptive_cluster"] = by_prefix["descriptive_"]["labels"].values
        for prefix, assignment in by_prefix.items():
            for name in assignment.get_index("cluster"):
                column = assignment["probabilities"].sel(cluster=name).values
                columns[f"{prefix}{self.membership_name}_{name}"] = column
        if self.groups is not None:
            probabilities = assigned["probabilities"].values
            for name, groups in self.groups.items():
                marginals = probabilities @ np.eye(groups.max() + 1)[groups]
                columns[str(name)] = np.where(
                    np.isnan(marginals[:, 0]), -1, marginals.argmax(axis=1)
                )
                for group, column in enumerate(marginals.T):
                    columns[f"{name}_probability_{group}"] = column
        if (positions := self._compute_positions(data)) is not None:
            columns["position"] = positions.values
        columns["atypical"] = assigned["atypical"].values
        columns["reason"] = np.array(REASONS, object)[assigned["reason"].values]
        name = self.dataset.attrs["subject_name"]
        index = assigned.get_index("subject").rename(f"{name}_id" if name in columns else name)
        return pd.DataFrame(columns, index)

    def get_arguments(self) -> dict[str, Any]:
        """Arguments of `cluster` that name the model shown, with nothing left to "auto".

        Starting centres and a fitted correlation are not included: pass the objects again.
        """
        model, options = self.models[self.k], self.options
        arguments = {
            field.name: value
            for field in fields(options)
            if (value := getattr(options, field.name)) not in (field.default, USER_SUPPLIED)
            and field.name not in ("criterion", "criteria", *BY_VARIABLE, "df", "continuum")
        }
        arguments |= {"k": options.get_argument("group_counts") or self.k, "method": self.method}
        # Euclidean K-means
        if not isinstance(model, MixtureFit) or (model.member_model and not model.is_soft):
            return arguments | {
                "correlation": None,
                "screen": model.layout.wild_cell_detector is not None,
            }
        variables = [str(name) for name in self.families]
        arguments |= model.mixture.trajectory.specification.get_arguments(variables)
        if options.knots and arguments["means"] == "free":  # a knot at every visit
            arguments["means"] = options.means
        if isinstance(continuum := arguments["continuum"], list):
            arguments["continuum"] = [
                continuum[j] for j in np.argsort(-self.sizes.values, stable=True)
            ]
        if isinstance(model.assignment, FuzzyAssignment):
            arguments["m"] = model.assignment.fuzzifier
        is_screened = (
            options.screens_exposure
            if options.exposure
            else model.layout.wild_cell_detector is not None
        )
        return arguments | {"screen": is_screened}

    def summary(self) -> str:
        """The finding, the clusters and the criteria, as text."""
        return summarize(self)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        # The page is built a layer above, so it is reached through the public name.
        import longclust

        return str(longclust.report(self, compact=True))

    def _assign_subjects(self, data: xr.DataArray) -> xr.Dataset:
        rows = compute_assignment_table(self.models[self.k], data, self.options)
        attrs = {"kind": self.membership_name}
        assigned = create_dataset(
            {
                "labels": ("subject", rows[:, 0].astype(np.int64)),
                "probabilities": (("subject", "cluster"), rows[:, 3:], attrs),
                "atypical": ("subject", rows[:, 1] > 0),
                "reason": ("subject", rows[:, 2].astype(np.int8)),
            },
            {"subject": data.get_index("subject"), "cluster": self._build_cluster_index()},
            {"reasons": list(REASONS)},
        )
        if self.k in self.cluster_names:
            assigned["labels"] = self._map_labels_to_names(assigned["labels"])
        return assigned


def _normalize_cluster_name(name: Any) -> Hashable:
    """Convert `name` to an int or a str, which can be saved."""
    return int(name) if isinstance(name, int | np.integer) else str(name)
