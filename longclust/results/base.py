"""The fields and basic properties of a result, for every method."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from longclust.correlation.fit import CorrelationFit, convert_times_to_index
from longclust.data.array import get_numeric_times, has_irregular_times
from longclust.data.schema import Schema
from longclust.errors import InputError, format_list
from longclust.inference.parameter_covariance import ParameterCovariance
from longclust.messages import format_option
from longclust.models.clusters import ClusterModel, MixtureFit
from longclust.models.glmm.families import Family
from longclust.models.glmm.outcome import GLMMOutcome
from longclust.models.specification import ModelSpec
from longclust.results.assignment import REASONS
from longclust.search.options import Options


@dataclass(frozen=True, eq=False, repr=False)
class BaseResult:
    """The base of `Result`, with everything that the summary reads."""

    k: int
    recommended_k: int
    descriptive_k: int | None
    dataset: xr.Dataset
    data: xr.DataArray | None
    models: Mapping[int, ClusterModel]
    options: Options
    notes: tuple[str, ...] = ()
    cluster_names: Mapping[int, tuple[Hashable, ...]] = field(default_factory=dict)
    finding: str = "unclear"
    # By k, if already computed.
    parameter_covariances: Mapping[int, ParameterCovariance] = field(default_factory=dict)
    basis: str = ""  # as in `Recommendation`; empty if it was not recorded
    notes_by_k: Mapping[int, tuple[str, ...]] = field(default_factory=dict)  # by k, on its model
    tests_separation: bool = True  # False if BIC alone chose k

    @property
    def names(self) -> tuple[Hashable, ...]:
        """The cluster names in display order: their numbers, unless renamed."""
        return self.cluster_names.get(self.k, tuple(range(self.k)))

    @property
    def membership_name(self) -> str:
        """Fuzzy methods give memberships, which are not probabilities."""
        return "membership" if "fuzzy" in self.options.method else "probability"

    @property
    def labels(self) -> xr.DataArray:
        """Each subject's cluster, or -1 if it is unassigned."""
        return self._map_labels_to_names(self._get_subject_array("labels"))

    @property
    def atypical(self) -> xr.DataArray:
        """Whether a subject is far from every cluster, or has a wild cell."""
        return self._get_subject_array("atypical")

    @property
    def wild_cells(self) -> pd.DataFrame:
        """Outlying values that the fit treated as missing, with their expected values."""
        data, detector = self._require_data(), self.models[self.k].layout.wild_cell_detector
        if detector is None:
            return pd.DataFrame(columns=["subject", "time", "variable", "value", "expected"])
        data = data[self.atypical.values].compute()
        is_irregular = has_irregular_times(data)
        values, times = data.values, get_numeric_times(data) if is_irregular else None
        subject, visit, variable = cells = np.nonzero(detector.detect_wild_cells(values, times))
        time_labels = data["observed_at" if is_irregular else "time"].values
        columns = {
            "subject": data["subject"].values[subject],
            "time": time_labels[subject, visit] if is_irregular else time_labels[visit],
            "variable": data["variable"].values[variable],
            "value": values[cells],
            "expected": (values - detector.compute_residuals(values, times))[cells],
        }
        return pd.DataFrame(columns)

    @property
    def unassigned(self) -> pd.Series:
        """The reason, for each subject that has no cluster."""
        codes = self._get_subject_array("reason").to_series()
        return codes[codes > 0].map(dict(enumerate(REASONS))).astype(str).rename("reason")

    @property
    def sizes(self) -> xr.DataArray:
        return self.by_cluster("sizes")

    @property
    def means(self) -> xr.DataArray:
        """By (cluster, time, variable), in the user's units; NaN where a cluster has no data.

        They allow for dropout. Under a profile these are the averages of the raw values, and
        ``by_cluster("profile_means")`` has those that were clustered.
        """
        return self.by_cluster("means")

    def by_cluster(self, name: str) -> xr.DataArray:
        """One of the dataset's arrays, such as "observed_means" or "counts", for the k shown."""
        k_index = self.dataset.get_index("k").get_loc(self.k)
        array = self.dataset[name].isel(k=k_index, cluster=slice(self.k), drop=True)
        return array.copy().assign_coords(cluster=self._build_cluster_index())

    @property
    def criteria(self) -> pd.DataFrame:
        """A row for each k, and a column for each criterion. ``converged`` is 1 or 0.

        Sampling weights are scaled to mean 1 in every column.
        """
        table = pd.DataFrame(self.dataset["criteria"].to_pandas()).rename_axis(columns=None)
        if self.options.weights and "aic" in table:  # saved files may hold the unscaled value
            table["log_likelihood"] = table["n_parameters"] - table["aic"] / 2
        return table.astype(
            {
                name: int
                for name in ("n_parameters", "distinct_groups", "converged")
                if name in table
            }
        )

    @property
    def tabulates_mixtures(self) -> bool:
        """Whether the likelihoods in `criteria` are the mixtures', whatever made the clusters."""
        return "distinct_groups" in self.dataset.get_index("criterion")

    @property
    def has_jaccard(self) -> bool:
        """False for a file saved before the search was repeated on subsamples."""
        return "jaccard" in self.dataset

    @property
    def is_descriptive(self) -> bool:
        """Whether several clusters are shown although the evidence supports only one."""
        return self.k > 1 and (self.finding == "one" or self.recommended_k == 1)

    @property
    def empty_ks(self) -> list[int]:
        """The numbers of clusters at which a cluster has no subject of positive weight."""
        shares = self.dataset["shares"].values
        return [k for k, row in zip(self.models, shares, strict=True) if (row[:k] == 0).any()]

    @property
    def diagnostics(self) -> pd.DataFrame:
        """Size, classification and search diagnostics, with a row for each cluster of each k."""
        names = ["sizes", "shares", "mean_probability", "odds", "entropy"]
        table = self.dataset[[*names, "starts", "starts_at_best"]]
        table = table.assign(jaccard=self.dataset.get("jaccard", np.nan)).to_dataframe(
            ["k", "cluster"]
        )
        table = table.reset_index().query("cluster < k")
        table["cluster"] = [self.select(k).names[j] for k, j in table[["k", "cluster"]].to_numpy()]
        columns = {
            "sizes": "size",
            "shares": "share",
            "mean_probability": f"mean_{self.membership_name}",
            "odds": "odds_of_correct_classification",
        }
        return table.rename(columns=columns).set_index(["k", "cluster"])

    @property
    def correlation(self) -> CorrelationFit | None:
        """The covariance within clusters. Plain K-means and non-normal families have none."""
        fit = self.models[self.k]
        encoder = fit.layout.encoder
        is_adjusted = len(encoder.adjust) or len(encoder.adjust_by_cluster)
        if (
            not isinstance(fit, MixtureFit)
            or is_adjusted
            or not fit.mixture.trajectory.specification.has_observed_covariance
        ):
            return None
        outcome = fit.normal_outcome
        if (
            outcome is None
            or not outcome.covariance.is_separable
            or any(outcome.means.degrees)
            or outcome.layout.log_shift.any()
            or (fit.member_model and not fit.is_soft)
        ):
            outcome = fit.metric
        schema, n_assigned = replace(self.schema, layout=outcome.layout), int(self.sizes.sum())
        log_likelihood = self.log_likelihood / encoder.mean_weight  # on the scale of its BIC
        return CorrelationFit(outcome, schema, log_likelihood, fit.n_parameters, n_assigned)

    @cached_property
    def schema(self) -> Schema:
        """The labels that new data are matched to."""
        layout, times = self.models[self.k].layout, self.dataset.get_index("time")
        if layout.has_irregular_times:
            times = convert_times_to_index(layout.times, times.dtype.kind)
        return Schema.from_data(self.dataset, layout, times)

    @property
    def method(self) -> str:
        """The method of the clusters shown: "mixture", "kmeans", "fuzzy" or "kernel_fuzzy"."""
        fit = self.models[self.k]
        if isinstance(fit, MixtureFit) and fit.is_soft:
            return "mixture"
        return self.options.method if "fuzzy" in self.options.method else "kmeans"

    @property
    def specification(self) -> ModelSpec | None:
        """The model shown in plain values, for describing it. Plain K-means has none."""
        fit = self.models[self.k]
        return fit.mixture.trajectory.specification if isinstance(fit, MixtureFit) else None

    @cached_property
    def groups(self) -> pd.DataFrame | None:
        """Of a dual model: by cluster, its group of each variable, in columns ``<name>_group``."""
        if not (self.options.group_counts and self.specification):
            return None
        columns = [f"{name}_group" for name in self.families]
        return pd.DataFrame(self.specification.groups, self._build_cluster_index(), columns)

    @property
    def families(self) -> dict[Hashable, str]:
        """The family of each variable."""
        by_index = self.models[self.k].families
        return {name: by_index[v] for v, name in enumerate(self.dataset.get_index("variable"))}

    @property
    def latent_families(self) -> dict[Hashable, Family]:
        """Each variable's fitted family, if the model shown is a mixed model."""
        fit = self.models[self.k]
        if isinstance(fit, MixtureFit) and isinstance(model := fit.mixture.trajectory, GLMMOutcome):
            return dict(zip(self.families, model.spec.families, strict=True))
        return {}

    @property
    def log_likelihood(self) -> float:
        """Of the model shown, with all constants. K-means is taken as a mixture, at its centres.

        Sampling weights are used as given. `criteria` has the value for weights of mean 1.
        """
        return float(self.dataset["log_likelihood"].sel(k=self.k))

    @property
    def converged(self) -> bool:
        return bool(self.models[self.k].converged)

    @property
    def descriptive(self) -> Self | None:
        """The split to describe subjects by, when one cluster is recommended and shown."""
        return self.select(self.descriptive_k) if self.k == 1 and self.descriptive_k else None

    def select(self, k: int) -> Self:
        """The same result, showing another k."""
        if k not in list(self.models):
            fitted_ks = format_list(self.models, 30)
            raise InputError(f"{format_option('k', k)} was not fitted. Choose from {fitted_ks}.")
        outdated_notes = self.notes_by_k.get(self.k, ())
        notes = [note for note in self.notes if note not in outdated_notes]
        return replace(self, k=int(k), notes=(*notes, *self.notes_by_k.get(k, ())))

    def _require_data(self) -> xr.DataArray:
        if self.data is None:
            raise InputError(
                "This result was saved without its subjects. It can predict for new ones; for "
                "the original subjects, load a file that was saved with them."
            )
        return self.data

    def _get_subject_array(self, name: str) -> xr.DataArray:
        coords = {
            key: c for key, c in self._require_data().coords.items() if c.dims == ("subject",)
        }
        values = self.dataset[name].sel(k=self.k).values
        dtype = np.int64 if name == "labels" else values.dtype
        return xr.DataArray(values.astype(dtype), coords, "subject", name=name)

    def _build_cluster_index(self) -> pd.Index:
        are_integers = all(isinstance(name, int) for name in self.names)
        return pd.Index(self.names, dtype=int if are_integers else object, name="cluster")

    def _map_labels_to_names(self, codes: xr.DataArray) -> xr.DataArray:
        if self.k not in self.cluster_names:
            return codes
        lookup = np.append(self._build_cluster_index().to_numpy(), -1)
        return xr.apply_ufunc(lookup.take, codes, dask="parallelized", output_dtypes=[lookup.dtype])
