"""scikit-learn's interface, shared by every estimator. A subclass adds only its defaults."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from downslope._checks import Array, InputError, InputTypeError, whole_number
from downslope.data.encoding import Encoder
from downslope.data.images.encoding import Images
from downslope.data.targets import TargetValues
from downslope.estimators.defaults.recipe import Defaults
from downslope.estimators.ensemble.fit import EnsembleTrainer
from downslope.estimators.ensemble.folds import (
    Candidates,
    found_keys,
    given_fold,
    validation_folds,
)
from downslope.estimators.ensemble.increments import first_members, train_once
from downslope.estimators.ensemble.rescaling import begin_following, follow_rows
from downslope.estimators.ensemble.setup import Examples, Setup
from downslope.estimators.ensemble.streams import OfRows, Stream
from downslope.estimators.model import Model
from downslope.estimators.settings import (
    EstimatorSettings,
    parameters_from_tree,
    parameters_to_tree,
)
from downslope.evaluation.explaining.explanation import Explanation
from downslope.evaluation.splitting.folds import SplitKeys
from downslope.evaluation.splitting.keys import given_keys
from downslope.network import History
from downslope.network.network import Seed
from downslope.network.stepper import AnyLoss
from downslope.network.training.checkpoint import Checkpoint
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

    def _checked_y(self, y: object) -> TargetValues:
        raise NotImplementedError

    def _learn_encoder(self, X: object, y: TargetValues, rows: int) -> tuple[Encoder, Any]:
        """The encoder, and X as it types it. X may be a sample of so many `rows`."""
        return (X.encoder, X) if isinstance(X, Images) else Encoder.learn(X)

    def _defaults(self, dataset: Dataset, model: Model, seed: int) -> Defaults:
        raise NotImplementedError

    def _parameters(self) -> dict[str, Any]:
        return {parameter.name: getattr(self, parameter.name) for parameter in fields(self)}

    def _target_values(self, y: object) -> TargetValues:
        return y if isinstance(y, TargetValues) else self._checked_y(y)

    def _set_up(
        self,
        X: object,
        y: TargetValues,
        *,
        trains_on: bool,
        classes: ArrayLike | None = None,
        rows: int = 0,
    ) -> tuple[Setup, Any]:
        """Check the settings, and type X: as the model does if it `trains_on`, or else afresh."""
        earlier: Model | None = vars(self).get("model_") if trains_on else None
        settings = EstimatorSettings(type(self), self._parameters(), y.target.kind)
        target, width = y.target, y.values[0].size
        if classes is not None and target.kind == "classes":
            target = self._checked_y(classes).target
            if earlier and not np.array_equal(target.classes, earlier.classes):
                raise InputError(
                    f"classes is {target.classes.tolist()}, but the model has"
                    f" {earlier.classes.tolist()}"
                )
        if earlier:
            encoder, typed, target = earlier.encoder, earlier.encoder.typed(X), earlier.target
            width = 1 if target.kind == "classes" else earlier.n_outputs
        else:
            encoder, typed = self._learn_encoder(X, y, rows or len(y))
        return Setup(settings, encoder, target, width, earlier), typed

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
        values = self._target_values(y)
        setup, typed = self._set_up(X, values, trains_on=self.warm_start)
        examples, own = setup.examples(typed, values, sample_weight), None
        keys = given_keys(groups, time, len(values))
        if X_val is not None:
            held = setup.examples(X_val, self._target_values(y_val), sample_weight_val)
            own = Candidates(held, SplitKeys(), X_val, len(held.y))
        elif groups is None and time is None and self.early_stopping:
            keys, _ = found_keys(typed, examples, setup.target)
        candidates = Candidates(examples, keys, X, len(values))
        return self._fit(setup, [examples], candidates, *setup.settings.seed_and_checkpoint(), own)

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
        once, into shuffled files in the temporary folder. Rows with no weight count as 1. The
        columns' kinds and categories are learned from `sample`, an (X, y) drawn from all over the
        training rows. Name the `classes` if the sample may lack some. `groups` and `time` are as in
        `fit`, but are functions of a batch's X.
        """
        if not all(function is None or callable(function) for function in (groups, time)):
            raise InputTypeError("in fit_stream, groups and time are functions of a batch's X")
        X, values, rows = sample[0], self._target_values(sample[1]), whole_number(rows, "rows")
        setup, typed = self._set_up(
            X, values, trains_on=self.warm_start, classes=classes, rows=rows
        )
        seed, checkpoint = setup.settings.seed_and_checkpoint()
        with scratch_folder() as folder:
            stream = Stream(setup, (X, typed, values), rows, folder, groups, time)
            candidates = stream.read(self._checked_batches(batches), seed)
            return self._fit(setup, stream, candidates, seed, checkpoint)

    def _checked_batches(
        self, batches: Iterable[tuple[Any, ...]]
    ) -> Iterator[tuple[object, TargetValues, object]]:
        for batch in batches:
            if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
                raise InputTypeError("each batch must be a pair (X, y), or (X, y, sample_weight)")
            if len(batch[1]):
                yield batch[0], self._target_values(batch[1]), batch[2] if len(batch) == 3 else None

    def _fit(
        self,
        setup: Setup,
        parts: Sequence[Examples],
        candidates: Candidates,
        seed: int,
        checkpoint: Checkpoint | None,
        own_validation: Candidates | None = None,
    ) -> Self:
        """Train on rows that are in memory as one part, or on disk as a stream's shards."""
        model, settings = setup.learn(parts, seed), setup.settings
        dataset = setup.dataset(parts[0])
        if dataset.weights is not None and not dataset.weights.any():
            raise InputError("every sample weight is zero, so there is nothing to learn from")
        defaults = self._defaults(dataset, model, seed)
        plan = settings.applied_to_plan(defaults.plan(candidates.all_rows, settings.choices))
        fraction = 0.0 if own_validation else plan.validation_fraction
        all_but = parts.all_but() if isinstance(parts, Stream) else None
        folds = validation_folds(setup, candidates, fraction, all_but)
        if own_validation:
            folds = given_fold(setup, folds(0).training, own_validation)
        trainer = EnsembleTrainer(setup, dataset, defaults, folds, checkpoint)
        try:
            trainer.train(plan)
        except KeyboardInterrupt:
            if trainer.has_trained:
                self._adopt(model)
            raise
        return self._adopt(model)

    def _partial_fit(
        self, X: object, y: object, sample_weight: object, classes: ArrayLike | None = None
    ) -> Self:
        values = self._target_values(y)
        setup, typed = self._set_up(X, values, trains_on=True, classes=classes)
        examples, earlier = setup.examples(typed, values, sample_weight), setup.earlier
        seed = earlier.split_seed if earlier else setup.settings.new_seed()
        model = setup.learn([examples], seed, pools_classes=True)
        follow_rows(model, examples, setup.settings)
        dataset = setup.dataset(examples)
        learns = dataset.weights is None or bool(dataset.weights.any())
        if not earlier:
            first = dataset if learns else dataset._replace(weights=None)
            model.members = first_members(setup, first, self._defaults(first, model, seed))
            begin_following(model, examples)
        if learns:
            train_once(setup, dataset)
        return self._adopt(model if learns else earlier or model)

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
        if model.target.kind != "regression":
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
        from downslope.estimators.onnx import export_model  # It is slow to import.

        export_model(self._fitted(), path, known_text_only)

    @classmethod
    def from_model(cls, model: Model, parameters: dict[str, Any] | None = None) -> Self:
        """An estimator around `model`, by default with the parameters that it was saved with."""
        return cls(**parameters or parameters_from_tree(model.parameters))._adopt(model)
