"""Evaluation metrics for ordinal classification and fuzzy partitions."""

from longclust.estimators.cmeans.measures import (
    choose_n_clusters,
    oerc,
    partition_coefficient,
    partition_entropy,
    xie_beni,
)
from longclust.estimators.ordinal.measures import (
    compare_classifiers,
    error_rate,
    kendall_tau_b,
    mean_absolute_error,
    r_int,
    scorer,
)

__all__ = [
    "choose_n_clusters",
    "compare_classifiers",
    "error_rate",
    "kendall_tau_b",
    "mean_absolute_error",
    "oerc",
    "partition_coefficient",
    "partition_entropy",
    "r_int",
    "scorer",
    "xie_beni",
]
