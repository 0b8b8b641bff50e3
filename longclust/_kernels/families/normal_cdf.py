"""The normal distribution function in vectorisable arithmetic, accurate in the far tail."""

import math
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import erfcx

from longclust._kernels.families.common import exp
from longclust._kernels.runtime import inlined
from longclust._kernels.vector_math import evaluate_polynomial

SQRT_2_PI = math.sqrt(2 * math.pi)
_PIVOT, _DEGREE = 5.0, 15


def _compute_scaled_tail(t: Any) -> Any:
    x = _PIVOT * (1 + t) / (1 - t)
    return np.asarray(erfcx(x / math.sqrt(2)) / 2 * (x + _PIVOT))


_SERIES = chebyshev.cheb2poly(chebyshev.chebinterpolate(_compute_scaled_tail, _DEGREE))


@inlined
def compute_cdf_pdf(x: float, log_factor: float) -> tuple[float, float]:
    """Return the standard normal CDF and PDF at `x`, times exp(`log_factor`).

    The factor prevents underflow. `log_factor` must be 0 if `x` is positive.
    """
    inverse = 1 / (abs(x) + _PIVOT)
    series = evaluate_polynomial(_SERIES, (abs(x) - _PIVOT) * inverse)
    kernel_value = exp(log_factor - x * x / 2)
    tail = kernel_value * series * inverse
    return 1 - tail if x > 0 else tail, kernel_value / SQRT_2_PI


@inlined
def reflect_left(low: float, high: float) -> tuple[float, float, bool]:
    """Reflect an interval about 0 if its midpoint is positive; also return whether it was."""
    is_reflected = low + high > 0
    return -high if is_reflected else low, -low if is_reflected else high, is_reflected
