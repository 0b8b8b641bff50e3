"""Combinations of a mixed model's options that define no model."""

from collections.abc import Sequence

from longclust.errors import InputError, format_list
from longclust.messages import format_option
from longclust.search.options import Options


def check_mixed_model_options(options: Options, variables: Sequence[str]) -> None:
    """Raise an `InputError` that gives the reason."""
    if options.correlation == "piecewise_growth" and options.means != "piecewise":
        raise InputError(
            f"{format_option('correlation', 'piecewise_growth')} takes its pieces from "
            f"{format_option('means', 'piecewise')}."
        )
    has_cluster_scales = options.scales in ("random_effects", "separate")
    if options.random_covariance == "by_cluster" and has_cluster_scales:
        raise InputError(
            f"{format_option('random_covariance', 'by_cluster')} already gives each cluster's "
            f"random effects their own scale. Leave out {format_option('scales', options.scales)}, "
            "or use 'dispersion' for the noise."
        )
    if options.latent_process:
        _check_latent_process(options, variables)
    if options.group_counts:
        _check_dual_model(options, variables, has_cluster_scales)
    for name in variables:
        _check_transform(options, name)


def _check_latent_process(options: Options, variables: Sequence[str]) -> None:
    option = format_option("latent_process", True)
    if len(variables) < 2:
        raise InputError(f"{option} needs several variables; got {format_list(variables)}.")
    if options.group_counts or options.list_variables("degree"):
        raise InputError(
            f"With {option} the variables have one curve, so k and degree cannot be by variable."
        )


def _check_dual_model(options: Options, variables: Sequence[str], has_cluster_scales: bool) -> None:
    if len(variables) < 2 or len(options.list_variables("group_counts")) < len(variables):
        raise InputError(
            "A k by variable needs several variables, and a number for each. The variables are "
            f"{format_list(variables, 20)}."
        )
    if has_cluster_scales or options.random_covariance == "by_cluster":
        raise InputError(
            "The random effects of a dual model span its variables, so they cannot differ by one "
            "variable's groups. Leave out random_covariance and scales, or use 'dispersion'."
        )
    if not options.is_fully_specified or isinstance(options.df, tuple):
        raise InputError(
            "A dual model needs a named correlation, and means that are polynomial, piecewise, "
            "spline or free."
        )
    if "lmr" in options.criteria:
        raise InputError("The Lo-Mendell-Rubin test takes one variable of a dual model at a time.")


def _check_transform(options: Options, variable: str) -> None:
    transform, nodes = (options.get_value(x, variable) for x in ("transform", "transform_nodes"))
    if not transform:
        is_named = variable in options.list_variables("transform_nodes") or not options.transform
        if nodes and is_named:
            raise InputError(f"{format_option('transform_nodes')} needs a transform of {variable}.")
        return
    option = format_option("transform", transform)
    if transform == "beta" and nodes and not (isinstance(nodes, tuple) and len(nodes) == 2):
        raise InputError(f"For {option}, transform_nodes are the two ends of its range.")
    for name, allowed in (("errors", "normal"), ("log_shift", 0)):
        if (value := options.get_value(name, variable)) not in ("auto", allowed):
            raise InputError(
                f"{option} estimates the scale on which {variable} is normal. Leave out "
                f"{format_option(name, value)}."
            )
