"""The estimator that the options ask for."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from downslope._checks import InputError
from downslope.data.images.encoding import Images
from downslope.data.names import listed
from downslope.data.spelling.words import class_positions
from downslope.data.targets import Target
from downslope.estimators import settings
from downslope.workflow.batches import Batch
from downslope.workflow.options import Training

# The option for each of the estimator's parameters. The estimator has their defaults and checks.
_OPTIONS = {
    "hidden_layer_sizes": "layers",
    "solver": "optimizer",
    "learning_rate_init": "learning_rate",
    "learning_rate": "schedule",
    "max_iter": "epochs",
    "n_networks": "networks",
    "random_state": "seed",
    **{name: name for name in ("effort", "activation", "loss", "batch_size", "momentum")},
    **{name: name for name in ("gradient", "dropout", "weight_decay", "early_stopping", "threads")},
}


@contextmanager
def naming_options() -> Iterator[None]:
    """Make an error about an estimator's parameter speak of its option."""
    try:
        yield
    except InputError as error:
        name, _, rest = str(error).partition(" ")
        if name in (*_OPTIONS, "class_weight", "backbone") and rest.startswith("must"):
            error.args = (f"`{_OPTIONS.get(name, name)}` {rest}",)
        raise


def checked_parameters(options: Training) -> dict[str, Any]:
    """The parameters that need no data to be known."""
    given = {name: getattr(options, option) for name, option in _OPTIONS.items()}
    parameters = {name: value for name, value in given.items() if value is not None}
    if np.array_equal(np.ravel(parameters.get("hidden_layer_sizes", ())), [0]):
        parameters["hidden_layer_sizes"] = ()
    if options.loss:
        parameters["loss"] = options.loss.replace("-", "_")
        settings.loss_for("classes", parameters["loss"])
    settings.chosen(parameters)
    backbone_for(options)
    return parameters


def estimator_for(options: Training, rows: Batch) -> Any:
    from downslope.estimators import ImageClassifier, MLPClassifier, MLPRegressor

    parameters, target = checked_parameters(options), rows.y.target
    if options.class_weight is not None:
        parameters["class_weight"] = _class_weights(options.class_weight, target)
    if isinstance(rows.X, Images) and target.labels and not _is_dense(options):
        is_sized = options.image_size or not rows.X.are_unread
        shape = rows.X.encoder.pixels.shape if is_sized else None
        return ImageClassifier(**parameters, **_image_parameters(options), image_shape=shape)
    if options.flip or options.backbone not in ("auto", "none"):
        name = "flip" if options.flip else "backbone"
        raise InputError(f"`{name}` is for classifying images, and without `layers`")
    return (MLPClassifier if target.labels else MLPRegressor)(**parameters)


def backbone_for(options: Training) -> str | Path | None:
    """What `ImageClassifier` would make of the options, if it is the estimator for images."""
    return None if _is_dense(options) else settings.backbone_of(_image_parameters(options))


def _is_dense(options: Training) -> bool:
    return options.layers is not None or options.gradient == "numerical"


def _image_parameters(options: Training) -> dict[str, Any]:
    return {
        "flip": "auto" if options.flip is None else options.flip,
        "backbone": None if options.backbone == "none" else options.backbone,
    }


def _class_weights(given: object, target: Target) -> object:
    """A class may be named in any of its spellings."""
    if not target.labels:
        raise InputError(f"`class_weight` is for classes, but {target.name!r} holds numbers")
    if not isinstance(given, Mapping):
        return given
    labels = [str(label).strip() for label in given]
    if -1 in (places := class_positions(labels, target.labels)):
        raise InputError(
            f"`class_weight` names {labels[places.index(-1)]!r}, but the classes are"
            f" {listed(target.labels)}"
        )
    return dict(zip(target.classes[places].tolist(), given.values(), strict=True))
