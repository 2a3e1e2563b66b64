"""Data frames, dicts and arrays as columns of cells."""

import itertools
import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array, InputError, InputTypeError
from downslope.data.columns.cells import (
    EXACT_INTEGERS,
    Cells,
    Coded,
    Numeric,
    Text,
    from_array,
    from_objects,
)
from downslope.data.columns.values import not_a_cell, seconds

_FEW_ROWS = 256  # Below this, a Python loop costs less than a call into a frame library.
_PERIOD_UNITS = {"min": "m", "T": "m", "H": "h", "S": "s", "L": "ms", "U": "us", "N": "ns"}
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")


class RawColumns(NamedTuple):
    """A table's shape, and a function that converts the column at a position."""

    labels: Sequence[Any] | None
    height: int
    width: int
    cells: Callable[[int], Cells]


class _PolarsThreads:
    """A fork copies Polars' pool without its threads, and work that is given to it never ends."""

    used = False
    maybe_lost = False
    lost = False

    @classmethod
    def after_fork(cls) -> None:
        cls.maybe_lost, cls.lost = "polars" in sys.modules, cls.used


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_PolarsThreads.after_fork)


def require_polars_threads() -> None:
    """Call this before work that only Polars' threads can do."""
    if _PolarsThreads.lost:
        raise InputError(
            "Polars cannot work in a process that was forked after it ran; read the data before"
            ' the fork, or start the process with the "spawn" method'
        )
    _PolarsThreads.used = True


def frame_columns(table: Any) -> RawColumns | None:
    """Return the columns of a frame, a dict or a list of dicts, or None for anything else."""
    if isinstance(table, Mapping):
        return _dict_columns(table)
    if isinstance(table, list | tuple):
        return _record_columns(table) if table and isinstance(table[0], Mapping) else None
    if isinstance(table, np.ndarray):
        return array_columns(table) if table.dtype.names and table.ndim == 1 else None
    if _is(table, "pandas", "DataFrame"):
        keys, arrays = table.columns.tolist(), _pandas_arrays(table)
        return RawColumns(keys, len(table), len(keys), lambda at: _from_pandas(arrays[at]))
    if _is(table, "polars", "LazyFrame"):
        require_polars_threads()
        table = table.collect()
    if _is(table, "polars", "DataFrame"):
        return RawColumns(
            table.columns, len(table), table.shape[1], lambda at: from_polars(table.to_series(at))
        )
    if _is(table, "pyarrow", "RecordBatchReader"):
        table = table.read_all()
    if _is(table, "pyarrow", "Table") or _is(table, "pyarrow", "RecordBatch"):
        return RawColumns(
            table.schema.names, len(table), table.shape[1], lambda at: _from_arrow(table.column(at))
        )
    import narwhals as nw

    frame = nw.from_native(table, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        frame = frame.collect()
    return frame_columns(frame.to_arrow()) if isinstance(frame, nw.DataFrame) else None


def only_row(table: Any) -> dict[Any, Any] | None:
    """Return a dict as it is, or the values of a table of one row, where that is quick."""
    if type(table) is list and len(table) == 1:
        table = table[0]
    if type(table) is dict:
        return table
    if _is(table, "pandas", "DataFrame") and len(table) == 1:
        values = [array[0] for array in _pandas_arrays(table)]
        row = dict(zip(table.columns.tolist(), values, strict=True))
        return row if len(row) == len(values) else None
    if _is(table, "polars", "DataFrame") and len(table) == 1:
        is_plain = not any(
            isinstance(kind, sys.modules["polars"].BaseExtension) for kind in table.dtypes
        )
        return table.row(0, named=True) if is_plain else None
    return None


def array_columns(array: Array) -> RawColumns:
    """Return the columns of a 2-D array, or the fields of a structured one."""
    if fields := array.dtype.names:
        return RawColumns(fields, len(array), len(fields), lambda at: from_array(array[fields[at]]))
    return RawColumns(None, len(array), array.shape[1], lambda at: from_array(array[:, at]))


def from_polars(series: Any) -> Cells:
    """Convert a Polars series."""
    import polars as pl

    dtype = series.dtype
    if isinstance(dtype, pl.BaseExtension):
        return _from_extension(
            from_polars(series.ext.storage()), dtype.ext_name(), dtype.ext_metadata()
        )
    if dtype.is_nested():
        raise not_a_cell(str(dtype.base_type()))
    stored = "category" if isinstance(dtype, pl.Categorical | pl.Enum) else None
    if len(series) <= _FEW_ROWS or _PolarsThreads.maybe_lost:
        return from_objects(series.to_list(), stored)
    _PolarsThreads.used = True
    if dtype == pl.String:
        return Text(series)
    if stored:
        coded = Text(series.cast(pl.String)).coded
        return Coded(coded.codes, coded.distinct, stored)
    if isinstance(dtype, pl.Datetime):
        return Numeric("date", seconds(series.to_numpy()), dtype.time_zone is not None)
    if isinstance(dtype, pl.Date | pl.Duration) or dtype.is_float():
        return from_array(series.to_numpy())
    if dtype == pl.Time:
        return Numeric("time", series.to_physical().to_numpy() / 1e9)
    if dtype.is_numeric() or dtype == pl.Boolean:
        kind = "boolean" if dtype == pl.Boolean else "number"
        return _numbers(
            kind, series.cast(pl.Float64).to_numpy(), dtype.is_integer(), series.to_list
        )
    return from_objects(series.to_list())


def _is(table: Any, library: str, name: str) -> bool:
    return library in sys.modules and isinstance(table, getattr(sys.modules[library], name, ()))


def _numbers(kind: str, values: Array, whole: bool, exact: Callable[[], list[Any]]) -> Cells:
    """Whole numbers that a float cannot hold stay exact, since they may be codes."""
    if whole and (np.abs(values) >= EXACT_INTEGERS).any():
        return from_objects(exact())
    return Numeric(kind, values)


def _dict_columns(table: Mapping[Any, Any]) -> RawColumns:
    """One row if any value is a single one, and otherwise a column for each key."""
    keys, values = list(table), list(table.values())
    if not all(hasattr(v, "__len__") and not isinstance(v, str | bytes | dict) for v in values):
        return _record_columns([table])
    if len(heights := set(map(len, values))) > 1:
        raise InputError(f"the columns of X must have one length, but have {sorted(heights)[:9]}")
    return RawColumns(keys, min(heights, default=0), len(keys), lambda at: _from_any(values[at]))


def _record_columns(records: Sequence[Any]) -> RawColumns:
    if not all(isinstance(record, Mapping) for record in records):
        raise InputTypeError("the rows of X must all be dicts, or none of them")
    keys = list(dict.fromkeys(itertools.chain.from_iterable(records)))

    def cells(at: int) -> Cells:
        key = keys[at]
        return from_objects([record.get(key) for record in records])

    return RawColumns(keys, len(records), len(keys), cells)


def _from_any(column: Any) -> Cells:
    if _is(column, "pandas", "Series"):
        return _from_pandas(_array_of(column))
    if _is(column, "polars", "Series"):
        return from_polars(column)
    if hasattr(column, "to_pylist"):
        return _from_arrow(column)
    plain = type(column) is np.ndarray and column.ndim == 1
    return from_array(column) if plain else from_objects(list(column))


def _pandas_arrays(frame: Any) -> list[Any]:
    """The public way makes a series of each column, which takes ten times as long."""
    if hasattr(type(frame), "_iter_column_arrays"):
        return list(frame._iter_column_arrays())
    return [_array_of(column) for _, column in frame.items()]


def _array_of(series: Any) -> Any:
    return series.to_numpy() if isinstance(series.dtype, np.dtype) else series.array


def _from_pandas(array: Any) -> Cells:
    """Convert the array behind a series."""
    dtype = array.dtype
    if isinstance(dtype, np.dtype) and dtype.kind != "O":
        return from_array(np.asarray(array))
    if dtype.name == "category":
        return Coded(array.codes, dtype.categories.tolist(), "category")
    if hasattr(dtype, "pyarrow_dtype"):
        return _from_arrow(array.__arrow_array__())
    if dtype.kind in "biuf":
        values = array.to_numpy(dtype=np.float64, na_value=np.nan)
        kind = "boolean" if dtype.kind == "b" else "number"
        return _numbers(kind, values, dtype.kind in "iu", array.tolist)
    if dtype.name.startswith("period"):
        return from_array(np.asarray(array.to_timestamp(how="start")))
    if dtype.kind == "M" and getattr(dtype, "tz", None) is not None:
        return Numeric("date", seconds(np.asarray(array.tz_convert(None))), zoned=True)
    if len(array) <= _FEW_ROWS:
        return from_objects(np.asarray(array, dtype=object).tolist())
    try:
        codes, distinct = sys.modules["pandas"].factorize(array)
    except (TypeError, NotImplementedError):
        raise not_a_cell("nested") from None
    return Coded(codes, np.asarray(distinct, dtype=object).tolist())


def _from_arrow(column: Any) -> Cells:
    import pyarrow as pa

    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    kind, types = column.type, pa.types
    if isinstance(kind, pa.ExtensionType):
        metadata = kind.__arrow_ext_serialize__()
        return _from_extension(_from_arrow(column.storage), kind.extension_name, metadata)
    if types.is_dictionary(kind):
        codes = column.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        return Coded(codes, column.dictionary.to_pylist(), "category")
    if types.is_nested(kind):
        raise not_a_cell("nested")
    if types.is_timestamp(kind):
        return Numeric("date", seconds(column.to_numpy(False)), kind.tz is not None)
    if types.is_date(kind) or types.is_duration(kind) or types.is_floating(kind):
        return from_array(column.to_numpy(False))
    if len(column) > _FEW_ROWS and (types.is_integer(kind) or types.is_boolean(kind)):
        values = column.cast(pa.float64(), safe=False).to_numpy(False)
        whole = types.is_integer(kind)
        return _numbers("number" if whole else "boolean", values, whole, column.to_pylist)
    if len(column) > _FEW_ROWS and kind in (pa.string(), pa.large_string(), pa.string_view()):
        coded = _from_arrow(column.cast(pa.large_string()).dictionary_encode()).coded
        return Coded(coded.codes, coded.distinct)
    return from_objects(column.to_pylist())


def _from_extension(storage: Cells, name: str, metadata: Any) -> Cells:
    """pandas stores a period as a count of them since 1970. It stands for its first moment."""
    if name != "pandas.period":
        return storage
    unit, _, anchor = json.loads(metadata)["freq"].lstrip("0123456789").partition("-")
    coded = storage.coded
    counts = np.array([count or 0 for count in coded.distinct], np.int64)
    if unit in ("Y", "A", "Q"):  # Its year ends with the anchor's month.
        months = counts * (3 if unit == "Q" else 12) + _MONTHS.index(anchor or "DEC") - 11
        starts = months.astype("M8[M]")
    elif unit == "W":  # Week 0 of those that end on Sunday starts 10 days before 1970.
        starts = (7 * counts + _WEEKDAYS.index(anchor or "SUN") - 10).astype("M8[D]")
    elif unit == "B":
        starts = np.busday_offset(np.datetime64("1970-01-01"), counts)
    else:
        starts = counts.astype(f"M8[{_PERIOD_UNITS.get(unit, unit)}]")
    gaps = [count is None for count in coded.distinct]
    moments = np.where(gaps, np.nan, seconds(starts)).tolist()
    return Numeric("date", coded.spread(moments, np.nan, np.float64), zoned=False)
