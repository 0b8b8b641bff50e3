"""The covariance of a fit's parameters, and the delta method for functions of them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from longclust._kernels.runtime import Bools, Floats, Ints
from longclust.data.blocks import Block, Study
from longclust.errors import InputError
from longclust.inference.sandwich import compute_score_covariance
from longclust.messages import format_option
from longclust.models.clusters import MixtureFit
from longclust.models.finite_differences import (
    compute_forward_differences,
    compute_jacobian,
    perturb_parameters,
)
from longclust.models.gaussian.outcome import NormalOutcome
from longclust.models.mixing import LogitShares
from longclust.models.mixture import Mixture
from longclust.optimization import subsampling
from longclust.progress import show_progress

MAX_PARAMETERS = 2000
SAMPLE_SIZE = 15_000
DIFFERENCE_STEP = 1e-5
MIN_CURVATURE = 0.01  # a direction with less information (a standard error over 10) is flat
MAX_FLAT_ERROR = 0.01  # that flat directions may add to a mean's standard error, in SDs


@dataclass(frozen=True, eq=False)
class ParameterCovariance:
    """The covariance of the estimate of a mixture's parameter vector."""

    covariance: Floats  # restricted to the directions in which the likelihood is curved
    flat_directions: Floats  # (parameter, direction): the other directions
    average_shares: Floats  # (cluster, 2): with predictors, the mean prior and its standard error
    is_sandwich: bool = False
    df: float = np.inf  # of Student's t: the number of sampling units minus 1

    def compute_errors(
        self, mixture: Mixture, function: Callable[[Mixture], Any], tolerance: Floats | float = 0.0
    ) -> Floats:
        """Delta-method standard errors of `function(mixture)`.

        An error that the flat directions dominate is NaN, unless they add less than `tolerance`.
        """
        return self._compute_errors(compute_mixture_jacobian(mixture, function), tolerance)

    def compute_covariance(self, mixture: Mixture, function: Callable[[Mixture], Any]) -> Floats:
        """The covariance of the vector `function(mixture)`; NaN where its errors are."""
        jacobian = compute_mixture_jacobian(mixture, function)
        is_undefined = np.isnan(self._compute_errors(jacobian, 0.0))
        matrix = jacobian @ self.covariance @ jacobian.T
        return np.where(is_undefined | is_undefined[:, None], np.nan, (matrix + matrix.T) / 2)

    def _compute_errors(self, jacobian: Floats, tolerance: Floats | float) -> Floats:
        variances = np.maximum(((jacobian @ self.covariance) * jacobian).sum(axis=-1), 0)
        flat_variances = np.square(jacobian @ self.flat_directions).sum(axis=-1) / MIN_CURVATURE
        errors = np.where(flat_variances > np.maximum(variances, 1e-12), np.nan, np.sqrt(variances))
        return np.where(flat_variances < tolerance**2, np.sqrt(variances + flat_variances), errors)

    def permute_clusters(self, mixture: Mixture, order: Ints) -> ParameterCovariance:
        """The covariance for `mixture` with its clusters permuted by `order`."""
        jacobian = compute_mixture_jacobian(
            mixture, lambda x: x.take_clusters(order).parameter_vector
        )
        shares = self.average_shares
        return replace(
            self,
            covariance=jacobian @ self.covariance @ jacobian.T,
            flat_directions=jacobian @ self.flat_directions,
            average_shares=shares[order] if len(shares) else shares,
        )


@show_progress("Standard errors")
def estimate_parameter_covariance(
    fit: MixtureFit, study: Study, sample_size: int = SAMPLE_SIZE, is_robust: bool = False
) -> ParameterCovariance:
    """The inverse observed information; or the sandwich, on request or with a sampling design.

    The information takes one pass per parameter, so a study of over twice `sample_size` subjects
    is subsampled.
    """
    mixture, columns = fit.mixture, study.chunks.all_subjects.columns
    if len(study) > 2 * sample_size:
        (sample,) = subsampling.draw_weighted_samples(study, [sample_size], seed=0)
        _, information = _compute_gradient_and_information(mixture, sample)
        gradient = study.sum_over_blocks(partial(_sum_scores, [mixture]))[0]
    else:
        gradient, information = _compute_gradient_and_information(mixture, study)
    basis = np.eye(len(gradient))[:, ~_find_active_bounds(mixture, gradient, information)]
    curvatures, eigenvectors = np.linalg.eigh(basis.T @ information @ basis)
    is_curved, directions = curvatures > MIN_CURVATURE, basis @ eigenvectors
    inverse = directions[:, is_curved] / curvatures[is_curved] @ directions[:, is_curved].T
    estimate = ParameterCovariance(inverse, directions[:, ~is_curved], np.empty((0, 2)))
    is_robust |= fit.layout.encoder.standard_errors == "robust"
    if is_robust or "weight" in columns or "unit" in columns:
        meat, unit_count = compute_score_covariance(study, partial(_compute_scores, mixture))
        df = max(unit_count - 1, 1) if "unit" in columns else np.inf
        estimate = replace(estimate, covariance=inverse @ meat @ inverse, is_sandwich=True, df=df)
    if isinstance(mixture.mixing, LogitShares) and mixture.k > 1:
        shares = _estimate_average_shares(mixture, study, estimate)
        estimate = replace(estimate, average_shares=shares)
    return estimate


def compute_mixture_jacobian(mixture: Mixture, function: Callable[[Mixture], Any]) -> Floats:
    """The derivatives of `function` in the mixture's parameters, of shape (..., parameter)."""
    vector = mixture.parameter_vector
    return compute_jacobian(lambda x: function(mixture.with_vector(x)), vector, DIFFERENCE_STEP)


def compute_curve_errors(fit: MixtureFit, covariance: ParameterCovariance, times: Floats) -> Floats:
    """The standard errors of the mean curves at `times`.

    Under separation the coefficients are unbounded, but the means at the end of the scale are not.
    """
    tolerance = MAX_FLAT_ERROR * fit.layout.scale
    return covariance.compute_errors(
        fit.mixture, lambda model: model.trajectory.compute_mean_curves(times), tolerance
    )


def get_estimate_values(mixture: Mixture) -> list[float]:
    return [estimate.value for estimate in mixture.list_estimates()]


def _compute_gradient_and_information(
    mixture: Mixture, data: Block | Study
) -> tuple[Floats, Floats]:
    """The log-likelihood's gradient and, by differencing it, the observed information."""
    vector = mixture.parameter_vector
    if len(vector) > MAX_PARAMETERS:
        raise InputError(
            f"The model has {len(vector):,} parameters, and standard errors are computed for at "
            f"most {MAX_PARAMETERS:,}. Use {format_option('means', 'spline')} or 'polynomial', or "
            "fewer variables."
        )
    points = [vector, *perturb_parameters(vector, DIFFERENCE_STEP)]
    mixtures = list(map(mixture.with_vector, points))
    # A Gaussian outcome's other scores take two passes each. Their derivatives in the means, which
    # come first, equal the derivatives of the means' scores in those parameters.
    trajectory = mixture.trajectory
    n_means = trajectory.means.n_parameters if isinstance(trajectory, NormalOutcome) else 0
    gradient, *perturbed = data.sum_over_blocks(partial(_sum_scores, mixtures, n_means=n_means))
    hessian = compute_forward_differences(gradient, perturbed, DIFFERENCE_STEP)
    hessian[n_means:, :n_means] = hessian[:n_means, n_means:].T
    return gradient, -np.nan_to_num(hessian + hessian.T) / 2


def _find_active_bounds(mixture: Mixture, gradient: Floats, information: Floats) -> Bools:
    """The parameters at a bound where the gradient is not zero. They are treated as known."""
    is_on_bound = [estimate.on_bound for estimate in mixture.list_estimates()]
    if not any(is_on_bound):
        return np.zeros(len(gradient), bool)
    jacobian = compute_mixture_jacobian(mixture, get_estimate_values)[is_on_bound]
    is_stationary = gradient**2 < 0.01 * information.diagonal()
    return np.asarray((jacobian != 0).any(axis=0) & ~is_stationary)


def _compute_scores(mixture: Mixture, block: Block) -> Floats:
    return mixture.compute_scores(block)[1]


def _sum_scores(mixtures: list[Mixture], block: Block, n_means: int = 0) -> Floats:
    """The gradients. Those of `mixtures[1 : n_means + 1]` are 0 beyond the first `n_means`."""

    def compute_gradient(index: int) -> Floats:
        mixture: Any = mixtures[index]
        if not 1 <= index <= n_means:
            return block.weights @ _compute_scores(mixture, block)
        memberships, (evaluation, *_) = mixture.e_step(block)
        arguments = block, evaluation, memberships.responsibilities
        gradient = np.zeros(len(mixture.parameter_vector))
        gradient[:n_means] = block.weights @ mixture.trajectory.compute_mean_scores(*arguments)
        return gradient

    return np.array(block.map_tasks(compute_gradient, range(len(mixtures))))


def compute_prior_deviations(mixture: Mixture, shares: Floats | float, block: Block) -> Floats:
    return np.exp(mixture.mixing.compute_log_priors(block)).T - shares


def sum_priors(mixture: Mixture, block: Block) -> Floats:
    return block.weights @ compute_prior_deviations(mixture, 0, block)


def _estimate_average_shares(
    mixture: Mixture, study: Study, covariance: ParameterCovariance
) -> Floats:
    """Mean priors, with errors that combine coefficient variance and covariate sampling."""

    def compute_totals(model: Mixture) -> Floats:
        return study.sum_over_blocks(partial(sum_priors, model))

    totals, errors = compute_totals(mixture), covariance.compute_errors(mixture, compute_totals)
    shares = totals / totals.sum()
    deviations = partial(compute_prior_deviations, mixture, shares)
    sampling_variances = np.diag(compute_score_covariance(study, deviations)[0])
    return np.column_stack([shares, np.sqrt(errors**2 + sampling_variances) / totals.sum()])
