"""The test of k clusters against k - 1 of Lo, Mendell and Rubin (2001)."""

from functools import partial

import numpy as np
from scipy.linalg import block_diag

from longclust._kernels.runtime import Floats
from longclust.data.blocks import Block, Study
from longclust.inference.parameter_covariance import estimate_parameter_covariance
from longclust.inference.sandwich import compute_score_covariance
from longclust.models.clusters import MixtureFit


def compute_lmr_tests(fits: dict[int, MixtureFit], study: Study) -> dict[int, tuple[float, float]]:
    """The adjusted statistic and its p, for each k whose `fits` add parameters to those at k - 1.

    Under the smaller model the statistic is a weighted sum of chi-squares (Vuong 1989). As in
    Mplus, the weights come from the robust covariances of the two estimates (Vermunt 2024).
    """
    studies = {k: Study(fit.layout, study.chunks) for k, fit in fits.items()}
    covariances = {
        k: estimate_parameter_covariance(fit, studies[k], is_robust=True).covariance
        for k, fit in fits.items()
    }
    tests = {}
    for k in [k for k in fits if k - 1 in fits]:
        pair = fits[k], fits[k - 1]
        if (n_added := pair[0].n_parameters - pair[1].n_parameters) <= 0:
            continue
        products, unit_count = compute_score_covariance(study, partial(_compute_scores, pair))
        products *= (1 - 1 / unit_count) ** 2  # it and the covariances have Bessel's correction
        weights = np.linalg.eigvals(products @ block_diag(covariances[k], -covariances[k - 1]))
        gain, n_subjects = study.sum_over_blocks(partial(_sum_gains, pair))
        statistic = 2 * gain / (1 + 1 / (n_added * np.log(n_subjects)))
        tests[k] = statistic, compute_chi_square_sum_tail(statistic, weights.real)
    return tests


def compute_chi_square_sum_tail(x: float, weights: Floats) -> float:
    """P(sum of `weights` times chi-squares of 1 degree of freedom > `x`), after Imhof (1961)."""
    from scipy.integrate import quad

    scale = np.abs(weights).max()
    x, weights = x / scale, weights / scale

    def compute_transform(u: float) -> complex:
        return np.exp(-np.log(1 - 2j * u * weights).sum() / 2) / u

    # The factor exp(-i u x) oscillates, so beyond u = 1 it is integrated as a Fourier weight.
    split = 1 / max(abs(x), 1)
    integral = quad(lambda u: (compute_transform(u) * np.exp(-1j * u * x)).imag, 0, split)[0]
    integral += quad(lambda u: compute_transform(u).imag, split, np.inf, weight="cos", wvar=x)[0]
    integral -= quad(lambda u: compute_transform(u).real, split, np.inf, weight="sin", wvar=x)[0]
    return float(np.clip(0.5 + integral / np.pi, 0, 1))


def _compute_scores(fits: tuple[MixtureFit, ...], block: Block) -> Floats:
    return np.hstack([x.mixture.compute_scores(block.with_layout(x.layout))[1] for x in fits])


def _sum_gains(fits: tuple[MixtureFit, ...], block: Block) -> Floats:
    """The first fit's gain in log-likelihood over the second, and the number of subjects."""
    larger, smaller = (
        x.mixture.e_step(block.with_layout(x.layout)).memberships.log_likelihoods for x in fits
    )
    return np.array([(larger - smaller) @ block.weights, block.total_weight])
