"""The parameters of a GLMM, and their evaluation on a panel."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from longclust._kernels.runtime import Floats
from longclust.data.basis import Basis
from longclust.data.layout import Layout
from longclust.models.glmm.panels import Panel
from longclust.models.glmm.propagation import PanelModel
from longclust.models.glmm.random_effects import build_diagonal_basis, build_legendre_basis
from longclust.models.glmm.spec import Coefficients, GLMMSpec

MAX_SKEW = 0.7  # a skewness of 2.9; beyond it, the intercept would mimic a cluster
# At the typical spacing of visits. A less correlated process is confounded with the family's own
# noise. For a normal variable that is harmless, so the limit does not apply.
MIN_SERIAL_CORRELATION = 0.25


@dataclass(frozen=True, eq=False)
class GLMMParameters:
    layout: Layout
    basis: Basis
    spec: GLMMSpec
    parameter_vector: Floats
    ep_correction: float = 0.0  # per-subject correction to the approximate log-likelihood

    @property
    def k(self) -> int:
        return self.spec.k

    @property
    def n_parameters(self) -> int:
        return len(self.parameter_vector)

    @cached_property
    def coefficients(self) -> Coefficients:
        return self.spec.unpack_vector(self.parameter_vector)

    @property
    def max_decay_rate(self) -> float:
        max_log_decay = 50 if self.spec.is_normal else -np.log(MIN_SERIAL_CORRELATION)
        return float(max_log_decay / self.layout.visit_spacing)

    @property
    def decay_rate(self) -> float:
        """The rate at which serial correlation decays, in unit time."""
        return float(1 / (np.exp(-self.coefficients.decay[0]) + 1 / self.max_decay_rate))

    @property
    def skew(self) -> float:
        """The standard deviation of the logarithm in a log-normal intercept, with its sign."""
        return float(MAX_SKEW * np.tanh(self.coefficients.skew[0]))

    @cached_property
    def effects_basis(self) -> Basis:
        """The functions of time that the random effects multiply."""
        effects, basis = self.spec.random_effects, self.basis
        if not effects.is_piecewise:
            basis = build_legendre_basis(max(effects.n_effects, 1))
        if self.spec.random_covariance == "diagonal":
            return build_diagonal_basis(self.layout, basis)
        return basis

    @property
    def process_slopes(self) -> Floats:
        """By variable: the slope of its latent value on its process."""
        return 1 + self.coefficients.measurement[:, 1]

    @property
    def process_loadings(self) -> Floats:
        """By (process, cluster or 1, term, element), without the clusters' scales."""
        return (self.coefficients.loadings + self.coefficients.loading_offsets).swapaxes(0, 1)

    @cached_property
    def variable_loadings(self) -> Floats:
        """`process_loadings` by variable."""
        return self.process_slopes[:, None, None, None] * self.process_loadings

    @cached_property
    def variable_means(self) -> Floats:
        """The coefficients of the latent means, by (variable, cluster, column)."""
        means = self.process_slopes[:, None, None] * self.coefficients.means
        means[:, :, self.spec.n_covariates] += self.coefficients.measurement[:, :1]
        return means

    def evaluate_means(self, means: Floats, panel: Panel) -> Floats:
        """From (variable, cluster, column) to (variable, visit, cluster, subject)."""
        n_columns = means.shape[2]
        return means[:, None] @ panel.get_design(self.basis, n_columns)[:, :n_columns]

    def evaluate_loadings(self, loadings: Floats, panel: Panel) -> Floats:
        """From (variable, cluster, term, element) to (variable, visit, cluster, element, ...)."""
        return loadings.swapaxes(2, 3)[:, None] @ panel.get_terms(self.effects_basis)[:, None]

    def build_panel_model(self, panel: Panel) -> PanelModel:
        spec, aux_params = self.spec, self.coefficients.aux_params
        latent = self.evaluate_means(self.variable_means, panel)
        values = np.empty((*latent.shape[:2], 2, latent.shape[3]))
        cell_aux = np.empty(latent.shape)
        for v, family in enumerate(spec.families):
            values[v] = family.transform_values(panel.get_encoded(v, family), aux_params[v])
            cell_aux[v] = family.compute_cell_aux(aux_params[v], panel.get_aux_basis(family))
            if family.takes_exposure and panel.offsets is not None:
                latent[v] += panel.offsets
        decays = panel.intervals
        if spec.random_effects.has_serial:
            decays = np.exp(-np.minimum(self.decay_rate * decays, 60))
        loadings = np.empty(0)
        if spec.state_size:
            loadings = self.evaluate_loadings(self.variable_loadings, panel)
        scales = np.exp(self.coefficients.log_scales)
        return PanelModel(spec, values, cell_aux, latent, loadings, decays, scales, self.skew)
