"""What was understood of a table: its format, and each column's kind and spelling."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from downslope._checks import one_of

KINDS = ("number", "boolean", "date", "time", "duration", "category", "empty")
POSIX_LAST_YEAR = 2068


@dataclass(frozen=True)
class Field:
    """One column: which of `KINDS` it is, and what training showed about its spelling."""

    name: str
    kind: str
    unit: str = ""  # What stood beside its numbers, as in "70 kg", "$12" and "5%".
    decimal: str | None = None  # Its own mark, for a table whose columns differ in that.
    lenient: bool = False  # Whether a cell that is no number is a gap, and not an error.
    largest: float | None = None  # The size of its largest number, which tells 50 from 50%.
    date_order: str | None = None
    last_year: int = POSIX_LAST_YEAR  # The latest year that two digits can mean.
    zoned: bool | None = None  # Whether its dates had a time zone, if their type said so.
    verbatim: tuple[str, ...] = ()  # Categories that would pass for gaps or totals, as "NA".
    spellings: tuple[str, ...] = ()  # Of a target's few numbers or booleans, as "+1" and "YES".
    # Each text of training that differs from the name of its category, with that name.
    written: tuple[tuple[str, str], ...] = ()
    cased_unit: str = ""  # The unit as written, if its letter case matters, as in "mW" and "MW".
    needs_unit: bool = False  # Whether bare numbers are on another scale, as 55000 is beside 55k.
    dotted: bool = False  # Whether its dates were written with points, as in 01.02.2024.
    optional: bool = False  # Whether a dict may lack this key, as some did in training.

    def __post_init__(self) -> None:
        one_of(self.kind, "a column's kind", KINDS)


@dataclass(frozen=True)
class Schema:
    """How a table was read. Pass it back to read another as the same columns and kinds."""

    format: str  # "csv", "xlsx", "parquet" or "frame"
    encoding: str | None = None
    separator: str | None = None
    sheet: str | None = None
    header_row: int | None = None
    decimal: str | None = None
    missing: tuple[str, ...] = ()
    fields: tuple[Field, ...] = ()
    identifiers: tuple[str, ...] = ()  # Columns that name their rows. A model leaves them out.
    target: str | None = None

    @cached_property
    def kinds(self) -> dict[str, str]:
        """Each column's kind, by name."""
        return {column.name: column.kind for column in self.fields}

    @property
    def features(self) -> list[Field]:
        """The columns that a model learns from."""
        unused = {self.target, *self.identifiers}
        return [column for column in self.fields if column.name not in unused]

    def without(self, names: Collection[str]) -> Self:
        """Return the schema less some columns, which a later table then need not have."""
        gone = {names} if isinstance(names, str) else set(names)
        return replace(
            self,
            fields=tuple(column for column in self.fields if column.name not in gone),
            target=None if self.target in gone else self.target,
        )
