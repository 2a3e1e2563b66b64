"""What the user says about a file, and what was understood of it."""

import codecs
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from downslope._checks import one_of, whole_number

DATE_ORDERS = ("dmy", "mdy", "ymd")
_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_DECIMAL_NAMES = {"point": ".", "dot": ".", "comma": ","}


@dataclass
class ReadOptions:
    """Settings that override detection. Each is named after its command-line option."""

    encoding: str | None = None
    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    header_row: int | None = None  # Counted from 1; 0 says that there is no header.
    sheet: str | None = None
    categorical: Sequence[str] = ()
    numeric: Sequence[str] = ()
    missing: Sequence[str] = ()
    drop: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.encoding is not None:
            try:
                "".encode(self.encoding)
            except (LookupError, UnicodeError):
                raise ValueError(
                    f"--encoding {self.encoding!r} is unknown; try utf-8, cp949, cp932 or cp1252"
                ) from None
            self.encoding = codecs.lookup(self.encoding).name
        if self.separator is not None:
            self.separator = given = _SEPARATOR_NAMES.get(self.separator.lower(), self.separator)
            if len(given.encode()) != 1 or given in '"\r\n\0':
                raise ValueError(f"--separator must be one character, tab or space, not {given!r}")
        if self.decimal is not None:
            self.decimal = _DECIMAL_NAMES.get(self.decimal.lower(), self.decimal)
            one_of(self.decimal, "--decimal", (".", ","))
        if self.date_order is not None:
            self.date_order = self.date_order.lower()
            one_of(self.date_order, "--date-order", DATE_ORDERS)
        if self.header_row is not None:
            whole_number(self.header_row, "--header-row", minimum=0)
        for option in ("categorical", "numeric", "missing", "drop"):
            if isinstance(value := getattr(self, option), str):
                setattr(self, option, (value,))


@dataclass(frozen=True)
class Field:
    """One column: "number", "boolean", "date", "time", "duration", "category" or "empty"."""

    name: str
    kind: str
    date_order: str | None = None
    unit: str = ""  # What followed every number, as in "70 kg".
    words: list[str] = field(default_factory=list)  # Categories that look like gaps, as "none".
    labels: dict[str, str] = field(default_factory=dict)  # How the target spelled each value.


@dataclass(frozen=True)
class Schema:
    """How a table was read. Pass it back to read another file as the same columns and types."""

    format: str  # "csv", "xlsx" or "parquet"
    encoding: str | None = None
    separator: str | None = None
    sheet: str | None = None
    header_row: int | None = None
    decimal: str | None = None
    missing: list[str] = field(default_factory=list)
    target: str | None = None
    fields: list[Field] = field(default_factory=list)

    @property
    def kinds(self) -> dict[str, str]:
        """Each column's kind, by name."""
        return {column.name: column.kind for column in self.fields}

    def without(self, names: Collection[str]) -> Self:
        """Return the schema less some columns, which a later file then need not have."""
        gone = {names} if isinstance(names, str) else set(names)
        return replace(
            self,
            fields=[column for column in self.fields if column.name not in gone],
            target=None if self.target in gone else self.target,
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the schema as JSON data."""
        return asdict(self)

    @classmethod
    def from_dict(cls, state: Mapping[str, Any]) -> Self:
        """Rebuild a schema from `to_dict`."""
        return cls(**{**state, "fields": [Field(**column) for column in state["fields"]]})


class Notes:
    """Whatever reading did that the user should hear of, one sentence for each kind of thing."""

    def __init__(self) -> None:
        self._sentences: dict[str, str] = {}
        self._rows: dict[str, tuple[int, list[int]]] = {}

    def add(self, sentence: str) -> None:
        """Record a sentence, once."""
        self._sentences[sentence] = sentence

    def rows(self, action: str, numbers: Sequence[int]) -> None:
        """Record that `action` was taken on some rows."""
        if not numbers:
            return
        count, first = self._rows.get(action, (0, []))
        count, first = self._rows[action] = count + len(numbers), [*first, *numbers[:3]][:3]
        more = f" and {count - len(first):,} more" if count > len(first) else ""
        listed = ", ".join(map(str, first))
        self._sentences[action] = f"{action}: row{'s' * (count > 1)} {listed}{more}"

    def sentences(self) -> list[str]:
        """Return everything recorded so far."""
        return list(self._sentences.values())
