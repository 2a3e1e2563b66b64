"""What is to be predicted. `fit` saves it with the model, and every way in reads y through it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from downslope._checks import Array, InputError, require_finite
from downslope.data import hints
from downslope.data.columns.cells import Coded, Numeric, from_array
from downslope.data.columns.typed import Column, filled
from downslope.data.columns.values import as_text, has_fractions
from downslope.data.names import listed
from downslope.data.schema import Field, Schema
from downslope.data.spelling.words import MISSING_MARKERS, TRUTH, class_positions, word

_FEW_CLASSES = 20
# Many whole numbers are classes if they are about equally common, which counts and ages are not.
_ROWS_OF_A_CLASS = 10  # at least
_UNEVENNESS = 3  # the most rows of a class, over the fewest
_CLEARLY_RARER = 0.35  # Nearer to a half, another sample could make the other class the rarer.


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


@dataclass(frozen=True, eq=False)
class Target:
    """Its values are numbers, class indices, or for "soft" and "multilabel" a column a class."""

    name: str = ""  # empty if Python gave y
    kind: Literal["regression", "classes", "soft", "multilabel"] = "regression"
    classes: Array = field(default_factory=lambda: np.empty(0))  # as Python holds them
    spellings: tuple[str, ...] = ()  # of the classes, as their table wrote them
    column: Field | None = None  # how that table's column was read
    # These describe all the rows that the model has learned from, as far as its file tells.
    baseline: Array | None = None  # the share of each class, or the mean of each output
    weight: float = 0.0  # of those rows in all
    extremes: Array | None = None  # of a regression: the least and the greatest of each output

    @property
    def task(self) -> str:
        return "regression" if self.kind == "regression" else "classification"

    @cached_property
    def labels(self) -> list[str]:
        """The classes as text."""
        return list(self.spellings or map(str, self.classes.tolist()))

    @property
    def positive(self) -> int | None:
        """Of two classes, the one that is looked for: the yes, else the rare, else the later."""
        if len(self.classes) != 2 or self.kind == "multilabel":
            return None
        answers = [TRUTH.get(label.lower().lstrip("+")) for label in self.labels]
        if True in answers and (False in answers or "-1" in self.labels):
            return answers.index(True)
        return 0 if self.baseline is not None and self.baseline[0] < _CLEARLY_RARER else 1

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
        return cls(name, "classes", classes[order], tuple(labels[index] for index in order))

    @classmethod
    def of_labels(cls, name: str, labels: Sequence[str]) -> Self:
        """Classes that are known only as text, in this order."""
        return cls(name, "classes", np.array(labels, dtype=object))

    def added_to(self, inputs: Schema) -> Schema:
        """Return what a table must hold for a model of these `inputs` to be scored on it."""
        if self.name in inputs.kinds:
            raise InputError(f"{self.name!r} is one of the model's inputs, so it is not the target")
        verbatim = tuple(label for label in self.labels if label.lower() in MISSING_MARKERS)
        column = self.column or Field(
            "", "category" if self.labels else "number", verbatim=verbatim
        )
        fields = (*inputs.fields, replace(column, name=self.name))
        return replace(inputs, fields=fields, target=self.name)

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
        # "Yes" may stand for "yes", but two labels that both occur are two classes.
        meant: dict[int, str] = {}
        for label, index in zip(labels, indices, strict=True):
            other = meant.setdefault(index, label)
            if other != label and self.classes.dtype.kind in "OU":
                raise InputError(
                    f"the target {self.name!r} has both {other!r:.60} and {label!r:.60}, but"
                    f" training had only the class {self.labels[index]!r:.60}; spell them alike"
                )
        return indices

    def decode(self, y: Array) -> Array:
        """Return what `encode` gave as the classes, or the numbers, that an estimator takes."""
        return self.classes[y] if self.kind == "classes" else y

    def totals(self, values: Array, weights: Array | None) -> Array:
        """Return the weight of each class's rows; in general, the weighted sum of each output."""
        if self.kind == "classes":
            return np.bincount(values, weights, len(self.classes)).astype(float)
        columns = values.reshape(len(values), -1)
        totals: Array = (columns if weights is None else columns * weights[:, None]).sum(0, float)
        return totals

    def having_seen(self, values: Array, weights: Array | None = None) -> Self:
        """Return the target with these rows counted into its baseline."""
        if not (added := len(values) if weights is None else float(weights.sum())):
            return self
        weight, earlier = self.weight + added, 0 if self.baseline is None else self.baseline
        baseline = earlier * (self.weight / weight) + self.totals(values, weights) / weight
        return replace(self, baseline=baseline, weight=weight)


@dataclass(frozen=True, eq=False)
class TargetValues:
    """The estimators take these as y, and keep their target."""

    target: Target
    values: Array

    def __len__(self) -> int:
        return len(self.values)

    def require_rows(self, count: int) -> None:
        if len(self) != count:
            raise InputError(
                f"X has {count} rows, but y has {len(self)}: inconsistent numbers of samples"
            )

    def coded_for(self, target: Target) -> Array:
        """Return the values with the classes numbered as a model's `target` has them."""
        own = self.target
        if own.kind != target.kind:
            raise InputError(f"y poses a {own.kind} task, but the model's is {target.kind}")
        if own is target or own.kind != "classes":
            return self.values
        # A model from a table also takes each class as that table spelled it.
        places = {label: place for place, label in enumerate(target.spellings)}
        places |= {value: place for place, value in enumerate(target.classes.tolist())}
        indices = np.array([places.get(value, -1) for value in own.classes.tolist()])[self.values]
        if (unknown := indices < 0).any():
            raise InputError(
                f"y has the label {own.labels[self.values[unknown.argmax()]]}, which is not among"
                f" the model's classes {target.classes[:20].tolist()}"
            )
        return np.asarray(indices)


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


def _constant(name: str, value: object) -> InputError:
    return InputError(f"the target {name!r} is always {value!r}, so there is nothing to learn")
