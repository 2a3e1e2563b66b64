"""Columns that name their rows, and so can teach a model nothing about new ones."""

import re

import polars as pl

_MIN_ROWS = 10
_NEARLY_ALL = 0.95
_IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|index|idx|no|nr)\.?$|^id[\W_]|^(row|serial)[\W_]?(names?|num\w*)?$"
    r"|^unnamed|^__index|^#$)|[a-z\d](ID|Id)$|(번호|순번|연번|아이디|番号)$"
)
_QUANTITY = re.compile(r"(?i)(^|[\W_])([xtn]|time|step|day|week|month|year|hour|age|size|epoch)s?$")


def named_as_identifier(name: str) -> bool:
    """Whether a name is like "id", "customerID" or "row_number"."""
    return _IDENTIFIER.search(name) is not None


def identifier_columns(frame: pl.DataFrame, target: str | None = None) -> list[str]:
    """Return the columns of keys, row numbers or text that never repeats. Never every feature."""
    features = [column for column in frame if column.name != target]
    found = [column.name for column in features if _identifies(column.drop_nulls(), frame.height)]
    if len(found) == len(features):
        found = [name for name in found if named_as_identifier(name)][: len(features) - 1]
    return found


def _identifies(values: pl.Series, rows: int) -> bool:
    named = named_as_identifier(values.name)
    if len(values) < max(3 if named else _MIN_ROWS, rows // 2):
        return False
    is_text = values.dtype in (pl.String, pl.Categorical)
    if not is_text and not values.dtype.is_numeric():
        return False
    # Nearly every column fails on its first rows, which spares counting the rest.
    if any(part.n_unique() < _NEARLY_ALL * len(part) for part in (values.head(500), values)):
        return False
    if is_text:
        return named or len(values) >= 2 * _MIN_ROWS
    if not (values == values.floor()).all():
        return False
    low, high = values.to_frame().select(low=pl.first().min(), high=pl.first().max()).row(0)
    counts_rows = low in (0, 1) and high - low + 1 == len(values)
    return named or (counts_rows and not _QUANTITY.search(values.name))
