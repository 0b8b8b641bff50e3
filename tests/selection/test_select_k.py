"""The pure part of the rule: from scores to the finding and k."""

import numpy as np
import pytest

from longclust.selection.select_k import (
    ModelScore,
    beats_leader,
    select_descriptive_k,
    select_k,
    select_k_by_criterion,
)

UNTESTED, OVERLAPPING = (), (True, False, False)
UNSETTLED, GROUPS = (True, True, False), (True, True, True)


def create_scores(bics, outcomes):
    scores = {k: ModelScore(bic, *outcomes.get(k, UNTESTED)) for k, bic in enumerate(bics, 1)}
    return {k: score._replace(is_at_limit=k == len(bics)) for k, score in scores.items()}


@pytest.mark.parametrize(
    ("gain", "leader", "expected"), [(9, 1, False), (11, 1, True), (1, 2, False), (3, 2, True)]
)
def test_one_population_needs_a_larger_margin_than_groups(gain, leader, expected):
    assert beats_leader(100 - gain, 100, leader) == expected


@pytest.mark.parametrize(
    ("outcomes", "ks", "expected", "reason_codes"),
    [
        ({2: GROUPS}, [1, 2, 3, 4], ("groups", 2, None), ["not_separated"]),
        ({3: GROUPS}, [1, 2, 3, 4], ("groups", 3, None), []),
        ({}, [1, 2, 3, 4], ("one", 1, 2), ["not_separated"]),
        ({3: OVERLAPPING}, [1, 2, 3, 4], ("one", 1, 2), ["not_separated"]),
        ({3: UNSETTLED}, [1, 2, 3, 4], ("unclear", 2, None), ["not_reproduced"]),
        ({2: GROUPS, 3: UNSETTLED}, [1, 2, 3], ("groups", 2, None), ["not_reproduced"]),
        ({4: GROUPS}, [1, 2, 3], ("unclear", 3, None), ["still_improving"]),
        ({3: GROUPS}, [1, 2], ("unclear", 2, None), ["not_offered"]),
        ({}, [2, 3], ("one", 2, None), ["population_not_offered"]),
    ],
)
def test_finding_follows_from_the_tests(outcomes, ks, expected, reason_codes):
    choice = select_k(create_scores([90, 30, 0, 40], outcomes), ks, descriptive_k=2)
    assert choice[:3] == expected
    assert [reason.code for reason in choice.reasons] == reason_codes


def test_descriptive_split_is_the_smallest_that_divides_the_subjects():
    assert select_descriptive_k({1: 1, 2: 0.85, 3: 0.4}) == 2
    assert select_descriptive_k({1: 1, 2: 0.95, 3: 0.5}) == 3
    assert select_descriptive_k({1: 1, 2: 0.99, 3: 0.98}) == 2
    assert select_descriptive_k({1: 1}) is None


@pytest.mark.parametrize(
    ("values", "expected", "is_largest"),
    [
        ([500, 400, 300], ("unclear", 3), True),
        ([500, 400, np.nan], ("unclear", 2), False),
        ([400, 450, 500], ("one", 1), False),
    ],
)
def test_criterion_alone_never_shows_groups(values, expected, is_largest):
    choice = select_k_by_criterion("bic", dict(enumerate(values, 1)), 2)
    assert choice[:2] == expected
    assert ("largest_tried" in [reason.code for reason in choice.reasons]) == is_largest
