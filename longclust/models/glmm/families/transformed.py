"""An outcome that is normal after an estimated monotone transformation (Proust et al. 2006)."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from scipy.special import betainc, betaln, expit, log_expit, logit, softmax

from longclust._kernels.families.common import D_UPPER, SLOPE
from longclust._kernels.families.normal import MIN_NOISE_VARIANCE
from longclust._kernels.runtime import Floats
from longclust.models.glmm.families.base import EncodedValues, Family, FamilyEstimate
from longclust.models.glmm.families.normal import OPEN_BOUND, NormalFamily

DIFFERENCE_STEP = 1e-4
GRID_SIZE = 300  # points between two nodes, on which the transformation is inverted
MEAN_NODES = np.linspace(-4.5, 4.5, 61)  # evenly spaced, since the inverse has corners
EDGE_MARGIN = 1e-6  # of the range; the beta density may be 0 or infinite at its ends
LOGIT_GRID = 14 * np.sinh(np.linspace(-3, 3, 161)) / np.sinh(3)  # spans those margins
MIN_SPLINE_WEIGHT = 1e-4  # a smaller share of the range is reported as on its bound


@dataclass(frozen=True)
class TransformedFamily(NormalFamily):
    """The transformation is a distribution function F on the range of `nodes`, linear beyond it.

    F is the beta's, or an integrated quadratic spline with these `nodes` (Ramsay 1988). The shared
    auxiliary parameters give its shape, and at 0 it is a straight line. It is rescaled to leave the
    standardised values -1 and 1 unchanged, so the latent scale hardly depends on them.
    """

    transform: str = field(kw_only=True)  # "beta" or "spline"
    nodes: tuple[float, ...] = field(kw_only=True)

    @classmethod
    def from_normal(
        cls, family: NormalFamily, transform: str, nodes: tuple[float, ...]
    ) -> TransformedFamily:
        return cls(**vars(family), transform=transform, nodes=nodes)

    @property
    def description(self) -> str:
        return f"{super().description} after an estimated {self.transform} transformation"

    @property
    def n_shared_aux(self) -> int:
        return 2 if self.transform == "beta" else len(self.nodes)

    def _rescale(self, u: Floats) -> Floats:
        """From standardised values to the unit interval."""
        return (self.centre + self.scale * u - self.nodes[0]) / (self.nodes[-1] - self.nodes[0])

    @cached_property
    def _splines(self) -> tuple[Any, Any, Floats]:
        """The densities of the spline basis, their distribution functions, and their widths."""
        from scipy.interpolate import BSpline

        nodes = (np.array(self.nodes) - self.nodes[0]) / (self.nodes[-1] - self.nodes[0])
        knots = np.pad(nodes, 2, "edge")
        widths = (knots[3:] - knots[:-3]) / 3
        densities = BSpline(knots, np.diag(1 / widths), 2)
        return densities, densities.antiderivative(), widths

    def _compute_weights(self, shapes: Floats) -> Floats:
        log_weights = np.tile(np.log(self._splines[2]), (len(shapes), 1))
        log_weights[:, 1:] += shapes
        return np.asarray(softmax(log_weights, axis=1))

    def _compute_distribution(self, x: Floats, shapes: Floats) -> tuple[Floats, Floats]:
        """F and its derivative by (row of `shapes`, value of `x`)."""
        inside = x.clip(EDGE_MARGIN, 1 - EDGE_MARGIN)
        if self.transform == "beta":
            a, b = np.exp(shapes.T[..., None])
            log_pdf = (a - 1) * np.log(inside) + (b - 1) * np.log1p(-inside) - betaln(a, b)
            cdf, pdf = _compute_beta_cdf(a, b, inside), np.exp(log_pdf)
        else:
            densities, distributions, _ = self._splines
            weights = self._compute_weights(shapes)
            cdf, pdf = weights @ distributions(inside).T, weights @ densities(inside).T
        is_outside = (x < -EDGE_MARGIN) | (x > 1 + EDGE_MARGIN)  # only new subjects' values
        pdf = np.where(is_outside, 1.0, pdf)
        return cdf + (x - inside) * pdf, pdf

    def transform_points(self, u: Floats, shapes: Floats) -> tuple[Floats, Floats]:
        """The transformed `u`, and the log of its derivative, by (row of `shapes`, value)."""
        anchors = self._rescale(np.array([-1.0, 1.0])).clip(0, 1)
        cdf, pdf = self._compute_distribution(np.append(anchors, self._rescale(u)), shapes)
        factors = np.diff(anchors) / np.diff(cdf[:, :2])
        x = anchors[0] + factors * (cdf[:, 2:] - cdf[:, :1])
        values = self.nodes[0] + (self.nodes[-1] - self.nodes[0]) * x
        return (values - self.centre) / self.scale, np.log(factors * pdf[:, 2:] + 1e-300)

    def _get_shapes(self, aux_params: Floats) -> Floats:
        return np.atleast_2d(aux_params)[:1, : self.n_shared_aux]

    def _evaluate_codes(self, encoded: EncodedValues, aux_params: Floats) -> Floats:
        """The outputs of `transform_points` by (output, 1 + derivative, code); 0 at code -1."""
        arrays = encoded.unique_values, self._get_shapes(aux_params)
        return _build_code_table(self, *(array.tobytes() for array in arrays))

    def encode_values(self, y: Floats) -> EncodedValues:
        """`codes` is by (visit, end of the interval, subject), and -1 also at an open end."""
        encoded = super().encode_values(y)
        is_finite, codes = abs(encoded.values) < OPEN_BOUND, np.full(encoded.values.shape, -1)
        unique_values, codes[is_finite] = np.unique(encoded.values[is_finite], return_inverse=True)
        return encoded._replace(unique_values=unique_values, codes=codes)

    def transform_values(self, encoded: EncodedValues, aux_params: Floats) -> Floats:
        transformed = self._evaluate_codes(encoded, aux_params)[0, 0]
        return np.where(encoded.codes < 0, encoded.values, transformed[encoded.codes])

    def compute_log_constants(
        self, encoded: EncodedValues, aux_params: Floats
    ) -> tuple[Floats, Floats]:
        lower, upper = encoded.codes.swapaxes(0, 1)
        codes = np.where(lower == upper, lower, -1)
        sums = self._evaluate_codes(encoded, aux_params)[1].take(codes, axis=1).sum(axis=1)
        return sums[0], sums[1:, None]

    def build_aux_designs(
        self, encoded: EncodedValues, aux_params: Floats, aux_basis: Floats
    ) -> list[tuple[int, Floats, slice]]:
        designs = Family.build_aux_designs(self, encoded, aux_params, aux_basis)
        table, parameters = (
            self._evaluate_codes(encoded, aux_params)[0, 1:],
            slice(self.n_shared_aux),
        )
        codes = np.where(encoded.codes < 0, encoded.codes[:, ::-1], encoded.codes)
        d_lower = table.take(codes[:, 0], axis=1).swapaxes(0, 1).copy()
        designs.append((SLOPE, -d_lower, parameters))  # raising both ends equals lowering the mean
        if self.rounding_step:
            d_upper = table.take(codes[:, 1], axis=1).swapaxes(0, 1).copy()
            designs.append((D_UPPER, d_upper - d_lower, parameters))
        return designs

    def _tabulate(self, aux_params: Floats) -> tuple[Floats, Floats]:
        """Values that are dense between nodes and at the ends, and their standardised transform."""
        low, high = np.clip([self.nodes[0], self.nodes[-1]], *self._limits)
        between_nodes = np.linspace(self.nodes[:-1], self.nodes[1:], GRID_SIZE).clip(low, high)
        near_ends = low + (high - low) * expit(np.linspace(-14, 14, 2 * GRID_SIZE))
        values = np.union1d(between_nodes, near_ends)
        u = (values - self.centre) / self.scale
        return values, self.transform_points(u, self._get_shapes(aux_params))[0][0]

    def tabulate_transformation(self, aux_params: Floats) -> tuple[Floats, Floats]:
        """Values over the range, and their transformation on the scale of the coefficients."""
        values, transformed = self._tabulate(aux_params)
        origin, unit = self.compute_location_scale(aux_params)
        return values, origin + unit * transformed

    def _invert_transform(self, z: Floats, aux_params: Floats) -> Floats:
        values, transformed = self._tabulate(aux_params)
        return np.interp(z, transformed, values)

    def compute_mean(self, z: Floats, aux: Floats, aux_params: Floats) -> Floats:
        values, transformed = self._tabulate(aux_params)
        sds, nodes = np.exp(aux / 2), zip(MEAN_NODES, softmax(-(MEAN_NODES**2) / 2), strict=True)
        return np.asarray(sum(w * np.interp(z + sds * u, transformed, values) for u, w in nodes))

    def compute_location_scale(self, aux_params: Floats) -> tuple[float, float]:
        """As in lcmm, the unit is the noise's SD: its geometric mean over clusters and visits."""
        variances = np.exp(self.compute_log_noise(aux_params)) + MIN_NOISE_VARIANCE
        return 0.0, float(np.exp(-np.log(variances).mean() / 2))

    def list_shared_estimates(self, aux_params: Floats) -> list[FamilyEstimate]:
        shapes = self._get_shapes(aux_params)
        ends = (np.array([self.nodes[0], self.nodes[-1]]) - self.centre) / self.scale
        span = (
            np.ptp(self.transform_points(ends, shapes)[0])
            * self.compute_location_scale(aux_params)[1]
        )
        row = FamilyEstimate("family", "transformation_range", float(span), "log")
        if self.transform == "beta":
            values = enumerate(np.exp(shapes[0]).tolist(), 1)
            return [row, *(row._replace(term=f"beta_shape{i}", value=x) for i, x in values)]
        rows = [
            FamilyEstimate("family", f"spline_weight{i}", x, "logit", x < MIN_SPLINE_WEIGHT)
            for i, x in enumerate(self._compute_weights(shapes)[0].tolist(), 1)
        ]
        return [row, *rows]


def _compute_beta_cdf(a: Floats, b: Floats, x: Floats) -> Floats:
    """By (row of `a` and `b`, value). Many values are interpolated, with an error near 1e-8."""
    if len(x) < 2 * len(LOGIT_GRID):
        return betainc(a, b, x)
    from scipy.interpolate import CubicHermiteSpline

    slopes = np.exp(a * log_expit(LOGIT_GRID) + b * log_expit(-LOGIT_GRID) - betaln(a, b))
    return CubicHermiteSpline(LOGIT_GRID, betainc(a, b, expit(LOGIT_GRID)), slopes, 1)(logit(x))


@lru_cache(32)
def _build_code_table(family: TransformedFamily, values: bytes, shapes: bytes) -> Floats:
    """A pass over a panel needs this three times. Derivatives are central differences."""
    steps = DIFFERENCE_STEP * np.eye(family.n_shared_aux)
    points = np.frombuffer(shapes) + np.vstack([np.zeros(len(steps)), steps, -steps])
    outputs = np.array(family.transform_points(np.frombuffer(values), points))
    centre, above, below = np.split(outputs, [1, 1 + len(steps)], axis=1)
    table = np.concatenate([centre, (above - below) / (2 * DIFFERENCE_STEP)], axis=1)
    return np.concatenate([table, np.zeros_like(table, shape=(*table.shape[:2], 1))], axis=2)
