"""What was seen in the data that the user should hear of."""

import inspect
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from downslope._checks import Array

_SHOWN_ROWS = 3
_GATHERER: ContextVar["Notes | None"] = ContextVar("gatherer", default=None)


class Note(NamedTuple):
    """Something that was seen or done, in how many rows, and the first of them."""

    text: str
    rows: int = 0
    first_rows: tuple[int, ...] = ()
    example: str = ""

    def __str__(self) -> str:
        if not self.rows:
            return self.text
        hidden = self.rows - len(self.first_rows)
        more = f" and {hidden:,} more" if hidden else ""
        example = f", such as {self.example}" if self.example else ""
        listed = ", ".join(map(str, self.first_rows))
        return f"{self.text}{example}: row{'s' * (self.rows > 1)} {listed}{more}"


class DataWarning(UserWarning):
    """The data could be used, but holds something that may not be meant."""


class Notes:
    """One sentence for each kind of thing, however many blocks of rows it was seen in."""

    def __init__(self) -> None:
        self._notes: dict[str, Note] = {}

    def add(self, sentence: str) -> None:
        """Record a sentence, once."""
        self._merge(Note(sentence))

    def rows(self, text: str, numbers: Sequence[int] | Array, example: str = "") -> None:
        """Record that `text` holds of some rows."""
        if len(numbers):
            self._merge(Note(text, len(numbers), tuple(map(int, numbers[:_SHOWN_ROWS])), example))

    def sentences(self) -> list[str]:
        """Return everything recorded so far."""
        return list(map(str, self._notes.values()))

    def warn(self) -> None:
        """Give each sentence as a `DataWarning`, or to the notes that are `gathering`."""
        gatherer = _GATHERER.get()
        for note in list(self._notes.values()):
            if gatherer is None:
                warnings.warn(DataWarning(str(note)), stacklevel=_level_of_caller())
            elif gatherer is not self:
                gatherer._merge(note)

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """Record here what this thread would give as a `DataWarning`."""
        token = _GATHERER.set(self)
        try:
            yield
        finally:
            _GATHERER.reset(token)

    def _merge(self, note: Note) -> None:
        if earlier := self._notes.get(note.text):
            first_rows = (earlier.first_rows + note.first_rows)[:_SHOWN_ROWS]
            note = earlier._replace(rows=earlier.rows + note.rows, first_rows=first_rows)
        self._notes[note.text] = note


def _level_of_caller() -> int:
    """The `stacklevel` of the nearest line outside this package."""
    level, frame = 0, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("downslope."):
        level, frame = level + 1, frame.f_back
    return level
