"""Descriptions of covariance structures, for captions and the methods paragraph."""

RANDOM_EFFECTS = {
    "exchangeable": "a random intercept",
    "shared_intercept": "one random intercept, on which every variable had its own loading",
    "skewed_intercept": "a random intercept with a skewed (shifted log-normal) distribution",
    "growth_serial": "a random intercept and slope, and an exponentially decaying correlation",
    "growth": "a random intercept and slope",
    "piecewise_growth": "a random intercept and a random slope for each piece",
    "quadratic_growth": "a random intercept, slope and quadratic term",
    "intercept_serial": "a random intercept and an exponentially decaying serial correlation",
    "matern": "a random intercept and a Matérn serial correlation",
}
CORRELATIONS = RANDOM_EFFECTS | {
    "independence": "no correlation between visits",
    "ar1": "a first-order autoregressive correlation",
    "car1": "a continuous-time autoregressive correlation",
    "exponential": "an exponentially decaying serial correlation",
    "factor": "a low-rank (factor-analytic) covariance",
    "arma11": "an ARMA(1, 1) correlation",
    "toeplitz": "a Toeplitz correlation",
    "antedependence": "a first-order antedependence covariance",
    "unstructured": "an unstructured correlation",
}
VARIANCES = {"trend": "changed log-linearly with time", "by_time": "differed from visit to visit"}


def describe_covariance(structure: str, variance: str | None = None) -> str:
    """A noun phrase for the correlation `structure` and the `variance` model."""
    text = CORRELATIONS.get(structure, f"the correlation {structure!r}")
    return f"{text}, and a variance that {VARIANCES[variance]}" if variance in VARIANCES else text
