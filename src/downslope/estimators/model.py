"""A fitted model: all that is needed to predict, and to train on."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from downslope._checks import Array, InputError, one_of
from downslope.data.encoding import Encoded, Encoder
from downslope.data.images.encoding import ImageEncoder
from downslope.estimators.member import Member
from downslope.estimators.running import RunningStatistics
from downslope.estimators.targets import TargetTransform
from downslope.evaluation.explaining.background import rows_from_tree, rows_to_tree
from downslope.evaluation.explaining.explainer import Explainer
from downslope.evaluation.explaining.explanation import Explanation
from downslope.evaluation.intervals import MOST_OUTPUTS, Intervals
from downslope.network.rows import Rows
from downslope.network.stacks import Stacks
from downslope.storage import write_tree

_BLOCK_OUTPUTS = 1 << 20  # so that the sum over the networks stays in the cache


@dataclass(eq=False)
class Model:
    """It needs no scikit-learn, so a program that only predicts starts quickly."""

    encoder: Encoder
    targets: TargetTransform
    members: list[Member]
    sparse_scale: Array | None  # for each column of a sparse X
    split_seed: int  # a warm start must hold out the same rows
    loss_curve: list[float] = field(default_factory=list)  # the first network's, over all fits
    validation_curve: list[float] = field(default_factory=list)
    running: RunningStatistics = field(default_factory=RunningStatistics)
    parameters: dict[str, Any] = field(default_factory=dict)  # of the estimator that saved it
    background: Rows | None = None  # made-up rows, against which `explain` compares
    intervals: Intervals | None = None
    stacks: Stacks = field(default_factory=Stacks)  # of the networks that a file held

    @property
    def task(self) -> str:
        """One of "classes", "soft" (class probabilities), "multilabel" and "regression"."""
        return self.targets.task

    @property
    def classes(self) -> Array:
        """The labels, in the order of the outputs. A regression has none."""
        return self.targets.classes

    @property
    def n_outputs(self) -> int:
        return self.targets.n_outputs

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

    def rows(self, X: object) -> Rows:
        """`X`, encoded. Every method takes the result in its place, so that this is done once."""
        return X if isinstance(X, Rows) else self.scaled(self.encoder.transform(X))

    def scaled(self, encoded: Encoded) -> Rows:
        numbers, sparse = encoded
        if not len(numbers):
            raise InputError("X is empty: it has 0 sample(s) while a minimum of 1 is required")
        if sparse is not None and self.sparse_scale is not None:
            sparse = sparse._replace(values=sparse.values * self.sparse_scale[sparse.indices])
        return Rows(numbers, sparse)

    def logits(self, X: object, threads: int | None = None) -> Array:
        """The weighted mean of the networks' outputs."""
        rows, step = self.rows(X), max(1, _BLOCK_OUTPUTS // self.targets.n_outputs)
        if rows.used <= step:
            return self.mean_logits(rows, threads)
        outputs = np.empty((rows.used, self.targets.n_outputs), np.float32)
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
        return self.targets.predictions(self.logits(X, threads))

    def predict_proba(self, X: object, threads: int | None = None) -> Array:
        return self.targets.values(self.logits(X, threads))

    def predict_interval(
        self, X: object, coverage: float, threads: int | None = None, predicted: Array | None = None
    ) -> tuple[Array, Array]:
        """Give what was `predicted` for these rows, if it is at hand."""
        if not isinstance(coverage, Real) or not 0 < coverage < 1:
            raise InputError(f"coverage must lie between 0 and 1, such as 0.9, not {coverage!r}")
        if self.task != "regression":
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
        rows, explainer, against = self.rows(X), self._explainer(threads), self.background
        if background is not None:
            against = explainer.given_background(self.rows(background))
        one_class = self.task in ("classes", "soft")
        known = self.classes.tolist() if one_class else list(range(self.n_outputs))
        chosen = None
        if output is not None:
            one_of(output, "output", known)
            chosen = np.full(rows.used, known.index(output))
        elif one_class:
            likeliest = self.mean_logits(rows, threads).argmax(axis=1)
            chosen = np.ones_like(likeliest) if len(known) == 2 else likeliest
        found = explainer.explain(rows, against, chosen)
        return replace(found, classes=self.classes[chosen]) if one_class else found

    def background_from(self, rows: Rows, threads: int | None) -> Rows | None:
        return self._explainer(threads).background(rows)

    def _explainer(self, threads: int | None) -> Explainer:
        return Explainer(
            self.encoder,
            lambda rows: self.targets.values(self.mean_logits(rows, threads)),
            self.image_shape,
            [member.network for member in self.members],
            self.shares,
            self.targets.values,
            threads,
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        write_tree(path, {"kind": "model", "model": self.to_tree()})

    def to_tree(self) -> dict[str, Any]:
        return {
            "encoder": self.encoder.to_dict(),
            "sparse_scale": self.sparse_scale,
            "targets": self.targets.to_tree(),
            "members": [member.to_tree() for member in self.members],
            "split_seed": self.split_seed,
            "loss_curve": np.array(self.loss_curve),
            "validation_curve": np.array(self.validation_curve),
            "running": self.running.to_tree(),
            "parameters": self.parameters,
            "background": self.background and rows_to_tree(self.background),
            "intervals": self.intervals and self.intervals.to_tree(),
        }

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> "Model":
        kind = ImageEncoder if "pixels" in tree["encoder"] else Encoder
        model = cls(
            encoder=kind.from_dict(tree["encoder"]),
            sparse_scale=tree["sparse_scale"],
            targets=TargetTransform.from_tree(tree["targets"]),
            members=[Member.from_tree(member) for member in tree["members"]],
            split_seed=tree["split_seed"],
            loss_curve=tree["loss_curve"].tolist(),
            validation_curve=tree["validation_curve"].tolist(),
            running=RunningStatistics.from_tree(tree["running"]),
            parameters=tree["parameters"],
            background=tree["background"] and rows_from_tree(tree["background"]),
            intervals=tree["intervals"] and Intervals.from_tree(tree["intervals"]),
        )
        model._require_parts_to_fit()
        networks = [member.network for member in model.members]
        model.stacks = Stacks(networks, model.shares, model.encoder.indicator_width)
        return model

    def _require_parts_to_fit(self) -> None:
        """A checksum does not prove that a file is ours, so try each network's sizes on a row."""
        sparse = np.zeros(2, np.int64), np.empty(0), np.empty(0), self.encoder.indicator_width
        row = Rows(np.broadcast_to(0.0, (1, self.encoder.number_width)), sparse)
        for member in self.members:
            member.network.rows(row, "its encoder")
            member.network.rows(self.background or row, "its background")
        if not all(0 < member.weight < np.inf for member in self.members):
            raise InputError("its networks' weights in the average are not all positive")
        if {member.network.n_outputs for member in self.members} != {self.n_outputs}:
            raise InputError("its networks do not fit its targets")
