"""Newton's method with a bounded step and step halving."""

from collections.abc import Callable

import numpy as np

from longclust._kernels.runtime import Floats

MAX_ITER, MAX_HALVINGS = 40, 20
MAX_STEP = 3.0  # in any one parameter
DECREMENT_TOL = 1e-9  # for the squared Newton decrement


def maximize_penalized_likelihood(
    evaluate: Callable[[Floats], tuple[float, Floats, Floats]], prior_precision: Floats
) -> Floats:
    """The posterior mode under a normal prior with mean 0, where the search starts.

    `evaluate` returns the log-likelihood, the score and the information, which may be indefinite.
    """
    point = np.zeros(len(prior_precision))
    objective, score, information = evaluate(point)
    for _ in range(MAX_ITER):
        gradient = score - prior_precision @ point
        eigenvalues, eigenvectors = np.linalg.eigh(information + prior_precision)
        step = eigenvectors @ (gradient @ eigenvectors / np.maximum(np.abs(eigenvalues), 1e-12))
        if step @ gradient < DECREMENT_TOL:
            return point + step
        step /= max(np.abs(step).max() / MAX_STEP, 1)
        for halving_count in range(MAX_HALVINGS):
            candidate = point + step / 2**halving_count
            log_likelihood, score, information = evaluate(candidate)
            candidate_objective = log_likelihood - candidate @ prior_precision @ candidate / 2
            if candidate_objective > objective:
                break
        else:
            break
        point, objective = candidate, candidate_objective
    return point
