"""From scores to the finding and the recommended k. Everything here is a pure function."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from longclust import thresholds
from longclust.selection.preferred_k import NEAR_TIE_BIC, find_preferred_k


class ModelScore(NamedTuple):
    """The evidence at one k. Only a k that could be the number of groups is tested further."""

    bic: float  # of the best mixture
    is_separated: bool = False  # whether its clusters are distinct groups
    is_confirmed: bool = False  # whether most subsamples also find so many, ahead of the leader
    is_reproducible: bool = False  # whether the subsamples find the same groups
    method: str = ""  # that found these clusters
    is_at_limit: bool = False  # whether no more groups of its kind were searched for

    @property
    def shows_groups(self) -> bool:
        return self.is_separated and self.is_confirmed and self.is_reproducible


class Reason(NamedTuple):
    """A qualification of the choice. `results.notes.describe_reason` has the codes."""

    code: str
    k: int = 0
    other_ks: tuple[int, ...] = ()


class Recommendation(NamedTuple):
    """`basis` is why `k` was recommended, if the finding is "unclear".

    Separated clusters fit better up to the "largest" k, or are "unsettled" between subsamples. The
    number of groups was "not_offered". A criterion chose clusters that fail the test of groups
    ("inconclusive"), or left the solutions "unranked".
    """

    finding: str
    k: int
    descriptive_k: int | None = None
    reasons: Sequence[Reason] = ()
    basis: str = ""


def beats_leader(bic: float, leader_bic: float, leader: int) -> bool:
    """Whether `bic` is lower than that of `leader` clusters by the required margin."""
    margin = thresholds.POSITIVE_BIC_GAIN if leader > 1 else thresholds.STRONG_BIC_GAIN
    return bic < leader_bic - margin


def find_leader(scores: Mapping[int, ModelScore]) -> int:
    """The largest number of groups that the `scores` show, or 1."""
    return max((k for k, score in scores.items() if score.shows_groups), default=1)


def is_still_improving(scores: Mapping[int, ModelScore]) -> bool:
    """Whether there may be more groups than were searched for."""
    return any(score.is_confirmed and score.is_at_limit for score in scores.values())


def select_descriptive_k(largest_shares: Mapping[int, float]) -> int | None:
    """The fewest clusters that divide the subjects, given the largest cluster's share by k."""
    shares = {k: share for k, share in largest_shares.items() if k > 1}
    dividing_ks = [k for k, share in shares.items() if share <= thresholds.MAX_DESCRIPTIVE_SHARE]
    return min(dividing_ks or shares, default=None)


def select_k(
    scores: Mapping[int, ModelScore], ks: Sequence[int], descriptive_k: int | None
) -> Recommendation:
    """Recommend one of `ks`. `scores` run from k = 1, and may go beyond them."""
    leader, fallback_k = find_leader(scores), descriptive_k or ks[0]
    larger = {k: score for k, score in scores.items() if k > leader}
    unsettled_ks = tuple(k for k, score in larger.items() if score.is_confirmed)
    if is_still_improving(scores):
        reasons = [Reason("still_improving", max(scores))] if len(ks) > 1 else []
        k = _find_nearest(ks, leader) if leader > 1 else fallback_k
        return Recommendation("unclear", k, None, reasons, "largest")
    reasons = [Reason("not_reproduced", leader, unsettled_ks)] if unsettled_ks else []
    if leader == 1 and unsettled_ks:
        return Recommendation("unclear", fallback_k, None, reasons, "unsettled")
    if leader == 1 and 1 not in ks:
        return Recommendation("one", fallback_k, None, [Reason("population_not_offered")])
    if leader not in ks:
        reasons = [Reason("not_offered", leader)]
        return Recommendation("unclear", _find_nearest(ks, leader), None, reasons, "not_offered")
    better_ks = tuple(
        k
        for k, score in larger.items()
        if k in ks
        and not score.is_confirmed
        and beats_leader(score.bic, scores[leader].bic, leader)
    )
    if better_ks:
        reasons.append(Reason("not_separated", leader, better_ks))
    if leader == 1:
        return Recommendation("one", 1, descriptive_k, reasons)
    if tied_ks := tuple(
        k for k in ks if k != leader and abs(scores[k].bic - scores[leader].bic) < NEAR_TIE_BIC
    ):
        reasons.append(Reason("bic_tie", leader, tied_ks))
    return Recommendation("groups", leader, None, reasons)


def select_k_by_criterion(
    name: str, values: Mapping[int, float], descriptive_k: int | None
) -> Recommendation:
    """Recommend the k that one criterion prefers, given its `values` by k.

    A criterion alone cannot show groups, so the finding is "unclear" unless it prefers k = 1.
    """
    ks = list(values)
    if len(ks) == 1:
        return Recommendation("unclear", ks[0])
    best, ties = find_preferred_k(name, np.array(ks), np.array(list(values.values())))
    if best is None:
        best = descriptive_k or ks[0]
        return Recommendation("unclear", best, None, [Reason("unranked", best)], "unranked")
    reasons = [Reason("criterion_tie", best, tuple(ties))] if ties else []
    if best == ks[-1]:
        return Recommendation("unclear", best, None, [*reasons, Reason("largest_tried", best)])
    if best == 1:
        return Recommendation("one", 1, descriptive_k, reasons)
    return Recommendation("unclear", best, None, reasons)


def apply_group_test(choice: Recommendation, score: ModelScore) -> Recommendation:
    """`choice` with the finding that follows from the `score` of its k against one population."""
    if score.shows_groups:
        return choice._replace(finding="groups")
    code = "groups_not_reproduced" if score.is_separated else "groups_not_separated"
    return choice._replace(reasons=[*choice.reasons, Reason(code, choice.k)], basis="inconclusive")


def _find_nearest(ks: Sequence[int], target: int) -> int:
    return min(ks, key=lambda k: abs(k - target))
