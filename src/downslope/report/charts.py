"""Lay out charts for the page's inline SVG, whose text the browser draws in its own fonts."""

import math
from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array

FRAME = {"width": 420, "height": 280, "left": 62, "right": 404, "top": 12, "bottom": 234}


class Series(NamedTuple):
    style: str  # "line", "second" (a line in another colour), "guide" or "dots"
    x: Array
    y: Array
    name: str = ""


class _Axis:
    def __init__(self, values: Array, start: float, end: float, log: bool = False) -> None:
        self._start, self._end, self._log = start, end, log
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

    def ticks(self) -> list[tuple[float, str]]:
        rough = (self._high - self._low) / 6
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        step = max(step, 1) if self._log else step
        values = np.arange(math.ceil(self._low / step), self._high / step) * step
        values = 10**values if self._log else values
        size, suffix = 1.0, ""
        for larger, letter in ((1e3, "k"), (1e6, "M"), (1e9, "G")):
            if not self._log and step >= larger / 10 and abs(values).max() >= 2 * larger:
                size, suffix = larger, letter
        texts = [f"{value / size:.13g}{suffix}" if value else "0" for value in values]
        return list(zip(self.places(values).tolist(), texts, strict=True))


def chart(
    title: str, x_label: str, y_label: str, series: list[Series], *, may_be_log: bool = False
) -> dict[str, Any]:
    x, y = np.concatenate([s.x for s in series]), np.concatenate([s.y for s in series])
    log = may_be_log and len(y) > 0 and bool(0 < y.min() < y.max() / 100)
    across = _Axis(x, FRAME["left"], FRAME["right"])
    up = _Axis(y, FRAME["bottom"], FRAME["top"], log)
    drawn = []
    for one in series:
        places = np.column_stack((across.places(one.x), up.places(one.y)))
        points = [f"{a},{b}" for a, b in places[np.isfinite(places).all(axis=1)].tolist()]
        # A stroke of no length with round caps is a dot, so a lone point shows too.
        path = (
            "".join(f"M{p}h0" for p in points) if one.style == "dots" else f"M{'L'.join(points)}h0"
        )
        if points:
            drawn.append({"style": one.style, "name": one.name, "path": path})
    labels = {"title": title, "x_label": x_label, "y_label": y_label}
    return labels | {"series": drawn, "x_ticks": across.ticks(), "y_ticks": up.ticks()}
