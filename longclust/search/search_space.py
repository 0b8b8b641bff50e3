"""What the options leave open, and which likelihood backends can fit it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from longclust._kernels.gaussian.structures import STRUCTURES
from longclust._kernels.runtime import Floats, Ints
from longclust.data.basis import Basis
from longclust.data.layout import Layout
from longclust.errors import InputError, format_list
from longclust.messages import format_option, select_wording
from longclust.models.covariance import CovarianceStructure
from longclust.models.specification import LATENT_CORRELATIONS, ModelSpec
from longclust.search.option_checks import check_mixed_model_options
from longclust.search.options import BY_VARIABLE, DEFAULT_SPLINE_TERMS, USER_SUPPLIED, Options

# With a non-normal family, the covariance describes a latent curve, and the family adds its own
# noise. These values then stand for their nearest model.
_LATENT_EQUIVALENTS = {
    "correlation": {"ar1": "exponential", "car1": "exponential"},
    "errors": {"t": "t_noise"},
    "scales": {"free": "separate"},
    "means": {"smooth": "smooth_by_cluster"},
}
# The values that each backend can fit. None stands for an option that does not apply.
_GAUSSIAN_VALUES: dict[str, tuple[Any, ...]] = {
    "family": ("normal",),
    "means": ("free", "smooth", "spline", "polynomial", "piecewise"),
    "random_covariance": (),
    "transform": (),
    "latent_process": (),
    "correlation": (*STRUCTURES, None, USER_SUPPLIED),
    "residual_variance": ("constant",),
    "between_variables": ("separable", "independent", "spherical", "components"),
    "errors": ("normal", "t"),
    "scales": ("equal", "free"),
}
_GLMM_VALUES: dict[str, tuple[Any, ...]] = {
    "means": ("free", "smooth_by_cluster", "spline", "polynomial", "piecewise"),
    "correlation": LATENT_CORRELATIONS,
    "variance": ("constant",),
    "between_variables": ("random_effects",),
    "errors": ("normal", "t_noise"),
    "scales": ("equal", "random_effects", "dispersion", "separate"),
    "log_shift": (0.0, "estimate"),
    "continuum": (0,),
    "noise_floor": (False,),
    "method": ("mixture",),
    "profile": (),
    "residuals": ("cluster",),
}


@dataclass(frozen=True)
class SearchSpace:
    """The models that `options` allow. A backend searches among them from `initial_spec`."""

    options: Options
    variables: tuple[str, ...]
    families: tuple[str, ...]
    allows_glmm: bool = True  # False if the data are too large for it, or a variable is constant

    @classmethod
    def create(cls, options: Options, variables: list[str], families: list[str]) -> SearchSpace:
        """Restate `options` for these `families`, and refuse what no backend can fit."""
        for name in BY_VARIABLE:
            if unknown := [key for key in options.list_variables(name) if key not in variables]:
                option = format_option("k" if name == "group_counts" else name)
                raise InputError(
                    f"{option} names {unknown[0]!r}, but the variables are "
                    f"{format_list(variables, 20)}."
                )
        space = cls(options, tuple(variables), tuple(families)).restate_for_families()
        space._validate()
        return space

    @classmethod
    def create_default(cls, options: Options, variables: list[str]) -> SearchSpace:
        """The default Gaussian mixture, with the seed and the number of starts of `options`."""
        default = Options(n_init=options.n_init, random_state=options.random_state)
        return cls.create(default, variables, ["normal"] * len(variables))

    def _validate(self) -> None:
        options, errors = self.options, set(self.get_values("errors"))
        if "t" in errors and len(errors) > 1:
            raise InputError(
                f"{format_option('errors', 't')} is multivariate, so it applies to all variables. "
                "For the noise of one variable, use 't_noise'."
            )
        correlations = self.get_values("correlation")
        for size, name in zip(self.get_values("factors"), correlations, strict=True):
            if size and name != "factor":
                factor = format_option("correlation", "factor")
                raise InputError(f"{format_option('factors')} needs {factor}.")
        check_mixed_model_options(options, self.variables)
        if self.gaussian_conflict and len(set(correlations)) > 1:
            raise InputError(
                f"{self.gaussian_conflict} needs a mixed model, whose structure cannot differ by "
                f"variable; got {format_option('correlation', options.get_argument('correlation'))}"
                ". Name one structure for all variables."
            )
        if self.gaussian_conflict and self.glmm_conflict:
            nearest = _restate_for_latent_curves(options)
            changes = [
                format_option(name, value)
                for name, value in vars(nearest).items()
                if value not in (getattr(options, name), None)
            ]
            raise InputError(
                f"{self.gaussian_conflict} cannot be combined with {self.glmm_conflict}. The first "
                "needs a mixed model with separate noise, and the second a model of the observed "
                "values themselves. "
                + (f"Use {format_list(changes)}." if changes else "Leave out one of them.")
            )
        if options.covariate_arguments and options.method not in ("auto", "mixture"):
            raise InputError(
                f"{format_option(options.covariate_arguments[0])} needs a likelihood, which "
                f"{format_option('method', options.method)} does not maximize. Leave out method."
            )

    def restate_for_families(self) -> SearchSpace:
        if set(self.families) == {"normal"}:
            return self
        return replace(self, options=_restate_for_latent_curves(self.options))

    def get_values(self, name: str) -> tuple[Any, ...]:
        """The argument `name`, by variable."""
        return tuple(self.options.get_value(name, variable) for variable in self.variables)

    @property
    def gaussian_conflict(self) -> str | None:
        """The first option that the Gaussian backend cannot fit, as the user would write it."""
        options = self.options
        if options.group_counts:
            return format_option("k", options.get_argument("group_counts"))
        for name in ("degree", "df"):
            if isinstance(value := options.get_argument(name), tuple | dict):
                return format_option(name, value if isinstance(value, dict) else list(value))
        if "estimate" in self.get_values("log_shift"):
            return format_option("log_shift", "estimate")
        return self._find_conflict(_GAUSSIAN_VALUES, ("errors",))

    @property
    def glmm_conflict(self) -> str | None:
        """The same for the GLMM backend."""
        if self.options.init == USER_SUPPLIED:
            return select_wording(python="starting centres in init=", command_line="--init")
        allowed = _GLMM_VALUES
        if self.options.correlation == "independence" or len(self.variables) == 1:
            allowed = allowed | {"between_variables": ("random_effects", "independent")}
        return self._find_conflict(allowed, ("correlation",))

    @property
    def is_mixed_model(self) -> bool:
        """Whether the result is a mixture of mixed models, with their variance components.

        That is so for a group-based or growth mixture model as traj or lcmm would fit it, and for
        any model that the Gaussian backend lacks. It does not depend on the covariates.
        """
        if self.gaussian_conflict:
            return True
        options = self.options
        has_coupled_variables = len(self.variables) > 1 and options.correlation != "independence"
        has_parametric_means = options.is_fully_specified and options.means != "free"
        is_classic = has_parametric_means and not has_coupled_variables
        return is_classic and self.allows_glmm and not self.glmm_conflict

    @property
    def initial_spec(self) -> ModelSpec:
        """The simplest model in the space, with one cluster."""

        def get_initial(name: str, default: Any) -> tuple[Any, ...]:
            return tuple(default if x in ("auto", None) else x for x in self.get_values(name))

        options = self.options
        means = "polynomial" if options.has_polynomial_means else options.means
        if means == "auto":
            means = "smooth_by_cluster" if self.is_mixed_model else "smooth"
        if means == "polynomial":
            n_terms = int(max(map(np.max, self.get_values("degree")))) + 1
        elif options.knots:
            n_terms = len(options.knots) + 2
        elif means == options.means != "free" and options.df is not None:
            n_terms = int(np.max(options.df))
        else:
            n_terms = DEFAULT_SPLINE_TERMS if means == "spline" else 0  # 0 leaves it to the data
        structures = [
            CovarianceStructure(
                name, variance or ("by_time" if name == "unstructured" else "constant"), *size
            )
            for name, variance, size in zip(
                get_initial("correlation", "independence"),
                self.get_values("variance"),
                get_initial("factors", ()),
                strict=True,
            )
        ]
        between_variables = options.between_variables
        if between_variables == "auto":
            between_variables = "spherical" if options.correlation is None else "separable"
            between_variables = "components" if len(set(structures)) > 1 else between_variables
        return ModelSpec(
            families=self.families,
            means=means,
            term_counts=(n_terms,),
            structures=tuple(structures),
            between_variables=between_variables,
            residual_variances=get_initial("residual_variance", "constant"),
            errors=get_initial("errors", "normal"),
            scales="equal" if options.scales == "auto" else options.scales,
            log_shifts=get_initial("log_shift", 0.0),
        )

    @property
    def term_table(self) -> Ints:
        """The terms of the means that `degree` or `df` names, by (cluster or 1, variable)."""
        if not self.options.has_polynomial_means:
            return np.reshape(self.options.df, (-1, 1))  # type: ignore[arg-type]
        degrees = np.broadcast_arrays(*map(np.atleast_1d, self.get_values("degree")))
        return np.transpose(degrees if self.options.list_variables("degree") else degrees[:1]) + 1

    def is_open(self, name: str, variable_index: int = 0) -> bool:
        """Whether the search may choose the argument `name` for a variable."""
        value = self.get_values(name)[variable_index]
        return value == "auto" and not self.options.is_fully_specified

    def create_basis(self, layout: Layout, times: Any, max_smooth_terms: int) -> Basis:
        """The basis of the means, for the distinct normalized `times`."""
        spec = self.initial_spec
        if spec.means == "polynomial":
            n_terms = min(spec.terms, len(times))
            return Basis.from_times(np.linspace(0, 1, n_terms), n_terms, is_polynomial=True)
        if self.options.knots:
            return _create_knot_basis(self.options, layout, times)
        if spec.means == "free" and layout.has_irregular_times:
            alignment = select_wording(python="align_visits", command_line="--align")
            raise InputError(
                f"Free means need common visit times: use {alignment}, or "
                f"{format_option('means', 'auto')}."
            )
        sizes = {"spline": spec.terms, "free": len(times)}
        return Basis.from_times(times, sizes.get(spec.means, max_smooth_terms))

    def _find_conflict(
        self, allowed: dict[str, tuple[Any, ...]], uniform: tuple[str, ...]
    ) -> str | None:
        """The first value outside `allowed`, or of `uniform` that differs between variables."""
        for name, choices in allowed.items():
            values = self.families if name == "family" else self.get_values(name)
            for value in values:
                if value not in (*choices, getattr(Options, name)):
                    if value == USER_SUPPLIED:
                        return "a fitted correlation"
                    return format_option(name, value)
            if name in uniform and len(set(values)) > 1:
                return format_option(name, self.options.get_argument(name))
        return None


def _create_knot_basis(options: Options, layout: Layout, times: Floats) -> Basis:
    """The basis with the user's knots, if the distinct normalized `times` identify it."""
    knots, (first, last) = np.array(options.knots), layout.denormalize_times(times[[0, -1]])
    option = format_option("knots")
    if knots[0] <= first + 1e-9 * (last - first) or knots[-1] >= last - 1e-9 * (last - first):
        raise InputError(f"{option} must lie between the first and last times with a value.")
    knots = np.r_[times[0], layout.normalize_times(knots), times[-1]]
    basis = replace(Basis.from_times(knots, len(knots)), is_piecewise=options.means == "piecewise")
    if np.linalg.matrix_rank(basis.evaluate(times)) < len(knots):
        raise InputError(f"{option} leaves a piece with too few visit times. Use fewer knots.")
    return basis


def restate_visit_variances(options: Options, variables: list[str]) -> Options:
    """Independent visits with their own variances, as the mixed model that they also are."""
    is_by_time = (options.correlation, options.variance) == ("independence", "by_time")
    is_plain = options.family in ("auto", "normal") and options.residual_variance == "auto"
    if not (is_by_time and is_plain and options.is_fully_specified and len(variables) == 1):
        return options
    restated = replace(options, family="normal", variance=None, residual_variance="by_time")
    space = SearchSpace(restated, tuple(variables), ("normal",))
    return options if space.glmm_conflict or options.means == "free" else restated


def _restate_for_latent_curves(options: Options) -> Options:
    changes: dict[str, Any] = {
        name: equivalents.get(getattr(options, name), getattr(options, name))
        for name, equivalents in _LATENT_EQUIVALENTS.items()
    }
    if options.variance in ("constant", "trend") and options.residual_variance == "auto":
        changes |= {"variance": None, "residual_variance": options.variance}
    return replace(options, **changes)
