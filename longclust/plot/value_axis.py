"""The y axis of a variable, according to the type of its values."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from longclust.data.array import get_bounds, get_categories
from longclust.plot.style import GREY, wrap_label
from longclust.plot.time_axis import get_axis_label
from longclust.results.result import Result

COUNT_FAMILIES = ("poisson", "negative_binomial", "zip")
# A variable of integers is drawn as categorical if it is within both of these limits.
MAX_LEVELS, MIN_VALUES = 7, 50
COUNT_BINS = {0: "0", 1: "1", 2: "2", 3: "3-4", 5: "5-9", 10: "10 or more"}


class ValueAxis(NamedTuple):
    title: str
    kind: str = "continuous"  # or "binary", "categorical" or "count"
    levels: tuple[float, ...] = ()  # the categories' codes, or the lower edges of count bins
    level_names: tuple[str, ...] = ()
    low: float = -np.inf
    high: float = np.inf
    exposure: str | None = None

    @classmethod
    def from_variable(
        cls, source: Result | xr.DataArray, variable: Hashable, sample: xr.DataArray | None
    ) -> ValueAxis:
        """Infer the axis from the fitted family, the declared metadata and the `sample` values."""
        array = source.dataset if isinstance(source, Result) else source
        family, limits, exposure = "normal", None, None
        if isinstance(source, Result):
            family, exposure = source.families[variable], source.options.exposure
            limits = getattr(source.latent_families.get(variable), "bounds", None)
        title = get_axis_label(array, variable)
        values = np.empty(0) if sample is None else sample.sel(variable=variable).values
        values = values[~np.isnan(values)]
        if family in COUNT_FAMILIES:
            bins = {n: name for n, name in COUNT_BINS.items() if n <= values.max(initial=0)}
            if not len(values) or (values == 0).mean() < 0.2:  # curves are then more informative
                bins = {}
            return cls(title, "count", (*bins,), (*bins.values(),), 0, np.inf, exposure)
        names = get_categories(array).get(str(variable))
        levels = np.arange(len(names)) if names else np.unique(values)
        has_few_levels = len(values) >= MIN_VALUES and 1 < len(levels) <= MAX_LEVELS
        if names or family in ("binary", "ordinal") or (has_few_levels and not (levels % 1).any()):
            if not len(levels):
                return cls(title, "categorical")
            names = names or [f"{level:g}" for level in levels]
            kind = "binary" if levels.tolist() == [0, 1] else "categorical"
            return cls(title, kind, (*levels,), (*names,), levels[0], levels[-1])
        low, high = limits or get_bounds(array).get(str(variable), (None, None))
        low = -np.inf if low is None else low
        return cls(title, low=low, high=np.inf if high is None else high)

    @property
    def is_discrete(self) -> bool:
        return self.kind != "continuous"

    def format_mean_label(self, width: int = 34) -> str:
        """The y label for means of the variable, wrapped at `width`."""
        quantity = {"binary": "share", "categorical": "mean", "count": "mean count"}.get(self.kind)
        if self.exposure:
            quantity = f"count per unit of {self.exposure}" if width > 20 else "rate"
        elif self.kind == "binary" and self.level_names[1] != "1":
            quantity = f"share {self.level_names[1]}"
        label = wrap_label(self.title, width)
        return f"{label}\n({wrap_label(quantity, width, 1)})" if quantity else label

    def configure_axes(self, ax: Axes) -> None:
        """Set the y limits and ticks of `ax`, on which the means are already drawn."""
        bottom, top = ax.get_ylim()
        if self.kind == "binary":
            top = 1 if top > 0.6 else top
            ax.set_ylim(-0.03 * top, 1.03 * top)
            ax.yaxis.set_major_formatter(PercentFormatter(1, None if top < 0.1 else 0))
        elif self.kind == "count":
            ax.set_ylim(-0.03 * top, top)
        elif self.kind == "categorical" and 0 < len(self.levels) <= 2 * MAX_LEVELS:
            ax.set_yticks(self.levels, [wrap_label(name, 14) for name in self.level_names])
            margin = 0.03 * (self.high - self.low)
            ax.set_ylim(self.low - margin, self.high + margin)
        elif self.kind == "continuous":
            for limit in (self.low, self.high):
                if bottom <= limit <= top:
                    ax.axhline(limit, color=GREY, linewidth=0.6, linestyle=":", zorder=0)
