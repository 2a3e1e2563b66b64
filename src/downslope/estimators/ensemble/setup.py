"""From the user's rows to a model and the `Dataset` that it trains on, for every way of fitting."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from downslope._checks import Array, InputError, real_array
from downslope.data.columns.typed import TypedColumns
from downslope.data.encoding import Encoder, Indicators
from downslope.data.notes import Notes
from downslope.data.outliers import OUTLIER_NOTE, usual_range
from downslope.data.targets import Target, TargetValues
from downslope.estimators.defaults import scaling
from downslope.estimators.model import Model
from downslope.estimators.outputs import OutputTransform, link_for, network_output
from downslope.estimators.settings import EstimatorSettings
from downslope.losses.domains import NON_NEGATIVE
from downslope.losses.inputs import sample_weights
from downslope.network.rows import Rows, row_major
from downslope.network.stepper import AnyLoss
from downslope.network.training.datasets import Dataset


class Examples(NamedTuple):
    """Encoded rows, before any scaling, with the target's values and the user's weights."""

    rows: Rows
    y: Array
    weights: Array | None
    row_numbers: Array  # for messages

    @property
    def weighted_y(self) -> Array:
        """The values of the rows that have any weight."""
        return self.y if self.weights is None else self.y[self.weights > 0]

    def within(self, extremes: Array | None, notes: Notes | None = None) -> "Examples":
        """Rows whose target lies outside `extremes` lose their weight."""
        if extremes is None:
            return self
        columns = self.y.reshape(len(self.y), -1)
        usual = columns.clip(*extremes)  # Even with no weight, an outlier might overflow.
        if not (outside := usual != columns).any():
            return self
        weights = np.ones(len(usual)) if self.weights is None else self.weights
        outside &= weights[:, None] > 0
        if notes and outside.any():
            example = f"{columns[outside][0]:.10g}"
            notes.rows(OUTLIER_NOTE, self.row_numbers[outside.any(axis=1)], example)
        return self._replace(y=usual.reshape(self.y.shape), weights=weights * ~outside.any(axis=1))


class Setup:
    """One call that trains a new model, or a copy of `earlier`. `learn` makes that `model`."""

    def __init__(
        self,
        settings: EstimatorSettings,
        encoder: Encoder,
        target: Target,
        width: int,
        earlier: Model | None,
    ) -> None:
        self.settings, self.encoder, self.target, self.earlier = settings, encoder, target, earlier
        self._width = width  # of a row of y
        if earlier is not None:
            _require_same_meaning(earlier, settings.loss)
        elif len(target.classes) == 1:
            raise InputError(
                f"y has only 1 class, {target.labels[0]}; a classifier needs two or more"
            )

    def examples(self, X: object, y: TargetValues, sample_weight: object = None) -> Examples:
        typed = self.encoder.typed(X)
        rows = row_major(Rows(*self.encoder.transform(typed, self.settings.parameters["threads"])))
        y.require_rows(count := len(rows.numbers))
        weights = None if sample_weight is None else sample_weights(sample_weight, [(count,)])[0]
        numbers = typed.row_numbers if isinstance(typed, TypedColumns) else np.arange(count)
        values = y.coded_for(self.target)
        if values[0].size != self._width:
            raise InputError(
                f"y has {values[0].size} columns, but the model has {self._width} outputs"
            )
        return Examples(rows, values, weights, numbers)

    def learn(self, parts: Sequence[Examples], seed: int, *, pools_classes: bool = False) -> Model:
        """Learn the target and its scale from all these rows. Each part is a random sample of them.

        With `pools_classes`, "balanced" class weights count the model's earlier rows too.
        """
        target, totals = _having_seen(self.target, parts)
        if self.earlier is None:
            first = parts[0].within(target.extremes)
            self.model = _new_model(self.encoder, target, first, self.settings.loss, seed)
        else:  # Its intervals were for the errors that it made before.
            outputs = replace(self.earlier.outputs, target=target)
            self.model = replace(self.earlier, outputs=outputs, intervals=None)
        if pools_classes and target.baseline is not None:
            totals = target.baseline
        self._by_class = _class_weights(
            self.settings.parameters.get("class_weight"), target, totals
        )
        return self.model

    def dataset(self, examples: Examples) -> Dataset:
        """Some of those rows as the networks take them: scaled and weighted."""
        return self._scaled(examples.within(self.model.target.extremes))

    def held_dataset(self, examples: Examples) -> Dataset:
        """Other rows likewise, which may reach further without being outliers."""
        extremes, notes = _extremes(self.model.target, [examples]), Notes()
        examples = examples.within(extremes, notes)
        notes.warn()
        return self._scaled(examples)

    def _scaled(self, examples: Examples) -> Dataset:
        rows, y, weights, _ = examples
        if self._by_class is not None:
            by_row = self._by_class[y] if y.ndim == 1 else y @ self._by_class
            weights = by_row if weights is None else by_row * weights
        coded = self.model.outputs.encode(y, self.settings.loss)
        return Dataset(self.model.scaled(rows), coded, weights)


def _extremes(target: Target, parts: Iterable[Examples]) -> Array | None:
    if target.kind != "regression":
        return None
    return usual_range((part.weighted_y for part in parts), target.extremes)


def _having_seen(target: Target, parts: Sequence[Examples]) -> tuple[Target, Array]:
    """The target after these rows, and their own totals. A warning names any outliers."""
    target, totals, notes = replace(target, extremes=_extremes(target, parts)), [], Notes()
    for part in parts:
        _, y, weights, _ = part.within(target.extremes, notes)
        target = target.having_seen(y, weights)
        totals.append(target.totals(y, weights))
    notes.warn()
    return target, np.sum(totals, axis=0)


def _new_model(
    encoder: Encoder, target: Target, examples: Examples, loss: AnyLoss, seed: int
) -> Model:
    rows, y, weights, _ = examples
    scale = None
    if encoder.layout == "sparse" and rows.sparse:
        scale = scaling.sparse_scale(scaling.likely_maxima(Indicators(*rows.sparse)))
    weights = weights if weights is not None and weights.any() else None
    return Model(encoder, OutputTransform.learn(target, y, weights, loss), [], scale, seed)


def _require_same_meaning(model: Model, loss: AnyLoss) -> None:
    kind = model.target.kind
    if (
        link_for(kind, loss) != model.outputs.link
        or network_output(kind, loss) != model.members[0].network.output
        or not model.outputs.scale_suits(loss)
    ):
        raise InputError(
            f"the loss cannot change to {getattr(loss, '__name__', loss)} while training on, since"
            " it gives the networks' outputs another meaning; fit afresh, with warm_start=False"
        )


def _class_weights(class_weight: Any, target: Target, totals: Array) -> Array | None:
    """One weight for each class, from a dict by label or "balanced" for classes of these totals."""
    if class_weight is None:
        return None
    if target.kind == "multilabel":
        raise InputError(
            "class_weight needs one class in a row; use sample_weight for multi-label y"
        )
    if isinstance(class_weight, Mapping):
        known = target.classes.tolist()
        if (unknown := class_weight.keys() - known) and not set(known) <= class_weight.keys():
            raise InputError(
                f"class_weight names {unknown.pop()!r}, which is not among the classes {known[:20]}"
            )
        by_class = real_array([class_weight.get(label, 1) for label in known], "class_weight")
        NON_NEGATIVE.require(by_class, "class_weight")
        return by_class.astype(np.float64)
    if not (isinstance(class_weight, str) and class_weight == "balanced"):
        raise InputError(f'class_weight must be "balanced", a dict or None, not {class_weight!r}')
    shares = totals / (totals.sum() or 1)
    balanced: Array = 1 / np.where(shares > 0, len(shares) * shares, 1)
    return balanced
