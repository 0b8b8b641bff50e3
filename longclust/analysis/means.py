"""A variable's mean in each latent group, from BCH weights, and tests of equality.

With covariates `X`, each mean is standardized: it is the regression's prediction for that group,
averaged over all subjects. Without misclassification these are the usual means.
"""

import numpy as np
from scipy import special

from longclust._kernels.runtime import Floats
from longclust.analysis.estimates import Estimates, build_reference_contrasts
from longclust.analysis.groups import LatentGroups
from longclust.optimization.damped_newton import maximize_penalized_likelihood

LOGIT_PRIOR_SD = 20.0  # keeps the log odds finite where a group has no case


def estimate_group_means(y: Floats, groups: LatentGroups, X: Floats, is_binary: bool) -> Estimates:
    """Each group's mean of `y`, with a sandwich covariance. Every group must have a subject."""
    k, n, sampling = groups.k, len(y), groups.sampling
    weights = groups.bch_weights * sampling.weights[:, None]
    is_logistic = is_binary and X.shape[1] > 0
    offset = 0.0 if is_logistic else y.mean()  # centring improves precision and gives exact zeros
    y = (y - offset)[:, None]

    def predict(coefficients: Floats) -> tuple[Floats, Floats, Floats]:
        """The mean, its derivative in the linear predictor, and that predictor, by group."""
        linear = coefficients[:k] + (X @ coefficients[k:])[:, None]
        if not is_logistic:
            return linear, np.ones_like(linear), linear
        fitted = special.expit(linear)
        return fitted, fitted * (1 - fitted), linear

    def multiply_by_design(values: Floats) -> Floats:
        """Map `values` of shape (subject, group) to shape (subject, coefficient)."""
        return np.column_stack([values, values.sum(axis=1, keepdims=True) * X])

    def compute_information(derivatives: Floats) -> Floats:
        rows = multiply_by_design(weights * derivatives)
        products = X.T @ rows
        return np.block([[np.diag(rows[:, :k].sum(axis=0)), products[:, :k].T], [products]])

    def evaluate_likelihood(coefficients: Floats) -> tuple[float, Floats, Floats]:
        fitted, derivatives, linear = predict(coefficients)
        log_likelihood = (weights * (y * linear - np.logaddexp(0, linear))).sum()
        score = multiply_by_design(weights * (y - fitted)).sum(axis=0)
        return log_likelihood, score, compute_information(derivatives)

    prior_precision = np.eye(k + X.shape[1]) * (LOGIT_PRIOR_SD**-2 if is_logistic else 0)
    if is_logistic:
        coefficients = maximize_penalized_likelihood(evaluate_likelihood, prior_precision)
    else:
        sums = multiply_by_design(weights * y).sum(axis=0)
        coefficients = np.linalg.lstsq(compute_information(np.ones_like(weights)), sums)[0]

    fitted, derivatives, _ = predict(coefficients)
    fractions = sampling.weights / n
    means = fractions @ fitted
    jacobian = np.column_stack([np.diag(fractions @ derivatives), derivatives.T * fractions @ X])
    scores = multiply_by_design(groups.bch_weights * (y - fitted))
    inverse_information = np.linalg.pinv(compute_information(derivatives) + prior_precision)
    totals = sampling.sum_by_unit(scores @ inverse_information @ jacobian.T + (fitted - means) / n)
    df = np.array([sampling[groups.labels == j].unit_count - 1.0 for j in range(k)])
    df[df < 1] = np.nan
    totals *= np.sqrt((df + 1) / df * n / max(n - X.shape[1], 1))  # small-sample corrections
    return Estimates(means + offset, totals.T @ totals, df)


def run_welch_test(means: Estimates) -> float:
    """The p-value for equal means: a Wald test, with the degrees of freedom of Welch's ANOVA."""
    mask = np.isfinite(means.standard_errors)
    values, covariance = means.values[mask], means.covariance[np.ix_(mask, mask)]
    if (k := len(values)) < 2 or not covariance.any():
        return np.nan
    differences = Estimates(values, covariance).apply_contrasts(build_reference_contrasts(k, 0))
    precisions = 1 / np.maximum(np.diag(covariance), 1e-12 * covariance.max())
    correction = (np.square(1 - precisions / precisions.sum()) / means.df[mask]).sum() / (k**2 - 1)
    f_statistic = differences.run_wald_test()[0] / (k - 1) / (1 + 2 * (k - 2) * correction)
    return float(special.fdtrc(k - 1, 1 / (3 * correction), f_statistic))


def run_score_test(indicators: Floats, groups: LatentGroups, X: Floats) -> float:
    """The p-value for equal category proportions, with the variance under the null hypothesis.

    It is Pearson's test if the groups are known and there are no covariates or weights. Sampling
    units enter through Rao and Scott's design effect. Unlike a Wald test, it remains valid when a
    group has no case.
    """
    sampling, n, weights = groups.sampling, len(indicators), groups.sampling.weights[:, None]
    design, sqrt_weights = np.column_stack([np.ones(n), X]), np.sqrt(weights)
    indicators = indicators[:, indicators.any(axis=0)][:, 1:]
    responses = np.column_stack([groups.bch_weights[:, 1:], indicators])
    responses -= design @ np.linalg.lstsq(design * sqrt_weights, responses * sqrt_weights)[0]
    memberships, residuals = np.split(responses, [groups.k - 1], axis=1)
    scores = (memberships[:, :, None] * residuals[:, None]).reshape(n, -1)
    weighted = memberships * weights
    variance = np.kron(weighted.T @ weighted, (residuals * weights).T @ residuals / n)
    if not (df := np.linalg.matrix_rank(variance, rtol=1e-10)):
        return np.nan
    inverse, total = np.linalg.pinv(variance, rtol=1e-10, hermitian=True), sampling.weights @ scores
    statistic = total @ inverse @ total
    if sampling.units is None:
        return float(special.chdtrc(df, statistic))
    scores -= total / n
    sums = sampling.sum_by_unit(scores), scores * weights
    unit_trace, subject_trace = (((x @ inverse) * x).sum() for x in sums)
    design_effect = unit_trace / subject_trace * sampling.unit_count / max(sampling.unit_df, 1)
    return float(special.fdtrc(df, df * sampling.unit_df, statistic / design_effect / df))
