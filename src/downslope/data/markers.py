"""The spellings of "no value" in a column of numbers, dates or booleans, in lower case."""

MISSING_MARKERS = frozenset(
    {"", "na", "n/a", "n.a.", "n.a", "nan", "-nan", "nat", "null", "none", "nil", "missing"}
    | {
        "unknown",
        "not available",
        "not applicable",
        "no data",
        "nd",
        "n.d.",
        "n/d",
        "k.a.",
        "k. a.",
    }
    | {"<na>", "<null>", "(null)", "(blank)", "(empty)", "\\n", "undefined"}
    | {"?", "??", "-", "--", "---", "–", "—", "―", "−", "ー", ".", "..", "...", "…", "*"}
    | {"#n/a", "#na", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#nv", "#wert!"}
    | {"없음", "결측", "미상", "모름", "해당없음", "해당 없음", "なし", "不明", "欠損", "欠測"}
)
