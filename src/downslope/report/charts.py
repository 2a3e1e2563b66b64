"""Lay out charts for the page's inline SVG, whose text the browser draws in its own fonts."""

import math
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from downslope._checks import Array

Scale: TypeAlias = Literal["number", "log", "percent", "log percent", "date"]

_FRAME = {"width": 420, "height": 280, "left": 62, "right": 404, "top": 12, "bottom": 234}
SMALL_FRAME = {"width": 300, "height": 190, "left": 56, "right": 284, "top": 8, "bottom": 164}

_TICKS = 6
# Steps between dates: NumPy's unit, how many of them, and which characters of the text to show.
_DATE_STEPS = (
    *(("m", count, slice(11, 16)) for count in (1, 5, 15, 30, 60, 180, 360)),
    *(("D", count, slice(5, 10)) for count in (1, 2, 7, 14)),
    *(("M", count, slice(0, 7)) for count in (1, 2, 3, 6)),
    *(("Y", count, slice(0, 4)) for count in (1, 2, 5, 10, 20, 50, 100, 500, 2000)),
)


class Series(NamedTuple):
    style: str  # "line", "second" (a line in another colour), "guide", "dots" or "range"
    x: Array
    y: Array  # For error bars, each two points are the ends of one.
    name: str = ""


class _Axis:
    def __init__(self, values: Array, start: float, end: float, scale: Scale) -> None:
        self._start, self._end, self._scale = start, end, scale
        self._log = scale.startswith("log")
        values = self._scaled(values)
        values = values[np.isfinite(values)]
        low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 1.0)
        margin = 0.03 * (high - low) if high - low > 1e-12 * abs(high) else abs(high) / 2 or 1
        self._low, self._high = low - margin, high + margin

    def _scaled(self, values: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.log10(values) if self._log else np.asarray(values, np.float64)

    def places(self, values: Array) -> Array:
        shares = (self._scaled(values) - self._low) / (self._high - self._low)
        return np.round(self._start + shares * (self._end - self._start), 1)

    def ticks(self, most: int) -> list[tuple[float, str]]:
        if self._scale == "date":
            values, texts = self._dates(most - 1)
        else:
            values = self._round_values(most)
            texts = (
                [f"{100 * v:z.10g}%" for v in values]
                if "percent" in self._scale
                else self._short(values)
            )
        return list(zip(self.places(values).tolist(), texts, strict=True))

    def _round_values(self, most: int) -> Array:
        if self._log:
            powers = 10.0 ** np.arange(math.floor(self._low), self._high)
            for factors in ((1, 2, 5), (1, 3), (1,)):
                values = np.outer(powers, factors).ravel()
                values = values[(np.log10(values) >= self._low) & (np.log10(values) <= self._high)]
                if len(values) <= most:
                    break
            return values[:: 1 + (len(values) - 1) // most or 1]
        rough = (self._high - self._low) / most
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        return np.arange(math.ceil(self._low / step), self._high / step) * step

    def _short(self, values: Array) -> list[str]:
        size, suffix = 1.0, ""
        step = values[1] - values[0] if len(values) > 1 and not self._log else 0
        for larger, letter in ((1e3, "k"), (1e6, "M"), (1e9, "G")):
            if step >= larger / 10 and abs(values).max() >= 2 * larger:
                size, suffix = larger, letter
        return [f"{value / size:.13g}{suffix}" if value else "0" for value in values]

    def _dates(self, most: int) -> tuple[Array, list[str]]:
        ends = np.array([self._low, self._high]).astype("datetime64[s]")
        for unit, count, shown in _DATE_STEPS:  # noqa: B007
            first, last = ends.astype(f"datetime64[{unit}]").astype(np.int64) // count
            if last - first <= most:
                break
        moments = (np.arange(first + 1, last + 1) * count).astype(f"datetime64[{unit}]")
        moments = moments.astype("datetime64[s]")
        return moments.astype(np.int64), [str(moment)[shown] for moment in moments]


def chart(
    title: str,
    x_label: str,
    y_label: str,
    series: list[Series],
    *,
    x_scale: Scale = "number",
    y_scale: Scale = "number",
    may_be_log: bool = False,
    note: str = "",
    frame: dict[str, int] = _FRAME,
) -> dict[str, Any]:
    x, y = np.concatenate([s.x for s in series]), np.concatenate([s.y for s in series])
    if may_be_log and len(y) > 0 and 0 < y.min() < y.max() / 100:
        y_scale = "log"
    across = _Axis(x, frame["left"], frame["right"], x_scale)
    up = _Axis(y, frame["bottom"], frame["top"], y_scale)
    drawn = []
    for one in series:
        places = np.column_stack((across.places(one.x), up.places(one.y)))
        if points := [f"{a},{b}" for a, b in places[np.isfinite(places).all(axis=1)].tolist()]:
            drawn.append({"style": one.style, "name": one.name, "path": _path(one.style, points)})
    labels = {"title": title, "x_label": x_label, "y_label": y_label, "note": note, "frame": frame}
    most = _TICKS - (frame is SMALL_FRAME)
    return labels | {"series": drawn, "x_ticks": across.ticks(most), "y_ticks": up.ticks(most)}


def _path(style: str, points: list[str]) -> str:
    if style == "range":
        return "".join(f"M{a}L{b}" for a, b in zip(points[::2], points[1::2], strict=False))
    # A stroke of no length with round caps is a dot, so a lone point shows too.
    return "".join(f"M{p}h0" for p in points) if style == "dots" else f"M{'L'.join(points)}h0"


def thinned(x: Array, y: Any, most: int = 1500) -> tuple[Array, Array]:
    kept = np.unique(np.linspace(0, len(x) - 1, min(len(x), most)).astype(int))
    return x[kept], np.asarray(y, np.float64)[kept]
