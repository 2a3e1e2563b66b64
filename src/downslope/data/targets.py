"""What is to be predicted: the task, the classes, and their spelling."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from downslope._checks import Array, InputError, require_finite
from downslope.data import hints
from downslope.data.columns.cells import Coded, Numeric, from_array
from downslope.data.columns.typed import Column, filled
from downslope.data.columns.values import as_text, has_fractions
from downslope.data.names import listed
from downslope.data.schema import Schema
from downslope.data.spelling.words import class_positions, word

_FEW_CLASSES = 20
# Many codes are classes if each has this many rows, and none this many times another's. Counts and
# ages have thin tails.
_ROWS_OF_A_CLASS, _UNEVENNESS = 10, 3


def likely_task(column: Column) -> str:
    """Whole numbers are classes if there are two, or if they or their name look like codes."""
    if isinstance(column.values, Coded) or column.kind != "number":
        return "classification"
    values = column.values[filled(column.values)]
    if has_fractions(values):
        return "regression"
    distinct, counts = np.unique(values.astype(np.float64), return_counts=True)
    repeated = len(values) >= 2 * len(distinct)
    if len(distinct) == 2 or (repeated and hints.CLASS.search(column.name)):
        return "classification"
    if not repeated or not len(distinct) or hints.AMOUNT.search(column.name):
        return "regression"
    counted = distinct[0] in (-1, 0, 1) and distinct[-1] - distinct[0] + 1 == len(distinct)
    balanced = counts.min() >= _ROWS_OF_A_CLASS and counts.max() <= _UNEVENNESS * counts.min()
    codes = counted and (len(distinct) <= _FEW_CLASSES // 2 or balanced)
    return "classification" if codes else "regression"


def is_one_hot(y: Array) -> bool:
    """Whether each row of a matrix has a single 1 among zeros."""
    return _are_flags(y) and bool((y.sum(axis=1) == 1).all())


def _are_flags(y: Array) -> bool:
    return y.ndim == 2 and y.dtype.kind in "biuf" and bool(np.isin(y, (0, 1)).all())


def array_labels(y: Array) -> Array:
    """Return the labels of an array file, with one-hot rows as class indices."""
    require_finite(y, "y")
    if is_one_hot(y):
        return np.asarray(y.argmax(axis=1))
    if _are_flags(y):
        raise InputError("it has several labels in a row; use MLPClassifier in Python")
    return y


def array_column(name: str, y: Array) -> Column:
    """Return a 1-D array of labels or numbers as a column."""
    cells = from_array(y)
    if isinstance(cells, Numeric):
        return Column(name, cells.kind, cells.values, cells)
    names = list(map(as_text, cells.coded.distinct))
    return Column(name, "category", Coded(cells.coded.codes, names), cells)


@dataclass(frozen=True, eq=False)
class Target:
    """For classes, `labels` is how the file spells each, and `classes` how Python would hold it."""

    name: str
    labels: list[str] = field(default_factory=list)
    classes: Array = field(default_factory=lambda: np.empty(0))

    @property
    def task(self) -> str:
        return "classification" if self.labels else "regression"

    @classmethod
    def learn(cls, column: Column, task: str | None = None) -> Self:
        """Work out the task, unless it is given, and the classes."""
        name, rows = column.name, int(filled(column.values).sum())
        if not rows:
            raise InputError(f"the target {name!r} is empty in every row")
        if task is None and column.kind in ("date", "time", "duration"):
            raise InputError(
                f"the target {name!r} holds dates or times; turn them into numbers, such as days"
            )
        if (task or likely_task(column)) == "regression":
            numbers = cls(name).encode(column)
            if numbers.min() == numbers.max():
                raise _constant(name, numbers[0].item())
            return cls(name)
        spellings = column.spellings()
        if task is None and len(spellings) > max(_FEW_CLASSES, rows // 2):
            raise InputError(
                f"the target {name!r} has {len(spellings):,} different values in {rows:,} rows, too"
                " many to be classes; choose another `target`, or name it in `numeric`"
            )
        return cls.of_classes(name, spellings)

    @classmethod
    def of_images(cls, column: Column, task: str | None = None) -> Self:
        """Images are nearly always labelled by class, however many classes there are."""
        y = column.values
        whole = isinstance(y, np.ndarray) and y.dtype.kind in "iu"
        coded = whole and np.ptp(np.asarray(y)) < len(y) / 5
        return cls.learn(column, task or ("classification" if coded else None))

    @classmethod
    def of_classes(cls, name: str, spellings: dict[object, str]) -> Self:
        """From the distinct values of a column, each with its spelling."""
        labels = list(spellings.values())
        if len(labels) < 2:
            raise _constant(name, labels[0])
        classes = np.array(labels, dtype=object)
        if all(isinstance(value, bool) for value in spellings):
            if set(map(word, labels)) == {"true", "false"}:
                classes = np.array([*spellings])
        elif all(isinstance(v, int | float) and v % 1 == 0 and abs(v) < 2**63 for v in spellings):
            classes = np.array([*spellings], np.int64)
        order = np.argsort(classes)
        return cls(name, [labels[index] for index in order], classes[order])

    @classmethod
    def of_model(cls, schema: Schema, classes: Array) -> Self:
        """From a model's schema, which lacks the target's name if Python trained it on a frame."""
        labels = list(map(str, classes.tolist()))
        if len(schema.labels) == len(labels):
            spelled = class_positions(labels, schema.labels)
            labels = labels if -1 in spelled else [schema.labels[at] for at in spelled]
        return cls(schema.target or "", labels, classes)

    def encode(self, column: Column) -> Array:
        """Return class indices or numbers, for the rows that have a value."""
        present = filled(column.values)
        if not self.labels:
            if column.kind not in ("number", "boolean", "empty"):
                raise InputError(
                    f"the target {self.name!r} holds values such as"
                    f" {str(column.cells[int(present.argmax())])!r:.60}, but regression needs"
                    " numbers; choose another `target`, or set `task` to classification"
                )
            return np.asarray(column.values, np.float64)[present]
        labels = column.labels()
        return labels.spread(self.indices(labels.distinct), -1, np.int64)[present]

    def indices(self, labels: Sequence[str]) -> list[int]:
        """Return the class of each label."""
        indices = class_positions(labels, self.labels)
        if -1 in indices:
            raise InputError(
                f"the target {self.name!r} has the label {labels[indices.index(-1)]!r:.60}, which"
                f" is not among the classes seen in training: {listed(self.labels)}"
            )
        return indices

    def decode(self, y: Array) -> Array:
        """Return what `encode` gave as the classes, or the numbers, that an estimator takes."""
        return self.classes[y] if self.labels else y


def _constant(name: str, value: object) -> InputError:
    return InputError(f"the target {name!r} is always {value!r}, so there is nothing to learn")
