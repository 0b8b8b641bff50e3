"""Centering and standardization of the input of the c-means estimators."""

from dataclasses import dataclass

import numpy as np

from longclust._kernels.runtime import Bools, Floats


@dataclass(frozen=True)
class ColumnScaler:
    """Column centering; standardization also divides by the SD and drops constant columns."""

    mean: Floats
    scale: Floats
    is_feature_used: Bools

    @classmethod
    def fit(cls, rows: Floats, *, standardize: bool = False) -> ColumnScaler:
        n_rows, n_features = rows.shape
        mean = np.ones(n_rows) @ rows / n_rows
        if standardize:
            sd = rows.std(axis=0)
            is_varying = (sd > 0) & (np.ptp(rows, axis=0) > 1e-15 * np.abs(mean))
            if is_varying.any():
                return cls(mean, np.where(is_varying, sd, 1.0), is_varying)
        return cls(mean, np.ones(n_features), np.ones(n_features, dtype=bool))

    def transform(self, rows: Floats) -> Floats:
        """Return the scaled `rows`, transposed to shape (feature, point)."""
        points = np.empty(rows.shape[::-1])
        for start in range(0, len(rows), 4096):  # a transpose is fastest in blocks
            block = slice(start, start + 4096)
            np.subtract(rows[block].T, self.mean[:, None], out=points[:, block])
        if (self.scale != 1).any():
            points /= self.scale[:, None]
        return points if self.is_feature_used.all() else points[self.is_feature_used]

    def inverse_transform(self, centres: Floats) -> Floats:
        """Return `centres`, of shape (cluster, feature), in the original units."""
        all_features = np.zeros((len(centres), len(self.mean)))
        all_features[:, self.is_feature_used] = centres
        return all_features * self.scale + self.mean
