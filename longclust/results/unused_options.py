"""Notes on the arguments of `cluster` that had no effect on a fitted model."""

from longclust.messages import format_option
from longclust.models.clusters import ClusterModel, MixtureFit
from longclust.search.options import Options


def describe_unused_options(clusters: ClusterModel, options: Options) -> list[str]:
    """These are not errors, since the family and the method may be chosen from the data."""
    families = set(clusters.families)
    has_smooth_means = options.means in ("spline", "smooth", "smooth_by_cluster")
    is_mixture = isinstance(clusters, MixtureFit) and clusters.is_soft
    # By argument: whether it is used, and what it applies to.
    scopes = {
        "link": (bool(families & {"binary", "ordinal"}), "binary and ordinal variables"),
        "zero_degree": ("zip" in families, format_option("family", "zip")),
        "rounding": ("censored" in families, "censored variables"),
        "df": (
            has_smooth_means or bool(options.knots),
            f"{format_option('means', 'spline')}, 'smooth' or 'smooth_by_cluster'",
        ),
        "degree": (options.has_polynomial_means, format_option("means", "polynomial")),
        "m": ("fuzzy" in options.method, "the fuzzy methods"),
        "standard_errors": (is_mixture, format_option("method", "mixture")),
    }
    return [
        f"{format_option(name, options.get_argument(name))} had no effect: it applies to {scope}."
        for name, (is_used, scope) in scopes.items()
        if not is_used and set(options.list_values(name)) != {getattr(Options, name)}
    ]
