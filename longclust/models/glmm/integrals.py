"""Each subject's likelihood under each cluster, integrated over the random effects."""

from longclust._kernels.families.common import D_UPPER, LOG_P
from longclust.models.glmm.propagation import (
    MarginalLikelihood,
    PanelModel,
    evaluate_at_means,
    integrate_by_propagation,
)
from longclust.models.glmm.quadrature import integrate_by_quadrature


def integrate_likelihood(model: PanelModel) -> MarginalLikelihood:
    spec = model.spec
    if not spec.state_size:
        derivatives = evaluate_at_means(model, D_UPPER + 1)
        return MarginalLikelihood(derivatives[:, :, :, LOG_P].sum(axis=(0, 1)), derivatives)
    return integrate_by_quadrature(model) if spec.n_nodes else integrate_by_propagation(model)
