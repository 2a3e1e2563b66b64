"""Split by the user's groups and times, or choose them from a table; and say what was chosen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from downslope._checks import Array, InputError
from downslope.data.columns.cells import Coded
from downslope.data.columns.typed import TypedColumns, as_numbers, filled
from downslope.data.columns.values import as_object
from downslope.data.images.encoding import Images
from downslope.data.names import name_key, resolve_column
from downslope.evaluation.splitting.dependence import Dependence
from downslope.evaluation.splitting.folds import SplitKeys, Splitter
from downslope.evaluation.splitting.keys import moments
from downslope.evaluation.splitting.near_copies import near_copies
from downslope.evaluation.splitting.repeats import copies
from downslope.report.run import SplitSummary
from downslope.workflow.batches import Batch


@dataclass(frozen=True)
class SplitRule:
    """The columns by which a table is split. With neither, the split is random."""

    time: str | None = None
    group: str | None = None
    detected: bool = False  # whether the time came from the data, and not from the user
    also_unseen: str | None = None  # groups whose score stands beside the headline's

    @classmethod
    def asked(cls, X: Any, group: str | None, time: str | None) -> "SplitRule":
        """With both, later rows give the headline, since a panel's groups all span the time."""
        if (group or time) and not isinstance(X, TypedColumns):
            raise InputError("`group` and `time` name columns of a table, but these are arrays")
        group, time = (name and resolve_column(name, list(X.values)) for name in (group, time))
        for name in filter(None, (group, time)):
            if name == X.schema.target:
                raise InputError(f"{name!r} is the target, so it cannot split the rows too")
            if not filled(X.values[name]).any():
                raise InputError(f"{name!r} is empty in every row, so it cannot split them")
        if time:
            moments(f"`time` names {time!r}, which", X.values[time])
        return cls(time, also_unseen=group) if time else cls(group=group)

    def completed(self, X: TypedColumns, y: Array, by_class: bool) -> "SplitRule":
        """With what the data decide, where the user has not."""
        if self.group:
            return self
        dependence = Dependence(X.features().values, X.schema.kinds, y, by_class)
        rule = replace(self, also_unseen=self.also_unseen or dependence.groups())
        if not self.time and (time := dependence.time()):
            return replace(rule, time=time, detected=True)
        return rule

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.time, self.group, self.also_unseen) if name]

    def inputs(self, X: TypedColumns, dropped: Sequence[str]) -> TypedColumns:
        """The features, and the rule's columns, of which the `dropped` become identifiers.

        So does a group's name, since new groups have other names.
        """
        schema = X.schema
        for name in self.columns:
            is_input = name != self.group and name_key(name) not in map(name_key, dropped)
            if not is_input and len(schema.features) > 1 and name not in schema.identifiers:
                schema = replace(schema, identifiers=(*schema.identifiers, name))
        schema = schema.without({str(schema.target), *schema.identifiers} - {*self.columns})
        return replace(X, schema=schema, values={name: X.values[name] for name in schema.kinds})

    def keys(self, X: Any, y: Array | None = None) -> SplitKeys:
        """Given the targets, a random split looks for copies."""
        if self.time:
            return SplitKeys(time=moments(self.time, X.values[self.time]))
        if self.group:
            return SplitKeys(groups=X.values[self.group])
        if y is None:
            return SplitKeys()
        if isinstance(X, Images) and X.features is not None:
            return SplitKeys(copies=near_copies(X.features, y))
        return SplitKeys(copies=copies(X.pixels() if isinstance(X, Images) else X, y))

    def fit_arguments(self, X: Any) -> dict[str, Array]:
        """The same split for the validation inside an estimator's `fit`."""
        groups, time, _ = self.keys(X)
        if isinstance(groups, Coded):
            groups = groups.spread(groups.distinct, None, object)
        return {k: v for k, v in (("groups", groups), ("time", time)) if v is not None}

    def stream_arguments(self) -> dict[str, Callable[[Any], Array]]:
        """And inside `fit_stream`."""
        key = "time" if self.time else "groups"
        return {key: lambda X: self.fit_arguments(X)[key]} if self.time or self.group else {}

    def described(self, held: Any, keys: SplitKeys) -> SplitSummary:
        """`held` is the X of the held-out rows, and `keys` are those of the table or its sample."""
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
        if keys.copies is not None:
            why = "some rows are repeated, and their copies stay on the same side"
            if isinstance(held, Images) and held.features is not None:
                why = "pictures that are nearly alike stay on the same side"
        if self.also_unseen:
            why = f"each {self.also_unseen!r} is on both sides, so new ones are scored apart"
        return SplitSummary("random", None, f"random rows: {why}")


def splitter_of(rows: Batch, keys: SplitKeys, seed: int) -> Splitter:
    labels = rows.y.values if rows.y.target.labels else None
    return Splitter(np.ones(len(rows), bool), labels, keys, seed)


def held_out(rows: Batch, keys: SplitKeys, fraction: float, seed: int) -> Array:
    """A mask of about `fraction` of the rows, to score on."""
    splitter, held = splitter_of(rows, keys, seed), np.zeros(len(rows), bool)
    held[splitter.stretch(0, int(fraction * len(rows) + 1e-9)).held] = True
    if not held.any():
        units = "groups" if keys.groups is not None else "rows" if keys.time is None else "moments"
        raise InputError(
            f"{len(rows) if units == 'rows' else splitter.n_units} {units} are too few to hold any"
            " out; give `test` data, or `test_fraction` 0 to score on the training rows"
        )
    return held
