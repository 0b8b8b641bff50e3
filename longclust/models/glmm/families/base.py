"""The interface of a family."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy.special import betainc, ndtr

from longclust._kernels.families.common import D_AUX
from longclust._kernels.families.dispatch import FamilyKernel
from longclust._kernels.runtime import Bools, Floats, Ints
from longclust.data.basis import evaluate_legendre
from longclust.data.layout import Layout
from longclust.models.prediction import compute_normal_scores

MIN_PROBABILITY = 3e-4  # a study of typical size cannot distinguish a smaller one from 0
MAX_KERNELS = 2
N_MEAN_NODES, N_CDF_NODES = 9, 5
MAX_CLOSED_FORM_RATIO = 0.3  # of the latent variance to the noise's
MIN_PAULSON_SHAPE = 6.0  # from which the error of that approximation is below 0.001
SMOOTHING_SHARE = 0.3  # of the latent variance: see `Family.compute_cdf`


class EncodedValues(NamedTuple):
    """A variable's values by (visit, subject), encoded for its family."""

    values: Floats  # (visit, 2, subject), for the kernels
    log_constant: Floats | float = 0.0  # by subject: the parameter-free part of the log-density
    unique_values: Floats = np.empty(0)
    codes: Ints = np.empty(0, int)  # indices into `unique_values`, or -1 where missing


class FamilyEstimate(NamedTuple):
    """The estimate of an auxiliary parameter, in the user's units."""

    part: str
    term: str
    value: float
    scale: str = "linear"
    on_bound: bool = False


@dataclass(frozen=True)
class Family(ABC):
    """A variable's distribution given the latent value z and auxiliary parameters.

    Auxiliary parameters are, for example, noise variances, dispersions and thresholds. `aux_params`
    has shape (cluster, parameter). `aux`, like other arrays of cells, has shape (visit, cluster,
    subject). A value is a monotone function of a continuous variable x, on the scale of z.
    """

    takes_exposure: ClassVar[bool] = False

    @property
    @abstractmethod
    def name(self) -> str: ...

    @property
    @abstractmethod
    def description(self) -> str: ...

    @property
    def n_shared_aux(self) -> int:
        """The number of leading auxiliary parameters, which all clusters share."""
        return 0

    @property
    def n_time_aux(self) -> int:
        """The number of further parameters: the coefficients in time of `aux`."""
        return 0

    @property
    def n_aux(self) -> int:
        return self.n_shared_aux + self.n_time_aux

    @property
    def bounds(self) -> tuple[float | None, float | None] | None:
        """The option `bounds`, if the family has it."""
        return None

    def compute_location_scale(self, aux_params: Floats) -> tuple[float, float]:
        """The origin and unit of z, on the scale on which coefficients are reported."""
        return 0.0, 1.0

    @property
    def is_normal(self) -> bool:
        return False

    @abstractmethod
    def find_unsupported(self, y: Floats) -> tuple[Bools, str]:
        """Return a mask of the values outside the support, and a description of the support."""

    @abstractmethod
    def encode_values(self, y: Floats) -> EncodedValues: ...

    @abstractmethod
    def compute_initial_values(
        self, y: Floats, weights: Floats, exposures: Floats
    ) -> tuple[float, Floats]:
        """Return an initial z and initial auxiliary parameters for the values `y`."""

    def evaluate_aux_basis(self, times: Floats) -> Floats:
        """The functions of normalized `times` that span `aux`, on a new last axis."""
        return evaluate_legendre(times, max(self.n_time_aux, 1))

    @property
    def aux_basis_key(self) -> Hashable:
        """Families with equal keys have the same `evaluate_aux_basis`."""
        return max(self.n_time_aux, 1)

    def compute_cell_aux(self, aux_params: Floats, aux_basis: Floats) -> Floats:
        """Evaluate `aux` on `aux_basis`, of shape (visit, term, subject)."""
        if not self.n_time_aux:
            return np.zeros((len(aux_basis), len(aux_params), aux_basis.shape[2]))
        coefs = aux_params[:, self.n_shared_aux : self.n_aux]
        if self.n_time_aux == 1:
            return coefs * aux_basis[:, :1]
        return coefs @ aux_basis[:, : self.n_time_aux]

    def transform_values(self, encoded: EncodedValues, aux_params: Floats) -> Floats:
        """Return the kernel's `values`, which may depend on `aux_params`."""
        return encoded.values

    @abstractmethod
    def get_kernels(self, has_variances: bool) -> tuple[FamilyKernel, ...]:
        """The kernels that give the log-density when applied in turn, at most `MAX_KERNELS`."""

    def compute_log_density(
        self, values: Floats, aux: Floats, means: Floats, variances: Floats | None, out: Floats
    ) -> None:
        """Write log-densities and derivatives into `out`. `variances=None` means z = `means`."""
        kernels = self.get_kernels(variances is not None)
        if variances is None:
            variances = np.zeros(means.shape)
        for kernel in kernels:
            kernel(values, aux, means, variances, out, False)

    def compute_log_constants(
        self, encoded: EncodedValues, aux_params: Floats
    ) -> tuple[Floats, Floats] | None:
        """Return each subject's log-density terms outside the kernel, and their derivative.

        The derivative is by (leading auxiliary parameter, cluster or 1, subject).
        """
        return None

    def build_aux_designs(
        self, encoded: EncodedValues, aux_params: Floats, aux_basis: Floats
    ) -> list[tuple[int, Floats, slice]]:
        """List chain-rule terms: (kernel row, design by (visit, parameter, subject), slice)."""
        parameters = slice(self.n_shared_aux, self.n_aux)
        return [(D_AUX, aux_basis, parameters)] if self.n_time_aux else []

    @abstractmethod
    def compute_mean(self, z: Floats, aux: Floats, aux_params: Floats) -> Floats:
        """Return E[value | z]."""

    @abstractmethod
    def draw_values(
        self, z: Floats, aux: Floats, aux_params: Floats, rng: np.random.Generator
    ) -> Floats: ...

    def compute_marginal_mean(
        self, aux: Floats, means: Floats, variances: Floats, aux_params: Floats
    ) -> Floats:
        """Return the mean value for z ~ N(`means`, `variances`)."""
        sds, rule = np.sqrt(variances), build_normal_rule(N_MEAN_NODES if variances.any() else 1)
        nodes = zip(*rule, strict=True)
        return np.asarray(
            sum(w * self.compute_mean(means + sds * u, aux, aux_params) for u, w in nodes)
        )

    def convert_to_intervals(self, values: Floats) -> Floats:
        """From the kernel's `values` to the range of x of each, by (end, visit, subject)."""
        return values.swapaxes(0, 1)

    def compute_latent_limits(self, aux_params: Floats) -> tuple[float, float]:
        """Return the range of x, beyond which the value does not change."""
        return -np.inf, np.inf

    @abstractmethod
    def convert_to_values(self, x: Floats, aux_params: Floats) -> Floats: ...

    @abstractmethod
    def estimate_noise_variance(self, aux: Floats, z: Floats) -> Floats:
        """Return the approximate variance of x given z."""

    @abstractmethod
    def approximate_cdf(self, x: Floats, aux: Floats, means: Floats, variances: Floats) -> Floats:
        """A closed form of `compute_cdf` that is accurate at small `variances`."""

    def compute_cdf(self, x: Floats, aux: Floats, means: Floats, variances: Floats) -> Floats:
        """Return the distribution function of x, for z ~ N(`means`, `variances`).

        Where the variance is large beside the noise, quadrature takes most of it. The rest smooths
        the integrand, which is nearly a step.
        """
        arrays = np.broadcast_arrays(x, aux, means, variances)
        cdf = self.approximate_cdf(*arrays)
        is_wide = variances > MAX_CLOSED_FORM_RATIO * self.estimate_noise_variance(aux, means)
        x, aux, means, variances = (array[is_wide] for array in arrays)
        sds, rest = np.sqrt((1 - SMOOTHING_SHARE) * variances), SMOOTHING_SHARE * variances
        nodes, weights = build_normal_rule(N_CDF_NODES)
        cdf[is_wide] = weights @ self.approximate_cdf(x, aux, means + sds * nodes[:, None], rest)
        return cdf

    def compute_residuals(
        self, values: Floats, aux: Floats, means: Floats, variances: Floats
    ) -> Floats:
        """Return approximate mid-quantile residuals by (visit, subject)."""
        ends = self.approximate_cdf(self.convert_to_intervals(values), aux, means, variances)
        return compute_normal_scores(ends.mean(axis=0))

    @abstractmethod
    def is_saturated(self, z: Floats, aux_params: Floats) -> Bools:
        """Return, by (cluster, time), whether one value has probability near 1 at `z`."""

    def list_estimates(
        self, aux_params: Floats, layout: Layout, unit: float
    ) -> list[FamilyEstimate]:
        """List the estimates of one cluster's `aux`. `unit` is that of `compute_location_scale`."""
        return []

    def list_shared_estimates(self, aux_params: Floats) -> list[FamilyEstimate]:
        return []


def approximate_beta_cdf(a: Floats, b: Floats, x: Floats) -> Floats:
    """The beta distribution function. At large shapes, Paulson's (1942) much faster form."""
    with np.errstate(divide="ignore", invalid="ignore"):
        u, v, inverse_a, inverse_b = np.cbrt(b * x), np.cbrt(a * (1 - x)), 1 / (9 * a), 1 / (9 * b)
        scores = (1 - inverse_b) * u - (1 - inverse_a) * v
        cdf = ndtr(scores / np.sqrt(inverse_b * u * u + inverse_a * v * v))
    return betainc(a, b, x, out=cdf, where=np.minimum(a, b) < MIN_PAULSON_SHAPE)


@cache
def build_normal_rule(n_nodes: int) -> tuple[Floats, Floats]:
    """Gauss-Hermite nodes and probabilities for a standard normal variable."""
    nodes, weights = hermegauss(n_nodes)
    return nodes, weights / weights.sum()
