"""The Gaussian backend: a structured covariance of the observed values, fitted by EM."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple
from weakref import WeakSet

import numpy as np

from longclust import thresholds
from longclust._kernels.runtime import Bools, Floats, Ints
from longclust.data.basis import Basis
from longclust.data.blocks import Block, Study
from longclust.models.assignment import (
    HARD_ASSIGNMENT,
    SOFT_ASSIGNMENT,
    Assignment,
    FixedAssignment,
)
from longclust.models.clusters import MixtureFit
from longclust.models.covariance import (
    AUTO_STRUCTURE_NAMES,
    INDEPENDENCE,
    MAX_SHORT_SERIES_VISITS,
    UNSTRUCTURED,
    CovarianceStructure,
)
from longclust.models.gaussian.covariance import Covariance
from longclust.models.gaussian.effects import CovariateEffects
from longclust.models.gaussian.outcome import INITIAL_INVERSE_DF, MIN_INVERSE_DF, NormalOutcome
from longclust.models.gaussian.selection import CandidateStructures, WarmStarts
from longclust.models.mixing import EqualShares
from longclust.models.mixture import Mixture
from longclust.optimization.em import EMOptimizer, run_em
from longclust.optimization.structures import (
    MISSING_BIC_MARGIN,
    compute_cell_penalty,
    get_gaussian,
    refit_best_structures,
    select_structures,
)
from longclust.search import gaussian_starts
from longclust.search.backend import (
    MIN_FITTED_SIZE,
    Backend,
    ComparisonStage,
    Move,
    StartBudget,
    create_thorough_budget,
)
from longclust.search.initialization import find_isolated_subjects
from longclust.search.options import Options
from longclust.search.search_space import SearchSpace
from longclust.search.successive_halving import select_best_model

# Tolerances for an iteration's gain in log-likelihood per subject.
COARSE_TOL, FINE_TOL, EXACT_TOL, FULL_DATA_TOL = 2e-3, 2e-4, 1e-6, 3e-4
MAX_FULL_DATA_ITERATIONS, MAX_CURVED_ITERATIONS = 100, 3
NONCANDIDATE_TOL_RATIO = 20  # on all subjects of a large study, for a k that is not favoured
REFERENCE_CELLS = 12  # a long series has the tolerance per cell of a subject with this many
VIEW_STRUCTURES = ("car1", "exchangeable", "growth")  # the metrics of the starting partitions


class PopulationFit(NamedTuple):
    mixture: Mixture
    warm_starts: WarmStarts


@dataclass(eq=False)
class GaussianBackend(Backend):
    space: SearchSpace
    block: Block
    basis: Basis
    structures: CandidateStructures  # simple ones, which cannot absorb group differences
    between_variables: tuple[str, ...]  # the alternatives, of which BIC picks one for all k
    fixed_covariance: Covariance | None = None
    initial_centres: Floats | None = None  # (cluster, variable, time), standardized
    propose_partitions: Callable[[int], list[Ints]] | None = None  # from a coarser search
    excludes_isolated: bool = True
    study_fit: PopulationFit | None = None  # in a subsample: where its population fit starts

    has_fixed_budget = True
    max_stepwise_rounds = 1

    def __post_init__(self) -> None:
        layout, self.options = self.block.layout, self.space.options
        self.penalty = self.block.compute_bic_penalty()
        self.is_sampled = self.has_coarse_refits = self.block.likelihood_scale > 1
        self.comparison_stages = ComparisonStage(4, 0, self.penalty), ComparisonStage(30, 0, 0)
        has_many_visits = len(layout.times) > MAX_SHORT_SERIES_VISITS
        self.is_long = has_many_visits and not layout.has_irregular_times
        # Where comparing structures is slow, it is done once for each k and not for each start.
        has_choice = isinstance(self.structures, list) and len(self.structures) > 1
        self.is_slow = (self.is_long or layout.has_irregular_times) and has_choice
        self.start_structures = self.structures
        if isinstance(self.structures, list):
            variance = self.structures[-1].variance
            self.start_structures = [x for x in self.structures if x.variance == variance]
            if self.is_slow and len(self.start_structures) > 1:
                self.start_structures = [CovarianceStructure("intercept_serial", variance)]
        self.is_automatic = self.options.correlation == "auto" and not self.fixed_covariance
        self.tries_scales = self.space.is_open("scales") and not self.fixed_covariance
        is_mixed_model = self.space.is_mixed_model
        self.min_size = MIN_FITTED_SIZE if is_mixed_model else thresholds.MIN_CLUSTER_SIZE
        is_mixture = self.options.method in ("auto", "mixture")
        self._is_thorough = self.options.is_fully_specified and is_mixture
        self.warm_starts: WarmStarts = {}
        self._refined: WeakSet[EMOptimizer] = WeakSet()

    def restart(self, block: Block, options: Options) -> GaussianBackend:
        space = replace(self.space, options=options)
        study_fit = self.study_fit or PopulationFit(self.population_fit.mixture, self.warm_starts)
        return replace(self, space=space, block=block, propose_partitions=None, study_fit=study_fit)

    # Starts

    @cached_property
    def population_fit(self) -> EMOptimizer:
        """The fit of one normal population, which settles the covariance across variables."""
        if self.study_fit:
            self.warm_starts |= self.study_fit.warm_starts
            return self.optimize(self.study_fit.mixture, HARD_ASSIGNMENT, 1, FINE_TOL)
        layout, structures = self.block.layout, self.start_structures
        shared = structures[0] if isinstance(structures, dict) else structures
        outcome = NormalOutcome.create_initial(layout, self.basis, INDEPENDENCE)
        outcome = replace(
            outcome,
            covariance=self.fixed_covariance or outcome.covariance,
            effects=CovariateEffects.create_zero(layout, 1),
        ).with_free_parameters(
            covariance=not self.fixed_covariance,
            between_variables=self.between_variables != ("spherical",),
        )
        optimizer = self.optimize(Mixture(outcome, EqualShares(1)), HARD_ASSIGNMENT, 4, 1e-2)
        for iterations, tol in ((5, COARSE_TOL), (30, FINE_TOL)):
            optimizer = self.refit_structure(optimizer, shared, iterations, tol, keeps_starts=True)
        outcome = get_gaussian(optimizer)
        floor = self.options.noise_floor
        if floor is True or (floor == "auto" and self.is_automatic):
            is_required = floor is True
            outcome = gaussian_starts.add_noise_floor(outcome, self.block, is_required)
        outcomes = gaussian_starts.separate_variables(outcome, self.block, self.between_variables)
        if outcomes[0] is get_gaussian(optimizer):
            return optimizer
        mixtures = [Mixture(x, EqualShares(1)) for x in outcomes]
        starts = [self.optimize(x, HARD_ASSIGNMENT, 0, 0) for x in mixtures]
        refits = (self.refit_structure(x, structures, 5, COARSE_TOL) for x in starts)
        best = min(refits, key=self.get_sort_key)
        return self.refit_structure(best, structures, 30, FINE_TOL, keeps_starts=True)

    @cached_property
    def population(self) -> Mixture:
        outcome = get_gaussian(self.population_fit)
        return self._build_initial_mixture(outcome, np.ones((1, len(self.block))))

    @cached_property
    def cells(self) -> Floats:
        """By (subject, variable, time): complete, and without the covariates' effects."""
        return gaussian_starts.complete_cells(get_gaussian(self.population_fit), self.block)

    @cached_property
    def views(self) -> list[Floats]:
        fixed, cells = self.fixed_covariance, self.cells
        views = [fixed.whiten_values(cells) if fixed else cells.reshape(len(cells), -1)]
        if not get_gaussian(self.population_fit).covariance.is_separable:
            views.append(get_gaussian(self.population_fit).whiten_values(cells))
        if not (fixed or self.is_long or self.options.correlation is None):
            for name in VIEW_STRUCTURES:
                structures = [CovarianceStructure(name, "trend")]
                (mixture,) = select_structures(self.population_fit, structures, 0, self.warm_starts)
                views.append(get_gaussian(mixture).whiten_values(cells))
        return views

    @cached_property
    def _is_isolated(self) -> Bools:
        return find_isolated_subjects(self.views[0])

    def get_excluded_subjects(self, k: int) -> Bools:
        """K-means would give an isolated subject a cluster of its own."""
        if self.excludes_isolated and self.initial_centres is None:
            n_remaining = np.count_nonzero(~self._is_isolated)
            if n_remaining >= thresholds.MIN_CLUSTER_SIZE * k:
                return self._is_isolated
        return super().get_excluded_subjects(k)

    def get_extra_partitions(self, k: int) -> list[Ints]:
        if self.initial_centres is not None:
            population = get_gaussian(self.population_fit)
            return [gaussian_starts.assign_to_centres(population, self.block, self.initial_centres)]
        return self.propose_partitions(k) if self.propose_partitions else []

    def get_budget(self, k: int, excess: int) -> StartBudget:
        n_init = self.options.n_init
        if self._is_thorough:
            return create_thorough_budget(n_init, k)
        partitions_per_view = max(n_init // (20 if self.is_slow else 10), 1)
        return StartBudget(n_init, partitions_per_view, 0, [(10, 1)], 0, 1, 0, [(10, 1)])

    def create_mixture(
        self, responsibilities: Floats, template: Mixture | None = None, parents: Ints | None = None
    ) -> Mixture:
        is_unbalanced = self.block.has_gaps or self.block.layout.has_irregular_times
        is_incomplete = parents is None and is_unbalanced
        parents = np.zeros(len(responsibilities), int) if parents is None else parents
        outcome = get_gaussian(template or self.population_fit).take_clusters(parents)
        is_adjusted = outcome.effects is not None
        start = Mixture(outcome, EqualShares(len(parents)))
        iterations = int(is_incomplete or is_adjusted)
        optimizer = self.optimize(start, FixedAssignment(responsibilities), iterations, 0)
        if template:
            outcome = get_gaussian(optimizer).update_parameters(optimizer.statistics.outcomes[0])
            return self.assemble_mixture(outcome, responsibilities)
        mixture = select_structures(optimizer, self.start_structures, 0, dict(self.warm_starts))[0]
        return self._build_initial_mixture(get_gaussian(mixture), responsibilities)

    def _build_initial_mixture(self, outcome: NormalOutcome, responsibilities: Floats) -> Mixture:
        """The initial mixture, from an outcome with normal errors, one scale and all terms."""
        spec = self.space.initial_spec
        outcome = replace(outcome, inverse_df=INITIAL_INVERSE_DF * self._has_t_errors)
        outcome = outcome.with_free_parameters(
            df=self._has_t_errors, scales=spec.scales == "free", **self.get_term_rule(True)
        )
        return self.assemble_mixture(outcome, responsibilities)

    @cached_property
    def _has_t_errors(self) -> bool:
        is_requested = "t" in self.space.initial_spec.errors or self.space.is_open("errors")
        # Student's likelihood has no maximum if many subjects coincide, as when they stay at 0.
        constant_share = gaussian_starts.compute_constant_share(self.block)
        return is_requested and constant_share < thresholds.MAX_CONSTANT_SHARE_FOR_T

    def get_term_rule(self, is_smooth_by_default: bool) -> dict[str, float]:
        """The fields of an outcome's free parameters that make its means smooth, or not."""
        means = self.options.means
        if means == "smooth":
            return {"term_penalty": self.penalty, "n_terms": self.space.initial_spec.terms}
        is_smooth = means == "auto" and is_smooth_by_default
        return {"term_penalty": self.penalty * is_smooth, "n_terms": 0}

    def get_split_views(self, mixture: Mixture) -> list[tuple[Floats, Mixture]]:
        outcome = get_gaussian(mixture)
        views = [(gaussian_starts.project_on_mean_terms(outcome, self.cells), mixture)]
        has_heavy_tails = outcome.inverse_df > 1 / thresholds.MAX_DF_FOR_SPREAD_SPLIT
        if has_heavy_tails and (self.tries_scales or outcome.free_parameters.scales):
            sq_distances = outcome.compute_squared_distances(self.block).min(axis=0)
            log_spreads = np.log(sq_distances / np.maximum(self.block.free_cell_counts, 1) + 1e-9)
            template = replace(mixture, trajectory=outcome.with_free_parameters(scales=True))
            views.append((log_spreads[:, None], template))
        return views

    def is_extended(self, mixture: Mixture) -> bool:
        correlations = get_gaussian(mixture).covariance.correlations
        return self.is_automatic and any(
            x.structure.name not in AUTO_STRUCTURE_NAMES for x in correlations
        )

    # Optimization

    def create_optimizer(self, mixture: Mixture, assignment: Assignment, tol: float) -> EMOptimizer:
        # A mixture's likelihood is unbounded as a cluster closes in on one subject.
        min_size = self.min_size - 0.25 if assignment is SOFT_ASSIGNMENT else 0
        optimizer = EMOptimizer(mixture, self.block, assignment, tol, min_size)
        self._set_tol(optimizer, tol)
        return optimizer

    def optimize(
        self, mixture: Mixture, assignment: Assignment, iterations: int, tol: float
    ) -> EMOptimizer:
        return self.create_optimizer(mixture, assignment, tol).run(iterations)

    def create_optimizers(self, mixtures: Iterable[Mixture]) -> list[EMOptimizer]:
        return [self.create_optimizer(mixture, SOFT_ASSIGNMENT, COARSE_TOL) for mixture in mixtures]

    def set_precision(self, optimizer: EMOptimizer, is_final: bool) -> None:
        self._set_tol(optimizer, FINE_TOL if is_final else COARSE_TOL)

    def run(self, optimizers: list[EMOptimizer], iterations: int, is_final: bool = False) -> None:
        """EM is slow where clusters overlap, so a thorough search ranks starts after more steps."""
        if not self._is_thorough or self.is_sampled:
            return super().run(optimizers, iterations, is_final)
        return super().run(optimizers, 2 * iterations, is_final=True)

    def _set_tol(self, optimizer: EMOptimizer, tol: float) -> None:
        optimizer.tol = tol
        if self.is_slow and optimizer.assignment is not HARD_ASSIGNMENT:
            optimizer.full_step_interval = 0 if tol >= COARSE_TOL else 12

    def advance(self, optimizers: list[EMOptimizer], iterations: int) -> None:
        run_em([x for x in optimizers if x.pending or x.iterations < x.max_iterations], iterations)

    def is_degenerate(self, optimizer: EMOptimizer) -> bool:
        """Whether a cluster is below `min_size`, or below an equal share if that is smaller."""
        sizes = optimizer.statistics.sizes.tolist()
        min_size = min(self.min_size, round(sum(sizes)) // len(sizes))
        return min(sizes) <= (min_size - 0.5 if min_size >= 1 else min_size)

    # Model choice

    def refit_structure(
        self,
        optimizer: EMOptimizer,
        structures: CandidateStructures,
        iterations: int,
        tol: float,
        margin: float = 0.0,
        keeps_starts: bool = False,
    ) -> EMOptimizer:
        """Continue `optimizer` under the best of `structures`."""
        warm_starts = self.warm_starts if keeps_starts else dict(self.warm_starts)
        mixtures = select_structures(optimizer, structures, margin, warm_starts)
        refits = [self.optimize(x, optimizer.assignment, iterations, tol) for x in mixtures]
        return min(refits, key=lambda refit: refit.fit.compute_bic(compute_cell_penalty(refit)))

    def refine_start(self, optimizer: EMOptimizer) -> EMOptimizer:
        """Choose among the simple structures, and whether the clusters have their own scales."""
        if self.space.is_mixed_model:
            return optimizer
        best = self.refit_structure(optimizer, self.structures, 30, FINE_TOL, self._missing_margin)
        best = self.try_scales(best)
        self._refined.add(best)
        return best

    def try_scales(self, optimizer: EMOptimizer) -> EMOptimizer:
        starts = self.create_optimizers(self._propose_scales(optimizer))
        return select_best_model(self, [optimizer, *starts]) if starts else optimizer

    def create_moves(self) -> list[Move]:
        return [self.propose_structures, self._propose_scales]

    def propose_structures(self, optimizer: EMOptimizer) -> list[Mixture]:
        """Starts under better structures. The rich ones are tried now that clusters exist."""
        if isinstance(self.structures, dict):
            return []
        current = [x.structure for x in get_gaussian(optimizer).covariance.correlations]
        structures = list(current)
        if not (self.is_slow or optimizer in self._refined):
            structures = self.structures + current
        # If `is_slow`, rich structures are tried only at k = 1, or if the fit already has one.
        if not self.is_slow or optimizer.mixture.k == 1 or self.is_extended(optimizer.mixture):
            structures += self._rich_structures
        # A start that inherited its structure has not had its parameters refitted.
        is_stale = self.is_automatic and optimizer not in self._refined
        if set(structures) == set(current) and not is_stale:
            return []
        structures, warm_starts = list(dict.fromkeys(structures)), dict(self.warm_starts)
        starts = select_structures(
            optimizer, structures, self._missing_margin, warm_starts, self.penalty
        )
        return [
            x
            for x in starts
            if is_stale or current != [c.structure for c in get_gaussian(x).covariance.correlations]
        ]

    def _propose_scales(self, optimizer: EMOptimizer) -> list[Mixture]:
        mixture, outcome = optimizer.mixture, get_gaussian(optimizer)
        if mixture.k == 1 or optimizer in self._refined or not self.tries_scales:
            return []
        if outcome.free_parameters.scales:
            return [gaussian_starts.equalize_scales(mixture)]
        return [replace(mixture, trajectory=outcome.with_free_parameters(scales=True))]

    @property
    def _missing_margin(self) -> float:
        return 0.0 if self.is_slow else MISSING_BIC_MARGIN

    @cached_property
    def _rich_structures(self) -> list[CovarianceStructure]:
        layout, variance = self.block.layout, self.space.get_values("variance")[0]
        if not self.is_automatic or len(layout.times) < 3:
            return []
        structures = [CovarianceStructure("quadratic_growth", variance or "constant")]
        if len(self.block) >= thresholds.MIN_SUBJECTS_FOR_FACTORS:
            structures.append(CovarianceStructure("factor", variance or "constant"))
        max_visits = min(
            MAX_SHORT_SERIES_VISITS, len(self.block) / thresholds.MIN_SUBJECTS_PER_FREE_VISIT
        )
        if variance is None and not layout.has_irregular_times and len(layout.times) <= max_visits:
            structures.append(UNSTRUCTURED)
        return structures

    # Refitting on all subjects

    def list_refit_stages(self, study: Study) -> list[tuple[Block | Study, Sequence[int]]]:
        # A slowly converging mixture does so on the sample, where iterations are cheap.
        stages: list[tuple[Block | Study, Sequence[int]]] = [(self.block, [500])]
        if self.is_sampled:
            iterations = MAX_FULL_DATA_ITERATIONS * (1 if self.initial_centres is None else 2)
            stages.append((study, [iterations]))
        return stages

    def resume(
        self, optimizer: EMOptimizer, data: Block | Study, is_candidate_k: bool
    ) -> EMOptimizer:
        outcome, is_sampled = get_gaussian(optimizer), self.is_sampled
        if self.space.is_open("errors") and outcome.inverse_df <= MIN_INVERSE_DF:
            outcome = replace(outcome, inverse_df=0.0).with_free_parameters(df=False)
        is_curved, is_soft = any(outcome.means.degrees), optimizer.assignment is SOFT_ASSIGNMENT
        if isinstance(data, Block):
            if not is_soft or (is_sampled and (self.is_slow or not is_candidate_k)):
                optimizer.max_iterations = optimizer.iterations
                return optimizer
            tol = FINE_TOL / 4 if is_sampled or self.is_slow else EXACT_TOL
            mixture = replace(optimizer.mixture, trajectory=outcome)
            return self.create_optimizer(mixture, SOFT_ASSIGNMENT, FINE_TOL if is_curved else tol)
        outcome = outcome.with_free_parameters(
            term_penalty=data.compute_bic_penalty() * bool(outcome.free_parameters.term_penalty)
        )
        resumed = EMOptimizer(
            replace(optimizer.mixture, trajectory=outcome),
            data,
            optimizer.assignment,
            self._get_full_data_tol() * (1 if is_candidate_k else NONCANDIDATE_TOL_RATIO),
            full_step_interval=0 if data.layout.has_irregular_times else 3,
        )
        if is_curved:  # these iterations cost the most, and gain little after the first few
            resumed.max_iterations = MAX_CURVED_ITERATIONS if is_candidate_k else 1
        elif self._reselects_structure(resumed):
            resumed.max_iterations = 0
        return resumed

    def finalize(self, optimizers: list[EMOptimizer]) -> list[MixtureFit]:
        """The fits. K-means on a sample first chooses its structure again, on all subjects."""
        to_refit = [x for x in optimizers if self._reselects_structure(x)]
        iterations = MAX_FULL_DATA_ITERATIONS * (1 if self.initial_centres is None else 2)
        tol = self._get_full_data_tol()
        refits = refit_best_structures(to_refit, self.structures, iterations, tol)
        replacements = dict(zip(to_refit, refits, strict=True))
        fits = [replacements.get(optimizer, optimizer).fit for optimizer in optimizers]
        if self.is_sampled:  # curved clusters have converged on the sample
            fits = [
                replace(fit, converged=True) if any(get_gaussian(fit).means.degrees) else fit
                for fit in fits
            ]
        return fits

    def _reselects_structure(self, optimizer: EMOptimizer) -> bool:
        is_affordable = not (self.is_slow or self.block.layout.has_irregular_times)
        is_euclidean = not get_gaussian(optimizer).free_parameters.between_variables
        is_kmeans = optimizer.assignment is HARD_ASSIGNMENT and not is_euclidean
        return is_kmeans and is_affordable and self.is_sampled

    def _get_full_data_tol(self) -> float:
        if self.initial_centres is not None:
            return 1e-12
        if self.space.is_mixed_model:
            return 2 * EXACT_TOL
        cell_ratio = self.block.layout.n_free_cells / REFERENCE_CELLS
        return FULL_DATA_TOL * (max(3, cell_ratio) if self.is_slow else 1)
