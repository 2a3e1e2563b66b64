"""Words with a meaning of their own, in lower case, and the spelling of categories."""

import unicodedata
from collections.abc import Sequence
from decimal import Decimal

from downslope.data.names import tidy

# These mean a gap in any column.
GAP_MARKERS = frozenset(
    {"", "na", "n/a", "n.a.", "nan", "null", "?", "<na>", "<null>", "(null)", "\\n"}
    | {"#n/a", "#na", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#nv", "#wert!"}
)
# These mean a gap among numbers and dates, but among categories may be one, as "None" often is.
DOUBTFUL_MARKERS = frozenset(
    {"none", "nil", "missing", "unknown", "undefined", "not available", "not applicable"}
    | {"no data", "n.a", "-nan", "nat", "nd", "n.d.", "n/d", "k.a.", "k. a.", "(blank)", "(empty)"}
    | {"0000-00-00", "0000-00-00 00:00:00"}
    | {"??", "-", "--", "---", "–", "—", "―", "−", "ー", ".", "..", "...", "…", "*"}
    | {"없음", "결측", "미상", "모름", "해당없음", "해당 없음", "なし", "不明", "欠損", "欠測"}
)
MISSING_MARKERS = GAP_MARKERS | DOUBTFUL_MARKERS
TOTALS = frozenset(
    {"total", "totals", "grand total", "sum", "summe", "gesamt"}
    | {"합계", "합 계", "총계", "총 계", "合計", "総計"}
)
SPECIAL = MISSING_MARKERS | TOTALS
TRUTH_PAIRS = (
    *(("true", "false"), ("yes", "no"), ("t", "f"), ("y", "n"), ("wahr", "falsch")),
    *(("vrai", "faux"), ("ja", "nein"), ("예", "아니오"), ("はい", "いいえ")),
)
TRUTH = {
    text: text == pair[0] for pair in (*TRUTH_PAIRS, ("1", "0"), ("1.0", "0.0")) for text in pair
}


def word(cell: str) -> str:
    """Return a cell without padding, capitals or full-width forms."""
    return tidy(cell, "NFKC").lower()


def category_name(cell: str) -> str:
    """Return the one spelling that a category has, however it was padded or typed."""
    return _without_point_zero(tidy(cell, "NFKC"))


def class_name(cell: str) -> str:
    """Return a label without its padding. Other spellings may be other classes, as m² and m2."""
    return _without_point_zero(unicodedata.normalize("NFC", cell).strip().strip("\0\ufeff\u200b"))


def _without_point_zero(name: str) -> str:
    """A spreadsheet, or pandas, writes the code 1 as 1.0 whenever it likes."""
    return name[:-2] if name.endswith(".0") and name[:-2].lstrip("-").isdigit() else name


def loose_name(name: str) -> str:
    """Return what "PARIS", "Paris" and "paris." have in common."""
    return name.lower().rstrip(".")


def are_category_names(cells: list[str]) -> bool:
    """Whether `category_name` would surely change none. Far quicker than calling it on each."""
    text = "|" + "|".join(cells) + "|"
    # One character is far quicker to search for than two, and keys have neither of these.
    padded = " " in text and any(piece in text for piece in ("  ", " |", "| "))
    untidy = padded or ("." in text and ".0|" in text)
    return not untidy and text.isprintable() and unicodedata.is_normalized("NFKC", text)


def class_positions(labels: Sequence[str], classes: Sequence[str]) -> list[int]:
    """Return each label's place among `classes`, or -1. "+1" is "1.0", and "Yes" is "TRUE"."""
    exact = {label: position for position, label in enumerate(classes)}
    exact = {class_name(label): position for label, position in exact.items()} | exact
    loose: dict[object, int] = {}
    for position, key in enumerate(map(_label_key, classes)):
        loose[key] = -1 if key in loose else position  # It could stand for either of two.
    return [exact.get(n, exact.get(class_name(n), loose.get(_label_key(n), -1))) for n in labels]


def _label_key(label: str) -> object:
    name = category_name(label)
    try:
        number = Decimal(TRUTH.get(name.lower(), name.replace(",", ".")))
    except ArithmeticError:
        return loose_name(name)
    return number if number.is_finite() else loose_name(name)


def are_truths(words: set[str]) -> bool:
    """Whether words are yes and no. A lone "f" or "n" is more likely female or north."""
    return any(
        words == set(pair) or (words < set(pair) and len(pair[1]) > 1) for pair in TRUTH_PAIRS
    )
