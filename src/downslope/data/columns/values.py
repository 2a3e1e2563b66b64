"""The kinds and sizes of values, as Python, NumPy and pandas hold them."""

import datetime as dt
import math
from collections.abc import Iterable
from decimal import Decimal
from enum import Enum
from numbers import Real
from typing import Any

import numpy as np

from downslope._checks import Array, InputTypeError

EPOCH = dt.datetime(1970, 1, 1)
EXACT_INTEGERS = 2**53  # Past this, a float no longer tells one whole number from the next.
MANY_CATEGORIES = 32  # With more, a model knows by name only those that come twice.
_FLOAT32_DIGITS = 9  # at most
MANY_VALUES = 20  # More distinct numbers than this are measurements, and not grades or sizes.


def measure(value: object) -> tuple[str, float]:
    """Return the kind of one Python value, "text" and "empty" included, and its size."""
    if isinstance(value, str | bytes | Enum):
        return "text", math.nan
    if _is_gap(value):
        return "empty", math.nan
    if isinstance(value, bool | np.bool_):
        return "boolean", float(value)
    if isinstance(value, np.datetime64 | np.timedelta64):
        kind = "date" if isinstance(value, np.datetime64) else "duration"
        return kind, float(seconds(np.array([value]))[0])
    if isinstance(value, float | int | Real | Decimal):
        too_large = isinstance(value, int) and value.bit_length() > 1023
        return "number", math.inf if too_large else float(value)
    if isinstance(value, dt.datetime):
        return "date", value.timestamp() if value.tzinfo else (value - EPOCH).total_seconds()
    if isinstance(value, dt.date):
        return "date", (value - EPOCH.date()).total_seconds()
    if isinstance(value, dt.timedelta):
        return "duration", value.total_seconds()
    if isinstance(value, dt.time):
        whole_seconds = value.hour * 3600 + value.minute * 60 + value.second
        return "time", whole_seconds + value.microsecond / 1e6
    if type(value).__name__ == "Period":
        return measure(value.start_time)  # type: ignore[attr-defined]
    if isinstance(value, complex | list | dict | set | np.ndarray):
        raise not_a_cell(type(value).__name__)
    return "text", math.nan


def as_object(kind: str, size: float) -> Any:
    """The reverse of `measure`."""
    if size != size:
        return None
    if kind == "number":
        return size
    if kind == "boolean":
        return bool(size)
    elapsed = dt.timedelta(seconds=size)
    if kind == "duration":
        return elapsed
    return EPOCH + elapsed if kind == "date" else (EPOCH + elapsed).time()


def as_text(value: Any) -> str | None:
    """Return a value as the name of a category, or None for a gap. 2 and 2.0 are both "2"."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    kind, size = measure(value)
    if kind == "empty":
        return None
    if kind != "number" or not math.isfinite(size):
        return str(value)
    if value == int(value):
        return str(int(value))
    # Some libraries hand over the float32 0.1 as 0.10000000149011612.
    is_widened = len(repr(size)) > 6 + _FLOAT32_DIGITS and float(np.float32(size)) == size
    return str(np.float32(size)) if is_widened else repr(size)


def cell_key(cell: Any) -> object:
    """Return a key for a dict. Python has True equal 1, and both 2:30s of an autumn night equal."""
    if cell is None or type(cell) is str:
        return cell
    return type(cell), cell, getattr(cell, "fold", 0)


def texts(cells: Iterable[object]) -> list[str]:
    """Return the cells that are text."""
    return [cell for cell in cells if isinstance(cell, str)]


def largest(values: Array) -> float:
    """Return the size of the largest number, or 0 if there is none."""
    return max(float(np.fmax.reduce(values, initial=0)), -float(np.fmin.reduce(values, initial=0)))


def count_distinct(values: Array) -> int:
    """Sorting is many times quicker here than the hashing in `np.unique`."""
    ordered = np.sort(values)
    return int(np.count_nonzero(ordered[1:] != ordered[:-1])) + bool(len(values))


def has_fractions(values: Array) -> bool:
    """Whether any number is not whole."""
    return values.dtype.kind == "f" and bool((np.floor(values) < values).any())


def seconds(values: Array) -> Array:
    """Return NumPy's moments or durations as seconds, with NaN in the gaps."""
    unit, count = np.datetime_data(values.dtype)
    per_second = {"ms": 1e3, "us": 1e6, "ns": 1e9}.get(unit)
    if per_second is None or count != 1:
        values, per_second = values.astype(f"{values.dtype.kind}8[us]"), 1e6
    result: Array = values.view(np.int64) / per_second
    result[np.isnat(values)] = np.nan
    return result


def not_a_cell(found: str) -> InputTypeError:
    """The error for values that no column can hold. scikit-learn's checks look for its words."""
    return InputTypeError(
        f"holds {found} values, but each argument must be a string, a number, a boolean or a date;"
        " split the column into several, or name it in `drop`"
    )


def _is_gap(value: Any) -> bool:
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(value, float | Decimal | np.generic) and bool(value != value)
