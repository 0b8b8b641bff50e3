"""SPSS, Stata, SAS and Parquet files. Column types and formats are taken from the metadata."""

import re
from functools import partial

import numpy as np
import pandas as pd

from longclust.io.source import ReadRequest, SourceTable, import_optional, number_rows
from longclust.tabular.frame_conversion import convert_arrow_table
from longclust.tabular.options import check_array_size

_SAS_DATE_PATTERN = (
    r"date|(?:ddmmyy|mmddyy|yymmdd|mmyy|yymm|yyqr?)[bcdnps]?|monyy|yymon|w(?:or|eek)d?dat[ex]"
    r"|weekdat[ex]|julian|minguo|nengo|nldate\w*|eurdf(?:dd|de|my|wdx|wkx)|(?:[eb]|is)8601da"
)
_SAS_DATETIME_PATTERN = (
    r"datetime|dateampm|mdyampm|dt(?:date|monyy|wkdatx|year|yyqc)|nldatm\w*|eurdfdt"
    r"|(?:[eb]|is)8601(?:d[tnxz]|lx)"
)
_SAS_TIME_PATTERN = r"time|timeampm|tod|hhmm|hour|mmss|nltime|(?:[eb]|is)8601(?:t[mz]|lz)"

# Each entry has a pattern of display formats, their time unit, and their epoch (None: a duration).
TimeFormats = list[tuple[str, str, str | None]]
_SPSS_FORMATS: TimeFormats = [
    (r"(?:[aejs]?date|qyr|moyr|wkyr|datetime|ymdhms)[\d.]*", "s", "1582-10-14"),
    (r"[dm]?time[\d.]*", "s", None),
]
_STATA_FORMATS: TimeFormats = [
    (r"%-?t?d.*", "D", "1960-01-01"),
    (r"%-?tc.*", "ms", "1960-01-01"),
    (r"%-?tw.*", "week", "1960-01-01"),
    (r"%-?tm.*", "M", "1960-01"),
    (r"%-?tq.*", "3M", "1960-01"),
    (r"%-?th.*", "6M", "1960-01"),
]
_SAS_FORMATS: TimeFormats = [
    (rf"(?:{_SAS_DATE_PATTERN})[\d.]*", "D", "1960-01-01"),
    (rf"(?:{_SAS_DATETIME_PATTERN})[\d.]*", "s", "1960-01-01"),
    (rf"(?:{_SAS_TIME_PATTERN})[\d.]*", "s", None),
]
# By suffix: the name of pyreadstat's function, and the time formats.
PYREADSTAT_FORMATS = {
    ".sav": ("read_sav", _SPSS_FORMATS),
    ".zsav": ("read_sav", _SPSS_FORMATS),
    ".dta": ("read_dta", _STATA_FORMATS),
    ".sas7bdat": ("read_sas7bdat", _SAS_FORMATS),
    ".xpt": ("read_xport", _SAS_FORMATS),
}


def read_with_pyreadstat(request: ReadRequest) -> SourceTable:
    function_name, time_formats = PYREADSTAT_FORMATS[request.path.suffix.lower()]
    read_file = partial(getattr(import_optional("pyreadstat"), function_name), str(request.path))
    if request.encoding:
        read_file = partial(read_file, encoding=request.encoding)
    metadata = read_file(metadataonly=True)[1]
    check_array_size("The table", metadata.number_rows or 0, metadata.number_columns)
    frame, metadata = read_file(disable_datetime_conversion=True)
    numeric_names = {x for x, kind in metadata.readstat_variable_types.items() if kind != "string"}
    # pyreadstat returns an integer column that has a blank as objects.
    frame = frame.astype({x: np.float64 for x in numeric_names if frame[x].dtype == object})
    for name, display_format in metadata.original_variable_types.items():
        for pattern, unit, origin in time_formats:
            if re.fullmatch(pattern, display_format or "", re.IGNORECASE) and name in numeric_names:
                frame[name] = convert_to_times(frame[name].to_numpy(np.float64), unit, origin)
    return SourceTable(number_rows(frame), value_labels=metadata.variable_value_labels)


def convert_to_times(numbers: np.ndarray, unit: str, origin: str | None) -> np.ndarray:
    """Convert counts of `unit` to dates since `origin`, or to durations if `origin` is None."""
    if unit == "week":  # Stata's years have exactly 52 weeks
        years, weeks = np.divmod(numbers, 52)
        return convert_to_times(12 * years, "M", "1960-01") + convert_to_times(7 * weeks, "D", None)
    numbers = np.where(np.isfinite(numbers), numbers, np.nan)
    if unit.endswith("M"):
        months = (numbers * int(unit[:-1] or 1)).astype("m8[M]")
        return (np.datetime64(origin) + months).astype("M8[us]")
    unit_in_ms = np.timedelta64(1, unit) / np.timedelta64(1, "ms")  # type: ignore[call-overload]
    elapsed = np.round(numbers * unit_in_ms).astype("m8[ms]").astype("m8[us]")
    return elapsed if origin is None else np.datetime64(origin) + elapsed


def read_parquet(request: ReadRequest) -> SourceTable:
    with import_optional("pyarrow.parquet").ParquetFile(request.path) as file:
        check_array_size("The table", file.metadata.num_rows, file.metadata.num_columns)
        frame = convert_arrow_table(file.read())
    has_default_index = isinstance(frame.index, pd.RangeIndex) and frame.index.name is None
    return SourceTable(number_rows(frame) if has_default_index else frame)
