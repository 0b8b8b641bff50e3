"""How exactly the final fit of a GLMM integrates over its random effects."""

from dataclasses import replace
from itertools import pairwise

from longclust.data.blocks import Block
from longclust.models.mixture import Mixture
from longclust.search.term_selection import get_glmm

# By the number of random effects: the nodes for each, in order of refinement.
QUADRATURE_NODES: dict[int, tuple[int, ...]] = {1: (15, 29, 57, 113), 2: (7, 11, 17, 25)}
QUICK_NODES = (3, 5, 7)  # for one effect, in a sampled study
SWEEP_COUNTS = (2, 3, 5)  # of expectation propagation
# In log-likelihood per subject. Most of the error of expectation propagation is corrected later.
FINE_TOL, COARSE_QUADRATURE_TOL, COARSE_PROPAGATION_TOL = 1e-5, 2e-4, 2e-3
MIN_TOTAL_TOL = 0.01


def select_integration(
    mixture: Mixture, block: Block, is_sampled: bool, is_coarse: bool, is_candidate_k: bool
) -> Mixture:
    """`mixture` with the quickest integration that a slower one does not change on `block`."""
    model, spec = get_glmm(mixture), get_glmm(mixture).spec
    if spec.is_exact:
        return mixture

    def configure(n_nodes: int, n_sweeps: int = spec.n_sweeps) -> Mixture:
        if (n_nodes, n_sweeps) == (spec.n_nodes, spec.n_sweeps):
            return mixture
        return replace(mixture, trajectory=model.replace_spec(n_nodes=n_nodes, n_sweeps=n_sweeps))

    def agrees(candidate: Mixture, finer: Mixture) -> bool:
        is_quadrature = get_glmm(candidate).spec.n_nodes > 0
        coarse_tol = COARSE_QUADRATURE_TOL if is_quadrature else COARSE_PROPAGATION_TOL
        tol = max((coarse_tol if is_coarse else FINE_TOL) * block.total_weight, MIN_TOTAL_TOL)
        first, second = (x.e_step(block).memberships.log_likelihoods for x in (candidate, finer))
        return bool(abs((first - second) @ block.weights) < tol)

    node_counts = () if spec.random_effects.has_serial else QUADRATURE_NODES.get(spec.state_size)
    if node_counts and (spec.state_size == 1 or is_candidate_k):
        levels = [configure(x) for x in node_counts if x >= spec.n_nodes]
        shortcuts = [configure(x) for x in QUICK_NODES if is_sampled and spec.state_size == 1]
        if not spec.n_nodes and (is_coarse or spec.state_size > 1):
            shortcuts.append(mixture)
    else:
        levels = [configure(spec.n_nodes, x) for x in SWEEP_COUNTS if x >= spec.n_sweeps]
        shortcuts = [mixture] if is_coarse else []
    pairs = [*((x, levels[0]) for x in shortcuts), *pairwise(levels)]
    return next((x for x, finer in pairs if agrees(x, finer)), levels[-1])
