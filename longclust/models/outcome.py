"""The protocols of a mixture's outcomes: the models of what is observed about a subject.

Outcomes are frozen dataclasses of arrays and plain values, so they are saved without further code.
Arrays have shape (cluster, subject), with subjects in their block's order.
"""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from longclust._kernels.runtime import Bools, Floats, Ints
from longclust.data.blocks import Block, Study
from longclust.data.chunks import Chunk
from longclust.data.layout import Layout
from longclust.models.prediction import Conditioner
from longclust.models.specification import ModelSpec


class DensityEvaluation(NamedTuple):
    log_densities: Floats  # of the values in the user's units, with all constants
    intermediates: Any = None  # results that the outcome's other methods reuse


class ParameterEstimate(NamedTuple):
    """A row of the table of parameters, in the user's units. A field of None means all."""

    part: str  # "mean", "adjust", "share", "membership", "covariance", "family" or "hazard"
    cluster: int | None
    variable: int | None  # an index into the study's variables
    term: str
    value: float
    scale: str = "linear"  # or "log", "logit", "fisher": where its interval is symmetric
    on_bound: bool = False


class ParametricModel(Protocol):
    """A part of a mixture, represented as a vector of free parameters."""

    @property
    def k(self) -> int: ...

    @property
    def n_parameters(self) -> int: ...

    @property
    def parameter_vector(self) -> Floats:
        """The free parameters, on scales where a step of 0.001 is small."""

    def with_vector(self, vector: Floats) -> Self:
        """Return a copy with `vector` as its `parameter_vector`."""

    def take_clusters(self, clusters: Ints) -> Self:
        """Return the model with the components `clusters`, in that order. Indices may repeat."""

    def list_estimates(self) -> list[ParameterEstimate]:
        """Return the same rows for any parameters, so that the delta method can difference them."""


class Outcome(ParametricModel, Protocol):
    def evaluate_densities(self, block: Block) -> DensityEvaluation:
        """log p(a subject's data | cluster), which is 0 for a subject with no data."""

    def compute_statistics(
        self, block: Block, evaluation: DensityEvaluation, weights: Floats
    ) -> Any:
        """Return arrays, or tuples of them, that are additive over blocks.

        `weights` are responsibilities, times the subject weights.
        """

    def update_parameters(
        self, statistics: Any, data: Block | Study, is_partial: bool = False
    ) -> Self:
        """Run the M-step. If `is_partial`, costly parameters may be left as they are."""

    def compute_scores(
        self, block: Block, evaluation: DensityEvaluation, responsibilities: Floats
    ) -> Floats:
        """By (subject, parameter): the log-densities' gradients, averaged over the clusters."""

    def simulate_chunk(self, block: Block, labels: Ints, rng: np.random.Generator) -> Chunk:
        """Return `block.chunk` with this outcome simulated, at the same times and missing cells."""


class TrajectoryOutcome(Outcome, Protocol):
    """The outcome that holds the repeated measures. It comes first in a mixture."""

    @property
    def layout(self) -> Layout: ...

    @property
    def families(self) -> Mapping[Hashable, str]:
        """By variable index."""

    @property
    def specification(self) -> ModelSpec: ...

    @property
    def description(self) -> str:
        """A description of the model that can follow "a mixture model with"."""

    def compute_mean_curves(self, times: Floats) -> Floats:
        """Mean values by (cluster, time, variable). Times and values are in the user's units."""

    def compute_linear_predictors(self, times: Floats) -> Floats:
        """The same curves on the scale of the coefficients, before any link is inverted."""

    def condition_on(self, block: Block) -> Conditioner: ...

    def detect_atypical(self, block: Block, evaluation: DensityEvaluation) -> Bools:
        """Flag subjects whose distance to every cluster exceeds the model's 99.9% quantile."""
