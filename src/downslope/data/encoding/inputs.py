"""Whatever is given as X, in one of the few forms that the encoder works on."""

from typing import Any

import numpy as np

from downslope._checks import InputError
from downslope.data.columns.frames import RawColumns, array_columns, frame_columns
from downslope.data.columns.reader import ColumnReader
from downslope.data.columns.typed import Table, TypedColumns
from downslope.data.encoding.matrices import as_matrix, is_sparse
from downslope.data.notes import Notes
from downslope.data.options import ReadOptions
from downslope.data.schema import Schema

FRAME = Schema("frame")
_NO_OPTIONS = ReadOptions()
_WHERE_OPTIONS_GO = ". Such settings are ReadOptions, for read_table in downslope.data.tables"


def as_rows(X: Any) -> Any:
    """Return `X` as a table that has been read, as `RawColumns`, or as a matrix of numbers."""
    if type(X) is np.ndarray and X.ndim == 2 and X.dtype.kind in "biuf":
        return X
    if isinstance(X, Table | TypedColumns | RawColumns):
        return X
    if not is_sparse(X) and (columns := frame_columns(X)) is not None:
        return columns
    matrix = as_matrix(X)
    return matrix if matrix.dtype.kind in "biuf" else array_columns(matrix)


def require_filled(rows: Any) -> None:
    """Refuse what `as_rows` gave if it has no rows or no columns, in scikit-learn's words."""
    if isinstance(rows, Table | TypedColumns):
        shape = len(rows.row_numbers), len(rows.schema.features)
    else:
        shape = (rows.height, rows.width) if isinstance(rows, RawColumns) else rows.shape
    for count, unit in zip(shape, ("sample", "feature"), strict=True):
        if count == 0:
            raise InputError(
                f"X is empty: it has 0 {unit}(s) (shape={shape}) while a minimum of 1 is required."
            )


def read_frame(
    frame: RawColumns, names: list[str], notes: Notes, known: Schema | None
) -> TypedColumns:
    """Type a frame's columns under `names`: as `known` says, or else as they suggest."""
    try:
        reader = ColumnReader(FRAME, names, _NO_OPTIONS, notes, known=known)
        return reader.read(frame, np.arange(frame.height))
    except (TypeError, ValueError) as error:
        if "`" in str(error):
            error.args = (f"{error}{_WHERE_OPTIONS_GO}",)
        raise


def default_names(count: int) -> list[str]:
    return [f"x{position}" for position in range(count)]
