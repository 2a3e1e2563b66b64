"""One column of any frame library as cells, by way of Narwhals."""

import json
import os
import sys
from typing import Any

import narwhals as nw
import numpy as np

from downslope._checks import Array
from downslope.data.columns.cells import Cells, Coded, Numeric, Text, from_array, from_objects
from downslope.data.columns.values import EXACT_INTEGERS, largest, not_a_cell, seconds

_SHORT_TEXT = 256  # Python finds the distinct texts of so few rows sooner than a library does.
_PERIOD_UNITS = {"min": "m", "T": "m", "H": "h", "S": "s", "L": "ms", "U": "us", "N": "ns"}
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")


class PolarsThreads:
    """A fork copies Polars' pool without its threads, and work that is given to it never ends."""

    used = False
    maybe_lost = False
    lost = False

    @classmethod
    def after_fork(cls) -> None:
        cls.maybe_lost, cls.lost = "polars" in sys.modules, cls.used


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=PolarsThreads.after_fork)


def from_series(column: Any) -> Cells:
    """Convert one column of any library, or a plain sequence."""
    if type(column) is np.ndarray and column.ndim == 1:
        return from_array(column)
    dtype = getattr(column, "dtype", None)
    if isinstance(dtype, np.dtype) and hasattr(column, "iloc") and column.ndim == 1:
        return from_array(np.asarray(column.values))
    if hasattr(dtype, "pyarrow_dtype"):
        column = column.array.__arrow_array__()
    elif hasattr(dtype, "freq"):  # pandas' periods
        column = column.dt.start_time
    elif (pa := sys.modules.get("pyarrow")) and isinstance(column, pa.Array):
        column = pa.chunked_array([column])
    series = nw.from_native(column, series_only=True, pass_through=True)
    return from_narwhals(series) if isinstance(series, nw.Series) else from_objects(list(column))


def from_narwhals(series: nw.Series[Any]) -> Cells:
    """Convert a series. Each way gives the values that its Python objects would."""
    dtype, is_polars = series.dtype, series.implementation.is_polars()
    if dtype.is_nested():
        raise not_a_cell(type(dtype).__name__)
    if isinstance(dtype, nw.Unknown):
        return _from_unknown(series.to_native())
    stored = "category" if isinstance(dtype, nw.Categorical | nw.Enum) else None
    is_text, is_long = stored or isinstance(dtype, nw.String), len(series) > _SHORT_TEXT
    if (is_polars and PolarsThreads.maybe_lost) or (is_text and not is_long):
        return from_objects(series.to_list(), stored)
    PolarsThreads.used |= is_polars and is_long
    if is_text:
        return _factorized(series, stored)
    if isinstance(dtype, nw.Datetime):
        return Numeric("date", seconds(series.to_numpy()), dtype.time_zone is not None)
    if isinstance(dtype, nw.Time) and is_polars:
        return Numeric("time", series.cast(nw.Int64).to_numpy() / 1e9)
    if dtype.is_float() or isinstance(dtype, nw.Date | nw.Duration):
        return from_array(series.to_numpy())
    if isinstance(dtype, nw.Boolean):
        return Numeric("boolean", series.cast(nw.Float64).to_numpy())
    if dtype.is_numeric():
        # By way of their digits, NumPy gets the nearest floats to the types that it lacks.
        is_wide = isinstance(dtype, nw.Decimal | nw.Int128 | nw.UInt128)
        values = (series.cast(nw.String).cast(nw.Float64) if is_wide else series).to_numpy()
        if is_exact(values):
            return Numeric("number", values)
    return from_objects(series.to_list())


def is_exact(whole: Array) -> bool:
    """Gaps turn whole numbers into floats, which lose the last digits of a long code."""
    return whole.dtype.kind in "iu" or largest(whole) < EXACT_INTEGERS


def _factorized(series: nw.Series[Any], stored: str | None) -> Cells:
    """Narwhals has no call that gives distinct values with their codes."""
    native = series.to_native()
    if series.implementation.is_polars():
        text = Text(native.cast(str))
        return Coded(text.coded.codes, text.coded.distinct, stored) if stored else text
    if series.implementation.is_pyarrow():
        native = native if stored else native.cast("large_string").dictionary_encode()
        native = native.combine_chunks()
        codes = native.indices.cast("int64").fill_null(-1).to_numpy()
        return Coded(codes, native.dictionary.to_pylist(), stored)
    codes, distinct = native.factorize()
    return Coded(codes, distinct.tolist(), stored)


def _from_unknown(column: Any) -> Cells:
    """Convert a type that Narwhals lacks, such as an Arrow extension in Polars or PyArrow."""
    dtype = column.type if hasattr(column, "combine_chunks") else column.dtype
    if hasattr(dtype, "ext_name"):
        storage, name, about = column.ext.storage(), dtype.ext_name(), dtype.ext_metadata()
    elif hasattr(dtype, "__arrow_ext_serialize__"):
        storage, name = column.combine_chunks().storage, dtype.extension_name
        about = dtype.__arrow_ext_serialize__()
    else:
        return from_objects(nw.from_native(column, series_only=True).to_list())
    cells = from_series(storage)
    if name == "pandas.period":
        return _period_starts(cells.coded, json.loads(about)["freq"])
    return cells


def _period_starts(periods: Coded, frequency: str) -> Numeric:
    """pandas stores a period as a count of them since 1970. It stands for its first moment."""
    unit, _, anchor = frequency.lstrip("0123456789").partition("-")
    counts = np.array(periods.distinct, np.int64)
    if unit in ("Y", "A", "Q"):  # Its year ends with the anchor's month.
        months = counts * (3 if unit == "Q" else 12) + _MONTHS.index(anchor or "DEC") - 11
        starts = months.astype("M8[M]")
    elif unit == "W":  # Week 0 of those that end on Sunday starts 10 days before 1970.
        starts = (7 * counts + _WEEKDAYS.index(anchor or "SUN") - 10).astype("M8[D]")
    elif unit == "B":
        starts = np.busday_offset(np.datetime64("1970-01-01"), counts)
    else:
        starts = counts.astype(f"M8[{_PERIOD_UNITS.get(unit, unit)}]")
    return Numeric("date", periods.spread(seconds(starts).tolist(), np.nan, float), zoned=False)
