"""Find the known category that is meant by a name in another spelling."""

from collections.abc import Sequence
from decimal import Decimal

from downslope.data.columns.values import as_text
from downslope.data.spelling.dates import DateParser, read_duration
from downslope.data.spelling.numerals import read_number
from downslope.data.spelling.words import TRUTH, category_name, loose_name


class CategoryMatcher:
    """Takes "PARIS" for "Paris." and "01" for "1".

    With `typed`, the names were numbers, booleans or dates, and match by value: 1.1 is "1.10" too.
    """

    def __init__(self, categories: Sequence[str], *, typed: bool) -> None:
        names = list(map(category_name, categories))
        answers = {TRUTH[w] for w in map(str.lower, names) if w in TRUTH and not w.isdigit()}
        self._has_yes_and_no = len(answers) == min(2, len(names))  # F beside M is neither.
        self._typed = typed
        self._groups: dict[object, list[str]] = {}
        for name, category in zip(names, categories, strict=True):
            self._groups.setdefault(self._key(name), []).append(category)
        self.knows_only_words = bool(names) and all(isinstance(key, str) for key in self._groups)

    def meant_by(self, name: str) -> list[str]:
        """Return the categories that a tidy name could stand for."""
        return self._groups.get(self._key(name), [])

    def _key(self, name: str) -> object:
        text = name.lower()
        if text in TRUTH and (self._has_yes_and_no or (self._typed and text in ("true", "false"))):
            return ("number", str(int(TRUTH[text])))
        if self._typed and (number := read_number(text, ".")) and not number[1]:
            # A float would take one long code for its neighbour.
            is_whole = text.removeprefix("-").isdecimal()
            return ("number", as_text(Decimal(text) if is_whole else number[0]))
        if self._typed and (elapsed := read_duration(text)) is not None:
            return ("duration", elapsed)
        if self._typed and (moment := DateParser(None)(text)) is not None:
            return ("date", moment)
        return text.lstrip("0") if text.isdigit() else loose_name(text)
