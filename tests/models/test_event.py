"""Hazards and the multinomial logit, with a stub in place of the trajectory model."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import special, stats

import longclust as lc
from longclust.data.blocks import Block
from longclust.data.chunks import ChunkedData, sum_elementwise
from longclust.data.encoding import ColumnEncoder
from longclust.data.layout import compute_moments, fit_scaling_layout
from longclust.models.event import HazardModel
from longclust.models.mixing import initialize_mixing
from longclust.models.mixture import Mixture
from longclust.models.outcome import DensityEvaluation


@dataclass
class StubTrajectory:
    """Unit normals around 0 and 1.5, with nothing to estimate."""

    n_parameters = 0
    parameter_vector = np.empty(0)

    def evaluate_densities(self, block):
        return DensityEvaluation(stats.norm.logpdf(block.chunk.values[:, 0, 0], [[0], [1.5]]))

    def compute_scores(self, block, *_):
        return np.empty((len(block), 0))

    def compute_statistics(self, *_):
        return 0

    def update_parameters(self, *_):
        return self

    with_vector = update_parameters


def make_joint_model(n=400, delayed_entry=True, **options):
    """Two competing causes, of which the first is e times as likely in the second cluster."""
    rng = np.random.default_rng(1)
    age = rng.normal(60, 10, n)
    is_second = rng.random(n) < special.expit((age - 60) / 10)
    ratio = np.exp([is_second + 0.03 * (age - 60), np.zeros(n)])
    times = (rng.exponential(size=(2, n)) / ratio) ** np.array([[1 / 2], [1]]) * [[8], [20]]
    times = np.vstack([rng.uniform(4, 12, n), times])
    entry = rng.uniform(1, 4, n) * delayed_entry
    columns = {"age": age, "entry": entry, "end": times.min(0), "status": times.argmin(0)}
    data = lc.as_trajectories(rng.normal(1.5 * is_second)[:, None])
    data = data.assign_coords({name: ("subject", x) for name, x in columns.items()})
    data = data[times.min(0) > entry]
    event = lc.Event("end", "status", "entry", "age", **options)
    encoder = ColumnEncoder.from_data(data, predictors="age", event=event)
    chunks = ChunkedData.from_trajectories(data, columns=encoder.encode_columns(data))
    block = Block.from_chunk(
        fit_scaling_layout(chunks, compute_moments(chunks)), chunks.all_subjects
    )
    start = special.softmax(StubTrajectory().evaluate_densities(block).log_densities, axis=0)
    mixing = initialize_mixing(encoder.predictors, block, start)
    return (
        Mixture(
            StubTrajectory(), mixing, (HazardModel.from_responsibilities(encoder, block, start),)
        ),
        block,
        data,
    )


def get_estimates(mixture):
    estimates = [row for part in mixture.parts[1:] for row in part.list_estimates()]
    return {(row.part, row.cluster, row.term): row.value for row in estimates}


def run_em(mixture, block, n_iter):
    log_likelihoods = []
    for _ in range(n_iter):
        statistics = mixture.compute_statistics(block)
        mixture = mixture.update_parameters(statistics, block)
        log_likelihoods.append(statistics.log_likelihood)
    return mixture, np.array(log_likelihoods)


EVENT_OPTIONS = [
    {},
    {"delayed_entry": False},
    {"proportional": True},
    {"hazard": "piecewise"},
    {"hazard": "piecewise", "pieces": [3, 6], "proportional": True},
    {"hazard": "piecewise", "pieces": 1, "censored": [0, 2]},
]


def test_likelihood_matches_reported_parameters():
    mixture, block, data = make_joint_model()
    estimates = get_estimates(mixture)
    age = data.age.values
    log_odds = estimates["membership", 1, "intercept"] + estimates["membership", 1, "age"] * age
    numerator, denominator = 0, 0
    for j, prior in enumerate([special.expit(-log_odds), special.expit(log_odds)]):
        density = stats.norm.pdf(data.values[:, 0, 0], 1.5 * j)
        p_entry = 1
        for c in (1, 2):
            rate, shape = (
                estimates["hazard", j, f"cause {c}: {term}"] for term in ("rate", "shape")
            )
            ratio = np.exp(estimates["hazard", None, f"cause {c}: age"] * age)
            distribution = stats.weibull_min(shape, scale=ratio ** (-1 / shape) / rate)
            density = density * np.where(
                data.status == c, distribution.pdf(data.end), distribution.sf(data.end)
            )
            density = density / distribution.sf(1)
            p_entry = p_entry * distribution.sf(data.entry) / distribution.sf(1)
        numerator, denominator = numerator + prior * density, denominator + prior * p_entry
    np.testing.assert_allclose(
        mixture.compute_scores(block)[0], np.log(numerator / denominator), atol=1e-9
    )


@pytest.mark.parametrize("options", EVENT_OPTIONS)
def test_scores_match_finite_differences(options):
    mixture, block, _ = make_joint_model(80, **options)
    vector = mixture.parameter_vector
    differences = [
        (
            mixture.with_vector(vector + step).compute_scores(block)[0]
            - mixture.with_vector(vector - step).compute_scores(block)[0]
        )
        for step in 1e-6 * np.eye(len(vector))
    ]
    np.testing.assert_allclose(
        mixture.compute_scores(block)[1], np.transpose(differences) / 2e-6, atol=1e-6
    )


@pytest.mark.parametrize("options", EVENT_OPTIONS)
def test_em_converges_monotonically_to_zero_score(options):
    mixture, block, _ = make_joint_model(**options)
    mixture, log_likelihoods = run_em(mixture, block, 80)
    assert np.diff(log_likelihoods).min() > -1e-8
    assert np.abs(mixture.compute_scores(block)[1].sum(axis=0)).max() < 0.05


def test_weight_two_equals_a_repeated_subject():
    mixture, block, _ = make_joint_model(60)
    weighted = Block(block.layout, block.chunk, 1.0 + (np.arange(len(block)) < 20))
    parts = [block, Block.from_chunk(block.layout, block.chunk.take_rows(slice(20)))]
    from_weights = mixture.update_parameters(mixture.compute_statistics(weighted), block)
    from_repeats = mixture.update_parameters(
        sum_elementwise([mixture.compute_statistics(part) for part in parts]), block
    )
    np.testing.assert_allclose(from_weights.parameter_vector, from_repeats.parameter_vector)


def test_true_parameters_are_recovered_with_delayed_entry():
    mixture, block, _ = make_joint_model(8000, proportional=True)
    estimates = get_estimates(run_em(mixture, block, 25)[0])
    assert estimates["hazard", 1, "cause 1: log hazard ratio"] == pytest.approx(1, abs=0.15)
    assert estimates["hazard", None, "cause 1: shape"] == pytest.approx(2, abs=0.1)
    assert estimates["hazard", None, "cause 1: age"] == pytest.approx(0.03, abs=0.006)
    assert estimates["membership", 1, "age"] == pytest.approx(0.1, abs=0.015)


@pytest.mark.parametrize("options", [{}, {"hazard": "piecewise"}])
def test_refit_recovers_simulated_hazards(options):
    mixture, block, _ = make_joint_model(8000, **options)
    hazards = mixture.hazards
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=len(block))
    simulated = Block.from_chunk(block.layout, hazards.simulate_chunk(block, labels, rng))
    refit = hazards._run_scoring(simulated, np.eye(2)[labels].T, max_iter=12)
    times = np.array([4.0, 8.0])
    np.testing.assert_allclose(
        refit.compute_cumulative(times), hazards.compute_cumulative(times), rtol=0.2
    )
