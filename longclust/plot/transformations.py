"""The figure of an outcome's estimated transformation."""

from typing import Any

import numpy as np

from longclust.errors import InputError, format_list
from longclust.messages import format_option
from longclust.models.glmm.families import TransformedFamily
from longclust.plot import artists, inputs
from longclust.plot.canvas import AxesOrArray, Canvas
from longclust.plot.inputs import Variables
from longclust.plot.style import BLACK, GREY, use_theme
from longclust.results.result import Result


@use_theme()
def transformation(result: Result, *, variables: Variables = None, ax: Any = None) -> AxesOrArray:
    """Draw the transformation that was estimated for each variable with a `transform`.

    Parameters
    ----------
    result : Result
    variables : str or list of str, optional
        The default is all that were transformed.
    ax : Axes or array of Axes, optional

    Returns
    -------
    Axes, or an array of them

    Examples
    --------
    >>> import longclust as lc
    >>> data = lc.datasets.load("trial", "pain")
    >>> result = lc.cluster(data, 1, transform="beta", degree=1, means="polynomial")
    >>> lc.plot.transformation(result).get_xlabel()
    'pain'
    """
    result = inputs.get_displayed_result(result)
    requested = inputs.resolve_variables(result.dataset, variables)
    families = {
        name: (v, family)
        for v, (name, family) in enumerate(result.latent_families.items())
        if isinstance(family, TransformedFamily) and name in requested
    }
    if not families:
        problem = f"No transformation was estimated for {format_list(requested)}."
        raise InputError(f"{problem} Fit with {format_option('transform', 'spline')} or 'beta'.")
    fit: Any = result.models[result.k]
    aux_params = fit.mixture.trajectory.coefficients.aux_params
    canvas = Canvas(ax, len(families), 2, 3.8 if len(families) == 1 else 2.6)
    for panel, (name, (v, family)) in zip(canvas.axes, families.items(), strict=True):
        values, transformed = family.tabulate_transformation(aux_params[v])
        panel.plot(values[[0, -1]], transformed[[0, -1]], ":", color=GREY, linewidth=1)
        panel.plot(values, transformed, color=BLACK)
        if family.transform == "spline":
            at_nodes = np.interp(family.nodes, values, transformed)
            panel.plot(family.nodes, at_nodes, "o", color=BLACK, mfc="white")
        panel.set_xlabel(artists.format_variable_label(result.dataset, name))
        panel.set_ylabel("Transformed value\n(SDs of the noise)")
    has_nodes = any(family.transform == "spline" for _, family in families.values())
    return canvas.finalize_figure(
        "Where the curve is steep, one unit of the outcome is a large latent change. The dotted "
        "line is no transformation.",
        "Circles are the spline's nodes." if has_nodes else "",
    )
