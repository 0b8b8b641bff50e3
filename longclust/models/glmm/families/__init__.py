"""Families: the distribution of a value given the latent value at its visit.

To add one, write its density in `_kernels/families`, a `Family` here, and an entry of `FAMILIES`.
"""

from longclust.models.glmm.families.base import Family
from longclust.models.glmm.families.beta import BetaFamily
from longclust.models.glmm.families.counts import (
    NegativeBinomialFamily,
    PoissonFamily,
    ZeroInflatedFamily,
)
from longclust.models.glmm.families.normal import NormalFamily
from longclust.models.glmm.families.ordinal import OrdinalFamily
from longclust.models.glmm.families.transformed import TransformedFamily as TransformedFamily

FAMILIES: dict[str, type[Family]] = {
    "normal": NormalFamily,
    "binary": OrdinalFamily,
    "ordinal": OrdinalFamily,
    "censored": NormalFamily,
    "poisson": PoissonFamily,
    "negative_binomial": NegativeBinomialFamily,
    "zip": ZeroInflatedFamily,
    "beta": BetaFamily,
}
