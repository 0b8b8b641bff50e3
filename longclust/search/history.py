"""What a search found, so that a search of a nearly identical study can continue from it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import Any

from longclust.data.layout import Layout
from longclust.models.mixing import LogitShares
from longclust.models.mixture import Mixture
from longclust.search.backend import Backend
from longclust.search.mixture_search import MixtureSearch

MAX_CONTINUED_ITERATIONS = 30


@dataclass(frozen=True)
class SearchHistory:
    """Entries are by search: the study's, and each subsample's."""

    earlier: dict[Hashable, Any] = field(default_factory=dict)  # of another study; only read
    recorded: dict[Hashable, Any] | None = None  # None records nothing

    def get_earlier(self, backend: Backend, name: Hashable) -> Any:
        """The entry `name` of an earlier search whose mixtures suit `backend`, or None."""
        return self.earlier.get((_build_search_key(backend), name)) if self.earlier else None

    def record(self, backend: Backend, name: Hashable, value: Any) -> None:
        if self.recorded is not None:
            self.recorded[_build_search_key(backend), name] = value

    def get_or_compute[T](self, backend: Backend, name: Hashable, compute: Callable[[], T]) -> T:
        value = self.get_earlier(backend, name)
        value = compute() if value is None else value
        self.record(backend, name, value)
        return value


class ContinuedSearch(MixtureSearch):
    """The source of a fit that had one start: an earlier search's best mixture."""

    def continue_mixture(self, mixture: Mixture) -> Any:
        """The optimizer of `mixture`, after it has been refitted to this search's subjects."""
        backend = self.backend
        optimizers = backend.create_optimizers([_transfer_mixture(mixture, backend.block.layout)])
        backend.run(optimizers, MAX_CONTINUED_ITERATIONS, is_final=True)
        return optimizers[0]

    def count_starts(self, mixture: Mixture) -> tuple[int, int]:
        return 1, 1


def _build_search_key(backend: Backend) -> Hashable:
    """Equal for studies that differ only in their covariates' values. It includes the seed."""
    layout = backend.block.layout
    column_names = tuple(tuple(x.column_names) for x in layout.encoder.designs.values())
    scaling = tuple(x.tobytes() for x in (layout.times, layout.centre, layout.scale))
    return backend.space, column_names, layout.encoder.causes, scaling


def _transfer_mixture(mixture: Mixture, layout: Layout) -> Mixture:
    """The same parameters, for the covariates as `layout` encodes them."""
    trajectory: Any = mixture.trajectory
    mixing, encoder = mixture.mixing, layout.encoder
    if isinstance(mixing, LogitShares):
        mixing = replace(mixing, design=encoder.predictors)
    hazards = (replace(mixture.hazards, design=encoder.event_adjust),) if mixture.hazards else ()
    return Mixture(replace(trajectory, layout=layout), mixing, hazards)
