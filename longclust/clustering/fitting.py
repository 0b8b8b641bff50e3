"""`search_models`: the clusters at each k, by the method that the options call for."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from longclust._kernels.runtime import Floats
from longclust.clustering.dispatch import Problem
from longclust.data.blocks import Block, Study
from longclust.data.chunks import ChunkedData
from longclust.data.layout import compute_moments, fit_scaling_layout
from longclust.errors import InputError
from longclust.messages import format_option, select_wording
from longclust.models.clusters import MixtureFit
from longclust.models.gaussian.outcome import NormalOutcome
from longclust.optimization.lloyd import count_distinct_rows
from longclust.optimization.structures import get_gaussian
from longclust.search import plain_kmeans
from longclust.search.backend import Backend
from longclust.search.candidates import Candidate
from longclust.search.history import SearchHistory
from longclust.search.kmeans import SampleSolution
from longclust.search.mixture_search import START_COLUMN, Solution
from longclust.search.model_search import EUCLIDEAN, MAHALANOBIS, MIXTURE
from longclust.search.options import USER_SUPPLIED, Options
from longclust.search.refit import converge_fits, refit_models
from longclust.search.search_space import SearchSpace
from longclust.search.setup import (
    create_gaussian_backend,
    create_glmm_backend,
    create_model_search,
    prefers_gaussian_backend,
)
from longclust.selection.criteria import CRITERIA
from longclust.selection.evidence import Evidence
from longclust.selection.resampling import Resampler
from longclust.selection.select_k import ModelScore, find_leader, is_still_improving
from longclust.selection.separation import count_groups

# If K-means has these at their defaults, its own search also gives the evidence for k.
MODEL_ARGUMENTS = (
    *("correlation", "residuals", "init", "variance", "means", "errors", "scales"),
    *("between_variables", "log_shift", "continuum", "noise_floor"),
)


def resolve_method(options: Options) -> str:
    """The method, or "auto" if it is to depend on whether groups are distinct."""
    if options.method != "auto":
        return options.method
    if options.covariate_arguments or options.continuum not in ("auto", 0):
        return "mixture"
    is_by_distance = options.criterion != "auto" and CRITERIA[options.criterion].formula
    has_fixed_metric = (
        options.correlation in (None, USER_SUPPLIED) or options.residuals == "overall"
    )
    if has_fixed_metric or is_by_distance or options.init == USER_SUPPLIED:
        return "kmeans"
    is_by_likelihood = options.criterion not in ("auto", "evidence")
    return "mixture" if options.is_fully_specified or is_by_likelihood else "auto"


@dataclass(eq=False)
class Fitter:
    """Searches a sample, or all of a small study, and refits on every subject."""

    chunks: ChunkedData
    problem: Problem
    max_k: int
    fixed_outcome: NormalOutcome | None = None  # holds the user's covariance
    initial_centres: Floats | None = None  # in the user's units
    history: SearchHistory | None = None

    def __post_init__(self) -> None:
        space, chunks, centres = self.problem.space, self.chunks, self.initial_centres
        self.space, self.options, self.moments = space, space.options, compute_moments(chunks)
        self.method = "mixture" if space.is_mixed_model else resolve_method(self.options)
        has_grid = chunks.common_times is not None
        self.is_plain = self.options.is_plain_kmeans and has_grid and self.method != "mixture"
        if self.options.requires_plain_kmeans and not self.is_plain:
            alignment = select_wording(python="align_visits", command_line="--align")
            raise InputError(
                f"Other distances and median centres need common visit times: use {alignment}."
            )
        if "lmr" in self.options.criteria and self.method not in ("auto", "mixture"):
            mixture = format_option("method", "mixture")
            raise InputError(f"The Lo-Mendell-Rubin test compares likelihoods: pass {mixture}.")
        self._n_groups = 1
        self._methods: dict[int, str] = {}  # by k, as the evidence chooses them
        self._nested_mixtures: dict[int, Candidate] = {}
        if self.is_plain:
            self.study, self._samples = plain_kmeans.prepare_study(
                chunks, self.moments, self.options, self.max_k, centres is not None
            )
            return
        backend: Backend
        if prefers_gaussian_backend(space, chunks):
            self.study, backend = create_gaussian_backend(
                space, chunks, self.moments, self.max_k, self.fixed_outcome, centres
            )
        else:
            self.study = Study(fit_scaling_layout(chunks, self.moments), chunks)
            families, log_ranges = self.problem.families, self.problem.log_ranges
            backend = create_glmm_backend(space, self.study, families, log_ranges)
        self.search = create_model_search(backend, self.moments, self.max_k, self.history)
        self._samples = [backend.block]

    @property
    def block(self) -> Block:
        """The subjects that are searched."""
        return self._samples[0]

    @cached_property
    def evidence(self) -> Evidence:
        """From the user's own mixture, or from the default one if the method has none."""
        if self.method == "mixture" or (self.method == "auto" and self.options.criterion != "auto"):
            return Evidence(self.search, [MIXTURE])
        is_default = all(getattr(self.options, x) == getattr(Options, x) for x in MODEL_ARGUMENTS)
        if is_default or self.method == "auto":
            return Evidence(self.search, [MIXTURE, MAHALANOBIS])
        space = SearchSpace.create_default(self.options, list(self.space.variables))
        backend = create_gaussian_backend(space, self.chunks, self.moments, self.max_k)[1]
        search = create_model_search(backend, self.moments, self.max_k, self.history)
        return Evidence(search, [MIXTURE, MAHALANOBIS])

    @cached_property
    def resampler(self) -> Resampler:
        """Repeats this fitter's search on subsamples."""
        if self.method in ("auto", "mixture"):
            return self.evidence.resampler
        create_search: Any = partial(plain_kmeans.PlainSearch, self.options, self.initial_centres)
        if not self.is_plain:
            create_search = self.search.create_factory()
        return Resampler(self.block, self.options.random_state, create_search)

    @property
    def chooses_method(self) -> bool:
        """Whether the evidence decides what kind of clusters even a single k has."""
        has_substitute = self._independent_fitter and not self.options.covariate_arguments
        return self.method == "auto" or bool(has_substitute)

    @cached_property
    def _independent_fitter(self) -> Fitter | None:
        """For a model that has no K-means: the mixture with independent visits, if it is allowed.

        Like Euclidean K-means, it divides one population along its largest differences.
        """
        options = self.options
        needs_likelihood = self.space.is_mixed_model or options.covariate_arguments
        is_open = (options.method, options.correlation, options.scales) == ("auto",) * 3
        is_open &= options.continuum == "auto" and not options.argument_by_cluster
        if not (needs_likelihood and is_open):
            return None
        options = replace(options, correlation="independence", scales="equal", method="mixture")
        space = replace(self.space, options=options, allows_glmm=self.space.is_mixed_model)
        return replace(self, problem=self.problem._replace(space=space))

    def count_supported_clusters(self, is_range: bool) -> tuple[int, int]:
        """The number of subjects that are searched, and the most clusters that they support."""
        n_subjects = self.block.subject_count
        max_k = len(self.block)  # if identical subjects have been merged
        if self.is_plain or prefers_gaussian_backend(self.space, self.chunks):
            max_k = count_distinct_rows(self.block.kmeans_points.columns.T, self.max_k)
        limit = max(n_subjects - 1 if self.is_plain else n_subjects // 2, 1)
        return n_subjects, min(max_k, limit) if is_range else max_k

    def score_models(self, ks: list[int]) -> dict[int, ModelScore]:
        """The evidence by k, from which `search_models` then takes the method at each of `ks`."""
        scores = self.evidence.compute_scores(ks[-1])
        if self.method not in ("auto", "mixture"):
            return scores
        leader = find_leader(scores)
        self._n_groups = 1 if is_still_improving(scores) else leader
        if self.method == "auto" or self._independent_fitter:
            self._methods = {
                k: self.evidence.select_method(k, self._n_groups) for k in ks if k != leader
            }
        self._methods[leader] = scores[leader].method or MIXTURE
        needed_ks = [k for k in ks if self._n_groups == 1 and self._methods.get(k) == MIXTURE]
        last_needed_k = max([leader, *needed_ks])
        self._nested_mixtures = self.search.get_nested_mixtures(last_needed_k, ks[-1])
        return scores

    def search_models(self, ks: list[int]) -> dict[int, Solution]:
        """The best clusters at each k. A single k has the finest tolerance."""
        if self.is_plain:
            return plain_kmeans.search_plain_kmeans(
                self.study, self._samples, ks, self.options, self.initial_centres
            )
        solutions: dict[int, Solution] = {}
        for fitter in dict.fromkeys(map(self.get_fitter, ks)):
            fitter_ks = [k for k in ks if self.get_fitter(k) is fitter]
            sample_solutions = fitter._search_sample(fitter_ks)
            candidate_ks = fitter._list_candidate_ks(fitter_ks, self._n_groups)
            if len(ks) == 1:
                candidate_ks = set(ks)
            solutions |= refit_models(fitter.search, fitter.study, sample_solutions, candidate_ks)
        return {k: solutions[k] for k in ks}

    def _list_candidate_ks(self, ks: list[int], min_k: int) -> set[int]:
        """Those of `ks` that are neither below `min_k` nor beyond the best BIC."""
        return {k for k in ks if k >= min_k and not self.search.count_excess_clusters(k)}

    def get_fitter(self, k: int) -> Fitter:
        """The fitter of the clusters at `k`."""
        return (self._methods.get(k) == EUCLIDEAN and self._independent_fitter) or self

    def fit_replaced_mixtures(self, ks: list[int]) -> dict[int, MixtureFit]:
        """The mixture on all subjects, at each of `ks` where the evidence chose other clusters."""
        replaced_ks = [k for k in ks if self._methods.get(k, MIXTURE) != MIXTURE]
        return self.fit_mixtures(replaced_ks, min_k=ks[-1] + 1)

    def fit_mixtures(self, ks: list[int], min_k: int = 1) -> dict[int, MixtureFit]:
        """The best mixtures on all subjects. Those below `min_k` have a coarser tolerance."""
        if not ks:
            return {}
        optimizers = {k: self._get_mixture(k).optimizer for k in ks}
        candidate_ks = self._list_candidate_ks(ks, min_k)
        fits = converge_fits(self.search.backend, self.study, optimizers, candidate_ks)
        return dict(zip(ks, fits, strict=True))

    def count_mixture_groups(self, k: int) -> int:
        """The number of distinct groups in the tabulated mixture at `k`."""
        if k in self._nested_mixtures and self._nested_mixtures[k] != self.search.get_best(k):
            return count_groups(self._nested_mixtures[k].optimizer.fit, self.block)
        return self.evidence.count_groups(MIXTURE, k)

    def _get_mixture(self, k: int) -> Candidate:
        return self._nested_mixtures.get(k) or self.search.get_best(k)

    def _search_sample(self, ks: list[int]) -> dict[int, SampleSolution]:
        search, is_kmeans = self.search, self.method not in ("auto", "mixture")
        search.backend.views  # noqa: B018  (computed once, and not by every thread)

        def search_k(k: int) -> SampleSolution:
            method = MAHALANOBIS if is_kmeans else self._methods.get(k, MIXTURE)
            return self._get_solution(method, k)

        if is_kmeans:
            return dict(zip(ks, search.block.map_tasks(search_k, ks[::-1])[::-1], strict=True))
        if search.backend.has_fixed_budget and START_COLUMN not in search.block.chunk.columns:
            search.prepare(ks[-1])
        return {k: search_k(k) for k in ks}

    def _get_solution(self, method: str, k: int) -> SampleSolution:
        if method == MIXTURE:
            return self._get_mixture(k).solution
        mahalanobis = self.search.get_kmeans(MAHALANOBIS, k)
        if method == MAHALANOBIS or self.options.correlation != "auto":  # the user's metric
            return mahalanobis
        euclidean = self.search.get_kmeans(EUCLIDEAN, k)
        if self.search.backend.is_degenerate(euclidean.optimizer):
            return mahalanobis
        return euclidean._replace(member_start=get_gaussian(mahalanobis.optimizer))
