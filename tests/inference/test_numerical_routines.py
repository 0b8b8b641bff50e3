"""Finite differences and Newton's method, against closed forms."""

import numpy as np
from numpy.testing import assert_allclose

from longclust.models import finite_differences
from longclust.optimization.damped_newton import maximize_penalized_likelihood


def test_bounded_steps_give_the_jacobian_without_crossing_the_bound():
    point, upper = np.array([1.0, -3.0]), np.array([1.0, np.inf])
    steps = finite_differences.compute_bounded_steps(point, 1e-7, upper)
    assert_allclose(steps, [-1e-7, 3e-7])
    jacobian = finite_differences.compute_jacobian(lambda x: [x[0] * x[1], x[1] ** 2], point, steps)
    assert_allclose(jacobian, [[-3, 1], [0, -6]], rtol=1e-6)


def test_central_differences_are_zero_where_a_step_leaves_the_domain():
    derivatives = finite_differences.generate_central_differences(
        lambda x: np.where(x >= 0, x**2 + x, -np.inf), np.array([5.0, 0, 2]), 1e-5, start=1
    )
    assert_allclose(list(derivatives), [[0, 0, 0], [0, 0, 5]])


def test_newton_converges_where_full_steps_would_diverge():
    def evaluate(x):
        return -np.log(np.cosh(x - 6)).sum(), -np.tanh(x - 6), np.diag(np.cosh(x - 6) ** -2)

    mode = maximize_penalized_likelihood(evaluate, 0.01 * np.eye(1))
    assert_allclose(-np.tanh(mode - 6), 0.01 * mode)
