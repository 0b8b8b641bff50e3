"""Design matrices of covariates, fitted once and applied unchanged to new subjects."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import ndtri

from longclust._kernels.runtime import Bools, Floats
from longclust.data.array import get_numeric_times, get_visit_times, list_levels
from longclust.data.columns import (
    expand_to_visits,
    format_level,
    get_column,
    get_numeric_column,
    raise_if_any,
)
from longclust.data.time_transforms import transform_times
from longclust.errors import InputError, format_list
from longclust.messages import format_option
from longclust.tabular.coordinates import DROPPED_COORDINATE

MAX_COLUMNS = 200
MAX_MATRIX_SIZE = 500_000_000
N_REFERENCE_QUANTILES = 30  # returned by `Design.sample_covariate`
CATEGORICAL_PATTERN = re.compile(r"C\((.+)\)")
COLLINEARITY_TOL = 1e-10  # the share of a column's variance that the others must leave unexplained


@dataclass(frozen=True)
class DesignCovariate:
    """A numeric covariate, or a categorical one whose first level is the reference."""

    name: str
    levels: tuple[str, ...] = ()

    @classmethod
    def from_data(cls, data: xr.DataArray, name: str, allow_time_varying: bool) -> DesignCovariate:
        """Text columns are categorical, and so are numeric ones written as C(name)."""
        is_formula = isinstance(name, str) and name not in data.coords
        match = CATEGORICAL_PATTERN.fullmatch(name) if is_formula else None
        name = match[1] if match else name
        coordinate = get_column(data, name, allow_time_varying)
        is_declared = match or "categories" in coordinate.attrs
        if coordinate.dtype.kind in "biufmM" and not is_declared:
            return cls(name)
        distinct = list_levels(coordinate)
        text_levels = [level for level in distinct if isinstance(level, str)]
        if not text_levels and not is_declared:
            return cls(name)
        non_numeric = [x for x in text_levels if pd.isna(pd.to_numeric(x, errors="coerce"))]
        if len(distinct) > 12 and len(non_numeric) < len(distinct) / 2 and not is_declared:
            examples = format_list(map(repr, non_numeric), 3)
            advice = f"Correct {examples}" if non_numeric else "Convert it to numbers"
            raise InputError(
                f"{name} looks like a number but is held as text. {advice} or, if it is "
                f"categories, write it as C({name})."
            )
        if len(distinct) > MAX_COLUMNS:
            raise InputError(
                f"{name} has {len(distinct):,} categories, and the limit is {MAX_COLUMNS}. Combine "
                f"them or, if they are families or sites, use {format_option('sampling_unit')}."
            )
        if len(distinct) < 2:
            raise InputError(f"{name} is the same for all subjects. Leave it out.")
        return cls(name, tuple(map(format_level, distinct)))

    @property
    def column_names(self) -> list[str]:
        return [f"{self.name}[{level}]" for level in self.levels[1:]] or [self.name]

    def encode_columns(
        self, data: xr.DataArray, is_needed: Bools, allow_time_varying: bool
    ) -> list[Floats]:
        """The numeric or dummy columns, as (subject, time). Only `is_needed` cells are checked."""
        coordinate = get_column(data, self.name, allow_time_varying)
        if not self.levels:
            values = get_numeric_column(data, self.name, allow_time_varying=True)
        else:
            cells = expand_to_visits(coordinate.values, coordinate.dims)
            indices, observed_levels = pd.factorize(cells.ravel())
            values = np.where(indices < 0, np.nan, indices).reshape(cells.shape)
        if values.shape[1] == 1:
            is_needed = np.asarray(is_needed.any(axis=1, keepdims=True))
        advice = f"Fill it in, or leave out {self.name} or those subjects."
        is_missing = ~np.isfinite(values)
        raise_if_any(data, is_missing & is_needed, f"{self.name} is missing or infinite", advice)
        if not self.levels:
            return [np.where(is_missing, 0, values)]
        codes = {format_level(level): index for index, level in enumerate(observed_levels)}
        for label in codes.keys() - set(self.levels):
            advice = f"The fitted levels are {format_list(self.levels, 12)}."
            is_unknown = (values == codes[label]) & is_needed
            raise_if_any(data, is_unknown, f"{self.name} is {label!r}", advice)
        return [(values == codes.get(level, -1)).astype(float) for level in self.levels[1:]]


@dataclass(frozen=True)
class DesignTerm:
    """A product of covariates and a power of time."""

    covariates: tuple[DesignCovariate, ...]
    time_power: int = 0

    @classmethod
    def from_formula(cls, data: xr.DataArray, formula: Any, allow_time_varying: bool) -> DesignTerm:
        """Parse a `formula` such as "age", "C(site)" or "drug:time^2"."""
        is_single_name = not isinstance(formula, str) or formula in data.coords
        time_name = re.escape(str(data.attrs.get("time_name", "time")))
        time_pattern = rf"(?:time|{time_name})(?:\^([1-9]))?"
        covariates = []
        time_power = 0
        for name in [formula] if is_single_name else map(str.strip, formula.split(":")):
            time_match = isinstance(name, str) and re.fullmatch(time_pattern, name)
            if allow_time_varying and time_match and (name == "time" or name not in data.coords):
                time_power += int(time_match[1] or 1)
            else:
                covariates.append(DesignCovariate.from_data(data, name, allow_time_varying))
        return cls(tuple(covariates), time_power)

    @property
    def factor_names(self) -> list[tuple[str, ...]]:
        """For each column, the names of the factors other than time."""
        return list(product(*(covariate.column_names for covariate in self.covariates)))

    @property
    def column_names(self) -> list[str]:
        time_factor = {0: [], 1: ["time"]}.get(self.time_power, [f"time^{self.time_power}"])
        return [":".join([*names, *time_factor]) for names in self.factor_names]


@dataclass(frozen=True, eq=False)
class Design:
    """A design matrix (raw - centre) @ whitening, with uncorrelated columns of unit variance.

    It has no intercept. The default has no columns.
    """

    terms: tuple[DesignTerm, ...] = ()
    is_time_varying: bool = False  # whether there is a row for each visit, or only each subject
    time_origin: float = 0.0  # of the transformed time in interactions
    centre: Floats = field(default_factory=lambda: np.empty(0))
    whitening: Floats = field(default_factory=lambda: np.empty((0, 0)))
    factor_means: Floats = field(default_factory=lambda: np.empty(0))  # before multiplying by time
    time_transform: str | None = None

    @classmethod
    def from_data(
        cls,
        data: xr.DataArray,
        formulas: Sequence[str],
        weights: Floats,
        is_time_varying: bool,
        time_origin: float | None = None,
        time_transform: str | None = None,
    ) -> Design:
        """Fit to `data`. `weights` are (subject, time) if `is_time_varying`, else (subject, 1)."""
        if not formulas:
            return cls(is_time_varying=is_time_varying)
        if time_origin is None:
            has_dates = get_visit_times(data).dtype.kind == "M"
            time_origin = float(np.nanmin(get_numeric_times(data))) if has_dates else 0.0
        time_origin = float(transform_times(time_origin, time_transform))
        terms = [DesignTerm.from_formula(data, formula, is_time_varying) for formula in formulas]
        design = cls(tuple(terms), is_time_varying, time_origin, time_transform=time_transform)
        if len(design) > MAX_COLUMNS or len(design) * weights.size > MAX_MATRIX_SIZE:
            raise InputError(
                f"{format_list(formulas)} make {len(design):,} columns of {weights.size:,} values. "
                f"The limits are {MAX_COLUMNS} columns and {MAX_MATRIX_SIZE:,} values in all. Use "
                "fewer covariates or categories."
            )
        is_used = weights > 0
        row_weights = weights[is_used] / weights.sum()
        factors = design._build_factors(data, is_used)
        raw = design._multiply_by_time(factors, get_numeric_times(data))[is_used]
        whitening = compute_whitening(raw, row_weights, design.column_names)
        factor_means = row_weights @ factors[is_used]
        centre = row_weights @ raw
        return replace(design, centre=centre, whitening=whitening, factor_means=factor_means)

    def __len__(self) -> int:
        return len(self.column_names)

    @property
    def column_names(self) -> list[str]:
        return [name for term in self.terms for name in term.column_names]

    @property
    def coordinate_names(self) -> list[str]:
        """The names of the coordinates that the design reads."""
        return list(dict.fromkeys(covariate.name for covariate in self.covariates))

    @property
    def covariates(self) -> list[DesignCovariate]:
        return list(dict.fromkeys(x for term in self.terms for x in term.covariates))

    def sample_covariate(self, name: str) -> Floats | None:
        """Normal quantiles with a numeric main effect's fitted mean and SD, or else None."""
        if name not in self.column_names:
            return None
        index = self.column_names.index(name)
        sd = np.linalg.norm(np.linalg.inv(self.whitening)[:, index])
        probabilities = (np.arange(N_REFERENCE_QUANTILES) + 0.5) / N_REFERENCE_QUANTILES
        return self.centre[index] + sd * ndtri(probabilities)

    def find_needed_rows(self, data: xr.DataArray) -> Bools:
        """By (subject, time or 1): the subjects not dropped, at their observed visits if needed."""
        is_needed = np.ones((len(data), 1), bool)
        if DROPPED_COORDINATE in data.coords:
            is_needed = ~data[DROPPED_COORDINATE].values.astype(bool)[:, None]
        return is_needed & find_observed_visits(data) if self.is_time_varying else is_needed

    def build_matrix(self, data: xr.DataArray, is_needed: Bools | None = None) -> Floats:
        """The matrix, as (subject, time, column) or (subject, column); 0 where not `is_needed`."""
        if is_needed is None:
            is_needed = self.find_needed_rows(data)
        raw = self._multiply_by_time(self._build_factors(data, is_needed), get_numeric_times(data))
        columns = np.where(is_needed[..., None], raw - self.centre, 0) @ self.whitening
        return columns if self.is_time_varying else columns[:, 0]

    def build_reference_matrix(self, times: Floats) -> Floats:
        """The matrix for covariates at their means, as (time, column). Reported means use it."""
        factors = np.broadcast_to(self.factor_means, (len(times), len(self)))
        return (self._multiply_by_time(factors, times) - self.centre) @ self.whitening

    @property
    def reference_values(self) -> dict[str, float]:
        names = (":".join(factors) for term in self.terms for factors in term.factor_names)
        return {name: x for name, x in zip(names, self.factor_means.tolist(), strict=True) if name}

    def unwhiten_coefficients(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """Convert (..., column) coefficients to the raw columns' effects and an intercept shift."""
        effects = coefficients @ self.whitening.T
        return effects, -effects @ self.centre

    def _build_factors(self, data: xr.DataArray, is_needed: Bools) -> Floats:
        matrix = np.ones((*is_needed.shape, len(self)))
        j = 0
        for term in self.terms:
            encoded = [
                x.encode_columns(data, is_needed, self.is_time_varying) for x in term.covariates
            ]
            for factors in product(*encoded):
                for factor in factors:
                    matrix[..., j] *= factor
                j += 1
        return matrix

    def _multiply_by_time(self, factors: Floats, times: Floats) -> Floats:
        powers = np.array([term.time_power for term in self.terms for _ in term.column_names])
        if not powers.any():
            return factors
        elapsed = transform_times(times, self.time_transform) - self.time_origin
        return factors * np.nan_to_num(elapsed)[..., None] ** powers


def unwrap_categorical(formula: str) -> str:
    """The column's name in a `formula` such as "C(site)". Any other is returned unchanged."""
    match = CATEGORICAL_PATTERN.fullmatch(formula)
    return match[1] if match else formula


def find_observed_visits(data: xr.DataArray) -> Bools:
    """By (subject, time): whether anything was measured."""
    return np.asarray(~np.isnan(data.data).all(axis=2))


def compute_whitening(raw: Floats, row_weights: Floats, names: list[str]) -> Floats:
    """The triangular matrix that whitens `raw`. Constant or collinear columns raise an error."""
    ranges = np.ptp(raw, axis=0)
    for j in np.flatnonzero(ranges <= 1e-12 * np.abs(raw).max(axis=0)):
        raise InputError(f"{names[j]} is the same for all subjects. Leave it out.")
    centred = (raw - row_weights @ raw) * np.sqrt(row_weights)[:, None]
    sds = np.linalg.norm(centred, axis=0)
    r_factor = np.zeros((len(names), len(names)))
    r_factor[: len(raw)] = np.linalg.qr(centred / sds, mode="r")
    for j in np.flatnonzero(np.diag(r_factor) ** 2 < COLLINEARITY_TOL):
        slopes = np.linalg.solve(r_factor[:j, :j], r_factor[:j, j])
        collinear_names = format_list(names[i] for i in np.flatnonzero(np.abs(slopes) > 1e-6))
        raise InputError(
            f"{names[j]} is collinear with {collinear_names}, so their effects are not "
            "identifiable. Leave one of them out."
        )
    return np.linalg.inv(r_factor * np.sign(np.diag(r_factor))[:, None] * sds)
