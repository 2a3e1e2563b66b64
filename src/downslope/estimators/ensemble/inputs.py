"""From the user's X and y to the `Dataset` that a model's networks train on."""

from dataclasses import replace

from downslope._checks import Array, InputError
from downslope.data.encoding import Encoded, Encoder
from downslope.estimators.defaults import scaling
from downslope.estimators.labels import Labels
from downslope.estimators.model import Model
from downslope.estimators.targets import TargetTransform, link_for, network_output
from downslope.losses.inputs import sample_weights
from downslope.network.rows import row_major
from downslope.network.stepper import AnyLoss
from downslope.network.training.datasets import Dataset


def new_model(
    encoder: Encoder, X: object, labels: Labels, sample_weight: object, loss: AnyLoss, seed: int
) -> tuple[Model, Encoded]:
    """A model with no networks yet, whose encodings are learned from these rows; and X, encoded."""
    task, y, classes = labels
    encoded, scale = encoder.transform(X), None
    if task != "regression" and len(classes) < 2:
        raise InputError(f"y has only 1 class, {classes[0]!s}; a classifier needs two or more")
    if encoder.layout == "sparse" and encoded.indicators:
        scale = scaling.sparse_scale(scaling.likely_maxima(encoded.indicators))
    weights = checked_weights(encoded, labels, sample_weight)
    weights = weights if weights is not None and weights.any() else None
    transform = TargetTransform.learn(task, y, classes, loss, weights)
    return Model(encoder, transform, [], scale, seed), encoded


def continued_model(earlier: Model, labels: Labels, loss: AnyLoss) -> Model:
    """A copy of `earlier` to train on, if its outputs mean what `loss` takes them to mean."""
    require_same_task(earlier, labels)
    transform = earlier.targets
    if (
        link_for(transform.task, loss) != transform.link
        or network_output(transform.task, loss) != earlier.members[0].network.output
        or not transform.scale_suits(loss)
    ):
        raise InputError(
            f"the loss cannot change to {getattr(loss, '__name__', loss)} while training on, since"
            " it gives the networks' outputs another meaning; fit afresh, with warm_start=False"
        )
    return replace(earlier, intervals=None)  # They were for the errors that it made before.


def require_same_task(model: Model, labels: Labels) -> None:
    if labels.task != model.task:
        raise InputError(f"y poses a {labels.task} task, but the model's is {model.task}")


def checked_weights(encoded: Encoded, labels: Labels, sample_weight: object) -> Array | None:
    if len(labels.y) != (rows := len(encoded.numbers)):
        raise InputError(
            f"X has {rows} rows, but y has {len(labels.y)}: inconsistent numbers of samples"
        )
    return None if sample_weight is None else sample_weights(sample_weight, [(rows,)])[0]


def dataset_for(
    model: Model, encoded: Encoded, labels: Labels, sample_weight: object, loss: AnyLoss
) -> Dataset:
    rows = row_major(model.scaled(encoded))
    weights = checked_weights(encoded, labels, sample_weight)
    require_same_task(model, labels)
    return Dataset(rows, model.targets.encode(labels.y, loss), weights)


def with_class_weights(dataset: Dataset, by_class: Array | None) -> Dataset:
    if by_class is None:
        return dataset
    _, y, weights = dataset
    by_row = by_class[y] if y.ndim == 1 else y @ by_class
    return dataset._replace(weights=by_row if weights is None else by_row * weights)
