"""Base-2 logarithm and exponential in plain arithmetic, accurate to about 14 digits.

Loops over them vectorise, which a call to the C library would prevent.
"""

import math

import numpy as np

from longclust._kernels.runtime import Floats, inlined

LOG_2 = math.log(2)
MIN_LOG2 = -500.0  # products of smaller numbers are subnormal, which is very slow
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_LOG_SERIES = np.array([2 / LOG_2 / (2 * j + 1) for j in range(8)])
_EXP_SERIES = np.array([LOG_2**j / math.factorial(j) for j in range(12)])


@inlined
def evaluate_polynomial(c: Floats, x: float) -> float:
    """Sum c[i] x^i, four terms at a time: in Horner's rule each operation waits for the last."""
    square, total = x * x, 0.0
    for i in range(len(c) - 4, -1, -4):
        cubic = (c[i] + c[i + 1] * x) + square * (c[i + 2] + c[i + 3] * x)
        total = cubic if i == len(c) - 4 else total * (square * square) + cubic
    return total


@inlined
def log2(x: float) -> float:
    """Compute log2(x) for positive, finite `x`."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    s = (mantissa - 1) / (mantissa + 1)
    return np.int32(exponent) + s * evaluate_polynomial(_LOG_SERIES, s * s)


@inlined
def exp2(x: float) -> float:
    """Compute 2 ** x for `x` up to 1,000. The result is 0 for `x <= MIN_LOG2`."""
    clipped = x if x > MIN_LOG2 else MIN_LOG2
    exponent = np.floor(clipped + 0.5)
    scale = np.int64(np.int64(np.int32(exponent) + 1023) << 52).view(np.float64)
    return evaluate_polynomial(_EXP_SERIES, clipped - exponent) * scale if x > MIN_LOG2 else 0.0
