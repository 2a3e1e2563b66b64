"""The columns that `predict` writes for some rows."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from downslope._checks import Array, InputError
from downslope.data.images.encoding import Images
from downslope.data.images.folders import as_text
from downslope.data.names import distinct_names
from downslope.data.targets import Target
from downslope.estimators.model import Model
from downslope.evaluation.explaining.explanation import Explanation
from downslope.evaluation.scores.thresholds import decisions, positive_class
from downslope.workflow.destinations import writing
from downslope.workflow.options import Predicting

PREDICTION, PROBABILITY = "prediction", "probability_"


def frame_of(columns: list[pl.Series]) -> pl.DataFrame:
    """Of two columns with one name, the later gets a number, as in prediction_2."""
    return pl.DataFrame(dict(zip(distinct_names([c.name for c in columns]), columns, strict=True)))


def file_column(files: Sequence[Path], row_numbers: Array) -> list[pl.Series]:
    return [pl.Series("file", [as_text(files[row - 1]) for row in row_numbers])] if files else []


def prediction_columns(
    target: Target, values: Array, positive: int | None = None, threshold: float | None = None
) -> list[pl.Series]:
    if not target.labels:
        return value_columns(PREDICTION, target, values)
    chosen = decisions(values, positive, threshold, multilabel=target.kind == "multilabel")
    return value_columns(PREDICTION, target, chosen) + [
        pl.Series(PROBABILITY + label, column.astype(np.float32))
        for label, column in zip(target.labels, values.T, strict=True)
    ]


def value_columns(name: str, target: Target, values: Array) -> list[pl.Series]:
    """Classes as their labels, or a column of numbers for each output."""
    if target.kind in ("classes", "soft"):
        return [pl.Series(name, target.labels).gather(values)]
    columns = values.reshape(len(values), -1).T
    suffixes = _suffixes(target, len(columns))
    return [pl.Series(name + suffix, c) for suffix, c in zip(suffixes, columns, strict=True)]


def _suffixes(target: Target, outputs: int) -> list[str]:
    if target.kind == "multilabel":
        return [f"_{label}" for label in target.labels]
    return [f"_{n + 1}" for n in range(outputs)] if outputs > 1 else [""]


class Answers:
    """The options are checked against the model before any row is read."""

    def __init__(self, model: Model, options: Predicting) -> None:
        self._model, self._options, self._pictures_written = model, options, 0
        self._positive = positive_class(model.target, options.positive, options.threshold)
        if options.pictures and not (options.explain and model.image_shape):
            raise InputError("`pictures` goes with `explain`, for a model of images")

    def columns(self, X: Any) -> list[pl.Series]:
        model, target, options = self._model, self._model.target, self._options
        rows = model.rows(X, options.threads)
        values = model.predict_proba(rows, options.threads)
        columns = prediction_columns(target, values, self._positive, options.threshold)
        if options.interval is not None:
            lower, upper = model.predict_interval(rows, options.interval, options.threads, values)
            columns += value_columns("lower", target, lower) + value_columns("upper", target, upper)
        if options.explain:
            given = replace(X, features=rows.numbers) if model.backbone else X
            columns += self._reasons(given if model.image_shape else rows, options.explain)
        return columns

    def _reasons(self, rows: Any, count: int) -> list[pl.Series]:
        model, threads = self._model, self._options.threads
        if model.target.kind in ("multilabel", "regression"):
            return [
                column.alias(column.name + suffix)
                for at, suffix in enumerate(_suffixes(model.target, model.n_outputs))
                for column in self._strongest(rows, model.explain(rows, at, None, threads), count)
            ]
        output = None if self._positive is None else model.classes.tolist()[self._positive]
        why = model.explain(rows, output, None, threads)
        places = np.searchsorted(model.classes, np.asarray(why.classes))
        explained = pl.Series("explained", [PROBABILITY + label for label in model.target.labels])
        return [explained.gather(places), *self._strongest(rows, why, count)]

    def _strongest(self, rows: Any, why: Explanation, count: int) -> list[pl.Series]:
        columns = [pl.Series("baseline", why.baseline)]
        if folder := self._options.pictures:
            columns.insert(0, self._written_pictures(rows, why, folder))
        why = why.by_region() if why.image_shape else why
        places, sizes = why.strongest(count)
        for rank in range(places.shape[1]):
            columns.append(pl.Series(f"reason_{rank + 1}", why.columns).gather(places[:, rank]))
            columns.append(pl.Series(f"contribution_{rank + 1}", sizes[:, rank]))
        rest = why.output - why.baseline - sizes.sum(axis=1)
        if count >= len(why.columns):  # Only rounding is left.
            rest = np.zeros_like(rest)
        return [*columns, pl.Series("other_contributions", rest)]

    def _written_pictures(self, images: Images, why: Explanation, folder: Path) -> pl.Series:
        from downslope.report.pictures import explained_png

        paths = []
        with writing(folder):
            if not self._pictures_written and folder.is_dir() and any(folder.iterdir()):
                raise InputError(f"`pictures` needs a new or empty folder, which {folder} is not")
            folder.mkdir(exist_ok=True)
            for image, picture in zip(images.pixels(), why.pictures, strict=True):
                self._pictures_written += 1
                paths.append(folder / f"{self._pictures_written}.png")
                paths[-1].write_bytes(explained_png(image.reshape(why.image_shape), picture))
        return pl.Series("picture", list(map(str, paths)))
