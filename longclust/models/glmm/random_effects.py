"""The kinds of random effects, and the functions of time that they multiply."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from longclust.data.basis import Basis, evaluate_legendre
from longclust.data.layout import Layout
from longclust.models.time_terms import build_time_terms


@dataclass(frozen=True)
class RandomEffectsSpec:
    """The random part of a subject's latent curve."""

    n_effects: int = 0  # how many of random intercept, slope and quadratic term
    has_serial: bool = False  # a process whose correlation decays exponentially with time
    is_skewed: bool = False  # the only random effect is a shifted log-normal intercept
    is_shared: bool = False  # all variables load on one random intercept
    is_piecewise: bool = False  # the effects are an intercept and a slope for each piece

    @property
    def name(self) -> str:
        """The equivalent value of the option `correlation`."""
        if self.is_piecewise:
            return "piecewise_growth"
        return next(name for name, spec in CORRELATIONS.items() if spec == self)

    @property
    def effect_names(self) -> list[str]:
        if self.is_piecewise:
            return ["intercept", *(f"slope{piece}" for piece in range(1, self.n_effects))]
        return ["intercept", "slope", "quadratic"][: self.n_effects]

    def count_effects(self, n_processes: int) -> int:
        return 1 if self.is_shared else n_processes * self.n_effects

    def count_states(self, n_processes: int) -> int:
        """The random effects, and a serial element for each latent process."""
        return self.count_effects(n_processes) + n_processes * self.has_serial

    @property
    def description(self) -> str:
        effects = ("intercept", "intercept and slope", "intercept, slope and quadratic term")
        parts = []
        if self.is_piecewise:
            parts.append("a random intercept and slope of each piece")
        elif self.n_effects:
            prefix = "a skewed" if self.is_skewed else "a"
            parts.append(f"{prefix} random {effects[self.n_effects - 1]}")
        if self.has_serial:
            parts.append("serial correlation")
        return " with ".join(parts) or "independent visits within clusters"


CORRELATIONS = {
    "independence": RandomEffectsSpec(),
    "exchangeable": RandomEffectsSpec(1),
    "growth": RandomEffectsSpec(2),
    "quadratic_growth": RandomEffectsSpec(3),
    "piecewise_growth": RandomEffectsSpec(3, is_piecewise=True),  # with one knot
    "exponential": RandomEffectsSpec(0, has_serial=True),
    "intercept_serial": RandomEffectsSpec(1, has_serial=True),
    "growth_serial": RandomEffectsSpec(2, has_serial=True),
    "skewed_intercept": RandomEffectsSpec(1, is_skewed=True),
    "shared_intercept": RandomEffectsSpec(1, is_shared=True),
}


@lru_cache(8)
def build_legendre_basis(n_terms: int) -> Basis:
    nodes = np.linspace(0, 1, n_terms)
    return Basis(nodes, evaluate_legendre(nodes, n_terms), is_polynomial=True)


@lru_cache(16)
def build_diagonal_basis(layout: Layout, basis: Basis) -> Basis:
    """The span of `basis`, with a function for each reported term, scaled to a mean square of 1.

    Effects that are independent in this basis are independent as they are reported.
    """
    values = np.linalg.inv(build_time_terms(layout, basis, len(basis.knots)).matrix)
    return replace(basis, values=values / np.sqrt(np.square(values).mean(axis=0)))
