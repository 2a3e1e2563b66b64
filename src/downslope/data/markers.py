"""The spellings of "no value", in lower case."""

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
