"""The public API for the within-subject covariance: estimation, transform and distances."""
