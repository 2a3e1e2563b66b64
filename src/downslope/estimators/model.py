"""A fitted model: all that is needed to predict, and to train on."""

import os
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from downslope._checks import Array, InputError, one_of
from downslope.backbones.encoding import PretrainedEncoder
from downslope.data.encoding import Encoded, Encoder, Indicators
from downslope.data.images.encoding import ImageEncoder
from downslope.data.targets import Target
from downslope.estimators.member import Member
from downslope.estimators.outputs import OutputTransform
from downslope.estimators.running import RunningStatistics
from downslope.evaluation.explaining.explainer import Explainer
from downslope.evaluation.explaining.explanation import Explanation
from downslope.evaluation.intervals import MOST_OUTPUTS, Intervals
from downslope.network.rows import Rows
from downslope.network.stacks import Stacks
from downslope.storage import to_tree, write_tree

_BLOCK_OUTPUTS = 1 << 20  # so that the sum over the networks stays in the cache


@dataclass(eq=False)
class Model:
    """It needs no scikit-learn, so a program that only predicts starts quickly."""

    encoder: Encoder | ImageEncoder | PretrainedEncoder
    outputs: OutputTransform
    members: list[Member]
    sparse_scale: Array | None  # for each column of a sparse X
    split_seed: int  # a warm start must hold out the same rows
    loss_curve: list[float] = field(default_factory=list)  # the first network's, over all fits
    validation_curve: list[float] = field(default_factory=list)
    running: RunningStatistics = field(default_factory=RunningStatistics)
    parameters: dict[str, Any] = field(default_factory=dict)  # of the estimator that saved it
    background: Encoded | None = None  # made-up rows, against which `explain` compares
    intervals: Intervals | None = None
    stacks: Stacks = field(default_factory=Stacks, init=False)  # of the networks that a file held

    @property
    def target(self) -> Target:
        return self.outputs.target

    @property
    def classes(self) -> Array:
        """The labels, in the order of the outputs. A regression has none."""
        return self.target.classes

    @property
    def n_outputs(self) -> int:
        return self.outputs.n_outputs

    @property
    def shares(self) -> list[float]:
        """Each network's share in the average."""
        total = sum(member.weight for member in self.members)
        return [member.weight / total for member in self.members]

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        if isinstance(self.encoder, ImageEncoder):
            return self.encoder.pixels.shape
        return None

    @property
    def backbone(self) -> str | None:
        return self.encoder.backbone.name if isinstance(self.encoder, PretrainedEncoder) else None

    def rows(self, X: object, threads: int | None = None) -> Rows:
        """`X`, encoded. Methods take the result in its place, so that this is done once.

        Only `explain` needs the images themselves, if there is a backbone.
        """
        return X if isinstance(X, Rows) else self.scaled(Rows(*self.encoder.transform(X, threads)))

    def scaled(self, rows: Rows) -> Rows:
        """Encoded rows as the networks take them."""
        if not len(rows.numbers):
            raise InputError("X is empty: it has 0 sample(s) while a minimum of 1 is required")
        if rows.sparse is None or self.sparse_scale is None:
            return rows
        starts, columns, values, width = rows.sparse
        return rows._replace(sparse=(starts, columns, values * self.sparse_scale[columns], width))

    def logits(self, X: object, threads: int | None = None) -> Array:
        """The weighted mean of the networks' outputs."""
        rows, step = self.rows(X, threads), max(1, _BLOCK_OUTPUTS // self.outputs.n_outputs)
        if rows.used <= step:
            return self.mean_logits(rows, threads)
        outputs = np.empty((rows.used, self.outputs.n_outputs), np.float32)
        for start in range(0, rows.used, step):
            block = rows._replace(subset=rows.indices(start, start + step))
            outputs[start : start + step] = self.mean_logits(block, threads)
        return outputs

    def mean_logits(self, rows: Rows, threads: int | None) -> Array:
        networks = [member.network for member in self.members]
        if (mean := self.stacks.mean_logits(networks, rows)) is not None:
            return mean
        first, *others = self.members
        total = first.network.logits(rows, threads)
        if others:
            total *= first.weight
            for member in others:
                total += member.weight * member.network.logits(rows, threads)
            total /= sum(member.weight for member in self.members)
        return total

    def predict(self, X: object, threads: int | None = None) -> Array:
        return self.outputs.predictions(self.logits(X, threads))

    def predict_proba(self, X: object, threads: int | None = None) -> Array:
        return self.outputs.values(self.logits(X, threads))

    def predict_interval(
        self, X: object, coverage: float, threads: int | None = None, predicted: Array | None = None
    ) -> tuple[Array, Array]:
        """Give what was `predicted` for these rows, if it is at hand."""
        if not isinstance(coverage, Real) or not 0 < coverage < 1:
            raise InputError(f"coverage must lie between 0 and 1, such as 0.9, not {coverage!r}")
        if self.target.kind != "regression":
            raise InputError(
                "intervals are for numbers; this model gives classes their probabilities"
            )
        if self.intervals is None:
            raise InputError(
                "this model has no intervals. They need a fit with early stopping, some 40 rows"
                f" and at most {MOST_OUTPUTS} outputs; partial_fit and earlier releases keep none"
            )
        rows = self.rows(X)
        predicted = self.predict(rows, threads) if predicted is None else predicted
        return self.intervals.bounds(rows, predicted, float(coverage), threads)

    def explain(
        self, X: object, output: Any = None, background: object = None, threads: int | None = None
    ) -> Explanation:
        grids = None
        if isinstance(self.encoder, PretrainedEncoder):
            X = self.encoder.typed(X)
            grids = self.encoder.each_by_place(X, threads)
        rows, explainer = self.rows(X, threads), self._explainer(threads)
        against = Rows(*self.background) if self.background else None
        if background is not None:
            against = explainer.given_background(self.rows(background, threads))
        one_class = self.target.kind in ("classes", "soft")
        known = self.classes.tolist() if one_class else list(range(self.n_outputs))
        chosen = None
        if output is not None:
            one_of(output, "output", known)
            chosen = np.full(rows.used, known.index(output))
        elif one_class:
            likeliest = self.mean_logits(rows, threads).argmax(axis=1)
            chosen = np.ones_like(likeliest) if len(known) == 2 else likeliest
        found = explainer.explain(rows, against, chosen, grids)
        return replace(found, classes=self.classes[chosen]) if one_class else found

    def background_from(self, rows: Rows, threads: int | None) -> Encoded | None:
        if (found := self._explainer(threads).background(rows)) is None:
            return None
        return Encoded(found.numbers, found.sparse and Indicators(*found.sparse))

    def _explainer(self, threads: int | None) -> Explainer:
        return Explainer(
            self.encoder,
            lambda rows: self.outputs.values(self.mean_logits(rows, threads)),
            self.image_shape,
            [member.network for member in self.members],
            self.shares,
            self.outputs.values,
            threads,
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        write_tree(path, {"kind": "model", "model": to_tree(self)})
