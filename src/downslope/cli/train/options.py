"""The estimator that the options of `train` ask for."""

from typing import Any

from downslope._checks import InputError
from downslope.cli.arguments import ESTIMATOR_NAMES, Train, names
from downslope.cli.train.datasets import TrainingData
from downslope.data.names import listed
from downslope.data.spelling.words import class_positions
from downslope.data.targets import Target
from downslope.estimators import settings


def checked_parameters(command: Train) -> dict[str, Any]:
    """The parameters that need no data to be known."""
    given = {name: getattr(command, option) for option, name in ESTIMATOR_NAMES.items()}
    parameters = {name: value for name, value in given.items() if value is not None}
    if command.layers is not None:
        try:
            sizes = tuple(map(int, command.layers.replace(",", " ").split()))
        except ValueError:
            raise InputError(
                f"--layers must be whole numbers, such as 128,64, not {command.layers!r}"
            ) from None
        parameters["hidden_layer_sizes"] = () if sizes == (0,) else sizes
    if command.loss:
        parameters["loss"] = command.loss.replace("-", "_")
        settings.loss_for("classes", parameters["loss"])
    settings.chosen(parameters)
    return parameters


def estimator_for(command: Train, dataset: TrainingData) -> Any:
    from downslope.estimators import ImageClassifier, MLPClassifier, MLPRegressor

    parameters, target, weights = checked_parameters(command), dataset.target, command.class_weight
    is_dense = command.layers is not None or command.gradient == "numerical"
    if dataset.encoder and target.labels and not is_dense:
        return ImageClassifier(
            **parameters,
            class_weight=_class_weights(weights, target),
            image_shape=dataset.item_shape,
            flip="auto" if command.flip is None else command.flip,
        )
    if command.flip:
        raise InputError("--flip is for classifying images, and without --layers")
    if target.labels:
        return MLPClassifier(**parameters, class_weight=_class_weights(weights, target))
    if weights:
        raise InputError(f"--class-weight is for classes, but {target.name!r} holds numbers")
    return MLPRegressor(**parameters)


def _class_weights(given: str | None, target: Target) -> Any:
    if given is None or given == "balanced":
        return given
    weights = {}
    for pair in names([given]):
        label, _, weight = pair.rpartition("=")
        position = class_positions([label.strip()], target.labels)[0]
        try:
            weights[target.classes.tolist()[position]] = float(weight)
        except ValueError:
            position = -1
        if position < 0:
            raise InputError(
                f"--class-weight must be balanced, or pairs such as {target.labels[0]}=5, not"
                f" {pair!r}; the classes are {listed(target.labels)}"
            )
    return weights
