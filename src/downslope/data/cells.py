"""One column of any frame or array, as NumPy values that no longer depend on its library."""

import datetime as dt
import math
import sys
from collections.abc import Callable
from decimal import Decimal
from enum import Enum
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array

_FEW_ROWS = 256  # Below this, a Python loop costs less than a call into a frame library.
_EPOCH = dt.datetime(1970, 1, 1)
ZONED = "zoned datetime"


class Measured(NamedTuple):
    """Numbers with NaN in the gaps. Dates, durations and times are in seconds."""

    kind: str
    values: Array


class Coded(NamedTuple):
    """Python objects, each row an index into `distinct`. A gap is -1 or a `None` in `distinct`."""

    codes: Array
    distinct: list[Any]
    declared: bool = False  # The column's own type says that these are categories.


Cells = Measured | Coded


class Columns(NamedTuple):
    """A table's shape, and a function that converts the column at a position."""

    names: list[str] | None
    height: int
    width: int
    cells: Callable[[int], Cells]


def frame_columns(table: Any) -> Columns | None:
    """Return the columns of a data frame, or None if `table` is something else."""
    if isinstance(table, np.ndarray | list | tuple):
        return None
    pandas = sys.modules.get("pandas")
    if pandas is not None and isinstance(table, pandas.DataFrame):
        # Narwhals leaves out object columns of mixed types, and is slow for one row.
        keys = table.columns.tolist()
        names = [str(key) for key in keys]
        return Columns(names, len(table), len(keys), lambda at: _from_pandas(table[keys[at]]))
    import narwhals as nw

    frame = nw.from_native(table, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        return None
    keys = frame.columns
    names = [str(key) for key in keys]
    return Columns(
        names, len(frame), len(keys), lambda at: _from_series(frame.get_column(keys[at]))
    )


def array_columns(array: Array) -> Columns:
    """Return the columns of a 2-D array, or the fields of a structured one."""
    if fields := array.dtype.names:
        return Columns(
            list(fields), len(array), len(fields), lambda i: from_array(array[fields[i]])
        )
    return Columns(None, len(array), array.shape[1], lambda at: from_array(array[:, at]))


def from_array(values: Array) -> Cells:
    """Convert a 1-D NumPy array of any type."""
    kind = values.dtype.kind
    if kind in "biuf":
        return Measured("boolean" if kind == "b" else "number", values)
    if kind == "M":
        return Measured("datetime", _seconds(values))
    if kind == "m":
        return Measured("duration", _seconds(values))
    if kind == "c":
        raise ValueError("holds complex numbers. Complex data not supported")
    return _from_objects(values.tolist())


def measure(value: object) -> tuple[str, float]:
    """Return the kind of one Python value, "text" and "empty" included, and its size."""
    if isinstance(value, str | bytes | Enum):
        return "text", math.nan
    if _is_gap(value):
        return "empty", math.nan
    if isinstance(value, bool | np.bool_):
        return "boolean", float(value)
    if isinstance(value, np.datetime64 | np.timedelta64):
        kind = "datetime" if isinstance(value, np.datetime64) else "duration"
        return kind, float(_seconds(np.array([value]))[0])
    if isinstance(value, float | int | Real | Decimal):
        return "number", float(value)
    if isinstance(value, dt.datetime):
        if value.tzinfo is not None:
            return ZONED, value.timestamp()
        return "datetime", (value - _EPOCH).total_seconds()
    if isinstance(value, dt.date):
        return "datetime", (value - _EPOCH.date()).total_seconds()
    if isinstance(value, dt.timedelta):
        return "duration", value.total_seconds()
    if isinstance(value, dt.time):
        return (
            "time",
            value.hour * 3600 + value.minute * 60 + value.second + value.microsecond / 1e6,
        )
    if isinstance(value, complex | list | dict | set | np.ndarray):
        raise _not_a_cell(type(value).__name__)
    return "text", math.nan


def _is_gap(value: Any) -> bool:
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(value, float | Decimal | np.generic) and bool(value != value)


def _not_a_cell(found: str) -> TypeError:
    return TypeError(
        f"holds {found} values, but each argument must be a string, a number, a boolean or a date;"
        " drop the column or split it into several"
    )


def _seconds(values: Array) -> Array:
    unit, count = np.datetime_data(values.dtype)
    per_second = {"ms": 1e3, "us": 1e6, "ns": 1e9}.get(unit)
    if per_second is None or count != 1:
        values, per_second = values.astype(f"{values.dtype.kind}8[us]"), 1e6
    seconds: Array = values.view(np.int64) / per_second
    seconds[np.isnat(values)] = np.nan
    return seconds


def _from_objects(items: list[Any], declared: bool = False) -> Cells:
    types = set(map(type, items))
    if not declared and types <= {float, int, type(None)}:
        return Measured("number", np.array(items, dtype=np.float64))
    index: dict[Any, int] = {}
    try:
        codes = [index.setdefault(item, len(index)) for item in items]
    except TypeError:
        raise _not_a_cell(next(k.__name__ for k in types if k.__hash__ is None)) from None
    return Coded(np.array(codes, dtype=np.intp), list(index), declared)


def _from_pandas(series: Any) -> Cells:
    dtype = series.dtype
    if dtype.name == "category":
        return Coded(series.array.codes, dtype.categories.tolist(), declared=True)
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return from_array(series.to_numpy())
    if dtype.kind in "biuf":
        values = series.to_numpy(dtype=np.float64, na_value=np.nan)
        return Measured("boolean" if dtype.kind == "b" else "number", values)
    if dtype.name.startswith("period"):
        return from_array(series.dt.start_time.to_numpy())
    if dtype.kind == "M" and getattr(dtype, "tz", None) is not None:
        return Measured(ZONED, _seconds(series.dt.tz_convert(None).to_numpy()))
    declared = dtype.name.startswith("dictionary")
    if len(series) <= _FEW_ROWS:
        return _from_objects(np.asarray(series.array, dtype=object).tolist(), declared)
    try:
        codes, distinct = series.array.factorize()
    except (TypeError, NotImplementedError):
        raise _not_a_cell("nested") from None
    return Coded(codes, np.asarray(distinct, dtype=object).tolist(), declared)


def _from_series(series: Any) -> Cells:
    import narwhals as nw

    dtype = series.dtype
    declared = isinstance(dtype, nw.Categorical | nw.Enum)
    if dtype.is_nested():
        raise _not_a_cell("nested")
    if dtype.is_numeric() or dtype == nw.Boolean:
        kind = "boolean" if dtype == nw.Boolean else "number"
        if len(series) <= _FEW_ROWS:
            return Measured(kind, np.array(series.to_list(), dtype=np.float64))
        return Measured(kind, series.cast(nw.Float64).to_numpy())
    if len(series) <= _FEW_ROWS:
        return _from_objects(series.to_list(), declared)
    if isinstance(dtype, nw.Datetime) and dtype.time_zone is not None:
        return Measured(ZONED, _seconds(series.to_numpy()))
    if isinstance(dtype, nw.Datetime | nw.Date | nw.Duration):
        return from_array(series.to_numpy())
    if not declared and dtype != nw.String:
        return _from_objects(series.to_list())
    text = series.cast(nw.String) if declared else series
    distinct = text.unique().drop_nulls().to_list()
    if not distinct:
        return Measured("number", np.full(len(series), np.nan))
    codes = text.replace_strict(distinct, range(len(distinct)), default=-1, return_dtype=nw.Int32)
    return Coded(codes.fill_null(-1).to_numpy(), distinct, declared)
