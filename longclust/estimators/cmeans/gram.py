"""Kernel functions, and blockwise products with their Gram matrix."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import batched
from typing import Any

import numpy as np

from longclust._kernels.cmeans import compute_gaussian_kernel
from longclust._kernels.runtime import Floats, parallel_map

_BLOCK_SIZE = 2**16  # kernel values per block, to fit in the CPU cache
_MAX_BATCHES = 16


@dataclass(frozen=True)
class GaussianKernel:
    """``exp(-|x - y|**2 / bandwidth)``."""

    bandwidth: float

    def augment_points(self, points: Floats, is_support: bool = False) -> Floats:
        """Return coordinates whose inner products `apply_nonlinearity` maps to kernel values."""
        scaled = points * np.sqrt(2 / self.bandwidth)
        log_factors = np.einsum("ji,ji->i", scaled, scaled) / -2
        ones = np.ones_like(log_factors)
        return np.vstack([scaled, log_factors, ones] if is_support else [scaled, ones, log_factors])

    def apply_nonlinearity(self, products: Floats, out: Floats | None = None) -> Floats:
        out = np.empty(products.shape) if out is None else out
        compute_gaussian_kernel(products.ravel(), out.reshape(-1, copy=False))
        return out

    def compute_diagonal(self, points: Floats) -> Floats | float:
        return 1.0


@dataclass(frozen=True)
class PolynomialKernel:
    """``(gamma x'y + coef0) ** degree``."""

    gamma: float
    coef0: float
    degree: int

    def augment_points(self, points: Floats, is_support: bool = False) -> Floats:
        constant = np.full(points.shape[1], np.sqrt(self.coef0))
        return np.vstack([points * np.sqrt(self.gamma), constant])

    def apply_nonlinearity(self, products: Floats, out: Floats | None = None) -> Floats:
        return np.multiply(products ** (self.degree - 1), products, out=out)

    def compute_diagonal(self, points: Floats) -> Floats | float:
        return self.apply_nonlinearity(np.square(self.augment_points(points)).sum(axis=0))


Kernel = GaussianKernel | PolynomialKernel


def compute_gram_matrix(kernel: Kernel, points: Floats) -> Floats:
    return BlockGram(kernel, points, points).compute_block(slice(0, points.shape[1]))


class BlockGram:
    """The kernel matrix between `points` (rows) and `support` (columns).

    Row blocks are computed on demand, and those that fit in `cache` are stored there.
    """

    def __init__(
        self, kernel: Kernel, points: Floats, support: Floats, cache: Floats | None = None
    ) -> None:
        self.kernel = kernel
        self.augmented_points = kernel.augment_points(points)
        self.augmented_support = kernel.augment_points(support, is_support=True)
        n_points, n_support = points.shape[1], support.shape[1]
        block_rows = max(_BLOCK_SIZE // n_support, 32)
        starts = range(0, n_points, block_rows)
        blocks = [slice(start, min(start + block_rows, n_points)) for start in starts]
        batch_size = max(math.ceil(len(blocks) / _MAX_BATCHES), 2)
        self.block_batches = list(batched(blocks, batch_size, strict=False))
        self.cache = np.empty((0, n_support)) if cache is None else cache
        self.cached_block_starts: set[int] = set()

    def multiply(self, coefficients: Floats) -> Floats:
        """Return ``coefficients @ K.T``, of shape (len(coefficients), point)."""
        out = np.empty((len(coefficients), self.augmented_points.shape[1]))
        columns = coefficients.T.copy()

        def write_block(rows: slice, block: Floats) -> float:
            out[:, rows] = (block @ columns).T
            return 0.0

        self.sum_blocks(write_block)
        return out

    def sum_blocks(self, term: Callable[[slice, Floats], Any]) -> Floats:
        """Sum `term(rows, block)` over the blocks, in an order independent of thread count."""

        def sum_batch(blocks: tuple[slice, ...]) -> Any:
            return sum(term(rows, self.compute_block(rows)) for rows in blocks)

        return np.asarray(sum(parallel_map(sum_batch, self.block_batches)))

    def compute_block(self, rows: slice) -> Floats:
        if rows.start in self.cached_block_starts:
            return self.cache[rows]
        products = self.augmented_points[:, rows].T @ self.augmented_support
        if rows.stop > len(self.cache):
            return self.kernel.apply_nonlinearity(products)
        self.cached_block_starts.add(rows.start)
        return self.kernel.apply_nonlinearity(products, out=self.cache[rows])
