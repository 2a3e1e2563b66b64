"""Data frames, dicts and arrays as columns of cells. Narwhals stands for every frame library."""

import itertools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import narwhals as nw
import numpy as np

from downslope._checks import Array, InputError, InputTypeError
from downslope.data.columns.cells import Cells, Numeric, from_array, from_objects
from downslope.data.columns.series import PolarsThreads, from_narwhals, from_series, is_exact
from downslope.data.names import name_key

# Making a pandas series costs as much as copying thousands of numbers. So a frame this wide and
# this short gives its numbers of one type as one matrix.
_WIDE_COLUMNS = 100
_SHORT_ROWS = 2000
_PLAIN_NUMBERS = (nw.Float64, nw.Float32, nw.Int64, nw.Int32, nw.Int16, nw.Int8, nw.UInt8)


class RawColumns(NamedTuple):
    """A table's shape, and a function that converts the column at a position."""

    labels: Sequence[Any] | None
    height: int
    width: int
    cells: Callable[[int], Cells]
    lacking: Mapping[int, int] = {}  # For a key that some dicts lack, the first such row.


def require_polars_threads() -> None:
    """Call this before work that only Polars' threads can do."""
    if PolarsThreads.lost:
        raise InputError(
            "Polars cannot work in a process that was forked after it ran; read the data before"
            ' the fork, or start the process with the "spawn" method'
        )
    PolarsThreads.used = True


def frame_columns(table: Any) -> RawColumns | None:
    """Return the columns of a frame, a dict or a list of dicts, or None for anything else."""
    if isinstance(table, Mapping):
        if all(map(_is_column, table.values())):
            return _series_columns(list(table), list(table.values()))
        table = [table]
    if isinstance(table, list | tuple):
        return _record_columns(table) if table and isinstance(table[0], Mapping) else None
    if isinstance(table, np.ndarray):
        return array_columns(table) if table.dtype.names and table.ndim == 1 else None
    if nw.dependencies.is_pandas_dataframe(table):
        return _series_columns(table.columns.tolist(), _pandas_columns(table), len(table))
    return _narwhals_columns(table)


def _is_column(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes | dict)


def _narwhals_columns(table: Any) -> RawColumns | None:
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
        if isinstance(dtype, _PLAIN_NUMBERS) and not PolarsThreads.maybe_lost:
            values = native[name].to_numpy()
            if dtype.is_float() or is_exact(values):
                return Numeric("number", values)
        return from_narwhals(frame.get_column(name))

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


def _pandas_columns(frame: Any) -> list[Any]:
    """A series or an array for each column. Narwhals takes several times as long to list them."""
    if frame.shape[1] < _WIDE_COLUMNS or len(frame) > _SHORT_ROWS:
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
    if not all(isinstance(record, Mapping) for record in records):
        raise InputTypeError("the rows of X must all be dicts, or none of them")
    keys = list(dict.fromkeys(itertools.chain.from_iterable(records)))
    spellings, lacking = [[key] for key in keys], {}
    if any(len(record) < len(keys) for record in records):
        spellings = list(_spellings_of_columns(keys, records))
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

    labels = [group[0] for group in spellings]
    return RawColumns(labels, len(records), len(labels), cells, lacking)


def _spellings_of_columns(keys: list[Any], records: Sequence[Any]) -> Iterator[list[Any]]:
    """Keys such as "glu" and "Glu" name one column, unless some dict has both."""
    alike: dict[str, list[Any]] = {}
    for key in keys:
        alike.setdefault(name_key(str(key)), []).append(key)
    for group in alike.values():
        meet = len(group) > 1 and any(len(record.keys() & group) > 1 for record in records)
        yield from ([key] for key in group) if meet else [group]
