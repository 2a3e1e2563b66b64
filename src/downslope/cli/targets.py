"""What is to be predicted: the task, the classes, and their spelling."""

import re
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import polars as pl

from downslope._checks import Array
from downslope.cli.terminal import listed
from downslope.data.conversion import TRUTH, category_name, word
from downslope.data.tables import Table

_FEW_CLASSES = 20
_CLASS_NAME = re.compile(
    r"(?i)(^|[\W_])(class|label|category|type|kind|digit|species|cluster|group|code)(es|s|_?id)?$"
    r"|(종류|분류|유형|등급|클래스|레이블|라벨|種類|分類|クラス|ラベル)$"
)
_AMOUNT_NAME = re.compile(
    r"(?i)(^|[\W_])(n|num|number|count|cnt|total|amount|quantity|qty|age|price|score|days|years)"
    r"($|[\W_])|(개수|수량|횟수|건수|점수|가격|数|価格)$"
)


def likely_task(values: pl.Series) -> str:
    """Whole numbers are classes if there are two, or if they or their name look like codes."""
    if not values.dtype.is_numeric():
        return "classification"
    values = values.drop_nulls().cast(pl.Float64)
    if (values != values.floor()).any():
        return "regression"
    distinct, counts = np.unique(values.to_numpy(), return_counts=True)
    repeated = len(values) >= 2 * len(distinct)
    if len(distinct) == 2 or (repeated and _CLASS_NAME.search(values.name)):
        return "classification"
    if not repeated or not len(distinct) or _AMOUNT_NAME.search(values.name):
        return "regression"
    counted = distinct[0] in (-1, 0, 1) and distinct[-1] - distinct[0] + 1 == len(distinct)
    balanced = counts.min() >= 10 and counts.max() <= 3 * counts.min()
    codes = counted and (len(distinct) <= _FEW_CLASSES // 2 or balanced)
    return "classification" if codes else "regression"


def label_key(label: str) -> str:
    """What "+1", "1" and "1.0", or "Yes" and "TRUE", have in common."""
    name = category_name(label)
    try:
        return repr(float(TRUTH.get(word(name), name)) + 0.0)
    except ValueError:
        return name


def _constant(name: str, value: object) -> ValueError:
    return ValueError(f"the target {name!r} is always {value!r}, so there is nothing to learn")


def distinct_labels(table: Table) -> tuple[pl.Series, list[str]]:
    """The target's distinct values, and the file's spelling of each."""
    values = table.frame[str(table.schema.target)]
    firsts = values.arg_unique()
    firsts = firsts.filter(values[firsts].is_not_null())
    few = replace(table, frame=table.frame[firsts], raw=table.raw[firsts])
    return values[firsts], few.labels().to_list() if len(firsts) else []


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
    def of_classes(cls, values: pl.Series, labels: list[str]) -> Self:
        """From the distinct values of a column, and their spelling."""
        if len(labels) < 2:
            raise _constant(values.name, labels[0])
        classes = np.array(labels, dtype=object)
        if values.dtype.is_numeric() and (
            values.cast(pl.Int64, strict=False) == values
        ).sum() == len(values):
            classes = values.cast(pl.Int64).to_numpy()
        elif values.dtype == pl.Boolean and {*map(word, labels)} == {"true", "false"}:
            classes = values.to_numpy()
        order = np.argsort(classes)
        return cls(values.name, [labels[index] for index in order], classes[order])

    def index_of(self, labels: list[str]) -> list[int]:
        """Each label's class, or -1."""
        exact = {label: index for index, label in enumerate(self.labels)}
        loose = {label_key(label): index for label, index in exact.items()}
        return [exact.get(label, loose.get(label_key(label), -1)) for label in labels]

    def codes(self, values: pl.Series, distinct: pl.Series, labels: list[str]) -> Array:
        """Class indices for a column without gaps, whose `distinct` values are spelled `labels`."""
        indices = self.index_of(labels)
        if -1 in indices:
            raise ValueError(
                f"the target {self.name!r} has the label {labels[indices.index(-1)]!r:.60}, which"
                f" is not among the classes seen in training: {listed(self.labels)}"
            )
        if values.is_empty():
            return np.empty(0, np.int64)
        return values.replace_strict(distinct, indices, return_dtype=pl.Int64).to_numpy()

    def numbers(self, values: pl.Series) -> Array:
        if not (values.dtype.is_numeric() or values.dtype == pl.Boolean):
            raise ValueError(
                f"the target {self.name!r} holds values such as {str(values[0])!r:.60}, but"
                " regression needs numbers; choose another --target, or --task classification"
            )
        return values.cast(pl.Float64).to_numpy()


def learn_target(values: pl.Series, task: str | None, table: Table | None = None) -> Target:
    """`table` is where the values came from, if they have a spelling."""
    if not values.count():
        raise ValueError(f"the target {values.name!r} is empty in every row")
    if task is None and values.dtype.is_temporal():
        raise ValueError(
            f"the target {values.name!r} holds dates or times; turn them into numbers, such as days"
        )
    if (task or likely_task(values)) == "regression":
        if values.min() == values.max():
            raise _constant(values.name, values.min())
        return Target(values.name)
    classes = values.n_unique()
    if task is None and classes > max(_FEW_CLASSES, values.count() // 2):
        raise ValueError(
            f"the target {values.name!r} has {classes:,} different values in {values.count():,}"
            " rows, too many to be classes; choose another --target, or name it in --numeric"
        )
    return Target.of_classes(*(distinct_labels(table) if table else plain_labels(values)))


def plain_labels(values: pl.Series) -> tuple[pl.Series, list[str]]:
    """The distinct values of an array, and each as text."""
    distinct = values.unique().sort()
    return distinct, [str(value) for value in distinct]
