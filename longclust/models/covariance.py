"""The candidate covariance structures over time."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from longclust._kernels.gaussian.structures import (
    LOG_RATIO,
    STRUCTURES,
    VARIANCE_MODELS,
    EncodedStructure,
    list_loading_parameters,
)
from longclust._kernels.runtime import Floats
from longclust.data.layout import Layout
from longclust.errors import InputError, check_choice
from longclust.messages import select_wording

MAX_SHORT_SERIES_VISITS = 40  # with more visits, fitting the covariance dominates the run time
MAX_PARAMETERS = 250  # for iterative fits; the unstructured covariance has a closed form
AUTO_STRUCTURE_NAMES = (
    *("independence", "exchangeable", "ar1", "car1", "exponential"),
    *("intercept_serial", "matern", "growth"),
)


class CovarianceStructure(NamedTuple):
    name: str
    variance: str = "constant"
    rank: int = 0  # of "factor"; 0 selects it by BIC
    n_terms: int = 0  # the number of Legendre polynomials that span the factors


INDEPENDENCE = CovarianceStructure("independence")
UNSTRUCTURED = CovarianceStructure("unstructured", "by_time")


@lru_cache(512)
def encode_structure(
    structure: CovarianceStructure, n_times: int
) -> tuple[EncodedStructure, Floats]:
    """Return the kernels' encoding of `structure`, and its initial parameters."""
    definition = STRUCTURES[structure.name]
    n_ratios = {"constant": 0, "trend": 1, "by_time": n_times - 1}[structure.variance]
    loadings = list_loading_parameters(structure.rank, structure.n_terms)
    parameters = definition.list_parameters(n_times) + loadings + [LOG_RATIO] * n_ratios
    initial, lower, upper = np.array(parameters).reshape(-1, 3).T.copy()
    rank = structure.rank or definition.n_effects
    n_terms = structure.n_terms or definition.n_effects
    variance_code = VARIANCE_MODELS.index(structure.variance)
    return EncodedStructure(definition.code, variance_code, rank, n_terms, lower, upper), initial


def build_null_basis(layout: Layout, n_visits: int) -> Floats:
    """The constrained directions of a series of `n_visits`, if `layout` has a null space."""
    if layout.has_irregular_times:
        return np.full((n_visits, 1), n_visits**-0.5)
    return layout.null_space


def list_candidate_structures(
    layout: Layout, name: str, variance: str | None
) -> list[CovarianceStructure]:
    """List the structures that `name` and `variance` allow, simplest first."""
    check_choice("correlation structure", name, ["auto", *STRUCTURES])
    check_choice("variance", variance, [None, *VARIANCE_MODELS])
    if name == "auto":
        names = list(AUTO_STRUCTURE_NAMES)
        if layout.has_irregular_times or len(layout.times) > MAX_SHORT_SERIES_VISITS:
            names.remove("ar1")
        elif np.allclose(np.diff(layout.grid.times), layout.visit_spacing, rtol=1e-9):
            names.remove("car1")  # equivalent to ar1 at equally spaced visits
        variances = [variance] if variance else ["constant", "trend"]
    else:
        names = [name]
        variances = [variance or ("by_time" if name == "unstructured" else "constant")]
    structures = [CovarianceStructure(name, variance) for variance in variances for name in names]
    for structure in structures:
        if reason := get_unsupported_reason(layout, structure):
            raise InputError(reason)
    return structures


def get_unsupported_reason(layout: Layout, structure: CovarianceStructure) -> str | None:
    """Return the reason why `structure` cannot be fitted to `layout`, or None if it can."""
    name, variance, *_ = structure
    needs_common_times = not STRUCTURES[name].is_continuous_time or variance == "by_time"
    if needs_common_times and layout.has_irregular_times:
        choices = ", ".join(name for name in STRUCTURES if STRUCTURES[name].is_continuous_time)
        remedy = select_wording(python="align_visits", command_line="--align")
        return (
            f"{name!r} correlation with {variance!r} variance needs common visit times. Use "
            f"{remedy}, or one of {choices} with constant or trend variance."
        )
    n_parameters = len(encode_structure(structure, len(layout.times))[1])
    if n_parameters > MAX_PARAMETERS and structure != UNSTRUCTURED:
        return (
            f"{name!r} correlation with {variance!r} variance has {n_parameters:,} parameters "
            f"at {len(layout.times)} visits, and the limit is {MAX_PARAMETERS}. Choose a simpler "
            "structure, or 'auto'."
        )
    return None
