"""Match column names as people type them: in any letter case, padding or Unicode form."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from typing import Literal

from downslope._checks import InputError

_LISTED = 40  # names in a summary; the rest are counted
_QUOTED = 12  # and in an error, which should fit on a line or two


def tidy(text: str, form: Literal["NFC", "NFKC"] = "NFC") -> str:
    """Return text without padding, line breaks or invisible characters."""
    if not text.isprintable():
        text = re.sub("[\0\ufeff\u200b]", "", text)
    return " ".join(unicodedata.normalize(form, text).split())


def name_key(name: str) -> str:
    """Return what "Body Mass (g)" and "body_mass_g" have in common."""
    return re.sub(r"[\s_.()\[\]]|(?<=[^\W\d])-(?=\w)", "", _folded(name)) or name


def resolve_column(typed: str, names: Sequence[str], what: str = "column") -> str:
    """Return the one of `names` that the user means, or raise an error with a suggestion."""
    found = _pair([typed], names)
    if typed not in found:
        close = _closest(typed, names)
        hint = f"did you mean {close!r}?" if close else f"the {what}s are {quoted(names)}"
        raise InputError(f"there is no {what} {typed!r}; {hint}")
    return found[typed]


def match_columns(
    wanted: Sequence[str], names: Sequence[str], optional: Collection[str] = ()
) -> dict[str, str]:
    """Map each of `wanted` to its own one of `names`, or raise an error that lists the rest."""
    if set(names).issuperset(wanted):
        return dict(zip(wanted, wanted, strict=True))
    found = _pair(wanted, names)
    if absent := [name for name in wanted if name not in found and name not in optional]:
        taken = set(found.values())
        close = _closest(absent[0], [name for name in names if name not in taken])
        hint = f" (is {close!r} meant to be {absent[0]!r}?)" if close else ""
        raise InputError(f"columns seen in training are missing: {quoted(absent)}{hint}")
    return {name: found[name] for name in wanted if name in found}


def listed(names: Sequence[str]) -> str:
    """Return names, without quotes, for a summary."""
    return ", ".join(names[:_LISTED]) + _and_more(len(names) - _LISTED)


def quoted(names: Sequence[str]) -> str:
    """Return the first few names, for a message."""
    return ", ".join(f"{name!r:.60}" for name in names[:_QUOTED]) + _and_more(len(names) - _QUOTED)


def _and_more(count: int) -> str:
    return f" and {count:,} more" if count > 0 else ""


def distinct_names(cells: Sequence[str]) -> list[str]:
    """Return header cells as names: an empty one becomes column_3, a repeated one age_2."""
    given = [_literal(tidy(cell)) for cell in cells]
    taken = set(given)
    repeats: dict[str, int] = {}
    names = []
    for position, cell in enumerate(given, 1):
        name = stem = cell or f"column_{position}"
        if stem in repeats or (not cell and stem in taken):
            while name in taken:
                repeats[stem] = repeats.get(stem, 1) + 1
                name = f"{stem}_{repeats[stem]}"
        repeats.setdefault(stem, 1)
        taken.add(name)
        names.append(name)
    return names


def _literal(name: str) -> str:
    """Polars takes * and ^...$ for patterns. Their full-width twins still match what is typed."""
    pattern = name == "*" or (name.startswith("^") and name.endswith("$"))
    return chr(ord(name[0]) + 0xFEE0) + name[1:] if pattern else name


def _folded(name: str) -> str:
    return tidy(name, "NFKC").casefold()


def _pair(wanted: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """Match ever more loosely, so that a table with both x and X keeps them apart."""
    found: dict[str, str] = {}
    keys: tuple[Callable[[str], str], ...] = (str, _folded, name_key)
    for key in keys:
        if len(found) == len(wanted):
            break
        taken = set(found.values())
        free: dict[str, list[str]] = {}
        for name in names:
            if name not in taken:
                free.setdefault(key(name), []).append(name)
        for name in wanted:
            if name not in found and (matches := free.pop(key(name), None)):
                if len(matches) > 1:
                    raise InputError(f"{name!r} could be any of {quoted(matches)}")
                found[name] = matches[0]
    return found


def _closest(typed: str, names: Sequence[str]) -> str | None:
    by_key = {name_key(name): name for name in names}
    key = name_key(typed)
    close = difflib.get_close_matches(key, by_key, n=1) or [k for k in by_key if key and key in k]
    return by_key[close[0]] if close else None
