"""scikit-learn's interface, shared by every estimator. A subclass adds only its defaults."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from downslope._checks import Array, InputError, InputTypeError, whole_number
from downslope.data.encoding import Encoder
from downslope.estimators.defaults.recipe import Defaults, Plan
from downslope.estimators.ensemble.fit import EnsembleBuilder
from downslope.estimators.ensemble.folds import FoldSource
from downslope.estimators.ensemble.increments import train_once
from downslope.estimators.ensemble.streams import OfRows, split_stream
from downslope.estimators.labels import Labels
from downslope.estimators.model import Model
from downslope.estimators.settings import (
    EstimatorSettings,
    parameters_from_tree,
    parameters_to_tree,
)
from downslope.evaluation.explaining.explanation import Explanation
from downslope.network import History
from downslope.network.network import Seed
from downslope.network.stepper import AnyLoss
from downslope.network.training.datasets import Dataset
from downslope.storage import scratch_folder

Auto: TypeAlias = Literal["auto"]


@dataclass(eq=False, repr=False, kw_only=True)
class NetworkEstimator(BaseEstimator):  # type: ignore[misc]
    """The parameters of training, and the methods that do not depend on the task."""

    loss: str | AnyLoss = "auto"
    effort: float = 1.0
    solver: Literal["auto", "adam", "sgd", "muon", "rmsprop", "adagrad"] = "auto"
    learning_rate_init: float | Auto = "auto"
    learning_rate: Literal["auto", "cycle", "constant"] = "auto"
    batch_size: int | Auto = "auto"
    max_iter: int | Auto = "auto"
    momentum: float = 0.9
    beta_1: float = 0.9
    beta_2: float | Auto = "auto"
    weight_decay: float | Auto = "auto"
    dropout: float | Auto = "auto"
    sparsity: float | Auto = "auto"
    weight_averaging: float | Auto = "auto"
    n_networks: int | Auto = "auto"
    early_stopping: bool = True
    validation_fraction: float | Auto = "auto"
    n_iter_no_change: int | Auto | None = "auto"
    scoring: str | Callable[..., float] | None = "loss"
    gradient: Literal["backprop", "numerical"] = "backprop"
    warm_start: bool = False
    callback: Callable[[History], bool | None] | None = None
    checkpoint: str | os.PathLike[str] | None = None
    verbose: bool = False
    threads: int | None = None
    n_jobs: int | None = None
    random_state: Seed = None

    def _labels(self, y: object, classes: ArrayLike | None = None) -> Labels:
        raise NotImplementedError

    def _parameters(self) -> dict[str, Any]:
        return {parameter.name: getattr(self, parameter.name) for parameter in fields(self)}

    def _new_encoder(self, X: object) -> Encoder:
        return Encoder.fit(X)

    def _defaults(self, dataset: Dataset, model: Model, seed: int) -> Defaults:
        raise NotImplementedError

    def _builder(self, X: object, labels: Labels, sample_weight: object) -> EnsembleBuilder:
        parameters = self._parameters()
        return EnsembleBuilder(
            EstimatorSettings(parameters, labels.task),
            X,
            labels,
            sample_weight,
            earlier=vars(self).get("model_") if self.warm_start else None,
            new_encoder=self._new_encoder,
            defaults=self._defaults,
            as_estimator=functools.partial(self.from_model, parameters=parameters),
        )

    def fit(
        self,
        X: object,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        time: ArrayLike | None = None,
        X_val: object = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
    ) -> Self:
        """Train on an array, sparse matrix or data frame.

        Rows with the same one of `groups` are held out together, and those with the latest `time`
        first. `X_val` and `y_val` replace the rows that would be held out. After Ctrl-C the
        estimator is fitted with the best weights so far, and the KeyboardInterrupt goes on.
        """
        if (X_val is None) != (y_val is None):
            raise InputError("X_val and y_val must be given together")
        if X_val is None and sample_weight_val is not None:
            raise InputError("sample_weight_val needs X_val and y_val")
        if X_val is not None and not (groups is None and time is None):
            raise InputError("groups and time choose the rows to hold out, so cannot go with X_val")
        builder = self._builder(X, self._labels(y), sample_weight)
        plan = builder.plan()
        if X_val is None:
            split = builder.folds(plan.validation_fraction, groups, time)
        else:
            split = builder.own_validation(X_val, self._labels(y_val), sample_weight_val)
        return self._train(builder, plan, split)

    def fit_stream(
        self,
        batches: Iterable[tuple[Any, ...]],
        *,
        rows: int,
        sample: tuple[Any, ...],
        classes: ArrayLike | None = None,
        groups: OfRows | None = None,
        time: OfRows | None = None,
    ) -> Self:
        """Train on more rows than fit in memory, in whatever order they come.

        `batches` yields (X, y) or (X, y, sample_weight), about `rows` rows in all, and is read
        once, into shuffled files in the temporary folder. Rows with no weight count as 1. Encoding
        and scaling are learned from `sample`, an (X, y) drawn from all over the training rows. Name
        the `classes` if the sample may lack some. `groups` and `time` are as in `fit`, but are
        functions of a batch's X.
        """
        builder = self._builder(sample[0], self._labels(sample[1], classes), None)
        plan = builder.plan(whole_number(rows, "rows"))
        with scratch_folder() as folder:
            checked = self._checked_batches(batches)
            split = split_stream(
                builder,
                checked,
                rows,
                plan.validation_fraction,
                folder,
                sample_X=sample[0],
                groups=groups,
                time=time,
            )
            return self._train(builder, plan, lambda fold: split)

    def _checked_batches(
        self, batches: Iterable[tuple[Any, ...]]
    ) -> Iterator[tuple[object, Labels, object]]:
        for batch in batches:
            if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
                raise InputTypeError("each batch must be a pair (X, y), or (X, y, sample_weight)")
            if len(batch[1]):
                yield batch[0], self._labels(batch[1]), batch[2] if len(batch) == 3 else None

    def _train(self, builder: EnsembleBuilder, plan: Plan, split: FoldSource) -> Self:
        try:
            builder.train(plan, split)
        except KeyboardInterrupt:
            if builder.has_trained:
                self._adopt(builder.model)
            raise
        return self._adopt(builder.model)

    def _partial_fit(self, X: object, labels: Labels, sample_weight: ArrayLike | None) -> Self:
        model = train_once(
            EstimatorSettings(self._parameters(), labels.task),
            X,
            labels,
            sample_weight,
            earlier=vars(self).get("model_"),
            new_encoder=self._new_encoder,
            defaults=self._defaults,
        )
        return self._adopt(model)

    def _adopt(self, model: Model) -> Self:
        history = model.members[0].history
        self.model_, self.history_ = model, history
        self.networks_ = [member.network for member in model.members]
        self.n_features_in_, self.n_outputs_ = model.encoder.n_features, model.n_outputs
        self.n_iter_, self.best_epoch_ = (history.epochs, history.best_epoch) if history else (0, 0)
        self.validation_scores_ = history.validation_score if history else []
        self.loss_curve_, self.validation_loss_curve_ = model.loss_curve, model.validation_curve
        self.__dict__.pop("feature_names_in_", None)
        if model.encoder.names is not None:
            self.feature_names_in_ = np.array(model.encoder.names, dtype=object)
        if model.task != "regression":
            self.classes_ = model.classes
        return self

    def _fitted(self) -> Model:
        if "model_" not in vars(self):
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet; call fit first")
        return self.model_

    def predict(self, X: object) -> Array:
        """The prediction for each row. Frames are matched by column name."""
        return self._fitted().predict(X, self.threads)

    def explain(self, X: object, *, output: Any = None, background: object = None) -> Explanation:
        """Each column's contribution to each row's prediction, as Shapley values.

        A classifier explains the probability of the class `output`: by default the second of two
        classes, and of more, each row's predicted one. Of several numbers or labels, `output` picks
        one by position. `background` replaces the training rows as what a row is compared with.
        """
        return self._fitted().explain(X, output, background, self.threads)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, atomically, that `downslope.load` can predict and train on from."""
        replace(self._fitted(), parameters=parameters_to_tree(self._parameters())).save(path)

    def to_onnx(self, path: str | os.PathLike[str], *, known_text_only: bool = False) -> None:
        """Write an ONNX file that goes from raw columns to predictions; see docs/onnx.md."""
        from downslope.export import export_model

        export_model(self._fitted(), path, known_text_only)

    @classmethod
    def from_model(cls, model: Model, parameters: dict[str, Any] | None = None) -> Self:
        """An estimator around `model`, by default with the parameters that it was saved with."""
        return cls(**parameters or parameters_from_tree(model.parameters))._adopt(model)
