"""The GLMM backend's models within a search space: the initial one, and each one's neighbours."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from longclust._kernels.runtime import Floats
from longclust.data.basis import Basis
from longclust.data.blocks import Block
from longclust.errors import InputError
from longclust.messages import format_option
from longclust.models.glmm.families import (
    Family,
    NormalFamily,
    TransformedFamily,
    ZeroInflatedFamily,
)
from longclust.models.glmm.outcome import GLMMOutcome
from longclust.models.glmm.panels import get_panels
from longclust.models.glmm.random_effects import CORRELATIONS, RandomEffectsSpec
from longclust.models.glmm.spec import GLMMSpec
from longclust.search.search_space import SearchSpace

# The automatic choices, with the number of visits that distinguishes each from a simpler one.
MIN_VISITS_BY_RANDOM_EFFECTS = {
    RandomEffectsSpec(): 0,
    RandomEffectsSpec(1, is_shared=True): 1,
    RandomEffectsSpec(1): 2,
    RandomEffectsSpec(1, is_skewed=True): 2,
    RandomEffectsSpec(0, has_serial=True): 3,
    RandomEffectsSpec(2): 3,
    RandomEffectsSpec(1, has_serial=True): 4,
    RandomEffectsSpec(3): 5,
    RandomEffectsSpec(2, has_serial=True): 5,
}
# Random terms of a subject: "auto" tries one per variable, within this range.
AUTOMATIC_STATE_SIZES, MAX_STATE_SIZE = (8, 12), 24
MAX_SMOOTH_TERMS, MAX_IRREGULAR_TIME_TERMS, MAX_FREE_MEANS = 24, 10, 200
MAX_PARAMETERS = 5000  # each optimizer holds a square matrix of this order
INITIAL_SMOOTH_TERMS, INITIAL_NODES, INITIAL_SD = 5, 15, 0.6


@dataclass(eq=False)
class GLMMSpace:
    space: SearchSpace
    block: Block
    families: list[list[Family]]  # the alternatives for each variable, the initial one first
    log_ranges: list[tuple[float, ...]]  # of each variable that may be put on a log scale

    def __post_init__(self) -> None:
        self.spec = self.space.initial_spec
        self.chooses_terms = self.spec.means == "smooth_by_cluster" and not self.spec.terms
        self.preferred_specs: Mapping[int, GLMMSpec] = {}  # by k: each replaces all neighbours

    @cached_property
    def basis(self) -> Basis:
        layout, chunk = self.block.layout, self.block.chunk
        if chunk.times is None:
            times = layout.normalize_times(layout.times)
        else:  # rounded, so that no knot is one subject's time
            observed_times = chunk.times[~np.isnan(chunk.values).all(axis=2)]
            times = np.unique(layout.normalize_times(observed_times).round(3))
        has_visit_means = self.spec.means == "free" and not layout.has_irregular_times
        if has_visit_means and len(times) > MAX_FREE_MEANS:
            raise InputError(
                f"Free means are limited to {MAX_FREE_MEANS} visits in a mixture of latent curves: "
                f"use {format_option('means', 'auto')}."
            )
        max_terms = MAX_IRREGULAR_TIME_TERMS if layout.has_irregular_times else MAX_SMOOTH_TERMS
        return self.space.create_basis(layout, times, max_terms)

    @cached_property
    def allowed_effects(self) -> list[RandomEffectsSpec]:
        """The random effects and serial correlation that may be fitted, simplest first."""
        options, name = self.space.options, self.space.get_values("correlation")[0]
        n_variables = 1 if options.latent_process else len(self.families)
        if name == "auto":
            n_visits = max(len(panel.time_codes) for panel in get_panels(self.block))
            max_size = np.clip(n_variables, *AUTOMATIC_STATE_SIZES)
            allowed = [
                effects
                for effects, min_visits in MIN_VISITS_BY_RANDOM_EFFECTS.items()
                if min_visits <= n_visits
                and effects.count_states(n_variables) <= max_size
                and not (effects.is_skewed if n_variables > 1 else effects.is_shared)
            ]
        else:
            allowed, option = [CORRELATIONS[name]], format_option("correlation", name)
            if allowed[0].is_piecewise:
                allowed = [replace(allowed[0], n_effects=len(self.basis.knots))]
            if allowed[0].count_states(n_variables) > MAX_STATE_SIZE:
                raise InputError(
                    f"{option} gives {n_variables} variables more than {MAX_STATE_SIZE} random "
                    "terms, which is the limit. Use fewer variables, or 'shared_intercept'."
                )
            if allowed[0].is_skewed and n_variables > 1:
                raise InputError(f"{option} is defined for one variable. Use 'exchangeable'.")
        if self.spec.scales == "random_effects":
            allowed = [effects for effects in allowed if effects != RandomEffectsSpec()]
        if options.random_covariance != "shared":
            allowed = [effects for effects in allowed if effects.n_effects]
        if not allowed:
            argument = "scales" if options.random_covariance == "shared" else "random_covariance"
            raise InputError(
                f"{format_option(argument, getattr(options, argument))} needs random effects: "
                f"choose a correlation such as 'exchangeable' or 'growth', or leave out {argument}."
            )
        return allowed

    @property
    def initial_terms(self) -> int:
        n_terms = INITIAL_SMOOTH_TERMS if self.chooses_terms else self.spec.terms
        return min(n_terms or len(self.basis.knots), len(self.basis.knots))

    def check_parameter_count(self, k: int) -> None:
        """Raise if the simplest model with `k` clusters, or a dual model's groups, is too large."""
        options, spec = self.space.options, self.create_initial_model().spec
        k = max(options.list_values("group_counts")) if options.group_counts else k
        count = replace(
            spec,
            term_counts=spec.term_counts * k,
            term_limits=spec.term_limits * k,
            random_effects=self.allowed_effects[0],
        ).n_parameters
        if count > MAX_PARAMETERS:
            raise InputError(
                f"The model with k = {k} has about {count:,} parameters, and the limit is "
                f"{MAX_PARAMETERS:,}. Use fewer clusters, variables, or terms by visit."
            )

    def create_initial_model(self) -> GLMMOutcome:
        """One flat curve with independent visits."""
        spec, block, encoder = self.spec, self.block, self.block.layout.encoder
        families = [self._configure(choices[0], v) for v, choices in enumerate(self.families)]
        # As in traj, a count's dispersion differs by cluster, and a measurement's noise does not.
        options, has_noise = self.space.options, any(isinstance(x, NormalFamily) for x in families)
        follows_traj = options.scales == "auto" and options.is_fully_specified and not has_noise
        glmm_spec = GLMMSpec(
            tuple(families),
            (self.initial_terms,),
            n_by_cluster=len(encoder.adjust_by_cluster),
            n_common=len(encoder.adjust),
            has_cluster_aux=spec.scales in ("separate", "dispersion") or follows_traj,
            has_cluster_scales=spec.scales in ("separate", "random_effects"),
            random_covariance=options.random_covariance,
            has_common_process=options.latent_process,
        )
        if options.list_variables("degree"):
            limits = tuple(int(np.max(x)) + 1 for x in self.space.get_values("degree"))
            glmm_spec = replace(glmm_spec, term_limits=(limits,))
        start = glmm_spec.unpack_vector(np.zeros(glmm_spec.n_parameters))
        for v, family in enumerate(families):
            values = block.chunk.values[..., v]
            is_observed = ~np.isnan(values)
            weights, exposures = (
                np.broadcast_to(array, values.shape)[is_observed]
                for array in (block.weights[:, None], block.chunk.columns.get("exposure", 1.0))
            )
            level, aux = family.compute_initial_values(values[is_observed], weights, exposures)
            if v < glmm_spec.n_processes:
                start.means[v, 0, glmm_spec.n_covariates] = level
            else:
                slope = _compute_association_sign(block.chunk.values[..., 0], values)
                intercept = level - slope * start.means[0, 0, glmm_spec.n_covariates]
                start.measurement[v] = intercept, slope - 1
            start.aux_params[v, 0, : family.n_aux] = aux
        return GLMMOutcome(block.layout, self.basis, glmm_spec, glmm_spec.pack_coefficients(start))

    def generate_neighbours(self, model: GLMMOutcome) -> Iterator[GLMMOutcome]:
        """The models that differ from `model` in one choice, or the preferred one."""
        spec = model.spec
        if preferred := self.preferred_specs.get(spec.k):
            yield _with_choices(model, preferred)
            return
        for effects in self.allowed_effects:
            is_near = abs(effects.n_effects - spec.random_effects.n_effects) <= 1
            is_neighbour = is_near or effects == RandomEffectsSpec() or spec.k == 1
            if effects != spec.random_effects and is_neighbour:
                yield with_random_effects(model, effects)
        for v, family in enumerate(spec.families):
            for other in self._generate_other_families(v, family):
                yield _with_family(model, v, other)
        has_dispersion = any(family.n_time_aux for family in spec.families)
        if has_dispersion and spec.k > 1 and self.space.is_open("scales"):
            yield model.replace_spec(has_cluster_aux=not spec.has_cluster_aux)

    def create_overdispersed_model(self, model: GLMMOutcome) -> GLMMOutcome | None:
        """`model` with negative binomial counts and a dispersion by cluster, if that is allowed.

        Clusters that differ only in dispersion are not reached by one choice at a time.
        """
        families = [
            {x.name: x for x in choices}.get("negative_binomial") for choices in self.families
        ]
        preferred = self.preferred_specs.get(model.k + 1)
        is_excluded = preferred and not preferred.has_cluster_aux
        if is_excluded or not (any(families) and self.space.is_open("scales")):
            return None
        for v, family in enumerate(families):
            model = _with_family(model, v, family) if family else model
        return model.replace_spec(has_cluster_aux=True)

    def _configure(self, family: Family, v: int) -> Family:
        """Apply the options that describe normal noise."""
        if not isinstance(family, NormalFamily):
            return family
        return replace(
            family,
            degree=int(self.spec.residual_variances[v] == "trend"),
            is_student=self.spec.errors[v] == "t_noise" and family.is_normal,
            log_range=self.log_ranges[v] if self.spec.log_shifts[v] else (),
        )

    def _generate_other_families(self, v: int, family: Family) -> Iterator[Family]:
        space, has_times = self.space, len(self.basis.knots) > 1
        chooses_zero_degree = space.get_values("zero_degree")[v] == "auto"
        for other in self.families[v]:
            if other.name != family.name:
                is_inflated = isinstance(other, ZeroInflatedFamily) and chooses_zero_degree
                yield replace(other, degree=0) if is_inflated else other  # type: ignore[call-arg]
        if isinstance(family, ZeroInflatedFamily) and chooses_zero_degree and has_times:
            yield replace(family, degree=1 - family.degree)
        if not isinstance(family, NormalFamily):
            return
        has_open_variance = space.get_values("variance")[v] is None
        if space.is_open("residual_variance", v) and has_open_variance and has_times:
            yield replace(family, degree=1 - family.degree)
        if isinstance(family, TransformedFamily):
            return
        has_open_family = space.get_values("family")[v] == "auto"
        if has_open_family and space.is_open("errors", v) and space.is_open("log_shift", v):
            log_range = () if family.log_range else self.log_ranges[v]
            yield replace(family, log_range=log_range, is_student=False)
        if space.is_open("errors", v) and family.name == "normal" and not self.spec.log_shifts[v]:
            yield replace(family, is_student=not family.is_student, log_range=())


def _compute_association_sign(first: Floats, second: Floats) -> int:
    """-1 if subjects' averages of two (subject, visit) variables are negatively correlated."""
    first, second = (np.ma.masked_invalid(values).mean(axis=1) for values in (first, second))
    return -1 if ((first - first.mean()) * (second - second.mean())).filled(0).sum() < 0 else 1


def with_random_effects(
    model: GLMMOutcome, effects: RandomEffectsSpec, shrinkage: float = 1.0
) -> GLMMOutcome:
    """`model` with other random `effects`. It keeps the shared variances, and their total."""
    old, old_spec = model.coefficients, model.spec
    n_nodes = INITIAL_NODES * effects.is_skewed
    spec = replace(old_spec, random_effects=effects, n_nodes=n_nodes)
    n_variables, n_effects, n_static = spec.n_processes, effects.n_effects, spec.n_static
    loadings: Floats = np.zeros(spec.indices.loadings.shape)
    n_common = min(n_effects, old_spec.random_effects.n_effects)
    if effects.is_shared or old_spec.random_effects.is_shared:
        loadings[:, 0, :1] = old.loadings[:, 0, :1] if n_static and n_common else 0
    elif n_common:
        common = old.loadings[:, :n_common, : old_spec.n_static]
        common = common.reshape(n_variables, n_common, n_variables, -1)[..., :n_common]
        padding = (0, n_effects - n_common)
        padded = np.pad(common, ((0, 0), padding, (0, 0), padding))
        loadings[..., :n_static] = padded.reshape(n_variables, n_effects, -1)
    if effects.has_serial and old_spec.random_effects.has_serial:
        loadings[:, 0, n_static:] = old.loadings[:, 0, old_spec.n_static :]
    for v, sd in enumerate(np.linalg.norm(old.loadings, axis=(1, 2)) if spec.state_size else []):
        diagonal = [(power, (v * n_effects + power) % n_static) for power in range(n_effects)]
        if effects.has_serial:
            diagonal.append((0, n_static + v))
        for power, element in diagonal:
            if abs(loadings[v, power, element]) < 0.1 * max(sd, 0.1):  # 0 is a saddle point
                loadings[v, power, element] = 0.3 * max(sd, 0.1)
        target_sd = shrinkage * (max(sd, 0.2) if sd else INITIAL_SD)
        loadings[v] *= target_sd / np.linalg.norm(loadings[v])
    decay = old.decay.clip(-1, 3) if old_spec.random_effects.has_serial else np.ones(1)
    coefficients = old._replace(loadings=loadings, decay=decay, skew=old.skew.clip(-1, 1))
    coefficients = coefficients._replace(loading_offsets=np.zeros_like(old.loading_offsets))
    return GLMMOutcome(model.layout, model.basis, spec, spec.pack_coefficients(coefficients))


def _with_choices(model: GLMMOutcome, spec: GLMMSpec) -> GLMMOutcome:
    """`model` with the random effects, families and dispersions of `spec`."""
    if spec.random_effects != model.spec.random_effects:
        model = with_random_effects(model, spec.random_effects)
    for v, family in enumerate(spec.families):
        model = _with_family(model, v, family)
    return model.replace_spec(has_cluster_aux=spec.has_cluster_aux)


def _with_family(model: GLMMOutcome, v: int, family: Family) -> GLMMOutcome:
    """`model` with another `family` for variable `v`."""
    families = list(model.spec.families)
    aux_params = np.pad(model.coefficients.aux_params, ((0, 0), (0, 0), (0, 1)))
    previous, families[v] = families[v], family
    if family.name != previous.name:  # between count families: start near the Poisson
        aux_params[v] = 0
        aux_params[v, :, 0] = 1.5 if family.name == "negative_binomial" else -2.0
    elif family.n_shared_aux != previous.n_shared_aux:
        aux_params[v, :, : previous.n_shared_aux] = 0
        aux_params[v] = np.roll(aux_params[v], family.n_shared_aux - previous.n_shared_aux, axis=1)
    coefficients = model.coefficients._replace(aux_params=aux_params)
    return model.replace_spec(coefficients, families=tuple(families))
