"""Gaussian classes with a common covariance, fitted from sufficient statistics."""

import warnings
from dataclasses import dataclass

import numpy as np
from scipy.optimize import isotonic_regression

from longclust._kernels.runtime import Floats, Ints

_BLOCK_ROWS = 4096
_SINGULARITY_TOL = 1e-10


def list_row_blocks(n_rows: int) -> list[slice]:
    """Return slices of rows whose temporary arrays fit in the CPU cache."""
    return [slice(start, start + _BLOCK_ROWS) for start in range(0, n_rows, _BLOCK_ROWS)]


@dataclass(frozen=True)
class ClassMoments:
    """Class means about the overall mean, and the scatter within classes divided by n."""

    n_rows: int
    frequencies: Floats
    centre: Floats
    means: Floats
    within_scatter: Floats

    @classmethod
    def from_rows(cls, rows: Floats, class_ranks: Ints, counts: Ints) -> ClassMoments:
        """Compute the moments in two passes. Shifting by row 0 keeps constant columns exact."""
        n_rows = len(rows)
        origin = rows[0]
        blocks = list_row_blocks(n_rows)
        indicators = np.eye(len(counts))
        sums = sum(
            indicators.take(class_ranks[block], axis=1) @ (rows[block] - origin) for block in blocks
        )
        means = sums / counts[:, None]
        within_scatter = np.zeros((len(origin), len(origin)))
        for block in blocks:
            residuals = rows[block] - origin - means.take(class_ranks[block], axis=0)
            within_scatter += residuals.T @ residuals
        centre = counts @ means / n_rows
        frequencies = counts / n_rows
        return cls(n_rows, frequencies, origin + centre, means - centre, within_scatter / n_rows)

    def compute_between_scatter(self, means: Floats) -> Floats:
        """Return the frequency-weighted scatter of the class `means` about zero."""
        return means.T * self.frequencies @ means


@dataclass(frozen=True)
class WhitenedMoments:
    """The moments in coordinates where the total covariance is the identity."""

    moments: ClassMoments
    basis: Floats  # features x coordinates
    means: Floats  # classes x coordinates
    within_scatter: Floats

    @classmethod
    def from_moments(cls, moments: ClassMoments) -> WhitenedMoments:
        """Whiten `moments`, dropping zero-variance directions and adding a ridge if singular."""
        total_covariance = moments.within_scatter + moments.compute_between_scatter(moments.means)
        sd = np.sqrt(np.diag(total_covariance))
        scale = (sd > 0) / np.where(sd > 0, sd, 1.0)
        variances, eigenvectors = np.linalg.eigh(total_covariance * scale * scale[:, None])
        is_varying = variances > _SINGULARITY_TOL * variances[-1]
        variances = variances[is_varying]
        eigenvectors = eigenvectors[:, is_varying] * scale[:, None]
        within_scatter = eigenvectors.T @ moments.within_scatter @ eigenvectors
        whitened_within = within_scatter / np.sqrt(np.outer(variances, variances))
        ridge = _select_ridge(moments, whitened_within, int(np.count_nonzero(scale)))
        inverse_sd = 1 / np.sqrt(variances + ridge)
        within_scatter += ridge * np.eye(len(variances))
        within_scatter = within_scatter * inverse_sd * inverse_sd[:, None]
        means = moments.means @ eigenvectors * inverse_sd
        return cls(moments, eigenvectors * inverse_sd, means, within_scatter)

    def estimate_positions(self) -> Floats:
        """Return the average of equal spacing and the best-fitting increasing positions.

        The best positions alone can tie two classes, which no score could then separate.
        """
        frequencies = self.moments.frequencies
        regression = self.means @ self.means.T * frequencies
        equal_positions = positions = np.arange(1.0, len(frequencies) + 1)
        for _ in range(1000):
            fitted = regression @ positions
            if (fitted[1:] < fitted[:-1]).any():
                fitted = isotonic_regression(fitted, weights=frequencies).x
            if fitted[-1] - fitted[0] < _SINGULARITY_TOL:
                return equal_positions
            previous = positions
            positions = 1 + (len(fitted) - 1) * (fitted - fitted[0]) / (fitted[-1] - fitted[0])
            if np.abs(positions - previous).max() < 1e-10:
                break
        return (positions + equal_positions) / 2

    def fit_collinear_means(self, positions: Floats) -> tuple[Floats, Floats, float]:
        """Return the collinear class means at `positions`, score weights and separation.

        The separation is the squared Mahalanobis length of one step along the line.
        """
        frequencies = self.moments.frequencies
        centred = positions - frequencies @ positions
        contrast = frequencies * centred / (frequencies @ centred**2)
        step = contrast @ self.means
        residual_means = self.means - np.outer(centred, step)
        covariance = self.within_scatter + self.moments.compute_between_scatter(residual_means)
        weights = np.linalg.solve(covariance, step)
        means = np.outer(centred, contrast @ self.moments.means)
        return means, self.basis @ weights, float(step @ weights)

    def compute_lda_weights(self) -> Floats:
        """Return the weights of each class in ordinary linear discriminant analysis."""
        n_rows, n_classes = self.moments.n_rows, len(self.means)
        covariance = self.within_scatter * n_rows / max(n_rows - n_classes, 1)
        return (self.basis @ np.linalg.solve(covariance, self.means.T)).T


def _select_ridge(moments: ClassMoments, whitened_within: Floats, n_varying: int) -> float:
    """Return the ridge to add to each standardised variance, and warn of rank deficiency."""
    rank, n_rows, n_classes = len(whitened_within), moments.n_rows, len(moments.means)
    if rank > n_rows - n_classes:
        ridge = n_varying / n_rows
        reason = f"{n_rows} rows in {n_classes} classes are too few for {n_varying} features"
    elif np.linalg.eigvalsh(whitened_within).min(initial=1.0) < _SINGULARITY_TOL:
        ridge = 1e-6
        reason = "A feature, or a linear combination of features, is constant within every class"
    else:
        if rank < n_varying:
            message = f"The {n_varying} varying features are collinear and have rank {rank}."
            warnings.warn(message, stacklevel=4)
        return 0.0
    message = f"{reason}, so a ridge of {ridge:.3g} was added to the standardised covariance."
    warnings.warn(message, stacklevel=4)
    return ridge
