"""The time axis: its coordinates, ticks and labels."""

import json
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from longclust._kernels.runtime import Floats, Ints
from longclust.data.array import convert_times_to_floats, format_time, has_irregular_times
from longclust.plot.style import CHAR_WIDTH, wrap_label
from longclust.results.result import Result

MAX_MARKED_VISITS = 25


def convert_times_to_x(times: Any) -> Floats:
    """Convert `times` to matplotlib's x coordinates. Durations are in days."""
    times = np.asarray(times)
    return dates.date2num(times) if times.dtype.kind == "M" else convert_times_to_floats(times)


def get_observation_times(data: xr.DataArray) -> Floats:
    """The x coordinate of each (subject, visit)."""
    times = data["observed_at" if has_irregular_times(data) else "time"].values
    return np.broadcast_to(convert_times_to_x(times), data.shape[:2])


def get_axis_label(source: xr.DataArray | xr.Dataset, name: Hashable) -> str:
    """The title that `lc.label` set for the variable or time column `name`, or else `name`."""
    return str(json.loads(source.attrs.get("axis_labels", "{}")).get(str(name), name))


@dataclass(frozen=True)
class TimeAxis:
    """`times` are the visits or, if times differ between subjects, a grid that spans them."""

    times: Any
    is_irregular: bool = False
    name: str = "time"
    custom_title: str = ""
    visit_names: Any = None

    @classmethod
    def from_array(cls, source: xr.DataArray | xr.Dataset, is_irregular: bool = False) -> TimeAxis:
        name = str(source.attrs.get("time_name", "time"))
        label = get_axis_label(source, name)
        custom_title = label if label != name else ""
        if isinstance(source, xr.DataArray) and has_irregular_times(source):
            times = source["observed_at"].values
            return cls(np.unique(times[pd.notna(times)]), True, name, custom_title)
        has_names = "visit" in source.coords and source["visit"].dims == ("time",)
        visit_names = source["visit"].values if has_names else None
        return cls(source["time"].values, is_irregular, name, custom_title, visit_names)

    @classmethod
    def from_result(cls, result: Result) -> TimeAxis:
        return cls.from_array(result.dataset, result.models[result.k].layout.has_irregular_times)

    @property
    def x(self) -> Floats:
        return convert_times_to_x(self.times)

    @property
    def title(self) -> str:
        unit = " (days)" if self.times.dtype.kind == "m" else ""
        return self.custom_title or self.name + unit

    @property
    def has_markers(self) -> bool:
        """Whether curves have a marker at each visit."""
        return not self.is_irregular and len(self.times) <= MAX_MARKED_VISITS

    def format_visits(self) -> list[str]:
        if self.visit_names is None:
            return self._format_times(self.x)
        return [str(name) for name in self.visit_names]

    def configure_axes(self, ax: Axes, width: float, min_label_length: int = 0) -> Floats:
        """Set the ticks, limits and label of an x axis of `width` inches, and return the ticks."""
        x = self.x
        ticks, labels = self._compute_ticks(width, min_label_length)
        if self.times.dtype.kind == "M":
            ax.xaxis_date()
        margin = 0.04 * (np.ptp(x) or 1)
        ax.set_xticks(ticks, labels)
        ax.set(xlim=(x[0] - margin, x[-1] + margin), xlabel=wrap_label(self.title))
        return ticks

    def _compute_ticks(self, width: float, min_label_length: int) -> tuple[Floats, list[str]]:
        """Ticks and labels that do not overlap. On a common schedule, every tick is a visit."""
        ticks, texts = self.x, None
        if not self.has_markers and self.visit_names is None:
            round_ticks = self._compute_round_ticks(int(np.clip(width / 0.35, 3, 11)))
            if len(round_ticks) > 1 and (self.is_irregular or np.isin(round_ticks, self.x).all()):
                ticks, texts = round_ticks, self._format_times(round_ticks)
        max_length = 24 if self.visit_names is None else 12
        labels = [wrap_label(text, max_length) for text in texts or self.format_visits()]
        label_overflow = max(len(labels[-1].split("\n")[0]) - 4, 0) * CHAR_WIDTH
        inches_per_unit = max(width - label_overflow, 0.1) / 1.08 / (np.ptp(self.x) or 1)
        indices = select_ticks(ticks, labels, inches_per_unit, min_label_length)
        return ticks[indices], [labels[i] for i in indices]

    def _compute_round_ticks(self, max_intervals: int) -> Floats:
        low, high = self.x[[0, -1]]
        if self.times.dtype.kind == "M":
            ticks = dates.AutoDateLocator(minticks=3).tick_values(*dates.num2date([low, high]))
        else:
            ticks = MaxNLocator(max_intervals, steps=[1, 2, 5, 10]).tick_values(low, high)
        ticks = np.asarray(ticks)
        return ticks[(low <= ticks) & (ticks <= high)]

    def _format_times(self, x: Floats) -> list[str]:
        if self.times.dtype.kind != "M":
            n_digits = 1 if self.is_irregular else 3  # after the leading digit of the smallest step
            decimals = n_digits - int(np.floor(np.log10(np.diff(x).min()))) if len(x) > 1 else 6
            return [format_time(time + 0.0) for time in x.round(decimals)]
        if self.is_irregular and len(x) > 1 and np.diff(x).min() > 2:
            x = np.floor(x)  # the time of day of a grid point is arbitrary
        texts = [f"{pd.Timestamp(t).round('s'):%Y-%m-%d %H:%M:%S}" for t in dates.num2date(x)]
        for suffix in (":00", " 00:00", "-01", "-01"):
            if len(x) == 1 or not all(text.endswith(suffix) for text in texts):
                break
            texts = [text.removesuffix(suffix) for text in texts]
        return texts


def select_ticks(
    ticks: Floats, labels: list[str], inches_per_unit: float, min_label_length: int = 0
) -> Ints:
    """The indices of the `ticks` whose `labels` do not overlap, chosen greedily from the first."""
    length = max(min_label_length, *(len(line) for label in labels for line in label.split("\n")))
    min_spacing = (length * CHAR_WIDTH + 0.1) / inches_per_unit
    indices = [0]
    for i, tick in enumerate(ticks):
        if tick - ticks[indices[-1]] >= min_spacing:
            indices.append(i)
    return np.array(indices)
