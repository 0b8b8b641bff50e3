"""The arguments of `cluster`, validated once."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

from longclust.data.time_transforms import TIME_TRANSFORMS
from longclust.errors import InputError
from longclust.messages import format_option
from longclust.models.specification import CHOICES, Bounds
from longclust.optimization.kmeans_initialization import INIT_METHODS
from longclust.optimization.lloyd import resolve_minkowski_power
from longclust.preprocessing.profiles import PROFILES
from longclust.search.validators import (
    MAX_CLUSTERS,
    Validator,
    allow_keywords,
    create_choice_validator,
    is_by_variable,
    validate_bounds,
    validate_columns,
    validate_event,
    validate_factors,
    validate_flag,
    validate_increasing,
    validate_integer,
    validate_integers,
    validate_nodes,
    validate_number,
    validate_time,
)

METHODS = ("auto", "kmeans", "mixture", "fuzzy", "kernel_fuzzy")
DEFAULT_SPLINE_TERMS = 4
USER_SUPPLIED = "given"  # placeholder for a `CorrelationFit` or an array of starting centres

type ByVariable[T] = T | tuple[tuple[str, T], ...]


@dataclass(frozen=True)
class Options:
    """The arguments of `cluster`, as plain values that can be printed and saved.

    An argument that was given as a dict by variable is held as (variable, value) pairs.
    """

    method: str = "auto"
    correlation: ByVariable[str | None] = "auto"
    residuals: str = "cluster"
    profile: str | None = None
    criterion: str = "auto"
    init: str = "k-means++"
    n_init: int = 20
    random_state: int = 0
    criteria: tuple[str, ...] = ()
    variance: ByVariable[str | None] = None
    means: str = "auto"
    df: int | tuple[int, ...] | None = None
    degree: ByVariable[int | tuple[int, ...]] = 2
    errors: ByVariable[str] = "auto"
    scales: str = "auto"
    m: float | str = "auto"
    distance: str = "euclidean"
    power: float | None = None
    centers: str = "mean"
    standardize: bool | None = None
    min_visits: int = 1
    family: ByVariable[str] = "auto"
    link: str = "logit"
    bounds: ByVariable[Bounds | None] = None
    exposure: str | None = None
    zero_degree: ByVariable[int | str] = "auto"
    adjust: tuple[str, ...] = ()
    adjust_by_cluster: tuple[str, ...] = ()
    predictors: tuple[str, ...] = ()
    weights: str | None = None
    sampling_unit: str | None = None
    event: Any = None  # an `Event`
    residual_variance: ByVariable[str] = "auto"
    between_variables: str = "auto"
    factors: ByVariable[tuple[int, int] | None] = None
    log_shift: ByVariable[float | str] = "auto"
    continuum: int | tuple[int, ...] | str = "auto"
    noise_floor: bool | str = "auto"
    rounding: ByVariable[float] = 0.0
    screen: bool | str = "auto"
    knots: tuple[float, ...] | None = None
    time_origin: float | None = None
    time_transform: str | None = None
    random_covariance: str = "shared"
    transform: ByVariable[str | None] = None
    transform_nodes: ByVariable[int | tuple[float, ...] | None] = None
    latent_process: bool = False
    standard_errors: str = "model"
    group_counts: ByVariable[int | None] = None  # a `k` that was given by variable
    missing_covariates: str = "error"

    def __post_init__(self) -> None:
        for name, validate in _VALIDATORS.items():
            value = getattr(self, name)
            if name in BY_VARIABLE and is_by_variable(value) and (value or name != "degree"):
                value = tuple((str(key), validate(name, x)) for key, x in dict(value).items())
                value = value or getattr(Options, name)
            else:
                value = validate(name, value)
            object.__setattr__(self, name, value)
        self._check_combinations()

    def _check_combinations(self) -> None:
        if duplicates := set(self.adjust) & set(self.adjust_by_cluster):
            raise InputError(
                f"{min(duplicates)!r} is in both adjust and adjust_by_cluster. Its effect is "
                "either the same in all clusters or not: leave it in one of them."
            )
        if isinstance(self.degree, tuple) and self.means not in ("auto", "polynomial"):
            polynomial = format_option("means", "polynomial")
            raise InputError(f"A degree for each cluster or variable needs {polynomial}.")
        if isinstance(self.df, tuple) and self.means != "smooth_by_cluster":
            smooth = format_option("means", "smooth_by_cluster")
            raise InputError(f"A df for each cluster needs {smooth}.")
        if self.knots and self.means not in ("piecewise", "spline"):
            raise InputError(
                f"{format_option('knots')} needs {format_option('means', 'piecewise')} or 'spline'."
            )
        if self.means == "piecewise" and not self.knots:
            raise InputError(
                f"{format_option('means', 'piecewise')} needs the times at which the slope "
                f"changes, as in {format_option('knots', [4])}."
            )
        if self.knots and self.df not in (None, len(self.knots) + 2):
            raise InputError(
                f"{len(self.knots)} knot(s) give {len(self.knots) + 2} terms; got "
                f"{format_option('df', self.df)}. Leave out df."
            )
        if self.time_transform and (self.time_origin or 0) < 0:
            raise InputError(f"{format_option('time_transform')} needs a time_origin of 0 or more.")
        resolve_minkowski_power(self.distance, self.power)
        if self.requires_plain_kmeans and not self.is_plain_kmeans:
            raise InputError(
                "Other distances and median centres belong to plain K-means: pass "
                f"{format_option('correlation', None)}, and leave method and means as they are."
            )

    @property
    def is_plain_kmeans(self) -> bool:
        """Whether this is K-means as kml does it, given a common grid."""
        is_kmeans = self.method in ("auto", "kmeans") and not self.covariate_arguments
        return is_kmeans and self.correlation is None and self.means in ("auto", "free")

    @property
    def requires_plain_kmeans(self) -> bool:
        return (self.distance, self.centers) != ("euclidean", "mean")

    @property
    def is_fully_specified(self) -> bool:
        """Whether the means and the correlation are named, so that nothing is added to them."""
        has_means = self.means in ("free", "spline", "piecewise") or self.has_polynomial_means
        has_means |= self.means != "auto" and self.df is not None
        return has_means and self.correlation not in (None, "auto")

    @property
    def has_polynomial_means(self) -> bool:
        return self.means == "polynomial" or isinstance(self.degree, tuple)

    @property
    def min_degree(self) -> int:
        """The degree in time that every cluster's mean has, unless it is free at each visit."""
        degrees = (x if isinstance(x, int) else min(x) for x in self.list_values("degree"))
        return min(degrees) if self.has_polynomial_means else 1

    @property
    def covariate_arguments(self) -> list[str]:
        """The names of the arguments in use that add covariates or an event to a mixture."""
        names = ("adjust", "adjust_by_cluster", "predictors", "event")
        return [name for name in names if getattr(self, name)]

    @property
    def argument_by_cluster(self) -> str | None:
        """The argument, if any, that gives each cluster its own number of terms, and so fixes k."""
        names = (x for x in ("degree", "df") if tuple in map(type, self.list_values(x)))
        return next(names, None)

    @property
    def screens_cells(self) -> bool:
        """Whether wild values of normal variables are treated as missing."""
        return self.correlation == "auto" if self.screen == "auto" else bool(self.screen)

    @property
    def screens_exposure(self) -> bool:
        """Whether counts with negligible exposure are treated as missing."""
        return not self.is_fully_specified if self.screen == "auto" else bool(self.screen)

    @property
    def requested_criteria(self) -> set[str]:
        return {self.criterion, *self.criteria}

    def get_value(self, name: str, variable: str) -> Any:
        """The value of the argument `name` for one variable."""
        value = getattr(self, name)
        default = getattr(Options, name)
        return dict(value).get(variable, default) if is_by_variable(value) else value

    def get_argument(self, name: str) -> Any:
        """The argument `name` as `cluster` takes it."""
        value = getattr(self, name)
        return dict(value) if value and is_by_variable(value) else value

    def list_values(self, name: str) -> list[Any]:
        """The value of the argument `name`, or its values if it was given by variable."""
        value = getattr(self, name)
        return list(dict(value).values()) if is_by_variable(value) else [value]

    def list_variables(self, name: str) -> list[str]:
        """The variables that the argument `name` mentions, if it was given by variable."""
        value = getattr(self, name)
        return list(dict(value)) if is_by_variable(value) else []


BY_VARIABLE = (
    *("correlation", "variance", "errors", "family", "bounds", "zero_degree"),
    *("residual_variance", "factors", "log_shift", "rounding"),
    *("degree", "transform", "transform_nodes", "group_counts"),
)
_VALIDATORS: dict[str, Validator] = {
    **{name: create_choice_validator("auto", *choices) for name, choices in CHOICES.items()},
    "method": create_choice_validator(*METHODS),
    "correlation": allow_keywords(
        (USER_SUPPLIED,), create_choice_validator(None, "auto", *CHOICES["correlation"])
    ),
    "variance": create_choice_validator(None, *CHOICES["variance"]),
    "link": create_choice_validator(*CHOICES["link"]),
    "random_covariance": create_choice_validator(*CHOICES["random_covariance"]),
    "transform": create_choice_validator(None, *CHOICES["transform"]),
    "transform_nodes": allow_keywords((None,), validate_nodes),
    "time_transform": create_choice_validator(None, *TIME_TRANSFORMS),
    "time_origin": allow_keywords((None,), validate_time),
    "knots": allow_keywords((None,), validate_increasing, validate=validate_time),
    "latent_process": validate_flag,
    "standard_errors": create_choice_validator("model", "robust"),
    "missing_covariates": create_choice_validator("error", "drop"),
    "group_counts": lambda _, x: None if x is None else validate_integer("k", x, 1, MAX_CLUSTERS),
    "residuals": create_choice_validator("cluster", "overall"),
    "profile": create_choice_validator(None, *PROFILES),
    "init": allow_keywords((USER_SUPPLIED,), create_choice_validator(*INIT_METHODS)),
    "distance": create_choice_validator("euclidean", "manhattan", "minkowski"),
    "centers": create_choice_validator("mean", "median"),
    "n_init": partial(validate_integer, low=1, high=10_000),
    "min_visits": partial(validate_integer, low=1, high=10**6),
    "random_state": partial(validate_integer, low=0, high=2**63),
    "df": allow_keywords((None,), validate_integers, low=1, high=50),
    "degree": partial(validate_integers, low=0, high=15),
    "zero_degree": allow_keywords(("auto",), validate_integer, low=0, high=5),
    "continuum": allow_keywords(("auto",), validate_integers, low=0, high=4),
    "m": allow_keywords(("auto",), validate_number, low=1, high=100, expected="'auto' or above 1"),
    "log_shift": allow_keywords(
        ("auto", "estimate"),
        validate_number,
        low=-math.inf,
        high=math.inf,
        expected="'auto', 'estimate' or a number",
    ),
    "rounding": partial(validate_number, low=-1e-300, high=math.inf, expected="0 or more"),
    "standardize": allow_keywords((None,), validate_flag),
    "noise_floor": allow_keywords(("auto",), validate_flag),
    "screen": allow_keywords(("auto",), validate_flag),
    "bounds": allow_keywords((None,), validate_bounds),
    "factors": allow_keywords((None,), validate_factors),
    "event": allow_keywords((None,), validate_event),
    **dict.fromkeys(("adjust", "adjust_by_cluster", "predictors"), validate_columns),
    **dict.fromkeys(
        ("exposure", "weights", "sampling_unit"), partial(validate_columns, is_single=True)
    ),
}
