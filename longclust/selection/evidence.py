"""The measurements behind the finding, k and the kind of clusters."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial

from longclust import thresholds
from longclust.search.model_search import EUCLIDEAN, MIXTURE, ModelSearch
from longclust.selection import separation
from longclust.selection.resampling import Resampler
from longclust.selection.select_k import ModelScore, beats_leader


class Evidence:
    """BIC, separation and reproduction of the clusters of `search`. Each is measured on demand.

    `methods` are those whose clusters may be distinct groups, in order of preference.
    """

    def __init__(self, search: ModelSearch, methods: Sequence[str]) -> None:
        self.search, self.methods = search, methods
        self._group_counts: dict[tuple[ModelSearch, str, int], int] = {}

    @cached_property
    def resampler(self) -> Resampler:
        search = self.search
        return Resampler(search.block, search.options.random_state, search.create_factory())

    def compute_scores(self, max_k: int) -> dict[int, ModelScore]:
        """From k = 1 to `max_k` or the tiles; and at one more, if the last may be groups."""
        max_k = max(max_k, self.search.n_tiles)
        self.search.prepare(max_k)
        if max_k in self._list_leaders(range(2, max_k + 1))[1:] and max_k < self.search.max_k:
            max_k += 1
        scores = {k: ModelScore(self.search.compute_evidence(k)) for k in range(1, max_k + 1)}
        untested_ks = list(scores)[1:]
        while len(leaders := self._list_leaders(untested_ks)) > 1:
            *_, previous, k = leaders
            is_curved = (
                self.search.get_continuum_degree(k) > 1 and self.search.options.continuum == "auto"
            )
            is_at_limit = k == max_k or (is_curved and k >= thresholds.MAX_TILES - 1)
            scores[k] = self.test_groups(k, previous)._replace(is_at_limit=is_at_limit)
            if scores[k].shows_groups:
                break
            untested_ks.remove(k)
        return scores

    def test_groups(self, k: int, fewer: int) -> ModelScore:
        """Test for `k` groups against `fewer`, by each method until one shows them."""
        scores = [ModelScore(self.search.compute_evidence(k))]
        for method in self._generate_candidate_methods(k, fewer):
            is_confirmed = self.resampler.vote(partial(self._confirms, method, k, fewer))
            is_reproducible = is_confirmed and self._reproduces(method, k)
            scores.append(ModelScore(scores[0].bic, True, is_confirmed, is_reproducible, method))
            if scores[-1].shows_groups:
                break
        return max(scores)

    def select_method(self, k: int, n_groups: int) -> str:
        """The first method whose `k` clusters qualify and reproduce, given `n_groups` groups.

        Otherwise the mixture keeps those groups apart. One population leaves no direction special
        in the Mahalanobis metric, so the Euclidean one cuts across its largest differences.
        """
        if k == 1 or (n_groups > 1 and not self._may_replace_mixture(k, n_groups)):
            return MIXTURE
        for method in self._list_methods(k):
            sizes = self.search.get_fit(method, k).sizes
            is_dividing = sizes.max() <= thresholds.MAX_DESCRIPTIVE_SHARE * sizes.sum()
            if is_dividing and self._qualifies(method, k) and self._reproduces(method, k):
                return method
        return MIXTURE if n_groups > 1 else EUCLIDEAN

    def count_groups(self, method: str, k: int, subsample: ModelSearch | None = None) -> int:
        """The number of distinct groups among the `k` clusters of `method`."""
        search = subsample or self.search
        if (key := (search, method, k)) not in self._group_counts:
            fit = search.get_fit(method, k)
            self._group_counts[key] = separation.count_groups(fit, search.block)
        return self._group_counts[key]

    def _may_replace_mixture(self, k: int, n_groups: int) -> bool:
        """Whether the mixture does more than subdivide `n_groups`, and another method has `k`."""
        others = (x for x in self._list_methods(k) if x != MIXTURE)
        has_more_groups = self.count_groups(MIXTURE, k) > n_groups
        return has_more_groups and any(self.count_groups(x, k) == k for x in others)

    def _list_leaders(self, ks: Sequence[int]) -> list[int]:
        """1, then each of `ks` that is a candidate against the leader before it."""
        leaders = [1]
        for k in ks:
            if any(self._generate_candidate_methods(k, leaders[-1])):
                leaders.append(k)
        return leaders

    def _generate_candidate_methods(self, k: int, fewer: int) -> Iterator[str]:
        """The methods with `k` separated clusters, if the mixture improves on `fewer` groups.

        It does not if its further clusters only subdivide several groups that are already known.
        """
        if _is_ahead(self.search, k, fewer) and not self.count_groups(MIXTURE, k) == fewer > 1:
            yield from (x for x in self._list_methods(k) if self.count_groups(x, k) == k)

    def _list_methods(self, k: int) -> Sequence[str]:
        """Only the last, which has the fewest parameters, if there are few subjects for `k`."""
        return self.methods if k <= self.search.max_k else self.methods[-1:]

    def _reproduces(self, method: str, k: int) -> bool:
        return self.resampler.reproduces(self.search.get_fit(method, k))

    def _qualifies(self, method: str, k: int) -> bool:
        """Whether the `k` clusters of `method` follow structure in the data, not chance."""
        is_ahead, n_groups = _is_ahead(self.search, k, 1), self.count_groups(method, k)
        if method == MIXTURE:
            return is_ahead and n_groups > 1 and self.resampler.vote(partial(self._beats, k, 1))
        is_separated = partial(self._is_separated, method, k)
        return n_groups == k and (is_ahead or self.resampler.vote(is_separated))

    def _confirms(self, method: str, k: int, fewer: int, subsample: ModelSearch) -> bool:
        return self._is_separated(method, k, subsample) and self._beats(k, fewer, subsample)

    def _is_separated(self, method: str, k: int, subsample: ModelSearch) -> bool:
        return self.count_groups(method, k, subsample) == k

    def _beats(self, k: int, fewer: int, subsample: ModelSearch) -> bool:
        gain = self.search.compute_evidence(fewer) - self.search.compute_evidence(k)
        return gain > thresholds.DECISIVE_BIC_GAIN or _is_ahead(subsample, k, fewer)


def _is_ahead(search: ModelSearch, k: int, leader: int) -> bool:
    return beats_leader(search.compute_evidence(k), search.compute_evidence(leader), leader)
