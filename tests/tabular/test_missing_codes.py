import numpy as np
import pytest

from longclust.tabular.missing_codes import compute_min_max, detect_missing_codes

RNG = np.random.default_rng(0)
SCORES = RNG.normal(50, 12, 600).round().clip(0, 100)
ANSWERS = RNG.integers(1, 6, 600)


def detect_codes(values, appended=()):
    values = np.append(values, appended).astype(float)
    return detect_missing_codes(values, *compute_min_max(values))


@pytest.mark.parametrize(
    ("values", "appended", "expected"),
    [
        (SCORES, [-99] * 9 + [-1] * 9, [-99, -1]),
        (SCORES, [-1] * 9, [-1]),
        (SCORES, [999] * 9 + [888] + [-9] * 2, [-9, 888, 999]),
        (SCORES, [999] * 9 + [550], [999]),
        (SCORES, [999] * 9 + [5500], [999]),
        (SCORES, [999, 9999, 550], [999, 9999]),
        (SCORES, [-99] * 9 + [-45], [-99]),
        (SCORES, [-99] * 9 + [-990], [-99]),
        (np.tile(SCORES, 30), [999] * 2 + [5500], [999]),
        (ANSWERS, [-9] * 5 + [-8] * 5 + [-2] * 5 + [-1] * 5, [-9, -8, -2, -1]),
        (ANSWERS - 1, [-9] * 5 + [-2] * 5 + [-1] * 5, [-9]),
        (ANSWERS, [9] * 9, [9]),
        (ANSWERS % 2, [8] * 4 + [9] * 9, [8, 9]),
        (ANSWERS, [99] * 9 + [55], [99]),
        (ANSWERS - 3, [-99] * 9, [-99]),
    ],
)
def test_codes_are_detected(values, appended, expected):
    assert detect_codes(values, appended) == expected


@pytest.mark.parametrize("sample_size", [60, 600, 6000])
def test_valid_distributions_have_no_codes(sample_size):
    rng = np.random.default_rng(sample_size)
    for _ in range(20):
        rate = rng.choice([0.2, 1, 3, 9, 30])
        samples = [
            rng.poisson(rate, sample_size),
            rng.poisson(rate, sample_size) * (rng.random(sample_size) < 0.3),
            rng.negative_binomial(0.5, 0.5 / (0.5 + rate), sample_size),
            rng.random(sample_size) < 0.05,
            rng.integers(-1, 2, sample_size),
            rng.normal(rate / 3, rate, sample_size).round(),
            rng.beta(0.3, 0.3, sample_size).round(2) * 100,
        ]
        assert [detect_codes(sample) for sample in samples] == [[]] * len(samples)
