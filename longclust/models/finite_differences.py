"""Derivatives by finite differences. `step` is a scalar or has one value per parameter."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from longclust._kernels.runtime import Floats


def perturb_parameters(point: Floats, step: Floats | float, start: int = 0) -> Floats:
    """One copy of `point` per parameter from index `start` on, with `step` added to it."""
    return point + step * np.eye(len(point) - start, len(point), start)


def compute_bounded_steps(point: Floats, relative_step: float, upper: Floats) -> Floats:
    """Steps of `relative_step` * max(|point|, 1), negated where they would exceed `upper`."""
    steps = relative_step * np.maximum(np.abs(point), 1)
    return np.where(point + steps > upper, -steps, steps)


@np.errstate(invalid="ignore")
def compute_forward_differences(
    value: Any, perturbed_values: Iterable[Any], step: Floats | float
) -> Floats:
    """Derivatives of shape (*value.shape, parameter), from values at `perturb_parameters`."""
    values = list(perturbed_values)
    differences = np.reshape(values, (len(values), *np.shape(value))) - np.asarray(value, float)
    return np.moveaxis(differences, 0, -1) / step


def compute_jacobian(
    function: Callable[[Floats], Any], point: Floats, step: Floats | float, value: Any = None
) -> Floats:
    """Forward differences of shape (..., parameter). `value` is `function(point)`, if known."""
    if value is None:
        value = function(point)
    return compute_forward_differences(value, map(function, perturb_parameters(point, step)), step)


def generate_central_differences(
    function: Callable[[Floats], Floats], point: Floats, step: float, start: int = 0
) -> Iterator[Floats]:
    """Yield the derivative in each parameter from index `start` on.

    It is 0 where either value is not finite, as when a step leaves the parameter space.
    """
    for offset in perturb_parameters(np.zeros(len(point)), step, start):
        above, below = function(point + offset), function(point - offset)
        is_interior = np.isfinite(above) & np.isfinite(below)
        yield np.subtract(above, below, out=np.zeros_like(above), where=is_interior) / (2 * step)
