"""One step of Fisher scoring, as the M-step for parameters with no closed-form update."""

from typing import NamedTuple

import numpy as np

from longclust._kernels.runtime import Floats


class LikelihoodDerivatives(NamedTuple):
    """The derivatives of a weighted log-likelihood. Additive over blocks."""

    gradient: Floats
    information: Floats


def compute_scoring_step(derivatives: LikelihoodDerivatives) -> Floats:
    """Return the step, shrunk logarithmically to avoid overshooting on exponential terms."""
    gradient, information = derivatives
    if not len(gradient):
        return gradient
    # Damping by |gradient| keeps a parameter with no information from dominating the step.
    damping = np.diag(np.abs(gradient) / 4 + 1e-9 * (1 + np.diag(information)))
    step = np.linalg.solve(information + damping, gradient)
    max_change = np.abs(step).max()
    return np.asarray(step * np.log1p(max_change) / max_change if max_change else step)
