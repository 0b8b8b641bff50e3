"""What the search needs from a likelihood, and what is the same for every likelihood."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from longclust._kernels.runtime import Bools, Floats, Ints
from longclust.data.blocks import Block, Study
from longclust.models.clusters import MixtureFit
from longclust.models.event import HazardModel
from longclust.models.mixing import initialize_mixing
from longclust.models.mixture import Mixture
from longclust.models.outcome import TrajectoryOutcome
from longclust.optimization import subsampling
from longclust.search.options import Options
from longclust.search.search_space import SearchSpace

MIN_SAMPLE_PER_CLUSTER = 80  # subjects, if a sample is searched
MIN_FITTED_SIZE = 0.3  # subjects' worth of probability; a smaller cluster is empty

# Each stage of successive halving: iterations, and the number or share of optimizers that go on.
type PruningSchedule = Sequence[tuple[int, float]]
# A step of model choice: from a fit, starts for the models that differ from it in one respect.
type Move = Callable[[Any], list[Mixture]]


class Optimizer(Protocol):
    """A resumable maximization of a mixture's likelihood."""

    mixture: Mixture
    data: Block | Study

    @property
    def log_likelihood(self) -> float: ...

    @property
    def expected_gain(self) -> float:
        """The increase in log-likelihood that further iterations are likely to give."""

    @property
    def fit(self) -> MixtureFit: ...

    def run(self, iterations: int) -> Self: ...


class StartBudget(NamedTuple):
    """How many starts of each kind are made at one k, and how they are pruned."""

    kmeans_starts: int
    partitions_per_view: int  # the best distinct K-means partitions that are kept
    random_starts: int
    start_schedule: PruningSchedule
    transferred_partitions: int  # starts that are repeated under the model chosen at k - 1
    splits_per_view: int
    outlier_splits: int
    split_schedule: PruningSchedule
    merge_starts: int = 0  # for split and merge; 0 skips that step


def create_thorough_budget(n_init: int, k: int) -> StartBudget:
    """The budget for a fully specified model, where only the global maximum is sought."""
    return StartBudget(
        kmeans_starts=n_init,
        partitions_per_view=max(n_init // 6, 1),
        random_starts=2 * n_init // 3,
        start_schedule=[(5 if k > 2 else 3, 1 / 2), (4, 1 / 4), (6, 1 / 8)],
        transferred_partitions=n_init // 10,
        splits_per_view=max(min(2 * (k - 1), n_init // 2), 1),
        outlier_splits=n_init // 7,
        split_schedule=[(4, 1 / 3), (4, 2), (6, 1)],
        merge_starts=n_init,
    )


class ComparisonStage(NamedTuple):
    """After `iterations`, a model goes on only if its optimistic BIC is near the best BIC."""

    iterations: int
    gain_multiplier: float  # of its expected gain
    margin: float


class Backend(ABC):
    """A family of likelihoods, on the subjects that are searched."""

    space: SearchSpace
    block: Block
    penalty: float  # of BIC, for each parameter
    comparison_stages: Sequence[ComparisonStage]
    max_stepwise_rounds: int
    has_fixed_budget: bool  # whether the starts at each k are independent of the smaller k
    has_coarse_refits: bool  # whether a k that is no candidate is refitted less exactly
    is_sampled: bool  # whether `block` is a sample of the study

    @abstractmethod
    def restart(self, block: Block, options: Options) -> Self:
        """A fresh backend for `block`. `options` differ only in the seed and the starts."""

    def without_caches(self) -> Self:
        return self.restart(replace(self.block), self.space.options)

    def __reduce__(self) -> tuple[Any, ...]:
        """A backend is a dataclass, and is pickled without its caches."""
        return type(self), tuple(getattr(self, field.name) for field in fields(self))  # type: ignore[arg-type]

    # Starts

    @property
    @abstractmethod
    def population(self) -> Mixture:
        """A fit of one cluster."""

    @property
    @abstractmethod
    def views(self) -> list[Floats]:
        """Features by (subject, feature), in which K-means finds starting partitions."""

    @abstractmethod
    def get_budget(self, k: int, excess: int) -> StartBudget:
        """`excess` is by how much k - 1 exceeds the k with the lowest BIC so far."""

    @abstractmethod
    def create_mixture(
        self, responsibilities: Floats, template: Mixture | None = None, parents: Ints | None = None
    ) -> Mixture:
        """A start that suits `responsibilities`, which are by (cluster, subject).

        It has the initial model, or that of `template`, whose clusters `parents` it continues.
        """

    @abstractmethod
    def get_split_views(self, mixture: Mixture) -> list[tuple[Floats, Mixture]]:
        """Features in which to split a cluster of `mixture`, each with the template to use."""

    @abstractmethod
    def is_extended(self, mixture: Mixture) -> bool:
        """Whether `mixture` has a model that fresh starts lack until the stepwise choice."""

    def get_excluded_subjects(self, k: int) -> Bools:
        """The subjects that take no part in the starting partitions."""
        return np.zeros(len(self.block), bool)

    def get_extra_partitions(self, k: int) -> list[Ints]:
        """Partitions that replace all K-means starts but the best."""
        return []

    # Optimization and model choice

    @abstractmethod
    def create_optimizers(self, mixtures: Iterable[Mixture]) -> list[Any]: ...

    @abstractmethod
    def advance(self, optimizers: list[Any], iterations: int) -> None:
        """Run each of `optimizers` at its present tolerance."""

    def set_precision(self, optimizer: Any, is_final: bool) -> None:  # noqa: B027
        """Unless `is_final`, a backend may let `optimizer` stop at a coarser tolerance."""

    def run(self, optimizers: list[Any], iterations: int, is_final: bool = False) -> None:
        for optimizer in optimizers:
            self.set_precision(optimizer, is_final)
        self.advance(optimizers, iterations)

    @abstractmethod
    def is_degenerate(self, optimizer: Any) -> bool: ...

    @abstractmethod
    def create_moves(self) -> list[Move]:
        """The steps of one round of stepwise model choice, in order."""

    def refine_start(self, optimizer: Any) -> Any:
        """Make the cheap model choices for the best fresh start, before comparison with splits."""
        return optimizer

    def compute_correction(self, optimizer: Any) -> float:
        """The correction to an approximate log-likelihood, for comparing different models."""
        return 0.0

    # Refitting on all subjects

    @abstractmethod
    def list_refit_stages(self, study: Study) -> list[tuple[Block | Study, Sequence[int]]]:
        """The data of each stage, with the iterations between checks that prune fits."""

    @abstractmethod
    def resume(self, optimizer: Any, data: Block | Study, is_candidate_k: bool) -> Any:
        """An optimizer that continues `optimizer` on the `data` of a refit stage."""

    @abstractmethod
    def finalize(self, optimizers: list[Any]) -> list[MixtureFit]: ...

    # Shared

    def compute_bic(self, optimizer: Optimizer, gain_multiplier: float = 0.0) -> float:
        """BIC, as it would be after `gain_multiplier` times the expected gain."""
        gain = gain_multiplier * optimizer.expected_gain if gain_multiplier else 0.0
        deviance = -2 * (optimizer.log_likelihood + gain)
        return deviance + self.penalty * optimizer.mixture.n_parameters

    def compute_corrected_bic(self, optimizer: Optimizer, gain_multiplier: float = 0.0) -> float:
        return self.compute_bic(optimizer, gain_multiplier) - 2 * self.compute_correction(optimizer)

    def get_sort_key(self, optimizer: Optimizer, bic_offset: float = 0.0) -> tuple[bool, float]:
        """A sort key: fits that are not degenerate come first, by BIC plus `bic_offset`."""
        return self.is_degenerate(optimizer), self.compute_bic(optimizer) + bic_offset

    def compute_responsibilities(self, mixture: Mixture) -> Floats:
        return mixture.e_step(self.block).memberships.responsibilities

    def compute_labels(self, mixture: Mixture) -> Ints:
        return self.compute_responsibilities(mixture).argmax(axis=0)

    def assemble_mixture(self, trajectory: TrajectoryOutcome, responsibilities: Floats) -> Mixture:
        """Add the membership model and any hazards that suit `responsibilities`."""
        block, encoder = self.block, self.block.layout.encoder
        hazards: tuple[HazardModel, ...] = ()
        if encoder.event:
            hazards = (HazardModel.from_responsibilities(encoder, block, responsibilities),)
        mixing = initialize_mixing(encoder.predictors, block, responsibilities)
        return Mixture(trajectory, mixing, hazards)


def draw_samples(study: Study, sizes: list[int], seed: int) -> list[Block]:
    """Nested weighted samples of about `sizes`, or the whole study if at most `2 * sizes[0]`."""
    if len(study) <= 2 * sizes[0]:
        return [subsampling.drop_empty_subjects(subsampling.merge_blocks(study))]
    return subsampling.draw_weighted_samples(study, sizes, seed)


def encode_labels(labels: Ints, k: int) -> Floats:
    """Responsibilities of 0 and 1. A subject labelled -1 is in no cluster."""
    return (labels == np.arange(k)[:, None]).astype(float)
