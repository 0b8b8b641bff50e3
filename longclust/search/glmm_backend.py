"""The GLMM backend: a latent curve with random effects under any family, fitted by quasi-Newton."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from longclust._kernels.runtime import Floats, Ints, parallel_map
from longclust.data.blocks import Block, Study
from longclust.models.clusters import MixtureFit
from longclust.models.glmm.ep_correction import compute_ep_correction
from longclust.models.glmm.families import Family, NormalFamily
from longclust.models.glmm.outcome import GLMMOutcome
from longclust.models.glmm.random_effects import RandomEffectsSpec
from longclust.models.mixture import Mixture
from longclust.optimization.newton import QuasiNewtonOptimizer
from longclust.search import glmm_starts, term_selection
from longclust.search.backend import (
    MIN_FITTED_SIZE,
    Backend,
    ComparisonStage,
    Move,
    StartBudget,
    create_thorough_budget,
)
from longclust.search.glmm_space import GLMMSpace, with_random_effects
from longclust.search.integration import select_integration
from longclust.search.mixture_search import run_stepwise_selection
from longclust.search.options import Options
from longclust.search.term_selection import get_glmm
from longclust.thresholds import MIN_CLUSTER_SIZE

MIN_WORK_PER_THREAD = 8_000  # subjects times clusters times the size of the state
MAX_LOG_VARIANCE_RATIO = 7.0  # between clusters' noise; beyond it, one is collapsing on ties
MAX_CELLS_FOR_ALL_STARTS = 100  # visits times squared variables; beyond it, half are made
MAX_CELLS_FOR_EXACT_INTEGRALS = 300_000  # beyond it, the integrals are as coarse as is safe
MAX_REFIT_ITERATIONS = 338
# A fit on all subjects that needs more iterations is on a ridge, and gets a large study's tolerance
MAX_REGULAR_ITERATIONS, LARGE_TOL_PER_SUBJECT = 10, 2e-6
UNPRUNED_CELL_ITERATIONS = 600_000  # after these, a k goes on only if it could have the best BIC
# In log-likelihood, for a k that the search did not favour; by subject if it searched a sample.
NONCANDIDATE_TOL, NONCANDIDATE_TOL_PER_SUBJECT = 0.05, 5e-4
# The correction to the integrals is negligible below this variance, on at most so many cells.
MIN_CORRECTED_VARIANCE, MAX_UNCORRECTED_CELLS = 0.3, 20_000


@dataclass(eq=False)
class GLMMBackend(Backend):
    models: GLMMSpace
    block: Block
    penalty: float
    larger: GLMMBackend | None = None  # on a second sample, which chooses as all subjects would
    is_sampled: bool = False

    has_fixed_budget, has_coarse_refits = False, True
    max_stepwise_rounds = 3
    comparison_stages = tuple(
        ComparisonStage(*stage)
        for stage in ((1, 6, 10), (2, 4, 4), (3, 3, 2), (5, 2, 1), (12, 0, 0))
    )

    def __post_init__(self) -> None:
        self.space, self.options = self.models.space, self.models.space.options
        # a gain that no choice depends on
        self.tol = 0.01 if self.options.is_fully_specified else 0.1
        is_specified = self.options.is_fully_specified
        self.min_size = MIN_FITTED_SIZE if is_specified else MIN_CLUSTER_SIZE - 0.5
        self._corrections: WeakKeyDictionary[Any, tuple[float, float]] = WeakKeyDictionary()
        self._templates: WeakKeyDictionary[Mixture, GLMMOutcome] = WeakKeyDictionary()

    def restart(self, block: Block, options: Options) -> GLMMBackend:
        models = copy(self.models)  # with the same basis and choices
        models.space, models.block = replace(self.space, options=options), block
        return GLMMBackend(models, block, block.compute_bic_penalty())

    def select_variable(self, v: int, families: list[Family] | None = None) -> GLMMBackend:
        """A backend for variable `v` alone, with its own `families` unless others are given."""
        block, name = self.block, self.space.variables[v]
        chunk = block.chunk._replace(values=block.chunk.values[..., v : v + 1])
        block, degree = (
            Block(block.layout, chunk, block.weights),
            self.options.get_value("degree", name),
        )
        means = "polynomial" if self.options.has_polynomial_means else self.options.means
        options = replace(
            self.options, means=means, degree=degree, group_counts=None, latent_process=False
        )
        space = replace(self.space, options=options, variables=(name,), families=("binary",))
        families = families or self.models.families[v]
        models = GLMMSpace(space, block, [families], [self.models.log_ranges[v]])
        if self.options.group_counts:  # whose fits are combined
            models.basis = self.models.basis
        return GLMMBackend(models, block, self.penalty)

    # Starts

    def create_independent_mixture(self) -> Mixture:
        """A start with one cluster and independent visits."""
        model, responsibilities = self.models.create_initial_model(), np.ones((1, len(self.block)))
        return self._fit_means(model, responsibilities)

    @cached_property
    def _independent_mixture(self) -> Mixture:
        start = self.create_independent_mixture()
        return QuasiNewtonOptimizer(start, self.block, 1.0).run(8).mixture

    @cached_property
    def population(self) -> Mixture:
        allowed = self.models.allowed_effects
        effects = next((x for x in allowed if x.n_effects == 1), allowed[0])
        model = with_random_effects(get_glmm(self._independent_mixture), effects)
        start = replace(self._independent_mixture, trajectory=model)
        (optimizer,) = self.create_optimizers([start])
        return optimizer.run(40).mixture

    @cached_property
    def views(self) -> list[Floats]:
        return glmm_starts.compute_views(get_glmm(self._independent_mixture), self.block)

    def get_budget(self, k: int, excess: int) -> StartBudget:
        n_init, layout = self.options.n_init, self.block.layout
        if self.options.is_fully_specified:
            return create_thorough_budget(n_init, k)
        # The further past the best BIC, the less a model matters beyond its row in the table.
        is_slow = len(layout.times) * len(layout.centre) ** 2 > MAX_CELLS_FOR_ALL_STARTS
        n_init = -(-n_init // (4 if excess > 1 else 2 if is_slow else 1))
        return StartBudget(
            kmeans_starts=max(n_init // 3, 1),
            partitions_per_view=max(n_init // 6, 1),
            random_starts=2 * n_init // 3,
            start_schedule=[(2, 6), (4, 3), (8, 1 if excess else 2)],
            transferred_partitions=n_init // (20 if excess else 10),
            splits_per_view=1 if excess else max(k // 2, n_init // 10),
            outlier_splits=n_init // 20,
            split_schedule=[(3, 1 / 2), (4, 1 / 4), (6, 1 / 8)],
        )

    def create_mixture(
        self, responsibilities: Floats, template: Mixture | None = None, parents: Ints | None = None
    ) -> Mixture:
        k = len(responsibilities)
        if template is None:  # independent visits, if they are allowed, are ten times as quick
            allows_independence = RandomEffectsSpec() in self.models.allowed_effects
            template = self._independent_mixture if allows_independence else self.population
        if template.k == k and parents is not None:
            return self._fit_means(get_glmm(template), responsibilities + 1e-6)
        clusters = np.zeros(k, int) if parents is None else parents
        model = self._get_template(template).take_clusters(clusters)
        if parents is None:
            means = get_glmm(self._independent_mixture).coefficients.means.repeat(k, axis=1)
            model = model.replace_spec(model.coefficients._replace(means=means))
        return self._fit_means(model, responsibilities + 1e-6)

    def _get_template(self, mixture: Mixture) -> GLMMOutcome:
        """The model to start more clusters from: with more mean terms, and smaller variances."""
        if mixture not in self._templates:
            model = get_glmm(mixture)
            effects = model.spec.random_effects
            if len(self.models.allowed_effects) > 1:
                effects = replace(effects, is_skewed=False)
            terms = (max(self.models.initial_terms, *model.spec.term_counts),) * model.k
            model = model.replace_spec(term_counts=terms)
            self._templates[mixture] = with_random_effects(model, effects, 0.8)
        return self._templates[mixture]

    def _fit_means(self, model: GLMMOutcome, responsibilities: Floats) -> Mixture:
        smoothed = 0.99 * responsibilities + 0.01 * responsibilities.mean(axis=1, keepdims=True)
        return self.assemble_mixture(glmm_starts.fit_means(model, self.block, smoothed), smoothed)

    def get_split_views(self, mixture: Mixture) -> list[tuple[Floats, Mixture]]:
        views = [(view, mixture) for view in self.views[::-1]]
        if model := self.models.create_overdispersed_model(get_glmm(mixture)):
            views.append((self._log_spreads, replace(mixture, trajectory=model)))
        return views

    @cached_property
    def _log_spreads(self) -> Floats:
        return glmm_starts.compute_log_spreads(self.block)

    def is_extended(self, mixture: Mixture) -> bool:
        spec, initial = get_glmm(mixture).spec, get_glmm(self._independent_mixture).spec
        has_other_effects = spec.random_effects != self.models.allowed_effects[0]
        return has_other_effects or spec.families != initial.families

    # Optimization and model choice

    def create_optimizers(self, mixtures: Iterable[Mixture]) -> list[QuasiNewtonOptimizer]:
        starts = list(mixtures)
        return self._map_mixtures(
            lambda x: QuasiNewtonOptimizer(x, self.block, self.tol), starts, starts
        )

    def advance(self, optimizers: list[QuasiNewtonOptimizer], iterations: int) -> None:
        if optimizers and isinstance(optimizers[0].data, Study):
            for optimizer in optimizers:  # each pass uses all cores
                optimizer.run(min(iterations, MAX_REGULAR_ITERATIONS))
                if iterations > MAX_REGULAR_ITERATIONS:
                    optimizer.tol = max(optimizer.tol, LARGE_TOL_PER_SUBJECT * len(optimizer.data))
                    optimizer.run(iterations - MAX_REGULAR_ITERATIONS)
        else:
            self._map_mixtures(
                lambda x: x.run(iterations), optimizers, [x.mixture for x in optimizers]
            )

    def _map_mixtures(
        self, function: Callable[[Any], Any], items: list[Any], mixtures: list[Mixture]
    ) -> Any:
        """Use all cores, if the kernels release the interpreter for long enough."""
        n_series = len(self.block) * len(self.block.layout.centre)
        work = sum(x.k * n_series * (1 + get_glmm(x).spec.state_size) for x in mixtures)
        if work > MIN_WORK_PER_THREAD * len(items):
            return parallel_map(function, items)
        return [function(item) for item in items]

    def is_degenerate(self, optimizer: QuasiNewtonOptimizer) -> bool:
        """Whether a cluster is below `min_size`, or its noise is vanishing on tied values."""
        mixture, model = optimizer.mixture, get_glmm(optimizer.mixture)
        spec, coefficients, shares = model.spec, model.coefficients, mixture.mixing.shares
        if spec.groups:  # a combination of groups may be empty
            shares = np.concatenate([np.bincount(x, shares) for x in np.transpose(spec.groups)])
        if shares.min() * self.block.total_weight < self.min_size:
            return True
        return spec.has_cluster_aux and any(
            isinstance(family, NormalFamily)
            and not family.rounding_step
            and np.ptp(family.compute_log_noise(aux_params), axis=0).max() > MAX_LOG_VARIANCE_RATIO
            for family, aux_params in zip(spec.families, coefficients.aux_params, strict=True)
        )

    def compute_correction(self, optimizer: QuasiNewtonOptimizer) -> float:
        """The second-order correction to expectation propagation, from the smallest sample."""
        model = get_glmm(optimizer.mixture)
        is_small = np.square(model.coefficients.loadings).sum() < MIN_CORRECTED_VARIANCE
        is_negligible = is_small and _count_cells(optimizer.data) <= MAX_UNCORRECTED_CELLS
        if not model.spec.is_approximate or is_negligible:
            return 0.0
        computed_at, per_subject = self._corrections.get(optimizer, (-np.inf, 0.0))
        data, is_stale = optimizer.data, optimizer.log_likelihood - computed_at > 5
        if computed_at == -np.inf or (is_stale and isinstance(data, Block)):
            per_subject = compute_ep_correction(optimizer.mixture, self.models.block)
            self._corrections[optimizer] = optimizer.log_likelihood, per_subject
        return per_subject * (data.total_weight if isinstance(data, Block) else len(data))

    def create_moves(self) -> list[Move]:
        visited: set[object] = set()

        def propose_terms(optimizer: QuasiNewtonOptimizer) -> list[Mixture]:
            penalty = max(self.penalty, np.log(self.block.total_weight))
            return self._propose_terms(optimizer.mixture, self.block, penalty)

        def propose_neighbours(optimizer: QuasiNewtonOptimizer) -> list[Mixture]:
            current, starts = get_glmm(optimizer.mixture), []
            for model in (current, *self.models.generate_neighbours(current)):
                choices = model.spec.families, model.spec.random_effects, model.spec.has_cluster_aux
                if choices not in visited and model is not current:
                    starts.append(replace(optimizer.mixture, trajectory=model))
                visited.add(choices)
            return starts

        return [propose_terms, propose_neighbours]

    def _propose_terms(
        self, mixture: Mixture, data: Block | Study, penalty: float
    ) -> list[Mixture]:
        if not self.models.chooses_terms:
            return []
        return term_selection.propose_term_counts(mixture, data, penalty)

    # Refitting on all subjects

    @property
    def _largest_block(self) -> Block:
        return (self.larger or self).block

    def list_refit_stages(self, study: Study) -> list[tuple[Block | Study, Sequence[int]]]:
        stages: list[tuple[Block | Study, Sequence[int]]] = []
        if self.larger:
            stages.append((self.larger.block, []))
        data = study if self.is_sampled else self.block
        schedule = [MAX_REFIT_ITERATIONS]
        if self.is_sampled:
            schedule = [max(UNPRUNED_CELL_ITERATIONS // _count_cells(data), 1), 1, 2, 4, *schedule]
            return [*stages, (data, schedule)]
        return [(data, schedule), (data, schedule)]  # finer integration may then be needed

    def resume(
        self, optimizer: QuasiNewtonOptimizer, data: Block | Study, is_candidate_k: bool
    ) -> QuasiNewtonOptimizer:
        if self.larger and data is self.larger.block:
            return self.larger._continue_search(optimizer, is_candidate_k)
        is_large, tol = self._is_large(data), 1e-5 if is_candidate_k else NONCANDIDATE_TOL
        if self.is_sampled and not is_candidate_k:
            tol = max(tol, NONCANDIDATE_TOL_PER_SUBJECT * len(data))
        elif is_large:
            tol = LARGE_TOL_PER_SUBJECT * len(data)
        is_coarse = is_large or (self.is_sampled and not is_candidate_k)
        mixture = select_integration(
            optimizer.mixture, self.block, self.is_sampled, is_coarse, is_candidate_k
        )
        # A sample cannot tell which terms all subjects would support.
        is_new = is_candidate_k and optimizer.data is not data
        if is_new and (starts := self._propose_terms(mixture, data, np.log(len(data)))):
            return QuasiNewtonOptimizer(starts[-1], data, tol)
        if mixture is not optimizer.mixture or optimizer.data is not data:
            return optimizer.continue_on(data, mixture, tol)
        optimizer.tol = tol
        return optimizer

    def _continue_search(
        self, optimizer: QuasiNewtonOptimizer, is_candidate_k: bool
    ) -> QuasiNewtonOptimizer:
        """Continue a fit from a smaller sample. Only a candidate chooses more than its terms."""
        resumed = optimizer.continue_on(self.block, optimizer.mixture, self.tol)
        if is_candidate_k:
            return run_stepwise_selection(self, resumed.run(20))
        if starts := self._propose_terms(resumed.run(2).mixture, self.block, self.penalty):
            resumed = QuasiNewtonOptimizer(starts[-1], self.block, self.tol)
        return resumed.run(4)

    def finalize(self, optimizers: list[QuasiNewtonOptimizer]) -> list[MixtureFit]:
        """The fits, with the correction to their integrals stored in the model."""
        fits = []
        for fit in (optimizer.fit for optimizer in optimizers):
            correction = compute_ep_correction(fit.mixture, self._largest_block)
            model = replace(get_glmm(fit.mixture), ep_correction=correction)
            mixture = replace(fit.mixture, trajectory=model)
            total = fit.log_likelihood + correction * float(fit.sizes.sum())
            fits.append(replace(fit, mixture=mixture, log_likelihood=total))
        return fits

    def _is_large(self, data: Block | Study) -> bool:
        return isinstance(data, Study) and _count_cells(data) > MAX_CELLS_FOR_EXACT_INTEGRALS


def _count_cells(data: Block | Study) -> int:
    return int((data.chunk if isinstance(data, Block) else data.chunks.all_subjects).values.size)
