"""The columns that `predict` writes for some rows."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from downslope._checks import Array, InputError
from downslope.cli.arguments import Predict
from downslope.cli.destinations import writing
from downslope.cli.writers import PREDICTION, PROBABILITY
from downslope.estimators.model import Model
from downslope.evaluation.explaining.explanation import Explanation
from downslope.evaluation.scores.thresholds import check_threshold, decisions, positive_class
from downslope.network.rows import Rows

_CELLS = 1 << 22


class Answers:
    """The options are checked against the model before any row is read."""

    def __init__(self, model: Model, command: Predict) -> None:
        self._model, self._command, self._pictures_written = model, command, 0
        self._multilabel = model.target.kind == "multilabel"
        self._labels = model.target.labels
        self._positive = positive_class(
            self._labels,
            () if (shares := model.target.baseline) is None else shares,
            command.positive,
        )
        check_threshold(command.threshold, self._labels, self._positive, self._multilabel)
        if command.pictures and not (command.explain and model.image_shape):
            raise InputError("--pictures goes with --explain, for a model of images")
        width = model.n_outputs + (model.encoder.n_features if command.explain else 0)
        self.rows_at_once = max(1, _CELLS // width)

    def columns(self, X: Any) -> list[pl.Series]:
        model, command = self._model, self._command
        rows = model.rows(X)
        values = model.predict_proba(rows, command.threads)
        columns = self._classes(values) if self._labels else self._numbers(PREDICTION, values)
        if command.interval is not None:
            lower, upper = model.predict_interval(rows, command.interval, command.threads, values)
            columns += self._numbers("lower", lower) + self._numbers("upper", upper)
        if command.explain:
            columns += self._reasons(rows, command.explain)
        return columns

    def _suffixes(self) -> list[str]:
        if self._multilabel:
            return [f"_{label}" for label in self._labels]
        count = self._model.n_outputs
        return [f"_{n + 1}" for n in range(count)] if count > 1 else [""]

    def _numbers(self, name: str, values: Array) -> list[pl.Series]:
        by_output = zip(self._suffixes(), values.reshape(len(values), -1).T, strict=True)
        return [pl.Series(name + suffix, column) for suffix, column in by_output]

    def _classes(self, values: Array) -> list[pl.Series]:
        labels, threshold = self._labels, self._command.threshold
        chosen = decisions(values, self._positive, threshold, multilabel=self._multilabel)
        probabilities = [
            pl.Series(PROBABILITY + label, column.astype(np.float32))
            for label, column in zip(labels, values.T, strict=True)
        ]
        if self._multilabel:
            return self._numbers(PREDICTION, chosen) + probabilities
        return [pl.Series(PREDICTION, labels).gather(chosen), *probabilities]

    def _reasons(self, rows: Rows, count: int) -> list[pl.Series]:
        model, threads = self._model, self._command.threads
        if self._multilabel or not self._labels:
            return [
                column.alias(column.name + suffix)
                for output, suffix in enumerate(self._suffixes())
                for column in self._strongest(
                    rows, model.explain(rows, output, None, threads), count
                )
            ]
        output = None if self._positive is None else model.classes.tolist()[self._positive]
        why = model.explain(rows, output, None, threads)
        places = np.searchsorted(model.classes, np.asarray(why.classes))
        explained = pl.Series("explained", [PROBABILITY + label for label in self._labels])
        return [explained.gather(places), *self._strongest(rows, why, count)]

    def _strongest(self, rows: Rows, why: Explanation, count: int) -> list[pl.Series]:
        columns = [pl.Series("baseline", why.baseline)]
        if folder := self._command.pictures:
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

    def _written_pictures(self, rows: Rows, why: Explanation, folder: Path) -> pl.Series:
        from downslope.report.pictures import explained_png

        paths = []
        with writing(folder):
            if not self._pictures_written and folder.is_dir() and any(folder.iterdir()):
                raise InputError(f"--pictures needs a new or empty folder, which {folder} is not")
            folder.mkdir(exist_ok=True)
            for image, picture in zip(rows.numbers, why.pictures, strict=True):
                self._pictures_written += 1
                paths.append(folder / f"{self._pictures_written}.png")
                paths[-1].write_bytes(explained_png(image.reshape(why.image_shape), picture))
        return pl.Series("picture", list(map(str, paths)))
