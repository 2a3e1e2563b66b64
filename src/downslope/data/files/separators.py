"""Tell a text file's separator from its first lines."""

import re
from collections import Counter

from downslope.data.files.records import peek
from downslope.data.files.shapes import COMMENT, RUN

# A tie goes to the first: "Weight, kg;Height, m" above "1,5;2,5" splits evenly at commas too.
SEPARATORS = "\t;|,"
_EVEN_ENOUGH = 0.4  # The `_evenness` that a separator needs.
_SPACES_ALONE = 0.9  # Spaces stand in any text, so they need more,
_SPACES_IF_ALIGNED = 0.97  # and more still beside tabs, even if numbers are aligned by spaces.
_SPACES_OVER_TABS = 0.999
_ALIGNED = re.compile(rb"\d\.?  +[-+.]?\d|(?<!\S)[-+]?\d+\.\d+ [-+]?[\d.]+\s")
_COMMENT = re.compile(COMMENT.pattern.encode())


def likely_separator(lines: list[bytes]) -> str:
    """Return the mark that splits the lines most evenly. " " stands for runs of spaces and tabs."""
    lines = [line for line in lines if line and not _COMMENT.match(line)] or lines
    text = b"".join(lines)
    scores = {mark: _evenness(lines, mark) for mark in SEPARATORS if mark.encode() in text}
    if "\t" in scores and _tabs_are_padding(lines):
        scores["\t"] = min(scores["\t"], _EVEN_ENOUGH)
    best = max(scores, key=scores.__getitem__, default=",")
    if scores.get(best, 0) < _EVEN_ENOUGH:
        if len(lines) > RUN + 1 and (last := likely_separator(lines[-RUN - 1 :])) != ",":
            return last  # A short table may lie below a long text.
        spaced = any(re.search(rb"\d +[-+]?\d", line) for line in lines[:RUN])
        return " " if spaced and _evenness(lines, " ") > _SPACES_ALONE else ","
    if best != "\t":
        return best
    # Numbers in aligned columns may have a tab before a last one of text. "1 234" is one number.
    spaced = b" " in text and 2 * sum(bool(_ALIGNED.search(line)) for line in lines) > len(lines)
    if not spaced and scores[best] == 1:
        return best
    # Tabs that align columns are doubled here and there, so only runs of them split evenly.
    needed = _SPACES_IF_ALIGNED if spaced else _SPACES_OVER_TABS
    return " " if _evenness(lines, " ") > needed else best


def _tabs_are_padding(lines: list[bytes]) -> bool:
    """Whether tabs stand only at the ends of lines, or beside another separator."""
    parting = sum(re.search(rb"[^\s,;|] *\t+ *[^\s,;|]", line) is not None for line in lines)
    return 10 * parting < len(lines) and not re.search(rb"\S\t+\S", lines[0].replace(b",\t", b","))


def _evenness(lines: list[bytes], separator: str) -> float:
    widths = Counter(map(len, peek(b"\n%b\n" % b"\n".join(lines), separator)))
    most = max((count for width, count in widths.items() if width > 1), default=0)
    # Rows may stop short of their empty last cells, so having the separator at all counts too.
    return (most + widths.total() - widths[1]) / (2 * widths.total()) if most else 0
