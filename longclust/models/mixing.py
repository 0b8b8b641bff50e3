"""Models of the mixing proportions: each cluster's prior probability."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from longclust._kernels.runtime import Floats, Ints
from longclust.data.blocks import Block
from longclust.data.design import Design
from longclust.models.fisher_scoring import LikelihoodDerivatives, compute_scoring_step
from longclust.models.outcome import ParameterEstimate

# Each has the `shares` at the predictors' means. Log priors are by (cluster, subject), or by
# (cluster, 1) if there are no predictors.
type MixingModel = EqualShares | FreeShares | LogitShares


@dataclass(frozen=True, eq=False)
class EqualShares:
    """Fixed shares of 1 / k, as in K-means."""

    k: int
    n_parameters = 0

    @property
    def shares(self) -> Floats:
        return np.full(self.k, 1 / self.k)

    @property
    def parameter_vector(self) -> Floats:
        return np.empty(0)

    def with_vector(self, vector: Floats) -> EqualShares:
        return self

    def take_clusters(self, clusters: Ints) -> EqualShares:
        return EqualShares(len(clusters))

    def list_estimates(self) -> list[ParameterEstimate]:
        return []

    def compute_log_priors(self, block: Block) -> Floats:
        return np.log(self.shares)[:, None]

    def compute_statistics(self, block: Block, weights: Floats) -> float:
        return 0.0

    def update_parameters(self, statistics: float) -> EqualShares:
        return self

    def compute_scores(self, block: Block, responsibilities: Floats) -> Floats:
        return np.empty((len(block), 0))


@dataclass(frozen=True, eq=False)
class FreeShares:
    """A share for each cluster. The parameters are log odds against the first."""

    shares: Floats

    @property
    def k(self) -> int:
        return len(self.shares)

    @property
    def n_parameters(self) -> int:
        return self.k - 1

    @property
    def parameter_vector(self) -> Floats:
        return np.log(self.shares[1:] / self.shares[0])

    def with_vector(self, vector: Floats) -> FreeShares:
        log_odds = np.append(0, vector)
        return self.update_parameters(np.exp(log_odds - log_odds.max()))

    def take_clusters(self, clusters: Ints) -> FreeShares:
        return self.update_parameters(self.shares[clusters])

    def list_estimates(self) -> list[ParameterEstimate]:
        return list_share_estimates(self.shares) if self.k > 1 else []

    def compute_log_priors(self, block: Block) -> Floats:
        return np.log(self.shares)[:, None]

    def compute_statistics(self, block: Block, weights: Floats) -> Floats:
        return weights.sum(axis=1)

    def update_parameters(self, statistics: Floats) -> FreeShares:
        return FreeShares((statistics + 1e-100) / sum(statistics.tolist()))

    def compute_scores(self, block: Block, responsibilities: Floats) -> Floats:
        return responsibilities[1:].T - self.shares[1:]


@dataclass(frozen=True, eq=False)
class LogitShares:
    """A multinomial logit: log odds against the first cluster that are linear in predictors."""

    design: Design
    coefficients: Floats  # (cluster, 1 + column), with an intercept first; the first row is 0

    @classmethod
    def from_shares(cls, design: Design, shares: Floats) -> LogitShares:
        """Create a model with these `shares` and all predictor coefficients 0."""
        coefficients = np.zeros((len(shares), 1 + len(design)))
        coefficients[:, 0] = np.log(shares / shares[0])
        return cls(design, coefficients)

    @property
    def k(self) -> int:
        return len(self.coefficients)

    @property
    def n_parameters(self) -> int:
        return self.coefficients[1:].size

    @property
    def shares(self) -> Floats:
        return np.exp(_compute_log_softmax(self.coefficients[:, 0]))

    @property
    def parameter_vector(self) -> Floats:
        return self.coefficients[1:].ravel()

    def with_vector(self, vector: Floats) -> LogitShares:
        coefficients = np.append(self.coefficients[0], vector).reshape(self.coefficients.shape)
        return replace(self, coefficients=coefficients)

    def take_clusters(self, clusters: Ints) -> LogitShares:
        coefficients = self.coefficients[clusters]
        return replace(self, coefficients=coefficients - coefficients[0])

    def list_estimates(self) -> list[ParameterEstimate]:
        effects, shifts = self.design.unwhiten_coefficients(self.coefficients[:, 1:])
        values = np.column_stack([self.coefficients[:, 0] + shifts, effects]).tolist()
        return [
            ParameterEstimate("membership", j, None, term, value)
            for j in range(1, self.k)
            for term, value in zip(["intercept", *self.design.column_names], values[j], strict=True)
        ]

    def compute_log_priors(self, block: Block) -> Floats:
        return _compute_log_softmax(self.coefficients @ _get_design_matrix(block).T)

    def compute_statistics(self, block: Block, weights: Floats) -> LikelihoodDerivatives:
        X = _get_design_matrix(block)
        subject_weights = weights.sum(axis=0)
        priors = np.exp(self.compute_log_priors(block))[1:]
        gradient = ((weights[1:] - priors * subject_weights) @ X).ravel()
        information = compute_logit_information(priors.T, X, subject_weights)
        return LikelihoodDerivatives(gradient, information)

    def update_parameters(self, statistics: LikelihoodDerivatives) -> LogitShares:
        return self.with_vector(self.parameter_vector + compute_scoring_step(statistics))

    def compute_scores(self, block: Block, responsibilities: Floats) -> Floats:
        residuals = responsibilities - np.exp(self.compute_log_priors(block))
        return compute_logit_scores(residuals[1:].T, _get_design_matrix(block))


def list_share_estimates(shares: Floats) -> list[ParameterEstimate]:
    indexed = enumerate(shares.tolist())
    return [ParameterEstimate("share", j, None, "share", share, "logit") for j, share in indexed]


def initialize_mixing(design: Design, block: Block, responsibilities: Floats) -> MixingModel:
    """Fit initial shares to `responsibilities`, with the predictors of `design`, if any."""
    # Smooth the labels: under complete separation, hard ones give infinite coefficients.
    weights = (0.98 * responsibilities + 0.02 / len(responsibilities)) * block.weights
    shares = weights.sum(axis=1) / weights.sum()
    if not len(design):
        return FreeShares(shares)
    mixing = LogitShares.from_shares(design, shares)
    for _ in range(2):
        mixing = mixing.update_parameters(mixing.compute_statistics(block, weights))
    return mixing


def _get_design_matrix(block: Block) -> Floats:
    columns = block.chunk.columns["predictors"]
    return block.get_or_compute(
        "predictors", lambda: np.column_stack([np.ones(len(block)), columns])
    )


def compute_logit_priors(coefficients: Floats, predictors: Floats) -> Floats:
    """Multinomial logit probabilities of shape (subject, cluster).

    `coefficients` has shape (k - 1, 1 + predictor): log odds against cluster 0, intercept first.
    """
    logits = np.zeros((len(coefficients) + 1, len(predictors)))
    logits[1:] = coefficients[:, :1] + coefficients[:, 1:] @ predictors.T
    return softmax(logits, axis=0).T


def compute_logit_scores(residuals: Floats, X: Floats) -> Floats:
    """Scores by (subject, coefficient): the row-wise Kronecker product of `residuals` and `X`.

    `residuals` are posteriors minus priors, by (subject, k - 1). `X` includes the intercept.
    """
    return (residuals[:, :, None] * X[:, None]).reshape(len(X), -1)


def compute_logit_information(probabilities: Floats, X: Floats, weights: Floats) -> Floats:
    """The information matrix at (subject, k - 1) `probabilities`. `X` includes the intercept."""
    n_logits, n_columns = probabilities.shape[1], X.shape[1]
    information = np.empty((n_logits, n_columns, n_logits, n_columns))
    weighted_design, identity = np.multiply(X.T, weights, order="C"), np.eye(n_logits)
    for i in range(n_logits):  # the blocks on and below the diagonal, and their transposes
        covariances = probabilities[:, i] * (identity[i:, i, None] - probabilities.T[i:])
        information[i:, :, i] = blocks = covariances[:, None] * weighted_design @ X
        information[i, :, i:] = blocks.swapaxes(0, 1)
    return information.reshape(n_logits * n_columns, n_logits * n_columns)


def _compute_log_softmax(logits: Floats) -> Floats:
    logits = logits - logits.max(axis=0)
    return logits - np.log(np.exp(logits).sum(axis=0))
