"""`ModelSpec`, and the values that each of its options can take."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from longclust._kernels.gaussian.structures import STRUCTURES, VARIANCE_MODELS
from longclust.models.covariance import CovarianceStructure

type Bounds = tuple[float | None, float | None]

# The correlations of a latent curve. The last four exist only in the GLMM backend.
LATENT_CORRELATIONS = (
    *("independence", "exchangeable", "growth", "quadratic_growth"),
    *("exponential", "intercept_serial", "growth_serial", "skewed_intercept", "shared_intercept"),
    "piecewise_growth",
)
CHOICES: dict[str, tuple[str, ...]] = {
    "family": (
        "normal",
        "binary",
        "ordinal",
        "censored",
        "poisson",
        "negative_binomial",
        "zip",
        "beta",
    ),
    "link": ("logit", "probit"),
    "means": ("free", "smooth", "smooth_by_cluster", "spline", "polynomial", "piecewise"),
    "correlation": tuple(dict.fromkeys([*STRUCTURES, *LATENT_CORRELATIONS])),
    "variance": VARIANCE_MODELS,
    "residual_variance": VARIANCE_MODELS,
    "random_covariance": ("shared", "diagonal", "by_cluster"),
    "transform": ("beta", "spline"),
    "between_variables": ("separable", "independent", "spherical", "components", "random_effects"),
    "errors": ("normal", "t", "t_noise"),
    "scales": ("equal", "free", "random_effects", "dispersion", "separate"),
}


@dataclass(frozen=True)
class ModelSpec:
    """A model of the trajectories with nothing left to choose. `cluster` documents the values.

    A field that may differ by variable has one entry for all variables, or one for each.
    """

    families: tuple[str, ...]
    means: str
    term_counts: tuple[int, ...]  # by cluster: the terms of its own mean
    structures: tuple[CovarianceStructure, ...]
    between_variables: str = "separable"
    residual_variances: tuple[str, ...] = ("constant",)
    errors: tuple[str, ...] = ("normal",)
    scales: str = "equal"
    log_shifts: tuple[float | str, ...] = (0.0,)  # in the variable's units, or "estimate"
    continuum_degrees: tuple[int, ...] = (0,)  # by cluster
    has_noise_floor: bool = False
    link: str | None = None
    bounds: tuple[Bounds | None, ...] = (None,)
    rounding: tuple[float, ...] = (0.0,)
    zero_degrees: tuple[int, ...] = (0,)
    knots: tuple[float, ...] = ()  # the inner ones, of piecewise or spline means
    variable_term_counts: tuple[tuple[int, ...], ...] = ()  # `term_counts`, if they are by variable
    random_covariance: str = "shared"
    transforms: tuple[str | None, ...] = (None,)
    transform_nodes: tuple[tuple[float, ...] | None, ...] = (None,)
    has_latent_process: bool = False
    groups: tuple[tuple[int, ...], ...] = ()  # by (cluster, variable), in a dual model
    error_df: float = field(default=np.inf, compare=False)  # an estimate, if the errors are "t"

    @property
    def terms(self) -> int:
        return max(self.term_counts)

    @property
    def degrees(self) -> tuple[int, ...]:
        """Of each cluster's polynomial mean; empty for other means."""
        return tuple(count - 1 for count in self.term_counts) if self.means == "polynomial" else ()

    @property
    def variable_degrees(self) -> list[tuple[int, ...]]:
        """`degrees` for all variables or for each. In a dual model they are by group."""
        table = np.array(self.variable_term_counts or [self.term_counts]) - 1
        if not self.groups or not self.variable_term_counts:
            return list(map(tuple, table.tolist()))
        first_clusters = (np.unique(x, return_index=True)[1] for x in np.transpose(self.groups))
        return [tuple(x[rows].tolist()) for x, rows in zip(table, first_clusters, strict=True)]

    @property
    def has_observed_covariance(self) -> bool:
        """Whether a structure of `estimate_correlation` can describe the values in a cluster."""
        is_extended = any(self.transforms) or self.has_latent_process or bool(self.groups)
        is_extended |= self.random_covariance != "shared"
        is_extended |= "by_time" in self.residual_variances and self.correlations != (
            "independence",
        )
        is_extended |= "piecewise_growth" in self.correlations
        return set(self.families) == {"normal"} and not is_extended

    @property
    def correlations(self) -> tuple[str, ...]:
        return tuple(structure.name for structure in self.structures)

    @property
    def variance(self) -> str:
        """How the variance, of the noise or of everything, changes with time."""
        changes = [x for x in self.residual_variances if x != "constant"]
        return changes[0] if changes else self.structures[0].variance

    @property
    def continuum(self) -> int:
        return max(self.continuum_degrees)

    @property
    def log_scale(self) -> bool:
        return any(self.log_shifts)

    def get_arguments(self, variables: list[str]) -> dict[str, Any]:
        """The arguments of `cluster` that name this model of `variables`."""

        def collapse_variables(values: Any) -> Any:
            is_uniform = all(value == values[0] for value in values)
            return values[0] if is_uniform else dict(zip(variables, values, strict=True))

        def collapse_clusters(values: tuple[int, ...]) -> int | list[int]:
            return values[0] if len(set(values)) == 1 else list(values)

        names, variances, ranks, factor_terms = zip(*self.structures, strict=True)
        arguments = {
            "family": collapse_variables(self.families),
            "means": self.means,
            "correlation": collapse_variables(names),
            "variance": collapse_variables(variances),
            "residual_variance": collapse_variables(self.residual_variances),
            "errors": collapse_variables(self.errors),
            "scales": self.scales,
            "log_shift": collapse_variables(self.log_shifts),
            "continuum": list(self.continuum_degrees) if self.continuum else 0,
            "noise_floor": self.has_noise_floor,
        }
        if self.means == "polynomial":
            degrees = list(map(collapse_clusters, self.variable_degrees))
            arguments["degree"] = collapse_variables(degrees)
        elif self.means == "piecewise":
            arguments["knots"] = list(self.knots)
        elif self.means != "free":
            arguments["df"] = collapse_clusters(self.term_counts)
        if len(variables) > 1:
            arguments["between_variables"] = self.between_variables
        if any(ranks):
            sizes = zip(ranks, factor_terms, strict=True)
            arguments["factors"] = collapse_variables([size if size[0] else None for size in sizes])
        if self.link:
            arguments["link"] = self.link
        if any(self.transforms):
            arguments["transform"] = collapse_variables(self.transforms)
            arguments["transform_nodes"] = collapse_variables(self.transform_nodes)
        if any(self.bounds):
            arguments["bounds"] = collapse_variables(self.bounds)
            arguments["rounding"] = collapse_variables(self.rounding)
        if "zip" in self.families:
            arguments["zero_degree"] = collapse_variables(self.zero_degrees)
        return arguments
