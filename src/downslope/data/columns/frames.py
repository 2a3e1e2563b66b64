"""Data frames, dicts and arrays as columns of cells. Narwhals stands for every frame library."""

import itertools
import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from downslope._checks import Array, InputError, InputTypeError
from downslope.data.columns.cells import Cells, Coded, Numeric, Text, from_array, from_objects
from downslope.data.columns.values import EXACT_INTEGERS, largest, not_a_cell, seconds
from downslope.data.names import name_key

_SHORT_TEXT = 256  # Python finds the distinct texts of so few rows sooner than a library does.
_WIDE = 100  # columns
_SHORT_FRAME = 2000  # rows
_PLAIN_NUMBERS = (nw.Float64, nw.Float32, nw.Int64, nw.Int32, nw.Int16, nw.Int8, nw.UInt8)
_PERIOD_UNITS = {"min": "m", "T": "m", "H": "h", "S": "s", "L": "ms", "U": "us", "N": "ns"}
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")


class RawColumns(NamedTuple):
    """A table's shape, and a function that converts the column at a position."""

    labels: Sequence[Any] | None
    height: int
    width: int
    cells: Callable[[int], Cells]
    lacking: Mapping[int, int] = {}  # For a key that some dicts lack, the first such row.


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
        if all(
            hasattr(v, "__len__") and not isinstance(v, str | bytes | dict) for v in table.values()
        ):
            return _series_columns(list(table), list(table.values()))
        table = [table]
    if isinstance(table, list | tuple):
        return _record_columns(table) if table and isinstance(table[0], Mapping) else None
    if isinstance(table, np.ndarray):
        return array_columns(table) if table.dtype.names and table.ndim == 1 else None
    if nw.dependencies.is_pandas_dataframe(table):
        return _series_columns(table.columns.tolist(), _pandas_columns(table), len(table))
    labels = None
    if (pa := sys.modules.get("pyarrow")) and isinstance(
        table, pa.Table | pa.RecordBatch | pa.RecordBatchReader
    ):
        # Narwhals refuses repeated names, which do no harm among columns that a model ignores.
        labels = table.schema.names
        table = pa.table(table).rename_columns(list(map(str, range(len(labels)))))
    frame = nw.from_native(table, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        if frame.implementation.is_polars():
            require_polars_threads()
        frame = frame.collect()
    if not isinstance(frame, nw.DataFrame):
        return None
    native, schema = frame.to_native(), list(frame.schema.items())

    def cells(at: int) -> Cells:
        name, dtype = schema[at]
        # Plain numbers need nothing of a Narwhals series, which costs more than their reading.
        if isinstance(dtype, _PLAIN_NUMBERS) and not _PolarsThreads.maybe_lost:
            values = native[name].to_numpy()
            if dtype.is_float() or _is_exact(values):
                return Numeric("number", values)
        return _from_narwhals(frame.get_column(name))

    return RawColumns(labels or frame.columns, len(frame), len(schema), cells)


def only_row(table: Any) -> dict[Any, Any] | None:
    """Return a dict as it is, or the values of a table of one row, where that is quick."""
    if type(table) is list and len(table) == 1:
        table = table[0]
    if type(table) is dict:
        return table
    if nw.dependencies.is_pandas_dataframe(table) and len(table) == 1:
        row = dict(zip(table.columns.tolist(), table.to_numpy(object)[0].tolist(), strict=True))
        return row if len(row) == table.shape[1] else None
    if nw.dependencies.is_polars_dataframe(table) and len(table) == 1:
        is_plain = not any(hasattr(dtype, "ext_name") for dtype in table.dtypes)
        return table.row(0, named=True) if is_plain else None
    return None


def array_columns(array: Array) -> RawColumns:
    """Return the columns of a 2-D array, or the fields of a structured one."""
    if fields := array.dtype.names:
        return RawColumns(fields, len(array), len(fields), lambda at: from_array(array[fields[at]]))
    return RawColumns(None, len(array), array.shape[1], lambda at: from_array(array[:, at]))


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
    return _from_narwhals(series) if isinstance(series, nw.Series) else from_objects(list(column))


from_polars = from_series


def _from_narwhals(series: nw.Series[Any]) -> Cells:
    dtype, is_polars = series.dtype, series.implementation.is_polars()
    if dtype.is_nested():
        raise not_a_cell(type(dtype).__name__)
    if isinstance(dtype, nw.Unknown):
        return _from_unknown(series.to_native())
    stored = "category" if isinstance(dtype, nw.Categorical | nw.Enum) else None
    is_text, is_long = stored or isinstance(dtype, nw.String), len(series) > _SHORT_TEXT
    if (is_polars and _PolarsThreads.maybe_lost) or (is_text and not is_long):
        return from_objects(series.to_list(), stored)
    _PolarsThreads.used |= is_polars and is_long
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
        if _is_exact(values):
            return Numeric("number", values)
    return from_objects(series.to_list())


def _is_exact(whole: Array) -> bool:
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
    return (
        _period_starts(cells.coded, json.loads(about)["freq"]) if name == "pandas.period" else cells
    )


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


def _pandas_columns(frame: Any) -> list[Any]:
    """Return a series or an array for each column. Making a series costs as much as copying
    thousands of numbers, so a short, wide frame gives those of one type as one matrix."""
    if frame.shape[1] < _WIDE or len(frame) > _SHORT_FRAME:
        return [column for _, column in frame.items()]
    groups: dict[Any, list[int]] = {}
    for at, dtype in enumerate(frame.dtypes.tolist()):
        is_plain = isinstance(dtype, np.dtype) and dtype.kind in "biuf"
        groups.setdefault(dtype.str if is_plain else None, []).append(at)
    columns: dict[int, Any] = {}
    for plain, positions in groups.items():
        part = frame.iloc[:, positions]
        found = part.to_numpy().T if plain else (column for _, column in part.items())
        columns.update(zip(positions, found, strict=True))
    return [columns[at] for at in range(len(columns))]


def _series_columns(labels: list[Any], columns: list[Any], height: int = 0) -> RawColumns:
    heights = {height} if height else set(map(len, columns))
    if len(heights) > 1:
        raise InputError(f"the columns of X must have one length, but have {sorted(heights)[:9]}")
    return RawColumns(
        labels, min(heights, default=0), len(labels), lambda at: from_series(columns[at])
    )


def _record_columns(records: Sequence[Any]) -> RawColumns:
    """Keys such as "glu" and "Glu" name one column, unless some dict has both."""
    if not all(isinstance(record, Mapping) for record in records):
        raise InputTypeError("the rows of X must all be dicts, or none of them")
    keys = list(dict.fromkeys(itertools.chain.from_iterable(records)))
    is_even = all(len(record) == len(keys) for record in records)
    spellings, lacking = [[key] for key in keys], {}
    if not is_even:
        alike: dict[str, list[Any]] = {}
        for key in keys:
            alike.setdefault(name_key(str(key)), []).append(key)
        spellings = []
        for group in alike.values():
            meet = len(group) > 1 and any(len(record.keys() & group) > 1 for record in records)
            spellings += [[key] for key in group] if meet else [group]
        for at, group in enumerate(spellings):
            rows = (row for row, record in enumerate(records) if record.keys().isdisjoint(group))
            if (row := next(rows, None)) is not None:
                lacking[at] = row

    def cells(at: int) -> Cells:
        first, *others = spellings[at]
        values = [record.get(first) for record in records]
        for key in others:
            values = [record.get(key, value) for record, value in zip(records, values, strict=True)]
        return from_objects(values)

    return RawColumns(
        [group[0] for group in spellings], len(records), len(spellings), cells, lacking
    )
