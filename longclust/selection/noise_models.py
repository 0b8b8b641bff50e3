"""The parts of a normal family that the user names and the data complete: visits and nodes."""

from dataclasses import replace

import numpy as np

from longclust.data.chunks import ChunkedData
from longclust.data.layout import VisitMoments, fit_scaling_layout
from longclust.errors import InputError
from longclust.messages import format_option, select_wording
from longclust.models.glmm.families import NormalFamily, TransformedFamily
from longclust.search.options import Options

DEFAULT_NODE_COUNT = 5
BETA_MARGIN = 0.5  # by which the beta transformation's range exceeds the values, as in lcmm
MAX_QUANTILE_SUBJECTS = 200_000  # more are thinned evenly
MAX_VISIT_VARIANCES = 200


def list_noise_options(options: Options, variable: str) -> list[str]:
    """The options given for `variable` that only a normal or censored family has."""
    values = {x: options.get_value(x, variable) for x in ("transform", "residual_variance")}
    return [
        format_option(name, x) for name, x in values.items() if x in ("by_time", "beta", "spline")
    ]


def complete_family(
    family: NormalFamily, v: int, chunks: ChunkedData, moments: VisitMoments, options: Options
) -> NormalFamily:
    """`family` with the visits of its variances and the nodes of its transformation, if any."""
    name = str(chunks.variable_names[v])
    if options.get_value("residual_variance", name) == "by_time":
        family = replace(family, visit_times=_list_visit_times(v, chunks, moments))
    if not (transform := options.get_value("transform", name)):
        return family
    low, high = moments.extremes[:, v].tolist()
    nodes = options.get_value("transform_nodes", name)
    if isinstance(nodes, tuple):
        if nodes[0] > low or nodes[-1] < high:
            raise InputError(
                f"{format_option('transform_nodes', list(nodes))} must span the values of {name}, "
                f"from {low:g} to {high:g}."
            )
    elif transform == "beta":
        margin = BETA_MARGIN * min(high - low, 1)
        nodes = low - margin, high + margin
    else:
        values = chunks.all_subjects.values[..., v]
        sample = np.asarray(values[:: len(values) // MAX_QUANTILE_SUBJECTS + 1], float)
        levels = np.linspace(0, 1, nodes or DEFAULT_NODE_COUNT)[1:-1]
        nodes = tuple(np.unique([low, *np.nanquantile(sample, levels), high]).tolist())
    return TransformedFamily.from_normal(family, transform, nodes)


def _list_visit_times(v: int, chunks: ChunkedData, moments: VisitMoments) -> tuple[float, ...]:
    """The normalized times at which variable `v` has a value."""
    option = format_option("residual_variance", "by_time")
    if chunks.common_times is None:
        alignment = select_wording(python="align_visits", command_line="--align")
        raise InputError(f"{option} needs common visit times. Use {alignment}, or 'trend'.")
    times = chunks.common_times[moments.counts[:, v] > 0]
    if len(times) > MAX_VISIT_VARIANCES:
        raise InputError(
            f"{option} takes at most {MAX_VISIT_VARIANCES} visits; got {len(times):,}. Use 'trend'."
        )
    return tuple(fit_scaling_layout(chunks, moments).normalize_times(times).tolist())
