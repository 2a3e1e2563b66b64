"""A model as the command line saves it, and as it reads later files for one.

In the file, classes and categories are spelled as in the training table, so that the model also
works in Python on a frame read from that table.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from downslope._checks import Array
from downslope.cli.categories import as_in_training
from downslope.cli.destinations import writing
from downslope.cli.examples import features
from downslope.cli.targets import Target
from downslope.data.cells import ZONED
from downslope.data.conversion import TRUTH, as_text, category_name, word
from downslope.data.encoding import Encoder
from downslope.data.names import distinct_names
from downslope.data.schema import Notes
from downslope.data.tables import Field, ReadOptions, Schema, Table, read_batches, read_table
from downslope.estimators.files import open_model
from downslope.estimators.model import Model

_NOTES = "command_line"
_SPELLING_ROWS = 100_000


def _respelled(encoder: Encoder, spell: Callable[[str, list[str]], list[str]]) -> Encoder:
    state = encoder.to_dict()
    for column in state["columns"]:
        if column["categories"]:
            column["categories"] = spell(column["name"], column["categories"])
    return Encoder.from_dict(state)


def save_model(
    estimator: Any, path: Path, target: Target, table: Table | None, baseline: Array
) -> None:
    """Save an estimator that was trained on class indices and tidy cells."""

    def as_written(name: str, categories: list[str]) -> list[str]:
        assert table is not None
        raw = table.raw[table.raw_names[name]]
        pairs = pl.DataFrame({"tidy": as_text(table.frame[name]), "raw": as_text(raw)})
        counted = pairs.head(_SPELLING_ROWS).group_by("tidy", "raw").len().sort("len", "raw")
        commonest = dict(zip(counted["tidy"], counted["raw"], strict=True))
        return [commonest.get(category, category) for category in categories]

    trained = estimator.model_
    notes = {
        "target": target.name,
        "labels": target.labels,
        "baseline": baseline.tolist(),
        "schema": table and table.schema.to_dict(),
    }
    model = replace(
        trained,
        encoder=_respelled(trained.encoder, as_written) if table else trained.encoder,
        coding=replace(trained.coding, classes=target.classes),
        notes={_NOTES: notes},
    )
    parameters = estimator.get_params()
    if isinstance(weights := parameters.get("class_weight"), dict):
        classes = target.classes.tolist()
        parameters["class_weight"] = {classes[index]: value for index, value in weights.items()}
    saved = type(estimator)(**parameters | {"verbose": False})
    saved.model_ = model
    with writing(path):
        saved.save(path)


def predicted_values(model: Model, X: Any, threads: int | None) -> Array:
    """Class probabilities, or numbers in the target's units."""
    return model.coding.values(model.outputs(X, threads))


class SavedModel:
    """A model from `train` or from Python, with the columns that it needs of a file."""

    def __init__(self, path: str) -> None:
        model = open_model(path)
        if not isinstance(model, Model):
            raise ValueError(
                f"{path} is a bare Network, with no record of its columns; use downslope.load in"
                " Python, or save an MLPClassifier or MLPRegressor"
            )
        notes, classes = model.notes.get(_NOTES, {}), model.coding.classes
        labels = notes.get("labels", [str(label) for label in classes.tolist()])
        self.target = Target(notes.get("target", ""), labels, classes)
        self.baseline = np.array(notes["baseline"]) if notes else None
        self._names = distinct_names(model.encoder.names or [])
        self.schema = Schema.from_dict(notes["schema"]) if notes.get("schema") else None
        if self.schema is None and self._names:
            self.schema = _schema_of(model.encoder, self._names)
        kinds = self.schema.kinds if self.schema else {}
        columns = list(zip(self._names, model.encoder.columns, strict=False))
        self._zoned = [name for name, column in columns if column.kind == ZONED]
        self._booleans = [n for n, c in columns if kinds[n] == "boolean" and c.kind == "category"]

        def as_read(name: str, categories: list[str]) -> list[str]:
            if name in self._booleans:
                return [str(TRUTH.get(word(category))).lower() for category in categories]
            return [category_name(category) for category in categories]

        self.model = replace(model, encoder=_respelled(model.encoder, as_read))
        self.notes = Notes()

    def batches(self, path: str, options: ReadOptions, target: str | None) -> Iterator[Table]:
        """A table in parts, with the column `target` if one is named."""
        if self.schema is None:  # It learned from an array, so columns go by position.
            return iter([read_table(path, options, target=target)])
        schema = self.schema.without([self.target.name])
        if target in schema.kinds:
            raise ValueError(f"{target!r} is one of the model's inputs, so it is not the target")
        if target is not None:
            guess = Field(target, "category" if self.target.labels else "number")
            known = next((f for f in self.schema.fields if f.name == self.schema.target), guess)
            schema = replace(
                schema, target=target, fields=[*schema.fields, replace(known, name=target)]
            )
        return read_batches(path, options, schema=schema)

    def features(self, table: Table) -> pl.DataFrame:
        if self.schema is None:
            names = [*table.schema.without([table.schema.target or ""]).kinds]
            if len(names) != (needed := self.model.encoder.n_features):
                raise ValueError(
                    f"the model learned from an array of {needed} unnamed columns, so the file must"
                    f" have just those, in order; it has {len(names)}"
                )
            return features(table, names, ())
        frame = features(table, self._names, self._booleans)
        frame = frame.with_columns(frame[name].dt.replace_time_zone("UTC") for name in self._zoned)
        frame.columns = self.model.encoder.names or []
        known = {c.name: c.categories for c in self.model.encoder.columns if c.categories}
        return as_in_training(frame, known, table.row_numbers, self.notes)


def _schema_of(encoder: Encoder, names: list[str]) -> Schema:
    dated = {"datetime": "date", ZONED: "date"}
    return Schema(
        "csv",
        fields=[
            # Whatever Python took for a category stays one, even if it looks like a gap.
            Field(name, dated.get(column.kind, column.kind), words=[*map(word, column.categories)])
            for name, column in zip(names, encoder.columns, strict=True)
        ],
    )
