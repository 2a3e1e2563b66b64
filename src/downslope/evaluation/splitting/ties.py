"""Read the user's groups and times, or choose them from a table; and say what was chosen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from downslope._checks import Array, InputError
from downslope.data.columns.cells import Coded
from downslope.data.columns.typed import TypedColumns, as_numbers, filled
from downslope.data.columns.values import as_object
from downslope.data.names import resolve_column
from downslope.evaluation.splitting.dependence import Dependence
from downslope.evaluation.splitting.folds import Fold, SplitKeys, Splitter
from downslope.evaluation.splitting.keys import moments
from downslope.evaluation.splitting.repeats import copies


@dataclass(frozen=True)
class SplitRule:
    """The columns by which a table is split. With neither, the split is random."""

    time: str | None = None
    group: str | None = None
    detected: bool = False  # whether the time came from the data, and not from the user
    also_unseen: str | None = None  # groups whose score stands beside the headline's
    dropped: tuple[str, ...] = ()  # columns that were read only to split by

    @classmethod
    def asked(
        cls, X: Any, group: str | None, time: str | None, dropped: Sequence[str] = ()
    ) -> "SplitRule":
        """With both, later rows give the headline, since a panel's groups all span the time."""
        if group is None and time is None:
            return cls()
        if not isinstance(X, TypedColumns):
            raise InputError("`group` and `time` name columns of a table, but these are arrays")
        group, time = (name and resolve_column(name, list(X.values)) for name in (group, time))
        if X.schema.target in {group, time} - {None}:
            raise InputError(f"{X.schema.target!r} is the target, so it cannot split the rows too")
        for name in filter(None, (group, time)):
            if not filled(X.values[name]).any():
                raise InputError(f"{name!r} is empty in every row, so it cannot split them")
        if time:
            moments(f"`time` names {time!r}, which", X.values[time])
        rule = cls(time, also_unseen=group) if time else cls(group=group)
        return replace(rule, dropped=tuple(resolve_column(name, rule.columns) for name in dropped))

    def completed(self, X: Any, y: Array, by_class: bool) -> "SplitRule":
        """With what the data decide, where the user has not."""
        if self.group or not isinstance(X, TypedColumns):
            return self
        dependence = Dependence(X.features().values, X.schema.kinds, y, by_class)
        rule = replace(self, also_unseen=self.also_unseen or dependence.groups())
        if not self.time and (time := dependence.time()):
            return replace(rule, time=time, detected=True)
        return rule

    def inputs(self, X: TypedColumns) -> TypedColumns:
        """The features, and the rule's columns. A group's name is no input: new ones differ."""
        schema = X.schema
        for name in (*self.dropped, self.group):
            if name and len(schema.features) > 1 and name not in schema.identifiers:
                schema = replace(schema, identifiers=(*schema.identifiers, name))
        names = [*(field.name for field in schema.features), *self.columns]
        return replace(X, schema=schema, values={name: X.values[name] for name in names})

    @property
    def kind(self) -> str:
        return "time" if self.time else "group" if self.group else "random"

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.time, self.group, self.also_unseen) if name]

    def ties(self, X: Any, y: Array | None = None) -> SplitKeys:
        """Given the targets, a random split looks for copies."""
        if self.time:
            return SplitKeys(time=moments(self.time, X.values[self.time]))
        if self.group:
            return SplitKeys(groups=X.values[self.group])
        return SplitKeys(copies=None if y is None else copies(X, y))

    def fit_arguments(self, X: Any) -> dict[str, Array]:
        """The same split for the validation inside an estimator's `fit`."""
        groups, time, _ = self.ties(X)
        if isinstance(groups, Coded):
            groups = groups.spread(groups.distinct, None, object)
        return {k: v for k, v in (("groups", groups), ("time", time)) if v is not None}

    def stream_arguments(self) -> dict[str, Callable[[Any], Array]]:
        """And inside `fit_stream`."""
        key = {"time": "time", "group": "groups"}.get(self.kind)
        return {key: lambda X: self.fit_arguments(X)[key]} if key else {}

    def described(self, held: Any, ties: SplitKeys) -> "SplitSummary":
        """`held` is the X of the held-out rows, and `ties` those of the table or its sample."""
        if self.time:
            earliest = np.nanmin(held.values[self.time]).item()
            start = as_object(held.schema.kinds[self.time], earliest)
            start = f"{start:.10g}" if isinstance(start, float) else str(start)
            why = "neighbours in time give the target away" if self.detected else "as asked"
            text = f"the latest rows by {self.time!r}, from {start.removesuffix(' 00:00:00')}"
            return SplitSummary("time", self.time, f"{text}: {why}")
        if self.group:
            column = held.values[self.group]
            count = len(np.unique(as_numbers(column)[filled(column)]))
            text = f"whole groups by {self.group!r}, {count:,} of them: as asked"
            return SplitSummary("group", self.group, text)
        why = "no column ties rows together in time or in groups"
        if ties.copies is not None:
            why = "some rows are repeated, and their copies stay on the same side"
        if self.also_unseen:
            why = f"each {self.also_unseen!r} is on both sides, so new ones are scored apart"
        return SplitSummary("random", None, f"random rows: {why}")


@dataclass(frozen=True)
class SplitSummary:
    kind: str  # "random", "time", "group", "given" (the user's own test rows) or "none"
    column: str | None
    text: str

    @property
    def kind_of_rows(self) -> str:
        return {"time": "later", "none": "training"}.get(self.kind, "held-out")


def folds_of(y: Array, by_class: bool, ties: SplitKeys, seed: int) -> Splitter:
    return Splitter(np.ones(len(y), bool), y if by_class else None, ties, seed)


def held_out(y: Array, by_class: bool, ties: SplitKeys, fraction: float, seed: int) -> Fold:
    """Hold out about `fraction` of the rows to score on."""
    folds = folds_of(y, by_class, ties, seed)
    fold = folds.stretch(0, int(fraction * len(y) + 1e-9))
    if not len(fold.held):
        units = "groups" if ties.groups is not None else "rows" if ties.time is None else "moments"
        raise InputError(
            f"{len(y) if units == 'rows' else folds.n_units} {units} are too few to hold any out;"
            " give `test` FILE, or `test_fraction` 0 to score on the training rows"
        )
    return fold
