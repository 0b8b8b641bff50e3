"""Detection of numeric missing-value codes such as -99 and 999."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longclust.errors import InputError, format_list
from longclust.messages import format_option
from longclust.tabular.coordinates import downcast_number, format_time

FloatArray = NDArray[np.float64]

_UNSIGNED_CODES = {float(digit * n) for digit in "6789" for n in range(2, 10)}
_UNSIGNED_CODES |= {10.0**n - offset for n in range(2, 10) for offset in (2, 3)}
_UNSIGNED_CODES |= {round(10.0**n - offset, 2) for n in range(2, 6) for offset in (0.1, 0.01)}
_COMMON_CODES = _UNSIGNED_CODES - {66.0} | {-size for size in _UNSIGNED_CODES} | {-9.0, -8.0, -7.0}
# Often valid values, so they count as codes only if frequent and isolated in a large sample.
_SMALL_CODES = {-6.0, -5.0, -4.0, -3.0, -2.0, -1.0, 8.0, 9.0}
_ALL_CODES = np.array(sorted(_COMMON_CODES | _SMALL_CODES))
_MIN_NON_CODE_VALUES = 8
_MIN_VALUES_FOR_SMALL_CODES = 40
_SAMPLE_SIZE = 4000
NONRESPONSE_LABEL = re.compile(
    r"refus|missing|unknown|inapplicable|no (?:answer|response)|n.t know|^(?:dk|n/?a)$"
    r"|not (?:appl|answered|asked|assessed|done|known|recorded|stated)",
    re.IGNORECASE,
)


def compute_min_max(values: FloatArray) -> tuple[float, float]:
    """The lowest and highest values, or NaN if there are none."""
    low = np.fmin.reduce(values, axis=None, initial=np.nan)
    return low, np.fmax.reduce(values, axis=None, initial=np.nan)


def reject_missing_codes(
    name: object, values: FloatArray, codes: list[float], count: int = 0
) -> None:
    """Raise if `codes` is not empty. `count` is their total count if `values` is a sample."""
    if not codes:
        return
    is_code = np.isin(values, codes)
    valid = values[~is_code]
    low, high = compute_min_max(valid)
    code_list = ", ".join(f"{code:.10g}" for code in codes)
    negatives = np.unique(valid[valid < 0])
    may_be_codes = codes[0] < 0 and 0 < len(negatives) <= 2 and _SMALL_CODES.issuperset(negatives)
    hint = f" Check {format_list(map(format_time, negatives))} too." if may_be_codes else ""
    raise InputError(
        f"{name} has {count or is_code.sum():,} value(s) of {code_list}, apart from the rest "
        f"({low:g} to {high:g}). That looks like a code for a missing value. Declare it with "
        f"{format_option('missing', [*map(downcast_number, codes)])} (in an array, use NaN), or "
        f"keep it with {format_option('keep_codes', True)}.{hint}"
    )


def detect_missing_codes(
    values: FloatArray, low: float | None = None, high: float | None = None
) -> list[float]:
    """The conventional codes that lie far outside the other `values`, ignoring a few outliers.

    `low` and `high` are the minimum and maximum of `values`, if already computed.
    """
    if low is None or high is None:
        low, high = compute_min_max(values)
    if not (low <= -1 or high >= 8) or not _may_have_codes(values, low, high):
        return []
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    frequencies = dict(zip(distinct.tolist(), counts.tolist(), strict=True))
    is_code = _is_conventional_code(distinct)
    for code in (_SMALL_CODES | {-7.0, -8.0, -9.0}) & frequencies.keys():
        is_isolated = _is_isolated_code(code, frequencies, distinct, counts)
        is_code[np.searchsorted(distinct, code)] = is_isolated
    other_values = np.repeat(distinct[~is_code], counts[~is_code])
    if len(other_values) < _MIN_NON_CODE_VALUES:
        return []
    candidates = distinct[is_code].tolist()
    codes = [x for x in candidates if _is_outlying_code(x, frequencies[x], other_values)]
    # If any code is detected, single occurrences of other codes outside the range count too.
    first, last = other_values[0], other_values[-1]
    is_outside = is_code & ((distinct < first) | (distinct - last > last - first))
    return sorted({*codes, *distinct[is_outside].tolist()}) if codes else []


def find_labelled_codes(
    labels: Mapping[Any, str], values: NDArray[Any], by_label_only: bool = False
) -> list[float]:
    """The distinct `values` whose label, such as "Refused", denotes a missing value.

    Unless `by_label_only`, any labelled conventional code outside the other values is included.
    """
    valid = [x for x in values if x not in labels or x not in _ALL_CODES] or [0]

    def is_code(value: float) -> bool:
        is_outside = value in _ALL_CODES and (value < 0 <= min(valid) or value > max(valid) + 2)
        is_code_by_value = is_outside and not by_label_only and value not in (-1, 8)
        return bool(is_code_by_value or NONRESPONSE_LABEL.search(labels[value]))

    return sorted(float(value) for value in values if value in labels and is_code(value))


def reject_labelled_codes(name: str, labels: Mapping[Any, str], codes: list[float]) -> None:
    """Raise for `codes` that the file labels as nonresponse but does not declare missing."""
    if codes:
        code_list = format_list((f"{format_time(code)} = {labels[code]}" for code in codes), 12)
        raise InputError(
            f"{name} holds values that are labelled, but not declared missing: {code_list}. "
            f"Declare them with {format_option('missing', [*map(downcast_number, codes)])}, or "
            f"keep them as values with {format_option('keep_codes', True)}."
        )


def _may_have_codes(values: FloatArray, low: float, high: float) -> bool:
    """A fast screen on a sample, which avoids sorting all `values` of most variables."""
    sample = np.sort(values[:: 1 + values.size // _SAMPLE_SIZE], axis=None)
    sample = sample[np.isfinite(sample) & ~_is_conventional_code(sample)]
    if len(sample) < _MIN_NON_CODE_VALUES:
        return True
    quantile_05, quantile_95 = sample[len(sample) // 20], sample[-1 - len(sample) // 20]
    # `_is_outlying_code` is false for every value between these limits.
    lower, upper = 2 * quantile_05 - quantile_95, 2 * quantile_95 - quantile_05
    if quantile_05 >= -3:
        lower = 0 if quantile_05 >= 0 else max(lower, quantile_05 - 4)
    if quantile_95 <= 5 and np.count_nonzero((sample > 5) & (sample < 8)) < 3:
        upper = min(upper, 7)
    return bool(
        (low < lower and _is_conventional_code(values[values < lower]).any())
        or (high > upper and _is_conventional_code(values[values > upper]).any())
    )


def _is_conventional_code(values: FloatArray) -> NDArray[np.bool_]:
    return _ALL_CODES.take(_ALL_CODES.searchsorted(values), mode="clip") == values


def _is_isolated_code(
    code: float, frequencies: Mapping[float, int], distinct: FloatArray, counts: NDArray[np.intp]
) -> bool:
    """Whether a one-digit `code` is neither the end of a scale nor the tail of a distribution."""
    total, count = counts.sum(), frequencies[code]
    if code in _COMMON_CODES:
        return not all(float(value) in frequencies for value in range(int(code), int(code) + 4))
    if total < _MIN_VALUES_FOR_SMALL_CODES or not 3 <= count <= total / 4:
        return False
    if code == 8 and 9 not in frequencies:
        return False
    if code > 0:  # 9, or 8 and 9, beside answers from 0 to 5
        is_valid = ~_is_conventional_code(distinct)
        off_scale_count = counts[is_valid & ~np.isin(distinct, range(6))].sum()
        return bool(off_scale_count <= count // 10 and is_valid.sum() > 1)
    neighbour_count = frequencies.get(code + 1, 0) if code < -1 else 0
    is_spike = bool(counts[(distinct >= 0) & (distinct <= 2)].sum() < count / 2)
    skips_zero = distinct[-1] > 3 and 1 in frequencies and 0 not in frequencies  # a scale from 1
    has_gap = code < -2 and not neighbour_count and code + 2 not in frequencies
    return is_spike or skips_zero or has_gap


def _is_outlying_code(code: float, count: int, other_values: FloatArray) -> bool:
    """Whether `code`, which occurs `count` times, lies far from the sorted `other_values`."""
    # Trim a few possible typing errors. A long tail has more extreme values than `count`.
    n_trimmed = min(max(1, count // 3), 3 + len(other_values) // 200, len(other_values) // 20)
    if count == 1 and abs(code) < 100:
        n_trimmed = 0
    low, high = other_values[n_trimmed], other_values[-1 - n_trimmed]
    gap, spread = max(low - code, code - high), high - low
    if code < 0 <= low and (code < -9 or count > 1):
        return True
    if code < 0 and count >= 3 and low >= -3 and low - code >= 5:
        return True
    if code in _SMALL_CODES:
        return code > 0 and gap >= 3
    if count == 1 and 0 < code < 99:
        return False
    # A single occurrence needs a larger gap, since a long tail can end on any number.
    return spread > 0 and gap > spread * (1 if count > 1 else 3)
