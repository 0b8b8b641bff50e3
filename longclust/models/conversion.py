"""A Gaussian outcome as the same model in the GLMM backend's parameters."""

import numpy as np

from longclust._kernels.families.normal import MIN_NOISE_VARIANCE
from longclust._kernels.gaussian.structures import compute_legendre_basis, decompose_covariance
from longclust._kernels.runtime import Floats
from longclust.data.basis import evaluate_legendre
from longclust.models.gaussian.outcome import NormalOutcome
from longclust.models.glmm.families import NormalFamily
from longclust.models.glmm.outcome import GLMMOutcome
from longclust.models.glmm.random_effects import CORRELATIONS
from longclust.models.glmm.spec import GLMMSpec

MIN_VARIANCE = 1e-10  # of a random effect, on the standardized scale


def convert_to_glmm(outcome: NormalOutcome) -> GLMMOutcome:
    """For one variable with normal errors, one scale and a structure that both backends have.

    A value outside the GLMM's range, such as a negative exchangeable correlation, is moved to it.
    """
    layout, basis = outcome.layout, outcome.means.basis
    (correlation,), encoder = outcome.covariance.correlations, layout.encoder
    spec = GLMMSpec(
        (NormalFamily(float(layout.centre[0]), float(layout.scale[0])),),
        (len(basis.knots),) * outcome.k,
        CORRELATIONS[correlation.structure.name],
        len(encoder.adjust_by_cluster),
        len(encoder.adjust),
    )
    model = GLMMOutcome(layout, basis, spec, np.zeros(spec.n_parameters))
    coefficients, variance = model.coefficients, 1 / outcome.covariance.variable_precision.item()
    structure, theta = correlation.encoded_structure, correlation.theta
    components, variances, serial, noise = decompose_covariance(structure, theta)

    means = coefficients.means[0]
    means[:, spec.n_covariates :] = outcome.means.coefficients[0].T * basis.values[0, 0]
    if outcome.effects:
        means[:, : spec.n_covariates] = outcome.effects.coefficients[:, 0]
    excess_noise = max(noise * variance - MIN_NOISE_VARIANCE, MIN_NOISE_VARIANCE)
    coefficients.aux_params[:] = np.log(excess_noise)
    if n_effects := spec.random_effects.n_effects:
        loadings = _factor_random_effects(components, variance * variances.clip(0))
        coefficients.loadings[0, :, :n_effects] = loadings
    if spec.random_effects.has_serial:
        coefficients.loadings[0, 0, -1] = np.sqrt(max(serial, 0) * variance)
        rate = min(-np.log(theta[0]) / layout.visit_spacing, 0.999 * model.max_decay_rate)
        coefficients.decay[0] = -np.log(1 / rate - 1 / model.max_decay_rate)
    return model.with_vector(spec.pack_coefficients(coefficients))


def _factor_random_effects(components: Floats, variances: Floats) -> Floats:
    """The Cholesky factor of the random effects' covariance, in the GLMM's powers of time."""
    n_effects = len(variances)
    times = np.linspace(0, 1, n_effects)
    curves = components @ compute_legendre_basis(times, n_effects)
    effects = np.linalg.solve(evaluate_legendre(times, n_effects), curves.T)
    return np.linalg.cholesky(effects * variances @ effects.T + MIN_VARIANCE * np.eye(n_effects))
